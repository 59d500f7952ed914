//! What the connection manager knows of one connection.

use std::net::{Ipv4Addr, SocketAddrV4};

use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::cm::Ids;
use ferronic_bindings::wire::mad::Mad;

use super::ConnectionState;
use super::follow::Unanswered;
use crate::{ConnectOptions, Error, MadId, QueuePair, Result, Route};

/// Our communication ID.
pub(super) type LinkId = u32;

pub(super) struct Link {
    pub id: LinkId,
    pub state: State,
    pub local: SocketAddrV4,
    pub peer: SocketAddrV4,
    /// Its MAC address is filled in when the state leaves `Finding…`.
    pub route: Route,
    /// The REQ's, which the rest of the handshake repeats.
    pub transaction: u64,
    /// The first PSN that we accept.
    pub psn: Psn,
    /// The message of the send that its state holds.
    pub unanswered: Option<Box<Unanswered>>,
    /// Known once the peer's REQ or REP has come.
    pub remote: Option<Remote>,
    /// Held from `connect` or `accept` until the link closes.
    pub qp: Option<QueuePair>,
    /// Ours, or before `accept` what the peer's request implies.
    pub options: ConnectOptions,
    pub private_data: Vec<u8>,
    pub was_established: bool,
    /// Whether a handle refers to it. Without one, it is forgotten when it closes.
    pub held: bool,
}

/// The peer's end of a link.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub ip: Ipv4Addr,
    pub guid: u64,
    pub id: u32,
    pub qpn: Qpn,
    /// The first PSN that it accepts.
    pub psn: Psn,
}

/// A state that waits for an answer holds the send that firmware repeats meanwhile.
pub(super) enum State {
    /// Active: the REQ waits for ARP.
    FindingListener(Box<Mad>),
    RequestSent(MadId),
    /// Passive: the request waits for ARP before its listener sees it.
    FindingRequester,
    RequestReceived,
    ReplySent(MadId),
    Established,
    DisconnectSent(MadId),
    Closed(Result<()>),
}

impl State {
    pub fn send(&self) -> Option<MadId> {
        match self {
            Self::RequestSent(send) | Self::ReplySent(send) | Self::DisconnectSent(send) => {
                Some(*send)
            }
            Self::FindingListener(_)
            | Self::FindingRequester
            | Self::RequestReceived
            | Self::Established
            | Self::Closed(_) => None,
        }
    }
}

impl Remote {
    /// What a repeated REQ has in common with the first.
    pub fn request_key(&self) -> (Ipv4Addr, u64, u32) {
        (self.ip, self.guid, self.id)
    }

    /// What a new connection has in common with a stale one.
    pub fn qp_key(&self) -> (Ipv4Addr, u64, Qpn) {
        (self.ip, self.guid, self.qpn)
    }
}

impl Link {
    /// The IDs of a message that we send.
    pub fn ids(&self) -> Ids {
        Ids::new(self.id, self.remote.map_or(0, |remote| remote.id))
    }

    pub fn public_state(&self) -> ConnectionState {
        match &self.state {
            State::FindingListener(_)
            | State::RequestSent(_)
            | State::FindingRequester
            | State::RequestReceived
            | State::ReplySent(_) => ConnectionState::Connecting,
            State::Established => ConnectionState::Established,
            State::DisconnectSent(_) => ConnectionState::Disconnecting,
            State::Closed(Ok(())) => ConnectionState::Closed,
            State::Closed(Err(error)) => ConnectionState::Failed(error.clone()),
        }
    }

    pub fn established(&self) -> Result<bool> {
        match &self.state {
            _ if self.was_established => Ok(true),
            State::Closed(Err(error)) => Err(error.clone()),
            State::Closed(Ok(())) => Err(self.failure("it was ended during its handshake")),
            _ => Ok(false),
        }
    }

    pub fn failure(&self, problem: impl Into<String>) -> Error {
        Error::Handshake { peer: self.peer, problem: problem.into() }
    }
}
