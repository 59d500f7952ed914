//! The port's table of GIDs.
//!
//! On Linux a RoCE port starts with its link-local address, so scripts name the IPv4 address as index 1 on
//! Soft-RoCE and as 3 on ConnectX. A card has only that address, and shows it at all four.

use std::ffi::c_int;

use super::{Context, PORT, check_port, gid_of};
use crate::abi;
use crate::call::{self, Failure, Result, or_errno, or_minus_one, require};

pub const TABLE_LENGTH: u32 = 16;
const USED: u32 = 4;
/// As sysfs and `ibv_query_gid_type` number them. An empty entry has the first.
const SYSFS_ROCE_V1: u32 = 0;
const SYSFS_ROCE_V2: u32 = 1;

/// Checks the source of an address.
pub fn check_source(port: u8, index: u8) -> Result<()> {
    check_port(port.into())?;
    let last = USED - 1;
    require(u32::from(index) < USED, format_args!("there is no GID {index}, only 0 to {last}"))
}

/// Programs walk the table until a call fails, so that is not logged.
unsafe fn entry(
    context: *mut abi::Context,
    port: u32,
    index: u32,
) -> Result<Option<abi::GidEntry>> {
    if port != u32::from(PORT) || index >= TABLE_LENGTH {
        return Err(Failure::quiet(libc::EINVAL));
    }
    let card = unsafe { Context::of(context) }?.port;
    let (gid, ndev_ifindex) = (gid_of(card.ip()), crate::discovery::interface_index(card));
    let (gid_index, gid_type) = (index, abi::IBV_GID_TYPE_ROCE_V2);
    let entry = abi::GidEntry { gid, gid_index, port_num: port, gid_type, ndev_ifindex };
    Ok((index < USED).then_some(entry))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid(
    context: *mut abi::Context,
    port: u8,
    index: u32,
    out: *mut abi::Gid,
) -> c_int {
    or_minus_one("ibv_query_gid", || unsafe {
        let found = entry(context, port.into(), index)?;
        out.write_unaligned(found.unwrap_or_default().gid);
        Ok(())
    })
}

/// Private to rdma-core, whose `ibv_devinfo` calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid_type(
    context: *mut abi::Context,
    port: u8,
    index: u32,
    out: *mut u32,
) -> c_int {
    or_minus_one("ibv_query_gid_type", || unsafe {
        out.write(entry(context, port.into(), index)?.map_or(SYSFS_ROCE_V1, |_| SYSFS_ROCE_V2));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut abi::Context,
    port: u32,
    index: u32,
    out: *mut abi::GidEntry,
    flags: u32,
) -> c_int {
    or_errno("ibv_query_gid_ex", || unsafe {
        require(flags == 0, "it has no flags")?;
        out.write(entry(context, port, index)?.ok_or(Failure::quiet(libc::ENODATA))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut abi::Context,
    out: *mut abi::GidEntry,
    room: usize,
    flags: u32,
) -> isize {
    // The entries are all alike, so a program with room for fewer misses nothing.
    let count = room.min(USED as usize) as u32;
    let outcome = call::run("ibv_query_gid_table", || {
        require(flags == 0 && room > 0, "it has no flags, and needs room for one entry")?;
        (0..count).try_for_each(|index| unsafe {
            let found = entry(context, PORT.into(), index)?;
            out.add(index as usize).write(found.unwrap_or_default());
            Ok(())
        })
    });
    outcome.map_or_else(|errno| -(errno as isize), |()| count as isize)
}
