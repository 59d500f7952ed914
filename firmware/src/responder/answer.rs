//! Serves READs and atomics, and their duplicates.

use ferronic_bindings::card::map::LINE_SIZE;
use ferronic_bindings::card::words::{Fetch, FetchFor, Shape, Write};
use ferronic_bindings::host::command::Access;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::{MAX_MESSAGE, MAX_READS};
use ferronic_bindings::ids::{Key, Psn};
use ferronic_bindings::wire::roce::{Opcode, Syndrome};
use zerocopy::IntoBytes;

use super::{Debts, Responder, aeth};
use crate::flow::{self, RUN_PACKETS};
use crate::hardware::{Datapath, Hardware, join};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::qp::Qp;
use crate::qp_ram::Lines;
use crate::shared::Lock;

const ENTRIES: u8 = MAX_READS as u8;
const _: () = assert!(MAX_READS == u8::BITS);

/// The `length` that marks an atomic. No READ is so long.
const ATOMIC: u32 = u32::MAX;

/// A READ as it was last asked for, or an atomic's result.
#[derive(Clone, Copy, Default)]
pub(super) struct Answer {
    /// A READ's address or an atomic's original value, high word first.
    value: [u32; 2],
    key: Key,
    length: u32,
    psn: Psn,
    /// The PSN after its last. An entry that was never used has none between the two.
    end: Psn,
    msn: u32,
}

#[inline(always)]
const fn bit(number: u8) -> u8 {
    1 << (number % ENTRIES)
}

impl Responder {
    #[inline(always)]
    fn answer(&mut self, number: u8) -> &mut Answer {
        &mut self.answers[usize::from(number % ENTRIES)]
    }

    /// The number of the oldest entry in a set that is not empty.
    #[inline(always)]
    fn oldest_of(&self, entries: u8) -> u8 {
        let mut number = self.next_answer.wrapping_sub(1);
        let mut older = entries & !bit(number);
        while older != 0 {
            number = number.wrapping_sub(1);
            older &= !bit(number);
        }
        number
    }

    /// Stops owing these entries.
    fn forget_answers(&mut self, entries: u8) {
        self.forgive(Debts::answers(entries));
        self.started &= !entries;
        if entries & bit(self.serving) != 0 {
            self.served = 0;
        }
    }
}

impl<H: Hardware> Hart<H> {
    /// Accepts the presented request, which has no payload by its opcode.
    #[inline(never)]
    pub(super) fn take_question(
        &mut self,
        qp: &mut Qp,
        opcode: u32,
        bytes: u32,
    ) -> Result<(), Fault> {
        let hw = self.hw;
        let reads = opcode == Opcode::ReadRequest as u32;
        if !reads && opcode != Opcode::CompareSwap as u32 && opcode != Opcode::FetchAdd as u32 {
            return Err(Fault::RequestOpcode);
        }
        if !qp.access.contains(if reads { Access::REMOTE_READ } else { Access::REMOTE_ATOMIC }) {
            return Err(Fault::RequestForbidden);
        }
        let (number, resources) = (qp.responder.next_answer, qp.responder.resources);
        if resources == 0 || qp.responder.unanswered & bit(number.wrapping_sub(resources)) != 0 {
            return Err(Fault::TooManyReads);
        }
        let (mut value, key) = (hw.frame_long(0), Key::new(hw.frame_word(2)));
        let length = if reads { hw.frame_word(3) } else { ATOMIC };
        if bytes != 0 || reads && length > MAX_MESSAGE {
            return Err(Fault::RequestLength);
        }
        if !reads {
            value = self.perform_atomic(qp, opcode == Opcode::FetchAdd as u32, value, key)?;
        } else if length != 0 {
            self.translate(qp.domain, Purpose::PEER_READ, key, value, length)?;
        }
        hw.finish_frame();

        let responder = &mut qp.responder;
        let psn = responder.accepted.psn;
        let end = psn.plus(if reads { flow::packets(length, qp.mtu_log) } else { 1 });
        let (value, msn) =
            ([(value >> 32) as u32, value as u32], responder.accepted.msn.wrapping_add(1));
        (responder.accepted.psn, responder.accepted.msn) = (end, msn);
        responder.forget_answers(bit(number));
        *responder.answer(number) = Answer { value, key, length, psn, end, msn };
        responder.next_answer = number.wrapping_add(1);
        responder.unanswered |= bit(number);
        responder.accepted.debts.add(Debts::answers(bit(number)));
        self.respond(qp);
        Ok(())
    }

