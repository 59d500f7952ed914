//! The layout of a ring of receive WQEs, which a queue pair and a shared receive queue have alike.

use ferronic_bindings::host::limits::{MAX_SGES, NARROW_SGES};
use ferronic_bindings::host::work::{Sge, WideReceiveWqe};
use zerocopy::{FromZeros, IntoBytes};

use super::{ReceiveRequest, is_wide, ring_log};
use crate::dma::DmaMemory;
use crate::{Card, Result};

#[derive(Clone, Copy)]
pub(super) struct ReceiveRing {
    /// Where it starts in its memory.
    pub start: usize,
    pub entries_log: u8,
    pub is_wide: bool,
}

impl ReceiveRing {
    /// A ring at `start`, for `depth` requests of so many `slices`.
    pub fn new(start: usize, depth: usize, slices: usize) -> Result<Self> {
        Ok(Self { start, entries_log: ring_log(depth)?, is_wide: is_wide(slices, 0)? })
    }

    /// The SGEs of each WQE.
    pub fn slices(&self) -> usize {
        (if self.is_wide { MAX_SGES } else { NARROW_SGES }) as usize
    }

    pub fn end(&self) -> usize {
        self.start + (self.wqe_bytes() << self.entries_log)
    }

    pub fn place(&self, index: u32) -> usize {
        self.start + (index as usize & ((1 << self.entries_log) - 1)) * self.wqe_bytes()
    }

    #[inline]
    pub fn write(
        &self,
        card: &Card,
        memory: &DmaMemory,
        index: u32,
        request: &ReceiveRequest,
    ) -> Result<()> {
        let mut wqe = WideReceiveWqe::new_zeroed();
        let sges = &mut wqe.sges[..self.slices()];
        request.encode(card, sges)?;
        memory.write(self.place(index), sges.as_bytes());
        Ok(())
    }

    fn wqe_bytes(&self) -> usize {
        self.slices() * size_of::<Sge>()
    }
}
