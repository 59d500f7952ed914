//! The card's MSI-X vectors, as eventfds.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use ferronic_bindings::host::limits::VECTORS;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::device::{Vectors, WAKE_VECTOR};
use crate::{Error, Result};

pub(crate) struct Interrupts(Vec<EventFd>);

impl Interrupts {
    pub fn new() -> Result<Self> {
        let eventfds = (0..VECTORS).map(|_| EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC));
        eventfds.collect::<Result<_, _>>().map(Self).map_err(|e| Error::os("create an eventfd", e))
    }

    pub fn eventfds(&self) -> &[EventFd] {
        &self.0
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        // SAFETY: each eventfd stays open for as long as `self` is borrowed.
        self.0.iter().map(|eventfd| unsafe { BorrowedFd::borrow_raw(eventfd.as_raw_fd()) })
    }

    pub fn wake(&self) {
        // It fails only if the counter is full, and then the vector is pending already.
        self.0[WAKE_VECTOR as usize].write(1).ok();
    }

    /// Takes the raised vectors, waiting up to `timeout` for one. `None` if `socket` has hung up.
    pub fn wait(
        &self,
        timeout: Duration,
        socket: Option<BorrowedFd<'_>>,
    ) -> Result<Option<Vectors>> {
        let vectors = self.fds().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let hang_up = socket.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::RDHUP));
        let mut fds: Vec<_> = vectors.chain(hang_up).collect();
        match poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(Error::os("wait for an interrupt", errno)),
        }
        let ready = |index: usize| fds.get(index).is_some_and(|fd| !fd.revents().is_empty());
        // A read fails if another thread has just taken that vector.
        let raised = (0..self.0.len()).filter(|&n| ready(n) && self.0[n].read().is_ok());
        Ok((!ready(self.0.len())).then(|| Vectors(raised.map(|n| 1 << n).sum())))
    }
}
