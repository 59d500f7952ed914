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

    #[inline(always)]
    pub fn complete(&mut self) {
        let (unacked_psn, issued) = (self.state.unacked_psn, self.state.issued);
        let mut index = self.sq.completed;
        let departed = self.departed_psn();
        if let Some(departed) = departed {
            let limit = if departed.is_before(unacked_psn) { departed } else { unacked_psn };
            while index != issued
                && let record = self.state.records.get(index)
                && record.ends_before(limit)
            {
                if record.kind().is_signaled() {
                    let outcome = Outcome::success(record.kind().completes_as(), WcFlags::NONE);
                    cq::complete(self.hw, Side::Send, index, record.length, outcome);
                }
                index = index.wrapping_add(1);
            }
            self.sq.completed = index;
            if limit == unacked_psn {
                return;
            }
        }
        core::hint::cold_path();
        if index != issued && self.state.records.get(index).ends_before(unacked_psn) {
            self.sq.stream.mark(self.hw, &mut self.hart.scheduler, self.qp.slot);
        }
    }
}
