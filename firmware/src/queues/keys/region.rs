//! A memory region or a window, and the rules for what its key allows.

use ferronic_bindings::card::words::Rights;
use ferronic_bindings::host::command::{Access, Refusal};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::IOVA_BITS;
use ferronic_bindings::host::work::{Bind, Sge};
use ferronic_bindings::ids::Key;

/// The rights of which one marks a key as an rkey.
const REMOTE: Rights =
    Rights(Rights::REMOTE_WRITE.0 | Rights::REMOTE_READ.0 | Rights::REMOTE_ATOMIC.0);

/// Bits of `access` that the host cannot set. They mark a window, and one of type 2.
pub const WINDOW: Access = Access(0x2000);
pub const TYPE_2: Access = Access(0x4000);
/// The rights that need [`Access::LOCAL_WRITE`] of the region.
const CHANGES: Access = Access(Access::REMOTE_WRITE.0 | Access::REMOTE_ATOMIC.0);

const _: () = assert!(Rights::LOCAL_WRITE.0 == Access::LOCAL_WRITE.0 as u32);
const _: () = assert!(Rights::REMOTE_WRITE.0 == Access::REMOTE_WRITE.0 as u32);
const _: () = assert!(Rights::REMOTE_READ.0 == Access::REMOTE_READ.0 as u32);
const _: () = assert!(Rights::REMOTE_ATOMIC.0 == Access::REMOTE_ATOMIC.0 as u32);

