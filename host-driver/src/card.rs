//! An open card: the root from which every other object is made.
//!
//! It joins the card's [control plane](crate::control), here or in the card's manager, to this
//! process's [data plane](crate::data_plane), and is the only way to either for the layers above.

mod info;
mod network;
mod notifier;
mod plane;
mod wait;

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::info::MadSlots;
pub use self::notifier::Notifier;
pub(crate) use self::plane::ControlPlane;
use crate::chores::Chores;
use crate::client::Client;
use crate::control::{AsyncEvent, Control, Firmware};
use crate::data_plane::{CqeReader, Doorbells, PushWindow};
use crate::device::Device;
use crate::dma::DmaSpace;
use crate::interrupts::Interrupts;
use crate::registers::Registers;
use crate::vfio::Handle;
use crate::{Error, Image, Result, lock};

/// A card that is running, and open in this process. Clones share it, and everything made from it keeps it
/// open.
#[derive(Clone)]
pub struct Card(Arc<Shared>);

struct Shared {
    control: ControlPlane,
    registers: Arc<Registers>,
    interrupts: Arc<Interrupts>,
    doorbells: Arc<Doorbells>,
    /// Every completion queue, for [`Card::sleep`] to arm.
    cqs: Mutex<Vec<Arc<CqeReader>>>,
    /// They keep the card open. Only a completion queue adds any, and it finishes them when it goes.
    chores: Chores,
}

impl Card {
    /// Opens a card that [`vfio::open`](crate::vfio::open) has found, beside any other processes
    /// that use it, or takes a card of a simulation in this process.
    ///
    /// For its first user, the card is reset. If it then runs another image than `firmware`, or none, that is loaded
    /// into its RAM, where it stays until the card boots again. If others use a card that runs another image, this
    /// fails. With `None`, the card runs what it has.
    pub fn open(device: Arc<dyn Device>, firmware: Option<&Image>) -> Result<Self> {
        Self::open_for(device, firmware.map(|image| Firmware { image, is_required: true }))
    }

    /// The same, but `fallback` is loaded only if the card is halted, or its flash holds nothing to boot.
    pub fn open_with_fallback(device: Arc<dyn Device>, fallback: &Image) -> Result<Self> {
        Self::open_for(device, Some(Firmware { image: fallback, is_required: false }))
    }

    fn open_for(device: Arc<dyn Device>, firmware: Option<Firmware>) -> Result<Self> {
        let handle = (&*device as &dyn Any).downcast_ref::<Handle>();
        let Some(address) = handle.and_then(Handle::unclaimed) else {
            return Self::own(device, firmware).map(|(card, _)| card);
        };
        let (client, push_window) = Client::join(address, firmware)?;
        let (registers, interrupts) = (client.registers().clone(), client.interrupts.clone());
        if let Some(firmware) = firmware {
            firmware.compare(&registers, client.info().build_id)?;
        }
        Self::assemble(ControlPlane::Shared(Box::new(client)), registers, interrupts, push_window)
    }

    /// Resets the card, and runs its control plane in this process.
    pub(crate) fn own(
        device: Arc<dyn Device>,
        firmware: Option<Firmware>,
    ) -> Result<(Self, Arc<Control>)> {
        device.claim()?;
        let registers = Arc::new(Registers::new(device));
        let interrupts = Arc::new(Interrupts::new(registers.clone()));
        let control = Arc::new(Control::start(registers.clone(), interrupts.clone(), firmware)?);
        let push_window = PushWindow::private().map_err(|cause| Error::os("map a page", cause))?;
        let plane = ControlPlane::Own(control.clone());
        Ok((Self::assemble(plane, registers, interrupts, push_window)?, control))
    }

    fn assemble(
        control: ControlPlane,
        registers: Arc<Registers>,
        interrupts: Arc<Interrupts>,
        push_window: PushWindow,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            control,
            doorbells: Arc::new(Doorbells::new(registers.clone(), push_window)),
            cqs: Mutex::default(),
            chores: Chores::new(!registers.device().is_in_process())?,
            registers,
            interrupts,
        })))
    }

    /// What messages call the card.
    pub fn name(&self) -> &str {
        self.device().name()
    }

    /// The device beneath.
    pub fn device(&self) -> &Arc<dyn Device> {
        self.registers().device()
    }

    /// The device's clock, in which every deadline is given. It is simulated time in process.
    pub fn now(&self) -> Duration {
        self.device().now()
    }

    /// Takes the oldest asynchronous event, without blocking. A new one ends every kind of wait.
    pub fn next_event(&self) -> Result<Option<AsyncEvent>> {
        self.control().next_event()
    }

    /// A random number for first PSNs and IDs, and not for secrets. They differ between cards and
    /// between openings, yet a repeated simulation gives the same ones.
    pub fn random(&self) -> u64 {
        self.control().random()
    }

    /// Whether both are handles of one opening of one card.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Refuses an object of another card, whose numbers would mean something else here.
    pub(crate) fn owns(&self, owner: &Self, what: &str) -> Result<()> {
        if self.is(owner) {
            return Ok(());
        }
        Err(Error::Invalid(format!("the {what} belongs to {}, not {}", owner.name(), self.name())))
    }

    pub(crate) fn control(&self) -> &ControlPlane {
        &self.0.control
    }

    pub(crate) fn registers(&self) -> &Registers {
        &self.0.registers
    }

    pub(crate) fn interrupts(&self) -> &Arc<Interrupts> {
        &self.0.interrupts
    }

    pub(crate) fn doorbells(&self) -> &Arc<Doorbells> {
        &self.0.doorbells
    }

    pub(crate) fn chores(&self) -> &Chores {
        &self.0.chores
    }

    pub(crate) fn dma(&self) -> Result<&Arc<DmaSpace>> {
        self.control().dma()
    }

    /// Makes a completion queue one of those that a sleep arms.
    pub(crate) fn add_cq(&self, cq: &Arc<CqeReader>) {
        lock(&self.0.cqs).push(cq.clone());
    }

    pub(crate) fn remove_cq(&self, cq: &Arc<CqeReader>) {
        lock(&self.0.cqs).retain(|other| !Arc::ptr_eq(other, cq));
    }
}

impl std::fmt::Debug for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Card").field(&self.name()).finish()
    }
}
