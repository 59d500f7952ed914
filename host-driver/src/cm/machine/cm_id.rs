//! Our end of one connection, which Linux calls a CM ID.

use std::net::SocketAddrV4;

use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::cm::Ids;
use ferronic_bindings::wire::mad::Mad;

use super::action::CommId;
use super::remotes::Remote;
use crate::cm::manual::PeerParameters;
use crate::cm::status::ConnectionState;
use crate::{ConnectOptions, Error, Result, Route};

pub struct CmId {
    pub id: CommId,
    pub state: State,
    pub local: SocketAddrV4,
    pub peer: SocketAddrV4,
    /// Its MAC address is filled in when the state leaves `Resolving…`.
    pub route: Route,
    /// The REQ's, which the rest of the handshake repeats, and later the DREQ's.
    pub transaction: u64,
    /// The first PSN that we accept.
    pub psn: Psn,
    /// Known once the peer's REQ or REP has come.
    pub remote: Option<Remote>,
    /// Our QP, from `connect` or `accept` until it is flushed.
    pub qpn: Option<Qpn>,
    /// Ours, or before `accept` what the peer's request implies.
    pub options: ConnectOptions,
    pub private_data: Vec<u8>,
    pub peer_parameters: PeerParameters,
    /// Whether its user connects and stops the QP, and so decides when the RTU and the DREP leave.
    pub is_manual: bool,
    pub was_established: bool,
    /// Whether it has closed because our DREQ went unanswered.
    pub missed_drep: bool,
    /// Whether its user refers to it. If not, it is forgotten when it closes.
    pub held: bool,
}

/// The active side goes through the first three, and the passive side through the next four.
pub enum State {
    /// This REQ waits for ARP.
    ResolvingListener(Box<Mad>),
    ReqSent,
    /// The RTU waits for the QP to reach RTS.
    RepReceived,
    /// The request waits for ARP before its listener sees it.
    ResolvingRequester,
    ReqReceived,
    /// This REP waits for the QP to reach RTS.
    Accepted(Box<Mad>),
    RepSent,
    Established,
    DreqSent,
    /// The DREP waits for the user to stop the QP. Only a manual connection comes here.
    DreqReceived,
    Closed(Result<()>),
}

impl State {
    pub fn is_resolving(&self) -> bool {
        matches!(self, Self::ResolvingListener(_) | Self::ResolvingRequester)
    }
}

impl CmId {
    /// The IDs of a message that we send.
    pub fn ids(&self) -> Ids {
        Ids::new(self.id, self.remote.map_or(0, |remote| remote.id))
    }

    pub fn public_state(&self) -> ConnectionState {
        match &self.state {
            State::ResolvingListener(_)
            | State::ReqSent
            | State::RepReceived
            | State::ResolvingRequester
            | State::ReqReceived
            | State::Accepted(_)
            | State::RepSent => ConnectionState::Connecting,
            State::Established => ConnectionState::Established,
            State::DreqSent | State::DreqReceived => ConnectionState::Disconnecting,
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
