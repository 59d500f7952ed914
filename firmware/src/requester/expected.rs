//! The shortest ways through the requester, for the responses that nearly always come.
//!
//! Each function takes the one case that it is named for. For any other it changes nothing and
//! returns `None`, and [`super::response`] finds out what is the matter.

use ferronic_bindings::host::completion::WcOpcode;
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::{Opcode, Syndrome};

use super::response::AETH_BYTES;
use super::{Requester, Setbacks};
use crate::everyday::require;
use crate::flow::RUN_PACKETS;
use crate::hardware::{AFTER_BTH, Datapath, Hardware, loaded};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::qp::{Qp, Writers};

impl Requester {
    /// Whether it has not gone back, and its timer runs.
    #[inline(always)]
    fn is_in_stride(&self) -> bool {
        (self.next == self.issued) & self.timer_set
    }

    #[inline(always)]
    fn note_progress(&mut self, hw: impl Hardware) {
        self.deadline = hw.ticks().wrapping_add(self.timeout);
        self.setbacks = Setbacks::default();
    }
}

#[inline(always)]
fn acknowledges(aeth: u32) -> bool {
    (aeth >> 24) as u8 <= Syndrome::ACK.raw()
}

impl<H: Hardware> Hart<H> {
    /// An ACK of something new, while no READ or atomic is in flight.
    #[inline(never)]
    pub fn take_ack(&self, qp: &mut Qp) -> Option<()> {
        let (hw, requester) = (self.hw, &qp.requester);
        let Requester { unacknowledged, frontier, reads, .. } = *requester;
        let in_stride = requester.is_in_stride();
        self.require_peer(qp)?;
        let (psn, bytes) = (Psn::new(hw.read(|r| &r.frame_psn)), hw.read(|r| &r.frame_length));
        let aeth = hw.frame_word(0);
        require(
            in_stride && reads == 0 && psn.since(unacknowledged) < frontier.since(unacknowledged),
        )?;
        require(bytes >= AETH_BYTES && acknowledges(aeth))?;
        hw.finish_frame();
        qp.requester.acknowledge(psn.plus(1), qp.mtu_log);
        qp.requester.note_progress(hw);
        Some(())
    }

    /// The first packet of the response to the oldest request, a READ of one run into one buffer.
    #[inline(never)]
    pub fn take_read_first(&self, qp: &mut Qp) -> Option<()> {
        let (hw, requester, mtu, mtu_log) = (self.hw, &qp.requester, qp.mtu(), qp.mtu_log);
        let Requester { oldest, oldest_psn, unacknowledged, reads, .. } = *requester;
        let in_stride = requester.is_in_stride();
        self.require_peer(qp)?;
        let (psn, bytes) = (hw.read(|r| &r.frame_psn), hw.read(|r| &r.frame_length));
        require(in_stride && reads != 0 && psn == oldest_psn.get() && psn == unacknowledged.get())?;
        let (kind, length, held) =
            loaded((requester.kind(oldest), requester.length(oldest), qp.sends.holds(oldest)));
        let middles = length.wrapping_sub(mtu + 1) >> mtu_log;
        require(kind.opcode() == WcOpcode::Read as u8 && held && middles < RUN_PACKETS)?;
        let (sge, aeth) = (qp.send_wqe(oldest).sges[0], hw.frame_word(0));
        require(acknowledges(aeth) && bytes == AETH_BYTES + mtu && sge.length == length)?;
        let iova = self.keys.lookup(qp.domain, Purpose::RESULT, sge.key, sge.address, length)?;
        hw.stage_coalesce(Opcode::ReadResponseMiddle, middles, mtu_log);
        hw.place(iova, AFTER_BTH + AETH_BYTES, mtu, true);
        (qp.requester.unacknowledged, qp.requester.coalescing) = (unacknowledged.plus(1), true);
        qp.unfenced.add(Writers::REQUESTER);
        qp.requester.note_progress(hw);
        Some(())
    }

    /// The last packet of the response to a READ into one buffer, behind what hardware has placed.
    /// The end of a fence then brings the requester back.
    #[inline(never)]
    pub fn take_read_last(&self, qp: &mut Qp) -> Option<()> {
        let (hw, requester) = (self.hw, &qp.requester);
        let Requester { oldest, oldest_psn, issued, coalescing, .. } = *requester;
        let (in_stride, length) = (requester.is_in_stride(), requester.length(oldest));
        let (follows, psn) = (hw.read(|r| &r.frame_follows), Psn::new(hw.read(|r| &r.frame_psn)));
        require(follows & u32::from(coalescing) != 0 && in_stride)?;
        let (rest, after) =
            (length - (psn.since(oldest_psn) << qp.mtu_log), oldest.wrapping_add(1));
        require(hw.read(|r| &r.frame_length) == AETH_BYTES + rest && rest <= qp.mtu())?;
        let (room, aeth) = (qp.send_wqe(oldest).sges[0].length, hw.frame_word(0));
        require(room == length && acknowledges(aeth))?;
        require(after == issued || !requester.kind(after).is_local())?;
        hw.place_following(AFTER_BTH + AETH_BYTES, rest);

        let requester = &mut qp.requester;
        (requester.oldest, requester.coalescing) = (after, false);
        (requester.oldest_psn, requester.unacknowledged) = (psn.plus(1), psn.plus(1));
        requester.reads -= 1;
        requester.reads_unfenced += 1;
        requester.note_progress(hw);
        qp.unfenced.add(Writers::REQUESTER);
        qp.start_fence(hw);
        Some(())
    }
}
