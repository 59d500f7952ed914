//! WQEs. Each send is signalled, and a test changes what it wants with `..`.

use ferronic_bindings::host::command::{Access, Route};
use ferronic_bindings::host::limits::{MAX_SGES, NARROW_SGES};
use ferronic_bindings::host::work::{
    Atomic, Awaits, Bind, Datagram, FastRegistration, MadSend, SendFlags, SendOpcode, SendWqe, Sge,
    WideSendWqe,
};
use ferronic_bindings::ids::{Key, Qpn};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{ALL_RIGHTS, QKEY, Region};

/// A send WQE for a ring of either width. A narrow ring gets as much of it as fits.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Wide {
    /// The entry of a wide ring.
    pub entry: WideSendWqe,
    /// Its slot of inline data.
    pub data: [u8; size_of::<WideSendWqe>()],
}

impl From<SendWqe> for Wide {
    fn from(mut wqe: SendWqe) -> Self {
        let mut wide = Self::new_zeroed();
        if wqe.flags.contains(SendFlags::INLINE) {
            let data = wqe.sges.as_mut_bytes();
            wide.data[..data.len()].swap_with_slice(data);
        }
        wide.entry.wqe = wqe;
        wide
    }
}

impl Wide {
    /// A request with this local memory in place of its own.
    pub fn new(wqe: SendWqe, local: &[Sge]) -> Self {
        let mut wide = Self::from(SendWqe { count: local.len() as u8, sges: list(local), ..wqe });
        wide.entry.more_sges = list(local.get(NARROW_SGES as usize..).unwrap_or_default());
        wide
    }

    /// A request with these bytes in its slot.
    pub fn inline(wqe: SendWqe, bytes: &[u8]) -> Self {
        let (flags, count) = (wqe.flags | SendFlags::INLINE, bytes.len() as u8);
        let mut wide = Self::from(SendWqe { flags, count, sges: list(&[]), ..wqe });
        wide.data[..bytes.len()].copy_from_slice(bytes);
        wide
    }

    /// The entry of a narrow ring.
    pub fn narrow(&self) -> SendWqe {
        let mut wqe = self.entry.wqe;
        if wqe.flags.contains(SendFlags::INLINE) {
            wqe.sges = FromBytes::read_from_prefix(&self.data).expect("the slot is longer").0;
        }
        wqe
    }
}

/// An entry of a receive ring.
pub fn receive(sges: &[Sge], is_wide: bool) -> Vec<u8> {
    let room = if is_wide { MAX_SGES } else { NARROW_SGES } as usize;
    assert!(sges.len() <= room, "the ring is too narrow");
    list::<{ MAX_SGES as usize }>(sges)[..room].as_bytes().to_vec()
}

/// The entries of a WQE.
pub fn list<const N: usize>(sges: &[Sge]) -> [Sge; N] {
    std::array::from_fn(|index| sges.get(index).copied().unwrap_or_else(Sge::new_zeroed))
}

/// Any request.
pub fn request(opcode: SendOpcode, local: &[Sge], remote: Sge) -> SendWqe {
    SendWqe {
        opcode: opcode as u8,
        flags: SendFlags::SIGNALED,
        count: local.len() as u8,
        remote_address: remote.address,
        remote_key: remote.key,
        sges: list(local),
        ..SendWqe::new_zeroed()
    }
}

/// A request with a structure in its `detail`.
pub fn detailed(mut wqe: SendWqe, detail: impl IntoBytes + Immutable) -> SendWqe {
    detail.write_to_prefix(wqe.detail.as_mut_bytes()).expect("every detail fits");
    wqe
}

/// The same request, without a CQE if it succeeds.
pub fn unsignaled(wqe: SendWqe) -> SendWqe {
    SendWqe { flags: SendFlags(wqe.flags.0 & !SendFlags::SIGNALED.0), ..wqe }
}

/// The same request with these bytes in it.
pub fn inline(mut wqe: SendWqe, bytes: &[u8]) -> SendWqe {
    wqe.sges.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    SendWqe { flags: wqe.flags | SendFlags::INLINE, count: bytes.len() as u8, ..wqe }
}

/// A SEND.
pub fn send(local: &[Sge]) -> SendWqe {
    request(SendOpcode::Send, local, Sge::new_zeroed())
}

/// A WRITE.
pub fn write(local: Sge, remote: Sge) -> SendWqe {
    request(SendOpcode::Write, &[local], remote)
}

/// A READ.
pub fn read(local: Sge, remote: Sge) -> SendWqe {
    request(SendOpcode::Read, &[local], remote)
}

/// A fetch-and-add.
pub fn fetch_add(local: Sge, remote: Sge, add: u64) -> SendWqe {
    let operands = Atomic { swap_or_add: add, compare: 0 };
    detailed(request(SendOpcode::FetchAdd, &[local], remote), operands)
}

/// A compare-and-swap.
pub fn compare_swap(local: Sge, remote: Sge, compare: u64, swap: u64) -> SendWqe {
    let operands = Atomic { swap_or_add: swap, compare };
    detailed(request(SendOpcode::CompareSwap, &[local], remote), operands)
}

/// An atomic WRITE.
pub fn atomic_write(remote: Sge, value: u64) -> SendWqe {
    inline(request(SendOpcode::AtomicWrite, &[], remote), &value.to_le_bytes())
}

/// The binding of a window to a range of a region, under this key.
pub fn bind(key: Key, range: Sge, access: Access) -> SendWqe {
    let (address, length, region) = (range.address, range.length.into(), range.key);
    let bind = Bind { address, length, key, region, access, reserved: [0; 3] };
    detailed(request(SendOpcode::BindWindow, &[], Sge::new_zeroed()), bind)
}

/// A key with the same index and the next tag.
pub fn next_key(key: Key) -> Key {
    Key::new(key.index() << 8 | (key.get() + 1) & 0xFF)
}

/// The fast registration of a whole region under its key, with every right.
pub fn register(region: &Region) -> SendWqe {
    let &Region { iova, address, key, .. } = region;
    let (length, access) = (region.length as u64, ALL_RIGHTS);
    let registration = FastRegistration { iova, address, length, key, access, reserved: 0 };
    detailed(request(SendOpcode::RegisterMr, &[], Sge::new_zeroed()), registration)
}

/// A local invalidation.
pub fn invalidate(key: Key) -> SendWqe {
    SendWqe { opcode: SendOpcode::LocalInvalidate as u8, immediate: key.get(), ..send(&[]) }
}

/// A SEND on a UD queue pair.
pub fn datagram(local: &[Sge], route: Route, qpn: Qpn) -> SendWqe {
    detailed(send(local), Datagram { route, qpn, qkey: QKEY })
}

/// A MAD that is tried once, and waits for a response.
pub fn mad(local: Sge, route: Route, id: u16, timeout_us: u32) -> SendWqe {
    let awaits = Awaits::Response as u8;
    let detail = MadSend { route, id, timeout_us, awaits, ..MadSend::new_zeroed() };
    detailed(request(SendOpcode::SendMad, &[local], Sge::new_zeroed()), detail)
}
