//! The short ways out for a new SEND, WRITE or READ that may start, is one run and has its keys cached.
//!
//! Each returns the PSNs that it has taken. For any other WQE it changes nothing, and leaves it to
//! [`super::issue`].

use core::num::NonZeroU32;

use ferronic_bindings::card::words::Shape;
use ferronic_bindings::host::completion::WcOpcode;
use ferronic_bindings::host::limits::MAX_INLINE;
use ferronic_bindings::host::work::{SendFlags, SendWqe, Sge};
use ferronic_bindings::wire::roce::Opcode;

use super::form::Form;
use super::{Kind, Pace, Requester};
use crate::everyday::require;
use crate::flow::{self, RUN_PACKETS};
use crate::hardware::{Datapath, Hardware, wire_words};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces;
use crate::qp::Qp;

pub(super) const UNUSUAL: SendFlags = SendFlags(SendFlags::FENCE.0 | SendFlags::INLINE.0);

impl<H: Hardware> Hart<H> {
    /// Stages one piece of a payload, and returns its length.
    #[inline(always)]
    pub(super) fn stage_piece(&self, qp: &Qp, piece: usize, sge: &Sge) -> Option<u32> {
        let &Sge { address, length, key } = sge;
        let iova = self.keys.lookup(qp.domain, Purpose::SEND, key, address, length)?;
        self.hw.stage_gather(piece, iova, length);
        Some(length)
    }

    /// Stages inline data, which the transmitter reads from the host's ring, and returns its length.
    #[inline(always)]
    pub(super) fn stage_inline(&self, qp: &Qp, wqe: &SendWqe, index: u32) -> Option<u32> {
        let length = wqe.count.into();
        require(length <= MAX_INLINE)?;
        self.hw.stage_gather(0, pieces::inline_data(qp.sends.address::<SendWqe>(index)), length);
        Some(length)
    }

    #[inline(never)]
    pub(super) fn send_whole(&mut self, qp: &mut Qp) -> Option<NonZeroU32> {
        let (hw, wqe) = (self.hw, qp.send_wqe(qp.requester.next));
        let (form, flags, count) = (Form::of(wqe.opcode)?, wqe.flags, wqe.count);
        let length = if !flags.intersects(UNUSUAL) && count == 1 {
            self.stage_piece(qp, 0, &wqe.sges[0])?
        } else if flags.contains(SendFlags::FENCE) {
            return None;
        } else if flags.contains(SendFlags::INLINE) {
            self.stage_inline(qp, wqe, qp.requester.next)?
        } else {
            let mut sges = wqe.sges.get(..count.into())?.iter().enumerate();
            sges.try_fold(0u32, |sum, (piece, sge)| {
                sum.checked_add(self.stage_piece(qp, piece, sge)?)
            })?
        };
        let packets = flow::packets(length, qp.mtu_log);
        let full = qp.requester.pace == Pace::Full;
        require(packets <= if full { RUN_PACKETS } else { qp.requester.run_packets() })?;
        hw.write(|r| &r.bytes, length);
        form.stage_whole(hw, wqe, length, packets == 1);
        let (kind, index) = (Kind::new(form.completes_as, wqe.flags), qp.requester.next);
        qp.stage_peer(hw, qp.requester.next_psn);
        qp.requester.flow.start(hw, index as u8);
        self.runs.spend(1);
        qp.requester.count_whole(kind, length, packets)
    }

    /// The QP must have room for another READ. With no run to overtake, the request needs none of
    /// its own, and so no retirement will start its timer.
    #[inline(never)]
    pub(super) fn ask_whole(&mut self, qp: &mut Qp) -> Option<NonZeroU32> {
        let wqe = qp.send_wqe(qp.requester.next);
        let (sge, packets) = (wqe.sges[0], flow::packets(wqe.sges[0].length, qp.mtu_log));
        require(!wqe.flags.intersects(UNUSUAL) && wqe.count == 1 && packets <= RUN_PACKETS)?;
        require(qp.requester.flow.is_idle())?;
        self.keys.lookup(qp.domain, Purpose::RESULT, sge.key, sge.address, sge.length)?;
        stage_question(self.hw, Opcode::ReadRequest, wqe, wqe.remote_address, sge.length);
        let kind = Kind::new(WcOpcode::Read, wqe.flags);
        qp.requester.reads += 1;
        qp.stage_peer(self.hw, qp.requester.next_psn);
        qp.requester.flow.send_urgently(self.hw);
        qp.requester.count_whole(kind, sge.length, packets)
    }
}

impl Requester {
    #[inline(always)]
    fn count_whole(&mut self, kind: Kind, length: u32, packets: u32) -> Option<NonZeroU32> {
        let (index, after) = (self.next, self.next_psn.plus(packets));
        self.remember(index, kind, length);
        (self.next, self.issued) = (index.wrapping_add(1), index.wrapping_add(1));
        (self.next_psn, self.frontier, self.singles, self.unasked) = (after, after, 0, 0);
        NonZeroU32::new(packets)
    }
}

/// Stages the request of a READ, or that of an atomic but for its operands.
#[inline(always)]
pub(super) fn stage_question(
    hw: impl Hardware,
    opcode: Opcode,
    wqe: &SendWqe,
    address: u64,
    length: u32,
) {
    let [high, low] = wire_words(address);
    hw.stage_head(0, [high, low, wqe.remote_key.get(), length]);
    hw.write(|r| &r.bytes, 0);
    let head_words = if opcode == Opcode::ReadRequest { 4 } else { 7 };
    let shape = Shape { first: opcode as u32, head_words, ack_request: 1, ..Shape::default() };
    hw.write(|r| &r.shape, shape.pack());
}
