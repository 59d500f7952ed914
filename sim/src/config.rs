//! What to simulate.

use std::path::PathBuf;

use crate::{Error, Faults};

/// The most cards on one switch.
pub const MAX_CARDS: usize = 64;

/// The cards, their network and what to record. Start from `Config::default()` and assign fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Cards on the switch: 2 by default, and at most 64.
    pub cards: usize,
    /// Harts in each card: 1 by default.
    pub harts: u32,
    /// Decides every random choice. The same seed gives the same capture, byte for byte.
    pub seed: u64,
    /// What the switch does to frames: nothing by default.
    pub faults: Faults,
    /// Whether the switch sends and heeds priority flow control: not by default.
    pub pfc: bool,
    /// A pcap file for every frame that any port sends, before faults are applied.
    pub pcap: Option<PathBuf>,
    /// An FST file for the signals of card 0, from when it is ready. Card `n` writes beside it:
    /// `wave.fst` is followed by `wave.card1.fst`.
    pub wave: Option<PathBuf>,
    /// A folder in which card `n` keeps its flash as `cardn.flash`, and boots from it. A missing file
    /// is made, holding [`firmware`](crate::firmware), and an empty one is a new board's. Without a
    /// folder the flash is blank and the firmware is written straight into RAM, which is quicker.
    pub flash: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cards: 2,
            harts: 1,
            seed: 0,
            faults: Faults::default(),
            pfc: false,
            pcap: None,
            wave: None,
            flash: None,
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !(1..=MAX_CARDS).contains(&self.cards) {
            return Err(Error::Cards(self.cards));
        }
        self.faults.check()
    }

    pub(crate) fn wave_of(&self, card: usize) -> Option<PathBuf> {
        let first = self.wave.as_ref()?;
        Some(if card == 0 {
            first.clone()
        } else {
            first.with_extension(format!("card{card}.fst"))
        })
    }
}
