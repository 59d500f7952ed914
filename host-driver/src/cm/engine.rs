//! The links of one card, and the transitions that their users and the clock cause.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::time::Duration;

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::cm::{self, Answers, Message};
use ferronic_bindings::wire::mad::Mad;
use zerocopy::transmute;

use super::follow::Review;
use super::link::{Link, LinkId, State};
use super::{Reject, messages};
use crate::route::{self, Neighbours};
use crate::{Card, ConnectOptions, Error, MadAgent, MadEvent, MadId, QueuePair, Result, Route};

/// Linux's ephemeral ports. They only spread flows, so two connections may share one.
const SOURCE_PORTS: Range<u16> = 32768..61000;
/// How long a closed link's REQ still counts as a duplicate, as with Linux's defaults.
const TIME_WAIT: Duration = Duration::from_millis(512);
/// Events in one poll, so that a flood cannot keep the caller from its other work.
const EVENTS_PER_POLL: usize = 1024;

/// A port that has a listener.
pub(super) struct Listening {
    /// The requests that it has not taken.
    pub waiting: VecDeque<LinkId>,
    /// The most that may wait.
    pub backlog: usize,
}

pub(super) struct Engine {
    pub agent: MadAgent,
    pub card: Card,
    pub guid: u64,
    pub neighbours: Neighbours,
    pub links: BTreeMap<LinkId, Link>,
    pub listeners: BTreeMap<u16, Listening>,
    /// The REQs that have been seen. A closed link stays here until its time-wait is over.
    pub requests: BTreeMap<(Ipv4Addr, u64, u32), LinkId>,
    time_wait: VecDeque<(Duration, (Ipv4Addr, u64, u32))>,
    /// The open link of each of the peers' QPs.
    pub remote_qps: BTreeMap<(Ipv4Addr, u64, Qpn), LinkId>,
    /// The link that each solicited send belongs to.
    pub sends: BTreeMap<MadId, LinkId>,
    /// The links that wait for ARP.
    pub finding: BTreeSet<LinkId>,
    /// Answers that wait for ARP, each with its destination and any traffic class of its own.
    pub answers: Vec<(Ipv4Addr, Option<u8>, Mad)>,
    pub review: Review,
    next_id: LinkId,
    pub now: Duration,
}

