//! When the switch marks a packet: random early detection on a queue's length.

use fastrand::Rng;

use super::DEFAULT_BUFFER;
use crate::Error;

/// How the switch marks packets that have an ECT bit, by the bytes that wait behind each as it
/// leaves its queue. Start from `Ecn::default()` or [`Ecn::for_buffer`], and assign fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ecn {
    /// With up to this many bytes, no packet is marked: 64 KiB by default.
    pub kmin: usize,
    /// With more than this many, every packet is: 256 KiB by default.
    pub kmax: usize,
    /// In between, the probability grows in a line from 0 to this: 0.2 by default.
    pub pmax: f64,
}

impl Default for Ecn {
    fn default() -> Self {
        Self::for_buffer(DEFAULT_BUFFER)
    }
}

impl Ecn {
    /// Marks from an eighth of a buffer of this many bytes, and marks all from half of it.
    pub fn for_buffer(bytes: usize) -> Self {
        Self { kmin: bytes / 8, kmax: bytes / 2, pmax: 0.2 }
    }

    pub(crate) fn check(&self, buffer: usize) -> Result<(), Error> {
        let Self { kmin, kmax, pmax } = *self;
        if kmax > buffer {
            Err(Error::setting("ECN's Kmax", kmax, format!("at most the buffer, {buffer} bytes")))
        } else if kmin > kmax {
            Err(Error::setting("ECN's Kmin", kmin, format!("at most Kmax, {kmax} bytes")))
        } else if !(0.0..=1.0).contains(&pmax) {
            Err(Error::Probability { name: "pmax", value: pmax })
        } else {
            Ok(())
        }
    }

    pub(super) fn chooses(&self, rng: &mut Rng, queued: usize) -> bool {
        let Self { kmin, kmax, pmax } = *self;
        queued > kmax
            || queued > kmin && rng.f64() * ((kmax - kmin) as f64) < pmax * (queued - kmin) as f64
    }
}
