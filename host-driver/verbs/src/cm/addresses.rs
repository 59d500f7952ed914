//! Binding an ID to a card and a port, and finding its peer.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};
use std::ops::Range;

use libc::{sockaddr, sockaddr_in, sockaddr_in6};

use super::channel::complete;
use super::{Attachment, Id, State, TABLE, Table, with_id};
use crate::call::{self, Failure, Result, or_minus_one, require};
use crate::port::{self, Device};
use crate::verbs::{PKEY, PORT, gid_of, mtu_code};
use crate::{abi, lock};

/// Where a port of 0 is taken from, as in Linux.
const FREE_PORTS: Range<u16> = 32768..61000;

/// Takes IPv4, and those IPv6 addresses that stand for one: the wildcard, `::1` and the mapped ones.
pub unsafe fn read(address: *const sockaddr) -> Result<Option<SocketAddrV4>> {
    let family = if address.is_null() { 0 } else { unsafe { (*address).sa_family } };
    let (ip, port) = match family.into() {
        libc::AF_UNSPEC => return Ok(None),
        libc::AF_INET => {
            let address = unsafe { address.cast::<sockaddr_in>().read_unaligned() };
            (Some(Ipv4Addr::from_bits(u32::from_be(address.sin_addr.s_addr))), address.sin_port)
        }
        libc::AF_INET6 => {
            let address = unsafe { address.cast::<sockaddr_in6>().read_unaligned() };
            let ip = match Ipv6Addr::from(address.sin6_addr.s6_addr) {
                Ipv6Addr::UNSPECIFIED => Some(Ipv4Addr::UNSPECIFIED),
                Ipv6Addr::LOCALHOST => Some(Ipv4Addr::LOCALHOST),
                other => other.to_ipv4_mapped(),
            };
            (ip, address.sin6_port)
        }
        _ => (None, 0),
    };
    let ip = ip.ok_or_else(|| Failure::unsupported("an address that is not IPv4"))?;
    Ok(Some(SocketAddrV4::new(ip, u16::from_be(port))))
}

/// Whether an address stands for this host, and for none of its cards in particular. Linux's
/// `rdma_bind_addr` gives such an ID no device, and `cma_bind_loopback` later gives it the first.
pub fn is_any_card(ip: Ipv4Addr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

pub fn to_c(address: SocketAddrV4) -> sockaddr_in {
    sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: address.port().to_be(),
        sin_addr: libc::in_addr { s_addr: address.ip().to_bits().to_be() },
        sin_zero: [0; _],
    }
}

impl Id {
    pub(super) fn set_card(&mut self, card: Attachment) {
        let public = self.public();
        unsafe {
            ((*public).verbs, (*public).pd, (*public).port_num) =
                (card.context.pointer(), card.pd.public(), PORT)
        };
        self.card = Some(card);
    }

    pub(super) fn set_addresses(&mut self, local: SocketAddrV4, peer: SocketAddrV4) {
        (self.local, self.peer) = (local, peer);
        let public = self.public();
        unsafe {
            ((*public).source, (*public).destination) = (to_c(local), to_c(peer));
            ((*public).sgid, (*public).dgid) = (gid_of(*local.ip()), gid_of(*peer.ip()));
            (*public).pkey = PKEY;
        }
    }

    pub(super) fn set_path(&mut self, mtu: ferronic::Mtu) {
        let path = abi::PathRecord {
            dgid: gid_of(*self.peer.ip()),
            sgid: gid_of(*self.local.ip()),
            reversible: 1,
            numb_path: 1,
            pkey: PKEY,
            mtu: mtu_code(mtu.bytes()) as u8,
            ..Default::default()
        };
        unsafe {
            self.path.public().write(path);
            ((*self.public()).path_rec, (*self.public()).num_paths) = (self.path.public(), 1);
        }
    }
}

impl Table {
    pub(super) fn bind(&mut self, id: *mut abi::CmId, mut local: SocketAddrV4) -> Result<()> {
        require(matches!(self.id(id)?.state, State::New), "the ID is bound already")?;
        let ip = *local.ip();
        let is_free = |&port: &u16| {
            let holders = self
                .ids
                .values()
                .filter(|id| matches!(id.state, State::Bound | State::Listening { .. }));
            !holders.map(|id| id.local).any(|taken| {
                taken.port() == port
                    && (*taken.ip() == ip || is_any_card(*taken.ip()) || is_any_card(ip))
            })
        };
        let port = match local.port() {
            0 => {
                // Each process starts elsewhere, since it cannot see the ports of the others.
                let start = std::process::id() as usize * 97 % FREE_PORTS.len();
                FREE_PORTS.skip(start).chain(FREE_PORTS).find(is_free)
            }
            port => Some(port).filter(is_free),
        };
        local.set_port(port.ok_or_else(|| Failure::quiet(libc::EADDRINUSE))?);
        if !is_any_card(ip) {
            let device = port::devices()?.iter().find(|device| device.ip() == ip);
            let missing =
                || Failure::new(libc::EADDRNOTAVAIL, format_args!("{ip} is no card's --ip"));
            let card = self.attach(device.ok_or_else(missing)?)?;
            self.id(id)?.set_card(card);
        }
        let id = self.id(id)?;
        id.set_addresses(local, id.peer);
        id.state = State::Bound;
        Ok(())
    }
}

