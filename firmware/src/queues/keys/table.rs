//! An entry of the key table in shared RAM. Whoever changes one, or relies on two of its words, holds `Lock::KEYS`.

use ferronic_bindings::host::command::Access;
use ferronic_bindings::host::limits::{MAX_HARTS, MAX_MRS};
use ferronic_bindings::ids::{Key, Qpn};

use super::region::Region;
use crate::hal::Hardware;
use crate::hal::shared::RegionEntry;

// An entry's `attributes` hold its PD above this bit, and its `Access` below.
const VALID: u32 = 1 << 15;
const PD_SHIFT: u32 = 16;
// Its `users` hold a region's count of windows, or a window's parent slot, above its `Users`.
const LINK_SHIFT: u32 = 2 * MAX_HARTS;
const USERS: u32 = (1 << LINK_SHIFT) - 1;
const _: () = assert!(MAX_MRS < 1 << (32 - LINK_SHIFT));

/// Who has used a key since its region was registered or its window allocated: a bit for each hart that has cached it, and above
/// those a bit for each hart whose work has held it.
#[derive(Clone, Copy)]
pub struct Users(pub u32);

impl Users {
    /// This hart's two bits.
    pub fn bits(hw: impl Hardware) -> (u32, u32) {
        let cached = 1 << hw.hart();
        (cached, cached << MAX_HARTS)
    }

    /// A bit for each hart whose descriptors may be reading under the key.
    pub fn holders(self) -> u32 {
        self.0 >> MAX_HARTS
    }
}

/// All that says whose a key is and what it allows.
#[derive(Clone, Copy)]
pub struct Attributes(u32);

impl Attributes {
    pub fn pd(self) -> u32 {
        self.0 >> PD_SHIFT
    }

    pub fn access(self) -> Access {
        Access((self.0 & (VALID - 1)) as u16)
    }

    pub fn is_valid(self) -> bool {
        self.0 & VALID != 0
    }
}

#[derive(Clone, Copy)]
pub struct Entry(&'static RegionEntry);

impl Entry {
    #[inline(always)]
    fn at(hw: impl Hardware, slot: u32) -> Option<Self> {
        let entry = hw.shared().regions.get(slot as usize)?;
        hw.shared().private.regions.contains(slot).then_some(Self(entry))
    }

    /// The entry in a key's slot, which may have another key.
    #[inline(always)]
    pub fn in_slot_of(hw: impl Hardware, key: Key) -> Option<Self> {
        Self::at(hw, key.slot())
    }

    /// The entry with a key's index, whatever its tag.
    #[inline(always)]
    pub fn with_index_of(hw: impl Hardware, key: Key) -> Option<Self> {
        Self::in_slot_of(hw, key).filter(|entry| entry.key().index() == key.index())
    }

    /// Fills the slot of the region's key.
    pub fn insert(hw: impl Hardware, region: &Region) {
        if let Some(entry) = hw.shared().regions.get(region.key.slot() as usize) {
            Self(entry).store(region);
            hw.shared().private.regions.set(region.key.slot(), true);
        }
    }

    pub fn remove(self, hw: impl Hardware) {
        hw.shared().private.regions.set(self.key().slot(), false);
    }

    pub fn key(self) -> Key {
        Key::new(self.0.key.get())
    }

    pub fn attributes(self) -> Attributes {
        Attributes(self.0.attributes.get())
    }

    #[inline(always)]
    pub fn load(self) -> Region {
        let attributes = self.attributes();
        Region {
            key: self.key(),
            pd: attributes.pd(),
            access: attributes.access(),
            is_valid: attributes.is_valid(),
            address: self.0.address.get(),
            length: self.0.length.get(),
            iova: self.0.iova.get(),
        }
    }

    /// Makes it a region or a window that has no users, no windows and no parent.
    pub fn store(self, region: &Region) {
        let valid = if region.is_valid { VALID } else { 0 };
        self.0.key.set(region.key.get());
        self.0.attributes.set(region.pd << PD_SHIFT | valid | u32::from(region.access.0));
        self.0.address.set(region.address);
        self.0.length.set(region.length);
        self.0.iova.set(region.iova);
        self.0.users.set(0);
    }

    /// The caller passes the `attributes` that it has read, since a load from shared RAM is slow.
    pub fn invalidate(self, attributes: Attributes) {
        self.0.attributes.set(attributes.0 & !VALID);
    }

    pub fn users(self) -> Users {
        Users(self.0.users.get() & USERS)
    }

    /// Returns the users that it then has.
    pub fn add_users(self, more: Users) -> Users {
        let word = self.0.users.get() | more.0;
        self.0.users.set(word);
        Users(word & USERS)
    }

    /// Of a region: how many windows are bound to it.
    pub fn windows(self) -> u32 {
        self.0.users.get() >> LINK_SHIFT
    }

    pub fn add_windows(self, amount: i32) {
        self.0.users.add(amount << LINK_SHIFT);
    }

    /// Of a valid window: the region that it is bound to.
    pub fn parent(self, hw: impl Hardware) -> Option<Self> {
        Self::at(hw, self.0.users.get() >> LINK_SHIFT)
    }

    /// Ties a window that has just been stored to its region and its QP.
    pub fn attach(self, parent: Self, qpn: Qpn) {
        self.0.users.set(parent.key().slot() << LINK_SHIFT);
        self.0.qpn.set(qpn.get());
        parent.add_windows(1);
    }

    /// Of a valid window: the QP that bound it.
    pub fn qpn(self) -> Qpn {
        Qpn::new(self.0.qpn.get())
    }
}
