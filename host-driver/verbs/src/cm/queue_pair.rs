//! The queue pair of an ID, and the completion queues that it gets if the program brings none.

use std::ffi::c_int;
use std::ptr::{null_mut, replace};
use std::sync::Arc;

use ferronic::{QpChange, QpState};

use super::connect::Phase;
use super::{Id, State, with_id};
use crate::abi;
use crate::call::{Result, or_minus_one, require};
use crate::notifier::Channel;
use crate::verbs::{Cq, Pd, Qp};

impl Id {
    /// Lets a new QP take receives. One for datagrams has no peer to wait for, and can send too.
    fn start_qp(&mut self, qp: &Arc<Qp>) -> Result<()> {
        if self.is_datagram {
            qp.pair.modify(&QpChange::to(QpState::Init).qkey(abi::RDMA_UDP_QKEY))?;
            qp.pair.ready_for_datagrams(self.card()?.context.port.mtu)?;
        } else {
            qp.pair.init()?;
        }
        self.qp = Arc::downgrade(qp);
        qp.show(qp.pair.attributes().state);
        Ok(())
    }

    /// Its QP, unless the program has destroyed that or taken it off the ID.
    fn own_qp(&self) -> Option<Arc<Qp>> {
        self.qp.upgrade().filter(|qp| qp.public() == unsafe { (*self.public()).qp })
    }

    /// Flushes its QP's work. Like `show_qp`, it is for the program's threads, which own that QP.
    pub(super) fn stop_qp(&self) -> Result<()> {
        match self.own_qp().map(|qp| qp.pair.fail()) {
            // The card refuses that if the program has reset the QP, which then has no work.
            None | Some(Ok(()) | Err(ferronic::Error::Refused { .. })) => self.show_qp(),
            Some(Err(error)) => return Err(error.into()),
        }
        Ok(())
    }

    /// Brings the `state` field of its QP up to the last transition.
    pub(super) fn show_qp(&self) {
        self.own_qp().inspect(|qp| qp.show(qp.pair.attributes().state));
    }
}

fn or_else<T>(given: *mut T, otherwise: *mut T) -> *mut T {
    if given.is_null() { otherwise } else { given }
}

pub unsafe fn create(
    id: *mut abi::CmId,
    pd: *mut abi::Pd,
    attributes: &mut abi::QpInitAttr,
) -> Result<()> {
    let context = with_id(id, |id| id.card())?.context;
    require(unsafe { (*id).qp }.is_null(), "the ID has a QP already")?;
    let problem = "RDMA_PS_TCP needs IBV_QPT_RC, and RDMA_PS_UDP needs IBV_QPT_UD";
    require(attributes.qp_type == unsafe { (*id).qp_type }, problem)?;
    let pd = unsafe { Pd::hold(or_else(pd, (*id).pd)) }?;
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
    // What the program has put in the ID stands in for what it leaves out here.
    let own = unsafe { *id };
    complete.srq = or_else(complete.srq, own.srq.cast());
    complete.send_cq = or_else(complete.send_cq, own.send_cq);
    complete.recv_cq = or_else(complete.recv_cq, own.recv_cq);
    let sends = supply(&mut complete.send_cq, attributes.cap.max_send_wr)?;
    let receives = supply(&mut complete.recv_cq, attributes.cap.max_recv_wr)?;
    let qp = unsafe { Qp::create(pd, &mut complete) }?;
    with_id(id, |id| id.start_qp(&qp))?;
    *attributes = complete;

    unsafe {
        if let Some((channel, cq)) = sends {
            ((*id).send_cq_channel, (*id).send_cq) = (channel.hand_out(), cq.hand_out());
        }
        if let Some((channel, cq)) = receives {
            ((*id).recv_cq_channel, (*id).recv_cq) = (channel.hand_out(), cq.hand_out());
        }
        ((*id).pd, (*id).qp) = (qp.pd.public(), qp.hand_out());
    }
    Ok(())
}

/// Empties two fields of an ID. A program may have put one object in both, as rsocket does.
unsafe fn take_distinct<T>(fields: [*mut *mut T; 2]) -> [*mut T; 2] {
    let [first, second] = fields.map(|field| unsafe { replace(field, null_mut()) });
    [first, if second == first { null_mut() } else { second }]
}

pub unsafe fn destroy(id: *mut abi::CmId) -> Result<()> {
    with_id(id, |id| {
        if let State::Connected(_, Phase::Connecting(qp)) = &mut id.state {
            *qp = None;
        }
        Ok(())
    })?;
    // Each of these may be null, which is refused and so left alone.
    unsafe {
        drop(Qp::take_back(replace(&raw mut (*id).qp, null_mut())));
        for cq in take_distinct([&raw mut (*id).send_cq, &raw mut (*id).recv_cq]) {
            drop(Cq::take_back_unused(cq));
        }
        for channel in
            take_distinct([&raw mut (*id).send_cq_channel, &raw mut (*id).recv_cq_channel])
        {
            drop(Channel::take_back_unused(channel));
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
        Qp::create_extended(attributes, |pd, plain| create(id, pd, plain).map(|()| (*id).qp))
            .map(drop)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_qp(id: *mut abi::CmId) {
    or_minus_one("rdma_destroy_qp", || unsafe { destroy(id) });
}