    /// Returns the original value. It is atomic among the atomics of this card.
    #[inline(never)]
    fn perform_atomic(
        &mut self,
        qp: &Qp,
        adds: bool,
        address: u64,
        key: Key,
    ) -> Result<u64, Fault> {
        let (hw, slot) = (self.hw, qp.slot);
        if !address.is_multiple_of(8) {
            return Err(Fault::RequestMisaligned);
        }
        let iova = self.translate(qp.domain, Purpose::PEER_ATOMIC, key, address, 8)?;
        if !iova.is_multiple_of(8) {
            return Err(Fault::RequestMisaligned);
        }
        let (operand, compare) = (hw.frame_long(3), hw.frame_long(5));
        let mut line = Lines::<[u64; LINE_SIZE as usize / 8]>::new();
        hw.locked(Lock::ATOMICS, || {
            hw.await_writes(slot);
            hw.stage_address(iova & !u64::from(LINE_SIZE - 1));
            let order = Fetch { number: slot, lines: 1, purpose: FetchFor::Probe as u32 };
            hw.fetch(line.0.as_mut_bytes(), order.pack());
            if !hw.await_probe() {
                return Err(Fault::DmaReadFault);
            }
            hw.fetched(line.0.as_mut_bytes());
            let original = line.0[(iova as u32 % LINE_SIZE / 8) as usize];
            if adds || original == compare {
                let new = if adds { original.wrapping_add(operand) } else { operand };
                hw.stage_data([new as u32, (new >> 32) as u32]);
                hw.stage_address(iova);
                hw.write(|r| &r.write, Write { number: slot, bytes: 8, polled: 1 }.pack());
                if !hw.await_writes(slot) {
                    return Err(Fault::DmaWriteFault);
                }
            }
            Ok(original)
        })
    }

    /// Owes the answer to the presented duplicate again, if it is remembered.
    pub(super) fn repeat_answer(&mut self, qp: &mut Qp, psn: Psn, opcode: u32) -> bool {
        let (hw, responder) = (self.hw, &mut qp.responder);
        let reads = opcode == Opcode::ReadRequest as u32;
        let length = if reads { hw.frame_word(3) } else { ATOMIC };
        let packets = if reads { flow::packets(length, qp.mtu_log) } else { 1 };
        let fits = |&number: &u8| {
            let answer = &responder.answers[usize::from(number % ENTRIES)];
            let taken = answer.end.since(answer.psn);
            // An earlier duplicate may have moved the start of a READ, but not its end.
            let ends_alike = taken != 0 && psn.plus(packets) == answer.end;
            (answer.length == ATOMIC) != reads
                && (ends_alike || psn.since(answer.psn) + packets <= taken)
        };
        // Newest first, since an old one may have had the same PSN before the last wrap.
        let mut newest = (1..=ENTRIES).map(|age| responder.next_answer.wrapping_sub(age));
        let Some(entry) = newest.find(fits) else { return false };
        // It may name any memory, so it needs the right that a new READ does.
        if reads && (length > MAX_MESSAGE || !qp.access.contains(Access::REMOTE_READ)) {
            return false;
        }
        if responder.started & bit(entry) != 0 {
            // The peer has gone back. It drops what is on its way, and will ask for that again.
            responder.flow.abort(hw);
            responder.forget_answers(u8::MAX);
        }
        if reads {
            let answer = responder.answer(entry);
            (answer.value, answer.key) =
                ([hw.frame_word(0), hw.frame_word(1)], Key::new(hw.frame_word(2)));
            (answer.length, answer.psn) = (length, psn);
        }
        responder.accepted.debts.add(Debts::answers(bit(entry)));
        true
    }

