//! Tells a QP's congestion control what happens, and carries out the limits that it sets.

use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::Psn;

use super::state::{Requester, RequesterState};
use super::window::Window;
use crate::congestion::{Cnp, Control, LINE_RATE, Limits, Loss, RoundTrip};
use crate::hal::{Clock, Events, Hardware, Reports, RoundTripTimer, Transmitter};
use crate::queues::timers::{self, Timer};

/// What a packet counts for at least, since a short one takes a place in the peer's RX queue too.
const LEAST_PACKET_BYTES: u32 = 512;
/// A hart that has other events waiting passes over this many of a QP's round trips in a row.
const MOST_SKIPPED: u8 = 7;

/// A QP's algorithm, and what has been done about its limits.
pub struct Feedback {
    control: Control,
    limits: Limits,
    /// The rate that hardware has.
    paced: u32,
    /// The round trips that nobody needs to hear of, in hart cycles: the first, and how many from there.
    uneventful: (u32, u32),
    skipped: u8,
    /// The time, the first unacknowledged PSN and the first incomplete WQE when the algorithm last heard of one.
    heard: (u32, Psn, u32),
}

impl Feedback {
    #[inline(always)]
    pub fn new((control, limits): (Control, Limits)) -> Self {
        let heard = (0, Psn::new(0), 0);
        Self { control, limits, paced: LINE_RATE, uneventful: (0, 0), skipped: 0, heard }
    }

    pub fn obeys_cnps(&self) -> bool {
        self.control.obeys_cnps()
    }

    /// Notes where the QP starts to send, and returns its first window.
    #[inline(always)]
    pub(super) fn start(&mut self, psn: Psn, index: u32, mtu_log: u8) -> Window {
        self.heard = (0, psn, index);
        Window::new(self.limits.window, mtu_log)
    }

    /// Has every round trip looked at, until the next that the algorithm hears of.
    pub(super) fn listen(&mut self) {
        self.uneventful = (0, 0);
    }
}

impl RequesterState {
    /// Takes up a change of the window.
    #[inline(always)]
    pub(super) fn note_window(&mut self) {
        self.ack_interval = if self.has_local_work { 0 } else { self.window.ack_interval };
    }
}

