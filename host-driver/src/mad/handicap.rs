//! Worse ways to run QP1, which `ferronic bench connect` measures beside the real one.
//!
//! Firmware has no mode without reservation. To do without it, the host posts each try of a request
//! as an unsolicited MAD and keeps the timers itself, as Linux does. A reply then takes any free
//! slot, and the connection manager matches it and cancels the request.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::backlog::Lane;
use super::{Expect, MadId, Outgoing};

/// What keeps replies from overflowing QP1.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    /// A slot is held for each reply.
    Reserve,
    /// Linux's since 6.17: requests in flight are at most a quarter of the slots, and REPs any number.
    Count,
    /// Everything is sent at once.
    None,
}

/// For measurements only. It is no part of the driver's stable interface.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Handicap {
    /// Anything but [`FlowControl::Reserve`] loses replies.
    pub flow_control: FlowControl,
    /// How long the host keeps each receive slot before it posts it again.
    pub repost_delay: Duration,
}

/// Requests that hold no slot.
pub(super) struct Unreserved {
    /// The most requests in flight, besides REPs.
    limit: usize,
    counted: usize,
    /// Those not sent yet: REPs, and the others.
    waiting: [BTreeMap<MadId, Outgoing>; 2],
    in_flight: BTreeMap<MadId, (Outgoing, Duration)>,
    timers: BTreeSet<(Duration, MadId)>,
    pub retries: u64,
}

/// What the port is to do for a request.
pub(super) enum Step {
    Transmit(Box<Outgoing>),
    TimedOut(MadId),
}

impl Unreserved {
    pub fn new(flow_control: FlowControl, slots: usize) -> Option<Self> {
        let limit = match flow_control {
            FlowControl::Reserve => return None,
            FlowControl::Count => slots / 4,
            FlowControl::None => usize::MAX,
        };
        let (waiting, in_flight, timers) = Default::default();
        Some(Self { limit, counted: 0, waiting, in_flight, timers, retries: 0 })
    }

    pub fn push(&mut self, id: MadId, send: Outgoing) {
        self.waiting[usize::from(is_counted(&send))].insert(id, send);
    }

    /// Takes a request out, and says whether it was here.
    pub fn remove(&mut self, id: MadId) -> bool {
        self.land(id).is_some() || self.waiting.iter_mut().any(|sends| sends.remove(&id).is_some())
    }

    pub fn deadline(&self) -> Duration {
        self.timers.first().map_or(Duration::MAX, |(deadline, _)| *deadline)
    }

    pub fn step(&mut self, now: Duration) -> Option<Step> {
        let [reps, requests] = &mut self.waiting;
        let (id, send) = match self.timers.first() {
            Some(&(deadline, id)) if deadline <= now => {
                let mut send = self.land(id)?;
                let Some(retries) = send.expect.retries.checked_sub(1) else {
                    return Some(Step::TimedOut(id));
                };
                (send.expect.retries, self.retries) = (retries, self.retries + 1);
                (id, send)
            }
            _ if reps.is_empty() && self.counted < self.limit => requests.pop_first()?,
            _ => reps.pop_first()?,
        };
        let deadline = now.saturating_add(send.expect.timeout);
        self.counted += usize::from(is_counted(&send));
        self.in_flight.insert(id, (send, deadline));
        self.timers.insert((deadline, id));
        Some(Step::Transmit(Box::new(Outgoing { expect: Expect::NOTHING, ..send })))
    }

    fn land(&mut self, id: MadId) -> Option<Outgoing> {
        let (send, deadline) = self.in_flight.remove(&id)?;
        self.timers.remove(&(deadline, id));
        self.counted -= usize::from(is_counted(&send));
        Some(send)
    }
}

fn is_counted(send: &Outgoing) -> bool {
    matches!(Lane::of(&send.expect), Lane::Requests)
}
