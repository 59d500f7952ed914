//! Finds the datagram QP behind a port, with one SIDR_REQ and one SIDR_REP.
//!
//! Nothing is connected, so neither side keeps anything once its user lets go. Firmware does not
//! know these messages: it holds no receive slot for the reply, and the repeats are timed here.
//! The statuses are those of Linux's `cm_sidr_req_handler` and `cm_destroy_id`.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::cm::IpHeader;
use ferronic_bindings::wire::mad::Mad;
use ferronic_bindings::wire::roce;
use ferronic_bindings::wire::sidr::{self, Message, Rep, Req};

use super::action::CommId;
use super::listeners::Listeners;
use super::{Machine, messages};
use crate::verbs::time_of_code;
use crate::{ConnectOptions, Error, Result};

#[derive(Default)]
pub struct Sidr {
    queries: BTreeMap<CommId, Query>,
    requests: BTreeMap<CommId, SidrRequest>,
    /// The same, by what a repeat has in common with the first.
    senders: BTreeMap<Sender, CommId>,
    listeners: Listeners,
}

/// A peer's address, its request ID and its transaction ID.
type Sender = (Ipv4Addr, u32, u64);

/// A SIDR_REQ of ours.
struct Query {
    peer: SocketAddrV4,
    mad: Mad,
    options: ConnectOptions,
    sends: u8,
    /// When to repeat it or to give up, while it has no outcome.
    due: Duration,
    outcome: Option<Result<Rep>>,
}

/// A peer's SIDR_REQ.
pub struct SidrRequest {
    pub local: SocketAddrV4,
    pub peer: SocketAddrV4,
    pub req: Req,
    transaction: u64,
    /// Kept for a repeat, which means that it was lost.
    answer: Option<Mad>,
}

impl Sidr {
    pub fn uses(&self, id: CommId) -> bool {
        self.queries.contains_key(&id) || self.requests.contains_key(&id)
    }

    pub fn count(&self) -> usize {
        self.queries.len() + self.requests.len()
    }

    pub fn deadline(&self) -> Duration {
        let open = self.queries.values().filter(|query| query.outcome.is_none());
        open.map(|query| query.due).min().unwrap_or(Duration::MAX)
    }

    /// The reply to a query, once it has come. An error means that none will.
    pub fn reply(&self, id: CommId) -> Result<Option<Rep>> {
        self.queries[&id].outcome.clone().transpose()
    }

    pub fn end_query(&mut self, id: CommId) {
        self.queries.remove(&id);
    }

    pub fn listen(&mut self, port: u16, backlog: usize) -> Result<()> {
        self.listeners.open(port, backlog)
    }

    /// Hands the user the oldest request for `port`, which it must [release](Machine::release_sidr).
    pub fn next_request(&mut self, port: u16) -> Option<CommId> {
        self.listeners.take(port, |_| true)
    }

    pub fn request(&self, id: CommId) -> &SidrRequest {
        &self.requests[&id]
    }
}

