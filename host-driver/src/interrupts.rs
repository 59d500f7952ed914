//! Taking a card's interrupts, for any number of threads.
//!
//! The device hands each raised vector to one caller, so one thread at a time waits on it. That
//! thread counts what it takes, and the others learn of an interrupt from the count.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use crate::Result;
use crate::device::{Vectors, Wake};
use crate::registers::Registers;

/// The vector of commands, asynchronous events and crashes.
pub(crate) const CONTROL_VECTOR: u32 = 0;
/// How long a thread pauses while another one waits on the device.
const FOLLOWER_PAUSE: Duration = Duration::from_micros(50);

pub(crate) struct Interrupts {
    registers: Arc<Registers>,
    /// Held by the one thread that waits on the device, so that no other takes its interrupt.
    waiter: Mutex<()>,
    count: AtomicU64,
    announcements: AtomicU64,
    /// Whether the control vector was raised since [`Self::take_attention`].
    attention: AtomicBool,
}

impl Interrupts {
    pub fn new(registers: Arc<Registers>) -> Self {
        Self {
            registers,
            waiter: Mutex::new(()),
            count: AtomicU64::new(0),
            announcements: AtomicU64::new(0),
            attention: AtomicBool::new(false),
        }
    }

    /// How many times interrupts have been taken.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    /// How many times the control vector was raised by something other than a command, or a
    /// neighbour was forgotten. While this stays the same, so do the card's neighbours.
    pub fn announcements(&self) -> u64 {
        self.announcements.load(Ordering::Relaxed)
    }

    pub fn count_announcement(&self) {
        self.announcements.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether the control vector was raised since the last call.
    pub fn take_attention(&self) -> bool {
        self.attention.swap(false, Ordering::Relaxed)
    }

    /// Takes the vectors that are pending, without blocking.
    pub fn collect(&self) -> Result<()> {
        self.listen(Duration::ZERO, Wake::Interrupt, None)
    }

    /// Like [`take`](Self::take), outside a command.
    pub fn listen(&self, deadline: Duration, wake: Wake, seen: Option<u64>) -> Result<()> {
        if self.take(deadline, wake, seen)?.contains(CONTROL_VECTOR) {
            self.count_announcement();
        }
        Ok(())
    }

    /// Waits as [`Device::wait`](crate::Device::wait) does. It does not block if the
    /// [`count`](Self::count) has moved on from `seen`: an interrupt that was meant for the caller
    /// may have been taken by a command or another thread.
    pub fn take(&self, deadline: Duration, wake: Wake, seen: Option<u64>) -> Result<Vectors> {
        let device = self.registers.device();
        let _waiter = match self.waiter.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(guard)) => guard.into_inner(),
            Err(TryLockError::WouldBlock) => {
                if device.now() < deadline {
                    std::thread::sleep(FOLLOWER_PAUSE);
                }
                return Ok(Vectors::default());
            }
        };
        let missed = seen.is_some_and(|seen| seen != self.count());
        let waited = device.wait(if missed { Duration::ZERO } else { deadline }, wake);
        let vectors = waited.map_err(|error| self.registers.fail(error))?;
        if vectors.contains(CONTROL_VECTOR) {
            self.attention.store(true, Ordering::Relaxed);
        }
        if !vectors.is_empty() {
            self.count.fetch_add(1, Ordering::Release);
        }
        Ok(vectors)
    }
}
