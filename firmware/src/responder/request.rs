//! Checks an RC request packet, and places the payload of a SEND.

use ferronic_bindings::card::words::FrameFlags;

use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::{Key, Psn};
use ferronic_bindings::wire::roce::{Opcode, Parts};

use super::{Debts, Open, Stance};
use crate::cq::{Completion, Outcome};
use crate::hardware::{AFTER_BTH, Datapath, Hardware};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces::{Sequel, Span};
use crate::qp::{Qp, Writers};

/// Opcodes of the RC transport, defined or not.
const RC_OPCODES: usize = 0x20;

/// What the packets of one opcode hold.
#[derive(Clone, Copy)]
struct Layout {
    parts: Parts,
    /// Bytes between the BTH and the payload.
    header: u8,
}

const LAYOUTS: [Layout; RC_OPCODES] = {
    let mut layouts = [Layout { parts: Parts::NONE, header: 0 }; _];
    let mut raw = 0;
    while raw < layouts.len() {
        if let Some(opcode) = Opcode::from_raw(raw as u8) {
            layouts[raw] = Layout { parts: opcode.parts(), header: opcode.extension_bytes() as u8 };
        }
        raw += 1;
    }
    layouts
};

/// Why a packet was not accepted. The frame is still presented.
#[derive(Clone, Copy)]
pub(super) enum Setback {
    /// The request is refused, and an event reports it.
    Refused(Fault),
    /// The request is refused, and the receive that it needed reports it.
    ReceiveFailed(Fault),
    NoReceive,
    /// The frame must wait.
    Stalled,
}

impl From<Fault> for Setback {
    #[inline(always)]
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

impl<H: Hardware> Hart<H> {
    /// Counts the request packets that hardware placed before the presented frame.
    #[inline(always)]
    pub fn count_coalesced_requests(&mut self, qp: &mut Qp) {
        let responder = &mut qp.responder;
        if responder.coalescing {
            responder.coalescing = false;
            let packets = self.hw.read(|r| &r.frame_coalesced);
            responder.accepted.psn = responder.accepted.psn.plus(packets);
            responder.done += packets << qp.mtu_log;
            qp.unfenced.add(Writers::RESPONDER);
        }
    }

    /// Handles the presented frame, a request from the peer of an RC QP that may receive.
    #[inline(always)]
    pub fn take_request(&mut self, qp: &mut Qp, opcode: u32) {
        let psn = Psn::new(self.hw.read(|r| &r.frame_psn));
        if psn != qp.responder.accepted.psn || qp.responder.stance != Stance::Serving {
            return self.take_unexpected(qp, psn, opcode);
        }
        self.take_expected(qp, opcode);
    }

    #[inline(always)]
    pub(super) fn take_expected(&mut self, qp: &mut Qp, opcode: u32) {
        const FIRST: u32 = Opcode::WriteFirst as u32;
        const MIDDLE: u32 = Opcode::WriteMiddle as u32;
        const LAST: u32 = Opcode::WriteLast as u32;
        const ONLY: u32 = Opcode::WriteOnly as u32;
        // The opcode with immediate data follows the one without.
        if opcode & !1 == ONLY {
            self.take_write::<true, true>(qp, opcode);
        } else if opcode & !1 == LAST {
            self.take_write::<false, true>(qp, opcode);
        } else if opcode == FIRST {
            self.take_write::<true, false>(qp, opcode);
        } else if opcode == MIDDLE {
            self.take_write::<false, false>(qp, opcode);
        } else {
            self.take_other_request(qp, opcode);
        }
    }

    /// The layout of the presented frame and the bytes of its payload, unless it is no RC packet.
    #[inline(always)]
    fn layout(&self, opcode: u32) -> Option<(Layout, u32)> {
        let layout = *LAYOUTS.get(opcode as usize)?;
        Some((layout, self.hw.read(|r| &r.frame_length).checked_sub(layout.header.into())?))
    }

    /// Drops the presented frame, which has no [layout](Self::layout).
    #[cold]
    #[inline(never)]
    fn drop_misshapen(&self) {
        let is_rc = (self.hw.read(|r| &r.frame_opcode) as usize) < RC_OPCODES;
        self.drop_frame(if is_rc { Tally::Truncated } else { Tally::WrongTransport });
    }

