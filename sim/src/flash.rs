//! A card's SPI NOR flash, at its pins: a Micron MT25QU01G, with the commands that the boot ROM uses.
//!
//! Where a real chip would silently misbehave, this one reports a [`Misuse`].

mod cells;
mod chip;

pub use self::cells::{Cells, find_image};
pub use self::chip::FlashFailure;
use self::chip::{Chip, Data, Opcode};
use crate::time::{NS, Picos};

/// The least time for which the chip must be deselected between two commands.
const REST: Picos = 50 * NS;
/// Lines that nobody drives are pulled up.
const FLOATING: u8 = 0xF;
/// Until a command takes four lines, this one pauses or resets the chip while it is low.
const HOLD: u8 = 1 << 3;

/// What the master did that the chip does not allow.
pub type Misuse = &'static str;

/// What the master drives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pins {
    pub select: bool,
    pub clock: bool,
    pub lines: u8,
    pub enables: u8,
}

/// How far a command has come.
#[derive(Clone, Copy)]
enum Phase {
    Deselected,
    Opcode,
    Address(Opcode),
    Dummy(Opcode),
    Data(Opcode),
}

pub struct Flash {
    pub chip: Chip,
    phase: Phase,
    clock: bool,
    /// When the next command may start.
    rested: Picos,
    /// The bits of the opcode, address or byte that is on its way, and how many have passed.
    shift: u32,
    bits: u32,
    address: u32,
    /// Bytes of data that the chip has sent, and those that it has been sent.
    sent: u32,
    received: Vec<u8>,
    /// The lines that the chip drives, and their values.
    enables: u8,
    lines: u8,
}

impl Flash {
    /// A chip that has just been powered on.
    pub fn new(cells: Cells, seed: u64) -> Self {
        Self {
            chip: Chip::new(cells, seed),
            phase: Phase::Deselected,
            clock: false,
            rested: 0,
            shift: 0,
            bits: 0,
            address: 0,
            sent: 0,
            received: Vec::new(),
            enables: 0,
            lines: 0,
        }
    }

    /// Shows the chip its pins, and returns the four data lines as they then are.
    #[inline]
    pub fn drive(&mut self, now: Picos, pins: Pins) -> Result<u8, Misuse> {
        if !pins.select && matches!(self.phase, Phase::Deselected) {
            return Ok(FLOATING);
        }
        self.follow(now, pins)
    }

    fn follow(&mut self, now: Picos, pins: Pins) -> Result<u8, Misuse> {
        let lines = pins.lines & pins.enables | FLOATING & !pins.enables;
        let was_high = std::mem::replace(&mut self.clock, pins.clock);
        match self.phase {
            _ if !self.chip.is_powered() => return Ok(lines),
            Phase::Deselected if now < self.rested => return Err("it was selected again too soon"),
            Phase::Deselected if pins.clock => return Err("it was selected with its clock high"),
            Phase::Deselected => self.enter(Phase::Opcode),
            _ if !pins.select => self.deselect(now)?,
            _ if pins.clock && !was_high => self.rise(now, lines)?,
            Phase::Data(opcode) if !pins.clock && was_high => self.fall(now, opcode)?,
            _ => {}
        }
        if self.enables & pins.enables != 0 {
            return Err("the chip and the master drove the same line");
        }
        Ok(lines & !self.enables | self.lines & self.enables)
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.shift, self.bits) = (phase, 0, 0);
    }

    /// Takes bits from one line or from four, and returns their value once there are `wanted`.
    fn take(&mut self, lines: u8, width: u32, wanted: u32) -> Result<Option<u32>, Misuse> {
        if width == 1 && lines & HOLD == 0 {
            return Err("its hold line was low");
        }
        self.shift = self.shift << width | u32::from(lines) & ((1 << width) - 1);
        self.bits = (self.bits + width) % wanted;
        Ok((self.bits == 0).then_some(self.shift))
    }

    fn rise(&mut self, now: Picos, lines: u8) -> Result<(), Misuse> {
        match self.phase {
            Phase::Deselected => {}
            Phase::Opcode => {
                if let Some(byte) = self.take(lines, 1, 8)? {
                    let opcode = self.chip.decode(now, byte as u8)?;
                    let phase = if opcode.has_address() { Phase::Address } else { Phase::Data };
                    self.enter(phase(opcode));
                }
            }
            Phase::Address(opcode) => {
                if let Some(address) = self.take(lines, opcode.width(), 32)? {
                    let phase = if opcode.dummy_clocks() > 0 { Phase::Dummy } else { Phase::Data };
                    self.address = address;
                    self.enter(phase(opcode));
                }
            }
            Phase::Dummy(opcode) => {
                self.bits += 1;
                if self.bits == opcode.dummy_clocks() {
                    self.enter(Phase::Data(opcode));
                }
            }
            Phase::Data(opcode) => match opcode.data() {
                Data::None => return Err("a command went on past its end"),
                Data::In => {
                    let byte = self.take(lines, opcode.width(), 8)?;
                    self.received.extend(byte.map(|byte| byte as u8));
                }
                Data::Out => {}
            },
        }
        Ok(())
    }

    fn fall(&mut self, now: Picos, opcode: Opcode) -> Result<(), Misuse> {
        if opcode.data() != Data::Out {
            return Ok(());
        }
        if self.bits == 0 {
            self.shift = self.chip.answer(now, opcode, self.address, self.sent)?.into();
            (self.bits, self.sent) = (8, self.sent + 1);
        }
        self.bits -= opcode.width();
        let next = (self.shift >> self.bits) as u8;
        (self.enables, self.lines) = if opcode.width() == 4 { (0xF, next) } else { (2, next << 1) };
        Ok(())
    }

    /// A command takes effect now, unless it was cut off within a byte or before its data.
    fn deselect(&mut self, now: Picos) -> Result<(), Misuse> {
        if let (Phase::Data(opcode), 0) = (self.phase, self.bits) {
            self.chip.execute(now, opcode, self.address, &self.received)?;
        }
        self.received.clear();
        (self.rested, self.sent, self.enables) = (now + REST, 0, 0);
        self.enter(Phase::Deselected);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
