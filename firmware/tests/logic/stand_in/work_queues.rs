//! Follows the doorbells, and holds as few WQEs as `work_queues.sv` does. Nothing is ever pushed.

use std::mem::offset_of;

use fastrand::Rng;
use ferronic_bindings::card::map::{CACHED_WQES, FETCHED_WQES};
use ferronic_bindings::card::words::{
    LookupStatus, NotificationFlags, QueueAction, QueueControl, QueueStatus,
};
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::host::work::{ReceiveWqe, SendWqe, WideReceiveWqe, WideSendWqe};
use ferronic_rig::Memory;
use zerocopy::{FromZeros, IntoBytes};

use super::events::Events;

pub const SEND: usize = 0;
pub const RECEIVE: usize = 1;
const WQE_BYTES: [usize; 2] = [size_of::<SendWqe>(), size_of::<ReceiveWqe>()];

/// A slot, and [`SEND`] or [`RECEIVE`].
pub type Name = (u32, usize);

/// A ring of WQEs in the host's memory.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub iova: u64,
    pub entries: u32,
    pub is_wide: bool,
}

impl Ring {
    /// How many narrow WQEs one of its own counts for.
    pub fn width(&self) -> u32 {
        1 + u32::from(self.is_wide)
    }

    fn entry(&self, side: usize, place: u32) -> u64 {
        self.iova + u64::from(place * self.width()) * WQE_BYTES[side] as u64
    }

    /// Where a send WQE has its inline data.
    pub fn inline_data(&self, index: u32) -> u64 {
        match self.is_wide {
            true => self.entry(SEND, self.entries + index % self.entries),
            false => self.entry(SEND, index % self.entries) + offset_of!(SendWqe, sges) as u64,
        }
    }

    /// Fetches a WQE of either side or width, with its SGEs where a wide send has them.
    pub fn read(&self, memory: &Memory, side: usize, index: u32) -> Option<WideSendWqe> {
        let (mut wide, mut receive) = (WideSendWqe::new_zeroed(), WideReceiveWqe::new_zeroed());
        let bytes = if side == SEND { wide.as_mut_bytes() } else { receive.as_mut_bytes() };
        let bytes = &mut bytes[..WQE_BYTES[side] * self.width() as usize];
        let is_read = memory.dma_read(self.entry(side, index % self.entries), bytes);
        if side == RECEIVE {
            [wide.wqe.sges, wide.more_sges] = zerocopy::transmute!(receive);
        }
        is_read.then_some(wide)
    }
}

#[derive(Clone, Default)]
pub struct Queue {
    pub posted: u32,
    pub ring: Ring,
    /// Of a receive queue's keys.
    pub pd: u32,
    /// It has no ring, and holds only the WQE last taken from an SRQ.
    is_shared: bool,
    is_open: bool,
    is_watched: bool,
    /// The WQE after those held could not be fetched.
    is_broken: bool,
    /// The fetch that is under way has been forgotten.
    is_stale: bool,
    first: u32,
    held: u32,
    /// The first index and the count of the fetch that is under way.
    fetch: Option<(u32, u32)>,
    cache: Vec<WideSendWqe>,
}

impl Queue {
    pub fn status(&self) -> QueueStatus {
        QueueStatus::FETCHING.when(self.fetch.is_some())
    }

    /// Whether a WQE is held, and whatever is in its place.
    pub fn find(&self, index: u32) -> (LookupStatus, WideSendWqe) {
        let status = match index.wrapping_sub(self.first) {
            ahead if ahead < self.held || self.is_shared => LookupStatus::Ready,
            ahead if ahead == self.held && self.is_broken => LookupStatus::Unreadable,
            _ => LookupStatus::Absent,
        };
        let wqe = self.cache.get(index as usize % self.cache.len().max(1));
        (status, wqe.copied().unwrap_or_else(WideSendWqe::new_zeroed))
    }

    fn forget(&mut self) {
        (self.held, self.is_broken, self.is_stale) = (0, false, self.fetch.is_some());
    }

    /// Starts a fetch if there is room for all that its aligned batch has, and returns whether it did.
    fn plan(&mut self) -> bool {
        if !self.is_open || self.is_shared || self.is_broken || self.fetch.is_some() {
            return false;
        }
        let next = self.first.wrapping_add(self.held);
        let batch = self.ring.entries.min(FETCHED_WQES / self.ring.width());
        let count = self.posted.wrapping_sub(next).min(batch - next % batch);
        let fits = (self.held + count) as usize <= self.cache.len();
        self.fetch = (count != 0 && fits).then_some((next, count));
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
            let allowed = queue.posted.wrapping_sub(queue.first)..=queue.ring.entries;
            if !queue.is_open
                || queue.is_shared
                || !allowed.contains(&posted.wrapping_sub(queue.first))
            {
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
            if queue.is_shared {
                queue.posted = first;
            }
            let is_posted = queue.posted.wrapping_sub(first) as i32 >= 0;
            assert!(is_posted || !queue.is_open, "WQEs are released that were never posted");
            match queue.held.checked_sub(first.wrapping_sub(queue.first)) {
                Some(held) => queue.held = held,
                None => queue.forget(),
            }
            queue.first = first;
        });
    }

    /// Gives a QP the WQE that it has taken from an SRQ.
    pub fn hand(&mut self, slot: u32, wqe: WideSendWqe, is_wide: bool) {
        let queue = &mut self.queues[slot as usize][RECEIVE];
        assert!(queue.is_shared, "a QP with a ring of its own takes from an SRQ");
        assert_eq!(queue.ring.is_wide, is_wide, "a QP's queue is not as wide as its SRQ");
        queue.cache = vec![wqe];
    }

    pub fn control(&mut self, slot: u32, order: QueueControl, iova: u64) {
        let action = QueueAction::from_raw(order.action as u8).expect("the action is known");
        let first = self.first_index;
        self.update((slot, order.receive as usize), |queue| match action {
            QueueAction::Open => {
                assert!(
                    queue.fetch.is_none(),
                    "a queue is opened during a fetch from its old ring"
                );
                let ring = Ring { iova, entries: 1 << order.entries_log, is_wide: order.wide == 1 };
                *queue = Queue { is_open: true, ring, first, posted: first, ..Queue::default() };
                (queue.pd, queue.is_shared) = (order.pd, order.shared & order.receive == 1);
                queue.cache =
                    vec![WideSendWqe::new_zeroed(); (CACHED_WQES / ring.width()) as usize];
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
                let place = index as usize % queue.cache.len();
                queue.ring.read(memory, side, index).map(|wqe| queue.cache[place] = wqe).is_some()
            });
            let is_wanted = !std::mem::take(&mut queue.is_stale);
            queue.held += if is_wanted && is_read { count } else { 0 };
            queue.is_broken |= is_wanted && !is_read;
            let flags = NotificationFlags::SEND.when(side == SEND && is_wanted);
            events.notify(slot, if queue.is_open { flags } else { NotificationFlags::RESUME });
        });
    }
}
