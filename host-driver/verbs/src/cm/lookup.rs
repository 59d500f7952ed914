//! `rdma_getaddrinfo`: names to IPv4 addresses.

use std::alloc::{Layout, handle_alloc_error};
use std::ffi::{c_char, c_int};
use std::net::SocketAddrV4;
use std::ptr;

use libc::sockaddr_in;

use super::sockets::{read_ipv4, to_c};
use crate::abi::{self, AddrInfo};
use crate::call::{self, Result, require};

/// Fails with `getaddrinfo`'s code for a name that is not known, and otherwise with -1.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: Option<&AddrInfo>,
    out: *mut *mut AddrInfo,
) -> c_int {
    let outcome = call::run("rdma_getaddrinfo", || unsafe {
        let is_named = !node.is_null() || !service.is_null();
        require(is_named || hints.is_some(), "there is nothing to look up")?;
        let hints = hints.copied().unwrap_or_default();
        let hinted = |address, length| if length == 0 { Ok(None) } else { read_ipv4(address) };
        let mut source = hinted(hints.ai_src_addr, hints.ai_src_len)?;
        let mut peer = hinted(hints.ai_dst_addr, hints.ai_dst_len)?;
        if is_named {
            match look_up(node, service, hints.ai_flags)? {
                Ok(found) if hints.ai_flags & abi::RAI_PASSIVE != 0 => source = found,
                Ok(found) => peer = found,
                Err(code) => return Ok(code),
            }
        }
        out.write(answer(&hints, [source, peer]));
        Ok(0)
    });
    outcome.unwrap_or(-1)
}

/// libfabric also gives this lists that it has made itself, so every part is `malloc`'s, as in rdma-core.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_freeaddrinfo(mut list: *mut AddrInfo) {
    while let Some(&info) = unsafe { list.as_ref() } {
        let addresses = [info.ai_src_addr.cast(), info.ai_dst_addr.cast()];
        let rest = [
            info.ai_src_canonname,
            info.ai_dst_canonname,
            info.ai_route,
            info.ai_connect,
            list.cast(),
        ];
        addresses.into_iter().chain(rest).for_each(|part| unsafe { libc::free(part) });
        list = info.ai_next;
    }
}

unsafe fn look_up(
    node: *const c_char,
    service: *const c_char,
    flags: c_int,
) -> Result<std::result::Result<Option<SocketAddrV4>, c_int>> {
    let flag = |ours, theirs| if flags & ours != 0 { theirs } else { 0 };
    let mut found = ptr::null_mut();
    // SAFETY: zero is a valid hint, and a success gives at least one address.
    unsafe {
        let hints = libc::addrinfo {
            ai_flags: flag(abi::RAI_PASSIVE, libc::AI_PASSIVE)
                | flag(abi::RAI_NUMERICHOST, libc::AI_NUMERICHOST),
            ai_family: libc::AF_INET,
            ai_socktype: libc::SOCK_STREAM,
            ..std::mem::zeroed()
        };
        match libc::getaddrinfo(node, service, &hints, &mut found) {
            0 => {
                let address = read_ipv4((*found).ai_addr);
                libc::freeaddrinfo(found);
                address.map(Ok)
            }
            code => Ok(Err(code)),
        }
    }
}

fn answer(hints: &AddrInfo, addresses: [Option<SocketAddrV4>; 2]) -> *mut AddrInfo {
    let or_else = |hint, usual| if hint == 0 { usual } else { hint };
    // Either hint implies the other.
    let is_datagram =
        hints.ai_qp_type == abi::IBV_QPT_UD || hints.ai_port_space == abi::RDMA_PS_UDP;
    let (qp_type, port_space) = match is_datagram {
        true => (abi::IBV_QPT_UD, abi::RDMA_PS_UDP),
        false => (abi::IBV_QPT_RC, abi::RDMA_PS_TCP),
    };
    let [(ai_src_addr, ai_src_len), (ai_dst_addr, ai_dst_len)] =
        addresses.map(|address| match address {
            Some(address) => (on_c_heap(to_c(address)).cast(), size_of::<sockaddr_in>() as u32),
            None => (ptr::null_mut(), 0),
        });
    on_c_heap(AddrInfo {
        ai_flags: hints.ai_flags,
        ai_family: libc::AF_INET,
        ai_qp_type: or_else(hints.ai_qp_type, qp_type),
        ai_port_space: or_else(hints.ai_port_space, port_space),
        ai_src_addr,
        ai_src_len,
        ai_dst_addr,
        ai_dst_len,
        ..Default::default()
    })
}

fn on_c_heap<T>(value: T) -> *mut T {
    // SAFETY: `malloc` aligns for any C type, and its result is checked.
    unsafe {
        let place = libc::malloc(size_of::<T>()).cast::<T>();
        if place.is_null() {
            handle_alloc_error(Layout::new::<T>());
        }
        place.write(value);
        place
    }
}
