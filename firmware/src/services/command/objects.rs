//! The commands that make and free PDs, regions and CQs, and the counts of who uses them.

use ferronic_bindings::host::command::{CreateCq, Refusal, RegisterMr};
use ferronic_bindings::host::completion::Cqe;
use ferronic_bindings::host::limits::{MAX_CQS, MAX_PDS, MAX_QUEUE_LOG, QUEUE_ALIGN, VECTORS};
use ferronic_bindings::ids::Key;

use crate::hal::Hardware;
use crate::hal::shared::Word;
use crate::queues::barrier::Barrier;
use crate::queues::{cq, keys};

pub fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Checks a ring of entries of this many bytes.
#[inline(always)]
pub fn check_ring(iova: u64, entries_log: u32, entry: usize) -> Result<(), Refusal> {
    require(entries_log <= MAX_QUEUE_LOG, Refusal::QueueTooLarge)?;
    let fits = keys::is_reachable(iova, ((entry as u32) << entries_log).into());
    require(fits && iova.is_multiple_of(QUEUE_ALIGN.into()), Refusal::BadAddress)
}

/// The count of a PD's users.
pub fn pd_users(hw: impl Hardware, pd: u32) -> Result<&'static Word, Refusal> {
    let private = &hw.shared().private;
    require(private.pds.contains(pd), Refusal::NoSuchPd).map(|()| private.pd_users.at(pd))
}

/// The count of a CQ's users.
pub fn cq_users(hw: impl Hardware, cq: u32) -> Result<&'static Word, Refusal> {
    let private = &hw.shared().private;
    require(private.cqs.contains(cq), Refusal::NoSuchCq).map(|()| private.cq_users.at(cq))
}

pub fn alloc_pd(hw: impl Hardware, pd: u32) -> Result<(), Refusal> {
    require(pd < MAX_PDS, Refusal::NumberOutOfRange)?;
    require(pd_users(hw, pd).is_err(), Refusal::NumberTaken)?;
    let private = &hw.shared().private;
    private.pd_users.at(pd).set(0);
    private.pds.set(pd, true);
    Ok(())
}

pub fn free_pd(hw: impl Hardware, pd: u32) -> Result<(), Refusal> {
    require(pd_users(hw, pd)?.get() == 0, Refusal::StillInUse)?;
    hw.shared().private.pds.set(pd, false);
    Ok(())
}

pub fn register_mr(hw: impl Hardware, arguments: &RegisterMr) -> Result<(), Refusal> {
    let users = pd_users(hw, arguments.pd.into())?;
    keys::register(hw, arguments)?;
    users.add(1);
    Ok(())
}

/// Returns the barrier after which no hart uses the region.
pub fn deregister_mr(hw: impl Hardware, key: Key) -> Result<Barrier, Refusal> {
    let (pd, barrier) = keys::deregister(hw, key)?;
    pd_users(hw, pd)?.add(-1);
    Ok(barrier)
}

pub fn create_cq(hw: impl Hardware, arguments: &CreateCq) -> Result<(), Refusal> {
    require(arguments.cq < MAX_CQS, Refusal::NumberOutOfRange)?;
    require(cq_users(hw, arguments.cq).is_err(), Refusal::NumberTaken)?;
    require(u32::from(arguments.vector) < VECTORS, Refusal::BadAttribute)?;
    check_ring(arguments.iova, arguments.entries_log.into(), size_of::<Cqe>())?;
    cq::create(hw, arguments);
    Ok(())
}

/// Its last CQE landed before its last QP was gone.
pub fn destroy_cq(hw: impl Hardware, cq: u32) -> Result<(), Refusal> {
    require(cq_users(hw, cq)?.get() == 0, Refusal::StillInUse)?;
    hw.shared().private.cqs.set(cq, false);
    Ok(())
}
