//! Lets another thread end the sleep of a polling loop.

use std::sync::{Arc, Mutex, Weak};

use crate::{Card, Device, lock};

/// Wakes whoever waits on any of some cards. Clones share the set, and keep no card open.
#[derive(Clone, Default)]
pub struct Waker(Arc<Mutex<Vec<Weak<dyn Device>>>>);

impl Waker {
    pub fn new<'a>(cards: impl IntoIterator<Item = &'a Card>) -> Self {
        let waker = Self::default();
        cards.into_iter().for_each(|card| waker.add(card));
        waker
    }

    pub fn add(&self, card: &Card) {
        lock(&self.0).push(Arc::downgrade(card.device()));
    }

    /// Ends the present wait, or else the next one.
    pub fn wake(&self) {
        lock(&self.0).iter().filter_map(Weak::upgrade).for_each(|device| device.wake());
    }

    /// Whether the cards' clock is simulated, and so does not wait for other threads.
    pub fn is_in_process(&self) -> bool {
        lock(&self.0).iter().filter_map(Weak::upgrade).any(|device| device.is_in_process())
    }
}
