//! The cable at one port of the switch, and the queues at its ends.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::time::{NEVER, NS, Picos};

/// One byte at 100 Gb/s.
pub const BYTE: Picos = 80;
/// From when a bit leaves one port's device until it reaches another's, if no queue holds it up.
pub const LATENCY: Picos = 250 * NS;
const PREAMBLE: usize = 8;
const FCS: usize = 4;
const GAP: usize = 12;
/// Shorter frames are padded.
const MIN_FRAME: usize = 60;
/// Bytes that the switch can queue for each port.
pub const QUEUE: usize = 512 << 10;

/// An Ethernet frame without its FCS.
pub type Frame = Arc<[u8]>;

/// How long a frame holds the wire.
fn duration(frame: &[u8]) -> Picos {
    (PREAMBLE + frame.len() + FCS + GAP) as Picos * BYTE
}

/// A frame on its way from the switch to a device.
pub struct Arrival {
    /// When its preamble starts to arrive.
    start: Picos,
    pub frame: Frame,
    pub bad_fcs: bool,
}

impl Arrival {
    /// When its first `bytes` have arrived. The last of them wait for the FCS.
    pub fn time_of(&self, bytes: usize) -> Picos {
        let bytes = if bytes < self.frame.len() { bytes } else { self.frame.len() + FCS };
        self.start + (PREAMBLE + bytes) as Picos * BYTE
    }
}

#[derive(Default)]
pub struct Link {
    /// Frames from the device, each with the earliest time at which it may start.
    outgoing: VecDeque<(Picos, Frame)>,
    outgoing_bytes: usize,
    /// When the wire to the switch is free for the first of them.
    next_start: Picos,
    /// When it will have carried them all.
    free_at: Picos,
    /// The least time between the starts of the device's frames.
    pub pace: Picos,
    incoming: VecDeque<Arrival>,
    incoming_bytes: usize,
    /// When the wire to the device is free.
    incoming_free_at: Picos,
}

impl Link {
    /// Queues a frame from the device.
    pub fn send(&mut self, now: Picos, bytes: &[u8]) {
        let frame: Frame = if bytes.len() < MIN_FRAME {
            bytes.iter().copied().chain([0; MIN_FRAME]).take(MIN_FRAME).collect()
        } else {
            bytes.into()
        };
        self.free_at = self.free_at.max(now) + duration(&frame);
        self.outgoing_bytes += frame.len();
        self.outgoing.push_back((now, frame));
    }

    /// When a device that never waits will have sent all of its frames.
    pub fn free_at(&self) -> Picos {
        self.free_at
    }

    /// Bytes of the device's frames that have not started.
    pub fn backlog(&self) -> usize {
        self.outgoing_bytes
    }

    /// When the device's next frame starts.
    pub fn departure(&self) -> Picos {
        self.outgoing.front().map_or(NEVER, |&(ready, _)| ready.max(self.next_start))
    }

    /// That frame.
    pub fn departing(&self) -> Option<&Frame> {
        self.outgoing.front().map(|(_, frame)| frame)
    }

    /// Keeps it back until `time`.
    pub fn hold_until(&mut self, time: Picos) {
        self.next_start = time;
    }

    /// Starts it.
    pub fn depart(&mut self) -> Option<Frame> {
        let start = self.departure();
        let (_, frame) = self.outgoing.pop_front()?;
        self.outgoing_bytes -= frame.len();
        self.next_start = start + duration(&frame).max(self.pace);
        Some(frame)
    }

    /// The earliest time from which the queue to the device is at most half full.
    pub fn half_empty_at(&self) -> Picos {
        self.incoming_free_at.saturating_sub(LATENCY + QUEUE as Picos / 2 * BYTE)
    }

    /// Queues a frame for the device, which another started to send at `start`. The switch cuts
    /// through. Returns false if the queue has no room.
    pub fn deliver(&mut self, start: Picos, frame: Frame, bad_fcs: bool) -> bool {
        let wait = self.incoming_free_at.saturating_sub(start + LATENCY);
        if (wait / BYTE) as usize + frame.len() > QUEUE {
            return false;
        }
        let start = start + LATENCY + wait;
        self.incoming_free_at = start + duration(&frame);
        self.incoming_bytes += frame.len();
        self.incoming.push_back(Arrival { start, frame, bad_fcs });
        true
    }

    /// Bytes that the device has yet to take.
    pub fn untaken(&self) -> usize {
        self.incoming_bytes
    }

    /// The first frame that the device has yet to take, which may not have arrived.
    pub fn arriving(&self) -> Option<&Arrival> {
        self.incoming.front()
    }

    pub fn take_arrival(&mut self) -> Option<Arrival> {
        let arrival = self.incoming.pop_front()?;
        self.incoming_bytes -= arrival.frame.len();
        Some(arrival)
    }
}
