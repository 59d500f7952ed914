//! The `ibv_wr_*` interface, in which a program builds a batch of requests call by call.
//!
//! Only `ibv_wr_complete` can fail. So the first mistake is kept until then, and then nothing is posted, as
//! ibv_wr_post(3) says.

use std::ffi::{c_int, c_void};
use std::slice;

use super::Qp;
use super::address::Ah;
use super::request::{self, Data, Request};
use super::window::Bind;
use crate::abi::{self, *};
use crate::call::{Failure, Result, or_errno};
use crate::lock;

/// What has been built since `ibv_wr_start`.
#[derive(Default)]
pub struct Batch {
    requests: Vec<Request>,
    mistake: Option<Failure>,
}

/// The operations that `ibv_create_qp_ex` may ask for on each type of QP.
pub const UD_OPERATIONS: u64 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
pub const UC_OPERATIONS: u64 = UD_OPERATIONS
    | IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
    | IBV_QP_EX_WITH_BIND_MW
    | IBV_QP_EX_WITH_LOCAL_INV;
pub const RC_OPERATIONS: u64 = UC_OPERATIONS
    | IBV_QP_EX_WITH_SEND_WITH_INV
    | IBV_QP_EX_WITH_ATOMIC_WRITE
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

/// A QP with the functions that the header's inline ones call.
pub fn extend(qp_base: abi::Qp) -> QpEx {
    QpEx {
        qp_base,
        wr_start: start as Slot,
        wr_complete: complete as Slot,
        wr_abort: abort as Slot,
        wr_send: send as Slot,
        wr_send_imm: send_imm as Slot,
        wr_send_inv: send_inv as Slot,
        wr_rdma_read: read as Slot,
        wr_rdma_write: write as Slot,
        wr_rdma_write_imm: write_imm as Slot,
        wr_atomic_cmp_swp: compare_swap as Slot,
        wr_atomic_fetch_add: fetch_add as Slot,
        wr_atomic_write: atomic_write as Slot,
        wr_set_ud_addr: set_ud_addr as Slot,
        wr_set_sge: set_sge as Slot,
        wr_set_sge_list: set_sge_list as Slot,
        wr_set_inline_data: set_inline_data as Slot,
        wr_set_inline_data_list: set_inline_data_list as Slot,
        wr_bind_mw: bind_mw as Slot,
        wr_local_inv: local_inv as Slot,
        wr_send_tso: refuse as Slot,
        wr_set_xrc_srqn: refuse as Slot,
        ..Default::default()
    }
}

/// The program sets `wr_id` and `wr_flags` in the QP itself, so one thread builds at a time.
unsafe extern "C" fn start(qp: *mut QpEx) {
    if !unsafe { Qp::is_inherited(qp.cast()) } {
        unsafe { libc::pthread_mutex_lock(&raw mut (*qp).qp_base.mutex) };
    }
}

unsafe extern "C" fn complete(qp: *mut QpEx) -> c_int {
    let errno = or_errno("ibv_wr_complete", || {
        let qp = unsafe { Qp::enter(qp.cast()) }?;
        let mut batch = lock(&qp.batch);
        let mistake = batch.mistake.take();
        let posted = mistake.map_or_else(|| request::post_all(&qp, &batch.requests), Err);
        batch.requests.clear();
        posted
    });
    unsafe { libc::pthread_mutex_unlock(&raw mut (*qp).qp_base.mutex) };
    errno
}

unsafe extern "C" fn abort(qp: *mut QpEx) {
    unsafe {
        with_batch(qp, |batch| *batch = Batch::default());
        libc::pthread_mutex_unlock(&raw mut (*qp).qp_base.mutex);
    }
}

/// Does nothing where `ibv_wr_complete` will fail anyway.
unsafe fn with_batch(qp: *mut QpEx, change: impl FnOnce(&mut Batch)) {
    if let Ok(qp) = unsafe { Qp::enter(qp.cast()) } {
        change(&mut lock(&qp.batch));
    }
}

/// Changes the batch, unless it has a mistake already.
unsafe fn build(qp: *mut QpEx, step: impl FnOnce(&mut Vec<Request>) -> Result<()>) {
    let change = |batch: &mut Batch| {
        if batch.mistake.is_none() {
            batch.mistake = step(&mut batch.requests).err();
        }
    };
    unsafe { with_batch(qp, change) }
}

unsafe fn begin(qp: *mut QpEx, opcode: u32, fields: Request) {
    let (id, flags) = unsafe { ((*qp).wr_id, (*qp).wr_flags) };
    let add = |requests: &mut Vec<Request>| {
        requests.push(Request { id, flags, opcode, ..fields });
        Ok(())
    };
    unsafe { build(qp, add) }
}

