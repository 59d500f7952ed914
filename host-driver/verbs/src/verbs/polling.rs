//! Taking completions: several at a time with `ibv_poll_cq`, or one by one from an extended CQ.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::Duration;

use ferronic::{Completion, WcStatus};

use super::Cq;
use crate::abi::{self, CqEx, Slot};
use crate::call::{self, Failure, Result, or_errno, require};
use crate::lock;

/// A program that spins on a simulated card takes the processor from the simulator. So after this
/// many empty polls in a row, its thread pauses.
const SPINS: u32 = 64;
const PAUSE: Duration = Duration::from_micros(200);

/// Gives up to `room` completions to `take`, each with its place, and returns how many.
fn poll(cq: &Cq, room: usize, mut take: impl FnMut(usize, abi::Wc)) -> Result<usize> {
    thread_local!(static SPARE_BATCH: Cell<Vec<Completion>> = const { Cell::new(Vec::new()) });
    // A thread that is ending has no spare batch left.
    let mut batch = SPARE_BATCH.try_with(Cell::take).unwrap_or_default();
    let polled = cq.queue.poll_batch(&mut batch, room);
    let count = batch.len();
    if count == 0 {
        polled?;
    }
    for (place, completion) in batch.drain(..).enumerate() {
        // Its event is owed even though the port's thread will find the queue empty.
        if let Some(notifier) = &cq.notifier {
            notifier.fire_if(|solicited_only| completion.is_solicited() || !solicited_only);
        }
        take(place, translate(&completion));
    }
    let _ = SPARE_BATCH.try_with(|spare| spare.set(batch));
    if cq.context.port.is_simulated() {
        give_way(count == 0);
    }
    Ok(count)
}

fn give_way(was_empty: bool) {
    thread_local!(static EMPTY_POLLS: Cell<u32> = const { Cell::new(0) });
    EMPTY_POLLS.set(if was_empty { EMPTY_POLLS.get() % SPINS + 1 } else { 0 });
    if EMPTY_POLLS.get() == SPINS {
        std::thread::sleep(PAUSE);
    }
}

fn translate(completion: &Completion) -> abi::Wc {
    if !matches!(completion.status, WcStatus::Success | WcStatus::WrFlushErr) {
        log::warn!("{completion}");
    }
    let flag = |flag, is_set| if is_set { flag } else { 0 };
    abi::Wc {
        wr_id: completion.id,
        status: completion.status as u32,
        opcode: completion.opcode as u32,
        vendor_err: completion.fault.map_or(0, |fault| fault as u32),
        byte_len: completion.length as u32,
        imm_data: completion.immediate.unwrap_or(0).to_be(),
        qp_num: completion.qpn.get(),
        src_qp: completion.source.map_or(0, |(_, qpn)| qpn.get()),
        wc_flags: flag(abi::IBV_WC_GRH, completion.source.is_some())
            | flag(abi::IBV_WC_WITH_IMM, completion.immediate.is_some()),
        ..Default::default()
    }
}

pub unsafe extern "C" fn poll_cq(cq: *mut abi::Cq, room: c_int, out: *mut abi::Wc) -> c_int {
    let outcome = call::run("ibv_poll_cq", || {
        let write = |place, wc| unsafe { out.add(place).write(wc) };
        poll(&*unsafe { Cq::hold(cq) }?, room.max(0) as usize, write)
    });
    outcome.map_or_else(|errno| -errno, |count| count as c_int)
}

/// A CQ with the functions that the header's inline ones call. Those for fields that a program cannot ask
/// for stay empty.
pub fn extend(cq: abi::Cq) -> CqEx {
    macro_rules! reader {
        ($field:ident) => {{
            unsafe extern "C" fn read(cq: *mut CqEx) -> u32 {
                unsafe { Cq::hold(cq.cast()) }.map_or(0, |cq| lock(&cq.current).$field)
            }
            read as Slot
        }};
    }
    /// RoCE has no LIDs and no service levels.
    extern "C" fn zero() -> u32 {
        0
    }
    CqEx {
        _start: cq,
        start_poll: start_poll as Slot,
        next_poll: next_poll as Slot,
        end_poll: end_poll as Slot,
        read_opcode: reader!(opcode),
        read_vendor_err: reader!(vendor_err),
        read_byte_len: reader!(byte_len),
        read_imm_data: reader!(imm_data),
        read_qp_num: reader!(qp_num),
        read_src_qp: reader!(src_qp),
        read_wc_flags: reader!(wc_flags),
        read_slid: zero as Slot,
        read_sl: zero as Slot,
        read_dlid_path_bits: zero as Slot,
        ..Default::default()
    }
}

/// The current completion is the CQ's own, so one thread polls at a time. A start that fails has no end.
unsafe extern "C" fn start_poll(cq: *mut CqEx, comp_mask: Option<&u32>) -> c_int {
    unsafe { libc::pthread_mutex_lock(&raw mut (*cq)._start.mutex) };
    let errno = or_errno("ibv_start_poll", || {
        require(comp_mask.is_none_or(|&mask| mask == 0), "it takes no attributes")?;
        unsafe { advance(cq) }
    });
    if errno != 0 {
        unsafe { end_poll(cq) };
    }
    errno
}

unsafe extern "C" fn next_poll(cq: *mut CqEx) -> c_int {
    or_errno("ibv_next_poll", || unsafe { advance(cq) })
}

unsafe extern "C" fn end_poll(cq: *mut CqEx) {
    unsafe { libc::pthread_mutex_unlock(&raw mut (*cq)._start.mutex) };
}

unsafe fn advance(pointer: *mut CqEx) -> Result<()> {
    let cq = unsafe { Cq::hold(pointer.cast()) }?;
    let make_current = |_, wc: abi::Wc| {
        unsafe { ((*pointer).wr_id, (*pointer).status) = (wc.wr_id, wc.status) };
        *lock(&cq.current) = wc;
    };
    if poll(&cq, 1, make_current)? == 0 { Err(Failure::quiet(libc::ENOENT)) } else { Ok(()) }
}
