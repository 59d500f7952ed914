//! The barrier that ends every hart's use of a withdrawn key.
//!
//! A hart passes it by emptying its MR cache and ending its placing. If its work has held the key, it
//! also queues no descriptor until those that it has queued have retired. Nobody spins: whoever waits
//! keeps the barrier's number, and looks again at the next mail.

use core::num::NonZeroU32;

use ferronic_bindings::card::words::NotificationFlags;
use ferronic_bindings::host::limits::MAX_HARTS;

use super::line::Line;
use super::scheduler::Scheduler;
use super::timers::is_before;
use crate::hal::shared::Lock;
use crate::hal::{Dma, Events, Hardware, MrCache};

/// Names one barrier. Passing a barrier passes all earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier(NonZeroU32);

// Barriers have even numbers, and `Barrier` sets the low bit so that `None` needs no room.
const STEP: i32 = 2;

/// `must_drain` has a bit for each hart whose descriptors may be reading under the key.
#[cold]
#[inline(never)]
pub fn start(hw: impl Hardware, must_drain: u32) -> Barrier {
    let board = &hw.shared().private.barriers;
    let barrier = hw.locked(Lock::KEYS, || {
        board.must_drain.set(board.must_drain.get() | must_drain);
        board.newest.add(STEP);
        Barrier(NonZeroU32::MIN | board.newest.get())
    });
    mail_all(hw);
    barrier
}

#[inline(never)]
fn mail_all(hw: impl Hardware) {
    (0..hw.harts()).for_each(|hart| Events(hw).notify(hart, NotificationFlags::MAIL));
}

impl Barrier {
    #[inline(never)]
    pub fn is_passed(self, hw: impl Hardware) -> bool {
        let mut harts = hw.shared().private.barriers.passed.iter().take(hw.harts() as usize);
        harts.all(|passed| !is_before(passed.get(), self.0.get() & !1))
    }
}

/// One hart's part in the barriers.
pub struct Barriers {
    /// The newest that it has reached.
    reached: u32,
    waiting: Line,
}

impl Barriers {
    #[inline(always)]
    pub fn new() -> Self {
        Self { reached: 0, waiting: Line::new() }
    }

    /// Whether the barrier has been passed. If not, the QP is resumed when that may have changed.
    #[cold]
    #[inline(never)]
    pub fn wait(&mut self, hw: impl Hardware, barrier: Barrier, slot: u32) -> bool {
        let is_passed = barrier.is_passed(hw);
        if !is_passed {
            self.waiting.join(slot);
        }
        is_passed
    }

    /// Handles mail, which may be about a new barrier or another hart's passing of one.
    pub fn handle_mail(&mut self, hw: impl Hardware, scheduler: &mut Scheduler) {
        let (board, own) = (&hw.shared().private.barriers, 1 << hw.hart());
        if board.newest.get() != self.reached {
            let must_drain;
            (self.reached, must_drain) = hw.locked(Lock::KEYS, || {
                let must_drain = board.must_drain.get();
                board.must_drain.set(must_drain & !own);
                (board.newest.get(), must_drain & own != 0)
            });
            MrCache(hw).forget_all();
            Dma(hw).stop_placing();
            if must_drain {
                scheduler.set_draining(hw, true);
            } else if !scheduler.is_draining() {
                self.pass(hw);
            }
        }
        while let Some(slot) = self.waiting.pop() {
            Events(hw).resume(slot);
        }
    }

    /// Every descriptor of the hart has retired.
    #[cold]
    pub fn handle_drained(&self, hw: impl Hardware, scheduler: &mut Scheduler) {
        scheduler.set_draining(hw, false);
        self.pass(hw);
    }

    fn pass(&self, hw: impl Hardware) {
        hw.shared().private.barriers.passed[(hw.hart() % MAX_HARTS) as usize].publish(self.reached);
        mail_all(hw);
    }
}
