//! The CM's protocol, as a state machine that does no I/O and reads no clock.
//!
//! Its caller gives it the user's calls, arriving MADs and the time. After each of those, the caller
//! carries out every [`Action`] from [`Machine::next_action`], and some of them have a result to
//! report back. It calls [`Machine::poll`] by [`Machine::deadline`] at the latest.
//!
//! Repeating a message, timing it out and obeying an MRA are left to whoever takes an
//! [`Action::Request`], which is the card's firmware. The states and rules are those of Linux's
//! `drivers/infiniband/core/cm.c`.
//!
//! This file has the user's calls and the changes of state, `receive` the peer's messages, `send`
//! our own, and `follow` what happens when a peer's MAC address changes. `sidr` is the exchange that
//! datagram QPs have in place of a connection.

mod action;
mod arp_queue;
mod cm_id;
mod comm_ids;
mod follow;
mod listeners;
mod messages;
mod receive;
mod remotes;
mod send;
mod sidr;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::cm::{self, Answers, Drep, Message, Rtu};
use ferronic_bindings::wire::mad::Mad;

pub use self::action::{Action, CommId, Outcome, QpSettings, Request};
use self::arp_queue::ArpQueue;
pub use self::cm_id::{CmId, State};
pub use self::comm_ids::CommIds;
use self::listeners::Listeners;
pub use self::messages::guid;
use self::remotes::Remotes;
use self::sidr::Sidr;
pub use self::sidr::SidrRequest;
use super::manual::PeerParameters;
use super::status::ConnectionCounts;
use crate::net::Gateway;
use crate::{ConnectOptions, Error, Reject, Result, Route};

/// Linux's ephemeral ports. They only spread flows, so two connections may share one.
const SOURCE_PORTS: Range<u16> = 32768..61000;

/// The card's place on the network.
#[derive(Clone, Copy)]
pub struct Interface {
    pub ip: Ipv4Addr,
    pub guid: u64,
    /// Whether its frames have a VLAN tag.
    pub is_tagged: bool,
    pub gateway: Option<Gateway>,
    pub type_of_service: Option<u8>,
}

pub struct Machine {
    /// The caller keeps it up to date. A change applies to the connections that follow.
    pub interface: Interface,
    pub sidr: Sidr,
    connections: BTreeMap<CommId, CmId>,
    comm_ids: CommIds,
    listeners: Listeners,
    remotes: Remotes,
    arp_queue: ArpQueue,
    unanswered: BTreeMap<CommId, Unanswered>,
    /// When the routes of the unanswered requests need another look.
    next_recheck: Duration,
    actions: VecDeque<Action>,
    random: fastrand::Rng,
}

/// A request that is being repeated.
struct Unanswered {
    request: Request,
    sent: Duration,
    /// When to doubt its route next.
    doubt: Duration,
}

