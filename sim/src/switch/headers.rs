//! What the switch reads and changes in a frame's headers, with or without an 802.1Q tag.
//!
//! Every frame here is padded, so its Ethernet header and tag are whole. Nothing beyond them is
//! trusted.

use ferronic_bindings::wire::{ethernet, ip, roce};
use zerocopy::{FromBytes, IntoBytes};

use super::SWITCH_MAC;
use crate::frame::{Frame, padded};

pub const PRIORITIES: usize = 8;
const TYPE_VLAN: u16 = ethernet::TYPE_VLAN as u16;
/// Where a tag starts, or else the EtherType.
const TAG_AT: usize = 12;
const TAG: usize = 4;
const ECN: u8 = ip::ECN_BITS as u8;

fn word(frame: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([frame[at], frame[at + 1]])
}

/// The tag's priority, drop eligibility and VLAN ID.
fn tag(frame: &[u8]) -> Option<u16> {
    (word(frame, TAG_AT) == TYPE_VLAN).then(|| word(frame, TAG_AT + 2))
}

/// The frame's VLAN. A tag with the ID 0 gives only a priority.
pub fn vlan(frame: &[u8]) -> Option<u16> {
    tag(frame).map(|tag| tag & 0xFFF).filter(|&id| id != 0)
}

/// A frame from the switch itself.
pub fn own_frame(to: ethernet::Mac, tag: Option<u16>, ether_type: u32, payload: &[u8]) -> Frame {
    let words = tag.into_iter().flat_map(|tag| [TYPE_VLAN, tag]).chain([ether_type as u16]);
    let words = Vec::from_iter(words.flat_map(u16::to_be_bytes));
    padded(&[&to, &SWITCH_MAC, &words[..], payload].concat())
}

/// Where the payload starts, if it has this EtherType.
pub fn payload_at(frame: &[u8], ether_type: u32) -> Option<usize> {
    let type_at = TAG_AT + tag(frame).map_or(0, |_| TAG);
    (u32::from(word(frame, type_at)) == ether_type).then_some(type_at + 2)
}

pub fn is_control(frame: &[u8]) -> bool {
    u32::from(word(frame, TAG_AT)) == ethernet::TYPE_CONTROL
}

/// An IPv4 header that is whole and has a good checksum.
pub struct Ipv4 {
    pub header: ip::Header,
    /// Where it is in its frame, with its options.
    pub at: usize,
    end: usize,
}

impl Ipv4 {
    pub fn of(frame: &[u8]) -> Option<Self> {
        let at = payload_at(frame, ethernet::TYPE_IPV4)?;
        let (header, _) = ip::Header::read_from_prefix(&frame[at..]).ok()?;
        let end = at + 4 * usize::from(header.version_and_length & 0xF);
        let sound = (0x45..=0x4F).contains(&header.version_and_length)
            && ip::checksum(frame.get(at..end)?) == 0;
        sound.then_some(Self { header, at, end })
    }

    /// Puts the changed header back into a copy of its frame, with a new checksum.
    pub fn write(mut self, frame: &mut [u8]) {
        self.header.checksum = 0.into();
        frame[self.at..][..size_of::<ip::Header>()].copy_from_slice(self.header.as_bytes());
        self.header.checksum = ip::checksum(&frame[self.at..self.end]).into();
        frame[self.at..][..size_of::<ip::Header>()].copy_from_slice(self.header.as_bytes());
    }
}

/// The tag's priority, or else the top three bits of the type of service.
pub fn priority(frame: &[u8]) -> usize {
    match tag(frame) {
        Some(tag) => usize::from(tag >> 13),
        None => Ipv4::of(frame).map_or(0, |ip| usize::from(ip.header.traffic_class >> 5)),
    }
}

/// The frame with "congestion experienced" set, if it has an ECT bit and no mark yet.
pub fn marked(frame: &[u8]) -> Option<Frame> {
    let mut ip = Ipv4::of(frame).filter(|ip| matches!(ip.header.traffic_class & ECN, 1 | 2))?;
    ip.header.traffic_class |= ECN;
    let mut bytes = frame.to_vec();
    ip.write(&mut bytes);
    Some(bytes.into())
}

/// A RoCEv2 packet, from its BTH to its ICRC.
pub fn roce_packet(frame: &[u8]) -> Option<&[u8]> {
    let ip = Ipv4::of(frame).filter(|ip| u32::from(ip.header.protocol) == ip::PROTOCOL_UDP)?;
    let (udp, rest) = ip::Udp::ref_from_prefix(&frame[ip.end..]).ok()?;
    let packet = rest.get(..usize::from(udp.length.get()).checked_sub(size_of::<ip::Udp>())?)?;
    let is_roce = u32::from(udp.destination_port.get()) == roce::UDP_PORT;
    (is_roce && !ip.header.is_fragment() && packet.len() >= size_of::<roce::Bth>())
        .then_some(packet)
}

pub fn is_cnp(frame: &[u8]) -> bool {
    roce_packet(frame).is_some_and(|packet| u32::from(packet[0]) == roce::CNP_OPCODE)
}
