//! Taking completions: several at a time with `ibv_poll_cq`, or one by one from an extended CQ.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::Duration;

use ferronic::{Completion, Key, WcStatus};

use super::{Cq, query};
use crate::abi::{self, CqEx, Slot};
use crate::call::{self, Failure, Result, or_errno, require};

/// A program that spins on a simulated card takes the processor from the simulator. So after this
/// many empty polls in a row, its thread pauses.
const SPINS: u32 = 64;
const PAUSE: Duration = Duration::from_micros(200);

/// InfiniBand's service level has no use in RoCE, so NICs give a datagram's kind of header there. This one
/// is RoCEv2 over IPv4, and UCX goes by it to find the addresses.
const IPV4_HEADER: u8 = 2;

/// What a program's pointer to any CQ points at.
#[repr(C)]
pub struct ExtendedCq {
    public: CqEx,
    /// What `ibv_start_poll` or `ibv_next_poll` found last.
    current: abi::Wc,
    timestamp: Option<Duration>,
}

thread_local!(static EMPTY_POLLS: Cell<u32> = const { Cell::new(0) });

/// Gives up to `room` completions to `take`, each with its place, and returns how many.
unsafe fn poll(
    cq: *mut abi::Cq,
    room: usize,
    mut take: impl FnMut(usize, &Completion),
) -> Result<usize> {
    let cq = unsafe { Cq::enter(cq) }?;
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
        take(place, &completion);
    }
    let _ = SPARE_BATCH.try_with(|spare| spare.set(batch));
    if cq.context.port.is_simulated() {
        EMPTY_POLLS.set(if count == 0 { EMPTY_POLLS.get() + 1 } else { 0 });
    }
    Ok(count)
}

/// The caller must have let go of the CQ, which another thread may want.
fn give_way() {
    if EMPTY_POLLS.get() >= SPINS {
        EMPTY_POLLS.set(0);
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
        imm_data: completion
            .invalidated
            .map_or(completion.immediate.unwrap_or(0).to_be(), Key::get),
        qp_num: completion.qpn.get(),
        src_qp: completion.source.map_or(0, |(_, qpn)| qpn.get()),
        wc_flags: flag(abi::IBV_WC_GRH, completion.source.is_some())
            | flag(abi::IBV_WC_WITH_IMM, completion.immediate.is_some())
            | flag(abi::IBV_WC_WITH_INV, completion.invalidated.is_some()),
        sl: completion.source.map_or(0, |_| IPV4_HEADER),
        ..Default::default()
    }
}

pub unsafe extern "C" fn poll_cq(cq: *mut abi::Cq, room: c_int, out: *mut abi::Wc) -> c_int {
    let outcome = call::run("ibv_poll_cq", || {
        let write = |place, done: &Completion| unsafe { out.add(place).write(translate(done)) };
        unsafe { poll(cq, room.max(0) as usize, write) }.inspect(|_| give_way())
    });
    outcome.map_or_else(|errno| -errno, |count| count as c_int)
}

/// A CQ with the functions that the header's inline ones call. Those for fields that a program cannot ask
/// for stay empty.
pub fn extend(cq: abi::Cq) -> ExtendedCq {
    macro_rules! reader {
        ($field:ident) => {{
            unsafe extern "C" fn read(cq: *mut ExtendedCq) -> u32 {
                unsafe { (*cq).current.$field.into() }
            }
            read as Slot
        }};
    }
    let public = CqEx {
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
        read_slid: reader!(slid),
        read_sl: reader!(sl),
        read_dlid_path_bits: reader!(dlid_path_bits),
        read_completion_ts: read_timestamp as Slot,
        ..Default::default()
    };
    ExtendedCq { public, current: abi::Wc::default(), timestamp: None }
}

unsafe extern "C" fn read_timestamp(cq: *mut ExtendedCq) -> u64 {
    unsafe { (*cq).timestamp }.map_or(0, query::cycles)
}

/// The current completion is the CQ's own, so one thread polls at a time. A start that fails has no end.
unsafe extern "C" fn start_poll(cq: *mut ExtendedCq, comp_mask: Option<&u32>) -> c_int {
    or_errno("ibv_start_poll", || unsafe {
        require(comp_mask.is_none_or(|&mask| mask == 0), "it takes no attributes")?;
        libc::pthread_mutex_lock(&raw mut (*cq).public._start.mutex);
        advance(cq).inspect_err(|_| {
            end_poll(cq);
            give_way();
        })
    })
}

unsafe extern "C" fn next_poll(cq: *mut ExtendedCq) -> c_int {
    or_errno("ibv_next_poll", || unsafe { advance(cq) })
}

unsafe extern "C" fn end_poll(cq: *mut ExtendedCq) {
    unsafe { libc::pthread_mutex_unlock(&raw mut (*cq).public._start.mutex) };
}

unsafe fn advance(cq: *mut ExtendedCq) -> Result<()> {
    let make_current = |_, completion: &Completion| unsafe {
        let wc = translate(completion);
        (*cq).timestamp = completion.timestamp;
        ((*cq).public.wr_id, (*cq).public.status, (*cq).current) = (wc.wr_id, wc.status, wc);
    };
    match unsafe { poll(cq.cast(), 1, make_current) }? {
        0 => Err(Failure::quiet(libc::ENOENT)),
        _ => Ok(()),
    }
}
