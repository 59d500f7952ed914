//! Whole frames, taken apart and put together in software, for tests and tools on a host.
//!
//! A [`Frame`] holds only what its sender chooses. Lengths, padding, checksums and the ICRC are
//! checked by [`Frame::parse`] and computed by [`Frame::to_bytes`].

extern crate alloc;

use alloc::vec::Vec;
use core::fmt;
use core::net::Ipv4Addr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ethernet::{self, Arp, Mac};
use super::ip::{self, Echo, Udp};
use super::roce::{
    Aeth, AtomicAckEth, AtomicEth, Bth, CNP_OPCODE, CNP_RESERVED_BYTES, Deth, ICRC_BYTES, Ieth,
    ImmDt, Opcode, Parts, Reth, UC_OPCODES, UDP_PORT,
};
use crate::ids::{Psn, Qpn};

/// An Ethernet frame without its FCS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The receiver.
    pub destination: Mac,
    /// The sender.
    pub source: Mac,
    /// What it carries.
    pub body: Body<'a>,
}

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// An ARP message.
    Arp(Arp),
    /// A RoCEv2 packet.
    Roce(Ip, Packet<'a>),
    /// A ping or its answer, with its data. The header's checksum is zero here.
    Echo(Ip, Echo, &'a [u8]),
    /// An IPv4 packet of another protocol, with that protocol's number.
    OtherIp(Ip, u8, &'a [u8]),
}

/// The fields of an IPv4 header that its sender chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    /// The sender.
    pub source: Ipv4Addr,
    /// The receiver.
    pub destination: Ipv4Addr,
    /// The type of service.
    pub traffic_class: u8,
    /// The time to live.
    pub hop_limit: u8,
    /// The identification field.
    pub identification: u16,
    /// Whether routers may not fragment it.
    pub dont_fragment: bool,
}

/// A RoCEv2 packet. It is built with the headers that are present, even if its opcode wants
/// others, so that a test can send a malformed one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packet<'a> {
    /// The UDP source port.
    pub source_port: u16,
    /// The base transport header. Its pad count is zero here.
    pub bth: Bth,
    /// In a datagram.
    pub deth: Option<Deth>,
    /// In a READ request, and at the start of a WRITE.
    pub reth: Option<Reth>,
    /// In an atomic request.
    pub atomic: Option<AtomicEth>,
    /// In most responses.
    pub aeth: Option<Aeth>,
    /// In an atomic's response.
    pub atomic_ack: Option<AtomicAckEth>,
    /// At the end of a message with immediate data.
    pub immediate: Option<ImmDt>,
    /// At the end of a SEND that invalidates a key.
    pub invalidate: Option<Ieth>,
    /// Without padding.
    pub payload: &'a [u8],
}

/// Why bytes are not a [`Frame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// It ends inside a header, or before the length that a header gives.
    Truncated,
    /// It is neither ARP nor an unfragmented IPv4 packet without options.
    Unsupported,
    /// The IP or ICMP checksum is wrong.
    Checksum,
    /// The UDP length or the padding disagrees with the packet.
    Length,
    /// The invariant CRC is wrong.
    Icrc,
    /// The BTH has an unknown opcode or version.
    Opcode,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncated => "the frame is cut short",
            Self::Unsupported => "the frame is neither ARP nor plain IPv4",
            Self::Checksum => "the IP or ICMP checksum is wrong",
            Self::Length => "the UDP length or the padding is wrong",
            Self::Icrc => "the ICRC is wrong",
            Self::Opcode => "the transport opcode or version is unknown",
        })
    }
}

impl core::error::Error for Malformed {}

impl<'a> Frame<'a> {
    /// Checks and decodes a frame. Bytes after the ARP message or the IP packet are ignored.
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let header: ethernet::Header = take(&mut bytes)?;
        let body = match u32::from(header.ether_type.get()) {
            ethernet::TYPE_ARP => Body::Arp(take(&mut bytes)?),
            ethernet::TYPE_IPV4 => parse_ip(bytes)?,
            _ => return Err(Malformed::Unsupported),
        };
        Ok(Self { destination: header.destination, source: header.source, body })
    }

    /// The RoCEv2 packet in this frame, if it holds one.
    pub fn packet(&self) -> Option<&Packet<'a>> {
        if let Body::Roce(_, packet) = &self.body { Some(packet) } else { None }
    }

    /// The frame's bytes, not padded to Ethernet's minimum. It must fit an IP packet.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (ether_type, body) = match self.body {
            Body::Arp(arp) => (ethernet::TYPE_ARP, arp.as_bytes().to_vec()),
            Body::Roce(ip, packet) => {
                let mut bytes = ip.wrap(ip::PROTOCOL_UDP as u8, &packet.to_datagram());
                seal_icrc(&mut bytes);
                (ethernet::TYPE_IPV4, bytes)
            }
            Body::Echo(ip, mut echo, data) => {
                echo.checksum.set(0);
                echo.checksum.set(ip::checksum(&[echo.as_bytes(), data].concat()));
                let message = [echo.as_bytes(), data].concat();
                (ethernet::TYPE_IPV4, ip.wrap(ip::PROTOCOL_ICMP as u8, &message))
            }
            Body::OtherIp(ip, protocol, data) => (ethernet::TYPE_IPV4, ip.wrap(protocol, data)),
        };
        let header = ethernet::Header {
            destination: self.destination,
            source: self.source,
            ether_type: (ether_type as u16).into(),
        };
        [header.as_bytes(), &body].concat()
    }
}

