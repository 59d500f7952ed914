//! Fast regions, whose keys work requests register and invalidate.

use std::sync::Arc;

use ferronic_bindings::host::command::Access;
use ferronic_bindings::ids::Key;

use super::ProtectionDomain;
use super::binding::MovableKey;
use super::registration::Registration;
use crate::Result;

/// A key that [`SendRequest::register`](super::SendRequest::register) lays over a range of a
/// region, in queue order and without a command. The range keeps its addresses. An invalidation,
/// ours or a peer's, frees the key for the next registration.
#[derive(Clone)]
pub struct FastRegion(pub(super) Arc<MovableKey>);

impl ProtectionDomain {
    /// Makes a key that work requests register and invalidate. It starts invalid.
    pub fn alloc_fast_region(&self) -> Result<FastRegion> {
        Ok(FastRegion(MovableKey::new(Registration::region(self, 0, None, 0, Access::FAST)?)))
    }
}

impl FastRegion {
    /// The key that the next registration installs, which is also the last one's.
    pub fn key(&self) -> Key {
        self.0.key()
    }

    /// Steps the key's tag, so that a peer's old key fails after the next registration.
    pub fn rotate_key(&self) -> Key {
        self.0.rotate()
    }
}

impl std::fmt::Debug for FastRegion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FastRegion").field("key", &self.key()).finish()
    }
}