    #[inline(never)]
    fn take_other_request(&mut self, qp: &mut Qp, opcode: u32) {
        let Some((layout, bytes)) = self.layout(opcode) else {
            return self.drop_misshapen();
        };
        let sends = layout.parts.contains(Parts::PAYLOAD);
        let continues = sends && !layout.parts.contains(Parts::FIRST);
        let accepted = if qp.responder.open != if continues { Open::Send } else { Open::Nothing } {
            Err(Fault::RequestOpcode.into())
        } else if sends {
            self.take_send(qp, layout, bytes)
        } else {
            self.take_question(qp, opcode, bytes).map_err(Setback::Refused)
        };
        if let Err(setback) = accepted {
            self.set_back(qp, setback);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn set_back(&mut self, qp: &mut Qp, setback: Setback) {
        let psn = qp.responder.accepted.psn;
        if self.layout(self.hw.read(|r| &r.frame_opcode)).is_none() {
            return self.drop_misshapen();
        }
        match setback {
            Setback::Refused(fault) => self.refuse(qp, psn, fault, false),
            Setback::ReceiveFailed(fault) => self.refuse(qp, psn, fault, true),
            Setback::NoReceive => qp.responder.stance = Stance::NotReady,
            Setback::Stalled => return self.stall(),
        }
        self.hw.finish_frame();
        self.respond(qp);
    }

    /// Drops the presented RC packet if it is behind a gap that has had its NAK. That must be quick,
    /// since a window of them follows each loss.
    #[inline(always)]
    pub fn drop_behind_gap(&self, qp: &Qp) -> bool {
        let (psn, expected) = (Psn::new(self.hw.read(|r| &r.frame_psn)), qp.responder.accepted.psn);
        let behind =
            qp.responder.stance == Stance::Silent && psn != expected && !psn.is_before(expected);
        if behind {
            self.hw.finish_frame();
            self.count(Tally::OutOfOrderRequests);
        }
        behind
    }

    #[cold]
    #[inline(never)]
    fn take_unexpected(&mut self, qp: &mut Qp, psn: Psn, opcode: u32) {
        if opcode as usize >= RC_OPCODES || !self.drop_behind_gap(qp) {
            self.take_irregular(qp, psn, opcode);
        }
    }

    /// Handles the packet that shows or ends a gap, a duplicate, or any packet after a refusal.
    #[cold]
    #[inline(never)]
    fn take_irregular(&mut self, qp: &mut Qp, psn: Psn, opcode: u32) {
        let Some((layout, _)) = self.layout(opcode) else {
            return self.drop_misshapen();
        };
        if qp.responder.stance == Stance::Refusing {
            return self.drop_frame(Tally::NoQp);
        }
        if psn == qp.responder.accepted.psn {
            qp.responder.stance = Stance::Serving;
            return self.take_expected(qp, opcode);
        }
        if !psn.is_before(qp.responder.accepted.psn) {
            self.drop_frame(Tally::OutOfOrderRequests);
            if qp.responder.stance == Stance::Serving {
                qp.responder.stance = Stance::Gap;
                self.respond(qp);
            }
            return;
        }
        let flags = FrameFlags(self.hw.read(|r| &r.frame_flags));
        let owes = if layout.parts.contains(Parts::PAYLOAD) {
            let ack = flags.contains(FrameFlags::ACK_REQUEST) || layout.parts.contains(Parts::LAST);
            if ack {
                qp.responder.accepted.debts.add(Debts::ACK);
            }
            ack
        } else {
            layout.parts != Parts::NONE && self.repeat_answer(qp, psn, opcode)
        };
        self.hw.finish_frame();
        self.count(Tally::DuplicateRequests);
        if owes {
            self.respond(qp);
        }
    }

    #[inline(always)]
    fn take_send(&mut self, qp: &mut Qp, layout: Layout, bytes: u32) -> Result<(), Setback> {
        let (hw, mtu, parts) = (self.hw, qp.mtu(), layout.parts);
        let (first, last) = (parts.contains(Parts::FIRST), parts.contains(Parts::LAST));
        let offset = if first { 0 } else { qp.responder.done };
        let fits = if last { bytes <= mtu && (first || bytes != 0) } else { bytes == mtu };
        if !fits || offset + bytes > MAX_MESSAGE {
            return Err(Fault::RequestLength.into());
        }
        self.claim_receive(qp, last)?;
        let (flags, word) = (FrameFlags(hw.read(|r| &r.frame_flags)), hw.frame_word(0));

        if bytes == 0 {
            hw.finish_frame();
        } else {
            if !self.has_receive_wqe(qp).map_err(Setback::ReceiveFailed)? {
                return Err(Setback::Stalled);
            }
            let packets = if last { 0 } else { u32::MAX };
            let sequel = Sequel { opcode: Opcode::SendMiddle, packets, mtu_log: qp.mtu_log };
            let sges = &qp.receive_wqe(qp.responder.consumed).sges;
            let (rights, from) =
                ((qp.domain, Purpose::RECEIVE), AFTER_BTH + u32::from(layout.header));
            qp.responder.coalescing = self
                .scatter(rights, sges, Span { offset, bytes }, from, sequel)
                .map_err(Setback::ReceiveFailed)?;
            qp.unfenced.add(Writers::RESPONDER);
        }

        qp.responder.done = offset + bytes;
        if last {
            let mut carries = WcFlags::IMMEDIATE.when(parts.contains(Parts::IMMEDIATE));
            if parts.contains(Parts::INVALIDATE) {
                let Ok(barrier) = self.invalidate(qp.domain, Key::new(word)) else {
                    self.refuse(qp, qp.responder.accepted.psn, Fault::RemoteInvalidation, true);
                    self.respond(qp);
                    return Ok(());
                };
                qp.responder.barrier = barrier.or(qp.responder.barrier);
                carries = WcFlags::INVALIDATED;
            }
            let outcome = arrival(WcOpcode::Receive, carries, flags);
            let immediate = if layout.header == 0 { 0 } else { word };
            let completion = Completion { immediate, ..Completion::new(outcome, offset + bytes) };
            qp.responder.arrive(completion, bytes != 0);
        }
        self.accept(qp, if last { Open::Nothing } else { Open::Send }, flags, last);
        Ok(())
    }

    /// Checks that a receive is posted, and if the packet `consumes` it, that its CQE has a place.
    #[inline(always)]
    pub(super) fn claim_receive(&mut self, qp: &mut Qp, consumes: bool) -> Result<(), Setback> {
        if !self.has_receive(qp) {
            Err(Setback::NoReceive)
        } else if consumes && !qp.responder.has_room_for_arrival() {
            Err(Setback::Stalled)
        } else {
            Ok(())
        }
    }

    /// Moves past a packet of a SEND or a WRITE, after which this message is `open`.
    #[inline(always)]
    pub(super) fn accept(
        &mut self,
        qp: &mut Qp,
        open: Open,
        flags: FrameFlags,
        consumed_receive: bool,
    ) {
        let responder = &mut qp.responder;
        responder.open = open;
        responder.accepted.psn = responder.accepted.psn.plus(1);
        if open == Open::Nothing {
            responder.accepted.msn = responder.accepted.msn.wrapping_add(1);
        }
        let ack = flags.contains(FrameFlags::ACK_REQUEST);
        if ack {
            responder.accepted.debts.add(Debts::ACK);
        }
        if consumed_receive {
            self.receive_consumed(qp);
        } else if ack {
            self.respond_to_new(qp);
        }
    }

    #[inline(never)]
    fn receive_consumed(&mut self, qp: &mut Qp) {
        if !qp.unfenced.has(Writers::RESPONDER) {
            return self.respond_and_prefetch(qp);
        }
        qp.start_fence(self.hw);
        self.prefetch_receives(qp);
    }

    #[inline(never)]
    pub fn respond_and_prefetch(&mut self, qp: &mut Qp) {
        self.respond(qp);
        self.prefetch_receives(qp);
    }
}

#[inline(always)]
pub(super) fn arrival(opcode: WcOpcode, carries: WcFlags, frame: FrameFlags) -> Outcome {
    let solicited = WcFlags::SOLICITED.when(frame.contains(FrameFlags::SOLICITED));
    Outcome::success(opcode as u8, carries | solicited)
}
