//! Turns the congestion window into the numbers that the send loop tests.
//!
//! Cutting a message costs both harts an event for each piece, so a large window cuts little. A small one must
//! cut finely, since one burst at a time would leave the link idle between them.

use ferronic_bindings::card::map::MAX_BURST_BYTES;

/// A requester asks for an ACK at least once in this many bytes.
const LONGEST_ACK_INTERVAL: u32 = 64 << 10;
/// A peer's hart needs this many bytes between two AckReqs to keep up with the link.
const SHORT_BURST: u32 = 16 << 10;
/// A window of this many bytes is ample: a hart works efficiently in it, and need not keep it exactly.
const AMPLE: u32 = 128 << 10;
/// One of this many can stay a quarter empty without the link going idle.
const ROOMY: u32 = 256 << 10;
/// Records compare PSNs that are up to a window and a message apart, so together those must stay under 2^23.
const MOST_PACKETS: u32 = 1 << 20;

pub struct Window {
    /// No descriptor is queued while this many packets are in flight.
    pub packets: u32,
    /// A QP that has stopped sends again once no more than this many are. In a large window that leaves room
    /// for several messages, which then share the cost of a turn.
    pub resume_at: u32,
    /// A message with no more than this many bytes left goes in one descriptor, or one READ request.
    pub whole_bytes: u32,
    /// Bytes between two AckReqs. On a hart of its own that is half of the window at most, so that the other
    /// half is in flight meanwhile. It is no more than `whole_bytes`.
    pub ack_interval: u32,
    /// Packets in each piece of a longer message.
    burst: u32,
    pub is_ample: bool,
}

impl Window {
    /// `is_shared` says that the hart's other QPs have work in flight, which fills the gaps of this one. A message
    /// may then overrun the window by half rather than be cut.
    #[inline(always)]
    pub fn new(bytes: u32, mtu_log: u8, is_shared: bool) -> Self {
        let packets = (bytes >> mtu_log).clamp(1, MOST_PACKETS);
        let is_ample = bytes >= if is_shared { AMPLE / 2 } else { AMPLE };
        let burst =
            (packets / 2).max(packets.min(SHORT_BURST >> mtu_log)).min(MAX_BURST_BYTES >> mtu_log);
        let whole_bytes = match bytes.min(2 * MAX_BURST_BYTES) {
            bytes if is_shared && bytes >= SHORT_BURST => bytes / 2 * 3,
            bytes if is_ample => bytes / 4 * 3,
            _ => burst << mtu_log,
        };
        let whole_bytes = whole_bytes.min(MAX_BURST_BYTES);
        Self {
            packets,
            resume_at: if bytes >= ROOMY { packets / 4 * 3 } else { packets - 1 },
            whole_bytes,
            ack_interval: (bytes >> u32::from(!is_shared))
                .min(whole_bytes)
                .min(LONGEST_ACK_INTERVAL),
            burst,
            is_ample,
        }
    }

    /// A new QP's window. The first ACK is slow, since the peer's caches are cold, so it is asked for early.
    #[inline(always)]
    pub fn first(bytes: u32, mtu_log: u8) -> Self {
        let window = Self::new(bytes, mtu_log, true);
        Self { burst: window.burst.min(LONGEST_ACK_INTERVAL >> mtu_log), ..window }
    }

    /// Whether even the pieces of a long message are long enough for a hart to work efficiently.
    #[inline(always)]
    pub fn has_long_bursts(&self, mtu_log: u8) -> bool {
        self.burst << mtu_log >= AMPLE
    }

    /// Packets for the next descriptor of a message that is too long for one. It keeps within a small
    /// window, but is no sliver of it.
    pub fn next_burst(&self, in_flight: u32) -> u32 {
        let least = if self.is_ample { self.burst } else { self.burst.div_ceil(2) };
        self.packets.saturating_sub(in_flight).max(least).min(self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_window_lets_a_packet_go_and_every_burst_ask_for_an_ack() {
        for mtu_log in 8..=12 {
            for bytes in (0..32).flat_map(|log| [(1 << log) - 1, 1 << log, 3 << log >> 1]) {
                let window = Window::new(bytes, mtu_log, bytes % 3 == 0);
                assert!(window.resume_at < window.packets);
                assert!(window.ack_interval <= window.whole_bytes);
                for in_flight in [0, window.resume_at, u32::MAX] {
                    let burst = window.next_burst(in_flight);
                    assert!((1..=window.packets).contains(&burst));
                    assert!(burst << mtu_log <= window.whole_bytes);
                }
            }
        }
    }
}