/// One key serves as both a region's lkey and its rkey. A window's is only an rkey.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub key: Key,
    pub pd: u32,
    pub access: Access,
    /// A fast-registered region is invalid until a WQE registers it, and a window until one binds it.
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
        let known = CHANGES
            | Access::LOCAL_WRITE
            | Access::REMOTE_READ
            | Access::BIND_WINDOWS
            | Access::FAST;
        if !known.contains(access) {
            Err(Refusal::BadAttribute)
        } else if access.intersects(CHANGES) && !access.contains(Access::LOCAL_WRITE) {
            Err(Refusal::BadAccess)
        } else if !is_reachable(iova, length)
            || address.checked_add(length.saturating_sub(1)).is_none()
        {
            Err(Refusal::BadAddress)
        } else {
            Ok(Self { key, pd, access, is_valid: true, address, length, iova })
        }
    }

    /// A window that is not bound.
    pub fn unbound(key: Key, pd: u32, kind: Access) -> Self {
        Self { key, pd, access: kind, is_valid: false, address: 0, length: 0, iova: 0 }
    }

    /// The window that a bind makes of this region, by the region's part of `rxe_check_bind_mw`. A fast
    /// region takes none, since its invalidation would leave the window with memory that has gone.
    pub fn window(&self, pd: u32, kind: Access, bind: &Bind) -> Result<Self, Fault> {
        let needs =
            Access::BIND_WINDOWS | Access::LOCAL_WRITE.when(bind.access.intersects(CHANGES));
        if self.key != bind.region
            || self.pd != pd
            || !self.access.contains(needs)
            || self.access.contains(Access::FAST)
        {
            return Err(Fault::BindForbidden);
        }
        let offset = bind.address.wrapping_sub(self.address);
        if offset.checked_add(bind.length).is_none_or(|end| end > self.length) {
            return Err(Fault::BindOutOfBounds);
        }
        Ok(Self {
            key: bind.key,
            pd,
            access: kind | Access(bind.access.0 & REMOTE.0 as u16),
            is_valid: true,
            address: if bind.access.contains(Access::ZERO_BASED) { 0 } else { bind.address },
            length: bind.length,
            iova: self.iova + offset,
        })
    }

    pub fn rights(&self) -> Rights {
        Rights(u32::from(self.access.0) & (REMOTE | Rights::LOCAL_WRITE).0)
    }

    fn contains(&self, range: &Sge) -> bool {
        let end = range.address.wrapping_sub(self.address).checked_add(range.length.into());
        end.is_some_and(|end| end <= self.length)
    }

    /// The fault of an access whose key is in no entry.
    pub fn unknown(needs: Rights) -> Fault {
        if needs.intersects(REMOTE) { Fault::RemoteKeyInvalid } else { Fault::LocalKeyInvalid }
    }

    /// Checks an access whose key has this region's slot, as `lookup_mr` and `mr_check_range` do.
    #[inline(always)]
    pub fn check(&self, range: &Sge, pd: u32, needs: Rights) -> Result<(), Fault> {
        let is_remote = needs.intersects(REMOTE);
        if self.key != range.key || !self.is_valid || self.access.contains(WINDOW) && !is_remote {
            return Err(Self::unknown(needs));
        }
        let (lkey, rkey) = if self.pd != pd {
            (Fault::LocalKeyForeign, Fault::RemoteKeyForeign)
        } else if !(self.rights() | Rights::HELD).contains(needs) {
            (Fault::LocalKeyForbids, Fault::RemoteKeyForbids)
        } else if !self.contains(range) {
            (Fault::LocalOutOfBounds, Fault::RemoteOutOfBounds)
        } else {
            return Ok(());
        };
        Err(if is_remote { rkey } else { lkey })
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
        for internal in [WINDOW, TYPE_2] {
            assert_eq!(region(internal, [0; 3]).err(), Some(Refusal::BadAttribute));
        }
    }

    #[test]
    fn a_window_lies_inside_a_region_that_allows_it_and_serves_only_peers() {
        let bind = |allowed, address, length, access| {
            let bind =
                Bind { address, length, key: Key::new(9), region: KEY, access, reserved: [0; 3] };
            region(allowed, [0x1000, 100, 0x5000]).unwrap().window(7, WINDOW, &bind)
        };
        let (binds, read) = (Access::BIND_WINDOWS, Access::REMOTE_READ);
        let window = bind(binds, 0x1010, 84, read | Access::ZERO_BASED).unwrap();
        assert_eq!([window.address, window.length, window.iova], [0, 84, 0x5010]);
        let range = Sge { address: 0, length: 84, key: window.key };
        let ask = |needs| window.check(&range, 7, needs);
        assert_eq!(ask(Rights::REMOTE_READ | Rights::HELD), Ok(()));
        assert_eq!(ask(Rights::REMOTE_WRITE), Err(Fault::RemoteKeyForbids));
        assert_eq!(ask(Rights::HELD), Err(Fault::LocalKeyInvalid));

        for (address, length) in [(0x1010, 85), (0xFFF, 1), (0x1001, u64::MAX)] {
            assert_eq!(bind(binds, address, length, read).err(), Some(Fault::BindOutOfBounds));
        }
        for (allowed, access) in
            [(read, read), (binds, Access::REMOTE_WRITE), (binds | Access::FAST, read)]
        {
            assert_eq!(bind(allowed, 0x1000, 1, access).err(), Some(Fault::BindForbidden));
        }
    }

    #[test]
    fn a_refusal_names_its_cause_and_its_side() {
        let region = region(Access::REMOTE_READ, [0, 1, 0]).unwrap();
        let range = |key| Sge { address: 0, length: 1, key: Key::new(key) };
        let ask = |key, pd, needs| region.check(&range(key), pd, needs);
        assert_eq!(ask(0x1234, 7, Rights::HELD), Ok(()));
        assert_eq!(ask(0x1234, 7, Rights::REMOTE_READ), Ok(()));
        assert_eq!(ask(0x1235, 7, Rights::HELD), Err(Fault::LocalKeyInvalid));
        assert_eq!(ask(0x1234, 8, Rights::REMOTE_READ), Err(Fault::RemoteKeyForeign));
        assert_eq!(ask(0x1234, 7, Rights::LOCAL_WRITE), Err(Fault::LocalKeyForbids));
        assert_eq!(ask(0x1234, 7, Rights::REMOTE_WRITE), Err(Fault::RemoteKeyForbids));
        assert_eq!(ask(0x1235, 7, Rights::REMOTE_READ), Err(Fault::RemoteKeyInvalid));
    }
}
