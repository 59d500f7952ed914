//! Host memory as a card sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Where a card's DMA goes. No call crosses a 4 KiB boundary, and a refused one must change nothing.
pub trait Dma: Send + Sync {
    /// Serves one read request, of at most 512 bytes.
    fn read(&self, iova: u64, buffer: &mut [u8]) -> Result<(), Unmapped>;

    /// Serves one write, of at most 256 bytes. A host that polls for the last word must find the
    /// rest, and every earlier write, already there.
    fn write(&self, iova: u64, data: &[u8]) -> Result<(), Unmapped>;

    /// Whether the card may make any access. If not, a board's shell knows that it has dropped a
    /// write, and tells the card. Of any other refused write, the card learns nothing.
    fn is_bus_master(&self) -> bool {
        true
    }
}

/// The card may not make this access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the address is not mapped for this access")]
pub struct Unmapped;

/// A new mapping is empty, wraps round, or meets an existing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the range is empty, passes the end of the address space, or is mapped already")]
pub struct Overlap;

/// An access that the IOMMU refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DmaFault {
    /// When it reached the host.
    pub time: Duration,
    /// Its first byte.
    pub iova: u64,
    /// Its bytes.
    pub length: usize,
    /// Whether it was a write.
    pub write: bool,
}

impl fmt::Display for DmaFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, iova, length, write } = self;
        let access = if *write { "write" } else { "read" };
        write!(f, "the IOMMU refused a {access} of {length} bytes at {iova:#x}, at time {time:?}")
    }
}

/// Maps I/O virtual addresses to memory of this process or to files, and refuses every other access.
#[derive(Debug, Default)]
pub struct Iommu {
    /// By first address.
    mappings: Mutex<Mappings>,
}

type Mappings = BTreeMap<u64, Mapping>;

#[derive(Clone, Debug)]
struct Mapping {
    /// The last address, which unlike the end cannot overflow.
    last: u64,
    host: Place,
    writable: bool,
}

#[derive(Clone)]
enum Place {
    Memory(*mut u8),
    /// An offset in memory that this process cannot map.
    Backed(Arc<dyn Backing>, u64),
}

/// Memory that takes a system call for each access. The rules of [`Dma`] apply.
pub(crate) trait Backing: Send + Sync {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Unmapped>;

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), Unmapped>;

    /// Whether a write lands only when whoever mapped this memory flushes it.
    fn posts_writes(&self) -> bool {
        false
    }
}

/// The two steps of a write that the kernel copies. It may do so in any order, and the last word must
/// come last.
pub(crate) fn split_last_word(data: &[u8]) -> (&[u8], &[u8]) {
    data.split_at(data.len().saturating_sub(size_of::<u64>()))
}

/// Such as another process's `/proc/self/mem`.
impl Backing for File {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Unmapped> {
        self.read_exact_at(buffer, offset).or(Err(Unmapped))
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), Unmapped> {
        let (body, word) = split_last_word(data);
        self.write_all_at(body, offset).or(Err(Unmapped))?;
        self.write_all_at(word, offset + body.len() as u64).or(Err(Unmapped))
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(host) => write!(f, "Memory({host:p})"),
            Self::Backed(_, offset) => write!(f, "Backed({offset:#x})"),
        }
    }
}

impl Place {
    fn plus(&self, bytes: u64) -> Self {
        match self {
            Self::Memory(host) => Self::Memory(host.wrapping_add(bytes as usize)),
            Self::Backed(backing, offset) => {
                Self::Backed(backing.clone(), offset.saturating_add(bytes))
            }
        }
    }
}

// SAFETY: the caller of `map` lends the memory to the IOMMU, whichever thread uses it.
unsafe impl Send for Mapping {}

impl Iommu {
    /// Lets the card reach `length` bytes at `host` through `iova`.
    ///
    /// # Safety
    /// Until it is unmapped, the memory must stay valid for reads, and for writes if `writable`.
    /// No Rust reference to bytes that the card uses may be live while the simulation runs.
    pub unsafe fn map(
        &self,
        iova: u64,
        host: NonNull<u8>,
        length: usize,
        writable: bool,
    ) -> Result<(), Overlap> {
        self.insert(iova, Place::Memory(host.as_ptr()), length, writable)
    }

