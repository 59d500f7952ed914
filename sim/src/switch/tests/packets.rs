//! RoCEv2 frames for the switch to look into.

use std::net::Ipv4Addr;

use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::frame::{Body, Frame, Ip, Packet};
use ferronic_bindings::wire::roce::Opcode;

/// ECT(0), and the mark, in the type of service.
pub const ECT: u8 = 0b10;
pub const CE: u8 = 0b11;
/// About how many bytes a full packet holds the wire for.
pub const FULL: usize = 4096;

/// A full packet between MAC addresses that repeat one byte.
pub fn packet(to: u8, from: u8, traffic_class: u8) -> Vec<u8> {
    let ip = Ip::new(Ipv4Addr::new(192, 0, 2, from), Ipv4Addr::new(192, 0, 2, to));
    build([to; 6], [from; 6], Ip { traffic_class, ..ip }, FULL - 84)
}

pub fn build(destination: [u8; 6], source: [u8; 6], ip: Ip, payload: usize) -> Vec<u8> {
    let mut packet = Packet::new(Opcode::SendOnly, Qpn::new(2), Psn::new(0));
    let payload = vec![0x5A; payload];
    packet.payload = &payload;
    Frame { destination, source, body: Body::Roce(ip, packet) }.to_bytes()
}

pub fn tagged(frame: &[u8], priority: u16, vlan: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &(priority << 13 | vlan).to_be_bytes(), &frame[12..]].concat()
}
