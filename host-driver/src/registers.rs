//! A card's BAR, and the one record of whether the card still works.
//!
//! The control plane and the data plane both reach the card through this. The first access that
//! fails gives the card up for both, since its state is unknown from then on.

use std::mem::offset_of;
use std::sync::{Arc, OnceLock};

use ferronic_bindings::host::bar;
use ferronic_bindings::host::limits::MAX_HARTS;
use ferronic_bindings::host::status::{Crash, Status};
use zerocopy::{FromBytes, IntoBytes};

use crate::device::Device;
use crate::{Error, Result};

pub(crate) struct Registers {
    device: Arc<dyn Device>,
    /// Once set, the card's state is unknown, and every call fails with this.
    failure: OnceLock<Error>,
    give_up: Box<GiveUp>,
}

/// Keeps the card from this process's memory, and returns the error to report from then on.
type GiveUp = dyn Fn(&dyn Device, Error) -> Error + Send + Sync;

impl Registers {
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self::giving_up_with(device, Self::stop_dma)
    }

    pub fn giving_up_with(
        device: Arc<dyn Device>,
        give_up: impl Fn(&dyn Device, Error) -> Error + Send + Sync + 'static,
    ) -> Self {
        Self { device, failure: OnceLock::new(), give_up: Box::new(give_up) }
    }

    /// How an owner gives up: no command can stop the DMA any more, and memory is about to go.
    pub fn stop_dma(device: &dyn Device, reason: Error) -> Error {
        if let Err(error) = device.stop_dma() {
            log::debug!("while giving the card up: {error}");
        }
        reason
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// Reads a structure of whole words from the BAR.
    pub fn read<T: FromBytes>(&self, offset: u32) -> Result<T> {
        let mut words = vec![0; size_of::<T>() / 4];
        self.device.read_words(offset, &mut words).map_err(|error| self.fail(error))?;
        Ok(T::read_from_bytes(words.as_bytes()).expect("BAR structures are whole words"))
    }

    /// Reads the field at this offset of the status page.
    pub fn status<T: FromBytes>(&self, offset: usize) -> Result<T> {
        self.read(bar::STATUS + offset as u32)
    }

    /// Fails if a hart has crashed, or the card reads as all ones.
    pub fn check_harts(&self) -> Result<()> {
        let crashed: u32 = self.read(bar::CRASHED)?;
        if crashed == 0 {
            return Ok(());
        }
        let device = self.device.name().to_owned();
        let hart = crashed.trailing_zeros();
        if crashed >> MAX_HARTS != 0 {
            return Err(self.fail(Error::gone(device, "its registers read as all ones")));
        }
        let crash =
            self.status(offset_of!(Status, crashes) + hart as usize * size_of::<Crash>())?;
        Err(self.fail(Error::Crashed { device, hart, cause: describe(&crash) }))
    }

    /// Fails if the card has been given up.
    pub fn alive(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub fn unusable(&self, problem: impl ToString) -> Error {
        Error::unusable(self.device.name(), problem)
    }

    /// Gives the card up, and returns the first reason for that.
    pub fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| (self.give_up)(&*self.device, error)).clone()
    }
}

fn describe(crash: &Crash) -> String {
    if crash.line == 0 {
        let Crash { cause, pc, value, .. } = crash;
        return format!("trap at pc {pc:#x} (mcause {cause:#x}, mtval {value:#x})");
    }
    let file = crash.file.split(|&byte| byte == 0).next().unwrap_or_default();
    format!("panic at {}:{}", file.escape_ascii(), crash.line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_is_described_by_its_location() {
        let mut crash = Crash { line: 0, cause: 2, pc: 0x1A4, value: 0, file: [0; 64] };
        assert_eq!(describe(&crash), "trap at pc 0x1a4 (mcause 0x2, mtval 0x0)");
        crash.line = 17;
        crash.file[..10].copy_from_slice(b"src/\nqp.rs");
        assert_eq!(describe(&crash), "panic at src/\\nqp.rs:17");
    }
}
