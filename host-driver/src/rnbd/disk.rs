//! The client: opens one export, and reads and writes its blocks.

use std::collections::VecDeque;
use std::time::Duration;

use ferronic_bindings::wire::rnbd::{
    AccessMode, Close, Io, Kind, Open, OpenResponse, Operation, SessionInfo, VERSION,
};
use zerocopy::{FromBytes, IntoBytes};

use super::{SECTOR, device_id, name_field};
use crate::rtrs::{Buffer, Client, Finished, Request};
use crate::{Error, Result};

/// What may be done with an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenMode {
    /// Reads alone.
    ReadOnly,
    /// Reads and writes.
    ReadWrite,
}

/// What the server says of an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskInfo {
    /// Its bytes. A file served by ferronic may end inside its last block.
    pub size: u64,
    /// Every request starts at a multiple of this, and covers whole blocks.
    pub block_size: usize,
    /// The most bytes in one request, a multiple of the block size.
    pub max_io_size: usize,
}

/// An export that is open over an RTRS session.
pub struct Disk {
    session: Client,
    open: Open,
    /// Takes the replies to management requests.
    reply: Buffer,
    state: State,
    finished: VecDeque<Finished>,
}

/// Only while it is `Open` or `Draining` are the session's requests the user's.
enum State {
    Connecting,
    Greeting,
    Opening,
    Open { device: u32, info: DiskInfo },
    Draining { device: u32 },
    Closing,
    Disconnecting,
    Failed(Error),
}

impl Disk {
    /// Starts to open the export `name` over `session`, which may still be connecting.
    pub fn open(session: Client, name: &str, mode: OpenMode) -> Result<Self> {
        if session.unfinished() > 0 {
            return Err(Error::Invalid("the RTRS session still has requests of its own".into()));
        }
        let access = match mode {
            OpenMode::ReadOnly => AccessMode::ReadOnly,
            OpenMode::ReadWrite => AccessMode::ReadWrite,
        };
        let (header, name) = (Kind::Open.header(), name_field(name)?);
        Ok(Self {
            open: Open { header, access_mode: access as u8, name, ..Open::default() },
            reply: session.alloc(size_of::<OpenResponse>())?,
            session,
            state: State::Connecting,
            finished: VecDeque::new(),
        })
    }

