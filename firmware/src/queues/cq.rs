//! Completions. Firmware gives each CQE its status and its fields, and hardware appends it to its CQ,
//! behind the data that it reports, and raises the interrupt.

use ferronic_bindings::host::command::CreateCq;
use ferronic_bindings::host::completion::{Cqe, Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::status::EventKind;

use super::fault;
use crate::counters;
use crate::hal::shared::Lock;
use crate::hal::{Dma, Hardware, Reports, Side, WorkQueue};

/// A CQE's opcode, status, fault and flags.
#[derive(Clone, Copy, Debug)]
pub struct Outcome(u32);

const _: () = assert!(core::mem::offset_of!(Cqe, opcode) + 3 == core::mem::offset_of!(Cqe, flags));

impl Outcome {
    pub const fn success(opcode: WcOpcode, flags: WcFlags) -> Self {
        Self(u32::from_le_bytes([opcode as u8, 0, 0, flags.0]))
    }

    #[inline(never)]
    pub fn failure(opcode: WcOpcode, fault: Fault) -> Self {
        Self(u32::from_le_bytes([opcode as u8, fault::status(fault) as u8, fault as u8, 0]))
    }
}

/// Writes the CQE of a WQE of the current QP.
pub fn complete(hw: impl Hardware, side: Side, index: u32, length: u32, outcome: Outcome) {
    WorkQueue(hw, side).complete(index, length, outcome.0);
}

pub fn create(hw: impl Hardware, arguments: &CreateCq) {
    let private = &hw.shared().private;
    Dma(hw).open_cq(arguments);
    // The host's first count of consumed CQEs must not come before the CQ is there to take it.
    Dma(hw).flush();
    hw.locked(Lock::EVENTS, || private.overflowed_cqs.set(arguments.cq, false));
    private.cq_users.at(arguments.cq).set(0);
    private.cqs.set(arguments.cq, true);
}

/// Moves a CQ to another ring, and returns once its earlier CQEs are all in the old one.
pub fn resize(hw: impl Hardware, arguments: &CreateCq) {
    Dma(hw).resize_cq(arguments);
    Dma(hw).flush();
}

/// Handles an arm doorbell.
pub fn arm(hw: impl Hardware, cq: u32) {
    if hw.shared().private.cqs.contains(cq) {
        Dma(hw).arm_cq(cq, hw.shared().arm_doorbells.at(cq).get());
    } else {
        Reports(hw).count(counters::BAD_DOORBELLS);
    }
}

/// Tells the host of a CQ's overflow, once, however many QPs lose a CQE to it.
#[cold]
pub fn report_overflow(hw: impl Hardware, cq: u32) {
    let overflowed = &hw.shared().private.overflowed_cqs;
    if hw.locked(Lock::EVENTS, || overflowed.insert(cq)) {
        log!(error, "CQ {=u32} overflowed", cq);
        Reports(hw).event(EventKind::CqError, cq, Some(Fault::CqOverflow));
    }
}
