//! Memory regions: the shared table, each hart's cache of it, and the check of every access.
//!
//! The table records which harts have cached a region, and which have given it to work that may
//! read it later. Invalidation therefore knows when it needs no barrier, which is the usual case.

use ferronic_bindings::host::command::{Access, Refusal, RegisterMr};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::{IOVA_BITS, MAX_HARTS, MAX_MRS};
use ferronic_bindings::host::work::{FastRegistration, Sge};
use ferronic_bindings::ids::Key;

use crate::barrier::Ticket;
use crate::hardware::{Datapath, Hardware, join, loaded};
use crate::hart::Hart;
use crate::shared::{Lock, Word};

// A word of rights holds a PD's number above `Access` and these flags. The masks then fit an
// instruction.
const PD_SHIFT: u32 = 11;
const PD_MASK: u32 = !0 << PD_SHIFT;
const VALID: u32 = 0x400;
/// In a cached region: the table knows that this hart's work holds it.
const HELD: u32 = 0x200;
const FAST: u32 = Access::FAST.0 as u32;

/// A protection domain, in the form in which rights are compared.
#[derive(Clone, Copy, Debug)]
pub struct Domain(u32);

impl Domain {
    pub const fn new(pd: u32) -> Self {
        Self(pd << PD_SHIFT | VALID)
    }

    pub const fn pd(self) -> u32 {
        self.0 >> PD_SHIFT
    }

    const fn owns(self, rights: u32) -> bool {
        (self.0 ^ rights) & PD_MASK == 0
    }
}

/// What a region is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Purpose(u32);

impl Purpose {
    pub const SEND: Self = Self(HELD);
    pub const RECEIVE: Self = Self(Access::LOCAL_WRITE.0 as u32);
    /// The destination of a READ or an atomic.
    pub const RESULT: Self = Self(Access::LOCAL_WRITE.0 as u32 | HELD);
    pub const PEER_WRITE: Self = Self(Access::REMOTE_WRITE.0 as u32);
    pub const PEER_READ: Self = Self(Access::REMOTE_READ.0 as u32 | HELD);
    pub const PEER_ATOMIC: Self = Self(Access::REMOTE_ATOMIC.0 as u32);

    const fn is_peers(self) -> bool {
        self.0 & (Access::REMOTE_WRITE.0 | Access::REMOTE_READ.0 | Access::REMOTE_ATOMIC.0) as u32
            != 0
    }
}

#[derive(Clone, Copy, Debug)]
struct Region {
    key: Key,
    rights: u32,
    address: u64,
    length: u64,
    iova: u64,
}

impl Region {
    const NONE: Self = Self { key: Key::new(0), rights: 0, address: 0, length: 0, iova: 0 };

    /// Checks that the range can exist and that the rights make sense.
    fn new(
        key: Key,
        domain: Domain,
        access: Access,
        [address, length, iova]: [u64; 3],
    ) -> Result<Self, Refusal> {
        let changes = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let known = changes | Access::LOCAL_WRITE | Access::REMOTE_READ | Access::FAST;
        if !known.contains(access) {
            Err(Refusal::BadAttribute)
        } else if access.intersects(changes) && !access.contains(Access::LOCAL_WRITE) {
            Err(Refusal::BadAccess)
        } else if !is_reachable(iova, length)
            || address.checked_add(length.saturating_sub(1)).is_none()
        {
            Err(Refusal::BadAddress)
        } else {
            Ok(Self { key, rights: domain.0 | u32::from(access.0), address, length, iova })
        }
    }

    /// A window of the region that holds this range, if the region does.
    fn window(&self, address: u64, length: u32) -> Option<Window> {
        let offset = address.wrapping_sub(self.address);
        let end = offset.checked_add(length.into()).filter(|&end| end <= self.length)?;
        let start = if end <= u32::MAX.into() { 0 } else { offset };
        Some(Window {
            key: self.key,
            rights: self.rights,
            address: self.address.wrapping_add(start),
            iova: self.iova + start,
            length: u32::try_from(self.length - start).unwrap_or(u32::MAX),
        })
    }