    /// Lets the card reach `length` bytes of `backing`, from `offset` on.
    pub(crate) fn map_backed(
        &self,
        iova: u64,
        (backing, offset): (Arc<dyn Backing>, u64),
        length: usize,
        writable: bool,
    ) -> Result<(), Overlap> {
        self.insert(iova, Place::Backed(backing, offset), length, writable)
    }

    fn insert(&self, iova: u64, host: Place, length: usize, writable: bool) -> Result<(), Overlap> {
        let last = last_address(iova, length).ok_or(Overlap)?;
        let mut mappings = self.lock();
        if highest_in(&mappings, iova, last).is_some() {
            return Err(Overlap);
        }
        mappings.insert(iova, Mapping { last, host, writable });
        Ok(())
    }

    /// Removes whatever is mapped in a range. Once this returns, the card cannot reach it.
    pub fn unmap(&self, iova: u64, length: u64) {
        let Some(last) = length.checked_sub(1).map(|span| iova.saturating_add(span)) else {
            return;
        };
        let mut mappings = self.lock();
        while let Some((first, mapping)) = highest_in(&mappings, iova, last) {
            mappings.remove(&first);
            if first < iova {
                mappings.insert(first, Mapping { last: iova - 1, ..mapping.clone() });
            }
            if mapping.last > last {
                let host = mapping.host.plus(last + 1 - first);
                mappings.insert(last + 1, Mapping { host, ..mapping });
            }
        }
    }

    /// As [`Backing::posts_writes`], for the memory at `iova`.
    pub(crate) fn posts_writes(&self, iova: u64) -> bool {
        let place = translate(&self.lock(), iova, 1);
        matches!(place, Ok((Place::Backed(backing, _), _)) if backing.posts_writes())
    }

