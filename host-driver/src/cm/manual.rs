//! Connections whose user moves the queue pair through its states, as under librdmacm.
//!
//! The CM knows such a queue pair only by its number, and never touches it. It waits for its user
//! wherever the next message would promise something about it:
//!
//! | Message | Promises that the queue pair | Is sent by |
//! |---|---|---|
//! | REP | can receive and send | [`ConnectRequest::accept_manually`] |
//! | RTU | can receive and send | [`ManualConnection::establish`] |
//! | DREQ, DREP | has stopped | [`ManualConnection::disconnect`], or dropping it |
//!
//! The exception is a connection that the peer has lost, which the CM ends by itself.
//!
//! Of the [`ConnectOptions`], only what the messages carry counts here. The queue pair has the card's
//! congestion control, and the RNR timer of the attributes that [`connect_qp`] is given.

use std::net::SocketAddrV4;

use ferronic_bindings::host::limits::MAX_READS;

use super::machine::{CmId, State};
use super::{ConnectRequest, ConnectionManager, Handle};
use crate::{Access, ConnectOptions, Error, QpAttributes, QpState, Qpn, QueuePair, Result};

/// One such connection, from its handshake to its end. Dropping it ends it in any stage.
pub struct ManualConnection(Handle);

/// Where a [`ManualConnection`] stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Stage {
    /// Our request or our acceptance awaits its answer.
    Connecting,
    /// The peer has accepted, and awaits [`establish`](ManualConnection::establish).
    Replied,
    /// Both queue pairs can send.
    Established,
    /// We have asked to disconnect, and the peer has not answered yet.
    Disconnecting,
    /// The peer has asked to disconnect, and awaits [`disconnect`](ManualConnection::disconnect).
    PeerDisconnecting,
    /// One side has ended it.
    Closed,
    /// We have asked to disconnect, and the peer has answered none of the tries.
    Abandoned,
    /// It was rejected, or the peer did not answer the handshake.
    Failed(Error),
}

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
    /// See [`ConnectOptions::flow_control`].
    pub flow_control: bool,
    /// See [`ConnectOptions::srq`].
    pub srq: bool,
}

impl ConnectionManager {
    /// Like [`connect`](Self::connect), for the queue pair with the number `qpn`.
    pub fn connect_manually(
        &self,
        qpn: Qpn,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<ManualConnection> {
        let id = self.shell().connect_manually(qpn, peer, options, private_data)?;
        Ok(ManualConnection(Handle { manager: self.clone(), id }))
    }
}

impl ConnectRequest {
    /// What it says of the peer's queue pair.
    pub fn peer_parameters(&self) -> PeerParameters {
        self.0.get(|cm_id| cm_id.peer_parameters)
    }

    /// The attributes that it implies for our queue pair, or `None` if the peer has withdrawn it.
    pub fn qp_attributes(&self) -> Option<QpAttributes> {
        self.0.get(qp_attributes)
    }

    /// Like [`accept`](Self::accept), for the queue pair with the number `qpn`, which must be able
    /// to send by now. The peer is told the depths of `options` as they are.
    pub fn accept_manually(
        self,
        qpn: Qpn,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<ManualConnection> {
        self.0.manager.shell().accept_manually(self.0.id, qpn, options, private_data)?;
        Ok(ManualConnection(self.0))
    }
}

impl ManualConnection {
    /// Where it stood at the last [`ConnectionManager::poll`].
    pub fn stage(&self) -> Stage {
        self.0.get(|cm_id| match &cm_id.state {
            State::ResolvingListener(_)
            | State::ReqSent
            | State::ResolvingRequester
            | State::ReqReceived
            | State::Accepted(_)
            | State::RepSent => Stage::Connecting,
            State::RepReceived => Stage::Replied,
            State::Established => Stage::Established,
            State::DreqSent => Stage::Disconnecting,
            State::DreqReceived => Stage::PeerDisconnecting,
            State::Closed(Ok(())) if cm_id.missed_drep => Stage::Abandoned,
            State::Closed(Ok(())) => Stage::Closed,
            State::Closed(Err(error)) => Stage::Failed(error.clone()),
        })
    }

