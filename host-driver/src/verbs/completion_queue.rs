//! Completion queues, which match each CQE with its request and let go of that request's memory.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferronic_bindings::host::completion::{Cqe, Fault};
use ferronic_bindings::ids::Qpn;

use super::CompletionRing;
use super::request::Posted;
use super::srq::SrqOutstanding;
use crate::chores::Chores;
use crate::completion::{Completion, is_receive};
use crate::data_plane::Entry;
use crate::device::Wake;
use crate::{Card, Error, Result, lock};

/// Where queue pairs report finished work, in order for each queue.
#[derive(Clone)]
pub struct CompletionQueue(Arc<Shared>);

struct Shared {
    ring: Arc<CompletionRing>,
    /// It is locked for a whole poll, so that two threads retire work in order.
    queues: Mutex<Queues>,
}

/// The work queues that report to one CQ, by QPN and whether they are for receives.
type Queues = BTreeMap<(Qpn, bool), Requests>;

/// Where the requests of a work queue are kept.
pub(super) enum Requests {
    Own(SharedOutstanding),
    Shared(SrqOutstanding),
}

/// A queue pair adds to it, and its completion queue takes away.
pub(super) type SharedOutstanding = Arc<Mutex<Outstanding>>;

/// The requests of one work queue that the card may still be working on.
#[derive(Default)]
pub(super) struct Outstanding {
    /// The index in its ring of the first of `requests`.
    pub retired: u32,
    pub requests: VecDeque<Posted>,
    /// For the send queue of a connected QP, whom the requests go to.
    pub peer: Option<Ipv4Addr>,
    /// Whether the QP is in a state in which this queue takes requests.
    pub is_open: bool,
}

impl Outstanding {
    /// Requests ever posted, wrapping.
    pub fn posted(&self) -> u32 {
        self.retired.wrapping_add(self.requests.len() as u32)
    }

    /// Removes the request that a CQE names, and the unsignalled ones before it, which worked.
    #[inline(always)]
    fn retire(&mut self, cqe: &Cqe, chores: &Chores) -> Option<Completion> {
        let earlier = cqe.index.wrapping_sub(self.retired) as usize;
        let completion = Completion::decode(self.requests.get(earlier)?.id, cqe);
        for place in 0..=earlier {
            self.requests.pop_front()?.release(place < earlier || completion.is_success(), chores);
        }
        self.retired = cqe.index.wrapping_add(1);
        Some(completion)
    }
}

impl Requests {
    #[inline(always)]
    fn retire(&self, cqe: &Cqe, chores: &Chores) -> Option<Completion> {
        match self {
            Self::Own(queue) => lock(queue).retire(cqe, chores),
            Self::Shared(srq) => {
                let request = lock(srq).remove(cqe.index)?;
                let completion = Completion::decode(request.id, cqe);
                request.release(completion.is_success(), chores);
                Some(completion)
            }
        }
    }

    fn own(&self) -> Option<&SharedOutstanding> {
        if let Self::Own(queue) = self { Some(queue) } else { None }
    }
}

impl Card {
    /// Makes a completion queue for at least `entries` completions that have not been polled. One
    /// more than it holds fails it, and the queue pairs that use it.
    pub fn create_cq(&self, entries: usize) -> Result<CompletionQueue> {
        CompletionRing::new(self, entries, false).map(CompletionQueue::new)
    }

    /// Like [`create_cq`](Self::create_cq), but each completion has a [`timestamp`](Completion::timestamp).
    pub fn create_cq_with_timestamps(&self, entries: usize) -> Result<CompletionQueue> {
        CompletionRing::new(self, entries, true).map(CompletionQueue::new)
    }
}

impl CompletionQueue {
    fn new(ring: Arc<CompletionRing>) -> Self {
        Self(Arc::new(Shared { ring, queues: Mutex::default() }))
    }

    /// The card that it belongs to.
    pub fn card(&self) -> &Card {
        self.0.ring.card()
    }

    /// What asynchronous events call it.
    pub fn number(&self) -> u32 {
        self.0.ring.number()
    }

    /// How many completions it holds.
    pub fn capacity(&self) -> usize {
        self.0.ring.entries()
    }

    /// Makes it hold at least `entries` completions. Work and polls go on meanwhile, and no completion is
    /// lost or reordered.
    ///
    /// It does not shrink below the completions that it holds, or that signalled sends are about to give.
    /// That is [`Error::Invalid`].
    pub fn resize(&self, entries: usize) -> Result<()> {
        if entries < self.capacity() {
            let needed = self.signaled_sends().max(self.0.ring.count());
            if entries < needed {
                return Err(Error::Invalid(format!(
                    "CQ {} needs room for {needed} completions, not {entries}; poll them first",
                    self.number()
                )));
            }
        }
        self.0.ring.resize(entries)
    }

    fn signaled_sends(&self) -> usize {
        let queues = lock(&self.0.queues);
        let signaled = |queue: &SharedOutstanding| {
            lock(queue).requests.iter().filter(|request| request.is_signaled_send).count()
        };
        queues.values().filter_map(Requests::own).map(signaled).sum()
    }

