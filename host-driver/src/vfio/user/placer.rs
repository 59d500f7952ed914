//! A thread that places a simulated card's writes in this process's private pages.
//!
//! A write by address lands in whatever is mapped there by then. So for each [`Placement`] the
//! simulator has this thread pin the pages, makes sure that they are the registered ones, and only
//! then sends the bytes. They go through the pin, whatever has become of the address.
//!
//! The pin is a registered buffer of an io_uring, whose descriptor Linux does not let a socket carry
//! to the simulator. It lasts for one placement, so regions do not count against `RLIMIT_MEMLOCK`.
//!
//! The thread never allocates: another may hold the allocator's lock while it waits for the simulator.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier};
use std::thread::{self, JoinHandle};

use io_uring::{IoUring, opcode, types};
use rustix::net::{SendFlags, send};
use zerocopy::{FromZeros, IntoBytes};

use crate::device::PAGE_SIZE;
use crate::vfio::protocol::{self, Placement};

const NO_BUFFER: libc::iovec = libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 };

/// Dropping it ends the thread.
pub struct Placer {
    /// The simulator's, as [`Placement`] lists them.
    sockets: [UnixStream; 3],
    thread: Option<JoinHandle<()>>,
    /// The token of the process that has the thread.
    process: u64,
}

struct Worker {
    requests: UnixStream,
    bytes: UnixStream,
    ring: IoUring,
    /// The address at which the pages were pinned.
    start: usize,
}

impl Placer {
    /// Fails unless it can pin `page`, as a sample.
    pub fn start(page: usize) -> io::Result<Self> {
        let ring = IoUring::builder().dontfork().build(1)?;
        // SAFETY: the table's one entry is empty.
        unsafe { ring.submitter().register_buffers(&[NO_BUFFER]) }?;
        let ((asker, requests), (sender, bytes)) = (UnixStream::pair()?, UnixStream::pair()?);
        let sockets = [asker, sender, bytes.try_clone()?];
        let mut worker = Worker { requests, bytes, ring, start: 0 };
        worker.pin(page, PAGE_SIZE)?;
        worker.unpin()?;

        // Starting a thread allocates, so it must be over before the simulator relies on the thread.
        let started = Arc::new(Barrier::new(2));
        let barrier = started.clone();
        let thread = spawn_without_signals(move || {
            barrier.wait();
            while worker.serve().is_ok() {}
        })?;
        started.wait();
        let process = protocol::process_token();
        Ok(Self { sockets, thread: Some(thread), process })
    }

    pub fn fds(&self) -> [BorrowedFd<'_>; 3] {
        self.sockets.each_ref().map(AsFd::as_fd)
    }
}

impl Drop for Placer {
    fn drop(&mut self) {
        let thread = self.thread.take();
        // A child of `fork` has no such thread, and shares the socket with its parent.
        if self.process == protocol::process_token()
            && self.sockets[0].shutdown(Shutdown::Both).is_ok()
        {
            thread.map(JoinHandle::join);
        } else {
            std::mem::forget(thread);
        }
    }
}

impl Worker {
    /// Answers one request, with an error number or zero.
    fn serve(&mut self) -> io::Result<()> {
        let mut request = Placement::new_zeroed();
        self.requests.read_exact(request.as_mut_bytes())?;
        let outcome = if request.size != 0 {
            self.pin(request.address as usize, request.size as usize)
        } else {
            let mut pieces = request.pieces.iter().take_while(|[_, length]| *length != 0);
            let copied = pieces.try_for_each(|&[offset, length]| self.copy(offset, length));
            self.unpin().and(copied)
        };
        let errno = outcome.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0);
        send(&self.requests, errno.as_bytes(), SendFlags::NOSIGNAL)?;
        Ok(())
    }

    fn pin(&mut self, start: usize, size: usize) -> io::Result<()> {
        self.start = start;
        self.set_buffer(libc::iovec { iov_base: start as *mut _, iov_len: size })
    }

    fn unpin(&self) -> io::Result<()> {
        self.set_buffer(NO_BUFFER)
    }

    fn set_buffer(&self, buffer: libc::iovec) -> io::Result<()> {
        // SAFETY: pinning changes no byte, and the kernel keeps the pages alive.
        unsafe { self.ring.submitter().register_buffers_update(0, &[buffer], None) }
    }

    /// Moves bytes that wait in the socket to `offset` of the pinned pages.
    fn copy(&mut self, offset: u16, length: u16) -> io::Result<()> {
        let socket = types::Fd(self.bytes.as_raw_fd());
        let target = self.start.wrapping_add(offset.into()) as *mut u8;
        let read = opcode::ReadFixed::new(socket, target, length.into(), 0);
        // SAFETY: the kernel writes only inside the pinned pages, which are lent to the card.
        unsafe { self.ring.submission().push(&read.rw_flags(libc::RWF_NOWAIT).build()) }
            .or(Err(ErrorKind::WouldBlock))?;
        loop {
            if let Err(error) = self.ring.submit_and_wait(1)
                && error.kind() != ErrorKind::Interrupted
            {
                return Err(error);
            }
            match self.ring.completion().next().map(|completion| completion.result()) {
                Some(count) if count == i32::from(length) => return Ok(()),
                Some(errno @ ..0) => return Err(io::Error::from_raw_os_error(-errno)),
                Some(_) => return Err(ErrorKind::UnexpectedEof.into()),
                None => {}
            }
        }
    }
}

/// The program's signals are for its own threads.
fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // SAFETY: these calls write only the two sets, for which zero is a valid start.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = thread::Builder::new().name("DMA placer".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, &mut all);
        thread
    }
}