    /// Whether the handshake has finished, even if the connection has closed since.
    pub fn was_established(&self) -> bool {
        self.0.get(|cm_id| cm_id.was_established)
    }

    /// What the peer has said of its queue pair. It is all zeros before that.
    pub fn peer_parameters(&self) -> PeerParameters {
        self.0.get(|cm_id| cm_id.peer_parameters)
    }

    /// As [`Connection::private_data`](crate::Connection::private_data).
    pub fn private_data(&self) -> Vec<u8> {
        self.0.get(|cm_id| cm_id.private_data.clone())
    }

    /// The attributes that the handshake has settled for our queue pair, from when the peer's are
    /// known until either side disconnects.
    pub fn qp_attributes(&self) -> Option<QpAttributes> {
        self.0.get(qp_attributes)
    }

    /// In [`Stage::Replied`], tells the peer that our queue pair is ready.
    pub fn establish(&self) -> Result<()> {
        self.0.manager.shell().call(|machine, now| machine.qp_connected(now, self.0.id, Ok(())))
    }

    /// In [`Stage::Replied`], refuses the peer's acceptance with up to 148 bytes of `private_data`.
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.0.manager.shell().call(|machine, now| machine.reject(now, self.0.id, private_data))?
    }

    /// As [`Connection::confirm`](crate::Connection::confirm).
    pub fn confirm(&self) -> Result<()> {
        self.0.manager.shell().call(|machine, _| machine.establish(self.0.id))
    }

    /// Starts to end it, or answers the peer that has.
    pub fn disconnect(&self) -> Result<()> {
        self.0.manager.shell().call(|machine, now| machine.disconnect(now, self.0.id))
    }
}

/// Takes `qp` from [`QpState::Init`] to sending, in one command. It keeps its access rights.
pub fn connect_qp(qp: &QueuePair, attributes: &QpAttributes) -> Result<()> {
    let (Some((route, peer)), Some(mtu)) = (attributes.peer, attributes.mtu) else {
        return Err(Error::Invalid("those attributes have no peer".into()));
    };
    let options = ConnectOptions {
        mtu,
        ack_timeout: attributes.ack_timeout_code,
        retry_count: attributes.retry_count,
        rnr_retry: attributes.rnr_retry,
        rnr_timer: attributes.rnr_timer,
        initiator_depth: attributes.initiator_depth,
        responder_resources: attributes.responder_resources,
        ..ConnectOptions::default()
    };
    qp.connect(&route, peer, (attributes.receive_psn, attributes.send_psn), &options)
}

/// The rights are those of Linux's `cm_init_qp_init_attr`.
fn qp_attributes(cm_id: &CmId) -> Option<QpAttributes> {
    let has_ended = matches!(cm_id.state, State::DreqSent | State::DreqReceived | State::Closed(_));
    let (remote, options) = (cm_id.remote.filter(|_| !has_ended)?, cm_id.options);
    let reads = Access::REMOTE_READ | Access::REMOTE_ATOMIC;
    let reads = if options.responder_resources == 0 { Access::NONE } else { reads };
    Some(QpAttributes {
        state: QpState::ReadyToSend,
        access: Access::REMOTE_WRITE | reads,
        qkey: 0,
        mtu: Some(options.mtu),
        peer: Some((cm_id.route, remote.qpn)),
        receive_psn: cm_id.psn,
        send_psn: remote.psn,
        rnr_timer: options.rnr_timer,
        responder_resources: options.responder_resources.min(MAX_READS as u8),
        initiator_depth: options.initiator_depth.min(MAX_READS as u8),
        ack_timeout_code: options.ack_timeout,
        retry_count: options.retry_count,
        rnr_retry: options.rnr_retry,
    })
}
