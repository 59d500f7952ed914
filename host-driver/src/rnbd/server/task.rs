//! A block request once it has been checked, and what it does to a disk.

use std::io;
use std::ops::Range;

use ferronic_bindings::wire::rnbd::{FUA, Io, NOUNMAP, Operation, PREFLUSH};

use super::refuse;
use crate::rnbd::storage::{Geometry, Storage};
use crate::rnbd::{OpenMode, SECTOR};
use crate::rtrs::{Buffer, Direction, Incoming};

/// The longest range to discard or zero: 64 MiB. It bounds the dirty data of one request, should the
/// zeros have to be written.
pub const MAX_RANGE_SECTORS: u32 = 1 << 17;

pub struct Task {
    pub action: Action,
    /// The bytes of the request that lie before the end of the disk.
    pub range: Range<u64>,
    pub syncs_before: bool,
    pub syncs_after: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// A flush is only its sync.
    Nothing,
    Read,
    Write,
    Zero {
        keep_space: bool,
    },
    Discard,
    Record {
        record: Vec<u8>,
        is_durable: bool,
    },
    SyncRecord,
}

impl Task {
    pub const FLUSH: Self =
        Self { action: Action::Nothing, range: 0..0, syncs_before: true, syncs_after: false };

    pub const SYNC_RECORD: Self =
        Self { action: Action::SyncRecord, range: 0..0, syncs_before: false, syncs_after: false };

    /// Stores the record of turns. Such tasks share a byte beyond any disk, to keep their order.
    pub fn record(record: Vec<u8>, is_durable: bool) -> Self {
        let (action, range) = (Action::Record { record, is_durable }, u64::MAX - 1..u64::MAX);
        Self { action, range, syncs_before: false, syncs_after: false }
    }

    /// Checks the request of a client that has the disk open in `mode`.
    pub fn check(
        io: &Io,
        &Incoming { direction, data, .. }: &Incoming<'_>,
        mode: OpenMode,
        disk: &Geometry,
    ) -> io::Result<Self> {
        let flags = io.operation.get();
        let Some(operation) = Operation::from_raw(flags as u8) else {
            return refuse(libc::EOPNOTSUPP);
        };
        let carries_its_bytes = u64::from(io.length.get()) == data.len() as u64;
        let action = match (operation, direction) {
            (Operation::Read, Direction::Read) if carries_its_bytes => Action::Read,
            (Operation::Flush, _) if data.is_empty() => return Ok(Self::FLUSH),
            (Operation::Read | Operation::Flush, _) => return refuse(libc::EINVAL),
            (Operation::SecureErase, _) => return refuse(libc::EOPNOTSUPP),
            _ if !mode.is_writable() => return refuse(libc::EROFS),
            (Operation::Write, Direction::Write) if carries_its_bytes => Action::Write,
            (Operation::Discard, _) if data.is_empty() => Action::Discard,
            (Operation::WriteZeroes, _) if data.is_empty() => {
                Action::Zero { keep_space: flags & NOUNMAP != 0 }
            }
            (Operation::Write | Operation::Discard | Operation::WriteZeroes, _) => {
                return refuse(libc::EINVAL);
            }
        };
        let is_read = action == Action::Read;
        let range = locate(io, disk, if is_read { libc::EINVAL } else { libc::ENOSPC })?;
        if action == Action::Write && split(data, &range).1.to_vec().iter().any(|&byte| byte != 0) {
            return refuse(libc::ENOSPC);
        }
        let (syncs_before, syncs_after) = (flags & PREFLUSH != 0, flags & FUA != 0 && !is_read);
        Ok(Self { action, range, syncs_before, syncs_after })
    }

    pub fn is_change(&self) -> bool {
        !matches!(self.action, Action::Nothing | Action::Read | Action::SyncRecord)
    }

    /// Does all but its syncs, and returns how many bytes that has left in the disk's cache.
    pub fn perform(&self, storage: &dyn Storage, data: &Buffer) -> io::Result<u64> {
        let range = self.range.clone();
        match &self.action {
            Action::Nothing => Ok(0),
            Action::Read => {
                let (inside, beyond) = split(data, &range);
                beyond.fill(0);
                storage.read(range.start, &inside).map(|()| 0)
            }
            Action::Write => {
                storage.write(range.start, &split(data, &range).0).map(|()| range.end - range.start)
            }
            Action::Zero { keep_space } => storage.zero(range, *keep_space),
            Action::Discard => storage.discard(range).map(|()| 0),
            Action::Record { record, is_durable } => {
                storage.store_record(record)?;
                if *is_durable { storage.sync_record().map(|()| 0) } else { Ok(0) }
            }
            Action::SyncRecord => storage.sync_record().map(|()| 0),
        }
    }
}

/// A request's data that belongs to `range`, and the rest of the disk's last sector.
fn split(data: &Buffer, range: &Range<u64>) -> (Buffer, Buffer) {
    let inside = (range.end - range.start) as usize;
    (data.part(0..inside), data.part(inside..data.len()))
}

fn locate(io: &Io, disk: &Geometry, past_the_end: i32) -> io::Result<Range<u64>> {
    let (length, block) = (u64::from(io.length.get()), u64::from(disk.logical_block));
    let is_whole = length.is_multiple_of(block) && io.sector.get().is_multiple_of(block / SECTOR);
    if !is_whole || length / SECTOR > MAX_RANGE_SECTORS.into() {
        return refuse(libc::EINVAL);
    }
    if io.sector.get().saturating_add(length / SECTOR) > disk.size.div_ceil(SECTOR) {
        return refuse(past_the_end);
    }
    let start = io.sector.get() * SECTOR;
    Ok(start.min(disk.size)..(start + length).min(disk.size))
}
