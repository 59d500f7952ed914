//! Answers pings, on hart 0 and through QP slot 0.
//!
//! Firmware never touches payload, so a ping's data goes to a buffer in host memory and leaves from
//! there once a fence has passed.

use ferronic_bindings::card::words::{Counts, Fence, FrameKind, SignalFlags};
use ferronic_bindings::host::limits::ECHO_BUFFER_SIZE;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::wire::{ethernet, ip};
use heapless::Deque;

use crate::flow::Flow;
use crate::hardware::{Datapath, Hardware};
use crate::hart::Hart;
use crate::neighbours;

/// The most data in a ping that is answered: one packet of the transmitter.
const MAX_DATA: u32 = 4096;
/// Pings in progress. Each takes one of the hart's runs.
pub const BUFFERS: u32 = 4;
const HOP_LIMIT: u8 = 64;
const HEADERS: u32 = (size_of::<ip::Header>() + size_of::<ip::Echo>()) as u32;

const _: () = assert!(BUFFERS * MAX_DATA <= ECHO_BUFFER_SIZE);

/// A reply whose data is on its way to host memory.
struct Reply {
    mac: [u32; 2],
    head: [u32; 7],
    iova: u64,
    bytes: u32,
}

pub struct Echo {
    /// The host's buffer.
    pub iova: u64,
    landing: Deque<Reply, { BUFFERS as usize }>,
    /// Pings accepted, wrapping, and how many of them still use a buffer.
    accepted: u32,
    busy: u32,
    flow: Option<Flow>,
}

impl Echo {
    #[inline(always)]
    pub fn new() -> Self {
        Self { iova: 0, landing: Deque::new(), accepted: 0, busy: 0, flow: None }
    }

    /// Handles the presented ICMP frame.
    pub fn take_frame<H: Hardware>(&mut self, hart: &Hart<H>) {
        let hw = hart.hw;
        let [header @ .., first, second] = neighbours::head_of_frame(hw);
        let header: ip::Header = zerocopy::transmute!(header);
        let ping: ip::Echo = zerocopy::transmute!([first, second]);
        let bytes = hw.read(|r| &r.frame_length);
        if (ping.kind, ping.code) != (ip::Echo::REQUEST, 0)
            || header.is_fragment()
            || bytes > MAX_DATA
            || self.busy == BUFFERS
        {
            return hart.drop_frame(Tally::ControlDropped);
        }
        let (high, low) = (hw.read(|r| &r.frame_qpn), hw.read(|r| &r.frame_psn));
        let iova = self.iova + u64::from(self.accepted % BUFFERS * MAX_DATA);
        hw.place(iova, size_of::<ethernet::Header>() as u32 + HEADERS, bytes, true);
        hw.write(|r| &r.fence, Fence { number: 0, polled: 0 }.pack());

        let (source, destination) = (header.destination, header.source);
        let mut header = ip::Header { source, destination, hop_limit: HOP_LIMIT, ..header };
        header.seal();
        let [a, b, c, d, e] = zerocopy::transmute!(header);
        let [f, g] = zerocopy::transmute!(ping.reply());
        let reply =
            Reply { mac: [high << 24 | low, high >> 8], head: [a, b, c, d, e, f, g], iova, bytes };
        if self.landing.push_back(reply).is_ok() {
            self.accepted = self.accepted.wrapping_add(1);
            self.busy += 1;
        }
    }

    /// Handles a signal for slot 0.
    pub fn take_signal<H: Hardware>(&mut self, hart: &Hart<H>, flags: SignalFlags) {
        let hw = hart.hw;
        if !flags.contains(SignalFlags::COUNTED) {
            return;
        }
        let counts = Counts::unpack(hw.read(|r| &r.counts));
        let flow = self.flow.get_or_insert_with(|| Flow::open(hw, 0, false, FrameKind::Icmp));
        flow.retire(counts.requests);
        self.busy -= counts.requests;
        for _ in 0..counts.fences {
            let Some(reply) = self.landing.pop_front() else { return };
            neighbours::stage_frame(hw, reply.mac, &reply.head, reply.bytes);
            hw.stage_gather(0, reply.iova, reply.bytes);
            flow.start(hw, 0);
            hart.count(Tally::PingReplies);
        }
    }
}
