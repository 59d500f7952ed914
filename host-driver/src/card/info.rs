//! What a card says about itself: versions, addresses and counters.

use std::mem::offset_of;
use std::net::Ipv4Addr;

use ferronic_bindings::host::bar::{self, Counter};
use ferronic_bindings::host::status::{self, DRIVER_MADS, DriverMads, Status, TALLIES, Tally};
use heck::ToSnakeCase;

use super::Card;
use crate::{FirmwareVersion, Result, lock};

/// A card's identity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardInfo {
    /// What messages call it.
    pub name: String,
    /// The version of its registers.
    pub hardware_version: u32,
    /// Its firmware's version.
    pub firmware_version: FirmwareVersion,
    /// The version of the interface between firmware and driver.
    pub abi_version: u32,
    /// Tells which image the running firmware came from.
    pub build_id: u32,
    /// Its number of harts.
    pub harts: u32,
    /// Its MAC address.
    pub mac: [u8; 6],
    /// Its IPv4 address, once it has one.
    pub ip: Option<Ipv4Addr>,
}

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

/// What has been made on a card and not yet dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Protection domains.
    pub pds: usize,
    /// Completion queues.
    pub cqs: usize,
    /// Queue pairs, besides QP1.
    pub qps: usize,
    /// Keys of memory regions.
    pub keys: usize,
    /// Bytes of the card's address space.
    pub mapped_bytes: u64,
}

impl Card {
    /// The card's versions and addresses.
    pub fn info(&self) -> CardInfo {
        lock(&self.0.info).clone()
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
            .map(|hart| self.control().status(offset_of!(Status, tallies) + hart * TALLIES * 4))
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
            self.control().status(offset_of!(Status, mad))?;
        let in_host: DriverMads = self.control().read(DRIVER_MADS)?;
        Ok(MadSlots { free, reserved, backlog: backlog.saturating_add(in_host.backlog) })
    }

    /// What is in use, for finding leaks.
    pub fn resources(&self) -> Resources {
        let mapped_bytes = self.0.dma.mapped_bytes();
        let numbers = lock(&self.0.numbers);
        let [pds, cqs, qps, keys] =
            [&numbers.pds, &numbers.cqs, &numbers.qps, &numbers.keys].map(|slots| slots.in_use());
        Resources { pds, cqs, qps, keys, mapped_bytes }
    }

    /// Reads two words of a running counter. A low word that has just wrapped may not belong with
    /// the high one, so one near the top is read again.
    fn read_counter(&self, offset: u32) -> Result<u64> {
        let first: u64 = self.control().read(offset)?;
        if (first as u32) < 0xFFF0_0000 {
            return Ok(first);
        }
        Ok(first.min(self.control().read(offset)?))
    }
}
