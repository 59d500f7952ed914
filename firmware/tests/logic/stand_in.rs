//! The firmware's logic on the host, over a stand-in for the datapath.
//!
//! It keeps the orders that the registers promise and no others: a seed decides how fast each
//! engine works, and how often they race with a handler. It panics when firmware misuses a register.
//! It is for logic tests and fuzzing. It says nothing about the RTL, has one hart, takes no pushes,
//! tags no frame, and checks no checksum.

mod access;
mod card;
mod cq;
mod datapath;
mod descriptor;
mod events;
mod expected;
mod frame;
mod lookup;
mod mr_cache;
mod pacer;
mod placer;
mod registers;
mod response_timer;
mod srq;
mod transmitter;
mod work_queues;
mod write_engine;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_rig::{Host, Machine, Memory};

use self::card::Card;

/// The time that one round of every engine stands for.
const STEP: Duration = Duration::from_nanos(50);
/// The time of a round in which streams only wait for their pace.
const PACED_STEP: Duration = Duration::from_nanos(500);
/// Cards that are busy for more rounds than this have hung.
const MOST_STEPS: usize = 1_000_000;

/// What to build.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub seed: u64,
    /// The chance that a frame between cards is lost, and equally duplicated, and equally late.
    pub trouble: f64,
    /// The index of the first entry of every queue.
    pub first_index: u32,
}

struct StandIn {
    cards: Vec<Card>,
    options: Options,
    rng: RefCell<Rng>,
    now: Cell<Duration>,
    /// Frames that others will overtake.
    late: RefCell<Vec<Vec<u8>>>,
    for_peer: RefCell<VecDeque<Vec<u8>>>,
}

/// The raw hosts of new cards.
pub fn hosts<const CARDS: usize>(options: Options) -> [Rc<Host>; CARDS] {
    let mut rng = Rng::with_seed(options.seed);
    let card = |card| Card::new([2, 0, 0, 0, 0, card], options.first_index, rng.fork());
    let cards = (0..CARDS as u8).map(card).collect();
    let (now, late, for_peer) = Default::default();
    let machine: Rc<dyn Machine> =
        Rc::new(StandIn { cards, options, rng: rng.into(), now, late, for_peer });
    std::array::from_fn(|card| Host::new(&machine, card))
}

impl StandIn {
    /// Gives every hart and engine a turn, and returns whether any has work left.
    fn step(&self) -> bool {
        let mut busy = false;
        self.now.update(|now| now + STEP);
        for card in &self.cards {
            card.datapath().now = self.now.get();
            busy |= card.poll();
            card.datapath().step();
            let sent = || card.datapath().transmitter.sent.pop_front();
            for frame in std::iter::from_fn(sent) {
                self.switch(frame);
                busy = true;
            }
            busy |= card.datapath().is_busy();
        }
        let (mut late, mut rng) = (self.late.borrow_mut(), self.rng.borrow_mut());
        if !late.is_empty() && rng.u8(..32) == 0 {
            let index = rng.usize(..late.len());
            self.send(&late.swap_remove(index));
            return true;
        }
        let is_paced =
            !busy && self.cards.iter().any(|card| card.datapath().transmitter.has_queued());
        if is_paced {
            self.now.update(|now| now + PACED_STEP - STEP);
        }
        busy || is_paced || !late.is_empty()
    }

    fn switch(&self, frame: Vec<u8>) {
        if !self.cards.iter().any(|card| frame.starts_with(&card.mac)) {
            return self.for_peer.borrow_mut().push_back(frame);
        }
        let happens = || self.rng.borrow_mut().f64() < self.options.trouble;
        for _ in 0..1 + usize::from(happens()) {
            match (happens(), happens()) {
                (true, _) => {}
                (false, true) => self.late.borrow_mut().push(frame.clone()),
                (false, false) => self.send(&frame),
            }
        }
    }

    fn next_alarm(&self) -> Option<Duration> {
        self.cards.iter().filter_map(|card| card.datapath().next_alarm()).min()
    }
}

impl Machine for StandIn {
    fn write(&self, card: usize, offset: u32, value: u32) {
        self.cards[card].write_bar(offset, value);
    }

    fn read(&self, card: usize, offset: u32, words: &mut [u32]) {
        for (offset, word) in (offset..).step_by(4).zip(words) {
            *word = self.cards[card].read_bar(offset);
        }
    }

    fn counts(&self, card: usize) -> BTreeMap<&'static str, u64> {
        self.cards[card].counts()
    }

    fn take_interrupts(&self, card: usize) -> u32 {
        std::mem::take(&mut self.cards[card].datapath().writes.interrupts)
    }

    fn memory(&self, card: usize) -> Arc<Memory> {
        self.cards[card].datapath().memory.clone()
    }

    fn mac(&self, card: usize) -> Mac {
        self.cards[card].mac
    }

    fn send(&self, frame: &[u8]) {
        let addressed = self.cards.iter().filter(|card| frame.starts_with(&card.mac));
        addressed.for_each(|card| card.datapath().receive(frame));
    }

    fn receive(&self) -> Option<Vec<u8>> {
        self.for_peer.borrow_mut().pop_front()
    }

    fn now(&self) -> Duration {
        self.now.get()
    }

    fn run_for(&self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            if !self.step() {
                self.now.update(|now| now.max(self.next_alarm().map_or(end, |due| due.min(end))));
            }
        }
    }

    fn settle(&self) -> Option<Duration> {
        assert!((0..MOST_STEPS).any(|_| !self.step()), "a card does not come to rest");
        self.next_alarm()
    }

    fn first_index(&self) -> u32 {
        self.options.first_index
    }
}
