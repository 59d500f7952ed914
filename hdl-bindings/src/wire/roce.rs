//! The InfiniBand transport headers that RoCEv2 carries in UDP.

use zerocopy::big_endian::{U16, U32, U64};

use super::{U24, bit_fields};
use crate::ids::{Psn, Qpn};

constants! {
    /// RoCEv2's UDP destination port.
    UDP_PORT = 4791;
    /// The only partition key.
    DEFAULT_PKEY = 0xFFFF;
    /// Bytes in the invariant CRC that ends each packet.
    ICRC_BYTES = 4;
    /// The opcode of a congestion notification packet, which belongs to no transport.
    CNP_OPCODE = 0x81;
    /// What UC adds to the [`Opcode`]s of RC's SENDs and WRITEs, up to `WriteOnlyImmediate`.
    UC_OPCODES = 0x20;
    /// Zero bytes between a CNP's BTH and its ICRC.
    CNP_RESERVED_BYTES = 16;
    /// A CNP's type of service: DSCP 48, as ConnectX sends it.
    CNP_TRAFFIC_CLASS = 0xC0;
    /// Bytes before the payload in a datagram's receive buffer.
    DATAGRAM_HEADER_BYTES = 40;
}

codes! {
    /// The opcode in a BTH. All but the last two belong to reliable connections.
    Opcode {
        /// The first packet of a SEND.
        SendFirst = 0x00,
        /// A middle packet of a SEND.
        SendMiddle = 0x01,
        /// The last packet of a SEND.
        SendLast = 0x02,
        /// The last packet of a SEND with immediate data.
        SendLastImmediate = 0x03,
        /// A SEND in one packet.
        SendOnly = 0x04,
        /// A SEND with immediate data in one packet.
        SendOnlyImmediate = 0x05,
        /// The first packet of a WRITE.
        WriteFirst = 0x06,
        /// A middle packet of a WRITE.
        WriteMiddle = 0x07,
        /// The last packet of a WRITE.
        WriteLast = 0x08,
        /// The last packet of a WRITE with immediate data.
        WriteLastImmediate = 0x09,
        /// A WRITE in one packet.
        WriteOnly = 0x0A,
        /// A WRITE with immediate data in one packet.
        WriteOnlyImmediate = 0x0B,
        /// A READ request.
        ReadRequest = 0x0C,
        /// The first packet of a READ's response.
        ReadResponseFirst = 0x0D,
        /// A middle packet of a READ's response.
        ReadResponseMiddle = 0x0E,
        /// The last packet of a READ's response.
        ReadResponseLast = 0x0F,
        /// A READ's response in one packet.
        ReadResponseOnly = 0x10,
        /// An ACK or a NAK.
        Acknowledge = 0x11,
        /// An atomic's response.
        AtomicAcknowledge = 0x12,
        /// A compare-and-swap request.
        CompareSwap = 0x13,
        /// A fetch-and-add request.
        FetchAdd = 0x14,
        /// The last packet of a SEND that invalidates a key.
        SendLastInvalidate = 0x16,
        /// A SEND that invalidates a key, in one packet.
        SendOnlyInvalidate = 0x17,
        /// A WRITE of eight bytes that are seen all at once. An empty `ReadResponseOnly` answers it.
        AtomicWrite = 0x1D,
        /// A datagram.
        UdSendOnly = 0x64,
        /// A datagram with immediate data.
        UdSendOnlyImmediate = 0x65,
    }
}

flags! {
    /// What follows a BTH, in wire order from the lowest bit, and the packet's place in its message.
    Parts(u16) {
        /// A [`Deth`].
        DETH = 1;
        /// A [`Reth`].
        RETH = 2;
        /// An [`AtomicEth`].
        ATOMIC = 4;
        /// An [`Aeth`].
        AETH = 8;
        /// An [`AtomicAckEth`].
        ATOMIC_ACK = 0x10;
        /// An [`ImmDt`].
        IMMEDIATE = 0x20;
        /// An [`Ieth`].
        INVALIDATE = 0x40;
        /// Payload, which may be empty.
        PAYLOAD = 0x80;
        /// The packet starts a message.
        FIRST = 0x100;
        /// The packet ends a message.
        LAST = 0x200;
    }
}