impl Ip {
    /// A header as Linux sends it.
    pub const fn new(source: Ipv4Addr, destination: Ipv4Addr) -> Self {
        Self {
            source,
            destination,
            traffic_class: 0,
            hop_limit: 64,
            identification: 0,
            dont_fragment: true,
        }
    }

    fn wrap(self, protocol: u8, data: &[u8]) -> Vec<u8> {
        let mut header = ip::Header {
            version_and_length: ip::VERSION_AND_LENGTH as u8,
            traffic_class: self.traffic_class,
            total_length: ((size_of::<ip::Header>() + data.len()) as u16).into(),
            identification: self.identification.into(),
            fragment: if self.dont_fragment { ip::DONT_FRAGMENT as u16 } else { 0 }.into(),
            hop_limit: self.hop_limit,
            protocol,
            checksum: 0.into(),
            source: self.source.to_bits().into(),
            destination: self.destination.to_bits().into(),
        };
        header.seal();
        [header.as_bytes(), data].concat()
    }
}

impl<'a> Packet<'a> {
    /// A packet with nothing after its BTH yet.
    pub fn new(opcode: Opcode, qpn: Qpn, psn: Psn) -> Self {
        Self { source_port: 0xC000, bth: Bth::new(opcode, qpn, psn), ..Self::default() }
    }

    /// A congestion notification for this QP. Its reserved bytes are its payload.
    pub fn cnp(qpn: Qpn) -> Self {
        let payload = &[0; CNP_RESERVED_BYTES as usize];
        Self { bth: Bth::cnp(qpn), payload, ..Self::default() }
    }

    /// Whether it is a congestion notification.
    pub const fn is_cnp(&self) -> bool {
        self.bth.opcode as u32 == CNP_OPCODE
    }

    /// Whether it is a packet of UC.
    pub const fn is_uc(&self) -> bool {
        self.bth.opcode.wrapping_sub(UC_OPCODES as u8) <= Opcode::WriteOnlyImmediate as u8
    }

    /// The BTH's opcode, or for a UC packet its twin in RC. Every parsed packet but a CNP has one.
    pub const fn opcode(&self) -> Option<Opcode> {
        Opcode::from_raw(self.bth.opcode - if self.is_uc() { UC_OPCODES as u8 } else { 0 })
    }

    /// Decodes what lies between the UDP header and the ICRC.
    fn parse(source_port: u16, mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let whole_words = bytes.len().is_multiple_of(4);
        let rest = &mut bytes;
        let mut bth: Bth = take(rest)?;
        let cnp = (u32::from(bth.opcode) == CNP_OPCODE).then_some(Parts::PAYLOAD);
        let parts = Self { bth, ..Self::default() }.opcode().map(Opcode::parts).or(cnp);
        let parts = parts.filter(|_| bth.version() == 0).ok_or(Malformed::Opcode)?;
        let pad = usize::from(bth.pad());
        bth.set_pad(0);
        let headers = Self {
            source_port,
            bth,
            deth: take_if(parts.contains(Parts::DETH), rest)?,
            reth: take_if(parts.contains(Parts::RETH), rest)?,
            atomic: take_if(parts.contains(Parts::ATOMIC), rest)?,
            aeth: take_if(parts.contains(Parts::AETH), rest)?,
            atomic_ack: take_if(parts.contains(Parts::ATOMIC_ACK), rest)?,
            immediate: take_if(parts.contains(Parts::IMMEDIATE), rest)?,
            invalidate: take_if(parts.contains(Parts::INVALIDATE), rest)?,
            payload: &[],
        };
        let allowed = whole_words && (parts.contains(Parts::PAYLOAD) || bytes.is_empty());
        let payload = bytes.len().checked_sub(pad).and_then(|length| bytes.get(..length));
        Ok(Self { payload: payload.filter(|_| allowed).ok_or(Malformed::Length)?, ..headers })
    }

