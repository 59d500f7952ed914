//! The table of memory regions that all harts share, and the filling and emptying of their MR caches.
//!
//! Hardware allows only what a hart's cache holds. Every other access comes here as a miss, so this is
//! where an lkey or an rkey is judged. The table records which harts have cached a region, and which
//! have given it to work that may use it later. Invalidation therefore knows when it needs no barrier,
//! which is the usual case.

mod region;

use ferronic_bindings::card::map::TX_DESCRIPTORS;
use ferronic_bindings::card::words::{LookupStatus, Rights};
use ferronic_bindings::host::command::{Access, Refusal, RegisterMr};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::{MAX_HARTS, MAX_MRS};
use ferronic_bindings::host::work::FastRegistration;
use ferronic_bindings::ids::Key;

use self::region::Region;
pub use self::region::is_reachable;
use super::barrier::{self, Barrier};
use crate::hal::shared::{Lock, RegionEntry};
use crate::hal::{CachedRegion, Dma, Found, Hardware, Lookup, MrCache, Transmitter};

// An entry's `attributes` hold its PD above this bit, and its `Access` below.
const VALID: u32 = 1 << 15;
const PD_SHIFT: u32 = 16;

fn load(entry: &RegionEntry) -> Region {
    let attributes = entry.attributes.get();
    Region {
        key: Key::new(entry.key.get()),
        pd: attributes >> PD_SHIFT,
        access: Access((attributes & (VALID - 1)) as u16),
        is_valid: attributes & VALID != 0,
        address: entry.address.get(),
        length: entry.length.get(),
        iova: entry.iova.get(),
    }
}

fn store(entry: &RegionEntry, region: &Region) {
    let valid = if region.is_valid { VALID } else { 0 };
    entry.key.set(region.key.get());
    entry.attributes.set(region.pd << PD_SHIFT | valid | u32::from(region.access.0));
    entry.address.set(region.address);
    entry.length.set(region.length);
    entry.iova.set(region.iova);
    entry.users.set(0);
}

fn slot_of(hw: impl Hardware, key: Key) -> &'static RegionEntry {
    &hw.shared().regions[(key.slot() % MAX_MRS) as usize]
}

/// The region in a key's slot, which may have another key.
fn entry_of(hw: impl Hardware, key: Key) -> Option<&'static RegionEntry> {
    hw.shared().private.regions.contains(key.slot()).then(|| slot_of(hw, key))
}

/// This hart's two bits in an entry's `users`: it has cached the region, and its work has held it.
fn user_bits(hw: impl Hardware) -> (u32, u32) {
    let cached = 1 << hw.hart();
    (cached, cached << MAX_HARTS)
}

/// Waits for the lookup of a single range. The hart may use its memory until it next takes an event.
///
/// Without `GENERAL`, an error only means that the MR cache alone does not allow it.
#[inline(always)]
pub fn require<const GENERAL: bool>(hw: impl Hardware, pd: u32) -> Result<(), Fault> {
    match Lookup(hw).result().is_plain() {
        true => Ok(()),
        false if GENERAL => resolve_misses(hw, pd).map(drop),
        false => Err(Fault::LocalKeyInvalid),
    }
}

/// Takes a lookup past each miss that the table allows, and returns how it ends.
#[cold]
#[inline(never)]
pub fn resolve_misses(hw: impl Hardware, pd: u32) -> Result<Found, Fault> {
    while Lookup(hw).result().is(LookupStatus::Miss) {
        let ((range, needs), (cached, held)) = (Lookup(hw).missed(), user_bits(hw));
        let region = hw.locked(Lock::KEYS, || {
            let entry = slot_of(hw, range.key);
            let region = load(entry);
            let exists = hw.shared().private.regions.contains(range.key.slot());
            Region::check(exists.then_some(&region), &range, pd, needs)?;
            let users =
                entry.users.get() | cached | if needs.contains(Rights::HELD) { held } else { 0 };
            entry.users.set(users);
            let Region { key, pd, address, length, iova, .. } = region;
            let rights = region.rights() | Rights::HELD.when(users & held != 0);
            Ok(CachedRegion { key, pd, rights, address, length, iova })
        })?;
        MrCache(hw).fill(&region);
        Lookup(hw).resume();
    }
    Ok(Lookup(hw).result())
}

