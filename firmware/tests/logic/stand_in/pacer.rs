//! When each paced TX stream may send again. Unlike `tx_pacer.sv`, it gives no credit for lateness.

use std::collections::BTreeMap;
use std::time::Duration;

use ferronic_bindings::card::map::SLOWEST_PACE;
use ferronic_bindings::host::bar::TIME_NS;

/// A slot, and 1 for its responses.
pub type Stream = (u32, usize);

/// A pace counts 256ths of a datapath cycle, which is half a hart's.
const PACE_STEPS_A_HART_CYCLE: u64 = 512;

#[derive(Default)]
struct Paced {
    pace: u32,
    /// When the last packet left, and its size in units of 64 bytes.
    sent: Duration,
    units: u32,
}

#[derive(Default)]
pub struct Pacer {
    streams: BTreeMap<Stream, Paced>,
}

impl Pacer {
    pub fn set(&mut self, stream: Stream, pace: u32) {
        assert!(pace <= SLOWEST_PACE, "a pace of {pace:#x} is too slow");
        self.streams.entry(stream).or_default().pace = pace;
    }

    pub fn charge(&mut self, stream: Stream, bytes: u32, now: Duration) {
        if let Some(paced) = self.streams.get_mut(&stream) {
            (paced.sent, paced.units) = (now, bytes.div_ceil(64).max(1));
        }
    }

    pub fn is_due(&self, stream: Stream, now: Duration) -> bool {
        self.streams.get(&stream).is_none_or(|paced| {
            let steps = u64::from(paced.units * paced.pace);
            let wait = steps * u64::from(TIME_NS) / PACE_STEPS_A_HART_CYCLE;
            paced.sent + Duration::from_nanos(wait) <= now
        })
    }
}
