//! The shortest ways through the responder, for what nearly always happens.
//!
//! Each function takes the one case that it is named for. For any other it changes nothing and
//! returns `None`, and [`super::request`] finds out what is the matter. They call nothing, which
//! spares them a stack frame.

use ferronic_bindings::card::words::FrameFlags;
use ferronic_bindings::host::command::Access;
use ferronic_bindings::host::completion::{WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::{Opcode, Reth, Syndrome};

use super::request::arrival;
use super::{Debts, Open, Stance, aeth, stage_acknowledge};
use crate::cq::Completion;
use crate::everyday::require;
use crate::hardware::{AFTER_BTH, Datapath, Hardware, loaded};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::qp::{Qp, Writers};

const RETH_BYTES: u32 = size_of::<Reth>() as u32;

/// Defines the handler of an opcode: a short way, and the general one behind it.
macro_rules! handlers {
    ($($handler:ident: $opcode:ident by $short_way:ident;)*) => {$(
        #[inline(never)]
        pub fn $handler(&mut self, qp: &mut Qp) {
            if self.$short_way(qp).is_none() {
                self.take_any_request(qp, Opcode::$opcode as u32);
            }
        }
    )*};
}

impl<H: Hardware> Hart<H> {
    handlers! {
        take_write_only: WriteOnly by try_write_only;
        take_write_first: WriteFirst by try_write_first;
        take_write_middle: WriteMiddle by try_behind_gap;
        take_write_last: WriteLast by try_write_last;
        take_send_first: SendFirst by try_send_first;
        take_send_middle: SendMiddle by try_behind_gap;
        take_send_last: SendLast by try_send_last;
    }

    /// Handles the presented request, from anyone, for a connected QP.
    #[inline(never)]
    pub fn take_any_request(&mut self, qp: &mut Qp, opcode: u32) {
        self.count_coalesced_requests(qp);
        match self.require_peer(qp) {
            Some(()) => self.take_request(qp, opcode),
            None if qp.qpn.get() == self.hw.read(|r| &r.frame_qpn) => {
                self.drop_frame(Tally::WrongPeer)
            }
            None => self.drop_frame(Tally::NoQp),
        }
    }

    /// Hardware places nearly every MIDDLE packet, so one that comes here is likely behind a gap.
    #[inline(always)]
    fn try_behind_gap(&self, qp: &Qp) -> Option<()> {
        self.require_peer(qp)?;
        require(!qp.responder.coalescing && self.drop_behind_gap(qp))
    }

    /// Requires the presented frame to be the peer's next, with no message open.
    #[inline(always)]
    fn require_new_message(&self, qp: &Qp) -> Option<()> {
        let (hw, responder) = (self.hw, &qp.responder);
        let (psn, stance, open) = (responder.accepted.psn, responder.stance, responder.open);
        self.require_peer(qp)?;
        require(hw.read(|r| &r.frame_psn) == psn.get())?;
        require((stance == Stance::Serving) & (open == Open::Nothing))
    }

    /// Requires it to follow what hardware has placed of this kind of message. Returns how many
    /// packets those were, and the message's bytes so far.
    #[inline(always)]
    fn require_sequel(&self, qp: &Qp, message: Open) -> Option<(u32, u32)> {
        let (hw, responder) = (self.hw, &qp.responder);
        let (coalescing, open, done) = (responder.coalescing, responder.open, responder.done);
        let (follows, packets) = (hw.read(|r| &r.frame_follows), hw.read(|r| &r.frame_coalesced));
        require(follows & u32::from(coalescing) != 0 && open == message)?;
        Some((packets, done + (packets << qp.mtu_log)))
    }

    /// The IOVA of the WRITE that the presented frame starts.
    #[inline(always)]
    fn require_target(&self, qp: &Qp, length: u32) -> Option<(Key, u64, u64)> {
        let (hw, access) = (self.hw, qp.access);
        let (key, address) = (Key::new(hw.frame_word(2)), hw.frame_long(0));
        require(access.contains(Access::REMOTE_WRITE))?;
        let iova = self.keys.lookup(qp.domain, Purpose::PEER_WRITE, key, address, length)?;
        Some((key, address, iova))
    }

    /// Moves past these packets, which have ended a message.
    #[inline(always)]
    fn end_message(&self, qp: &mut Qp, packets: u32, flags: FrameFlags) {
        let (responder, unfenced) = (&mut qp.responder, qp.unfenced);
        let (psn, msn) = (responder.accepted.psn, responder.accepted.msn);
        (responder.accepted.psn, responder.accepted.msn) = (psn.plus(packets), msn.wrapping_add(1));
        qp.unfenced = unfenced.with(Writers::RESPONDER);
        if flags.contains(FrameFlags::ACK_REQUEST) {
            responder.accepted.debts.add(Debts::ACK);
            qp.start_fence(self.hw);
        }
    }

    /// Moves past the first packet of a message, which hardware goes on to place.
    #[inline(always)]
    fn open_message(qp: &mut Qp, message: Open) {
        let (psn, unfenced, mtu) = (qp.responder.accepted.psn, qp.unfenced, qp.mtu());
        let responder = &mut qp.responder;
        (responder.open, responder.coalescing, responder.done) = (message, true, mtu);
        responder.accepted.psn = psn.plus(1);
        qp.unfenced = unfenced.with(Writers::RESPONDER);
    }

    #[inline(always)]
    fn try_write_only(&self, qp: &mut Qp) -> Option<()> {
        self.require_new_message(qp)?;
        let (hw, mtu_log) = (self.hw, qp.mtu_log);
        let (length, bytes) = (hw.frame_word(3), hw.read(|r| &r.frame_length));
        require(length.wrapping_sub(1) >> mtu_log == 0 && bytes == RETH_BYTES + length)?;
        let (_, _, iova) = self.require_target(qp, length)?;
        let flags = FrameFlags(hw.read(|r| &r.frame_flags));
        hw.place(iova, AFTER_BTH + RETH_BYTES, length, true);
        self.end_message(qp, 1, flags);
        Some(())
    }

    #[inline(always)]
    fn try_write_first(&self, qp: &mut Qp) -> Option<()> {
        self.require_new_message(qp)?;
        let (hw, mtu, mtu_log) = (self.hw, qp.mtu(), qp.mtu_log);
        let (length, bytes) = (hw.frame_word(3), hw.read(|r| &r.frame_length));
        require(hw.read(|r| &r.frame_flags) == 0 && bytes == RETH_BYTES + mtu)?;
        require(length > mtu && length <= MAX_MESSAGE)?;
        let (key, address, iova) = self.require_target(qp, length)?;
        hw.stage_coalesce(Opcode::WriteMiddle, (length - mtu - 1) >> mtu_log, mtu_log);
        hw.place(iova, AFTER_BTH + RETH_BYTES, mtu, true);
        (qp.responder.address, qp.responder.key, qp.responder.length) = (address, key, length);
        Self::open_message(qp, Open::Write);
        Some(())
    }

    #[inline(always)]
    fn try_write_last(&self, qp: &mut Qp) -> Option<()> {
        let (hw, length) = (self.hw, qp.responder.length);
        let (packets, done) = self.require_sequel(qp, Open::Write)?;
        let (bytes, flags) = (hw.read(|r| &r.frame_length), hw.read(|r| &r.frame_flags));
        require(bytes == length - done && bytes <= qp.mtu())?;
        hw.place_following(AFTER_BTH, bytes);
        (qp.responder.open, qp.responder.coalescing) = (Open::Nothing, false);
        self.end_message(qp, packets + 1, FrameFlags(flags));
        Some(())
    }

    /// The first packet of a SEND whose receive is cached, with room for it in its first buffer.
    #[inline(always)]
    fn try_send_first(&self, qp: &mut Qp) -> Option<()> {
        self.require_new_message(qp)?;
        let (hw, mtu, index) = (self.hw, qp.mtu(), qp.responder.consumed);
        let (held, sge) = loaded((qp.receives.holds(index), qp.receive_wqe(index).sges[0]));
        require(hw.read(|r| &r.frame_flags) == 0 && hw.read(|r| &r.frame_length) == mtu && held)?;
        let room = sge.length.checked_sub(mtu)?;
        let iova =
            self.keys.lookup(qp.domain, Purpose::RECEIVE, sge.key, sge.address, sge.length)?;
        hw.stage_coalesce(Opcode::SendMiddle, room >> qp.mtu_log, qp.mtu_log);
        hw.place(iova, AFTER_BTH, mtu, true);
        Self::open_message(qp, Open::Send);
        Some(())
    }

    /// The last packet of a SEND that fits its first buffer.
    #[inline(always)]
    fn try_send_last(&mut self, qp: &mut Qp) -> Option<()> {
        let (hw, room) = (self.hw, qp.receive_wqe(qp.responder.consumed).sges[0].length);
        let (packets, done) = self.require_sequel(qp, Open::Send)?;
        let (bytes, flags) =
            (hw.read(|r| &r.frame_length), FrameFlags(hw.read(|r| &r.frame_flags)));
        require(bytes.wrapping_sub(1) >> qp.mtu_log == 0 && done + bytes <= room.min(MAX_MESSAGE))?;
        require(flags.contains(FrameFlags::ACK_REQUEST) && qp.responder.has_room_for_arrival())?;
        hw.place_following(AFTER_BTH, bytes);
        (qp.responder.open, qp.responder.coalescing) = (Open::Nothing, false);
        let outcome = arrival(WcOpcode::Receive, WcFlags::NONE, flags);
        qp.responder.arrive(Completion::new(outcome, done + bytes), true);
        self.end_message(qp, packets + 1, flags);
        self.prefetch_receives(qp);
        Some(())
    }

    /// The end of a fence that only the responder waited for, after which it owes an ACK and no answer.
    #[inline(always)]
    pub fn acknowledge_fenced(&mut self, qp: &mut Qp) -> Option<()> {
        if qp.responder.fencing.debts == Debts::ACK && qp.responder.landed.debts == Debts::NONE {
            self.pay_fenced::<false>(qp)
        } else {
            self.pay_fenced::<true>(qp)
        }
    }

    /// With `ARRIVALS`, it may owe CQEs too. Only they need a call.
    #[inline(never)]
    fn pay_fenced<const ARRIVALS: bool>(&mut self, qp: &mut Qp) -> Option<()> {
        let (hw, responder) = (self.hw, &qp.responder);
        let (mut mark, more) = (responder.fencing, responder.accepted.debts != Debts::NONE);
        let (stance, idle) = loaded((responder.stance, responder.flow.is_idle()));
        require(stance == Stance::Serving && idle)?;
        require(!more || qp.unfenced.has(Writers::RESPONDER))?;
        if ARRIVALS {
            mark.debts.add(responder.landed.debts);
            require(mark.debts.has(Debts::ACK) && !mark.debts.has(Debts::ANSWERS))?;
        } else {
            mark.debts = Debts::NONE;
        }

        (qp.responder.landed, qp.responder.fencing.debts, qp.fencing) =
            (mark, Debts::NONE, Writers::NONE);
        if ARRIVALS {
            self.complete_landed_arrivals(qp);
        }
        stage_acknowledge(hw, qp, mark.psn.previous(), aeth(Syndrome::ACK, mark.msn));
        qp.responder.flow.send_urgently(hw);
        if more {
            qp.start_fence(hw);
        }
        Some(())
    }
}
