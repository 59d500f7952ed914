//! Registering memory that the driver did not allocate.

use std::ptr::NonNull;

use ferronic_bindings::host::command::Access;
use ferronic_bindings::ids::Key;

use super::ProtectionDomain;
use super::region::Registration;
use crate::device::{HostMemory, PAGE_SIZE};
use crate::dma::LentPages;
use crate::{Error, Result};

/// The caller's own memory, which the card can reach under a key until this is dropped. Work
/// requests name it with [`Slice::unchecked`](super::Slice::unchecked).
pub struct LentRegion {
    // Declared first, so that the key is gone before the mapping is.
    registration: Registration,
    _pages: LentPages,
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
        let invalid = |problem: &str| Error::Invalid(problem.into());
        let offset = start.addr() % PAGE_SIZE;
        if address % PAGE_SIZE as u64 != offset as u64 {
            return Err(invalid("a region's address must be at its memory's place in the page"));
        }
        if access.contains(Access::FAST) {
            return Err(invalid("a fast region is made by alloc_fast_region"));
        }
        let end = start.addr().checked_add(length).filter(|_| length > 0);
        let end = end.and_then(|end| end.checked_next_multiple_of(PAGE_SIZE));
        let (Some(first), Some(end)) = (NonNull::new(start.wrapping_sub(offset)), end) else {
            return Err(invalid("the memory is null, empty or longer than the address space"));
        };
        let mut memory = HostMemory::new(first, end - first.addr().get(), None);
        memory.writable = !Access::REMOTE_READ.contains(access);
        // SAFETY: the caller vouches for the range, and the key lets the card touch nothing else.
        let pages = unsafe { LentPages::new(self.card().dma()?.clone(), memory) }?;
        let iova = pages.iova() + offset as u64;
        let registration = Registration::at(self, iova, Some(address), length as u64, access)?;
        Ok(LentRegion { registration, _pages: pages })
    }
}

impl LentRegion {
    /// Its key, both local and remote.
    pub fn key(&self) -> Key {
        self.registration.key
    }
}

impl std::fmt::Debug for LentRegion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LentRegion").field("key", &self.key()).finish()
    }
}
