//! An export as its server has described it, and the messages that ask for something of it.
//!
//! Only our own server is asked to zero or discard a range. A client cannot tell Linux's releases
//! apart, and many of them get those wrong:
//!
//! - Up to 5.17, the number of write-zeroes means WRITE SAME, which the server turns into a read.
//! - From commit f6f84be089c9 until 4ac9690d4b94, the server submits both with a length of zero. An
//!   NVMe disk then zeroes 65,536 blocks. A SCSI disk that discards by WRITE SAME may take it to mean
//!   all the rest of the disk, as `sbc_get_write_same_sectors` does.

use std::ops::Range;

use ferronic_bindings::wire::rnbd::{
    EXTENSION_MAGIC, FUA, Grant, Io, Kind, NOUNMAP, OpenResponse, Operation,
};
use zerocopy::{FromBytes, IntoBytes};

use super::journal;
use crate::rnbd::{SECTOR, device_id};
use crate::rtrs::{Buffer, Request};

/// A request's length has 32 bits, and Linux treats it as signed in places.
const LONGEST_RANGE: usize = 1 << 30;

/// What the server says of an export. All are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskInfo {
    /// Its size. A file served by ferronic may end inside its last block.
    pub size: u64,
    /// Every request starts at a multiple of this, and covers whole blocks.
    pub block_size: usize,
    /// The longest read or write.
    pub max_io_size: usize,
    /// The longest range to discard, or zero if it cannot.
    pub max_discard: usize,
    /// The longest range to zero.
    pub max_write_zeroes: usize,
    /// Whether the server is trusted to zero and discard ranges, which only ferronic's is. For any
    /// other, the zeros are sent and a discard does nothing.
    pub handles_ranges: bool,
}

#[derive(Clone)]
pub struct Target {
    pub device: u32,
    pub info: DiskInfo,
    /// What our own server adds.
    pub grant: Option<Grant>,
    /// Never written, for a server that has to be sent its zeros.
    zeros: Buffer,
}

/// Something to ask of a disk.
#[derive(Clone)]
pub struct Command {
    pub verb: Verb,
    pub range: Range<u64>,
    pub data: Option<Buffer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Read,
    Write { is_durable: bool },
    Zero { keep_space: bool },
    Discard,
    Flush,
}

impl Target {
    /// Reads the answer to an open, if it makes sense.
    pub fn parse(reply: &[u8], session_limit: usize, zeros: &Buffer) -> Option<Self> {
        let (device, info, grant) = parse_response(reply, session_limit)?;
        Some(Self { device, info, grant, zeros: zeros.clone() })
    }

    /// What tells the disk from every other, if its server says.
    pub fn identity(&self) -> Option<[u8; 16]> {
        self.grant.map(|grant| grant.disk)
    }

    /// Whether the server vouches that no other session could write since our first open.
    pub fn is_alone(&self) -> bool {
        self.grant.is_some_and(|grant| grant.alone != 0)
    }

    /// The most of a command's range that one request can cover.
    pub fn reach(&self, verb: Verb) -> usize {
        match verb {
            Verb::Zero { .. } if !self.info.handles_ranges => {
                self.info.max_io_size.min(self.zeros.len())
            }
            _ => self.info.limit(verb),
        }
    }

    pub fn request(&self, Command { verb, range, data }: &Command) -> Request {
        let length = (range.end - range.start) as usize;
        let (operation, flags, data) = match *verb {
            Verb::Read => (Operation::Read, 0, data.clone()),
            Verb::Write { is_durable } => {
                (Operation::Write, FUA * u32::from(is_durable), data.clone())
            }
            Verb::Zero { .. } if !self.info.handles_ranges => {
                (Operation::Write, 0, Some(self.zeros.part(0..length)))
            }
            Verb::Zero { keep_space } => {
                (Operation::WriteZeroes, NOUNMAP * u32::from(keep_space), None)
            }
            Verb::Discard => (Operation::Discard, 0, None),
            Verb::Flush => (Operation::Flush, 0, None),
        };
        let io = Io {
            header: Kind::Io.header(),
            device: self.device.into(),
            sector: (range.start / SECTOR).into(),
            operation: (operation as u32 | flags).into(),
            length: (length as u32).into(),
            ..Io::default()
        };
        let request = match (verb, &data) {
            (_, None) => Request::bare(io.as_bytes()),
            (Verb::Read, Some(data)) => Request::read(io.as_bytes(), data),
            (_, Some(data)) => Request::write(io.as_bytes(), data),
        };
        request.named(verb.name())
    }
}

impl Command {
    pub const FLUSH: Self = Self { verb: Verb::Flush, range: 0..0, data: None };

    /// A read or a write of all of `data`.
    pub fn with_data(verb: Verb, offset: u64, data: &Buffer) -> Self {
        let range = offset..offset.saturating_add(data.len() as u64);
        Self { verb, range, data: Some(data.clone()) }
    }
}

