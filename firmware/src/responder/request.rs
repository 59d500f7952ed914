//! Checks an RC request packet, and places the payload of SENDs and WRITEs.

use ferronic_bindings::card::words::FrameFlags;
use ferronic_bindings::host::command::Access;
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::{Key, Psn};
use ferronic_bindings::wire::roce::{Opcode, Parts};

use super::{Open, Stance};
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
pub(super) struct Layout {
    parts: Parts,
    /// Bytes between the BTH and the payload.
    header: u8,
    /// The message that it starts or continues, if it has payload.
    message: Open,
}

const LAYOUTS: [Layout; RC_OPCODES] = {
    let mut layouts = [Layout { parts: Parts::NONE, header: 0, message: Open::Nothing }; _];
    let mut raw = 0;
    while raw < layouts.len() {
        if let Some(opcode) = Opcode::from_raw(raw as u8) {
            let writes = raw >= Opcode::WriteFirst as usize && raw < Opcode::ReadRequest as usize;
            let message = match opcode.parts().contains(Parts::PAYLOAD) {
                true if writes => Open::Write,
                true => Open::Send,
                false => Open::Nothing,
            };
            let header = opcode.extension_bytes() as u8;
            layouts[raw] = Layout { parts: opcode.parts(), header, message };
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
        let hw = self.hw;
        let Some(&layout) = LAYOUTS.get(opcode as usize) else {
            return self.drop_frame(Tally::WrongPeer);
        };
        let Some(bytes) = hw.read(|r| &r.frame_length).checked_sub(layout.header.into()) else {
            return self.drop_frame(Tally::WrongPeer);
        };
        let psn = Psn::new(hw.read(|r| &r.frame_psn));
        if psn != qp.responder.accepted.psn || qp.responder.stance != Stance::Serving {
            if psn != qp.responder.accepted.psn || qp.responder.is_refusing() {
                return self.take_unexpected(qp, psn, opcode, layout);
            }
            qp.responder.stance = Stance::Serving;
        }

        let continues =
            if layout.parts.contains(Parts::FIRST) { Open::Nothing } else { layout.message };
        let accepted = match layout.message {
            _ if qp.responder.open != continues => Err(Fault::RequestOpcode.into()),
            Open::Write => self.take_write(qp, layout, bytes),
            Open::Send => self.take_send(qp, layout, bytes),
            Open::Nothing => self.take_question(qp, opcode, bytes).map_err(Setback::Refused),
        };
        if let Err(setback) = accepted {
            self.set_back(qp, setback);
        }
    }

    #[cold]
    #[inline(never)]
    fn set_back(&mut self, qp: &mut Qp, setback: Setback) {
        let psn = qp.responder.accepted.psn;
        match setback {
            Setback::Refused(fault) => self.refuse(qp, psn, fault, false),
            Setback::ReceiveFailed(fault) => self.refuse(qp, psn, fault, true),
            Setback::NoReceive => qp.responder.stance = Stance::NotReady,
            Setback::Stalled => return self.stalled = true,
        }
        self.hw.finish_frame();
        self.respond(qp);
    }

    /// Handles a duplicate, a packet behind a gap, or any packet after a refusal.
    #[inline(always)]
    fn take_unexpected(&mut self, qp: &mut Qp, psn: Psn, opcode: u32, layout: Layout) {
        if psn.is_before(qp.responder.accepted.psn) {
            return self.take_duplicate(qp, psn, opcode, layout);
        }
        self.hw.finish_frame();
        self.count(Tally::OutOfOrderRequests);
        if qp.responder.stance == Stance::Serving {
            qp.responder.stance = Stance::Gap;
            self.respond(qp);
        }
    }

    #[cold]
    #[inline(never)]
    fn take_duplicate(&mut self, qp: &mut Qp, psn: Psn, opcode: u32, layout: Layout) {
        let flags = FrameFlags(self.hw.read(|r| &r.frame_flags));
        let owes = if qp.responder.is_refusing() {
            false
        } else if layout.message == Open::Nothing {
            self.repeat_answer(qp, psn, opcode)
        } else {
            let ack = flags.contains(FrameFlags::ACK_REQUEST) || layout.parts.contains(Parts::LAST);
            qp.responder.accepted.debts.ack |= ack;
            ack
        };
        self.hw.finish_frame();
        self.count(Tally::DuplicateRequests);
        if owes {
            self.respond(qp);
        }
    }

    #[inline(always)]
    fn take_write(&mut self, qp: &mut Qp, layout: Layout, bytes: u32) -> Result<(), Setback> {
        let (hw, mtu, parts) = (self.hw, qp.mtu(), layout.parts);
        let responder = &mut qp.responder;
        let (address, key, length, done) = if parts.contains(Parts::FIRST) {
            if !qp.access.contains(Access::REMOTE_WRITE) {
                return Err(Fault::RequestForbidden.into());
            }
            (hw.frame_long(0), Key::new(hw.frame_word(2)), hw.frame_word(3), 0)
        } else {
            (responder.address, responder.key, responder.length, responder.done)
        };
        let (rest, last) = (length - done, parts.contains(Parts::LAST));
        if bytes != rest.min(mtu) || last != (rest <= mtu) || length > MAX_MESSAGE {
            return Err(Fault::RequestLength.into());
        }
        let immediate = parts.contains(Parts::IMMEDIATE);
        if immediate {
            self.claim_receive(qp, true)?;
        }
        let flags = FrameFlags(hw.read(|r| &r.frame_flags));
        let word = if immediate { hw.frame_word(usize::from(layout.header / 4) - 1) } else { 0 };

        if rest == 0 {
            hw.finish_frame();
        } else {
            let target = address.wrapping_add(done.into());
            let iova = self.translate(qp.domain, Purpose::PEER_WRITE, key, target, rest).map_err(
                |fault| if immediate { Setback::ReceiveFailed(fault) } else { fault.into() },
            )?;
            let responder = &mut qp.responder;
            if !last {
                let (opcode, mtu_log) = (Opcode::WriteMiddle, qp.mtu_log);
                let sequel = Sequel { opcode, packets: u32::MAX, mtu_log };
                responder.coalescing = sequel.stage(hw, rest - bytes - 1);
            }
            hw.place(iova, AFTER_BTH + u32::from(layout.header), bytes, true);
            qp.unfenced.add(Writers::RESPONDER);
        }

        let responder = &mut qp.responder;
        if !last {
            (responder.address, responder.key, responder.length) = (address, key, length);
            responder.done = done + bytes;
        } else if immediate {
            let outcome = arrival(WcOpcode::ReceiveImmediate, WcFlags::IMMEDIATE, flags);
            responder
                .arrive(Completion { immediate: word, ..Completion::new(outcome, length) }, false);
        }
        self.accept(qp, layout, flags, immediate);
        Ok(())
    }

    #[inline(never)]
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
        self.accept(qp, layout, flags, last);
        Ok(())
    }

    /// Checks that a receive is posted, and if the packet `consumes` it, that its CQE has a place.
    #[inline(always)]
    fn claim_receive(&mut self, qp: &mut Qp, consumes: bool) -> Result<(), Setback> {
        if !self.has_receive(qp) {
            Err(Setback::NoReceive)
        } else if consumes && !qp.responder.has_room_for_arrival() {
            Err(Setback::Stalled)
        } else {
            Ok(())
        }
    }

    /// Moves past a packet of a SEND or a WRITE.
    #[inline(always)]
    fn accept(&mut self, qp: &mut Qp, layout: Layout, flags: FrameFlags, consumed_receive: bool) {
        let responder = &mut qp.responder;
        responder.accepted.psn = responder.accepted.psn.plus(1);
        if layout.parts.contains(Parts::LAST) {
            responder.accepted.msn = responder.accepted.msn.wrapping_add(1);
            responder.open = Open::Nothing;
        } else {
            responder.open = layout.message;
        }
        let ack = flags.contains(FrameFlags::ACK_REQUEST);
        responder.accepted.debts.ack |= ack;
        if ack || consumed_receive {
            self.respond(qp);
        }
        if consumed_receive {
            self.prefetch_receives(qp);
        }
    }
}

impl super::Responder {
    #[inline(always)]
    fn is_refusing(&self) -> bool {
        matches!(self.stance, Stance::Refusing { .. })
    }
}

#[inline(always)]
fn arrival(opcode: WcOpcode, carries: WcFlags, frame: FrameFlags) -> Outcome {
    let solicited = WcFlags::SOLICITED.when(frame.contains(FrameFlags::SOLICITED));
    Outcome::success(opcode as u8, carries | solicited)
}
