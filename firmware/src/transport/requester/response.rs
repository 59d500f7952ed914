//! Takes the responses that move a requester on: ACKs, and the data of READs and atomics.
//!
//! Any response acknowledges every request before it, but nothing except its own response finishes a
//! READ or an atomic (`check_psn` in `rxe_comp.c`).

use ferronic_bindings::card::words::NotificationFlags;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::{Opcode, Parts, Syndrome};

use super::records::Read;
use super::state::Requester;
use crate::hal::{Clock, Dma, Events, Hardware, Packet, Side};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::scatter::Cursor;
use crate::transport::handled::Handled;

/// Any count of credits is still an ACK.
fn is_ack(syndrome: u8) -> bool {
    syndrome <= Syndrome::ACK.raw()
}

impl<H: Hardware> Requester<'_, H> {
    /// Handles the current packet if it is the response that is due, and nothing has gone wrong lately.
    /// After an ACK, completing and sending are left to do.
    #[inline(always)]
    pub fn try_response(&mut self, opcode: Opcode) -> Handled {
        let packet = Packet(self.hw);
        if self.state.is_recovering {
            return Handled::Not;
        }
        if opcode == Opcode::ReadResponseLast {
            self.count_placed::<false>();
        } else if self.state.is_placing {
            return Handled::Not;
        }
        let psn = packet.psn();
        if opcode != Opcode::Acknowledge {
            let Some(read) = self.expecting(psn) else { return Handled::Not };
            return self
                .take_data::<false>(read, psn, opcode)
                .map_or(Handled::Not, |()| Handled::Wholly);
        }
        if !self.is_outstanding(psn) || !is_ack(packet.syndrome()) || self.passes_read(psn.plus(1))
        {
            return Handled::Not;
        }
        packet.finish();
        self.advance_to::<false>(psn.plus(1));
        Handled::Partly
    }

    /// Handles the current packet, which is any response from the QP's peer.
    pub fn handle_response(&mut self, opcode: Opcode) -> Result<(), Failure> {
        let packet = Packet(self.hw);
        self.count_placed::<true>();
        let psn = packet.psn();
        if !self.is_outstanding(psn) {
            packet.discard(if self.qp.may_send() { Tally::StaleResponses } else { Tally::NoQp });
            return Ok(());
        }
        if opcode != Opcode::Acknowledge {
            return self.handle_data(psn, opcode);
        }
        let syndrome = packet.syndrome();
        packet.finish();
        if !is_ack(syndrome) {
            self.handle_nak(psn, syndrome)?;
        } else if !self.acknowledge(psn.plus(1)) {
            self.handle_lost_response()?;
        }
        self.advance()
    }

    fn handle_data(&mut self, psn: Psn, opcode: Opcode) -> Result<(), Failure> {
        let before = self.state.unacked_psn;
        let is_reached = self.acknowledge(psn);
        if self.state.unacked_psn != before {
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        if !is_reached {
            Packet(self.hw).discard(Tally::StaleResponses);
            return self.handle_lost_response();
        }
        let read = self.expecting(psn).ok_or(Fault::UnexpectedResponse);
        read.and_then(|read| self.take_data::<true>(read, psn, opcode)).map_err(|fault| {
            Packet(self.hw).finish();
            Failure(fault, ErrorTarget::send(self.owner(psn)))
        })
    }

    /// Whether a PSN has been sent and not acknowledged.
    #[inline(always)]
    fn is_outstanding(&self, psn: Psn) -> bool {
        psn.is_between(self.state.unacked_psn, self.state.max_sent_psn)
    }

    /// Whether a READ or an atomic that lacks some of its response starts before this PSN.
    #[inline(always)]
    fn passes_read(&self, psn: Psn) -> bool {
        self.state.reads.oldest().is_some_and(|read| read.first_psn.is_before(psn))
    }

    /// The READ or atomic whose next packet has this PSN, if no other response is due first.
    #[inline(always)]
    fn expecting(&self, psn: Psn) -> Option<Read> {
        let read = self.state.reads.oldest().copied();
        read.filter(|read| psn == self.state.unacked_psn && !psn.is_before(read.first_psn))
    }

    /// Notes that all before `psn` has arrived.
    #[inline(always)]
    fn advance_to<const GENERAL: bool>(&mut self, psn: Psn) {
        let before = core::mem::replace(&mut self.state.unacked_psn, psn);
        self.state.waiting_since = Clock(self.hw).now();
        if GENERAL && self.state.is_recovering {
            self.recover(psn.since(before));
        }
    }

    /// Takes all before `psn` as acknowledged, but stops at a READ or an atomic that lacks its response.
    /// Returns whether it got there.
    pub(super) fn acknowledge(&mut self, psn: Psn) -> bool {
        let unacked = self.state.unacked_psn;
        let reached = match self.state.reads.oldest().map(|read| read.first_psn) {
            Some(first) if first.is_before(unacked) => unacked,
            Some(first) if first.is_before(psn) => first,
            _ => psn,
        };
        if reached != unacked {
            self.advance_to::<true>(reached);
        }
        reached == psn
    }

    /// Counts the response packets that hardware placed before the current one.
    #[inline(always)]
    fn count_placed<const GENERAL: bool>(&mut self) {
        if self.state.is_placing {
            self.state.is_placing = false;
            let packets = Packet(self.hw).placed_before();
            if packets != 0 {
                self.advance_to::<GENERAL>(self.state.unacked_psn.plus(packets));
            }
        }
    }

    /// Places the packet that `read` expects. On success it has been finished.
    #[inline(always)]
    fn take_data<const GENERAL: bool>(
        &mut self,
        read: Read,
        psn: Psn,
        opcode: Opcode,
    ) -> Result<(), Fault> {
        match opcode {
            Opcode::AtomicAcknowledge => self.place_original_value(read)?,
            _ => self.place_read_response::<GENERAL>(read, psn, opcode.parts())?,
        }
        let is_last = opcode.parts().contains(Parts::LAST);
        if is_last {
            self.state.reads.pop();
        } else {
            self.state.is_placing = true;
        }
        self.advance_to::<GENERAL>(psn.plus(1));
        // Frames go ahead of notifications, so a busy hart completes and sends for several responses
        // at once. A MIDDLE packet comes here only now and then, and opens the window.
        if opcode != Opcode::ReadResponseFirst {
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        if is_last {
            // The host may post to its entry of the ring as soon as it has the CQE.
            self.release();
        }
        Ok(())
    }

    #[inline(always)]
    fn place_read_response<const GENERAL: bool>(
        &mut self,
        read: Read,
        psn: Psn,
        parts: Parts,
    ) -> Result<(), Fault> {
        let (hw, packet, mtu) = (self.hw, Packet(self.hw), self.qp.mtu);
        let (is_first, is_last) = (parts.contains(Parts::FIRST), parts.contains(Parts::LAST));
        let offset = self.qp.bytes(psn.since(read.first_psn));
        let cursor = Cursor { side: Side::Send, index: read.index, offset };
        let follows = is_last && !is_first && packet.follows();
        if !follows {
            cursor.look_up(hw);
        }
        // A response that resumes may start with any opcode, so only the ends are checked (`check_ack`).
        let is_nak = parts.contains(Parts::AETH) && !is_ack(packet.syndrome());
        if !read.kind.is_read() || is_nak || offset == 0 && !is_first {
            return Err(Fault::UnexpectedResponse);
        }
        let (rest, bytes) = (read.length - offset, packet.payload_bytes());
        let fits = if is_last { bytes == rest && rest <= mtu } else { bytes == mtu && rest > mtu };
        if !fits {
            Err(Fault::ResponseLength)
        } else if follows {
            packet.place_following();
            Ok(())
        } else {
            cursor.place::<GENERAL>(hw, self.qp.pd, bytes, (!is_last).then_some(rest))
        }
    }

    fn place_original_value(&mut self, read: Read) -> Result<(), Fault> {
        let (hw, packet) = (self.hw, Packet(self.hw));
        if read.kind.is_read() || !is_ack(packet.syndrome()) {
            return Err(Fault::UnexpectedResponse);
        }
        if packet.payload_bytes() != 0 {
            return Err(Fault::ResponseLength);
        }
        let cursor = Cursor { side: Side::Send, index: read.index, offset: 0 };
        cursor.look_up(hw);
        if cursor.piece(hw, self.qp.pd)? != read.length {
            return Err(Fault::MalformedWqe);
        }
        Dma(hw).write_u64(packet.original_value());
        packet.finish();
        Ok(())
    }
}
