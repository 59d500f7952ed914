//! Lending a card to another process, which can then reach its BAR and map its own memory for it.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::interrupts::Interrupts;
use super::pci::{PciDevice, Regions};
use super::user::UserDevice;
use crate::{Device, Error, Result};

/// What a borrower needs to know. Descriptors travel with it.
#[derive(Serialize, Deserialize)]
pub(crate) enum Loan {
    /// With the descriptors of the VFIO device and of its container.
    Pci { regions: Regions, iova_range: Range<u64> },
    /// With a connection to the simulator that may change the card. It is a socket pair, so only the
    /// owner can tell whether the simulator runs as its user, who is the borrower's too.
    Socket { is_own_server: bool },
}

impl Loan {
    /// The borrowed card. Its owner raises `interrupts`.
    pub fn into_device(
        self,
        name: String,
        mut fds: Vec<OwnedFd>,
        interrupts: Interrupts,
    ) -> Result<Arc<dyn Device>> {
        Ok(match (self, fds.pop(), fds.pop()) {
            (Self::Pci { regions, iova_range }, Some(container), Some(device)) => {
                let files = (device.into(), container);
                Arc::new(PciDevice::assemble(name, files, regions, iova_range, interrupts)?)
            }
            (Self::Socket { is_own_server }, Some(socket), None) => {
                Arc::new(UserDevice::borrowed(name, socket.into(), is_own_server, interrupts)?)
            }
            _ => return Err(Error::unusable(name, "too many files are open; raise `ulimit -n`")),
        })
    }
}
