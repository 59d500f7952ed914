//! The READs and atomics that each QP has in flight, as `expected_responses.sv` keeps them.

use std::collections::VecDeque;

use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::ids::Psn;

/// A response that the placer may place whole.
#[derive(Clone, Copy)]
pub struct Admitted {
    pub psn: Psn,
    pub iova: u64,
    pub bytes: u32,
}

/// Those of one QP.
#[derive(Default)]
pub struct Expected {
    pub answered: u8,
    entries: VecDeque<Option<Admitted>>,
}

impl Expected {
    pub fn push(&mut self, number: u8, admitted: Option<Admitted>) {
        assert!(self.entries.len() < MAX_READS as usize, "too many READs are in flight");
        assert_eq!(usize::from(number.wrapping_sub(self.answered)), self.entries.len());
        self.entries.push_back(admitted);
    }

    pub fn replace(&mut self, number: u8, admitted: Option<Admitted>) {
        let entry = self.entries.get_mut(number.wrapping_sub(self.answered).into());
        // The placer may have answered it since firmware looked, and then hardware's entry is unused.
        match entry {
            Some(entry) => *entry = admitted,
            None => assert!(self.answered.wrapping_sub(number) <= MAX_READS as u8, "no such READ"),
        }
    }

    pub fn oldest(&self) -> Option<Admitted> {
        self.entries.front().copied().flatten()
    }

    pub fn answer(&mut self) {
        self.entries.pop_front().expect("a READ is in flight");
        self.answered = self.answered.wrapping_add(1);
    }

    pub fn stop(&mut self) {
        self.entries.iter_mut().for_each(|entry| *entry = None);
    }
}
