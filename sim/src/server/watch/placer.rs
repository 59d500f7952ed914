//! The simulator's side of a client's placer: the thread that pins a page, and writes through the pin.
//!
//! The cards stand still while it is asked. One that does not answer, because its program has been
//! stopped, is left alone until it has.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ferronic::vfio::protocol::Placement;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use zerocopy::{FromZeros, IntoBytes};

use super::Piece;

/// How long a placer may take. One that can run needs microseconds.
const PATIENCE: Duration = Duration::from_millis(500);

/// By the inodes of their sockets, which come again with every region.
#[derive(Default)]
pub struct Placers(HashMap<u64, Arc<Placer>>);

pub struct Placer {
    socket: OwnedFd,
    /// The thread's end.
    far_end: OwnedFd,
    owes_reply: AtomicBool,
}

impl Placers {
    pub fn find_or_add(&mut self, socket: OwnedFd, far_end: OwnedFd) -> Result<Arc<Placer>, Errno> {
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let new = || Arc::new(Placer { socket, far_end, owes_reply: AtomicBool::new(false) });
        Ok(self.0.entry(inode).or_insert_with(new).clone())
    }

    /// Keeps one that owes a reply, which would otherwise be taken for that of its next request.
    pub fn forget_unused(&mut self) {
        self.0.retain(|_, placer| Arc::strong_count(placer) > 1 || !placer.catch_up());
    }
}

impl Placer {
    /// Pins the page that is at this address now, until the next [`place`](Self::place).
    pub fn pin(&self, page: u64) -> Result<(), Errno> {
        self.ask(Placement { page, ..Placement::new_zeroed() }.as_bytes())
    }

    /// Writes to the pinned page, and lets it go. After an error, no more of the bytes will land.
    pub fn place(&self, pieces: &[Piece]) -> Result<(), Errno> {
        let mut placement = Placement::new_zeroed();
        for (n, (offset, bytes)) in pieces.iter().enumerate() {
            placement.pieces[n] = [*offset, bytes.len() as u16];
        }
        let mut request = placement.as_bytes().to_vec();
        request.extend(pieces.iter().flat_map(|(_, bytes)| bytes));
        let outcome = self.ask(&request);
        if outcome == Err(Errno::TIMEDOUT) {
            // Bytes that were placed late could overwrite newer ones.
            let length = request.len();
            let taken_back = recv(&self.far_end, &mut request[..], RecvFlags::DONTWAIT);
            // The thread has seen nothing of it, so this one is to unpin the page and be answered.
            if taken_back.is_ok_and(|(count, _)| count == length) {
                self.send(Placement::new_zeroed().as_bytes())?;
            }
        }
        outcome
    }

    fn ask(&self, request: &[u8]) -> Result<(), Errno> {
        if !self.catch_up() {
            return Err(Errno::BUSY);
        }
        self.send(request)?;
        let deadline = Instant::now() + PATIENCE;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let fds = &mut [PollFd::new(&self.socket, PollFlags::IN)];
            // A failure only means another turn.
            let _ = poll(fds, Timespec::try_from(left).ok().as_ref());
            if let Some(outcome) = self.take_reply() {
                return outcome;
            }
        }
        self.owes_reply.store(true, Ordering::Relaxed);
        Err(Errno::TIMEDOUT)
    }

    /// Takes a late reply, and says whether none is owed any more.
    fn catch_up(&self) -> bool {
        let owes_reply = self.owes_reply.load(Ordering::Relaxed) && self.take_reply().is_none();
        self.owes_reply.store(owes_reply, Ordering::Relaxed);
        !owes_reply
    }

    fn send(&self, request: &[u8]) -> Result<(), Errno> {
        let count = send(&self.socket, request, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
        if count == request.len() { Ok(()) } else { Err(Errno::PIPE) }
    }

    fn take_reply(&self) -> Option<Result<(), Errno>> {
        let mut errno = 0i32;
        match (recv(&self.socket, errno.as_mut_bytes(), RecvFlags::DONTWAIT), errno) {
            (Err(Errno::AGAIN), _) => None,
            (Ok((4, _)), 0) => Some(Ok(())),
            (Ok((4, _)), 1..4096) => Some(Err(Errno::from_raw_os_error(errno))),
            _ => Some(Err(Errno::PIPE)),
        }
    }
}
