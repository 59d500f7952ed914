//! The client: one open export, and the requests on its blocks.

use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic_bindings::wire::rnbd::{Close, FUA, Io, Kind, Operation};
use zerocopy::IntoBytes;

use super::opener::Opener;
use super::{DiskInfo, SECTOR};
use crate::rtrs::{Buffer, Client, Finished, PathId, PathStatistics, Request};
use crate::{ConnectionManager, Error, Result};

/// What may be done with an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenMode {
    /// Reads alone.
    ReadOnly,
    /// Reads and writes, while no other host writes.
    ReadWrite,
    /// Reads and writes beside one other writer, as when a virtual machine moves.
    Migration,
}

impl OpenMode {
    pub(super) fn is_writable(self) -> bool {
        self != Self::ReadOnly
    }
}

/// An export that is open over an RTRS session. It outlasts failed paths and a restarted server.
///
/// Each request leaves with the next [`poll`](Self::poll), runs in any order with the others that are
/// unfinished, and finishes under its `id`. Offsets and lengths are in bytes.
pub struct Disk {
    session: Client,
    mode: OpenMode,
    opener: Opener,
    state: State,
}

enum State {
    Running,
    Draining,
    Closing,
    Disconnecting,
    Failed(Error),
}

impl Disk {
    /// Starts to open the export `name` over `session`, which may still be connecting.
    pub fn open(mut session: Client, name: &str, mode: OpenMode) -> Result<Self> {
        if session.outstanding() > 0 {
            return Err(Error::Invalid("the RTRS session still has requests of its own".into()));
        }
        let opener = Opener::new(&mut session, name, mode)?;
        Ok(Self { session, mode, opener, state: State::Running })
    }

