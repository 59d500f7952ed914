//! The current packet: its headers by name, and the placing of its bytes.
//!
//! Each accessor reads one register when it is called, so a field that is not needed costs nothing.
//! Nothing may be read once the packet has been finished.

use ferronic_bindings::card::words::{FrameFlags, FrameKind, Place};
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::{Key, Psn, Qpn};
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_bindings::wire::roce::{Bth, Reth};
use ferronic_bindings::wire::{ethernet, ip};

use super::counter::Counter;
use super::events::Reports;
use super::hardware::{Hardware, join};

/// The frame at the head of the hart's RX queue.
#[derive(Clone, Copy)]
pub struct Packet<H>(pub H);

/// Packets that one order can have hardware skip.
const MOST_SKIPPED: u32 = Place::unpack(u32::MAX).offset;
const FINISH: Place = Place { finish: 1, ..Place::unpack(0) };

impl<H: Hardware> Packet<H> {
    /// Where the IP header starts in a frame.
    pub const IP_AT: u32 = size_of::<ethernet::Header>() as u32;
    /// Where the extension headers do.
    pub const AFTER_BTH: u32 =
        Self::IP_AT + (size_of::<ip::Header>() + size_of::<ip::Udp>() + size_of::<Bth>()) as u32;

    pub fn kind(self) -> FrameKind {
        FrameKind::from_raw(self.0.read(|r| &r.frame_kind) as u8).unwrap_or(FrameKind::Ethernet)
    }

    pub fn source_ip(self) -> u32 {
        self.0.read(|r| &r.frame_source)
    }

    pub fn opcode(self) -> u32 {
        self.0.read(|r| &r.frame_opcode)
    }

    pub fn qpn(self) -> Qpn {
        Qpn::new(self.0.read(|r| &r.frame_qpn))
    }

    pub fn psn(self) -> Psn {
        Psn::from_register(self.0.read(|r| &r.frame_psn))
    }

    pub fn flags(self) -> FrameFlags {
        FrameFlags(self.0.read(|r| &r.frame_flags))
    }

    /// Bytes after the BTH, or after the header of a ping. Of any other frame, all its bytes.
    pub fn length(self) -> u32 {
        self.0.read(|r| &r.frame_length)
    }

    /// Of an RC or UC packet: bytes after its extension headers.
    pub fn payload_bytes(self) -> u32 {
        self.0.read(|r| &r.frame_payload)
    }

    /// Of an RC or UC packet: where its payload starts in the frame.
    pub fn payload_at(self) -> u32 {
        Self::AFTER_BTH + self.length() - self.payload_bytes()
    }

    /// A word of what follows the BTH.
    pub fn word(self, index: usize) -> u32 {
        self.0.read(|r| r.frame_words.get(index).unwrap_or(&r.frame_words[0]))
    }

    fn long(self, index: usize) -> u64 {
        join(self.word(index + 1), self.word(index))
    }

    /// The RETH's DMA length.
    pub fn reth_length(self) -> u32 {
        self.word(3)
    }

    /// The memory that the RETH names. An AtomicETH starts alike, and has no length.
    pub fn remote_memory(self, length: u32) -> Sge {
        Sge { address: self.long(0), length, key: Key::new(self.word(2)) }
    }

    /// The AtomicETH's value to swap in or to add, and the one to compare with.
    pub fn atomic_operands(self) -> (u64, u64) {
        (self.long(3), self.long(5))
    }

    /// The AETH's syndrome.
    pub fn syndrome(self) -> u8 {
        (self.word(0) >> 24) as u8
    }

    /// The AtomicAckETH's original value.
    pub fn original_value(self) -> u64 {
        self.long(1)
    }

    /// The ImmDt or the IETH of an RC or UC packet.
    pub fn immediate(self, has_reth: bool) -> u32 {
        self.word(if has_reth { size_of::<Reth>() / 4 } else { 0 })
    }

    /// The DETH's Q_Key.
    pub fn qkey(self) -> u32 {
        self.word(0)
    }

    /// The DETH's source QP.
    pub fn source_qpn(self) -> Qpn {
        Qpn::new(self.word(1))
    }

    /// Of ARP or ICMP: who sent it.
    pub fn source_mac(self) -> Mac {
        let [_, a, b, c] = self.qpn().get().to_be_bytes();
        let [_, d, e, f] = self.psn().get().to_be_bytes();
        [a, b, c, d, e, f]
    }

    /// Of ARP or ICMP: the 28 bytes after the Ethernet header, in wire order.
    #[inline(never)]
    pub fn control_headers(self) -> [u32; 7] {
        core::array::from_fn(|word| self.word(word).to_be())
    }

    /// Packets that hardware has placed before this one, since the last that was admitted.
    pub fn placed_before(self) -> u32 {
        self.0.read(|r| &r.frame_placed)
    }

    /// The PSN after that of the peer's last packet in this direction, even if hardware placed or skipped that.
    pub fn psn_after_last(self) -> Psn {
        Psn::from_register(self.0.read(|r| &r.frame_next_psn))
    }

    /// Whether it follows those, and its payload fits behind them.
    pub fn follows(self) -> bool {
        self.0.read(|r| &r.frame_follows) != 0
    }

    /// Places its payload at the last lookup, and finishes it. With `admit`, hardware goes on to place
    /// the MIDDLE packets behind it.
    pub fn place(self, admit: bool) {
        self.0.write(|r| &r.place, Place { whole: 1, admit: admit.into(), ..FINISH }.pack());
    }

    /// Places its payload behind the packets that it [follows](Self::follows), and finishes it.
    pub fn place_following(self) {
        self.0.write(|r| &r.place, Place { whole: 1, follow: 1, ..FINISH }.pack());
    }

    /// Places bytes of the frame at the last lookup, and moves that past them.
    pub fn place_part(self, offset: u32, bytes: u32) {
        self.0.write(|r| &r.place, Place { offset, bytes, ..Place::default() }.pack());
    }

    /// Lets go of it.
    pub fn finish(self) {
        self.0.write(|r| &r.place, FINISH.pack());
    }

    /// Lets go of it unused, and has hardware skip up to `packets` that follow it with the next PSNs. A window of
    /// them comes behind each loss, just when the hart has the repair to see to.
    #[inline(always)]
    pub fn skip(self, packets: u32, why: Counter) {
        let place = Place { skip: 1, offset: packets.min(MOST_SKIPPED), ..FINISH };
        self.0.write(|r| &r.place, place.pack());
        Reports(self.0).count(why);
    }

    /// Lets go of it unused, and counts why.
    #[cold]
    #[inline(never)]
    pub fn discard(self, why: Counter) {
        self.finish();
        Reports(self.0).count(why);
    }
}
