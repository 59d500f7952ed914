//! Places the packets of a WRITE.
//!
//! It is compiled once for each place in a message, and leaves by a tail call whenever anything is
//! unusual. That spares it a stack frame.

use ferronic_bindings::card::words::FrameFlags;
use ferronic_bindings::host::command::Access;
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::{Opcode, Reth};

use super::Open;
use super::request::{Setback, arrival};
use crate::cq::Completion;
use crate::hardware::{AFTER_BTH, Datapath, Hardware};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces::Sequel;
use crate::qp::{Qp, Writers};

const RETH_WORDS: usize = size_of::<Reth>() / 4;

const fn has_immediate(opcode: u32) -> bool {
    opcode == Opcode::WriteLastImmediate as u32 || opcode == Opcode::WriteOnlyImmediate as u32
}

impl<H: Hardware> Hart<H> {
    /// Handles the presented frame, which has the expected PSN.
    #[inline(never)]
    pub(super) fn take_write<const FIRST: bool, const LAST: bool>(
        &mut self,
        qp: &mut Qp,
        opcode: u32,
    ) {
        let (hw, mtu, responder) = (self.hw, qp.mtu(), &qp.responder);
        if responder.open != if FIRST { Open::Nothing } else { Open::Write } {
            return self.set_back(qp, Fault::RequestOpcode.into());
        }
        if FIRST && !qp.access.contains(Access::REMOTE_WRITE) {
            return self.set_back(qp, Fault::RequestForbidden.into());
        }
        let length = if FIRST { hw.frame_word(3) } else { responder.length };
        let done = if FIRST { 0 } else { responder.done };
        let (rest, immediate) = (length - done, LAST && opcode & 1 != 0);
        let reth_words = if FIRST { RETH_WORDS } else { 0 };
        let header = 4 * (reth_words as u32 + u32::from(immediate));
        let bytes = if LAST { rest } else { mtu };
        if LAST != (rest <= mtu)
            || FIRST && !LAST && length > MAX_MESSAGE
            || hw.read(|r| &r.frame_length) != header + bytes
        {
            return self.set_back(qp, Fault::RequestLength.into());
        }
        if immediate && let Err(setback) = self.claim_receive(qp, true) {
            return self.set_back(qp, setback);
        }

        let (flags, word) = (FrameFlags(hw.read(|r| &r.frame_flags)), hw.frame_word(reth_words));
        if FIRST && LAST && rest == 0 {
            hw.finish_frame();
        } else {
            let (key, address) = target::<FIRST>(hw, qp);
            let Some(iova) = self.keys.lookup(qp.domain, Purpose::PEER_WRITE, key, address, rest)
            else {
                return self.check_target(qp, opcode, (key, address), rest);
            };
            let responder = &mut qp.responder;
            if !LAST {
                let sequel =
                    Sequel { opcode: Opcode::WriteMiddle, packets: u32::MAX, mtu_log: qp.mtu_log };
                responder.coalescing = sequel.stage(hw, rest - bytes - 1);
            }
            hw.place(iova, AFTER_BTH + header, bytes, true);
            qp.unfenced.add(Writers::RESPONDER);
            if FIRST && !LAST {
                (responder.address, responder.key, responder.length) = (address, key, length);
            }
        }

        if !LAST {
            qp.responder.done = done + bytes;
        } else if immediate {
            let outcome = arrival(WcOpcode::ReceiveImmediate, WcFlags::IMMEDIATE, flags);
            qp.responder
                .arrive(Completion { immediate: word, ..Completion::new(outcome, length) }, false);
        }
        self.accept(qp, if LAST { Open::Nothing } else { Open::Write }, flags, immediate);
    }

    /// Checks an access that the key cache does not know, and starts again on the frame.
    #[cold]
    #[inline(never)]
    fn check_target(&mut self, qp: &mut Qp, opcode: u32, (key, address): (Key, u64), bytes: u32) {
        match self.translate_uncached(qp.domain, Purpose::PEER_WRITE, key, address, bytes) {
            Ok(_) => self.take_expected(qp, opcode),
            Err(fault) if has_immediate(opcode) => self.set_back(qp, Setback::ReceiveFailed(fault)),
            Err(fault) => self.set_back(qp, fault.into()),
        }
    }
}

/// Where the presented packet is to go.
#[inline(always)]
fn target<const FIRST: bool>(hw: impl Hardware, qp: &Qp) -> (Key, u64) {
    let responder = &qp.responder;
    if FIRST {
        (Key::new(hw.frame_word(2)), hw.frame_long(0))
    } else {
        (responder.key, responder.address.wrapping_add(responder.done.into()))
    }
}
