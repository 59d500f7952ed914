//! The one routing decision: whether a peer is on the link, or behind the gateway.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::{Error, Result};

/// A router, with the subnet that it shares with the card.
///
/// [`Card::set_gateway`](crate::Card::set_gateway) makes one. A program makes its own to check its
/// settings before it opens a card.
#[derive(Clone, Copy, Debug)]
pub struct Gateway(Ipv4Net);

impl Gateway {
    /// Checks that the card at `own` could reach `router` without another. If not, the error is
    /// [`Error::Invalid`], and says why.
    pub fn new(own: Ipv4Addr, prefix_len: u8, router: Ipv4Addr) -> Result<Self> {
        let subnet = Ipv4Net::new(own, prefix_len).map_err(|_| {
            Error::Invalid(format!("a prefix has at most 32 bits, not {prefix_len}"))
        })?;
        // In a subnet of two addresses both are hosts' (RFC 3021).
        let is_host = prefix_len >= 31 || ![subnet.network(), subnet.broadcast()].contains(&router);
        let problem = match router {
            _ if router == own => "is the card's own address".into(),
            _ if !subnet.contains(&router) => format!("is outside the card's subnet, {subnet}"),
            _ if !is_host || super::check_peer(router).is_err() => "is no host's address".into(),
            _ => return Ok(Self(Ipv4Net::new_assert(router, prefix_len))),
        };
        Err(Error::Invalid(format!(
            "the gateway {router} {problem}; give the address of a router in {}",
            subnet.trunc()
        )))
    }

    /// The router's address, and the length of the prefix.
    pub(crate) fn parts(self) -> (Ipv4Addr, u8) {
        (self.0.addr(), self.0.prefix_len())
    }

    /// Whether `ip` is in the subnet.
    pub fn is_on_link(self, ip: Ipv4Addr) -> bool {
        self.0.contains(&ip)
    }

    /// The neighbour that takes packets for `peer`: itself, or the router.
    pub fn next_hop(self, peer: Ipv4Addr) -> Ipv4Addr {
        if self.is_on_link(peer) { peer } else { self.0.addr() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gateway(prefix_len: u8, router: &str) -> Result<Gateway> {
        Gateway::new([10, 0, 0, 130].into(), prefix_len, router.parse().unwrap())
    }

    #[test]
    fn only_peers_outside_the_prefix_go_through_the_gateway() {
        let gateway = gateway(25, "10.0.0.254").unwrap();
        let hops = [127, 128, 200, 254].map(|last| gateway.next_hop([10, 0, 0, last].into()));
        assert_eq!(hops.map(|hop| hop.octets()[3]), [254, 128, 200, 254]);
    }

    #[test]
    fn a_gateway_is_another_host_on_the_link() {
        for (prefix_len, router, problem) in [
            (25, "10.0.0.1", "outside the card's subnet"),
            (32, "10.0.0.131", "outside the card's subnet"),
            (25, "10.0.0.130", "own address"),
            (25, "10.0.0.128", "no host's"),
            (25, "10.0.0.255", "no host's"),
            (0, "224.0.0.1", "no host's"),
            (33, "10.0.0.1", "at most 32 bits"),
        ] {
            let error = gateway(prefix_len, router).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
        assert!(gateway(31, "10.0.0.131").is_ok());
    }
}
