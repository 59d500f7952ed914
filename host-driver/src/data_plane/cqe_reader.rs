//! The host's end of a ring of CQEs: taking them, and asking for an interrupt at the next.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::{Arc, Mutex};

use ferronic_bindings::host::bar;
use ferronic_bindings::host::completion::{Arm, Cqe};
use ferronic_bindings::ids::Qpn;

use super::Doorbells;
use crate::dma::DmaMemory;
use crate::{Result, lock};

pub(crate) struct CqeReader {
    doorbells: Arc<Doorbells>,
    number: u32,
    entries: u32,
    memory: DmaMemory,
    position: Mutex<Position>,
}

#[derive(Default)]
struct Position {
    /// CQEs ever taken from the ring, wrapping.
    consumed: u32,
    /// Those not yet handed on. Taking all that are ready at once saves doorbells.
    taken: VecDeque<Cqe>,
    /// Whether the card is known to interrupt at the next CQE.
    armed: bool,
}

impl CqeReader {
    /// Reads the CQ with this `number`, whose ring of `entries` is `memory`.
    pub fn new(doorbells: Arc<Doorbells>, number: u32, entries: u32, memory: DmaMemory) -> Self {
        Self { doorbells, number, entries, memory, position: Mutex::default() }
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn entries(&self) -> usize {
        self.entries as usize
    }

    /// Takes the oldest CQE.
    pub fn take(&self) -> Option<Cqe> {
        let mut position = lock(&self.position);
        if position.taken.is_empty() {
            self.take_ready(&mut position);
        }
        position.taken.pop_front()
    }

    pub fn has_entries(&self) -> bool {
        let position = lock(&self.position);
        !position.taken.is_empty() || self.is_written(position.consumed)
    }

    /// Whether a CQE that has not been handed on is `wanted`.
    pub fn holds(&self, wanted: impl Fn(&Cqe) -> bool) -> bool {
        let position = lock(&self.position);
        let indices = (0..self.entries).map(|ahead| position.consumed.wrapping_add(ahead));
        let mut written = indices.take_while(|&index| self.is_written(index));
        position.taken.iter().any(&wanted)
            || written.any(|index| wanted(&self.memory.load(self.place(index))))
    }

    /// Discards the CQEs of a QP that the card has finished with.
    pub fn purge(&self, qpn: Qpn) {
        let mut position = lock(&self.position);
        self.take_ready(&mut position);
        position.taken.retain(|cqe| cqe.qpn != qpn);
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
        let before = position.consumed;
        while self.is_written(position.consumed) {
            position.taken.push_back(self.memory.load(self.place(position.consumed)));
            position.consumed = position.consumed.wrapping_add(1);
        }
        if position.consumed != before {
            position.armed = false;
            // A dead card is reported once these CQEs have been handed on.
            self.doorbells.ring(bar::CQ_CONSUMED, self.number, position.consumed).ok();
        }
    }

    fn is_written(&self, index: u32) -> bool {
        self.memory.acquire(self.place(index) + offset_of!(Cqe, sequence)) == index.wrapping_add(1)
    }

    fn place(&self, index: u32) -> usize {
        (index % self.entries) as usize * size_of::<Cqe>()
    }
}
