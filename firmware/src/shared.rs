//! The layout of the RAM that all harts share, and the locks that guard it.

use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, Ordering, compiler_fence};

use ferronic_bindings::card::map;
use ferronic_bindings::host::command::Command;
use ferronic_bindings::host::limits::{MAX_CQS, MAX_HARTS, MAX_MRS, MAX_PDS, MAX_QPS};
use ferronic_bindings::host::status::{DRIVER_MADS, DriverMads, Status, TALLIES};
use ferronic_bindings::host::{ABI_VERSION, bar};

use crate::hardware::Hardware;
use crate::{barrier, cq, keys};

/// A word that other harts or the host may read or write at any time.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(AtomicU32);

impl Word {
    /// Reads it.
    #[inline(always)]
    pub fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    /// Writes it.
    #[inline(always)]
    pub fn set(&self, value: u32) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Writes it after every earlier write and before every later read. The harts keep program
    /// order, so only the compiler needs telling.
    #[inline(always)]
    pub fn publish(&self, value: u32) {
        compiler_fence(Ordering::SeqCst);
        self.set(value);
        compiler_fence(Ordering::SeqCst);
    }

    /// Adds to it, wrapping. This is not atomic: the word needs a lock or a single writer.
    #[inline(always)]
    pub(crate) fn add(&self, amount: i32) {
        self.set(self.get().wrapping_add_signed(amount));
    }
}

/// Says which entries of a table exist, so that a reset need not clear the table.
#[repr(transparent)]
pub(crate) struct Bitmap<const WORDS: usize>([Word; WORDS]);

impl<const WORDS: usize> Bitmap<WORDS> {
    #[inline]
    pub fn contains(&self, number: u32) -> bool {
        self.0.get(number as usize / 32).is_some_and(|word| word.get() >> (number % 32) & 1 != 0)
    }

    pub fn set(&self, number: u32, present: bool) {
        if let Some(word) = self.0.get(number as usize / 32) {
            word.set(word.get() & !(1 << (number % 32)) | u32::from(present) << (number % 32));
        }
    }
}

/// One of the card's locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock(u32);

impl Lock {
    /// The log ring.
    pub const LOG: Self = Self(0);
    /// Held while a hart starts.
    pub(crate) const START: Self = Self(1);
    /// Taken by the first hart to start, and freed only by the next function reset.
    pub(crate) const FIRST: Self = Self(2);
    /// The ring of asynchronous events.
    pub(crate) const EVENTS: Self = Self(3);
    /// The table of regions, and requests for a barrier.
    pub(crate) const KEYS: Self = Self(4);
    /// Held for the whole of an RDMA atomic.
    pub(crate) const ATOMICS: Self = Self(5);

    /// CQs share the upper half of the locks.
    #[inline(always)]
    pub(crate) const fn cq(cq: u32) -> Self {
        Self(map::LOCK_COUNT / 2 + cq % (map::LOCK_COUNT / 2))
    }

    /// Its number.
    #[inline(always)]
    pub const fn number(self) -> u32 {
        self.0
    }
}

pub(crate) const COMMAND_WORDS: usize = size_of::<Command>() / 4;
const STATUS_WORDS: usize = (bar::LOG - bar::STATUS) as usize / 4;
/// What `warm` holds once the log and the tallies have been cleared.
const WARM: u32 = 0xFE44_0000 | ABI_VERSION;

/// A table with a word for each number, found by the number's low bits.
#[repr(transparent)]
pub(crate) struct Words<const N: usize>([Word; N]);

impl<const N: usize> Words<N> {
    #[inline(always)]
    pub fn at(&self, number: u32) -> &Word {
        &self.0[number as usize % N]
    }
}

/// What only firmware sees, below the doorbells.
#[repr(C)]
pub(crate) struct Private {
    warm: Word,
    pub barrier: barrier::Board,
    /// One more than the hart that is to perform `forwarded`, or zero.
    pub forwarded_to: Word,
    /// A command that hart 0 has copied out of the host's reach.
    pub forwarded: [Word; COMMAND_WORDS],
    pub pds: Bitmap<{ MAX_PDS as usize / 32 }>,
    pub cqs: Bitmap<{ MAX_CQS as usize / 32 }>,
    pub regions: Bitmap<{ MAX_MRS as usize / 32 }>,
    /// How many regions and QPs each PD has. Only commands touch it, and they run one at a time.
    pub pd_users: Words<{ MAX_PDS as usize }>,
    /// How many work queues complete on each CQ, likewise.
    pub cq_users: Words<{ MAX_CQS as usize }>,
}

