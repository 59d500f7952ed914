//! What the state machine asks of its caller, and how a request that it asked for can end.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::mad::Mad;

use crate::{ConnectOptions, Error, Route};

/// A local communication ID: the number by which a peer's messages name one of our connections.
pub type CommId = u32;

/// Actions must be carried out in order. For instance, a `Cancel` comes before the REJ that a
/// repeat of the cancelled message must not follow.
pub enum Action {
    /// Send a MAD once.
    Send { route: Route, mad: Mad },
    /// Repeat a MAD until it is answered. Unless it is cancelled, call `request_ended`.
    Request(Request),
    /// Stop repeating the request of this ID, and do not report its end.
    Cancel(CommId),
    /// Look up the way to a peer, and call `resolved`.
    Resolve(Ipv4Addr),
    /// Look up the way to a peer again, and call `rechecked`. If the neighbour table still gives
    /// the `doubted` MAC address, ask the network.
    Recheck { peer: Ipv4Addr, doubted: Option<[u8; 6]> },
    /// Take the QP of this ID to RTS, and call `qp_connected`.
    ConnectQp(CommId, QpSettings),
    /// Take the QP of this ID to the error state. The machine has no further use for it.
    FlushQp(CommId),
    /// The handshake has finished. This comes at most once for each ID.
    Established(CommId),
    /// The connection is over. This comes exactly once for each ID.
    Ended(CommId),
}

/// A REQ, REP or DREQ, which is repeated until its answer comes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Our communication ID, which the answer names. An ID has at most one request at a time.
    pub id: u32,
    /// Where it goes.
    pub route: Route,
    /// The message.
    pub mad: Mad,
    /// The kind of answer.
    pub awaits: Awaits,
    /// How long each try waits.
    pub timeout: Duration,
    /// How many tries may follow the first.
    pub retries: u8,
}

/// How a [`Request`] has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// Its answer has been reported.
    Answered,
    /// None of its tries was answered.
    TimedOut,
    /// It never left, since no receive slot came free for its answer.
    NoSlot,
    /// It could not be sent.
    Failed(Error),
}

/// What the handshake has settled for a QP.
#[derive(Clone, Copy, Debug)]
pub struct QpSettings {
    pub route: Route,
    pub peer_qpn: Qpn,
    pub receive_psn: Psn,
    pub send_psn: Psn,
    pub options: ConnectOptions,
}
