//! A key that the card knows, from the command that makes it to the one that frees it.

use std::sync::Mutex;

use ferronic_bindings::host::command::{Access, RegisterMr};
use ferronic_bindings::ids::Key;

use super::{ProtectionDomain, WindowType};
use crate::{Card, Error, Result, lock};

pub(super) struct Registration {
    card: Card,
    pub key: Key,
    /// `None` once the key is freed. It is locked for the whole of a command about the key.
    pd: Mutex<Option<ProtectionDomain>>,
}

/// The memory behind a region's key.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub iova: u64,
    /// What work requests and peers call its first byte.
    pub address: u64,
    pub length: u64,
}

impl Registration {
    /// The key of a region. Without an `address` for peers, it makes one up.
    pub fn region(
        pd: &ProtectionDomain,
        iova: u64,
        address: Option<u64>,
        length: u64,
        access: Access,
    ) -> Result<Self> {
        Self::new(pd, || {
            pd.card().control().register_mr(pd.number(), iova, address, length, access)
        })
    }

    pub fn window(pd: &ProtectionDomain, kind: WindowType) -> Result<Self> {
        Self::new(pd, || pd.card().control().alloc_window(pd.number(), kind as u16))
    }

    fn new(pd: &ProtectionDomain, make: impl FnOnce() -> Result<Key>) -> Result<Self> {
        // The keys that polls have released may be needed.
        pd.card().chores().finish();
        Ok(Self { key: make()?, card: pd.card().clone(), pd: Mutex::new(Some(pd.clone())) })
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Gives a region's key a new meaning. After a failure it has its old one.
    pub fn change(&self, pd: &ProtectionDomain, extent: Extent, access: Access) -> Result<()> {
        self.card.owns(pd.card(), "protection domain")?;
        refuse_fast(access)?;
        // A window that a poll has released may still be bound.
        self.card.chores().finish();
        let Extent { iova, address, length } = extent;
        let arguments =
            RegisterMr { iova, address, length, key: self.key, pd: pd.number() as u16, access };
        let mut held = lock(&self.pd);
        self.card.control().reregister_mr(&arguments)?;
        *held = Some(pd.clone());
        Ok(())
    }

    /// Frees the key unless a window is bound to it, and returns whether it is free now.
    pub fn try_free(&self) -> bool {
        let mut pd = lock(&self.pd);
        pd.take_if(|_| self.card.control().deregister_mr(self.key));
        pd.is_none()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.try_free() {
            return;
        }
        // An unchecked slice has bound a window to it. The memory is about to go, so that goes first.
        let windows = lock(&self.pd).iter().flat_map(ProtectionDomain::windows).collect::<Vec<_>>();
        windows.iter().filter(|window| window.may_lie_over(self.key)).for_each(|it| it.free());
        if !self.try_free() {
            let registers = self.card.registers();
            registers.fail(registers.unusable("it holds a region for a window that is not bound"));
        }
    }
}

pub(super) fn refuse_fast(access: Access) -> Result<()> {
    if access.contains(Access::FAST) {
        return Err(Error::Invalid("a fast region is made by alloc_fast_region".into()));
    }
    Ok(())
}
