//! A received frame, as the parser sees it.

use ferronic_bindings::card::map::MAX_FRAME;
use ferronic_bindings::card::words::{FrameFlags, FrameKind};
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::{Key, Psn, Qpn};
use ferronic_bindings::wire::roce::{Bth, ICRC_BYTES, Opcode, UC_OPCODES};
use ferronic_bindings::wire::{ethernet, ip};
use zerocopy::FromBytes;

const IP_AT: usize = size_of::<ethernet::Header>();
const BTH_AT: usize = IP_AT + size_of::<ip::Header>() + size_of::<ip::Udp>();
const AFTER_BTH: usize = BTH_AT + size_of::<Bth>();
/// What a register reads that may hold anything, such as a word beyond a frame's end.
pub const JUNK: u32 = 0xDEAD_BEEF;

/// The fields are what the `frame_` registers show.
pub struct Frame {
    pub bytes: Vec<u8>,
    pub kind: FrameKind,
    pub opcode: u8,
    pub flags: FrameFlags,
    pub qpn: Qpn,
    pub psn: Psn,
    pub source: u32,
    pub length: u32,
    pub is_marked: bool,
}

impl Frame {
    pub fn parse(bytes: &[u8], passes_frames: bool) -> Option<Self> {
        let (ethernet, packet) = ethernet::Header::read_from_prefix(bytes).ok()?;
        let (header, _) = ip::Header::read_from_prefix(packet).ok()?;
        let end = IP_AT + usize::from(header.total_length.get());
        let ether_type = u32::from(ethernet.ether_type.get());
        let is_udp =
            (ether_type, header.protocol.into()) == (ethernet::TYPE_IPV4, ip::PROTOCOL_UDP);
        let (kind, bth, length) = if ether_type == ethernet::TYPE_ARP {
            (FrameKind::Arp, Bth::default(), bytes.len())
        } else if passes_frames && !is_udp {
            (FrameKind::Ethernet, Bth::default(), bytes.len())
        } else if u32::from(header.protocol) == ip::PROTOCOL_ICMP {
            (FrameKind::Icmp, Bth::default(), bytes.get(BTH_AT..end)?.len())
        } else {
            let (bth, rest) = Bth::read_from_prefix(bytes.get(BTH_AT..end)?).ok()?;
            let trailer = usize::from(bth.pad()) + ICRC_BYTES as usize;
            (FrameKind::Roce, bth, rest.len().checked_sub(trailer)?)
        };
        let [a, b, c, d, e, f] = ethernet.source;
        let (qpn, psn) = match kind {
            FrameKind::Roce => (bth.qpn.get(), bth.psn.get()),
            _ => (u32::from_be_bytes([0, a, b, c]), u32::from_be_bytes([0, d, e, f])),
        };
        (bytes.len() <= MAX_FRAME as usize).then(|| Self {
            bytes: bytes.to_vec(),
            kind,
            opcode: bth.opcode,
            flags: FrameFlags::ACK_REQUEST.when(bth.ack_request() == 1)
                | FrameFlags::SOLICITED.when(bth.solicited() == 1),
            qpn: Qpn::new(qpn),
            psn: Psn::new(psn),
            source: header.source.get(),
            length: length as u32,
            is_marked: u32::from(header.traffic_class) & ip::ECN_BITS == ip::ECN_BITS,
        })
    }

    pub fn slot(&self) -> u32 {
        if self.kind == FrameKind::Roce { self.qpn.slot() } else { 0 }
    }

    /// Its opcode, or for a UC packet that of RC's twin.
    pub fn rc_opcode(&self) -> u8 {
        let twin = self.opcode.wrapping_sub(UC_OPCODES as u8);
        if twin <= Opcode::WriteOnlyImmediate as u8 { twin } else { self.opcode }
    }

    pub fn is_response(&self) -> bool {
        Opcode::from_raw(self.opcode).is_some_and(Opcode::is_response)
    }

    pub fn word(&self, index: usize) -> u32 {
        let start = if self.kind == FrameKind::Roce { AFTER_BTH } else { IP_AT };
        self.bytes[start..].as_chunks().0.get(index).map_or(JUNK, |&word| u32::from_be_bytes(word))
    }

    pub fn reth(&self) -> Sge {
        let address = u64::from(self.word(0)) << 32 | u64::from(self.word(1));
        Sge { address, key: Key::new(self.word(2)), length: self.word(3) }
    }

    /// What follows the extension headers, unless it is shorter than they are.
    pub fn payload(&self) -> Option<&[u8]> {
        let headers = Opcode::from_raw(self.rc_opcode()).map_or(0, Opcode::extension_bytes);
        self.bytes.get(AFTER_BTH + headers..AFTER_BTH + self.length as usize)
    }
}
