//! The requests of a shared receive queue that have not completed.
//!
//! The card hands them to queue pairs in order, but each completes when its own message ends. So this is a
//! sliding window with holes. A request whose message stalls is set aside, and the window moves on.

use std::collections::VecDeque;

use ferronic_bindings::host::limits::SRQ_INDEX_BITS;

const INDEX_MASK: u32 = (1 << SRQ_INDEX_BITS) - 1;

pub(super) struct SharedReceives<T> {
    depth: usize,
    /// The index of the first of `window`.
    first: u32,
    window: VecDeque<Option<T>>,
    /// The requests that the window has left behind, with their indices. Each queue pair holds one at most,
    /// besides those whose completions are in a queue, or were lost to its overflow.
    stalled: Vec<(u32, T)>,
    /// The index after the newest request that has completed.
    taken: u32,
}

impl<T> SharedReceives<T> {
    pub fn new(depth: usize) -> Self {
        Self { depth, first: 0, window: VecDeque::new(), stalled: Vec::new(), taken: 0 }
    }

    /// Requests ever posted, wrapping.
    pub fn posted(&self) -> u32 {
        self.first.wrapping_add(self.window.len() as u32)
    }

    /// The card takes requests in order, so every entry of the ring up to the newest completion is free.
    pub fn room(&self) -> usize {
        self.depth - self.posted().wrapping_sub(self.taken) as usize
    }

    /// There must be room.
    pub fn push(&mut self, request: T) {
        if self.window.len() >= 2 * self.depth {
            self.stalled.extend(self.window[0].take().map(|request| (self.first, request)));
            self.slide();
        }
        self.window.push_back(Some(request));
    }

    /// Removes the request that a CQE's index names.
    pub fn remove(&mut self, index: u32) -> Option<T> {
        let ahead_of = |first: u32| (index.wrapping_sub(first) & INDEX_MASK) as usize;
        let request =
            self.window.get_mut(ahead_of(self.first)).and_then(Option::take).or_else(|| {
                let place =
                    self.stalled.iter().rposition(|(stalled, _)| ahead_of(*stalled) == 0)?;
                Some(self.stalled.remove(place).1)
            })?;
        if ahead_of(self.taken) < self.depth {
            self.taken = self.taken.wrapping_add(ahead_of(self.taken) as u32 + 1);
        }
        self.slide();
        Some(request)
    }

    fn slide(&mut self) {
        while self.window.pop_front_if(|request| request.is_none()).is_some() {
            self.first = self.first.wrapping_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_complete_in_any_order_and_one_that_stalls_holds_no_place_in_the_ring() {
        const DEPTH: usize = 8;
        let mut random = fastrand::Rng::with_seed(1);
        for first in [0, INDEX_MASK - 500, u32::MAX - 500] {
            let mut receives = SharedReceives { first, taken: first, ..SharedReceives::new(DEPTH) };
            receives.push(first);
            let (mut live, mut taken) = (Vec::new(), 0);
            for _ in 0..5000 {
                if receives.room() > 0 && (live.is_empty() || random.bool()) {
                    live.push(receives.posted());
                    receives.push(receives.posted());
                } else {
                    let index = live.swap_remove(random.usize(..live.len()));
                    assert_eq!(receives.remove(index & INDEX_MASK), Some(index));
                    taken = taken.max(index.wrapping_sub(first) + 1);
                    assert_eq!(receives.remove(index & INDEX_MASK), None);
                }
                assert_eq!(
                    receives.room(),
                    DEPTH - (receives.posted().wrapping_sub(first) - taken) as usize
                );
                assert!(receives.window.len() <= 2 * DEPTH);
            }
            assert_eq!(receives.remove(first & INDEX_MASK), Some(first));
        }
    }
}
