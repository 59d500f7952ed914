//! The host build of the boot loader, wired to the pins of the chip.

use std::cell::RefCell;
use std::convert::Infallible;

use embedded_hal::delay::DelayNs;
use embedded_hal::spi::{self, ErrorType, SpiDevice};
use ferronic_bindings::host::boot::{BUFFER_SIZE, Cause, FlashFault, Operation, Report, Request};
use ferronic_bindings::host::flash::DEFAULT_BASE;
use ferronic_bindings::host::image::{CHECKED_FROM, FORMAT, Header, MAGIC};
use ferronic_bindings::host::{ABI_VERSION, bar};
use ferronic_boot::{Loader, Nor, Phase, QuadSpi, Verdict};
use zerocopy::IntoBytes;

use crate::flash::{Cells, Flash, FlashFailure, Pins};
use crate::time::{NS, Picos, TICK};

/// An image of random code, whose first byte says how its trial ends.
#[derive(Clone, PartialEq)]
pub struct Firmware(pub Vec<u8>);

impl Firmware {
    pub fn new(seed: u64, code_length: u32, trial: Cause) -> Self {
        let table_length = 21 + seed as u32 % 4;
        let mut body = vec![0; (code_length + table_length) as usize];
        fastrand::Rng::with_seed(seed).fill(&mut body);
        body[0] = trial as u8;
        let mut header = Header {
            magic: MAGIC,
            format: FORMAT,
            crc: 0,
            version: seed as u32,
            abi: ABI_VERSION,
            code_length,
            table_length,
            hardware: bar::HARDWARE_VERSION,
        };
        header.crc = crc32fast::hash(&[&header.as_bytes()[CHECKED_FROM..], &body].concat());
        Self([header.as_bytes(), &body].concat())
    }

    pub fn small(seed: u64) -> Self {
        Self::new(seed, 600, Cause::Passed)
    }

    pub fn code(&self) -> Option<Vec<u8>> {
        let length = u32::from_le_bytes(self.0[24..28].try_into().unwrap());
        Some(self.0[size_of::<Header>()..][..length as usize].to_vec())
    }
}

pub struct Wires {
    pub flash: Flash,
    pub now: Picos,
    /// Commands so far.
    pub commands: u64,
    code: Vec<u8>,
}

impl Wires {
    /// Sends a byte on one line or on four, or with `None` leaves the four to the chip.
    fn exchange(&mut self, width: u32, byte: Option<u8>) -> u8 {
        (0..8 / width).rev().fold(0, |answer, part| {
            let bits = byte.unwrap_or(0) >> (part * width);
            let (lines, enables) = match (width, byte) {
                (1, _) => (0b1100 | bits & 1, 0b1101),
                (_, Some(_)) => (bits, 0xF),
                (_, None) => (0, 0),
            };
            let [_, seen, _] = [false, true, false]
                .map(|clock| self.drive(Pins { select: true, clock, lines, enables }));
            answer << width | if width == 1 { seen >> 1 & 1 } else { seen }
        })
    }

    fn drive(&mut self, pins: Pins) -> u8 {
        self.now += TICK;
        self.flash.drive(self.now, pins).unwrap()
    }

    fn deselect(&mut self) -> Result<(), Infallible> {
        self.drive(Pins::default());
        self.now += 50 * NS;
        self.commands += 1;
        Ok(())
    }
}

pub struct Board(pub RefCell<Wires>);

impl ErrorType for &Board {
    type Error = Infallible;
}

impl SpiDevice for &Board {
    fn transaction(&mut self, operations: &mut [spi::Operation<'_, u8>]) -> Result<(), Infallible> {
        let mut wires = self.0.borrow_mut();
        for operation in operations {
            match operation {
                spi::Operation::Read(bytes) => bytes.fill_with(|| wires.exchange(1, Some(0))),
                spi::Operation::Write(bytes) => {
                    bytes.iter().for_each(|&byte| _ = wires.exchange(1, Some(byte)));
                }
                other => panic!("the driver has no use for {other:?}"),
            }
        }
        wires.deselect()
    }
}

impl QuadSpi for &Board {
    fn quad(&mut self, opcode: u8, address: u32, phases: &mut [Phase]) -> Result<(), Infallible> {
        let wires = &mut *self.0.borrow_mut();
        let send = |wires: &mut Wires, bytes: &[u8]| {
            bytes.iter().for_each(|&byte| _ = wires.exchange(4, Some(byte)));
        };
        let mut checked = crc32fast::Hasher::new();
        wires.exchange(1, Some(opcode));
        send(wires, &address.to_be_bytes());
        for phase in phases {
            let mut receive = |count: usize| {
                let bytes: Vec<_> = (0..count).map(|_| wires.exchange(4, None)).collect();
                checked.update(&bytes);
                bytes
            };
            match phase {
                Phase::Write(words) => send(wires, words.as_bytes()),
                Phase::Read(words) => {
                    let bytes = receive(4 * words.len());
                    words.as_mut_bytes().copy_from_slice(&bytes);
                }
                Phase::Skip(count) => drop(receive(*count as usize)),
                Phase::Load(count) => wires.code = receive(*count as usize),
                Phase::StartCrc => checked.reset(),
                Phase::Crc(crc) => **crc = checked.clone().finalize(),
            }
        }
        wires.deselect()
    }
}

impl DelayNs for &Board {
    fn delay_ns(&mut self, nanoseconds: u32) {
        self.0.borrow_mut().now += u64::from(nanoseconds) * NS;
    }
}

impl Board {
    pub fn new() -> Self {
        Self::with(Cells::erased(), 0)
    }