    fn allows(&self, key: Key, domain: Domain, purpose: Purpose) -> Result<(), Fault> {
        let (local, remote) = if self.key != key || self.rights & VALID == 0 {
            (Fault::LocalKeyInvalid, Fault::RemoteKeyInvalid)
        } else if !domain.owns(self.rights) {
            (Fault::LocalKeyForeign, Fault::RemoteKeyForeign)
        } else if purpose.0 & !HELD & !self.rights != 0 {
            (Fault::LocalKeyForbids, Fault::RemoteKeyForbids)
        } else {
            return Ok(());
        };
        Err(if purpose.is_peers() { remote } else { local })
    }
}

/// Less than 4 GiB of a region, so that checking an access takes little 64-bit arithmetic.
#[derive(Clone, Copy, Debug, Default)]
struct Window {
    key: Key,
    rights: u32,
    address: u64,
    iova: u64,
    length: u32,
}

impl Window {
    #[inline(always)]
    fn translate(&self, address: u64, length: u32) -> Option<u64> {
        let offset = u32::try_from(address.wrapping_sub(self.address)).ok()?;
        (length <= self.length.checked_sub(offset)?).then(|| self.iova + u64::from(offset))
    }
}

/// The places in a region where an access of one length is allowed, as far as the high words of its
/// address and its IOVA stay the same.
#[derive(Clone, Copy)]
pub struct Corridor {
    key: Key,
    length: u32,
    address: [u32; 2],
    last_offset: u32,
    iova_low: u32,
    pub iova_high: u32,
}

impl Corridor {
    /// The low word of the IOVA, if the access lies in it.
    #[inline(always)]
    pub fn translate(&self, sge: &Sge) -> Option<u32> {
        let (offset, high) =
            ((sge.address as u32).wrapping_sub(self.address[0]), (sge.address >> 32) as u32);
        let alike = sge.key == self.key && sge.length == self.length && high == self.address[1];
        (alike && offset <= self.last_offset).then(|| self.iova_low + offset)
    }
}

/// Whether a range lies inside the card's address space.
pub fn is_reachable(iova: u64, length: u64) -> bool {
    iova.checked_add(length).is_some_and(|end| end <= 1 << IOVA_BITS)
}

/// A region in shared RAM, under [`Lock::KEYS`].
#[repr(C)]
pub struct Entry {
    key: Word,
    rights: Word,
    address: [Word; 2],
    length: [Word; 2],
    iova: [Word; 2],
    /// Since its registration: a bit for each hart that has cached it, and above those a bit for
    /// each hart whose work has held it.
    users: Word,
}

impl Entry {
    #[inline(always)]
    fn load(&self) -> Region {
        let long = |[low, high]: &[Word; 2]| join(low.get(), high.get());
        Region {
            key: Key::new(self.key.get()),
            rights: self.rights.get(),
            address: long(&self.address),
            length: long(&self.length),
            iova: long(&self.iova),
        }
    }

    #[inline(always)]
    fn store(&self, region: &Region) {
        let set = |[low, high]: &[Word; 2], value: u64| {
            low.set(value as u32);
            high.set((value >> 32) as u32);
        };
        self.key.set(region.key.get());
        self.rights.set(region.rights);
        set(&self.address, region.address);
        set(&self.length, region.length);
        set(&self.iova, region.iova);
        self.users.set(0);
    }
}

const CACHED: usize = 32;

/// The regions that a hart used last, by the low bits of their keys' indices.
pub struct KeyCache([Window; CACHED]);

impl KeyCache {
    #[inline(always)]
    pub fn new() -> Self {
        Self([Window::default(); CACHED])
    }

    #[inline(always)]
    fn line(&mut self, key: Key) -> &mut Window {
        &mut self.0[key.index() as usize % CACHED]
    }

