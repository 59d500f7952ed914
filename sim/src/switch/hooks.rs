//! What a program may see of the switch's work, and how it may interfere.

use std::time::Duration;

use super::{Port, headers};

/// A frame about to cross the switch, as a filter sees it: once for each port that it goes to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transit<'a> {
    /// Who sent it.
    pub from: Port,
    /// Where it is going.
    pub to: Port,
    /// When it started to enter the switch: its cable's delay after it started to leave its sender.
    pub time: Duration,
    /// Its bytes, without the FCS.
    pub frame: &'a [u8],
}

impl<'a> Transit<'a> {
    /// The RoCEv2 packet in the frame, from its BTH to its ICRC.
    pub fn roce_packet(&self) -> Option<&'a [u8]> {
        headers::roce_packet(self.frame)
    }
}

/// What a filter does with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Lets it go on, to meet the random faults.
    Pass,
    /// Loses it.
    Drop,
    /// Lets it go on, marked as having met congestion if it has an ECT bit.
    Mark,
    /// Lets it go on this much later. Other frames may overtake it.
    Delay(Duration),
}

/// A frame that leaves one of the switch's queues, as an observer sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Departure<'a> {
    /// Who sent it.
    pub from: Port,
    /// Whose queue it leaves.
    pub to: Port,
    /// When it does.
    pub time: Duration,
    /// Its bytes, without the FCS, after any fault or mark.
    pub frame: &'a [u8],
    /// Bytes that wait behind it.
    pub queued: usize,
}

impl<'a> Departure<'a> {
    /// The RoCEv2 packet in the frame, from its BTH to its ICRC.
    pub fn roce_packet(&self) -> Option<&'a [u8]> {
        headers::roce_packet(self.frame)
    }
}

/// What the switch has seen since power-on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwitchCounters {
    /// Frames dropped because a queue was full.
    pub overflows: u64,
    /// Packets marked as having met congestion.
    pub marks: u64,
    /// Congestion notification packets that devices have sent.
    pub cnps: u64,
    /// The most bytes that any one queue has held.
    pub longest_queue: usize,
}

pub type Filter = Box<dyn FnMut(&Transit) -> Verdict + Send>;
pub type Observer = Box<dyn FnMut(&Departure) + Send>;
