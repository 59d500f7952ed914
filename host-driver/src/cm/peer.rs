//! What the CM's messages tell of a peer.

use crate::Qpn;

/// What a peer's request or acceptance says of its queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerParameters {
    /// Its number.
    pub qpn: Qpn,
    /// The READs and atomics that it serves at once.
    pub responder_resources: u8,
    /// Those that it wants to have in flight.
    pub initiator_depth: u8,
    /// Retries of both sides after a timeout. An acceptance has none, and gives 0.
    pub retry_count: u8,
    /// *Our* retries when it has no receive posted.
    pub rnr_retry: u8,
    /// See [`ConnectOptions::flow_control`](crate::ConnectOptions::flow_control).
    pub flow_control: bool,
    /// See [`ConnectOptions::srq`](crate::ConnectOptions::srq).
    pub srq: bool,
}
