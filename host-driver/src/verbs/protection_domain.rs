//! Protection domains, which say which queue pairs may use which regions.

use std::sync::Arc;

use crate::{Card, Result};

/// A set of memory regions, and of the queue pairs that may use them.
#[derive(Clone, Debug)]
pub struct ProtectionDomain(Arc<Domain>);

#[derive(Debug)]
struct Domain {
    card: Card,
    number: u32,
}

impl Card {
    /// Makes a protection domain.
    pub fn alloc_pd(&self) -> Result<ProtectionDomain> {
        let number = self.control().alloc_pd()?;
        Ok(ProtectionDomain(Arc::new(Domain { card: self.clone(), number })))
    }
}

impl ProtectionDomain {
    /// The card that it belongs to.
    pub fn card(&self) -> &Card {
        &self.0.card
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        self.card.control().free_pd(self.number);
    }
}
