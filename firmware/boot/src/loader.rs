//! Choosing an image to start, and keeping the verdict of its trial.

use embedded_hal::delay::DelayNs;
use ferronic_bindings::host::boot::{Cause, FlashFault, Report, SlotReport};
use ferronic_bindings::host::flash::{LAYOUT, SLOTS, SlotState};
use zerocopy::FromZeros;

use crate::Result;
use crate::journal::{self, State};
use crate::nor::{Nor, QuadSpi};
use crate::slot::{Slot, length_of};
use crate::update::Update;

/// What the card does after [`Loader::boot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Starts the code RAM.
    Run,
    /// Starts it under the watchdog, and comes back with the outcome.
    Try,
    /// Takes requests, because it was asked to or has nothing to start.
    Serve,
}

/// One run of the boot ROM.
pub struct Loader<S, D> {
    pub(crate) nor: Nor<S, D>,
    pub(crate) state: State,
    pub(crate) update: Option<Update>,
    pub(crate) fault: Option<FlashFault>,
    /// What reading a slot has shown to be wrong with it. It is not stored: the next read may work.
    pub(crate) defects: [Option<SlotState>; SLOTS],
    /// The chip's ID, once its journal has been read.
    pub(crate) chip: Option<u32>,
    started: Slot,
}

impl<S: QuadSpi, D: DelayNs> Loader<S, D> {
    /// A loader that has not touched the chip yet.
    pub fn new(nor: Nor<S, D>) -> Self {
        Self {
            nor,
            state: State::BLANK,
            update: None,
            fault: None,
            defects: [None; SLOTS],
            chip: None,
            started: Slot::A,
        }
    }

    /// Reads the flash and, unless the verdict is to serve, leaves an image in code RAM.
    pub fn boot(&mut self, cause: Cause) -> Verdict {
        self.choose(cause).unwrap_or_else(|fault| {
            self.fault = Some(fault);
            Verdict::Serve
        })
    }

    /// The MAC address in flash.
    pub fn mac(&self) -> Option<[u8; 6]> {
        Some(self.state.mac).filter(|mac| *mac != [0; 6])
    }

    /// What to tell the host, with a sequence of zero.
    #[inline(never)]
    pub fn report(&mut self) -> Report {
        Report {
            layout: LAYOUT.into(),
            chip: self.chip.unwrap_or(0),
            base: self.nor.base,
            fault: self.fault.map_or(0, |fault| fault as u8),
            preferred: self.state.preferred as u8,
            started: self.started as u8,
            has_mac: self.mac().is_some().into(),
            slots: [self.describe(Slot::A), self.describe(Slot::B)],
            sequence: 0,
        }
    }

    fn choose(&mut self, cause: Cause) -> Result<Verdict> {
        self.open()?;
        let preferred = self.state.preferred;
        if self.state_of(preferred) == SlotState::Trying {
            self.end_trial(cause);
            if cause == Cause::Passed {
                // It is still in code RAM.
                self.started = preferred;
                return Ok(Verdict::Run);
            }
        }
        if cause == Cause::Serve {
            return Ok(Verdict::Serve);
        }
        for slot in [preferred, preferred.other()] {
            self.started = slot;
            let state = self.state_of(slot);
            if !matches!(state, SlotState::Confirmed | SlotState::Pending)
                || !self.check(slot, true)?
            {
                continue;
            }
            if state == SlotState::Confirmed {
                return Ok(Verdict::Run);
            }
            // This is stored first, so that an image which takes the whole card down is tried once.
            match self.store(self.state.with(slot, SlotState::Trying).preferring(slot)) {
                Ok(()) => return Ok(Verdict::Try),
                Err(fault) => self.fault = Some(fault),
            }
        }
        Ok(Verdict::Serve)
    }

    fn open(&mut self) -> Result {
        let chip = self.nor.identify()?;
        self.state = journal::read(&mut self.nor)?;
        for slot in [Slot::A, Slot::B] {
            self.defects[slot as usize] = length_of(&slot.header(&mut self.nor)?).err();
        }
        self.chip = Some(chip);
        Ok(())
    }

    /// A verdict that cannot be stored holds for this boot, and the next finds the trial cut short.
    fn end_trial(&mut self, cause: Cause) {
        let verdict = match cause {
            Cause::Passed => SlotState::Confirmed,
            Cause::Hung => SlotState::Hung,
            Cause::Crashed => SlotState::Crashed,
            Cause::Boot | Cause::Serve => SlotState::Interrupted,
        };
        self.state = self.state.with(self.state.preferred, verdict);
        self.fault = self.store(self.state).err();
    }

    pub(crate) fn state_of(&self, slot: Slot) -> SlotState {
        match (self.state.slots[slot as usize], self.defects[slot as usize]) {
            (SlotState::Empty, _) => SlotState::Empty,
            (stored, defect) => defect.unwrap_or(stored),
        }
    }

    /// Reads a whole slot, and returns whether its CRC is right.
    pub(crate) fn check(&mut self, slot: Slot, load: bool) -> Result<bool> {
        let whole = slot.is_whole(&mut self.nor, load)?;
        self.defects[slot as usize] = (!whole).then_some(SlotState::Corrupt);
        Ok(whole)
    }

    #[inline(never)]
    pub(crate) fn store(&mut self, state: State) -> Result {
        journal::append(&mut self.nor, state).map(|()| self.state = state)
    }

    #[inline(never)]
    fn describe(&mut self, slot: Slot) -> SlotReport {
        let state = if self.chip.is_some() { self.state_of(slot) } else { SlotState::Empty };
        let mut report = SlotReport { state: state as u32, ..SlotReport::new_zeroed() };
        if state != SlotState::Empty
            && let Ok(header) = slot.header(&mut self.nor)
            && let Ok(length) = length_of(&header)
        {
            (report.version, report.abi, report.length) = (header.version, header.abi, length);
            report.build_id = slot.build_id(&mut self.nor).unwrap_or(0);
        }
        report
    }
}
