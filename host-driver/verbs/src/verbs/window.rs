//! Memory windows. A bind is a send request, of either type.

use std::ffi::c_int;
use std::sync::Arc;

use ferronic::{Access, Key, MemoryWindow, SendRequest, Slice, WindowType};

use super::request::{Data, Request};
use super::{Pd, Qp, memory};
use crate::abi;
use crate::call::{Failure, Result, or_errno, or_null, require};
use crate::object::{Dependent, Object};

type Mw = Object<abi::Mw, MwState>;

struct MwState {
    window: MemoryWindow,
    kind: WindowType,
    _pd: Arc<Pd>,
}

impl Dependent for MwState {}

impl Drop for MwState {
    /// A bind that has not been polled would keep the window open.
    fn drop(&mut self) {
        self.window.deallocate();
    }
}

/// What a request to bind a window says.
pub struct Bind {
    window: MemoryWindow,
    key: Key,
    range: Slice<'static>,
    access: Access,
}

impl Bind {
    /// Only the low byte of `rkey` counts, as in Linux's `rxe_do_bind_mw`.
    ///
    /// # Safety
    /// As for [`Object::enter`], of the window and the region.
    pub unsafe fn new(mw: *mut abi::Mw, rkey: u32, info: &abi::MwBindInfo) -> Result<Box<Self>> {
        let (mw, flags) = (unsafe { Mw::enter(mw) }?, info.mw_access_flags);
        let is_zero_based = flags & abi::IBV_ACCESS_ZERO_BASED != 0;
        require(
            !is_zero_based || mw.kind == WindowType::Two,
            "a window of type 1 cannot be zero-based",
        )?;
        // Programs give a window their region's flags, of which only the remote ones mean anything.
        let rights =
            memory::access(flags & !abi::IBV_ACCESS_ZERO_BASED)?.0 & memory::REMOTE_RIGHTS.0;
        let region = unsafe { info.mr.as_ref() }.map_or(0, |mr| mr.lkey);
        Ok(Box::new(Self {
            window: mw.window.clone(),
            key: Key::new(mw.window.key().get() & !0xFF | rkey & 0xFF),
            range: Slice::unchecked(info.addr, info.length as usize, Key::new(region)),
            access: Access(rights) | Access::ZERO_BASED.when(is_zero_based),
        }))
    }

    pub fn request(&self) -> SendRequest<'_> {
        SendRequest::bind(&self.window, self.key, self.range, self.access)
    }
}

pub unsafe extern "C" fn alloc_mw(pd: *mut abi::Pd, mw_type: u32) -> *mut abi::Mw {
    or_null("ibv_alloc_mw", || {
        let kind = match mw_type {
            abi::IBV_MW_TYPE_1 => WindowType::One,
            abi::IBV_MW_TYPE_2 => WindowType::Two,
            _ => {
                return Err(Failure::invalid(format_args!(
                    "a window has type 1 or 2, not {mw_type}"
                )));
            }
        };
        let pd = unsafe { Pd::hold(pd) }?;
        let window = pd.domain.alloc_window(kind)?;
        let (context, rkey) = (pd.context.pointer(), window.key().get());
        let public = abi::Mw { context, pd: pd.public(), rkey, handle: rkey, mw_type };
        pd.context.adopt(Mw::new(public, MwState { window, kind, _pd: pd.clone() }))
    })
}

/// The header has checked that the window is of type 1.
pub unsafe extern "C" fn bind_mw(qp: *mut abi::Qp, mw: *mut abi::Mw, bind: &abi::MwBind) -> c_int {
    or_errno("ibv_bind_mw", || unsafe {
        let qp = Qp::enter(qp)?;
        let detail = Bind::new(mw, (*mw).rkey.wrapping_add(1), &bind.bind_info)?;
        let (id, flags, rkey) = (bind.wr_id, bind.send_flags, detail.key.get());
        let (opcode, data) = (abi::IBV_WR_BIND_MW, Data::Bind(detail));
        qp.pair
            .post_send(Request { id, opcode, flags, data, ..Request::default() }.translate(&qp)?)?;
        (*mw).rkey = rkey;
        Ok(())
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut abi::Mw) -> c_int {
    or_errno("ibv_dealloc_mw", || unsafe { Mw::take_back(mw) }.map(drop))
}
