//! A state machine on a fake card. It checks each action, and keeps a record of each connection.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::cm::Attribute;

use super::card::{ARP_TIMEOUT, FakeCard, Match};
use super::network::{Network, Packet};
use crate::cm::machine::{Action, CommId, Interface, Machine, QpSettings, guid};
use crate::verbs::time_of_code;
use crate::{ConnectOptions, Error, Result};

/// What our MRA adds to each of a REQ's waits.
const MRA_WAIT: Duration = Duration::from_secs(69);

pub struct Host {
    pub machine: Machine,
    pub card: FakeCard,
    pub mac: [u8; 6],
    /// Every connection that has had a QP, or has ended.
    pub ends: BTreeMap<CommId, End>,
    /// The probability that a QP fails to connect, and that a request finds no receive slot.
    pub trouble: f64,
    /// Whether the peers' messages are honest, so that the timers in them bound each wait.
    pub checks_time: bool,
    last_qpn: u32,
    random: Rng,
}

/// What has been seen of one end of a connection.
#[derive(Clone, Default)]
pub struct End {
    pub qpn: Option<Qpn>,
    pub is_active: bool,
    pub settings: Option<QpSettings>,
    /// The other end, as the private data names it.
    pub peer: Option<CommId>,
    pub established: bool,
    pub flushed: bool,
    pub ended: bool,
    /// Since when it has been waiting for its peer.
    waiting_since: Option<Duration>,
    /// How long its timers let each message of the handshake take.
    patience: Duration,
    tries: u32,
    had_mra: bool,
}

impl Host {
    pub fn new(ip: Ipv4Addr, mac: [u8; 6], ids: RangeInclusive<CommId>, mut random: Rng) -> Self {
        let interface = Interface {
            ip,
            guid: guid(mac),
            is_tagged: false,
            gateway: None,
            type_of_service: None,
        };
        Self {
            machine: Machine::new(interface, ids, random.u64(..)),
            card: FakeCard::new(ip),
            mac,
            ends: BTreeMap::new(),
            trouble: 0.0,
            checks_time: true,
            // Each run starts from the same QPN, so that a restart leaves stale connections.
            last_qpn: 1,
            random,
        }
    }

    /// Connects a new QP.
    pub fn connect(
        &mut self,
        now: Duration,
        to: SocketAddrV4,
        options: &ConnectOptions,
    ) -> Result<CommId> {
        let qpn = self.new_qpn();
        let id = self.machine.connect(qpn, to, options, &[])?;
        self.begin(now, id, qpn).is_active = true;
        Ok(id)
    }

    /// The private data is this end's ID, by which the active end says whose REP it took.
    pub fn accept(&mut self, now: Duration, id: CommId, offers: &ConnectOptions) -> Result<()> {
        let qpn = self.new_qpn();
        self.machine.accept(now, id, qpn, offers, &id.to_be_bytes())?;
        self.begin(now, id, qpn);
        Ok(())
    }

    pub fn receive(&mut self, now: Duration, packet: &Packet) {
        match self.card.find(now, packet) {
            Match::Delay(id) => self.end(id).had_mra = true,
            Match::Answer | Match::Nothing => self.machine.receive(now, packet.source, &packet.mad),
        }
    }

    /// Does what is due. The machine is polled only when it has asked to be.
    pub fn poll(&mut self, now: Duration, net: &mut Network) {
        self.run(now, net);
        while let Some((id, outcome)) = self.card.poll(now, net) {
            self.machine.request_ended(now, id, outcome);
            self.run(now, net);
        }
        if self.machine.deadline() <= now {
            self.machine.poll(now);
            self.run(now, net);
            assert!(self.machine.deadline() > now, "it would keep its caller spinning");
        }
    }

    pub fn deadline(&self) -> Duration {
        self.machine.deadline().min(self.card.deadline())
    }

    fn run(&mut self, now: Duration, net: &mut Network) {
        while let Some(action) = self.machine.next_action() {
            self.perform(now, action, net);
        }
    }