    fn lock(&self) -> MutexGuard<'_, Mappings> {
        self.mappings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Dma for Iommu {
    fn read(&self, iova: u64, buffer: &mut [u8]) -> Result<(), Unmapped> {
        let mappings = self.lock();
        fence(Ordering::Acquire);
        match translate(&mappings, iova, buffer.len())?.0 {
            // SAFETY: the range lies in one mapping, which the lock keeps in place.
            Place::Memory(host) => unsafe { host.copy_to(buffer.as_mut_ptr(), buffer.len()) },
            Place::Backed(backing, offset) => backing.read(offset, buffer)?,
        }
        Ok(())
    }

    fn write(&self, iova: u64, data: &[u8]) -> Result<(), Unmapped> {
        let mappings = self.lock();
        let (host, true) = translate(&mappings, iova, data.len())? else { return Err(Unmapped) };
        match host {
            // SAFETY: the range lies in one writable mapping, which the lock keeps in place.
            Place::Memory(host) => unsafe { publish(host, data) },
            Place::Backed(backing, offset) => backing.write(offset, data)?,
        }
        Ok(())
    }
}

fn last_address(iova: u64, length: usize) -> Option<u64> {
    iova.checked_add(length.checked_sub(1)? as u64)
}

/// The highest mapping that has an address in `first..=last`.
fn highest_in(mappings: &Mappings, first: u64, last: u64) -> Option<(u64, Mapping)> {
    let (&start, mapping) = mappings.range(..=last).next_back()?;
    (mapping.last >= first).then(|| (start, mapping.clone()))
}

/// Where a range is, and whether it is writable.
fn translate(mappings: &Mappings, iova: u64, length: usize) -> Result<(Place, bool), Unmapped> {
    let last = last_address(iova, length).ok_or(Unmapped)?;
    match highest_in(mappings, iova, iova) {
        Some((first, mapping)) if last <= mapping.last => {
            Ok((mapping.host.plus(iova - first), mapping.writable))
        }
        _ => Err(Unmapped),
    }
}

/// Copies `data` so that its end appears last: another thread or process may be polling for it.
///
/// # Safety
/// `host` must be valid for writes of `data.len()` bytes.
unsafe fn publish(host: *mut u8, data: &[u8]) {
    let ends_on_word = (host.addr() + data.len()).is_multiple_of(4);
    // SAFETY: every access is within the caller's range, and the word is aligned.
    unsafe {
        if let Some((body, &word)) = data.split_last_chunk().filter(|_| ends_on_word) {
            host.copy_from(body.as_ptr(), body.len());
            AtomicU32::from_ptr(host.add(body.len()).cast())
                .store(u32::from_ne_bytes(word), Ordering::Release);
        } else if let Some((&byte, body)) = data.split_last() {
            host.copy_from(body.as_ptr(), body.len());
            AtomicU8::from_ptr(host.add(body.len())).store(byte, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Maps 64 zero bytes, which stay allocated for ever.
    fn map(iommu: &Iommu, iova: u64, writable: bool) -> Result<(), Overlap> {
        let host = NonNull::from(Box::leak(Box::new([0u8; 64]))).cast();
        // SAFETY: the memory is leaked, and only the IOMMU refers to it.
        unsafe { iommu.map(iova, host, 64, writable) }
    }

    fn contents(iommu: &Iommu, iova: u64, length: usize) -> Result<Vec<u8>, Unmapped> {
        let mut bytes = vec![0xEE; length];
        iommu.read(iova, &mut bytes).map(|()| bytes)
    }

    #[test]
    fn writes_land_at_every_alignment() {
        for (start, length) in (0..8).flat_map(|start| (1..12).map(move |length| (start, length))) {
            let iommu = Iommu::default();
            map(&iommu, 0x1000, true).unwrap();
            let mut expected = vec![0; 64];
            expected[start..start + length].iter_mut().zip(1..).for_each(|(byte, n)| *byte = n);
            iommu.write(0x1000 + start as u64, &expected[start..start + length]).unwrap();
            assert_eq!(contents(&iommu, 0x1000, 64), Ok(expected));
        }
    }

    #[test]
    fn a_refused_write_touches_no_memory() {
        let iommu = Iommu::default();
        map(&iommu, 0x1000, true).unwrap();
        map(&iommu, 0x2000, false).unwrap();
        for iova in [0xFFF, 0x1039, 0x1040, 0x2000, u64::MAX] {
            assert_eq!(iommu.write(iova, &[1; 8]), Err(Unmapped), "{iova:#x}");
        }
        assert_eq!(contents(&iommu, 0x1000, 64), Ok(vec![0; 64]));
        assert_eq!(contents(&iommu, 0x2000, 64), Ok(vec![0; 64]));
    }

    #[test]
    fn mappings_may_touch_but_not_overlap() {
        let iommu = Iommu::default();
        map(&iommu, 0x1000, true).unwrap();
        for iova in [0xFC1, 0x1000, 0x103F, u64::MAX - 62] {
            assert_eq!(map(&iommu, iova, true), Err(Overlap), "{iova:#x}");
        }
        for iova in [0xFC0, 0x1040, u64::MAX - 63] {
            assert_eq!(map(&iommu, iova, true), Ok(()), "{iova:#x}");
        }
    }

    #[test]
    fn unmapping_removes_exactly_its_range() {
        let iommu = Iommu::default();
        map(&iommu, 0x1000, true).unwrap();
        iommu.write(0x1020, &[7]).unwrap();
        iommu.unmap(0x1010, 0x10);
        assert_eq!(contents(&iommu, 0x100F, 1), Ok(vec![0]));
        assert_eq!(contents(&iommu, 0x1010, 1), Err(Unmapped));
        assert_eq!(contents(&iommu, 0x101F, 1), Err(Unmapped));
        assert_eq!(contents(&iommu, 0x1020, 1), Ok(vec![7]));
        iommu.unmap(1, u64::MAX);
        assert!(iommu.lock().is_empty());
    }
}
