//! The card's SPI master as an `embedded-hal` device. Each access waits for the transfer before it.

use core::convert::Infallible;

use embedded_hal::delay::DelayNs;
use embedded_hal::spi::{ErrorType, Operation, SpiDevice};
use ferronic_bindings::card::rom::Transfer;
use ferronic_boot::{Phase, QuadSpi};

use crate::{Sleep, registers, store};

const ONE_LINE: Transfer = Transfer { bytes: 1, quad: 0, receive: 0, load: 0 };
const SEND: Transfer = Transfer { bytes: 4, quad: 1, ..ONE_LINE };
const RECEIVE: Transfer = Transfer { receive: 1, ..SEND };

pub struct Spi;

fn start(transfer: Transfer) {
    store(&registers().transfer, transfer.pack());
}

fn send(transfer: Transfer, data: u32) {
    // SAFETY: the register is only the bytes to send.
    unsafe { registers().data.write(data) };
    start(transfer);
}

fn exchange(byte: u8) -> u8 {
    send(ONE_LINE, byte.into());
    registers().data.read().to_le_bytes()[3]
}

fn selected(command: impl FnOnce()) -> Result<(), Infallible> {
    store(&registers().select, 1);
    command();
    store(&registers().select, 0);
    Ok(())
}

impl ErrorType for Spi {
    type Error = Infallible;
}

impl SpiDevice for Spi {
    fn transaction(&mut self, operations: &mut [Operation<'_, u8>]) -> Result<(), Infallible> {
        selected(|| operations.iter_mut().for_each(perform))
    }
}

fn perform(operation: &mut Operation<'_, u8>) {
    match operation {
        Operation::Read(read) => transfer(read, &[]),
        Operation::Write(write) => transfer(&mut [], write),
        Operation::Transfer(read, write) => transfer(read, write),
        Operation::TransferInPlace(bytes) => bytes.iter_mut().for_each(|b| *b = exchange(*b)),
        Operation::DelayNs(nanoseconds) => Sleep.delay_ns(*nanoseconds),
    }
}

fn transfer(read: &mut [u8], write: &[u8]) {
    for index in 0..read.len().max(write.len()) {
        let answer = exchange(write.get(index).copied().unwrap_or(0));
        if let Some(byte) = read.get_mut(index) {
            *byte = answer;
        }
    }
}

impl QuadSpi for Spi {
    fn quad(
        &mut self,
        opcode: u8,
        address: u32,
        phases: &mut [Phase<'_>],
    ) -> Result<(), Infallible> {
        selected(|| {
            send(ONE_LINE, opcode.into());
            send(SEND, address.swap_bytes());
            phases.iter_mut().for_each(run);
        })
    }
}

fn run(phase: &mut Phase<'_>) {
    match phase {
        Phase::Write(words) => words.iter().for_each(|&word| send(SEND, word)),
        Phase::Read(words) => words.fill_with(|| {
            start(RECEIVE);
            registers().data.read()
        }),
        Phase::Skip(bytes) => start(Transfer { bytes: *bytes, ..RECEIVE }),
        Phase::Load(bytes) => start(Transfer { bytes: *bytes, load: 1, ..RECEIVE }),
        // SAFETY: the register is only the CRC's remainder.
        Phase::StartCrc => unsafe { registers().crc.write(u32::MAX) },
        Phase::Crc(crc) => **crc = !registers().crc.read(),
    }
}