    /// Takes the oldest completion, without blocking. Failed work is a completion too; an error
    /// means that the queue or the card has failed.
    ///
    /// A region that only the finished request kept alive is freed soon after: by a thread of the
    /// driver or, in process, by the next wait.
    pub fn poll(&self) -> Result<Option<Completion>> {
        let queues = lock(&self.0.queues);
        self.0.ring.pop()?.map(|entry| self.complete(&queues, &entry)).transpose()
    }

    /// Like [`poll`](Self::poll), but appends up to `limit` completions to `batch`, and returns how
    /// many. No other thread's poll comes between them. After an error, `batch` still has those that
    /// were taken before it.
    pub fn poll_batch(&self, batch: &mut Vec<Completion>, limit: usize) -> Result<usize> {
        let (queues, before) = (lock(&self.0.queues), batch.len());
        for entry in std::iter::from_fn(|| self.0.ring.take()).take(limit) {
            batch.push(self.complete(&queues, &entry)?);
        }
        if batch.len() == before && limit > 0 {
            self.0.ring.check()?;
        }
        Ok(batch.len() - before)
    }

    /// Takes the next completion, polling for at most `timeout`.
    pub fn wait(&self, timeout: Duration) -> Result<Completion> {
        self.card().wait_until("a completion", timeout, || self.poll_and_free())
    }

    /// Takes the next completion, sleeping for at most `timeout` until its interrupt.
    pub fn sleep(&self, timeout: Duration) -> Result<Completion> {
        let card = self.card();
        let deadline = card.now().saturating_add(timeout);
        loop {
            let (expired, seen) = (card.now() >= deadline, card.interrupts().count());
            match self.poll_and_free()? {
                Some(completion) => return Ok(completion),
                None if expired => return Err(Error::timeout("a completion", timeout)),
                None => self.keep_armed()?,
            }
            card.pause(deadline, Wake::Interrupt, seen)?;
        }
    }

    /// Asks for one interrupt, which ends [`Card::wait_for_interrupt`], as soon as the queue holds
    /// a completion that has not been polled.
    pub fn arm(&self) -> Result<()> {
        self.0.ring.arm(false)
    }

    /// Like [`arm`](Self::arm), but only failures and solicited receives count.
    pub fn arm_solicited(&self) -> Result<()> {
        self.0.ring.arm(true)
    }

    /// Whether a poll would give a completion. An interrupt does not say which queue raised it.
    pub fn has_completion(&self) -> bool {
        self.0.ring.has_entries()
    }

    /// Whether it holds a completion of the kind that [`arm_solicited`](Self::arm_solicited) asks for.
    pub fn has_solicited_completion(&self) -> bool {
        self.0.ring.holds(|cqe| Completion::decode(0, cqe).is_solicited())
    }

    /// Retires the request that a CQE names.
    #[inline(always)]
    fn complete(&self, queues: &Queues, Entry { cqe, time }: &Entry) -> Result<Completion> {
        let (card, queue) = (self.card(), queues.get(&(cqe.qpn, is_receive(cqe.opcode))));
        let retired = match queue {
            Some(queue) => queue.retire(cqe, card.chores()),
            None => None,
        };
        let Some(mut completion) = retired else {
            let problem = format!("it completed work never posted: {cqe:?}");
            return Err(card.registers().unusable(problem));
        };
        if completion.fault == Some(Fault::AckTimeout)
            && let Some(peer) = queue.and_then(|queue| lock(queue.own()?).peer)
        {
            let owner = card.clone();
            card.chores().defer(move || owner.forget_neighbour(peer));
        }
        if let Some(time) = time {
            completion.timestamp = Some(Card::time_of(time.get()));
        }
        Ok(completion)
    }

    /// A poll for a call that may block, which frees the completion's regions before it returns.
    fn poll_and_free(&self) -> Result<Option<Completion>> {
        Ok(self.poll()?.inspect(|_| self.card().chores().finish()))
    }

    /// Arms it for any completion, unless it still is.
    pub(crate) fn keep_armed(&self) -> Result<()> {
        self.0.ring.keep_armed()
    }

    pub(super) fn ring(&self) -> &Arc<CompletionRing> {
        &self.0.ring
    }

    pub(super) fn attach(&self, qpn: Qpn, receives: bool, requests: Requests) {
        lock(&self.0.queues).insert((qpn, receives), requests);
    }

    /// Forgets the work and the completions of a QP that the card has reset or destroyed.
    pub(super) fn forget(&self, qpn: Qpn, detach: bool) {
        let (mut queues, chores) = (lock(&self.0.queues), self.card().chores());
        let purged = self.0.ring.purge(qpn);
        if let Some(srq @ Requests::Shared(_)) = queues.get(&(qpn, true)) {
            // The shared queue goes on, and needs their places back.
            for cqe in purged.iter().filter(|cqe| is_receive(cqe.opcode)) {
                srq.retire(cqe, chores);
            }
        }
        for key in [(qpn, false), (qpn, true)] {
            if let Some(queue) = queues.get(&key).and_then(Requests::own) {
                let Outstanding { requests, .. } = std::mem::take(&mut *lock(queue));
                requests.into_iter().for_each(|request| request.release(false, chores));
            }
            if detach {
                queues.remove(&key);
            }
        }
        // Freeing regions takes commands, for which no poll must wait.
        drop(queues);
        chores.finish();
    }
}

impl std::fmt::Debug for CompletionQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CompletionQueue").field(&self.number()).finish()
    }
}
