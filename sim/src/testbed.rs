//! Connected cards for a test, in this process.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, MutexGuard};
use std::thread;
use std::time::Duration;

use ferronic::{Card, ConnectOptions, Device, Image};

use crate::device::{Shared, SimDevice};
use crate::{Config, Endpoint, Error, Simulation, firmware};

/// Simulated cards on one switch, for the real driver to use.
///
/// A hart that stops making progress fails the next wait on any card, and the dropping of the testbed.
///
/// If its thread panics, as that of a failing test does, it saves the latest frames and each card's
/// firmware log and prints where: in a new folder, named after the test, under `$FERRONIC_FAILURES`
/// or else under `ferronic-failures` in the system's temporary folder.
pub struct Testbed {
    simulation: Shared,
    devices: Vec<Arc<SimDevice>>,
    image: Option<Image>,
    seed: u64,
}

impl Testbed {
    /// Two one-hart cards on a perfect network.
    pub fn new() -> Self {
        Self::with_config(&Config::default()).expect("the default configuration is valid")
    }

    /// Any other set of cards.
    pub fn with_config(config: &Config) -> Result<Self, Error> {
        let simulation = Shared::new(Simulation::new(config)?);
        let devices = (0..config.cards).map(|card| SimDevice::new(&simulation, card).into());
        Ok(Self {
            devices: devices.collect(),
            simulation,
            image: config.image.clone(),
            seed: config.seed,
        })
    }

    /// Opens a card with the driver, and gives it the address 192.0.2.(`card` + 1). Opening resets
    /// the card, so do it once and clone the result.
    ///
    /// # Panics
    /// If there is no such card.
    pub fn open(&self, card: usize) -> ferronic::Result<Card> {
        let opened = match &self.image {
            Some(image) => Card::open(self.device(card), Some(image)),
            None => Card::open_with_fallback(self.device(card), firmware()),
        }?;
        opened.set_address(Ipv4Addr::new(192, 0, 2, card as u8 + 1))?;
        Ok(opened)
    }

    /// Opens cards 0 and 1, and connects a queue pair on one to a queue pair on the other.
    ///
    /// # Panics
    /// If there is only one card.
    pub fn connect(&self) -> ferronic::Result<[Endpoint; 2]> {
        Endpoint::pair(&self.open(0)?, &self.open(1)?, &ConnectOptions::default())
    }

    /// A card as a PCI function. Waiting on any of them lets time pass for all.
    ///
    /// # Panics
    /// If there is no such card.
    pub fn device(&self, card: usize) -> Arc<dyn Device> {
        self.devices[card].clone()
    }

    /// The simulation itself: its clock, its switch and its faults. Every call of the driver needs
    /// it too, so let go of it before the next.
    pub fn simulation(&self) -> MutexGuard<'_, Simulation> {
        self.simulation.lock()
    }

    /// Simulated time since power-on.
    pub fn now(&self) -> Duration {
        self.simulation().now()
    }

    /// What is in a card's firmware log, a line for each message. Reading it takes simulated time.
    pub fn firmware_log(&self, card: usize) -> String {
        self.simulation().firmware_log(card)
    }

    /// Writes the last 8 MiB of frames to `capture.pcap` in `folder`, and each card's firmware log,
    /// crashes and IOMMU faults to `card0.log` and so on.
    pub fn save_evidence(&self, folder: &Path) -> Result<(), Error> {
        self.simulation().save_evidence(folder)
    }
}

impl Default for Testbed {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        if !thread::panicking() {
            for card in 0..self.devices.len() {
                let hang = self.simulation().kept_hang(card);
                if let Some(error) = hang {
                    panic!("{error}; if that is meant, call `Card::clear_crashes`");
                }
            }
            // The card has acknowledged such bytes, so nothing else would fail the test.
            for card in 0..self.devices.len() {
                let faults = self.simulation().take_dma_faults(card);
                if let Some(fault) = faults.iter().find(|fault| fault.write) {
                    panic!("card {card}: {fault}; if that is meant, call `take_dma_faults`");
                }
            }
            return;
        }
        let (time, seed) = (self.now(), self.seed);
        eprintln!("ferronic-sim: failed at simulated time {time:?}, with seed {seed}");
        // Rust names a thread after its test.
        let name =
            thread::current().name().unwrap_or("thread").replace("::", "-").replace('/', "-");
        match self.simulation().keep_evidence(&name) {
            Ok(folder) => {
                eprintln!("the capture and the firmware logs are in {}", folder.display())
            }
            Err(error) => eprintln!("the capture and the firmware logs are lost: {error}"),
        }
    }
}
