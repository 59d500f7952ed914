//! The functions of libibverbs and librdmacm that need no device: names, rates, and a few that concern the kernel.
//!
//! Scripts match the names, so a test compares each answer with that of the installed rdma-core.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use crate::call::{Failure, run};

/// Each function names the values from the first one up.
macro_rules! names {
    ($($function:ident from $first:literal, else $other:literal: $names:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function(value: u32) -> *const c_char {
            let index = value.wrapping_sub($first) as usize;
            $names.get(index).unwrap_or(&$other).as_ptr()
        }
    )*};
}

names! {
    ibv_node_type_str from 1, else c"unknown": [
        c"InfiniBand channel adapter", c"InfiniBand switch", c"InfiniBand router", c"iWARP NIC", c"usNIC",
        c"usNIC UDP", c"unspecified",
    ];
    ibv_port_state_str from 0, else c"unknown": [
        c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer",
    ];
    ibv_event_type_str from 0, else c"unknown": [
        c"CQ error", c"local work queue catastrophic error", c"invalid request local work queue error",
        c"local access violation work queue error", c"communication established", c"send queue drained",
        c"path migrated", c"path migration request error", c"local catastrophic error", c"port active",
        c"port error", c"LID change", c"P_Key change", c"SM change", c"SRQ catastrophic error",
        c"SRQ limit reached", c"last WQE reached", c"client reregistration", c"GID table change", c"WQ fatal",
    ];
    ibv_wc_status_str from 0, else c"unknown": [
        c"success", c"local length error", c"local QP operation error", c"local EE context operation error",
        c"local protection error", c"Work Request Flushed Error", c"memory management operation error",
        c"bad response error", c"local access error", c"remote invalid request error", c"remote access error",
        c"remote operation error", c"transport retry counter exceeded", c"RNR retry counter exceeded",
        c"local RDD violation error", c"remote invalid RD request", c"aborted error",
        c"invalid EE context number", c"invalid EE context state", c"fatal error", c"response timeout error",
        c"general error", c"TM error", c"TM software rendezvous",
    ];
    rdma_event_str from 0, else c"UNKNOWN EVENT": [
        c"RDMA_CM_EVENT_ADDR_RESOLVED", c"RDMA_CM_EVENT_ADDR_ERROR", c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        c"RDMA_CM_EVENT_ROUTE_ERROR", c"RDMA_CM_EVENT_CONNECT_REQUEST", c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        c"RDMA_CM_EVENT_CONNECT_ERROR", c"RDMA_CM_EVENT_UNREACHABLE", c"RDMA_CM_EVENT_REJECTED",
        c"RDMA_CM_EVENT_ESTABLISHED", c"RDMA_CM_EVENT_DISCONNECTED", c"RDMA_CM_EVENT_DEVICE_REMOVAL",
        c"RDMA_CM_EVENT_MULTICAST_JOIN", c"RDMA_CM_EVENT_MULTICAST_ERROR", c"RDMA_CM_EVENT_ADDR_CHANGE",
        c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
    ];
}

/// The values of `enum ibv_rate` in Mb/s, and as multiples of 2.5 Gb/s where rdma-core gives one.
const FIRST_RATE: c_int = 2;
const MEGABITS: [c_int; 23] = [
    2500, 10000, 30000, 5000, 20000, 40000, 60000, 80000, 120000, 14062, 56250, 112500, 168750,
    25781, 103125, 206250, 309375, 28125, 53125, 425000, 637500, 850000, 1275000,
];
const MULTIPLES: [c_int; 23] =
    [1, 4, 12, 2, 8, 16, 24, 32, 48, -1, -1, -1, -1, -1, -1, -1, -1, 11, 20, 160, 240, 320, 480];

macro_rules! rates {
    ($($table:ident: $from_rate:ident $to_rate:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $from_rate(rate: c_int) -> c_int {
            *$table.get(rate.wrapping_sub(FIRST_RATE) as usize).unwrap_or(&-1)
        }

        /// Zero is `IBV_RATE_MAX`.
        #[unsafe(no_mangle)]
        extern "C" fn $to_rate(value: c_int) -> c_int {
            let index = $table.iter().position(|&known| known == value && known > 0);
            index.map_or(0, |index| FIRST_RATE + index as c_int)
        }
    )*};
}

rates! {
    MEGABITS: ibv_rate_to_mbps mbps_to_ibv_rate;
    MULTIPLES: ibv_rate_to_mult mult_to_ibv_rate;
}

/// A key keeps its pages across a `fork` without any preparation.
#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dontfork_range() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dofork_range() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> c_int {
    const IBV_FORK_UNNEEDED: c_int = 2;
    IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Gives the text without its newline, and its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    file: *const c_char,
    out: *mut u8,
    room: usize,
) -> c_int {
    let outcome = run("ibv_read_sysfs_file", || unsafe {
        let path = [folder, file].map(|part| CStr::from_ptr(part).to_bytes()).join(&b'/');
        let read = std::fs::read(OsStr::from_bytes(&path));
        let text = read.map_err(|error| Failure::quiet(Failure::from(error).errno))?;
        let text = text.strip_suffix(b"\n").unwrap_or(&text);
        if text.len() >= room {
            return Err(Failure::quiet(libc::ENOSPC));
        }
        out.copy_from(text.as_ptr(), text.len());
        out.add(text.len()).write(0);
        Ok(text.len() as c_int)
    });
    outcome.unwrap_or(-1)
}

/// There are no rsockets, so every descriptor is an ordinary one.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rpoll(fds: Pointer, count: libc::nfds_t, timeout: c_int) -> c_int {
    unsafe { poll(fds, count, timeout) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rselect(
    count: c_int,
    readable: Pointer,
    writable: Pointer,
    exceptional: Pointer,
    timeout: Pointer,
) -> c_int {
    unsafe { select(count, readable, writable, exceptional, timeout) }
}

type Pointer = *mut std::ffi::c_void;

// Declared here because `pthread_cancel` unwinds out of them.
unsafe extern "C-unwind" {
    fn poll(fds: Pointer, count: libc::nfds_t, timeout: c_int) -> c_int;
    fn select(
        count: c_int,
        read: Pointer,
        write: Pointer,
        other: Pointer,
        timeout: Pointer,
    ) -> c_int;
}
