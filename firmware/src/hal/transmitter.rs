//! TX descriptors. Each is made of the current QP's template, the last lookup and an [`Order`].

use ferronic_bindings::card::map::{IMMEDIATE_WORD, SLOWEST_PACE};
use ferronic_bindings::card::words::{Action, FrameKind, Transmit};
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_bindings::wire::roce::{CNP_OPCODE, Opcode, Syndrome};

use super::hardware::{Hardware, split};

/// One of a QP's two TX streams.
#[derive(Clone, Copy)]
pub enum StreamKind {
    Requests,
    Responses,
}

/// What to send, and how. Each method adds to it.
#[derive(Clone, Copy)]
pub struct Order(u32);

impl Order {
    const NONE: Transmit = Transmit::unpack(0);
    /// The request that the last lookup found in a send WQE.
    pub const WQE: Self = Self(Transmit { from_wqe: 1, ..Self::NONE }.pack());
    /// A congestion notification packet.
    pub const CNP: Self = Self(Transmit { opcode: CNP_OPCODE, ..Self::NONE }.pack()).urgent();

    const fn with(self, fields: Transmit) -> Self {
        Self(self.0 | fields.pack())
    }

    /// A request. `opcode` is that of the message as one packet.
    pub const fn request(opcode: Opcode) -> Self {
        Self(0).with(Transmit { opcode: opcode as u32, ..Self::NONE })
    }

    /// A response. It waits until the hart's earlier writes have landed, so that an ACK never
    /// overtakes the bytes that it covers, and a READ sees the WRITE before it.
    pub const fn response(opcode: Opcode) -> Self {
        Self::request(opcode).with(Transmit { response: 1, ..Self::NONE }).after_writes(true)
    }

    /// A frame that is not RoCE.
    pub const fn control(kind: FrameKind) -> Self {
        Self(0).with(Transmit { kind: kind as u32, ..Self::NONE })
    }

    /// No packet, but an action on a whole stream.
    pub const fn about(stream: StreamKind, action: Action) -> Self {
        Self(0).with(Transmit { response: stream as u32, action: action as u32, ..Self::NONE })
    }

    /// It has no payload, and goes ahead of every stream.
    pub const fn urgent(self) -> Self {
        self.with(Transmit { action: Action::Urgent as u32, ..Self::NONE })
    }

    pub const fn ack_request(self, set: bool) -> Self {
        self.with(Transmit { ack_request: set as u32, ..Self::NONE })
    }

    pub const fn solicited(self, set: bool) -> Self {
        self.with(Transmit { solicited: set as u32, ..Self::NONE })
    }

    pub const fn after_writes(self, set: bool) -> Self {
        self.with(Transmit { after_writes: set as u32, ..Self::NONE })
    }

    /// Its retirement notifies the hart.
    pub const fn notify(self, set: bool) -> Self {
        self.with(Transmit { notify: set as u32, ..Self::NONE })
    }

    /// Its packets may have arrived before, so they are not timed.
    pub const fn repeat(self, set: bool) -> Self {
        self.with(Transmit { repeat: set as u32, ..Self::NONE })
    }

    /// Only this many packets of the payload, which do not end the message. A READ asks for as many.
    pub const fn first_packets(self, packets: u32) -> Self {
        self.with(Transmit { packets, ..Self::NONE })
    }
}

/// The hart's way into the transmitter.
#[derive(Clone, Copy)]
pub struct Transmitter<H>(pub H);

impl<H: Hardware> Transmitter<H> {
    fn stage_word(self, index: u32, word: u32) {
        self.0.write(|r| &r.extension[index as usize], word);
    }

    pub fn stage_psn(self, psn: Psn) {
        self.0.write(|r| &r.psn, psn.to_register());
    }

    /// `msn` has 24 bits.
    pub fn stage_aeth(self, syndrome: Syndrome, msn: u32) {
        self.stage_word(IMMEDIATE_WORD, u32::from(syndrome.raw()) << 24 | msn);
    }

    /// Sixteen zero bytes: the RETH of an empty WRITE, or the body of a CNP.
    pub fn stage_zeros(self) {
        (0..4).for_each(|index| self.stage_word(index, 0));
    }

    /// The AtomicAckETH.
    pub fn stage_original_value(self, value: u64) {
        let [low, high] = split(value);
        self.stage_word(IMMEDIATE_WORD + 1, high);
        self.stage_word(IMMEDIATE_WORD + 2, low);
    }

    /// The DETH, and the immediate data that may follow it.
    pub fn stage_deth(self, qkey: u32, source: Qpn, immediate: u32) {
        self.stage_word(0, qkey);
        self.stage_word(1, source.get());
        self.stage_word(2, immediate);
    }

    /// The 28 bytes after the Ethernet header of ARP or ICMP, in wire order.
    #[inline(never)]
    pub fn stage_control_headers(self, words: &[u32; 7]) {
        (0..7).zip(words).for_each(|(index, &word)| self.stage_word(index, u32::from_be(word)));
    }

    /// Starts an order with a tag. For a descriptor, the hart must have [room](Self::room).
    pub fn queue(self, tag: u32, order: Order) {
        self.0.write(|r| &r.tag, tag);
        self.start(order);
    }

    /// Starts what needs no room: an urgent packet, or an abort.
    pub fn start(self, order: Order) {
        self.0.write(|r| &r.transmit, order.0);
    }

    /// Limits each of the QP's streams to this many Mb/s of payload.
    pub fn set_rate(self, rate: Option<u32>) {
        // 64 bytes at 1 Mb/s last 128,000 datapath cycles.
        let pace = rate.map_or(0, |rate| (256 * 128_000 / rate.max(1)).min(SLOWEST_PACE));
        self.queue(pace, Order::about(StreamKind::Requests, Action::Pace));
        self.start(Order::about(StreamKind::Responses, Action::Pace));
    }

    /// How many more descriptors the hart may queue.
    pub fn room(self) -> u32 {
        self.0.read(|r| &r.tx_room)
    }

    /// Asks for an event whenever there is this much room, or with zero for none.
    pub fn want_room(self, descriptors: u32) {
        self.0.write(|r| &r.tx_room_wanted, descriptors);
    }

    /// The tag of the stream's last descriptor that has retired.
    pub fn retired(self, stream: StreamKind) -> u32 {
        self.0.read(|r| &r.retired[stream as usize])
    }

    /// When the last request did.
    pub fn retired_at(self) -> u32 {
        self.0.read(|r| &r.retired_ticks)
    }

    /// The tag of the descriptor that the last notification reports as unreadable.
    pub fn fault_tag(self, stream: StreamKind) -> u32 {
        self.0.read(|r| &r.fault_tag[stream as usize])
    }

    pub fn own_mac(self) -> Mac {
        let [_, _, a, b] = self.0.read(|r| &r.mac_high).to_be_bytes();
        let [c, d, e, f] = self.0.read(|r| &r.mac_low).to_be_bytes();
        [a, b, c, d, e, f]
    }

    /// Sets the card's address. While it is zero, the receiver drops every frame.
    pub fn set_own_ip(self, ip: u32) {
        self.0.write(|r| &r.ip, ip);
    }

    pub fn set_vlan(self, vlan: u32) {
        self.0.write(|r| &r.vlan, vlan);
    }

    /// Whether the receiver takes frames that are not for the card itself, and pings as such frames.
    pub fn pass_frames(self, passes: bool) {
        self.0.write(|r| &r.passes_frames, passes.into());
    }
}
