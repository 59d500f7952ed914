//! The firmware's logic on the host, over a stand-in for the datapath.
//!
//! It keeps the orders that the registers promise and no others: a seed decides how fast each
//! engine works. It is for logic tests and fuzzing. It says nothing about the RTL, has one hart, and
//! checks no checksum.

mod datapath;
mod lane;
mod transmitter;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_firmware::{Firmware, QpBlock};
use ferronic_rig::{Host, Machine, Memory};

use self::datapath::{Datapath, Hart};

/// The time that one round of every engine stands for.
const STEP: Duration = Duration::from_nanos(50);
/// Cards that are busy for more rounds than this have hung.
const MOST_STEPS: usize = 1_000_000;
const QP_SLOTS: usize = 128;

/// What to build.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub seed: u64,
    /// The chance that a frame between cards is lost, and equally duplicated, and equally late.
    pub trouble: f64,
    /// The index of the first entry of every queue.
    pub first_index: u32,
}

struct Card {
    // It borrows the two fields after it, and so must be dropped first.
    firmware: RefCell<Box<Firmware<'static, Hart<'static>>>>,
    _blocks: Vec<QpBlock>,
    datapath: Rc<Datapath>,
}

impl Card {
    fn new(datapath: Datapath) -> Self {
        let datapath = Rc::new(datapath);
        let mut blocks: Vec<_> = (0..QP_SLOTS).map(|_| QpBlock::EMPTY).collect();
        let ram = &raw mut blocks[..];
        // SAFETY: both are on the heap, and outlive the firmware. Only it touches the blocks.
        let (hart, ram) = unsafe { (Hart(&*Rc::as_ptr(&datapath)), &mut *ram) };
        ferronic_firmware::shared::prepare(hart, 0);
        let firmware = RefCell::new(Box::new(Firmware::new(hart, ram)));
        Self { firmware, _blocks: blocks, datapath }
    }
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
    let card =
        |card| Card::new(Datapath::new([2, 0, 0, 0, 0, card], options.first_index, rng.fork()));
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
            card.datapath.now.set(self.now.get());
            busy |= card.firmware.borrow_mut().poll();
            if let Some(frame) = card.datapath.step() {
                self.switch(frame);
                busy = true;
            }
            busy |= card.datapath.is_busy();
        }
        let (mut late, mut rng) = (self.late.borrow_mut(), self.rng.borrow_mut());
        if !late.is_empty() && rng.u8(..32) == 0 {
            let index = rng.usize(..late.len());
            self.send(&late.swap_remove(index));
            return true;
        }
        busy || !late.is_empty()
    }

    fn switch(&self, frame: Vec<u8>) {
        if !self.cards.iter().any(|card| frame.starts_with(&card.datapath.mac)) {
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
        self.cards.iter().filter_map(|card| card.datapath.alarm.get()).min()
    }
}

impl Machine for StandIn {
    fn write(&self, card: usize, offset: u32, value: u32) {
        self.cards[card].datapath.write_bar(offset, value);
    }

    fn read(&self, card: usize, offset: u32, words: &mut [u32]) {
        for (offset, word) in (offset..).step_by(4).zip(words) {
            *word = self.cards[card].datapath.read_bar(offset);
        }
    }

    fn take_interrupts(&self, card: usize) -> u32 {
        self.cards[card].datapath.interrupts.take()
    }

    fn memory(&self, card: usize) -> Arc<Memory> {
        self.cards[card].datapath.memory.clone()
    }

    fn mac(&self, card: usize) -> Mac {
        self.cards[card].datapath.mac
    }

    fn send(&self, frame: &[u8]) {
        self.cards.iter().for_each(|card| card.datapath.receive(frame));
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
