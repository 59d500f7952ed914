//! The simulator's side of a client's placer: the thread that pins pages, and writes through the pin.
//!
//! The cards stand still while it is asked. One that does not answer, because its program has been
//! stopped, is left alone until it has.

use std::collections::HashMap;
use std::ops::Range;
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
const WITHOUT_WAITING: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// By the inodes of their sockets, which come again with every region.
#[derive(Default)]
pub struct Placers(HashMap<u64, Arc<Placer>>);

pub struct Placer {
    requests: OwnedFd,
    bytes: OwnedFd,
    /// The thread's end of `bytes`.
    unplaced: OwnedFd,
    owes_reply: AtomicBool,
}

impl Placers {
    pub fn find_or_add(&mut self, sockets: [OwnedFd; 3]) -> Result<Arc<Placer>, Errno> {
        let [requests, bytes, unplaced] = sockets;
        let inode = rustix::fs::fstat(&requests)?.st_ino;
        let new = || Arc::new(Placer { requests, bytes, unplaced, owes_reply: false.into() });
        Ok(self.0.entry(inode).or_insert_with(new).clone())
    }

    /// Keeps one that owes a reply, which would otherwise be taken for that of its next request.
    pub fn forget_unused(&mut self) {
        self.0.retain(|_, placer| Arc::strong_count(placer) > 1 || !placer.catch_up());
    }
}

impl Placer {
    /// Pins the pages that are at these addresses now, until the next [`place`](Self::place).
    pub fn pin(&self, pages: Range<u64>) -> Result<(), Errno> {
        let (address, size) = (pages.start, pages.end - pages.start);
        self.ask(&Placement { address, size, ..Placement::new_zeroed() })
    }

    /// Writes to the pinned pages, which start at `origin` of the pieces' region, and lets them go.
    /// Returns how many of the pieces have landed. The others never will.
    pub fn place(&self, origin: u64, pieces: &[Piece]) -> usize {
        let (mut placement, mut bytes) = (Placement::new_zeroed(), Vec::new());
        for (n, piece) in pieces.iter().enumerate() {
            placement.pieces[n] = [(piece.offset - origin) as u16, piece.bytes.len() as u16];
            bytes.extend_from_slice(&piece.bytes);
        }
        // If some do not fit, the thread misses them and says so.
        let sent = send(&self.bytes, &bytes, WITHOUT_WAITING).unwrap_or(0);
        if self.ask(&placement).is_ok() {
            return pieces.len();
        }
        // Bytes that were placed late, or twice, could overwrite newer ones.
        let taken_back = recv(&self.unplaced, &mut bytes[..], RecvFlags::DONTWAIT);
        let placed = sent.saturating_sub(taken_back.map_or(0, |(count, _)| count));
        let mut end = 0;
        let has_landed = |piece: &&Piece| {
            end += piece.bytes.len();
            end <= placed
        };
        pieces.iter().take_while(has_landed).count()
    }

    fn ask(&self, request: &Placement) -> Result<(), Errno> {
        if !self.catch_up() {
            return Err(Errno::BUSY);
        }
        if send(&self.requests, request.as_bytes(), WITHOUT_WAITING)? != size_of::<Placement>() {
            return Err(Errno::PIPE);
        }
        let deadline = Instant::now() + PATIENCE;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let fds = &mut [PollFd::new(&self.requests, PollFlags::IN)];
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

    fn take_reply(&self) -> Option<Result<(), Errno>> {
        let mut errno = 0i32;
        match (recv(&self.requests, errno.as_mut_bytes(), RecvFlags::DONTWAIT), errno) {
            (Err(Errno::AGAIN), _) => None,
            (Ok((4, _)), 0) => Some(Ok(())),
            (Ok((4, _)), 1..4096) => Some(Err(Errno::from_raw_os_error(errno))),
            _ => Some(Err(Errno::PIPE)),
        }
    }
}
