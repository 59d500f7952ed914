//! Takes the responses that move a requester on: ACKs, and the data of READs and atomics.
//!
//! Any response acknowledges every request before it, but nothing except its own response finishes a
//! READ or an atomic (`check_psn` in `rxe_comp.c`).
//!
//! Hardware places the whole response to nearly every READ, and only counts it. Data comes here if its
//! buffer is in pieces, behind a gap, or once placing has been stopped.

use ferronic_bindings::card::words::NotificationFlags;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::{Opcode, Parts, Syndrome};

use super::records::Read;
use super::state::Requester;
use crate::counters;
use crate::hal::{Clock, Dma, Events, ExpectedResponses, Hardware, Packet, Side};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::scatter::Cursor;

/// A packet that is fewer than this many behind the last one is taken for reordered.
const REORDERING: u32 = 16;

/// Any count of credits is still an ACK.
fn is_ack(syndrome: u8) -> bool {
    syndrome <= Syndrome::ACK.raw()
}

impl<H: Hardware> Requester<'_, H> {
    /// Handles the current packet, an acknowledgement, if it is a new ACK and nothing has gone wrong
    /// lately. Returns whether it has. Completing and sending are left to do.
    #[inline(always)]
    pub fn try_acknowledge(&mut self) -> bool {
        let (packet, state) = (Packet(self.hw), &*self.state);
        let (psn, syndrome) = (packet.psn(), packet.syndrome());
        let is_usual = !state.is_recovering
            && self.is_outstanding(psn)
            && is_ack(syndrome)
            && self.precedes_reads(psn);
        if is_usual {
            packet.finish();
            self.advance_to::<false>(psn.plus(1));
        }
        is_usual
    }

    /// Drops the current packet, a READ's response, and those that follow it, if it is a duplicate or is behind a gap
    /// that the QP has gone back for.
    #[inline(always)]
    pub fn try_discard(&self) -> bool {
        let (packet, state) = (Packet(self.hw), &*self.state);
        let Some(read) = state.reads.oldest().filter(|_| packet.placed_before() == 0) else {
            return false;
        };
        let end = if packet.psn().is_before(state.unacked_psn) {
            state.unacked_psn
        } else if state.retries.has_gone_back
            && packet.psn() != state.unacked_psn
            && !state.unacked_psn.is_before(read.first_psn)
            && ExpectedResponses(self.hw).oldest() == state.reads.ended
            && !self.shows_lost_repeat()
        {
            state.max_sent_psn
        } else {
            return false;
        };
        self.skip_until(end);
        true
    }

    #[inline(always)]
    fn skip_until(&self, end: Psn) {
        let packet = Packet(self.hw);
        let packets = if packet.psn().is_before(end) { end.since(packet.psn().plus(1)) } else { 0 };
        packet.skip(packets, counters::STALE_RESPONSES);
    }

    /// Whether the current packet, which is behind a gap, says that the peer has started again and that the gap is
    /// still there. A very late packet looks the same, so the QP believes that once, and then leaves it to its probes.
    #[inline(always)]
    fn shows_lost_repeat(&self) -> bool {
        let (packet, retries) = (Packet(self.hw), &self.state.retries);
        retries.has_gone_back
            && !retries.has_gone_back_again
            && packet.psn().plus(REORDERING).is_before(packet.psn_after_last())
    }

    /// Takes note of the responses that hardware has placed whole.
    #[inline(always)]
    pub(super) fn collect_answers<const GENERAL: bool>(&mut self) {
        let state = &mut *self.state;
        if state.reads.is_empty() {
            return;
        }
        let oldest = ExpectedResponses(self.hw).oldest();
        if oldest != state.reads.ended {
            let end_psn = state.reads.get(oldest.wrapping_sub(1)).end_psn;
            state.reads.ended = oldest;
            self.advance_to::<GENERAL>(end_psn);
            // The host may post to their entries of the ring as soon as it has their CQEs.
            self.release();
        }
    }

    /// Handles the current packet, which is any response from the QP's peer. Returns whether completing
    /// and sending are left to do.
    pub fn handle_response(&mut self, opcode: Opcode) -> Result<bool, Failure> {
        let packet = Packet(self.hw);
        self.collect_answers::<true>();
        self.count_placed();
        let psn = packet.psn();
        if !self.is_outstanding(psn) {
            if self.is_probing()
                && opcode == Opcode::Acknowledge
                && is_ack(packet.syndrome())
                && psn.is_before(self.state.unacked_psn)
            {
                packet.finish();
                self.repair();
                return Ok(true);
            }
            packet.discard(if self.qp.may_send() {
                counters::STALE_RESPONSES
            } else {
                counters::NO_QP
            });
            return Ok(false);
        }
        if opcode != Opcode::Acknowledge {
            return self.handle_data(psn, opcode).map(|()| false);
        }
        let syndrome = packet.syndrome();
        packet.finish();
        if !is_ack(syndrome) {
            self.handle_nak(psn, syndrome)?;
        } else if !self.acknowledge(psn.plus(1)) {
            self.handle_lost_response(false)?;
        }
        Ok(true)
    }

    fn handle_data(&mut self, psn: Psn, opcode: Opcode) -> Result<(), Failure> {
        let before = self.state.unacked_psn;
        let is_reached = self.acknowledge(psn);
        if self.state.unacked_psn != before {
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        if !is_reached {
            let is_lost_again = self.shows_lost_repeat();
            self.skip_until(self.state.max_sent_psn);
            return self.handle_lost_response(is_lost_again);
        }
        let read = self.expecting(psn).ok_or(Fault::UnexpectedResponse);
        read.and_then(|read| self.take_data(read, psn, opcode)).map_err(|fault| {
            Packet(self.hw).finish();
            Failure(fault, ErrorTarget::send(self.owner(psn)))
        })
    }

    /// Whether a PSN has been sent and not acknowledged.
    #[inline(always)]
    fn is_outstanding(&self, psn: Psn) -> bool {
        psn.is_between(self.state.unacked_psn, self.state.max_sent_psn)
    }

    /// Whether the current ACK, of this outstanding PSN, has nothing to do with any READ or atomic in flight.
    #[inline(always)]
    fn precedes_reads(&self, psn: Psn) -> bool {
        self.state.reads.oldest().is_none_or(|read| {
            !read.first_psn.is_before(self.state.unacked_psn)
                && psn.is_before(read.first_psn)
                && Packet(self.hw).placed_before() == 0
        })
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
        self.state.unacked_psn = psn;
        let since = core::mem::replace(&mut self.state.waiting_since, Clock(self.hw).now());
        if GENERAL && self.state.is_recovering {
            self.recover(since);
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

    /// Counts the packets of the oldest READ's response that hardware placed before the current one.
    fn count_placed(&mut self) {
        let packet = Packet(self.hw);
        // Hardware may have started again on a duplicate of the first packet.
        if packet.placed_before() != 0 && self.is_outstanding(packet.psn_after_last().previous()) {
            self.advance_to::<true>(packet.psn_after_last());
        }
    }

    /// Places the packet that `read` expects. On success it has been finished.
    fn take_data(&mut self, read: Read, psn: Psn, opcode: Opcode) -> Result<(), Fault> {
        let is_last = opcode.parts().contains(Parts::LAST);
        self.keep_reads();
        if is_last {
            // Hardware judges the next packet as soon as this one is finished. A fault ends the QP.
            ExpectedResponses(self.hw).pop();
            self.state.reads.ended = self.state.reads.ended.wrapping_add(1);
        }
        match opcode {
            _ if self.state.records.get(read.index).kind().is_atomic_write() => {
                self.finish_atomic_write(opcode)?;
            }
            Opcode::AtomicAcknowledge => self.place_original_value(read)?,
            _ => self.place_read_response(read, psn, opcode.parts())?,
        }
        self.advance_to::<true>(psn.plus(1));
        // Frames go ahead of notifications, so a busy hart completes and sends for several responses
        // at once. A MIDDLE packet comes here only now and then, and opens the window.
        if opcode != Opcode::ReadResponseFirst {
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        if is_last {
            self.release();
        }
        Ok(())
    }

    fn place_read_response(&mut self, read: Read, psn: Psn, parts: Parts) -> Result<(), Fault> {
        let (hw, packet, mtu) = (self.hw, Packet(self.hw), self.qp.mtu);
        let (is_first, is_last) = (parts.contains(Parts::FIRST), parts.contains(Parts::LAST));
        let record = self.state.records.get(read.index);
        let offset = self.offset_of(record, psn);
        let cursor = Cursor { side: Side::Send, index: read.index, offset };
        let follows = is_last && !is_first && packet.follows();
        if !follows {
            cursor.look_up(hw);
        }
        // A response that resumes may start with any opcode, so only the ends are checked. Soft-RoCE's
        // `check_ack` is stricter.
        let is_nak = parts.contains(Parts::AETH) && !is_ack(packet.syndrome());
        if !record.kind().is_read() || is_nak || psn == read.first_psn && !is_first {
            return Err(Fault::UnexpectedResponse);
        }
        let rest = (record.length - offset).min(self.qp.bytes(read.end_psn.since(psn)));
        let bytes = packet.payload_bytes();
        let fits = if is_last { bytes == rest && rest <= mtu } else { bytes == mtu && rest > mtu };
        if !fits {
            Err(Fault::ResponseLength)
        } else if follows {
            packet.place_following();
            Ok(())
        } else {
            cursor.place::<true>(hw, self.qp.pd, bytes, (!is_last).then_some(rest))
        }
    }

    /// An empty READ response answers it, as in `send_read_response_ack`.
    fn finish_atomic_write(&self, opcode: Opcode) -> Result<(), Fault> {
        let packet = Packet(self.hw);
        if opcode != Opcode::ReadResponseOnly || !is_ack(packet.syndrome()) {
            return Err(Fault::UnexpectedResponse);
        }
        if packet.payload_bytes() != 0 {
            return Err(Fault::ResponseLength);
        }
        packet.finish();
        Ok(())
    }

    fn place_original_value(&mut self, read: Read) -> Result<(), Fault> {
        let (hw, packet, record) = (self.hw, Packet(self.hw), self.state.records.get(read.index));
        if record.kind().is_read() || !is_ack(packet.syndrome()) {
            return Err(Fault::UnexpectedResponse);
        }
        if packet.payload_bytes() != 0 {
            return Err(Fault::ResponseLength);
        }
        let cursor = Cursor { side: Side::Send, index: read.index, offset: 0 };
        cursor.look_up(hw);
        if cursor.piece(hw, self.qp.pd)? != record.length {
            return Err(Fault::MalformedWqe);
        }
        Dma(hw).write_u64(packet.original_value());
        packet.finish();
        Ok(())
    }
}
