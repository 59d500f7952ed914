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

/// Any count of credits is still an ACK.
fn is_ack(syndrome: u8) -> bool {
    syndrome <= Syndrome::ACK.raw()
}

impl<H: Hardware> Requester<'_, H> {
    /// Whether a PSN has been sent and not acknowledged.
    #[inline(always)]
    fn is_outstanding(&self, psn: Psn) -> bool {
        let unacked = self.state.unacked_psn;
        psn.since(unacked) < self.state.max_sent_psn.since(unacked)
    }

    /// Notes that all before `psn` has arrived.
    #[inline(always)]
    fn advance_to(&mut self, psn: Psn) {
        let before = core::mem::replace(&mut self.state.unacked_psn, psn);
        self.state.waiting_since = Clock(self.hw).now();
        if self.state.is_recovering {
            self.copy().recover(psn.since(before));
        }
    }

    /// Takes all before `psn` as acknowledged, but stops at a READ or an atomic that lacks its response.
    /// Returns whether it got there.
    #[inline(always)]
    pub(super) fn acknowledge(&mut self, psn: Psn) -> bool {
        let unanswered = self.state.reads.oldest().map(|read| read.first_psn);
        let Some(first) = unanswered.filter(|first| first.is_before(psn)) else {
            if psn != self.state.unacked_psn {
                self.advance_to(psn);
            }
            return true;
        };
        core::hint::cold_path();
        if self.state.unacked_psn.is_before(first) {
            self.advance_to(first);
        }
        psn == self.state.unacked_psn
    }

    /// Counts the response packets that hardware placed before the current one.
    #[inline(always)]
    fn count_placed(&mut self) {
        if self.state.is_placing {
            self.state.is_placing = false;
            let packets = Packet(self.hw).placed_before();
            if packets != 0 {
                self.advance_to(self.state.unacked_psn.plus(packets));
            }
        }
    }

    /// Handles an ACK or a NAK. The caller then completes and sends what it can.
    #[inline(always)]
    pub fn handle_acknowledge(&mut self) -> Result<(), Failure> {
        let packet = Packet(self.hw);
        self.count_placed();
        let (psn, syndrome) = (packet.psn(), packet.syndrome());
        if !self.is_outstanding(psn) {
            self.copy().discard_stale();
            return Ok(());
        }
        packet.finish();
        if !is_ack(syndrome) {
            self.copy().handle_nak(psn, syndrome)
        } else if !self.acknowledge(psn.plus(1)) {
            self.copy().handle_lost_response()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn discard_stale(self) {
        Packet(self.hw).discard(if self.qp.may_send() {
            Tally::StaleResponses
        } else {
            Tally::NoQp
        });
    }

    /// Handles a packet of the response to a READ or an atomic.
    #[inline(always)]
    pub fn handle_data(&mut self, opcode: Opcode) -> Result<(), Failure> {
        self.count_placed();
        let psn = Packet(self.hw).psn();
        let Some(read) = self.expecting(psn) else {
            return self.copy().handle_unexpected_data(psn);
        };
        let placed = match opcode {
            Opcode::AtomicAcknowledge => self.place_original_value(&read),
            _ => self.place_read_response(&read, psn, opcode.parts()),
        };
        if let Err(fault) = placed {
            core::hint::cold_path();
            Packet(self.hw).finish();
            return Err(Failure(fault, ErrorTarget::Send(read.index)));
        }
        if opcode.parts().contains(Parts::LAST) {
            self.state.reads.pop();
        } else {
            self.state.is_placing = true;
        }
        self.advance_to(psn.plus(1));
        // Frames go ahead of notifications, so a busy hart completes and sends for several responses
        // at once. A MIDDLE packet comes here only now and then, and opens the window.
        if opcode != Opcode::ReadResponseFirst {
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        Ok(())
    }

    /// The READ or atomic whose next packet has this PSN, if no other response is due first.
    #[inline(always)]
    fn expecting(&self, psn: Psn) -> Option<Read> {
        let read = self.state.reads.oldest().copied();
        read.filter(|read| psn == self.state.unacked_psn && !psn.is_before(read.first_psn))
    }

    /// A packet that is stale, lies behind a gap, or also stands in for ACKs. In the last case it stays
    /// the current packet, and is handled again.
    #[cold]
    #[inline(never)]
    fn handle_unexpected_data(mut self, psn: Psn) -> Result<(), Failure> {
        if !self.is_outstanding(psn) {
            self.discard_stale();
            return Ok(());
        }
        let before = self.state.unacked_psn;
        let is_reached = self.acknowledge(psn);
        if self.state.unacked_psn != before {
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        if !is_reached {
            Packet(self.hw).discard(Tally::StaleResponses);
            self.handle_lost_response()
        } else if self.expecting(psn).is_none() {
            Packet(self.hw).finish();
            Err(Failure(Fault::UnexpectedResponse, ErrorTarget::Send(self.owner(psn))))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn place_read_response(&mut self, read: &Read, psn: Psn, parts: Parts) -> Result<(), Fault> {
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
        if read.is_atomic || is_nak || offset == 0 && !is_first {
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
            cursor.place(hw, self.qp.pd, bytes, if is_last { 0 } else { rest })
        }
    }

    fn place_original_value(&mut self, read: &Read) -> Result<(), Fault> {
        let (hw, packet) = (self.hw, Packet(self.hw));
        if !read.is_atomic || !is_ack(packet.syndrome()) {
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
