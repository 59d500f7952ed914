//! Request packets that are not simply the next: duplicates, those behind a gap, and any that find the
//! responder in another mode than serving.

use ferronic_bindings::card::words::FrameFlags;
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::wire::roce::Opcode;

use super::operation::{Operation, Request};
use super::state::{Mode, Responder, Response};
use crate::counters;
use crate::hal::{Events, Hardware, Packet, Reports};
use crate::queues::fault::{ErrorTarget, Failure};

/// A PSN this far beyond the expected one is a duplicate (`psn_compare`).
const HALF_LAP: u32 = 1 << 23;

impl<H: Hardware> Responder<'_, H> {
    /// Counts the packets that hardware placed before the current one.
    #[inline(always)]
    pub(super) fn count_placed(&mut self) {
        let state = &mut *self.state;
        if state.is_placing {
            let packets = Packet(self.hw).placed_before();
            state.is_placing = false;
            state.expected_psn = state.expected_psn.plus(packets);
            state.received += self.qp.bytes(packets);
        }
    }

    /// Drops the current packet if it needs no answer: it is behind a gap that has had its NAK, or is a
    /// duplicate MIDDLE that does not ask. That must be quick, since a window of duplicates may follow a lost ACK.
    #[inline(always)]
    pub fn try_discard(&self) -> bool {
        let (packet, state) = (Packet(self.hw), &*self.state);
        // Half a lap away, each PSN is before the other, and the packet counts as a duplicate.
        if packet.psn().is_before(state.expected_psn) {
            let is_ignored = matches!(state.mode, Mode::Serving | Mode::NakSent)
                && !state.is_placing
                && [Opcode::WriteMiddle as u32, Opcode::SendMiddle as u32]
                    .contains(&packet.opcode())
                && !packet.flags().contains(FrameFlags::ACK_REQUEST);
            if is_ignored {
                packet.finish();
                Reports(self.hw).count(counters::DUPLICATE_REQUESTS);
            }
            return is_ignored;
        }
        let is_ignored = state.mode == Mode::NakSent && packet.psn() != state.expected_psn;
        if is_ignored {
            self.skip_behind_gap();
        }
        is_ignored
    }

    /// Drops the current packet and those that follow it, up to half a lap from the gap.
    #[inline(always)]
    fn skip_behind_gap(&self) {
        let packet = Packet(self.hw);
        let ahead = packet.psn().since(self.state.expected_psn);
        packet.skip((HALF_LAP - 1).saturating_sub(ahead), counters::OUT_OF_ORDER_REQUESTS);
    }

    /// Whether the current packet, a READ request, is simply a duplicate. Until it has been answered, the link
    /// carries only responses that the peer will drop.
    #[inline(always)]
    pub fn is_duplicate(&self) -> bool {
        let state = &*self.state;
        state.mode == Mode::Serving
            && !state.is_placing
            && Packet(self.hw).psn().is_before(state.expected_psn)
    }

    /// Answers such a request.
    #[inline(always)]
    pub fn handle_duplicate_read(&mut self) -> Result<(), Failure> {
        self.handle_duplicate(Request::of(Opcode::ReadRequest as u32))
    }

    /// A packet that turns out to be in order stays the current one, and is handled again.
    #[cold]
    #[inline(never)]
    pub(super) fn handle_out_of_sequence(&mut self, request: Request) -> Result<(), Failure> {
        let packet = Packet(self.hw);
        self.count_placed();
        match self.state.mode {
            Mode::OwesFatalNak => packet.discard(counters::NO_QP),
            Mode::Holding => Events(self.hw).stall_frames(),
            Mode::New => {
                // The first request may stand in for an RTU that was lost.
                if self.qp.state == QpState::ReadyToReceive {
                    Reports(self.hw).event(EventKind::Established, self.qp.qpn.get(), None);
                }
                self.state.mode = Mode::Serving;
            }
            _ if packet.psn() == self.state.expected_psn => {
                self.state.mode = Mode::Serving;
                if !self.check_opcode_sequence(request) {
                    packet.finish();
                    let failure = Failure(Fault::RequestOpcode, ErrorTarget::Event);
                    self.refuse(self.state.expected_psn, failure);
                    return self.respond();
                }
            }
            _ if packet.psn().is_before(self.state.expected_psn) => {
                return self.handle_duplicate(request);
            }
            mode => {
                // Each gap draws one NAK.
                self.skip_behind_gap();
                if mode == Mode::Serving {
                    self.state.mode = Mode::OwesSequenceNak;
                    return self.respond();
                }
            }
        }
        Ok(())
    }

    /// A duplicate SEND or WRITE is only acknowledged, up to date. A duplicate READ is read again, and an
    /// atomic gets the result that it had.
    #[inline(always)]
    fn handle_duplicate(&mut self, request: Request) -> Result<(), Failure> {
        let packet = Packet(self.hw);
        let response = match request.operation {
            Operation::Read => Some(Response::Read),
            Operation::CompareSwap | Operation::FetchAdd => Some(Response::Atomic),
            Operation::AtomicWrite => Some(Response::AtomicWrite),
            Operation::Unknown => None,
            Operation::Send | Operation::Write => {
                self.state.owes_ack |=
                    request.is_last() || packet.flags().contains(FrameFlags::ACK_REQUEST);
                None
            }
        };
        if let Some(response) = response {
            self.repeat_response(response);
        }
        packet.discard(counters::DUPLICATE_REQUESTS);
        self.respond()
    }
}
