//! Calls to the manager, which give the card up when the manager is lost.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::link::{End, Inbox, Link};
use super::messages::{Call, MadNews, ObjectCall};
use crate::device::Device;
use crate::dma::AddressPool;
use crate::registers::Registers;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Caller {
    pub(super) link: Arc<Link>,
    pub(super) registers: Arc<Registers>,
}

impl Caller {
    pub(super) fn new(link: Link, device: Arc<dyn Device>) -> Self {
        let link = Arc::new(link);
        let leaver = link.clone();
        // The card is others' too, so a client that gives up only leaves. Without a manager, though,
        // nothing else can stop the DMA. The manager also knows best what has gone wrong.
        let give_up = move |device: &dyn Device, error: Error| match leaver.leave() {
            Some(End::Lost(reason)) => Registers::stop_dma(device, reason),
            Some(End::Released) | None => error,
        };
        Self { link, registers: Arc::new(Registers::giving_up_with(device, give_up)) }
    }

    pub fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.registers.alive()?;
        self.link.call(&call).map_err(|error| self.registers.fail(error))?
    }

    /// Takes an agent's oldest news.
    pub fn next_mad(&self, agent: u32) -> Result<Option<MadNews>> {
        let is_due = |inbox: &Inbox| inbox.mads.get(&agent).is_none_or(|news| news.is_empty());
        self.with_inbox(is_due, |inbox| inbox.mads.get_mut(&agent)?.pop_front())
    }

    /// Whether an agent's news has been read from the socket, and waits to be taken.
    pub fn has_mads(&self, agent: u32) -> bool {
        self.link.inbox().mads.get(&agent).is_some_and(|news| !news.is_empty())
    }

    /// Discards the news for an agent that has been unregistered.
    pub fn forget_mads(&self, agent: u32) {
        self.with_inbox(|_| true, |inbox| inbox.mads.remove(&agent)).ok();
    }

    /// Reads new notices if that `is_due`, and then lets `look` at the inbox.
    pub(super) fn with_inbox<T>(
        &self,
        is_due: impl FnOnce(&Inbox) -> bool,
        look: impl FnOnce(&mut Inbox) -> T,
    ) -> Result<T> {
        self.registers.alive()?;
        let mut inbox = self.link.inbox();
        let read = if is_due(&inbox) { self.link.read_notices(&mut inbox) } else { Ok(()) };
        let seen = read.map(|()| look(&mut inbox));
        // Giving up needs the inbox.
        drop(inbox);
        seen.map_err(|error| self.registers.fail(error))
    }
}

impl AddressPool for Caller {
    fn take(&self, size: usize) -> Result<Option<u64>> {
        self.call(Call::Object(ObjectCall::TakeAddresses(size)))
    }

    fn free(&self, iova: u64) {
        if !self.is_reclaimed() {
            // A failure is the card's, so the next call reports it.
            self.call::<()>(Call::Object(ObjectCall::FreeAddresses(iova))).ok();
        }
    }

    fn is_reclaimed(&self) -> bool {
        let mut inbox = self.link.inbox();
        // Nothing else reads the notices of a client that has given up on a silent manager.
        if self.registers.alive().is_err() {
            self.link.read_notices(&mut inbox).ok();
        }
        matches!(inbox.end, Some(End::Released))
    }

    fn surrender(&self, reason: Error) -> bool {
        self.registers.fail(reason);
        matches!(self.link.leave(), Some(End::Released))
    }
}

#[cfg(test)]
mod tests;
