//! The shortest ways out, for SENDs and WRITEs of one packet from one buffer whose key is cached.
//!
//! A batch of them shares its checks and most of its headers, and a stream of them shares ACKs. Nothing here
//! reports a fault: a WQE that is at all unusual is left to [`super::issue`].

use core::hint::cold_path;

use ferronic_bindings::host::work::{SendFlags, SendWqe};

use super::form::{ACK_REQUEST, Form};
use super::whole::UNUSUAL;
use super::{IN_FLIGHT, Kind};
use crate::everyday::require;
use crate::hardware::{Datapath, Hardware, join, loaded};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::qp::Qp;

/// A stream asks for an ACK with the last WQE that is posted, and with one in this many.
const ACK_INTERVAL: u32 = IN_FLIGHT as u32 / 2;

impl<H: Hardware> Hart<H> {
    /// Sends the WQE at `next`, which is new and may start, and as many as follow and fit that differ
    /// from it only in their addresses and their signalling. Returns whether it sent any.
    #[inline(never)]
    pub(super) fn send_batch(&mut self, qp: &mut Qp) -> Option<()> {
        let (hw, requester, start) = (self.hw, &qp.requester, qp.requester.next);
        let first = qp.send_wqe(start);
        let (style, length, form) =
            (style_of(first), first.sges[0].length, Form::plain(first.opcode)?);
        require(!first.flags.intersects(UNUSUAL) && first.count == 1 && length <= qp.mtu())?;
        let corridor = self.keys.corridor(qp.domain, Purpose::SEND, &first.sges[0])?;
        hw.stage_gather(0, join(0, corridor.iova_high), length);
        hw.write(|r| &r.bytes, length);
        form.stage_head(hw, first, length);
        qp.stage_route(hw);

        let room = (IN_FLIGHT as u32 - start.wrapping_sub(requester.completed))
            .min(u32::from(requester.short_window) - requester.packets_in_flight())
            .min(requester.flow.room())
            .min(self.runs.free())
            .min(qp.sends.held_from(start));
        let (end, shape) = (start.wrapping_add(room), form.single_shape(first));
        let streams = requester.streams() && self.window.is_alone(qp.slot);
        // A batch can end before the packet that was to ask, so that falls to the next.
        let is_overdue = u32::from(requester.unasked) >= ACK_INTERVAL;
        let is_due = (start ^ end) >= ACK_INTERVAL || end == qp.sends.posted || is_overdue;
        // The packet before this index is the first that asks for an ACK.
        let asking =
            if !streams { start.wrapping_add(1) } else { end.wrapping_add(u32::from(!is_due)) };
        hw.write(|r| &r.shape, shape);

        let (completes_as, mut psn, mut index) =
            (form.completes_as, requester.next_psn.get(), start);
        let mut burst = requester.flow.burst();
        while index != end {
            let wqe = qp.send_wqe(index);
            let (found, sge) = loaded((style_of(wqe), wqe.sges[0]));
            let Some(iova_low) = corridor.translate(&sge).filter(|_| found == style) else { break };
            let kind = Kind::new(completes_as, wqe.flags);
            Form::restage_head(hw, completes_as, wqe);
            hw.write(|r| &r.gather_low[0], iova_low);
            hw.write(|r| &r.psn, psn);
            if index.wrapping_add(1) == asking {
                cold_path();
                hw.write(|r| &r.shape, shape | ACK_REQUEST);
            }
            qp.requester.flow.start_in(&mut burst, hw, index as u8);
            qp.requester.remember(index, kind, length);
            (index, psn) = (index.wrapping_add(1), psn + 1);
        }
        require(index != start)?;
        qp.requester.flow.end(burst);
        let sent = index.wrapping_sub(start);
        let unasked = qp.requester.unasked.wrapping_add(sent as u8);
        qp.requester.unasked = if streams && index != asking { unasked } else { 0 };
        self.count_singles(qp, sent);
        Some(())
    }

    /// Sends the WQE that the host has pushed, if its QP is idle. Otherwise its doorbell's signal
    /// fetches it as usual.
    #[inline(never)]
    pub fn take_push(&mut self, qp: &mut Qp) -> Option<()> {
        let (hw, requester) = (self.hw, &qp.requester);
        let (index, known, idle, waits, runs) = loaded((
            requester.completed,
            qp.sends.posted,
            requester.flow.is_idle(),
            requester.rnr_wait,
            self.runs.free(),
        ));
        let posted = hw.read(|r| &r.push_posted);
        require(known == index && idle && !waits && runs != 0 && posted == index.wrapping_add(1))?;
        require(self.may_share(qp))?;
        let wqe = hw.pushed_wqe();
        let form = Form::plain(wqe.opcode).filter(|_| !wqe.flags.contains(SendFlags::FENCE))?;
        let length = if wqe.flags.contains(SendFlags::INLINE) {
            self.stage_inline(qp, &wqe, index)?
        } else {
            let sge = hw.pushed_sge();
            require(wqe.count == 1 && sge.length <= qp.mtu())?;
            self.stage_piece(qp, 0, &sge)?
        };
        hw.write(|r| &r.bytes, length);
        hw.write(|r| &r.shape, form.single_shape(&wqe) | ACK_REQUEST);
        form.stage_head(hw, &wqe, length);
        let intact = hw.read(|r| &r.push_intact);
        qp.stage_peer(hw, requester.next_psn);
        require(intact != 0)?;
        qp.requester.flow.start(hw, index as u8);
        qp.requester.remember(index, Kind::new(form.completes_as, wqe.flags), length);
        (qp.sends.posted, qp.requester.unasked) = (posted, 0);
        self.count_singles(qp, 1);
        Some(())
    }

    #[inline(always)]
    fn count_singles(&mut self, qp: &mut Qp, sent: u32) {
        let requester = &mut qp.requester;
        requester.next = requester.next.wrapping_add(sent);
        requester.issued = requester.next;
        requester.next_psn = requester.next_psn.plus(sent);
        requester.frontier = requester.next_psn;
        requester.singles = (u32::from(requester.singles) + sent).min(IN_FLIGHT as u32) as u8;
        self.runs.spend(sent);
        self.take_share(qp, sent, 0);
    }
}

/// What the WQEs of a batch have in common.
#[inline(always)]
fn style_of(wqe: &SendWqe) -> u32 {
    let [word, ..]: &[u32; 32] = zerocopy::transmute_ref!(wqe);
    word & !u32::from_le_bytes([0, SendFlags::SIGNALED.0, 0, 0])
}
