//! A background task, and the waits of those who depend on its rounds.

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::{Error, Result};

/// A task that goes round until it fails. Dropping this ends it.
pub(super) struct Task {
    /// Changes with each round, and holds the error that ended the task.
    rounds: watch::Receiver<Option<Error>>,
    task: AbortHandle,
}

/// The task's way to say that there may be news.
pub(super) struct Rounds(watch::Sender<Option<Error>>);

impl Rounds {
    pub fn announce(&self) {
        self.0.send_replace(None);
    }
}

/// The runtime of the calling thread.
pub(super) fn runtime() -> Result<Handle> {
    Handle::try_current().map_err(|_| Error::Invalid("this call needs a Tokio runtime".into()))
}

impl Task {
    pub fn spawn<F>(runtime: &Handle, run: impl FnOnce(Rounds) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, rounds) = watch::channel(None);
        let running = run(Rounds(sender.clone()));
        let task = runtime.spawn(async move { sender.send_replace(running.await.err()) });
        Self { rounds, task: task.abort_handle() }
    }

    /// A follower of the rounds that come after this call.
    pub fn follow(&self) -> Follower {
        let mut rounds = self.rounds.clone();
        rounds.mark_unchanged();
        Follower(rounds)
    }

    /// Calls `ready` now and after each round, until it gives a value. Nothing is awaited between
    /// that and the return, so cancelling it loses none.
    pub async fn until<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        // A queue that is never empty must not keep other tasks from running.
        tokio::task::coop::consume_budget().await;
        let mut follower = self.follow();
        loop {
            match ready()? {
                Some(value) => return Ok(value),
                None => follower.next_round().await?,
            }
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(super) struct Follower(watch::Receiver<Option<Error>>);

impl Follower {
    /// Returns once there has been a round since the last call. It fails if none can come.
    pub async fn next_round(&mut self) -> Result<()> {
        if self.0.changed().await.is_ok() {
            return Ok(());
        }
        let stopped =
            || Error::Invalid("the Tokio runtime that served the card has stopped".into());
        Err(self.0.borrow().clone().unwrap_or_else(stopped))
    }
}