impl Verb {
    pub fn is_change(self) -> bool {
        !matches!(self, Self::Read | Self::Flush)
    }

    /// What errors call it: one word, since logs have it as `operation=NAME`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write { .. } => "write",
            Self::Zero { .. } => "write-zeroes",
            Self::Discard => "discard",
            Self::Flush => "flush",
        }
    }
}

impl DiskInfo {
    /// The longest range of a command.
    pub(super) fn limit(&self, verb: Verb) -> usize {
        match verb {
            Verb::Read | Verb::Write { .. } => self.max_io_size,
            Verb::Zero { .. } => self.max_write_zeroes,
            Verb::Discard => self.max_discard,
            Verb::Flush => 0,
        }
    }

    /// Whether every request that suits `earlier` does the same here. A disk may have grown, unless
    /// it ended inside a block, whose rest our writes fill with zeros.
    pub(super) fn can_stand_for(&self, earlier: &Self) -> bool {
        let was_whole = earlier.size.is_multiple_of(earlier.block_size as u64);
        (self.size == earlier.size || self.size > earlier.size && was_whole)
            && self.block_size == earlier.block_size
            && self.max_io_size >= earlier.max_io_size
            && self.max_discard >= earlier.max_discard
            && self.max_write_zeroes >= earlier.max_write_zeroes
    }
}

fn parse_response(bytes: &[u8], session_limit: usize) -> Option<(u32, DiskInfo, Option<Grant>)> {
    let (response, rest) = OpenResponse::read_from_prefix(bytes).ok()?;
    let block_size = usize::from(response.logical_block_size.get());
    if Kind::of(bytes)? != Kind::OpenResponse || !block_size.is_power_of_two() {
        return None;
    }
    let limit = |sectors: u32, most: usize| {
        let bytes = (u64::from(sectors) * SECTOR).min(most as u64) as usize;
        bytes - bytes % block_size
    };
    let (device, bytes) = (response.device.get(), response.sectors.get().checked_mul(SECTOR)?);
    // After its response, Linux sends whatever its buffer held, which may be anything that we wrote.
    let is_ours = |grant: &Grant| device_id::is_ours(device) && grant.magic == EXTENSION_MAGIC;
    let grant = Grant::read_from_bytes(rest).ok().filter(is_ours);
    let zeroes = grant.map_or(u32::MAX, |_| response.max_write_zeroes_sectors.get());
    let info = DiskInfo {
        size: (bytes - bytes % block_size as u64).checked_sub(device_id::padding(device))?,
        block_size,
        max_io_size: limit(response.max_sectors.get(), session_limit.min(journal::LONGEST_WRITE)),
        max_discard: limit(response.max_discard_sectors.get(), LONGEST_RANGE),
        max_write_zeroes: limit(zeroes, LONGEST_RANGE),
        handles_ranges: grant.is_some(),
    };
    (block_size as u64 >= SECTOR && info.max_io_size > 0).then_some((device, info, grant))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(device: u32, sectors: u64, block_size: u16, max_sectors: u32) -> Option<DiskInfo> {
        let response = OpenResponse {
            header: Kind::OpenResponse.header(),
            device: device.into(),
            sectors: sectors.into(),
            logical_block_size: block_size.into(),
            max_sectors: max_sectors.into(),
            max_discard_sectors: u32::MAX.into(),
            max_write_zeroes_sectors: 1.into(),
            ..OpenResponse::default()
        };
        let grant = Grant { magic: EXTENSION_MAGIC, ..Grant::default() };
        parse_response(&[response.as_bytes(), grant.as_bytes()].concat(), 10_000).map(|all| all.1)
    }

    #[test]
    fn limits_are_whole_blocks() {
        let info = DiskInfo {
            size: 8192,
            block_size: 4096,
            max_io_size: 8192,
            max_discard: 1 << 30,
            max_write_zeroes: 1 << 30,
            handles_ranges: false,
        };
        assert_eq!(parse(0, 17, 4096, u32::MAX), Some(info));
        let info = DiskInfo { size: 4096, ..info };
        assert!(parse(0, 17, 4096, u32::MAX).unwrap().can_stand_for(&info));
        assert!(!parse(0, 7, 4096, u32::MAX).unwrap().can_stand_for(&info));
        let ours = parse(device_id::new(0, 1000), 2, 512, 8).unwrap();
        assert_eq!((ours.size, ours.max_write_zeroes, ours.handles_ranges), (1000, 512, true));
    }

    #[test]
    fn senseless_descriptions_are_refused() {
        for block_size in [0, 256, 1000, 16384] {
            assert_eq!(parse(0, 64, block_size, 64), None);
        }
        assert_eq!(parse(0, 64, 512, 0), None);
        assert_eq!(parse(0, u64::MAX, 512, 64), None);
        assert_eq!(parse(device_id::new(0, 1), 0, 512, 64), None);
    }
}
