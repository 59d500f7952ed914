//! The connections of all clients, as far as the CM messages that pass the manager show them.
//!
//! This knows enough to route the messages that name no ID of ours, to notice a stale connection of
//! another process, and to say what a dead process would have said. It does no I/O.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::cm::{self, Answers, Attribute, Dreq, Ids, Message, Rej, Rep, Req};
use ferronic_bindings::wire::mad::Mad;
use zerocopy::{FromBytes, transmute};

use crate::{Reject, Route};

/// How long a REQ is remembered after it last came. An MRA makes its sender wait 69 s.
const REQUEST_LIFE: Duration = Duration::from_secs(150);

#[derive(Default)]
pub(super) struct Connections {
    /// By our communication ID.
    open: BTreeMap<u32, Connection>,
    /// The REQs that have had neither a REP nor a REJ, by their sender and its ID.
    requests: BTreeMap<(Ipv4Addr, u32), Request>,
}

struct Connection {
    agent: u32,
    route: Route,
    transaction: u64,
    stage: Stage,
    /// Known once the peer's REQ or REP has come.
    peer: Option<Peer>,
}

#[derive(Clone, Copy)]
enum Stage {
    ReqSent { our_guid: u64 },
    RepReceived,
    RepSent,
    Established,
}

#[derive(Clone, Copy)]
struct Peer {
    guid: u64,
    id: u32,
    qpn: Qpn,
}

struct Request {
    agent: u32,
    peer: Peer,
    transaction: u64,
    expires: Duration,
}

/// Whom an arriving CM message is for.
#[derive(Debug, PartialEq)]
pub(super) enum Addressee {
    Agent(u32),
    /// Whoever has this communication ID.
    CommId(u32),
    Nobody,
}

/// A last message for a dead agent's peer.
pub(super) enum Farewell {
    Rej(Ipv4Addr, Mad),
    /// With our communication ID, which the DREP will name.
    Dreq(Route, Mad, u32),
}

impl Connections {
    /// Notes a message that an agent sends.
    pub fn sent(&mut self, agent: u32, route: &Route, mad: &Mad) {
        let (ids, transaction) = (ids_of(mad), mad.header.transaction_id.get());
        let (ours, theirs) = (ids.local.get(), ids.remote.get());
        let new = |stage, peer| Connection { agent, route: *route, transaction, stage, peer };
        match Attribute::of(&mad.header) {
            Some(Attribute::Req) => {
                let req: Req = transmute!(mad.data);
                self.open.insert(ours, new(Stage::ReqSent { our_guid: req.guid.get() }, None));
            }
            Some(Attribute::Rep) => {
                if let Some(request) = self.requests.remove(&(route.ip, theirs)) {
                    self.open.insert(ours, new(Stage::RepSent, Some(request.peer)));
                }
            }
            Some(Attribute::Rtu) => {
                self.open.entry(ours).and_modify(|known| known.stage = Stage::Established);
            }
            Some(Attribute::Rej) => {
                self.requests.remove(&(route.ip, theirs));
                self.forget(ours);
            }
            Some(Attribute::Dreq | Attribute::Drep) => self.forget(ours),
            Some(Attribute::Mra) | None => {}
        }
    }

    /// Forgets the connection with this ID of ours.
    pub fn forget(&mut self, id: u32) {
        self.open.remove(&id);
    }

    /// Notes a CM message that has arrived. `listener` gives the agent that has a port.
    pub fn received(
        &mut self,
        now: Duration,
        source: Ipv4Addr,
        mad: &Mad,
        listener: impl Fn(u16) -> Option<u32>,
    ) -> Addressee {
        let ids = ids_of(mad);
        let (ours, theirs) = (ids.remote.get(), ids.local.get());
        let known = self.open.get_mut(&ours).filter(|known| {
            known.route.ip == source && known.peer.is_none_or(|peer| peer.id == theirs)
        });
        match (Attribute::of(&mad.header), known) {
            (Some(Attribute::Req), _) => return self.on_req(now, source, mad, listener),
            (Some(Attribute::Rep), Some(known)) if known.peer.is_none() => {
                (known.stage, known.peer) = (Stage::RepReceived, Some(replier(mad)));
            }
            (Some(Attribute::Rtu), Some(known)) if matches!(known.stage, Stage::RepSent) => {
                known.stage = Stage::Established;
            }
            (Some(Attribute::Rej), Some(_)) => self.forget(ours),
            (Some(Attribute::Rej), None) => {
                if let Some(agent) = self.on_withdrawal(source, &transmute!(mad.data)) {
                    return Addressee::Agent(agent);
                }
            }
            _ => {}
        }
        Addressee::CommId(ours)
    }

    /// If a REP offers the QP of another agent's connection, the peer has lost that one. Returns
    /// that agent, and a REJ in the peer's name that ends its connection.
    pub fn displaced_by(&mut self, source: Ipv4Addr, mad: &Mad) -> Option<(u32, Mad)> {
        let new = self.open.get(&Rep::from_mad(mad)?.ids.remote.get())?;
        let (offered, agent) = (new.peer.filter(|_| new.route.ip == source)?, new.agent);
        let (id, old) =
            self.find(source, |old, peer| old.agent != agent && peer.has_qp(offered))?;
        let mut rej = rejection(Ids::new(old.peer?.id, id), Answers::Other);
        rej.reason = Reject::STALE_CONNECTION.into();
        let displaced = (old.agent, rej.to_mad(old.transaction));
        self.forget(id);
        Some(displaced)
    }

