//! A card's interrupts as one descriptor, for a program's own `epoll` or `poll`.
//!
//! The descriptor is an epoll set of three things: the device's vectors, a watcher for those that
//! another thread takes first, and a timer, since a card that vanishes raises no interrupt.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::event::epoll;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::Card;
use crate::control::CHECK_INTERVAL;
use crate::interrupts::Watcher;
use crate::{Error, Result};

/// A descriptor that becomes readable when its card interrupts, and at least once a second.
///
/// It does so whichever thread takes the interrupt, and works level-triggered and edge-triggered. A
/// card can have any number. Each round of a loop goes in this order:
///
/// ```no_run
/// # fn wait_until_readable(_: impl std::os::fd::AsFd) {}
/// # fn run(card: ferronic::Card, cq: ferronic::CompletionQueue) -> ferronic::Result<()> {
/// let notifier = card.notifier()?;
/// loop {
///     notifier.clear()?;
///     while let Some(completion) = cq.poll()? {
///         println!("{completion}");
///     }
///     cq.arm()?;
///     wait_until_readable(&notifier);
/// }
/// # }
/// ```
pub struct Notifier {
    card: Card,
    set: OwnedFd,
    watcher: Arc<Watcher>,
    timer: OwnedFd,
}

impl Card {
    /// Makes a descriptor for the card's interrupts. A card in this process has none, which is
    /// [`Error::Unusable`]: its time passes only while the driver waits.
    pub fn notifier(&self) -> Result<Notifier> {
        if self.device().is_in_process() {
            return Err(self.registers().unusable(
                "a card in this process runs only inside the driver's waits, so it has no \
                 descriptor for `epoll` or `async`; use a card of `ferronic sim`",
            ));
        }
        let watcher = Arc::new(Watcher::new()?);
        let make = || {
            let (set, timer) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, check_timer()?);
            let own = [watcher.as_fd(), timer.as_fd()];
            for file in self.device().interrupt_files().into_iter().chain(own) {
                epoll::add(&set, file, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            }
            rustix::io::Result::Ok((set, timer))
        };
        let action = || format!("make a descriptor for the interrupts of {}", self.name());
        let (set, timer) = make().map_err(|errno| Error::os(action(), errno))?;
        self.interrupts().watch(&watcher);
        Ok(Notifier { card: self.clone(), set, watcher, timer })
    }
}

fn check_timer() -> rustix::io::Result<OwnedFd> {
    let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
    let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
    let period = Timespec::try_from(CHECK_INTERVAL).expect("the interval is short");
    let times = Itimerspec { it_interval: period, it_value: period };
    timerfd_settime(&timer, TimerfdTimerFlags::empty(), &times).map(|_| timer)
}

impl Notifier {
    /// The card that it belongs to.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Makes the descriptor unreadable until the next interrupt, without blocking. Look at the queues
    /// and the events afterwards, never before. It fails if the firmware has crashed or the card is
    /// gone.
    pub fn clear(&self) -> Result<()> {
        // It fails only if the timer has not expired.
        rustix::io::read(&self.timer, &mut [0; 8]).ok();
        self.watcher.clear();
        // Taking an interrupt signals the watcher again. If another thread was waiting on the device
        // instead, its signal must stay, since it may have left a vector there.
        if self.card.interrupts().collect()? {
            self.watcher.clear();
        }
        self.card.control().check()
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}

impl AsRawFd for Notifier {
    fn as_raw_fd(&self) -> RawFd {
        self.set.as_raw_fd()
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.card.interrupts().unwatch(&self.watcher);
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Notifier").field(&self.card.name()).finish()
    }
}
