//! Bytes on their way to a client that may be slow to take them.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{SendFlags, send};

#[derive(Default)]
pub struct Outbox(VecDeque<u8>);

impl Outbox {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes as much as the socket takes without blocking, and says whether that was everything.
    pub fn flush(&mut self, socket: &UnixStream) -> io::Result<bool> {
        while !self.0.is_empty() {
            match send(socket, self.0.as_slices().0, SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.0.drain(..sent)),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(false),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(true)
    }
}
