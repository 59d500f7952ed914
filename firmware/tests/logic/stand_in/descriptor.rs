//! A TX descriptor, and the packets that are cut off it. It reads payload only as each one leaves.

use ferronic_bindings::card::map::{EXTENSION_WORDS, IMMEDIATE_WORD, MAX_BURST_BYTES};
use ferronic_bindings::card::words::{Action, FrameKind, Transmit};
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_bindings::wire::frame::{Body, Frame, Ip, Packet};
use ferronic_bindings::wire::ip::ECN_BITS;
use ferronic_bindings::wire::roce::{CNP_OPCODE, CNP_TRAFFIC_CLASS, Opcode, Parts, UC_OPCODES};
use ferronic_rig::Memory;

use super::lookup::{Payload, Walker};
use super::registers::{Context, Staged, at};
use super::response_timer::SentRequest;

type Extension = [u32; EXTENSION_WORDS as usize];

/// A packet's payload could not be read.
pub struct Unreadable;

pub struct Descriptor {
    pub order: Transmit,
    pub action: Action,
    pub slot: u32,
    pub tag: u32,
    /// The index of the WQE that it was made from.
    pub wqe: Option<u32>,
    /// Bytes that it has yet to read.
    pub rest: u32,
    context: Context,
    source_ip: u32,
    opcode: Opcode,
    extension: Extension,
    psn: Psn,
    payload: Payload,
    starts: bool,
}

/// The opcode and the extension headers of a WQE. A READ asks for `read_bytes` from the offset on.
fn headers_of(wqe: &SendWqe, payload: &Payload, read_bytes: u32) -> (Opcode, Extension) {
    let opcode = match SendOpcode::from_raw(wqe.opcode) {
        Some(SendOpcode::Write) => Opcode::WriteOnly,
        Some(SendOpcode::WriteImmediate) => Opcode::WriteOnlyImmediate,
        Some(SendOpcode::Send) => Opcode::SendOnly,
        Some(SendOpcode::SendImmediate) => Opcode::SendOnlyImmediate,
        Some(SendOpcode::SendInvalidate) => Opcode::SendOnlyInvalidate,
        Some(SendOpcode::Read) => Opcode::ReadRequest,
        Some(SendOpcode::CompareSwap) => Opcode::CompareSwap,
        Some(SendOpcode::FetchAdd) => Opcode::FetchAdd,
        Some(SendOpcode::AtomicWrite) => Opcode::AtomicWrite,
        other => panic!("{other:?} has no packets"),
    };
    let halves = |number: u64| [(number >> 32) as u32, number as u32];
    let [a, b] = halves(wqe.remote_address.wrapping_add(payload.offset.into()));
    let is_atomic = opcode.parts().contains(Parts::ATOMIC);
    let length = if opcode == Opcode::ReadRequest { read_bytes } else { payload.length };
    let [c, d] = if is_atomic { halves(wqe.detail[0]) } else { [length, wqe.immediate] };
    let [e, f] = halves(wqe.detail[1]);
    (opcode, [a, b, wqe.remote_key.get(), c, d, e, f])
}

/// The opcode of a packet, from that of its message as one packet.
fn opcode_at(only: Opcode, is_first: bool, is_last: bool) -> Opcode {
    use Opcode::*;
    let [first, middle, last] = match only {
        _ if is_first && is_last => return only,
        SendOnly => [SendFirst, SendMiddle, SendLast],
        SendOnlyImmediate => [SendFirst, SendMiddle, SendLastImmediate],
        SendOnlyInvalidate => [SendFirst, SendMiddle, SendLastInvalidate],
        WriteOnly => [WriteFirst, WriteMiddle, WriteLast],
        WriteOnlyImmediate => [WriteFirst, WriteMiddle, WriteLastImmediate],
        ReadResponseOnly => [ReadResponseFirst, ReadResponseMiddle, ReadResponseLast],
        _ => return only,
    };
    match (is_first, is_last) {
        (true, _) => first,
        (_, true) => last,
        _ => middle,
    }
}

impl Descriptor {
    pub fn new(mut order: Transmit, staged: &Staged, walker: &Walker) -> Self {
        let action = Action::from_raw(order.action as u8).expect("the action is known");
        let context = *staged.context();
        // Like an ACK, a CNP has no payload and is no request.
        let known =
            if order.opcode == CNP_OPCODE { Opcode::Acknowledge as u32 } else { order.opcode };
        let mut opcode = Opcode::from_raw(known as u8).expect("the opcode is known");
        let (mut extension, mut wqe) = (staged.array(at!(extension)), None);
        if order.from_wqe == 1 {
            let (index, found) = walker.wqe();
            let read_bytes = context.read_bytes(order.packets, walker.payload().length);
            ((opcode, extension), wqe) =
                (headers_of(found, walker.payload(), read_bytes), Some(*index));
            let takes_receive = opcode.parts().contains(Parts::PAYLOAD)
                && !matches!(opcode, Opcode::WriteOnly | Opcode::AtomicWrite);
            order.solicited = (takes_receive && found.flags.contains(SendFlags::SOLICITED)).into();
        }
        let has_payload =
            opcode.parts().contains(Parts::PAYLOAD) || order.kind != FrameKind::Roce as u32;
        let payload = match action {
            Action::Queue if has_payload => walker.payload().clone(),
            _ => Payload::default(),
        };
        let packets = if has_payload { order.packets } else { 0 };
        let rest = match packets {
            0 => payload.length,
            packets => packets << context.settings().mtu_log,
        };
        assert!(rest <= MAX_BURST_BYTES, "a burst of {rest} bytes is too long");
        assert!(packets == 0 || rest < payload.length, "a burst leaves no last packet");
        Self {
            order,
            action,
            slot: staged.current,
            tag: staged.get(at!(tag)),
            wqe,
            rest,
            context,
            source_ip: staged.get(at!(ip)),
            opcode,
            extension,
            psn: Psn::new(staged.get(at!(psn)) >> 8),
            starts: payload.offset == 0,
            payload,
        }
    }

