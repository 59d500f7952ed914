//! How the host learns which congestion control the firmware has, and chooses one for a QP.
//!
//! Only the firmware knows its algorithms, so an image with one more needs no new driver.

use crate::ids::Qpn;

/// Parameters of one algorithm, at most.
pub const MAX_PARAMETERS: usize = 12;
/// Bytes in a name, at most. A shorter one is padded with zeros.
pub const NAME_BYTES: usize = 20;

descriptor! {
    /// What `DescribeCongestion` leaves in the status page. Algorithm 0 is the default.
    Description {
        /// The algorithm's name.
        name: [u8; NAME_BYTES],
        /// How many of `parameters` it has.
        count: u32,
        /// Its parameters.
        parameters: [Parameter; MAX_PARAMETERS],
    }

    /// One parameter of an algorithm.
    Parameter {
        /// Its name, which ends in its unit.
        name: [u8; NAME_BYTES],
        /// Its least value.
        least: u32,
        /// Its greatest.
        most: u32,
        /// The one that it has unless another is chosen.
        default: u32,
    }

    /// Arguments of `SetCongestion`.
    SetCongestion {
        /// The QP's number.
        qpn: Qpn,
        /// The algorithm's number.
        algorithm: u32,
        /// A value for each of its parameters, in the order of its description.
        values: [u32; MAX_PARAMETERS],
    }
}