pub unsafe fn bind(id: *mut abi::CmId, address: *const sockaddr) -> Result<()> {
    let local = unsafe { read(address) }?.ok_or_else(|| Failure::invalid("there is no address"))?;
    lock(&TABLE).bind(id, local)
}

/// A card on the peer's network, or else one that has a gateway, or else the first. The peer's own card is
/// chosen only if it is the only one, so that a program with two tests its cable.
fn device_for(peer: Ipv4Addr) -> Result<&'static Device> {
    let devices = port::devices()?;
    let others = || devices.iter().filter(|device| device.ip() != peer);
    let on_link = others().find(|device| device.network.contains(&peer));
    let routed = others().find(|device| device.gateway.is_some());
    let chosen = on_link.or(routed).or(others().next()).filter(|_| !is_any_card(peer));
    chosen.or(devices.first()).map(|device| &**device).ok_or_else(|| Failure::quiet(libc::ENODEV))
}

pub unsafe fn resolve(
    pointer: *mut abi::CmId,
    source: *const sockaddr,
    peer: *const sockaddr,
) -> Result<()> {
    let peer = unsafe { read(peer) }?.ok_or_else(|| Failure::invalid("there is no peer"))?;
    let (ip, mut table) = (*peer.ip(), lock(&TABLE));
    if let Some(source) = unsafe { read(source) }?
        && matches!(table.id(pointer)?.state, State::New)
    {
        table.bind(pointer, source)?;
    }
    let id = table.id(pointer)?;
    require(matches!(id.state, State::New | State::Bound), "the ID is in use already")?;
    let card = match id.card.clone() {
        Some(card) => card,
        None => table.attach(device_for(ip)?)?,
    };
    let port = card.context.port;
    let ip = if is_any_card(ip) { port.ip() } else { ip };

    // Everyone who waits for one peer shares one thread, which needs the lock to tell them.
    let waits = move |id: &Id| {
        matches!(id.state, State::Resolving) && id.is_on(port) && *id.peer.ip() == ip
    };
    if !table.ids.values().any(waits) {
        let driver = card.context.card;
        let find = move || {
            let found = driver
                .resolve(ip)
                .map_err(|error| Failure::from(error).report("rdma_resolve_addr"));
            for id in lock(&TABLE).ids.values_mut().filter(|id| waits(id)) {
                id.state = if found.is_ok() { State::AddressResolved } else { State::Bound };
                match found {
                    Ok(_) => id.report(abi::RDMA_CM_EVENT_ADDR_RESOLVED, 0),
                    Err(errno) => id.report(abi::RDMA_CM_EVENT_ADDR_ERROR, -errno),
                }
            }
        };
        call::without_signals(|| {
            std::thread::Builder::new().name("ferronic arp".into()).spawn(find)
        })?;
    }
    let id = table.id(pointer)?;
    id.set_card(card);
    id.set_addresses(
        SocketAddrV4::new(port.ip(), id.local.port()),
        SocketAddrV4::new(ip, peer.port()),
    );
    id.state = State::Resolving;
    drop(table);
    complete(pointer)
}

/// On Ethernet there is nothing more to find.
pub fn resolve_route(id: *mut abi::CmId) -> Result<()> {
    with_id(id, |id| {
        require(matches!(id.state, State::AddressResolved), "the ID's address is not resolved")?;
        id.set_path(id.card()?.context.port.mtu);
        id.state = State::RouteResolved;
        id.report(abi::RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
        Ok(())
    })?;
    complete(id)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_bind_addr(id: *mut abi::CmId, address: *const sockaddr) -> c_int {
    or_minus_one("rdma_bind_addr", || unsafe { bind(id, address) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_resolve_addr(
    id: *mut abi::CmId,
    source: *const sockaddr,
    peer: *const sockaddr,
) -> c_int {
    or_minus_one("rdma_resolve_addr", || unsafe { resolve(id, source, peer) })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_resolve_route(id: *mut abi::CmId) -> c_int {
    or_minus_one("rdma_resolve_route", || resolve_route(id))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_src_port(id: *mut abi::CmId) -> u16 {
    unsafe { (*id).source.sin_port }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_dst_port(id: *mut abi::CmId) -> u16 {
    unsafe { (*id).destination.sin_port }
}
