//! Protection domains, memory regions and windows, completion queues, queue pairs and shared receive queues.
//!
//! Every handle is a cheap clone, and each object keeps alive what it depends on. Work that is
//! posted keeps its regions registered until its completion has been polled, or its queue pair has
//! been reset or destroyed. So things may be dropped in any order.

mod attributes;
mod binding;
mod completion;
mod completion_queue;
mod completion_ring;
mod fast_region;
mod lent_region;
mod options;
mod payload;
mod protection_domain;
mod queue_pair;
mod receive_ring;
mod region;
mod registration;
mod request;
mod shared_receives;
mod srq;
mod window;
mod work_rings;

pub use self::attributes::{QpAttributes, QpChange};
pub use self::completion_queue::CompletionQueue;
pub(crate) use self::completion_ring::CompletionRing;
pub use self::fast_region::FastRegion;
pub use self::lent_region::LentRegion;
pub(crate) use self::options::time_of_code;
pub use self::options::{ConnectOptions, FRAME_BYTES, Mtu, QpOptions};
pub use self::payload::Payload;
pub use self::protection_domain::ProtectionDomain;
pub use self::queue_pair::{QpCapacities, QpStatus, QueuePair};
pub use self::region::{MemoryRegion, RemoteBuffer, Slice};
pub use self::request::{ReceiveRequest, SendRequest};
pub use self::srq::{SharedReceiveQueue, SrqOptions};
pub use self::window::{MemoryWindow, WindowType};
pub(crate) use self::work_rings::WorkRings;

use ferronic_bindings::host::limits::{
    MAX_INLINE, MAX_QUEUE_LOG, MAX_SGES, NARROW_INLINE, NARROW_SGES,
};

use crate::{Error, Result};

/// The size, as a power of two, of a ring with room for `entries` WQEs.
fn ring_log(entries: usize) -> Result<u8> {
    log_of(entries, MAX_QUEUE_LOG, "entries in one queue")
}

fn log_of(entries: usize, most_log: u32, what: &'static str) -> Result<u8> {
    if entries > 1 << most_log {
        return Err(Error::limit(what, 1 << most_log));
    }
    Ok(entries.next_power_of_two().ilog2() as u8)
}

/// Whether requests of these sizes need a wide queue.
fn is_wide(slices: usize, inline_bytes: usize) -> Result<bool> {
    if slices > MAX_SGES as usize {
        return Err(Error::limit("slices in one work request", MAX_SGES));
    }
    if inline_bytes > MAX_INLINE as usize {
        return Err(Error::limit("inline bytes in one work request", MAX_INLINE));
    }
    Ok(slices > NARROW_SGES as usize || inline_bytes > NARROW_INLINE as usize)
}
