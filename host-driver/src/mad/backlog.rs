//! The sends for which the card has no room yet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ferronic_bindings::host::work::Awaits;

use super::{Expect, MadId, Outgoing};

/// The most sends that wait in one lane.
pub(super) const LANE_LIMIT: usize = 4096;

/// A kind of send, with a queue of its own. In one queue, a storm of REQs would hold back the very
/// REPs and RTUs that let REQs finish.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Unsolicited,
    Reps,
    Requests,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Unsolicited, Self::Reps, Self::Requests];

    pub fn of(expect: &Expect) -> Self {
        match expect.awaits {
            Awaits::Nothing => Self::Unsolicited,
            Awaits::ReadyToUse => Self::Reps,
            Awaits::Response | Awaits::ConnectReply | Awaits::DisconnectReply => Self::Requests,
        }
    }
}

/// IDs only grow, so each lane is first in, first out.
#[derive(Default)]
pub(super) struct Backlog {
    lanes: [BTreeMap<MadId, (Outgoing, Duration)>; 3],
    deadlines: BTreeSet<(Duration, MadId)>,
}

impl Backlog {
    pub fn is_full(&self, lane: Lane) -> bool {
        self.lanes[lane as usize].len() >= LANE_LIMIT
    }

    /// How many sends wait for a receive slot.
    pub fn solicited(&self) -> usize {
        self.lanes[Lane::Reps as usize].len() + self.lanes[Lane::Requests as usize].len()
    }

    pub fn push(&mut self, id: MadId, send: Outgoing, now: Duration) {
        let deadline = now.saturating_add(send.expect.patience());
        self.lanes[Lane::of(&send.expect) as usize].insert(id, (send, deadline));
        self.deadlines.insert((deadline, id));
    }

    /// Takes a lane's oldest send, with its deadline.
    pub fn pop(&mut self, lane: Lane) -> Option<(MadId, Outgoing, Duration)> {
        let (id, (send, deadline)) = self.lanes[lane as usize].pop_first()?;
        self.deadlines.remove(&(deadline, id));
        Some((id, send, deadline))
    }

    /// Takes a send out, and says whether it was here.
    pub fn remove(&mut self, id: MadId) -> bool {
        let found = self.lanes.iter_mut().find_map(|lane| lane.remove(&id));
        found.is_some_and(|(_, deadline)| self.deadlines.remove(&(deadline, id)))
    }

    pub fn deadline(&self) -> Duration {
        self.deadlines.first().map_or(Duration::MAX, |(deadline, _)| *deadline)
    }

    pub fn take_expired(&mut self, now: Duration) -> Option<MadId> {
        let &(_, id) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        self.remove(id);
        Some(id)
    }
}
