//! An open card: the root from which every other object is made.

mod address;
pub(crate) mod boot;
pub(crate) mod control;
mod events;
mod info;
mod network;
pub(crate) mod numbers;
mod sleep;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ferronic_bindings::host::limits::ECHO_BUFFER_SIZE;

pub use self::events::AsyncEvent;
pub use self::info::{CardInfo, Count, MadSlots, Resources};
use self::{control::Control, network::Network, numbers::Numbers};
use crate::device::{Device, Wake};
use crate::dma::{DmaMemory, DmaSpace};
use crate::verbs::CompletionRing;
use crate::{CongestionAlgorithm, Error, Image, Result, lock};

/// A card that is reset, running and ours. Clones share it, and everything made from it keeps it
/// open.
#[derive(Clone)]
pub struct Card(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub control: Control,
    pub numbers: Mutex<Numbers>,
    pub dma: Arc<DmaSpace>,
    /// Where the card keeps the data of a ping while it answers.
    echo: DmaMemory,
    /// Every completion ring, for [`Card::sleep`] to arm.
    pub rings: Mutex<Vec<Weak<CompletionRing>>>,
    info: Mutex<CardInfo>,
    pub network: Mutex<Network>,
    /// What the firmware offers, once somebody has needed to know.
    pub algorithms: Mutex<Option<Arc<[CongestionAlgorithm]>>>,
    /// Held while the address changes, since firmware probes for one at a time.
    setting_address: Mutex<()>,
    /// The count of interrupts when [`Card::wait`] last returned.
    interrupts_seen: AtomicU64,
}

impl Card {
    /// Resets the card and waits for its firmware. If it is halted, or its flash holds nothing to
    /// boot, `firmware` is loaded into its RAM first.
    pub fn open(device: Arc<dyn Device>, firmware: Option<&Image>) -> Result<Self> {
        let control = Control::new(device);
        let info = boot::start(&control, firmware.map(Image::code))?;
        let seed = boot::seed(&control)?;
        let dma = DmaSpace::new(control.device().clone());
        Ok(Self(Arc::new(Shared {
            numbers: Mutex::new(Numbers::new(seed)),
            echo: dma.allocate(ECHO_BUFFER_SIZE as usize)?,
            dma,
            rings: Mutex::default(),
            info: Mutex::new(info),
            network: Mutex::default(),
            algorithms: Mutex::default(),
            setting_address: Mutex::default(),
            interrupts_seen: AtomicU64::new(0),
            control,
        })))
    }

    /// What messages call the card.
    pub fn name(&self) -> &str {
        self.device().name()
    }

    /// The device beneath.
    pub fn device(&self) -> &Arc<dyn Device> {
        self.control().device()
    }

    /// The device's clock, in which every deadline is given. It is simulated time in process.
    pub fn now(&self) -> Duration {
        self.device().now()
    }

    /// The pause of a polling loop: returns when there may be something new to poll, and at
    /// `deadline` at the latest. It fails if the firmware has crashed or the card is gone.
    ///
    /// In process it steps the simulation, and returns for news on *any* card. So one thread can
    /// poll several hosts, and wait on one.
    pub fn wait(&self, deadline: Duration) -> Result<()> {
        self.wait_for(deadline, Wake::Progress)
    }

    /// Like [`wait`](Self::wait), but leaves the CPU alone: it arms every completion queue of this
    /// card, and sleeps until an interrupt. While any of them holds a completion, it returns at once.
    pub fn sleep(&self, deadline: Duration) -> Result<()> {
        if self.arm_if_idle()? { self.wait_for_interrupt(deadline) } else { self.control().check() }
    }

    /// Arms every completion queue, unless one of them holds a completion.
    fn arm_if_idle(&self) -> Result<bool> {
        let rings: Vec<_> = lock(&self.0.rings).iter().filter_map(Weak::upgrade).collect();
        if rings.iter().any(|ring| ring.has_entries()) {
            return Ok(false);
        }
        rings.iter().try_for_each(|ring| ring.keep_armed()).map(|()| true)
    }

    /// Sleeps until an interrupt, or until `deadline` at the latest. Only completion queues that
    /// the caller has armed raise one. It may return early.
    pub fn wait_for_interrupt(&self, deadline: Duration) -> Result<()> {
        self.wait_for(deadline, Wake::Interrupt)
    }

    /// Calls `ready`, with [`wait`](Self::wait) in between, until it gives a value. After `timeout`
    /// it fails with an error that names `what` it waited for.
    pub fn wait_until<T>(
        &self,
        what: &str,
        timeout: Duration,
        mut ready: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = self.now().saturating_add(timeout);
        loop {
            let expired = self.now() >= deadline;
            match ready()? {
                Some(value) => return Ok(value),
                None if expired => return Err(Error::timeout(what, timeout)),
                None => self.wait(deadline)?,
            }
        }
    }

    /// A random number for IDs, and not for secrets. A repeated simulation gives the same ones.
    #[doc(hidden)]
    pub fn random(&self) -> u64 {
        lock(&self.0.numbers).random.u64(..)
    }

    fn wait_for(&self, deadline: Duration, wake: Wake) -> Result<()> {
        let seen = &self.0.interrupts_seen;
        let waited = self.control().wait(deadline, wake, seen.load(Ordering::Relaxed));
        seen.store(self.control().interrupts(), Ordering::Relaxed);
        waited
    }

    /// Refuses an object of another card, whose numbers would mean something else here.
    pub(crate) fn owns(&self, owner: &Self, what: &str) -> Result<()> {
        if Arc::ptr_eq(&self.0, &owner.0) {
            return Ok(());
        }
        Err(Error::Invalid(format!("the {what} belongs to {}, not {}", owner.name(), self.name())))
    }

    pub(crate) fn control(&self) -> &Control {
        &self.0.control
    }
}

impl Drop for Shared {
    /// Takes the card off the network before its last buffer goes. One that has failed is left as
    /// it is, for inspection.
    fn drop(&mut self) {
        if let Err(error) = self.control.alive().and_then(|()| boot::reset(&self.control)) {
            log::debug!("closing the card: {error}");
        }
    }
}

impl std::fmt::Debug for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Card").field(&self.name()).finish()
    }
}
