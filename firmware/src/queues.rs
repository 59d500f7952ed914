//! What the transports are built on: work queues, SRQs, CQs, keys, timers and the hart's transmitter.
//!
//! Nothing here knows what a QP is beyond its slot. Functions that touch a work queue or a TX stream
//! rely on its QP being the hardware's current one.

pub mod barrier;
pub mod cq;
pub mod fault;
pub mod keys;
pub mod line;
pub mod local;
pub mod receive;
pub mod scatter;
pub mod scheduler;
pub mod send;
pub mod srq;
pub mod stream;
pub mod timers;

use self::barrier::Barriers;
use self::scheduler::Scheduler;
use self::timers::{Alarms, Timer};
use crate::hal::Hardware;

/// CQEs that one QP flushes before others get a turn.
const FLUSH_BATCH: u32 = 16;

/// What the QPs of one hart share. The busiest fields come first, within one instruction's reach.
#[repr(C)]
pub struct Resources {
    pub scheduler: Scheduler,
    pub barriers: Barriers,
    pub alarms: Alarms,
}

impl Resources {
    #[inline(always)]
    pub fn new() -> Self {
        Self { scheduler: Scheduler::new(), barriers: Barriers::new(), alarms: Alarms::new() }
    }

    /// Has a requester wait for its turn at the hart's window.
    pub fn wait_for_window(&mut self, hw: impl Hardware, slot: u32) {
        while !self.scheduler.try_wait_for_window(hw, slot) {
            self.alarms.set_after(hw, Timer::Window, scheduler::LAPSE_TICKS);
            self.scheduler.timer_set();
        }
    }

    /// Handles [`Timer::Window`].
    pub fn handle_window_timer(&mut self, hw: impl Hardware) {
        if self.scheduler.lapse(hw) {
            self.alarms.set_after(hw, Timer::Window, scheduler::LAPSE_TICKS);
        }
    }
}