    /// Starts runs for the answers that are due, and returns whether none is left.
    #[inline(never)]
    pub(super) fn send_answers(&mut self, qp: &mut Qp) -> bool {
        while qp.responder.landed.debts.has(Debts::ANSWERS) {
            if !self.may_start_response(qp) {
                return false;
            }
            let responder = &mut qp.responder;
            let number = responder.oldest_of(responder.landed.debts.0 as u8);
            if number != responder.serving {
                (responder.serving, responder.served) = (number, 0);
            }
            let answer = *responder.answer(number);
            let psn = answer.psn.plus(responder.served >> qp.mtu_log);
            match self.stage_answer(qp, &answer) {
                Ok(finished) => {
                    qp.stage_peer(self.hw, psn);
                    let responder = &mut qp.responder;
                    responder.flow.start(self.hw, number);
                    self.runs.spend(1);
                    responder.started |= bit(number);
                    if finished {
                        responder.landed.debts.remove(Debts::answers(bit(number)));
                        responder.unanswered &= !bit(number);
                        responder.served = 0;
                    }
                }
                Err(fault) => self.refuse_answer(qp, psn, fault),
            }
        }
        true
    }

    /// Stages the next run of an answer, and returns whether it is the last.
    #[inline(always)]
    fn stage_answer(&mut self, qp: &mut Qp, answer: &Answer) -> Result<bool, Fault> {
        let (hw, offset) = (self.hw, qp.responder.served);
        let header = aeth(Syndrome::ACK, answer.msn);
        hw.stage_head(0, [header]);
        if answer.length == ATOMIC {
            let first = Opcode::AtomicAcknowledge as u32;
            hw.stage_head(1, answer.value);
            hw.write(|r| &r.shape, Shape { first, head_words: 3, ..Shape::default() }.pack());
            hw.write(|r| &r.bytes, 0);
            return Ok(true);
        }

        let rest = answer.length - offset;
        let bytes = rest.min(RUN_PACKETS << qp.mtu_log);
        if bytes != 0 {
            let address = join(answer.value[1], answer.value[0]).wrapping_add(offset.into());
            let iova = self.translate(qp.domain, Purpose::PEER_READ, answer.key, address, rest)?;
            hw.stage_gather(0, iova, bytes);
        }
        let (middle, ends) = (Opcode::ReadResponseMiddle, bytes == rest);
        let first = match (offset == 0, rest <= qp.mtu()) {
            (true, true) => Opcode::ReadResponseOnly,
            (true, false) => Opcode::ReadResponseFirst,
            (false, true) => Opcode::ReadResponseLast,
            (false, false) => middle,
        };
        let shape = Shape {
            first: first as u32,
            middle: middle as u32,
            last: if ends { Opcode::ReadResponseLast } else { middle } as u32,
            head_words: (first != middle).into(),
            tail: (ends && rest > qp.mtu()).into(),
            ..Shape::default()
        };
        hw.write(|r| &r.shape, shape.pack());
        hw.write(|r| &r.tail, header);
        hw.write(|r| &r.bytes, bytes);
        qp.responder.served = offset + bytes;
        Ok(ends)
    }

    #[cold]
    #[inline(never)]
    fn refuse_answer(&mut self, qp: &mut Qp, psn: Psn, fault: Fault) {
        let responder = &mut qp.responder;
        responder.forget_answers(u8::MAX);
        // An ACK beyond the READ would only make the peer ask for it again.
        responder.forgive(Debts::ACK);
        self.refuse(qp, psn, fault, false);
    }

    /// A response's payload could not be read. The hardware does not say whose.
    #[cold]
    #[inline(never)]
    pub fn response_unreadable(&mut self, qp: &mut Qp) {
        let responder = &mut qp.responder;
        let probing = core::mem::replace(&mut responder.probing, true);
        let Some(oldest) = responder.flow.oldest_tag().filter(|_| !responder.flow.is_aborting())
        else {
            return;
        };
        responder.flow.abort(self.hw);
        if probing {
            // The peer may have any packet before the bad one, but is sure to await the last.
            let psn = responder.answer(oldest).end.previous();
            return self.refuse_answer(qp, psn, Fault::DmaReadFault);
        }
        let suspects = 0..responder.next_answer.wrapping_sub(oldest).min(ENTRIES);
        let suspects = suspects.fold(0, |set, count| set | bit(oldest.wrapping_add(count)));
        responder.landed.debts.add(Debts::answers(responder.started & suspects));
        (responder.started, responder.served) = (0, 0);
    }
}
