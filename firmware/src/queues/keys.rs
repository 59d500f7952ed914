//! The keys of regions and windows that all harts share, and the filling and emptying of their MR caches.
//!
//! Hardware allows only what a hart's cache holds. Every other access comes here as a miss, so this is
//! where an lkey or an rkey is judged. The table records which harts have cached a region, and which
//! have given it to work that may use it later. Invalidation therefore knows when it needs no barrier,
//! which is the usual case.

mod region;
mod table;
pub mod window;

use ferronic_bindings::card::map::TX_DESCRIPTORS;
use ferronic_bindings::card::words::{LookupStatus, Rights};
use ferronic_bindings::host::command::{Access, Refusal, RegisterMr};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::FastRegistration;
use ferronic_bindings::ids::{Key, Qpn};

pub use self::region::is_reachable;
use self::region::{Region, TYPE_2, WINDOW};
use self::table::{Entry, Users};
use super::barrier::{self, Barrier};
use crate::hal::shared::Lock;
use crate::hal::{CachedRegion, Dma, Found, Hardware, Lookup, MrCache, Transmitter};

/// What a key's entry must know of the QP that uses it.
#[derive(Clone, Copy)]
pub struct Owner {
    pub pd: u32,
    pub qpn: Qpn,
}

/// Waits for the lookup of a single range. The hart may use its memory until it next takes an event.
///
/// Without `GENERAL`, an error only means that the MR cache alone does not allow it.
#[inline(always)]
pub fn require<const GENERAL: bool>(hw: impl Hardware, qp: Owner) -> Result<(), Fault> {
    match Lookup(hw).result().is_plain() {
        true => Ok(()),
        false if GENERAL => resolve_misses_of(hw, qp).map(drop),
        false => Err(Fault::LocalKeyInvalid),
    }
}

/// Takes the lookup of a WQE past each miss that the table allows, and returns how it ends.
#[inline(always)]
pub fn resolve_misses(hw: impl Hardware, pd: u32) -> Result<Found, Fault> {
    // Only windows look at the QPN, and no lkey is a window's.
    resolve_misses_of(hw, Owner { pd, qpn: Qpn::new(0) })
}

#[cold]
#[inline(never)]
fn resolve_misses_of(hw: impl Hardware, qp: Owner) -> Result<Found, Fault> {
    while Lookup(hw).result().is(LookupStatus::Miss) {
        let ((range, needs), (cached, held)) = (Lookup(hw).missed(), Users::bits(hw));
        let (region, is_window) = hw.locked(Lock::KEYS, || {
            let Some(entry) = Entry::in_slot_of(hw, range.key) else {
                return Err(Region::unknown(needs));
            };
            let region = entry.load();
            region.check(&range, qp.pd, needs)?;
            if region.access.contains(TYPE_2) && entry.qpn() != qp.qpn {
                return Err(Fault::RemoteKeyOtherQp);
            }
            let users = entry
                .add_users(Users(cached | if needs.contains(Rights::HELD) { held } else { 0 }));
            let Region { key, pd, address, length, iova, .. } = region;
            let rights = region.rights() | Rights::HELD.when(users.0 & held != 0);
            Ok((
                CachedRegion { key, pd, rights, address, length, iova },
                region.access.contains(WINDOW),
            ))
        })?;
        MrCache(hw).fill(&region);
        Lookup(hw).resume();
        if is_window {
            // The cache would let any QP of the PD use a window, and as an lkey too. So it holds one for
            // a single lookup, which has no other range.
            let found = Lookup(hw).result();
            MrCache(hw).forget(range.key);
            return Ok(found);
        }
    }
    Ok(Lookup(hw).result())
}

fn region_of(arguments: &RegisterMr) -> Result<Region, Refusal> {
    let &RegisterMr { iova, address, length, key, pd, access } = arguments;
    let region = Region::new(key, pd.into(), access, [address, length, iova])?;
    Ok(Region { is_valid: !access.contains(Access::FAST), ..region })
}

pub fn register(hw: impl Hardware, arguments: &RegisterMr) -> Result<(), Refusal> {
    insert(hw, &region_of(arguments)?)
}

fn insert(hw: impl Hardware, region: &Region) -> Result<(), Refusal> {
    if region.key.get() == 0 {
        return Err(Refusal::NumberOutOfRange);
    }
    if Entry::in_slot_of(hw, region.key).is_some() {
        return Err(Refusal::NumberTaken);
    }
    hw.locked(Lock::KEYS, || Entry::insert(hw, region));
    Ok(())
}

