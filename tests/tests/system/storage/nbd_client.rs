//! An NBD server on the simulated card, and a client that never blocks, so that one thread runs both.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ferronic::Result;
use ferronic::rnbd::Disk;
use ferronic_nbd::{Server, Socket};
use tempfile::TempDir;

pub const READ: u16 = 0;
pub const WRITE: u16 = 1;
pub const FLUSH: u16 = 3;
pub const TRIM: u16 = 4;
pub const ZERO: u16 = 6;
pub const FUA: u16 = 1;
pub const NO_HOLE: u16 = 2;

/// What `ferronic nbd` runs.
pub struct Gateway {
    pub server: Server,
    pub disk: Disk,
    folder: TempDir,
}

impl Gateway {
    pub fn new(disk: Disk) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = Socket::bind(folder.path().join("socket")).unwrap();
        let server = Server::new(socket, &disk, disk.info().unwrap(), "", false).unwrap();
        Self { server, disk, folder }
    }

    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        self.server.poll(&mut self.disk, now)
    }

    pub fn connect_silently(&self) -> UnixStream {
        let stream = UnixStream::connect(self.folder.path().join("socket")).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    }

    pub fn connect(&self) -> NbdClient {
        NbdClient {
            stream: self.connect_silently(),
            output: b"\0\0\0\x03IHAVEOPT\0\0\0\x01\0\0\0\0".to_vec(),
            input: Vec::new(),
            handshake: 18 + 10,
            awaited: BTreeMap::new(),
        }
    }
}

pub struct NbdClient {
    stream: UnixStream,
    output: Vec<u8>,
    input: Vec<u8>,
    /// Bytes of the server's handshake that have yet to be skipped.
    handshake: usize,
    /// The length of each unanswered command's data, by its cookie.
    awaited: BTreeMap<u64, usize>,
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub cookie: u64,
    pub errno: i32,
    pub data: Vec<u8>,
}

impl NbdClient {
    pub fn send(&mut self, cookie: u64, kind: u16, flags: u16, range: Range<usize>, data: &[u8]) {
        let start = [0x2560, 0x9513, flags, kind].map(u16::to_be_bytes).concat();
        let numbers = [cookie, range.start as u64].map(u64::to_be_bytes).concat();
        self.output
            .extend([&start, &numbers, &(range.len() as u32).to_be_bytes()[..], data].concat());
        self.awaited.insert(cookie, if kind == READ { range.len() } else { 0 });
        self.push();
    }

    /// Writes what the socket takes, and returns whether that was anything.
    pub fn push(&mut self) -> bool {
        let written = self.stream.write(&self.output).unwrap_or(0);
        self.output.drain(..written);
        written > 0
    }

    /// The replies that have come whole.
    pub fn receive(&mut self) -> Vec<Answer> {
        self.stream.read_to_end(&mut self.input).ok();
        let skipped = self.handshake.min(self.input.len());
        self.handshake -= self.input.drain(..skipped).count();
        std::iter::from_fn(|| self.next_answer()).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.awaited.is_empty()
    }

    fn next_answer(&mut self) -> Option<Answer> {
        let header = self.input.get(..16)?;
        assert_eq!(header[..4], *b"\x67\x44\x66\x98");
        let errno = i32::from_be_bytes(header[4..8].try_into().unwrap());
        let cookie = u64::from_be_bytes(header[8..].try_into().unwrap());
        let end = 16 + if errno == 0 { self.awaited[&cookie] } else { 0 };
        let data = self.input.get(16..end)?.to_vec();
        self.input.drain(..end);
        self.awaited.remove(&cookie).unwrap();
        Some(Answer { cookie, errno, data })
    }
}
