//! A hart's main loop: it takes a frame, a signal or the alarm, and runs each to its end.

use core::hint::cold_path;
use core::ops::RangeInclusive;

use ferronic_bindings::card::words::{Counts, FrameKind, HartState, Pending, Signal, SignalFlags};
use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::wire::roce::Opcode;
use zerocopy::IntoBytes;

use crate::command::Commands;
use crate::echo::Echo;
use crate::hardware::{Hardware, Note};
use crate::hart::{EVERYTHING, Hart};
use crate::mad::Agent;
use crate::neighbours::Neighbours;
use crate::qp::{Blame, Qp, Writers};
use crate::qp_ram::{QpBlock, Qps};
use crate::window;

const RESPONSES: RangeInclusive<u32> =
    Opcode::ReadResponseFirst as u32..=Opcode::AtomicAcknowledge as u32;

/// Signals that are about a hart or a CQ, and not about the QP with their number.
const FOR_HART: SignalFlags =
    SignalFlags(SignalFlags::ARM.0 | SignalFlags::COMMAND.0 | SignalFlags::MAIL.0);
const DOORBELLS: SignalFlags = SignalFlags(SignalFlags::SEND.0 | SignalFlags::RECEIVE.0);
const TROUBLE: SignalFlags = SignalFlags(
    SignalFlags::REQUEST_FAULT.0
        | SignalFlags::RESPONSE_FAULT.0
        | SignalFlags::WRITE_FAULT.0
        | SignalFlags::RESUME.0,
);

/// Frames that go ahead of a waiting signal. Under load they then share a fence and an ACK.
const FRAME_BURST: u32 = 4;
/// Rounds for which waiting frames go ahead of the alarm. The ACK that a timer misses may be there.
const ALARM_PATIENCE: u32 = 128;

/// Everything that one hart runs.
#[repr(C)]
pub struct Firmware<'a, H> {
    /// Frames since the last signal, and rounds since the alarm came.
    burst: u32,
    overdue: u32,
    pub(crate) qps: Qps<'a>,
    pub(crate) hart: Hart<H>,
    pub(crate) commands: Commands,
    pub(crate) echo: Echo,
    pub(crate) neighbours: Neighbours,
    pub(crate) agent: Agent,
}

impl<'a, H: Hardware> Firmware<'a, H> {
    /// `blocks` has room for the hart's share of the QPs. Shared RAM must have been
    /// [prepared](crate::shared::prepare).
    #[inline(always)]
    pub fn new(hw: H, blocks: &'a mut [QpBlock]) -> Self {
        Self {
            burst: 0,
            overdue: 0,
            qps: Qps::new(blocks, hw.read(|r| &r.harts_log)),
            hart: Hart::new(hw),
            commands: Commands::default(),
            echo: Echo::new(),
            neighbours: Neighbours::new(),
            agent: Agent::new(),
        }
    }

    /// Shows the host that the hart is ready, and serves for ever.
    #[inline(never)]
    pub fn run(&mut self) -> ! {
        let hw = self.hart.hw;
        if self.hart.number == 0 {
            hw.log(Note::Started { harts: self.hart.harts });
        }
        hw.write(|r| &r.state, HartState::READY.0);
        loop {
            if !self.poll() {
                hw.write(|r| &r.wake, self.hart.heeded.0);
                hw.sleep();
            }
        }
    }

