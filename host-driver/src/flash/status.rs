//! What a card's boot ROM found in its flash.

use std::fmt;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::boot::{REPORT, Report, SlotReport};
use ferronic_bindings::host::flash::{LAYOUT, SLOTS};
use zerocopy::transmute;

use super::{FlashFault, SlotState, Stage, sentence};
use crate::{Error, FirmwareVersion, Result};

/// A card's flash, as of its last boot. It prints as a few lines for people.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlashStatus {
    /// What the card is running.
    pub stage: Stage,
    /// Slots A and B.
    pub slots: [Slot; SLOTS],
    /// The slot that the card runs, if it runs one.
    pub running: Option<usize>,
    /// The slot that a boot tries first: that of the last update or rollback.
    pub preferred: usize,
    /// The card's MAC address.
    pub mac: [u8; 6],
    /// Whether that comes from the flash, and is not the board's default.
    pub mac_in_flash: bool,
    /// What went wrong with the flash itself in the last boot.
    pub fault: Option<FlashFault>,
    /// The version of the flash's layout.
    pub layout: u32,
    /// The chip's JEDEC ID: maker, type and size.
    pub chip: [u8; 3],
    /// Where the firmware's region starts in the chip.
    pub base: u32,
}

/// One of the two places for an image.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// `A` or `B`.
    pub name: char,
    /// What it holds. Only a slot that the boot has tried has had its CRC checked.
    pub state: SlotState,
    /// Its image, if the header makes sense.
    pub image: Option<SlotImage>,
}

/// What an image in flash says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotImage {
    /// The firmware's version.
    pub version: FirmwareVersion,
    /// The version of the host interface that it speaks.
    pub abi: u32,
    /// What tells it from every other build.
    pub build_id: u32,
    /// Its size.
    pub bytes: u32,
}

impl FlashStatus {
    /// Reads the status of the card called `name`. `read_words` reads its BAR from an offset, as a
    /// [`Monitor`](crate::vfio::Monitor) does beside the card's owner.
    pub fn read(
        name: &str,
        mut read_words: impl FnMut(u32, &mut [u32]) -> Result<()>,
    ) -> Result<Self> {
        let (mut stage, mut mac, mut report) = ([0], [0; 2], [0; size_of::<Report>() / 4]);
        read_words(bar::BOOT, &mut stage)?;
        read_words(bar::MAC, &mut mac)?;
        read_words(REPORT, &mut report)?;
        let report: Report = transmute!(report);
        let (Some(stage), true) =
            (Stage::from_raw(stage[0] as u8), report.layout == u32::from(LAYOUT))
        else {
            let problem = match report.layout {
                0 => "its boot ROM has not read the flash since power-on; `ferronic sim --no-flash` has none".into(),
                layout => format!("its flash has layout {layout}, and this release knows {LAYOUT}"),
            };
            return Err(Error::unusable(name, problem));
        };
        let [_, _, mac @ ..] = (u64::from(mac[1]) << 32 | u64::from(mac[0])).to_be_bytes();
        let [chip @ .., _] = report.chip.to_le_bytes();
        let from_flash = matches!(stage, Stage::Trial | Stage::Flashed);
        Ok(Self {
            stage,
            slots: [Slot::new('A', report.slots[0]), Slot::new('B', report.slots[1])],
            running: from_flash.then_some(usize::from(report.started) % SLOTS),
            preferred: usize::from(report.preferred) % SLOTS,
            mac,
            mac_in_flash: report.has_mac != 0,
            fault: FlashFault::from_raw(report.fault),
            layout: report.layout,
            chip,
            base: report.base,
        })
    }

    /// The slot that the card gave up by itself, if it runs the other for that reason.
    pub fn rolled_back_from(&self) -> Option<&Slot> {
        let given_up = self.running.is_some_and(|running| running != self.preferred);
        Some(&self.slots[self.preferred]).filter(|slot| given_up && slot.state != SlotState::Empty)
    }

    /// What the card runs, as the end of a sentence.
    pub fn outcome(&self) -> String {
        match (self.running.map(|slot| &self.slots[slot]), self.stage) {
            (Some(Slot { name, image: Some(image), .. }), _) => {
                let verb =
                    if self.rolled_back_from().is_some() { "rolled back to" } else { "runs" };
                format!("the card {verb} {image}, in slot {name}")
            }
            (_, Stage::Loaded) => "the card runs firmware that a host loaded into its RAM".into(),
            (_, Stage::Halted) => "the card is halted".into(),
            (_, Stage::Service) => "the card runs no firmware, and waits for an image".into(),
            _ => "the card is booting".into(),
        }
    }
}

impl Slot {
    fn new(name: char, report: SlotReport) -> Self {
        let SlotReport { state, version, abi, build_id, length } = report;
        let version = FirmwareVersion::from_raw(version);
        Self {
            name,
            state: SlotState::from_raw(state as u8).unwrap_or(SlotState::Corrupt),
            image: (length != 0).then_some(SlotImage { version, abi, build_id, bytes: length }),
        }
    }
}

impl fmt::Display for SlotImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "firmware {}, build {:08x}", self.version, self.build_id)
    }
}

impl fmt::Display for FlashStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.outcome())?;
        for Slot { name, state, image } in &self.slots {
            let image = image.map(|image| format!("{image}, ABI {}: ", image.abi));
            let state = sentence(state.description());
            writeln!(f, "  slot {name}  {}{state}", image.unwrap_or_default())?;
        }
        let mac = crate::net::MacAddress(self.mac);
        let source = if self.mac_in_flash { "from flash" } else { "the board's default" };
        writeln!(f, "  MAC     {mac}, {source}")?;
        if let Some(fault) = self.fault {
            writeln!(f, "  FAULT   {}", sentence(fault.description()))?;
        }
        let [maker, kind, size] = self.chip;
        let Self { layout, base, .. } = self;
        write!(f, "  chip    {maker:02x}{kind:02x}{size:02x}, with layout {layout} at {base:#010x}")
    }
}
