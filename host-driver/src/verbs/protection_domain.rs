//! Protection domains, which say which queue pairs may use which regions.

use std::sync::{Arc, Mutex, Weak};

use super::binding::Placement;
use crate::{Card, Result, lock};

/// A set of memory regions, and of the queue pairs that may use them.
#[derive(Clone, Debug)]
pub struct ProtectionDomain(Arc<Domain>);

#[derive(Debug)]
struct Domain {
    card: Card,
    number: u32,
    /// The PD's windows, for a region that goes while one is bound to it. Some may have gone.
    windows: Mutex<Vec<Weak<Placement>>>,
}

impl Card {
    /// Makes a protection domain.
    pub fn alloc_pd(&self) -> Result<ProtectionDomain> {
        let number = self.control().alloc_pd()?;
        Ok(ProtectionDomain(Arc::new(Domain {
            card: self.clone(),
            number,
            windows: Mutex::default(),
        })))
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

    pub(super) fn add_window(&self, window: &Arc<Placement>) {
        let mut windows = lock(&self.0.windows);
        if windows.len() == windows.capacity() {
            windows.retain(|window| window.strong_count() > 0);
        }
        windows.push(Arc::downgrade(window));
    }

    pub(super) fn windows(&self) -> Vec<Arc<Placement>> {
        lock(&self.0.windows).iter().filter_map(Weak::upgrade).collect()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        self.card.control().free_pd(self.number);
    }
}
