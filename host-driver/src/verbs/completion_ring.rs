//! A CQ as the card knows it: a number and a ring, and nothing of the work behind its CQEs.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use ferronic_bindings::host::limits::MAX_CQ_LOG;

use crate::data_plane::{CqeReader, CqeRing, Entry};
use crate::{Card, Error, Result, lock};

pub(crate) struct CompletionRing {
    reader: Arc<CqeReader>,
    card: Card,
    is_stamped: bool,
    resizing: Mutex<()>,
}

impl CompletionRing {
    pub fn new(card: &Card, entries: usize, is_stamped: bool) -> Result<Arc<Self>> {
        let entries_log = entries_log(entries)?;
        let ring = CqeRing::new(card.dma()?, entries_log, is_stamped)?;
        let number = card.control().create_cq(ring.iova(), entries_log, is_stamped)?;
        let reader = Arc::new(CqeReader::new(card.doorbells().clone(), number, ring));
        let ring = Self { reader, card: card.clone(), is_stamped, resizing: Mutex::default() };
        card.add_cq(&ring.reader);
        Ok(Arc::new(ring))
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Moves to a ring with room for `entries`, and keeps every CQE.
    pub fn resize(&self, entries: usize) -> Result<()> {
        let (entries_log, _resizing) = (entries_log(entries)?, lock(&self.resizing));
        self.check()?;
        if self.entries() == 1 << entries_log {
            return Ok(());
        }
        let ring = CqeRing::new(self.card.dma()?, entries_log, self.is_stamped)?;
        let iova = ring.iova();
        self.move_to(ring, || self.card.control().resize_cq(self.number(), iova, entries_log))
    }

    /// Takes the oldest CQE. Once there is none, it fails if none can come.
    #[inline]
    pub fn pop(&self) -> Result<Option<Entry>> {
        match self.take() {
            None => self.check().map(|()| None),
            cqe => Ok(cqe),
        }
    }

    /// Fails if no more CQEs can come.
    pub fn check(&self) -> Result<()> {
        match self.card.control().has_overflowed(self.number())? {
            true => Err(Error::CqOverflow { entries: self.entries() }),
            false => Ok(()),
        }
    }
}

fn entries_log(entries: usize) -> Result<u8> {
    super::log_of(entries, MAX_CQ_LOG, "entries in one completion queue")
}

impl Deref for CompletionRing {
    type Target = CqeReader;

    fn deref(&self) -> &CqeReader {
        &self.reader
    }
}

impl Drop for CompletionRing {
    fn drop(&mut self) {
        self.card.chores().finish();
        self.card.remove_cq(&self.reader);
        self.card.control().destroy_cq(self.number());
    }
}