impl<H: Hardware> Requester<'_, H> {
    /// Whether hardware has timed a round trip that is worth a look.
    #[inline(always)]
    pub fn has_round_trip(&self) -> bool {
        let (cycles, (first, count)) =
            (RoundTripTimer(self.hw).cycles(), self.state.feedback.uneventful);
        cycles.wrapping_sub(first) >= count && cycles != 0
    }

    /// Passes over that round trip, and returns true, if the hart has more urgent work. It is then the hart
    /// that limits the QP, and not the path.
    #[inline(always)]
    pub fn try_skip_round_trip(&mut self) -> bool {
        let is_held_back = self.has_work() && !self.hart.scheduler.has_line();
        let feedback = &mut self.state.feedback;
        let skips =
            !is_held_back && feedback.skipped < MOST_SKIPPED && Events(self.hw).has_backlog();
        if skips {
            feedback.skipped += 1;
            RoundTripTimer(self.hw).forget();
        }
        skips
    }

    /// Takes that round trip. What has been acknowledged must have been completed.
    #[inline(always)]
    pub fn handle_round_trip(&mut self) {
        let (timer, now) = (RoundTripTimer(self.hw), Clock(self.hw).now());
        let nanoseconds = timers::nanoseconds_from_cycles(timer.cycles());
        timer.forget();
        if !self.state.probe.note_round_trip(now, nanoseconds) {
            return;
        }
        let sample = self.sample(now, nanoseconds);
        let feedback = &mut self.state.feedback;
        (feedback.heard, feedback.skipped) = ((now, self.state.unacked_psn, self.sq.completed), 0);
        feedback.control.handle_round_trip(&sample, &mut feedback.limits);
        let (wanted, longest) = (&feedback.limits.uneventful, self.state.probe.longest_unheard());
        if wanted.start < wanted.end {
            let end = wanted.end.saturating_add(sample.own_nanoseconds).min(longest);
            let [first, end] = [wanted.start, end].map(timers::cycles_from_nanoseconds);
            feedback.uneventful = (first, end.saturating_sub(first));
        }
        self.obey_limits();
    }

    /// The same, as a function that the general copies share.
    #[inline(never)]
    pub(super) fn handle_round_trip_slowly(&mut self) {
        self.handle_round_trip();
    }

    #[inline(always)]
    fn sample(&self, now: u32, nanoseconds: u32) -> RoundTrip {
        let (state, (then, psn, index)) = (&*self.state, self.state.feedback.heard);
        let (packets, messages) =
            (state.unacked_psn.since(psn), self.sq.completed.wrapping_sub(index));
        // Every packet but a message's last is full, and the newest message stands for the others.
        let newest = state.records.get(self.sq.completed.wrapping_sub(1));
        let last_bytes = (newest.length.wrapping_sub(1) & (self.qp.mtu - 1)) + 1;
        let full_bytes = self.qp.bytes(packets.saturating_sub(messages).min(1 << 18));
        let bytes = full_bytes + messages.min(1 << 18) * last_bytes.max(LEAST_PACKET_BYTES);
        let is_reading = !state.reads.is_empty() || newest.kind().is_read();
        RoundTrip {
            now,
            nanoseconds,
            own_nanoseconds: if is_reading {
                timers::nanoseconds_on_link(self.qp.bytes(self.in_flight()))
            } else {
                0
            },
            bytes,
            ticks: now.wrapping_sub(then).max(1),
        }
    }

    /// Handles a CNP from the QP's peer.
    pub fn handle_cnp(&mut self, is_responding: bool) {
        Reports(self.hw).count(Tally::CnpsReceived);
        let (cnp, feedback) =
            (Cnp { now: Clock(self.hw).now(), is_responding }, &mut self.state.feedback);
        feedback.control.handle_cnp(&cnp, &mut feedback.limits);
        self.obey_new_limits();
    }

    pub(super) fn report_loss(&mut self, is_timeout: bool) {
        let (loss, feedback) =
            (Loss { now: Clock(self.hw).now(), is_timeout }, &mut self.state.feedback);
        feedback.control.handle_loss(&loss, &mut feedback.limits);
        self.obey_new_limits();
    }

    /// Handles [`Timer::Congestion`]. The caller then sends what it can.
    pub fn handle_congestion_timer(&mut self) {
        let feedback = &mut self.state.feedback;
        feedback.control.handle_timer(Clock(self.hw).now(), &mut feedback.limits);
        self.obey_new_limits();
    }

    #[inline(never)]
    pub(super) fn obey_new_limits(&mut self) {
        self.state.feedback.listen();
        self.obey_limits();
    }

    #[inline(always)]
    fn obey_limits(&mut self) {
        let state = &mut *self.state;
        let limits = &state.feedback.limits;
        if limits.uneventful.is_empty() {
            state.feedback.uneventful = (0, 0);
        }
        // After a timeout the peer may only be busy, and a window of duplicates would make it busier.
        let bytes = if state.retries.has_timed_out { 0 } else { limits.window };
        state.window = Window::new(bytes, self.qp.mtu_log);
        if limits.rate != state.feedback.paced || limits.timer.is_some() {
            self.set_pace_and_timer();
        }
        self.state.note_window();
    }

    #[cold]
    #[inline(never)]
    fn set_pace_and_timer(&mut self) {
        let feedback = &mut self.state.feedback;
        if core::mem::replace(&mut feedback.paced, feedback.limits.rate) != feedback.paced {
            Transmitter(self.hw).set_rate((feedback.paced < LINE_RATE).then_some(feedback.paced));
        }
        if let Some(ticks) = feedback.limits.timer.take() {
            let ticks = timers::limit(ticks.into());
            self.hart.alarms.set_after(self.hw, Timer::Congestion(self.qp.slot), ticks);
        }
    }

    /// Lets what the QP has queued leave at once, and leaves the slot's next QP no pace.
    pub(super) fn stop_pacing(&mut self) {
        if core::mem::replace(&mut self.state.feedback.paced, LINE_RATE) != LINE_RATE {
            Transmitter(self.hw).set_rate(None);
        }
        self.hart.alarms.cancel(self.hw, Timer::Congestion(self.qp.slot));
    }
}
