//! The UD transport, and the parts of it that QP1 and the Ethernet QP share.
//!
//! A QP sends one datagram at a time. Those behind one that cannot be read must not leave, and a datagram
//! cannot be taken back.

use ferronic_bindings::card::words::{FrameFlags, FrameKind, LookupStatus};
use ferronic_bindings::host::command::{QpState, Route, Transport};
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_SGES;
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::host::work::{Datagram, SendFlags, SendOpcode};
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::roce::{DATAGRAM_HEADER_BYTES, Deth, Opcode};
use ferronic_bindings::wire::{ethernet, ip};

use super::attributes::Attributes;
use crate::hal::{
    CurrentQp, Dma, Hardware, Lookup, Order, Packet, Reports, Side, Transmitter, WorkQueue,
};
use crate::queues::cq::{self, Outcome};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::keys;
use crate::queues::scatter::Cursor;
use crate::queues::scheduler::Scheduler;
use crate::queues::stream::Tag;
use crate::queues::work::{self, ReceiveQueue, SendQueue};

/// A Q_Key with this bit stands for the sending QP's own.
const OWN_QKEY: u32 = 1 << 31;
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
            _ if !has_immediate && opcode != Opcode::UdSendOnly as u32 => Tally::WrongTransport,
            None => Tally::Truncated,
            Some(_) if packet.qkey() != qp.qkey => Tally::WrongQkey,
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
        qp: &Attributes,
        rq: &mut ReceiveQueue,
        answers: Option<u8>,
    ) -> Result<(), Failure> {
        let (packet, queue) = (Packet(hw), WorkQueue(hw, Side::Receive));
        let placed = self.place(hw, qp.pd, rq.next);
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
        cursor.await_wqe(hw)?;
        if Lookup(hw).wqe_sgl_bytes(MAX_SGES) < DATAGRAM_HEADER_BYTES + self.bytes {
            return Err(Fault::ReceiveTooShort);
        }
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
        Some(_) if rq.is_empty(hw) => Packet(hw).discard(Tally::NoReceive),
        Some(arrival) => arrival.deliver(hw, qp, rq, None)?,
        None => {}
    }
    Ok(())
}

/// Where a datagram goes, and what its headers say.
pub struct Envelope<'a> {
    pub route: &'a Route,
    pub qpn: Qpn,
    pub qkey: u32,
    pub immediate: Option<u32>,
    pub is_solicited: bool,
}

/// The sending side of a UD QP, of the Ethernet QP, or of QP1.
#[derive(Default)]
pub struct Sender {
    psn: Psn,
    /// The transmitter has a datagram, or the notification of its fate has yet to come.
    pub is_busy: bool,
    /// The host waits to hear that the last one has completed.
    pub is_draining: bool,
    /// Of the WQE that has not completed yet: its length, if it is signalled.
    signaled_length: Option<u32>,
}

impl Sender {
    pub fn start(&mut self, first_psn: Psn) {
        self.psn = first_psn;
    }

    /// Whether a datagram may be sent now. If not, the QP is looked at again when one may.
    pub fn is_ready(&self, hw: impl Hardware, scheduler: &mut Scheduler, slot: u32) -> bool {
        !self.is_busy && scheduler.claim_descriptor(hw, slot)
    }

    /// Handles a notification that a descriptor has retired. It comes no sooner than that of a fault.
    pub fn handle_retirement(&mut self, hw: impl Hardware, sq: &SendQueue) {
        self.is_busy &= !sq.stream.is_idle(hw);
    }

    /// Sends the payload of the last lookup.
    #[inline(always)]
    pub fn transmit(&mut self, hw: impl Hardware, qpn: Qpn, sq: &mut SendQueue, to: &Envelope) {
        CurrentQp(hw).set_destination(to.route, to.qpn);
        Transmitter(hw).stage_psn(self.psn);
        Transmitter(hw).stage_deth(to.qkey, qpn, to.immediate.unwrap_or(0));
        let opcode = to.immediate.map_or(Opcode::UdSendOnly, |_| Opcode::UdSendOnlyImmediate);
        self.queue(hw, sq, Order::request(opcode).solicited(to.is_solicited));
    }