/// The RAM at [`map::SHARED`]. Any bits are valid in it.
#[repr(C)]
pub struct Shared {
    pub(crate) private: Private,
    _below_doorbells: [Word; (bar::SEND_DOORBELLS as usize - size_of::<Private>()) / 4],
    pub(crate) send_doorbells: Words<{ MAX_QPS as usize }>,
    pub(crate) receive_doorbells: Words<{ MAX_QPS as usize }>,
    pub(crate) arm_doorbells: Words<{ MAX_CQS as usize }>,
    pub(crate) cq_consumed: Words<{ MAX_CQS as usize }>,
    pub(crate) command: [Word; COMMAND_WORDS],
    _after_command: [Word; (DRIVER_MADS - bar::COMMAND) as usize / 4 - COMMAND_WORDS],
    driver_mads: [Word; size_of::<DriverMads>() / 4],
    status: [Word; STATUS_WORDS],
    /// The log ring.
    pub log: [Word; bar::LOG_SIZE as usize / 4],
    pub(crate) cqs: [cq::Entry; MAX_CQS as usize],
    pub(crate) regions: [keys::Entry; MAX_MRS as usize],
}

const _: () = {
    assert!(offset_of!(Shared, send_doorbells) == bar::SEND_DOORBELLS as usize);
    assert!(offset_of!(Shared, receive_doorbells) == bar::RECEIVE_DOORBELLS as usize);
    assert!(offset_of!(Shared, arm_doorbells) == bar::ARM_DOORBELLS as usize);
    assert!(offset_of!(Shared, cq_consumed) == bar::CQ_CONSUMED as usize);
    assert!(offset_of!(Shared, command) == bar::COMMAND as usize);
    assert!(offset_of!(Shared, status) == bar::STATUS as usize);
    assert!(offset_of!(Shared, log) == bar::LOG as usize);
    assert!(size_of::<Shared>() <= map::SHARED_SIZE as usize);
};

impl Shared {
    /// The word at this byte offset of the [`Status`].
    #[inline(always)]
    pub fn status(&self, offset: usize) -> &Word {
        self.status.get(offset / 4).unwrap_or(&self.status[STATUS_WORDS - 1])
    }

    /// A hart's tallies.
    pub(crate) fn tallies(&self, hart: u32) -> &[Word; TALLIES] {
        let (_, from_tallies) = self.status.split_at(offset_of!(Status, tallies) / 4);
        &from_tallies.as_chunks().0[(hart % MAX_HARTS) as usize]
    }

    /// Forgets every object, and after power-on or a change of image the log and the tallies too.
    fn reset(&self, harts: u32, build_id: u32) {
        let private = &self.private;
        if private.warm.get() != WARM ^ build_id {
            self.status(offset_of!(Status, log_written)).set(0);
            (0..harts).for_each(|hart| clear(self.tallies(hart)));
            private.warm.set(WARM ^ build_id);
        }
        clear(&self.status[offset_of!(Status, reply) / 4..offset_of!(Status, crashes) / 4]);
        self.status(offset_of!(Status, abi)).set(ABI_VERSION);
        self.status(offset_of!(Status, version)).set(VERSION);
        self.status(offset_of!(Status, build_id)).set(build_id);
        self.command[0].set(0);
        clear(&self.driver_mads);
        private.forwarded_to.set(0);
        private.barrier.reset();
        clear(&private.pds.0);
        clear(&private.cqs.0);
        clear(&private.regions.0);
    }
}

pub(crate) fn clear(words: &[Word]) {
    words.iter().for_each(|word| word.set(0));
}

/// Returns once shared RAM is fit for use. The first hart to come here after a reset makes it so.
pub fn prepare(hw: impl Hardware, build_id: u32) {
    hw.locked(Lock::START, || {
        if hw.try_lock(Lock::FIRST) {
            hw.shared().reset(1 << hw.read(|r| &r.harts_log), build_id);
        }
    });
}

const VERSION: u32 = {
    const fn part(text: &str) -> u32 {
        match u8::from_str_radix(text, 10) {
            Ok(part) => part as u32,
            Err(_) => panic!("each part of the version must fit a byte"),
        }
    }
    part(env!("CARGO_PKG_VERSION_MAJOR")) << 16
        | part(env!("CARGO_PKG_VERSION_MINOR")) << 8
        | part(env!("CARGO_PKG_VERSION_PATCH"))
};