/// Replaces a region. Returns the PD that it had, and the barrier after which no hart uses it as it was.
pub fn reregister(hw: impl Hardware, arguments: &RegisterMr) -> Result<(u32, Barrier), Refusal> {
    let region = region_of(arguments)?;
    if region.key.get() == 0 {
        return Err(Refusal::NumberOutOfRange);
    }
    withdraw(hw, region.key, |entry| {
        let access = entry.attributes().access();
        if access.contains(WINDOW) {
            Err(Refusal::NoSuchMr)
        } else if (access | region.access).contains(Access::FAST) {
            Err(Refusal::BadAttribute)
        } else {
            entry.store(&region);
            Ok(())
        }
    })
}

/// Removes a region or a window. Returns its PD, and the barrier after which no hart uses it.
pub fn deregister(hw: impl Hardware, key: Key) -> Result<(u32, Barrier), Refusal> {
    withdraw(hw, key, |entry| {
        if entry.attributes().access().contains(WINDOW) {
            window::unbind(hw, entry);
        }
        entry.remove(hw);
        Ok(())
    })
}

/// Has `change` end what an entry is now, unless windows are bound to it.
#[inline(always)]
fn withdraw(
    hw: impl Hardware,
    key: Key,
    change: impl FnOnce(Entry) -> Result<(), Refusal>,
) -> Result<(u32, Barrier), Refusal> {
    let (pd, users) = hw.locked(Lock::KEYS, || {
        let entry = Entry::with_index_of(hw, key).ok_or(Refusal::NoSuchMr)?;
        let (attributes, users) = (entry.attributes(), entry.users());
        if !attributes.access().contains(WINDOW) && entry.windows() != 0 {
            return Err(Refusal::StillInUse);
        }
        change(entry).map(|()| (attributes.pd(), users))
    })?;
    Ok((pd, barrier::start(hw, users.holders())))
}

/// The region must be free, and in the QP's PD, as in `rxe_reg_fast_mr`.
#[inline(never)]
pub fn fast_register(hw: impl Hardware, pd: u32, new: &FastRegistration) -> Result<(), Fault> {
    let range = [new.address, new.length, new.iova];
    let region = Region::new(new.key, pd, new.access | Access::FAST, range)
        .map_err(|_| Fault::BadRegistration)?;
    hw.locked(Lock::KEYS, || {
        let entry = Entry::with_index_of(hw, new.key).ok_or(Fault::BadRegistration)?;
        let attributes = entry.attributes();
        if attributes.is_valid()
            || !attributes.access().contains(Access::FAST)
            || attributes.pd() != pd
        {
            return Err(Fault::BadRegistration);
        }
        entry.store(&region);
        Ok(())
    })?;
    // Another hart may have invalidated it, with a barrier that has not come here yet.
    MrCache(hw).forget(new.key);
    Ok(())
}

/// Whether any of this hart's work has held the region since its registration.
pub fn has_held(hw: impl Hardware, key: Key) -> bool {
    Entry::in_slot_of(hw, key).is_some_and(|entry| entry.users().0 & Users::bits(hw).1 != 0)
}

/// Who asks for an invalidation.
#[derive(Clone, Copy)]
pub enum Invalidator {
    Host,
    /// The peer of this QP, which may not touch the windows of others.
    PeerOf(Qpn),
}

/// Invalidates a fast-registered key, or a window of type 2. Writes under it are then ahead of any later CQE.
/// If another hart or the transmitter may still use it, that ends at the barrier returned.
#[inline(never)]
pub fn invalidate(
    hw: impl Hardware,
    pd: u32,
    key: Key,
    by: Invalidator,
) -> Result<Option<Barrier>, Fault> {
    let users = hw.locked(Lock::KEYS, || {
        let entry = Entry::in_slot_of(hw, key).filter(|entry| entry.key() == key)?;
        let attributes = entry.attributes();
        if attributes.pd() != pd {
            None
        } else if attributes.access().contains(Access::FAST) {
            entry.invalidate(attributes);
            Some(entry.users())
        } else {
            let is_stranger = matches!(by, Invalidator::PeerOf(qpn) if qpn != entry.qpn());
            let is_bound = attributes.access().contains(TYPE_2) && attributes.is_valid();
            (is_bound && !is_stranger).then(|| window::unbind(hw, entry))
        }
    });
    Ok(end_use(hw, key, users.ok_or(Fault::BadInvalidation)?))
}

/// Ends this hart's use of a key that the table no longer has, and starts a barrier if that is not enough.
#[inline(always)]
fn end_use(hw: impl Hardware, key: Key, users: Users) -> Option<Barrier> {
    let (cached, held) = Users::bits(hw);
    if users.0 & cached != 0 {
        MrCache(hw).forget(key);
        Dma(hw).stop_placing();
    }
    let harmless = if Transmitter(hw).room() == TX_DESCRIPTORS { cached | held } else { cached };
    (users.0 & !harmless != 0).then(|| barrier::start(hw, users.holders()))
}