    /// The UDP datagram, with room for the ICRC.
    fn to_datagram(self) -> Vec<u8> {
        let pad = self.payload.len().wrapping_neg() % 4;
        let mut bth = self.bth;
        bth.set_pad(pad as u8);
        let mut transport = [
            bth.as_bytes(),
            optional(&self.deth),
            optional(&self.reth),
            optional(&self.atomic),
            optional(&self.aeth),
            optional(&self.atomic_ack),
            optional(&self.immediate),
            optional(&self.invalidate),
            self.payload,
        ]
        .concat();
        transport.resize(transport.len() + pad + ICRC_BYTES as usize, 0);
        let udp = Udp {
            source_port: self.source_port.into(),
            destination_port: (UDP_PORT as u16).into(),
            length: ((size_of::<Udp>() + transport.len()) as u16).into(),
            checksum: 0.into(),
        };
        [udp.as_bytes(), &transport].concat()
    }
}

/// The invariant CRC of a packet, given from its IP header to the end of its padding. `None` if
/// that is shorter than the IP, UDP and base transport headers.
pub fn icrc(mut packet: &[u8]) -> Option<[u8; 4]> {
    let rest = &mut packet;
    let ones = u16::MAX.into();
    let ip = ip::Header { traffic_class: !0, hop_limit: !0, checksum: ones, ..take(rest).ok()? };
    let udp = Udp { checksum: ones, ..take(rest).ok()? };
    let bth = Bth { congestion: !0, ..take(rest).ok()? };
    let mut crc = crc32fast::Hasher::new();
    // The eight ones stand for InfiniBand's local route header.
    for part in [&[0xFF; 8], ip.as_bytes(), udp.as_bytes(), bth.as_bytes(), packet] {
        crc.update(part);
    }
    Some(crc.finalize().to_le_bytes())
}

/// Puts the right ICRC in the last four bytes of an IP packet, as a test needs after changing one.
/// A packet too short to have an ICRC stays as it is.
pub fn seal_icrc(packet: &mut [u8]) {
    if let Some((covered, field)) = packet.split_last_chunk_mut() {
        *field = icrc(covered).unwrap_or(*field);
    }
}

fn parse_ip(bytes: &[u8]) -> Result<Body<'_>, Malformed> {
    let header: ip::Header = take(&mut &*bytes)?;
    if u32::from(header.version_and_length) != ip::VERSION_AND_LENGTH || header.is_fragment() {
        return Err(Malformed::Unsupported);
    }
    if ip::checksum(header.as_bytes()) != 0 {
        return Err(Malformed::Checksum);
    }
    let packet = bytes.get(..header.total_length.get().into()).ok_or(Malformed::Truncated)?;
    let data = packet.get(size_of::<ip::Header>()..).ok_or(Malformed::Truncated)?;
    let ip = Ip {
        source: header.source.get().into(),
        destination: header.destination.get().into(),
        traffic_class: header.traffic_class,
        hop_limit: header.hop_limit,
        identification: header.identification.get(),
        dont_fragment: u32::from(header.fragment.get()) & ip::DONT_FRAGMENT != 0,
    };
    let mut rest = data;
    match u32::from(header.protocol) {
        ip::PROTOCOL_UDP => {
            let udp: Udp = take(&mut rest)?;
            if u32::from(udp.destination_port.get()) != UDP_PORT {
                return Ok(Body::OtherIp(ip, header.protocol, data));
            }
            if usize::from(udp.length.get()) != data.len() {
                return Err(Malformed::Length);
            }
            let (transport, found) = rest.split_last_chunk().ok_or(Malformed::Truncated)?;
            let covered = packet.strip_suffix(found).and_then(icrc);
            if covered.ok_or(Malformed::Truncated)? != *found {
                return Err(Malformed::Icrc);
            }
            Ok(Body::Roce(ip, Packet::parse(udp.source_port.get(), transport)?))
        }
        ip::PROTOCOL_ICMP if matches!(data, [Echo::REQUEST | Echo::REPLY, ..]) => {
            let echo = Echo { checksum: 0.into(), ..take(&mut rest)? };
            if ip::checksum(data) != 0 {
                return Err(Malformed::Checksum);
            }
            Ok(Body::Echo(ip, echo, rest))
        }
        _ => Ok(Body::OtherIp(ip, header.protocol, data)),
    }
}

fn take<T: FromBytes>(bytes: &mut &[u8]) -> Result<T, Malformed> {
    let (value, rest) = T::read_from_prefix(bytes).map_err(|_| Malformed::Truncated)?;
    *bytes = rest;
    Ok(value)
}

fn take_if<T: FromBytes>(present: bool, bytes: &mut &[u8]) -> Result<Option<T>, Malformed> {
    present.then(|| take(bytes)).transpose()
}

fn optional<T: IntoBytes + Immutable>(header: &Option<T>) -> &[u8] {
    header.as_slice().as_bytes()
}
