//! Queues of events behind a file descriptor, for completion channels, contexts and CM channels.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use rustix::net::{RecvFlags, SendFlags};

use crate::lock;

/// The events of one object that the program has taken and not acknowledged. The object must
/// outlive them, so destroying it waits.
#[derive(Default)]
pub struct Unacknowledged {
    count: Mutex<u32>,
    is_given_up: AtomicBool,
    changed: Condvar,
}

impl Unacknowledged {
    pub fn acknowledge(&self, events: u32) {
        let mut count = lock(&self.count);
        *count = count.saturating_sub(events);
        self.changed.notify_all();
    }

    /// Later waits end at once, since the object's device is being closed.
    pub fn give_up(&self) {
        self.is_given_up.store(true, Ordering::Relaxed);
    }

    pub fn wait(&self) {
        if !self.is_given_up.load(Ordering::Relaxed) {
            drop(self.changed.wait_while(lock(&self.count), |count| *count > 0));
        }
    }
}

/// Its descriptor is readable exactly while it holds an event.
pub struct EventQueue<T> {
    events: Mutex<VecDeque<(T, Arc<Unacknowledged>)>>,
    /// Holds one byte or none. Peeking at a socket waits just as a read of the kernel's channel
    /// does, with `O_NONBLOCK`, `SA_RESTART` and cancellation, and takes nothing away.
    readable: UnixStream,
    writer: UnixStream,
}

unsafe extern "C-unwind" {
    /// Declared here because `pthread_cancel` unwinds out of it.
    fn recv(socket: c_int, buffer: *mut c_void, length: usize, flags: c_int) -> isize;
}

impl<T> EventQueue<T> {
    pub fn new() -> io::Result<Arc<Self>> {
        let (readable, writer) = UnixStream::pair()?;
        Ok(Arc::new(Self { events: Mutex::default(), readable, writer }))
    }

    pub fn fd(&self) -> RawFd {
        self.readable.as_raw_fd()
    }

    pub fn push(&self, event: T, subject: &Arc<Unacknowledged>) {
        self.change(|events| events.push_back((event, subject.clone())));
    }

    /// Removes and returns the events of one object that have not been taken.
    pub fn withdraw(&self, subject: &Arc<Unacknowledged>) -> Vec<T> {
        self.change(|events| {
            let (withdrawn, kept): (VecDeque<_>, _) =
                events.drain(..).partition(|(_, other)| Arc::ptr_eq(subject, other));
            *events = kept;
            withdrawn.into_iter().map(|(event, _)| event).collect()
        })
    }

    /// Waits for the oldest event, or fails with `errno` set.
    ///
    /// The queue survives if another thread destroys its channel meanwhile, as programs do on their
    /// way out. The thread may be cancelled here, so no caller may hold anything with a destructor.
    pub fn take(self: &Arc<Self>) -> Option<T> {
        let held = std::mem::ManuallyDrop::new(self.clone());
        let event = loop {
            if let Some(event) = held.try_take() {
                break Some(event);
            }
            // SAFETY: it writes at most the one byte.
            if unsafe { recv(held.fd(), [0u8].as_mut_ptr().cast(), 1, libc::MSG_PEEK) } <= 0 {
                break None;
            }
        };
        drop(std::mem::ManuallyDrop::into_inner(held));
        event
    }

    fn try_take(&self) -> Option<T> {
        self.change(|events| {
            let (event, subject) = events.pop_front()?;
            *lock(&subject.count) += 1;
            Some(event)
        })
    }

    fn change<R>(&self, change: impl FnOnce(&mut VecDeque<(T, Arc<Unacknowledged>)>) -> R) -> R {
        let mut events = lock(&self.events);
        let was_empty = events.is_empty();
        let result = change(&mut events);
        // These fail only if the program has closed the descriptor, and then nobody is watching.
        match (was_empty, events.is_empty()) {
            (true, false) => drop(rustix::net::send(&self.writer, &[0], SendFlags::NOSIGNAL)),
            (false, true) => drop(rustix::net::recv(&self.readable, &mut [0], RecvFlags::DONTWAIT)),
            _ => {}
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;

    #[test]
    fn the_descriptor_is_readable_exactly_while_an_event_waits() {
        let queue = EventQueue::new().unwrap();
        let is_readable = || {
            let mut fds = [PollFd::new(&queue.readable, PollFlags::IN)];
            poll(&mut fds, Some(&Timespec::default())).unwrap() == 1
        };
        let (kept, destroyed) = (Arc::default(), Arc::default());
        queue.readable.set_nonblocking(true).unwrap();
        assert_eq!((is_readable(), queue.take()), (false, None));
        assert_eq!(io::Error::last_os_error().kind(), io::ErrorKind::WouldBlock);

        for (event, subject) in [(1, &destroyed), (2, &kept), (3, &destroyed)] {
            queue.push(event, subject);
        }
        assert_eq!((queue.take(), is_readable()), (Some(1), true));
        assert_eq!((queue.take(), is_readable()), (Some(2), true));
        assert_eq!((queue.withdraw(&destroyed), is_readable()), (vec![3], false));
        assert_eq!(*lock(&destroyed.count), 1);
        destroyed.acknowledge(1);
        destroyed.wait();
    }
}
