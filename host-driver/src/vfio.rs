//! Cards outside this process: a PCI function bound to `vfio-pci`, or a vfio-user server's.
//!
//! One process at a time owns a card, through [`open`]. Any other can watch it with a [`Monitor`].

mod address;
mod binding;
mod connection;
mod control;
mod interrupts;
mod listen;
mod monitor;
mod obstacles;
mod pci;
// For the simulator's server, and not part of the stable interface.
#[doc(hidden)]
pub mod protocol;
mod sysfs;
mod user;

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

pub use address::Address;
pub use binding::{PciCard, bind, list, unbind};
pub use listen::listen_privately;
pub use monitor::Monitor;

use crate::device::{HostMemory, Vectors, Wake};
use crate::{Device, Result};
use control::ControlSocket;

/// Takes the card at `address`, until the device is dropped or the process ends.
///
/// Fails at once if another process has it. Meanwhile a thread answers [`Monitor`]s of the same
/// user, over a control socket through which the card can be read and not written.
pub fn open(address: &Address) -> Result<Arc<dyn Device>> {
    let device: Arc<dyn Device> = match address {
        Address::Pci(_) => Arc::new(pci::PciDevice::open(address)?),
        Address::Socket(_) => Arc::new(user::UserDevice::open(address)?),
    };
    // Someone else can occupy the socket's place in /tmp, and that must not deny us the card.
    let control = ControlSocket::serve(address, device.clone())
        .inspect_err(|error| log::warn!("`ferronic info` cannot reach {address}: {error}"))
        .ok();
    Ok(Arc::new(Owned { _control: control, device }))
}

/// A device with its control socket, which goes first so that it is never the next owner's.
struct Owned {
    _control: Option<ControlSocket>,
    device: Arc<dyn Device>,
}

impl Device for Owned {
    fn name(&self) -> &str {
        self.device.name()
    }

    fn read(&self, offset: u32) -> Result<u32> {
        self.device.read(offset)
    }

    fn write(&self, offset: u32, value: u32) -> Result<()> {
        self.device.write(offset, value)
    }

    fn read_words(&self, offset: u32, words: &mut [u32]) -> Result<()> {
        self.device.read_words(offset, words)
    }

    fn write_words(&self, offset: u32, words: &[u32]) -> Result<()> {
        self.device.write_words(offset, words)
    }

    fn has_cheap_writes(&self) -> bool {
        self.device.has_cheap_writes()
    }

    fn iova_range(&self) -> Range<u64> {
        self.device.iova_range()
    }

    unsafe fn map(&self, iova: u64, memory: HostMemory<'_>) -> Result<()> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.device.map(iova, memory) }
    }

    fn unmap(&self, iova: u64, length: usize) -> Result<()> {
        self.device.unmap(iova, length)
    }

    fn now(&self) -> Duration {
        self.device.now()
    }

    fn wait(&self, deadline: Duration, wake: Wake) -> Result<Vectors> {
        self.device.wait(deadline, wake)
    }

    fn wake(&self) {
        self.device.wake();
    }

    fn interrupt_files(&self) -> Vec<BorrowedFd<'_>> {
        self.device.interrupt_files()
    }

    fn response_timeout(&self) -> Duration {
        self.device.response_timeout()
    }

    fn reset(&self) -> Result<()> {
        self.device.reset()
    }

    fn stop_dma(&self) -> Result<()> {
        self.device.stop_dma()
    }
}
