//! A hart's main loop. It takes one event at a time, and runs each to its end.
//!
//! The events of a connected RC QP go straight to `qp::events`. Everything else, and whatever a notification
//! or the alarm brings, goes through functions that any QP can use in any state.

use core::hint::cold_path;

use ferronic_bindings::card::words::{Event, FrameKind, NotificationFlags};
use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::{CNP_OPCODE, Opcode, UC_OPCODES};

use crate::counters;
use crate::hal::{Clock, CurrentQp, Events, Hardware, Packet, Reports};
use crate::qp::{Qp, QpBlock, Qps, events};
use crate::queues::timers::Timer;
use crate::queues::{Resources, cq};
use crate::services::command::{Commands, Targets};
use crate::services::echo::Echo;
use crate::services::host_frames::HostFrames;
use crate::services::mad::Agent;
use crate::services::neighbours::{Heard, Neighbours};
use crate::transport::{datagram, ethernet};

/// Flags that are about a hart or a CQ, and not about the QP with their number.
const NOT_FOR_QP: NotificationFlags = NotificationFlags(
    NotificationFlags::ARM.0 | NotificationFlags::COMMAND.0 | NotificationFlags::MAIL.0,
);
/// Flags that tell a QP of no fault.
const ROUTINE: NotificationFlags = NotificationFlags(
    NotificationFlags::SEND.0 | NotificationFlags::RECEIVE.0 | NotificationFlags::RETIRED.0,
);
/// Ticks for which waiting frames go ahead of the alarm. The ACK that a timer misses may be there.
const ALARM_PATIENCE: u32 = 64;
/// The alarm goes ahead of frames, so it must leave the hart time for some before it comes again.
const ALARM_DELAY: u32 = 8;

/// Everything that one hart runs. The busiest fields come first, within one instruction's reach.
#[repr(C)]
pub struct Firmware<'a, H> {
    hw: H,
    /// Ticks for which the alarm has been put off.
    overdue: u32,
    hart: Resources,
    qps: Qps<'a>,
    commands: Commands,
    echo: Echo,
    host_frames: HostFrames,
    neighbours: Neighbours,
    agent: Agent,
}

impl<'a, H: Hardware> Firmware<'a, H> {
    /// `blocks` has room for the hart's share of the QPs. Shared RAM must have been
    /// [prepared](Hardware::prepare_shared).
    #[inline(always)]
    pub fn new(hw: H, blocks: &'a mut [QpBlock]) -> Self {
        Events(hw).heed_frames();
        Self {
            hw,
            overdue: 0,
            hart: Resources::new(),
            qps: Qps::new(blocks, hw.harts()),
            commands: Commands::default(),
            echo: Echo::new(hw),
            host_frames: HostFrames::default(),
            neighbours: Neighbours::new(),
            agent: Agent::new(),
        }
    }

    /// Shows the host that the hart is ready, and serves for ever.
    #[inline(never)]
    pub fn run(&mut self) -> ! {
        if self.hw.hart() == 0 {
            log!(info, "started on {=u8} harts", self.hw.harts() as u8);
        }
        Reports(self.hw).ready();
        loop {
            self.poll();
        }
    }

