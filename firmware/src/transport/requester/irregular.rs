//! Examines a send WQE for the general copy of the send loop: one that is sent again, is local, has the
//! fence flag, misses the MR cache or is wrong.

use ferronic_bindings::card::words::{LookupStatus, NotificationFlags, QueueStatus};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::host::work::{SendFlags, SendOpcode};
use ferronic_bindings::ids::Key;

use super::records::{Kind, Record};
use super::state::Requester;
use crate::hal::{Events, Found, Hardware, Lookup, Side, WorkQueue};
use crate::queues::keys;
use crate::queues::local::LocalWork;

/// A message of more packets than this starts only when nothing is in flight. Otherwise its last PSN
/// could be half a lap from the oldest, and would seem to be before it (`psn_compare`).
const HUGE_PACKETS: u32 = 1 << 22;

/// What the loop is to do about the WQE at `next`.
pub(super) enum Step {
    Send(Found),
    /// It had no packet, and the lookup of the one after it has started.
    Done,
    Wait,
    /// It cannot go until all before it are acknowledged, if ever.
    WaitForAck,
}

impl<H: Hardware> Requester<'_, H> {
    pub(super) fn examine(&mut self, is_new: bool) -> Step {
        let queue = WorkQueue(self.hw, Side::Send);
        match self.try_examine(is_new) {
            Ok(step) => step,
            // A push is only a copy, and the ring has the last word.
            Err(_) if queue.status().contains(QueueStatus::PUSHED) => {
                queue.refetch();
                Step::Wait
            }
            Err(fault) => {
                self.doom(self.sq.next, fault);
                Step::WaitForAck
            }
        }
    }

    /// Has a WQE fail once those before it have ended.
    pub(super) fn doom(&mut self, index: u32, fault: Fault) {
        self.state.doomed = Some((index, fault));
        self.state.restrict();
        Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
    }

    #[inline(always)]
    fn try_examine(&mut self, is_new: bool) -> Result<Step, Fault> {
        let (lookup, state) = (Lookup(self.hw), &*self.state);
        let mut found = lookup.result();
        match found.status() {
            LookupStatus::Absent => return Ok(Step::Wait),
            LookupStatus::Unreadable => return Err(Fault::QueueDmaFault),
            // The fence flag waits for every earlier READ and atomic (`rxe_wqe_is_fenced`).
            _ if is_new && found.has_fence() && !state.reads.is_empty() => return Ok(Step::Wait),
            LookupStatus::Ready => {}
            _ => match self.resolve(is_new)? {
                Step::Send(ready) => found = ready,
                other => return Ok(other),
            },
        }

        let (state, kind) = (&*self.state, Kind(found.kind()));
        if !is_new {
            // It has been fetched again, and its PSNs are settled.
            let record = state.records.get(self.sq.next);
            if record.kind() != kind || record.length.wrapping_sub(state.offset) != lookup.length()
            {
                return Err(Fault::MalformedWqe);
            }
        } else if kind.awaits_data() && state.max_rd_atomic == 0 {
            return Err(Fault::NoInitiatorDepth);
        } else if self.qp.packets(lookup.length()) > HUGE_PACKETS
            && state.next_psn != state.unacked_psn
        {
            return Ok(Step::WaitForAck);
        }
        Ok(Step::Send(found))
    }

    /// Goes on with a WQE that hardware found irregular, or whose key it lacks.
    #[inline(never)]
    fn resolve(&mut self, is_new: bool) -> Result<Step, Fault> {
        let (opcode, flags, _) = Lookup(self.hw).wqe_head();
        match SendOpcode::from_raw(opcode) {
            None | Some(SendOpcode::SendMad | SendOpcode::CancelMad) => Err(Fault::BadOpcode),
            Some(opcode) => match LocalWork::of(opcode) {
                Some(work) if is_new => self.perform(work, flags),
                Some(_) => Err(Fault::MalformedWqe),
                None => self.sq.resolve(self.hw, self.qp.pd, MAX_MESSAGE).map(Step::Send),
            },
        }
    }

    #[inline(always)]
    fn perform(&mut self, work: LocalWork, flags: SendFlags) -> Result<Step, Fault> {
        let (hw, state) = (self.hw, &mut *self.state);
        if state.barrier.is_none() {
            // An earlier request may need the key again, for a retry or for its response.
            if work == LocalWork::Invalidate
                && state.unacked_psn != state.next_psn
                && keys::has_held(hw, Key::new(Lookup(hw).wqe_immediate()))
            {
                return Ok(Step::WaitForAck);
            }
            state.barrier = work.perform(hw, self.qp.owner())?;
        }
        if state.barrier.is_some_and(|barrier| !self.hart.barriers.wait(hw, barrier, self.qp.slot))
        {
            return Ok(Step::Wait);
        }
        state.barrier = None;
        Ok(self.record_local_work(Kind::local(work, flags.contains(SendFlags::SIGNALED))))
    }

    /// Local work takes no PSN, and completes with the WQE before it.
    fn record_local_work(&mut self, kind: Kind) -> Step {
        let (state, next) = (&mut *self.state, self.sq.next.wrapping_add(1));
        state.records.set(self.sq.next, Record::new(state.next_psn.previous(), kind, 0));
        (self.sq.next, state.issued) = (next, next);
        state.has_local_work = true;
        state.note_window();
        if state.unacked_psn == state.next_psn {
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        Lookup(self.hw).start_send(next, 0);
        Step::Done
    }

    /// The first WQE from this one on that is to be sent. Go-back-N does not perform local work again.
    pub(super) fn pass_over_local_work(&self, mut index: u32) -> u32 {
        while index != self.state.issued && self.state.records.get(index).kind().is_local() {
            index = index.wrapping_add(1);
        }
        index
    }
}
