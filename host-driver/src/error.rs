//! Everything that can go wrong, each with its cause and, where there is one, its remedy.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use crate::net::MacAddress;
use crate::{Completion, Qpn, Refusal, Reject};

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a driver call failed. It can be cloned, since one failure often ends many operations.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Os {
        /// What was tried, as in "open /dev/vfio/vfio".
        action: String,
        /// What the system said.
        cause: Arc<io::Error>,
    },

    /// The device cannot be used as it is.
    #[error("{device}: {problem}")]
    #[non_exhaustive]
    Unusable {
        /// The device's name.
        device: String,
        /// What is wrong, and what to do about it.
        problem: String,
    },

    /// The card has vanished, or its simulator has died.
    #[error("{device} is gone: {reason}")]
    #[non_exhaustive]
    Gone {
        /// The device's name.
        device: String,
        /// How that showed.
        reason: String,
    },

    /// Something did not happen in time, by the device's clock.
    #[error("timed out after {after:?} waiting for {what}")]
    #[non_exhaustive]
    Timeout {
        /// What was awaited.
        what: String,
        /// How long.
        after: Duration,
    },

    /// An argument makes no sense. Nothing was done.
    #[error("{0}")]
    Invalid(String),

    /// The firmware has stopped. Opening the card again restarts it.
    #[error("the firmware of {device} crashed on hart {hart}: {cause}; its log may say more")]
    #[non_exhaustive]
    Crashed {
        /// The device's name.
        device: String,
        /// The first hart that stopped.
        hart: u32,
        /// The panic's file and line, or the trap's program counter.
        cause: String,
    },

    /// The firmware refused a command.
    #[error("the card refused {command}: {}", refusal.description())]
    #[non_exhaustive]
    Refused {
        /// The command's name.
        command: &'static str,
        /// Why.
        refusal: Refusal,
    },

    /// A fixed limit of the card or of a protocol would be passed. Nothing was done.
    #[error("too many {what}: the limit is {limit}")]
    #[non_exhaustive]
    Limit {
        /// What is limited.
        what: &'static str,
        /// The most that is allowed.
        limit: u32,
    },

    /// A work queue has no room. Nothing was posted.
    #[error("the {queue} queue of QP {qpn} holds only {depth} requests; poll completions first")]
    #[non_exhaustive]
    QueueFull {
        /// "send" or "receive".
        queue: &'static str,
        /// Its queue pair.
        qpn: Qpn,
        /// How many requests it holds.
        depth: usize,
    },

    /// A completion queue overflowed, and completions were lost.
    #[error("a completion queue of {entries} entries overflowed; make it as large as its queues")]
    #[non_exhaustive]
    CqOverflow {
        /// How many completions it holds.
        entries: usize,
    },

    /// A work request failed.
    #[error("{0}")]
    Completion(Completion),

    /// Another station has the address that the card was to take, or is just taking it.
    #[error("{ip} is already in use by {}; stop that host, or choose another address", MacAddress(*mac))]
    #[non_exhaustive]
    AddressInUse {
        /// The address.
        ip: Ipv4Addr,
        /// That station's MAC address.
        mac: [u8; 6],
    },

    /// Nobody answered ARP for this address.
    #[error("{0} does not answer ARP; check the address, and that it is up and on this network")]
    NoNeighbour(Ipv4Addr),

    /// Nobody answered ARP for the gateway, which a peer is behind.
    #[error(
        "the gateway {gateway} does not answer ARP, so {peer} is out of reach; check its address and the VLAN"
    )]
    #[non_exhaustive]
    NoGateway {
        /// The gateway's address.
        gateway: Ipv4Addr,
        /// The peer's.
        peer: Ipv4Addr,
    },

    /// The peer refused a connection.
    #[error("{peer} rejected the connection with {reject}")]
    #[non_exhaustive]
    Rejected {
        /// The peer.
        peer: SocketAddrV4,
        /// Its reason and private data.
        reject: Reject,
    },

    /// A connection's handshake failed without a reject.
    #[error("cannot connect with {peer}: {problem}")]
    #[non_exhaustive]
    Handshake {
        /// The peer.
        peer: SocketAddrV4,
        /// What went wrong.
        problem: String,
    },

    /// The peer ended a connection that was still in use.
    #[error("{0} disconnected")]
    Disconnected(SocketAddrV4),

    /// The peer broke the protocol above the transport.
    #[error("{peer} {problem}")]
    #[non_exhaustive]
    Protocol {
        /// The peer.
        peer: SocketAddrV4,
        /// What it did.
        problem: String,
    },

    /// A session cannot go on with its export, or not safely: another writer has had it, or it is
    /// no longer the same disk. Writes that had not been flushed may be lost.
    #[error("{name:?} {problem}")]
    #[non_exhaustive]
    Stale {
        /// The export's name.
        name: String,
        /// What has happened to it.
        problem: String,
    },

    /// An RTRS request failed.
    #[error("{0}")]
    Request(Arc<crate::rtrs::RequestError>),

    /// An RTRS path could not be set up, or has ended.
    #[error("{0}")]
    Path(Arc<crate::rtrs::PathError>),
}

impl Error {
    pub(crate) fn protocol(peer: SocketAddrV4, problem: &str) -> Self {
        Self::Protocol { peer, problem: problem.into() }
    }

    /// An [`Error::Os`].
    pub fn os(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Os { action: action.into(), cause: Arc::new(cause.into()) }
    }

    /// An [`Error::Unusable`].
    pub fn unusable(device: impl Into<String>, problem: impl ToString) -> Self {
        Self::Unusable { device: device.into(), problem: problem.to_string() }
    }

    /// An [`Error::Timeout`].
    pub fn timeout(what: impl Into<String>, after: Duration) -> Self {
        Self::Timeout { what: what.into(), after }
    }

    pub(crate) fn limit(what: &'static str, limit: u32) -> Self {
        Self::Limit { what, limit }
    }

    /// An [`Error::Gone`].
    pub fn gone(device: impl Into<String>, reason: impl ToString) -> Self {
        Self::Gone { device: device.into(), reason: reason.to_string() }
    }
}
