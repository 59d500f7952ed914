//! Keys that work requests lay over regions: those of fast regions and of windows.
//!
//! The card moves such a key in queue order, and the driver learns of that only from completions. So it
//! holds every region over which the key may be lying.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use ferronic_bindings::ids::Key;

use super::registration::Registration;
use super::{MemoryRegion, Slice};
use crate::chores::Chores;
use crate::{Card, lock};

pub(super) struct MovableKey {
    key: AtomicU32,
    pub placement: Arc<Placement>,
}

/// A movable key in the card, and the regions under it. It outlives its [`MovableKey`] until the card has let go,
/// so that a region which is being dropped still finds it.
pub(super) struct Placement {
    registration: Registration,
    bindings: Mutex<Bindings>,
}

#[derive(Default)]
struct Bindings {
    regions: Vec<Held>,
    /// How many requests have ended.
    ended: u64,
}

/// A region over which the key may be lying.
struct Held {
    key: Key,
    /// `None` if only an unchecked slice has named it.
    region: Option<MemoryRegion>,
    /// Requests that move the key here, and have not ended.
    in_flight: usize,
    /// What `Bindings::ended` became when the last of those ended.
    ended: u64,
}

/// A fast registration or a bind, between its posting and its end.
pub(super) struct Binding {
    movable: Arc<MovableKey>,
    /// The key of the region that it moves to, if any.
    region: Option<Key>,
    /// How many requests had ended when it was posted. Only those surely ran before it, since others may be on
    /// other queue pairs.
    follows: u64,
}

impl MovableKey {
    pub fn new(registration: Registration) -> Arc<Self> {
        let key = AtomicU32::new(registration.key.get());
        Arc::new(Self {
            key,
            placement: Arc::new(Placement { registration, bindings: Mutex::default() }),
        })
    }

    pub fn card(&self) -> &Card {
        self.placement.registration.card()
    }

    pub fn key(&self) -> Key {
        Key::new(self.key.load(Ordering::Relaxed))
    }

    pub fn set_tag(&self, tag: u8) -> Key {
        let key = self.key().get() & !0xFF | u32::from(tag);
        self.key.store(key, Ordering::Relaxed);
        Key::new(key)
    }

    pub fn rotate(&self) -> Key {
        self.set_tag((self.key().get() as u8).wrapping_add(1))
    }

    /// Notes a request that moves the key to `range`, or off any region.
    pub fn bind(self: &Arc<Self>, range: Option<Slice>) -> Binding {
        let mut bindings = lock(&self.placement.bindings);
        if let Some(Slice { key, region, .. }) = range {
            match bindings.regions.iter_mut().find(|held| held.key == key) {
                Some(held) => {
                    held.in_flight += 1;
                    held.region = held.region.take().or_else(|| region.cloned());
                }
                None => bindings.regions.push(Held {
                    key,
                    region: region.cloned(),
                    in_flight: 1,
                    ended: 0,
                }),
            }
        }
        Binding {
            movable: self.clone(),
            region: range.map(|range| range.key),
            follows: bindings.ended,
        }
    }
}

impl Drop for MovableKey {
    fn drop(&mut self) {
        self.placement.free();
    }
}

impl Placement {
    pub fn may_lie_over(&self, region: Key) -> bool {
        lock(&self.bindings).regions.iter().any(|held| held.key == region)
    }

    /// Frees the key at once, whatever is posted, and then lets go of its regions.
    pub fn free(&self) {
        // Nothing is ever bound to such a key, so the card does not refuse.
        self.registration.try_free();
        let regions = std::mem::take(&mut lock(&self.bindings).regions);
        drop(regions);
    }
}

impl Binding {
    /// Ends it without blocking. After a success, the key has left the regions of the requests that it follows.
    pub fn release(self, has_succeeded: bool, chores: &Chores) {
        let mut bindings = lock(&self.movable.placement.bindings);
        bindings.ended += 1;
        let Bindings { regions, ended } = &mut *bindings;
        if let Some(held) = regions.iter_mut().find(|held| Some(held.key) == self.region) {
            (held.in_flight, held.ended) = (held.in_flight.saturating_sub(1), *ended);
        }
        if has_succeeded {
            let left =
                regions.extract_if(.., |held| held.in_flight == 0 && held.ended <= self.follows);
            left.filter_map(|held| held.region).for_each(|region| region.release(chores));
        }
        drop(bindings);
        chores.release(self.movable);
    }
}
