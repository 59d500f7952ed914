//! What a card says about itself: versions, addresses and counters.

use std::mem::offset_of;
use std::time::Duration;

use ferronic_bindings::host::bar::{self, Counter};
use ferronic_bindings::host::status::{self, DRIVER_MADS, DriverMads, Status, TALLIES, Tally};
use heck::ToSnakeCase;

use super::Card;
use crate::{CardInfo, Resources, Result};

/// One counter of the hardware or the firmware, since power-on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// Its name, such as `rx_bad_icrc`.
    pub name: String,
    /// A sentence about what it counts.
    pub description: &'static str,
    /// The count. The firmware's are summed over the harts, each of which wraps at 32 bits.
    pub value: u64,
}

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
        let count = |name: &str, description, value| Count {
            name: name.to_snake_case(),
            description,
            value,
        };
        let mut counts = Vec::new();
        for counter in Counter::ALL {
            let value = self.read_counter(bar::COUNTERS + 8 * *counter as u32)?;
            counts.push(count(counter.name(), counter.description(), value));
        }
        let harts = (0..self.info().harts as usize)
            .map(|hart| self.registers().status(offset_of!(Status, tallies) + hart * TALLIES * 4))
            .collect::<Result<Vec<[u32; TALLIES]>>>()?;
        for tally in Tally::ALL {
            let value = harts.iter().map(|tallies| u64::from(tallies[*tally as usize])).sum();
            counts.push(count(tally.name(), tally.description(), value));
        }
        Ok(counts)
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
        self.read_counter(bar::TIME).map(Self::time_of)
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

    /// Reads two words of a running counter. A low word that has just wrapped may not belong with
    /// the high one, so one near the top is read again.
    fn read_counter(&self, offset: u32) -> Result<u64> {
        let first: u64 = self.registers().read(offset)?;
        if (first as u32) < 0xFFF0_0000 {
            return Ok(first);
        }
        Ok(first.min(self.registers().read(offset)?))
    }
}