    /// Handles what has arrived, and posts what has been asked. It returns when to call it again at
    /// the latest, which is `now` if it has something new to show.
    ///
    /// An error means that the export could not be opened or that the session is over, and is
    /// returned from then on. The disk can still be closed.
    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        if let State::Failed(error) = &self.state {
            return Err(error.clone());
        }
        self.advance(now).inspect_err(|error| self.state = State::Failed(error.clone()))
    }

    /// The export's size and limits, while it is open.
    pub fn info(&self) -> Option<DiskInfo> {
        self.opened().ok().map(|(_, info)| info)
    }

    /// Allocates memory for its requests, as [`Client::alloc`] does.
    pub fn alloc(&self, length: usize) -> Result<Buffer> {
        self.session.alloc(length)
    }

    /// Asks to fill `buffer` from the byte `offset` on. Like every request, it leaves with the next
    /// [`poll`](Self::poll), runs in any order with the others, and finishes under `id`.
    pub fn read(&mut self, id: u64, offset: u64, buffer: &Buffer) -> Result<()> {
        let io = self.describe(Operation::Read, offset, buffer.len())?;
        self.session.submit(id, Request::read(io.as_bytes(), buffer))
    }

    /// Asks to write `buffer` from the byte `offset` on.
    pub fn write(&mut self, id: u64, offset: u64, buffer: &Buffer) -> Result<()> {
        if self.open.access_mode == AccessMode::ReadOnly as u8 {
            return Err(Error::Invalid("the export was opened read-only".into()));
        }
        let io = self.describe(Operation::Write, offset, buffer.len())?;
        self.session.submit(id, Request::write(io.as_bytes(), buffer))
    }

    /// Asks to put every write that has finished on stable storage.
    pub fn flush(&mut self, id: u64) -> Result<()> {
        let io = self.describe(Operation::Flush, 0, 0)?;
        self.session.submit(id, Request::bare(io.as_bytes()).named("flush"))
    }

    /// Takes the request that finished first.
    pub fn next_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    /// Requests that have not been taken by [`next_finished`](Self::next_finished) yet.
    pub fn outstanding(&self) -> usize {
        self.finished.len() + if self.has_io() { self.session.unfinished() } else { 0 }
    }

    /// Starts to close the export and then the session, once the requests have finished.
    pub fn close(&mut self) -> Result<()> {
        match self.state {
            State::Open { device, .. } => self.state = State::Draining { device },
            State::Connecting | State::Greeting | State::Opening | State::Failed(_) => {
                self.state = State::Disconnecting;
                self.session.close()?;
            }
            State::Draining { .. } | State::Closing | State::Disconnecting => {}
        }
        Ok(())
    }

    /// Whether [`close`](Self::close) has run its course.
    pub fn is_closed(&self) -> bool {
        self.session.is_closed()
    }

    fn has_io(&self) -> bool {
        matches!(self.state, State::Open { .. } | State::Draining { .. })
    }

    fn advance(&mut self, now: Duration) -> Result<Duration> {
        let polled = self.session.poll(now);
        let mut answer = None;
        while let Some(finished) = self.session.next_finished() {
            if self.has_io() {
                self.finished.push_back(finished);
            } else {
                answer = Some(finished.result);
            }
        }
        let deadline = polled?;
        self.state = match (&self.state, answer) {
            (State::Connecting, _) if self.session.is_connected() => {
                let header = Kind::SessionInfo.header();
                let hello = SessionInfo { header, version: VERSION, reserved: [0; 31] };
                let reply = self.reply.part(0..size_of::<SessionInfo>());
                self.manage(Request::read(hello.as_bytes(), &reply).named("greet"))?;
                State::Greeting
            }
            (State::Greeting, Some(answer)) => {
                answer?;
                self.manage(Request::read(self.open.as_bytes(), &self.reply).named("open"))?;
                State::Opening
            }
            (State::Opening, Some(answer)) => {
                answer?;
                let most = self.session.max_io_size().unwrap_or(0);
                let (device, info) =
                    parse_response(&self.reply.to_vec(), most).ok_or_else(|| {
                        self.session.violation("described the export in a way that makes no sense")
                    })?;
                State::Open { device, info }
            }
            (&State::Draining { device }, _) if self.session.unfinished() == 0 => {
                let close = Close { header: Kind::Close.header(), device: device.into() };
                self.manage(Request::bare(close.as_bytes()).named("close"))?;
                State::Closing
            }
            (State::Closing, Some(answer)) => {
                answer?;
                self.session.close()?;
                State::Disconnecting
            }
            _ => return Ok(deadline),
        };
        Ok(now)
    }

    fn manage(&mut self, request: Request) -> Result<()> {
        self.session.submit(0, request.management())
    }

    pub(super) fn opened(&self) -> Result<(u32, DiskInfo)> {
        match &self.state {
            &State::Open { device, info } => Ok((device, info)),
            State::Failed(error) => Err(error.clone()),
            _ => {
                Err(Error::Invalid("the export is not open; poll it until it has its info".into()))
            }
        }
    }

    fn describe(&self, operation: Operation, offset: u64, length: usize) -> Result<Io> {
        let (device, DiskInfo { size, block_size, max_io_size }) = self.opened()?;
        let refuse = |problem| {
            let operation = operation.description();
            Err(Error::Invalid(format!("cannot {operation} {length} bytes at {offset}: {problem}")))
        };
        if !offset.is_multiple_of(block_size as u64) || !length.is_multiple_of(block_size) {
            return refuse(format!("the export takes whole blocks of {block_size}"));
        }
        if length > max_io_size {
            return refuse(format!("the export takes at most {max_io_size} in one request"));
        }
        if offset.saturating_add(length as u64) > size.next_multiple_of(block_size as u64) {
            return refuse(format!("the export ends at {size}"));
        }
        Ok(Io {
            header: Kind::Io.header(),
            device: device.into(),
            sector: (offset / SECTOR).into(),
            operation: (operation as u32).into(),
            length: (length as u32).into(),
            ..Io::default()
        })
    }
}

/// The device's number and description, if they make sense.
fn parse_response(bytes: &[u8], session_limit: usize) -> Option<(u32, DiskInfo)> {
    let response = OpenResponse::read_from_bytes(bytes).ok()?;
    let block_size = usize::from(response.logical_block_size.get());
    if Kind::of(bytes)? != Kind::OpenResponse || !block_size.is_power_of_two() {
        return None;
    }
    let most = (u64::from(response.max_sectors.get()) * SECTOR).min(session_limit as u64) as usize;
    let (device, bytes) = (response.device.get(), response.sectors.get().checked_mul(SECTOR)?);
    let info = DiskInfo {
        size: (bytes - bytes % block_size as u64).checked_sub(device_id::padding(device))?,
        block_size,
        max_io_size: most - most % block_size,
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
            ..OpenResponse::default()
        };
        parse_response(response.as_bytes(), 10_000).map(|(_, info)| info)
    }

    #[test]
    fn limits_are_whole_blocks() {
        let info = DiskInfo { size: 8192, block_size: 4096, max_io_size: 8192 };
        assert_eq!(parse(0, 17, 4096, u32::MAX), Some(info));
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
