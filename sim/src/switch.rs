//! A learning Ethernet switch with a finite queue for each port.

mod faults;
mod flow_control;
mod link;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fastrand::Rng;

use self::faults::Fate;
pub use self::faults::Faults;
use self::flow_control::Hold;
pub use self::link::{BYTE, Frame, Link};
use crate::capture::Capture;
use crate::time::{self, NEVER, Picos};

/// Bytes in the longest frame that the switch carries, without its FCS.
pub const MAX_FRAME: usize = 9600;
/// Addresses that the switch remembers. Frames for any others are flooded.
const MAX_ADDRESSES: usize = 4096;
/// Bytes that wait for a program to take them from its port. Further frames are dropped.
const MAX_UNTAKEN: usize = 16 << 20;

/// A port of the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port(u64);

/// A frame about to cross the switch, as a filter sees it: once for each port that it goes to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transit<'a> {
    /// Who sent it.
    pub from: Port,
    /// Where it is going.
    pub to: Port,
    /// When it started to leave its sender.
    pub time: Duration,
    /// Its bytes, without the FCS.
    pub frame: &'a [u8],
}

/// What a filter does with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Lets it go on, to meet the random faults.
    Pass,
    /// Loses it.
    Drop,
}

pub type Filter = Box<dyn FnMut(&Transit) -> Verdict + Send>;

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
    pub pfc: bool,
    pub filter: Option<Filter>,
    pub capture: Capture,
    /// Frames dropped because a queue was full.
    pub overflows: u64,
    rng: Rng,
    ports: BTreeMap<Port, (Peer, Link)>,
    ports_ever: u64,
    addresses: HashMap<[u8; 6], Port>,
    /// Frames held back to reorder them, by when they go on and then by when they were held.
    late: BTreeMap<(Picos, u64), (Port, Fate)>,
    late_ever: u64,
    /// The cards that are paused.
    holds: BTreeMap<Port, Hold>,
}

impl Switch {
    pub fn new(rng: Rng, faults: Faults, capture: Capture) -> Self {
        Self {
            faults,
            pfc: false,
            filter: None,
            capture,
            overflows: 0,
            rng,
            ports: BTreeMap::new(),
            ports_ever: 0,
            addresses: HashMap::new(),
            late: BTreeMap::new(),
            late_ever: 0,
            holds: BTreeMap::new(),
        }
    }

    pub fn add_port(&mut self, peer: Peer) -> Port {
        let port = Port(self.ports_ever);
        self.ports_ever += 1;
        self.ports.insert(port, (peer, Link::default()));
        port
    }

    pub fn remove_port(&mut self, port: Port) {
        self.ports.remove(&port);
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

    /// When the switch next has a frame to forward.
    pub fn due(&self) -> Picos {
        self.next_departure().0.min(self.next_release()).min(self.next_review().0)
    }

    /// When the next frame that a program could take arrives, if that is after `now`.
    pub fn program_due(&self, now: Picos) -> Picos {
        let links = self.ports.values().filter(|(peer, _)| *peer == Peer::Program);
        links.filter_map(|(_, link)| link.next_arrival_after(now)).min().unwrap_or(NEVER)
    }

    /// The next frame that has wholly reached a program.
    pub fn receive(&mut self, now: Picos, port: Port) -> Option<Frame> {
        let link = self.link_mut(port, Peer::Program);
        link.arriving().filter(|arrival| arrival.time_of(usize::MAX) <= now)?;
        link.take_arrival().map(|arrival| arrival.frame)
    }

    /// Forwards every frame that starts by `now`, earliest first.
    pub fn run(&mut self, now: Picos) {
        loop {
            let (departure, from) = self.next_departure();
            let (review, held) = self.next_review();
            if review <= departure.min(now).min(self.next_release()) {
                self.review(review, held);
            } else if self.next_release() <= departure.min(now)
                && let Some(((time, _), (to, fate))) = self.late.pop_first()
            {
                self.enqueue(time, to, &fate);
            } else if departure <= now {
                self.forward(departure, from);
            } else {
                return;
            }
        }
    }

    fn next_departure(&self) -> (Picos, Port) {
        let departures = self.ports.iter().map(|(&port, (_, link))| (link.departure(), port));
        departures.min().unwrap_or((NEVER, Port(0)))
    }

    fn next_release(&self) -> Picos {
        self.late.first_key_value().map_or(NEVER, |(&(time, _), _)| time)
    }

    fn forward(&mut self, start: Picos, from: Port) {
        let (peer, link) = &self.ports[&from];
        let (peer, targets) = (*peer, self.route(from, link.departing().expect("it is due")));
        let room = targets
            .iter()
            .map(|to| self.ports[to].1.drained_to(link::QUEUE / 2))
            .max()
            .unwrap_or(0);
        let link = self.link_mut(from, peer);
        if peer == Peer::Program && room > start {
            return link.hold_until(room);
        }
        let frame = link.depart().expect("it is due");
        self.capture.record(start, &frame);
        if flow_control::is_control(&frame) {
            return self.take_control(start, from, &frame);
        }
        self.learn(from, &frame);
        for to in targets {
            let transit = Transit { from, to, time: time::to_duration(start), frame: &frame };
            if self.filter.as_mut().is_some_and(|filter| filter(&transit) == Verdict::Drop) {
                continue;
            }
            let fate = self.faults.apply(&mut self.rng, &frame);
            if fate.delay == 0 {
                self.enqueue(start, to, &fate);
                self.hold_if_congested(start, from, to);
            } else {
                self.late_ever += 1;
                self.late.insert((start + fate.delay, self.late_ever), (to, fate));
            }
        }
    }

    fn route(&self, from: Port, frame: &[u8]) -> Vec<Port> {
        let known = self.addresses.get(&frame[..6]);
        let wanted = |port: &&Port| **port != from && known.is_none_or(|known| known == *port);
        self.ports.keys().filter(wanted).copied().collect()
    }

    fn learn(&mut self, from: Port, frame: &[u8]) {
        let source: [u8; 6] = frame[6..12].try_into().expect("frames are padded");
        let unicast = source[0] & 1 == 0;
        let fits = self.addresses.len() < MAX_ADDRESSES || self.addresses.contains_key(&source);
        if unicast && fits {
            self.addresses.insert(source, from);
        }
    }

    fn enqueue(&mut self, start: Picos, to: Port, fate: &Fate) {
        let Some((peer, link)) = self.ports.get_mut(&to) else { return };
        // A program sees no FCS, so the check that its MAC would make happens here.
        if fate.bad_fcs && *peer == Peer::Program {
            return;
        }
        for _ in 0..fate.copies {
            if link.untaken() > MAX_UNTAKEN
                || !link.deliver(start, fate.frame.clone(), fate.bad_fcs)
            {
                self.overflows += 1;
            }
        }
    }
}

const PORT: &str = "the port must come from `add_port`, and not have been removed";
