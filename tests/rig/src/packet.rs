//! Packets as a script writes and reads them. PSNs are counted from [`FIRST_PSN`].

use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::{Key, Psn, Qpn};
use ferronic_bindings::wire::frame;
use ferronic_bindings::wire::roce::{
    Aeth, AtomicAckEth, AtomicEth, Deth, Ieth, ImmDt, Nak, Opcode, Parts, Reth, Syndrome,
    UC_OPCODES,
};

use crate::{FIRST_PSN, MTU};

/// The opcodes of a message's first, middle, last and only packets.
type Forms = [Opcode; 4];

const SEND: Forms = [Opcode::SendFirst, Opcode::SendMiddle, Opcode::SendLast, Opcode::SendOnly];
const WRITE: Forms =
    [Opcode::WriteFirst, Opcode::WriteMiddle, Opcode::WriteLast, Opcode::WriteOnly];
const RESPONSE: Forms = [
    Opcode::ReadResponseFirst,
    Opcode::ReadResponseMiddle,
    Opcode::ReadResponseLast,
    Opcode::ReadResponseOnly,
];

/// A RoCE packet that owns its payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// Everything but the payload.
    pub headers: frame::Packet<'static>,
    /// The payload.
    pub payload: Vec<u8>,
}

/// What most scripts want to know of a packet: its kind and its PSN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brief {
    /// An ACK.
    Ack(i32),
    /// An RNR NAK.
    Rnr(i32),
    /// Any other NAK.
    Nak(Nak, i32),
    /// Anything else.
    Is(Opcode, i32),
}

impl From<&frame::Packet<'_>> for Packet {
    fn from(packet: &frame::Packet) -> Self {
        let &frame::Packet { source_port, bth, deth, reth, atomic, aeth, .. } = packet;
        let &frame::Packet { atomic_ack, immediate, invalidate, .. } = packet;
        #[rustfmt::skip]
        let headers = frame::Packet {
            source_port, bth, deth, reth, atomic, aeth, atomic_ack, immediate, invalidate,
            payload: &[],
        };
        Self { headers, payload: packet.payload.to_vec() }
    }
}

impl Packet {
    /// A packet with the headers that its opcode wants, as zeros. The last packet of a request asks
    /// for an ACK.
    pub fn new(opcode: Opcode, psn: i32) -> Self {
        let mut headers = frame::Packet::new(opcode, Qpn::new(0), FIRST_PSN.plus(psn as u32));
        let has = |part| opcode.parts().contains(part);
        headers.bth.set_ack_request((has(Parts::LAST) && !opcode.is_response()).into());
        headers.deth = has(Parts::DETH).then(Deth::default);
        headers.reth = has(Parts::RETH).then(Reth::default);
        headers.atomic = has(Parts::ATOMIC).then(AtomicEth::default);
        headers.aeth = has(Parts::AETH).then(|| Aeth::new(Syndrome::ACK, 0));
        headers.atomic_ack = has(Parts::ATOMIC_ACK).then(AtomicAckEth::default);
        headers.immediate = has(Parts::IMMEDIATE).then(ImmDt::default);
        headers.invalidate = has(Parts::INVALIDATE).then(Ieth::default);
        Self { headers, payload: Vec::new() }
    }

    /// An ACK.
    pub fn ack(psn: i32) -> Self {
        Self::new(Opcode::Acknowledge, psn)
    }

    /// A NAK.
    pub fn nak(nak: Nak, psn: i32) -> Self {
        Self::ack(psn).syndrome(Syndrome::Nak(nak).raw())
    }

    /// An RNR NAK with this timer code.
    pub fn rnr(code: u8, psn: i32) -> Self {
        Self::ack(psn).syndrome(Syndrome::Rnr(code).raw())
    }

    /// A READ request.
    pub fn read(psn: i32, source: Sge) -> Self {
        Self::new(Opcode::ReadRequest, psn).target(source)
    }

    /// An atomic request.
    pub fn atomic(opcode: Opcode, psn: i32, word: Sge, swap_or_add: u64, compare: u64) -> Self {
        let mut packet = Self::new(opcode, psn);
        packet.headers.atomic = Some(AtomicEth {
            address: word.address.into(),
            key: word.key.get().into(),
            swap_or_add: swap_or_add.into(),
            compare: compare.into(),
        });
        packet
    }

    /// An atomic WRITE.
    pub fn atomic_write(psn: i32, word: Sge, value: u64) -> Self {
        Self::new(Opcode::AtomicWrite, psn).target(word).carrying(&value.to_le_bytes())
    }

    /// An atomic's response.
    pub fn original(psn: i32, value: u64) -> Self {
        let mut packet = Self::new(Opcode::AtomicAcknowledge, psn);
        packet.headers.atomic_ack = Some(AtomicAckEth { original: value.into() });
        packet
    }

    /// A datagram.
    pub fn datagram(qkey: u32, payload: &[u8]) -> Self {
        let mut packet = Self::new(Opcode::UdSendOnly, 0).carrying(payload);
        packet.headers.deth = Some(Deth { qkey: qkey.into(), ..Deth::default() });
        packet
    }

