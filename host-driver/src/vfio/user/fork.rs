//! Keeps `fork` from copying a descriptor that this process holds only for a moment, or that opens its memory.
//!
//! A child's copy of a userfaultfd would keep our memory watched after the simulator has let go.
//! Nobody would read its events, so our next `munmap` there would wait for ever.
//!
//! `posix_spawn`, which launches the manager, runs no handlers and needs none: its `exec` closes
//! the copy. Nothing may start a process while it holds an [`Unforked`], since that may be a `fork`.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once};

use crate::lock;

/// Held across a `fork`. It has the descriptors that are [`Withheld`].
static FORKS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// Held across this thread's `fork`. Without a destructor it also works while the thread exits.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Vec<RawFd>>>>> = const { Cell::new(None) };
}

/// Makes every later `fork` wait until there is no [`Unforked`].
pub fn install_handlers() {
    extern "C" fn before() {
        FORKING.set(Some(ManuallyDrop::new(lock(&FORKS))));
    }
    extern "C" fn after() {
        drop(FORKING.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        let withheld = FORKING.take().map(ManuallyDrop::into_inner);
        for &fd in withheld.iter().flat_map(|fds| fds.iter()) {
            // SAFETY: the number stays open, as its owner expects, and leads nowhere.
            unsafe {
                let nothing = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
                libc::dup3(nothing, fd, libc::O_CLOEXEC);
                libc::close(nothing);
            }
        }
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers only use a lock and system calls, as the child's one thread may.
        _ = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(in_child)) };
    });
}

/// While it lives, no child of `fork` gets a certain descriptor. It must be dropped before that is closed.
pub struct Withheld(RawFd);

impl Withheld {
    pub fn new(fd: &impl AsRawFd) -> Self {
        lock(&FORKS).push(fd.as_raw_fd());
        Self(fd.as_raw_fd())
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        lock(&FORKS).retain(|&fd| fd != self.0);
    }
}

/// A descriptor that holds `fork` up from its creation to its close.
pub struct Unforked<T> {
    /// It is dropped first.
    fd: T,
    _forks: MutexGuard<'static, Vec<RawFd>>,
}

impl<T> Unforked<T> {
    pub fn new(create: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let forks = lock(&FORKS);
        Ok(Self { fd: create()?, _forks: forks })
    }
}

impl<T: AsFd> AsFd for Unforked<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_cannot_read_a_descriptor_that_is_withheld() {
        install_handlers();
        let file = std::fs::File::open("/dev/zero").unwrap();
        // SAFETY: the child makes only system calls.
        let child_reads = || unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::_exit(
                    (libc::read(file.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1).into(),
                );
            }
            libc::waitpid(child, &mut status, 0);
            libc::WEXITSTATUS(status) == 1
        };
        let withheld = Withheld::new(&file);
        assert!(!child_reads());
        drop(withheld);
        assert!(child_reads());
    }
}
