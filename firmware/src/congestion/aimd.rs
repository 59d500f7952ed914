//! The manual's worked example: additive increase and multiplicative decrease, as in TCP Reno.

use super::{Algorithm, Cnp, Limits, Loss, Parameter, RoundTrip, Values};

const SMALLEST: u32 = 4 << 10;
const LARGEST: u32 = 1 << 20;

pub struct Aimd {
    step: u32,
    /// One overflow brings many signals, and only the first of each round trip counts.
    has_shrunk: bool,
}

impl Algorithm for Aimd {
    const NAME: &str = "aimd";
    const PARAMETERS: &[Parameter] = &[Parameter { name: "step_kib", range: 1..=64, default: 4 }];
    const OBEYS_CNPS: bool = true;

    fn new(&[step_kib, ..]: &Values, limits: &mut Limits) -> Self {
        limits.window = 64 << 10;
        Self { step: step_kib << 10, has_shrunk: false }
    }

    fn handle_round_trip(&mut self, _: &RoundTrip, limits: &mut Limits) {
        self.has_shrunk = false;
        limits.window = (limits.window + self.step).min(LARGEST);
    }

    fn handle_cnp(&mut self, cnp: &Cnp, limits: &mut Limits) {
        self.shrink(limits);
        if cnp.is_responding {
            // No window governs READ responses, so they slow down for a while.
            (limits.rate, limits.timer) = (limits.rate / 2, Some(50));
        }
    }

    fn handle_loss(&mut self, _: &Loss, limits: &mut Limits) {
        self.shrink(limits);
    }

    fn handle_timer(&mut self, _: u32, limits: &mut Limits) {
        limits.rate = super::LINE_RATE;
    }
}

impl Aimd {
    fn shrink(&mut self, limits: &mut Limits) {
        if !core::mem::replace(&mut self.has_shrunk, true) {
            limits.window = (limits.window / 2).max(SMALLEST);
        }
    }
}
