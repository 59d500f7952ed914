//! The choice of local communication IDs.
//!
//! Every CM message but a REQ, and the REJ that withdraws one, names its receiver by this ID. So
//! state machines whose ranges do not overlap can share one QP1.

use std::ops::RangeInclusive;

use super::action::CommId;

/// Hands out the IDs of a range in a circle, so that late messages for an old ID find nothing.
pub struct CommIds {
    range: RangeInclusive<CommId>,
    next: CommId,
}

impl CommIds {
    /// Every ID. Zero stands for "not known" on the wire.
    pub const ALL: RangeInclusive<CommId> = 1..=CommId::MAX;

    /// Starts at a random place, since a peer may still know the IDs of our last run.
    pub fn new(range: RangeInclusive<CommId>, random: &mut fastrand::Rng) -> Self {
        assert!(!range.is_empty() && !range.contains(&0), "bad communication IDs {range:?}");
        Self { next: random.u32(range.clone()), range }
    }

    pub fn count(&self) -> u32 {
        self.range.end() - self.range.start() + 1
    }

    /// The next ID that is free, if any is.
    pub fn take(&mut self, is_used: impl Fn(CommId) -> bool) -> Option<CommId> {
        let (first, last) = (*self.range.start(), *self.range.end());
        let id = (self.next..=last).chain(first..self.next).find(|&id| !is_used(id))?;
        self.next = if id == last { first } else { id + 1 };
        Some(id)
    }
}
