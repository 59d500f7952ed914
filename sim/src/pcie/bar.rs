//! The host's accesses to the BAR, as an AXI4-Lite master.

use super::link::Transit;
use crate::model::{Inputs, Outputs};
use crate::time::Picos;

/// Something that the host does to the card. They take effect in order.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    Read { offset: u32 },
    Write { offset: u32, value: u32 },
    FunctionReset,
}

#[derive(Default)]
pub struct Bar {
    pub queue: Transit<Access>,
    /// Which halves of the first access, a write, the card has taken.
    address_taken: bool,
    data_taken: bool,
    /// Accesses that the card has taken and not answered.
    open_writes: u32,
    open_reads: u32,
}

impl Bar {
    pub fn due(&self) -> Picos {
        if self.open_reads + self.open_writes > 0 { 0 } else { self.queue.due() }
    }

    /// Returns the answer to a read, if this edge transfers one.
    pub fn edge(&mut self, now: Picos, outputs: &Outputs, inputs: &mut Inputs) -> Option<u32> {
        (inputs.bar_aw_valid, inputs.bar_w_valid, inputs.bar_ar_valid) = (false, false, false);
        inputs.function_reset = false;
        if self.queue.arrived(now).copied().is_some_and(|first| self.offer(first, outputs, inputs))
        {
            self.queue.pop(now);
        }
        // Until reset has reached them, the card's registers hold anything.
        if outputs.bar_b_valid && self.open_writes > 0 {
            self.open_writes -= 1;
        }
        (outputs.bar_r_valid && self.open_reads > 0).then(|| {
            self.open_reads -= 1;
            outputs.bar_data
        })
    }

    /// Returns whether the card takes the access. AXI does not order reads against writes, so one
    /// kind waits until the other has been answered.
    fn offer(&mut self, access: Access, outputs: &Outputs, inputs: &mut Inputs) -> bool {
        match access {
            Access::Read { offset } => {
                inputs.bar_address = offset;
                inputs.bar_ar_valid = self.open_writes == 0;
                let taken = inputs.bar_ar_valid && outputs.bar_ar_ready;
                self.open_reads += u32::from(taken);
                taken
            }
            Access::Write { .. } if self.open_reads > 0 => false,
            Access::Write { offset, value } => {
                (inputs.bar_address, inputs.bar_data) = (offset, value);
                (inputs.bar_aw_valid, inputs.bar_w_valid) = (!self.address_taken, !self.data_taken);
                self.address_taken |= outputs.bar_aw_ready;
                self.data_taken |= outputs.bar_w_ready;
                let taken = self.address_taken && self.data_taken;
                if taken {
                    (self.address_taken, self.data_taken) = (false, false);
                    self.open_writes += 1;
                }
                taken
            }
            Access::FunctionReset => {
                inputs.function_reset = self.open_reads + self.open_writes == 0;
                inputs.function_reset
            }
        }
    }
}
