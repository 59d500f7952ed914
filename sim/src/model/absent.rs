//! Takes the place of `verilated` in a build that links no model.

use std::path::Path;

use super::{Inputs, Outputs};

pub fn hart_counts() -> impl Iterator<Item = u32> {
    std::iter::empty()
}

/// It has no values, so the compiler knows that no card is ever simulated.
pub enum Model {}

impl Model {
    pub fn new(_harts: u32, _traced: bool) -> Option<Self> {
        None
    }

    pub fn run(&mut self, _cycle: u64, _: &Inputs, _: &mut Outputs) -> Result<(), String> {
        match *self {}
    }

    pub fn trace(&mut self, _: &Path) -> std::io::Result<()> {
        match *self {}
    }
}
