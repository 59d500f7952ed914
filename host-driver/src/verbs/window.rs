//! Memory windows, which give a peer rights to part of a region without a command.

use std::sync::Arc;

use ferronic_bindings::ids::Key;

use super::ProtectionDomain;
use super::binding::MovableKey;
use super::registration::Registration;
use crate::Result;

/// InfiniBand's two kinds of memory window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowType {
    /// Every queue pair of its protection domain serves it. It can be bound again at any time, and a
    /// bind to an empty slice unbinds it.
    One = 1,
    /// Only the queue pair that bound it serves it. It must be invalidated, by us or by the peer, before
    /// its next bind.
    Two = 2,
}

/// A remote key that [`SendRequest::bind`](super::SendRequest::bind) lays over a range of a region with
/// [`Access::BIND_WINDOWS`](crate::Access::BIND_WINDOWS). It has rights of its own, which the region need
/// not give to peers.
///
/// It keeps that region registered until a bind that was posted after that one ended has completed too, or the window is gone.
///
/// ```
/// use ferronic::{Access, MemoryRegion, MemoryWindow, QueuePair, RemoteBuffer, Result, SendRequest};
///
/// /// Lets the peer read one page. A SEND that follows on this queue pair can carry the result.
/// fn show(qp: &QueuePair, window: &MemoryWindow, region: &MemoryRegion) -> Result<RemoteBuffer> {
///     let (page, key) = (region.slice(..4096), window.rotate_key());
///     qp.post_send(SendRequest::bind(window, key, page, Access::REMOTE_READ))?;
///     Ok(RemoteBuffer { key, ..page.remote() })
/// }
/// ```
#[derive(Clone)]
pub struct MemoryWindow(pub(super) Arc<MovableKey>);

impl ProtectionDomain {
    /// Makes a window that is not bound. It takes one of the card's keys.
    pub fn alloc_window(&self, kind: WindowType) -> Result<MemoryWindow> {
        let window = MovableKey::new(Registration::window(self, kind)?);
        self.add_window(&window.placement);
        Ok(MemoryWindow(window))
    }
}

impl MemoryWindow {
    /// The key of its last bind or [rotation](Self::rotate_key).
    pub fn key(&self) -> Key {
        self.0.key()
    }

    /// Steps the key's tag, and returns the key for the next bind. A peer's old key fails after that.
    pub fn rotate_key(&self) -> Key {
        self.0.rotate()
    }

    /// Frees it now, without waiting for its clones and its posted binds, which then fail.
    pub fn deallocate(&self) {
        self.0.placement.free();
    }
}

impl std::fmt::Debug for MemoryWindow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryWindow").field("key", &self.key()).finish()
    }
}
