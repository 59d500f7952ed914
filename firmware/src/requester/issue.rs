//! Turns an RC QP's send WQEs into runs.

use ferronic_bindings::card::words::SignalFlags;
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::host::work::{Atomic, FastRegistration, SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::Opcode;

use super::form::{Form, Part};
use super::whole::stage_question;
use super::{IN_FLIGHT, Kind, Pace, Requester};
use crate::everyday::require;
use crate::flow::{self, RUN_PACKETS};
use crate::hardware::{Datapath, Hardware, loaded, wire_words};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces::{self, Span};
use crate::qp::{Blame, Qp};
use crate::window::{self, LAPSE_TICKS, LONG_RUN_BYTES};

/// A peer takes far less time over a run of this size than the wire does, so it has a wider window.
const LONG_BYTES: u32 = 128 << 10;
/// More PSNs than this in flight, and the peer would take a duplicate for a gap.
const HALF_OF_PSNS: u32 = 1 << 23;

/// Whether the WQE moved on, or must wait for something that will bring the QP back here.
type Step = Result<bool, Fault>;

impl<H: Hardware> Hart<H> {
    /// Starts as many runs as the window and the transmitter allow, and fetches further WQEs.
    #[inline(always)]
    pub(super) fn issue(&mut self, qp: &mut Qp) {
        let stuck = loop {
            if !qp.sends.holds(qp.requester.next) {
                break qp.sends.is_unreadable(qp.requester.next);
            }
            match self.try_short_ways(qp) {
                Some(true) => {}
                Some(false) => break false,
                None if self.step(qp) => {}
                None => break true,
            }
            if qp.requester.next == qp.sends.posted {
                break true;
            }
        };
        if stuck && ((qp.requester.unasked != 0) | qp.sends.is_broken()) {
            self.come_to_rest(qp);
        }
        self.fetch_sends_if_due(qp);
    }

    /// Starts the WQE at `next` if it may, and returns whether to go on, or `None` if only
    /// [`Self::step`] can tell. If not, an ACK, a retirement or the hart's window will bring the QP back.
    #[inline(always)]
    fn try_short_ways(&mut self, qp: &mut Qp) -> Option<bool> {
        let (requester, index) = (&qp.requester, qp.requester.next);
        let wqe = qp.send_wqe(index);
        let (in_flight, window) = (requester.packets_in_flight(), requester.short_window.into());
        let crowded = in_flight >= window;
        if crowded && (!is_long(wqe) || in_flight >= requester.long_window()) {
            return Some(false);
        }
        let Requester { issued, completed, pace, rnr_wait, .. } = *requester;
        let (gate, runs, room) = loaded((qp.gate, self.runs.free(), requester.flow.room()));
        require(index == issued && gate >= 0 && pace <= Pace::Reduced && !rnr_wait && runs != 0)?;
        if index.wrapping_sub(completed) == IN_FLIGHT as u32 || room == 0 {
            return Some(false);
        }
        if !self.may_share(qp) {
            self.wait_for_window(qp);
            return Some(false);
        }

        let packets = if wqe.opcode == SendOpcode::Read as u8 {
            if requester.reads >= requester.depth {
                return (requester.depth != 0).then_some(false);
            }
            let packets = self.ask_whole(qp)?;
            if index == qp.requester.oldest {
                self.restart_ack_timer(qp);
            }
            Some(packets)
        } else if wqe.sges[0].length <= qp.mtu()
            && wqe.count == 1
            && !crowded
            && pace == Pace::Full
            && (qp.sends.held_from(index) > 1 || requester.unasked != 0)
            && self.send_batch(qp).is_some()
        {
            return Some(true);
        } else {
            self.send_whole(qp)
        }?;
        if pace != Pace::Full {
            qp.requester.run_started(qp.mtu_log);
        }
        let bytes = packets.get() << qp.mtu_log;
        self.take_share(qp, packets.get(), bytes);
        Some(in_flight + packets.get() < window || bytes >= LONG_BYTES)
    }

    /// Nothing more can be sent. If the last packets left their ACK to a later one, they go again.
    #[cold]
    #[inline(never)]
    fn come_to_rest(&mut self, qp: &mut Qp) {
        if qp.sends.is_unreadable(qp.requester.next) {
            self.stop_at_next(qp, Fault::QueueDmaFault);
        }
        if core::mem::take(&mut qp.requester.unasked) != 0
            && qp.may_send()
            && qp.requester.packets_in_flight() != 0
        {
            self.go_back(qp);
            self.hw.raise(qp.slot, SignalFlags::RESUME);
        }
    }

    /// Counts a run of a message whose runs have up to `run_bytes`.
    #[inline(always)]
    pub(super) fn take_share(&mut self, qp: &mut Qp, packets: u32, run_bytes: u32) {
        if !self.window.is_alone(qp.slot) {
            let long = run_bytes >= LONG_RUN_BYTES;
            self.window.take(qp.slot, &mut qp.requester.share, packets, qp.mtu_log, long);
        }
    }

    /// Whether the hart's window has room for a run of this QP.
    #[inline(always)]
    pub(super) fn may_share(&self, qp: &Qp) -> bool {
        self.window.is_alone(qp.slot) || self.window.admits(qp.slot)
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
        let window = if bytes >= LONG_BYTES {
            requester.long_window()
        } else {
            requester.short_window.into()
        };

        if requester.rnr_wait || !requester.flow.has_room() || unacknowledged >= window {
            return false;
        }
        if !self.may_share(qp) {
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
        self.take_share(qp, packets, run_bytes);
        qp.stage_peer(hw, qp.requester.next_psn);
        let requester = &mut qp.requester;
        requester.flow.start(hw, requester.next as u8);
        self.runs.spend(1);
        requester.run_started(qp.mtu_log);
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
        let bytes = (length - offset).min(qp.requester.run_packets() << qp.mtu_log);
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
        stage_question(
            hw,
            opcode,
            wqe,
            wqe.remote_address.wrapping_add(offset.into()),
            length - offset,
        );
        if atomic {
            let operands: Atomic = zerocopy::transmute!([wqe.detail[0], wqe.detail[1]]);
            hw.stage_head(3, wire_words(operands.swap_or_add));
            hw.stage_head(5, wire_words(operands.compare));
        }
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

/// It sums unused entries too. A host that leaves anything there only changes its own window.
#[inline(always)]
fn is_long(wqe: &SendWqe) -> bool {
    wqe.sges.iter().fold(0u32, |sum, sge| sum.wrapping_add(sge.length)) >= LONG_BYTES
}
