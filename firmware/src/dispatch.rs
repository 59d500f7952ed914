//! A hart's main loop: it takes a frame, a signal, a pushed WQE or the alarm, and runs each to its end.

use core::hint::cold_path;
use core::ops::RangeInclusive;

use ferronic_bindings::card::words::{
    Counts, Event, FrameKind, HartState, Pending, Signal, SignalFlags,
};
use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::wire::roce::Opcode;

use crate::command::Commands;
use crate::echo::Echo;
use crate::everyday::Outcome;
use crate::hardware::{Hardware, Note};
use crate::hart::Hart;
use crate::mad::Agent;
use crate::neighbours::Neighbours;
use crate::qp::{Blame, Qp};
use crate::qp_ram::{QpBlock, Qps};
use crate::window;

pub const RESPONSES: RangeInclusive<u32> =
    Opcode::ReadResponseFirst as u32..=Opcode::AtomicAcknowledge as u32;

/// Signals that are about a hart or a CQ, and not about the QP with their number.
const FOR_HART: SignalFlags =
    SignalFlags(SignalFlags::ARM.0 | SignalFlags::COMMAND.0 | SignalFlags::MAIL.0);
const DOORBELLS: SignalFlags = SignalFlags(SignalFlags::SEND.0 | SignalFlags::RECEIVE.0);

/// Ticks for which waiting frames go ahead of the alarm. The ACK that a timer misses may be there.
const ALARM_PATIENCE: u32 = 64;

/// Everything that one hart runs.
#[repr(C)]
pub struct Firmware<'a, H> {
    /// Ticks for which the alarm has been put off.
    overdue: u32,
    pub(crate) qps: Qps<'a>,
    pub(crate) hart: Hart<H>,
    pub(crate) commands: Commands,
    pub(crate) echo: Echo,
    pub(crate) neighbours: Neighbours,
    pub(crate) agent: Agent,
}

impl<'a, H: Hardware> Firmware<'a, H> {
    /// `blocks` has room for the hart's share of the QPs, a power of two. Shared RAM must have been
    /// [prepared](crate::shared::prepare).
    ///
    /// # Panics
    /// If there is no block.
    #[inline(always)]
    pub fn new(hw: H, blocks: &'a mut [QpBlock]) -> Self {
        let hart = Hart::new(hw);
        hart.heed_everything();
        Self {
            overdue: 0,
            qps: Qps::new(blocks, hw.read(|r| &r.harts_log)),
            hart,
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
            self.poll();
        }
    }

    /// Waits for an event and handles it. Returns false if the hardware had none and did not wait.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        let hw = self.hart.hw;
        let (event, block) = (hw.read(|r| &r.event), hw.read(|r| &r.event_block));
        let (hart, Some(qp)) = (&mut self.hart, self.qps.connected(block)) else {
            cold_path();
            return self.take_any(event);
        };
        match hart.take_everyday(qp, event) {
            Outcome::Done => {}
            outcome @ (Outcome::Progress | Outcome::Requests) => {
                if matches!(outcome, Outcome::Progress) {
                    hart.release_share(qp);
                }
                if qp.is_connected() {
                    hart.complete_and_issue(qp);
                }
                self.share_what_is_due();
            }
            Outcome::OtherSignal(signal) => self.take_signal(signal),
            Outcome::Other => return self.take_any(event),
        }
        true
    }

    #[inline(never)]
    fn take_any(&mut self, event: u32) -> bool {
        match Event::from_raw(event as u8) {
            None | Some(Event::OtherFrame) => self.take_frame(),
            Some(Event::Signal) => self.take_signal(self.hart.next_signal()),
            Some(Event::Alarm) => self.take_alarm(),
            Some(Event::Push) => {}
            Some(Event::Nothing) => return false,
        }
        true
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
        } else {
            hart.count_coalesced_requests(qp);
        }
        deliver_frame(hart, &mut self.agent, qp, qpn, opcode);
        self.share_what_is_due();
    }

    #[cold]
    #[inline(never)]
    fn take_control_frame(&mut self) {
        if self.hart.hw.read(|r| &r.frame_kind) == FrameKind::Arp as u32 {
            self.neighbours.take_frame(&self.hart);
        } else if self.neighbours.has_address() {
            self.echo.take_frame(&self.hart);
        } else {
            // The receiver also passes pings for an address that is only being probed.
            self.hart.drop_frame(Tally::ControlDropped);
        }
    }

    #[cold]
    #[inline(never)]
    fn take_signal(&mut self, signal: u32) {
        let Signal { number: slot, flags } = Signal::unpack(signal);
        let flags = SignalFlags(flags);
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
        self.share_what_is_due();
    }

    #[inline(always)]
    fn share_what_is_due(&mut self) {
        if self.hart.runs.has_runs_to_share() {
            self.share_runs();
        }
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
    fn take_alarm(&mut self) {
        let hart = &mut self.hart;
        // Nearly every timer finds that ACKs have moved its deadline on.
        if let Some(qp) = hart.earliest_timer().and_then(|slot| self.qps.get(slot))
            && let Some(deadline) = qp.requester.later_deadline(hart.hw)
        {
            return hart.set_timer(qp.slot, deadline);
        }
        let pending = Pending(hart.hw.read(|r| &r.pending));
        if pending.contains(Pending::FRAME) && self.overdue < ALARM_PATIENCE {
            self.overdue += 1;
            return hart.hw.write(|r| &r.alarm, 1);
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
        self.share_what_is_due();
    }
}

/// Handles any RoCE frame for any QP.
#[inline(always)]
fn deliver_frame<H: Hardware>(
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
        Transport::Rc if qp.peer.ip != hart.hw.read(|r| &r.frame_source) => {
            hart.drop_frame(Tally::WrongPeer)
        }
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
        // The host has turned bus mastering off, and must reset the card before it trusts a CQE
        // again. Only the peer matters, which must get no ACK for bytes that were dropped.
        hart.fail(qp, Fault::DmaWriteFault, Blame::Event);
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
        qp.sends_fetched(hw, flags);
    }
    if flags.contains(SignalFlags::RECEIVE_FETCHED) {
        qp.receives_fetched(hw, flags);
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