    fn is_uc(&self) -> bool {
        self.context.settings().unreliable == 1
    }

    /// The payload of the next packet.
    pub fn next_bytes(&self) -> u32 {
        self.rest.min(1 << self.context.settings().mtu_log)
    }

    /// What the response timer hears of the next packet, if that is an RC request.
    pub fn next_request(&self) -> Option<SentRequest> {
        let is_other =
            self.opcode.is_response() || self.opcode.parts().contains(Parts::DETH) || self.is_uc();
        let is_last = self.rest == self.next_bytes();
        let retires = is_last && self.action == Action::Queue;
        (self.order.kind == FrameKind::Roce as u32 && !is_other).then(|| SentRequest {
            slot: self.slot,
            psn: self.psn,
            last_psn: if retires { Psn::new(self.tag >> 8) } else { self.psn },
            ack_request: is_last && self.order.ack_request == 1,
            is_repeat: self.order.repeat == 1,
        })
    }

    /// The next packet's frame. Only RoCE goes anywhere.
    pub fn cut(&mut self, memory: &Memory, source: Mac) -> Result<Option<Vec<u8>>, Unreadable> {
        let (is_roce, mtu_log) =
            (self.order.kind == FrameKind::Roce as u32, self.context.settings().mtu_log);
        assert!(!is_roce || (8..=12).contains(&mtu_log), "the QP has no MTU");
        let (bytes, psn) = (self.next_bytes(), self.psn);
        (self.rest, self.psn) = (self.rest - bytes, psn.plus(1));
        let is_last = self.rest == 0 && self.order.packets == 0;
        let opcode = opcode_at(self.opcode, std::mem::take(&mut self.starts), is_last);

        let words = opcode.extension_bytes() / 4;
        let is_shifted = words == 1 || opcode == Opcode::AtomicAcknowledge;
        let headers = &self.extension[if is_shifted { IMMEDIATE_WORD as usize } else { 0 }..];
        let mut body = headers[..words].iter().flat_map(|word| word.to_be_bytes()).collect();
        self.read(memory, bytes, &mut body)?;
        if !is_roce {
            return Ok(None);
        }
        let mut packet =
            Packet { payload: &body, ..Packet::new(opcode, self.context.peer_qpn(), psn) };
        packet.bth.opcode |= if self.is_uc() { UC_OPCODES as u8 } else { 0 };
        packet.bth.set_ack_request(
            (self.rest == 0 && self.order.ack_request == 1 && !self.is_uc()).into(),
        );
        packet.bth.set_solicited((is_last && self.order.solicited == 1).into());
        let route = self.context.route();
        let mut ip = Ip::new(self.source_ip.into(), route.ip.into());
        ip.traffic_class = route.traffic_class;
        if self.action == Action::Urgent {
            ip.traffic_class &= !ECN_BITS as u8;
        }
        if self.order.opcode == CNP_OPCODE {
            assert_eq!(self.action, Action::Urgent, "a CNP waits in a stream");
            assert_eq!((psn.get(), &self.extension[..4]), (0, &[0; 4][..]), "a CNP is not zeroed");
            packet = Packet::cnp(self.context.peer_qpn());
            ip.traffic_class = CNP_TRAFFIC_CLASS as u8;
        }
        let ([a, b], [c, d, e, f]) = (route.mac_high.to_be_bytes(), route.mac_low.to_be_bytes());
        let body = Body::Roce(ip, packet);
        Ok(Some(Frame { destination: [a, b, c, d, e, f], source, body }.to_bytes()))
    }

    fn read(
        &mut self,
        memory: &Memory,
        mut wanted: u32,
        to: &mut Vec<u8>,
    ) -> Result<(), Unreadable> {
        let mut is_readable = true;
        while wanted != 0 {
            let (iova, length) =
                self.payload.pieces.pop_front().expect("the pieces hold the burst");
            let (bytes, start) = (length.min(wanted), to.len());
            to.resize(start + bytes as usize, 0);
            is_readable &= memory.dma_read(iova, &mut to[start..]);
            if bytes < length {
                self.payload.pieces.push_front((iova + u64::from(bytes), length - bytes));
            }
            wanted -= bytes;
        }
        is_readable.then_some(()).ok_or(Unreadable)
    }
}
