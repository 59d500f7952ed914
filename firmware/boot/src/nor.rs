//! The driver of an SPI NOR chip with the commands of Micron's MT25Q.
//!
//! Its offsets count from the start of the firmware's region, and it refuses any beyond the end. So
//! nothing above it can reach the bitstream. Every address has four bytes, whatever the chip's mode.

use embedded_hal::delay::DelayNs;
use embedded_hal::spi::{Operation, SpiDevice};
use ferronic_bindings::host::boot::FlashFault;
use ferronic_bindings::host::flash::REGION_SIZE;

use crate::Result;

const WRITE_ENABLE: u8 = 0x06;
const READ_ID: u8 = 0x9F;
const READ_STATUS: u8 = 0x05;
const READ_FLAGS: u8 = 0x70;
const CLEAR_FLAGS: u8 = 0x50;
const QUAD_READ: u8 = 0xEC;
const QUAD_PROGRAM: u8 = 0x3E;

const STATUS_WRITE_ENABLED: u8 = 1 << 1;
const FLAG_READY: u8 = 1 << 7;
const FLAG_ERASE_FAILED: u8 = 1 << 5;
const FLAG_PROGRAM_FAILED: u8 = 1 << 4;
const FLAG_PROTECTED: u8 = 1 << 1;

/// The ten clocks between the address of a quad read and its data.
const DUMMY: Phase<'static> = Phase::Skip(5);
const PAGE_WORDS: usize = 64;

