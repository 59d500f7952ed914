//! The transitions that a peer's messages cause. Any of them may be repeated, late or made up.

use std::net::{Ipv4Addr, SocketAddrV4};

use ferronic_bindings::wire::cm::{
    self, Answers, Attribute, Drep, Dreq, Ids, Message, Rej, Rep, Req, Rtu,
};
use ferronic_bindings::wire::mad::{self, Mad};
use zerocopy::transmute;

use super::engine::Engine;
use super::link::{LinkId, Remote, State};
use super::{Reject, messages};
use crate::{Error, MadId, Result};

impl Engine {
    pub fn receive(&mut self, source: Ipv4Addr, mad: &Mad, answers: Option<MadId>) -> Result<()> {
        let transaction = mad.header.transaction_id.get();
        // Firmware has ended the send that this answers, so it needs no cancelling.
        let answered = answers.and_then(|send| Some((send, self.sends.remove(&send)?)));
        match Attribute::of(&mad.header) {
            Some(Attribute::Req) => self.on_request(source, &transmute!(mad.data), transaction)?,
            Some(Attribute::Rep) => self.on_reply(source, &transmute!(mad.data))?,
            Some(Attribute::Rej) => self.on_reject(source, &transmute!(mad.data))?,
            Some(Attribute::Rtu) => self.on_ready(source, &transmute!(mad.data))?,
            Some(Attribute::Dreq) => {
                self.on_disconnect(source, &transmute!(mad.data), transaction)?;
            }
            Some(Attribute::Drep) => self.on_disconnected(source, &transmute!(mad.data))?,
            // Firmware has already made the request wait longer.
            Some(Attribute::Mra) => {}
            None => self.on_unclaimed(source, *mad)?,
        }
        // A link that could not use its answer must still hear that its send is over.
        if let Some((send, id)) = answered
            && self.links.get(&id).is_some_and(|link| link.state.send() == Some(send))
        {
            self.sends.insert(send, id);
        }
        Ok(())
    }

    /// A MAD of a class that has no agent. Whoever waits for a response is spared the timeout.
    fn on_unclaimed(&mut self, source: Ipv4Addr, mut mad: Mad) -> Result<()> {
        if !matches!(mad.header.method, mad::METHOD_GET | mad::METHOD_SET) {
            log::trace!("ignoring a MAD of class {:#x} from {source}", mad.header.class);
            return Ok(());
        }
        mad.header.method = mad::METHOD_GET | mad::METHOD_RESPONSE;
        mad.header.status = mad::STATUS_UNSUPPORTED.into();
        self.answer(source, None, mad)
    }

    fn on_request(&mut self, source: Ipv4Addr, req: &Req, transaction: u64) -> Result<()> {
        let remote = Remote {
            ip: source,
            guid: req.guid.get(),
            id: req.local_id.get(),
            qpn: req.qpn.qpn(),
            psn: req.starting_psn.psn(),
        };
        if let Some(id) = self.requests.get(&remote.request_key()) {
            // Once there is a REP, its own timer repeats it.
            return match self.links.get(id) {
                Some(link) if matches!(link.state, State::RequestReceived) => {
                    self.tell(link.id, &messages::more_time(link))
                }
                _ => Ok(()),
            };
        }

        let ours = self.card.address()?;
        // Linux's `cm_req_handler` also answers in the class of the request's path.
        let class = self.card.network().type_of_service.unwrap_or(req.primary.traffic_class);
        let port = cm::service_port(req.service_id.get());
        let is_stale = self.end_stale(&remote)?;
        let verdict = match port.and_then(|port| Some((port, self.listeners.get(&port)?))) {
            _ if is_stale => Err(Reject::STALE_CONNECTION),
            None => Err(Reject::INVALID_SERVICE_ID),
            Some((_, port)) if port.waiting.len() >= port.backlog => Err(Reject::NO_RESOURCES),
            Some((port, _)) => messages::read_request(req, source, ours).map(|asked| (port, asked)),
        };
        let (port, asked) = match verdict {
            Ok(request) => request,
            Err(reason) => {
                log::debug!("rejecting {source}: {}", Reject::new(reason, &[]));
                let rej = messages::rejection(Ids::new(0, remote.id), Answers::Req, reason, [0; _]);
                return self.answer(source, Some(class), rej.to_mad(transaction));
            }
        };

        let mut link = self.new_link(SocketAddrV4::new(ours, port), asked.peer, asked.options);
        link.route.flow_label = req.primary.flow_label();
        link.route.traffic_class = class;
        link.private_data = asked.private_data.to_vec();
        (link.remote, link.transaction) = (Some(remote), transaction);
        self.requests.insert(remote.request_key(), link.id);
        self.remote_qps.insert(remote.qp_key(), link.id);
        self.listeners.entry(port).and_modify(|port| port.waiting.push_back(link.id));
        self.finding.insert(link.id);
        self.links.insert(link.id, link);
        Ok(())
    }

