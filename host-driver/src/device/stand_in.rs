//! A device with no card behind it, for unit tests of the layers just above.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use super::{Device, HostMemory, Vectors, WAKE_VECTOR, Wake};
use crate::{Error, Result};

/// Its clock stands still, its waits never block, and no unmap succeeds.
#[derive(Default)]
pub(crate) struct StandIn {
    /// The vectors that have been raised.
    pub pending: AtomicU32,
    pub unmaps: AtomicU32,
    /// Whether unmaps fail for lack of a mapping, as they do on a PCI card.
    pub maps_nothing: bool,
    pub has_stopped_dma: AtomicBool,
}

impl Device for StandIn {
    fn name(&self) -> &str {
        "stand-in"
    }

    fn read(&self, _: u32) -> Result<u32> {
        Ok(0)
    }

    fn write(&self, _: u32, _: u32) -> Result<()> {
        Ok(())
    }

    unsafe fn map(&self, _: u64, _: HostMemory<'_>) -> Result<()> {
        Ok(())
    }

    fn unmap(&self, _: u64, _: usize) -> Result<()> {
        self.unmaps.fetch_add(1, SeqCst);
        let cause = if self.maps_nothing { ErrorKind::NotFound } else { ErrorKind::InvalidInput };
        Err(Error::os("unmap memory", cause))
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn wait(&self, _: Duration, _: Wake) -> Result<Vectors> {
        Ok(Vectors(self.pending.swap(0, SeqCst)))
    }

    fn wake(&self) {
        self.pending.fetch_or(1 << WAKE_VECTOR, SeqCst);
    }

    fn stop_dma(&self) -> Result<()> {
        self.has_stopped_dma.store(true, SeqCst);
        Ok(())
    }
}
