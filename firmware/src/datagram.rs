//! The UD transport, and the parts of it that QP1 shares.

use ferronic_bindings::card::words::{FrameFlags, Shape};
use ferronic_bindings::host::command::{QpState, Route};
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::host::work::{Datagram, SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::{DATAGRAM_HEADER_BYTES, Opcode};
use ferronic_bindings::wire::{ethernet, ip};

use crate::cq::{Completion, Outcome};
use crate::hardware::{AFTER_BTH, Datapath, Hardware};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces::{self, Span};
use crate::qp::{Blame, Qp, Writers};
use crate::requester::Kind;

/// A Q_Key with this bit stands for the sending QP's own.
const OWN_QKEY: u32 = 1 << 31;
const DETH_WORDS: u32 = 2;
const IP_HEADER_BYTES: u32 = size_of::<ip::Header>() as u32;

/// The presented frame, once it is known to be a datagram for its QP.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub has_immediate: bool,
    pub bytes: u32,
}

impl<H: Hardware> Hart<H> {
    /// Checks the presented frame's opcode, length and Q_Key, and drops it if they are wrong.
    pub fn admit_datagram(&mut self, qp: &Qp, opcode: u32) -> Option<Arrival> {
        let has_immediate = opcode == Opcode::UdSendOnlyImmediate as u32;
        let header = 4 * (DETH_WORDS + u32::from(has_immediate));
        let why = match self.hw.read(|r| &r.frame_length).checked_sub(header) {
            _ if !has_immediate && opcode != Opcode::UdSendOnly as u32 => Tally::WrongTransport,
            None => Tally::Truncated,
            Some(_) if self.hw.frame_word(0) != qp.qkey => Tally::WrongQkey,
            Some(bytes) => return Some(Arrival { has_immediate, bytes }),
        };
        self.drop_frame(why);
        None
    }

    /// Places the presented datagram in the next receive, which must be posted, and returns that
    /// receive's CQE. Without one, the frame is stalled or the QP has failed.
    #[inline(never)]
    pub fn place_datagram(
        &mut self,
        qp: &mut Qp,
        arrival: Arrival,
        mut flags: WcFlags,
    ) -> Option<Completion> {
        let hw = self.hw;
        let placed = match self.has_receive_wqe(qp) {
            Ok(false) => return None,
            Ok(true) => self.scatter_datagram(qp, arrival),
            Err(fault) => Err(fault),
        };
        let solicited = FrameFlags(hw.read(|r| &r.frame_flags)).contains(FrameFlags::SOLICITED);
        flags = flags | WcFlags::HEADER | WcFlags::SOLICITED.when(solicited);
        flags = flags | WcFlags::IMMEDIATE.when(arrival.has_immediate);
        let completion = Completion {
            outcome: Outcome::success(WcOpcode::Receive as u8, flags),
            length: DATAGRAM_HEADER_BYTES + arrival.bytes,
            immediate: if arrival.has_immediate { hw.frame_word(DETH_WORDS as usize) } else { 0 },
            source_qpn: Qpn::new(hw.frame_word(1)),
            source_ip: hw.read(|r| &r.frame_source),
        };
        hw.finish_frame();
        match placed {
            Ok(()) => Some(completion),
            // Anyone can send a long datagram, so that fails only the receive.
            Err(fault @ Fault::ReceiveTooShort) => {
                Some(Completion::new(Outcome::failure(WcOpcode::Receive, fault), 0))
            }
            Err(fault) => {
                self.fail(qp, fault, Blame::Receive);
                None
            }
        }
    }

    /// Writes the header area, which is zeros and then the IP header, and the payload.
    fn scatter_datagram(&mut self, qp: &Qp, arrival: Arrival) -> Result<(), Fault> {
        let (hw, sges) = (self.hw, &qp.receive_wqe(qp.responder.consumed).sges);
        let room = sges.iter().fold(0u32, |sum, sge| sum.saturating_add(sge.length));
        if room < DATAGRAM_HEADER_BYTES + arrival.bytes {
            return Err(Fault::ReceiveTooShort);
        }
        let zeros = DATAGRAM_HEADER_BYTES - IP_HEADER_BYTES;
        let payload = AFTER_BTH + 4 * (DETH_WORDS + u32::from(arrival.has_immediate));
        let ip_header = size_of::<ethernet::Header>() as u32;
        let parts =
            [(None, zeros), (Some(ip_header), IP_HEADER_BYTES), (Some(payload), arrival.bytes)];
        hw.stage_data([0; 5]);
        let mut offset = 0;
        for &(from, bytes) in parts.iter().filter(|(_, bytes)| *bytes != 0) {
            self.walk((qp.domain, Purpose::RECEIVE), sges, Span { offset, bytes }, |piece| {
                let before = bytes - piece.rest - piece.bytes;
                match from {
                    Some(from) => hw.place(piece.iova, from + before, piece.bytes, false),
                    None => hw.write_data(piece.iova, piece.bytes, qp.slot),
                }
            })?;
            offset += bytes;
        }
        Ok(())
    }

