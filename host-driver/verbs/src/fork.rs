//! What a child of `fork` has: the same devices, which it opens again as a user of its own.
//!
//! A card's threads stay in the parent, and any lock may have been held at the `fork`. So the child touches none
//! of what it has inherited. It starts a new *generation*, in which objects of earlier ones are refused and each
//! [`PerProcess`] value is made anew. A process that has opened no card yet loses nothing by a `fork`.

use std::ops::Deref;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

static GENERATION: AtomicU32 = AtomicU32::new(0);
static HAS_CARD: AtomicBool = AtomicBool::new(false);

pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Says that this process is about to open a card.
pub fn watch() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(HAS_CARD.swap(false, Ordering::Relaxed).into(), Ordering::Relaxed);
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler only changes two atomics.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    HAS_CARD.store(true, Ordering::Relaxed);
}

/// A value that each generation makes at its first use, and never drops.
pub struct PerProcess<T, Make = fn() -> T> {
    latest: AtomicPtr<Version<T>>,
    make: Make,
}

struct Version<T> {
    generation: u32,
    value: T,
    /// Keeps a leak checker from reporting the ancestors' values.
    _earlier: *mut Self,
}

impl<T, Make> PerProcess<T, Make> {
    pub const fn new(make: Make) -> Self {
        Self { latest: AtomicPtr::new(ptr::null_mut()), make }
    }
}

impl<T: Send + Sync, Make: Fn() -> T> Deref for PerProcess<T, Make> {
    type Target = T;

    fn deref(&self) -> &T {
        loop {
            let (latest, generation) = (self.latest.load(Ordering::Acquire), generation());
            // SAFETY: a version that has been published is never freed.
            if let Some(version) = unsafe { latest.as_ref() }
                && version.generation == generation
            {
                return &version.value;
            }
            let fresh = Version { generation, value: (self.make)(), _earlier: latest };
            let fresh = Box::into_raw(Box::new(fresh));
            let published =
                self.latest.compare_exchange(latest, fresh, Ordering::Release, Ordering::Relaxed);
            if published.is_err() {
                // SAFETY: another thread was first, so nobody else has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