    /// Handles events up to the first that is not a connected RC QP's, and that one. Returns false if the
    /// hardware had none and did not wait.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        let event = serve_connected(self.hw, &mut self.qps, &mut self.hart);
        self.handle_any(event)
    }

    #[inline(never)]
    fn handle_any(&mut self, event: u32) -> bool {
        match Event::from_raw(event as u8) {
            None | Some(Event::OtherFrame) => match Packet(self.hw).kind() {
                FrameKind::Roce => self.handle_other_packet(event),
                FrameKind::Ethernet => self.handle_host_frame(),
                FrameKind::Arp => self.handle_arp(),
                FrameKind::Icmp => self.handle_ping(),
            },
            Some(Event::Send | Event::Progress | Event::Notification) => self.handle_notification(),
            Some(Event::Alarm) => self.handle_alarm(),
            Some(Event::TxRoom) => self.handle_tx_room(),
            Some(Event::Nothing) => return false,
        }
        true
    }

    /// The transmitter has drained, or has room for a QP that waits for a descriptor.
    #[inline(never)]
    fn handle_tx_room(&mut self) {
        let (hw, hart) = (self.hw, &mut self.hart);
        if hart.scheduler.is_draining() {
            return hart.barriers.handle_drained(hw, &mut hart.scheduler);
        }
        if let Some(slot) = hart.scheduler.start_descriptor_turn() {
            CurrentQp(hw).select(slot);
            self.advance(slot, NotificationFlags::NONE);
        }
        self.hart.scheduler.end_turn(hw);
    }

    /// A packet that is not from the peer of an RC QP, or is not fit for it.
    #[inline(never)]
    fn handle_other_packet(&mut self, event: u32) {
        let (hw, packet) = (self.hw, Packet(self.hw));
        let is_addressed =
            |qp: &&mut Qp| qp.attributes.qpn == packet.qpn() && qp.attributes.may_receive();
        let Some(qp) = self.qps.get(packet.qpn().slot()).filter(is_addressed) else {
            return packet.discard(counters::NO_QP);
        };
        match qp.attributes.transport {
            Transport::Management => self.agent.handle_packet(hw, qp, &mut self.hart),
            Transport::Ud => {
                let result = datagram::handle_packet(hw, &qp.attributes, &mut qp.rq);
                qp.check(hw, &mut self.hart, result);
            }
            Transport::Ethernet => packet.discard(counters::WRONG_TRANSPORT),
            Transport::Rc | Transport::Uc if qp.attributes.peer_ip != packet.source_ip() => {
                packet.discard(counters::WRONG_PEER);
            }
            Transport::Uc => match packet.opcode().wrapping_sub(UC_OPCODES) {
                opcode if opcode > Opcode::WriteOnlyImmediate as u32 => {
                    packet.discard(counters::WRONG_TRANSPORT)
                }
                _ if event == Event::OtherFrame as u32 => packet.discard(counters::TRUNCATED),
                opcode => events::uc_request(hw, qp, &mut self.hart, opcode),
            },
            Transport::Rc if packet.opcode() == CNP_OPCODE => {
                packet.finish();
                qp.handle_cnp(hw, &mut self.hart);
            }
            Transport::Rc if packet.opcode() >= Event::OtherFrame as u32 => {
                packet.discard(counters::WRONG_TRANSPORT);
            }
            Transport::Rc => packet.discard(counters::TRUNCATED),
        }
    }

    #[inline(never)]
    fn handle_host_frame(&mut self) {
        match self.host_frames.select_qp(self.hw, &mut self.qps) {
            Some(qp) => {
                let result = ethernet::handle_frame(self.hw, &mut qp.rq);
                qp.check(self.hw, &mut self.hart, result);
            }
            None => Packet(self.hw).discard(counters::CONTROL_DROPPED),
        }
    }

    #[cold]
    #[inline(never)]
    fn handle_arp(&mut self) {
        let has_host = self.host_frames.has_qp();
        match self.neighbours.handle_frame(self.hw) {
            Heard::Noted | Heard::Malformed if has_host => self.handle_host_frame(),
            // The host's network stack would answer a request a second time.
            Heard::Answered | Heard::Noted => Packet(self.hw).finish(),
            Heard::Malformed => Packet(self.hw).discard(counters::CONTROL_DROPPED),
        }
    }

    #[cold]
    #[inline(never)]
    fn handle_ping(&mut self) {
        if self.neighbours.has_address() {
            self.echo.handle_frame(self.hw, &self.hart.scheduler);
        } else {
            // The receiver also passes pings for an address that is only being probed.
            Packet(self.hw).discard(counters::CONTROL_DROPPED);
        }
    }

    /// Every connection brings a command and several notifications for QP1, a long queue brings a mark
    /// with each packet, and a slow peer a silence with each turn. So those have fast paths.
    #[inline(always)]
    fn handle_notification(&mut self) {
        let (hw, (number, flags)) = (self.hw, Events(self.hw).notification());
        // It may be what a stalled frame waits for.
        Events(hw).heed_frames();
        if number == Qpn::MANAGEMENT.slot()
            && ROUTINE.contains(flags)
            && let Some(qp) = self.qps.get(number)
            && qp.attributes.state == QpState::ReadyToSend
        {
            qp.handle_news(hw, &mut self.hart, flags);
            self.agent.advance(hw, qp, &mut self.hart);
        } else if flags == NotificationFlags::MARKED {
            if let Some(qp) = self.qps.connected_in(number) {
                qp.notifier.handle_mark(hw);
            }
        } else if flags == NotificationFlags::SILENCE {
            if let Some(qp) = self.qps.connected_in(number) {
                qp.requester(hw, &mut self.hart).handle_silence();
            }
        } else if flags == NotificationFlags::COMMAND {
            self.handle_command();
        } else {
            self.handle_any_notification(number, flags);
        }
    }

    #[inline(never)]
    fn handle_any_notification(&mut self, number: u32, flags: NotificationFlags) {
        let hw = self.hw;
        if flags.0 & !NOT_FOR_QP.0 != 0 {
            self.advance(number, flags);
        }
        if flags.contains(NotificationFlags::ARM) {
            cq::arm(hw, number);
        }
        if flags.contains(NotificationFlags::MAIL) {
            self.hart.barriers.handle_mail(hw, &mut self.hart.scheduler);
            let (commands, targets) = self.commands();
            commands.handle_mail(hw, targets);
        }
        if flags.contains(NotificationFlags::COMMAND) {
            self.handle_command();
        }
    }

    #[inline(never)]
    fn handle_command(&mut self) {
        let (hw, (commands, targets)) = (self.hw, self.commands());
        commands.handle_command(hw, targets);
    }

    fn commands(&mut self) -> (&mut Commands, Targets<'_, 'a>) {
        let Self { commands, qps, hart, neighbours, echo, host_frames, .. } = self;
        (commands, Targets { qps, hart, neighbours, echo, host_frames })
    }

    /// Gives the current QP its news, and does all that it can do now.
    #[inline(never)]
    fn advance(&mut self, slot: u32, news: NotificationFlags) {
        let (hw, hart) = (self.hw, &mut self.hart);
        let Some(qp) = self.qps.get(slot) else {
            if news.contains(NotificationFlags::BAD_DOORBELL) {
                Reports(hw).count(counters::BAD_DOORBELLS);
            }
            return;
        };
        qp.handle_news(hw, hart, news);
        if qp.attributes.state == QpState::Reset {
            self.commands.handle_closed_qp(hw, (&mut self.qps, hart, &mut self.agent), slot);
        } else if qp.attributes.transport == Transport::Management {
            self.agent.is_unreadable |= news.contains(NotificationFlags::REQUEST_FAULT);
            self.agent.advance(hw, qp, hart);
        } else {
            qp.advance(hw, hart);
        }
    }

    #[cold]
    #[inline(never)]
    fn handle_alarm(&mut self) {
        let (hw, hart) = (self.hw, &mut self.hart);
        let Some(timer) = hart.alarms.earliest() else { return };
        if let Timer::Qp(slot) | Timer::Congestion(slot) = timer {
            CurrentQp(hw).select(slot);
        }
        if let Timer::Qp(slot) = timer
            && let Some(qp) = self.qps.connected_in(slot)
            // It may also move its timer behind another's.
            && (qp.requester(hw, hart).postpone_timer() || hart.alarms.earliest() != Some(timer))
        {
            return;
        }
        if Events(hw).has_frame() && self.overdue < ALARM_PATIENCE {
            self.overdue += ALARM_DELAY;
            return Clock(hw).set_alarm(ALARM_DELAY);
        }
        let is_due = hart.alarms.take_due(hw);
        // Timers are slow to handle. If those that are due all went first, more would fall due meanwhile,
        // and the hart would never get to the ACKs that end them.
        self.overdue = if hart.alarms.is_due(hw) { ALARM_PATIENCE / 2 } else { 0 };
        match timer {
            _ if !is_due => {}
            Timer::Window => hart.handle_window_timer(hw),
            Timer::Qp(slot) => self.handle_qp_timer(slot),
            Timer::Congestion(slot) => {
                let Some(qp) = self.qps.get(slot) else { return };
                qp.handle_congestion_timer(hw, hart);
                if qp.is_connected {
                    events::send(hw, qp, hart);
                }
            }
        }
    }

    fn handle_qp_timer(&mut self, slot: u32) {
        let (hw, hart) = (self.hw, &mut self.hart);
        match self.qps.get(slot) {
            Some(qp) if qp.is_connected => {
                let result = qp.requester(hw, hart).handle_timer();
                qp.check(hw, hart, result);
                qp.advance(hw, hart);
            }
            Some(qp) if qp.attributes.transport == Transport::Management => {
                self.agent.handle_timer(hw, qp, hart);
            }
            _ => {}
        }
    }
}

/// Handles the events of connected RC QPs, and their turns at the window. Returns the first other event.
#[inline(never)]
fn serve_connected<H: Hardware>(hw: H, qps: &mut Qps, hart: &mut Resources) -> u32 {
    loop {
        let event = match Events(hw).next() {
            Ok(event) => {
                events::handler(event)(hw, qps.of(event), hart);
                continue;
            }
            Err(code) => code,
        };
        cold_path();
        let turn = (event == Event::TxRoom as u32).then(|| hart.scheduler.start_window_turn());
        let Some(slot) = turn.flatten() else { return event };
        CurrentQp(hw).select(slot);
        if let Some(qp) = qps.connected_in(slot) {
            events::send(hw, qp, hart);
        }
        hart.scheduler.end_turn(hw);
    }
}
