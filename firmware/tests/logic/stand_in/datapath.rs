//! One hart's registers, its signals, and the write and fetch engines.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::card::map::{LINE_SIZE, QP_BLOCK_SIZE, TICK_LOG};
use ferronic_bindings::card::registers::Registers;
use ferronic_bindings::card::words::{
    Counts, Event, Fence, Fetch, FetchFor, Pending, Place, Probe, Signal, SignalFlags, Write,
};
use ferronic_bindings::host::bar;
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::wire::ethernet::Mac;
use ferronic_firmware::shared::{Lock, Shared, Word};
use ferronic_firmware::{Hardware, Note};
use ferronic_rig::Memory;
use volatile_register::{RO, WO};
use zerocopy::IntoBytes;

use super::lane::Lane;
use super::transmitter::Transmitter;

const TICK_NS: u64 = (bar::TIME_NS as u64) << TICK_LOG;
const REGISTER_WORDS: usize = size_of::<Registers>() / 4;

/// A register's place among the words of the block.
macro_rules! at {
    ($register:ident) => {
        std::mem::offset_of!(ferronic_bindings::card::registers::Registers, $register) / 4
    };
}
pub(super) use at;

/// What the write engine has yet to do.
pub enum Writing {
    Bytes { iova: u64, bytes: Vec<u8>, number: u32, polled: bool },
    Fence(u32),
    Interrupt(u32),
}

pub struct Datapath {
    pub mac: Mac,
    pub memory: Arc<Memory>,
    pub now: Cell<Duration>,
    pub alarm: Cell<Option<Duration>>,
    pub interrupts: Cell<u32>,
    pub writes: RefCell<VecDeque<Writing>>,
    first_index: u32,
    /// Only its addresses are used, to tell which register is meant.
    layout: Box<Registers>,
    registers: [Cell<u32>; REGISTER_WORDS],
    shared: Box<[Word]>,
    locks: Cell<u32>,
    /// Each number that has news, with its flags and its packed counts.
    signals: RefCell<VecDeque<(u32, SignalFlags, u32)>>,
    fetches: RefCell<Vec<(u32, SignalFlags)>>,
    polled_write_failed: Cell<bool>,
    lane: RefCell<Lane>,
    transmitter: RefCell<Transmitter>,
    rng: RefCell<Rng>,
    /// For each engine, in how many steps it works once.
    slowness: [u8; 4],
}

impl Datapath {
    pub fn new(mac: Mac, first_index: u32, mut rng: Rng) -> Self {
        Self {
            mac,
            memory: Arc::default(),
            now: Cell::default(),
            alarm: Cell::default(),
            interrupts: Cell::default(),
            writes: RefCell::default(),
            first_index,
            // SAFETY: the block is plain words.
            layout: unsafe { Box::new_zeroed().assume_init() },
            registers: [const { Cell::new(0) }; _],
            shared: (0..size_of::<Shared>() / 4).map(|_| Word::default()).collect(),
            locks: Cell::default(),
            signals: RefCell::default(),
            fetches: RefCell::default(),
            polled_write_failed: Cell::default(),
            lane: RefCell::default(),
            transmitter: RefCell::default(),
            slowness: [(); 4].map(|()| 1 << rng.u8(..4)),
            rng: rng.into(),
        }
    }

    /// What a register was last given.
    pub fn staged(&self, register: usize) -> u32 {
        self.registers[register].get()
    }

    /// Sets what a register reads.
    pub fn show(&self, register: usize, value: u32) {
        self.registers[register].set(value);
    }

    pub fn address(&self, low: usize, high: usize) -> u64 {
        u64::from(self.staged(high) & 0xFFFF) << 32 | u64::from(self.staged(low))
    }

    fn staged_address(&self) -> u64 {
        self.address(at!(address_low), at!(address_high))
    }

    pub fn signal(&self, number: u32, flags: SignalFlags, counts: Counts) {
        let flags = flags | SignalFlags::COUNTED.when(counts != Counts::default());
        let mut signals = self.signals.borrow_mut();
        match signals.iter_mut().find(|signal| signal.0 == number) {
            Some(signal) => {
                *signal = (number, signal.1 | flags, signal.2 + counts.pack());
            }
            None => signals.push_back((number, flags, counts.pack())),
        }
    }