    /// Forgets all of an agent's, and gives what Linux's `cm_destroy_id` would send for each.
    pub fn abandon(&mut self, agent: u32) -> Vec<Farewell> {
        let requests = self.requests.extract_if(.., |_, request| request.agent == agent);
        let refusals = requests.map(|((ip, id), Request { transaction, .. })| {
            Farewell::Rej(ip, rejection(Ids::new(0, id), Answers::Req).to_mad(transaction))
        });
        let open = self.open.extract_if(.., |_, known| known.agent == agent);
        refusals.chain(open.map(|(id, known)| known.farewell(id))).collect()
    }

    /// Forgets the REQs whose senders have given up without a word.
    pub fn expire(&mut self, now: Duration) {
        self.requests.retain(|_, request| request.expires > now);
    }

    fn on_req(
        &mut self,
        now: Duration,
        source: Ipv4Addr,
        mad: &Mad,
        listener: impl Fn(u16) -> Option<u32>,
    ) -> Addressee {
        let req: Req = transmute!(mad.data);
        let peer = Peer { guid: req.guid.get(), id: req.local_id.get(), qpn: req.qpn.qpn() };
        let key = (source, peer.id);
        if let Some(first) = self.requests.get_mut(&key).filter(|it| it.peer.guid == peer.guid) {
            first.expires = now + REQUEST_LIFE;
            return Addressee::Agent(first.agent);
        }
        // This is a repeat, or it shows the connection to be stale. Its own CM can tell which.
        if let Some((_, known)) = self.find(source, |_, known| known.has_qp(peer)) {
            return Addressee::Agent(known.agent);
        }
        let Some(agent) = cm::service_port(req.service_id.get()).and_then(listener) else {
            return Addressee::Nobody;
        };
        let (transaction, expires) = (mad.header.transaction_id.get(), now + REQUEST_LIFE);
        self.requests.insert(key, Request { agent, peer, transaction, expires });
        Addressee::Agent(agent)
    }

    /// A requester that gives up may not know our ID, and names itself by its GUID.
    fn on_withdrawal(&mut self, source: Ipv4Addr, rej: &Rej) -> Option<u32> {
        let guid = rej.info.first_chunk().filter(|_| rej.reason.get() == Reject::TIMEOUT)?;
        let (guid, theirs) = (u64::from_be_bytes(*guid), rej.ids.local.get());
        if self.requests.get(&(source, theirs)).is_some_and(|it| it.peer.guid == guid) {
            return self.requests.remove(&(source, theirs)).map(|request| request.agent);
        }
        let (id, _) = self.find(source, |_, peer| (peer.guid, peer.id) == (guid, theirs))?;
        self.open.remove(&id).map(|known| known.agent)
    }

    fn find(
        &self,
        ip: Ipv4Addr,
        wanted: impl Fn(&Connection, Peer) -> bool,
    ) -> Option<(u32, &Connection)> {
        let mut all = self.open.iter().map(|(&id, known)| (id, known));
        all.find(|(_, it)| it.route.ip == ip && it.peer.is_some_and(|peer| wanted(it, peer)))
    }
}

impl Peer {
    fn has_qp(self, other: Self) -> bool {
        (self.guid, self.qpn) == (other.guid, other.qpn)
    }
}

impl Connection {
    fn farewell(self, id: u32) -> Farewell {
        let ids = Ids::new(id, self.peer.map_or(0, |peer| peer.id));
        let rej = match self.stage {
            Stage::ReqSent { our_guid } => {
                let mut rej = rejection(ids, Answers::Other);
                rej.reason = Reject::TIMEOUT.into();
                rej.info[..8].copy_from_slice(&our_guid.to_be_bytes());
                rej.set_info_length(8);
                rej
            }
            Stage::RepReceived => rejection(ids, Answers::Rep),
            Stage::RepSent => rejection(ids, Answers::Other),
            Stage::Established => {
                let remote_qpn = self.peer.map(|peer| peer.qpn).unwrap_or_default().into();
                let dreq = Dreq { ids, remote_qpn, ..Dreq::default() };
                let mad = dreq.to_mad(self.transaction.wrapping_add(1 << 32));
                return Farewell::Dreq(self.route, mad, id);
            }
        };
        Farewell::Rej(self.route.ip, rej.to_mad(self.transaction))
    }
}

/// Every CM message starts with its sender's ID, and all but a REQ go on with the receiver's.
fn ids_of(mad: &Mad) -> Ids {
    Ids::read_from_prefix(&mad.data).expect("a MAD is longer than two IDs").0
}

fn replier(mad: &Mad) -> Peer {
    let rep: Rep = transmute!(mad.data);
    Peer { guid: rep.guid.get(), id: rep.ids.local.get(), qpn: rep.qpn.qpn() }
}

fn rejection(ids: Ids, answers: Answers) -> Rej {
    let mut rej = Rej { ids, reason: Reject::CONSUMER.into(), ..Rej::default() };
    rej.set_answers(answers as u8);
    rej
}

#[cfg(test)]
mod tests;
