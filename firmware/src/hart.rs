//! What a hart keeps for all of its QPs.

use core::mem::offset_of;

use ferronic_bindings::card::words::Pending;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::host::status::{AsyncEvent, EVENT_RING, EventKind, Status, TALLIES, Tally};

use crate::barrier::Barrier;
use crate::flow::RunBudget;
use crate::hardware::{Datapath, Hardware};
use crate::keys::KeyCache;
use crate::shared::{Lock, Word};
use crate::timers::{self, Timers};
use crate::window::Window;

/// The order is fixed so that the busiest fields are within one instruction's reach.
#[repr(C)]
pub struct Hart<H> {
    pub hw: H,
    pub number: u32,
    pub harts: u32,
    tallies: &'static [Word; TALLIES],
    pub keys: KeyCache,
    pub barrier: Barrier,
    pub runs: RunBudget,
    pub window: Window,
    /// By QP slot.
    timers: Timers<{ MAX_QPS as usize }>,
}

impl<H: Hardware> Hart<H> {
    #[inline(always)]
    pub fn new(hw: H) -> Self {
        let number = hw.read(|r| &r.hart);
        Self {
            hw,
            number,
            harts: 1 << hw.read(|r| &r.harts_log),
            tallies: hw.shared().tallies(number),
            keys: KeyCache::new(),
            barrier: Barrier::new(),
            runs: RunBudget::new(),
            window: Window::new(),
            timers: Timers::new(),
        }
    }

    #[inline(always)]
    pub fn count(&self, tally: Tally) {
        self.tallies[tally as usize % TALLIES].add(1);
    }

    /// Leaves the frame presented. After the next signal it is handled again from the start.
    #[inline(always)]
    pub fn stall(&self) {
        self.hw.write(|r| &r.wake, (Pending::SIGNAL | Pending::ALARM).0);
    }

    /// Ends any stall.
    #[inline(always)]
    pub fn heed_everything(&self) {
        self.hw.write(|r| &r.wake, (Pending::FRAME | Pending::SIGNAL | Pending::ALARM).0);
    }

    /// Drops the presented frame, and counts why.
    #[cold]
    #[inline(never)]
    pub fn drop_frame(&self, why: Tally) {
        self.hw.finish_frame();
        self.count(why);
    }

    /// Writes an asynchronous event.
    #[cold]
    #[inline(never)]
    pub fn report(&self, kind: EventKind, number: u32, fault: Option<Fault>) {
        let fault = fault.map_or(0, |fault| fault as u8);
        self.write_event(AsyncEvent { number, kind: kind as u8, fault, reserved: 0 });
    }

    /// Adds an entry to the ring of asynchronous events, and interrupts the host.
    #[cold]
    #[inline(never)]
    pub fn write_event(&self, event: AsyncEvent) {
        let shared = self.hw.shared();
        let [first, second]: [u32; 2] = zerocopy::transmute!(event);
        self.hw.locked(Lock::EVENTS, || {
            let written = shared.status(offset_of!(Status, events_written));
            let count = written.get();
            let entry =
                offset_of!(Status, events) + count as usize % EVENT_RING * size_of::<AsyncEvent>();
            shared.status(entry).set(first);
            shared.status(entry + 4).set(second);
            written.publish(count.wrapping_add(1));
        });
        self.hw.interrupt(0);
    }

    #[inline(never)]
    pub fn set_timer(&mut self, slot: u32, deadline: u32) {
        self.timers.set(slot, deadline);
        self.set_alarm();
    }

    #[inline(never)]
    pub fn cancel_timer(&mut self, slot: u32) {
        self.timers.cancel(slot);
        self.set_alarm();
    }

    /// Takes one timer that is due. The alarm comes again for any other, after other work.
    #[inline(never)]
    pub fn take_due_timer(&mut self) -> Option<u32> {
        let slot = self.timers.take_due(self.hw.ticks());
        self.set_alarm();
        slot
    }

    /// Whose timer is the first to fire.
    pub fn earliest_timer(&self) -> Option<u32> {
        self.timers.earliest_owner()
    }

    pub fn is_timer_due(&self) -> bool {
        self.timers.earliest().is_some_and(|deadline| !timers::is_before(self.hw.ticks(), deadline))
    }

    #[inline(never)]
    fn set_alarm(&self) {
        let now = self.hw.ticks();
        let wait = match self.timers.earliest() {
            Some(deadline) if timers::is_before(now, deadline) => deadline.wrapping_sub(now),
            Some(_) => 1,
            None => 0,
        };
        self.hw.write(|r| &r.alarm, wait);
    }
}
