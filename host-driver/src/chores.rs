//! Work that a poll comes across and must not do, since it waits for the firmware: freeing a key
//! whose last reference a completion has released, or forgetting a silent peer.
//!
//! A thread does it at once. In process there is none, because a run would not repeat, and the polling
//! thread's next wait does it, on whichever card. Any call that depends on a chore calls [`Chores::finish`] first.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::thread;

use crate::{Error, Result, lock};

type Chore = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The cards in this process to which this thread has left chores. It may poll many, and wait on one.
    static UNATTENDED: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
}

/// Dropping it ends its thread.
pub(crate) struct Chores {
    shared: Arc<Shared>,
    has_thread: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_work: Condvar,
    /// Held while chores run, which makes [`Chores::finish`] wait for those of another thread.
    running: Mutex<()>,
    /// Chores that wait or run.
    unfinished: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Chore>,
    is_stopping: bool,
}

impl Chores {
    pub fn new(has_thread: bool) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        if has_thread {
            let shared = shared.clone();
            let spawned = thread::Builder::new().name("chores".into()).spawn(move || shared.work());
            spawned.map_err(|cause| Error::os("start a thread", cause))?;
        }
        Ok(Self { shared, has_thread })
    }

    /// Leaves `chore` for later. It must not call [`finish`](Self::finish).
    #[cold]
    pub fn defer(&self, chore: impl FnOnce() + Send + 'static) {
        let mut queue = lock(&self.shared.queue);
        self.shared.unfinished.fetch_add(1, Ordering::Relaxed);
        if !self.has_thread {
            // A thread that is ending waits no more.
            let _ = UNATTENDED.try_with(|all| {
                // A thread that never waits must not keep a card twice, or one that has closed.
                let (mut all, ours) = (all.borrow_mut(), Arc::downgrade(&self.shared));
                all.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&ours));
                all.push(ours);
            });
        }
        queue.waiting.push_back(Box::new(chore));
        self.shared.has_work.notify_one();
    }

    /// Drops a reference at once, but its object later if that was the last.
    pub fn release<T: Send + 'static>(&self, reference: Arc<T>) {
        if let Some(object) = Arc::into_inner(reference) {
            self.defer(move || drop(object));
        }
    }

    /// Returns once every chore so far is done.
    pub fn finish(&self) {
        if self.shared.unfinished.load(Ordering::Acquire) > 0 {
            self.shared.run_waiting();
        }
    }

    /// The same if no thread will do them, and for what this thread has left to other such cards.
    pub fn finish_unattended(&self) {
        if !self.has_thread {
            self.finish();
            let others = UNATTENDED.try_with(RefCell::take).unwrap_or_default();
            others.iter().filter_map(Weak::upgrade).for_each(|shared| shared.run_waiting());
        }
    }
}

impl Shared {
    fn work(&self) {
        loop {
            let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.is_stopping;
            let waited = self.has_work.wait_while(lock(&self.queue), is_idle);
            if waited.unwrap_or_else(PoisonError::into_inner).is_stopping {
                return;
            }
            self.run_waiting();
        }
    }

    fn run_waiting(&self) {
        let _running = lock(&self.running);
        let waiting = std::mem::take(&mut lock(&self.queue).waiting);
        for chore in waiting {
            chore();
            self.unfinished.fetch_sub(1, Ordering::Release);
        }
    }
}

impl Drop for Chores {
    fn drop(&mut self) {
        lock(&self.shared.queue).is_stopping = true;
        self.shared.has_work.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_never_waits_remembers_each_open_card_once() {
        let (lasting, other) = (Chores::new(false).unwrap(), Chores::new(false).unwrap());
        for _ in 0..100 {
            for chores in [&Chores::new(false).unwrap(), &lasting] {
                chores.defer(|| ());
                chores.finish();
            }
        }
        let chore = Arc::new(());
        let held = chore.clone();
        lasting.defer(|| drop(held));
        assert_eq!(UNATTENDED.with_borrow(Vec::len), 1);
        other.finish_unattended();
        assert_eq!(Arc::strong_count(&chore), 1);
    }
}
