//! One port of the switch: the frames that its device has sent, and the queue of those for it.

use std::collections::VecDeque;

use super::cable::Timing;
use super::queue::Queue;
use crate::frame::{Frame, padded};
use crate::time::{NEVER, Picos};

pub struct Link {
    pub timing: Timing,
    /// Frames for the device.
    pub queue: Queue,
    /// The least time between the starts of the device's frames.
    pub pace: Picos,
    /// Frames from the device, each with the earliest time at which it may reach the switch.
    sent: VecDeque<(Picos, Frame)>,
    sent_bytes: usize,
    /// When the switch's end of the wire is free for the first of them.
    next_entry: Picos,
    /// When the device's end will have carried them all.
    free_at: Picos,
}

impl Link {
    pub fn new(timing: Timing) -> Self {
        let (queue, sent) = (Queue::new(timing), VecDeque::new());
        Self { timing, queue, pace: 0, sent, sent_bytes: 0, next_entry: 0, free_at: 0 }
    }

    /// Queues a frame from the device.
    pub fn send(&mut self, now: Picos, bytes: &[u8]) {
        let frame = padded(bytes);
        self.free_at = self.free_at.max(now) + self.timing.duration(&frame);
        self.sent_bytes += frame.len();
        self.sent.push_back((now + self.timing.delay, frame));
    }

    /// Bytes that a device which never waits has yet to put on the wire.
    pub fn unsent(&self, now: Picos) -> usize {
        (self.free_at.saturating_sub(now) / self.timing.byte) as usize
    }

    /// Bytes of the device's frames that have not reached the switch.
    pub fn backlog(&self) -> usize {
        self.sent_bytes
    }

    /// When the device's next frame starts to enter the switch.
    pub fn entry(&self) -> Picos {
        self.sent.front().map_or(NEVER, |&(ready, _)| ready.max(self.next_entry))
    }

    /// The frame that enters next.
    pub fn entering(&self) -> Option<&Frame> {
        self.sent.front().map(|(_, frame)| frame)
    }

    /// Keeps the next frame back until `time`.
    pub fn hold_until(&mut self, time: Picos) {
        self.next_entry = time;
    }

    /// Lets the next frame enter.
    pub fn enter(&mut self) -> Option<Frame> {
        let start = self.entry();
        let (_, frame) = self.sent.pop_front()?;
        self.sent_bytes -= frame.len();
        self.next_entry = start + self.timing.duration(&frame).max(self.pace);
        Some(frame)
    }
}
