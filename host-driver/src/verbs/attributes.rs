//! A queue pair's attributes, and the changes to them that go with each transition.

use ferronic_bindings::host::command::{Access, ModifyQp, QpState};
use ferronic_bindings::ids::{Psn, Qpn};
use zerocopy::FromZeros;

use super::{ConnectOptions, Mtu};
use crate::{Error, Result, Route};

/// What the transitions of a queue pair have set so far. What none has set is zero or `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpAttributes {
    /// The last state that was asked for. The card may have failed the queue pair since, which
    /// [`query`](super::QueuePair::query) shows.
    pub state: QpState,
    /// The remote operations that it serves.
    pub access: Access,
    /// The Q_Key that a datagram queue pair accepts.
    pub qkey: u32,
    /// The path MTU.
    pub mtu: Option<Mtu>,
    /// The way to a connected queue pair's peer, and the peer's number.
    pub peer: Option<(Route, Qpn)>,
    /// The first PSN that it accepted.
    pub receive_psn: Psn,
    /// The first PSN that it sent.
    pub send_psn: Psn,
    /// The timer code of its RNR NAKs.
    pub rnr_timer: u8,
    /// READs and atomics that the peer may have in flight.
    pub responder_resources: u8,
    /// READs and atomics that it may have in flight.
    pub initiator_depth: u8,
    /// The code of its ACK timeout.
    pub ack_timeout_code: u8,
    /// Retries after a timeout or a lost packet.
    pub retry_count: u8,
    /// Retries after an RNR NAK.
    pub rnr_retry: u8,
}

/// A transition for [`QueuePair::modify`](super::QueuePair::modify), with the attributes that it
/// sets. The others keep their values.
///
/// | Transition | Takes |
/// |---|---|
/// | to `Init` | `access`, `qkey` |
/// | to `ReadyToReceive` | `peer`, which RC and UC need; `mtu`, `responder_resources`, `rnr_timer` |
/// | from there to `ReadyToSend` | `send_psn`, `initiator_depth`, `ack_timeout_code`, `retry_count`, `rnr_retry` |
/// | to `ReadyToSend`, also from itself | `access`, `rnr_timer` |
///
/// ```
/// use ferronic::{Access, QpChange, QpState, QueuePair, Result};
///
/// /// Refuses the peer's WRITEs and atomics from now on.
/// fn make_read_only(qp: &QueuePair) -> Result<()> {
///     qp.modify(&QpChange::to(QpState::ReadyToSend).access(Access::REMOTE_READ))
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a change does nothing until it is given to `modify`"]
pub struct QpChange {
    pub(super) state: QpState,
    access: Option<Access>,
    qkey: Option<u32>,
    mtu: Option<Mtu>,
    pub(super) peer: Option<(Route, Qpn, Psn)>,
    send_psn: Option<Psn>,
    rnr_timer: Option<u8>,
    responder_resources: Option<u8>,
    initiator_depth: Option<u8>,
    ack_timeout_code: Option<u8>,
    retry_count: Option<u8>,
    rnr_retry: Option<u8>,
}

impl QpChange {
    /// The transition to `state`, which sets nothing yet.
    pub fn to(state: QpState) -> Self {
        Self {
            state,
            access: None,
            qkey: None,
            mtu: None,
            peer: None,
            send_psn: None,
            rnr_timer: None,
            responder_resources: None,
            initiator_depth: None,
            ack_timeout_code: None,
            retry_count: None,
            rnr_retry: None,
        }
    }

    /// The remote operations that it serves.
    pub fn access(self, access: Access) -> Self {
        Self { access: Some(access), ..self }
    }

    /// The Q_Key that a datagram queue pair accepts.
    pub fn qkey(self, qkey: u32) -> Self {
        Self { qkey: Some(qkey), ..self }
    }

    /// The path MTU.
    pub fn mtu(self, mtu: Mtu) -> Self {
        Self { mtu: Some(mtu), ..self }
    }

    /// The first PSN to send.
    pub fn send_psn(self, send_psn: Psn) -> Self {
        Self { send_psn: Some(send_psn), ..self }
    }

    /// The timer code of its RNR NAKs, as in [`ConnectOptions::rnr_timer`].
    pub fn rnr_timer(self, rnr_timer: u8) -> Self {
        Self { rnr_timer: Some(rnr_timer), ..self }
    }

    /// READs and atomics that the peer may have in flight, from 0 to 16.
    pub fn responder_resources(self, responder_resources: u8) -> Self {
        Self { responder_resources: Some(responder_resources), ..self }
    }

    /// READs and atomics that it may have in flight, from 0 to 16.
    pub fn initiator_depth(self, initiator_depth: u8) -> Self {
        Self { initiator_depth: Some(initiator_depth), ..self }
    }

    /// The ACK timeout is 4.096 µs times two to this power, from 1 to 31. With 0 there is none.
    pub fn ack_timeout_code(self, ack_timeout_code: u8) -> Self {
        Self { ack_timeout_code: Some(ack_timeout_code), ..self }
    }

