//! Round trips and silence, by the rules of `response_timer.sv`.
//!
//! A test makes a round trip by letting time pass before it answers, and a silence by not answering.

use std::collections::BTreeMap;
use std::time::Duration;

use ferronic_bindings::card::map::SILENCE_CYCLES;
use ferronic_bindings::card::words::NotificationFlags;
use ferronic_bindings::host::bar::TIME_NS;
use ferronic_bindings::ids::Psn;

use super::events::Events;

const SILENCE: Duration = Duration::from_nanos((SILENCE_CYCLES * TIME_NS) as u64);
/// A response that is this far beyond the timed PSN gives no sample.
const FAR: i32 = 256;

/// A request packet of a reliable connection that has left.
pub struct SentRequest {
    pub slot: u32,
    pub psn: Psn,
    /// For a READ, that of its response's last packet.
    pub last_psn: Psn,
    pub ack_request: bool,
    pub is_repeat: bool,
}

#[derive(Default)]
struct Entry {
    timed: Option<(Psn, Duration)>,
    next_psn: Option<Psn>,
    awaited: Option<Psn>,
    deadline: Option<Duration>,
    round_trip: u32,
}

#[derive(Default)]
pub struct ResponseTimer {
    /// By slot.
    entries: BTreeMap<u32, Entry>,
}

/// How far `psn` is beyond `other`.
fn beyond(psn: Psn, other: Psn) -> i32 {
    psn.to_register().wrapping_sub(other.to_register()) as i32 >> 8
}

impl ResponseTimer {
    pub fn request_left(&mut self, request: SentRequest, now: Duration) {
        let entry = self.entries.entry(request.slot).or_default();
        let follows = entry.next_psn.replace(request.last_psn.plus(1)) == Some(request.psn);
        entry.timed.take_if(|_| request.is_repeat || !follows);
        if request.ack_request {
            entry.awaited = Some(request.last_psn);
            entry.timed = entry.timed.or((!request.is_repeat).then_some((request.psn, now)));
        }
        entry.deadline = entry.awaited.map(|_| now + SILENCE);
    }

    pub fn response_arrived(&mut self, slot: u32, psn: Psn, now: Duration) {
        let entry = self.entries.entry(slot).or_default();
        if let Some((timed, started)) = entry.timed.take_if(|(timed, _)| beyond(psn, *timed) >= 0)
            && beyond(psn, timed) < FAR
        {
            entry.round_trip = (((now - started).as_nanos() / u128::from(TIME_NS)) as u32).max(1);
        }
        entry.awaited.take_if(|awaited| beyond(psn, *awaited) >= 0);
        entry.deadline = entry.awaited.map(|_| now + SILENCE);
    }

    /// The `round_trip` register of this QP.
    pub fn round_trip(&mut self, slot: u32) -> &mut u32 {
        &mut self.entries.entry(slot).or_default().round_trip
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.entries.values().filter_map(|entry| entry.deadline).min()
    }

    pub fn report_silences(&mut self, events: &mut Events, now: Duration) {
        for (&slot, entry) in &mut self.entries {
            if entry.deadline.take_if(|deadline| *deadline <= now).is_some() {
                events.notify(slot, NotificationFlags::SILENCE);
            }
        }
    }
}
