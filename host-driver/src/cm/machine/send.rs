//! How messages leave: the wait for ARP, and what follows when one goes unanswered.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::wire::cm::Message;
use ferronic_bindings::wire::mad::Mad;

use super::action::{Action, CommId, Outcome, Request};
use super::cm_id::{CmId, State};
use super::{Machine, messages};
use crate::route::Lookup;
use crate::verbs::time_of_code;
use crate::{Error, Result, Route};

impl Machine {
    /// Sends a MAD once, by whatever way ARP now finds. It has the card's traffic class unless it
    /// is given one.
    pub fn send_to(&mut self, peer: Ipv4Addr, class: Option<u8>, mad: Mad) {
        self.arp_queue.push_answer(peer, class, mad);
        self.actions.push_back(Action::Resolve(peer));
    }

    /// The result of an [`Action::Resolve`].
    pub fn resolved(&mut self, now: Duration, peer: Ipv4Addr, lookup: Lookup) {
        match lookup {
            Lookup::Pending { retry } => self.arp_queue.postpone(peer, retry),
            Lookup::Unreachable => {
                let error = match self.gateway_to(peer) {
                    Some(gateway) => Error::NoGateway { gateway, peer },
                    None => Error::NoNeighbour(peer),
                };
                for id in self.arp_queue.take(peer).ids {
                    self.close(now, id, Err(error.clone()));
                }
            }
            Lookup::Found(route) => {
                let waiting = self.arp_queue.take(peer);
                waiting.ids.into_iter().for_each(|id| self.start(now, id, route.mac));
                for (class, mad) in waiting.answers {
                    let traffic_class = class.unwrap_or(route.traffic_class);
                    let route = Route { traffic_class, ..route };
                    self.actions.push_back(Action::Send { route, mad });
                }
            }
        }
    }

    /// The end of an [`Action::Request`]. An answer that fitted would have cancelled it.
    pub fn request_ended(&mut self, now: Duration, id: CommId, outcome: Outcome) {
        if self.take_request(id).is_none() {
            return;
        }
        let cm_id = self.get(id);
        let has_left = matches!(outcome, Outcome::Answered | Outcome::TimedOut);
        let failure = |outcome| Err(cm_id.failure(self.explain(cm_id, outcome)));
        match cm_id.state {
            State::DreqSent => {
                let dreq = messages::disconnection(cm_id);
                self.get_mut(id).missed_drep = true;
                match has_left {
                    true => self.close(now, id, Ok(())),
                    // The peer must hear of it, even if its answer may find no slot.
                    false => self.close_with(now, id, Ok(()), &dreq),
                }
            }
            State::ReqSent if !has_left => self.close(now, id, failure(outcome)),
            // The peer may hold our request, or think itself connected.
            _ => {
                let rej = messages::withdrawal(cm_id, self.interface.guid);
                self.close_with(now, id, failure(outcome), &rej);
            }
        }
    }

    /// Sends a connection's peer a message that awaits no answer.
    pub(super) fn tell(&mut self, id: CommId, message: &impl Message) {
        let &CmId { ref state, route, transaction, .. } = self.get(id);
        let mad = message.to_mad(transaction);
        if state.is_resolving() {
            self.send_to(route.ip, Some(route.traffic_class), mad);
        } else {
            self.actions.push_back(Action::Send { route, mad });
        }
    }

    /// Ends a connection whose route is known, and tells its peer.
    pub(super) fn close_with(
        &mut self,
        now: Duration,
        id: CommId,
        outcome: Result<()>,
        last: &impl Message,
    ) {
        let &CmId { route, transaction, .. } = self.get(id);
        // Closing comes first, so that no repeat of the old message follows the last one.
        self.close(now, id, outcome);
        self.actions.push_back(Action::Send { route, mad: last.to_mad(transaction) });
    }

    /// Enters a `state` in which `mad` is repeated until its answer comes.
    pub(super) fn solicit(
        &mut self,
        now: Duration,
        id: CommId,
        state: State,
        mad: Mad,
        awaits: Awaits,
    ) {
        self.enter(id, state);
        let &CmId { route, options, .. } = self.get(id);
        let (timeout, retries) =
            (time_of_code(options.handshake_timeout), options.handshake_retries);
        self.submit(now, Request { id, route, mad, awaits, timeout, retries });
    }

    pub(super) fn cancel_request(&mut self, id: CommId) {
        if self.take_request(id).is_some() {
            self.actions.push_back(Action::Cancel(id));
        }
    }

    fn take_request(&mut self, id: CommId) -> Option<Request> {
        let taken = self.unanswered.remove(&id)?;
        if self.unanswered.is_empty() {
            self.next_recheck = Duration::MAX;
        }
        Some(taken.request)
    }

    /// Goes on with a connection that was waiting for its peer's MAC address.
    fn start(&mut self, now: Duration, id: CommId, mac: [u8; 6]) {
        let cm_id = self.get_mut(id);
        cm_id.route.mac = mac;
        match &cm_id.state {
            State::ResolvingListener(req) => {
                let req = **req;
                self.solicit(now, id, State::ReqSent, req, Awaits::ConnectReply);
            }
            _ => self.enter(id, State::ReqReceived),
        }
    }

    fn gateway_to(&self, peer: Ipv4Addr) -> Option<Ipv4Addr> {
        self.interface.gateway.map(|gateway| gateway.next_hop(peer)).filter(|&hop| hop != peer)
    }

    /// Why a REQ or a REP came to nothing, and what to check.
    fn explain(&self, cm_id: &CmId, outcome: Outcome) -> String {
        let tries = u32::from(cm_id.options.handshake_retries) + 1;
        let each = time_of_code(cm_id.options.handshake_timeout);
        match (outcome, self.gateway_to(*cm_id.peer.ip())) {
            (Outcome::Answered, _) => "its answer does not fit the handshake".into(),
            (Outcome::TimedOut, _) if matches!(cm_id.state, State::RepSent) => {
                format!("it confirmed none of {tries} acceptances sent {each:.1?} apart")
            }
            (Outcome::TimedOut, Some(gateway)) => format!(
                "the gateway {gateway} answers ARP, but the peer none of {tries} messages sent \
                 {each:.1?} apart; check the routes both ways, and that it runs RoCEv2"
            ),
            (Outcome::TimedOut, None) => format!(
                "it answers ARP, but none of {tries} messages sent {each:.1?} apart; \
                 check that it runs RoCEv2, and that its listener takes requests"
            ),
            (Outcome::NoSlot, _) => format!(
                "no receive slot for its answer came free in {:.1?}, since other handshakes are \
                 waiting for their peers",
                each * tries
            ),
            (Outcome::Failed(error), _) => error.to_string(),
        }
    }
}
