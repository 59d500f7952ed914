//! Protection domains, memory regions, completion queues and queue pairs.
//!
//! Every handle is a cheap clone, and each object keeps alive what it depends on. Work that is
//! posted keeps its regions registered until its completion has been polled, or its queue pair has
//! been reset or destroyed. So things may be dropped in any order.

mod attributes;
mod completion;
mod completion_queue;
mod completion_ring;
mod lent_region;
mod options;
mod protection_domain;
mod queue_pair;
mod region;
mod request;
mod work_rings;

pub use self::attributes::{QpAttributes, QpChange};
pub use self::completion_queue::CompletionQueue;
pub(crate) use self::completion_ring::CompletionRing;
pub use self::lent_region::LentRegion;
pub(crate) use self::options::time_of_code;
pub use self::options::{ConnectOptions, FRAME_BYTES, Mtu, QpOptions};
pub use self::protection_domain::ProtectionDomain;
pub use self::queue_pair::{QpStatus, QueuePair};
pub use self::region::{FastRegion, MemoryRegion, RemoteBuffer, Slice};
pub use self::request::{Payload, ReceiveRequest, SendRequest};
pub(crate) use self::work_rings::WorkRings;

use ferronic_bindings::host::limits::MAX_QUEUE_LOG;

use crate::{Error, Result};

/// The size, as a power of two, of a ring with room for `entries`.
fn ring_log(entries: usize) -> Result<u8> {
    if entries > 1 << MAX_QUEUE_LOG {
        return Err(Error::limit("entries in one queue", 1 << MAX_QUEUE_LOG));
    }
    Ok(entries.next_power_of_two().ilog2() as u8)
}