impl Machine {
    /// Starts to ask for the QP at `peer`. The user must [end](Sidr::end_query) it.
    pub fn query(
        &mut self,
        now: Duration,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<CommId> {
        let private_data = messages::private_field(private_data)?;
        let id = self.new_id().ok_or_else(|| Error::limit("connections", self.comm_ids.count()))?;
        let port = self.source_port(options);
        let req = Req {
            request_id: id.into(),
            pkey: (roce::DEFAULT_PKEY as u16).into(),
            service_id: sidr::service_id(peer.port()).into(),
            header: IpHeader::new(self.interface.ip.to_bits(), port, peer.ip().to_bits()),
            private_data,
            ..Req::default()
        };
        let mad = Message::Req(req).to_mad(id.into());
        let query = Query { peer, mad, options: *options, sends: 0, due: now, outcome: None };
        self.sidr.queries.insert(id, query);
        self.repeat_queries(now);
        Ok(id)
    }

    /// Answers a request with a QP and its Q_Key, or refuses it. Only the first answer counts.
    pub fn answer_sidr(
        &mut self,
        id: CommId,
        qp: Option<(Qpn, u32)>,
        private_data: &[u8],
    ) -> Result<()> {
        let refusal = Rep {
            status: sidr::REJECTED,
            private_data: messages::private_field(private_data)?,
            ..Rep::default()
        };
        let rep = qp.map_or(refusal, |(qpn, qkey)| Rep {
            status: sidr::SUCCESS,
            qpn: qpn.into(),
            qkey: qkey.into(),
            ..refusal
        });
        self.answer_once(id, rep);
        Ok(())
    }

    /// Forgets a request, and refuses it if it has had no answer.
    pub fn release_sidr(&mut self, id: CommId) {
        self.answer_once(id, Rep { status: sidr::REJECTED, ..Rep::default() });
        if let Some(SidrRequest { peer, req, transaction, .. }) = self.sidr.requests.remove(&id) {
            self.sidr.senders.remove(&(*peer.ip(), req.request_id.get(), transaction));
        }
    }

    pub fn stop_sidr_listening(&mut self, port: u16) {
        self.sidr.listeners.close(port).into_iter().for_each(|id| self.release_sidr(id));
    }

    /// Sends each query that is due, or gives it up.
    pub(super) fn repeat_queries(&mut self, now: Duration) {
        let mut sends = Vec::new();
        for query in self.sidr.queries.values_mut() {
            if query.outcome.is_some() || query.due > now {
                continue;
            }
            let each = time_of_code(query.options.handshake_timeout);
            if query.sends <= query.options.handshake_retries {
                (query.sends, query.due) = (query.sends + 1, now + each);
                sends.push((*query.peer.ip(), query.options.type_of_service, query.mad));
            } else {
                let problem = format!(
                    "it answers none of {} requests for its datagram QP, sent {each:.1?} apart",
                    query.sends
                );
                query.outcome = Some(Err(Error::Handshake { peer: query.peer, problem }));
            }
        }
        sends.into_iter().for_each(|(peer, class, mad)| self.send_to(peer, class, mad));
    }

    pub(super) fn on_sidr(&mut self, source: Ipv4Addr, message: &Message, transaction: u64) {
        match message {
            Message::Req(req) => self.on_sidr_req(source, req, transaction),
            Message::Rep(rep) => {
                if let Some(query) = self.sidr.queries.get_mut(&rep.request_id.get())
                    && *query.peer.ip() == source
                {
                    query.outcome.get_or_insert(Ok(*rep));
                }
            }
        }
    }

    fn on_sidr_req(&mut self, source: Ipv4Addr, req: &Req, transaction: u64) {
        let sender = (source, req.request_id.get(), transaction);
        if let Some(first) = self.sidr.senders.get(&sender) {
            if let Some(answer) = self.sidr.requests[first].answer {
                self.send_to(source, None, answer);
            }
            return;
        }
        let (port, id) = match self.admit_sidr(req) {
            Ok(admitted) => admitted,
            Err(status) => {
                let refusal = reply_to(req, transaction, Rep { status, ..Rep::default() });
                return self.send_to(source, None, refusal);
            }
        };
        let local = SocketAddrV4::new(self.interface.ip, port);
        let peer = SocketAddrV4::new(source, req.header.source_port.get());
        let request = SidrRequest { local, peer, req: *req, transaction, answer: None };
        self.sidr.requests.insert(id, request);
        self.sidr.senders.insert(sender, id);
        self.sidr.listeners.push(port, id);
    }

    /// The port of a new request, and our ID for it. An error is the status to refuse it with.
    fn admit_sidr(&mut self, req: &Req) -> Result<(u16, CommId), u8> {
        let port = sidr::service_port(req.service_id.get());
        let port = port.filter(|&port| self.sidr.listeners.has(port)).ok_or(sidr::UNSUPPORTED)?;
        if !req.header.is_ipv4() || self.sidr.listeners.check_room(port).is_err() {
            return Err(sidr::REJECTED);
        }
        Ok((port, self.new_id().ok_or(sidr::REJECTED)?))
    }

    fn answer_once(&mut self, id: CommId, rep: Rep) {
        if let Some(request) = self.sidr.requests.get_mut(&id).filter(|it| it.answer.is_none()) {
            let mad = *request.answer.insert(reply_to(&request.req, request.transaction, rep));
            let peer = *request.peer.ip();
            self.send_to(peer, None, mad);
        }
    }
}

fn reply_to(req: &Req, transaction: u64, rep: Rep) -> Mad {
    let Req { request_id, service_id, .. } = *req;
    Message::Rep(Rep { request_id, service_id, ..rep }).to_mad(transaction)
}
