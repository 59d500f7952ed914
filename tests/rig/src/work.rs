//! Send WQEs. Each is signalled, and a test changes what it wants with `..`.

use ferronic_bindings::host::command::Route;
use ferronic_bindings::host::work::{
    Atomic, Awaits, Datagram, FastRegistration, MadSend, SendFlags, SendOpcode, SendWqe, Sge,
};
use ferronic_bindings::ids::{Key, Qpn};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::{ALL_RIGHTS, QKEY, Region};

/// The entries of a WQE.
pub fn list(sges: &[Sge]) -> [Sge; 4] {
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
