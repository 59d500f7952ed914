//! Shared receive queues of the basic type.

use std::ffi::c_int;
use std::sync::Arc;

use ferronic::{SharedReceiveQueue, SrqOptions};
use ferronic_bindings::host::limits::{MAX_QUEUE_LOG, MAX_SGES};

use super::Pd;
use crate::abi;
use crate::call::{Failure, Result, or_errno, or_null, require, require_limit};
use crate::events::Unacknowledged;
use crate::object::{Dependent, Object};
use crate::port::Subject;

pub type Srq = Object<abi::Srq, SrqState>;

pub struct SrqState {
    pub queue: SharedReceiveQueue,
    pub events: Arc<Unacknowledged>,
    pub pd: Arc<Pd>,
}

impl Dependent for SrqState {
    fn stop_waiting(&self) {
        self.events.give_up();
    }
}

impl Srq {
    /// Makes one, and writes what it holds back to `attributes`. Their limit is ignored, as
    /// ibv_create_srq(3) says.
    pub fn create(pd: Arc<Pd>, attributes: &mut abi::SrqInitAttr) -> Result<Arc<Self>> {
        let (depth, slices, most) =
            (attributes.attr.max_wr, attributes.attr.max_sge, 1 << MAX_QUEUE_LOG);
        require_limit(
            (1..=most).contains(&depth),
            format_args!("an SRQ has 1 to {most} requests, not {depth}"),
        )?;
        require_limit(
            slices <= MAX_SGES,
            format_args!("an SRQ takes at most {MAX_SGES} entries in a request, not {slices}"),
        )?;
        let queue = pd
            .domain
            .create_srq(&SrqOptions::default().depth(depth as usize).slices(slices as usize))?;
        attributes.attr.max_sge = queue.slices() as u32;
        let public = abi::Srq {
            context: pd.context.pointer(),
            srq_context: attributes.srq_context,
            pd: pd.public(),
            handle: queue.number(),
            ..Default::default()
        };
        let srq = Self::new(public, SrqState { queue, events: Arc::default(), pd });
        srq.pd.context.subscribe(Subject::Srq(srq.queue.number()), srq.public(), &srq.events);
        Ok(srq)
    }

    /// The PD that extended attributes name, or null. It refuses those of any type but the basic one.
    ///
    /// # Safety
    /// `attributes` has the fields that its mask names.
    pub unsafe fn pd_of(attributes: *const abi::SrqInitAttrEx) -> Result<*mut abi::Pd> {
        let has = |field| unsafe { (*attributes).comp_mask } & field != 0;
        require(!has(!(abi::IBV_SRQ_INIT_ATTR_RESERVED - 1)), "its mask has an unknown bit")?;
        if has(abi::IBV_SRQ_INIT_ATTR_TYPE)
            && unsafe { (*attributes).srq_type } != abi::IBV_SRQT_BASIC
        {
            return Err(Failure::unsupported("an SRQ for XRC or tag matching"));
        }
        Ok(if has(abi::IBV_SRQ_INIT_ATTR_PD) {
            unsafe { (*attributes).pd }
        } else {
            std::ptr::null_mut()
        })
    }
}

impl Drop for SrqState {
    fn drop(&mut self) {
        self.pd.context.port.unsubscribe(Subject::Srq(self.queue.number()));
    }
}

unsafe fn create(pd: *mut abi::Pd, attributes: &mut abi::SrqInitAttr) -> Result<*mut abi::Srq> {
    let pd = unsafe { Pd::hold(pd) }?;
    pd.context.adopt(Srq::create(pd.clone(), attributes)?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_srq(
    pd: *mut abi::Pd,
    attributes: &mut abi::SrqInitAttr,
) -> *mut abi::Srq {
    or_null("ibv_create_srq", || unsafe { create(pd, attributes) })
}

pub unsafe extern "C" fn create_srq_ex(
    _: *mut abi::Context,
    attributes: *mut abi::SrqInitAttrEx,
) -> *mut abi::Srq {
    or_null("ibv_create_srq_ex", || unsafe {
        create(Srq::pd_of(attributes)?, &mut *attributes.cast())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_srq(
    srq: *mut abi::Srq,
    attributes: *const abi::SrqAttr,
    mask: u32,
) -> c_int {
    or_errno("ibv_modify_srq", || {
        let srq = unsafe { Srq::enter(srq) }?;
        match mask {
            0 => Ok(()),
            abi::IBV_SRQ_LIMIT => {
                Ok(srq.queue.set_limit(unsafe { (*attributes).srq_limit } as usize)?)
            }
            _ if mask & abi::IBV_SRQ_MAX_WR != 0 => Err(Failure::unsupported("resizing an SRQ")),
            _ => Err(Failure::invalid("its mask has an unknown bit")),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_srq(srq: *mut abi::Srq, out: *mut abi::SrqAttr) -> c_int {
    or_errno("ibv_query_srq", || {
        let srq = unsafe { Srq::enter(srq) }?;
        let [max_wr, max_sge, srq_limit] =
            [srq.queue.depth(), srq.queue.slices(), srq.queue.limit()?].map(|count| count as u32);
        unsafe { out.write(abi::SrqAttr { max_wr, max_sge, srq_limit }) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_srq(srq: *mut abi::Srq) -> c_int {
    or_errno("ibv_destroy_srq", || unsafe { Srq::take_back_unused(srq) }.map(drop))
}