    fn with(cells: Cells, seed: u64) -> Self {
        let flash = Flash::new(cells, seed);
        Self(RefCell::new(Wires { flash, now: 0, commands: 0, code: Vec::new() }))
    }

    /// A board with the same flash, just powered on.
    pub fn copy(&self, seed: u64) -> Self {
        let mut cells = Cells::erased();
        cells.write(0, self.0.borrow().flash.chip.cells.bytes()).unwrap();
        Self::with(cells, seed)
    }

    pub fn steps(&self) -> u64 {
        self.0.borrow().flash.chip.steps
    }

    /// Steps count from power-on.
    pub fn fail(&self, step: u64, failure: FlashFailure) {
        self.0.borrow_mut().flash.chip.failure = Some((step, failure));
    }

    pub fn flip_bit(&self, offset: u32) {
        let cells = &mut self.0.borrow_mut().flash.chip.cells;
        let byte = cells.bytes()[offset as usize];
        cells.write(offset as usize, &[byte ^ 1]).unwrap();
    }

    pub fn nor(&self) -> Nor<&Self, &Self> {
        Nor::new(self, self, DEFAULT_BASE)
    }

    /// Boots, through any trials. Returns the code that then runs, and the ROM as it was left.
    pub fn boot(&self) -> (Option<Vec<u8>>, Loader<&Self, &Self>) {
        let mut cause = Cause::Boot;
        for _ in 0..4 {
            let mut loader = Loader::new(self.nor());
            let verdict = loader.boot(cause);
            let code = self.0.borrow().code.clone();
            match verdict {
                Verdict::Run => return (Some(code), loader),
                Verdict::Try => cause = Cause::from_raw(code[0]).unwrap(),
                Verdict::Serve => return (None, loader),
            }
        }
        panic!("the card boots for ever");
    }

    pub fn running(&self) -> Option<Vec<u8>> {
        self.boot().0
    }

    pub fn report(&self) -> Report {
        self.boot().1.report()
    }

    pub fn serve(&self) -> Service<'_> {
        let mut loader = Loader::new(self.nor());
        assert_eq!(loader.boot(Cause::Serve), Verdict::Serve);
        Service(loader)
    }

    /// All that `ferronic flash write` does.
    pub fn update(&self, Firmware(image): &Firmware) -> Result<(), FlashFault> {
        let mut service = self.serve();
        let mut padded = image.clone();
        padded.resize(image.len().next_multiple_of(4), 0xFF);
        let parts = || (0..).step_by(BUFFER_SIZE as usize).zip(padded.chunks(BUFFER_SIZE as usize));
        service.ask(Operation::Begin, 0, &image[..size_of::<Header>()])?;
        parts().try_for_each(|(at, part)| service.ask(Operation::Write, at, part).map(drop))?;
        for (at, part) in parts() {
            if service.ask(Operation::Read, at, &vec![0; part.len()])? != part {
                return Err(FlashFault::Mismatch);
            }
        }
        service.ask(Operation::Commit, 0, &[])?;
        FlashFault::from_raw(self.report().fault).map_or(Ok(()), Err)
    }
}

pub struct Service<'a>(pub Loader<&'a Board, &'a Board>);

impl Service<'_> {
    /// Makes a request with `data` in the buffer, and returns what is there afterwards.
    pub fn ask(
        &mut self,
        what: Operation,
        offset: u32,
        data: &[u8],
    ) -> Result<Vec<u8>, FlashFault> {
        let mut buffer = [0; BUFFER_SIZE as usize / 4];
        buffer.as_mut_bytes()[..data.len()].copy_from_slice(data);
        let length = data.len() as u32;
        self.0.serve(&Request { sequence: 1, operation: what as u32, offset, length }, &mut buffer);
        let answer = buffer.as_bytes()[..data.len()].to_vec();
        FlashFault::from_raw(self.0.report().fault).map_or(Ok(answer), Err)
    }
}
