//! Turns an RC QP's send WQEs into runs.

use ferronic_bindings::card::words::Shape;
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::host::work::{Atomic, FastRegistration, SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::Opcode;

use super::{IN_FLIGHT, Kind};
use crate::flow::{self, RUN_PACKETS};
use crate::hardware::{Datapath, Hardware, wire_words};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces::{self, Span};
use crate::qp::{Blame, Qp};

/// No run starts while this many packets are unacknowledged.
const WINDOW: u32 = 256;

/// The packets of one kind of SEND or WRITE.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Form {
    first: Opcode,
    middle: Opcode,
    last: Opcode,
    only: Opcode,
    completes_as: WcOpcode,
    /// Its last packet carries the WQE's `immediate`.
    has_word: bool,
    /// It consumes a receive, so it can solicit an event.
    is_received: bool,
}

impl Form {
    const fn send(last: Opcode, only: Opcode, has_word: bool) -> Self {
        let (first, middle) = (Opcode::SendFirst, Opcode::SendMiddle);
        let completes_as = WcOpcode::Send;
        Self { first, middle, last, only, completes_as, has_word, is_received: true }
    }

    const fn write(last: Opcode, only: Opcode, has_word: bool) -> Self {
        let (first, middle) = (Opcode::WriteFirst, Opcode::WriteMiddle);
        let completes_as = WcOpcode::Write;
        Self { first, middle, last, only, completes_as, has_word, is_received: has_word }
    }

    /// By [`SendOpcode`], from zero.
    const PLAIN: [Self; 4] = [
        Self::write(Opcode::WriteLast, Opcode::WriteOnly, false),
        Self::write(Opcode::WriteLastImmediate, Opcode::WriteOnlyImmediate, true),
        Self::send(Opcode::SendLast, Opcode::SendOnly, false),
        Self::send(Opcode::SendLastImmediate, Opcode::SendOnlyImmediate, true),
    ];
    const INVALIDATE: Self =
        Self::send(Opcode::SendLastInvalidate, Opcode::SendOnlyInvalidate, true);

    #[inline(always)]
    fn of(opcode: u8) -> Option<&'static Self> {
        let invalidates = opcode == SendOpcode::SendInvalidate as u8;
        Self::PLAIN.get(usize::from(opcode)).or(invalidates.then_some(&Self::INVALIDATE))
    }
}

/// Whether the WQE moved on, or must wait for something that will bring the QP back here.
type Step = Result<bool, Fault>;