    pub fn forget_all(&mut self) {
        self.0.iter_mut().for_each(|window| window.rights = 0);
    }

    /// The IOVA of an access that is allowed, if the cache alone can tell.
    #[inline(always)]
    pub fn lookup(
        &self,
        domain: Domain,
        purpose: Purpose,
        key: Key,
        address: u64,
        length: u32,
    ) -> Option<u64> {
        self.window(domain, purpose, key)?.translate(address, length)
    }

    /// Where else accesses like this one are allowed.
    #[inline(always)]
    pub fn corridor(&self, domain: Domain, purpose: Purpose, sge: &Sge) -> Option<Corridor> {
        let &Window { key, address, iova, length, .. } = self.window(domain, purpose, sge.key)?;
        Some(Corridor {
            key,
            length: sge.length,
            address: [address as u32, (address >> 32) as u32],
            last_offset: length.checked_sub(sge.length)?.min(!address as u32).min(!iova as u32),
            iova_low: iova as u32,
            iova_high: (iova >> 32) as u32,
        })
    }

    #[inline(always)]
    fn window(&self, domain: Domain, purpose: Purpose, key: Key) -> Option<&Window> {
        let window = &self.0[key.index() as usize % CACHED];
        let (found, rights) = loaded((window.key, window.rights));
        let allowed =
            found == key && rights & (PD_MASK | VALID | purpose.0) == domain.0 | purpose.0;
        allowed.then_some(window)
    }
}

impl<H: Hardware> Hart<H> {
    /// Checks an access, and returns its IOVA. The hart may use that until it next takes a signal.
    #[inline(always)]
    pub fn translate(
        &mut self,
        domain: Domain,
        purpose: Purpose,
        key: Key,
        address: u64,
        length: u32,
    ) -> Result<u64, Fault> {
        match self.keys.lookup(domain, purpose, key, address, length) {
            Some(iova) => Ok(iova),
            None => self.translate_uncached(domain, purpose, key, address, length),
        }
    }

    /// The same from the table. After a success, the cache knows this access.
    #[cold]
    #[inline(never)]
    pub fn translate_uncached(
        &mut self,
        domain: Domain,
        purpose: Purpose,
        key: Key,
        address: u64,
        length: u32,
    ) -> Result<u64, Fault> {
        let mut region = self.hw.locked(Lock::KEYS, || {
            let entry = self.region_entry(key);
            let region = entry.map_or(Region::NONE, Entry::load);
            region.allows(key, domain, purpose)?;
            if let Some(Entry { users, .. }) = entry {
                let held = u32::from(purpose.0 & HELD != 0) << MAX_HARTS;
                users.set(users.get() | (held | 1) << self.number);
            }
            Ok(region)
        })?;
        region.rights |= purpose.0 & HELD;
        let outside =
            if purpose.is_peers() { Fault::RemoteOutOfBounds } else { Fault::LocalOutOfBounds };
        let window = region.window(address, length).ok_or(outside)?;
        *self.keys.line(key) = window;
        window.translate(address, length).ok_or(outside)
    }