    #[inline(always)]
    fn queue(&mut self, hw: impl Hardware, sq: &mut SendQueue, order: Order) {
        sq.stream.last = Tag::new(self.psn, sq.stream.last.serial().wrapping_add(1));
        Transmitter(hw).queue(sq.stream.last.0, order.notify(true));
        (self.psn, self.is_busy) = (self.psn.plus(1), true);
    }

    /// Does all that the send queue of a UD or Ethernet QP can do now. The QP must be in a state to send.
    pub fn advance(
        &mut self,
        hw: impl Hardware,
        qp: &Attributes,
        sq: &mut SendQueue,
        scheduler: &mut Scheduler,
    ) -> Result<(), Failure> {
        if self.is_busy {
            return Ok(());
        }
        if let Some(length) = self.signaled_length.take().filter(|_| sq.completed != sq.next) {
            let outcome = Outcome::success(WcOpcode::Send, WcFlags::NONE);
            cq::complete(hw, Side::Send, sq.completed, length, outcome);
        }
        sq.completed = sq.next;
        if core::mem::take(&mut self.is_draining) {
            Reports(hw).event(EventKind::SendDrained, qp.qpn.get(), None);
        }
        Lookup(hw).start_send(sq.next, 0);
        if qp.state != QpState::ReadyToSend
            || Lookup(hw).result().is(LookupStatus::Absent)
            || !self.is_ready(hw, scheduler, qp.slot)
        {
            return Ok(());
        }
        self.send_wqe(hw, qp, sq).map_err(|fault| {
            if matches!(fault, Fault::BadOpcode | Fault::MalformedWqe | Fault::MessageTooLong) {
                Reports(hw).count(Tally::BadWqes);
            }
            Failure(fault, ErrorTarget::send(sq.next))
        })
    }

    fn send_wqe(
        &mut self,
        hw: impl Hardware,
        qp: &Attributes,
        sq: &mut SendQueue,
    ) -> Result<(), Fault> {
        let lookup = Lookup(hw);
        if lookup.result().is(LookupStatus::Unreadable) {
            return Err(Fault::QueueDmaFault);
        }
        let (opcode, flags, _) = lookup.wqe_head();
        let is_frame = qp.transport == Transport::Ethernet;
        let immediate = match SendOpcode::from_raw(opcode) {
            Some(SendOpcode::Send) => None,
            Some(SendOpcode::SendImmediate) if !is_frame => Some(lookup.wqe_immediate()),
            _ => return Err(Fault::BadOpcode),
        };
        if !lookup.result().is_plain() || lookup.length() > qp.mtu {
            work::malformation(hw, qp.mtu).map_or(Ok(()), Err)?;
            keys::resolve_misses(hw, qp.pd)?;
        }
        if is_frame && lookup.length() < size_of::<ethernet::Header>() as u32 {
            return Err(Fault::MalformedWqe);
        }
        self.signaled_length = flags.contains(SendFlags::SIGNALED).then(|| lookup.length());
        if is_frame {
            self.queue(hw, sq, Order::control(FrameKind::Ethernet));
        } else {
            let Datagram { route, qpn, qkey } = lookup.wqe_detail();
            let qkey = if qkey & OWN_QKEY != 0 { qp.qkey } else { qkey };
            let is_solicited = flags.contains(SendFlags::SOLICITED);
            let envelope = Envelope { route: &route, qpn, qkey, immediate, is_solicited };
            self.transmit(hw, qp.qpn, sq, &envelope);
        }
        sq.next = sq.next.wrapping_add(1);
        WorkQueue(hw, Side::Send).release(sq.next);
        Ok(())
    }
}
