//! The pauses of a loop that drives one card, or several.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Card;
use crate::control::CHECK_INTERVAL;
use crate::device::Wake;
use crate::{Error, Result, lock};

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
            let expired = self.now() >= deadline;
            match ready()? {
                Some(value) => return Ok(value),
                None if expired => return Err(Error::timeout(what, timeout)),
                None => self.wait(deadline)?,
            }
        }
    }

    /// Like [`sleep`](Self::sleep), until any of `cards` interrupts, one of `files` is readable, or
    /// `timeout` has passed. It may return early.
    ///
    /// A card that fails is no error here, so that the others can go on. Its own calls report it.
    #[doc(hidden)]
    pub fn sleep_on_all(cards: &[Self], files: &[BorrowedFd], timeout: Duration) -> Result<()> {
        let cards = || cards.iter().filter(|card| card.registers().alive().is_ok());
        let timeout = if cards().any(Self::has_news) { Duration::ZERO } else { timeout };
        if let Some(card) = cards().find(|card| card.device().is_in_process()) {
            // In process, only a wait on a card lets time pass, and it returns for news on any.
            card.wait(card.now().saturating_add(timeout)).ok();
        } else {
            let interrupts = cards().flat_map(|card| card.device().interrupt_files());
            let readable = |file| PollFd::from_borrowed_fd(file, PollFlags::IN);
            let mut all: Vec<_> = interrupts.chain(files.iter().copied()).map(readable).collect();
            match poll(&mut all, Timespec::try_from(timeout.min(CHECK_INTERVAL)).ok().as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(Error::os("wait for an interrupt", errno)),
            }
        }
        cards().for_each(|card| drop(card.wait_for_interrupt(Duration::ZERO)));
        Ok(())
    }

    fn wait_for(&self, deadline: Duration, wake: Wake) -> Result<()> {
        let seen = &self.0.interrupts_seen;
        let waited = self.control().wait(deadline, wake, seen.load(Ordering::Relaxed));
        seen.store(self.interrupts().count(), Ordering::Relaxed);
        waited
    }

    /// Whether a sleep would miss something. If not, every completion queue is armed.
    fn has_news(&self) -> bool {
        let seen = self.0.interrupts_seen.load(Ordering::Relaxed);
        seen != self.interrupts().count() || !self.arm_if_idle().unwrap_or(false)
    }
}