    /// Handles what has arrived, and posts what has been asked. It returns when to call it again at
    /// the latest, which is `now` if it has something new to show.
    ///
    /// An error means that the export could not be opened or that the session is over, and is
    /// returned from then on. Its requests have all finished by then, and it can still be closed.
    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        if let State::Failed(error) = &self.state {
            return Err(error.clone());
        }
        self.advance(now).inspect_err(|error| {
            self.session.abort(error.clone());
            self.state = State::Failed(error.clone());
        })
    }

    /// The export's size and limits, while it is open.
    pub fn info(&self) -> Option<DiskInfo> {
        self.opened().ok().map(|(_, info)| info)
    }

    /// Allocates memory for its requests, as [`Client::alloc`] does.
    pub fn alloc(&self, length: usize) -> Result<Buffer> {
        self.session.alloc(length)
    }

    /// Adds a path, as [`Client::add_path`] does.
    pub fn add_path(
        &mut self,
        manager: &ConnectionManager,
        server: SocketAddrV4,
    ) -> Result<PathId> {
        self.session.add_path(manager, server)
    }

    /// Removes a path, as [`Client::remove_path`] does.
    pub fn remove_path(&mut self, id: PathId) -> Result<()> {
        self.session.remove_path(id)
    }

    /// The state and the counts of each path.
    pub fn paths(&self) -> Vec<PathStatistics> {
        self.session.paths()
    }

    /// Asks to fill `buffer` from `offset` on.
    pub fn read(&mut self, id: u64, offset: u64, buffer: &Buffer) -> Result<()> {
        let io = self.describe(Operation::Read, offset, buffer.len())?;
        self.session.submit(id, Request::read(io.as_bytes(), buffer))
    }

    /// Asks to write `buffer` from `offset` on.
    pub fn write(&mut self, id: u64, offset: u64, buffer: &Buffer) -> Result<()> {
        let io = self.describe(Operation::Write, offset, buffer.len())?;
        self.session.submit(id, Request::write(io.as_bytes(), buffer))
    }

    /// Like [`write`](Self::write), but it finishes only once its bytes are on stable storage (FUA).
    pub fn write_through(&mut self, id: u64, offset: u64, buffer: &Buffer) -> Result<()> {
        let mut io = self.describe(Operation::Write, offset, buffer.len())?;
        io.operation |= FUA;
        self.session.submit(id, Request::write(io.as_bytes(), buffer))
    }

    /// Asks to put every write that has finished on stable storage.
    pub fn flush(&mut self, id: u64) -> Result<()> {
        self.ask(id, Operation::Flush, 0, 0)
    }

    /// Says that a range is no longer needed. What it then reads as is up to the server.
    pub fn discard(&mut self, id: u64, offset: u64, length: usize) -> Result<()> {
        self.ask(id, Operation::Discard, offset, length)
    }

    /// Asks to zero a range, without sending the zeros. The server may free its space.
    pub fn write_zeroes(&mut self, id: u64, offset: u64, length: usize) -> Result<()> {
        self.ask(id, Operation::WriteZeroes, offset, length)
    }

    /// Takes the request that finished first.
    pub fn next_finished(&mut self) -> Option<Finished> {
        self.session.next_finished()
    }

    /// Requests that have not been taken by [`next_finished`](Self::next_finished) yet.
    pub fn outstanding(&self) -> usize {
        self.session.outstanding()
    }

    /// Starts to close the export and then the session, once the requests have finished.
    pub fn close(&mut self) {
        match self.state {
            State::Running if self.opener.opened.is_some() => self.state = State::Draining,
            State::Running | State::Failed(_) => self.state = self.disconnect(),
            State::Draining | State::Closing | State::Disconnecting => {}
        }
    }

    /// Whether [`close`](Self::close) has run its course.
    pub fn is_closed(&self) -> bool {
        self.session.is_closed()
    }

    fn advance(&mut self, now: Duration) -> Result<Duration> {
        let deadline = self.session.poll(now)?;
        let is_drained = matches!(self.state, State::Draining) && self.session.unfinished() == 0;
        self.state = match (&self.state, self.opener.opened) {
            _ if is_drained && !self.session.is_connected() => self.disconnect(),
            (_, Some((device, _))) if is_drained && self.opener.is_idle() => {
                let close = Close { header: Kind::Close.header(), device: device.into() };
                self.session.control(Request::bare(close.as_bytes()).named("close"))?;
                State::Closing
            }
            (State::Running | State::Draining, _) => {
                return Ok(deadline.min(self.opener.poll(&mut self.session, now)?));
            }
            // The end of the session closes the export too, so a failure changes nothing.
            (State::Closing, _) if self.session.take_control_result().is_some() => {
                self.session.close();
                State::Disconnecting
            }
            _ => return Ok(deadline),
        };
        Ok(now)
    }

    fn disconnect(&mut self) -> State {
        self.session.close();
        State::Disconnecting
    }

    pub(super) fn opened(&self) -> Result<(u32, DiskInfo)> {
        let problem = match (&self.state, self.opener.opened) {
            (State::Running, Some(opened)) => return Ok(opened),
            (State::Failed(error), _) => return Err(error.clone()),
            (State::Running, None) => "is not open yet; poll it until it has its info",
            (State::Draining | State::Closing | State::Disconnecting, _) => "has been closed",
        };
        Err(Error::Invalid(format!("the export {problem}")))
    }

    /// Submits a request without data.
    fn ask(&mut self, id: u64, operation: Operation, offset: u64, length: usize) -> Result<()> {
        let io = self.describe(operation, offset, length)?;
        self.session.submit(id, Request::bare(io.as_bytes()).named(name(operation)))
    }

    fn describe(&self, operation: Operation, offset: u64, length: usize) -> Result<Io> {
        let (device, info @ DiskInfo { size, block_size, .. }) = self.opened()?;
        let most = match operation {
            Operation::Read | Operation::Write => info.max_io_size,
            Operation::Discard => info.max_discard,
            Operation::WriteZeroes => info.max_write_zeroes,
            Operation::Flush | Operation::SecureErase => 0,
        };
        let problem = match operation {
            Operation::Flush => None,
            _ if operation != Operation::Read && !self.mode.is_writable() => {
                Some("was opened read-only".into())
            }
            _ if most == 0 => Some("does not offer that".into()),
            _ if !offset.is_multiple_of(block_size as u64)
                || !length.is_multiple_of(block_size) =>
            {
                Some(format!("takes whole blocks of {block_size}"))
            }
            _ if !(1..=most).contains(&length) => {
                Some(format!("takes {block_size} to {most} in one request"))
            }
            _ if offset.saturating_add(length as u64)
                > size.next_multiple_of(block_size as u64) =>
            {
                Some(format!("ends at {size}"))
            }
            _ => None,
        };
        if let Some(problem) = problem {
            let operation = name(operation);
            return Err(Error::Invalid(format!(
                "cannot {operation} {length} bytes at {offset}: the export {problem}"
            )));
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

/// What errors call an operation: one word, since logs have it as `operation=NAME`.
fn name(operation: Operation) -> &'static str {
    if operation == Operation::WriteZeroes { "write-zeroes" } else { operation.description() }
}
