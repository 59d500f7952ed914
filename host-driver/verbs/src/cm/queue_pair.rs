//! The queue pair of an ID, and the completion queues that it gets if the program brings none.

use std::ffi::c_int;
use std::ptr::{null_mut, replace};
use std::sync::Arc;

use super::with_id;
use crate::abi;
use crate::call::{Failure, Result, or_minus_one, require};
use crate::notifier::Channel;
use crate::verbs::{Cq, Pd, Qp};

pub unsafe fn create(
    id: *mut abi::CmId,
    pd: *mut abi::Pd,
    attributes: &mut abi::QpInitAttr,
) -> Result<()> {
    let context = with_id(id, |id| id.card())?.context;
    require(unsafe { (*id).qp }.is_null(), "the ID has a QP already")?;
    require(attributes.qp_type == abi::IBV_QPT_RC, "the ID needs an RC QP")?;
    let pd = unsafe { Pd::hold(if pd.is_null() { (*id).pd } else { pd }) }?;
    require(Arc::ptr_eq(&pd.context, &context), "the PD is not of the ID's context")?;

    let supply = |given: &mut *mut abi::Cq, depth: u32| -> Result<_> {
        if !given.is_null() {
            return Ok(None);
        }
        let channel = Channel::create(&context)?;
        let cq =
            Cq::create(context.clone(), depth.max(1) as usize, id.cast(), Some(channel.clone()))?;
        *given = cq.public();
        Ok(Some((channel, cq)))
    };
    let mut complete = *attributes;
    let sends = supply(&mut complete.send_cq, attributes.cap.max_send_wr)?;
    let receives = supply(&mut complete.recv_cq, attributes.cap.max_recv_wr)?;
    let qp = unsafe { Qp::create(pd, &mut complete) }?;
    qp.pair.init()?;
    qp.show(ferronic::QpState::Init);
    attributes.cap = complete.cap;

    let hand_out = |own: Option<(Arc<Channel>, Arc<Cq>)>| {
        own.map_or((null_mut(), null_mut()), |(channel, cq)| (channel.hand_out(), cq.hand_out()))
    };
    unsafe {
        ((*id).send_cq_channel, (*id).send_cq) = hand_out(sends);
        ((*id).recv_cq_channel, (*id).recv_cq) = hand_out(receives);
        ((*id).pd, (*id).qp) = (qp.pd.public(), qp.hand_out());
    }
    Ok(())
}

pub unsafe fn destroy(id: *mut abi::CmId) -> Result<()> {
    with_id(id, |_| Ok(()))?;
    // Each of these may be null, which is refused and so left alone.
    unsafe {
        drop(Qp::take_back(replace(&raw mut (*id).qp, null_mut())));
        for cq in [&raw mut (*id).send_cq, &raw mut (*id).recv_cq] {
            drop(Cq::take_back(replace(cq, null_mut())));
        }
        for channel in [&raw mut (*id).send_cq_channel, &raw mut (*id).recv_cq_channel] {
            drop(Channel::take_back(replace(channel, null_mut())));
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp(
    id: *mut abi::CmId,
    pd: *mut abi::Pd,
    attributes: &mut abi::QpInitAttr,
) -> c_int {
    or_minus_one("rdma_create_qp", || unsafe { create(id, pd, attributes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut abi::CmId,
    attributes: *mut abi::QpInitAttrEx,
) -> c_int {
    or_minus_one("rdma_create_qp_ex", || unsafe {
        let pd = match (*attributes).comp_mask {
            0 => null_mut(),
            abi::IBV_QP_INIT_ATTR_PD => (*attributes).pd,
            _ => return Err(Failure::unsupported("an extended attribute other than the PD")),
        };
        create(id, pd, &mut *attributes.cast())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_qp(id: *mut abi::CmId) {
    or_minus_one("rdma_destroy_qp", || unsafe { destroy(id) });
}
