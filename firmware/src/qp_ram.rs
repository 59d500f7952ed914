//! The part of a hart's RAM that holds its QPs, and that the fetch engine writes.
//!
//! It is 2 MiB that no reset clears, so only one word of a block is touched before a QP needs it.

#![allow(unsafe_code, reason = "the RAM starts with any bits, and DMA changes it")]

use core::mem::MaybeUninit;

use ferronic_bindings::card::map::{LINE_SIZE, QP_BLOCK_SIZE};
use ferronic_bindings::host::limits::MAX_QPS;
use heapless::Vec;
use zerocopy::FromZeros;

use crate::qp::{CLOSED, Qp};

/// The RAM for one QP.
#[repr(C, align(2048))]
pub struct QpBlock(MaybeUninit<Qp>);

impl QpBlock {
    /// A block that holds no QP.
    pub const EMPTY: Self = Self(MaybeUninit::uninit());
}

const _: () = assert!(size_of::<QpBlock>() == QP_BLOCK_SIZE as usize);

/// Lines that the fetch engine writes. They start as zeros, since Rust lets nobody read memory that
/// has never been written, whatever bits the RAM holds.
#[repr(C, align(64))]
pub(crate) struct Lines<T>(pub T);

const _: () = assert!(align_of::<Lines<u8>>() == LINE_SIZE as usize);

impl<T: FromZeros> Lines<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(T::new_zeroed())
    }
}

/// A hart's QPs, by slot.
#[repr(C)]
pub(crate) struct Qps<'a> {
    blocks: &'a mut [QpBlock],
    /// The bits that the offset of a block may have.
    starts: usize,
    harts_log: u32,
    /// Whether each block holds a QP. It grows on demand, and never beyond `blocks`.
    present: Vec<bool, { MAX_QPS as usize }>,
}

impl<'a> Qps<'a> {
    #[inline(always)]
    pub fn new(blocks: &'a mut [QpBlock], harts_log: u32) -> Self {
        // The card's firmware passes a length that the compiler can see is not zero.
        let starts = ((1 << blocks.len().ilog2()) - 1) * size_of::<QpBlock>();
        for block in &mut *blocks {
            // SAFETY: the field is inside the block.
            unsafe { (&raw mut (*block.0.as_mut_ptr()).gate).write(CLOSED) };
        }
        Self { blocks, starts, harts_log, present: Vec::new() }
    }

    /// The QP whose block starts at this byte, if it [is connected](Qp::is_connected).
    #[inline(always)]
    pub fn connected(&mut self, start: u32) -> Option<&mut Qp> {
        // SAFETY: the mask keeps it at the start of a block. `new` closed the gate of each, and only
        // a whole QP opens its own.
        unsafe {
            let qp = self.blocks.as_mut_ptr().byte_add(start as usize & self.starts).cast::<Qp>();
            ((*qp).gate >= 0).then(|| &mut *qp)
        }
    }

    /// The QP in a slot. Another hart's slot, or a timer's, may share its block, and gives none.
    #[inline(always)]
    pub fn get(&mut self, slot: u32) -> Option<&mut Qp> {
        let index = (slot >> self.harts_log) as usize;
        let present = *self.present.get(index)?;
        // SAFETY: only `insert` sets the flag, after it has filled that block.
        let qp =
            present.then(|| unsafe { self.blocks.get_unchecked_mut(index).0.assume_init_mut() });
        qp.filter(|qp| qp.slot == slot)
    }

    /// Puts a QP in a slot, unless the hart has no RAM for it.
    #[inline(always)]
    pub fn insert(&mut self, slot: u32, qp: impl FnOnce() -> Qp) -> Option<()> {
        let index = (slot >> self.harts_log) as usize;
        self.blocks.get_mut(index)?.0.write(qp());
        while self.present.len() <= index {
            self.present.push(false).ok()?;
        }
        *self.present.get_mut(index)? = true;
        Some(())
    }

    pub fn remove(&mut self, slot: u32) {
        let Some(qp) = self.get(slot) else { return };
        qp.gate = CLOSED;
        if let Some(present) = self.present.get_mut((slot >> self.harts_log) as usize) {
            *present = false;
        }
    }
}
