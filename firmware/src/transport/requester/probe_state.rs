//! When a QP is to probe next, and what its probes have put in doubt. `probe` sends them.

use ferronic_bindings::card::map::{SILENCE_CYCLES, TICK_LOG};
use ferronic_bindings::ids::Psn;

/// Ticks of silence after which hardware reports it.
pub(super) const SILENCE: u32 = SILENCE_CYCLES >> TICK_LOG;
/// Ticks that a wait has beyond two round trips. A peer that answers within them is prompt.
pub(super) const MARGIN: u32 = 14;

#[derive(Default)]
pub struct Probe {
    /// When the next one is to go.
    pub(super) due: Option<u32>,
    /// Hardware may not notice a silence about requests before this PSN, so firmware watches them. A probe, or a
    /// stale response, looks to hardware like the last thing that the QP waits for.
    pub(super) watched_psn: Option<Psn>,
    /// How many have gone since the QP last had all that it probed for acknowledged, or made other progress.
    pub(super) sent: u8,
    pub(super) sent_at: u32,
    /// The PSN after the requests that went before the first of them, while they are in doubt.
    pub(super) end_psn: Option<Psn>,
    /// The longest recent round trip, in ticks. It fades slowly, since a slow peer's vary a lot.
    pub(super) round_trip: u32,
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
    pub(super) fn wait(&self) -> u32 {
        (self.two_round_trips() + MARGIN).saturating_mul(1 << (2 * self.sent.min(12)))
    }
}

/// After a longer wait the ACK timeout is nearly as quick. A QP without one has asked never to be retried.
pub(super) fn is_worthwhile(wait: u32, timeout: u32) -> bool {
    wait < timeout / 2
}
