//! What the chip's commands do: its flags, its busy time, and the ways in which it can fail.

use fastrand::Rng;
use ferronic_bindings::host::flash::{DEFAULT_BASE, REGION_SIZE};

use super::{Cells, Misuse};
use crate::time::{NEVER, NS, Picos};

const ID: [u8; 3] = [0x20, 0xBB, 0x21];
const PAGE: usize = 256;
const US: Picos = 1000 * NS;

const READY: u8 = 0x80;
const ERASE_FAILED: u8 = 0x20;
const PROGRAM_FAILED: u8 = 0x10;
const PROTECTED: u8 = 0x02;

/// What can go wrong with one step, which is an erase or the programming of one page.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum FlashFailure {
    /// The chip loses its power for good. Each bit that was to change has done so with this
    /// probability, so anything between 0 and 1 tears the page or the block.
    PowerCut(f64),
    /// The chip does half of the step, and sets its error flag.
    Flagged,
    /// The chip does half of the step, and reports success.
    Silent,
    /// The chip refuses the step, as in a protected block.
    Protected,
    /// The chip ignores the write enable before the step.
    NotEnabled,
    /// The chip stays busy for ever.
    Stuck,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Opcode {
    WriteEnable,
    ReadStatus,
    ReadFlags,
    ClearFlags,
    ReadId,
    QuadRead,
    QuadProgram,
    EraseSubsector,
    EraseSector,
}

/// Which way a command's data goes.
#[derive(PartialEq)]
pub enum Data {
    None,
    In,
    Out,
}

impl Opcode {
    pub fn has_address(self) -> bool {
        self.width() == 4 || matches!(self, Self::EraseSubsector | Self::EraseSector)
    }

    /// The lines that carry the address and the data.
    pub fn width(self) -> u32 {
        if matches!(self, Self::QuadRead | Self::QuadProgram) { 4 } else { 1 }
    }

    pub fn dummy_clocks(self) -> u32 {
        if self == Self::QuadRead { 10 } else { 0 }
    }

    pub fn data(self) -> Data {
        match self {
            Self::ReadStatus | Self::ReadFlags | Self::ReadId | Self::QuadRead => Data::Out,
            Self::QuadProgram => Data::In,
            _ => Data::None,
        }
    }
}

/// An erase or a program that is under way.
struct Step {
    offset: usize,
    /// What the cells are to become.
    target: Vec<u8>,
    ends: Picos,
    /// The part of it that will succeed, the flags that it will set, and those of a failure.
    success: f64,
    flags: u8,
    error_flag: u8,
}

pub struct Chip {
    pub cells: Cells,
    /// Steps since power-on.
    pub steps: u64,
    /// What will go wrong when `steps` has reached this number.
    pub failure: Option<(u64, FlashFailure)>,
    powered: bool,
    write_enabled: bool,
    errors: u8,
    step: Option<Step>,
    rng: Rng,
}

impl Chip {
    pub fn new(cells: Cells, seed: u64) -> Self {
        Self {
            cells,
            steps: 0,
            failure: None,
            powered: true,
            write_enabled: false,
            errors: 0,
            step: None,
            rng: Rng::with_seed(seed),
        }
    }

    pub fn is_powered(&self) -> bool {
        self.powered
    }

    pub(super) fn decode(&mut self, now: Picos, byte: u8) -> Result<Opcode, Misuse> {
        let opcode = match byte {
            0x05 => return Ok(Opcode::ReadStatus),
            0x70 => return Ok(Opcode::ReadFlags),
            0x06 => Opcode::WriteEnable,
            0x50 => Opcode::ClearFlags,
            0x9F => Opcode::ReadId,
            0xEC => Opcode::QuadRead,
            0x3E => Opcode::QuadProgram,
            0x21 => Opcode::EraseSubsector,
            0xDC => Opcode::EraseSector,
            _ => return Err("it was sent a command that the model does not have"),
        };
        if self.is_busy(now) { Err("it was sent a command while it was busy") } else { Ok(opcode) }
    }

