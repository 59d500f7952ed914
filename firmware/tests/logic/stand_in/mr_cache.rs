//! The regions that firmware has let the hart's lookups use.

use ferronic_bindings::card::map::CACHED_MRS;
use ferronic_bindings::card::words::{MrAction, MrControl, Rights};
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Key;

use super::registers::to_iova;

#[derive(Clone, Copy)]
struct Region {
    key: Key,
    pd: u32,
    rights: Rights,
    address: u64,
    length: u64,
    iova: u64,
}

pub struct MrCache([Option<Region>; CACHED_MRS as usize]);

fn place(key: Key) -> usize {
    (key.index() % CACHED_MRS) as usize
}

impl MrCache {
    pub fn new() -> Self {
        Self([None; _])
    }

    pub fn control(&mut self, order: MrControl, [key, address, length, iova]: [u64; 4]) {
        let (key, pd, rights) = (Key::new(key as u32), order.pd, Rights(order.rights));
        match MrAction::from_raw(order.action as u8).expect("the action is known") {
            MrAction::Fill => {
                self.0[place(key)] = Some(Region { key, pd, rights, address, length, iova });
            }
            MrAction::Forget => self.0[place(key)] = None,
            MrAction::ForgetAll => *self = Self::new(),
        }
    }

    /// Where a range starts, unless it misses.
    pub fn translate(&self, range: &Sge, pd: u32, needs: Rights) -> Option<u64> {
        if needs.contains(Rights::UNCHECKED) {
            return Some(to_iova(range.address));
        }
        let region = self.0[place(range.key)]?;
        let within = range.address.wrapping_sub(region.address);
        let is_allowed = (region.key, region.pd) == (range.key, pd)
            && region.rights.contains(needs)
            && within.checked_add(range.length.into())? <= region.length;
        is_allowed.then(|| to_iova(region.iova + within))
    }
}
