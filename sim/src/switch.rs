//! A learning Ethernet switch with a finite queue for each port.
//!
//! It works by events, in order of time. A frame *enters* once its cable's delay has passed, and
//! meets the router, the filter and the faults. It joins the queue of each port that it goes to, at
//! once or after a wait, and may be marked as it is *dequeued*.

mod cable;
mod ecn;
mod faults;
mod flow_control;
mod headers;
mod hooks;
mod link;
mod queue;
mod router;
mod subnet;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fastrand::Rng;
use ferronic_bindings::wire::ethernet::Mac;

pub use self::cable::Cable;
pub use self::ecn::Ecn;
use self::faults::Fate;
pub use self::faults::Faults;
use self::flow_control::{Hold, Source};
pub use self::hooks::{Departure, SwitchCounters, Transit, Verdict};
use self::hooks::{Filter, Observer};
pub use self::link::Link;
use self::router::Router;
pub use self::subnet::Subnet;
use crate::Config;
use crate::capture::Capture;
use crate::frame::Frame;
use crate::time::{self, NEVER, Picos};

/// Bytes in the longest frame that the switch carries, without its FCS.
pub const MAX_FRAME: usize = 9600;
/// Bytes that the switch can queue for each port, unless it is told otherwise.
pub const DEFAULT_BUFFER: usize = 512 << 10;
/// Addresses that the switch remembers. Frames for any others are flooded.
const MAX_ADDRESSES: usize = 4096;
/// Bytes that wait for a program to take them from its port. Further frames are dropped.
const MAX_UNTAKEN: usize = 16 << 20;
/// The source of the switch's own frames.
const SWITCH_MAC: Mac = [0x02, 0xFE, 0, 0, 0xFF, 0];

/// A port of the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port(u64);

impl Port {
    /// Where the switch's own frames come from.
    pub const SWITCH: Self = Self(u64::MAX);
}

/// What is plugged into a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// Sends when it likes, so its frames are dropped where a queue is full.
    Card,
    /// Lives outside simulated time, so its frames wait for room.
    Program,
}

pub struct Switch {
    pub faults: Faults,
    pub filter: Option<Filter>,
    pub observer: Option<Observer>,
    pub capture: Capture,
    pub counters: SwitchCounters,
    /// The cable of each port that a program adds.
    pub cable: Cable,
    buffer: usize,
    ecn: Option<Ecn>,
    pfc: bool,
    router: Router,
    rng: Rng,
    ports: BTreeMap<Port, (Peer, Link)>,
    ports_ever: u64,
    addresses: HashMap<Mac, Port>,
    /// Frames that have yet to join a queue, by when they do and then by when they entered.
    late: BTreeMap<(Picos, u64), (Port, Port, Fate)>,
    late_ever: u64,
    /// The ports whose queues hold a frame, so that idle ones cost nothing.
    backlogged: BTreeSet<Port>,
    /// The sources that are paused.
    holds: BTreeMap<Source, Hold>,
}

impl Switch {
    pub fn new(config: &Config, rng: Rng) -> Self {
        Self {
            faults: config.faults,
            filter: None,
            observer: None,
            capture: Capture::default(),
            counters: SwitchCounters::default(),
            cable: config.cable,
            buffer: config.buffer,
            ecn: config.ecn,
            pfc: config.pfc,
            router: Router::new(config.router.clone()),
            rng,
            ports: BTreeMap::new(),
            ports_ever: 0,
            addresses: HashMap::new(),
            late: BTreeMap::new(),
            late_ever: 0,
            backlogged: BTreeSet::new(),
            holds: BTreeMap::new(),
        }
    }

    pub fn add_port(&mut self, peer: Peer, cable: Cable) -> Port {
        let port = Port(self.ports_ever);
        self.ports_ever += 1;
        self.ports.insert(port, (peer, Link::new(cable.timing())));
        port
    }

    pub fn remove_port(&mut self, port: Port) {
        self.ports.remove(&port);
        self.backlogged.remove(&port);
        self.addresses.retain(|_, learned| *learned != port);
    }

