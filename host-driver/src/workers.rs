//! Threads for file I/O, so that a slow file never keeps a polling loop from its heartbeats.
//!
//! In process there are no threads, and a job runs at once: simulated time would not wait for a
//! thread, and a run would not repeat.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::lock;
use crate::waker::Waker;

/// Work that may block.
pub trait Job: Send + 'static {
    fn run(&mut self) -> io::Result<()>;
}

/// Dropping it waits for the jobs that are running, and forgets those that have not started.
pub struct Workers<J> {
    shared: Arc<Shared<J>>,
    /// How many threads it is to have. They start with the first job.
    count: usize,
    threads: Vec<JoinHandle<()>>,
}

struct Shared<J> {
    queues: Mutex<Queues<J>>,
    has_work: Condvar,
    waker: Waker,
}

struct Queues<J> {
    waiting: VecDeque<J>,
    /// Jobs come back, since dropping one may free registered memory, which takes a command.
    finished: VecDeque<(J, io::Result<()>)>,
    is_stopping: bool,
}

impl<J: Job> Workers<J> {
    /// With one thread, jobs run in the order in which they were started.
    pub fn new(count: usize, waker: &Waker) -> Self {
        let queues =
            Queues { waiting: VecDeque::new(), finished: VecDeque::new(), is_stopping: false };
        let shared =
            Shared { queues: Mutex::new(queues), has_work: Condvar::new(), waker: waker.clone() };
        let count = if waker.is_in_process() { 0 } else { count };
        Self { shared: Arc::new(shared), count, threads: Vec::new() }
    }

    /// When the job has finished, the waker is woken.
    pub fn start(&mut self, job: J) {
        if self.threads.is_empty() {
            let spawn = |_| {
                let shared = self.shared.clone();
                thread::Builder::new().name("file I/O".into()).spawn(move || shared.work()).ok()
            };
            self.threads = (0..self.count).map_while(spawn).collect();
        }
        // Outside a simulation, the process is then at its limit of threads.
        if self.threads.is_empty() {
            return self.shared.run(job);
        }
        lock(&self.shared.queues).waiting.push_back(job);
        self.shared.has_work.notify_one();
    }

    pub fn next_finished(&mut self) -> Option<(J, io::Result<()>)> {
        lock(&self.shared.queues).finished.pop_front()
    }

    /// Makes dropping it return at once, for jobs that may never end.
    pub fn detach(&mut self) {
        self.threads.clear();
    }
}

impl<J: Job> Shared<J> {
    fn work(&self) {
        while let Some(job) = self.next_job() {
            self.run(job);
        }
    }

    fn next_job(&self) -> Option<J> {
        let is_idle = |queues: &mut Queues<J>| queues.waiting.is_empty() && !queues.is_stopping;
        let waited = self.has_work.wait_while(lock(&self.queues), is_idle);
        let mut queues = waited.unwrap_or_else(PoisonError::into_inner);
        if queues.is_stopping { None } else { queues.waiting.pop_front() }
    }

    fn run(&self, mut job: J) {
        // Otherwise its request would wait for ever.
        let result = catch_unwind(AssertUnwindSafe(|| job.run()))
            .unwrap_or_else(|_| Err(io::Error::other("the I/O thread panicked")));
        let mut queues = lock(&self.queues);
        queues.finished.push_back((job, result));
        let is_news = queues.finished.len() == 1;
        drop(queues);
        if is_news {
            self.waker.wake();
        }
    }
}

impl<J> Drop for Workers<J> {
    fn drop(&mut self) {
        lock(&self.shared.queues).is_stopping = true;
        self.shared.has_work.notify_all();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    impl Job for Option<Arc<Barrier>> {
        fn run(&mut self) -> io::Result<()> {
            self.as_ref().expect("a job without a barrier panics").wait();
            Ok(())
        }
    }

    #[test]
    fn jobs_run_side_by_side_and_a_panic_is_an_error() {
        let (mut workers, barrier) =
            (Workers::new(3, &Waker::default()), Arc::new(Barrier::new(4)));
        workers.start(None);
        (0..3).for_each(|_| workers.start(Some(barrier.clone())));
        barrier.wait();
        let finished = std::iter::repeat_with(|| workers.next_finished()).flatten().take(4);
        assert!(finished.into_iter().all(|(job, result)| job.is_some() == result.is_ok()));
    }
}
