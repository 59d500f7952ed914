//! Telling the card of new work. These are posted writes, which wait for no answer.

use std::sync::Arc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe};

use super::PushWindow;
use crate::Result;
use crate::registers::Registers;

pub(crate) struct Doorbells {
    registers: Arc<Registers>,
    push_window: PushWindow,
}

impl Doorbells {
    pub fn new(registers: Arc<Registers>, push_window: PushWindow) -> Self {
        Self { registers, push_window }
    }

    /// Writes the doorbell of a QP slot, a CQ or an SRQ.
    pub fn ring(&self, doorbells: u32, number: u32, value: u32) -> Result<()> {
        self.registers.alive()?;
        self.registers
            .device()
            .write(doorbells + 4 * number, value)
            .map_err(|error| self.registers.fail(error))
    }

    /// Rings a send doorbell for one new WQE, and pushes the words that it uses unless somebody else is
    /// pushing. `inline_iova` is where the ring has its inline data, of which `wqe` holds a copy if it fits.
    pub fn push(&self, slot: u32, posted: u32, wqe: &SendWqe, inline_iova: u64) -> Result<()> {
        let is_worth_it = self.registers.device().has_cheap_writes();
        let window = if is_worth_it { self.push_window.try_take() } else { None };
        let Some(_window) = window else { return self.ring(bar::SEND_DOORBELLS, slot, posted) };
        self.registers.alive()?;
        let [head, line]: [[u32; 16]; 2] = zerocopy::transmute!(*wqe);
        let write = |offset, words: &[u32]| {
            self.registers
                .device()
                .write_words(offset, words)
                .map_err(|error| self.registers.fail(error))
        };
        let is = |opcodes: [SendOpcode; 2]| opcodes.iter().any(|&one| one as u8 == wqe.opcode);
        let has_immediate = is([SendOpcode::WriteImmediate, SendOpcode::SendImmediate]);
        write(bar::PUSH_HEAD, &head[..if has_immediate { 2 } else { 1 }])?;
        if !is([SendOpcode::Send, SendOpcode::SendImmediate]) {
            write(bar::PUSH_HEAD + 4 * 2, &head[2..5])?;
        }
        if !wqe.flags.contains(SendFlags::INLINE) {
            write(bar::PUSH_HEAD + 4 * 5, &line[..4])?;
            return self.ring(bar::PUSH_DOORBELLS, slot, posted);
        }
        // The data travels while firmware works on the head.
        self.ring(bar::PUSH_DOORBELLS, slot, posted)?;
        let Some(data) = line.get(..usize::from(wqe.count).div_ceil(4)) else { return Ok(()) };
        write(bar::PUSH_LINE, data)?;
        write(bar::PUSH_ADDRESS, &[inline_iova as u32, (inline_iova >> 32) as u32])
    }
}
