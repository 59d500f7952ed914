//! Registered memory, and the ranges of it that work requests and peers name.

use std::fs::File;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::os::fd::AsFd;
use std::sync::Arc;

use ferronic_bindings::host::command::Access;
use ferronic_bindings::ids::Key;

use super::ProtectionDomain;
use super::registration::{Extent, Registration, refuse_fast};
use crate::chores::Chores;
use crate::control::address_of;
use crate::dma::DmaMemory;
use crate::{Card, Result};

/// A buffer that the card can reach under a key.
///
/// A peer may write it at any moment, so it never lends its bytes as a Rust slice. They are copied
/// in and out, or moved straight to and from a file. Like slices, these methods panic if a range
/// reaches outside the region.
///
/// It stays registered until every clone is dropped and all work on it has finished.
#[derive(Clone)]
pub struct MemoryRegion(Arc<Region>);

struct Region {
    // Declared first, so that the key is gone before the memory is.
    registration: Registration,
    memory: Arc<DmaMemory>,
    /// Where it starts in `memory`.
    start: usize,
    length: usize,
}

/// Where a peer's buffer is: what WRITE, READ and atomics aim at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteBuffer {
    /// The address of its first byte, as the peer gave it.
    pub address: u64,
    /// Its remote key.
    pub key: Key,
}

/// A range of a region, as one entry of a work request.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    pub(super) region: Option<&'a MemoryRegion>,
    pub(super) address: u64,
    pub(super) length: usize,
    pub(super) key: Key,
}

impl ProtectionDomain {
    /// Allocates `length` zeroed bytes, and registers them. Local reads are always allowed.
    pub fn alloc_region(&self, length: usize, access: Access) -> Result<MemoryRegion> {
        self.register(Arc::new(self.card().dma()?.allocate(length)?), 0..length, access)
    }

    /// Registers pages that other cards may have registered too.
    pub(crate) fn share_region(
        &self,
        pages: &File,
        length: usize,
        access: Access,
    ) -> Result<MemoryRegion> {
        self.register(Arc::new(self.card().dma()?.share(pages, length)?), 0..length, access)
    }

    fn register(
        &self,
        memory: Arc<DmaMemory>,
        range: Range<usize>,
        access: Access,
    ) -> Result<MemoryRegion> {
        refuse_fast(access)?;
        let iova = memory.iova() + range.start as u64;
        let registration = Registration::region(self, iova, None, range.len() as u64, access)?;
        let (start, length) = (range.start, range.len());
        Ok(MemoryRegion(Arc::new(Region { registration, memory, start, length })))
    }
}

impl MemoryRegion {
    /// Bytes in the region.
    pub fn len(&self) -> usize {
        self.0.length
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its key, both local and remote.
    pub fn key(&self) -> Key {
        self.0.registration.key
    }

    /// What work requests and peers call its first byte.
    pub fn address(&self) -> u64 {
        address_of(self.key(), self.iova())
    }

    /// What a peer needs to reach the byte at `offset`.
    pub fn remote(&self, offset: usize) -> RemoteBuffer {
        self.slice(offset..).remote()
    }

    /// A range of it, for a work request.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_> {
        let range = self.inside(range);
        let address = self.address() + range.start as u64;
        Slice { region: Some(self), address, length: range.len(), key: self.key() }
    }

    /// Registers a range of the same memory again, with a key and rights of its own. `pd` must be
    /// on the same card.
    pub fn register_part(
        &self,
        pd: &ProtectionDomain,
        range: impl RangeBounds<usize>,
        access: Access,
    ) -> Result<Self> {
        pd.card().owns(self.card(), "memory region")?;
        pd.register(self.0.memory.clone(), self.in_memory(range), access)
    }

