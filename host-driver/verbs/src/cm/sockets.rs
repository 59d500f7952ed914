//! C's socket addresses, and which of them mean a card.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};

use libc::{sockaddr, sockaddr_in, sockaddr_in6};

use crate::call::{Failure, Result};

/// A null pointer and `AF_UNSPEC` are no address.
pub unsafe fn read(address: *const sockaddr) -> Result<Option<SocketAddr>> {
    let family = if address.is_null() { 0 } else { unsafe { (*address).sa_family } };
    let (ip, port): (IpAddr, _) = match family.into() {
        libc::AF_UNSPEC => return Ok(None),
        libc::AF_INET => {
            let address = unsafe { address.cast::<sockaddr_in>().read_unaligned() };
            (address.sin_addr.s_addr.to_ne_bytes().into(), address.sin_port)
        }
        libc::AF_INET6 => {
            let address = unsafe { address.cast::<sockaddr_in6>().read_unaligned() };
            (address.sin6_addr.s6_addr.into(), address.sin6_port)
        }
        libc::AF_IB => return Err(Failure::unsupported("an address of AF_IB")),
        _ => return Err(Failure::invalid("the address is neither of AF_INET nor of AF_INET6")),
    };
    Ok(Some(SocketAddr::new(ip, u16::from_be(port))))
}

/// Like [`read`], for an address that must stand for an IPv4 one.
pub unsafe fn read_ipv4(address: *const sockaddr) -> Result<Option<SocketAddrV4>> {
    let Some(address) = unsafe { read(address) }? else { return Ok(None) };
    let ip = ipv4_of(address.ip())
        .ok_or_else(|| Failure::unsupported(format_args!("the IPv6 address {}", address.ip())))?;
    Ok(Some(SocketAddrV4::new(ip, address.port())))
}

/// Takes IPv4, and those IPv6 addresses that stand for one: the wildcard, `::1` and the mapped ones.
pub fn ipv4_of(ip: IpAddr) -> Option<Ipv4Addr> {
    match ip {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Some(Ipv4Addr::UNSPECIFIED),
        IpAddr::V6(Ipv6Addr::LOCALHOST) => Some(Ipv4Addr::LOCALHOST),
        IpAddr::V6(other) => other.to_ipv4_mapped(),
    }
}

/// Whether an address stands for this host, and for none of its cards in particular. Linux's
/// `rdma_bind_addr` gives such an ID no device, and `cma_bind_loopback` later gives it the first.
pub fn is_any_card(ip: Ipv4Addr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

/// Whether one of the kernel's network interfaces has it.
pub fn is_of_this_machine(ip: IpAddr) -> bool {
    let mut list = std::ptr::null_mut();
    // SAFETY: a success gives a list that ends with a null pointer, and lasts until it is freed.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return false;
        }
        let mut entries = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let found = entries.any(|it| matches!(read(it.ifa_addr), Ok(Some(own)) if own.ip() == ip));
        libc::freeifaddrs(list);
        found
    }
}

pub fn to_c(address: SocketAddrV4) -> sockaddr_in {
    sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: address.port().to_be(),
        sin_addr: libc::in_addr { s_addr: address.ip().to_bits().to_be() },
        sin_zero: [0; _],
    }
}

/// Writes an address of either family where there is room for both.
pub unsafe fn write(address: SocketAddr, out: *mut sockaddr_in) {
    match address {
        SocketAddr::V4(address) => unsafe { out.write(to_c(address)) },
        SocketAddr::V6(address) => unsafe {
            out.cast::<sockaddr_in6>().write(sockaddr_in6 {
                sin6_family: libc::AF_INET6 as _,
                sin6_port: address.port().to_be(),
                sin6_flowinfo: 0,
                sin6_addr: libc::in6_addr { s6_addr: address.ip().octets() },
                sin6_scope_id: 0,
            })
        },
    }
}
