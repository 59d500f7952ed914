//! Shared receive queues. Hardware hands their WQEs out in order, to whichever hart asks, so QPs on any
//! harts share one without a lock. Firmware decides when a message takes one, and tells the host what follows.

use ferronic_bindings::card::words::TakeStatus;
use ferronic_bindings::host::command::CreateSrq;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::EventKind;

use crate::hal::shared::Lock;
use crate::hal::{Hardware, Reports, Srq};

pub fn create(hw: impl Hardware, arguments: &CreateSrq) {
    let (private, number, is_wide) =
        (&hw.shared().private, arguments.srq.into(), arguments.is_wide != 0);
    Srq(hw, arguments.srq).open(arguments.iova, arguments.entries_log, is_wide);
    hw.locked(Lock::EVENTS, || private.failed_srqs.set(number, false));
    private.srq_pds.at(number).set(arguments.pd);
    private.srq_users.at(number).set(0);
    private.wide_srqs.set(number, is_wide);
    private.srqs.set(number, true);
}

/// Returns once the card no longer reads its ring.
pub fn destroy(hw: impl Hardware, srq: u8) {
    Srq(hw, srq).close();
    hw.shared().private.srqs.set(srq.into(), false);
}

/// The PD of its WQEs' keys.
pub fn pd(hw: impl Hardware, srq: u8) -> u32 {
    hw.shared().private.srq_pds.at(srq.into()).get()
}

pub fn is_wide(hw: impl Hardware, srq: u8) -> bool {
    hw.shared().private.wide_srqs.contains(srq.into())
}

/// Gives the current QP the oldest WQE, if any is posted, and returns its index (`get_srq_wqe`).
#[inline(always)]
pub fn take(hw: impl Hardware, srq: u8) -> Result<Option<u32>, Fault> {
    loop {
        let taken = Srq(hw, srq).take();
        match TakeStatus::from_raw(taken.status as u8) {
            Some(TakeStatus::Ready) => {
                if taken.reached_limit != 0 {
                    report_limit(hw, srq);
                }
                return Ok(Some(taken.index));
            }
            Some(TakeStatus::Empty) => return Ok(None),
            // Its fetch is under way, so the wait is a round trip at most.
            Some(TakeStatus::Absent) => {}
            Some(TakeStatus::Failed) | None => {
                report_failure(hw, srq);
                return Err(Fault::SrqFailed);
            }
        }
    }
}

#[cold]
#[inline(never)]
pub fn report_limit(hw: impl Hardware, srq: u8) {
    Reports(hw).event(EventKind::SrqLimitReached, srq.into(), None);
}

/// Tells the host of an SRQ's failure, once, however many QPs meet it.
#[cold]
#[inline(never)]
fn report_failure(hw: impl Hardware, srq: u8) {
    if hw.locked(Lock::EVENTS, || hw.shared().private.failed_srqs.insert(srq.into())) {
        Reports(hw).event(EventKind::SrqError, srq.into(), Some(Fault::SrqFailed));
    }
}
