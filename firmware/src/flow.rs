//! A QP's flows into the transmitter, and the sharing of the hart's runs among them.

use ferronic_bindings::card::map;
use ferronic_bindings::card::words::{Action, FrameKind, Transmit};
use ferronic_bindings::host::limits::MAX_QPS;
use heapless::Deque;

use crate::echo;
use crate::hardware::Hardware;

/// Packets in one run. The last asks for an ACK.
pub const RUN_PACKETS: u32 = 64;
/// Unretired runs in one flow.
const FLOW_RUNS: u8 = 8;
/// Unretired runs of all QPs of a hart.
const HART_RUNS: u32 = map::MAX_RUNS - echo::BUFFERS;

const _: () = assert!(FLOW_RUNS as u32 <= map::MAX_FLOW_RUNS);
const _: () = assert!(RUN_PACKETS * 4096 <= map::MAX_RUN_BYTES);

/// Packets in a message.
#[inline(always)]
pub const fn packets(bytes: u32, mtu_log: u8) -> u32 {
    (bytes.saturating_sub(1) >> mtu_log) + 1
}

/// The requests or the responses of one QP.
pub struct Flow {
    /// A packed [`Transmit`] with ticket zero.
    order: u32,
    /// The next run's.
    ticket: u8,
    unretired: u8,
    /// The unretired runs were aborted. No run starts until they have retired, which keeps the
    /// order of retirement known.
    aborting: bool,
    /// For each unretired run, by ticket: the work that it is part of.
    tags: [u8; FLOW_RUNS as usize],
}

pub struct Burst {
    order: u32,
    ticket: u32,
}

impl Flow {
    /// Makes the transmitter serve ticket zero, whatever the slot's last QP left behind.
    pub fn open(hw: impl Hardware, slot: u32, response: bool, kind: FrameKind) -> Self {
        let (response, kind) = (response.into(), kind as u32);
        let order = Transmit { number: slot, response, mtu_log: 12, kind, ticket: 0, action: 0 };
        let flow =
            Self { order: order.pack(), ticket: 0, unretired: 0, aborting: false, tags: [0; _] };
        flow.serve_next_ticket(hw);
        flow
    }

    pub fn set_mtu(&mut self, mtu_log: u8) {
        self.order = Transmit { mtu_log: mtu_log.into(), ..Transmit::unpack(self.order) }.pack();
    }

    fn serve_next_ticket(&self, hw: impl Hardware) {
        let (ticket, action) = (self.ticket.into(), Action::Abort as u32);
        let order = Transmit { ticket, action, ..Transmit::default() };
        hw.write(|r| &r.transmit, self.order | order.pack());
    }

    /// Whether the card has finished with every run.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.unretired == 0
    }

    #[inline(always)]
    pub fn is_aborting(&self) -> bool {
        self.aborting
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        (self.unretired < FLOW_RUNS) & !self.aborting
    }

    /// How many more runs may start.
    #[inline(always)]
    pub fn room(&self) -> u32 {
        if self.aborting { 0 } else { u32::from(FLOW_RUNS) - u32::from(self.unretired) }
    }

    /// The tag of the oldest unretired run.
    #[inline(always)]
    pub fn oldest_tag(&self) -> Option<u8> {
        let ticket = self.ticket.wrapping_sub(self.unretired);
        (self.unretired != 0).then(|| self.tags[usize::from(ticket % FLOW_RUNS)])
    }

    /// Starts the staged run. The flow must have room.
    #[inline(always)]
    pub fn start(&mut self, hw: impl Hardware, tag: u8) {
        let (mut burst, unretired) = (self.burst(), self.unretired);
        self.start_in(&mut burst, hw, tag);
        (self.ticket, self.unretired) = (burst.ticket as u8, unretired + 1);
    }

    /// Begins to start several runs, with its counts in registers until the [`end`](Self::end).
    #[inline(always)]
    pub fn burst(&self) -> Burst {
        Burst { order: self.order, ticket: self.ticket.into() }
    }

    #[inline(always)]
    pub fn start_in(&mut self, burst: &mut Burst, hw: impl Hardware, tag: u8) {
        let order =
            Transmit { ticket: burst.ticket, action: Action::Run as u32, ..Transmit::default() };
        hw.write(|r| &r.transmit, burst.order | order.pack());
        self.tags[burst.ticket as usize % FLOW_RUNS as usize] = tag;
        burst.ticket += 1;
    }

    #[inline(always)]
    pub fn end(&mut self, burst: Burst) {
        self.unretired += (burst.ticket as u8).wrapping_sub(self.ticket);
        self.ticket = burst.ticket as u8;
    }

    /// Sends the staged packet ahead of every run.
    #[inline(always)]
    pub fn send_urgently(&self, hw: impl Hardware) {
        let order = Transmit { action: Action::Urgent as u32, ..Transmit::default() };
        hw.write(|r| &r.transmit, self.order | order.pack());
    }

    #[inline(always)]
    pub fn retire(&mut self, runs: u32) {
        self.unretired -= runs as u8;
        self.aborting &= self.unretired != 0;
    }

    pub fn abort(&mut self, hw: impl Hardware) {
        if self.unretired != 0 && !self.aborting {
            self.serve_next_ticket(hw);
            self.aborting = true;
        }
    }
}

