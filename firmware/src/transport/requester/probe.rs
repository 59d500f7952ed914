//! Finds a lost tail in a few round trips, where the ACK timeout would take half a second.
//!
//! A loss shows only when something arrives behind it. So when the peer falls silent, the QP sends a probe:
//! an empty WRITE with a PSN that has been acknowledged already. A responder executes no duplicate, but
//! answers it with an ACK of all that it has, behind its earlier responses (`duplicate_request`, C9-105).
//! If that ACK leaves out anything sent before the probe, that was lost, and the QP goes back.
//!
//! A probe is one short packet that changes nothing, so a peer that is only slow gets no data twice. Each
//! waits four times as long as the last, and neither it nor the repair that it leads to uses up a retry.

use ferronic_bindings::card::map::{SILENCE_CYCLES, TICK_LOG};
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::Opcode;

use super::state::Requester;
use crate::hal::{Clock, Hardware, Order, Reports, RoundTripTimer, Transmitter};
use crate::queues::timers;

/// Ticks of silence after which hardware reports it.
const SILENCE: u32 = SILENCE_CYCLES >> TICK_LOG;
/// Ticks that a wait has beyond two round trips. A peer that answers within them is prompt.
const MARGIN: u32 = 14;

#[derive(Default)]
pub struct Probe {
    /// When the next one is to go.
    due: Option<u32>,
    /// Hardware may not notice a silence about requests before this PSN, so firmware watches them. A probe, or a
    /// stale response, looks to hardware like the last thing that the QP waits for.
    watched_psn: Option<Psn>,
    /// How many have gone since the QP last had all that it probed for acknowledged, or made other progress.
    sent: u8,
    sent_at: u32,
    /// The PSN after the requests that went before the first of them, while they are in doubt.
    end_psn: Option<Psn>,
    /// The longest recent round trip, in ticks. It fades slowly, since a slow peer's vary a lot.
    round_trip: u32,
}

impl Probe {
    #[inline(always)]
    pub(super) fn note_round_trip(&mut self, ticks: u32) {
        let faded = if ticks < MARGIN { 0 } else { self.round_trip - self.round_trip / 16 };
        self.round_trip = ticks.max(faded);
    }

    /// Whether a round trip of this many ticks tells it nothing new.
    #[inline(always)]
    pub(super) fn expects(&self, ticks: u32) -> bool {
        let known = self.round_trip;
        ticks.max(known) < SILENCE / 2 || ticks.abs_diff(known) <= known / 8
    }

    /// The longest round trip, in nanoseconds, of which it need not hear.
    #[inline(always)]
    pub(super) fn longest_unheard(&self) -> u32 {
        if self.round_trip < SILENCE / 2 { (SILENCE / 2) << 10 } else { 0 }
    }

    /// Notes that the QP sends everything again, so that no answer to an earlier probe means anything.
    pub(super) fn forget(&mut self) {
        (self.due, self.end_psn, self.watched_psn) = (None, None, None);
    }

    /// When the next probe is due, if the last progress was at `since`.
    pub(super) fn deadline(&self, since: u32, timeout: u32) -> Option<u32> {
        let wait = || self.wait().max(SILENCE);
        let is_watching = self.watched_psn.is_some() && is_worthwhile(wait(), timeout);
        self.due.or(is_watching.then(|| since.wrapping_add(wait())))
    }

    /// Stops watching, unless a probe is due, because all that is in flight has yet to leave. Hardware will watch
    /// it from then on.
    pub(super) fn leave_to_hardware(&mut self) {
        self.watched_psn.take_if(|_| self.due.is_none());
    }

    /// Stops watching what has been acknowledged.
    pub(super) fn unwatch(&mut self, unacked_psn: Psn) {
        self.watched_psn.take_if(|psn| !unacked_psn.is_before(*psn));
    }

    pub(super) fn two_round_trips(&self) -> u32 {
        2 * self.round_trip
    }

