//! Protection domains, which say which queue pairs may use which regions.

use std::sync::Arc;

use ferronic_bindings::host::command::Opcode;

use crate::{Card, Result, lock};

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
        let number = lock(&self.0.numbers).pds.take()?;
        self.control()
            .command(Opcode::AllocPd, &number)
            .inspect_err(|_| lock(&self.0.numbers).pds.free(number))?;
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
        self.card.control().destroy(Opcode::FreePd, self.number);
        lock(&self.card.0.numbers).pds.free(self.number);
    }
}