/// What the driver needs beyond `embedded-hal`, which has no notion of four data lines.
pub trait QuadSpi: SpiDevice {
    /// One command: the opcode on one line, and then the address and each phase on four.
    fn quad(
        &mut self,
        opcode: u8,
        address: u32,
        phases: &mut [Phase<'_>],
    ) -> core::result::Result<(), Self::Error>;
}

/// Part of a command on four lines. Words are little-endian.
pub enum Phase<'a> {
    /// Sends these words.
    Write(&'a [u32]),
    /// Receives these words.
    Read(&'a mut [u32]),
    /// Receives this many bytes, and keeps none.
    Skip(u32),
    /// Receives this many bytes into the harts' code RAM, from its start.
    Load(u32),
    /// Starts a CRC-32 over what is received from here on.
    StartCrc,
    /// Gives that CRC.
    Crc(&'a mut u32),
}

/// How long the chip takes over something, in microseconds.
#[derive(Clone, Copy)]
struct Patience {
    typical: u32,
    limit: u32,
}

const PROGRAM: Patience = Patience { typical: 130, limit: 20_000 };

/// What one command can erase.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub size: u32,
    opcode: u8,
    patience: Patience,
}

pub(crate) const SUBSECTOR: Block =
    Block { size: 4 << 10, opcode: 0x21, patience: Patience { typical: 50_000, limit: 2_000_000 } };
pub(crate) const SECTOR: Block = Block {
    size: 64 << 10,
    opcode: 0xDC,
    patience: Patience { typical: 160_000, limit: 5_000_000 },
};

/// The firmware's region of a chip.
pub struct Nor<S, D> {
    spi: S,
    delay: D,
    pub(crate) base: u32,
    /// A busy chip ignores reads, which then look like erased flash. So none follows a timeout.
    stuck: bool,
}

impl<S: QuadSpi, D: DelayNs> Nor<S, D> {
    /// The region that starts at `base`, which is a multiple of 64 KiB.
    pub fn new(spi: S, delay: D, base: u32) -> Self {
        Self { spi, delay, base, stuck: false }
    }

    /// Returns the chip's JEDEC ID. A reset of the card does not stop an erase, so this waits for it.
    pub(crate) fn identify(&mut self) -> Result<u32> {
        self.await_ready(SECTOR.patience)?;
        let [maker, kind, size] = self.register(READ_ID)?;
        if matches!(maker, 0x00 | 0xFF) {
            return Err(FlashFault::NoChip);
        }
        Ok(u32::from_le_bytes([maker, kind, size, 0]))
    }

    /// Reads consecutive words.
    pub fn read(&mut self, offset: u32, words: &mut [u32]) -> Result {
        let address = self.address(offset, size_of_val(words) as u32)?;
        self.quad(QUAD_READ, address, &mut [DUMMY, Phase::Read(words)])
    }

    /// Returns the CRC-32 of three consecutive parts, of which `load` copies the second to code RAM.
    pub(crate) fn crc(&mut self, offset: u32, parts: [u32; 3], load: bool) -> Result<u32> {
        let address = self.address(offset, parts.into_iter().fold(0, u32::saturating_add))?;
        let ([before, code, after], mut crc) = (parts, 0);
        let code = if load { Phase::Load(code) } else { Phase::Skip(code) };
        let (before, after) = (Phase::Skip(before), Phase::Skip(after));
        let mut phases = [DUMMY, Phase::StartCrc, before, code, after, Phase::Crc(&mut crc)];
        self.quad(QUAD_READ, address, &mut phases)?;
        Ok(crc)
    }

    /// Programs consecutive words, from an offset that is a multiple of 4.
    pub fn program(&mut self, offset: u32, mut words: &[u32]) -> Result {
        let mut address = self.address(offset, size_of_val(words) as u32)?;
        while !words.is_empty() {
            // A command that passed the end of a page would wrap round to its start.
            let room = PAGE_WORDS - address as usize / 4 % PAGE_WORDS;
            let (page, rest) = words.split_at(room.min(words.len()));
            self.enable_write()?;
            self.quad(QUAD_PROGRAM, address, &mut [Phase::Write(page)])?;
            self.finish(PROGRAM)?;
            (address, words) = (address + size_of_val(page) as u32, rest);
        }
        Ok(())
    }

    /// Erases the block that starts at `offset`.
    pub(crate) fn erase(&mut self, block: Block, offset: u32) -> Result {
        let [a, b, c, d] = self.address(offset, block.size)?.to_be_bytes();
        self.enable_write()?;
        self.command(&[block.opcode, a, b, c, d], &mut [])?;
        self.finish(block.patience)
    }

    fn address(&self, offset: u32, length: u32) -> Result<u32> {
        if self.stuck {
            return Err(FlashFault::Busy);
        }
        let inside = offset.is_multiple_of(4) && offset.saturating_add(length) <= REGION_SIZE;
        inside.then(|| self.base + offset).ok_or(FlashFault::OutsideRegion)
    }

    /// A chip that is not enabled ignores a write, and sets no error flag.
    fn enable_write(&mut self) -> Result {
        self.command(&[CLEAR_FLAGS], &mut [])?;
        self.command(&[WRITE_ENABLE], &mut [])?;
        let [status] = self.register(READ_STATUS)?;
        if status & STATUS_WRITE_ENABLED == 0 { Err(FlashFault::NotEnabled) } else { Ok(()) }
    }

    fn finish(&mut self, patience: Patience) -> Result {
        self.delay.delay_us(patience.typical);
        match self.await_ready(patience)? {
            u8::MAX => Err(FlashFault::NoChip),
            flags if flags & FLAG_PROTECTED != 0 => Err(FlashFault::Protected),
            flags if flags & FLAG_ERASE_FAILED != 0 => Err(FlashFault::Erase),
            flags if flags & FLAG_PROGRAM_FAILED != 0 => Err(FlashFault::Program),
            _ => Ok(()),
        }
    }

    /// Sleeps until the chip is ready, and returns its flags.
    fn await_ready(&mut self, Patience { typical, limit }: Patience) -> Result<u8> {
        let (pause, mut waited) = (typical / 4, 0);
        loop {
            let [flags] = self.register(READ_FLAGS)?;
            if flags & FLAG_READY != 0 {
                return Ok(flags);
            }
            if waited >= limit {
                self.stuck = true;
                return Err(FlashFault::Busy);
            }
            self.delay.delay_us(pause);
            waited += pause;
        }
    }

    fn register<const BYTES: usize>(&mut self, opcode: u8) -> Result<[u8; BYTES]> {
        let mut value = [0; BYTES];
        self.command(&[opcode], &mut value).map(|()| value)
    }

    #[inline(never)]
    fn command(&mut self, request: &[u8], reply: &mut [u8]) -> Result {
        let mut operations = [Operation::Write(request), Operation::Read(reply)];
        self.spi.transaction(&mut operations).map_err(|_| FlashFault::NoChip)
    }

    #[inline(never)]
    fn quad(&mut self, opcode: u8, address: u32, phases: &mut [Phase<'_>]) -> Result {
        self.spi.quad(opcode, address, phases).map_err(|_| FlashFault::NoChip)
    }
}
