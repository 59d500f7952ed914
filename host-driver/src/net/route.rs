//! The addresses and header fields with which packets leave for a peer.

use std::net::Ipv4Addr;

use ferronic_bindings::host::command;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce;

const HOP_LIMIT: u8 = 64;

/// How packets reach a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The peer's address.
    pub ip: Ipv4Addr,
    /// The MAC address of the next hop.
    pub mac: [u8; 6],
    /// The IP header's type of service. Firmware chooses its two ECN bits.
    pub traffic_class: u8,
    /// The IP header's time to live.
    pub hop_limit: u8,
    /// Twenty bits from which the UDP source port is made. With zero, the two QPNs are used.
    pub flow_label: u32,
}

impl Route {
    /// The route to a peer whose MAC address is known.
    pub fn new(ip: Ipv4Addr, mac: [u8; 6]) -> Self {
        Self { ip, mac, traffic_class: 0, hop_limit: HOP_LIMIT, flow_label: 0 }
    }

    /// The card's form. The source port is the one that Linux would choose.
    pub(crate) fn encode(&self, local: Qpn, peer: Qpn) -> command::Route {
        let mut flow = u64::from(self.flow_label);
        if flow == 0 {
            flow = u64::from(local.get()) * u64::from(peer.get());
            flow ^= flow >> 20;
            flow ^= flow >> 40;
        }
        let [first, second, rest @ ..] = self.mac;
        command::Route {
            ip: self.ip.to_bits(),
            mac_low: u32::from_be_bytes(rest),
            mac_high: u16::from_be_bytes([first, second]),
            source_port: roce::source_port(flow as u32),
            traffic_class: self.traffic_class,
            hop_limit: self.hop_limit,
            reserved: [0; 2],
        }
    }
}
