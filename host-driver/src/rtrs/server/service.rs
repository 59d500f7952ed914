//! What the layer above sees of a server: requests, and the means to answer them now or later.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, io, mem};

use super::chunks::Parsed;
use crate::lock;
use crate::rtrs::{Buffer, Direction};
use crate::waker::Waker;

/// What a [`Server`](super::Server) does with requests.
pub trait Service {
    /// Performs one request. The client gets an error's errno, or else `EIO`.
    ///
    /// No heartbeat is answered meanwhile, so [`defer`](Incoming::defer) whatever may take long.
    fn serve(&mut self, request: &Incoming<'_>) -> io::Result<()>;

    /// The session's last path has ended. Requests that it has deferred may still be unfinished.
    fn end_session(&mut self, _session: &Session) {}

    /// Whether deferred requests that conflict take effect in the order in which they came.
    ///
    /// If not, which is the default, a client that loses a path must wait until that path's requests
    /// have finished before it can connect it again or repeat its writes.
    fn keeps_order(&self) -> bool {
        false
    }
}

/// A client's session, as the server knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Session {
    /// Tells it from every other.
    pub uuid: [u8; 16],
    /// What the client calls it, escaped so that it is safe to print.
    pub name: String,
    /// The client's address on this path.
    pub client: Ipv4Addr,
    /// Its addresses on all paths that the session had when the latest one joined.
    pub addresses: Vec<Ipv4Addr>,
}

/// A request from a client. Nothing in it can be trusted.
#[derive(Debug)]
#[non_exhaustive]
pub struct Incoming<'a> {
    /// Who sent it.
    pub session: &'a Session,
    /// Which way its data moves.
    pub direction: Direction,
    /// The message of the layer above.
    pub message: &'a [u8],
    /// A write's data, or the room for a read's. It holds leftovers of the same client until it is
    /// filled, and is valid until the request is answered.
    pub data: &'a Buffer,
    chunk: u16,
    mailbox: &'a Arc<Mailbox>,
    is_deferred: AtomicBool,
}

/// The answer that a deferred request is owed. Dropping it answers `EIO`.
#[derive(Debug)]
#[must_use = "dropping it fails the request"]
pub struct Reply {
    chunk: u16,
    data: Buffer,
    mailbox: Arc<Mailbox>,
    result: io::Result<()>,
}

/// Where a path's deferred requests are finished. Each [`Reply`] holds a reference.
pub struct Mailbox {
    finished: Mutex<Vec<(u16, io::Result<()>)>>,
    waker: Waker,
}

impl<'a> Incoming<'a> {
    pub(super) fn new(
        session: &'a Session,
        Parsed { direction, message, .. }: &'a Parsed,
        data: &'a Buffer,
        chunk: u16,
        mailbox: &'a Arc<Mailbox>,
    ) -> Self {
        let (direction, is_deferred) = (*direction, AtomicBool::new(false));
        Self { session, direction, message, data, chunk, mailbox, is_deferred }
    }

    /// Leaves the request unanswered when [`Service::serve`] returns, whatever that returns.
    ///
    /// # Panics
    /// If the request has been deferred already.
    pub fn defer(&self) -> Reply {
        assert!(!self.is_deferred.swap(true, Ordering::Relaxed), "a request was deferred twice");
        let result = Err(io::Error::from_raw_os_error(libc::EIO));
        Reply { chunk: self.chunk, data: self.data.clone(), mailbox: self.mailbox.clone(), result }
    }

    pub(super) fn is_deferred(&self) -> bool {
        self.is_deferred.load(Ordering::Relaxed)
    }
}

impl Reply {
    /// The request's [`data`](Incoming::data).
    pub fn data(&self) -> &Buffer {
        &self.data
    }

    /// Answers with the server's next poll, unless the request's path has ended. Any thread may call
    /// it, and it ends a wait on the server's cards.
    pub fn finish(mut self, result: io::Result<()>) {
        self.result = result;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let mut finished = lock(&self.mailbox.finished);
        finished.push((self.chunk, mem::replace(&mut self.result, Ok(()))));
        let is_news = finished.len() == 1;
        drop(finished);
        if is_news {
            self.mailbox.waker.wake();
        }
    }
}

impl Mailbox {
    pub fn new(waker: &Waker) -> Arc<Self> {
        Arc::new(Self { finished: Mutex::default(), waker: waker.clone() })
    }

    /// Each finished request's chunk and result.
    pub fn take(&self) -> Vec<(u16, io::Result<()>)> {
        mem::take(&mut lock(&self.finished))
    }
}

impl fmt::Debug for Mailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").finish_non_exhaustive()
    }
}
