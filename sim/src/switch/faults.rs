//! What a bad network does to frames.

use fastrand::Rng;
use ferronic_bindings::wire::ethernet;

use super::headers;
use crate::Error;
use crate::frame::Frame;
use crate::time::{NS, Picos};

/// The probability of each fault, for each frame at each port that it goes to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The frame vanishes.
    pub loss: f64,
    /// It arrives twice.
    pub duplicate: f64,
    /// It is 0.5 to 4 µs late, so that later frames overtake it.
    pub reorder: f64,
    /// One of its bits flips. Half of the damaged IPv4 frames get a good FCS, as if a switch had
    /// done it, so that only their own checksums can tell.
    pub corrupt: f64,
}

/// What arrives of one frame.
pub struct Fate {
    pub frame: Frame,
    pub bad_fcs: bool,
    pub copies: usize,
    pub delay: Picos,
}

impl Faults {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { loss, duplicate, reorder, corrupt } = *self;
        [("loss", loss), ("duplicate", duplicate), ("reorder", reorder), ("corrupt", corrupt)]
            .into_iter()
            .find(|(_, value)| !(0.0..=1.0).contains(value))
            .map_or(Ok(()), |(name, value)| Err(Error::Probability { name, value }))
    }

    pub(super) fn apply(&self, rng: &mut Rng, frame: &Frame) -> Fate {
        let [lost, duplicated, late, damaged] =
            [self.loss, self.duplicate, self.reorder, self.corrupt].map(|p| rng.f64() < p);
        let (frame, bad_fcs) = if damaged { damage(rng, frame) } else { (frame.clone(), false) };
        Fate {
            frame,
            bad_fcs,
            copies: if lost { 0 } else { 1 + usize::from(duplicated) },
            delay: if late { rng.u64(500 * NS..=4000 * NS) } else { 0 },
        }
    }
}

/// Flips a bit, and says whether the FCS shows it.
fn damage(rng: &mut Rng, frame: &[u8]) -> (Frame, bool) {
    let hidden_from = headers::payload_at(frame, ethernet::TYPE_IPV4).filter(|_| rng.bool());
    let first = hidden_from.unwrap_or(0);
    let mut bytes = frame.to_vec();
    bytes[rng.u32(first as u32..frame.len() as u32) as usize] ^= 1 << rng.u8(..8);
    (bytes.into(), hidden_from.is_none())
}
