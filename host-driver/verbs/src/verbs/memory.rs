//! Protection domains, and regions of the program's own memory.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use ferronic::{Access, LentRegion, ProtectionDomain};

use super::Context;
use crate::abi;
use crate::call::{Failure, Result, or_errno, or_null};
use crate::object::{Dependent, Object};

pub type Pd = Object<abi::Pd, PdState>;
type Mr = Object<abi::Mr, (LentRegion, Arc<Pd>)>;

pub struct PdState {
    pub domain: ProtectionDomain,
    pub context: Arc<Context>,
}

impl Dependent for PdState {}
impl Dependent for (LentRegion, Arc<Pd>) {}

impl Pd {
    pub fn allocate(context: Arc<Context>) -> Result<Arc<Self>> {
        let public = abi::Pd { context: context.pointer(), handle: 0 };
        let pd = Self::new(public, PdState { domain: context.card.alloc_pd()?, context });
        pd.context.adopt(&pd);
        Ok(pd)
    }
}

/// The rights among `flags`, which may also hold hints.
pub fn access(flags: u32) -> Result<Access> {
    const RIGHTS: u32 = abi::IBV_ACCESS_LOCAL_WRITE
        | abi::IBV_ACCESS_REMOTE_WRITE
        | abi::IBV_ACCESS_REMOTE_READ
        | abi::IBV_ACCESS_REMOTE_ATOMIC;
    match flags & !(RIGHTS | abi::IBV_ACCESS_HUGETLB | abi::IBV_ACCESS_OPTIONAL_RANGE) {
        0 => Ok(Access((flags & RIGHTS) as u16)),
        others => Err(Failure::unsupported(abi::flag_names(abi::ACCESS_NAMES, others))),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut abi::Context) -> *mut abi::Pd {
    or_null("ibv_alloc_pd", || Ok(Pd::allocate(unsafe { Context::of(context) }?)?.hand_out()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(pd: *mut abi::Pd) -> c_int {
    or_errno("ibv_dealloc_pd", || unsafe { Pd::take_back_unused(pd) }.map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: *mut abi::Pd,
    start: *mut c_void,
    length: usize,
    flags: u32,
) -> *mut abi::Mr {
    unsafe { ibv_reg_mr_iova2(pd, start, length, start as u64, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut abi::Pd,
    start: *mut c_void,
    length: usize,
    address: u64,
    flags: u32,
) -> *mut abi::Mr {
    unsafe { ibv_reg_mr_iova2(pd, start, length, address, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut abi::Pd,
    start: *mut c_void,
    length: usize,
    address: u64,
    flags: u32,
) -> *mut abi::Mr {
    or_null("ibv_reg_mr", || {
        let pd = unsafe { Pd::hold(pd) }?;
        let region =
            unsafe { pd.domain.register_memory(start.cast(), length, address, access(flags)?) }?;
        let (context, key) = (pd.context.pointer(), region.key().get());
        let public = abi::Mr {
            context,
            pd: pd.public(),
            addr: start,
            length,
            handle: key,
            lkey: key,
            rkey: key,
        };
        let mr = Mr::new(public, (region, pd.clone()));
        pd.context.adopt(&mr);
        Ok(mr.hand_out())
    })
}

/// Requests name regions only by their keys, so this takes effect at once, whatever is posted.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut abi::Mr) -> c_int {
    or_errno("ibv_dereg_mr", || unsafe { Mr::take_back(mr) }.map(drop))
}
