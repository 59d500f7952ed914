//! One sleep for a loop that drives several cards, or that also serves files.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Card;
use crate::{Error, Result};

/// A card that vanishes raises no interrupt.
const LONGEST: Duration = Duration::from_secs(1);

impl Card {
    /// Like [`sleep`](Self::sleep), until any of `cards` interrupts, one of `files` is readable, or
    /// `timeout` has passed. It may return early.
    ///
    /// A card that fails is no error here, so that the others can go on. Its own calls report it.
    #[doc(hidden)]
    pub fn sleep_on_all(cards: &[Self], files: &[BorrowedFd], timeout: Duration) -> Result<()> {
        let cards = || cards.iter().filter(|card| card.control().alive().is_ok());
        let timeout = if cards().any(Self::has_news) { Duration::ZERO } else { timeout };
        if let Some(card) = cards().find(|card| card.device().is_in_process()) {
            // In process, only a wait on a card lets time pass, and it returns for news on any.
            card.wait(card.now().saturating_add(timeout)).ok();
        } else {
            let interrupts = cards().flat_map(|card| card.device().interrupt_files());
            let readable = |file| PollFd::from_borrowed_fd(file, PollFlags::IN);
            let mut all: Vec<_> = interrupts.chain(files.iter().copied()).map(readable).collect();
            match poll(&mut all, Timespec::try_from(timeout.min(LONGEST)).ok().as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(Error::os("wait for an interrupt", errno)),
            }
        }
        cards().for_each(|card| drop(card.wait_for_interrupt(Duration::ZERO)));
        Ok(())
    }

    /// Whether a sleep would miss something. If not, every completion queue is armed.
    fn has_news(&self) -> bool {
        let seen = self.0.interrupts_seen.load(Ordering::Relaxed);
        seen != self.control().interrupts() || !self.arm_if_idle().unwrap_or(false)
    }
}
