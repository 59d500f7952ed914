//! The bound on what all the requesters of a hart have in flight.
//!
//! A hart can be slower than the link, and what it has not seen must fit its card's buffer, however
//! many QPs sent it. So each QP holds a share of one window, and when that is full they take turns.
//! A share lapses when its QP hears nothing, so that a vanished peer holds nobody else up.

use ferronic_bindings::host::limits::MAX_QPS;
use heapless::Deque;

use crate::flow;

/// No run starts while this much is unacknowledged. A card's buffer has 256 KiB.
pub const WINDOW_BYTES: u32 = 208 << 10;
/// Runs of this size keep a hart busy for less time than they take on the wire.
pub const LONG_RUN_BYTES: u32 = 64 << 10;
/// A share lapses after one to two periods of this many ticks.
pub const LAPSE_TICKS: u32 = 256;
/// The owner of the timer for that. No QP has this slot.
pub const TIMER: u32 = 0;

/// A packet counts as its MTU, and as one cell at least, since the buffer also limits frames.
const CELL_LOG: u8 = 9;
const WINDOW_CELLS: u32 = WINDOW_BYTES >> CELL_LOG;
/// What waits in the peer's buffer while its hart attends to the ends of a long run. A QP's runs
/// come one after another, so this stands for any number of them.
const LONG_RUN_CELLS: u32 = (32 << 10) >> CELL_LOG;
/// Shares in a row after which a QP may be alone. What it has in flight when another QP starts is
/// not counted, so QPs that alternate must not get there.
const STREAK: u8 = 16;
const NOBODY: u32 = u32::MAX;

/// One QP's part of the window.
#[derive(Default)]
pub struct Share {
    cells: u16,
    /// When it last changed.
    period: u8,
    waiting: bool,
}

impl Share {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.cells == 0
    }

    pub fn stop_waiting(&mut self) {
        self.waiting = false;
    }
}

#[repr(C)]
pub struct Window {
    /// The shares that have changed in this period, and those that did in the one before.
    recent: u32,
    older: u32,
    /// The QP that has had the window to itself for a while. Its own window bounds it, so it needs
    /// no share, which spares the busiest path the accounting.
    alone: u32,
    /// The QP that took the latest shares, and how many in a row.
    latest: u32,
    streak: u8,
    /// The QP that may go ahead of the line.
    turn: u32,
    period: u8,
    /// There is room, and somebody waits for it.
    has_turns: bool,
    pub timer_set: bool,
    line: Deque<u16, { MAX_QPS as usize }>,
}

#[inline(always)]
fn cells(packets: u32, mtu_log: u8) -> u32 {
    packets << mtu_log.saturating_sub(CELL_LOG)
}

