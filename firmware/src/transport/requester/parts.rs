//! Cuts a long message into the parts that one descriptor takes, and admits the response to each part of a READ.

use ferronic_bindings::ids::Psn;

use super::records::Read;
use super::state::Requester;
use crate::hal::{ExpectedResponses, Hardware};

/// What one descriptor takes of a message.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub end_psn: Psn,
    /// The number of the READ request or atomic that it repeats.
    pub read: Option<u8>,
}

impl<H: Hardware> Requester<'_, H> {
    /// How much goes in one descriptor, of a message that has the PSNs from `psn` to `end_psn` left.
    #[inline(always)]
    pub(super) fn choose_part(
        &self,
        may_cut_anew: bool,
        is_long: bool,
        psn: Psn,
        end_psn: Psn,
    ) -> Part {
        let state = &*self.state;
        // A responder answers a duplicate only within the READ that it repeats (`duplicate_request`).
        let read = if may_cut_anew { None } else { state.reads.find(psn) };
        let end_psn = match read {
            Some(number) => state.reads.get(number).end_psn,
            None if is_long => psn.plus(state.window.next_burst(psn.since(state.unacked_psn))),
            None => end_psn,
        };
        Part { end_psn, read }
    }

    /// Whether a READ or an atomic is a repeat, or the QP may have one more in flight (`check_init_depth`).
    #[inline(always)]
    pub(super) fn has_initiator_depth_for(&self, part: Part) -> bool {
        part.read.is_some() || self.state.reads.len() < self.state.max_rd_atomic
    }

    /// Admits the response to a READ or an atomic.
    #[inline(always)]
    pub(super) fn expect_response(&mut self, index: u32, psn: Psn, part: Part, is_cut: bool) {
        let (state, expected) = (&mut *self.state, ExpectedResponses(self.hw));
        if is_cut {
            expected.limit(part.end_psn.since(psn));
        }
        if let Some(number) = part.read {
            expected.resume(number, psn);
        } else {
            expected.push(state.reads.started, psn);
            state.reads.push(Read { index, first_psn: psn, end_psn: part.end_psn });
        }
    }
}
