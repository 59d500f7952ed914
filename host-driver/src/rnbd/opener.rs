//! Opens a disk's export, and opens it again whenever a path has connected.
//!
//! That path may have met a server which no longer knows the session, and which gives the device
//! another number. A server that still knows it just repeats its answer.

use std::time::Duration;

use ferronic_bindings::wire::rnbd::{
    AccessMode, Io, Kind, Open, OpenResponse, SessionInfo, VERSION,
};
use zerocopy::{FromBytes, IntoBytes};

use super::{OpenMode, SECTOR, device_id, name_field};
use crate::Result;
use crate::rtrs::{Buffer, Client, Request};

/// The pause after a server has refused to open the export again.
const RETRY: Duration = Duration::from_secs(2);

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
    /// The longest range to zero, or zero if it cannot.
    pub max_write_zeroes: usize,
}

pub struct Opener {
    open: Open,
    /// Takes the server's replies.
    reply: Buffer,
    step: Step,
    /// The device's latest number, and its first description.
    pub opened: Option<(u32, DiskInfo)>,
}

/// `joins` is the session's count of them when the greeting left.
#[derive(Clone, Copy)]
enum Step {
    Idle { until: Duration },
    Greeting { joins: u64 },
    Opening { joins: u64 },
}

impl Opener {
    pub fn new(session: &mut Client, name: &str, mode: OpenMode) -> Result<Self> {
        let access = match mode {
            OpenMode::ReadOnly => AccessMode::ReadOnly,
            OpenMode::ReadWrite => AccessMode::ReadWrite,
            OpenMode::Migration => AccessMode::Migration,
        };
        let (header, name) = (Kind::Open.header(), name_field(name)?);
        session.admit(0, |_| {});
        Ok(Self {
            open: Open { header, access_mode: access as u8, name, ..Open::default() },
            reply: session.alloc(size_of::<OpenResponse>())?,
            step: Step::Idle { until: Duration::ZERO },
            opened: None,
        })
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.step, Step::Idle { .. })
    }

    /// Takes the next step, and returns when there will be another. An error is final.
    pub fn poll(&mut self, session: &mut Client, now: Duration) -> Result<Duration> {
        self.step = match (self.step, session.take_control_result()) {
            (Step::Idle { .. }, _) if session.is_admitted() => return Ok(Duration::MAX),
            (Step::Idle { .. }, _) if self.opened.is_some() && !session.is_connected() => {
                return Ok(Duration::MAX);
            }
            (Step::Idle { until }, _) if now < until => return Ok(until),
            (Step::Idle { .. }, _) => {
                let header = Kind::SessionInfo.header();
                let hello = SessionInfo { header, version: VERSION, reserved: [0; 31] };
                let reply = self.reply.part(0..size_of::<SessionInfo>());
                session.control(Request::read(hello.as_bytes(), &reply).named("greet"))?;
                Step::Greeting { joins: session.joins() }
            }
            (_, None) => return Ok(Duration::MAX),
            (_, Some(Err(error))) if self.opened.is_none() => return Err(error),
            (_, Some(Err(error))) => {
                session.refuse(error);
                Step::Idle { until: now + RETRY }
            }
            (Step::Greeting { joins }, Some(Ok(()))) => {
                if Kind::of(&self.reply.to_vec()) != Some(Kind::SessionInfoResponse) {
                    return Err(session.violation("did not answer the greeting of RNBD"));
                }
                session.control(Request::read(self.open.as_bytes(), &self.reply).named("open"))?;
                Step::Opening { joins }
            }
            (Step::Opening { joins }, Some(Ok(()))) => {
                self.accept(session, joins)?;
                Step::Idle { until: now }
            }
        };
        Ok(now)
    }

    fn accept(&mut self, session: &mut Client, joins: u64) -> Result<()> {
        let (device, info) =
            parse_response(&self.reply.to_vec(), session.max_io_size().unwrap_or(0)).ok_or_else(
                || session.violation("described the export in a way that makes no sense"),
            )?;
        let first = self.opened.map_or(info, |(_, first)| first);
        if !info.can_stand_for(&first) {
            return Err(session.violation(&format!(
                "now has another disk under this name: it had {} bytes in blocks of {}, and has {} \
                 in blocks of {}, or lower limits",
                first.size, first.block_size, info.size, info.block_size
            )));
        }
        self.opened = Some((device, first));
        session.admit(joins, |message| {
            if let Ok(io) = Io::mut_from_bytes(message) {
                io.device.set(device);
            }
        });
        Ok(())
    }
}

impl DiskInfo {
    /// Whether every request that suits `earlier` does the same here. A disk may have grown, unless
    /// it ended inside a block, whose rest our writes fill with zeros.
    fn can_stand_for(&self, earlier: &Self) -> bool {
        let was_whole = earlier.size.is_multiple_of(earlier.block_size as u64);
        (self.size == earlier.size || self.size > earlier.size && was_whole)
            && self.block_size == earlier.block_size
            && self.max_io_size >= earlier.max_io_size
            && self.max_discard >= earlier.max_discard
            && self.max_write_zeroes >= earlier.max_write_zeroes
    }
}

/// The device's number and description, if they make sense.
fn parse_response(bytes: &[u8], session_limit: usize) -> Option<(u32, DiskInfo)> {
    let response = OpenResponse::read_from_bytes(bytes).ok()?;
    let block_size = usize::from(response.logical_block_size.get());
    if Kind::of(bytes)? != Kind::OpenResponse || !block_size.is_power_of_two() {
        return None;
    }
    let limit = |sectors: u32, most: usize| {
        let bytes = (u64::from(sectors) * SECTOR).min(most as u64) as usize;
        bytes - bytes % block_size
    };
    // A request's length has 32 bits, and Linux treats it as signed in places.
    let longest_range = 1 << 30;
    let (device, bytes) = (response.device.get(), response.sectors.get().checked_mul(SECTOR)?);
    let info = DiskInfo {
        size: (bytes - bytes % block_size as u64).checked_sub(device_id::padding(device))?,
        block_size,
        max_io_size: limit(response.max_sectors.get(), session_limit),
        max_discard: limit(response.max_discard_sectors.get(), longest_range),
        max_write_zeroes: limit(response.max_write_zeroes_sectors.get(), longest_range),
    };
    (block_size as u64 >= SECTOR && info.max_io_size > 0).then_some((device, info))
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
        parse_response(response.as_bytes(), 10_000).map(|(_, info)| info)
    }

    #[test]
    fn limits_are_whole_blocks() {
        let info = DiskInfo {
            size: 8192,
            block_size: 4096,
            max_io_size: 8192,
            max_discard: 1 << 30,
            max_write_zeroes: 0,
        };
        assert_eq!(parse(0, 17, 4096, u32::MAX), Some(info));
        let info = DiskInfo { size: 4096, ..info };
        assert!(parse(0, 17, 4096, u32::MAX).unwrap().can_stand_for(&info));
        assert!(!parse(0, 7, 4096, u32::MAX).unwrap().can_stand_for(&info));
        assert_eq!(parse(device_id::new(0, 1000), 2, 512, 8).unwrap().size, 1000);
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