/// Changes the request that was begun last.
unsafe fn set(qp: *mut QpEx, change: impl FnOnce(&mut Request) -> Result<()>) {
    let early = || Failure::invalid("an ibv_wr_set call came before its operation");
    unsafe { build(qp, |requests| change(requests.last_mut().ok_or_else(early)?)) }
}

fn remote(rkey: u32, remote_address: u64) -> Request {
    Request { rkey, remote_address, ..Request::default() }
}

unsafe extern "C" fn send(qp: *mut QpEx) {
    unsafe { begin(qp, IBV_WR_SEND, Request::default()) }
}

unsafe extern "C" fn send_imm(qp: *mut QpEx, immediate: u32) {
    unsafe { begin(qp, IBV_WR_SEND_WITH_IMM, Request { immediate, ..Request::default() }) }
}

unsafe extern "C" fn send_inv(qp: *mut QpEx, rkey: u32) {
    unsafe { begin(qp, IBV_WR_SEND_WITH_INV, Request { immediate: rkey, ..Request::default() }) }
}

unsafe extern "C" fn read(qp: *mut QpEx, rkey: u32, address: u64) {
    unsafe { begin(qp, IBV_WR_RDMA_READ, remote(rkey, address)) }
}

unsafe extern "C" fn write(qp: *mut QpEx, rkey: u32, address: u64) {
    unsafe { begin(qp, IBV_WR_RDMA_WRITE, remote(rkey, address)) }
}

unsafe extern "C" fn write_imm(qp: *mut QpEx, rkey: u32, address: u64, immediate: u32) {
    unsafe { begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, Request { immediate, ..remote(rkey, address) }) }
}

unsafe extern "C" fn compare_swap(qp: *mut QpEx, rkey: u32, address: u64, compare: u64, swap: u64) {
    let fields = Request { compare_or_add: compare, swap, ..remote(rkey, address) };
    unsafe { begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP, fields) }
}

unsafe extern "C" fn fetch_add(qp: *mut QpEx, rkey: u32, address: u64, add: u64) {
    let fields = Request { compare_or_add: add, ..remote(rkey, address) };
    unsafe { begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, fields) }
}

unsafe extern "C" fn atomic_write(qp: *mut QpEx, rkey: u32, address: u64, word: *mut c_void) {
    unsafe {
        begin(qp, IBV_WR_ATOMIC_WRITE, remote(rkey, address));
        set_inline_data(qp, word, size_of::<u64>());
    }
}

unsafe extern "C" fn bind_mw(qp: *mut QpEx, mw: *mut Mw, rkey: u32, info: &MwBindInfo) {
    unsafe {
        begin(qp, IBV_WR_BIND_MW, Request::default());
        set(qp, |request| Bind::new(mw, rkey, info).map(|bind| request.data = Data::Bind(bind)));
    }
}

unsafe extern "C" fn local_inv(qp: *mut QpEx, rkey: u32) {
    unsafe { begin(qp, IBV_WR_LOCAL_INV, Request { immediate: rkey, ..Request::default() }) }
}

/// It ignores its other arguments, as those in `unsupported` do.
unsafe extern "C" fn refuse(qp: *mut QpEx) {
    unsafe { build(qp, |_| Err(Failure::unsupported("one of the batch's operations"))) }
}

unsafe extern "C" fn set_ud_addr(qp: *mut QpEx, ah: *mut abi::Ah, qpn: u32, qkey: u32) {
    unsafe {
        set(qp, |request| {
            Ah::borrow(ah).map(|ah| request.destination = Some((ah.route, qpn, qkey)))
        })
    }
}

unsafe extern "C" fn set_sge(qp: *mut QpEx, lkey: u32, addr: u64, length: u32) {
    unsafe { set_sge_list(qp, 1, &Sge { addr, length, lkey }) }
}

unsafe extern "C" fn set_sge_list(qp: *mut QpEx, count: usize, list: *const Sge) {
    let entries = unsafe { request::entries(list, count.try_into().unwrap_or(c_int::MAX)) };
    unsafe { set(qp, |request| entries.map(|entries| request.data = Data::registered(entries))) }
}

unsafe extern "C" fn set_inline_data(qp: *mut QpEx, addr: *mut c_void, length: usize) {
    unsafe { set_inline_data_list(qp, 1, &DataBuf { addr, length }) }
}

unsafe extern "C" fn set_inline_data_list(qp: *mut QpEx, count: usize, list: *const DataBuf) {
    let buffers = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(list, count) } };
    let pieces = buffers.iter().map(|buffer| (buffer.addr.expose_provenance(), buffer.length));
    unsafe { set(qp, |request| Data::inline(pieces).map(|data| request.data = data)) }
}
