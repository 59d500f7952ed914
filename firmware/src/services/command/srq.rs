//! The commands about a shared receive queue. They run on hart 0, since an SRQ belongs to no hart.

use ferronic_bindings::host::command::{ArmSrq, CreateSrq, Refusal};
use ferronic_bindings::host::limits::MAX_QUEUE_LOG;
use ferronic_bindings::host::work::{ReceiveWqe, WideReceiveWqe};

use super::objects::{check_ring, pd_users, require};
use crate::hal::{Hardware, Srq};
use crate::queues::srq;

/// The number of an SRQ that exists.
pub fn find(hw: impl Hardware, number: u32) -> Result<u8, Refusal> {
    require(hw.shared().private.srqs.contains(number), Refusal::NoSuchSrq).map(|()| number as u8)
}

/// Bytes in an entry of a receive ring.
pub fn entry_size(is_wide: bool) -> usize {
    if is_wide { size_of::<WideReceiveWqe>() } else { size_of::<ReceiveWqe>() }
}

pub fn create(hw: impl Hardware, arguments: &CreateSrq) -> Result<(), Refusal> {
    require(find(hw, arguments.srq.into()).is_err(), Refusal::NumberTaken)?;
    check_ring(arguments.iova, arguments.entries_log.into(), entry_size(arguments.is_wide != 0))?;
    pd_users(hw, arguments.pd)?.add(1);
    srq::create(hw, arguments);
    Ok(())
}

pub fn destroy(hw: impl Hardware, number: u32) -> Result<(), Refusal> {
    let found = find(hw, number)?;
    require(hw.shared().private.srq_users.at(number).get() == 0, Refusal::StillInUse)?;
    pd_users(hw, srq::pd(hw, found))?.add(-1);
    srq::destroy(hw, found);
    Ok(())
}

pub fn arm(hw: impl Hardware, arguments: &ArmSrq) -> Result<(), Refusal> {
    let found = find(hw, arguments.srq)?;
    require(arguments.limit <= 1 << MAX_QUEUE_LOG, Refusal::BadAttribute)?;
    Srq(hw, found).set_limit(arguments.limit);
    Ok(())
}

pub fn limit(hw: impl Hardware, number: u32) -> Result<u32, Refusal> {
    find(hw, number).map(|found| Srq(hw, found).limit())
}
