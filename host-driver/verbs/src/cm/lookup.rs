//! `rdma_getaddrinfo`: names to IPv4 addresses.

use std::ffi::{c_char, c_int};
use std::net::SocketAddrV4;
use std::ptr;

use libc::sockaddr_in;

use super::sockets::{read_ipv4, to_c};
use crate::abi::{self, AddrInfo};
use crate::call::{self, Result, require};

/// An answer, and the addresses that it points at.
#[repr(C)]
struct Answer {
    info: AddrInfo,
    addresses: [Option<Box<sockaddr_in>>; 2],
}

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

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_freeaddrinfo(info: *mut AddrInfo) {
    if !info.is_null() {
        drop(unsafe { Box::from_raw(info.cast::<Answer>()) });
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
    let info = AddrInfo {
        ai_flags: hints.ai_flags,
        ai_family: libc::AF_INET,
        ai_qp_type: or_else(hints.ai_qp_type, qp_type),
        ai_port_space: or_else(hints.ai_port_space, port_space),
        ..Default::default()
    };
    let addresses = addresses.map(|address| address.map(to_c).map(Box::new));
    let answer = Box::leak(Box::new(Answer { info, addresses }));
    let [source, peer] = answer.addresses.each_mut().map(|address| match address {
        Some(address) => ((&raw mut **address).cast(), size_of::<sockaddr_in>() as u32),
        None => (ptr::null_mut(), 0),
    });
    (answer.info.ai_src_addr, answer.info.ai_src_len) = source;
    (answer.info.ai_dst_addr, answer.info.ai_dst_len) = peer;
    ptr::from_mut(answer).cast()
}
