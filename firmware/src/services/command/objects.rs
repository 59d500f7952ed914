//! The commands that make and free PDs, regions, windows and CQs, and the counts of who uses them.

use ferronic_bindings::host::command::{AllocWindow, CreateCq, Refusal, RegisterMr};
use ferronic_bindings::host::completion::{Cqe, StampedCqe};
use ferronic_bindings::host::limits::{
    MAX_CQ_LOG, MAX_CQS, MAX_PDS, MAX_QUEUE_LOG, QUEUE_ALIGN, VECTORS,
};
use ferronic_bindings::ids::Key;

use crate::hal::Hardware;
use crate::hal::shared::Word;
use crate::queues::barrier::Barrier;
use crate::queues::{cq, keys};

pub fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Checks a work queue's ring of entries of this many bytes.
#[inline(always)]
pub fn check_ring(iova: u64, entries_log: u32, entry: usize) -> Result<(), Refusal> {
    require(entries_log <= MAX_QUEUE_LOG, Refusal::QueueTooLarge)?;
    check_memory(iova, entries_log, entry)
}

fn check_cq_ring(arguments: &CreateCq, entry: usize) -> Result<(), Refusal> {
    require(u32::from(arguments.entries_log) <= MAX_CQ_LOG, Refusal::QueueTooLarge)?;
    check_memory(arguments.iova, arguments.entries_log.into(), entry)
}

#[inline(always)]
fn check_memory(iova: u64, entries_log: u32, entry: usize) -> Result<(), Refusal> {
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

pub fn alloc_window(hw: impl Hardware, arguments: &AllocWindow) -> Result<(), Refusal> {
    let users = pd_users(hw, arguments.pd.into())?;
    keys::window::allocate(hw, arguments)?;
    users.add(1);
    Ok(())
}

/// Returns the barrier after which no hart uses the region as it was.
pub fn reregister_mr(hw: impl Hardware, arguments: &RegisterMr) -> Result<Barrier, Refusal> {
    let users = pd_users(hw, arguments.pd.into())?;
    let (old_pd, barrier) = keys::reregister(hw, arguments)?;
    users.add(1);
    pd_users(hw, old_pd)?.add(-1);
    Ok(barrier)
}

/// Returns the barrier after which no hart uses the region or the window.
pub fn deregister_mr(hw: impl Hardware, key: Key) -> Result<Barrier, Refusal> {
    let (pd, barrier) = keys::deregister(hw, key)?;
    pd_users(hw, pd)?.add(-1);
    Ok(barrier)
}

pub fn create_cq(hw: impl Hardware, arguments: &CreateCq) -> Result<(), Refusal> {
    require(arguments.cq < MAX_CQS, Refusal::NumberOutOfRange)?;
    require(cq_users(hw, arguments.cq).is_err(), Refusal::NumberTaken)?;
    require(u32::from(arguments.vector) < VECTORS, Refusal::BadAttribute)?;
    let entry =
        if arguments.has_timestamps != 0 { size_of::<StampedCqe>() } else { size_of::<Cqe>() };
    check_cq_ring(arguments, entry)?;
    cq::create(hw, arguments);
    Ok(())
}

pub fn resize_cq(hw: impl Hardware, arguments: &CreateCq) -> Result<(), Refusal> {
    cq_users(hw, arguments.cq)?;
    // Only hardware knows which entries the CQ has, so the ring must fit with the larger.
    check_cq_ring(arguments, size_of::<StampedCqe>())?;
    cq::resize(hw, &CreateCq { vector: 0, ..*arguments });
    Ok(())
}

/// Its last CQE landed before its last QP was gone.
pub fn destroy_cq(hw: impl Hardware, cq: u32) -> Result<(), Refusal> {
    require(cq_users(hw, cq)?.get() == 0, Refusal::StillInUse)?;
    hw.shared().private.cqs.set(cq, false);
    Ok(())
}