impl Engine {
    pub fn new(card: &Card, agent: MadAgent) -> Self {
        let next_id = card.control().random(|random| random.u32(..));
        Self {
            agent,
            card: card.clone(),
            guid: messages::guid(card.info().mac),
            neighbours: Neighbours::new(card),
            links: BTreeMap::new(),
            listeners: BTreeMap::new(),
            requests: BTreeMap::new(),
            time_wait: VecDeque::new(),
            remote_qps: BTreeMap::new(),
            sends: BTreeMap::new(),
            finding: BTreeSet::new(),
            answers: Vec::new(),
            review: Review::default(),
            next_id,
            now: card.now(),
        }
    }

    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        self.now = now;
        while let Some((_, key)) = self.time_wait.pop_front_if(|(until, _)| *until <= now) {
            self.requests.remove(&key);
        }
        for _ in 0..EVENTS_PER_POLL {
            match self.agent.poll()? {
                Some(MadEvent::Received { source, mad, answers }) => {
                    self.receive(source, &transmute!(*mad), answers)?;
                }
                Some(MadEvent::Finished { id, result }) => self.unanswered(id, result)?,
                None => {
                    let next = self.find_routes()?.min(self.follow_peers()?);
                    return Ok(next.min(self.agent.deadline()));
                }
            }
        }
        self.find_routes().and_then(|_| self.follow_peers()).map(|_| now)
    }

    pub fn link(&mut self, id: LinkId) -> &mut Link {
        self.links.get_mut(&id).expect("a link outlives what refers to it")
    }

    pub fn listen(&mut self, port: u16, backlog: usize) -> Result<()> {
        if backlog == 0 {
            return Err(Error::Invalid("a listener's backlog must be at least 1".into()));
        }
        if self.listeners.contains_key(&port) {
            return Err(Error::Invalid(format!("port {port} already has a listener")));
        }
        self.listeners.insert(port, Listening { waiting: VecDeque::new(), backlog });
        Ok(())
    }

    pub fn stop_listening(&mut self, port: u16) {
        for id in self.listeners.remove(&port).into_iter().flat_map(|port| port.waiting) {
            note(self.reject(id, Reject::INVALID_SERVICE_ID, &[]));
        }
    }

    pub fn next_request(&mut self, port: u16) -> Option<LinkId> {
        let waiting = &mut self.listeners.get_mut(&port)?.waiting;
        let place = waiting.iter().position(|id| !self.finding.contains(id))?;
        let id = waiting.remove(place)?;
        self.link(id).held = true;
        Some(id)
    }

    pub fn connect(
        &mut self,
        qp: &QueuePair,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
        now: Duration,
    ) -> Result<LinkId> {
        route::check_peer(*peer.ip())?;
        self.check_usable(qp, options)?;
        let private_data = messages::private_field(private_data)?;
        let ours = self.card.address()?;
        if *peer.ip() == ours {
            return Err(Error::Invalid(format!("{ours} is this card, which cannot reach itself")));
        }
        let port = self.card.control().random(|random| random.u16(SOURCE_PORTS));
        let mut link = self.new_link(SocketAddrV4::new(ours, port), peer, *options);
        link.route.flow_label = cm::flow_label(port, peer.port());
        link.route.traffic_class = self.type_of_service(options).unwrap_or(0);
        let is_tagged = self.card.network().vlan.is_some();
        let request = messages::request(&link, self.guid, is_tagged, qp, private_data);
        link.state = State::FindingListener(Box::new(request.to_mad(link.transaction)));
        (link.qp, link.held) = (Some(qp.clone()), true);

        // Connects leave in the order in which they were made.
        let must_wait = self.finding.iter().any(|other| self.links[other].peer.ip() == peer.ip());
        let id = link.id;
        self.links.insert(id, link);
        self.finding.insert(id);
        self.now = now;
        if !must_wait {
            self.find_route(id).inspect_err(|_| self.release(id))?;
        }
        Ok(id)
    }

    pub fn accept(
        &mut self,
        id: LinkId,
        qp: &QueuePair,
        offers: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<()> {
        self.check_usable(qp, offers)?;
        let private_data = messages::private_field(private_data)?;
        let (guid, type_of_service) = (self.guid, self.type_of_service(offers));
        let link = self.link(id);
        link.established()?;
        if link.options.mtu > offers.mtu {
            let (asked, most) = (link.options.mtu, offers.mtu);
            let error = link.failure(format!("it asks for MTU {asked}, and ours is {most}"));
            self.reject(id, Reject::INVALID_MTU, &[])?;
            return Err(error);
        }
        link.options = messages::agree(&link.options, offers);
        link.route.traffic_class = type_of_service.unwrap_or(link.route.traffic_class);
        link.qp = Some(qp.clone());
        self.start_qp(id)?;
        let link = self.link(id);
        let reply = messages::reply(link, guid, qp, offers.rnr_retry, private_data);
        let reply = reply.to_mad(link.transaction);
        let send = self.solicit(id, reply, Awaits::ReadyToUse)?;
        self.enter(id, State::ReplySent(send))
    }

    /// Refuses a request that has not been accepted. If the REJ is lost, the repeated REQ is new.
    pub fn reject(&mut self, id: LinkId, reason: u16, private_data: &[u8]) -> Result<()> {
        let private_data = messages::private_field(private_data)?;
        let link = self.link(id);
        let (State::FindingRequester | State::RequestReceived, Some(remote)) =
            (&link.state, link.remote)
        else {
            return Ok(());
        };
        let rej = messages::rejection(link.ids(), Answers::Req, reason, private_data);
        self.requests.remove(&remote.request_key());
        let sent = self.tell(id, &rej);
        self.close(id, Ok(())).and(sent)
    }

    pub fn establish(&mut self, id: LinkId) -> Result<()> {
        match self.link(id).state {
            State::ReplySent(_) => self.enter(id, State::Established),
            _ => Ok(()),
        }
    }

    pub fn disconnect(&mut self, id: LinkId) -> Result<()> {
        let guid = self.guid;
        let link = self.link(id);
        match link.state {
            State::FindingListener(_) => self.close(id, Ok(())),
            State::RequestSent(_) => {
                let rej = messages::withdrawal(link, guid);
                self.close_with(id, Ok(()), &rej)
            }
            State::FindingRequester | State::RequestReceived => {
                self.reject(id, Reject::CONSUMER, &[])
            }
            State::ReplySent(_) => {
                let rej = messages::rejection(link.ids(), Answers::Other, Reject::CONSUMER, [0; _]);
                self.close_with(id, Ok(()), &rej)
            }
            State::Established => {
                link.transaction = link.transaction.wrapping_add(1 << 32);
                let request = messages::disconnection(link).to_mad(link.transaction);
                flush(link.qp.take())?;
                let send = self.solicit(id, request, Awaits::DisconnectReply)?;
                self.enter(id, State::DisconnectSent(send))
            }
            State::DisconnectSent(_) | State::Closed(_) => Ok(()),
        }
    }

    /// The user has dropped its handle.
    pub fn release(&mut self, id: LinkId) {
        if let Err(error) = self.disconnect(id) {
            note(self.close(id, Err(error)));
        }
        let link = self.link(id);
        link.held = false;
        if matches!(link.state, State::Closed(_)) {
            self.links.remove(&id);
        }
    }

    /// A link that is not in the table yet, in the passive side's first state.
    pub fn new_link(
        &mut self,
        local: SocketAddrV4,
        peer: SocketAddrV4,
        options: ConnectOptions,
    ) -> Link {
        // Zero stands for "not known" on the wire.
        while self.next_id == 0 || self.links.contains_key(&self.next_id) {
            self.next_id = self.next_id.wrapping_add(1);
        }
        let id = self.next_id;
        self.next_id = id.wrapping_add(1);
        Link {
            id,
            state: State::FindingRequester,
            local,
            peer,
            route: Route::new(*peer.ip(), [0; 6]),
            transaction: id.into(),
            psn: Psn::new(self.card.control().random(|random| random.u32(..))),
            unanswered: None,
            remote: None,
            qp: None,
            options,
            private_data: Vec::new(),
            was_established: false,
            held: false,
        }
    }

    /// Makes the link's QP ready to send. Each side sends from the PSN that the other announced.
    pub fn start_qp(&mut self, id: LinkId) -> Result<()> {
        let Link { qp: Some(qp), remote: Some(remote), route, psn, options, .. } = self.link(id)
        else {
            unreachable!("both ends are known before a QP starts");
        };
        qp.connect(route, remote.qpn, (*psn, remote.psn), options)
    }

    /// Changes state, and stops the send that the old state was repeating.
    pub fn enter(&mut self, id: LinkId, state: State) -> Result<()> {
        let link = self.link(id);
        link.was_established |= matches!(state, State::Established);
        if state.send().is_none() {
            link.unanswered = None;
        }
        let old = std::mem::replace(&mut link.state, state);
        self.finding.remove(&id);
        match old.send() {
            Some(send) if self.sends.remove(&send).is_some() => self.agent.cancel(send),
            _ => Ok(()),
        }
    }

    /// Ends a link, and flushes its QP.
    pub fn close(&mut self, id: LinkId, outcome: Result<()>) -> Result<()> {
        let link = self.link(id);
        if matches!(link.state, State::Closed(_)) {
            return Ok(());
        }
        let (qp, remote, port, held) = (link.qp.take(), link.remote, link.local.port(), link.held);
        let entered = self.enter(id, State::Closed(outcome));
        if let Some(remote) = remote {
            self.remote_qps.remove(&remote.qp_key());
            if self.requests.contains_key(&remote.request_key()) {
                self.time_wait.push_back((self.card.now() + TIME_WAIT, remote.request_key()));
            }
        }
        if !held {
            self.links.remove(&id);
            if let Some(listening) = self.listeners.get_mut(&port) {
                listening.waiting.retain(|other| *other != id);
            }
        }
        flush(qp).and(entered)
    }

    /// The type of service that our user has chosen, for this connection or for the card.
    fn type_of_service(&self, options: &ConnectOptions) -> Option<u8> {
        options.type_of_service.or(self.card.network().type_of_service)
    }

    fn check_usable(&self, qp: &QueuePair, options: &ConnectOptions) -> Result<()> {
        self.card.owns(qp.card(), "queue pair")?;
        if !qp.is_unconnected_rc() {
            return Err(Error::Invalid(format!("QP {} is not a new reliable one", qp.qpn())));
        }
        self.card.check_options(options)
    }
}

/// Flushes a QP's work. The card refuses that if its user has reset it, and then it has none.
fn flush(qp: Option<QueuePair>) -> Result<()> {
    match qp.map(|qp| qp.fail()) {
        Some(Err(Error::Refused { .. })) | None => Ok(()),
        Some(result) => result,
    }
}

/// Notes a failure that has no caller to go to. It is the card's, so the next call reports it.
pub(super) fn note(result: Result<()>) {
    if let Err(error) = result {
        log::debug!("while ending a connection: {error}");
    }
}
