//! How many packets one requester may have unacknowledged.
//!
//! It hears of acknowledgements, losses and timeouts, and touches no hardware. A loss halves the window,
//! in case the peer is overrun. After a timeout one descriptor goes at a time: the peer may only be busy,
//! and a window of duplicates would make it busier.

use crate::queues::stream::BURST_PACKETS;

const LARGEST: u32 = 256;
/// Losses alone leave this much, which still fills a link inside a data centre.
const SMALLEST_AFTER_LOSS: u32 = 32;
/// Above that, the window grows by a packet for this many that are acknowledged.
const GROWTH_DIVISOR: u32 = 8;
const SHORTEST_BURST: u32 = 16;
/// A requester asks for an ACK at least once in this many bytes.
const LONGEST_ACK_INTERVAL: u32 = 64 << 10;

pub struct Window {
    /// No descriptor is queued while this many packets are in flight.
    pub packets: u32,
    /// A QP that has stopped sends again once no more than this many are. While all is well, that leaves room
    /// for several messages, which then share the cost of a turn.
    pub resume_at: u32,
    /// The most payload in one descriptor, which is a number of whole packets.
    pub burst_bytes: u32,
    /// Bytes between two AckReqs. It is a quarter of the window at most, so that ACKs open the window
    /// in steps, and no more than a burst.
    pub ack_interval: u32,
    mtu_log: u8,
}

impl Window {
    pub fn new(mtu_log: u8) -> Self {
        Self::of(LARGEST, mtu_log)
    }

    fn of(packets: u32, mtu_log: u8) -> Self {
        let burst_bytes = (packets / 4).clamp(SHORTEST_BURST, BURST_PACKETS) << mtu_log;
        let ack_interval = ((packets << mtu_log) / 4).min(LONGEST_ACK_INTERVAL);
        let resume_at = if packets == LARGEST { packets / 4 * 3 } else { packets - 1 };
        Self { packets, resume_at, burst_bytes, ack_interval, mtu_log }
    }

    /// Whether acknowledgements can widen it no further.
    pub fn is_fully_open(&self) -> bool {
        self.packets == LARGEST
    }

    pub fn handle_ack(&mut self, packets: u32) {
        let wider = if self.packets < SMALLEST_AFTER_LOSS {
            (self.packets + packets).min(SMALLEST_AFTER_LOSS)
        } else {
            (self.packets + packets.div_ceil(GROWTH_DIVISOR)).min(LARGEST)
        };
        *self = Self::of(wider, self.mtu_log);
    }

    pub fn handle_loss(&mut self) {
        let halved = (self.packets / 2).max(SMALLEST_AFTER_LOSS);
        *self = Self::of(halved.min(self.packets), self.mtu_log);
    }

    pub fn handle_timeout(&mut self) {
        *self = Self::of(1, self.mtu_log);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_shrink_the_window_to_a_floor_and_acks_open_it_again() {
        let mut window = Window::new(12);
        let sizes = [(); 5].map(|()| {
            window.handle_loss();
            window.packets
        });
        assert_eq!(sizes, [128, 64, 32, 32, 32]);
        window.handle_timeout();
        window.handle_loss();
        assert_eq!((window.packets, window.ack_interval), (1, 1024));
        let mut acks = 0;
        while !window.is_fully_open() {
            window.handle_ack(16);
            assert!(4 * window.ack_interval <= window.packets << 12);
            acks += 1;
        }
        assert_eq!(acks, 2 + (256 - 32) / 2);
    }
}
