//! The barrier that ends every hart's use of a withdrawn key.
//!
//! A hart passes it by emptying its key cache and ending its coalescing. If its work has held the
//! key, it also starts no run until those that it has started have retired. Nobody spins: whoever
//! waits keeps a ticket, and looks again at the next mail.

use core::num::NonZeroU32;

use ferronic_bindings::card::words::SignalFlags;
use ferronic_bindings::host::limits::{MAX_HARTS, MAX_QPS};

use crate::hardware::{Datapath, Hardware};
use crate::hart::Hart;
use crate::shared::{self, Lock, Word};
use crate::timers::is_before;

/// Names one barrier. Passing a barrier passes all earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(NonZeroU32);

// Barriers have even numbers, and a ticket sets the low bit so that `None` needs no room.
const STEP: i32 = 2;

/// The part in shared RAM.
#[repr(C)]
pub struct Board {
    /// The newest barrier, under [`Lock::KEYS`].
    newest: Word,
    /// A bit for each hart that must let its runs retire, under the same lock.
    must_drain: Word,
    passed: [Word; MAX_HARTS as usize],
}

impl Board {
    pub fn reset(&self) {
        self.newest.set(0);
        self.must_drain.set(0);
        shared::clear(&self.passed);
    }
}

/// One hart's part.
pub struct Barrier {
    /// The newest barrier that it has reached.
    reached: u32,
    /// A bit for each word of `waiting` that is not zero.
    waiting_words: u32,
    /// A bit for each QP slot that waits for a barrier.
    waiting: [u32; MAX_QPS as usize / 32],
}

impl Barrier {
    #[inline(always)]
    pub fn new() -> Self {
        Self { reached: 0, waiting_words: 0, waiting: [0; _] }
    }
}

impl<H: Hardware> Hart<H> {
    /// `must_drain` has a bit for each hart whose runs may be reading under the key.
    #[cold]
    #[inline(never)]
    pub fn start_barrier(&self, must_drain: u32) -> Ticket {
        let board = &self.hw.shared().private.barrier;
        let ticket = self.hw.locked(Lock::KEYS, || {
            board.must_drain.set(board.must_drain.get() | must_drain);
            board.newest.add(STEP);
            Ticket(NonZeroU32::MIN | board.newest.get())
        });
        self.mail_all();
        ticket
    }

    #[inline(never)]
    pub fn has_passed(&self, ticket: Ticket) -> bool {
        let mut harts = self.hw.shared().private.barrier.passed.iter().take(self.harts as usize);
        harts.all(|passed| !is_before(passed.get(), ticket.0.get() & !1))
    }

    /// Whether the barrier has been passed. If not, the QP is resumed when that may have changed.
    #[cold]
    #[inline(never)]
    pub fn await_barrier(&mut self, ticket: Ticket, slot: u32) -> bool {
        let passed = self.has_passed(ticket);
        if !passed {
            let word = slot % MAX_QPS / 32;
            self.barrier.waiting[word as usize] |= 1 << (slot % 32);
            self.barrier.waiting_words |= 1 << word;
        }
        passed
    }

    /// Handles mail, which may be about a new barrier or another hart's passing of one.
    pub fn attend_barrier(&mut self) {
        let board = &self.hw.shared().private.barrier;
        let own = 1 << self.number;
        let (newest, must_drain) = self.hw.locked(Lock::KEYS, || {
            let must_drain = board.must_drain.get();
            board.must_drain.set(must_drain & !own);
            (board.newest.get(), must_drain & own != 0)
        });
        if newest != self.barrier.reached {
            self.barrier.reached = newest;
            self.keys.forget_all();
            self.hw.stop_coalescing();
            if must_drain {
                self.runs.start_draining();
            } else if !self.runs.is_draining() {
                self.pass_barrier();
            }
        }
        for word in ones(core::mem::take(&mut self.barrier.waiting_words)) {
            for bit in ones(core::mem::take(&mut self.barrier.waiting[word as usize % 32])) {
                self.hw.raise(word * 32 + bit, SignalFlags::RESUME);
            }
        }
    }

    pub fn pass_barrier(&self) {
        let board = &self.hw.shared().private.barrier;
        board.passed[(self.number % MAX_HARTS) as usize].publish(self.barrier.reached);
        self.mail_all();
    }

    #[inline(never)]
    fn mail_all(&self) {
        (0..self.harts).for_each(|hart| self.hw.raise(hart, SignalFlags::MAIL));
    }
}

/// The numbers of the bits that are set.
fn ones(mut bits: u32) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros());
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
