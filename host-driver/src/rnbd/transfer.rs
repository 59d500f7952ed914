//! Copies between a local file and any range of a disk, in constant memory.

use std::fs::File;
use std::ops::Range;
use std::time::Duration;

use super::{Disk, DiskInfo};
use crate::rtrs::{Buffer, Direction};
use crate::{Error, Result};

/// Requests in flight, which cover the latency of many round trips.
const DEPTH: usize = 16;
/// The longest request. Linux's server takes a little less by default.
const PIECE_BYTES: usize = 128 << 10;

/// A copy in progress. The disk must have no other requests until it has finished.
///
/// The range need not start or end on a block. A put reads such blocks first and writes their other
/// bytes back, and it ends with a flush.
pub struct Transfer<'a> {
    direction: Direction,
    file: &'a File,
    /// The bytes of the disk that the file's correspond to.
    range: Range<u64>,
    /// The whole blocks around `range` that have not been asked for yet.
    remaining: Range<u64>,
    memory: Buffer,
    piece_bytes: usize,
    /// What each part of `memory` is used for. Its place is its request's ID.
    slots: [Slot; DEPTH],
    needs_flush: bool,
    copied: u64,
}

enum Slot {
    Free,
    Reading(Range<u64>),
    Writing(Range<u64>),
    Flushing,
}

impl<'a> Transfer<'a> {
    /// Prepares to write the first `length` bytes of `file` to an open disk at `offset`. If they do
    /// not fit, it fails here.
    pub fn put(disk: &Disk, file: &'a File, offset: u64, length: u64) -> Result<Self> {
        Self::new(Direction::Write, disk, file, offset, length)
    }

    /// Prepares to read `length` bytes of an open disk at `offset` into the start of `file`.
    pub fn get(disk: &Disk, file: &'a File, offset: u64, length: u64) -> Result<Self> {
        Self::new(Direction::Read, disk, file, offset, length)
    }

    fn new(
        direction: Direction,
        disk: &Disk,
        file: &'a File,
        offset: u64,
        length: u64,
    ) -> Result<Self> {
        let (_, DiskInfo { size, block_size, max_io_size, .. }) = disk.opened()?;
        if disk.outstanding() > 0 {
            return Err(Error::Invalid("a transfer needs a disk with no other requests".into()));
        }
        let end = offset.checked_add(length).filter(|&end| end <= size).ok_or_else(|| {
            Error::Invalid(format!(
                "{length} bytes at offset {offset} do not fit in the export, which has {size}"
            ))
        })?;
        let block = block_size as u64;
        let blocks = offset - offset % block..end.next_multiple_of(block);
        let piece_bytes = max_io_size.min(PIECE_BYTES);
        Ok(Self {
            direction,
            file,
            range: offset..end,
            remaining: if length == 0 { 0..0 } else { blocks },
            memory: disk.alloc(DEPTH * piece_bytes)?,
            piece_bytes,
            slots: [const { Slot::Free }; DEPTH],
            needs_flush: direction == Direction::Write && length > 0,
            copied: 0,
        })
    }

    /// Keeps the disk busy, and polls it. It returns when to call it again at the latest. After an
    /// error, some of the bytes may have been copied.
    pub fn poll(&mut self, disk: &mut Disk, now: Duration) -> Result<Duration> {
        let mut progress = false;
        while let Some(finished) = disk.next_finished() {
            finished.result?;
            self.finish(disk, finished.id as usize)?;
            progress = true;
        }
        for slot in 0..DEPTH {
            if matches!(self.slots[slot], Slot::Free) && !self.remaining.is_empty() {
                self.start(disk, slot)?;
            }
        }
        if self.needs_flush && self.is_idle() {
            disk.flush(0)?;
            (self.slots[0], self.needs_flush) = (Slot::Flushing, false);
        }
        let deadline = disk.poll(now)?;
        Ok(if progress { now } else { deadline })
    }

    /// Bytes that have arrived, in any order.
    pub fn copied(&self) -> u64 {
        self.copied
    }

    /// Whether every byte has arrived, and for a put is on the server's stable storage.
    pub fn is_finished(&self) -> bool {
        self.is_idle() && !self.needs_flush && self.copied == self.range.end - self.range.start
    }

    fn is_idle(&self) -> bool {
        self.remaining.is_empty() && self.slots.iter().all(|slot| matches!(slot, Slot::Free))
    }

    fn start(&mut self, disk: &mut Disk, slot: usize) -> Result<()> {
        let Range { start, end } = self.remaining;
        let piece = start..start + (end - start).min(self.piece_bytes as u64);
        self.remaining.start = piece.end;
        if self.direction == Direction::Write && self.overlap(&piece) == piece {
            return self.write(disk, slot, piece);
        }
        disk.read(slot as u64, piece.start, &self.buffer(slot, &piece, &piece))?;
        self.slots[slot] = Slot::Reading(piece);
        Ok(())
    }

    fn finish(&mut self, disk: &mut Disk, slot: usize) -> Result<()> {
        let done = self.slots.get_mut(slot).map(|slot| std::mem::replace(slot, Slot::Free));
        let piece = match (done, self.direction) {
            (Some(Slot::Reading(piece)), Direction::Write) => return self.write(disk, slot, piece),
            (Some(Slot::Reading(piece)), Direction::Read) => {
                let ours = self.overlap(&piece);
                self.buffer(slot, &piece, &ours)
                    .write_to_file(self.file, ours.start - self.range.start)
                    .map_err(|cause| Error::os("write the local file", cause))?;
                piece
            }
            (Some(Slot::Writing(piece)), _) => piece,
            (Some(Slot::Flushing), _) => return Ok(()),
            (Some(Slot::Free) | None, _) => {
                return Err(Error::Invalid(
                    "the disk got another request during a transfer".into(),
                ));
            }
        };
        let ours = self.overlap(&piece);
        self.copied += ours.end - ours.start;
        Ok(())
    }

    /// Lays the file's bytes over what the slot holds, and writes the piece.
    fn write(&mut self, disk: &mut Disk, slot: usize, piece: Range<u64>) -> Result<()> {
        let ours = self.overlap(&piece);
        self.buffer(slot, &piece, &ours)
            .read_from_file(self.file, ours.start - self.range.start)
            .map_err(|cause| Error::os("read the local file", cause))?;
        disk.write(slot as u64, piece.start, &self.buffer(slot, &piece, &piece))?;
        self.slots[slot] = Slot::Writing(piece);
        Ok(())
    }

    fn overlap(&self, piece: &Range<u64>) -> Range<u64> {
        piece.start.max(self.range.start)..piece.end.min(self.range.end)
    }

    /// The memory of `part` of the piece that a slot holds.
    fn buffer(&self, slot: usize, piece: &Range<u64>, part: &Range<u64>) -> Buffer {
        let place = |byte| slot * self.piece_bytes + (byte - piece.start) as usize;
        self.memory.part(place(part.start)..place(part.end))
    }
}
