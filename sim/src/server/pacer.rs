//! Decides when a frame from outside may enter the switch.
//!
//! A peer's burst reaches the server all at once, and firmware takes microseconds over some frames,
//! so even a slow fixed rate would overflow a card's buffer. But an idle card has dealt with all
//! that it was sent. So frames enter in batches that fit the buffer, one whenever the cards are idle.

use std::time::Duration;

use crate::Simulation;

/// Half of a card's receive buffer.
const BATCH_BYTES: usize = 128 * 1024;
/// What the smallest frame counts for, since a card also holds only so many frames.
const LEAST_COST: usize = 512;
/// Cards that are never idle still get frames this often, which firmware can keep up with.
const TRICKLE: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct Pacer {
    /// What has entered since the cards were last idle.
    spent: usize,
    last_entry: Duration,
}

impl Pacer {
    pub fn last_entry(&self) -> Duration {
        self.last_entry
    }

    /// Starts a new batch if the cards are idle.
    pub fn observe(&mut self, simulation: &Simulation) {
        if simulation.next_event().is_none_or(|event| event > simulation.now()) {
            self.spent = 0;
        }
    }

    /// Whether a frame of this length may be sent now. If so, it is counted.
    pub fn admit(&mut self, simulation: &Simulation, length: usize) -> bool {
        let now = simulation.now();
        self.observe(simulation);
        if self.spent >= BATCH_BYTES && now < self.last_entry + TRICKLE {
            return false;
        }
        self.spent = self.spent.saturating_add(length.max(LEAST_COST));
        self.last_entry = now;
        true
    }
}
