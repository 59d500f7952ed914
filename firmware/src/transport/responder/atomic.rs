//! Executes atomics and atomic WRITEs. Each is atomic among those of this card, and sees every WRITE before it.

use ferronic_bindings::card::words::Rights;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::Sge;

use super::operation::Operation;
use super::state::{Responder, Response};
use crate::hal::shared::Lock;
use crate::hal::{Dma, Hardware, Lookup, Packet};
use crate::queues::keys;

pub(super) const ATOMIC_BYTES: u32 = 8;

impl<H: Hardware> Responder<'_, H> {
    #[inline(never)]
    pub(super) fn execute_atomic(&mut self, operation: Operation) -> Result<(), Fault> {
        let (hw, packet, is_write) =
            (self.hw, Packet(self.hw), operation == Operation::AtomicWrite);
        let memory = packet.remote_memory(ATOMIC_BYTES);
        if !memory.address.is_multiple_of(ATOMIC_BYTES.into()) {
            return Err(Fault::RequestMisaligned);
        }
        let rights = if is_write { Rights::REMOTE_WRITE } else { Rights::REMOTE_ATOMIC };
        Lookup(hw).start_range(&memory, 0, rights);
        keys::require::<true>(hw, self.qp.owner())?;
        if !Lookup(hw).is_aligned(ATOMIC_BYTES) {
            return Err(Fault::RequestMisaligned);
        }
        let original = hw.locked(Lock::ATOMICS, || {
            let original = if is_write { overwrite(hw) } else { modify(hw, operation)? };
            Dma(hw).flush().then_some(original).ok_or(Fault::DmaWriteFault)
        })?;
        let response = if is_write { Response::AtomicWrite } else { Response::Atomic };
        let result = Sge { address: original, length: 0, ..memory };
        self.accept(result, self.state.expected_psn.plus(1), response);
        self.add_to_pending();
        Ok(())
    }
}

/// Eight aligned bytes cross PCIe in one write. Nobody asks for their original value.
fn overwrite(hw: impl Hardware) -> u64 {
    Packet(hw).place_part(Packet(hw).payload_at(), ATOMIC_BYTES);
    0
}

/// Returns the original value.
fn modify(hw: impl Hardware, operation: Operation) -> Result<u64, Fault> {
    let (operand, compare) = Packet(hw).atomic_operands();
    Dma(hw).flush();
    let original = Dma(hw).read_u64().ok_or(Fault::DmaReadFault)?;
    if operation == Operation::FetchAdd {
        Dma(hw).write_u64(original.wrapping_add(operand));
    } else if original == compare {
        Dma(hw).write_u64(operand);
    }
    Ok(original)
}
