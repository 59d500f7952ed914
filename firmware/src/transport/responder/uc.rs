//! What sets a UC responder apart. It never answers: a message that lacks a packet, or that fails a check, is
//! dropped, and the next first packet starts afresh at whatever PSN it has. The receive that a dropped
//! message had begun to fill goes to the next.

use ferronic_bindings::host::completion::{Fault, WcOpcode};

use super::operation::{Operation, Request};
use super::request::Nak;
use super::state::Responder;
use crate::counters;
use crate::hal::{Hardware, Packet};
use crate::queues::cq::Outcome;
use crate::queues::fault::{ErrorTarget, Failure};

impl<H: Hardware> Responder<'_, H> {
    /// Moves the expected PSN to the current packet if that starts a message. Returns whether the packet is in
    /// sequence then, and otherwise drops it.
    pub fn resynchronise(&mut self, opcode: u32) -> bool {
        let (packet, request) = (Packet(self.hw), Request::of(opcode));
        self.count_placed();
        if request.is_first() {
            (self.state.open, self.state.expected_psn) = (None, packet.psn());
        } else if packet.psn() != self.state.expected_psn || !self.check_opcode_sequence(request) {
            self.state.open = None;
            packet.discard(counters::UC_DROPPED);
            return false;
        }
        true
    }

    /// Drops the current packet and the rest of its message, where RC would send this NAK.
    #[cold]
    #[inline(never)]
    pub(super) fn drop_message(&mut self, request: Request, nak: Nak) -> Result<(), Failure> {
        let packet = Packet(self.hw);
        self.state.open = None;
        packet.discard(if matches!(nak, Nak::ReceiverNotReady) {
            counters::NO_RECEIVE
        } else {
            counters::UC_DROPPED
        });
        match nak {
            // The receive itself is wrong, and would be for every later message.
            Nak::FatalForReceive(fault)
                if request.operation == Operation::Send && fault != Fault::ReceiveTooShort =>
            {
                return Err(Failure(fault, ErrorTarget::Receive));
            }
            Nak::Fatal(fault @ Fault::SrqFailed) => return Err(Failure(fault, ErrorTarget::Event)),
            // As with a datagram, a message that is too long fails only its receive. So does a WRITE that is refused
            // once it has a receive from an SRQ, which would otherwise be lost to the other QPs.
            Nak::FatalForReceive(fault)
                if fault == Fault::ReceiveTooShort || self.rq.is_shared() =>
            {
                self.rq.complete(self.hw, 0, Outcome::failure(WcOpcode::Receive, fault));
            }
            Nak::ReceiverNotReady | Nak::TooEarly | Nak::Fatal(_) | Nak::FatalForReceive(_) => {}
        }
        Ok(())
    }
}
