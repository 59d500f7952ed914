//! Choosing a connection's congestion control, which firmware runs.
//!
//! The driver knows no algorithm. It asks the firmware what there is, and checks a choice against
//! the answer, so it also works with an image that has others.

mod algorithm;
mod choice;

use std::mem::offset_of;
use std::sync::Arc;

use ferronic_bindings::host::command::{Opcode, Refusal};
use ferronic_bindings::host::status::Status;

pub(crate) use self::algorithm::Selection;
pub use self::algorithm::{CongestionAlgorithm, CongestionParameter};
pub use self::choice::CongestionControl;
use crate::{Card, ConnectOptions, Error, Result, lock};

/// Ends the questions to firmware that never says that it has no more.
const MAX_ALGORITHMS: u32 = 64;

impl Card {
    /// The algorithms in the card's firmware. The first is its default.
    pub fn congestion_algorithms(&self) -> Result<Arc<[CongestionAlgorithm]>> {
        // The lock also keeps another thread's answer out of the status page until ours is read.
        let mut known = lock(&self.0.algorithms);
        if let Some(algorithms) = &*known {
            return Ok(algorithms.clone());
        }
        let (control, mut algorithms) = (self.control(), Vec::new());
        for number in 0..MAX_ALGORITHMS {
            match control.command(Opcode::DescribeCongestion, &number) {
                Err(Error::Refused { refusal: Refusal::NumberOutOfRange, .. }) => break,
                outcome => outcome?,
            };
            let description = control.status(offset_of!(Status, congestion))?;
            algorithms.push(CongestionAlgorithm::read(&description));
        }
        Ok(known.insert(algorithms.into()).clone())
    }

    /// Sets the congestion control of new connections whose [`ConnectOptions`] name none. What the
    /// firmware does not offer is [`Error::Invalid`], which lists what it does.
    pub fn set_congestion_control(&self, choice: &CongestionControl) -> Result<()> {
        let selection = Selection::new(&self.congestion_algorithms()?, choice)?;
        lock(&self.0.network).congestion = selection;
        Ok(())
    }

    /// What a connection with these options gets. `None` is the firmware's default.
    pub(crate) fn congestion_of(&self, options: &ConnectOptions) -> Result<Option<Selection>> {
        match &options.congestion_control {
            Some(choice) => Selection::new(&self.congestion_algorithms()?, choice),
            None => Ok(lock(&self.0.network).congestion),
        }
    }

    /// Refuses options with which this card could not connect.
    pub(crate) fn check_options(&self, options: &ConnectOptions) -> Result<()> {
        options.check()?;
        self.congestion_of(options).map(drop)
    }
}
