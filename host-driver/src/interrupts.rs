//! Taking a card's interrupts, for any number of threads.
//!
//! The device hands each raised vector to one caller, so one thread at a time waits on it: the
//! leader. It counts what it takes, and tells everyone else: the followers, which sleep until it
//! leaves, and the [`Watcher`]s, which are descriptors. Each waiter compares the count with the one
//! from before it last looked at its queues, so it does not matter who took the interrupt.

mod watcher;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::Duration;

pub(crate) use self::watcher::Watcher;
use crate::device::{Vectors, Wake};
use crate::registers::Registers;
use crate::{Result, lock};

/// The vector of commands, asynchronous events and crashes.
pub(crate) const CONTROL_VECTOR: u32 = 0;
/// How long a follower pauses if the leader cannot tell when it is due: it polls, or its deadline
/// is in simulated time.
const FOLLOWER_PAUSE: Duration = Duration::from_micros(50);

pub(crate) struct Interrupts {
    registers: Arc<Registers>,
    waiters: Mutex<Waiters>,
    leader_has_left: Condvar,
    /// It changes only while `waiters` is locked.
    count: AtomicU64,
    announcements: AtomicU64,
    /// Whether the control vector was raised since [`Self::take_attention`].
    attention: AtomicBool,
    /// The other vectors that were raised since [`Self::take_completion_vectors`].
    completion_vectors: AtomicU32,
}

#[derive(Default)]
struct Waiters {
    has_leader: bool,
    followers: usize,
    watchers: Vec<Arc<Watcher>>,
    /// Whether somebody has left pending vectors to the leader, which may have been past looking.
    is_second_look_owed: bool,
    /// Whether a command has yet to raise the control vector for its answer.
    is_answer_due: bool,
}

thread_local! {
    /// For each card, the count when this thread last [noted](Interrupts::note_seen) it.
    static SEEN: RefCell<Vec<(Weak<Interrupts>, u64)>> = const { RefCell::new(Vec::new()) };
}

impl Interrupts {
    pub fn new(registers: Arc<Registers>) -> Self {
        Self {
            registers,
            waiters: Mutex::default(),
            leader_has_left: Condvar::new(),
            count: AtomicU64::new(0),
            announcements: AtomicU64::new(0),
            attention: AtomicBool::new(false),
            completion_vectors: AtomicU32::new(0),
        }
    }

    /// How many times interrupts have been taken.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    /// The count when the calling thread last noted it, or zero.
    pub fn seen(self: &Arc<Self>) -> u64 {
        let find = |all: &RefCell<Vec<(Weak<Self>, u64)>>| {
            let all = all.borrow();
            all.iter().find(|(of, _)| of.as_ptr() == Arc::as_ptr(self)).map(|&(_, seen)| seen)
        };
        // A thread that is ending has no record, and so its waits return early.
        SEEN.try_with(find).ok().flatten().unwrap_or(0)
    }

    /// Notes that the calling thread is about to look at all that interrupts so far have announced.
    pub fn note_seen(self: &Arc<Self>) {
        let _ = SEEN.try_with(|all| {
            let mut all = all.borrow_mut();
            match all.iter_mut().find(|(of, _)| of.as_ptr() == Arc::as_ptr(self)) {
                Some((_, seen)) => *seen = self.count(),
                None => {
                    all.retain(|(of, _)| of.strong_count() > 0);
                    all.push((Arc::downgrade(self), self.count()));
                }
            }
        });
    }

    /// Signals `watcher` whenever any thread takes an interrupt, from now on.
    pub fn watch(&self, watcher: &Arc<Watcher>) {
        lock(&self.waiters).watchers.push(watcher.clone());
    }

