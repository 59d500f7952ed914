//! A work queue in host memory, and which of its entries are cached on the card.

use ferronic_bindings::card::map::{LINE_SIZE, MAX_FETCH_LINES};
use ferronic_bindings::card::words::{Fetch, FetchFor};
use zerocopy::{FromBytes, IntoBytes};

use crate::hardware::{Datapath, Hardware, join};

/// How much of the cache one fetch fills.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refill {
    /// Half of it, while the other half is used.
    Half,
    /// All of it, once it has been used. That takes fewer events, if the hart has others to handle.
    Whole,
}

/// Indices count every entry ever posted, and wrap. Entry `i` is cached at `i % N`.
pub struct Ring<const N: usize> {
    /// In two parts, since a QP's block has no byte to spare.
    iova_low: u32,
    iova_high: u16,
    /// Entries, less one.
    mask: u16,
    pub posted: u32,
    /// The index after the last that is cached.
    end: u32,
    /// Entries before `end` that are cached.
    cached: u8,
    /// Entries from `end` on that are being fetched.
    fetching: u8,
    /// The entry at `end` could not be fetched.
    broken: bool,
}

impl<const N: usize> Ring<N> {
    #[inline(always)]
    pub const fn new(iova: u64, entries_log: u8, first: u32) -> Self {
        let (iova_low, iova_high) = (iova as u32, (iova >> 32) as u16);
        let mask = ((1u32 << entries_log) - 1) as u16;
        Self {
            iova_low,
            iova_high,
            mask,
            posted: first,
            end: first,
            cached: 0,
            fetching: 0,
            broken: false,
        }
    }

    #[inline(always)]
    pub const fn iova(&self) -> u64 {
        join(self.iova_low, self.iova_high as u32)
    }

    #[inline(always)]
    const fn mask(&self) -> u32 {
        self.mask as u32
    }

    pub const fn entries_log(&self) -> u8 {
        self.mask.count_ones() as u8
    }

    /// Takes a doorbell, unless it goes backwards or overruns the entries from `completed` on.
    #[inline(always)]
    pub fn announce(&mut self, posted: u32, completed: u32) -> bool {
        let queued = posted.wrapping_sub(completed);
        let valid = queued <= self.mask() + 1 && queued >= self.posted.wrapping_sub(completed);
        if valid {
            self.posted = posted;
        }
        valid
    }

    #[inline(always)]
    pub fn holds(&self, index: u32) -> bool {
        self.end.wrapping_sub(index).wrapping_sub(1) < self.cached.into()
    }

    /// How many entries are cached from this one on. It must be held.
    #[inline(always)]
    pub fn held_from(&self, index: u32) -> u32 {
        self.end.wrapping_sub(index)
    }

    #[inline(always)]
    pub fn is_unreadable(&self, index: u32) -> bool {
        self.broken && index == self.end
    }

    #[inline(always)]
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    #[inline(always)]
    pub fn is_fetching(&self) -> bool {
        self.fetching != 0
    }

    #[inline(always)]
    const fn batch(refill: Refill) -> u32 {
        N as u32 >> matches!(refill, Refill::Half) as u32
    }

    /// Whether [`Self::refill`] has anything to consider. It is cheap enough to ask before a call.
    #[inline(always)]
    pub fn may_refill(&self, next: u32, keep: u32) -> bool {
        let Self { posted, end, cached, fetching, .. } = *self;
        let (ahead, kept) = (end.wrapping_sub(next), end.wrapping_sub(keep));
        let has_room = ahead == 0 || kept <= Self::batch(Refill::Half);
        fetching == 0 && (has_room && end != posted || ahead > cached.into())
    }

    /// Where an entry of type `W` is in host memory.
    #[inline(always)]
    pub fn address<W>(&self, index: u32) -> u64 {
        self.iova() + u64::from((index & self.mask()) * size_of::<W>() as u32)
    }

    /// Empties the cache if `next` is neither in it nor just after it, unless a fetch is under way.
    #[inline(always)]
    pub fn follow(&mut self, next: u32) {
        if self.fetching == 0 && self.end.wrapping_sub(next) > self.cached.into() {
            (self.end, self.cached, self.broken) = (next, 0, false);
        }
    }