    #[inline(always)]
    fn region_entry(&self, key: Key) -> Option<&'static Entry> {
        let shared = self.hw.shared();
        let entry = &shared.regions[(key.slot() % MAX_MRS) as usize];
        shared.private.regions.contains(key.slot()).then_some(entry)
    }

    pub fn register_region(&mut self, arguments: &RegisterMr) -> Result<(), Refusal> {
        let &RegisterMr { iova, address, length, key, pd, access } = arguments;
        let mut region = Region::new(key, Domain::new(pd.into()), access, [address, length, iova])?;
        if access.contains(Access::FAST) {
            region.rights &= !VALID;
        }
        if key.get() == 0 {
            return Err(Refusal::NumberOutOfRange);
        }
        if self.region_entry(key).is_some() {
            return Err(Refusal::NumberTaken);
        }
        let shared = self.hw.shared();
        self.hw.locked(Lock::KEYS, || {
            shared.regions[(key.slot() % MAX_MRS) as usize].store(&region);
            shared.private.regions.set(key.slot(), true);
        });
        Ok(())
    }

    /// Removes a region. Returns its PD, and the barrier after which no hart uses it.
    pub fn deregister_region(&mut self, key: Key) -> Result<(u32, Ticket), Refusal> {
        let (pd, users) = self.hw.locked(Lock::KEYS, || {
            let entry = self.region_entry(key).ok_or(Refusal::NoSuchMr)?;
            if Key::new(entry.key.get()).index() != key.index() {
                return Err(Refusal::NoSuchMr);
            }
            self.hw.shared().private.regions.set(key.slot(), false);
            Ok((entry.rights.get() >> PD_SHIFT, entry.users.get()))
        })?;
        Ok((pd, self.start_barrier(users >> MAX_HARTS)))
    }

    #[inline(never)]
    pub fn fast_register(&mut self, domain: Domain, new: &FastRegistration) -> Result<(), Fault> {
        let range = [new.address, new.length, new.iova];
        let region = Region::new(new.key, domain, new.access | Access::FAST, range)
            .map_err(|_| Fault::BadRegistration)?;
        self.hw.locked(Lock::KEYS, || {
            let entry = self.region_entry(new.key).ok_or(Fault::BadRegistration)?;
            let rights = entry.rights.get();
            if rights & (VALID | FAST) != FAST
                || !domain.owns(rights)
                || Key::new(entry.key.get()).index() != new.key.index()
            {
                return Err(Fault::BadRegistration);
            }
            entry.store(&region);
            Ok(())
        })?;
        // Another hart may have invalidated it, with a barrier that has not come here yet.
        self.keys.line(new.key).rights = 0;
        Ok(())
    }

    /// Whether any of this hart's work has held the region since its registration.
    pub fn has_held(&self, key: Key) -> bool {
        let holders = self.region_entry(key).map_or(0, |entry| entry.users.get() >> MAX_HARTS);
        holders >> self.number & 1 != 0
    }

    /// Invalidates a fast-registered key. Writes under it are then ahead of any later CQE. If
    /// another hart or the transmitter may still use it, that ends at the barrier returned.
    #[inline(never)]
    pub fn invalidate(&mut self, domain: Domain, key: Key) -> Result<Option<Ticket>, Fault> {
        let users = self.hw.locked(Lock::KEYS, || {
            let entry = self.region_entry(key).ok_or(Fault::BadInvalidation)?;
            let rights = entry.rights.get();
            if entry.key.get() != key.get() || rights & FAST == 0 || !domain.owns(rights) {
                return Err(Fault::BadInvalidation);
            }
            entry.rights.set(rights & !VALID);
            Ok(entry.users.get())
        })?;
        let own = 1 << self.number;
        if users & own != 0 {
            self.keys.line(key).rights = 0;
            self.hw.stop_coalescing();
        }
        let harmless = if self.runs.is_idle() { own | own << MAX_HARTS } else { own };
        Ok((users & !harmless != 0).then(|| self.start_barrier(users >> MAX_HARTS)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key::new(0x1234);

    fn region(access: Access, range: [u64; 3]) -> Result<Region, Refusal> {
        Region::new(KEY, Domain::new(7), access, range)
    }

    #[test]
    fn an_access_must_lie_wholly_inside_its_region() {
        for address in [0, 0x1000, 0xFFFF_FFC0, u64::MAX - 99] {
            let region = region(Access::NONE, [address, 100, 0x5000]).unwrap();
            let at = |offset: i64, length| {
                let address = address.wrapping_add_signed(offset);
                let whole = region.window(region.address, 0).unwrap().translate(address, length);
                assert_eq!(region.window(address, length).is_some(), whole.is_some());
                whole
            };
            assert_eq!(at(0, 100), Some(0x5000));
            assert_eq!(at(99, 1), Some(0x5063));
            for (offset, length) in [(0, 101), (99, 2), (-1, 1), (-1, 2), (1 << 32, 1), (1, !0)] {
                assert_eq!(at(offset, length), None, "{address:#x} + {offset}, {length} bytes");
            }
        }
    }

    #[test]
    fn windows_reach_all_of_a_region_beyond_4_gib_and_no_further() {
        let region = region(Access::NONE, [0x1000, 9 << 30, 0x5000]).unwrap();
        for offset in [0, (4 << 30) - 9, 4 << 30, 7 << 30] {
            let window = region.window(0x1000 + offset, 1 << 31).unwrap();
            assert_eq!(window.translate(0x1000 + offset, 1 << 31), Some(0x5000 + offset));
            assert_eq!(window.translate(0x1000 + (9 << 30), 1), None);
        }
        assert!(region.window(0x1001 + (7 << 30), 1 << 31).is_none());
    }

    #[test]
    fn a_corridor_allows_only_what_its_window_does() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut near = |edge: u64| edge.wrapping_add(random.u64(..600)).wrapping_sub(300);
        let mut allowed = 0;
        for _ in 0..20_000 {
            let region = region(Access::NONE, [near(1 << 32), near(300), near(1 << 33)]).unwrap();
            let mut cache = KeyCache::new();
            *cache.line(KEY) = region.window(region.address, 0).unwrap();
            let sge = Sge { address: near(1 << 32), length: near(300) as u32 / 8, key: KEY };
            let corridor = cache.corridor(Domain::new(7), Purpose(0), &sge);
            let Some((low, corridor)) = corridor.and_then(|c| Some((c.translate(&sge)?, c))) else {
                continue;
            };
            assert_eq!(
                cache.line(KEY).translate(sge.address, sge.length),
                Some(join(low, corridor.iova_high))
            );
            assert_eq!(corridor.translate(&Sge { length: sge.length + 1, ..sge }), None);
            assert_eq!(corridor.translate(&Sge { key: Key::new(0x1235), ..sge }), None);
            assert_eq!(corridor.translate(&Sge { address: sge.address + (1 << 32), ..sge }), None);
            allowed += 1;
        }
        assert!(allowed > 1000);
    }

    #[test]
    fn a_region_may_not_wrap_or_leave_the_address_space() {
        let top = 1 << IOVA_BITS;
        assert!(region(Access::NONE, [0, 16, top - 16]).is_ok());
        for range in [[0, 17, top - 16], [0, u64::MAX, 2], [u64::MAX, 2, 0]] {
            assert_eq!(region(Access::NONE, range).err(), Some(Refusal::BadAddress));
        }
        assert_eq!(region(Access::REMOTE_WRITE, [0; 3]).err(), Some(Refusal::BadAccess));
        assert_eq!(region(Access(HELD as u16), [0; 3]).err(), Some(Refusal::BadAttribute));
    }

    #[test]
    fn a_refusal_names_its_cause_and_its_side() {
        let region = region(Access::REMOTE_READ, [0, 1, 0]).unwrap();
        let ask = |key, pd, purpose| region.allows(Key::new(key), Domain::new(pd), purpose);
        assert_eq!(ask(0x1234, 7, Purpose::SEND), Ok(()));
        assert_eq!(ask(0x1234, 7, Purpose::PEER_READ), Ok(()));
        assert_eq!(ask(0x1235, 7, Purpose::SEND), Err(Fault::LocalKeyInvalid));
        assert_eq!(ask(0x1234, 8, Purpose::PEER_READ), Err(Fault::RemoteKeyForeign));
        assert_eq!(ask(0x1234, 7, Purpose::RESULT), Err(Fault::LocalKeyForbids));
        assert_eq!(ask(0x1234, 7, Purpose::PEER_WRITE), Err(Fault::RemoteKeyForbids));
        let zero = Region::NONE.allows(Key::new(0), Domain::new(0), Purpose::SEND);
        assert_eq!(zero, Err(Fault::LocalKeyInvalid));
    }
}
