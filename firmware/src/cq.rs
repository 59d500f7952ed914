//! Completion queues. Any hart may append to one, under its lock.

use core::hint::cold_path;

use ferronic_bindings::card::words::SignalFlags;
use ferronic_bindings::host::command::CreateCq;
use ferronic_bindings::host::completion::{Arm, Cqe, Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_CQS;
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::ids::Qpn;

use crate::fault;
use crate::hardware::{Datapath, Hardware, Note, join};
use crate::hart::Hart;
use crate::qp::{Blame, Qp};
use crate::shared::{Lock, Word};

// What `Entry::armed` holds.
const UNARMED: u32 = 0;
const FOR_SOLICITED: u32 = 1;
const FOR_ANY: u32 = 2;

/// One of a QP's two work queues.
#[derive(Clone, Copy)]
pub enum Queue {
    Send,
    Receive,
}

/// A CQ in shared RAM.
#[repr(C)]
pub struct Entry {
    iova: [Word; 2],
    /// Entries in the ring, or zero once it has overflowed.
    entries: Word,
    produced: Word,
    armed: Word,
    /// `produced` just after the last solicited or failed CQE.
    last_solicited: Word,
    vector: Word,
    /// 1 once the host has been told of its overflow.
    reported: Word,
}

/// A CQE's opcode, status, fault and flags.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome(u32);

impl Outcome {
    #[inline(always)]
    pub const fn success(opcode: u8, flags: WcFlags) -> Self {
        Self(u32::from_le_bytes([opcode, 0, 0, flags.0]))
    }

    #[inline(never)]
    pub fn failure(opcode: WcOpcode, fault: Fault) -> Self {
        Self(u32::from_le_bytes([opcode as u8, fault::status(fault) as u8, fault as u8, 0]))
    }

    #[inline(always)]
    const fn is_solicited(self) -> bool {
        self.0 & u32::from_le_bytes([0, u8::MAX, 0, WcFlags::SOLICITED.0]) != 0
    }
}

const _: () = assert!(core::mem::offset_of!(Cqe, opcode) == 24);

/// What a CQE says, besides its QP and its index.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    pub outcome: Outcome,
    pub length: u32,
    pub immediate: u32,
    pub source_qpn: Qpn,
    pub source_ip: u32,
}

impl Completion {
    #[inline(always)]
    pub fn new(outcome: Outcome, length: u32) -> Self {
        Self { outcome, length, ..Self::default() }
    }
}

impl<H: Hardware> Hart<H> {
    #[inline(always)]
    fn cq(&self, cq: u32) -> &'static Entry {
        &self.hw.shared().cqs[(cq % MAX_CQS) as usize]
    }

    pub fn create_cq(&self, arguments: &CreateCq) {
        let &CreateCq { iova, cq, entries_log, vector } = arguments;
        let (shared, entry, first) = (self.hw.shared(), self.cq(cq), self.hw.first_index());
        self.hw.locked(Lock::cq(cq), || {
            entry.iova[0].set(iova as u32);
            entry.iova[1].set((iova >> 32) as u32);
            entry.entries.set(1 << entries_log);
            entry.produced.set(first);
            entry.armed.set(UNARMED);
            entry.last_solicited.set(first);
            entry.vector.set(vector.into());
            entry.reported.set(0);
            shared.arm_doorbells.at(cq).set(first);
            shared.cq_consumed.at(cq).set(first);
        });
        shared.private.cq_users.at(cq).set(0);
        shared.private.cqs.set(cq, true);
    }

    /// [`Self::append`], for where a call costs less than a copy.
    #[inline(never)]
    pub fn complete(&self, qp: &mut Qp, queue: Queue, index: u32, completion: &Completion) {
        self.append(qp, queue, index, completion);
    }

    /// Writes a CQE. The write has its place in the engine's one queue before the lock is freed,
    /// so CQEs land in order. If the CQ is full, it closes, and the QP fails when it is resumed.
    #[inline(always)]
    pub fn append(&self, qp: &mut Qp, queue: Queue, index: u32, completion: &Completion) {
        let &Completion { outcome, length, immediate, source_qpn, source_ip } = completion;
        let (qpn, source_qpn) = (zerocopy::transmute!(qp.qpn), zerocopy::transmute!(source_qpn));
        self.hw.stage_data([qpn, index, length, immediate, source_qpn, source_ip, outcome.0]);

        let cq = qp.cqs[queue as usize].into();
        let (hw, entry) = (self.hw, self.cq(cq));
        hw.locked(Lock::cq(cq), || {
            let (produced, entries) = (entry.produced.get(), entry.entries.get());
            if produced.wrapping_sub(hw.shared().cq_consumed.at(cq).get()) >= entries {
                cold_path();
                entry.entries.set(0);
                qp.lost_completion[queue as usize] = true;
                return hw.raise(qp.slot, SignalFlags::RESUME);
            }
            let sequence = produced.wrapping_add(1);
            let offset = (produced & (entries - 1)) * size_of::<Cqe>() as u32;
            let iova = join(entry.iova[0].get(), entry.iova[1].get()) + u64::from(offset);
            hw.write(|r| &r.data[7], sequence);
            hw.write_data(iova, size_of::<Cqe>() as u32, qp.slot);
            entry.produced.set(sequence);
            let mut wakes = FOR_ANY;
            if outcome.is_solicited() {
                entry.last_solicited.set(sequence);
                wakes = FOR_SOLICITED;
            }
            if entry.armed.get() >= wakes {
                self.notify(entry);
            }
            self.count(Tally::Completions);
        });
    }

    #[inline(always)]
    fn notify(&self, entry: &Entry) {
        entry.armed.set(UNARMED);
        self.hw.interrupt(entry.vector.get());
    }

    /// Reports the overflow that cost a QP a CQE, once for each CQ, and fails the QP.
    #[cold]
    #[inline(never)]
    pub fn overflowed(&mut self, qp: &mut Qp) {
        let lost = core::mem::take(&mut qp.lost_completion);
        for (cq, _) in qp.cqs.map(u32::from).into_iter().zip(lost).filter(|&(_, lost)| lost) {
            let reported = &self.cq(cq).reported;
            let first = self.hw.locked(Lock::cq(cq), || {
                let first = reported.get() == 0;
                reported.set(1);
                first
            });
            if first {
                self.hw.log(Note::CqOverflow { cq });
                self.report(EventKind::CqError, cq, Some(Fault::CqOverflow));
            }
        }
        self.fail(qp, Fault::CqOverflow, Blame::Event);
    }

    /// Handles an arm doorbell.
    pub fn arm(&self, cq: u32) {
        let (shared, entry) = (self.hw.shared(), self.cq(cq));
        if !shared.private.cqs.contains(cq) {
            return self.count(Tally::BadDoorbells);
        }
        self.hw.locked(Lock::cq(cq), || {
            let arm = Arm(shared.arm_doorbells.at(cq).get());
            let produced = entry.produced.get();
            let (armed, since_fitting) = if arm.solicited_only() {
                (FOR_SOLICITED, produced.wrapping_sub(entry.last_solicited.get()))
            } else {
                (FOR_ANY, 0)
            };
            if since_fitting < arm.unseen(produced) {
                self.notify(entry);
            } else {
                entry.armed.set(entry.armed.get().max(armed));
            }
        });
    }
}
