//! Completes the sends that have been acknowledged.
//!
//! The host may reuse a buffer once it has the CQE. A peer can acknowledge a packet that is still queued,
//! honestly after go-back-N or as a lie, so a WQE also waits until the transmitter has finished with it.

use ferronic_bindings::host::completion::WcFlags;
use ferronic_bindings::ids::Psn;

use super::state::Requester;
use crate::hal::{Hardware, Side};
use crate::queues::cq::{self, Outcome};
use crate::queues::stream::Stream;

impl<H: Hardware> Requester<'_, H> {
    /// The PSN before which the transmitter has finished with every packet, if that is known.
    #[inline(always)]
    pub(super) fn departed_psn(&self) -> Option<Psn> {
        let retired = Stream::<false>::retired(self.hw);
        if retired == self.sq.stream.last {
            Some(self.state.max_sent_psn)
        } else {
            (retired.serial() == self.state.pass).then(|| retired.psn().plus(1))
        }
    }

    /// Completes the WQEs that end before a PSN.
    #[inline(always)]
    fn complete_before(&mut self, psn: Psn) {
        let (mut index, issued) = (self.sq.completed, self.state.issued);
        while index != issued
            && let record = self.state.records.get(index)
            && record.ends_before(psn)
        {
            if record.kind().is_signaled() {
                let outcome = Outcome::success(record.kind().completes_as(), WcFlags::NONE);
                cq::complete(self.hw, Side::Send, index, record.length, outcome);
            }
            index = index.wrapping_add(1);
        }
        self.sq.completed = index;
    }

    /// Completes all that has been acknowledged, if all of it has left too, and returns whether it has.
    #[inline(always)]
    pub fn try_complete(&mut self) -> bool {
        if self.state.is_recovering && !self.state.reads.is_empty() {
            return false;
        }
        self.collect_answers::<false>();
        let unacked_psn = self.state.unacked_psn;
        let has_left = self.departed_psn().is_some_and(|psn| !psn.is_before(unacked_psn));
        if has_left {
            self.complete_before(unacked_psn);
            self.update_share::<true>();
        }
        has_left
    }

    /// Completes all that it can, and has the QP looked at again for what waits for the transmitter.
    #[inline(never)]
    pub fn complete(&mut self) {
        let unacked_psn = self.state.unacked_psn;
        if let Some(departed) = self.departed_psn() {
            let limit = if unacked_psn.is_before(departed) { unacked_psn } else { departed };
            self.complete_before(limit);
        }
        let index = self.sq.completed;
        if index != self.state.issued && self.state.records.get(index).ends_before(unacked_psn) {
            self.sq.stream.mark(self.hw, &mut self.hart.scheduler, self.qp.slot);
        }
    }
}
