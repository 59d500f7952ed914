//! Keeps the kernel from offering the machine's other addresses at a card's MAC address.
//!
//! By default Linux offers every address on every interface. TCP works either way, but a peer that believed it
//! would send one card's RoCE to another. The settings against that need privilege, and this does not.

use std::net::Ipv4Addr;

use anyhow::Result;
use ferronic_bindings::wire::ethernet::{Arp, Header, Mac, TYPE_ARP};
use zerocopy::FromBytes;

/// Returns whether a frame from the kernel may leave the card at `mac` and `ip`. A request in the name of an
/// address that is not the interface's is made in that of `ip` instead.
pub fn confine(
    frame: &mut [u8],
    (mac, ip): (Mac, Ipv4Addr),
    is_interfaces: impl FnOnce(Ipv4Addr) -> Result<bool>,
) -> Result<bool> {
    let Ok((header, rest)) = Header::mut_from_prefix(frame) else { return Ok(true) };
    let Ok((arp, _)) = Arp::mut_from_prefix(rest) else { return Ok(true) };
    let is_ours = u32::from(header.ether_type.get()) == TYPE_ARP
        && arp.format == Arp::IPV4_OVER_ETHERNET
        && arp.sender_mac == mac;
    let sender = Ipv4Addr::from_bits(arp.sender_ip.get());
    if !is_ours || sender == ip || sender.is_unspecified() || is_interfaces(sender)? {
        return Ok(true);
    }
    arp.sender_ip.set(ip.to_bits());
    Ok(arp.operation.get() == Arp::REQUEST)
}
