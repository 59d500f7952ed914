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
    // Declared first, so that the key is gone before the memory is.
    registration: Registration,
    key: AtomicU32,
    bindings: Mutex<Bindings>,
}

#[derive(Default)]
struct Bindings {
    /// Each region's key, and the region unless an unchecked slice named it.
    regions: Vec<(Key, Option<MemoryRegion>)>,
    in_flight: usize,
    /// Whether requests have overlapped since none was in flight. Then the order in which they are
    /// polled need not be the one in which they ran.
    overlapped: bool,
}

/// A fast registration or a bind, between its posting and its end.
pub(super) struct Binding {
    movable: Arc<MovableKey>,
    /// The key of the region that it moves to, if any.
    region: Option<Key>,
}

impl MovableKey {
    pub fn new(registration: Registration) -> Arc<Self> {
        let key = AtomicU32::new(registration.key.get());
        Arc::new(Self { registration, key, bindings: Mutex::default() })
    }

    pub fn card(&self) -> &Card {
        self.registration.card()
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
        let mut bindings = lock(&self.bindings);
        bindings.overlapped = bindings.in_flight > 0;
        bindings.in_flight += 1;
        if let Some(Slice { key, region, .. }) = range {
            match bindings.regions.iter_mut().find(|(held, _)| *held == key) {
                Some((_, held @ None)) => *held = region.cloned(),
                Some(_) => {}
                None => bindings.regions.push((key, region.cloned())),
            }
        }
        Binding { movable: self.clone(), region: range.map(|range| range.key) }
    }

    pub fn may_lie_over(&self, region: Key) -> bool {
        lock(&self.bindings).regions.iter().any(|(held, _)| *held == region)
    }

    /// Frees the key at once, whatever is posted, and lets go of its regions.
    pub fn free(&self) {
        // Nothing is ever bound to such a key, so the card does not refuse.
        self.registration.try_free();
        let regions = std::mem::take(&mut lock(&self.bindings).regions);
        drop(regions);
    }
}

impl Binding {
    /// Ends it without blocking. After a success, the key has left the regions of earlier ones.
    pub fn release(self, has_succeeded: bool, chores: &Chores) {
        let mut bindings = lock(&self.movable.bindings);
        bindings.in_flight -= 1;
        if has_succeeded && !bindings.overlapped {
            let left = bindings.regions.extract_if(.., |(held, _)| Some(*held) != self.region);
            left.filter_map(|(_, region)| region).for_each(|region| region.release(chores));
        }
        drop(bindings);
        chores.release(self.movable);
    }
}
