//! Shares a hart's TX descriptors and its window among its QPs.
//!
//! A peer's hart can be slower than the link, and what it has not seen must fit its card's buffer,
//! however many QPs sent it. Only short messages can outrun a hart, so the window counts messages, and
//! long ones for less.
//! When it is full, or the descriptors are, QPs wait in line. The transmitter's `TxRoom` event then
//! gives one turn at a time.
//!
//! Responses wait only for descriptors. If they waited for the window too, two cards whose windows
//! were full of READs of each other would stop.

use ferronic_bindings::card::map::TX_DESCRIPTORS;

use super::line::Line;
use crate::hal::{Clock, Hardware, Transmitter};

/// What a short message takes of the window, where a long one takes one.
const SHORT: u32 = 4;
/// A message is long from two to this power bytes on, since the link then takes longer over it than a hart.
const LONG_LOG: u32 = 14;
/// A QP with this many bytes in flight takes at least `BULK`. A few such fill the link, and the longest
/// wait is shorter if the others take turns than if all share it.
const BULK_BYTES: i32 = 96 << 10;
const BULK: u32 = 16;
/// What all the requesters of a hart may have in flight.
const WINDOW: i32 = 48 * SHORT as i32;
/// A turn starts only with room for this many messages, so that they share an ACK.
const TURN: u32 = 8;
const TURN_ROOM: i32 = (TURN * SHORT) as i32;
/// If no QP has had a turn for this many ticks, the window forgets what is in flight. So peers that
/// have vanished hold nobody else up.
pub(super) const LAPSE_TICKS: u32 = 256;
/// It waits up to this many times as long while the hart has many descriptors queued, since what is in
/// flight may then not even have left.
const LAPSE_PATIENCE: u8 = 16;

const FOR_WINDOW: u32 = 1;
const FOR_DESCRIPTOR: u32 = 2;
const FOR_DRAIN: u32 = 4;
const NOBODY: u32 = u32::MAX;
/// What each lapse adds to the epoch. A share is less.
const EPOCH: u32 = 0x100;

/// What one QP takes of the window, added to the epoch in which that was counted.
#[derive(Default)]
pub struct Share(u32);

/// What a QP takes with this many messages in flight, which are known to have this many bytes.
#[inline(always)]
pub fn share_for(messages: u32, bytes: i32) -> u32 {
    if bytes >> LONG_LOG < messages as i32 {
        messages * SHORT
    } else if bytes < BULK_BYTES {
        messages
    } else {
        messages.max(BULK)
    }
}

#[repr(C)]
pub struct Scheduler {
    /// What is left of the window. A lapse can make it negative for a while.
    room: i32,
    epoch: u32,
    /// The QP that may go ahead of the lines.
    turn: u32,
    /// Who waits for the transmitter: `FOR_WINDOW`, `FOR_DESCRIPTOR` and `FOR_DRAIN`.
    waiting: u32,
    was_window_last: bool,
    /// How often the timer has fired since the last turn.
    stalls: u8,
    is_timer_set: bool,
    draining_since: u32,
    window_line: Line,
    descriptor_line: Line,
}

