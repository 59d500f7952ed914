//! The transitions that a peer's messages cause. Any of them may be repeated, late or made up.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::wire::cm::{
    self, Answers, Attribute, Drep, Dreq, Ids, Message, Rej, Rep, Req, Rtu,
};
use ferronic_bindings::wire::mad::{self, Mad};
use ferronic_bindings::wire::sidr;
use zerocopy::transmute;

use super::action::CommId;
use super::cm_id::{CmId, State};
use super::remotes::{Remote, Seen};
use super::{Machine, messages};
use crate::{Error, Reject, Result};

impl Machine {
    /// Takes a MAD that has arrived from `source`.
    pub fn receive(&mut self, now: Duration, source: Ipv4Addr, mad: &Mad) {
        self.remotes.expire(now);
        let transaction = mad.header.transaction_id.get();
        match Attribute::of(&mad.header) {
            Some(Attribute::Req) => self.on_req(now, source, &transmute!(mad.data), transaction),
            Some(Attribute::Rep) => self.on_rep(now, source, &transmute!(mad.data)),
            Some(Attribute::Rej) => self.on_rej(now, source, &transmute!(mad.data)),
            Some(Attribute::Rtu) => self.on_rtu(source, &transmute!(mad.data)),
            Some(Attribute::Dreq) => self.on_dreq(now, source, &transmute!(mad.data), transaction),
            Some(Attribute::Drep) => self.on_drep(now, source, &transmute!(mad.data)),
            // Firmware has already made the request wait longer.
            Some(Attribute::Mra) => {}
            None => match sidr::Message::from_mad(mad) {
                Some(message) => self.on_sidr(source, &message, transaction),
                None => self.on_unclaimed(source, *mad),
            },
        }
    }

    /// A MAD of a class that has no agent. Whoever waits for a response is spared the timeout.
    fn on_unclaimed(&mut self, source: Ipv4Addr, mut mad: Mad) {
        if !matches!(mad.header.method, mad::METHOD_GET | mad::METHOD_SET) {
            return log::trace!("ignoring a MAD of class {:#x} from {source}", mad.header.class);
        }
        mad.header.method = mad::METHOD_GET | mad::METHOD_RESPONSE;
        mad.header.status = mad::STATUS_UNSUPPORTED.into();
        self.send_to(source, None, mad);
    }

    fn on_req(&mut self, now: Duration, source: Ipv4Addr, req: &Req, transaction: u64) {
        let remote = Remote {
            ip: source,
            guid: req.guid.get(),
            id: req.local_id.get(),
            qpn: req.qpn.qpn(),
            psn: req.starting_psn.psn(),
        };
        match self.remotes.request(remote.request_key()) {
            Some(Seen::Open(id)) if matches!(self.get(id).state, State::ReqReceived) => {
                return self.tell(id, &messages::more_time(self.get(id), Answers::Req));
            }
            // Once there is a REP, its own timer repeats it.
            Some(_) => return,
            None => {}
        }

        // Linux's `cm_req_handler` also answers in the class of the request's path.
        let class = self.interface.type_of_service.unwrap_or(req.primary.traffic_class);
        let mut new = match self.admit(now, req, &remote) {
            Ok(new) => new,
            Err(reason) => {
                log::debug!("rejecting {source}: {}", Reject::new(reason, &[]));
                let rej = messages::rejection(Ids::new(0, remote.id), Answers::Req, reason, [0; _]);
                return self.send_to(source, Some(class), rej.to_mad(transaction));
            }
        };
        new.route.flow_label = req.primary.flow_label();
        new.route.traffic_class = class;
        (new.remote, new.transaction) = (Some(remote), transaction);
        self.remotes.add_request(&remote, new.id);
        self.remotes.add_qp(&remote, new.id);
        self.listeners.push(new.local.port(), new.id);
        // The next poll asks for the route, once for a whole burst of requests.
        self.arp_queue.push_id(source, new.id);
        self.connections.insert(new.id, new);
    }

    /// The checks of a new REQ, in order. An error is the reason to reject it with.
    fn admit(&mut self, now: Duration, req: &Req, remote: &Remote) -> Result<CmId, u16> {
        if self.end_stale(now, remote) {
            return Err(Reject::STALE_CONNECTION);
        }
        let port = cm::service_port(req.service_id.get()).ok_or(Reject::INVALID_SERVICE_ID)?;
        self.listeners.check_room(port)?;
        let asked = messages::read_request(req, remote.ip, self.interface.ip)?;
        let new = self.new_cm_id(port, asked.peer, asked.options).ok_or(Reject::NO_RESOURCES)?;
        let peer_parameters = messages::terms_of_request(req);
        Ok(CmId { private_data: asked.private_data.to_vec(), peer_parameters, ..new })
    }

