//! Completion queues. Any hart may append to one, under its lock.

use ferronic_bindings::card::words::SignalFlags;
use ferronic_bindings::host::command::CreateCq;
use ferronic_bindings::host::completion::{Arm, Cqe, Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_CQS;
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::ids::Qpn;

use crate::fault;
use crate::hardware::{Datapath, Hardware, Note, join};
use crate::hart::Hart;
use crate::qp::Qp;
use crate::shared::{Lock, Word};

// What `Entry::armed` holds.
const UNARMED: u32 = 0;
const FOR_SOLICITED: u32 = 1;
const FOR_ANY: u32 = 2;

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
    /// Work queues that complete here. Only commands touch it.
    pub users: Word,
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
    pub fn cq(&self, cq: u32) -> &'static Entry {
        &self.hw.shared().cqs[(cq % MAX_CQS) as usize]
    }

    pub fn create_cq(&self, arguments: &CreateCq) {
        let &CreateCq { iova, cq, entries_log, vector } = arguments;
        let (shared, entry) = (self.hw.shared(), self.cq(cq));
        self.hw.locked(Lock::cq(cq), || {
            entry.iova[0].set(iova as u32);
            entry.iova[1].set((iova >> 32) as u32);
            entry.entries.set(1 << entries_log);
            entry.produced.set(0);
            entry.armed.set(UNARMED);
            entry.last_solicited.set(0);
            entry.vector.set(vector.into());
            entry.users.set(0);
            shared.arm_doorbells.at(cq).set(0);
            shared.cq_consumed.at(cq).set(0);
        });
        shared.private.cqs.set(cq, true);
    }

    #[inline(always)]
    pub fn complete_send(&self, qp: &mut Qp, index: u32, outcome: Outcome, length: u32) {
        self.stage_cqe(qp, index, &Completion::new(outcome, length));
        self.append(qp, qp.send_cq.into(), outcome);
    }

    #[inline(always)]
    pub fn complete_receive(&self, qp: &mut Qp, index: u32, completion: &Completion) {
        self.stage_cqe(qp, index, completion);
        self.append(qp, qp.receive_cq.into(), completion.outcome);
    }

    #[inline(always)]
    fn stage_cqe(&self, qp: &Qp, index: u32, completion: &Completion) {
        let &Completion { outcome, length, immediate, source_qpn, source_ip } = completion;
        let (qpn, source_qpn) = (zerocopy::transmute!(qp.qpn), zerocopy::transmute!(source_qpn));
        self.hw.stage_data([qpn, index, length, immediate, source_qpn, source_ip, outcome.0]);
    }

    /// Numbers the staged CQE and writes it. The write has its place in the engine's one queue
    /// before the lock is freed, so CQEs land in order.
    #[inline(never)]
    fn append(&self, qp: &mut Qp, cq: u32, outcome: Outcome) {
        let (hw, entry) = (self.hw, self.cq(cq));
        let written = hw.locked(Lock::cq(cq), || {
            let (produced, entries) = (entry.produced.get(), entry.entries.get());
            if produced.wrapping_sub(hw.shared().cq_consumed.at(cq).get()) >= entries {
                return false;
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
            true
        });
        if written { self.count(Tally::Completions) } else { self.overflow(qp, cq) }
    }

    #[inline(always)]
    fn notify(&self, entry: &Entry) {
        entry.armed.set(UNARMED);
        self.hw.interrupt(entry.vector.get());
    }

    /// Closes the CQ. The QP fails when it is next resumed, so that callers need not unwind.
    #[cold]
    #[inline(never)]
    fn overflow(&self, qp: &mut Qp, cq: u32) {
        let entry = self.cq(cq);
        let first = self.hw.locked(Lock::cq(cq), || {
            let entries = entry.entries.get();
            entry.entries.set(0);
            entries != 0
        });
        if first {
            self.hw.log(Note::CqOverflow { cq });
            self.report(EventKind::CqError, cq, Some(Fault::CqOverflow));
        }
        qp.lost_completion = true;
        self.hw.raise(qp.slot, SignalFlags::RESUME);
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