    /// Does one round of work, and returns whether there was any.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        let pending = Pending(self.hart.hw.read(|r| &r.pending) & self.hart.heeded.0);
        if pending.contains(Pending::ALARM) {
            self.take_alarm(pending);
        }
        if pending.contains(Pending::FRAME)
            && (!pending.contains(Pending::SIGNAL) || self.lets_frame_pass())
        {
            self.take_frame();
        } else if pending.contains(Pending::SIGNAL) {
            (self.hart.heeded, self.burst) = (EVERYTHING, 0);
            self.take_signal();
            if self.hart.runs.has_runs_to_share() {
                self.share_runs();
            }
        } else {
            return pending != Pending::NONE;
        }
        true
    }

    #[inline(always)]
    fn lets_frame_pass(&mut self) -> bool {
        self.burst += 1;
        self.burst <= FRAME_BURST
    }

    #[inline(always)]
    fn take_frame(&mut self) {
        let (hw, hart) = (self.hart.hw, &mut self.hart);
        if hw.read(|r| &r.frame_kind) != FrameKind::Roce as u32 {
            return self.take_control_frame();
        }
        let qpn = hw.read(|r| &r.frame_qpn);
        let Some(qp) = self.qps.get(qpn % MAX_QPS) else { return hart.drop_frame(Tally::NoQp) };
        let opcode = hw.read(|r| &r.frame_opcode);
        // The count comes with this frame alone, even if the frame is a stranger's.
        if RESPONSES.contains(&opcode) {
            hart.count_coalesced_responses(qp);
            if qp.connected && is_from_peer(hw, qp, qpn) {
                if hart.take_response(qp, opcode) && qp.connected {
                    hart.complete_and_issue(qp);
                }
                return self.share_window_if_due();
            }
        } else {
            hart.count_coalesced_requests(qp);
            if qp.connected && is_from_peer(hw, qp, qpn) {
                return hart.take_request(qp, opcode);
            }
        }
        cold_path();
        take_other_frame(hart, &mut self.agent, qp, qpn, opcode);
        self.share_window_if_due();
    }

    #[cold]
    #[inline(never)]
    fn take_control_frame(&mut self) {
        if self.hart.hw.read(|r| &r.frame_kind) == FrameKind::Arp as u32 {
            self.neighbours.take_frame(&self.hart);
        } else {
            self.echo.take_frame(&self.hart);
        }
    }

    #[inline(always)]
    fn take_signal(&mut self) {
        let hw = self.hart.hw;
        let Signal { number: slot, flags } = Signal::unpack(hw.read(|r| &r.signal));
        let flags = SignalFlags(flags);
        let hart = &mut self.hart;
        match self.qps.get(slot) {
            Some(qp) if !flags.intersects(FOR_HART | TROUBLE) && qp.connected => {
                hart.serve_connection(qp, flags);
            }
            _ => self.take_other_signal(slot, flags),
        }
    }

    #[cold]
    #[inline(never)]
    fn take_other_signal(&mut self, slot: u32, flags: SignalFlags) {
        let hart = &mut self.hart;
        if flags.0 & !FOR_HART.0 != 0 {
            match self.qps.get(slot) {
                Some(qp) => {
                    serve_qp(hart, &mut self.agent, qp, flags);
                    if qp.state == QpState::Reset {
                        self.finish_closing(slot);
                    }
                }
                None => {
                    if flags.intersects(DOORBELLS) {
                        hart.count(Tally::BadDoorbells);
                    }
                    if slot == 0 {
                        self.echo.take_signal(hart, flags);
                    }
                }
            }
        }
        if flags.contains(SignalFlags::ARM) {
            self.hart.arm(slot);
        }
        if flags.contains(SignalFlags::MAIL) {
            self.hart.attend_barrier();
            self.attend_commands();
        }
        if flags.contains(SignalFlags::COMMAND) {
            self.take_command();
        }
        self.share_window_if_due();
    }

    #[inline(always)]
    fn share_window_if_due(&mut self) {
        if self.hart.window.has_turns() {
            self.share_window();
        }
    }

    /// Gives the room in the hart's window to the QPs that wait for it.
    #[cold]
    #[inline(never)]
    fn share_window(&mut self) {
        while let Some(slot) = self.hart.window.next_turn() {
            if let Some(qp) = self.qps.get(slot) {
                qp.requester.share.stop_waiting();
                self.hart.advance_requests(qp);
            }
        }
    }

    /// Gives retired runs to the QPs that wait for one, unless a barrier waits for all to retire.
    #[cold]
    #[inline(never)]
    fn share_runs(&mut self) {
        let hart = &mut self.hart;
        if hart.runs.finish_draining() {
            hart.pass_barrier();
        }
        while let Some(slot) = hart.runs.next_turn() {
            if let Some(qp) = self.qps.get(slot) {
                qp.in_line = false;
                qp.responses_had_turn = !qp.responses_had_turn;
                if qp.responses_had_turn && qp.may_receive() {
                    hart.respond(qp);
                }
                advance(hart, &mut self.agent, qp);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn take_alarm(&mut self, pending: Pending) {
        let hart = &mut self.hart;
        if pending.contains(Pending::FRAME) && self.overdue < ALARM_PATIENCE {
            self.overdue += 1;
            return;
        }
        let due = hart.take_due_timer();
        if !hart.is_timer_due() {
            self.overdue = 0;
        }
        if due == Some(window::TIMER) {
            hart.window.timer_set = false;
            if hart.window.age() {
                hart.set_window_timer();
            }
        } else if let Some(qp) = due.and_then(|slot| self.qps.get(slot)) {
            if qp.transport == Transport::Rc && qp.may_send() {
                hart.request_timer_fired(qp);
            }
            advance(hart, &mut self.agent, qp);
        }
        self.share_window_if_due();
    }
}

#[inline(always)]
fn is_from_peer(hw: impl Hardware, qp: &Qp, qpn: u32) -> bool {
    qp.qpn == zerocopy::transmute!(qpn) && qp.peer.ip == hw.read(|r| &r.frame_source)
}

/// Handles a frame for any QP but a connected one, or from a stranger.
#[inline(never)]
fn take_other_frame<H: Hardware>(
    hart: &mut Hart<H>,
    agent: &mut Agent,
    qp: &mut Qp,
    qpn: u32,
    opcode: u32,
) {
    if qp.qpn.get() != qpn || !qp.may_receive() {
        return hart.drop_frame(Tally::NoQp);
    }
    match qp.transport {
        Transport::Rc if !is_from_peer(hart.hw, qp, qpn) => hart.drop_frame(Tally::WrongPeer),
        Transport::Rc if !RESPONSES.contains(&opcode) => {
            // The first request may stand in for an RTU that was lost.
            if qp.state == QpState::ReadyToReceive && !core::mem::replace(&mut qp.established, true)
            {
                hart.report(EventKind::Established, qp.qpn.get(), None);
            }
            hart.take_request(qp, opcode);
        }
        Transport::Rc if qp.may_send() => {
            if hart.take_response(qp, opcode) {
                advance(hart, agent, qp);
            }
        }
        Transport::Rc => hart.drop_frame(Tally::NoQp),
        Transport::Ud => hart.take_datagram(qp, opcode),
        Transport::Management => agent.take_frame(hart, qp, opcode),
    }
}

/// Handles any signal for any QP.
fn serve_qp<H: Hardware>(hart: &mut Hart<H>, agent: &mut Agent, qp: &mut Qp, flags: SignalFlags) {
    let hw = hart.hw;
    // Faults come first, since they are about the runs and the fence that the counts will end.
    if flags.contains(SignalFlags::WRITE_FAULT) {
        hart.write_failed(qp);
    }
    if flags.contains(SignalFlags::RESPONSE_FAULT) && qp.may_receive() {
        hart.response_unreadable(qp);
    }
    if flags.contains(SignalFlags::REQUEST_FAULT) {
        match qp.transport {
            Transport::Rc if qp.may_send() => hart.request_unreadable(qp),
            Transport::Rc => {}
            Transport::Ud => hart.fail(qp, Fault::DmaReadFault, Blame::Send(qp.requester.oldest)),
            Transport::Management => agent.unreadable = true,
        }
    }
    if qp.lost_completion != [false; 2] {
        hart.overflowed(qp);
    }

    if flags.contains(SignalFlags::COUNTED) {
        let counts = Counts::unpack(hw.read(|r| &r.counts));
        if qp.transport == Transport::Rc && qp.may_send() && counts.requests != 0 {
            hart.requests_retired(qp, counts.requests);
        } else {
            qp.requester.flow.retire(counts.requests);
        }
        qp.responder.flow.retire(counts.responses);
        hart.runs.refund(counts.requests + counts.responses);
        if counts.fences != 0 {
            qp.fence_passed();
        }
    }
    if flags.contains(SignalFlags::SEND_FETCHED) {
        sends_fetched(hw, qp, flags);
    }
    if flags.contains(SignalFlags::RECEIVE_FETCHED) {
        receives_fetched(hw, qp, flags);
    }
    if qp.state == QpState::Reset {
        if flags.intersects(DOORBELLS) {
            hart.count(Tally::BadDoorbells);
        }
        return;
    }
    if flags.contains(SignalFlags::SEND) {
        hart.sends_announced(qp);
    }
    if flags.contains(SignalFlags::RECEIVE) {
        hart.receives_announced(qp);
    }
    advance(hart, agent, qp);
}

#[inline(always)]
fn sends_fetched(hw: impl Hardware, qp: &mut Qp, flags: SignalFlags) {
    hw.fetched(qp.send_cache.get_mut().as_mut_bytes());
    qp.sends.fetched(flags.contains(SignalFlags::SEND_FETCH_FAULT));
}

#[inline(always)]
fn receives_fetched(hw: impl Hardware, qp: &mut Qp, flags: SignalFlags) {
    hw.fetched(qp.receive_cache.get_mut().as_mut_bytes());
    qp.receives.fetched(flags.contains(SignalFlags::RECEIVE_FETCH_FAULT));
}

/// Does all that a QP can do now, in any state.
#[inline(never)]
fn advance<H: Hardware>(hart: &mut Hart<H>, agent: &mut Agent, qp: &mut Qp) {
    match (qp.transport, qp.state) {
        (_, QpState::Reset) => return,
        (Transport::Management, _) => agent.advance(hart, qp),
        (_, QpState::Init | QpState::ReadyToReceive) => {}
        (Transport::Rc, QpState::ReadyToSend | QpState::SendDrained) => hart.advance_requests(qp),
        (Transport::Ud, QpState::ReadyToSend | QpState::SendDrained) => hart.advance_datagrams(qp),
        (_, QpState::SendError | QpState::Error) => hart.flush_sends(qp),
    }
    if qp.state == QpState::Error {
        hart.flush_receives(qp);
    } else {
        hart.respond_and_prefetch(qp);
    }
}

impl<H: Hardware> Hart<H> {
    /// The short way through [`serve_qp`], for the everyday signals of a healthy RC QP.
    #[inline(always)]
    fn serve_connection(&mut self, qp: &mut Qp, flags: SignalFlags) {
        let hw = self.hw;
        let mut requests = flags.intersects(SignalFlags::SEND | SignalFlags::SEND_FETCHED);
        if flags.contains(SignalFlags::SEND_FETCHED) {
            sends_fetched(hw, qp, flags);
        }
        if flags.contains(SignalFlags::SEND) {
            self.sends_announced(qp);
        }
        if flags.contains(SignalFlags::COUNTED) {
            let counts = Counts::unpack(hw.read(|r| &r.counts));
            self.runs.refund(counts.requests + counts.responses);
            if counts.requests != 0 {
                self.requests_retired(qp, counts.requests);
                requests = true;
            }
            if counts.responses | counts.fences != 0 {
                qp.responder.flow.retire(counts.responses);
                if counts.fences != 0 {
                    requests |= qp.is_landing(Writers::REQUESTER);
                    qp.fence_passed();
                }
                self.respond_inline(qp);
            }
        }
        if requests && qp.connected {
            self.complete_and_issue(qp);
        }
        if flags.intersects(SignalFlags::RECEIVE | SignalFlags::RECEIVE_FETCHED) {
            if flags.contains(SignalFlags::RECEIVE_FETCHED) {
                receives_fetched(hw, qp, flags);
            }
            if flags.contains(SignalFlags::RECEIVE) {
                self.receives_announced(qp);
            }
            self.prefetch_receives(qp);
        }
    }

    #[inline(always)]
    fn sends_announced(&mut self, qp: &mut Qp) {
        let posted = self.hw.shared().send_doorbells.at(qp.slot).get();
        if !qp.sends.announce(posted, qp.requester.completed) {
            self.bad_doorbell(qp);
        }
    }
}