    pub fn unwatch(&self, watcher: &Arc<Watcher>) {
        lock(&self.waiters).watchers.retain(|other| !Arc::ptr_eq(other, watcher));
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

    /// The vectors of CQs that were raised since the last call, for a manager to pass on.
    pub fn take_completion_vectors(&self) -> Vectors {
        Vectors(self.completion_vectors.swap(0, Ordering::Relaxed))
    }

    pub fn has_completion_vectors(&self) -> bool {
        self.completion_vectors.load(Ordering::Relaxed) != 0
    }

    /// Notes that a command is starting. The next control vector is no announcement, whichever
    /// thread takes it. If it was one after all, the answer's counts in its place.
    pub fn expect_answer(&self) {
        lock(&self.waiters).is_answer_due = true;
    }

    /// Takes the vectors that are pending, without blocking. Returns whether this thread took any.
    pub fn collect(&self) -> Result<bool> {
        self.listen(Duration::ZERO, Wake::Interrupt, None).map(|taken| !taken.is_empty())
    }

    /// Waits as [`Device::wait`](crate::Device::wait) does, and returns the vectors that this thread
    /// has taken. It does not block if the [`count`](Self::count) has moved on from `seen`: an
    /// interrupt that was meant for the caller may have been taken by a command or another thread.
    pub fn listen(&self, deadline: Duration, wake: Wake, seen: Option<u64>) -> Result<Vectors> {
        let mut waiters = lock(&self.waiters);
        let missed = seen.is_some_and(|seen| seen != self.count());
        let deadline = if missed { Duration::ZERO } else { deadline };
        if waiters.has_leader {
            self.follow(waiters, deadline, wake);
            return Ok(Vectors::default());
        }
        waiters.has_leader = true;
        drop(waiters);
        let mut leader = Leader { interrupts: self, taken: Vectors::default() };
        let waited = self.registers.device().wait(deadline, wake);
        leader.taken = waited.map_err(|error| self.registers.fail(error))?;
        Ok(leader.taken)
    }

    /// Sleeps until the leader leaves, or until `deadline`.
    fn follow(&self, mut waiters: MutexGuard<'_, Waiters>, deadline: Duration, wake: Wake) {
        if deadline.is_zero() {
            waiters.is_second_look_owed = true;
            return;
        }
        let device = self.registers.device();
        let timeout = match deadline.saturating_sub(device.now()) {
            Duration::ZERO => return,
            _ if wake == Wake::Progress || device.is_in_process() => FOLLOWER_PAUSE,
            left => left,
        };
        waiters.followers += 1;
        let woken = self.leader_has_left.wait_timeout(waiters, timeout);
        woken.unwrap_or_else(|poisoned| poisoned.into_inner()).0.followers -= 1;
    }
}

/// The turn of the thread that waits on the device. It ends even if the device panics.
struct Leader<'a> {
    interrupts: &'a Interrupts,
    taken: Vectors,
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        let Self { interrupts, taken } = *self;
        let mut waiters = lock(&interrupts.waiters);
        waiters.has_leader = false;
        // All that a waiter looks at changes before the count does, or it could go back to sleep.
        if taken.contains(CONTROL_VECTOR) {
            let is_answer = std::mem::take(&mut waiters.is_answer_due);
            interrupts.announcements.fetch_add(u64::from(!is_answer), Ordering::Relaxed);
            interrupts.attention.store(true, Ordering::Relaxed);
        }
        if !taken.is_empty() {
            let of_cqs = taken.0 & !(1 << CONTROL_VECTOR);
            interrupts.completion_vectors.fetch_or(of_cqs, Ordering::Relaxed);
            interrupts.count.fetch_add(1, Ordering::Release);
        }
        // An edge-triggered `epoll` would not report a vector again that was left pending.
        if std::mem::take(&mut waiters.is_second_look_owed) || !taken.is_empty() {
            waiters.watchers.iter().for_each(|watcher| watcher.signal());
        }
        // Notifying is a system call, even for nobody.
        if waiters.followers > 0 {
            interrupts.leader_has_left.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::device::stand_in::StandIn;

    /// Two searches would otherwise take each other's questions for news, and ask without a pause.
    #[test]
    fn an_answer_is_no_announcement_whichever_thread_takes_it() {
        let device = Arc::new(StandIn::default());
        let interrupts = Interrupts::new(Arc::new(Registers::new(device.clone())));
        let raise_for_a_sleeper = |vector: u32| {
            device.pending.store(1 << vector, Ordering::SeqCst);
            let sleep = || interrupts.listen(Duration::MAX, Wake::Interrupt, None).unwrap();
            thread::scope(|scope| drop(scope.spawn(sleep)));
            interrupts.announcements()
        };
        interrupts.expect_answer();
        assert_eq!([1, CONTROL_VECTOR].map(raise_for_a_sleeper), [0, 0]);
        assert!(interrupts.take_attention(), "an event may have come with the answer");
        assert_eq!(raise_for_a_sleeper(CONTROL_VECTOR), 1);
    }
}