    /// Byte number `index` of a command's answer.
    pub(super) fn answer(
        &mut self,
        now: Picos,
        opcode: Opcode,
        address: u32,
        index: u32,
    ) -> Result<u8, Misuse> {
        Ok(match opcode {
            Opcode::ReadStatus => u8::from(self.is_busy(now)) | u8::from(self.write_enabled) << 1,
            Opcode::ReadFlags if self.is_busy(now) => self.errors,
            Opcode::ReadFlags => self.errors | READY,
            Opcode::ReadId => ID.get(index as usize).copied().unwrap_or(0),
            // The chip fetches a byte ahead, so the last read of the region passes its end.
            _ => self.cells.bytes().get(offset_of(address)? + index as usize).copied().unwrap_or(0),
        })
    }

    pub(super) fn execute(
        &mut self,
        now: Picos,
        opcode: Opcode,
        address: u32,
        data: &[u8],
    ) -> Result<(), Misuse> {
        let (size, duration, error_flag) = match opcode {
            Opcode::QuadProgram if !data.is_empty() => (PAGE, 130 * US, PROGRAM_FAILED),
            Opcode::EraseSubsector => (4 << 10, 50_000 * US, ERASE_FAILED),
            Opcode::EraseSector => (64 << 10, 160_000 * US, ERASE_FAILED),
            Opcode::WriteEnable => {
                let ignored = (self.steps, FlashFailure::NotEnabled);
                self.write_enabled = self.failure.take_if(|next| *next == ignored).is_none();
                return Ok(());
            }
            Opcode::ClearFlags => {
                self.errors = 0;
                return Ok(());
            }
            _ => return Ok(()),
        };
        let first = offset_of(address)?;
        if !std::mem::take(&mut self.write_enabled) {
            return Ok(());
        }
        let offset = first - first % size;
        let mut target = vec![0xFF; size];
        if opcode == Opcode::QuadProgram {
            // The data wraps round within its page, and can only clear bits.
            (first..).zip(data).for_each(|(place, byte)| target[place % PAGE] = *byte);
            target.iter_mut().zip(&self.cells.bytes()[offset..]).for_each(|(new, old)| *new &= old);
        }
        // No two steps take quite as long, so a driver has to ask.
        let ends = now + duration * self.rng.u64(80..140) / 100;
        self.start(Step { offset, target, ends, success: 1.0, flags: 0, error_flag });
        Ok(())
    }

    fn start(&mut self, mut step: Step) {
        match self.failure.take_if(|(steps, _)| *steps == self.steps).map(|(_, failure)| failure) {
            None | Some(FlashFailure::NotEnabled) => {}
            Some(FlashFailure::PowerCut(success)) => {
                (step.success, self.powered) = (success, false)
            }
            Some(FlashFailure::Flagged) => (step.success, step.flags) = (0.5, step.error_flag),
            Some(FlashFailure::Silent) => step.success = 0.5,
            Some(FlashFailure::Protected) => {
                (step.success, step.flags) = (0.0, step.error_flag | PROTECTED);
            }
            Some(FlashFailure::Stuck) => step.ends = NEVER,
        }
        self.steps += 1;
        if self.powered { self.step = Some(step) } else { self.finish(step) }
    }

    fn is_busy(&mut self, now: Picos) -> bool {
        if let Some(step) = self.step.take_if(|step| now >= step.ends) {
            self.finish(step);
        }
        self.step.is_some()
    }

    fn finish(&mut self, mut step: Step) {
        if step.success < 1.0 {
            for (new, old) in step.target.iter_mut().zip(&self.cells.bytes()[step.offset..]) {
                let changing = *new ^ old;
                let bits = (0..8).map(|bit| 1 << bit).filter(|bit| changing & bit != 0);
                *new = old ^ bits.filter(|_| self.rng.f64() < step.success).sum::<u8>();
            }
        }
        self.errors |= step.flags;
        if let Err(error) = self.cells.write(step.offset, &step.target) {
            log::error!("{error}");
            self.errors |= step.error_flag;
        }
    }
}

impl Drop for Chip {
    /// The end of a simulation is a power cut.
    fn drop(&mut self) {
        if let Some(step) = self.step.take() {
            self.finish(Step { success: 0.5, ..step });
        }
    }
}

fn offset_of(address: u32) -> Result<usize, Misuse> {
    let offset = address.checked_sub(DEFAULT_BASE).filter(|offset| *offset < REGION_SIZE);
    offset.map(|offset| offset as usize).ok_or("it was used outside the firmware's region")
}
