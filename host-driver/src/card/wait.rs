//! The pauses of a loop that drives one card, or several.
//!
//! A loop looks at its queues, and then pauses. An interrupt in between must end that pause, though
//! a command or another thread may have taken it. So each thread's pause ends for every interrupt
//! since its last one. A call with a loop of its own counts from its own last look, and so leaves the
//! interrupts of its caller's loop alone.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Card;
use crate::control::CHECK_INTERVAL;
use crate::device::Wake;
use crate::interrupts::Watcher;
use crate::{Error, Result, lock};

thread_local! {
    /// Saves each [`Card::sleep_on_all`] the making of a descriptor.
    static SPARE_WATCHER: Cell<Option<Arc<Watcher>>> = const { Cell::new(None) };
}

impl Card {
    /// The pause of a polling loop: returns when there may be something new to poll, and at
    /// `deadline` at the latest. It fails if the firmware has crashed or the card is gone.
    ///
    /// In process it steps the simulation, and returns for news on *any* card. So one thread can
    /// poll several hosts, and wait on one.
    pub fn wait(&self, deadline: Duration) -> Result<()> {
        self.wait_for(deadline, Wake::Progress)
    }

    /// Like [`wait`](Self::wait), but leaves the CPU alone: it arms every completion queue of this
    /// card, and sleeps until an interrupt. While any of them holds a completion, it returns at once.
    pub fn sleep(&self, deadline: Duration) -> Result<()> {
        self.chores().finish_unattended();
        if self.arm_if_idle()? { self.wait_for_interrupt(deadline) } else { self.control().check() }
    }

    /// Arms every completion queue, unless one of them holds a completion.
    fn arm_if_idle(&self) -> Result<bool> {
        let cqs = lock(&self.0.cqs);
        if cqs.iter().any(|cq| cq.has_entries()) {
            return Ok(false);
        }
        cqs.iter().try_for_each(|cq| cq.keep_armed()).map(|()| true)
    }

    /// Sleeps until an interrupt, or until `deadline` at the latest. Only completion queues that
    /// the caller has armed raise one. It may return early.
    ///
    /// It returns at once if there was an interrupt since the calling thread last waited or slept.
    pub fn wait_for_interrupt(&self, deadline: Duration) -> Result<()> {
        self.wait_for(deadline, Wake::Interrupt)
    }

    /// Calls `ready`, with [`wait`](Self::wait) in between, until it gives a value. After `timeout`
    /// it fails with an error that names `what` it waited for.
    pub fn wait_until<T>(
        &self,
        what: &str,
        timeout: Duration,
        mut ready: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = self.now().saturating_add(timeout);
        loop {
            let (expired, seen) = (self.now() >= deadline, self.interrupts().count());
            match ready()? {
                Some(value) => return Ok(value),
                None if expired => return Err(Error::timeout(what, timeout)),
                None => self.pause(deadline, Wake::Progress, seen)?,
            }
        }
    }

    /// Like [`sleep`](Self::sleep), until any of `cards` interrupts, one of `files` is readable, or
    /// `timeout` has passed. It may return early.
    ///
    /// A card that fails is no error here, so that the others can go on. Its own calls report it.
    /// In process it is a [`wait`](Self::wait), which `files` do not end. A program with an event loop
    /// of its own uses a [`Notifier`](super::Notifier) instead.
    pub fn sleep_on_all(cards: &[Self], files: &[BorrowedFd], timeout: Duration) -> Result<()> {
        let all = cards;
        let cards = || all.iter().filter(|card| card.registers().alive().is_ok());
        let unless_news = || if cards().any(Self::has_news) { Duration::ZERO } else { timeout };
        if let Some(card) = cards().find(|card| card.device().is_in_process()) {
            // In process, only a wait on a card lets time pass, and it returns for news on any.
            let timeout = unless_news();
            card.wait(card.now().saturating_add(timeout)).ok();
        } else {
            let watcher = SPARE_WATCHER.take().map_or_else(|| Watcher::new().map(Arc::new), Ok)?;
            // Watching starts before the look for news, so that no interrupt falls between the two.
            all.iter().for_each(|card| card.interrupts().watch(&watcher));
            let timeout = unless_news();
            let interrupts = cards().flat_map(|card| card.device().interrupt_files());
            let slept = sleep_on_files(&watcher, interrupts.chain(files.iter().copied()), timeout);
            all.iter().for_each(|card| card.interrupts().unwatch(&watcher));
            SPARE_WATCHER.set(Some(watcher));
            slept?;
        }
        cards().for_each(|card| drop(card.wait_for_interrupt(Duration::ZERO)));
        Ok(())
    }

    /// Waits for `wake`, unless the count of interrupts has moved on from `seen`.
    pub(crate) fn pause(&self, deadline: Duration, wake: Wake, seen: u64) -> Result<()> {
        self.chores().finish_unattended();
        self.control().wait(deadline, wake, seen)
    }

    fn wait_for(&self, deadline: Duration, wake: Wake) -> Result<()> {
        let waited = self.pause(deadline, wake, self.interrupts().seen());
        self.interrupts().note_seen();
        waited
    }

    /// Whether a sleep would miss something. If not, every completion queue is armed.
    fn has_news(&self) -> bool {
        self.interrupts().seen() != self.interrupts().count()
            || !self.arm_if_idle().unwrap_or(false)
    }
}

/// Sleeps until `watcher` or one of `files` is readable.
fn sleep_on_files<'a>(
    watcher: &'a Watcher,
    files: impl Iterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> Result<()> {
    let readable = |file| PollFd::from_borrowed_fd(file, PollFlags::IN);
    let mut all = vec![readable(watcher.as_fd())];
    all.extend(files.map(readable));
    match poll(&mut all, Timespec::try_from(timeout.min(CHECK_INTERVAL)).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(errno) => return Err(Error::os("wait for an interrupt", errno)),
    }
    if !all[0].revents().is_empty() {
        watcher.clear();
    }
    Ok(())
}
