//! What each user of a card does for itself, at the rate of messages: ringing doorbells, pushing
//! WQEs, and reading CQEs.
//!
//! Nothing here runs a command, or knows of the [control plane](crate::control), which only hands
//! out the numbers that doorbells go by.

mod cqe_reader;
mod cqe_ring;
mod doorbells;
mod push_window;

pub(crate) use self::cqe_reader::CqeReader;
pub(crate) use self::cqe_ring::{CqeRing, Entry};
pub(crate) use self::doorbells::Doorbells;
pub(crate) use self::push_window::PushWindow;
