//! A descriptor that becomes readable when another thread takes an interrupt.
//!
//! The device's own descriptors are readable only until then, which a `poll` may never see.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

use crate::{Error, Result};

pub(crate) struct Watcher(OwnedFd);

impl Watcher {
    pub fn new() -> Result<Self> {
        let made = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        made.map(Self).map_err(|errno| Error::os("create an eventfd", errno))
    }

    pub fn signal(&self) {
        // It fails only if the counter is full, and then the descriptor is readable already.
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).ok();
    }

    pub fn clear(&self) {
        // It fails only if it was clear.
        rustix::io::read(&self.0, &mut [0; 8]).ok();
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
