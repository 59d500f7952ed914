//! The receiving side of a UD QP, which QP1 shares.

use ferronic_bindings::card::words::FrameFlags;
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::wire::ip;
use ferronic_bindings::wire::roce::{DATAGRAM_HEADER_BYTES, Deth, Opcode};

use super::attributes::Attributes;
use crate::counters;
use crate::hal::{Dma, Hardware, Lookup, Packet, Side, WorkQueue};
use crate::queues::cq::Outcome;
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::receive::ReceiveQueue;
use crate::queues::scatter::Cursor;

const DETH_BYTES: u32 = size_of::<Deth>() as u32;
const IP_HEADER_BYTES: u32 = size_of::<ip::Header>() as u32;
/// What comes before the IP header in the place of a GRH.
const ZERO_BYTES: u32 = DATAGRAM_HEADER_BYTES - IP_HEADER_BYTES;

/// The current packet, once it is known to be a datagram for its QP.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub has_immediate: bool,
    pub bytes: u32,
}

impl Arrival {
    /// Checks the packet's opcode (`check_type_state`), length and Q_Key (`check_keys`), and drops it if
    /// they are wrong.
    #[inline(always)]
    pub fn admit(hw: impl Hardware, qp: &Attributes) -> Option<Self> {
        let (packet, opcode) = (Packet(hw), Packet(hw).opcode());
        let has_immediate = opcode == Opcode::UdSendOnlyImmediate as u32;
        let why = match packet.length().checked_sub(DETH_BYTES + 4 * u32::from(has_immediate)) {
            _ if !has_immediate && opcode != Opcode::UdSendOnly as u32 => counters::WRONG_TRANSPORT,
            None => counters::TRUNCATED,
            Some(_) if packet.qkey() != qp.qkey => counters::WRONG_QKEY,
            Some(bytes) => return Some(Self { has_immediate, bytes }),
        };
        packet.discard(why);
        None
    }

    /// Completes the next receive, which must be posted, with the datagram. `answers` is the MAD send that
    /// it is the reply to.
    #[inline(always)]
    pub fn deliver<H: Hardware>(
        self,
        hw: H,
        rq: &mut ReceiveQueue,
        answers: Option<u8>,
    ) -> Result<(), Failure> {
        let (packet, queue) = (Packet(hw), WorkQueue(hw, Side::Receive));
        let placed = self.place(hw, rq.pd, rq.next);
        let immediate = if self.has_immediate { packet.word(DETH_BYTES as usize / 4) } else { 0 };
        queue.stage_immediate(answers.map_or(immediate, u32::from));
        queue.stage_source(packet.source_qpn(), packet.source_ip());
        let flags = WcFlags::HEADER
            | WcFlags::SOLICITED.when(packet.flags().contains(FrameFlags::SOLICITED))
            | WcFlags::IMMEDIATE.when(self.has_immediate)
            | WcFlags::REPLY.when(answers.is_some());
        packet.finish();
        let (length, outcome) = match placed {
            Ok(()) => {
                (DATAGRAM_HEADER_BYTES + self.bytes, Outcome::success(WcOpcode::Receive, flags))
            }
            // Anyone can send a long datagram, so that fails only the receive.
            Err(fault @ Fault::ReceiveTooShort) => (0, Outcome::failure(WcOpcode::Receive, fault)),
            Err(fault) => return Err(Failure(fault, ErrorTarget::Receive)),
        };
        rq.complete(hw, length, outcome);
        Ok(())
    }

    /// Writes the GRH's place, which for IPv4 is zeros and then the IP header, and the payload.
    #[inline(always)]
    fn place(self, hw: impl Hardware, pd: u32, index: u32) -> Result<(), Fault> {
        let cursor = Cursor { side: Side::Receive, index, offset: 0 };
        cursor.look_up(hw);
        if !Lookup(hw).result().is_plain()
            || Lookup(hw).length() < DATAGRAM_HEADER_BYTES + self.bytes
        {
            return self.place_in_parts(hw, pd, index);
        }
        Dma(hw).write_zeros(ZERO_BYTES);
        for (from, bytes) in self.ranges(hw) {
            if bytes != 0 {
                Packet(hw).place_part(from, bytes);
            }
        }
        Ok(())
    }

    /// The same, if the receive's WQE or key is not at hand, or its first SGE is too short.
    #[cold]
    #[inline(never)]
    fn place_in_parts(self, hw: impl Hardware, pd: u32, index: u32) -> Result<(), Fault> {
        let mut cursor = Cursor { side: Side::Receive, index, offset: 0 };
        cursor.require_room(hw, DATAGRAM_HEADER_BYTES + self.bytes)?;
        cursor.fill(hw, pd, ZERO_BYTES, |_, part| Dma(hw).write_zeros(part))?;
        for (from, bytes) in self.ranges(hw) {
            cursor.fill(hw, pd, bytes, |done, part| Packet(hw).place_part(from + done, part))?;
        }
        Ok(())
    }

    /// Where the frame has its IP header and its payload, and their lengths.
    #[inline(always)]
    fn ranges<H: Hardware>(self, hw: H) -> [(u32, u32); 2] {
        let payload_at = Packet::<H>::AFTER_BTH + Packet(hw).length() - self.bytes;
        [(Packet::<H>::IP_AT, IP_HEADER_BYTES), (payload_at, self.bytes)]
    }
}

/// Handles the current packet, for a UD QP that may receive.
#[inline(never)]
pub fn handle_packet(
    hw: impl Hardware,
    qp: &Attributes,
    rq: &mut ReceiveQueue,
) -> Result<(), Failure> {
    match Arrival::admit(hw, qp) {
        Some(_) if !rq.claim(hw)? => Packet(hw).discard(counters::NO_RECEIVE),
        Some(arrival) => arrival.deliver(hw, rq, None)?,
        None => {}
    }
    Ok(())
}