    /// Moves it to `pd`, and gives it new rights. It keeps its key, its address and its bytes. Once this
    /// returns, the card does nothing under the old rights.
    ///
    /// While a window is bound to it, the card refuses, and the region stays as it was.
    pub fn reregister(&self, pd: &ProtectionDomain, access: Access) -> Result<()> {
        let extent =
            Extent { iova: self.iova(), address: self.address(), length: self.len() as u64 };
        self.0.registration.change(pd, extent, access)
    }

    /// Copies the bytes at `offset` out.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.0.memory.read(self.in_memory(offset..offset + bytes.len()).start, bytes);
    }

    /// Copies `bytes` in at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.memory.write(self.in_memory(offset..offset + bytes.len()).start, bytes);
    }

    /// A copy of a range.
    pub fn to_vec(&self, range: impl RangeBounds<usize>) -> Vec<u8> {
        let range = self.inside(range);
        let mut bytes = vec![0; range.len()];
        self.read(range.start, &mut bytes);
        bytes
    }

    /// Sets every byte of a range.
    pub fn fill(&self, range: impl RangeBounds<usize>, byte: u8) {
        let range = self.in_memory(range);
        self.0.memory.fill(range.start, range.len(), byte);
    }

    /// Fills a range from `file` at `position`, with no copy in between. Returns the bytes read,
    /// which are fewer only at the end of the file.
    pub fn read_from_file(
        &self,
        range: impl RangeBounds<usize>,
        file: impl AsFd,
        position: u64,
    ) -> io::Result<usize> {
        transfer(self.in_memory(range), position, |range, at| {
            self.0.memory.read_file(range, file.as_fd(), at)
        })
    }

    /// Writes all of a range to `file` at `position`, with no copy in between.
    pub fn write_to_file(
        &self,
        range: impl RangeBounds<usize>,
        file: impl AsFd,
        position: u64,
    ) -> io::Result<()> {
        let range = self.in_memory(range);
        let written = transfer(range.clone(), position, |range, at| {
            self.0.memory.write_file(range, file.as_fd(), at)
        })?;
        if written == range.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// Its first byte, for a caller that knows when the card and other threads leave it alone.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.memory.pointer(self.0.start, self.len())
    }

    pub(super) fn card(&self) -> &Card {
        self.0.registration.card()
    }

    /// Drops it without blocking.
    pub(super) fn release(self, chores: &Chores) {
        chores.release(self.0);
    }

    pub(super) fn iova(&self) -> u64 {
        self.0.memory.iova() + self.0.start as u64
    }

    fn inside(&self, range: impl RangeBounds<usize>) -> Range<usize> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        let length = self.len();
        assert!(start <= end && end <= length, "{start}..{end} is outside a region of {length}");
        start..end
    }

    fn in_memory(&self, range: impl RangeBounds<usize>) -> Range<usize> {
        let range = self.inside(range);
        self.0.start + range.start..self.0.start + range.end
    }
}

/// Repeats a positioned read or write until the range is done or it moves nothing.
fn transfer(
    range: Range<usize>,
    position: u64,
    step: impl Fn(Range<usize>, i64) -> io::Result<usize>,
) -> io::Result<usize> {
    let mut done = 0;
    while done < range.len() {
        let at = i64::try_from(position.saturating_add(done as u64))
            .map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))?;
        match step(range.start + done..range.end, at) {
            Ok(0) => break,
            Ok(count) => done += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}

impl std::fmt::Debug for MemoryRegion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryRegion").field("key", &self.key()).field("len", &self.len()).finish()
    }
}

impl Slice<'_> {
    /// A range named by numbers alone, such as one under a fast-registered key. It keeps nothing
    /// registered: the card checks it, and fails the request if it is not valid then.
    pub fn unchecked(address: u64, length: usize, key: Key) -> Self {
        Self { region: None, address, length, key }
    }

    /// Bytes in the range.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// What a peer needs to reach it.
    pub fn remote(&self) -> RemoteBuffer {
        RemoteBuffer { address: self.address, key: self.key }
    }
}

impl RemoteBuffer {
    /// The place that is `bytes` further on.
    pub fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }
}