impl Window {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            recent: 0,
            older: 0,
            alone: NOBODY,
            latest: NOBODY,
            streak: 0,
            turn: NOBODY,
            period: 0,
            has_turns: false,
            timer_set: false,
            line: Deque::new(),
        }
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        self.recent + self.older < WINDOW_CELLS
    }

    #[inline(always)]
    pub fn is_alone(&self, slot: u32) -> bool {
        self.alone == slot
    }

    #[inline(always)]
    pub fn admits(&self, slot: u32) -> bool {
        self.has_room() && (self.line.is_empty() || self.turn == slot)
    }

    /// Changes a share. The sums saturate, since the period of a share that lapsed long ago can
    /// come round again.
    #[inline(always)]
    fn resize(&mut self, share: &mut Share, new: impl FnOnce(u32) -> u32) {
        let mut held = share.cells.into();
        match self.period.wrapping_sub(share.period) {
            0 => self.recent = self.recent.saturating_sub(held),
            1 => self.older = self.older.saturating_sub(held),
            _ => held = 0,
        }
        (share.cells, share.period) = (new(held) as u16, self.period);
        self.recent += u32::from(share.cells);
    }

    /// Counts a run that it has admitted.
    #[inline(never)]
    pub fn take(&mut self, slot: u32, share: &mut Share, packets: u32, mtu_log: u8, long: bool) {
        if self.latest == slot {
            self.streak = self.streak.saturating_add(1);
        } else {
            (self.alone, self.latest, self.streak) = (NOBODY, slot, 1);
        }
        self.resize(share, |held| {
            if long { held.max(LONG_RUN_CELLS) } else { held + cells(packets, mtu_log) }
        });
    }

    /// Cuts a share down to the packets that are still `unacknowledged`.
    #[inline(never)]
    pub fn release(&mut self, slot: u32, share: &mut Share, unacknowledged: u32, mtu_log: u8) {
        self.resize(share, |held| held.min(cells(unacknowledged, mtu_log)));
        if !self.line.is_empty() {
            self.has_turns = self.has_room();
        } else if self.streak >= STREAK
            && self.latest == slot
            && self.recent + self.older == share.cells.into()
        {
            (self.alone, self.recent, self.older, share.cells) = (slot, 0, 0, 0);
        }
    }

    pub fn join_line(&mut self, slot: u32, share: &mut Share) {
        self.alone = NOBODY;
        share.waiting = share.waiting || self.line.push_back(slot as u16).is_ok();
    }

    /// Forgets a QP that sends no more.
    pub fn leave(&mut self, slot: u32, share: &mut Share) {
        if core::mem::take(&mut share.waiting) {
            flow::remove(&mut self.line, slot as u16);
        }
        self.release(slot, share, 0, 0);
        self.alone = NOBODY;
    }

    #[inline(always)]
    pub fn has_turns(&self) -> bool {
        self.has_turns
    }

    /// Names the QP whose turn it is. Its share must then [stop waiting](Share::stop_waiting).
    pub fn next_turn(&mut self) -> Option<u32> {
        let slot = if self.has_room() { self.line.pop_front().map(u32::from) } else { None };
        (self.turn, self.has_turns) = (slot.unwrap_or(NOBODY), false);
        slot
    }

    /// Ends a period, and returns whether anybody waits.
    pub fn age(&mut self) -> bool {
        self.older = core::mem::take(&mut self.recent);
        self.period = self.period.wrapping_add(1);
        self.has_turns = !self.line.is_empty();
        self.has_turns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_room_goes_to_the_qp_that_has_waited_longest() {
        let (mut window, mut shares) = (Window::new(), <[Share; 3]>::default());
        window.take(0, &mut shares[0], 52, 12, false);
        window.join_line(1, &mut shares[1]);
        window.join_line(2, &mut shares[2]);
        assert_eq!(window.next_turn(), None);
        window.release(0, &mut shares[0], 51, 12);
        assert!(window.has_turns() && !window.admits(0));
        assert_eq!(window.next_turn(), Some(1));
        assert!(window.admits(1) && !window.admits(2));
        window.take(1, &mut shares[1], 1, 12, false);
        assert_eq!(window.next_turn(), None);
    }

    #[test]
    fn a_qp_is_alone_after_a_streak_and_until_another_sends() {
        let (mut window, mut shares) = (Window::new(), <[Share; 2]>::default());
        let mut exchange = |slot: u32| {
            window.take(slot, &mut shares[slot as usize], 1, 12, false);
            window.release(slot, &mut shares[slot as usize], 0, 12);
            window.is_alone(0)
        };
        assert!((1..STREAK).all(|_| !exchange(0)) && exchange(0));
        assert!((1..100).all(|turn| !exchange(turn % 2)));
    }

    #[test]
    fn a_lapsed_share_gives_no_room_when_its_period_comes_round() {
        for periods in [2, 256, 257] {
            let (mut window, mut shares) = (Window::new(), <[Share; 2]>::default());
            window.take(0, &mut shares[0], 52, 12, false);
            (0..periods).for_each(|_| _ = window.age());
            assert!(window.admits(1));
            window.leave(0, &mut shares[0]);
            window.take(1, &mut shares[1], 52, 12, false);
            assert!(!window.admits(1));
        }
    }
}
