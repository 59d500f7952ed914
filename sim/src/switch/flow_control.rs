//! Priority flow control. The switch has one queue for each port, which is priority 0.

use ferronic_bindings::wire::ethernet::{self, Mac, Pause};
use zerocopy::{FromBytes, IntoBytes};

use super::link::{self, BYTE, QUEUE};
use super::{Peer, Port, Switch};
use crate::time::{NEVER, Picos};

/// 512 bit times.
const QUANTUM: Picos = 64 * BYTE;
/// A card that adds to a queue of this many bytes is paused, until the queue is down to the second.
const PAUSE_AT: usize = QUEUE / 2;
const RESUME_AT: usize = QUEUE / 4;
/// A pause that must go on is renewed when half of it has passed.
const RENEWAL: Picos = u16::MAX as Picos * QUANTUM / 2;
const SWITCH_MAC: Mac = [0x02, 0xFE, 0, 0, 0xFF, 0];

/// Why a card is paused.
pub struct Hold {
    congested: Port,
    since: Picos,
}

pub fn is_control(frame: &[u8]) -> bool {
    frame[12..14] == (ethernet::TYPE_CONTROL as u16).to_be_bytes()
}

impl Switch {
    /// Handles a control frame that a device started at `start`.
    pub(super) fn take_control(&mut self, start: Picos, from: Port, frame: &[u8]) {
        let (pause, _) = Pause::read_from_prefix(frame).expect("frames are padded");
        let asks = u32::from(pause.opcode.get()) == ethernet::PRIORITY_PAUSE;
        if self.pfc && asks && pause.priorities.get() & 1 != 0 {
            let link = &mut self.ports.get_mut(&from).expect("it has just sent").1;
            link.pause(start, frame, Picos::from(pause.quanta[0].get()) * QUANTUM);
        }
    }

    /// Pauses a card whose frame has gone to a long queue.
    pub(super) fn hold_if_congested(&mut self, now: Picos, from: Port, to: Port) {
        if self.pfc
            && self.ports[&from].0 == Peer::Card
            && self.ports[&to].1.queued(now) > PAUSE_AT
            && !self.holds.contains_key(&from)
        {
            self.hold(now, from, to);
        }
    }

    /// When a pause must next be ended or renewed, and whose.
    pub(super) fn next_review(&self) -> (Picos, Port) {
        let due = |hold: &Hold| self.drained(hold).clamp(hold.since, hold.since + RENEWAL);
        let reviews = self.holds.iter().map(|(&card, hold)| (due(hold), card));
        reviews.min().unwrap_or((NEVER, Port(0)))
    }

    pub(super) fn review(&mut self, now: Picos, card: Port) {
        let hold = self.holds.remove(&card).expect("it is due");
        if self.drained(&hold) <= now {
            self.send_pause(now, card, 0);
        } else {
            self.hold(now, card, hold.congested);
        }
    }

    fn drained(&self, hold: &Hold) -> Picos {
        self.ports.get(&hold.congested).map_or(0, |(_, link)| link.drained_to(RESUME_AT))
    }

    fn hold(&mut self, now: Picos, card: Port, congested: Port) {
        self.holds.insert(card, Hold { congested, since: now });
        self.send_pause(now, card, u16::MAX);
    }

    fn send_pause(&mut self, now: Picos, card: Port, quanta: u16) {
        let frame = link::padded(Pause::of_all(SWITCH_MAC, quanta).as_bytes());
        self.capture.record(now, &frame);
        self.link_mut(card, Peer::Card).deliver_first(now, frame);
    }
}
