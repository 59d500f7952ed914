//! A memory region, and the rules for what its lkey and its rkey allow.

use ferronic_bindings::card::words::Rights;
use ferronic_bindings::host::command::{Access, Refusal};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::IOVA_BITS;
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Key;

/// The rights of which one marks a key as an rkey.
const REMOTE: Rights =
    Rights(Rights::REMOTE_WRITE.0 | Rights::REMOTE_READ.0 | Rights::REMOTE_ATOMIC.0);

const _: () = assert!(Rights::LOCAL_WRITE.0 == Access::LOCAL_WRITE.0 as u32);
const _: () = assert!(Rights::REMOTE_WRITE.0 == Access::REMOTE_WRITE.0 as u32);
const _: () = assert!(Rights::REMOTE_READ.0 == Access::REMOTE_READ.0 as u32);
const _: () = assert!(Rights::REMOTE_ATOMIC.0 == Access::REMOTE_ATOMIC.0 as u32);

/// One key serves as both its lkey and its rkey.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub key: Key,
    pub pd: u32,
    pub access: Access,
    /// A fast-registered region is invalid until a WQE registers it.
    pub is_valid: bool,
    pub address: u64,
    pub length: u64,
    pub iova: u64,
}

/// Whether a range lies inside the card's address space.
pub fn is_reachable(iova: u64, length: u64) -> bool {
    iova.checked_add(length).is_some_and(|end| end <= 1 << IOVA_BITS)
}

impl Region {
    /// Checks that the range can exist and that the rights make sense. Remote writes need local ones,
    /// as in Linux's `ib_check_mr_access`.
    pub fn new(
        key: Key,
        pd: u32,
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
            Ok(Self { key, pd, access, is_valid: true, address, length, iova })
        }
    }

    pub fn rights(&self) -> Rights {
        Rights(u32::from(self.access.0) & (REMOTE | Rights::LOCAL_WRITE).0)
    }

    fn contains(&self, range: &Sge) -> bool {
        let end = range.address.wrapping_sub(self.address).checked_add(range.length.into());
        end.is_some_and(|end| end <= self.length)
    }

    /// Checks an access to the region in a key's slot, as `lookup_mr` and `mr_check_range` do.
    pub fn check(region: Option<&Self>, range: &Sge, pd: u32, needs: Rights) -> Result<(), Fault> {
        let (lkey, rkey) = match region.filter(|region| region.key == range.key && region.is_valid)
        {
            None => (Fault::LocalKeyInvalid, Fault::RemoteKeyInvalid),
            Some(region) if region.pd != pd => (Fault::LocalKeyForeign, Fault::RemoteKeyForeign),
            Some(region) if !(region.rights() | Rights::HELD).contains(needs) => {
                (Fault::LocalKeyForbids, Fault::RemoteKeyForbids)
            }
            Some(region) if !region.contains(range) => {
                (Fault::LocalOutOfBounds, Fault::RemoteOutOfBounds)
            }
            Some(_) => return Ok(()),
        };
        Err(if needs.intersects(REMOTE) { rkey } else { lkey })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key::new(0x1234);

    fn region(access: Access, range: [u64; 3]) -> Result<Region, Refusal> {
        Region::new(KEY, 7, access, range)
    }

    #[test]
    fn an_access_must_lie_wholly_inside_its_region() {
        for address in [0, 0x1000, 0xFFFF_FFC0, u64::MAX - 99] {
            let region = region(Access::NONE, [address, 100, 0x5000]).unwrap();
            let holds = |offset: i64, length| {
                region.contains(&Sge {
                    address: address.wrapping_add_signed(offset),
                    length,
                    key: KEY,
                })
            };
            assert!(holds(0, 100) && holds(99, 1));
            for (offset, length) in [(0, 101), (99, 2), (-1, 1), (-1, 2), (1 << 32, 1), (1, !0)] {
                assert!(!holds(offset, length), "{address:#x} + {offset}, {length} bytes");
            }
        }
    }

    #[test]
    fn all_of_a_region_beyond_4_gib_can_be_reached_and_no_more() {
        let region = region(Access::NONE, [0x1000, 9 << 30, 0x5000]).unwrap();
        let holds = |offset: u64| {
            region.contains(&Sge { address: 0x1000 + offset, length: 1 << 31, key: KEY })
        };
        assert!([0, (4 << 30) - 9, 4 << 30, 7 << 30].into_iter().all(holds));
        assert!(!holds((7 << 30) + 1));
    }

    #[test]
    fn a_region_may_not_wrap_or_leave_the_address_space() {
        let top = 1 << IOVA_BITS;
        assert!(region(Access::NONE, [0, 16, top - 16]).is_ok());
        for range in [[0, 17, top - 16], [0, u64::MAX, 2], [u64::MAX, 2, 0]] {
            assert_eq!(region(Access::NONE, range).err(), Some(Refusal::BadAddress));
        }
        assert_eq!(region(Access::REMOTE_WRITE, [0; 3]).err(), Some(Refusal::BadAccess));
        let internal = Access(Rights::HELD.0 as u16);
        assert_eq!(region(internal, [0; 3]).err(), Some(Refusal::BadAttribute));
    }

    #[test]
    fn a_refusal_names_its_cause_and_its_side() {
        let region = region(Access::REMOTE_READ, [0, 1, 0]).unwrap();
        let range = |key| Sge { address: 0, length: 1, key: Key::new(key) };
        let ask = |key, pd, needs| Region::check(Some(&region), &range(key), pd, needs);
        assert_eq!(ask(0x1234, 7, Rights::HELD), Ok(()));
        assert_eq!(ask(0x1234, 7, Rights::REMOTE_READ), Ok(()));
        assert_eq!(ask(0x1235, 7, Rights::HELD), Err(Fault::LocalKeyInvalid));
        assert_eq!(ask(0x1234, 8, Rights::REMOTE_READ), Err(Fault::RemoteKeyForeign));
        assert_eq!(ask(0x1234, 7, Rights::LOCAL_WRITE), Err(Fault::LocalKeyForbids));
        assert_eq!(ask(0x1234, 7, Rights::REMOTE_WRITE), Err(Fault::RemoteKeyForbids));
        assert_eq!(Region::check(None, &range(0), 0, Rights::HELD), Err(Fault::LocalKeyInvalid));
    }
}
