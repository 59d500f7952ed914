//! The shared receive queue of an ID, which its QP then takes its receives from.

use std::ffi::c_int;
use std::ptr::{null_mut, replace};

use super::with_id;
use crate::abi;
use crate::call::{Result, or_minus_one, require};
use crate::verbs::{Pd, Srq};

/// A null `pd` means the ID's.
unsafe fn create(
    id: *mut abi::CmId,
    pd: *mut abi::Pd,
    attributes: &mut abi::SrqInitAttr,
) -> Result<()> {
    with_id(id, |id| id.card())?;
    let pd = unsafe { Pd::hold(if pd.is_null() { (*id).pd } else { pd }) }?;
    let srq = pd.context.adopt(Srq::create(pd.clone(), attributes)?)?;
    unsafe { (*id).srq = srq.cast() };
    Ok(())
}

pub unsafe fn destroy(id: *mut abi::CmId) -> Result<()> {
    with_id(id, |_| Ok(()))?;
    match unsafe { replace(&raw mut (*id).srq, null_mut()) } {
        srq if srq.is_null() => Ok(()),
        srq => unsafe { Srq::take_back_unused(srq.cast()) }.map(drop),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_srq(
    id: *mut abi::CmId,
    pd: *mut abi::Pd,
    attributes: &mut abi::SrqInitAttr,
) -> c_int {
    or_minus_one("rdma_create_srq", || unsafe { create(id, pd, attributes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut abi::CmId,
    attributes: *mut abi::SrqInitAttrEx,
) -> c_int {
    or_minus_one("rdma_create_srq_ex", || unsafe {
        let has_type = (*attributes).comp_mask & abi::IBV_SRQ_INIT_ATTR_TYPE != 0;
        require(has_type, "its mask needs IBV_SRQ_INIT_ATTR_TYPE")?;
        create(id, Srq::pd_of(attributes)?, &mut *attributes.cast())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_srq(id: *mut abi::CmId) {
    or_minus_one("rdma_destroy_srq", || unsafe { destroy(id) });
}
