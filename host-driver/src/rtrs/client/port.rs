//! A card, as one session uses it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::channel::Span;
use crate::rtrs::buffer::{Buffer, Pages};
use crate::rtrs::poll_manager;
use crate::{Access, ConnectionManager, Error, MemoryRegion, ProtectionDomain, Result, dma, lock};

/// The server may write a buffer at any time, which saves each read two work requests.
const BUFFER_ACCESS: Access = Access(Access::LOCAL_WRITE.0 | Access::REMOTE_WRITE.0);

pub struct Port {
    /// Its place among the session's ports.
    pub index: usize,
    pub manager: ConnectionManager,
    pub pd: ProtectionDomain,
    /// Why the card can no longer be used.
    pub failure: Option<Error>,
}

impl Port {
    pub fn new(index: usize, manager: &ConnectionManager) -> Result<Self> {
        Ok(Self { index, manager: manager.clone(), pd: manager.card().alloc_pd()?, failure: None })
    }

    pub fn poll(&mut self, now: Duration) -> Duration {
        if self.failure.is_some() {
            return Duration::MAX;
        }
        poll_manager(&self.manager, now).unwrap_or_else(|error| {
            self.failure = Some(error);
            Duration::MAX
        })
    }

    pub fn alloc(&self, session: [u8; 16], length: usize) -> Result<Buffer> {
        let pages = Pages { session, file: dma::pages(length)?, regions: Mutex::default() };
        let span = Span { region: self.region(&pages, length)?, range: 0..length };
        Ok(Buffer { span, pages: Some(Arc::new(pages)) })
    }

    /// The same bytes under a key of this card.
    pub fn reach(&self, buffer: &Buffer) -> Result<Span> {
        let pages = buffer.pages.as_ref().expect("a session takes only its own buffers");
        let region = self.region(pages, buffer.span.region.len())?;
        Ok(Span { region, range: buffer.span.range.clone() })
    }

    fn region(&self, pages: &Pages, length: usize) -> Result<MemoryRegion> {
        let mut regions = lock(&pages.regions);
        if regions.len() <= self.index {
            regions.resize(self.index + 1, None);
        }
        Ok(match &mut regions[self.index] {
            Some(region) => region.clone(),
            none => none.insert(self.pd.share_region(&pages.file, length, BUFFER_ACCESS)?).clone(),
        })
    }
}