impl Opcode {
    /// What a packet with this opcode holds.
    #[inline]
    pub const fn parts(self) -> Parts {
        const FIRST: u16 = Parts::PAYLOAD.0 | Parts::FIRST.0;
        const MIDDLE: u16 = Parts::PAYLOAD.0;
        const LAST: u16 = Parts::PAYLOAD.0 | Parts::LAST.0;
        const ONLY: u16 = FIRST | LAST;
        const BARE: u16 = Parts::FIRST.0 | Parts::LAST.0;
        Parts(match self {
            Self::SendFirst => FIRST,
            Self::SendMiddle | Self::WriteMiddle | Self::ReadResponseMiddle => MIDDLE,
            Self::SendLast | Self::WriteLast => LAST,
            Self::SendLastImmediate | Self::WriteLastImmediate => LAST | Parts::IMMEDIATE.0,
            Self::SendOnly => ONLY,
            Self::SendOnlyImmediate => ONLY | Parts::IMMEDIATE.0,
            Self::WriteFirst => FIRST | Parts::RETH.0,
            Self::WriteOnly | Self::AtomicWrite => ONLY | Parts::RETH.0,
            Self::WriteOnlyImmediate => ONLY | Parts::RETH.0 | Parts::IMMEDIATE.0,
            Self::ReadRequest => BARE | Parts::RETH.0,
            Self::ReadResponseFirst => FIRST | Parts::AETH.0,
            Self::ReadResponseLast => LAST | Parts::AETH.0,
            Self::ReadResponseOnly => ONLY | Parts::AETH.0,
            Self::Acknowledge => BARE | Parts::AETH.0,
            Self::AtomicAcknowledge => BARE | Parts::AETH.0 | Parts::ATOMIC_ACK.0,
            Self::CompareSwap | Self::FetchAdd => BARE | Parts::ATOMIC.0,
            Self::SendLastInvalidate => LAST | Parts::INVALIDATE.0,
            Self::SendOnlyInvalidate => ONLY | Parts::INVALIDATE.0,
            Self::UdSendOnly => ONLY | Parts::DETH.0,
            Self::UdSendOnlyImmediate => ONLY | Parts::DETH.0 | Parts::IMMEDIATE.0,
        })
    }

    /// Bytes of extension headers between the BTH and the payload.
    pub const fn extension_bytes(self) -> usize {
        const fn size<T>(parts: Parts, part: Parts) -> usize {
            if parts.contains(part) { size_of::<T>() } else { 0 }
        }
        let parts = self.parts();
        size::<Deth>(parts, Parts::DETH)
            + size::<Reth>(parts, Parts::RETH)
            + size::<AtomicEth>(parts, Parts::ATOMIC)
            + size::<Aeth>(parts, Parts::AETH)
            + size::<AtomicAckEth>(parts, Parts::ATOMIC_ACK)
            + size::<ImmDt>(parts, Parts::IMMEDIATE)
            + size::<Ieth>(parts, Parts::INVALIDATE)
    }

    /// Whether a responder sends it.
    #[inline]
    pub const fn is_response(self) -> bool {
        self as u8 >= Self::ReadResponseFirst as u8 && self as u8 <= Self::AtomicAcknowledge as u8
    }
}

formats! {
    /// The base transport header.
    Bth[12] {
        /// An [`Opcode`].
        opcode: u8,
        /// Solicited event, migration state, pad count and version.
        flags: u8,
        /// The partition key.
        pkey: U16,
        /// Congestion marks, which switches may change.
        congestion: u8,
        /// The receiving QP.
        qpn: U24,
        /// The request for an ACK.
        acknowledge: u8,
        /// The packet's sequence number.
        psn: U24,
    }

    /// The memory that a WRITE or a READ names.
    Reth[16] {
        /// Its first byte.
        address: U64,
        /// Its remote key.
        key: U32,
        /// Bytes in the whole message.
        length: U32,
    }

    /// An acknowledgement.
    Aeth[4] {
        /// A [`Syndrome`].
        syndrome: u8,
        /// How many requests the responder has finished, wrapping.
        msn: U24,
    }

    /// The header of a datagram.
    Deth[8] {
        /// The key that the receiving QP must have.
        qkey: U32,
        /// Zero.
        reserved: u8,
        /// The sending QP.
        source_qpn: U24,
    }

    /// Immediate data.
    ImmDt[4] {
        /// For the receiver's completion.
        data: U32,
    }

    /// What a SEND invalidates.
    Ieth[4] {
        /// A remote key of the receiver.
        key: U32,
    }

    /// An atomic request.
    AtomicEth[28] {
        /// The operand, a multiple of eight.
        address: U64,
        /// Its remote key.
        key: U32,
        /// The value to store or to add.
        swap_or_add: U64,
        /// The value that a compare-and-swap expects.
        compare: U64,
    }

    /// An atomic's result.
    AtomicAckEth[8] {
        /// The operand before the operation.
        original: U64,
    }
}