    fn on_rep(&mut self, now: Duration, source: Ipv4Addr, rep: &Rep) {
        let Some(id) = self.addressed(source, rep.ids) else { return };
        let ids = Ids::new(id, rep.ids.local.get());
        match self.get(id).state {
            State::ReqSent => {}
            // The user of a manual connection is still busy with its QP.
            State::RepReceived => {
                return self.tell(id, &messages::more_time(self.get(id), Answers::Rep));
            }
            // Our RTU was lost.
            State::Established => return self.tell(id, &Rtu { ids, ..Rtu::default() }),
            _ => return,
        }
        let remote = Remote {
            ip: source,
            guid: rep.guid.get(),
            id: rep.ids.local.get(),
            qpn: rep.qpn.qpn(),
            psn: rep.starting_psn.psn(),
        };
        if self.end_stale(now, &remote) {
            let error = self.get(id).failure("it offered the QP of an older connection");
            let rej = messages::rejection(ids, Answers::Rep, Reject::STALE_CONNECTION, [0; _]);
            return self.close_with(now, id, Err(error), &rej);
        }

        self.remotes.add_qp(&remote, id);
        let cm_id = self.get_mut(id);
        cm_id.options = messages::read_reply(rep, &cm_id.options, cm_id.is_manual);
        cm_id.private_data = rep.private_data.to_vec();
        cm_id.remote = Some(remote);
        cm_id.peer_parameters = messages::terms_of_reply(rep);
        self.enter(id, State::RepReceived);
        if !self.get(id).is_manual {
            self.connect_qp(id);
        }
    }

    fn on_rtu(&mut self, source: Ipv4Addr, rtu: &Rtu) {
        if let Some(id) = self.addressed(source, rtu.ids) {
            self.establish(id);
        }
    }

    fn on_rej(&mut self, now: Duration, source: Ipv4Addr, rej: &Rej) {
        let reject = Reject::new(rej.reason.get(), &rej.private_data);
        // A requester that gives up may not know our ID, and names itself by its GUID.
        let guid = rej.info.first_chunk().filter(|_| reject.reason() == Reject::TIMEOUT);
        let key = guid.map(|guid| (source, u64::from_be_bytes(*guid), rej.ids.local.get()));
        let found = match key.and_then(|key| self.remotes.request(key)) {
            Some(Seen::Open(id)) => Some(id),
            Some(Seen::TimeWait) => None,
            None => self.addressed(source, rej.ids),
        };
        let Some(id) = found else { return };
        let outcome = match self.get(id) {
            CmId { state: State::DreqSent, .. } => Ok(()),
            &CmId { peer, .. } => Err(Error::Rejected { peer, reject }),
        };
        self.close(now, id, outcome);
    }

    fn on_dreq(&mut self, now: Duration, source: Ipv4Addr, dreq: &Dreq, transaction: u64) {
        let mut class = None;
        if let Some(id) = self.addressed(source, dreq.ids) {
            let cm_id = self.get(id);
            class = Some(cm_id.route.traffic_class);
            if cm_id.qpn.is_some_and(|qpn| qpn != dreq.remote_qpn.qpn()) {
                return;
            }
            match cm_id.state {
                // As in Linux's `cm_dreq_handler`, the user answers once it has stopped the QP.
                State::RepSent | State::Established if cm_id.is_manual => {
                    cm_id.remote.inspect(|remote| self.remotes.free_qp(remote, id));
                    self.establish(id);
                    self.get_mut(id).transaction = transaction;
                    return self.enter(id, State::DreqReceived);
                }
                State::RepSent | State::Established | State::DreqSent => {
                    // Only a peer that took our REP disconnects, so its RTU was lost or overtaken.
                    self.establish(id);
                    self.close(now, id, Ok(()));
                }
                State::Closed(_) => {}
                _ => return,
            }
        }
        // An unknown ID is answered too: our last DREP was lost, or the card has been reset.
        let ids = Ids::new(dreq.ids.remote.get(), dreq.ids.local.get());
        self.send_to(source, class, Drep { ids, ..Drep::default() }.to_mad(transaction));
    }

    fn on_drep(&mut self, now: Duration, source: Ipv4Addr, drep: &Drep) {
        if let Some(id) = self.addressed(source, drep.ids)
            && matches!(self.get(id).state, State::DreqSent)
        {
            self.close(now, id, Ok(()));
        }
    }

    /// The connection that a message names, if it comes from that connection's peer.
    fn addressed(&self, source: Ipv4Addr, ids: Ids) -> Option<CommId> {
        let cm_id = self.connections.get(&ids.remote.get())?;
        let same_end = cm_id.remote.is_none_or(|remote| remote.id == ids.local.get());
        (*cm_id.peer.ip() == source && same_end).then_some(cm_id.id)
    }

    /// If the peer's QP belongs to a connection already, the peer has lost that one: ends it, and
    /// says so.
    fn end_stale(&mut self, now: Duration, remote: &Remote) -> bool {
        self.remotes.user_of_qp(remote).inspect(|&old| self.disconnect(now, old)).is_some()
    }
}
