//! A userfaultfd that only reports what becomes of a process's mappings.
//!
//! Ranges are registered for write protection and never protected, so no access ever faults. A
//! thread that unmaps, moves or discards part of one waits until its event has been read, or until
//! the descriptor is closed. Every request acts on the creator's memory, whoever makes it.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use linux_raw_sys::general::{self as linux, uffdio_range};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_CONTINUE, UFFDIO_REGISTER, UFFDIO_UNREGISTER};
use rustix::io::Errno;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::device::PAGE_SIZE;

/// The most events that one read takes.
const BATCH: usize = 64;

pub struct Userfaultfd(OwnedFd);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageState {
    Watched,
    /// Its mapping, if it has one, is not registered.
    Unwatched,
    /// Some registered mapping is changing, and the thread responsible has not been let go.
    Changing,
}

/// `struct uffd_msg`, without its unions.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Message {
    event: u8,
    _reserved: [u8; 7],
    arguments: [u64; 3],
}

impl Userfaultfd {
    /// Makes one for this process, which needs no privilege. Fails with `ENOTSUP` if the kernel
    /// has no write-protect mode, as on arm64 before Linux 6.10.
    pub fn new() -> io::Result<Self> {
        let events = linux::UFFD_FEATURE_EVENT_UNMAP
            | linux::UFFD_FEATURE_EVENT_REMAP
            | linux::UFFD_FEATURE_EVENT_REMOVE;
        // Only with this feature, of Linux 6.7, can a mapping of an ordinary file be registered.
        Self::with(events | linux::UFFD_FEATURE_WP_ASYNC).or_else(|_| Self::with(events))
    }

    fn with(features: u32) -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | linux::UFFD_USER_MODE_ONLY.cast_signed();
        // SAFETY: the call takes no pointer.
        let this = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and ours alone.
            fd => Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
        };
        let (api, features) = (linux::UFFD_API.into(), features.into());
        let mut handshake = linux::uffdio_api { api, features, ioctls: 0 };
        this.request(UFFDIO_API, &mut handshake)?;
        // The reply has all of the kernel's features, and not just those asked for.
        if handshake.features & u64::from(linux::UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0 {
            return Err(Errno::NOTSUP.into());
        }
        Ok(this)
    }

    /// Takes over another process's, to read its events.
    pub fn adopt(fd: OwnedFd) -> Result<Self, Errno> {
        rustix::io::ioctl_fionbio(&fd, true).map(|()| Self(fd))
    }

    pub fn watch(&self, range: &Range<u64>) -> Result<(), Errno> {
        let (range, mode) = (span(range), linux::UFFDIO_REGISTER_MODE_WP.into());
        self.request(UFFDIO_REGISTER, &mut linux::uffdio_register { range, mode, ioctls: 0 })
    }

    pub fn unwatch(&self, range: &Range<u64>) -> Result<(), Errno> {
        self.request(UFFDIO_UNREGISTER, &mut span(range))
    }

    /// Linux counts a change from before it touches the mappings, which is earlier than its event
    /// can be read (`mmap_changing` in `userfaultfd_unmap_prep`).
    pub fn state_of(&self, address: u64) -> PageState {
        // This request first checks for a change and then for the registration. At most it goes on
        // to map a page from the page cache, as reading it would.
        let len = PAGE_SIZE as u64;
        let range = uffdio_range { start: address - address % len, len };
        let mut page = linux::uffdio_continue { range, mode: 0, mapped: 0 };
        match self.request(UFFDIO_CONTINUE, &mut page) {
            Err(Errno::AGAIN) => PageState::Changing,
            Err(Errno::NOENT | Errno::SRCH) => PageState::Unwatched,
            _ => PageState::Watched,
        }
    }

    /// Takes the events that wait, which lets their threads go on. Returns the addresses that no
    /// longer have the pages that they had.
    pub fn take_changes(&self) -> Vec<Range<u64>> {
        let mut messages = <[Message; BATCH]>::new_zeroed();
        let bytes = rustix::io::read(&self.0, messages.as_mut_bytes()).unwrap_or(0);
        let mut changes = Vec::new();
        for message in &messages[..bytes / size_of::<Message>()] {
            match (message.event.into(), message.arguments) {
                (linux::UFFD_EVENT_UNMAP | linux::UFFD_EVENT_REMOVE, [start, end, _]) => {
                    changes.push(start..end);
                }
                (linux::UFFD_EVENT_REMAP, [from, to, length]) => {
                    changes.extend([from, to].map(|start| start..start.saturating_add(length)));
                }
                _ => {}
            }
        }
        changes
    }

    fn request<T>(&self, request: u32, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: each caller gives the structure of its request, which holds no pointer of ours.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, &raw mut *argument) } {
            0 => Ok(()),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}

fn span(range: &Range<u64>) -> uffdio_range {
    uffdio_range { start: range.start, len: range.end.saturating_sub(range.start) }
}

impl AsFd for Userfaultfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
