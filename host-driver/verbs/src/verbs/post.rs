//! Posting lists of requests. Programs leave the fields that a request does not use unset, so each is read
//! through the pointer, and only when it counts.

use std::ffi::c_int;
use std::iter;

use ferronic::ReceiveRequest;
use ferronic_bindings::host::limits::{MAX_QUEUE_LOG, MAX_SGES};

use super::address::Ah;
use super::request::{self, Data, Request};
use super::window::Bind;
use super::{Qp, Srq};
use crate::abi::{self, *};
use crate::call::{Failure, Result, or_errno};

pub unsafe extern "C" fn post_send(
    qp: *mut abi::Qp,
    first: *mut SendWr,
    failed: *mut *mut SendWr,
) -> c_int {
    or_errno("ibv_post_send", || unsafe {
        let qp = &*Qp::enter(qp)?;
        let all = |chain: Vec<*mut SendWr>| {
            let requests = chain.iter().map(|&wr| send(qp, wr));
            request::post_all(qp, &requests.collect::<Result<Vec<_>>>()?)
        };
        let one = |wr: *mut SendWr| Ok(qp.pair.post_sends(&[send(qp, wr)?.translate(qp)?])?);
        post_chain(first, |wr| (*wr).next, all, one).map_err(|(wr, failure)| {
            failed.write(wr);
            failure
        })
    })
}

pub unsafe extern "C" fn post_recv(
    qp: *mut abi::Qp,
    first: *mut RecvWr,
    failed: *mut *mut RecvWr,
) -> c_int {
    or_errno("ibv_post_recv", || unsafe {
        let qp = &*Qp::enter(qp)?;
        // With an SRQ, the driver's refusal names the cause.
        let most = if qp.pair.srq().is_some() { MAX_SGES } else { qp.capacity.max_recv_sge };
        post_receives(first, failed, most, |all| qp.pair.post_receives(all))
    })
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut abi::Srq,
    first: *mut RecvWr,
    failed: *mut *mut RecvWr,
) -> c_int {
    or_errno("ibv_post_srq_recv", || unsafe {
        let queue = &Srq::enter(srq)?.queue;
        post_receives(first, failed, queue.slices() as u32, |all| queue.post_receives(all))
    })
}

/// Posts a chain of receives, each of `most` entries at most.
unsafe fn post_receives(
    first: *mut RecvWr,
    failed: *mut *mut RecvWr,
    most: u32,
    post: impl Fn(&[ReceiveRequest]) -> ferronic::Result<()>,
) -> Result<()> {
    let all = |chain: Vec<*mut RecvWr>| {
        let requests = chain.iter().map(|&wr| unsafe { receive(&*wr, most) });
        Ok(post(&requests.collect::<Result<Vec<_>>>()?)?)
    };
    let one = |wr: *mut RecvWr| Ok(post(&[unsafe { receive(&*wr, most) }?])?);
    post_chain(first, |wr| unsafe { (*wr).next }, all, one).map_err(|(wr, failure)| {
        unsafe { failed.write(wr) };
        failure
    })
}

/// Posts a chain of requests with one doorbell. That takes all or none, but libibverbs posts those
/// before the first that fails, so a chain that is refused goes again one by one.
fn post_chain<Wr>(
    first: *mut Wr,
    next: impl Fn(*mut Wr) -> *mut Wr,
    all: impl FnOnce(Vec<*mut Wr>) -> Result<()>,
    one: impl Fn(*mut Wr) -> Result<()>,
) -> std::result::Result<(), (*mut Wr, Failure)> {
    let present = |wr: *mut Wr| (!wr.is_null()).then_some(wr);
    let chain = || iter::successors(present(first), |&wr| present(next(wr)));
    // A chain that no queue could hold may even be a circle.
    let batch = || chain().take((1 << MAX_QUEUE_LOG) + 1).collect();
    if chain().nth(1).is_some() && all(batch()).is_ok() {
        return Ok(());
    }
    chain().try_for_each(|wr| one(wr).map_err(|failure| (wr, failure)))
}

#[inline(always)]
unsafe fn receive(request: &RecvWr, most: u32) -> Result<ReceiveRequest<'static>> {
    let entries = unsafe { request::entries(request.sg_list, request.num_sge) }?;
    Ok(ReceiveRequest::new(request.wr_id, request::payload(entries, most)?))
}

#[inline(always)]
unsafe fn data(wr: *const SendWr, opcode: u32, flags: u32) -> Result<Data> {
    if opcode == IBV_WR_BIND_MW {
        let wr = wr.cast::<BindWr>();
        return unsafe { Bind::new((*wr).mw, (*wr).rkey, &(*wr).bind_info) }.map(Data::Bind);
    }
    if opcode == IBV_WR_LOCAL_INV {
        return Ok(Data::default());
    }
    let entries = unsafe { request::entries((*wr).sg_list, (*wr).num_sge) }?;
    if flags & IBV_SEND_INLINE == 0 || Request::fetches(opcode) {
        return Ok(Data::registered(entries));
    }
    let pieces = entries.iter().map(|entry| (entry.addr as usize, entry.length as usize));
    unsafe { Data::inline(pieces) }
}

#[inline(always)]
unsafe fn send(qp: &Qp, wr: *const SendWr) -> Result<Request> {
    let (id, opcode, flags) = unsafe { ((*wr).wr_id, (*wr).opcode, (*wr).send_flags) };
    let data = unsafe { data(wr, opcode, flags) }?;
    let mut request = Request { id, opcode, flags, data, ..Request::default() };
    if matches!(
        opcode,
        IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM | IBV_WR_SEND_WITH_INV | IBV_WR_LOCAL_INV
    ) {
        request.immediate = unsafe { (*wr).imm_data };
    }
    let (rdma, atomic, datagram) =
        (wr.cast::<RdmaWr>(), wr.cast::<AtomicWr>(), wr.cast::<DatagramWr>());
    match opcode {
        IBV_WR_SEND | IBV_WR_SEND_WITH_IMM if qp.qp_type == IBV_QPT_UD => unsafe {
            let route = Ah::borrow((*datagram).ah)?.route;
            request.destination = Some((route, (*datagram).remote_qpn, (*datagram).remote_qkey));
        },
        IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM | IBV_WR_RDMA_READ | IBV_WR_ATOMIC_WRITE => unsafe {
            (request.remote_address, request.rkey) = ((*rdma).remote_addr, (*rdma).rkey);
        },
        IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => unsafe {
            (request.remote_address, request.rkey) = ((*atomic).remote_addr, (*atomic).rkey);
            request.compare_or_add = (*atomic).compare_add;
            if opcode == IBV_WR_ATOMIC_CMP_AND_SWP {
                request.swap = (*atomic).swap;
            }
        },
        _ => {}
    }
    Ok(request)
}
