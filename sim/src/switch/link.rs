//! The cable at one port of the switch, and the queues at its ends.

use std::collections::VecDeque;
use std::sync::Arc;

use super::flow_control::is_control;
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

/// A frame as a MAC sends it.
pub fn padded(bytes: &[u8]) -> Frame {
    if bytes.len() < MIN_FRAME {
        bytes.iter().copied().chain([0; MIN_FRAME]).take(MIN_FRAME).collect()
    } else {
        bytes.into()
    }
}

/// How long a frame holds the wire.
fn duration(frame: &[u8]) -> Picos {
    (PREAMBLE + frame.len() + FCS + GAP) as Picos * BYTE
}

/// A frame on its way from the switch to a device.
pub struct Arrival {
    /// When its preamble starts to arrive.
    start: Picos,
    /// The earliest that it could.
    ready: Picos,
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
    /// Until when the device has asked that no frame start to arrive.
    paused_until: Picos,
}

impl Link {
    /// Queues a frame from the device.
    pub fn send(&mut self, now: Picos, bytes: &[u8]) {
        let frame = padded(bytes);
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

    /// The earliest time from which the queue to the device holds at most this many bytes.
    pub fn drained_to(&self, bytes: usize) -> Picos {
        let time = self.incoming_free_at.saturating_sub(bytes as Picos * BYTE);
        if time > self.paused_until { time.saturating_sub(LATENCY) } else { 0 }
    }

    /// Bytes in that queue, ahead of a frame that another device starts at `start`.
    pub fn queued(&self, start: Picos) -> usize {
        (self.incoming_free_at.saturating_sub(self.paused_until.max(start + LATENCY)) / BYTE)
            as usize
    }

    /// Queues such a frame. The switch cuts through. Returns false if the queue has no room.
    pub fn deliver(&mut self, start: Picos, frame: Frame, bad_fcs: bool) -> bool {
        if self.queued(start) + frame.len() > QUEUE {
            return false;
        }
        self.incoming_bytes += frame.len();
        self.schedule(Arrival { start: 0, ready: start + LATENCY, frame, bad_fcs });
        true
    }

    /// Sends the switch's own control frame, ahead of all that have not started by `now`.
    pub fn deliver_first(&mut self, now: Picos, frame: Frame) {
        let (ready, waiting) = (now + LATENCY, self.take_waiting(now + LATENCY));
        let start = self.incoming_free_at.max(ready);
        self.incoming_free_at = start + duration(&frame);
        self.incoming_bytes += frame.len();
        self.incoming.push_back(Arrival { start, ready, frame, bad_fcs: false });
        waiting.into_iter().for_each(|arrival| self.schedule(arrival));
    }

    /// Obeys a pause frame that the device started at `start`. It replaces any earlier one.
    pub fn pause(&mut self, start: Picos, frame: &[u8], length: Picos) {
        // The frame's way to the switch and a held frame's way back add up to one crossing.
        let from = start + duration(frame) + LATENCY;
        let waiting = self.take_waiting(from);
        self.paused_until = from + length;
        waiting.into_iter().for_each(|arrival| self.schedule(arrival));
    }

    /// Takes back the frames that would start to arrive after `time`, control frames aside.
    fn take_waiting(&mut self, time: Picos) -> VecDeque<Arrival> {
        let stays = |arrival: &Arrival| arrival.start <= time || is_control(&arrival.frame);
        let kept = self.incoming.iter().rposition(stays).map_or(0, |last| last + 1);
        let waiting = self.incoming.split_off(kept);
        let end = self.incoming.back().map_or(0, |last| last.start + duration(&last.frame));
        self.incoming_free_at = end.max(time);
        waiting
    }

    fn schedule(&mut self, arrival: Arrival) {
        let start = arrival.ready.max(self.incoming_free_at).max(self.paused_until);
        self.incoming_free_at = start + duration(&arrival.frame);
        self.incoming.push_back(Arrival { start, ..arrival });
    }

    /// Bytes that the device has yet to take.
    pub fn untaken(&self) -> usize {
        self.incoming_bytes
    }

    /// The first frame that the device has yet to take, which may not have arrived.
    pub fn arriving(&self) -> Option<&Arrival> {
        self.incoming.front()
    }

    /// When the next frame will have wholly arrived, whether or not those before it have been taken.
    pub fn next_arrival_after(&self, now: Picos) -> Option<Picos> {
        let arrived = self.incoming.partition_point(|arrival| arrival.time_of(usize::MAX) <= now);
        self.incoming.get(arrived).map(|arrival| arrival.time_of(usize::MAX))
    }

    pub fn take_arrival(&mut self) -> Option<Arrival> {
        let arrival = self.incoming.pop_front()?;
        self.incoming_bytes -= arrival.frame.len();
        Some(arrival)
    }
}
