//! One card's engines together, their speeds, and the host's side of them.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::card::map::TICK_LOG;
use ferronic_bindings::card::words::{Event, NotificationFlags, Pending, Probe};
use ferronic_bindings::host::bar;
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_rig::Memory;
use zerocopy::IntoBytes;

use super::events::Events;
use super::frame::Frame;
use super::lookup::Walker;
use super::placer::Placer;
use super::registers::{Staged, at};
use super::response_timer::ResponseTimer;
use super::srq::Srqs;
use super::transmitter::Transmitter;
use super::work_queues::{RECEIVE, SEND, WorkQueues};
use super::write_engine::WriteEngine;

const TICK_NS: u64 = (bar::TIME_NS as u64) << TICK_LOG;

/// What `probe` waits for.
#[derive(Clone, Copy)]
pub enum Probing {
    /// This many operations of the write engine.
    Flush(usize),
    /// The word at this IOVA.
    Fetch(u64),
    Ended(Probe),
}

pub struct Datapath {
    pub memory: Arc<Memory>,
    pub now: Duration,
    pub alarm: Option<Duration>,
    pub staged: Staged,
    pub events: Events,
    pub last_event: u32,
    pub placer: Placer,
    pub queues: WorkQueues,
    pub srqs: Srqs,
    pub walker: Walker,
    pub writes: WriteEngine,
    pub transmitter: Transmitter,
    pub timer: ResponseTimer,
    pub probing: Probing,
    pub fetched: [u32; 2],
    rng: Rng,
    /// For each engine, in how many steps it works once.
    slowness: [u8; 6],
    /// In how many register accesses the engines take a step, and so race with a handler.
    accesses_per_step: u32,
    /// Register accesses in the hart's present turn.
    pub accesses: u32,
}

impl Datapath {
    pub fn new(mac: Mac, first_index: u32, mut rng: Rng) -> Self {
        Self {
            memory: Arc::default(),
            now: Duration::ZERO,
            alarm: None,
            staged: Staged::new(),
            events: Events::default(),
            last_event: Event::Nothing as u32,
            placer: Placer::default(),
            queues: WorkQueues::new(first_index),
            srqs: Srqs::new(first_index),
            walker: Walker::new(),
            writes: WriteEngine::new(first_index),
            transmitter: Transmitter::new(mac),
            timer: ResponseTimer::default(),
            probing: Probing::Ended(Probe::Done),
            fetched: [0; 2],
            slowness: [4, 4, 4, 4, 2, 3].map(|logs| 1 << rng.u8(..logs)),
            accesses_per_step: [8, 64, u32::MAX][rng.usize(..3)],
            accesses: 0,
            rng,
        }
    }

    pub fn ticks(&self) -> u64 {
        self.now.as_nanos() as u64 / TICK_NS
    }

    pub fn set_alarm(&mut self, ticks: u32) {
        let due = Duration::from_nanos((self.ticks() + u64::from(ticks)) * TICK_NS);
        self.alarm = (ticks != 0).then_some(due);
    }

    /// When the hart's alarm or a QP's silence is next due.
    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarm.into_iter().chain(self.timer.next_deadline()).min()
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        let passes_frames = self.staged.get(at!(passes_frames)) == 1;
        let Some(frame) = Frame::parse(bytes, passes_frames) else { return };
        if frame.is_response() {
            self.timer.response_arrived(frame.slot(), frame.psn, self.now);
        }
        self.placer.receive(frame);
    }

    pub fn pending(&self) -> Pending {
        let wanted = self.staged.get(at!(tx_room_wanted));
        Pending::FRAME.when(self.placer.has_current())
            | Pending::NOTIFICATION.when(self.events.has_notification())
            | Pending::ALARM.when(self.alarm.is_some_and(|due| due <= self.now))
            | Pending::TX_ROOM.when(wanted != 0 && self.transmitter.room >= wanted)
    }

    /// Handles the host's write to a doorbell or to the command.
    pub fn write_bar(&mut self, offset: u32, value: u32) {
        let (number, events) = (offset % 0x1000 / 4, &mut self.events);
        match offset & !0xFFF {
            bar::SEND_DOORBELLS => self.queues.ring((number, SEND), value, events),
            bar::RECEIVE_DOORBELLS => self.queues.ring((number, RECEIVE), value, events),
            bar::SRQ_DOORBELLS => self.srqs.ring(number as u8, value),
            bar::ARM_DOORBELLS => events.notify(number, NotificationFlags::ARM),
            bar::CQ_CONSUMED => self.writes.cqs[number as usize].consumed = value,
            bar::COMMAND => events.notify(0, NotificationFlags::COMMAND.when(number == 0)),
            _ => panic!("the stand-in has no register at {offset:#x}"),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.pending() != Pending::NONE
            || self.events.is_busy()
            || self.placer.is_busy()
            || self.queues.is_busy()
            || self.srqs.is_busy()
            || self.writes.is_busy()
            || self.transmitter.is_busy(self.now)
    }

    /// Counts one of the hart's register accesses, during which the engines may work.
    pub fn count_access(&mut self) {
        const MOST_ACCESSES: u32 = 1_000_000;
        self.accesses += 1;
        assert!(self.accesses < MOST_ACCESSES, "the firmware spins");
        if self.rng.u32(..) <= u32::MAX / self.accesses_per_step {
            self.step();
        }
    }

    /// Lets some of the engines work.
    pub fn step(&mut self) {
        let (now, ticks) = (self.now, self.ticks() as u32);
        let Self { memory, events, writes, transmitter, timer, rng, .. } = self;
        let [places, lands, fetches, sends, takes_order, notifies] =
            self.slowness.map(|slow| rng.u8(..slow) == 0);
        if places {
            self.placer.step(&self.staged.contexts, writes, events);
        }
        if lands {
            writes.step(memory, events, now);
        }
        if fetches {
            self.queues.step(memory, events, rng);
            self.srqs.step(memory, rng);
        }
        if takes_order {
            transmitter.take_order(writes, rng);
        }
        if sends {
            transmitter.step(memory, events, (now, ticks), rng);
        }
        transmitter.requests.drain(..).for_each(|request| timer.request_left(request, now));
        timer.report_silences(events, now);
        if notifies {
            events.step();
        }
        let is_done = match self.probing {
            Probing::Flush(queued) if queued <= writes.landed => !writes.has_dropped,
            Probing::Fetch(iova) if fetches => memory.dma_read(iova, self.fetched.as_mut_bytes()),
            _ => return,
        };
        self.probing = Probing::Ended(if is_done { Probe::Done } else { Probe::Failed });
    }
}