/// The runs that a hart may still start. Under contention QPs take turns, one run each.
#[repr(C)]
pub struct RunBudget {
    /// Runs that any QP may start.
    free: u32,
    /// Runs kept back for the QPs that wait, or for a barrier.
    held: u32,
    draining: bool,
    waiting: Deque<u16, { MAX_QPS as usize }>,
}

impl RunBudget {
    #[inline(always)]
    pub fn new() -> Self {
        Self { free: HART_RUNS, held: 0, draining: false, waiting: Deque::new() }
    }

    #[inline(always)]
    pub fn free(&self) -> u32 {
        self.free
    }

    /// Whether a run may start. If not, the QP joins the line, unless it is `in_line` already.
    #[inline(always)]
    pub fn is_available(&mut self, slot: u32, in_line: &mut bool) -> bool {
        if self.free == 0 {
            self.join_line(slot, in_line);
            return false;
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn join_line(&mut self, slot: u32, in_line: &mut bool) {
        *in_line = *in_line || self.waiting.push_back(slot as u16).is_ok();
    }

    pub fn leave_line(&mut self, slot: u32) {
        remove(&mut self.waiting, slot as u16);
    }

    #[inline(always)]
    pub fn spend(&mut self, runs: u32) {
        self.free -= runs;
    }

    /// Returns whether the runs are free at once. Otherwise they must be shared out.
    #[inline(always)]
    pub fn refund(&mut self, runs: u32) -> bool {
        let spare = self.free != 0;
        if spare {
            self.free += runs;
        } else {
            core::hint::cold_path();
            self.held += runs;
        }
        spare
    }

    /// Whether no run is unretired.
    pub fn is_idle(&self) -> bool {
        self.free + self.held == HART_RUNS
    }

    #[inline(always)]
    pub fn has_runs_to_share(&self) -> bool {
        self.held != 0
    }

    /// Frees one run and names the QP whose turn it is. With nobody in line, frees them all.
    pub fn next_turn(&mut self) -> Option<u32> {
        self.held += core::mem::take(&mut self.free);
        if self.held == 0 || self.draining {
            return None;
        }
        let slot = self.waiting.pop_front();
        self.free = if slot.is_some() { 1 } else { self.held };
        self.held -= self.free;
        slot.map(u32::from)
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Lets no run start until all have retired.
    pub fn start_draining(&mut self) {
        self.held += core::mem::take(&mut self.free);
        self.draining = true;
    }

    /// Ends a drain if every run has retired, and returns whether it did.
    pub fn finish_draining(&mut self) -> bool {
        let finished = self.draining && self.is_idle();
        self.draining &= !finished;
        finished
    }
}

/// Removes an item from a queue, and keeps the order of the rest.
#[inline(never)]
pub fn remove<T: PartialEq, const N: usize>(queue: &mut Deque<T, N>, item: T) {
    if queue.front() == Some(&item) {
        queue.pop_front();
        return;
    }
    for _ in 0..queue.len() {
        if let Some(other) = queue.pop_front().filter(|other| *other != item) {
            let _ = queue.push_back(other);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(budget: &mut RunBudget, slot: u32) -> bool {
        let available = budget.is_available(slot, &mut false);
        if available {
            budget.spend(1);
        }
        available
    }

    #[test]
    fn an_empty_message_is_one_packet() {
        assert_eq!([0, 1, 256, 257, 1 << 31].map(|bytes| packets(bytes, 8)), [1, 1, 1, 2, 1 << 23]);
    }

    #[test]
    fn a_retired_run_goes_to_the_qp_that_has_waited_longest() {
        let mut budget = RunBudget::new();
        assert!((0..HART_RUNS).all(|_| start(&mut budget, 2)));
        assert!(!start(&mut budget, 3));
        budget.refund(3);
        assert!(!start(&mut budget, 2));
        for slot in [3, 2] {
            assert_eq!(budget.next_turn(), Some(slot));
            assert!(start(&mut budget, slot));
        }
        assert_eq!(budget.next_turn(), None);
        assert_eq!((budget.free, budget.held), (1, 0));
    }

    #[test]
    fn no_run_starts_during_a_drain() {
        let mut budget = RunBudget::new();
        assert!(start(&mut budget, 2));
        budget.start_draining();
        assert!(!start(&mut budget, 2));
        assert!(!budget.finish_draining());
        assert_eq!(budget.next_turn(), None);
        budget.refund(1);
        assert!(budget.finish_draining());
        assert_eq!(budget.next_turn(), Some(2));
    }
}
