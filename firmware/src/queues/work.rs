//! Where a QP stands in its send and receive queues, and their flushing after an error.
//!
//! An index counts every WQE ever posted, and wraps. Hardware follows the doorbells and holds the WQEs
//! from the one last released on.

use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_SGES};
use ferronic_bindings::host::work::SendFlags;

use super::cq::{self, Outcome};
use super::stream::Stream;
use crate::hal::{Events, Hardware, Lookup, Side, WorkQueue};

/// CQEs that one QP flushes before others get a turn.
const FLUSH_BATCH: usize = 16;

pub struct SendQueue {
    /// WQEs before this are the host's again.
    pub completed: u32,
    /// The WQE to send next.
    pub next: u32,
    pub entries: u32,
    /// After a doorbell that overran WQEs in flight: the end of those that the host is known to have posted.
    pub end: Option<u32>,
    pub stream: Stream<false>,
    /// The WQE that carries the QP's fault, by the low byte of its index. Every other one is only flushed.
    pub error: Option<(u8, Fault)>,
}

impl SendQueue {
    pub fn new(hw: impl Hardware, entries_log: u8) -> Self {
        let (first, stream) = (hw.first_index(), Stream::new(hw));
        Self {
            completed: first,
            next: first,
            entries: 1 << entries_log,
            end: None,
            stream,
            error: None,
        }
    }

    /// Completes a batch of WQEs in error, and comes back for more. The stream must be idle, since the
    /// host may reuse a buffer once it has the CQE. Returns whether any are left.
    #[cold]
    pub fn flush(&mut self, hw: impl Hardware, slot: u32) -> bool {
        let queue = WorkQueue(hw, Side::Send);
        let posted = self.end.unwrap_or_else(|| queue.posted());
        let batch = posted.wrapping_sub(self.completed).min(FLUSH_BATCH as u32);
        self.next = self.completed.wrapping_add(batch);
        // The host may post to an entry of the ring as soon as it has the CQE.
        queue.release(self.next);
        for _ in 0..batch {
            let error = self.error.take_if(|(index, _)| *index == self.completed as u8);
            let fault = error.map_or(Fault::Flushed, |(_, fault)| fault);
            cq::complete(
                hw,
                Side::Send,
                self.completed,
                0,
                Outcome::failure(WcOpcode::Send, fault),
            );
            self.completed = self.completed.wrapping_add(1);
        }
        if self.completed != posted {
            Events(hw).resume(slot);
        }
        self.completed != posted
    }
}

/// What is wrong with a send WQE of a kind that has packets, if its lookup found it irregular or missed
/// a key. A malformed WQE is reported as that, whatever its keys are.
#[cold]
pub fn malformation(hw: impl Hardware, longest: u32) -> Option<Fault> {
    let (_, flags, count) = Lookup(hw).wqe_head();
    let is_inline = flags.contains(SendFlags::INLINE);
    if u32::from(count) > if is_inline { MAX_INLINE } else { MAX_SGES } {
        Some(Fault::MalformedWqe)
    } else {
        (!is_inline && Lookup(hw).wqe_sgl_bytes(count.into()) > longest)
            .then_some(Fault::MessageTooLong)
    }
}

pub struct ReceiveQueue {
    /// The WQE that the next message takes. Those before it have had their CQE.
    pub next: u32,
    /// The QP's fault, if that WQE carries it.
    pub error: Option<Fault>,
}

impl ReceiveQueue {
    pub fn new(hw: impl Hardware) -> Self {
        Self { next: hw.first_index(), error: None }
    }

    pub fn is_empty(&self, hw: impl Hardware) -> bool {
        WorkQueue(hw, Side::Receive).posted() == self.next
    }

    /// Gives the next WQE back to the host.
    #[inline(always)]
    pub fn complete(&mut self, hw: impl Hardware, length: u32, outcome: Outcome) {
        cq::complete(hw, Side::Receive, self.next, length, outcome);
        self.next = self.next.wrapping_add(1);
        WorkQueue(hw, Side::Receive).release(self.next);
    }

    /// Completes a batch of WQEs in error, and comes back for more.
    #[cold]
    pub fn flush(&mut self, hw: impl Hardware, slot: u32) {
        for _ in 0..FLUSH_BATCH {
            if self.is_empty(hw) {
                return;
            }
            let fault = self.error.take().unwrap_or(Fault::Flushed);
            self.complete(hw, 0, Outcome::failure(WcOpcode::Receive, fault));
        }
        Events(hw).resume(slot);
    }
}
