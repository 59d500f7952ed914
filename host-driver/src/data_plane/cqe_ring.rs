//! The memory into which the card writes a CQ's entries.

use std::mem::offset_of;
use std::num::NonZeroU64;
use std::sync::Arc;

use ferronic_bindings::host::completion::{Cqe, StampedCqe};

use crate::Result;
use crate::dma::{DmaMemory, DmaSpace};

/// A CQE, with the card's `TIME` if its ring has timestamps.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub cqe: Cqe,
    pub time: Option<NonZeroU64>,
}

pub(crate) struct CqeRing {
    memory: DmaMemory,
    entries: u32,
    is_stamped: bool,
}

impl CqeRing {
    pub fn new(space: &Arc<DmaSpace>, entries_log: u8, is_stamped: bool) -> Result<Self> {
        let memory = space.allocate(entry_bytes(is_stamped) << entries_log)?;
        Ok(Self { memory, entries: 1 << entries_log, is_stamped })
    }

    pub fn iova(&self) -> u64 {
        self.memory.iova()
    }

    pub fn entries(&self) -> u32 {
        self.entries
    }

    /// Readies a new ring for a CQ of which `consumed` entries have been read. Its zeros would
    /// otherwise pass for the entry at which the sequence wraps.
    pub fn start_at(&self, consumed: u32) {
        self.memory.store(self.place(u32::MAX) + offset_of!(Cqe, sequence), &consumed);
    }

    /// Whether the card has written here the entry that `index` others came before.
    #[inline(always)]
    pub fn has(&self, index: u32) -> bool {
        self.memory.acquire(self.place(index) + offset_of!(Cqe, sequence)) == index.wrapping_add(1)
    }

    /// An entry that it [has](Self::has).
    #[inline(always)]
    pub fn read(&self, index: u32) -> Entry {
        let place = self.place(index);
        let before_cqe = offset_of!(StampedCqe, cqe) - offset_of!(StampedCqe, time);
        let time = if self.is_stamped { self.memory.load(place - before_cqe) } else { 0 };
        Entry { cqe: self.memory.load(place), time: NonZeroU64::new(time) }
    }

    /// Where a CQE starts, which is at the end of its entry.
    #[inline(always)]
    fn place(&self, index: u32) -> usize {
        ((index & (self.entries - 1)) as usize + 1) * entry_bytes(self.is_stamped)
            - size_of::<Cqe>()
    }
}

fn entry_bytes(is_stamped: bool) -> usize {
    if is_stamped { size_of::<StampedCqe>() } else { size_of::<Cqe>() }
}
