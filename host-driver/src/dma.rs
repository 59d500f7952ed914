//! Memory that the card can reach.
//!
//! No Rust reference to these bytes ever exists: the host copies in and out through raw pointers.
//! So nothing that the card or a peer writes, at whatever moment, can break a rule of aliasing. The
//! pages are freed only once the IOMMU has confirmed that the card cannot reach them.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::{Device, HostMemory, PAGE_SIZE};
use crate::{Error, Result, lock};

/// Where a card's I/O virtual addresses come from.
pub(crate) trait AddressPool: Send + Sync {
    /// The start of `size` free bytes, if there is room.
    fn take(&self, size: usize) -> Result<Option<u64>>;

    fn free(&self, iova: u64);

    /// Whether the card's manager has unmapped and freed every range, which may now be another's.
    fn is_reclaimed(&self) -> bool {
        false
    }

    /// Gives the card up for `reason`, and waits for its manager to take every range back. Returns
    /// whether it has.
    fn surrender(&self, _reason: Error) -> bool {
        false
    }
}

/// The memory of this process that one device can reach.
pub(crate) struct DmaSpace {
    device: Arc<dyn Device>,
    pool: Box<dyn AddressPool>,
}

impl DmaSpace {
    pub fn with_pool(device: Arc<dyn Device>, pool: impl AddressPool + 'static) -> Arc<Self> {
        Arc::new(Self { device, pool: Box::new(pool) })
    }

    pub fn pool(&self) -> &dyn AddressPool {
        &*self.pool
    }

    /// Unmaps a range that another process has left behind, and frees it unless it may still be mapped.
    pub fn reclaim(&self, iova: u64, size: usize) {
        match self.device.unmap(iova, size) {
            Ok(()) => self.pool.free(iova),
            // That process ended before it mapped the range, or after it unmapped it.
            Err(Error::Os { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                self.pool.free(iova);
            }
            Err(error) => log::debug!("leaking addresses that may still be mapped: {error}"),
        }
    }

    pub fn allocate(self: &Arc<Self>, length: usize) -> Result<DmaMemory> {
        self.map_pages(length, || pages(length))
    }

    /// Maps what [`pages`] has made, which other cards may have mapped too. The host must go through
    /// only one of those mappings, since each has its own lock.
    pub fn share(self: &Arc<Self>, file: &File, length: usize) -> Result<DmaMemory> {
        self.map_pages(length, || Ok(file))
    }

    /// Reserves addresses for the pages of `length` bytes. Returns the first, and the pages' size.
    fn reserve(&self, length: usize) -> Result<(u64, usize)> {
        let size = length.max(1).checked_next_multiple_of(PAGE_SIZE);
        let iova = size.map_or(Ok(None), |size| self.pool.take(size))?;
        iova.zip(size).ok_or_else(|| {
            let problem = format!("its address space has no room for {length} bytes");
            Error::unusable(self.device.name(), problem)
        })
    }

    /// After success, the card can no longer reach the pages.
    fn release(&self, iova: u64, size: usize) -> Result<()> {
        if !self.pool.is_reclaimed() {
            self.device.unmap(iova, size)?;
            self.pool.free(iova);
        }
        Ok(())
    }

    /// Frees a range whose mapping has failed, unless a silent simulator may yet carry that out.
    fn abandon(&self, iova: u64, error: &Error) {
        if !matches!(error, Error::Gone { .. }) {
            self.pool.free(iova);
        }
    }

    /// Asks for the file only once the length is known to fit.
    fn map_pages<F: Borrow<File>>(
        self: &Arc<Self>,
        length: usize,
        file: impl FnOnce() -> Result<F>,
    ) -> Result<DmaMemory> {
        let (iova, size) = self.reserve(length)?;
        let pages = file()
            .and_then(|file| map(&*self.device, file.borrow(), iova, size))
            .inspect_err(|error| self.abandon(iova, error))?;
        let pages = ManuallyDrop::new(pages);
        Ok(DmaMemory { space: self.clone(), pages, iova, access: RwLock::new(()) })
    }
}

/// Zeroed pages, mapped for one card.
pub(crate) struct DmaMemory {
    space: Arc<DmaSpace>,
    pages: ManuallyDrop<MmapRaw>,
    iova: u64,
    /// Keeps the host's threads from racing with each other.
    access: RwLock<()>,
}

impl DmaMemory {
    pub fn iova(&self) -> u64 {
        self.iova
    }