    /// Handles the presented frame, for a UD QP that may receive.
    pub fn take_datagram(&mut self, qp: &mut Qp, opcode: u32) {
        let Some(arrival) = self.admit_datagram(qp, opcode) else { return };
        if !self.has_receive(qp) {
            return self.drop_frame(Tally::NoReceive);
        }
        if !qp.responder.has_room_for_arrival() {
            return self.stall();
        }
        if let Some(completion) = self.place_datagram(qp, arrival, WcFlags::NONE) {
            qp.unfenced.add(Writers::RESPONDER);
            qp.responder.arrive(completion, true);
            self.respond_and_prefetch(qp);
        }
    }

    /// Whether a datagram can start. A QP sends one at a time: a datagram must not be sent twice,
    /// so this is the only way to know which one could not be read.
    pub fn may_start_datagram(&mut self, qp: &mut Qp) -> bool {
        qp.requester.flow.is_idle() && self.runs.is_available(qp.slot, &mut qp.in_line)
    }

    /// Sends the staged payload.
    #[inline(never)]
    pub fn start_datagram(
        &mut self,
        qp: &mut Qp,
        (route, qpn, qkey): (&Route, Qpn, u32),
        immediate: Option<u32>,
        solicited: bool,
        tag: u8,
    ) {
        let (hw, requester) = (self.hw, &mut qp.requester);
        hw.stage_route(route);
        hw.write(|r| &r.qpn, qpn.get());
        hw.write(|r| &r.psn, requester.next_psn.get());
        hw.stage_head(0, [qkey, qp.qpn.get(), immediate.unwrap_or(0)]);
        let opcode = immediate.map_or(Opcode::UdSendOnly, |_| Opcode::UdSendOnlyImmediate);
        let shape = Shape {
            first: opcode as u32,
            head_words: DETH_WORDS + u32::from(immediate.is_some()),
            solicited: solicited.into(),
            ..Shape::default()
        };
        hw.write(|r| &r.shape, shape.pack());
        requester.flow.start(hw, tag);
        requester.next_psn = requester.next_psn.plus(1);
        self.runs.spend(1);
    }

    /// Does all that the send queue of a UD QP can do now. The QP must be in a state to send.
    pub fn advance_datagrams(&mut self, qp: &mut Qp) {
        if qp.requester.flow.is_idle() {
            qp.requester.oldest = qp.requester.next;
            self.complete_sends(qp);
            self.report_if_drained(qp);
        }
        let index = qp.requester.next;
        if qp.state == QpState::ReadyToSend && index != qp.sends.posted {
            let sent = if qp.sends.is_unreadable(index) {
                Err(Fault::QueueDmaFault)
            } else if qp.sends.holds(index) && self.may_start_datagram(qp) {
                self.send_datagram(qp, index)
            } else {
                Ok(())
            };
            if let Err(fault) = sent {
                self.stop_at_next(qp, fault);
            }
        }
        self.fetch_sends(qp);
    }

    fn send_datagram(&mut self, qp: &mut Qp, index: u32) -> Result<(), Fault> {
        let wqe = qp.send_wqe(index);
        let immediate = match SendOpcode::from_raw(wqe.opcode) {
            Some(SendOpcode::Send) => None,
            Some(SendOpcode::SendImmediate) => Some(wqe.immediate),
            _ => return Err(Fault::BadOpcode),
        };
        let (bytes, flags) = (pieces::message_length(wqe)?, wqe.flags);
        if bytes > qp.mtu() {
            return Err(Fault::MessageTooLong);
        }
        self.gather(
            qp.domain,
            wqe,
            || qp.sends.address::<SendWqe>(index),
            Span { offset: 0, bytes },
        )?;
        let [detail @ .., _, _] = wqe.detail;
        let Datagram { route, qpn, qkey } = zerocopy::transmute!(detail);
        let qkey = if qkey & OWN_QKEY != 0 { qp.qkey } else { qkey };
        let solicited = flags.contains(SendFlags::SOLICITED);
        self.start_datagram(qp, (&route, qpn, qkey), immediate, solicited, index as u8);
        qp.requester.record(Kind::new(WcOpcode::Send, flags), bytes);
        qp.requester.next = index.wrapping_add(1);
        Ok(())
    }
}
