//! Finds a lost tail in a few round trips, where the ACK timeout would take half a second.
//!
//! A loss shows only when something arrives behind it. So when the peer falls silent, the QP sends a probe:
//! an empty WRITE with a PSN that has been acknowledged already. A responder executes no duplicate, but
//! answers it with an ACK of all that it has, behind its earlier responses (`duplicate_request`, C9-105).
//! If that ACK leaves out anything sent before the probe, that was lost, and the QP goes back.
//!
//! A probe is one short packet that changes nothing, so a peer that is only slow gets no data twice. Each
//! waits four times as long as the last, and neither it nor the repair that it leads to uses up a retry.

use ferronic_bindings::wire::roce::Opcode;

use super::probe_state::{MARGIN, SILENCE, is_worthwhile};
use super::state::Requester;
use crate::counters;
use crate::hal::{Clock, Hardware, Order, Reports, RoundTripTimer, Transmitter};
use crate::queues::timers;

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
            Reports(self.hw).count(counters::TAIL_PROBES);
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
