//! Addresses and routes as plain values, which need no card.

mod gateway;
mod route;

use std::fmt;
use std::net::Ipv4Addr;

pub use self::gateway::Gateway;
pub use self::route::Route;
use crate::{Error, Result};

/// Shows a MAC address as `02:fe:00:00:00:01`.
pub(crate) struct MacAddress(pub [u8; 6]);

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

/// Refuses an address that no single host on the network can have, and ARP would wait for in vain.
pub(crate) fn check_peer(ip: Ipv4Addr) -> Result<()> {
    let kind = match ip {
        Ipv4Addr::UNSPECIFIED => "the unspecified address",
        Ipv4Addr::BROADCAST => "the broadcast address",
        _ if ip.is_multicast() => "a multicast address",
        _ if ip.is_loopback() => "a loopback address",
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("{ip} is {kind}, which no peer can have; give the peer's own")))
}