    fn perform(&mut self, now: Duration, action: Action, net: &mut Network) {
        match action {
            Action::Send { route, mad } => {
                let (source, destination) = (self.card.ip, route.ip);
                net.send(now, Packet { source, destination, mac: route.mac, mad });
            }
            Action::Request(request) => {
                let end = self.end(request.id);
                let kind = Attribute::of(&request.mad.header).unwrap();
                assert!(!end.ended, "a {kind:?} follows the end");
                assert_eq!(end.settings.is_some(), kind != Attribute::Req, "{kind:?} and RTS");
                assert_eq!(end.flushed, kind == Attribute::Dreq, "{kind:?} and the flush");
                end.waiting_since.get_or_insert(now);
                let has_slot = self.random.f64() >= self.trouble;
                self.card.request(now, request, has_slot, net);
            }
            Action::Cancel(id) => assert!(self.card.cancel(id), "it cancels nothing"),
            Action::Resolve(peer) => {
                let lookup = self.card.lookup(now, peer, net);
                self.machine.resolved(now, peer, lookup);
            }
            Action::Recheck { peer, doubted } => {
                if doubted.is_some() && self.card.neighbours.get(&peer) == doubted.as_ref() {
                    self.card.neighbours.remove(&peer);
                }
                let lookup = self.card.lookup(now, peer, net);
                self.machine.rechecked(now, peer, lookup);
            }
            Action::ConnectQp(id, settings) => {
                let works = self.random.f64() >= self.trouble;
                let end = self.end(id);
                assert!(end.qpn.is_some() && !end.flushed && end.settings.is_none());
                settings.options.check().expect("a card takes these settings");
                end.settings = works.then_some(settings);
                let result = if works { Ok(()) } else { Err(Error::Invalid("no".into())) };
                self.machine.qp_connected(now, id, result);
            }
            Action::FlushQp(id) => {
                let end = self.end(id);
                assert!(end.qpn.is_some() && !end.flushed, "it flushes a QP that it does not have");
                end.flushed = true;
            }
            Action::Established(id) => {
                self.stop_waiting(now, id);
                let cm_id = self.machine.get(id);
                let end = self.ends.get_mut(&id).unwrap();
                assert!(end.settings.is_some() && !end.established && !end.flushed && !end.ended);
                end.established = true;
                let named = u32::from_be_bytes(*cm_id.private_data.first_chunk().unwrap());
                end.peer = if end.is_active { Some(named) } else { cm_id.remote.map(|r| r.id) };
            }
            Action::Ended(id) => {
                // A request may end before the user has seen it.
                let end = self.ends.entry(id).or_default();
                assert!(!end.ended, "a connection ends twice");
                assert_eq!(end.flushed, end.qpn.is_some(), "it ends with its QP still working");
                end.ended = true;
                self.stop_waiting(now, id);
                assert!(!self.card.cancel(id), "a request outlives its connection");
            }
        }
    }

    fn begin(&mut self, now: Duration, id: CommId, qpn: Qpn) -> &mut End {
        let options = self.machine.get(id).options;
        let tries = u32::from(options.handshake_retries) + 1;
        let patience = time_of_code(options.handshake_timeout) * tries;
        let end =
            End { qpn: Some(qpn), waiting_since: Some(now), patience, tries, ..End::default() };
        self.ends.entry(id).insert_entry(end).into_mut()
    }

    /// Checks that a handshake or a disconnect took no longer than its timers allow.
    fn stop_waiting(&mut self, now: Duration, id: CommId) {
        let checks_time = self.checks_time;
        let end = self.end(id);
        let Some(since) = end.waiting_since.take().filter(|_| checks_time) else { return };
        let mut limit = end.patience;
        if end.is_active && !end.established {
            limit +=
                if end.had_mra { (end.patience + MRA_WAIT * end.tries) * 2 } else { ARP_TIMEOUT };
        }
        assert!(now - since <= limit, "it waited for {:?}, and not {limit:?}", now - since);
    }

    fn end(&mut self, id: CommId) -> &mut End {
        self.ends.get_mut(&id).expect("the action is for a connection that has a QP")
    }

    fn new_qpn(&mut self) -> Qpn {
        self.last_qpn += 1;
        Qpn::new(self.last_qpn)
    }
}
