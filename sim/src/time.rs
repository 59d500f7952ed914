//! Simulated time, in picoseconds since power-on.

use std::time::Duration;

/// A time, or a length of time.
pub type Picos = u64;

/// One nanosecond.
pub const NS: Picos = 1000;
/// One cycle of the datapath.
pub const CYCLE: Picos = 4 * NS;
/// One cycle of the harts, and the step by which a simulation advances.
pub const TICK: Picos = 2 * CYCLE;
/// When something is due that never will be.
pub const NEVER: Picos = Picos::MAX;
/// The clock stops after 100 days, which leaves room to add any delay without overflow.
pub const END: Picos = 100 * 24 * 3600 * 1_000_000_000 * NS;

pub fn from_duration(duration: Duration) -> Picos {
    (duration.as_nanos() * u128::from(NS)).min(END.into()) as Picos
}

pub fn to_duration(time: Picos) -> Duration {
    Duration::from_nanos(time / NS)
}
