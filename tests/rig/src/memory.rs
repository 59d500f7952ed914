//! A host's memory, which watches what the card does to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// What fills memory that the card has no reason to write.
pub const GUARD: u8 = 0xA5;

/// So that addresses need both of their words, and the first allocations cross from one to the next.
const BASE: u64 = 0x7_FFFF_0000;
const PAGE: u64 = 4096;
/// The card reads whole beats.
const BEAT: u64 = 64;

/// What the card has been given a range for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    /// Reading.
    Read,
    /// Reading and writing.
    Write,
}

/// Memory in which every access outside a grant is recorded as a stray. No IOMMU hides one.
#[derive(Default)]
pub struct Memory(Mutex<State>);

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    /// By start: the end, and what is allowed.
    grants: BTreeMap<u64, (u64, Grant)>,
    /// Where DMA fails.
    holes: Vec<Range<u64>>,
    is_cut_off: bool,
    strays: Vec<String>,
    writes: u64,
}

impl State {
    fn at(&mut self, iova: u64, length: usize) -> Option<&mut [u8]> {
        let start = usize::try_from(iova.checked_sub(BASE)?).ok()?;
        self.bytes.get_mut(start..start.checked_add(length)?)
    }

    /// The bytes of one access by the card, unless it fails.
    fn access(&mut self, iova: u64, length: usize, need: Grant) -> Option<&mut [u8]> {
        let (end, unit) = (iova + length as u64, if need == Grant::Read { BEAT } else { 1 });
        let granted = self.grants.range(..iova + unit).next_back().is_some_and(|(start, grant)| {
            start / unit * unit <= iova && end <= grant.0.next_multiple_of(unit) && grant.1 >= need
        });
        if !granted && self.strays.len() < 16 {
            self.strays.push(format!("{need:?} of {length} bytes at {iova:#x}"));
        }
        let fails =
            self.is_cut_off || self.holes.iter().any(|hole| hole.start < end && iova < hole.end);
        self.at(iova, length).filter(|_| !fails)
    }
}

impl Memory {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whole pages of guard bytes, with more before and after them.
    pub fn allocate(&self, length: usize) -> u64 {
        let mut state = self.state();
        let start = (state.bytes.len() as u64).next_multiple_of(PAGE).max(PAGE);
        state.bytes.resize(start as usize + length + 2 * BEAT as usize, GUARD);
        let end = state.bytes.len().next_multiple_of(PAGE as usize);
        state.bytes.resize(end, GUARD);
        BASE + start
    }

    /// Expects the card to use a range.
    pub fn grant(&self, iova: u64, length: usize, grant: Grant) {
        self.state().grants.insert(iova, (iova + length as u64, grant));
    }

    /// Ends the grant that starts here.
    pub fn revoke(&self, iova: u64) {
        self.state().grants.remove(&iova);
    }

    /// Makes DMA to a range fail, as an IOMMU would.
    pub fn unmap(&self, iova: u64, length: usize) {
        self.state().holes.push(iova..iova + length as u64);
    }

    /// Switches the card's bus mastering, without which all DMA fails.
    pub fn set_bus_master(&self, is_master: bool) {
        self.state().is_cut_off = !is_master;
    }

    /// Whether the card has it.
    pub fn is_bus_master(&self) -> bool {
        !self.state().is_cut_off
    }

    /// Reads as the host.
    pub fn load(&self, iova: u64, length: usize) -> Vec<u8> {
        self.state().at(iova, length).expect("the range is allocated").to_vec()
    }

    /// Writes as the host.
    pub fn store(&self, iova: u64, bytes: &[u8]) {
        self.state().at(iova, bytes.len()).expect("the range is allocated").copy_from_slice(bytes);
    }

    /// Reads as the card, and returns whether that worked.
    pub fn dma_read(&self, iova: u64, buffer: &mut [u8]) -> bool {
        let mut state = self.state();
        let bytes = state.access(iova, buffer.len(), Grant::Read);
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    }

    /// Writes as the card, and returns whether that worked.
    pub fn dma_write(&self, iova: u64, data: &[u8]) -> bool {
        let mut state = self.state();
        state.writes += 1;
        let bytes = state.access(iova, data.len(), Grant::Write);
        bytes.map(|bytes| bytes.copy_from_slice(data)).is_some()
    }

    /// How many writes the card has made.
    pub fn writes(&self) -> u64 {
        self.state().writes
    }

    /// Takes the first few accesses that no grant covered.
    pub fn take_strays(&self) -> Vec<String> {
        std::mem::take(&mut self.state().strays)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_byte_beyond_a_grant_is_a_stray() {
        let memory = Memory::default();
        let [writable, readable] = [Grant::Write, Grant::Read].map(|grant| {
            let iova = memory.allocate(100) + 3;
            memory.grant(iova, 97, grant);
            iova
        });
        assert!(memory.dma_write(writable, &[0; 97]));
        assert!(memory.dma_read(readable - 3, &mut [0; 128]));
        assert!(memory.take_strays().is_empty());
        for (iova, length) in [(writable - 1, 2), (writable + 96, 2), (readable, 1), (0, 1)] {
            memory.dma_write(iova, &vec![0; length]);
            assert_eq!(memory.take_strays().len(), 1);
        }
        memory.dma_read(readable + 125, &mut [0; 64]);
        assert_eq!(memory.take_strays().len(), 1);
    }
}