    /// The address of `length` bytes at `offset`. It panics unless all are inside.
    pub fn pointer(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.pages.len() && length <= self.pages.len() - offset);
        self.pages.as_mut_ptr().wrapping_add(offset)
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let source = self.pointer(offset, bytes.len());
        let _shared = self.access.read();
        // SAFETY: the range is inside the pages, and `bytes` is not, since no reference to them
        // exists. No other thread writes them, and any value that the card leaves is a valid byte.
        unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let target = self.pointer(offset, bytes.len());
        let _exclusive = self.access.write();
        // SAFETY: as in `read`, and no other thread reads them either.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn fill(&self, offset: usize, length: usize, byte: u8) {
        let target = self.pointer(offset, length);
        let _exclusive = self.access.write();
        // SAFETY: as in `write`.
        unsafe { target.write_bytes(byte, length) }
    }

    pub fn load<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read(offset, value.as_mut_bytes());
        value
    }

    pub fn store<T: IntoBytes + Immutable>(&self, offset: usize, value: &T) {
        self.write(offset, value.as_bytes());
    }

    /// Reads a word that the card writes last. What it wrote earlier is visible afterwards.
    pub fn acquire(&self, offset: usize) -> u32 {
        assert!(offset.is_multiple_of(4));
        let word = self.pointer(offset, 4).cast();
        let _shared = self.access.read();
        // SAFETY: the word is aligned and inside the pages, and no other thread writes it.
        unsafe { AtomicU32::from_ptr(word) }.load(Ordering::Acquire)
    }

    /// One `pread` straight into the pages.
    pub fn read_file(&self, range: Range<usize>, file: BorrowedFd, at: i64) -> io::Result<usize> {
        let target = self.pointer(range.start, range.len()).cast();
        // SAFETY: the kernel writes only that range, which is inside the pages.
        let count = unsafe { libc::pread(file.as_raw_fd(), target, range.len(), at) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }

    /// One `pwrite` straight from the pages.
    pub fn write_file(&self, range: Range<usize>, file: BorrowedFd, at: i64) -> io::Result<usize> {
        let source = self.pointer(range.start, range.len()).cast();
        // SAFETY: the kernel reads only that range, which is inside the pages.
        let count = unsafe { libc::pwrite(file.as_raw_fd(), source, range.len(), at) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }
}

impl Drop for DmaMemory {
    fn drop(&mut self) {
        match self.space.release(self.iova, self.pages.len()) {
            // SAFETY: the card can no longer reach the pages, and this is their last use.
            Ok(()) => unsafe { ManuallyDrop::drop(&mut self.pages) },
            Err(error) => log::debug!("leaking pages that the card may still reach: {error}"),
        }
    }
}

/// Pages of the caller's, mapped for one card.
pub(crate) struct LentPages {
    space: Arc<DmaSpace>,
    iova: u64,
    size: usize,
}

impl LentPages {
    /// # Safety
    /// As for [`Device::map`], until this is dropped.
    pub unsafe fn new(space: Arc<DmaSpace>, memory: HostMemory) -> Result<Self> {
        let (iova, size) = space.reserve(memory.length)?;
        // SAFETY: the caller vouches for the memory.
        unsafe { space.device.map(iova, memory) }
            .inspect_err(|error| space.abandon(iova, error))?;
        Ok(Self { space, iova, size })
    }

    pub fn iova(&self) -> u64 {
        self.iova
    }
}

impl Drop for LentPages {
    fn drop(&mut self) {
        // These pages cannot be leaked, since their owner is about to have them back. Stopping
        // the DMA stops that of every user, so it is the last resort. A manager that is in the
        // middle of reclaiming them makes the unmap fail too.
        if let Err(error) = self.space.release(self.iova, self.size)
            && !self.space.pool.surrender(error)
        {
            self.space.device.stop_dma().ok();
        }
    }
}

/// Makes zeroed pages for `length` bytes, which a back end in another process can share.
pub(crate) fn pages(length: usize) -> Result<File> {
    let make = || -> io::Result<File> {
        let file = File::from(memfd_create("ferronic", MemfdFlags::CLOEXEC)?);
        let size = length.max(1).checked_next_multiple_of(PAGE_SIZE).unwrap_or(usize::MAX);
        file.set_len(size as u64).map(|()| file)
    };
    make().map_err(|cause| Error::os(format!("allocate {length} bytes of DMA memory"), cause))
}

/// Maps such pages for this process, and for the card at `iova`.
fn map(device: &dyn Device, file: &File, iova: u64, size: usize) -> Result<MmapRaw> {
    let pages = MmapRaw::map_raw(file)
        .map_err(|cause| Error::os(format!("map {size} bytes of DMA memory"), cause))?;
    let start = NonNull::new(pages.as_mut_ptr()).expect("a mapping is not at address zero");
    // SAFETY: `DmaMemory` makes no reference to the pages, and frees them only after `unmap`.
    unsafe { device.map(iova, HostMemory::new(start, size, Some(file.as_fd()))) }?;
    Ok(pages)
}

/// The pool that a card's control plane keeps. Clones share it.
#[derive(Clone)]
pub(crate) struct Addresses(Arc<Mutex<AddressSpace>>);

impl Addresses {
    pub fn new(bounds: Range<u64>) -> Self {
        Self(Arc::new(Mutex::new(AddressSpace::new(bounds))))
    }

    /// The bytes of address space in use, with the unmapped page behind each buffer.
    pub fn mapped_bytes(&self) -> u64 {
        lock(&self.0).taken.iter().map(|(start, end)| end - start).sum()
    }
}

impl AddressPool for Addresses {
    fn take(&self, size: usize) -> Result<Option<u64>> {
        Ok(lock(&self.0).take(size))
    }

    fn free(&self, iova: u64) {
        lock(&self.0).free(iova);
    }
}

/// The card's I/O virtual addresses.
///
/// They are handed out in a circle, with an unmapped page after each range. A DMA that runs over or
/// comes late is then refused by the IOMMU, which logs it, and does not land in another buffer.
struct AddressSpace {
    bounds: Range<u64>,
    /// The start and the end of each range in use, with its guard page.
    taken: BTreeMap<u64, u64>,
    next: u64,
}

impl AddressSpace {
    fn new(bounds: Range<u64>) -> Self {
        Self { next: bounds.start, bounds, taken: BTreeMap::new() }
    }

    fn take(&mut self, size: usize) -> Option<u64> {
        let span = (size as u64).checked_add(PAGE_SIZE as u64)?;
        let start = self.gap(self.next, span).or_else(|| self.gap(self.bounds.start, span))?;
        self.next = start + span;
        self.taken.insert(start, self.next);
        Some(start)
    }

    /// The first free `span` bytes from `start` on, which is not inside a range.
    fn gap(&self, mut start: u64, span: u64) -> Option<u64> {
        for (&taken_start, &taken_end) in self.taken.range(start..) {
            if taken_start - start >= span {
                break;
            }
            start = taken_end;
        }
        (self.bounds.end - start >= span).then_some(start)
    }

    fn free(&mut self, start: u64) {
        self.taken.remove(&start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::stand_in::StandIn;

    #[test]
    fn a_reclaimed_range_is_freed_only_if_nothing_is_mapped_there() {
        for maps_nothing in [false, true] {
            let pool = Addresses::new(0..1 << 20);
            let device = Arc::new(StandIn { maps_nothing, ..StandIn::default() });
            let iova = pool.take(PAGE_SIZE).unwrap().unwrap();
            DmaSpace::with_pool(device, pool.clone()).reclaim(iova, PAGE_SIZE);
            assert_eq!(pool.mapped_bytes() == 0, maps_nothing);
        }
    }

    #[test]
    fn address_ranges_never_touch_and_are_all_given_back() {
        const PAGE: u64 = PAGE_SIZE as u64;
        let bounds = 16 * PAGE..80 * PAGE;
        let mut space = AddressSpace::new(bounds.clone());
        let mut random = fastrand::Rng::with_seed(3);
        let mut live: Vec<Range<u64>> = Vec::new();
        for _ in 0..10_000 {
            let size = random.u64(1..12) * PAGE;
            if let Some(start) = space.take(size as usize) {
                let new = start..start + size;
                assert!(bounds.start <= new.start && new.end < bounds.end);
                assert!(live.iter().all(|old| old.end < new.start || new.end < old.start));
                live.push(new);
            } else {
                space.free(live.swap_remove(random.usize(..live.len())).start);
            }
        }
        live.iter().for_each(|range| space.free(range.start));
        assert_eq!(space.take(64 * PAGE_SIZE), None);
        assert_eq!(space.take(63 * PAGE_SIZE), Some(bounds.start));
    }
}