    /// Retries after a timeout or a lost packet, from 0 to 7.
    pub fn retry_count(self, retry_count: u8) -> Self {
        Self { retry_count: Some(retry_count), ..self }
    }

    /// Retries after an RNR NAK, from 0 to 6, or 7 for no limit.
    pub fn rnr_retry(self, rnr_retry: u8) -> Self {
        Self { rnr_retry: Some(rnr_retry), ..self }
    }

    /// The queue pair `qpn` at `route`, whose first packet has `first_psn`.
    pub fn peer(self, route: &Route, qpn: Qpn, first_psn: Psn) -> Self {
        Self { peer: Some((*route, qpn, first_psn)), ..self }
    }

    /// Adds what a connection's responder needs.
    pub(super) fn receiving(
        self,
        route: &Route,
        peer: Qpn,
        first_psn: Psn,
        options: &ConnectOptions,
    ) -> Self {
        let traffic_class = options.type_of_service.unwrap_or(route.traffic_class);
        self.peer(&Route { traffic_class, ..*route }, peer, first_psn)
            .mtu(options.mtu)
            .rnr_timer(options.rnr_timer)
            .responder_resources(options.responder_resources)
    }

    /// Adds what a connection's requester needs.
    pub(super) fn sending(self, first_psn: Psn, options: &ConnectOptions) -> Self {
        self.send_psn(first_psn)
            .initiator_depth(options.initiator_depth)
            .ack_timeout_code(options.ack_timeout)
            .retry_count(options.retry_count)
            .rnr_retry(options.rnr_retry)
    }

    /// Refuses an attribute that the card would ignore on the way from `from`.
    pub(super) fn check(&self, from: QpState) -> Result<()> {
        let to = self.state;
        let [init, receives, sends] =
            [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend].map(|one| one == to);
        let starts = sends && from == QpState::ReadyToReceive;
        let given_and_taken = [
            ("access", self.access.is_some(), init || sends),
            ("qkey", self.qkey.is_some(), init),
            ("mtu", self.mtu.is_some(), receives),
            ("peer", self.peer.is_some(), receives),
            ("responder_resources", self.responder_resources.is_some(), receives),
            ("rnr_timer", self.rnr_timer.is_some(), receives || sends),
            ("send_psn", self.send_psn.is_some(), starts),
            ("initiator_depth", self.initiator_depth.is_some(), starts),
            ("ack_timeout_code", self.ack_timeout_code.is_some(), starts),
            ("retry_count", self.retry_count.is_some(), starts),
            ("rnr_retry", self.rnr_retry.is_some(), starts),
        ];
        match given_and_taken.into_iter().find(|&(_, is_given, is_taken)| is_given && !is_taken) {
            Some((name, ..)) => {
                Err(Error::Invalid(format!("`{name}` cannot be set going from {from:?} to {to:?}")))
            }
            None => Ok(()),
        }
    }
}

impl QpAttributes {
    pub(super) const NEW: Self = Self {
        state: QpState::Reset,
        access: Access::NONE,
        qkey: 0,
        mtu: None,
        peer: None,
        receive_psn: Psn::new(0),
        send_psn: Psn::new(0),
        rnr_timer: 0,
        responder_resources: 0,
        initiator_depth: 0,
        ack_timeout_code: 0,
        retry_count: 0,
        rnr_retry: 0,
    };

    pub(super) fn after(&self, change: &QpChange) -> Self {
        Self {
            state: change.state,
            mtu: change.mtu.or(self.mtu),
            peer: change.peer.map(|(route, qpn, _)| (route, qpn)).or(self.peer),
            receive_psn: change.peer.map_or(self.receive_psn, |(.., psn)| psn),
            access: change.access.unwrap_or(self.access),
            qkey: change.qkey.unwrap_or(self.qkey),
            send_psn: change.send_psn.unwrap_or(self.send_psn),
            rnr_timer: change.rnr_timer.unwrap_or(self.rnr_timer),
            responder_resources: change.responder_resources.unwrap_or(self.responder_resources),
            initiator_depth: change.initiator_depth.unwrap_or(self.initiator_depth),
            ack_timeout_code: change.ack_timeout_code.unwrap_or(self.ack_timeout_code),
            retry_count: change.retry_count.unwrap_or(self.retry_count),
            rnr_retry: change.rnr_retry.unwrap_or(self.rnr_retry),
        }
    }

    /// The card's form, for the queue pair `qpn`.
    pub(super) fn encode(&self, qpn: Qpn) -> ModifyQp {
        let mut command = ModifyQp {
            qpn,
            state: self.state as u8,
            mtu_log: self.mtu.map_or(0, Mtu::log),
            access: self.access,
            qkey: self.qkey,
            receive_psn: self.receive_psn.get(),
            send_psn: self.send_psn.get(),
            rnr_timer: self.rnr_timer,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            ack_timeout: self.ack_timeout_code,
            retry_count: self.retry_count,
            rnr_retry: self.rnr_retry,
            ..ModifyQp::new_zeroed()
        };
        if let Some((route, peer)) = self.peer {
            (command.peer, command.peer_qpn) = (route.encode(qpn, peer), peer);
        }
        command
    }
}
