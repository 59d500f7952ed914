//! The ring of a raw host's completion queue.

use std::mem::offset_of;

use ferronic_bindings::host::command::{CreateCq, Opcode};
use ferronic_bindings::host::completion::{Cqe, StampedCqe};
use zerocopy::FromBytes;

use crate::{CQ_VECTOR, Grant, Host};

fn entry_bytes(has_timestamps: bool) -> usize {
    if has_timestamps { size_of::<StampedCqe>() } else { size_of::<Cqe>() }
}

/// Gives a CQ a new ring, with [`Opcode::CreateCq`] or [`Opcode::ResizeCq`].
pub fn give_ring(
    host: &Host,
    opcode: Opcode,
    cq: u32,
    entries_log: u8,
    has_timestamps: bool,
) -> CreateCq {
    let ring = CreateCq {
        iova: host.lend(entry_bytes(has_timestamps) << entries_log, Grant::Write),
        cq,
        entries_log: entries_log.into(),
        vector: CQ_VECTOR as u8,
        has_timestamps: has_timestamps.into(),
    };
    host.command(opcode, &ring);
    ring
}

/// The CQE that follows this many others, and its timestamp, if it is in memory.
pub fn entry(host: &Host, ring: &CreateCq, count: u32) -> Option<(Cqe, Option<u64>)> {
    let has_timestamps = ring.has_timestamps != 0;
    let (place, size) = (count % (1 << ring.entries_log), entry_bytes(has_timestamps));
    let bytes = host.memory.load(ring.iova + u64::from(place) * size as u64, size);
    let (_, cqe) = Cqe::read_from_suffix(&bytes).expect("an entry ends with a CQE");
    let time = u64::read_from_prefix(&bytes[offset_of!(StampedCqe, time)..]).expect("it fits").0;
    (cqe.sequence == count.wrapping_add(1)).then_some((cqe, has_timestamps.then_some(time)))
}
