//! Follows the doorbells, and holds as few WQEs as `work_queues.sv` does. Nothing is ever pushed.

use fastrand::Rng;
use ferronic_bindings::card::map::{CACHED_WQES, FETCHED_WQES};
use ferronic_bindings::card::words::{LookupStatus, NotificationFlags, QueueAction, QueueStatus};
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::host::work::{ReceiveWqe, SendWqe};
use ferronic_rig::Memory;
use zerocopy::{FromZeros, IntoBytes};

use super::events::Events;

pub const SEND: usize = 0;
pub const RECEIVE: usize = 1;
const WQE_BYTES: [usize; 2] = [size_of::<SendWqe>(), size_of::<ReceiveWqe>()];

/// A slot, and [`SEND`] or [`RECEIVE`].
pub type Name = (u32, usize);

#[derive(Clone, Default)]
pub struct Queue {
    pub posted: u32,
    is_open: bool,
    is_watched: bool,
    /// The WQE after those held could not be fetched.
    is_broken: bool,
    /// The fetch that is under way has been forgotten.
    is_stale: bool,
    ring: u64,
    entries: u32,
    first: u32,
    held: u32,
    /// The first index and the count of the fetch that is under way.
    fetch: Option<(u32, u32)>,
    cache: Vec<SendWqe>,
}

impl Queue {
    pub fn status(&self) -> QueueStatus {
        QueueStatus::FETCHING.when(self.fetch.is_some())
    }

    /// Whether a WQE is held, and whatever is in its place.
    pub fn find(&self, index: u32) -> (LookupStatus, SendWqe) {
        let status = match index.wrapping_sub(self.first) {
            ahead if ahead < self.held => LookupStatus::Ready,
            ahead if ahead == self.held && self.is_broken => LookupStatus::Unreadable,
            _ => LookupStatus::Absent,
        };
        let wqe = self.cache.get((index % CACHED_WQES) as usize);
        (status, wqe.copied().unwrap_or_else(SendWqe::new_zeroed))
    }

    pub fn address(&self, side: usize, index: u32) -> u64 {
        self.ring + u64::from(index % self.entries) * WQE_BYTES[side] as u64
    }

    fn forget(&mut self) {
        (self.held, self.is_broken, self.is_stale) = (0, false, self.fetch.is_some());
    }

    /// Starts a fetch if there is room for all that its aligned batch has, and returns whether it did.
    fn plan(&mut self) -> bool {
        if !self.is_open || self.is_broken || self.fetch.is_some() {
            return false;
        }
        let (next, batch) = (self.first.wrapping_add(self.held), self.entries.min(FETCHED_WQES));
        let count = self.posted.wrapping_sub(next).min(batch - next % batch);
        self.fetch = (count != 0 && self.held + count <= CACHED_WQES).then_some((next, count));
        self.fetch.is_some()
    }
}

pub struct WorkQueues {
    queues: Vec<[Queue; 2]>,
    fetching: Vec<Name>,
    first_index: u32,
}

impl WorkQueues {
    pub fn new(first_index: u32) -> Self {
        let queues = vec![Default::default(); MAX_QPS as usize];
        Self { queues, fetching: Vec::new(), first_index }
    }

    pub fn get(&self, (slot, side): Name) -> &Queue {
        &self.queues[slot as usize][side]
    }

    fn update(&mut self, (slot, side): Name, change: impl FnOnce(&mut Queue)) {
        let queue = &mut self.queues[slot as usize][side];
        change(queue);
        if queue.plan() {
            self.fetching.push((slot, side));
        }
    }

    pub fn ring(&mut self, (slot, side): Name, posted: u32, events: &mut Events) {
        self.update((slot, side), |queue| {
            let allowed = queue.posted.wrapping_sub(queue.first)..=queue.entries;
            if !queue.is_open || !allowed.contains(&posted.wrapping_sub(queue.first)) {
                return events.notify(slot, NotificationFlags::BAD_DOORBELL);
            }
            queue.posted = posted;
            let flags = NotificationFlags::RECEIVE.when(side == RECEIVE && queue.is_watched)
                | NotificationFlags::SEND.when(side == SEND && queue.is_broken);
            events.notify(slot, flags);
        });
    }

    pub fn release(&mut self, name: Name, first: u32) {
        self.update(name, |queue| {
            let is_posted = queue.posted.wrapping_sub(first) as i32 >= 0;
            assert!(is_posted || !queue.is_open, "WQEs are released that were never posted");
            match queue.held.checked_sub(first.wrapping_sub(queue.first)) {
                Some(held) => queue.held = held,
                None => queue.forget(),
            }
            queue.first = first;
        });
    }

    pub fn control(&mut self, name: Name, action: QueueAction, ring: u64, entries_log: u32) {
        let first = self.first_index;
        self.update(name, |queue| match action {
            QueueAction::Open => {
                assert!(
                    queue.fetch.is_none(),
                    "a queue is opened during a fetch from its old ring"
                );
                *queue = Queue { is_open: true, ring, first, posted: first, ..Queue::default() };
                queue.entries = 1 << entries_log;
                queue.cache = vec![SendWqe::new_zeroed(); CACHED_WQES as usize];
            }
            QueueAction::Close => queue.is_open = false,
            QueueAction::Watch => queue.is_watched = true,
            QueueAction::Refetch => queue.forget(),
        });
    }

    pub fn is_busy(&self) -> bool {
        !self.fetching.is_empty()
    }

    /// Ends any one fetch. It reads the ring only now.
    pub fn step(&mut self, memory: &Memory, events: &mut Events, rng: &mut Rng) {
        let Some(chosen) = rng.choice(0..self.fetching.len()) else { return };
        let (slot, side) = self.fetching.swap_remove(chosen);
        self.update((slot, side), |queue| {
            let (next, count) = queue.fetch.take().expect("a fetch is under way");
            let is_read = (0..count).map(|wqe| next.wrapping_add(wqe)).all(|index| {
                let iova = queue.address(side, index);
                let wqe = &mut queue.cache[(index % CACHED_WQES) as usize];
                let bytes = if side == SEND { wqe.as_mut_bytes() } else { wqe.sges.as_mut_bytes() };
                memory.dma_read(iova, bytes)
            });
            let is_wanted = !std::mem::take(&mut queue.is_stale);
            queue.held += if is_wanted && is_read { count } else { 0 };
            queue.is_broken |= is_wanted && !is_read;
            let flags = NotificationFlags::SEND.when(side == SEND && is_wanted);
            events.notify(slot, if queue.is_open { flags } else { NotificationFlags::RESUME });
        });
    }
}