    /// Ticks to wait for an answer before the next probe.
    fn wait(&self) -> u32 {
        (self.two_round_trips() + MARGIN).saturating_mul(1 << (2 * self.sent.min(12)))
    }
}

/// After a longer wait the ACK timeout is nearly as quick. A QP without one has asked never to be retried.
fn is_worthwhile(wait: u32, timeout: u32) -> bool {
    wait < timeout / 2
}

impl<H: Hardware> Requester<'_, H> {
    /// Handles hardware's report that the peer has been silent.
    #[cold]
    pub fn handle_silence(&mut self) {
        self.collect_answers::<true>();
        if self.state.probe.due.is_none() {
            self.schedule_probe(SILENCE);
        }
    }

    /// Has a probe go unless there is progress first. `waited` ticks of its wait have passed. Every loss calls
    /// for one, since what is sent again may be lost too, and then draws no second NAK.
    pub(super) fn schedule_probe(&mut self, waited: u32) {
        let (wait, state) = (self.state.probe.wait(), &mut *self.state);
        let is_wanted = is_worthwhile(wait.max(waited), state.timeout)
            && state.unacked_psn != state.max_sent_psn
            && !state.is_rnr_waiting;
        let now = Clock(self.hw).now();
        state.probe.due = is_wanted.then(|| now.wrapping_add(wait.saturating_sub(waited)));
        state.is_recovering |= is_wanted || state.probe.end_psn.is_some();
        if is_wanted {
            state.probe.watched_psn = Some(state.max_sent_psn);
            self.set_timer();
        }
    }

    /// Sends the probe that is due, unless all that is in flight has yet to leave.
    pub(super) fn send_probe(&mut self) {
        let (unacked_psn, transmitter) = (self.state.unacked_psn, Transmitter(self.hw));
        // After going back, the stream may be idle with nothing sent again yet.
        let departed = self.departed_psn().filter(|&psn| unacked_psn.is_before(psn));
        if let Some(packets @ 1..) =
            departed.map(|psn| psn.since(unacked_psn).min(self.in_flight()))
        {
            transmitter.stage_psn(unacked_psn.previous());
            transmitter.stage_zeros();
            let order = Order::request(Opcode::WriteOnly).ack_request(true).urgent();
            transmitter.queue(self.sq.stream.last.0, order);
            Reports(self.hw).count(Tally::TailProbes);
            self.state.probe.end_psn.get_or_insert(unacked_psn.plus(packets));
            self.state.probe.watched_psn = Some(self.state.max_sent_psn);
            self.state.probe.sent_at = Clock(self.hw).now();
        }
        self.state.probe.sent = self.state.probe.sent.saturating_add(1);
        self.schedule_probe(0);
    }

    /// Notes progress, which the QP has waited for since `since`.
    pub(super) fn note_probe_progress(&mut self, since: u32) {
        let (probe, now) = (&mut self.state.probe, Clock(self.hw).now());
        (probe.due, probe.sent) = (None, 0);
        let Some(end_psn) = probe.end_psn else { return };
        RoundTripTimer(self.hw).forget();
        let is_prompt = now.wrapping_sub(probe.sent_at) < probe.round_trip.min(SILENCE) + MARGIN;
        if !is_prompt {
            probe.note_round_trip(timers::limit(now.wrapping_sub(since).into()));
            // That may have been one pause, which the next round trip will show.
            self.state.feedback.listen();
        }
        if !self.state.unacked_psn.is_before(end_psn) {
            probe.end_psn = None;
            probe.unwatch(self.state.unacked_psn);
            if probe.watched_psn.is_some() {
                self.set_timer();
            }
        } else {
            // This may be the answer to a probe or only a late ACK, and the next probe tells which.
            self.schedule_probe(if is_prompt { MARGIN } else { 0 });
        }
    }

    /// Whether requests that went before a probe are still unacknowledged. An ACK that brings no progress then
    /// says that they were lost.
    pub(super) fn is_probing(&self) -> bool {
        self.state.probe.end_psn.is_some()
    }
}
