//! A line of QP slots that wait for something, first come first served.

use ferronic_bindings::host::limits::MAX_QPS;

const SLOTS: usize = MAX_QPS as usize;

/// A slot stands in it at most once, so it cannot fill. One whose QP has gone meanwhile is harmless:
/// its turn finds nothing to do.
#[repr(C)]
pub struct Line {
    /// How many have ever left and joined, wrapping.
    left: u32,
    joined: u32,
    is_waiting: [bool; SLOTS],
    slots: [u16; SLOTS],
}

impl Line {
    #[inline(always)]
    pub fn new() -> Self {
        Self { left: 0, joined: 0, is_waiting: [false; _], slots: [0; _] }
    }

    pub fn is_empty(&self) -> bool {
        self.left == self.joined
    }

    pub fn join(&mut self, slot: u32) {
        if !core::mem::replace(&mut self.is_waiting[slot as usize % SLOTS], true) {
            self.slots[self.joined as usize % SLOTS] = slot as u16;
            self.joined = self.joined.wrapping_add(1);
        }
    }

    /// Takes the slot that has waited longest.
    pub fn pop(&mut self) -> Option<u32> {
        if self.is_empty() {
            return None;
        }
        let slot = self.slots[self.left as usize % SLOTS];
        self.left = self.left.wrapping_add(1);
        self.is_waiting[usize::from(slot) % SLOTS] = false;
        Some(slot.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_fits_once_and_leaves_in_order() {
        let mut line = Line::new();
        for _ in 0..3 {
            (0..MAX_QPS).rev().chain(0..MAX_QPS).for_each(|slot| line.join(slot));
            assert!(core::iter::from_fn(|| line.pop()).eq((0..MAX_QPS).rev()));
        }
    }
}
