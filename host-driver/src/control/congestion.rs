//! Asking the firmware for its congestion control algorithms, and giving one to a QP.

use std::mem::offset_of;
use std::sync::Arc;

use ferronic_bindings::host::command::{Opcode, Refusal};
use ferronic_bindings::host::status::Status;
use ferronic_bindings::ids::Qpn;

use super::Control;
use crate::congestion::{CongestionAlgorithm, CongestionControl, Selection};
use crate::{Error, Result, lock};

/// Ends the questions to firmware that never says that it has no more.
const MAX_ALGORITHMS: u32 = 64;

impl Control {
    pub fn congestion_algorithms(&self) -> Result<Arc<[CongestionAlgorithm]>> {
        // The lock also keeps another thread's answer out of the status page until ours is read.
        let mut known = lock(&self.algorithms);
        if let Some(algorithms) = &*known {
            return Ok(algorithms.clone());
        }
        let mut algorithms = Vec::new();
        for number in 0..MAX_ALGORITHMS {
            match self.mailbox.command(Opcode::DescribeCongestion, &number) {
                Err(Error::Refused { refusal: Refusal::NumberOutOfRange, .. }) => break,
                outcome => outcome?,
            };
            let description = self.registers.status(offset_of!(Status, congestion))?;
            algorithms.push(CongestionAlgorithm::read(&description));
        }
        Ok(known.insert(algorithms.into()).clone())
    }

    pub fn set_congestion_control(&self, choice: &CongestionControl) -> Result<()> {
        let selection = Selection::new(&self.congestion_algorithms()?, choice)?;
        lock(&self.network).congestion = selection;
        Ok(())
    }

    /// Sets the algorithm of an RC QP in `Init`. `None` is the firmware's default.
    pub fn set_congestion(&self, qpn: Qpn, selection: Option<Selection>) -> Result<()> {
        let selection = selection.unwrap_or(Selection::default_of(&self.congestion_algorithms()?));
        self.mailbox.command(Opcode::SetCongestion, &selection.command(qpn)).map(drop)
    }
}
