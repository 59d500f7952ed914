//! Keeps `fork` from copying a descriptor that this process holds only for a moment.
//!
//! A child's copy of a userfaultfd would keep our memory watched after the simulator has let go.
//! Nobody would read its events, so our next `munmap` there would wait for ever.
//!
//! `posix_spawn`, which launches the manager, runs no handlers and needs none: its `exec` closes
//! the copy. Nothing may start a process while it holds an [`Unforked`], since that may be a `fork`.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, Once};

use crate::lock;

static FORKS: Mutex<()> = Mutex::new(());

thread_local! {
    /// Held across this thread's `fork`. Without a destructor it also works while the thread exits.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, ()>>>> = const { Cell::new(None) };
}

/// Makes every later `fork` wait until there is no [`Unforked`].
pub fn install_handlers() {
    extern "C" fn before() {
        FORKING.set(Some(ManuallyDrop::new(lock(&FORKS))));
    }
    extern "C" fn after() {
        drop(FORKING.take().map(ManuallyDrop::into_inner));
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handlers only take and release a lock, which the child's one thread may do.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) });
}

/// A descriptor that holds `fork` up from its creation to its close.
pub struct Unforked<T> {
    /// It is dropped first.
    fd: T,
    _forks: MutexGuard<'static, ()>,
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
