//! Where a QP stands in its receive queue, and the flushing of that after an error.
//!
//! A QP with an SRQ has a receive queue too, which is empty between messages. When a message needs a
//! receive, the QP moves one there from the SRQ. So the transports place and complete both kinds alike.

use core::hint::cold_path;

use ferronic_bindings::card::words::TakeStatus;
use ferronic_bindings::host::command::{CreateQp, QpFlags};
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::ids::Qpn;

use super::cq::{self, Outcome};
use super::fault::{ErrorTarget, Failure};
use super::{FLUSH_BATCH, srq};
use crate::hal::{Dma, Events, Hardware, Reports, Ring, Side, Srq, WorkQueue};

pub struct ReceiveQueue {
    /// The WQE that the next message takes. Those before it have had their CQE.
    pub next: u32,
    /// The PD of its WQEs' keys, which is the SRQ's if it has one.
    pub pd: u32,
    /// The QP's fault, if that WQE carries it.
    pub error: Option<Fault>,
    /// The SRQ that it takes its WQEs from, until the QP has failed and said that it takes no more.
    srq: Option<u8>,
}

/// How one try at taking a WQE from an SRQ ended.
pub enum Take {
    Done,
    /// The QP has the WQE, and the host must hear of this SRQ's limit.
    ReachedLimit(u8),
    /// Nothing has changed.
    Not,
}

impl ReceiveQueue {
    pub fn new(hw: impl Hardware) -> Self {
        Self { next: hw.first_index(), pd: 0, error: None, srq: None }
    }

    #[inline(always)]
    pub fn open(&mut self, hw: impl Hardware, arguments: &CreateQp) {
        let is_shared = arguments.flags.contains(QpFlags::SHARED_RECEIVES);
        let mut is_wide = arguments.flags.contains(QpFlags::WIDE_RECEIVES);
        self.pd = arguments.pd;
        if is_shared {
            self.srq = Some(arguments.srq);
            (self.pd, is_wide) = (srq::pd(hw, arguments.srq), srq::is_wide(hw, arguments.srq));
        }
        let ring =
            Ring { iova: arguments.receive_iova, entries_log: arguments.receive_log, is_wide };
        WorkQueue(hw, Side::Receive).open_receives(ring, self.pd, is_shared);
    }

    pub fn is_shared(&self) -> bool {
        self.srq.is_some()
    }

    pub fn is_empty(&self, hw: impl Hardware) -> bool {
        WorkQueue(hw, Side::Receive).posted() == self.next
    }

    /// Whether it has a WQE for a message, or has just taken one.
    #[inline(always)]
    pub fn claim(&mut self, hw: impl Hardware) -> Result<bool, Failure> {
        if self.is_empty(hw) { self.take_shared(hw) } else { Ok(true) }
    }

    /// Moves a WQE from the SRQ into the empty queue. Returns false if there is no SRQ, or that is empty too.
    #[inline(always)]
    pub fn take_shared(&mut self, hw: impl Hardware) -> Result<bool, Failure> {
        let Some(srq) = self.srq else { return Ok(false) };
        let taken = srq::take(hw, srq).map_err(|fault| Failure(fault, ErrorTarget::Event))?;
        Ok(taken.map(|index| self.hold(hw, index)).is_some())
    }

    /// Like [`take_shared`](Self::take_shared), but it neither waits nor calls a function.
    #[inline(always)]
    pub fn try_take_shared(&mut self, hw: impl Hardware) -> Take {
        let Some(srq) = self.srq else { return Take::Not };
        let taken = Srq(hw, srq).take();
        // The usual answer is nothing but an index, which one comparison shows.
        if taken.pack() == taken.index {
            self.hold(hw, taken.index);
            return Take::Done;
        }
        cold_path();
        if taken.status != TakeStatus::Ready as u32 {
            return Take::Not;
        }
        self.hold(hw, taken.index);
        Take::ReachedLimit(srq)
    }

    /// Makes the SRQ's WQE with this index the only one in the queue.
    #[inline(always)]
    fn hold(&mut self, hw: impl Hardware, index: u32) {
        self.next = index;
        // Hardware shows this as the count of posted WQEs.
        WorkQueue(hw, Side::Receive).release(index + 1);
    }

    /// Gives the next WQE back to the host.
    #[inline(always)]
    pub fn complete(&mut self, hw: impl Hardware, length: u32, outcome: Outcome) {
        let (index, next) = (self.next, self.next.wrapping_add(1));
        self.next = next;
        cq::complete(hw, Side::Receive, index, length, outcome);
        WorkQueue(hw, Side::Receive).release(next);
    }

    /// Completes a batch of WQEs in error, and comes back for more. An SRQ keeps those that were not taken.
    #[cold]
    pub fn flush(&mut self, hw: impl Hardware, qpn: Qpn) {
        for _ in 0..FLUSH_BATCH {
            if self.is_empty(hw) {
                if self.srq.take().is_some() {
                    // The host takes the event to mean that the last CQE is there.
                    Dma(hw).flush();
                    Reports(hw).event(EventKind::LastWqeReached, qpn.get(), None);
                }
                return;
            }
            self.flush_one(hw);
        }
        Events(hw).resume(qpn.slot());
    }

    /// Closes it. A WQE that came from the SRQ is flushed, since the host could not know that it has gone.
    pub fn close(&mut self, hw: impl Hardware) {
        if self.srq.take().is_some() && !self.is_empty(hw) {
            self.flush_one(hw);
        }
        WorkQueue(hw, Side::Receive).close();
    }

    #[cold]
    #[inline(never)]
    fn flush_one(&mut self, hw: impl Hardware) {
        let fault = self.error.take().unwrap_or(Fault::Flushed);
        self.complete(hw, 0, Outcome::failure(WcOpcode::Receive, fault));
    }
}