    pub fn write_bar(&self, offset: u32, value: u32) {
        assert!((bar::SEND_DOORBELLS..bar::STATUS).contains(&offset));
        self.shared[offset as usize / 4].set(value);
        let flags = match offset & !0xFFF {
            bar::SEND_DOORBELLS => SignalFlags::SEND,
            bar::RECEIVE_DOORBELLS => SignalFlags::RECEIVE,
            bar::ARM_DOORBELLS => SignalFlags::ARM,
            _ if offset == bar::COMMAND => SignalFlags::COMMAND,
            _ => return,
        };
        self.signal(offset % 0x1000 / 4, flags, Counts::default());
    }

    pub fn read_bar(&self, offset: u32) -> u32 {
        match offset {
            bar::HARTS => 1,
            bar::STATUS.. => self.shared[offset as usize / 4].get(),
            _ => 0,
        }
    }

    pub fn receive(&self, frame: &[u8]) {
        if frame.starts_with(&self.mac) {
            self.lane.borrow_mut().receive(frame);
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.writes.borrow().is_empty()
            || !self.fetches.borrow().is_empty()
            || !self.signals.borrow().is_empty()
            || self.lane.borrow().is_busy()
            || self.transmitter.borrow().is_busy()
    }

    /// Lets some of the engines work, and returns a frame if one leaves.
    pub fn step(&self) -> Option<Vec<u8>> {
        let rng = &mut self.rng.borrow_mut();
        let [lane, writes, fetches, transmitter] = self.slowness.map(|slow| rng.u8(..slow) == 0);
        if lane {
            self.lane.borrow_mut().step(self);
        }
        if writes {
            self.land_one_write();
        }
        let waiting = self.fetches.borrow().len();
        if fetches && waiting != 0 {
            let (number, flags) = self.fetches.borrow_mut().swap_remove(rng.usize(..waiting));
            self.signal(number, flags, Counts::default());
        }
        transmitter.then(|| self.transmitter.borrow_mut().step(self, rng)).flatten()
    }

    fn land_one_write(&self) -> bool {
        let Some(writing) = self.writes.borrow_mut().pop_front() else { return false };
        match writing {
            Writing::Bytes { iova, bytes, .. } if self.memory.is_bus_master() => {
                self.memory.dma_write(iova, &bytes);
            }
            Writing::Bytes { polled: true, .. } => self.polled_write_failed.set(true),
            Writing::Bytes { number, .. } => {
                self.signal(number, SignalFlags::WRITE_FAULT, Counts::default());
            }
            Writing::Fence(number) => {
                self.signal(number, SignalFlags::NONE, Counts { fences: 1, ..Counts::default() });
            }
            Writing::Interrupt(vector) => self.interrupts.update(|raised| raised | 1 << vector),
        }
        true
    }

    fn pending(&self) -> Pending {
        let due = self.alarm.get().is_some_and(|due| due <= self.now.get());
        let signal = Pending::SIGNAL.when(!self.signals.borrow().is_empty());
        Pending::FRAME.when(self.lane.borrow().is_presenting()) | signal | Pending::ALARM.when(due)
    }

    /// Frames and signals take turns at random.
    fn next_event(&self) -> u32 {
        let pending = Pending(self.pending().0 & self.staged(at!(wake)));
        let signalled = self.signals.borrow().front().map(|signal| signal.0);
        if pending.contains(Pending::ALARM) {
            Event::Alarm as u32
        } else if pending.contains(Pending::FRAME)
            && (signalled.is_none() || self.rng.borrow_mut().u8(..4) != 0)
        {
            self.show(at!(event_block), self.staged(at!(frame_qpn)) % MAX_QPS * QP_BLOCK_SIZE);
            self.staged(at!(frame_opcode)).min(Event::OtherFrame as u32)
        } else {
            self.show(at!(event_block), signalled.unwrap_or(0) * QP_BLOCK_SIZE);
            signalled.map_or(Event::Nothing, |_| Event::Signal) as u32
        }
    }

    fn show_probe(&self, failed: bool) {
        self.show(at!(probe), if failed { Probe::Failed } else { Probe::Done } as u32);
    }

    fn ticks(&self) -> u64 {
        self.now.get().as_nanos() as u64 / TICK_NS
    }

    fn place_of<T>(&self, register: &T) -> usize {
        (ptr::from_ref(register).addr() - ptr::from_ref(&*self.layout).addr()) / 4
    }
}

/// The firmware's handle on a [`Datapath`].
#[derive(Clone, Copy)]
pub struct Hart<'a>(pub &'a Datapath);

