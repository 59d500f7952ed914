//! Answers pings, on hart 0.
//!
//! Firmware never touches payload, so a ping's data goes to a buffer in host memory, and leaves from there
//! once it has landed.

use ferronic_bindings::card::words::FrameKind;
use ferronic_bindings::host::limits::ECHO_BUFFER_SIZE;
use ferronic_bindings::wire::ip;

use super::control_frame;
use crate::counters;
use crate::hal::{CurrentQp, Hardware, Lookup, Order, Packet, Reports, StreamKind, Transmitter};
use crate::queues::scheduler::Scheduler;

/// The most data in a ping that is answered: one packet of the transmitter.
const MAX_DATA: u32 = 4096;
/// Pings in progress.
const BUFFERS: u32 = 4;
const HOP_LIMIT: u8 = 64;
const HEADERS: u32 = (size_of::<ip::Header>() + size_of::<ip::Echo>()) as u32;

const _: () = assert!(BUFFERS * MAX_DATA <= ECHO_BUFFER_SIZE);

pub struct Echo {
    /// The host's buffer.
    pub iova: u64,
    /// The tag of the last reply, which counts them.
    queued: u32,
}

impl Echo {
    pub fn new(hw: impl Hardware) -> Self {
        CurrentQp(hw).select(0);
        Self { iova: 0, queued: Transmitter(hw).retired(StreamKind::Requests) }
    }

    /// Handles the current ICMP frame.
    pub fn handle_frame<H: Hardware>(&mut self, hw: H, scheduler: &Scheduler) {
        let (packet, bytes) = (Packet(hw), Packet(hw).length());
        let [header @ .., first, second] = packet.control_headers();
        let header: ip::Header = zerocopy::transmute!(header);
        let ping: ip::Echo = zerocopy::transmute!([first, second]);
        if (ping.kind, ping.code) != (ip::Echo::REQUEST, 0)
            || header.is_fragment()
            || bytes > MAX_DATA
            || self.queued.wrapping_sub(Transmitter(hw).retired(StreamKind::Requests)) >= BUFFERS
            || !scheduler.has_descriptor(hw, 0)
        {
            return packet.discard(counters::CONTROL_DROPPED);
        }
        let (source, destination) = (header.destination, header.source);
        // Nothing would slow a reply down if it were marked, so it must not claim ECN.
        let traffic_class = header.traffic_class & !(ip::ECN_BITS as u8);
        let mut header =
            ip::Header { source, destination, traffic_class, hop_limit: HOP_LIMIT, ..header };
        header.seal();
        let [a, b, c, d, e] = zerocopy::transmute!(header);
        let [f, g] = zerocopy::transmute!(ping.reply());
        control_frame::stage(hw, packet.source_mac(), &[a, b, c, d, e, f, g]);

        self.queued = self.queued.wrapping_add(1);
        let iova = self.iova + u64::from(self.queued % BUFFERS * MAX_DATA);
        Lookup(hw).take_unchecked(iova, bytes);
        packet.place_part(Packet::<H>::IP_AT + HEADERS, bytes);
        packet.finish();
        Lookup(hw).take_unchecked(iova, bytes);
        Transmitter(hw).queue(self.queued, Order::control(FrameKind::Icmp).after_writes(true));
        Reports(hw).count(counters::PING_REPLIES);
    }
}