impl Scheduler {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            room: WINDOW,
            epoch: 0,
            turn: NOBODY,
            waiting: 0,
            was_window_last: false,
            stalls: 1,
            is_timer_set: false,
            draining_since: 0,
            window_line: Line::new(),
            descriptor_line: Line::new(),
        }
    }

    /// Whether any QP may queue a request now.
    #[inline(always)]
    pub fn is_open(&self, hw: impl Hardware) -> bool {
        let (descriptors, room, waiting) = (Transmitter(hw).room(), self.room, self.waiting);
        descriptors != 0 && room > 0 && waiting == 0
    }

    /// Whether this one may all the same.
    #[inline(always)]
    pub fn is_turn_of(&self, hw: impl Hardware, slot: u32) -> bool {
        self.turn == slot && self.room > 0 && Transmitter(hw).room() != 0
    }

    /// How many it may, if so.
    #[inline(always)]
    pub fn request_room(&self, hw: impl Hardware) -> u32 {
        Transmitter(hw).room().min((self.room + SHORT as i32 - 1) as u32 / SHORT)
    }

    /// Whether a QP may queue a descriptor that the window does not count.
    #[inline(always)]
    pub fn has_descriptor(&self, hw: impl Hardware, slot: u32) -> bool {
        let room = Transmitter(hw).room();
        // Waiting in line costs the hart more than the descriptor does, so while there are enough for
        // those in line, nobody else joins it.
        let may_pass = || !self.is_draining() && (self.turn == slot || room > TURN);
        room != 0 && (self.waiting <= FOR_WINDOW || may_pass())
    }

    /// The same, but a QP that may not joins the line.
    #[inline(always)]
    pub fn claim_descriptor(&mut self, hw: impl Hardware, slot: u32) -> bool {
        let has_descriptor = self.has_descriptor(hw, slot);
        if !has_descriptor {
            self.wait_for_descriptor(hw, slot);
        }
        has_descriptor
    }

    #[cold]
    #[inline(never)]
    fn wait_for_descriptor(&mut self, hw: impl Hardware, slot: u32) {
        self.descriptor_line.join(slot);
        self.waiting |= FOR_DESCRIPTOR;
        self.ask_for_turns(hw);
    }

    /// Puts a requester in line, if the window's timer is set, and returns whether it is.
    #[inline(always)]
    pub fn try_wait_for_window(&mut self, hw: impl Hardware, slot: u32) -> bool {
        if self.is_timer_set {
            self.window_line.join(slot);
            self.waiting |= FOR_WINDOW;
            self.ask_for_turns(hw);
        }
        self.is_timer_set
    }

    /// Notes that the window's timer has been set.
    pub(super) fn timer_set(&mut self) {
        self.is_timer_set = true;
    }

    /// Notes what a QP takes of the window now.
    #[inline(always)]
    pub fn set_share(&mut self, share: &mut Share, taken: u32) {
        let held = share.0.wrapping_sub(self.epoch);
        self.room += if held < EPOCH { held as i32 } else { 0 } - taken as i32;
        share.0 = self.epoch + taken;
    }

    /// Whether other QPs than the one with this share have messages in flight.
    #[inline(always)]
    pub fn has_others(&self, share: &Share) -> bool {
        self.room.wrapping_add_unsigned(share.0.wrapping_sub(self.epoch)) != WINDOW
    }

    /// Lets those that wait have the room that a share has given up.
    #[inline(always)]
    pub fn offer_room(&self, hw: impl Hardware) {
        if self.waiting == FOR_WINDOW && self.room >= TURN_ROOM {
            Transmitter(hw).want_room(TURN);
        }
    }

    /// Tells the transmitter when the next turn is due.
    #[inline(always)]
    fn ask_for_turns(&self, hw: impl Hardware) {
        Transmitter(hw).want_room(match self.waiting {
            0 => 0,
            FOR_WINDOW if self.room < TURN_ROOM => 0,
            FOR_DRAIN.. => TX_DESCRIPTORS,
            _ => TURN,
        });
    }

    /// On a `TxRoom` event: the requester that may send, if it is one's turn. The two lines take turns too.
    #[inline(always)]
    pub fn start_window_turn(&mut self) -> Option<u32> {
        self.was_window_last = self.room >= TURN_ROOM
            && (self.waiting == FOR_WINDOW
                || self.waiting == FOR_WINDOW | FOR_DESCRIPTOR && !self.was_window_last);
        if !self.was_window_last {
            return None;
        }
        (self.turn, self.stalls) = (self.window_line.pop()?, 0);
        if self.window_line.is_empty() {
            self.waiting &= !FOR_WINDOW;
        }
        Some(self.turn)
    }

    /// Otherwise, unless a drain is under way: the QP any part of which may queue descriptors.
    pub fn start_descriptor_turn(&mut self) -> Option<u32> {
        self.turn = self.descriptor_line.pop()?;
        if self.descriptor_line.is_empty() {
            self.waiting &= !FOR_DESCRIPTOR;
        }
        Some(self.turn)
    }

    #[inline(always)]
    pub fn end_turn(&mut self, hw: impl Hardware) {
        self.turn = NOBODY;
        self.ask_for_turns(hw);
    }

    /// Handles the window's timer, and returns whether it must be set again.
    pub(super) fn lapse(&mut self, hw: impl Hardware) -> bool {
        self.is_timer_set = !self.window_line.is_empty();
        let is_backed_up = Transmitter(hw).room() < TX_DESCRIPTORS - TURN;
        self.stalls = if self.is_timer_set { self.stalls.saturating_add(1) } else { 1 };
        if self.stalls > if is_backed_up { LAPSE_PATIENCE } else { 1 } {
            (self.room, self.epoch) = (WINDOW, self.epoch.wrapping_add(EPOCH));
            self.ask_for_turns(hw);
        }
        self.is_timer_set
    }

    pub fn is_draining(&self) -> bool {
        self.waiting & FOR_DRAIN != 0
    }

    /// Whether a drain is under way, and has lasted for this many ticks.
    pub fn has_drained_for(&self, hw: impl Hardware, ticks: u32) -> bool {
        self.is_draining() && Clock(hw).now().wrapping_sub(self.draining_since) >= ticks
    }

    /// Starts or ends a drain, in which no descriptor is queued. `TxRoom` says when all have retired.
    pub fn set_draining(&mut self, hw: impl Hardware, is_draining: bool) {
        if !self.is_draining() {
            self.draining_since = Clock(hw).now();
        }
        self.waiting = self.waiting & !FOR_DRAIN | if is_draining { FOR_DRAIN } else { 0 };
        self.ask_for_turns(hw);
    }
}