pub fn register(hw: impl Hardware, arguments: &RegisterMr) -> Result<(), Refusal> {
    let &RegisterMr { iova, address, length, key, pd, access } = arguments;
    let mut region = Region::new(key, pd.into(), access, [address, length, iova])?;
    region.is_valid = !access.contains(Access::FAST);
    if key.get() == 0 {
        return Err(Refusal::NumberOutOfRange);
    }
    if entry_of(hw, key).is_some() {
        return Err(Refusal::NumberTaken);
    }
    hw.locked(Lock::KEYS, || {
        store(slot_of(hw, key), &region);
        hw.shared().private.regions.set(key.slot(), true);
    });
    Ok(())
}

/// Removes a region. Returns its PD, and the barrier after which no hart uses it.
pub fn deregister(hw: impl Hardware, key: Key) -> Result<(u32, Barrier), Refusal> {
    let (pd, users) = hw.locked(Lock::KEYS, || {
        let entry = entry_of(hw, key).ok_or(Refusal::NoSuchMr)?;
        if Key::new(entry.key.get()).index() != key.index() {
            return Err(Refusal::NoSuchMr);
        }
        hw.shared().private.regions.set(key.slot(), false);
        Ok((entry.attributes.get() >> PD_SHIFT, entry.users.get()))
    })?;
    Ok((pd, barrier::start(hw, users >> MAX_HARTS)))
}

/// The region must be free, and in the QP's PD, as in `rxe_reg_fast_mr`.
#[inline(never)]
pub fn fast_register(hw: impl Hardware, pd: u32, new: &FastRegistration) -> Result<(), Fault> {
    let range = [new.address, new.length, new.iova];
    let region = Region::new(new.key, pd, new.access | Access::FAST, range)
        .map_err(|_| Fault::BadRegistration)?;
    hw.locked(Lock::KEYS, || {
        let entry = entry_of(hw, new.key).ok_or(Fault::BadRegistration)?;
        let attributes = entry.attributes.get();
        let fast = u32::from(Access::FAST.0);
        if attributes & (VALID | fast) != fast
            || attributes >> PD_SHIFT != pd
            || Key::new(entry.key.get()).index() != new.key.index()
        {
            return Err(Fault::BadRegistration);
        }
        store(entry, &region);
        Ok(())
    })?;
    // Another hart may have invalidated it, with a barrier that has not come here yet.
    MrCache(hw).forget(new.key);
    Ok(())
}

/// Whether any of this hart's work has held the region since its registration.
pub fn has_held(hw: impl Hardware, key: Key) -> bool {
    entry_of(hw, key).is_some_and(|entry| entry.users.get() & user_bits(hw).1 != 0)
}

/// Invalidates a fast-registered key. Writes under it are then ahead of any later CQE. If another hart
/// or the transmitter may still use it, that ends at the barrier returned.
#[inline(never)]
pub fn invalidate(hw: impl Hardware, pd: u32, key: Key) -> Result<Option<Barrier>, Fault> {
    let users = hw.locked(Lock::KEYS, || {
        let entry = entry_of(hw, key).ok_or(Fault::BadInvalidation)?;
        let attributes = entry.attributes.get();
        let is_fast = attributes & u32::from(Access::FAST.0) != 0;
        if entry.key.get() != key.get() || !is_fast || attributes >> PD_SHIFT != pd {
            return Err(Fault::BadInvalidation);
        }
        entry.attributes.set(attributes & !VALID);
        Ok(entry.users.get())
    })?;
    let (cached, held) = user_bits(hw);
    if users & cached != 0 {
        MrCache(hw).forget(key);
        Dma(hw).stop_placing();
    }
    let harmless = if Transmitter(hw).room() == TX_DESCRIPTORS { cached | held } else { cached };
    Ok((users & !harmless != 0).then(|| barrier::start(hw, users >> MAX_HARTS)))
}