    /// Chooses how many entries to fetch at `end`. `next` is the entry that is wanted first, and
    /// cached entries from `keep` on must stay.
    #[inline(always)]
    fn plan(&mut self, next: u32, keep: u32, refill: Refill) -> u32 {
        if self.fetching != 0 {
            return 0;
        }
        self.follow(next);
        let wanted = self.posted.wrapping_sub(self.end);
        if wanted == 0 || self.broken {
            return 0;
        }
        // A fetch stays inside an aligned batch, so it crosses no page and no end of a ring.
        let last = self.mask() & (Self::batch(refill) - 1);
        let batch = wanted.min(last + 1 - (self.end & last));
        let room = (N as u32).saturating_sub(self.end.wrapping_sub(keep));
        if room < batch && self.end != next {
            return 0;
        }
        let entries = batch.min(room);
        self.fetching = entries as u8;
        self.cached = self.cached.min(N as u8 - self.fetching);
        entries
    }

    /// Starts a fetch if one is due. See [`Self::plan`].
    #[inline(always)]
    pub fn refill<W: FromBytes + IntoBytes>(
        &mut self,
        hw: impl Hardware,
        cache: &mut [W; N],
        (slot, purpose): (u32, FetchFor),
        (next, keep): (u32, u32),
        refill: Refill,
    ) {
        const { assert!(size_of::<[W; N]>() as u32 <= MAX_FETCH_LINES * LINE_SIZE) };
        let entries = self.plan(next, keep, refill);
        if entries != 0 {
            let lines = entries * (size_of::<W>() as u32 / LINE_SIZE);
            hw.stage_address(self.address::<W>(self.end));
            let order = Fetch { number: slot, lines, purpose: purpose as u32 };
            hw.fetch(cache[self.end as usize % N..].as_mut_bytes(), order.pack());
        }
    }

    /// Notes the end of the fetch.
    #[inline(always)]
    pub fn fetched(&mut self, failed: bool) {
        let entries = core::mem::take(&mut self.fetching);
        if failed {
            self.broken = true;
        } else {
            self.end = self.end.wrapping_add(entries.into());
            self.cached += entries;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doorbell_may_neither_go_back_nor_overrun() {
        let mut ring = Ring::<8>::new(0, 4, u32::MAX);
        let completed = u32::MAX - 2;
        assert!(!ring.announce(u32::MAX - 1, completed));
        assert!(!ring.announce(14, completed));
        assert!(ring.announce(13, completed));
        assert_eq!(ring.posted, 13);
    }

    #[test]
    fn the_cache_holds_what_it_says_through_rewinds_skips_and_the_wrap() {
        let mut random = fastrand::Rng::with_seed(2);
        for entries_log in 0..8 {
            let start = u32::MAX - 500;
            let mut ring = Ring::<8>::new(0, entries_log, start);
            let (mut completed, mut next, mut cache) = (start, start, [None; 8]);
            for _ in 0..20_000 {
                let (queued, sent) =
                    (ring.posted.wrapping_sub(completed), next.wrapping_sub(completed));
                match random.u8(..20) {
                    0 => next = completed.wrapping_add(random.u32(..=queued)),
                    1..4 => completed = completed.wrapping_add(random.u32(..=sent)),
                    4..7 => {
                        let posted = completed.wrapping_add(random.u32(queued..=ring.mask() + 1));
                        assert!(ring.announce(posted, completed));
                    }
                    7..12 => ring.fetched(false),
                    _ => next = next.wrapping_add(ring.holds(next).into()),
                }
                let entries =
                    ring.plan(next, next, [Refill::Half, Refill::Whole][random.usize(..2)]);
                assert!(ring.end % 8 + entries <= 8);
                assert!((ring.end & ring.mask()) + entries <= ring.mask() + 1);
                for index in (0..entries).map(|entry| ring.end.wrapping_add(entry)) {
                    cache[index as usize % 8] = Some(index);
                }
                for index in (0..32).map(|entry| next.wrapping_add(entry).wrapping_sub(16)) {
                    assert!(!ring.holds(index) || cache[index as usize % 8] == Some(index));
                }
                assert!(next == ring.posted || ring.holds(next) || ring.is_fetching());
            }
            assert!(completed < start);
        }
    }
}
