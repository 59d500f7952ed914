//! What an algorithm hears, and what it sets.
//!
//! Times of day and timers are in ticks of 1.024 µs, and wrap. An algorithm may take a tick for a microsecond.

use core::ops::{Range, RangeInclusive};

use super::Values;

/// The link's rate, in Mb/s.
pub const LINE_RATE: u32 = 100_000;

/// The congestion control of one QP. No value that it is given may make it panic.
pub trait Algorithm {
    /// What `--cc` calls it.
    const NAME: &str;
    const PARAMETERS: &[Parameter];
    /// Whether CNPs slow it. Only then are its packets sent with ECT(0), so that a switch may mark them.
    const OBEYS_CNPS: bool;

    /// `values` are in the order of [`Self::PARAMETERS`], and each is in its range.
    fn new(values: &Values, limits: &mut Limits) -> Self;

    /// Requests have been acknowledged, and one of them was timed. That happens once a round trip at most.
    fn handle_round_trip(&mut self, _: &RoundTrip, _: &mut Limits) {}

    fn handle_cnp(&mut self, _: &Cnp, _: &mut Limits) {}

    /// The QP has gone back for a lost packet, and has sent nothing since.
    fn handle_loss(&mut self, _: &Loss, _: &mut Limits) {}

    /// The wait in [`Limits::timer`] is over.
    fn handle_timer(&mut self, _now: u32, _: &mut Limits) {}
}

/// A number that users may choose for each connection.
pub struct Parameter {
    /// It ends in the unit.
    pub name: &'static str,
    pub range: RangeInclusive<u32>,
    pub default: u32,
}

/// What an algorithm sets. Each keeps its value until it is set again, except the timer.
pub struct Limits {
    /// Bytes of requests, and of the READ responses that they ask for, that may be unacknowledged. Each
    /// packet counts as a whole MTU, and one can always go.
    pub window: u32,
    /// Mb/s of payload, for the QP's requests and for its READ responses. [`LINE_RATE`] sets no limit.
    pub rate: u32,
    /// Starts the timer, or moves it, to run for this many ticks.
    pub timer: Option<u32>,
    /// Round trips, in nanoseconds, of which the algorithm need not hear. Each costs the hart about two
    /// microseconds, so this is what leaves a QP on a quiet network its full speed.
    pub uneventful: Range<u32>,
}

impl Limits {
    pub(super) const INITIAL: Self =
        Self { window: 1 << 20, rate: LINE_RATE, timer: None, uneventful: 0..0 };
}

/// A round trip, and what was acknowledged since the last that the algorithm heard of.
pub struct RoundTrip {
    pub now: u32,
    /// From when a request left the card until its ACK, or the start of its response, arrived.
    pub nanoseconds: u32,
    /// The QP has been sending READs, which also wait at the peer behind its earlier ones.
    pub is_reading: bool,
    /// Bytes acknowledged, with at least 512 for each packet.
    pub bytes: u32,
    /// The ticks that they took, one at least.
    pub ticks: u32,
}

/// The peer has had a packet of this QP that a switch had marked.
pub struct Cnp {
    pub now: u32,
    /// The QP has requests in flight.
    pub is_requesting: bool,
    /// It has been answering READs, which only a rate can slow.
    pub is_responding: bool,
}

/// A packet has been lost.
pub struct Loss {
    pub now: u32,
    /// Packets acknowledged since the last loss.
    pub packets: u32,
    /// The latest round trip, if the algorithm has not heard of it.
    pub nanoseconds: Option<u32>,
    /// Only the ACK timeout has shown it, so the peer has been silent for long.
    pub is_timeout: bool,
}
