//! Turns an RC QP's send WQEs into runs.

use ferronic_bindings::card::map::MAX_RUN_BYTES;
use ferronic_bindings::card::words::Shape;
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::limits::MAX_INLINE;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::host::work::{Atomic, FastRegistration, SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::Opcode;

use super::form::{Form, Part};
use super::{IN_FLIGHT, Kind, Pace};
use crate::flow::{self, RUN_PACKETS};
use crate::hardware::{Datapath, Hardware, wire_words};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces::{self, Span};
use crate::qp::{Blame, Qp};
use crate::window::{self, LAPSE_TICKS, LONG_RUN_BYTES};

/// No run starts while this many packets of its QP are unacknowledged.
const WINDOW: u32 = 256;
/// More PSNs than this in flight, and the peer would take a duplicate for a gap.
const HALF_OF_PSNS: u32 = 1 << 23;

/// Whether the WQE moved on, or must wait for something that will bring the QP back here.
type Step = Result<bool, Fault>;

enum Attempt {
    Sent,
    /// It was sent, and these packets need a share of the hart's window.
    Shared(u32),
    /// The hart's window is full.
    Crowded,
    /// An ACK, a retirement or the timer will bring the QP back.
    Blocked,
    Unusual,
}

impl<H: Hardware> Hart<H> {
    /// Starts as many runs as the window and the transmitter allow, and fetches further WQEs.
    #[inline(always)]
    pub(super) fn issue(&mut self, qp: &mut Qp) {
        while qp.sends.holds(qp.requester.next) {
            let form = Form::of(qp.send_wqe(qp.requester.next).opcode);
            match form.map_or(Attempt::Unusual, |form| self.send_whole(qp, form)) {
                Attempt::Sent => {}
                Attempt::Shared(packets) => self.take_share(qp, packets, packets << qp.mtu_log),
                Attempt::Crowded => {
                    self.wait_for_window(qp);
                    break;
                }
                Attempt::Unusual if self.step(qp) => {}
                Attempt::Unusual | Attempt::Blocked => break,
            }
        }
        if qp.sends.is_unreadable(qp.requester.next) {
            self.stop_at_next(qp, Fault::QueueDmaFault);
        }
        if qp.requester.next != qp.sends.posted && qp.sends.may_refill(qp.requester.next) {
            self.fetch_sends(qp);
        }
    }

    /// The short way through [`Self::step`], for a new SEND or WRITE that fits one run and whose
    /// keys are cached. It calls nothing, and changes nothing unless it succeeds.
    #[inline(never)]
    fn send_whole(&mut self, qp: &mut Qp, form: &Form) -> Attempt {
        let (hw, requester) = (self.hw, &qp.requester);
        let (index, psn) = (requester.next, requester.next_psn);
        let wqe = qp.send_wqe(index);
        if index != requester.issued
            || !qp.connected
            || requester.pace != Pace::Full
            || wqe.flags.contains(SendFlags::FENCE)
            || !self.runs.has_free()
        {
            return Attempt::Unusual;
        }
        if index.wrapping_sub(requester.completed) == IN_FLIGHT as u32
            || !requester.flow.has_room()
            || requester.rnr_wait
        {
            return Attempt::Blocked;
        }

        let mut length = 0;
        if wqe.flags.contains(SendFlags::INLINE) {
            length = wqe.count.into();
            if length > MAX_INLINE {
                return Attempt::Unusual;
            }
            hw.stage_gather(0, pieces::inline_data(qp.sends.address::<SendWqe>(index)), length);
        } else {
            let Some(sges) = wqe.sges.get(..wqe.count.into()) else { return Attempt::Unusual };
            for (piece, sge) in sges.iter().enumerate() {
                match self.keys.lookup(qp.domain, Purpose::SEND, sge.key, sge.address, sge.length) {
                    Some(iova) if sge.length < MAX_RUN_BYTES => {
                        hw.stage_gather(piece, iova, sge.length)
                    }
                    _ => return Attempt::Unusual,
                }
                length += sge.length;
            }
        }
        let packets = flow::packets(length, qp.mtu_log);
        if packets >= RUN_PACKETS {
            return Attempt::Unusual;
        }
        if psn.since(requester.unacknowledged) >= requester.short_window.into() {
            return Attempt::Blocked;
        }
        let shared = !self.window.is_alone(qp.slot);
        if shared && !self.window.admits(qp.slot) {
            return Attempt::Crowded;
        }

        let kind = Kind::new(form.completes_as, wqe.flags);
        hw.write(|r| &r.bytes, length);
        form.stage_whole(hw, wqe, length, packets == 1);
        qp.stage_peer(hw, psn);
        let requester = &mut qp.requester;
        requester.flow.start(hw, index as u8);
        requester.record(kind, length);
        requester.next = requester.issued;
        (requester.next_psn, requester.frontier) = (psn.plus(packets), psn.plus(packets));
        self.runs.spend();
        if shared { Attempt::Shared(packets) } else { Attempt::Sent }
    }

    /// Counts a run of a message whose runs have up to `run_bytes`.
    #[inline(always)]
    fn take_share(&mut self, qp: &mut Qp, packets: u32, run_bytes: u32) {
        let long = run_bytes >= LONG_RUN_BYTES;
        self.window.take(qp.slot, &mut qp.requester.share, packets, qp.mtu_log, long);
    }

    #[inline(never)]
    fn wait_for_window(&mut self, qp: &mut Qp) {
        self.window.join_line(qp.slot, &mut qp.requester.share);
        if !self.window.timer_set {
            self.set_window_timer();
        }
    }

    pub fn set_window_timer(&mut self) {
        self.window.timer_set = true;
        self.set_timer(window::TIMER, self.hw.ticks().wrapping_add(LAPSE_TICKS));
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

    /// Starts one run of the WQE at `next`, which must be cached, or performs it if it is local.
    #[inline(never)]
    fn step(&mut self, qp: &mut Qp) -> bool {
        self.try_step(qp).unwrap_or_else(|fault| {
            self.stop_at_next(qp, fault);
            false
        })
    }

    #[inline(always)]
    fn try_step(&mut self, qp: &mut Qp) -> Step {
        let index = qp.requester.next;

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

    #[inline(always)]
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
    fn may_start_run(&mut self, qp: &mut Qp, bytes: u32) -> bool {
        let requester = &mut qp.requester;
        let unacknowledged = requester.next_psn.since(requester.unacknowledged);
        if matches!(requester.pace, Pace::Cautious | Pace::Probing) {
            if unacknowledged != 0 {
                return false;
            }
            if requester.next_psn == requester.frontier {
                requester.pace = Pace::Reduced;
            }
        }
        let window = match requester.step() {
            0 if bytes >= MAX_RUN_BYTES => WINDOW,
            step => u32::from(requester.short_window) >> step.saturating_sub(1),
        };

        if requester.rnr_wait || !requester.flow.has_room() || unacknowledged >= window {
            return false;
        }
        if !self.window.is_alone(qp.slot) && !self.window.admits(qp.slot) {
            self.wait_for_window(qp);
            return false;
        }
        self.runs.is_available(qp.slot, &mut qp.in_line)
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
    #[inline(never)]
    fn start_run(&mut self, qp: &mut Qp, packets: u32, run_bytes: u32) {
        let hw = self.hw;
        if !self.window.is_alone(qp.slot) {
            self.take_share(qp, packets, run_bytes);
        }
        qp.stage_peer(hw, qp.requester.next_psn);
        let requester = &mut qp.requester;
        requester.flow.start(hw, requester.next as u8);
        self.runs.spend();
        requester.penalty = requester.penalty.saturating_sub(1);
        if (requester.pace, requester.penalty) == (Pace::Reduced, 0) {
            requester.pace = Pace::Full;
        }
        let sent_before = requester.frontier.since(requester.next_psn);
        requester.next_psn = requester.next_psn.plus(packets);
        if sent_before < packets {
            requester.frontier = requester.next_psn;
        }
    }

    /// Sends the next run of a SEND or a WRITE.
    #[inline(always)]
    fn send_run(&mut self, qp: &mut Qp, form: &Form) -> Step {
        let (hw, index, offset) = (self.hw, qp.requester.next, qp.requester.offset);
        let wqe = qp.send_wqe(index);
        let (kind, length) =
            (Kind::new(form.completes_as, wqe.flags), pieces::message_length(wqe)?);
        let new = Self::is_new(qp, kind, length)?;
        let bytes = (length - offset).min(RUN_PACKETS >> qp.requester.step().min(2) << qp.mtu_log);
        let (starts, ends) = (offset == 0, bytes == length - offset);
        // The end of a long message is no burden on the peer, however short it is.
        let run_bytes = length.min(RUN_PACKETS << qp.mtu_log);
        if !self.may_start_run(qp, run_bytes) {
            return Ok(false);
        }
        let wqe = qp.send_wqe(index);
        if new && !ends && wqe.count > 1 {
            self.check(qp.domain, Purpose::SEND, pieces::list(wqe))?;
        }
        self.gather(qp.domain, wqe, || qp.sends.address::<SendWqe>(index), Span { offset, bytes })?;

        let packets = flow::packets(bytes, qp.mtu_log);
        form.stage_part(hw, wqe, length, Part { starts, ends, packets });
        self.start_run(qp, packets, run_bytes);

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
                _ => {}
            }
        }
        let packets = flow::packets(length - offset, qp.mtu_log);
        let unacknowledged = qp.requester.next_psn.since(qp.requester.unacknowledged);
        if unacknowledged + packets > HALF_OF_PSNS || !self.may_start_run(qp, length) {
            return Ok(false);
        }

        let wqe = qp.send_wqe(index);
        if new {
            self.check(qp.domain, Purpose::RESULT, pieces::list(wqe))?;
        }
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
        hw.write(|r| &r.shape, shape.pack());
        self.start_run(qp, packets, length);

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
