//! Choosing a connection's congestion control, which firmware runs.
//!
//! The driver knows no algorithm. It asks the firmware what there is, and checks a choice against
//! the answer, so it also works with an image that has others.

mod algorithm;
mod choice;

pub(crate) use self::algorithm::Selection;
pub use self::algorithm::{CongestionAlgorithm, CongestionParameter};
pub use self::choice::CongestionControl;
