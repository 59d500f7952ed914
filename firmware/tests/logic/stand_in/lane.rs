//! The stand-in's receive side: parsing, coalescing and the presented frame.

use std::collections::{BTreeMap, VecDeque};

use ferronic_bindings::card::map::{FRAME_WORDS, MAX_FRAME};
use ferronic_bindings::card::words::{Coalesce, FrameFlags, FrameKind, Place};
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::wire::roce::{Bth, ICRC_BYTES, Opcode};
use ferronic_bindings::wire::{ethernet, ip};
use zerocopy::FromBytes;

use super::datapath::{Datapath, Writing, at};

const IP_AT: usize = size_of::<ethernet::Header>();
const BTH_AT: usize = IP_AT + size_of::<ip::Header>() + size_of::<ip::Udp>();
const AFTER_BTH: usize = BTH_AT + size_of::<Bth>();

struct Frame {
    bytes: Vec<u8>,
    kind: FrameKind,
    source: u32,
    length: u32,
    /// Zeros, unless it is RoCE.
    bth: Bth,
}

impl Frame {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (ethernet, packet) = ethernet::Header::read_from_prefix(bytes).ok()?;
        let (header, _) = ip::Header::read_from_prefix(packet).ok()?;
        let end = IP_AT + usize::from(header.total_length.get());
        let (kind, bth, length) = if u32::from(ethernet.ether_type.get()) == ethernet::TYPE_ARP {
            (FrameKind::Arp, Bth::default(), 0)
        } else if u32::from(header.protocol) == ip::PROTOCOL_ICMP {
            (FrameKind::Icmp, Bth::default(), bytes.get(BTH_AT..end)?.len())
        } else {
            let (bth, rest) = Bth::read_from_prefix(bytes.get(BTH_AT..end)?).ok()?;
            let trailer = usize::from(bth.pad()) + ICRC_BYTES as usize;
            (FrameKind::Roce, bth, rest.len().checked_sub(trailer)?)
        };
        let (source, length) = (header.source.get(), length as u32);
        let fits = bytes.len() <= MAX_FRAME as usize;
        fits.then(|| Self { bytes: bytes.to_vec(), kind, source, length, bth })
    }

    fn slot(&self) -> u32 {
        self.bth.qpn.get() % MAX_QPS
    }

    /// The slot and the direction that it shares an admission with.
    fn stream(&self) -> Option<(u32, bool)> {
        let response = Opcode::from_raw(self.bth.opcode).is_some_and(Opcode::is_response);
        (self.kind == FrameKind::Roce).then_some((self.slot(), response))
    }

    fn copy(&self, card: &Datapath, iova: u64, offset: usize, bytes: u32) {
        if bytes != 0 {
            let (bytes, number) = (self.bytes[offset..][..bytes as usize].to_vec(), self.slot());
            card.writes.borrow_mut().push_back(Writing::Bytes {
                iova,
                bytes,
                number,
                polled: false,
            });
        }
    }
}

/// The packets that may follow one that firmware placed.
struct Admission {
    order: Coalesce,
    after: (u32, Bth),
    iova: u64,
    placed: u32,
}

impl Admission {
    fn is_followed_by(&self, frame: &Frame) -> bool {
        let (source, bth) = self.after;
        self.order.bytes != 0
            && (frame.source, frame.bth.qpn) == (source, bth.qpn)
            && frame.bth.psn.psn() == bth.psn.psn().plus(self.placed + 1)
    }

    fn admits(&self, frame: &Frame) -> bool {
        let Coalesce { packets, opcode, bytes } = self.order;
        self.is_followed_by(frame)
            && self.placed < packets
            && frame.length == bytes
            && (u32::from(frame.bth.opcode), frame.bth.ack_request()) == (opcode, 0)
    }
}

#[derive(Default)]
pub struct Lane {
    waiting: VecDeque<Frame>,
    presented: Option<Frame>,
    left_off: u64,
    admissions: BTreeMap<(u32, bool), Admission>,
}

impl Lane {
    pub fn receive(&mut self, bytes: &[u8]) {
        self.waiting.extend(Frame::parse(bytes));
    }

    pub fn is_presenting(&self) -> bool {
        self.presented.is_some()
    }

    pub fn is_busy(&self) -> bool {
        self.is_presenting() || !self.waiting.is_empty()
    }

    pub fn stop_coalescing(&mut self) {
        self.admissions.values_mut().for_each(|admission| admission.order.bytes = 0);
    }

    /// Places or presents the next frame.
    pub fn step(&mut self, card: &Datapath) {
        let Some(frame) = self.waiting.pop_front_if(|_| self.presented.is_none()) else { return };
        let admission = frame.stream().and_then(|stream| self.admissions.get_mut(&stream));
        if let Some(admission) = admission.filter(|admission| admission.admits(&frame)) {
            frame.copy(card, admission.iova, AFTER_BTH, frame.length);
            admission.iova += u64::from(frame.length);
            admission.placed += 1;
            return;
        }
        let ended = frame.stream().and_then(|stream| self.admissions.remove(&stream));
        let flags = FrameFlags::ACK_REQUEST.when(frame.bth.ack_request() == 1)
            | FrameFlags::SOLICITED.when(frame.bth.solicited() == 1);
        card.show(at!(frame_kind), frame.kind as u32);
        card.show(at!(frame_opcode), frame.bth.opcode.into());
        card.show(at!(frame_flags), flags.0);
        card.show(at!(frame_qpn), frame.bth.qpn.get());
        card.show(at!(frame_psn), frame.bth.psn.get());
        card.show(at!(frame_source), frame.source);
        card.show(at!(frame_length), frame.length);
        let followed = ended.as_ref().filter(|admission| admission.is_followed_by(&frame));
        self.left_off = followed.map_or(0, |admission| admission.iova);
        card.show(at!(frame_follows), followed.is_some().into());
        card.show(at!(frame_coalesced), ended.map_or(0, |admission| admission.placed));
        card.show(at!(coalesce), 0);
        let start = if frame.kind == FrameKind::Roce { AFTER_BTH } else { IP_AT };
        let words = frame.bytes[start..].as_chunks().0.iter().take(FRAME_WORDS as usize);
        for (register, &word) in (at!(frame_words)..).zip(words) {
            card.show(register, u32::from_be_bytes(word));
        }
        self.presented = Some(frame);
    }

    pub fn place(&mut self, card: &Datapath, iova: u64, place: Place) {
        let Place { bytes, offset, finish, follow } = place;
        let iova = if follow == 1 { self.left_off } else { iova };
        let frame = self.presented.as_ref().expect("a frame is presented");
        frame.copy(card, iova, offset as usize, bytes);
        let order = Coalesce::unpack(card.staged(at!(coalesce)));
        if let Some(frame) = self.presented.take_if(|_| finish == 1)
            && let Some(stream) = frame.stream()
        {
            let (after, iova) = ((frame.source, frame.bth), iova + u64::from(bytes));
            self.admissions.insert(stream, Admission { order, after, iova, placed: 0 });
        }
    }
}
