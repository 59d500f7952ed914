//! No congestion control: line rate within a fixed window, for a lossless fabric or for comparison.

use super::{Algorithm, Limits, Parameter, Values};

pub struct Fixed;

impl Algorithm for Fixed {
    const NAME: &str = "none";
    /// The default is what a card's receive buffer holds.
    const PARAMETERS: &[Parameter] =
        &[Parameter { name: "window_kib", range: 1..=65_536, default: 1024 }];
    const OBEYS_CNPS: bool = false;

    fn new(&[window_kib, ..]: &Values, limits: &mut Limits) -> Self {
        (limits.window, limits.uneventful) = (window_kib << 10, 0..u32::MAX);
        Self
    }
}