impl Machine {
    /// It takes its communication IDs from `comm_ids`, and its other choices follow from `seed`.
    pub fn new(interface: Interface, comm_ids: RangeInclusive<CommId>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            interface,
            sidr: Sidr::default(),
            connections: BTreeMap::new(),
            comm_ids: CommIds::new(comm_ids, &mut random),
            listeners: Listeners::default(),
            remotes: Remotes::default(),
            arp_queue: ArpQueue::default(),
            unanswered: BTreeMap::new(),
            next_recheck: Duration::MAX,
            actions: VecDeque::new(),
            random,
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Does what is due, and asks again for the routes that are still missing.
    pub fn poll(&mut self, now: Duration) {
        self.remotes.expire(now);
        self.actions.extend(self.arp_queue.peers().map(Action::Resolve));
        self.repeat_queries(now);
        if self.next_recheck <= now {
            self.recheck_routes(now);
        }
    }

    /// When to [`poll`](Self::poll). It may be [`Duration::MAX`]. The end of a time-wait is not
    /// worth a wake-up, since it changes nothing until the next REQ comes.
    pub fn deadline(&self) -> Duration {
        self.arp_queue.deadline().min(self.next_recheck).min(self.sidr.deadline())
    }

    /// A connection that the user holds, or one that has not ended.
    pub fn get(&self, id: CommId) -> &CmId {
        &self.connections[&id]
    }

    /// What it holds, if the caller has `sending` messages of its that have not ended.
    pub fn counts(&self, sending: usize) -> ConnectionCounts {
        ConnectionCounts {
            connections: self.connections.len() + self.sidr.count(),
            known_requests: self.remotes.requests(),
            peer_qps: self.remotes.qps(),
            messages: sending.max(self.unanswered.len()) + self.arp_queue.answers(),
        }
    }

    pub fn listen(&mut self, port: u16, backlog: usize) -> Result<()> {
        self.listeners.open(port, backlog)
    }

    pub fn stop_listening(&mut self, now: Duration, port: u16) {
        for id in self.listeners.close(port) {
            self.refuse(now, id, Reject::INVALID_SERVICE_ID, [0; _], Ok(()));
        }
    }

    /// Hands the user the oldest request for `port`, which it must [`release`](Self::release).
    pub fn next_request(&mut self, port: u16) -> Option<CommId> {
        let id = self.listeners.take(port, |id| !self.connections[&id].state.is_resolving())?;
        self.get_mut(id).held = true;
        Some(id)
    }

    /// Starts a connection for the QP `qpn`. The user must [`release`](Self::release) it.
    pub fn connect(
        &mut self,
        qpn: Qpn,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<CommId> {
        let private_data = messages::private_field(private_data)?;
        let port = self.source_port(options);
        let Some(mut new) = self.new_cm_id(port, peer, *options) else {
            return Err(Error::limit("connections", self.comm_ids.count()));
        };
        let Interface { guid, is_tagged, type_of_service, .. } = self.interface;
        new.route.flow_label = cm::flow_label(port, peer.port());
        new.route.traffic_class = options.type_of_service.or(type_of_service).unwrap_or(0);
        let req = messages::request(&new, guid, is_tagged, qpn, private_data);
        new.state = State::ResolvingListener(Box::new(req.to_mad(new.transaction)));
        (new.qpn, new.held) = (Some(qpn), true);

        let id = new.id;
        self.connections.insert(id, new);
        if self.arp_queue.push_id(*peer.ip(), id) {
            self.actions.push_back(Action::Resolve(*peer.ip()));
        }
        Ok(id)
    }

    /// Leaves the QP of a new connection, or of a request, to the user. It gets no action: the user
    /// connects it before `accept` or `qp_connected`, and stops it before `disconnect`.
    pub fn set_manual(&mut self, id: CommId) {
        self.get_mut(id).is_manual = true;
    }

    /// Accepts a request for the QP `qpn`. On an error, the machine does not use that QP.
    pub fn accept(
        &mut self,
        now: Duration,
        id: CommId,
        qpn: Qpn,
        offers: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<()> {
        let private_data = messages::private_field(private_data)?;
        let Interface { guid, type_of_service, .. } = self.interface;
        let cm_id = self.get_mut(id);
        // The peer may have withdrawn the request since the user took it.
        cm_id.established()?;
        if cm_id.options.mtu > offers.mtu {
            let (asked, most) = (cm_id.options.mtu, offers.mtu);
            let error = cm_id.failure(format!("it asks for MTU {asked}, and ours is {most}"));
            self.refuse(now, id, Reject::INVALID_MTU, [0; _], Ok(()));
            return Err(error);
        }
        cm_id.options = messages::agree(&cm_id.options, offers);
        if cm_id.is_manual {
            // The REP must describe the QP as its user has connected it.
            cm_id.options.initiator_depth = offers.initiator_depth;
            cm_id.options.responder_resources = offers.responder_resources;
        }
        let class = offers.type_of_service.or(type_of_service);
        cm_id.route.traffic_class = class.unwrap_or(cm_id.route.traffic_class);
        cm_id.qpn = Some(qpn);
        let rep = messages::reply(cm_id, guid, qpn, offers, private_data);
        let rep = Box::new(rep.to_mad(cm_id.transaction));
        self.enter(id, State::Accepted(rep));
        if self.get(id).is_manual {
            self.qp_connected(now, id, Ok(()))
        } else {
            self.connect_qp(id)
        }
        Ok(())
    }

    /// Refuses a REQ or a REP as the consumer, unless the peer has withdrawn it.
    pub fn reject(&mut self, now: Duration, id: CommId, private_data: &[u8]) -> Result<()> {
        let private_data = messages::private_field(private_data)?;
        let cm_id = self.get(id);
        match cm_id.state {
            State::ReqReceived => self.refuse(now, id, Reject::CONSUMER, private_data, Ok(())),
            State::RepReceived => {
                let rej =
                    messages::rejection(cm_id.ids(), Answers::Rep, Reject::CONSUMER, private_data);
                self.close_with(now, id, Ok(()), &rej);
            }
            _ => {}
        }
        Ok(())
    }

    /// The result of an [`Action::ConnectQp`]. Only now may the REP or the RTU leave, since the
    /// peer's first packet can follow it at once.
    pub fn qp_connected(&mut self, now: Duration, id: CommId, result: Result<()>) {
        let Some(cm_id) = self.connections.get(&id) else { return };
        match (&cm_id.state, result) {
            (State::Accepted(rep), Ok(())) => {
                self.solicit(now, id, State::RepSent, **rep, Awaits::ReadyToUse);
            }
            (State::Accepted(_), failure) => {
                self.refuse(now, id, Reject::CONSUMER, [0; _], failure);
            }
            (State::RepReceived, Ok(())) => {
                self.tell(id, &Rtu { ids: cm_id.ids(), ..Rtu::default() });
                self.enter(id, State::Established);
            }
            (State::RepReceived, failure) => {
                let rej = messages::rejection(cm_id.ids(), Answers::Rep, Reject::CONSUMER, [0; _]);
                self.close_with(now, id, failure, &rej);
            }
            _ => {}
        }
    }

    /// Takes it that the peer has our REP: its RTU has come, or a message on the QP.
    pub fn establish(&mut self, id: CommId) {
        if matches!(self.get(id).state, State::RepSent) {
            self.enter(id, State::Established);
        }
    }

    /// Starts to end a connection, with the message that Linux's `cm_destroy_id` sends in its state.
    pub fn disconnect(&mut self, now: Duration, id: CommId) {
        let cm_id = self.get(id);
        let rejection =
            |answers| messages::rejection(cm_id.ids(), answers, Reject::CONSUMER, [0; _]);
        match cm_id.state {
            State::ResolvingListener(_) => self.close(now, id, Ok(())),
            State::ReqSent => {
                let rej = messages::withdrawal(cm_id, self.interface.guid);
                self.close_with(now, id, Ok(()), &rej);
            }
            State::RepReceived => self.close_with(now, id, Ok(()), &rejection(Answers::Rep)),
            State::ResolvingRequester | State::ReqReceived | State::Accepted(_) => {
                self.refuse(now, id, Reject::CONSUMER, [0; _], Ok(()));
            }
            State::RepSent => self.close_with(now, id, Ok(()), &rejection(Answers::Other)),
            State::Established => {
                self.get_mut(id).transaction = cm_id.transaction.wrapping_add(1 << 32);
                self.flush_qp(id);
                self.solicit(now, id, State::DreqSent, self.dreq(id), Awaits::DisconnectReply);
            }
            State::DreqReceived => {
                let drep = Drep { ids: cm_id.ids(), ..Drep::default() };
                self.close_with(now, id, Ok(()), &drep);
            }
            State::DreqSent | State::Closed(_) => {}
        }
    }

    /// The user has no more interest in a connection. It is ended, and then forgotten.
    pub fn release(&mut self, now: Duration, id: CommId) {
        self.disconnect(now, id);
        let cm_id = self.get_mut(id);
        cm_id.held = false;
        if matches!(cm_id.state, State::Closed(_)) {
            self.connections.remove(&id);
        }
    }

    /// The last call. A DREQ may still wait for a receive slot, and nobody will wait for its
    /// answer. So each goes out once more as a MAD that needs no slot.
    pub fn shut_down(&mut self) {
        for Unanswered { request, .. } in self.unanswered.values() {
            let (route, mad) = (self.connections[&request.id].route, request.mad);
            self.actions.push_back(Action::Send { route, mad });
        }
    }

    /// The DREQ of a connection.
    pub fn dreq(&self, id: CommId) -> Mad {
        let cm_id = self.get(id);
        messages::disconnection(cm_id).to_mad(cm_id.transaction)
    }

    fn get_mut(&mut self, id: CommId) -> &mut CmId {
        self.connections.get_mut(&id).expect("a connection outlives what refers to it")
    }

    fn new_id(&mut self) -> Option<CommId> {
        self.comm_ids.take(|id| self.connections.contains_key(&id) || self.sidr.uses(id))
    }

    fn source_port(&mut self, options: &ConnectOptions) -> u16 {
        match options.source_port {
            0 => self.random.u16(SOURCE_PORTS),
            port => port,
        }
    }

    /// A connection that is not in the table yet, in the passive side's first state.
    fn new_cm_id(
        &mut self,
        port: u16,
        peer: SocketAddrV4,
        options: ConnectOptions,
    ) -> Option<CmId> {
        let id = self.new_id()?;
        Some(CmId {
            id,
            state: State::ResolvingRequester,
            local: SocketAddrV4::new(self.interface.ip, port),
            peer,
            route: Route::new(*peer.ip(), [0; 6]),
            transaction: id.into(),
            psn: Psn::new(self.random.u32(..)),
            remote: None,
            qpn: None,
            options,
            private_data: Vec::new(),
            peer_parameters: PeerParameters::default(),
            is_manual: false,
            was_established: false,
            missed_drep: false,
            held: false,
        })
    }

    /// Rejects a REQ that has had no REP. If the REJ is lost, the repeated REQ is a new request.
    fn refuse(
        &mut self,
        now: Duration,
        id: CommId,
        reason: u16,
        private_data: [u8; 148],
        outcome: Result<()>,
    ) {
        let cm_id = &self.connections[&id];
        cm_id.remote.inspect(|remote| self.remotes.forget_request(remote));
        self.tell(id, &messages::rejection(cm_id.ids(), Answers::Req, reason, private_data));
        self.close(now, id, outcome);
    }

    /// Each side sends from the PSN that the other announced.
    fn connect_qp(&mut self, id: CommId) {
        let &CmId { remote, route, psn: receive_psn, options, .. } = self.get(id);
        let remote = remote.expect("both ends are known before a QP connects");
        let (peer_qpn, send_psn) = (remote.qpn, remote.psn);
        let settings = QpSettings { route, peer_qpn, receive_psn, send_psn, options };
        self.actions.push_back(Action::ConnectQp(id, settings));
    }

    fn flush_qp(&mut self, id: CommId) {
        let cm_id = self.get_mut(id);
        if cm_id.qpn.take().is_some() && !cm_id.is_manual {
            self.actions.push_back(Action::FlushQp(id));
        }
    }

    /// Changes state, and stops whatever the old state was waiting for.
    fn enter(&mut self, id: CommId, state: State) {
        let cm_id = self.get_mut(id);
        let is_established = matches!(state, State::Established);
        cm_id.was_established |= is_established;
        let peer = *cm_id.peer.ip();
        if std::mem::replace(&mut cm_id.state, state).is_resolving() {
            self.arp_queue.remove_id(peer, id);
        }
        self.cancel_request(id);
        if is_established {
            self.actions.push_back(Action::Established(id));
        }
    }

    /// Ends a connection, and flushes its QP.
    fn close(&mut self, now: Duration, id: CommId, outcome: Result<()>) {
        let &CmId { ref state, remote, local, held, .. } = self.get(id);
        if matches!(state, State::Closed(_)) {
            return;
        }
        self.enter(id, State::Closed(outcome));
        self.flush_qp(id);
        remote.inspect(|remote| self.remotes.close(now, remote, id));
        if !held {
            self.connections.remove(&id);
            self.listeners.take(local.port(), |waiting| waiting == id);
        }
        self.actions.push_back(Action::Ended(id));
    }
}