    fn on_reply(&mut self, source: Ipv4Addr, rep: &Rep) -> Result<()> {
        let Some(id) = self.addressed(source, rep.ids) else { return Ok(()) };
        let confirmation = Rtu { ids: Ids::new(id, rep.ids.local.get()), ..Rtu::default() };
        match self.link(id).state {
            State::RequestSent(_) => {}
            // Our RTU was lost.
            State::Established => return self.tell(id, &confirmation),
            _ => return Ok(()),
        }
        let remote = Remote {
            ip: source,
            guid: rep.guid.get(),
            id: rep.ids.local.get(),
            qpn: rep.qpn.qpn(),
            psn: rep.starting_psn.psn(),
        };
        let refuse = |engine: &mut Self, reason, error| {
            engine
                .tell(id, &messages::rejection(confirmation.ids, Answers::Rep, reason, [0; _]))?;
            engine.close(id, Err(error))
        };
        if self.end_stale(&remote)? {
            let error = self.link(id).failure("it offered the QP of an older connection");
            return refuse(self, Reject::STALE_CONNECTION, error);
        }

        self.remote_qps.insert(remote.qp_key(), id);
        let link = self.link(id);
        link.options = messages::read_reply(rep, &link.options);
        link.private_data = rep.private_data.to_vec();
        link.remote = Some(remote);
        if let Err(error) = self.start_qp(id) {
            return refuse(self, Reject::CONSUMER, error);
        }
        self.tell(id, &confirmation)?;
        self.enter(id, State::Established)
    }

    fn on_ready(&mut self, source: Ipv4Addr, rtu: &Rtu) -> Result<()> {
        self.addressed(source, rtu.ids).map_or(Ok(()), |id| self.establish(id))
    }

    fn on_reject(&mut self, source: Ipv4Addr, rej: &Rej) -> Result<()> {
        let reject = Reject::new(rej.reason.get(), &rej.private_data);
        // A requester that gives up may not know our ID, and names itself by its GUID.
        let withdrawn = rej.info.first_chunk().filter(|_| reject.reason() == Reject::TIMEOUT);
        let key = withdrawn.map(|guid| (source, u64::from_be_bytes(*guid), rej.ids.local.get()));
        let by_guid = key.and_then(|key| self.requests.get(&key).copied());
        let found = by_guid.or_else(|| self.addressed(source, rej.ids));
        let Some(link) = found.and_then(|id| self.links.get(&id)) else { return Ok(()) };
        let outcome = match link.state {
            State::DisconnectSent(_) => Ok(()),
            _ => Err(Error::Rejected { peer: link.peer, reject }),
        };
        self.close(link.id, outcome)
    }

    fn on_disconnect(&mut self, source: Ipv4Addr, dreq: &Dreq, transaction: u64) -> Result<()> {
        let mut class = None;
        if let Some(id) = self.addressed(source, dreq.ids) {
            let link = self.link(id);
            class = Some(link.route.traffic_class);
            if link.qp.as_ref().is_some_and(|qp| qp.qpn() != dreq.remote_qpn.qpn()) {
                return Ok(());
            }
            match link.state {
                // Only a peer that took our REP disconnects, so its RTU was lost or overtaken.
                State::ReplySent(_) | State::Established | State::DisconnectSent(_) => {
                    link.was_established = true;
                    self.close(id, Ok(()))?;
                }
                State::Closed(_) => {}
                _ => return Ok(()),
            }
        }
        // An unknown link is answered too: our last DREP was lost, or the card has been reset.
        let ids = Ids::new(dreq.ids.remote.get(), dreq.ids.local.get());
        self.answer(source, class, Drep { ids, ..Drep::default() }.to_mad(transaction))
    }

    fn on_disconnected(&mut self, source: Ipv4Addr, drep: &Drep) -> Result<()> {
        match self.addressed(source, drep.ids) {
            Some(id) if matches!(self.link(id).state, State::DisconnectSent(_)) => {
                self.close(id, Ok(()))
            }
            _ => Ok(()),
        }
    }

    /// The link that a message names, if it comes from that link's peer.
    fn addressed(&self, source: Ipv4Addr, ids: Ids) -> Option<LinkId> {
        let link = self.links.get(&ids.remote.get())?;
        let same_end = link.remote.is_none_or(|remote| remote.id == ids.local.get());
        (*link.peer.ip() == source && same_end).then_some(link.id)
    }

    /// If the peer's QP belongs to a link already, the peer has lost that one: ends it, and says so.
    fn end_stale(&mut self, remote: &Remote) -> Result<bool> {
        let Some(&old) = self.remote_qps.get(&remote.qp_key()) else { return Ok(false) };
        self.disconnect(old)?;
        Ok(true)
    }
}
