//! Priority flow control (IEEE 802.1Qbb). All priorities share each port's one queue.

use ferronic_bindings::wire::ethernet::{self, Pause};
use zerocopy::{FromBytes, IntoBytes};

use super::cable::Cable;
use super::headers::PRIORITIES;
use super::{Peer, Port, SWITCH_MAC, Switch};
use crate::frame::padded;
use crate::time::{NEVER, Picos};

/// The unit of a pause is the time of this many bytes.
const QUANTUM: Picos = 64;

/// A card, and one priority of its frames.
pub type Source = (Port, usize);

/// Why a source is paused.
pub struct Hold {
    congested: Port,
    since: Picos,
    renew_at: Picos,
}

impl Switch {
    /// Handles a control frame that started to enter at `now`.
    pub(super) fn take_control(&mut self, now: Picos, from: Port, frame: &[u8]) {
        let (pause, _) = Pause::read_from_prefix(frame).expect("frames are padded");
        if self.pfc && u32::from(pause.opcode.get()) == ethernet::PRIORITY_PAUSE {
            let link = &mut self.ports.get_mut(&from).expect("it has just sent").1;
            let quantum = QUANTUM * link.timing.byte;
            let named = (0..PRIORITIES).filter(|n| pause.priorities.get() >> n & 1 != 0);
            let lengths = named.map(|n| (n, Picos::from(pause.quanta[n].get()) * quantum));
            link.queue.pause(now + link.timing.duration(frame), lengths);
        }
    }

    /// Pauses a source whose frame has gone to a queue that is over half full.
    pub(super) fn hold_if_congested(&mut self, now: Picos, source: Source, to: Port) {
        if self.ports.get(&source.0).is_some_and(|(peer, _)| *peer == Peer::Card)
            && self.ports[&to].1.queue.length(now) > self.buffer / 2
            && !self.holds.contains_key(&source)
        {
            self.hold(now, source, to);
        }
    }

    /// When a pause must next be ended or renewed, and whose.
    pub(super) fn next_review(&self) -> (Picos, Source) {
        let due = |hold: &Hold| self.drained(hold).clamp(hold.since, hold.renew_at);
        let reviews = self.holds.iter().map(|(&source, hold)| (due(hold), source));
        reviews.min().unwrap_or((NEVER, (Port::SWITCH, 0)))
    }

    pub(super) fn review(&mut self, now: Picos, source: Source) {
        let hold = self.holds.remove(&source).expect("it is due");
        if self.drained(&hold) <= now {
            self.send_pause(now, source, 0);
        } else {
            self.hold(now, source, hold.congested);
        }
    }

    /// When the congested queue is down to a quarter.
    fn drained(&self, hold: &Hold) -> Picos {
        let port = self.ports.get(&hold.congested);
        port.map_or(0, |(_, link)| link.queue.drained_to(self.buffer / 4))
    }

    fn hold(&mut self, now: Picos, source: Source, congested: Port) {
        // A pause is renewed when half has passed. A card times it at 100 Gb/s, whatever its cable.
        let length = Picos::from(u16::MAX) * QUANTUM * Cable::default().timing().byte;
        self.holds.insert(source, Hold { congested, since: now, renew_at: now + length / 2 });
        self.send_pause(now, source, u16::MAX);
    }

    fn send_pause(&mut self, now: Picos, (card, priority): Source, quanta: u16) {
        let mut pause = Pause::of_all(SWITCH_MAC, 0);
        (pause.priorities, pause.quanta[priority]) = ((1 << priority).into(), quanta.into());
        let frame = padded(pause.as_bytes());
        self.capture.record(now, &frame);
        self.link_mut(card, Peer::Card).queue.push_first(now, frame);
        self.backlogged.insert(card);
    }
}
