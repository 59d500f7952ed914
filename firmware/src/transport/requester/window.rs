//! Turns the congestion window into the numbers that the send loop tests.

use crate::queues::stream::BURST_PACKETS;

/// A requester asks for an ACK at least once in this many bytes.
const LONGEST_ACK_INTERVAL: u32 = 64 << 10;
/// A message of this many bytes goes whole if the window is as large. Each cut costs both harts an event.
const WHOLE_BYTES: u32 = 64 << 10;
/// Otherwise a burst is half of the window, so that two overlap, but a peer's hart needs this many bytes
/// between two AckReqs to keep up with the link.
const SHORT_BURST_BYTES: u32 = 16 << 10;
/// A window of this many bytes can stay a quarter empty without the link going idle.
const ROOMY: u32 = 256 << 10;
/// Records compare PSNs that are up to a window and a message apart, so together those must stay under 2^23.
const MOST_PACKETS: u32 = 1 << 20;

pub struct Window {
    /// No descriptor is queued while this many packets are in flight.
    pub packets: u32,
    /// A QP that has stopped sends again once no more than this many are. In a large window that leaves room
    /// for several messages, which then share the cost of a turn.
    pub resume_at: u32,
    /// The most payload in one descriptor, or in the response to one READ request. It is a number of packets.
    pub burst_bytes: u32,
    /// Bytes between two AckReqs. It is half of the window at most, so that the other half is in flight
    /// meanwhile, and no more than a burst.
    pub ack_interval: u32,
}

impl Window {
    #[inline(always)]
    pub fn new(bytes: u32, mtu_log: u8) -> Self {
        let packets = (bytes >> mtu_log).clamp(1, MOST_PACKETS);
        let least = if bytes >= WHOLE_BYTES { WHOLE_BYTES } else { SHORT_BURST_BYTES };
        let burst = (packets / 2).max(packets.min(least >> mtu_log)).min(BURST_PACKETS);
        let burst_bytes = burst << mtu_log;
        Self {
            packets,
            resume_at: if bytes >= ROOMY { packets / 4 * 3 } else { packets - 1 },
            burst_bytes,
            ack_interval: (bytes / 2).min(burst_bytes).min(LONGEST_ACK_INTERVAL),
        }
    }

    /// Whether it is large enough for a hart to work efficiently.
    #[inline(always)]
    pub fn is_ample(&self, mtu_log: u8) -> bool {
        self.packets << mtu_log >= WHOLE_BYTES
    }

    /// Packets for the next descriptor of a message that is too long for one. It keeps within a small
    /// window, but is no sliver of it.
    pub fn next_burst(&self, in_flight: u32, mtu_log: u8) -> u32 {
        let burst = self.burst_bytes >> mtu_log;
        if self.burst_bytes > WHOLE_BYTES {
            return burst;
        }
        self.packets
            .saturating_sub(in_flight)
            .max(burst.div_ceil(2))
            .max(SHORT_BURST_BYTES >> mtu_log >> 1)
            .min(burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_window_lets_a_packet_go_and_every_burst_ask_for_an_ack() {
        for mtu_log in 8..=12 {
            for bytes in (0..32).flat_map(|log| [(1 << log) - 1, 1 << log, 3 << log >> 1]) {
                let window = Window::new(bytes, mtu_log);
                assert!(window.resume_at < window.packets);
                assert!(window.ack_interval <= window.burst_bytes);
                for in_flight in [0, window.resume_at, u32::MAX] {
                    let burst = window.next_burst(in_flight, mtu_log);
                    assert!((1..=window.packets.min(BURST_PACKETS)).contains(&burst));
                }
            }
        }
    }
}
