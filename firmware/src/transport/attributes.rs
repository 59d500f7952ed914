//! What every part of a QP reads, and only commands and failures change.

use ferronic_bindings::host::command::{Access, QpState, Transport};
use ferronic_bindings::ids::Qpn;

use crate::queues::keys::Owner;

pub struct Attributes {
    pub qpn: Qpn,
    pub slot: u32,
    pub pd: u32,
    pub qkey: u32,
    pub peer_ip: u32,
    /// The path MTU, in bytes and as a power of two.
    pub mtu: u32,
    pub mtu_log: u8,
    /// The remote operations that it serves.
    pub access: Access,
    pub transport: Transport,
    pub state: QpState,
}

impl Attributes {
    #[inline(always)]
    pub fn owner(&self) -> Owner {
        Owner { pd: self.pd, qpn: self.qpn }
    }

    pub fn may_send(&self) -> bool {
        matches!(self.state, QpState::ReadyToSend | QpState::SendDrained)
    }

    pub fn may_receive(&self) -> bool {
        !matches!(self.state, QpState::Reset | QpState::Init | QpState::Error)
    }

    /// Packets in a message. An empty one has one.
    pub fn packets(&self, bytes: u32) -> u32 {
        (bytes.saturating_sub(1) >> self.mtu_log) + 1
    }

    /// Bytes in this many full packets.
    pub fn bytes(&self, packets: u32) -> u32 {
        packets << self.mtu_log
    }
}