impl<H: Hardware> Hart<H> {
    /// Starts as many runs as the window and the transmitter allow, and fetches further WQEs.
    #[inline(always)]
    pub(super) fn issue(&mut self, qp: &mut Qp) {
        while qp.requester.next != qp.sends.posted {
            match self.step(qp) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(fault) => self.stop_at_next(qp, fault),
            }
            let requester = &qp.requester;
            let keep = if requester.reads != 0 { requester.oldest } else { requester.next };
            return qp.fetch_sends(self.hw, keep);
        }
    }

    /// Fails the WQE at `next`, but only once all before it have succeeded or failed by themselves.
    #[cold]
    #[inline(never)]
    pub fn stop_at_next(&mut self, qp: &mut Qp, fault: Fault) {
        if qp.requester.oldest == qp.requester.next {
            if matches!(fault, Fault::BadOpcode | Fault::MalformedWqe | Fault::MessageTooLong) {
                self.count(Tally::BadWqes);
            }
            self.fail(qp, fault, Blame::Send(qp.requester.next));
        }
    }

    #[inline(always)]
    fn step(&mut self, qp: &mut Qp) -> Step {
        let index = qp.requester.next;
        if !qp.sends.holds(index) {
            return if qp.sends.is_unreadable(index) {
                Err(Fault::QueueDmaFault)
            } else {
                Ok(false)
            };
        }
        let requester = &qp.requester;
        let &SendWqe { opcode, flags, .. } = qp.send_wqe(index);
        if index == requester.issued {
            let reading = || requester.reads | requester.reads_unfenced | requester.reads_fencing;
            if index.wrapping_sub(requester.completed) == IN_FLIGHT as u32
                || qp.state != QpState::ReadyToSend
                || flags.contains(SendFlags::FENCE) && reading() != 0
            {
                return Ok(false);
            }
        } else if requester.kind(index).is_local() {
            // It was performed the first time.
            qp.requester.next = index.wrapping_add(1);
            return Ok(true);
        }
        match Form::of(opcode) {
            Some(form) => self.send_run(qp, form),
            None => self.step_without_payload(qp),
        }
    }

    #[inline(never)]
    fn step_without_payload(&mut self, qp: &mut Qp) -> Step {
        match SendOpcode::from_raw(qp.send_wqe(qp.requester.next).opcode) {
            Some(SendOpcode::Read) => self.ask(qp, Opcode::ReadRequest, WcOpcode::Read),
            Some(SendOpcode::CompareSwap) => {
                self.ask(qp, Opcode::CompareSwap, WcOpcode::CompareSwap)
            }
            Some(SendOpcode::FetchAdd) => self.ask(qp, Opcode::FetchAdd, WcOpcode::FetchAdd),
            Some(SendOpcode::RegisterMr) => self.perform_locally(qp, WcOpcode::RegisterMr),
            Some(SendOpcode::LocalInvalidate) => {
                self.perform_locally(qp, WcOpcode::LocalInvalidate)
            }
            _ => Err(Fault::BadOpcode),
        }
    }

    #[inline(always)]
    fn may_start_run(&mut self, qp: &mut Qp) -> bool {
        let requester = &mut qp.requester;
        if requester.probing || requester.rnr_wait {
            if requester.rnr_wait || requester.oldest != requester.next {
                return false;
            }
            requester.probing = requester.next != requester.issued;
        }
        requester.flow.has_room()
            && requester.next_psn.since(requester.unacknowledged) < WINDOW
            && self.runs.is_available(qp.slot, &mut qp.in_line)
    }

    /// Whether the WQE at `next` is new. One that was fetched again must not have changed.
    #[inline(always)]
    fn is_new(qp: &Qp, kind: Kind, length: u32) -> Result<bool, Fault> {
        let (requester, index) = (&qp.requester, qp.requester.next);
        let new = index == requester.issued;
        let same = || requester.kind(index) == kind && requester.length(index) == length;
        if new || same() { Ok(new) } else { Err(Fault::MalformedWqe) }
    }

    /// Starts the staged run, which takes this many PSNs.
    #[inline(always)]
    fn start_run(&mut self, qp: &mut Qp, shape: Shape, packets: u32) {
        let hw = self.hw;
        qp.stage_peer(hw, qp.requester.next_psn);
        hw.write(|r| &r.shape, shape.pack());
        let requester = &mut qp.requester;
        requester.flow.start(hw, requester.next as u8);
        self.runs.spend();
        let sent_before = requester.frontier.since(requester.next_psn);
        requester.next_psn = requester.next_psn.plus(packets);
        if sent_before < packets {
            requester.frontier = requester.next_psn;
        }
    }

    /// Sends the next run of a SEND or a WRITE.
    #[inline(always)]
    fn send_run(&mut self, qp: &mut Qp, form: &Form) -> Step {
        if !self.may_start_run(qp) {
            return Ok(false);
        }
        let (hw, index, offset) = (self.hw, qp.requester.next, qp.requester.offset);
        let wqe = qp.send_wqe(index);
        let (kind, length) =
            (Kind::new(form.completes_as, wqe.flags), pieces::message_length(wqe)?);
        let new = Self::is_new(qp, kind, length)?;
        let bytes = (length - offset).min(RUN_PACKETS << qp.mtu_log);
        let (starts, ends) = (offset == 0, bytes == length - offset);
        if new && !ends && wqe.count > 1 {
            self.check(qp.domain, Purpose::SEND, pieces::list(wqe))?;
        }
        self.gather(qp.domain, wqe, || qp.sends.address::<SendWqe>(index), Span { offset, bytes })?;

        let packets = flow::packets(bytes, qp.mtu_log);
        let mut shape = Shape { middle: form.middle as u32, ack_request: 1, ..Shape::default() };
        let first = match (starts, ends && packets == 1) {
            (true, true) => form.only,
            (true, false) => form.first,
            (false, true) => form.last,
            (false, false) => form.middle,
        };
        (shape.first, shape.last) =
            (first as u32, if ends { form.last } else { form.middle } as u32);
        if starts && form.completes_as == WcOpcode::Write {
            let [high, low] = wire_words(wqe.remote_address);
            hw.stage_head(0, [high, low, wqe.remote_key.get(), length]);
            shape.head_words = 4;
        }
        if ends && form.is_received {
            shape.solicited = wqe.flags.contains(SendFlags::SOLICITED).into();
            if form.has_word && packets == 1 {
                hw.stage_head(shape.head_words as usize, [wqe.immediate]);
                shape.head_words += 1;
            } else if form.has_word {
                hw.write(|r| &r.tail, wqe.immediate);
                shape.tail = 1;
            }
        }
        self.start_run(qp, shape, packets);

        let requester = &mut qp.requester;
        if new {
            requester.record(kind, length);
        }
        if ends {
            (requester.next, requester.offset) = (index.wrapping_add(1), 0);
        } else {
            requester.offset = offset + bytes;
        }
        Ok(true)
    }

    /// Sends the request of a READ, from where its response had got to, or of an atomic.
    fn ask(&mut self, qp: &mut Qp, opcode: Opcode, completes_as: WcOpcode) -> Step {
        let (hw, index, offset) = (self.hw, qp.requester.next, qp.requester.offset);
        let wqe = qp.send_wqe(index);
        let (kind, length) = (Kind::new(completes_as, wqe.flags), pieces::message_length(wqe)?);
        let atomic = opcode != Opcode::ReadRequest;
        if wqe.flags.contains(SendFlags::INLINE) || atomic && (wqe.count, length) != (1, 8) {
            return Err(Fault::MalformedWqe);
        }
        let new = Self::is_new(qp, kind, length)?;
        if new {
            match qp.requester.depth {
                0 => return Err(Fault::NoInitiatorDepth),
                depth if qp.requester.reads >= depth => return Ok(false),
                _ => self.check(qp.domain, Purpose::RESULT, pieces::list(wqe))?,
            }
        }
        if !self.may_start_run(qp) {
            return Ok(false);
        }

        let wqe = qp.send_wqe(index);
        hw.write(|r| &r.bytes, 0);
        let [high, low] = wire_words(wqe.remote_address.wrapping_add(offset.into()));
        hw.stage_head(0, [high, low, wqe.remote_key.get(), length - offset]);
        if atomic {
            let operands: Atomic = zerocopy::transmute!([wqe.detail[0], wqe.detail[1]]);
            hw.stage_head(3, wire_words(operands.swap_or_add));
            hw.stage_head(5, wire_words(operands.compare));
        }
        let head_words = if atomic { 7 } else { 4 };
        let shape = Shape { first: opcode as u32, head_words, ack_request: 1, ..Shape::default() };
        self.start_run(qp, shape, flow::packets(length - offset, qp.mtu_log));

        let requester = &mut qp.requester;
        if new {
            requester.record(kind, length);
            requester.reads += 1;
        }
        (requester.next, requester.offset) = (index.wrapping_add(1), 0);
        Ok(true)
    }

    /// Performs a registration or an invalidation.
    fn perform_locally(&mut self, qp: &mut Qp, opcode: WcOpcode) -> Step {
        let index = qp.requester.next;
        let wqe = qp.send_wqe(index);
        let (kind, key) = (Kind::new(opcode, wqe.flags), Key::new(wqe.immediate));
        Self::is_new(qp, kind, 0)?;
        if opcode == WcOpcode::RegisterMr {
            let [detail @ .., _] = wqe.detail;
            let registration: FastRegistration = zerocopy::transmute!(detail);
            self.fast_register(qp.domain, &registration)?;
        } else {
            if qp.requester.barrier.is_none() {
                // An earlier request may need the key again, for a retry or for its response.
                if qp.requester.oldest != index && self.has_held(key) {
                    return Ok(false);
                }
                qp.requester.barrier = self.invalidate(qp.domain, key)?;
            }
            if qp.requester.barrier.is_some_and(|ticket| !self.await_barrier(ticket, qp.slot)) {
                return Ok(false);
            }
            qp.requester.barrier = None;
        }

        let requester = &mut qp.requester;
        requester.record(kind, 0);
        requester.next = index.wrapping_add(1);
        if requester.oldest == index {
            requester.oldest = requester.next;
            self.complete_sends(qp);
        }
        Ok(true)
    }
}