    /// The packets of a SEND.
    pub fn send(psn: i32, bytes: &[u8]) -> Vec<Self> {
        Self::message(SEND, psn, bytes)
    }

    /// The packets of a WRITE that starts where `target` does.
    pub fn write(psn: i32, target: Sge, bytes: &[u8]) -> Vec<Self> {
        let mut packets = Self::message(WRITE, psn, bytes);
        packets[0] = packets[0].clone().target(Sge { length: bytes.len() as u32, ..target });
        packets
    }

    /// The packets of a READ's response.
    pub fn response(psn: i32, bytes: &[u8]) -> Vec<Self> {
        Self::message(RESPONSE, psn, bytes)
    }

    fn message([first, middle, last, only]: Forms, psn: i32, bytes: &[u8]) -> Vec<Self> {
        let count = bytes.len().div_ceil(MTU).max(1);
        let packet = |index| {
            let opcode = match (index == 0, index + 1 == count) {
                (true, true) => only,
                (true, false) => first,
                (false, true) => last,
                (false, false) => middle,
            };
            let payload = bytes.chunks(MTU).nth(index).unwrap_or_default();
            Self::new(opcode, psn + index as i32).carrying(payload)
        };
        (0..count).map(packet).collect()
    }

    /// With this payload.
    pub fn carrying(self, payload: &[u8]) -> Self {
        Self { payload: payload.to_vec(), ..self }
    }

    /// With this RETH.
    pub fn target(mut self, Sge { address, length, key }: Sge) -> Self {
        let (address, key, length) = (address.into(), key.get().into(), length.into());
        self.headers.reth = Some(Reth { address, key, length });
        self
    }

    /// With any syndrome.
    pub fn syndrome(mut self, syndrome: u8) -> Self {
        self.headers.aeth = Some(Aeth { syndrome, ..Aeth::default() });
        self
    }

    /// With AckReq set or clear.
    pub fn asking(mut self, ack_request: bool) -> Self {
        self.headers.bth.set_ack_request(ack_request.into());
        self
    }

    /// The last packet of a SEND or a WRITE, with immediate data.
    pub fn immediate(mut self, data: u32) -> Self {
        // Each such opcode follows its plain one.
        self.headers.bth.opcode += 1;
        self.headers.immediate = Some(ImmDt { data: data.into() });
        self
    }

    /// The last packet of a SEND, with a key to invalidate.
    pub fn invalidating(mut self, key: Key) -> Self {
        let only = self.opcode() == Opcode::SendOnly;
        let opcode = if only { Opcode::SendOnlyInvalidate } else { Opcode::SendLastInvalidate };
        self.headers.bth.opcode = opcode as u8;
        self.headers.invalidate = Some(Ieth { key: key.get().into() });
        self
    }

    /// The same packet of UC.
    pub fn unreliable(mut self) -> Self {
        self.headers.bth.opcode ^= UC_OPCODES as u8;
        self
    }

    /// Its opcode, which must be a known one. For a UC packet that is RC's.
    pub fn opcode(&self) -> Opcode {
        self.headers.opcode().expect("the opcode is known")
    }

    /// Its PSN.
    pub fn psn(&self) -> i32 {
        let psn: Psn = self.headers.bth.psn.psn();
        (psn.since(FIRST_PSN) as i32) << 8 >> 8
    }

    /// Whether it asks for an ACK.
    pub fn asks(&self) -> bool {
        self.headers.bth.ack_request() == 1
    }

    /// Whether it is a probe for a lost tail, which is an empty WRITE to nowhere.
    pub fn is_probe(&self) -> bool {
        self.headers.opcode() == Some(Opcode::WriteOnly)
            && self.named() == Sge { address: 0, length: 0, key: Key::new(0) }
    }

    /// The MSN in its AETH.
    pub fn msn(&self) -> u32 {
        self.headers.aeth.expect("the packet has an AETH").msn.get()
    }

    /// The memory that its RETH names.
    pub fn named(&self) -> Sge {
        let Reth { address, key, length } = self.headers.reth.expect("the packet has a RETH");
        Sge { address: address.get(), length: length.get(), key: Key::new(key.get()) }
    }

    /// Its kind and its PSN.
    pub fn brief(&self) -> Brief {
        let aeth = self.headers.aeth.filter(|_| self.opcode() == Opcode::Acknowledge);
        match aeth.map(|aeth| Syndrome::from_raw(aeth.syndrome).expect("the syndrome is known")) {
            Some(Syndrome::Ack(_)) => Brief::Ack(self.psn()),
            Some(Syndrome::Rnr(_)) => Brief::Rnr(self.psn()),
            Some(Syndrome::Nak(nak)) => Brief::Nak(nak, self.psn()),
            None => Brief::Is(self.opcode(), self.psn()),
        }
    }
}

/// The kind and the PSN of each packet.
pub fn briefs(packets: &[Packet]) -> Vec<Brief> {
    packets.iter().map(Packet::brief).collect()
}

/// The payloads of packets, joined.
pub fn payloads(packets: &[Packet]) -> Vec<u8> {
    packets.iter().flat_map(|packet| packet.payload.iter().copied()).collect()
}