    /// The cable at a port, which must have this kind of peer.
    pub fn link(&self, port: Port, peer: Peer) -> &Link {
        self.ports.get(&port).filter(|(kind, _)| *kind == peer).map(|(_, link)| link).expect(PORT)
    }

    pub fn link_mut(&mut self, port: Port, peer: Peer) -> &mut Link {
        let entry = self.ports.get_mut(&port);
        entry.filter(|(kind, _)| *kind == peer).map(|(_, link)| link).expect(PORT)
    }

    /// When the switch next has something to do.
    pub fn due(&self) -> Picos {
        let (entry, dequeue) = (self.next_entry().0, self.next_dequeue().0);
        entry.min(dequeue).min(self.next_release()).min(self.next_review().0)
    }

    /// When the next frame that a program could take arrives, if that is after `now`.
    pub fn program_due(&self, now: Picos) -> Picos {
        let links = self.ports.values().filter(|(peer, _)| *peer == Peer::Program);
        links.filter_map(|(_, link)| link.queue.next_arrival_after(now)).min().unwrap_or(NEVER)
    }

    /// The next frame that has wholly reached a program.
    pub fn receive(&mut self, now: Picos, port: Port) -> Option<Frame> {
        let queue = &mut self.link_mut(port, Peer::Program).queue;
        queue.arriving().filter(|arrival| arrival.time_of(usize::MAX) <= now)?;
        queue.take_arrival().map(|arrival| arrival.frame)
    }

    /// Does everything that is due by `now`, earliest first.
    pub fn run(&mut self, now: Picos) {
        loop {
            let ((entry, from), (dequeue, to)) = (self.next_entry(), self.next_dequeue());
            let ((review, source), release) = (self.next_review(), self.next_release());
            let time = entry.min(dequeue).min(review).min(release);
            if time > now {
                return;
            } else if time == dequeue {
                self.dequeue(time, to);
            } else if time == review {
                self.review(time, source);
            } else if time == release {
                let (_, (from, to, fate)) = self.late.pop_first().expect("it is due");
                self.enqueue(time, from, to, &fate);
            } else {
                self.enter(time, from);
            }
        }
    }

    fn next_entry(&self) -> (Picos, Port) {
        let entries = self.ports.iter().map(|(&port, (_, link))| (link.entry(), port));
        entries.min().unwrap_or((NEVER, Port::SWITCH))
    }

    fn next_dequeue(&self) -> (Picos, Port) {
        let due = |&port| (self.ports[&port].1.queue.next_dequeue(), port);
        self.backlogged.iter().map(due).min().unwrap_or((NEVER, Port::SWITCH))
    }

    fn next_release(&self) -> Picos {
        self.late.first_key_value().map_or(NEVER, |(&(time, _), _)| time)
    }

    fn enter(&mut self, now: Picos, from: Port) {
        let (peer, link) = &self.ports[&from];
        let (peer, frame) = (*peer, link.entering().expect("it is due"));
        let routed = self.router.claims(frame);
        let targets = if routed {
            self.router.next_hop(frame).map_or(Vec::new(), |mac| self.targets(Port::SWITCH, mac))
        } else {
            self.targets(from, frame)
        };
        let half_empty = |to| self.ports[to].1.queue.drained_to(self.buffer / 2);
        let room = targets.iter().map(half_empty).max().unwrap_or(0);
        let link = self.link_mut(from, peer);
        if peer == Peer::Program && room > now {
            return link.hold_until(room);
        }
        let frame = link.enter().expect("it is due");
        self.capture.record(now, &frame);
        if headers::is_control(&frame) {
            return self.take_control(now, from, &frame);
        }
        self.counters.cnps += u64::from(headers::is_cnp(&frame));
        self.learn(from, &frame);
        if !routed {
            targets.into_iter().for_each(|to| self.forward(now, from, to, &frame));
        }
        for (from, frame) in self.router.receive(now, from, &frame) {
            if from == Port::SWITCH {
                self.capture.record(now, &frame);
            }
            // A routed packet may go back out of the port that it came from.
            for to in self.targets(Port::SWITCH, &frame) {
                self.forward(now, from, to, &frame);
            }
        }
    }

