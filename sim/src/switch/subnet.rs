//! The subnets between which the switch routes.

use std::fmt;
use std::net::Ipv4Addr;

use ferronic_bindings::wire::ethernet::LAST_VLAN;

use crate::Error;

/// A subnet on which the switch's router has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subnet {
    /// The router's address, which is the gateway of the subnet's hosts.
    pub gateway: Ipv4Addr,
    /// Bits in the subnet's prefix, from 1 to 30.
    pub prefix: u8,
    /// The VLAN whose tag the subnet's frames carry, if they are tagged.
    pub vlan: Option<u16>,
}

impl Subnet {
    /// An untagged subnet.
    pub fn new(gateway: Ipv4Addr, prefix: u8) -> Self {
        Self { gateway, prefix, vlan: None }
    }

    /// The same subnet on a VLAN, from 1 to 4094.
    #[must_use]
    pub fn on_vlan(self, id: u16) -> Self {
        Self { vlan: Some(id), ..self }
    }

    pub(crate) fn check_all(subnets: &[Self]) -> Result<(), Error> {
        for (index, subnet) in subnets.iter().enumerate() {
            let gateway = subnet.gateway;
            let overlaps = |other: &&Self| other.holds(gateway) || subnet.holds(other.gateway);
            let valid = if !(1..=30).contains(&subnet.prefix) {
                "one with a prefix of 1 to 30 bits".into()
            } else if !subnet.has_host(gateway) || gateway.is_multicast() {
                "named by the router's own address in it, such as 192.0.2.254/24".into()
            } else if subnet.vlan.is_some_and(|id| !(1..=LAST_VLAN).contains(&id.into())) {
                format!("on a VLAN from 1 to {LAST_VLAN}")
            } else if let Some(other) = subnets[..index].iter().find(overlaps) {
                format!("apart from {other}")
            } else {
                continue;
            };
            return Err(Error::setting("a subnet of the router", subnet, valid));
        }
        Ok(())
    }

    /// Whether a station of the subnet may have this address.
    pub(super) fn has_host(&self, ip: Ipv4Addr) -> bool {
        self.holds(ip) && ![0, self.host_bits()].contains(&(ip.to_bits() & self.host_bits()))
    }

    fn holds(&self, ip: Ipv4Addr) -> bool {
        (ip.to_bits() ^ self.gateway.to_bits()) & !self.host_bits() == 0
    }

    fn host_bits(&self) -> u32 {
        u32::MAX >> self.prefix
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.gateway, self.prefix)?;
        self.vlan.map_or(Ok(()), |id| write!(f, " on VLAN {id}"))
    }
}
