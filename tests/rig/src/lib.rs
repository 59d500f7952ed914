//! What tests use to give a card faults: a raw [`Host`], a scripted peer ([`Script`]), a model of
//! mixed [`traffic`] and a [`Target`] for [`mutation`]. The tests themselves are in `tests/system`
//! and in the firmware's crate, and `docs/testing.md` is the overview.

mod cq;
mod host;
mod machine;
mod memory;
pub mod mutation;
mod packet;
mod peer;
mod qp;
mod seeds;
mod srq;
mod target;
pub mod traffic;
pub mod work;

pub use host::{ALL_RIGHTS, Event, FOREIGN_PD, Host, PD, REMOTE_RIGHTS, Region};
pub use machine::Machine;
pub use memory::{GUARD, Grant, Memory};
pub use packet::{Brief, Packet, briefs, payloads};
pub use peer::{PEER_IP, PEER_MAC, Script, arrivals, frame_from, frame_to, peer_route};
pub use qp::{CQ_VECTOR, FIRST_PSN, MTU, QKEY, Qp, Shape, attributes, is_receive, route};
pub use seeds::for_seeds;
pub use srq::Srq;
pub use target::Target;

/// The same bytes for the same seed.
pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
