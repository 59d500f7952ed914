//! What the fuzz targets share. An input is a list of steps, each of which changes something valid,
//! so that even the shortest gets past the first checks.

#[path = "../../firmware/tests/logic"]
mod logic {
    pub mod stand_in;
}

use fastrand::Rng;
use ferronic_rig::Target;
use zerocopy::FromBytes;

use self::logic::stand_in::{Options, hosts};

/// One frame, WQE or command.
#[derive(Clone, Copy, FromBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
#[repr(C)]
pub struct Step {
    /// Chooses the valid one.
    pub choice: u8,
    /// Means what the target says.
    pub extra: u8,
    /// Places in it, and the bits to flip at each.
    flips: [[u8; 2]; 5],
}

impl Step {
    /// The steps of an input.
    pub fn all(input: &[u8]) -> &[Self] {
        <[Self]>::ref_from_prefix(input).map_or(&[], |(steps, _)| steps)
    }

    /// The source of the valid one's details.
    pub fn rng(&self) -> Rng {
        Rng::with_seed(self.choice.into())
    }

    /// Flips its bits, where they fall inside `bytes`.
    pub fn damage(&self, bytes: &mut [u8]) {
        for [place, bits] in self.flips {
            if let Some(byte) = bytes.get_mut(usize::from(place)) {
                *byte ^= bits;
            }
        }
    }
}

/// The firmware with a queue pair of every kind but the Ethernet QP.
pub fn target() -> Target {
    let [host] = hosts(Options::default());
    Target::new(&host, 6)
}