bit_fields!(Bth {
    /// 1 if the receiver should raise a solicited event.
    solicited, set_solicited = flags[7:7];
    /// 1 if the connection has no alternate path armed. Receivers ignore it.
    migrated, set_migrated = flags[6:6];
    /// Bytes of padding after the payload.
    pad, set_pad = flags[5:4];
    /// The transport's version, 0.
    version, set_version = flags[3:0];
    /// Backward explicit congestion notification: 1 in a CNP.
    becn, set_becn = congestion[6:6];
    /// 1 if the responder must acknowledge this packet.
    ack_request, set_ack_request = acknowledge[7:7];
});

impl Bth {
    /// A header in the default partition. Its only flag is MigReq, as from a QP without path migration.
    pub const fn new(opcode: Opcode, qpn: Qpn, psn: Psn) -> Self {
        Self {
            opcode: opcode as u8,
            flags: 1 << 6,
            pkey: U16::new(DEFAULT_PKEY as u16),
            congestion: 0,
            qpn: U24::new(qpn.get()),
            acknowledge: 0,
            psn: U24::new(psn.get()),
        }
    }

    /// The header of a CNP, which tells this QP to slow down.
    pub fn cnp(qpn: Qpn) -> Self {
        let plain = Self::new(Opcode::Acknowledge, qpn, Psn::new(0));
        let mut bth = Self { opcode: CNP_OPCODE as u8, flags: 0, ..plain };
        bth.set_becn(1);
        bth
    }
}

codes! {
    /// Why a responder refused a request. The numbers are whole syndromes.
    Nak {
        /// A packet is missing. The BTH has the expected PSN.
        Sequence = 0x60,
        /// The request is invalid.
        InvalidRequest = 0x61,
        /// The key, the range or the kind of access is refused.
        RemoteAccess = 0x62,
        /// The responder itself failed.
        RemoteOperation = 0x63,
    }
}

/// What an AETH says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// Success, with a five-bit code for the receives that are posted.
    Ack(u8),
    /// No receive is posted. The five-bit code is for [`rnr_delay_us`].
    Rnr(u8),
    /// Refused.
    Nak(Nak),
}

impl Syndrome {
    /// An ACK that sets no credit limit.
    pub const ACK: Self = Self::Ack(0x1F);

    /// The syndrome with this number, unless it is reserved.
    #[inline]
    pub const fn from_raw(raw: u8) -> Option<Self> {
        match (raw >> 5, Nak::from_raw(raw)) {
            (0, _) => Some(Self::Ack(raw)),
            (1, _) => Some(Self::Rnr(raw & 0x1F)),
            (_, Some(nak)) => Some(Self::Nak(nak)),
            (_, None) => None,
        }
    }

    /// Its number.
    #[inline]
    pub const fn raw(self) -> u8 {
        match self {
            Self::Ack(credits) => credits & 0x1F,
            Self::Rnr(timer) => 0x20 | timer & 0x1F,
            Self::Nak(nak) => nak as u8,
        }
    }
}

impl Aeth {
    /// An acknowledgement, with the low 24 bits of `msn`.
    #[inline]
    pub const fn new(syndrome: Syndrome, msn: u32) -> Self {
        Self { syndrome: syndrome.raw(), msn: U24::new(msn) }
    }
}

/// Microseconds that an RNR NAK with this five-bit timer code asks for. Code 0 is the longest.
#[inline]
pub const fn rnr_delay_us(code: u8) -> u32 {
    const DELAYS: [u32; 32] = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1_280, 1_920, 2_560,
        3_840, 5_120, 7_680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880,
        163_840, 245_760, 327_680, 491_520,
    ];
    DELAYS[code as usize % DELAYS.len()]
}

/// Nanoseconds in a five-bit time code of an ACK timeout or of the CM.
#[inline]
pub const fn timeout_ns(code: u8) -> u64 {
    4096 << (code & 0x1F)
}

/// The UDP source port of a connection with this 20-bit flow label.
pub const fn source_port(flow_label: u32) -> u16 {
    0xC000 | ((flow_label & 0x3FFF) ^ (flow_label >> 14 & 0x3F)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syndromes_are_acks_rnr_naks_four_naks_or_reserved() {
        for raw in 0..=u8::MAX {
            let known = matches!(raw, 0..=0x3F | 0x60..=0x63);
            assert_eq!(Syndrome::from_raw(raw).map(Syndrome::raw), known.then_some(raw));
        }
        assert_eq!(Syndrome::from_raw(0x2C), Some(Syndrome::Rnr(12)));
    }

    #[test]
    fn rnr_delays_double_every_second_code() {
        for code in 2..=30 {
            assert_eq!(rnr_delay_us(code + 2), 2 * rnr_delay_us(code), "code {code}");
        }
    }
}
