//! Registering memory that the driver did not allocate.

use std::ptr::NonNull;

use ferronic_bindings::host::command::Access;
use ferronic_bindings::ids::Key;

use super::ProtectionDomain;
use super::registration::{Extent, Registration, refuse_fast};
use crate::device::{HostMemory, PAGE_SIZE};
use crate::dma::LentPages;
use crate::{Card, Error, Result};

/// The caller's own memory, which the card can reach under a key until this is dropped. Work
/// requests name it with [`Slice::unchecked`](super::Slice::unchecked).
///
/// Dropping it while a window is bound to it frees every window whose last bind named it.
pub struct LentRegion {
    // Declared first, so that the key is gone before the mapping is.
    registration: Registration,
    mapping: Mapping,
}

/// A range of the caller's memory, mapped for the card.
struct Mapping {
    _pages: LentPages,
    start: usize,
    extent: Extent,
    is_writable: bool,
}

impl ProtectionDomain {
    /// Registers `length` bytes at `start`. Work requests and peers call the first one `address`,
    /// which must be at the same place in its page.
    ///
    /// # Safety
    /// The memory must stay allocated until the region is dropped. Until then, no Rust reference may
    /// exist to bytes that the card or a peer could write.
    pub unsafe fn register_memory(
        &self,
        start: *mut u8,
        length: usize,
        address: u64,
        access: Access,
    ) -> Result<LentRegion> {
        // SAFETY: the caller vouches for the range.
        let mapping = unsafe { Mapping::new(self.card(), start, length, address, access) }?;
        let Extent { iova, length, .. } = mapping.extent;
        let registration = Registration::region(self, iova, Some(address), length, access)?;
        Ok(LentRegion { registration, mapping })
    }
}

impl Mapping {
    /// # Safety
    /// As for [`ProtectionDomain::register_memory`].
    unsafe fn new(
        card: &Card,
        start: *mut u8,
        length: usize,
        address: u64,
        access: Access,
    ) -> Result<Self> {
        let invalid = |problem: &str| Error::Invalid(problem.into());
        let offset = start.addr() % PAGE_SIZE;
        if address % PAGE_SIZE as u64 != offset as u64 {
            return Err(invalid("a region's address must be at its memory's place in the page"));
        }
        refuse_fast(access)?;
        let end = start.addr().checked_add(length).filter(|_| length > 0);
        let end = end.and_then(|end| end.checked_next_multiple_of(PAGE_SIZE));
        let (Some(first), Some(end)) = (NonNull::new(start.wrapping_sub(offset)), end) else {
            return Err(invalid("the memory is null, empty or longer than the address space"));
        };
        let mut memory = HostMemory::new(first, end - first.addr().get(), None);
        memory.writable = writes(access);
        // SAFETY: the caller vouches for the range, and the key lets the card touch nothing else.
        let pages = unsafe { LentPages::new(card.dma()?.clone(), memory) }?;
        let extent = Extent { iova: pages.iova() + offset as u64, address, length: length as u64 };
        let (start, is_writable) = (start.expose_provenance(), writes(access));
        Ok(Self { _pages: pages, start, extent, is_writable })
    }
}

/// Whether the card may write a region with these rights. A window lets it only with `LOCAL_WRITE`.
fn writes(access: Access) -> bool {
    !(Access::REMOTE_READ | Access::BIND_WINDOWS).contains(access)
}

impl LentRegion {
    /// Its key, both local and remote.
    pub fn key(&self) -> Key {
        self.registration.key
    }

    /// Moves it to `pd`, and gives it new rights, as [`MemoryRegion::reregister`](super::MemoryRegion::reregister)
    /// does.
    ///
    /// # Safety
    /// As for [`ProtectionDomain::register_memory`], with the new rights.
    pub unsafe fn reregister(&mut self, pd: &ProtectionDomain, access: Access) -> Result<()> {
        let Mapping { start, extent, is_writable, .. } = self.mapping;
        if is_writable || !writes(access) {
            return self.registration.change(pd, extent, access);
        }
        let start = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: the caller vouches for the range, whose pages must be mapped again for writing.
        unsafe { self.reregister_memory(pd, start, extent.length as usize, extent.address, access) }
    }

    /// Likewise, and lays its key over other memory. Once this has succeeded, the old memory is the
    /// caller's alone.
    ///
    /// # Safety
    /// As for [`ProtectionDomain::register_memory`].
    pub unsafe fn reregister_memory(
        &mut self,
        pd: &ProtectionDomain,
        start: *mut u8,
        length: usize,
        address: u64,
        access: Access,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        let mapping =
            unsafe { Mapping::new(self.registration.card(), start, length, address, access) }?;
        self.registration.change(pd, mapping.extent, access)?;
        self.mapping = mapping;
        Ok(())
    }

    /// Ends it, unless a window is bound to it. Then it is given back.
    pub fn deregister(self) -> Result<(), Self> {
        // A window that a poll has released may still be bound.
        self.registration.card().chores().finish();
        if self.registration.try_free() { Ok(()) } else { Err(self) }
    }
}

impl std::fmt::Debug for LentRegion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LentRegion").field("key", &self.key()).finish()
    }
}
