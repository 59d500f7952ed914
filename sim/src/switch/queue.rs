//! The switch's queue for one port, and the frames that are on the cable beyond it.
//!
//! Each frame is given its time on the wire as it joins, so the queue's length follows from when the
//! wire is next free. A pause, or a frame that goes first, takes the waiting frames back and gives
//! them new times. The switch's whole latency comes after the queue.

use std::collections::VecDeque;

use super::Port;
use super::cable::{FCS, PREAMBLE, Timing};
use super::headers::{self, PRIORITIES};
use crate::frame::Frame;
use crate::time::{NEVER, NS, Picos};

/// From when a bit enters the switch until it leaves, if no queue holds it up.
pub const LATENCY: Picos = 250 * NS;

/// A frame on its way from the switch to a device.
pub struct Arrival {
    /// When its preamble leaves the switch.
    start: Picos,
    /// The earliest that it could.
    ready: Picos,
    timing: Timing,
    pub from: Port,
    pub frame: Frame,
    pub bad_fcs: bool,
}

impl Arrival {
    /// When its first `bytes` have reached the device. The last of them wait for the FCS.
    pub fn time_of(&self, bytes: usize) -> Picos {
        let bytes = if bytes < self.frame.len() { bytes } else { self.frame.len() + FCS };
        self.start + self.timing.delay + (PREAMBLE + bytes) as Picos * self.timing.byte
    }

    fn end(&self) -> Picos {
        self.start + self.timing.duration(&self.frame)
    }
}

pub struct Queue {
    timing: Timing,
    /// Every frame that the device has yet to take.
    frames: VecDeque<Arrival>,
    bytes: usize,
    /// How many of them have left the queue.
    dequeued: usize,
    /// When the wire to the device is free.
    free_at: Picos,
    /// For each priority, until when the device has asked that no frame start.
    paused_until: [Picos; PRIORITIES],
    /// The latest of those times among the priorities that wait, since they share the queue.
    stopped_until: Picos,
}

impl Queue {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            frames: VecDeque::new(),
            bytes: 0,
            dequeued: 0,
            free_at: 0,
            paused_until: [0; PRIORITIES],
            stopped_until: 0,
        }
    }

    /// Bytes ahead of a frame that enters the switch at `now`.
    pub fn length(&self, now: Picos) -> usize {
        self.bytes_after(now + LATENCY)
    }

    /// The earliest time from which the queue holds at most this many bytes.
    pub fn drained_to(&self, bytes: usize) -> Picos {
        let time = self.free_at.saturating_sub(bytes as Picos * self.timing.byte);
        if time > self.stopped_until { time.saturating_sub(LATENCY) } else { 0 }
    }

    /// Adds a frame that may go on from `now`.
    pub fn push(&mut self, now: Picos, from: Port, frame: Frame, bad_fcs: bool) {
        let paused_until = self.paused_until[headers::priority(&frame)];
        let arrival = self.admit(now, from, frame, bad_fcs);
        if paused_until > self.stopped_until.max(arrival.ready) {
            let waiting = self.take_waiting(arrival.ready);
            self.stopped_until = paused_until;
            waiting.into_iter().for_each(|arrival| self.schedule(arrival));
        }
        self.schedule(arrival);
    }

    /// Adds the switch's own control frame, ahead of all that still wait.
    pub fn push_first(&mut self, now: Picos, frame: Frame) {
        let mut arrival = self.admit(now, Port::SWITCH, frame, false);
        let waiting = self.take_waiting(arrival.ready);
        arrival.start = self.free_at;
        self.free_at = arrival.end();
        self.frames.push_back(arrival);
        waiting.into_iter().for_each(|arrival| self.schedule(arrival));
    }

    /// Obeys a pause frame that has wholly arrived at `heard`. For each priority that it names, its
    /// length replaces any earlier one.
    pub fn pause(&mut self, heard: Picos, lengths: impl Iterator<Item = (usize, Picos)>) {
        // The pause's way in and a held frame's way out add up to one crossing of the switch.
        let from = heard + LATENCY;
        lengths.for_each(|(priority, length)| self.paused_until[priority] = from + length);
        let waiting = self.take_waiting(from);
        let ends = waiting.iter().map(|held| self.paused_until[headers::priority(&held.frame)]);
        self.stopped_until = ends.max().unwrap_or(0);
        waiting.into_iter().for_each(|arrival| self.schedule(arrival));
    }

    /// When the next frame leaves the queue.
    pub fn next_dequeue(&self) -> Picos {
        self.frames.get(self.dequeued).map_or(NEVER, |next| next.start - LATENCY)
    }

    /// Lets that frame leave. Returns it, still open to change, and the bytes that wait behind it.
    pub fn dequeue(&mut self) -> (&mut Arrival, usize) {
        let behind = self.bytes_after(self.frames[self.dequeued].end());
        self.dequeued += 1;
        (&mut self.frames[self.dequeued - 1], behind)
    }

    /// Bytes that the device has yet to take.
    pub fn untaken(&self) -> usize {
        self.bytes
    }

    /// The first frame that the device has yet to take, which may not have arrived.
    pub fn arriving(&self) -> Option<&Arrival> {
        self.frames.front()
    }

    /// When the next frame will have wholly arrived, whether or not those before it have been taken.
    pub fn next_arrival_after(&self, now: Picos) -> Option<Picos> {
        let arrived = self.frames.partition_point(|arrival| arrival.time_of(usize::MAX) <= now);
        self.frames.get(arrived).map(|arrival| arrival.time_of(usize::MAX))
    }

    /// Hands the device the first frame that has left the queue.
    pub fn take_arrival(&mut self) -> Option<Arrival> {
        self.dequeued = self.dequeued.checked_sub(1)?;
        self.frames.pop_front().inspect(|arrival| self.bytes -= arrival.frame.len())
    }

    fn bytes_after(&self, time: Picos) -> usize {
        (self.free_at.saturating_sub(self.stopped_until.max(time)) / self.timing.byte) as usize
    }

    fn admit(&mut self, now: Picos, from: Port, frame: Frame, bad_fcs: bool) -> Arrival {
        self.bytes += frame.len();
        Arrival { start: 0, ready: now + LATENCY, timing: self.timing, from, frame, bad_fcs }
    }

    /// Takes back the frames that would start after `time`, control frames aside.
    fn take_waiting(&mut self, time: Picos) -> VecDeque<Arrival> {
        let stays =
            |arrival: &Arrival| arrival.start <= time || headers::is_control(&arrival.frame);
        let kept = self.frames.iter().rposition(stays).map_or(0, |last| last + 1);
        let waiting = self.frames.split_off(kept);
        self.free_at = self.frames.back().map_or(0, Arrival::end).max(time);
        waiting
    }

    fn schedule(&mut self, mut arrival: Arrival) {
        arrival.start = arrival.ready.max(self.free_at).max(self.stopped_until);
        self.free_at = arrival.end();
        self.frames.push_back(arrival);
    }
}
