//! The packets of each kind of SEND and WRITE.

use ferronic_bindings::card::words::Shape;
use ferronic_bindings::host::completion::WcOpcode;
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::wire::roce::Opcode;

use crate::hardware::{Datapath, Hardware, wire_words};

pub const ACK_REQUEST: u32 = Shape { ack_request: 1, ..Shape::unpack(0) }.pack();

/// How one kind of message is sent.
#[derive(Clone, Copy)]
#[repr(align(16))]
pub struct Form {
    /// The packed [`Shape`] of a whole message of one packet, and of one of several.
    only: u32,
    several: u32,
    /// The bit of a shape that solicits an event, if the message consumes a receive.
    solicited: u32,
    pub completes_as: WcOpcode,
}

impl Form {
    /// With `has_word`, the last packet carries the WQE's `immediate`.
    const fn new(completes_as: WcOpcode, last: Opcode, only: Opcode, has_word: bool) -> Self {
        let writes = matches!(completes_as, WcOpcode::Write);
        let (first, middle, reth_words) = if writes {
            (Opcode::WriteFirst, Opcode::WriteMiddle, 4)
        } else {
            (Opcode::SendFirst, Opcode::SendMiddle, 0)
        };
        let several = Shape {
            first: first as u32,
            middle: middle as u32,
            last: last as u32,
            head_words: reth_words,
            tail: has_word as u32,
            ack_request: 1,
            solicited: 0,
        };
        let head_words = reth_words + has_word as u32;
        Self {
            only: Shape { first: only as u32, head_words, tail: 0, ack_request: 0, ..several }
                .pack(),
            several: several.pack(),
            solicited: Shape { solicited: (has_word || !writes) as u32, ..Shape::unpack(0) }.pack(),
            completes_as,
        }
    }

    /// By [`SendOpcode`], from zero.
    const PLAIN: [Self; 4] = [
        Self::new(WcOpcode::Write, Opcode::WriteLast, Opcode::WriteOnly, false),
        Self::new(WcOpcode::Write, Opcode::WriteLastImmediate, Opcode::WriteOnlyImmediate, true),
        Self::new(WcOpcode::Send, Opcode::SendLast, Opcode::SendOnly, false),
        Self::new(WcOpcode::Send, Opcode::SendLastImmediate, Opcode::SendOnlyImmediate, true),
    ];
    const INVALIDATE: Self =
        Self::new(WcOpcode::Send, Opcode::SendLastInvalidate, Opcode::SendOnlyInvalidate, true);

    /// The form of a WQE's opcode, if that has payload.
    #[inline(always)]
    pub fn of(opcode: u8) -> Option<&'static Self> {
        Self::PLAIN.get(usize::from(opcode)).or_else(|| {
            core::hint::cold_path();
            (opcode == SendOpcode::SendInvalidate as u8).then_some(&Self::INVALIDATE)
        })
    }

    /// The same, but for the rare SEND with invalidate.
    #[inline(always)]
    pub fn plain(opcode: u8) -> Option<&'static Self> {
        Self::PLAIN.get(usize::from(opcode))
    }

    /// The packed shape of a message of one packet. It asks for no ACK.
    #[inline(always)]
    pub fn single_shape(&self, wqe: &SendWqe) -> u32 {
        self.only | self.solicitation(wqe)
    }

    #[inline(always)]
    pub fn stage_head(&self, hw: impl Hardware, wqe: &SendWqe, length: u32) {
        if self.completes_as == WcOpcode::Write {
            let [high, low] = wire_words(wqe.remote_address);
            hw.stage_head(0, [high, low, wqe.remote_key.get(), length, wqe.immediate]);
        } else {
            hw.stage_head(0, [wqe.immediate]);
        }
    }

    /// The same, when the staged head is that of a message of this form and length.
    #[inline(always)]
    pub fn restage_head(hw: impl Hardware, completes_as: WcOpcode, wqe: &SendWqe) {
        let ([high, low], key, immediate) =
            (wire_words(wqe.remote_address), wqe.remote_key, wqe.immediate);
        hw.stage_head(1, [low, key.get()]);
        hw.stage_head(4, [immediate]);
        hw.stage_head(0, [if completes_as == WcOpcode::Write { high } else { immediate }]);
    }

    /// Stages a run that is the whole message, which has `length` bytes.
    #[inline(always)]
    pub fn stage_whole(&self, hw: impl Hardware, wqe: &SendWqe, length: u32, one_packet: bool) {
        self.stage_head(hw, wqe, length);
        hw.write(|r| &r.tail, wqe.immediate);
        let shape = if one_packet { self.only | ACK_REQUEST } else { self.several };
        hw.write(|r| &r.shape, shape | self.solicitation(wqe));
    }

    /// Stages a run that is any part of the message.
    pub fn stage_part(&self, hw: impl Hardware, wqe: &SendWqe, length: u32, part: Part) {
        self.stage_whole(hw, wqe, length, part.packets == 1);
        if part.starts && part.ends {
            return;
        }
        let mut shape = Shape::unpack(self.several | self.solicitation(wqe));
        if !part.starts {
            (shape.first, shape.head_words) = (shape.middle, 0);
        }
        if !part.ends {
            (shape.last, shape.tail, shape.solicited) = (shape.middle, 0, 0);
        } else if part.packets == 1 {
            (shape.first, shape.head_words, shape.tail) = (shape.last, shape.tail, 0);
            hw.stage_head(0, [wqe.immediate]);
        }
        hw.write(|r| &r.shape, shape.pack());
    }

    #[inline(always)]
    fn solicitation(&self, wqe: &SendWqe) -> u32 {
        if wqe.flags.contains(SendFlags::SOLICITED) { self.solicited } else { 0 }
    }
}

/// Where a run lies in its message.
#[derive(Clone, Copy)]
pub struct Part {
    pub starts: bool,
    pub ends: bool,
    pub packets: u32,
}
