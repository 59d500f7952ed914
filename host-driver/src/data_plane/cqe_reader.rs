//! The host's end of a ring of CQEs: taking them, and asking for an interrupt at the next.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ferronic_bindings::host::bar;
use ferronic_bindings::host::completion::{Arm, Cqe};
use ferronic_bindings::ids::Qpn;

use super::{CqeRing, Doorbells, Entry};
use crate::{Result, lock};

pub(crate) struct CqeReader {
    doorbells: Arc<Doorbells>,
    number: u32,
    position: Mutex<Position>,
}

struct Position {
    ring: CqeRing,
    /// The ring that the card is moving to. Each CQE is in one of the two, so polls need not wait.
    next_ring: Option<CqeRing>,
    /// CQEs ever taken from the ring, wrapping.
    consumed: u32,
    /// Those not yet handed on. Taking all that are ready at once saves doorbells.
    taken: VecDeque<Entry>,
    /// Whether the card is known to interrupt at the next CQE.
    armed: bool,
}

impl CqeReader {
    pub fn new(doorbells: Arc<Doorbells>, number: u32, ring: CqeRing) -> Self {
        let position =
            Position { ring, next_ring: None, consumed: 0, taken: VecDeque::new(), armed: false };
        Self { doorbells, number, position: Mutex::new(position) }
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn entries(&self) -> usize {
        lock(&self.position).ring.entries() as usize
    }

    /// Takes the oldest CQE.
    #[inline]
    pub fn take(&self) -> Option<Entry> {
        let mut position = lock(&self.position);
        if let Some(entry) = position.taken.pop_front() {
            return Some(entry);
        }
        let (before, first) = (position.consumed, position.get(position.consumed)?);
        position.consumed = before.wrapping_add(1);
        self.take_ready_since(&mut position, before);
        Some(first)
    }

    pub fn has_entries(&self) -> bool {
        let position = lock(&self.position);
        !position.taken.is_empty() || position.get(position.consumed).is_some()
    }

    /// Whether a CQE that has not been handed on is `wanted`.
    pub fn holds(&self, wanted: impl Fn(&Cqe) -> bool) -> bool {
        let position = lock(&self.position);
        let written = (0..).map_while(|ahead| position.get(position.consumed.wrapping_add(ahead)));
        position.taken.iter().copied().chain(written).any(|entry| wanted(&entry.cqe))
    }

    /// How many CQEs have not been handed on. It also frees their places in the ring.
    pub fn count(&self) -> usize {
        let mut position = lock(&self.position);
        self.take_ready(&mut position);
        position.taken.len()
    }

    /// Removes and returns the CQEs of a QP that the card has finished with.
    pub fn purge(&self, qpn: Qpn) -> Vec<Cqe> {
        let (mut position, mut purged) = (lock(&self.position), Vec::new());
        self.take_ready(&mut position);
        position.taken.retain(|&Entry { cqe, .. }| {
            purged.extend((cqe.qpn == qpn).then_some(cqe));
            cqe.qpn != qpn
        });
        purged
    }

    /// Moves to `ring`, if `command` moves the card there. One thread at a time may call this.
    pub fn move_to(&self, ring: CqeRing, command: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut position = lock(&self.position);
        ring.start_at(position.consumed);
        position.next_ring = Some(ring);
        drop(position);

        let outcome = command();
        let mut position = lock(&self.position);
        self.take_ready(&mut position);
        let mut spare = position.next_ring.take().expect("no other thread moves it");
        if outcome.is_ok() {
            std::mem::swap(&mut position.ring, &mut spare);
        }
        // Unmapping the spare ring may take a call, for which no poll must wait.
        drop(position);
        outcome
    }

    pub fn arm(&self, solicited_only: bool) -> Result<()> {
        let mut position = lock(&self.position);
        let handed_on = position.consumed.wrapping_sub(position.taken.len() as u32);
        position.armed = !solicited_only && position.taken.is_empty();
        let request = Arm::new(handed_on, solicited_only);
        self.doorbells.ring(bar::ARM_DOORBELLS, self.number, request.0)
    }

    /// Arms it for any CQE, unless it still is.
    pub fn keep_armed(&self) -> Result<()> {
        let armed = lock(&self.position).armed;
        if armed { Ok(()) } else { self.arm(false) }
    }

    fn take_ready(&self, position: &mut Position) {
        self.take_ready_since(position, position.consumed);
    }

    /// The card knows of the first `before` CQEs that they are consumed.
    #[inline(always)]
    fn take_ready_since(&self, position: &mut Position, before: u32) {
        while let Some(entry) = position.get(position.consumed) {
            position.taken.push_back(entry);
            position.consumed = position.consumed.wrapping_add(1);
        }
        if position.consumed != before {
            position.armed = false;
            // A dead card is reported once these CQEs have been handed on.
            self.doorbells.ring(bar::CQ_CONSUMED, self.number, position.consumed).ok();
        }
    }
}

impl Position {
    #[inline(always)]
    fn get(&self, index: u32) -> Option<Entry> {
        let ring = match &self.next_ring {
            _ if self.ring.has(index) => &self.ring,
            Some(next) if next.has(index) => next,
            _ => return None,
        };
        Some(ring.read(index))
    }
}
