//! Shares a hart's TX descriptors and its window among its QPs.
//!
//! A peer's hart can be slower than the link, and what it has not seen must fit its card's buffer,
//! however many QPs sent it. Only short messages can outrun a hart, so the window counts messages.
//! When it is full, or the descriptors are, QPs wait in line. The transmitter's `TxRoom` event then
//! gives one turn at a time.
//!
//! Responses wait only for descriptors. If they waited for the window too, two cards whose windows
//! were full of READs of each other would stop.

use ferronic_bindings::card::map::TX_DESCRIPTORS;

use super::line::Line;
use crate::hal::{Hardware, Transmitter};

/// Messages that all the requesters of a hart may have in flight.
const WINDOW: i32 = 48;
/// A turn starts only with this much room, so that it sends several messages for one ACK.
const TURN: i32 = 8;
/// If no QP has had a turn for this many ticks, the window forgets what is in flight. So peers that
/// have vanished hold nobody else up.
pub const LAPSE_TICKS: u32 = 256;
/// The owner of the timer for that. No QP has this slot.
pub const TIMER: u32 = 0;

const NOBODY: u32 = u32::MAX;
/// What each lapse adds to the epoch. A share is less.
const EPOCH: u32 = 0x100;

/// One QP's messages in flight, added to the epoch in which they were counted.
#[derive(Default)]
pub struct Share(u32);

/// What a turn is for.
pub enum Turn {
    /// A requester may send.
    Window(u32),
    /// Any part of the QP may queue descriptors.
    Descriptors(u32),
}

#[repr(C)]
pub struct Scheduler {
    /// What is left of the window. A lapse can make it negative for a while.
    room: i32,
    epoch: u32,
    /// The QP that may go ahead of the lines.
    turn: u32,
    /// Somebody waits in a line, or for the transmitter to drain.
    is_contended: bool,
    is_draining: bool,
    was_window_last: bool,
    has_moved: bool,
    is_timer_set: bool,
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
            is_contended: false,
            is_draining: false,
            was_window_last: false,
            has_moved: false,
            is_timer_set: false,
            window_line: Line::new(),
            descriptor_line: Line::new(),
        }
    }

    /// How many descriptors of requests a QP may queue now.
    #[inline(always)]
    pub fn request_room(&self, hw: impl Hardware, slot: u32) -> u32 {
        if self.is_contended && self.turn != slot || self.room <= 0 {
            return 0;
        }
        Transmitter(hw).room().min(self.room as u32)
    }

    /// Whether a QP may queue a descriptor that the window does not count.
    #[inline(always)]
    pub fn has_descriptor(&self, hw: impl Hardware, slot: u32) -> bool {
        let is_behind =
            || self.is_draining || !self.descriptor_line.is_empty() && self.turn != slot;
        Transmitter(hw).room() != 0 && !(self.is_contended && is_behind())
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
        self.ask_for_turns(hw);
    }

    /// Puts a requester in line, if [`TIMER`] is set, and returns whether it is.
    #[inline(always)]
    pub fn try_wait_for_window(&mut self, hw: impl Hardware, slot: u32) -> bool {
        if self.is_timer_set {
            self.window_line.join(slot);
            self.ask_for_turns(hw);
        }
        self.is_timer_set
    }

    /// Notes that [`TIMER`] has been set.
    pub(super) fn timer_set(&mut self) {
        self.is_timer_set = true;
    }

    /// Notes how many messages a QP has in flight now.
    #[inline(always)]
    pub fn set_share(&mut self, hw: impl Hardware, share: &mut Share, messages: u32) {
        let held = share.0.wrapping_sub(self.epoch);
        self.room += if held < EPOCH { held as i32 } else { 0 } - messages as i32;
        share.0 = self.epoch + messages;
        if self.is_contended {
            self.ask_for_turns(hw);
        }
    }

    #[inline(always)]
    fn has_window_turn(&self) -> bool {
        self.room >= TURN && !self.window_line.is_empty()
    }

    /// Tells the transmitter when the next turn is due.
    #[inline(always)]
    fn ask_for_turns(&mut self, hw: impl Hardware) {
        let is_waiting = !self.descriptor_line.is_empty();
        self.is_contended = self.is_draining || is_waiting || !self.window_line.is_empty();
        Transmitter(hw).want_room(match () {
            () if self.is_draining => TX_DESCRIPTORS,
            () if is_waiting || self.has_window_turn() => TURN as u32,
            () => 0,
        });
    }

    /// Handles the `TxRoom` event, unless a drain is under way. The two lines take turns too.
    #[inline(always)]
    pub fn start_turn(&mut self) -> Option<Turn> {
        self.was_window_last =
            self.has_window_turn() && (!self.was_window_last || self.descriptor_line.is_empty());
        if self.was_window_last {
            (self.turn, self.has_moved) = (self.window_line.pop()?, true);
            Some(Turn::Window(self.turn))
        } else {
            self.turn = self.descriptor_line.pop()?;
            Some(Turn::Descriptors(self.turn))
        }
    }

    #[inline(always)]
    pub fn end_turn(&mut self, hw: impl Hardware) {
        self.turn = NOBODY;
        self.ask_for_turns(hw);
    }

    /// Handles [`TIMER`], and returns whether it must be set again.
    pub fn lapse(&mut self, hw: impl Hardware) -> bool {
        self.is_timer_set = !self.window_line.is_empty();
        if self.is_timer_set && !core::mem::take(&mut self.has_moved) {
            (self.room, self.epoch) = (WINDOW, self.epoch.wrapping_add(EPOCH));
            self.ask_for_turns(hw);
        }
        self.is_timer_set
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Starts or ends a drain, in which no descriptor is queued. `TxRoom` says when all have retired.
    pub fn set_draining(&mut self, hw: impl Hardware, is_draining: bool) {
        self.is_draining = is_draining;
        self.ask_for_turns(hw);
    }
}
