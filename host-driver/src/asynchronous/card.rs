//! Awaiting a card's completions and events.

use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::task::{self, Rounds, Task};
use crate::{AsyncEvent, Card, Completion, CompletionQueue, Error, Notifier, Result};

/// A [`Card`] whose completions and events can be awaited. Clones share one task.
///
/// Each wait is cancel-safe: dropping its future, as `select!` and `timeout` do, loses nothing. Each
/// fails once the card has, within a second if it vanishes. An interrupt does not say which queue
/// raised it, so it wakes every task that awaits the card.
#[derive(Clone)]
pub struct AsyncCard {
    notifier: Arc<Notifier>,
    pub(super) task: Arc<Task>,
}

impl AsyncCard {
    /// Serves `card` on the calling thread's runtime.
    ///
    /// A card in this process is refused with [`Error::Unusable`], since its time passes only in the
    /// driver's blocking waits. A card of `ferronic sim` works.
    ///
    /// # Panics
    /// If the runtime was built without I/O.
    pub fn new(card: &Card) -> Result<Self> {
        let (notifier, runtime) = (Arc::new(card.notifier()?), task::runtime()?);
        // The task has its own descriptor and a weak handle, so that the card closes with the user's
        // last handle, and not whenever the runtime gets round to dropping the task.
        let file = notifier.as_fd().try_clone_to_owned().map_err(cannot_wait)?;
        // SAFETY: the kernel's `epoll` gets a descriptor that an `OwnedFd` keeps open, and the same.
        let file = unsafe { AsyncFd::register_with_interest(file, Interest::READABLE) };
        let (file, weak) = (file.map_err(cannot_wait)?, Arc::downgrade(&notifier));
        let task = Task::spawn(&runtime, |rounds| take_interrupts(file, weak, rounds));
        Ok(Self { notifier, task: Arc::new(task) })
    }

    /// Takes the next completion of `cq`. Failed work is a completion too, as for
    /// [`poll`](CompletionQueue::poll).
    pub async fn completion(&self, cq: &CompletionQueue) -> Result<Completion> {
        self.until_polled(cq, || cq.poll()).await
    }

    /// Waits for a completion of `cq`, and then is [`poll_batch`](CompletionQueue::poll_batch). It
    /// returns 0 only for a `limit` of 0.
    pub async fn completions(
        &self,
        cq: &CompletionQueue,
        batch: &mut Vec<Completion>,
        limit: usize,
    ) -> Result<usize> {
        let poll = || Ok(Some(cq.poll_batch(batch, limit)?).filter(|&n| n > 0 || limit == 0));
        self.until_polled(cq, poll).await
    }

    /// Takes the next asynchronous event.
    pub async fn event(&self) -> Result<AsyncEvent> {
        self.task.until(|| self.next_event()).await
    }

    async fn until_polled<T>(
        &self,
        cq: &CompletionQueue,
        mut poll: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.owns(cq.card(), "completion queue")?;
        let poll_or_arm = || match poll()? {
            None => cq.keep_armed().map(|()| None),
            polled => Ok(polled),
        };
        self.task.until(poll_or_arm).await
    }
}

async fn take_interrupts(
    file: AsyncFd<OwnedFd>,
    notifier: Weak<Notifier>,
    rounds: Rounds,
) -> Result<()> {
    loop {
        file.readable().await.map_err(cannot_wait)?.clear_ready();
        let Some(notifier) = notifier.upgrade() else { return Ok(()) };
        notifier.clear()?;
        drop(notifier);
        rounds.announce();
    }
}

fn cannot_wait(cause: impl Into<std::io::Error>) -> Error {
    Error::os("wait for a card's interrupts", cause)
}

impl Deref for AsyncCard {
    type Target = Card;

    fn deref(&self) -> &Card {
        self.notifier.card()
    }
}

impl std::fmt::Debug for AsyncCard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AsyncCard").field(&self.name()).finish()
    }
}
