//! The transmitter: its intake, its streams, and what it reports of them.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::card::map::TX_DESCRIPTORS;
use ferronic_bindings::card::words::{Action, NotificationFlags};
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_rig::Memory;

use super::descriptor::{Descriptor, Unreadable};
use super::events::{Events, FAULTS};
use super::pacer::{Pacer, Stream};
use super::response_timer::SentRequest;
use super::write_engine::WriteEngine;

/// Packets that may be on their way out already when their stream is aborted.
const UNDER_WAY: usize = 3;

/// What a QP's streams have last retired.
#[derive(Clone, Copy, Default)]
pub struct Retired {
    pub tags: [u32; 2],
    /// When the request did.
    pub ticks: u32,
}

struct Entry {
    descriptor: Descriptor,
    /// How many operations of the write engine must have landed first.
    after_writes: usize,
    /// It sends nothing more once it has sent this many packets.
    packets_left: usize,
}

impl Entry {
    fn stream(&self) -> Stream {
        (self.descriptor.slot, self.descriptor.order.response as usize)
    }
}

pub struct Transmitter {
    pub room: u32,
    /// By slot.
    pub retired: Vec<Retired>,
    /// Frames for the switch.
    pub sent: VecDeque<Vec<u8>>,
    /// For the response timer.
    pub requests: Vec<SentRequest>,
    pacer: Pacer,
    mac: Mac,
    intake: VecDeque<Entry>,
    urgent: VecDeque<Entry>,
    /// Those of every stream, oldest first.
    queued: Vec<Entry>,
}

impl Transmitter {
    pub fn new(mac: Mac) -> Self {
        let (sent, requests, pacer, intake, urgent, queued) = Default::default();
        let retired = vec![Retired::default(); MAX_QPS as usize];
        Self { room: TX_DESCRIPTORS, retired, sent, requests, pacer, mac, intake, urgent, queued }
    }

    /// Whether it has anything to do but wait for a pace.
    pub fn is_busy(&self, now: Duration) -> bool {
        let is_ready = |entry: &Entry| self.ready(entry.stream(), now).is_some();
        !self.intake.is_empty() || !self.urgent.is_empty() || self.queued.iter().any(is_ready)
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// The place in `queued` of the stream's oldest descriptor, unless that must wait for its pace.
    fn ready(&self, stream: Stream, now: Duration) -> Option<usize> {
        let oldest = self.queued.iter().position(|entry| entry.stream() == stream)?;
        (self.queued[oldest].packets_left <= UNDER_WAY || self.pacer.is_due(stream, now))
            .then_some(oldest)
    }

    fn unretired(&self, stream: Stream) -> impl Iterator<Item = &Descriptor> {
        let entries = self.queued.iter().chain(&self.intake);
        let of_stream = entries.filter(move |entry| entry.stream() == stream);
        of_stream.map(|entry| &entry.descriptor).filter(|queued| queued.action == Action::Queue)
    }

    /// Whether it may yet read the buffer of this send WQE, or of an earlier one.
    pub fn may_read(&self, slot: u32, index: u32) -> bool {
        let is_covered = |wqe: u32| index.wrapping_sub(wqe) as i32 >= 0;
        self.unretired((slot, 0))
            .any(|queued| queued.rest != 0 && queued.wqe.is_some_and(is_covered))
    }

    pub fn order(&mut self, descriptor: Descriptor, writes: &WriteEngine) {
        let Descriptor { order, action, tag, .. } = descriptor;
        let after_writes = if order.after_writes == 1 { writes.queued() } else { 0 };
        let packets_left = if action == Action::Marker { 0 } else { usize::MAX };
        let entry = Entry { descriptor, after_writes, packets_left };
        if matches!(action, Action::Queue | Action::Marker) {
            self.room = self.room.checked_sub(1).expect("there is room for a descriptor");
        }
        if action == Action::Queue {
            let (slot, stream) = entry.stream();
            let is_new = self.retired[slot as usize].tags[stream] != tag
                && self.unretired(entry.stream()).all(|queued| queued.tag != tag);
            assert!(is_new, "a second tag {tag:#x} would make a busy stream look idle");
        }
        self.intake.push_back(entry);
    }

    /// Takes in the oldest order, unless it waits for writes.
    pub fn take_order(&mut self, writes: &WriteEngine, rng: &mut Rng) {
        let is_free = |entry: &mut Entry| entry.after_writes <= writes.landed;
        let Some(mut entry) = self.intake.pop_front_if(is_free) else { return };
        if entry.descriptor.order.after_writes == 1 && writes.has_dropped {
            entry.packets_left = 0;
        }
        match entry.descriptor.action {
            Action::Queue | Action::Marker => self.queued.push(entry),
            Action::Urgent if entry.packets_left == 0 => {}
            Action::Urgent => self.urgent.push_back(entry),
            Action::Pace => self.pacer.set(entry.stream(), entry.descriptor.tag),
            Action::Abort => {
                let mut under_way = rng.usize(..=UNDER_WAY);
                for queued in self.queued.iter_mut().filter(|old| old.stream() == entry.stream()) {
                    queued.packets_left = queued.packets_left.min(std::mem::take(&mut under_way));
                }
            }
        }
    }

    /// Sends an urgent packet, or else one of any stream.
    pub fn step(
        &mut self,
        memory: &Memory,
        events: &mut Events,
        time: (Duration, u32),
        rng: &mut Rng,
    ) {
        let (now, ticks) = time;
        if let Some(mut entry) = self.urgent.pop_front() {
            self.requests.extend(entry.descriptor.next_request());
            return self.sent.extend(entry.descriptor.cut(memory, self.mac).ok().flatten());
        }
        let Some((slot, stream)) = rng.choice(&self.queued).map(Entry::stream) else { return };
        let Some(index) = self.ready((slot, stream), now) else { return };
        let Entry { descriptor, packets_left, .. } = &mut self.queued[index];
        if let Some(fewer) = packets_left.checked_sub(1) {
            *packets_left = fewer;
            let request = descriptor.next_request();
            self.pacer.charge((slot, stream), descriptor.next_bytes(), now);
            match descriptor.cut(memory, self.mac) {
                Ok(frame) => {
                    self.sent.extend(frame);
                    self.requests.extend(request);
                }
                Err(Unreadable) => events.notify_with_tag(slot, FAULTS[stream], descriptor.tag),
            }
            if descriptor.rest != 0 {
                return;
            }
        }
        let Descriptor { tag, order, .. } = self.queued.remove(index).descriptor;
        let retired = &mut self.retired[slot as usize];
        retired.tags[stream] = tag;
        if stream == 0 {
            retired.ticks = ticks;
        }
        self.room += 1;
        events.notify(slot, NotificationFlags::RETIRED.when(order.notify == 1));
    }
}