    /// The ports, other than `from`, for the address with which `frame` starts.
    fn targets(&self, from: Port, frame: &[u8]) -> Vec<Port> {
        match self.addresses.get(&frame[..6]) {
            Some(&known) => Vec::from_iter((known != from).then_some(known)),
            None => self.ports.keys().copied().filter(|&port| port != from).collect(),
        }
    }

    fn learn(&mut self, from: Port, frame: &[u8]) {
        let source: Mac = frame[6..12].try_into().expect("frames are padded");
        let unicast = source[0] & 1 == 0;
        let fits = self.addresses.len() < MAX_ADDRESSES || self.addresses.contains_key(&source);
        if unicast && fits {
            self.addresses.insert(source, from);
        }
    }

    /// Takes a frame past the filter and the faults, towards one port's queue.
    fn forward(&mut self, now: Picos, from: Port, to: Port, frame: &Frame) {
        let transit = Transit { from, to, time: time::to_duration(now), frame };
        let (marked, delay) = match self.filter.as_mut().map(|filter| filter(&transit)) {
            None | Some(Verdict::Pass) => (None, 0),
            Some(Verdict::Drop) => return,
            Some(Verdict::Mark) => (headers::marked(frame), 0),
            Some(Verdict::Delay(delay)) => (None, time::from_duration(delay)),
        };
        self.counters.marks += u64::from(marked.is_some());
        let fate = self.faults.apply(&mut self.rng, marked.as_ref().unwrap_or(frame));
        match delay + fate.delay + self.storing_time(from, to, frame) {
            0 => self.enqueue(now, from, to, &fate),
            wait => {
                self.late_ever += 1;
                self.late.insert((now.saturating_add(wait), self.late_ever), (from, to, fate));
            }
        }
    }

    /// Cutting through to a faster port would run out of bits, so such a frame is stored whole.
    fn storing_time(&self, from: Port, to: Port, frame: &[u8]) -> Picos {
        let ingress = self.ports.get(&from).map(|(_, link)| link.timing);
        let slower = ingress.filter(|ingress| ingress.byte > self.ports[&to].1.timing.byte);
        slower.map_or(0, |ingress| ingress.duration(frame))
    }

    fn enqueue(&mut self, now: Picos, from: Port, to: Port, fate: &Fate) {
        let Some((peer, Link { queue, .. })) = self.ports.get_mut(&to) else { return };
        let program = *peer == Peer::Program;
        // A program sees no FCS, so the check that its MAC would make happens here.
        if fate.bad_fcs && program {
            return;
        }
        for _ in 0..fate.copies {
            let length = queue.length(now) + fate.frame.len();
            if length > self.buffer || program && queue.untaken() > MAX_UNTAKEN.max(self.buffer) {
                self.counters.overflows += 1;
            } else {
                queue.push(now, from, fate.frame.clone(), fate.bad_fcs);
                self.backlogged.insert(to);
                self.counters.longest_queue = self.counters.longest_queue.max(length);
            }
        }
        if self.pfc {
            self.hold_if_congested(now, (from, headers::priority(&fate.frame)), to);
        }
    }

    /// Marking here, and not on the way in, keeps the news from waiting in the queue that it is about.
    fn dequeue(&mut self, now: Picos, to: Port) {
        let queue = &mut self.ports.get_mut(&to).expect("it is backlogged").1.queue;
        let (arrival, queued) = queue.dequeue();
        if self.ecn.is_some_and(|ecn| ecn.chooses(&mut self.rng, queued))
            && let Some(marked) = headers::marked(&arrival.frame)
        {
            arrival.frame = marked;
            self.counters.marks += 1;
        }
        if let Some(observer) = &mut self.observer {
            let (from, time) = (arrival.from, time::to_duration(now));
            observer(&Departure { from, to, time, frame: &arrival.frame, queued });
        }
        if queue.next_dequeue() == NEVER {
            self.backlogged.remove(&to);
        }
    }
}

const PORT: &str = "the port must come from `add_port`, and not have been removed";