impl Hardware for Hart<'static> {
    fn read(self, register: impl FnOnce(&Registers) -> &RO<u32>) -> u32 {
        let Self(card) = self;
        let register = card.place_of(register(&card.layout));
        let about_frame = (at!(frame_kind)..at!(coalesce)).contains(&register);
        assert!(!about_frame || card.lane.borrow().is_presenting(), "no frame is presented");
        if register == at!(ticks) {
            card.ticks() as u32
        } else if register == at!(pending) {
            card.pending().0
        } else if register == at!(event) {
            card.next_event()
        } else if register == at!(signal) {
            let (number, flags, counts) = card.signals.borrow_mut().pop_front().unwrap_or_default();
            card.show(at!(counts), counts);
            Signal { number, flags: flags.0 }.pack()
        } else {
            card.staged(register)
        }
    }

    fn write(self, register: impl FnOnce(&Registers) -> &WO<u32>, value: u32) {
        let Self(card) = self;
        let register = card.place_of(register(&card.layout));
        card.show(register, value);
        let queue = |writing| card.writes.borrow_mut().push_back(writing);
        if register == at!(alarm) {
            let due = Duration::from_nanos((card.ticks() + u64::from(value)) * TICK_NS);
            card.alarm.set((value != 0).then_some(due));
        } else if register == at!(raise) {
            let Signal { number, flags } = Signal::unpack(value);
            card.signal(number, SignalFlags(flags), Counts::default());
        } else if register == at!(stop_coalescing) {
            card.lane.borrow_mut().stop_coalescing();
            card.show(at!(frame_follows), 0);
        } else if register == at!(place) {
            card.lane.borrow_mut().place(card, card.staged_address(), Place::unpack(value));
        } else if register == at!(write) {
            let Write { number, bytes, polled } = Write::unpack(value);
            let data: [u32; 8] = std::array::from_fn(|word| card.staged(at!(data) + word));
            let bytes = data.as_bytes()[..bytes as usize].to_vec();
            queue(Writing::Bytes {
                iova: card.staged_address(),
                bytes,
                number,
                polled: polled == 1,
            });
        } else if register == at!(fence) && Fence::unpack(value).polled == 1 {
            while card.land_one_write() {}
            card.show_probe(card.polled_write_failed.take());
        } else if register == at!(fence) {
            queue(Writing::Fence(Fence::unpack(value).number));
        } else if register == at!(interrupt) {
            queue(Writing::Interrupt(value));
        } else if register == at!(transmit) {
            card.transmitter.borrow_mut().order(card, value);
        }
    }

    fn shared(self) -> &'static Shared {
        // SAFETY: `Shared` is nothing but this many words, and any bits are valid in it.
        unsafe { &*self.0.shared.as_ptr().cast() }
    }

    fn try_lock(self, lock: Lock) -> bool {
        let (held, bit) = (self.0.locks.get(), 1 << lock.number());
        assert_eq!(held & bit, 0, "the only hart waits for {lock:?}, which it holds");
        self.0.locks.set(held | bit);
        true
    }

    fn unlock(self, lock: Lock) {
        self.0.locks.update(|held| held & !(1 << lock.number()));
    }

    fn fetch(self, lines: &mut [u8], order: u32) {
        let (Self(card), order) = (self, Fetch::unpack(order));
        let (iova, bytes) = (card.staged_address(), u64::from(order.lines * LINE_SIZE));
        assert!(iova.is_multiple_of(LINE_SIZE.into()) && iova % 4096 + bytes <= 4096);
        let failed = !card.memory.dma_read(iova, &mut lines[..bytes as usize]);
        let flags = match FetchFor::from_raw(order.purpose as u8).expect("the purpose is known") {
            FetchFor::Send => {
                SignalFlags::SEND_FETCHED | SignalFlags::SEND_FETCH_FAULT.when(failed)
            }
            FetchFor::Receive => {
                SignalFlags::RECEIVE_FETCHED | SignalFlags::RECEIVE_FETCH_FAULT.when(failed)
            }
            FetchFor::Probe => return card.show_probe(failed),
        };
        card.fetches.borrow_mut().push((order.number, flags));
    }

    fn fetched(self, _lines: &mut [u8]) {}

    fn log(self, _note: Note) {}

    fn first_index(self) -> u32 {
        self.0.first_index
    }
}
