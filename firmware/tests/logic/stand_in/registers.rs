//! The registers that only hold a value: those that firmware stages, and each QP's context.

use std::ops::Range;
use std::ptr;

use ferronic_bindings::card::map::DATA_WORDS;
use ferronic_bindings::card::registers::Registers;
use ferronic_bindings::card::words::{QpCqs, QpSettings};
use ferronic_bindings::host::command::Route;
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::ids::Qpn;

/// A register's place among the words of the block.
macro_rules! at {
    ($register:ident) => {
        std::mem::offset_of!(ferronic_bindings::card::registers::Registers, $register) / 4
    };
}
pub(super) use at;

const CONTEXT: Range<usize> = at!(route)..at!(posted);

/// The place of the register that `choose` picks.
#[inline(always)]
pub fn place_of<T>(choose: impl FnOnce(&Registers) -> &T) -> usize {
    // SAFETY: the block is plain words.
    let block: Registers = unsafe { std::mem::zeroed() };
    (ptr::from_ref(choose(&block)).addr() - ptr::from_ref(&block).addr()) / 4
}

/// The low bits of a number that an IOVA has room for.
pub fn to_iova(number: u64) -> u64 {
    number % (1 << ferronic_bindings::host::limits::IOVA_BITS)
}

/// What hardware knows of a QP.
#[derive(Clone, Copy, Default)]
pub struct Context([u32; CONTEXT.end - CONTEXT.start]);

impl Context {
    fn word(&self, register: usize) -> u32 {
        self.0[register - CONTEXT.start]
    }

    pub fn route(&self) -> Route {
        zerocopy::transmute!([0, 1, 2, 3].map(|word| self.word(at!(route) + word)))
    }

    pub fn peer_qpn(&self) -> Qpn {
        Qpn::new(self.word(at!(peer_qpn)))
    }

    pub fn qpn(&self) -> Qpn {
        Qpn::new(self.word(at!(qpn)))
    }

    pub fn settings(&self) -> QpSettings {
        QpSettings::unpack(self.word(at!(settings)))
    }

    /// What a READ of so many packets takes of the `length` that is left. Zero stands for all.
    pub fn read_bytes(&self, packets: u32, length: u32) -> u32 {
        let bytes = u64::from(packets) << self.settings().mtu_log;
        if packets == 0 { length } else { bytes.min(length.into()) as u32 }
    }

    pub fn cqs(&self) -> QpCqs {
        QpCqs::unpack(self.word(at!(cqs)))
    }
}

pub struct Staged {
    words: [u32; size_of::<Registers>() / 4],
    /// By slot.
    pub contexts: Vec<Context>,
    /// The slot of the current QP.
    pub current: u32,
}

impl Staged {
    pub fn new() -> Self {
        Self { words: [0; _], contexts: vec![Context::default(); MAX_QPS as usize], current: 0 }
    }

    pub fn set(&mut self, register: usize, value: u32) {
        self.words[register] = value;
        if CONTEXT.contains(&register) {
            self.contexts[self.current as usize].0[register - CONTEXT.start] = value;
        }
    }

    /// What a register was last given.
    pub fn get(&self, register: usize) -> u32 {
        self.words[register]
    }

    pub fn array<const N: usize>(&self, first: usize) -> [u32; N] {
        std::array::from_fn(|word| self.get(first + word))
    }

    pub fn data(&self) -> [u32; DATA_WORDS as usize] {
        self.array(at!(data))
    }

    /// `data` as 64-bit numbers.
    pub fn longs(&self) -> [u64; DATA_WORDS as usize / 2] {
        zerocopy::transmute!(self.data())
    }

    pub fn context(&self) -> &Context {
        &self.contexts[self.current as usize]
    }
}
