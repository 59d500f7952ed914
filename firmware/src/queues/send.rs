//! Where a QP stands in its send queue, the judging of its WQEs, and their flushing after an error.
//!
//! An index counts every WQE ever posted, and wraps. Hardware follows the doorbell and holds the WQEs
//! from the one last released on.

use ferronic_bindings::card::words::LookupStatus;
use ferronic_bindings::host::command::{CreateQp, QpFlags};
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_SGES, NARROW_INLINE, NARROW_SGES};
use ferronic_bindings::host::work::{SendFlags, SendOpcode};

use super::cq::{self, Outcome};
use super::stream::Stream;
use super::{FLUSH_BATCH, keys};
use crate::hal::{Events, Found, Hardware, Lookup, Side, WorkQueue};

pub struct SendQueue {
    /// WQEs before this are the host's again.
    pub completed: u32,
    /// The WQE to send next.
    pub next: u32,
    pub entries: u32,
    pub is_wide: bool,
    /// After a doorbell that overran WQEs in flight: the end of those that the host is known to have posted.
    pub end: Option<u32>,
    pub stream: Stream<false>,
    /// The WQE that carries the QP's fault, by the low byte of its index. Every other one is only flushed.
    pub error: Option<(u8, Fault)>,
}

impl SendQueue {
    #[inline(always)]
    pub fn new(hw: impl Hardware, arguments: &CreateQp) -> Self {
        let (first, stream) = (hw.first_index(), Stream::new(hw));
        Self {
            completed: first,
            next: first,
            entries: 1 << arguments.send_log,
            is_wide: arguments.flags.contains(QpFlags::WIDE_SENDS),
            end: None,
            stream,
            error: None,
        }
    }

    /// Ends the lookup of WQE `next`, which is of a kind that has packets, if hardware found it irregular or
    /// missed a key. A WQE that is malformed or longer than `longest` is reported as that, whatever its keys are.
    #[cold]
    #[inline(never)]
    pub fn resolve(&self, hw: impl Hardware, pd: u32, longest: u32) -> Result<Found, Fault> {
        let (lookup, (opcode, flags, count)) = (Lookup(hw), Lookup(hw).wqe_head());
        let is_inline = flags.contains(SendFlags::INLINE);
        let most = match (is_inline, self.is_wide) {
            (false, false) => NARROW_SGES,
            (false, true) => MAX_SGES,
            (true, false) => NARROW_INLINE,
            (true, true) => MAX_INLINE,
        };
        if u32::from(count) > most {
            return Err(Fault::MalformedWqe);
        }
        let fault = match keys::resolve_misses(hw, pd) {
            Ok(found) if found.is(LookupStatus::Ready) && lookup.length() <= longest => {
                return Ok(found);
            }
            // An inline READ, an atomic without its eight bytes, or a message that is too long.
            Ok(_) => Fault::MalformedWqe,
            Err(fault) => fault,
        };
        let is_atomic = matches!(
            SendOpcode::from_raw(opcode),
            Some(SendOpcode::CompareSwap | SendOpcode::FetchAdd | SendOpcode::AtomicWrite)
        );
        if is_inline || is_atomic {
            return Err(fault);
        }
        // A lookup passes over the bytes before its offset without asking for their keys.
        lookup.start_send(self.next, longest);
        let ends_in_time = lookup.result().is(LookupStatus::Ready) && lookup.length() == 0;
        Err(if ends_in_time { fault } else { Fault::MessageTooLong })
    }

    /// Completes a batch of WQEs in error, and comes back for more. The stream must be idle, since the
    /// host may reuse a buffer once it has the CQE. Returns whether any are left.
    #[cold]
    pub fn flush(&mut self, hw: impl Hardware, slot: u32) -> bool {
        let queue = WorkQueue(hw, Side::Send);
        let posted = self.end.unwrap_or_else(|| queue.posted());
        let batch = posted.wrapping_sub(self.completed).min(FLUSH_BATCH);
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
