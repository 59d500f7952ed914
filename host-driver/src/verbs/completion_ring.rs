//! A CQ as the card knows it: a number and a ring, and nothing of the work behind its CQEs.

use std::ops::Deref;
use std::sync::Arc;

use ferronic_bindings::host::completion::Cqe;

use crate::data_plane::CqeReader;
use crate::{Card, Error, Result};

pub(crate) struct CompletionRing {
    reader: Arc<CqeReader>,
    card: Card,
}

impl CompletionRing {
    pub fn new(card: &Card, entries: usize) -> Result<Arc<Self>> {
        let entries_log = super::ring_log(entries)?;
        let memory = card.dma()?.allocate(size_of::<Cqe>() << entries_log)?;
        let number = card.control().create_cq(memory.iova(), entries_log)?;
        let reader = CqeReader::new(card.doorbells().clone(), number, 1 << entries_log, memory);
        let ring = Self { reader: Arc::new(reader), card: card.clone() };
        card.add_cq(&ring.reader);
        Ok(Arc::new(ring))
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Takes the oldest CQE. Once there is none, it fails if none can come.
    pub fn pop(&self) -> Result<Option<Cqe>> {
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
