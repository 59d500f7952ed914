//! The transports: RC's requester and responder, UC, UD, and Ethernet frames.
//!
//! Each works on the hardware's current QP, takes only its own parts of that QP, and returns a
//! `Failure` where the QP must stop.

mod attributes;
pub mod cnp;
pub mod datagram;
pub mod ethernet;
pub mod requester;
pub mod responder;
pub mod unreliable;

pub use self::attributes::Attributes;
