//! Protection domains, and regions of the program's own memory.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use ferronic::{Access, Error, LentRegion, ProtectionDomain, Refusal};

use super::Context;
use crate::call::{Failure, Result, or_errno, or_minus_one, or_null, require};
use crate::object::{Dependent, Object};
use crate::{abi, lock};

pub type Pd = Object<abi::Pd, PdState>;
type Mr = Object<abi::Mr, Mutex<MrState>>;

pub const REMOTE_RIGHTS: Access =
    Access(Access::REMOTE_WRITE.0 | Access::REMOTE_READ.0 | Access::REMOTE_ATOMIC.0);

pub struct PdState {
    pub domain: ProtectionDomain,
    pub context: Arc<Context>,
}

struct MrState {
    /// `None` once it is deregistered.
    region: Option<LentRegion>,
    access: Access,
    pd: Arc<Pd>,
}

impl Dependent for PdState {}
impl Dependent for Mutex<MrState> {}

impl Pd {
    pub fn allocate(context: Arc<Context>) -> Result<Arc<Self>> {
        let public = abi::Pd { context: context.pointer(), handle: 0 };
        Ok(Self::new(public, PdState { domain: context.card.alloc_pd()?, context }))
    }
}

/// The rights among `flags`, which may also hold hints.
pub fn access(flags: u32) -> Result<Access> {
    const RIGHTS: u32 = abi::IBV_ACCESS_LOCAL_WRITE
        | abi::IBV_ACCESS_REMOTE_WRITE
        | abi::IBV_ACCESS_REMOTE_READ
        | abi::IBV_ACCESS_REMOTE_ATOMIC
        | abi::IBV_ACCESS_MW_BIND;
    match flags & !(RIGHTS | abi::IBV_ACCESS_HUGETLB | abi::IBV_ACCESS_OPTIONAL_RANGE) {
        0 => Ok(Access((flags & RIGHTS) as u16)),
        others => Err(Failure::unsupported(abi::flag_names(abi::ACCESS_NAMES, others))),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut abi::Context) -> *mut abi::Pd {
    or_null("ibv_alloc_pd", || {
        let context = unsafe { Context::of(context) }?;
        context.adopt(Pd::allocate(context.clone())?)
    })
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
        // Closing the device waits for the call, and so leaves no key behind that is still being made.
        let _call = unsafe { Pd::enter(pd) }?;
        let (pd, access) = (unsafe { Pd::hold(pd) }?, access(flags)?);
        let region = unsafe { pd.domain.register_memory(start.cast(), length, address, access) }?;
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
        let state = MrState { region: Some(region), access, pd: pd.clone() };
        pd.context.adopt(Mr::new(public, Mutex::new(state)))
    })
}

/// The region keeps its key. Any failure leaves it as it was, which -1, `IBV_REREG_MR_ERR_INPUT`, says.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    pointer: *mut abi::Mr,
    changes: u32,
    pd: *mut abi::Pd,
    start: *mut c_void,
    length: usize,
    flags: u32,
) -> c_int {
    or_minus_one("ibv_rereg_mr", || unsafe {
        let (mr, has) = (Mr::enter(pointer)?, |change| changes & change != 0);
        require(
            changes != 0 && !has(!abi::IBV_REREG_MR_FLAGS_SUPPORTED),
            "its flags name no change, or an unknown one",
        )?;
        require(
            flags == 0 || has(abi::IBV_REREG_MR_CHANGE_ACCESS),
            "new rights need IBV_REREG_MR_CHANGE_ACCESS",
        )?;
        let mut state = lock(&mr);
        let pd = if has(abi::IBV_REREG_MR_CHANGE_PD) { Pd::hold(pd)? } else { state.pd.clone() };
        require(Arc::ptr_eq(&pd.context, &state.pd.context), "the PD is of another context")?;
        let access =
            if has(abi::IBV_REREG_MR_CHANGE_ACCESS) { access(flags)? } else { state.access };
        let region = state.region.as_mut().ok_or_else(|| Failure::invalid("it is deregistered"))?;
        if has(abi::IBV_REREG_MR_CHANGE_TRANSLATION) {
            region
                .reregister_memory(&pd.domain, start.cast(), length, start as u64, access)
                .map_err(busy_or)?;
            ((*pointer).addr, (*pointer).length) = (start, length);
        } else {
            region.reregister(&pd.domain, access).map_err(busy_or)?;
        }
        (*pointer).pd = pd.public();
        (state.access, state.pd) = (access, pd);
        Ok(())
    })
}

/// Requests name regions only by their keys, so this takes effect at once, whatever is posted.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut abi::Mr) -> c_int {
    or_errno("ibv_dereg_mr", || {
        let call = unsafe { Mr::enter(mr) }?;
        let mut state = lock(&call);
        state.region = state.region.take().and_then(|region| region.deregister().err());
        if state.region.is_some() {
            return Err(busy());
        }
        drop(state);
        drop(call);
        unsafe { Mr::take_back(mr) }.map(drop)
    })
}

fn busy() -> Failure {
    Failure::new(libc::EBUSY, "a window is bound to the region")
}

fn busy_or(error: Error) -> Failure {
    if matches!(error, Error::Refused { refusal: Refusal::StillInUse, .. }) {
        busy()
    } else {
        error.into()
    }
}
