//! What a card says about itself: versions, addresses and counters.

use std::mem::offset_of;
use std::time::Duration;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::status::{self, DRIVER_MADS, DriverMads, Status};

use super::Card;
use crate::{CardInfo, Count, Image, Resources, Result, inspect};

/// How the receive slots of QP1 are spoken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MadSlots {
    /// Slots that any MAD may take.
    pub free: u32,
    /// Slots held for replies.
    pub reserved: u32,
    /// Sends that wait for a slot, in the card or in the host.
    pub backlog: u32,
}

impl Card {
    /// The card's versions and addresses.
    pub fn info(&self) -> CardInfo {
        self.control().info()
    }

    /// Every counter of the hardware, and then of the firmware. They can be read after a crash.
    pub fn counters(&self) -> Result<Vec<Count>> {
        let known = self.registers().image.get().map(Image::manifest);
        inspect::counts(&mut self.registers().bar(), known)
    }

    /// Makes the card forget its [crashes](inspect::crashes).
    pub fn clear_crashes(&self) -> Result<()> {
        self.control().clear_crashes()
    }

    /// The state of QP1's receive slots.
    pub fn mad_slots(&self) -> Result<MadSlots> {
        let status::MadSlots { free, reserved, backlog } =
            self.registers().status(offset_of!(Status, mad))?;
        let in_host: DriverMads = self.registers().read(DRIVER_MADS)?;
        Ok(MadSlots { free, reserved, backlog: backlog.saturating_add(in_host.backlog) })
    }

    /// The time since the card was powered on, which [timestamps](crate::Completion::timestamp) go by. It
    /// counts in steps of 8 ns.
    pub fn clock(&self) -> Result<Duration> {
        self.registers().alive()?;
        inspect::read_wide(&mut self.registers().bar(), bar::TIME).map(Self::time_of)
    }

    /// What a value of the BAR's `TIME` stands for.
    pub(crate) fn time_of(cycles: u64) -> Duration {
        Duration::from_nanos(cycles.wrapping_mul(bar::TIME_NS.into()))
    }

    /// Bytes in the card's address space, which all regions and queues share.
    pub fn address_space(&self) -> u64 {
        let range = self.device().iova_range();
        range.end - range.start
    }

    /// What all processes together have in use, for finding leaks.
    pub fn resources(&self) -> Resources {
        self.chores().finish();
        self.control().resources()
    }
}
