//! Binding an ID to a port, and listening there.
//!
//! Conflicts within the process follow Linux's `cma_check_port`. Each card's manager judges those
//! with other processes, for which a port that the program has named is bound on its cards.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::ops::Range;

use ferronic::{CmPort, cm_sidr};
use libc::sockaddr;

use super::sockets::{self, is_any_card};
use super::{Attachment, Id, Listener, State, TABLE, Table};
use crate::call::{Failure, Result, or_minus_one, require};
use crate::port::{self, Device};
use crate::{abi, lock};

/// Where a port of 0 is taken from, as in Linux.
const FREE_PORTS: Range<u16> = 32768..61000;
/// Ports that are tried for one of 0, while other processes have them.
const PORT_TRIES: usize = 256;
/// Requests whose events the program has not taken, unless it asks for fewer. Further ones wait in
/// the driver.
const BACKLOG: usize = 1024;

/// What decides whether two IDs can have one port.
#[derive(Clone, Copy)]
struct Holder {
    ip: Ipv4Addr,
    is_ipv6: bool,
    afonly: bool,
    is_shared: bool,
}

impl Holder {
    /// The error for binding it where `other` is.
    fn conflict(self, other: Self) -> Option<c_int> {
        let is_apart = self.afonly && other.afonly && self.is_ipv6 != other.is_ipv6;
        if is_apart || (self.is_shared && other.is_shared) {
            None
        } else if is_any_card(self.ip) || is_any_card(other.ip) {
            Some(libc::EADDRNOTAVAIL)
        } else {
            (self.ip == other.ip).then_some(libc::EADDRINUSE)
        }
    }

    /// The cards whose requests it would get. None has an IPv6 address.
    fn devices(self) -> Result<impl Iterator<Item = &'static Device>> {
        let takes_ipv4 = !(self.is_ipv6 && self.afonly);
        let all = port::devices()?.iter().map(|device| &**device);
        Ok(all.filter(move |device| takes_ipv4 && (is_any_card(self.ip) || self.ip == device.ip())))
    }

    /// The manager's refusal names the other process, which is worth a line in the log.
    fn refusal(self, error: ferronic::Error) -> Failure {
        match error {
            ferronic::Error::Invalid(_) if is_any_card(self.ip) => {
                Failure::new(libc::EADDRNOTAVAIL, error)
            }
            ferronic::Error::Invalid(_) => Failure::new(libc::EADDRINUSE, error),
            error => error.into(),
        }
    }
}

impl Id {
    fn holder(&self, ip: Ipv4Addr, is_ipv6: bool) -> Holder {
        let afonly = self.options.afonly.unwrap_or(!is_ipv6);
        Holder { ip, is_ipv6, afonly, is_shared: self.options.reuses_address }
    }

    fn cm_port(&self, port: u16) -> CmPort {
        if self.is_datagram { CmPort::Datagrams(port) } else { CmPort::Connections(port) }
    }

    /// Tells the cards' managers that `RDMA_OPTION_ID_REUSEADDR` has come after the binding.
    pub(super) fn share_port(&mut self) -> Result<()> {
        let port = self.cm_port(self.local.port());
        for (card, binding) in &mut self.bindings {
            *binding = card.manager.bind(port, true)?;
        }
        Ok(())
    }
}

impl Table {
    /// Binds as the program asks. It may go on to listen, so even a port of 0 is claimed from other processes.
    fn bind(&mut self, pointer: *mut abi::CmId, address: SocketAddr) -> Result<()> {
        if address.port() != 0 {
            return self.bind_source(pointer, address);
        }
        for _ in 1..PORT_TRIES {
            let port = self.free_port(pointer)?;
            match self.bind_source(pointer, SocketAddr::new(address.ip(), port)) {
                Err(Failure { errno: libc::EADDRINUSE | libc::EADDRNOTAVAIL, .. }) => {}
                outcome => return outcome,
            }
        }
        let port = self.free_port(pointer)?;
        self.bind_source(pointer, SocketAddr::new(address.ip(), port))
    }

    /// Binds an ID that is about to connect. Other processes do not hear of a port of 0, which spares a call.
    pub(super) fn bind_source(
        &mut self,
        pointer: *mut abi::CmId,
        address: SocketAddr,
    ) -> Result<()> {
        let id = self.id(pointer)?;
        require(matches!(id.state, State::New), "the ID is bound already")?;
        let ip = sockets::ipv4_of(address.ip()).ok_or_else(|| not_a_card(address.ip()))?;
        let (holder, cm_port) = (id.holder(ip, address.is_ipv6()), id.cm_port(address.port()));
        let card = match port::devices()?.iter().find(|device| device.ip() == ip) {
            Some(device) => Some(self.attach(device)?),
            None if is_any_card(ip) => None,
            None => return Err(not_a_card(address.ip())),
        };
        let mut bindings = Vec::new();
        let port = match address.port() {
            0 => self.free_port(pointer)?,
            port => {
                self.check_port(pointer, port, holder)?;
                for device in holder.devices()? {
                    let card = self.attach(device)?;
                    let binding = card.manager.bind(cm_port, holder.is_shared);
                    bindings.push((card, binding.map_err(|error| holder.refusal(error))?));
                }
                port
            }
        };
        let id = self.id(pointer)?;
        card.into_iter().for_each(|card| id.set_card(card));
        id.set_addresses(SocketAddrV4::new(ip, port), id.peer);
        id.show_source(SocketAddr::new(address.ip(), port));
        (id.state, id.bindings) = (State::Bound, bindings);
        (id.has_port, id.is_ipv6) = (true, address.is_ipv6());
        Ok(())
    }

    fn listen(&mut self, pointer: *mut abi::CmId, backlog: c_int) -> Result<()> {
        if matches!(self.id(pointer)?.state, State::New) {
            self.bind(pointer, (Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        let id = self.id(pointer)?;
        require(matches!(id.state, State::Bound), "the ID is in use already")?;
        let (local, is_datagram) = (id.local, id.is_datagram);
        // A listener shares its port with nobody, whatever `RDMA_OPTION_ID_REUSEADDR` says.
        let holder = Holder { is_shared: false, ..id.holder(*local.ip(), id.is_ipv6) };
        self.check_port(pointer, local.port(), holder)?;
        let listen = |card: &Attachment| match is_datagram {
            true => cm_sidr::Listener::open(&card.manager, local.port()).map(Listener::Datagrams),
            false => card.manager.listen(local.port()).map(Listener::Connections),
        };
        let mut listeners = Vec::new();
        for device in holder.devices()? {
            let card = self.attach(device)?;
            let listener = listen(&card).map_err(|error| holder.refusal(error))?;
            listeners.push((card, listener));
        }
        let backlog = if backlog > 0 { BACKLOG.min(backlog as usize) } else { BACKLOG };
        let id = self.id(pointer)?;
        (id.state, id.options.reuses_address) = (State::Listening { listeners, backlog }, false);
        log::debug!("listening at {local}");
        Ok(())
    }

    /// The other IDs that have a port in the same port space.
    fn others_bound(&self, pointer: *mut abi::CmId) -> impl Iterator<Item = &Id> {
        let is_datagram = self.ids[&pointer.addr()].is_datagram;
        let bound = self.ids.values().filter(move |id| id.has_port && id.public() != pointer);
        bound.filter(move |id| id.is_datagram == is_datagram)
    }

    fn check_port(&self, pointer: *mut abi::CmId, port: u16, holder: Holder) -> Result<()> {
        let mut others = self.others_bound(pointer).filter(|id| id.local.port() == port);
        let conflict = others.find_map(|id| holder.conflict(id.holder(*id.local.ip(), id.is_ipv6)));
        conflict.map_or(Ok(()), |errno| Err(Failure::quiet(errno)))
    }

    /// Goes round the range, so that a port is not used again at once. Each process starts
    /// elsewhere, so that few tries meet.
    fn free_port(&mut self, pointer: *mut abi::CmId) -> Result<u16> {
        for _ in FREE_PORTS {
            self.ports_taken += 1;
            let step = (std::process::id() as usize * 97 + self.ports_taken) % FREE_PORTS.len();
            let port = FREE_PORTS.start + step as u16;
            if self.others_bound(pointer).all(|id| id.local.port() != port) {
                return Ok(port);
            }
        }
        Err(Failure::new(libc::EADDRNOTAVAIL, "every port is in use"))
    }
}

/// Programs find their devices by binding each of the machine's addresses, which is no mistake.
fn not_a_card(ip: IpAddr) -> Failure {
    match sockets::is_of_this_machine(ip) {
        true => Failure::quiet(libc::ENODEV),
        false => Failure::new(libc::EADDRNOTAVAIL, format_args!("{ip} is no card's --ip")),
    }
}

pub unsafe fn bind(id: *mut abi::CmId, address: *const sockaddr) -> Result<()> {
    let address = unsafe { sockets::read(address) }?;
    lock(&TABLE).bind(id, address.ok_or_else(|| Failure::invalid("there is no address"))?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_bind_addr(id: *mut abi::CmId, address: *const sockaddr) -> c_int {
    or_minus_one("rdma_bind_addr", || unsafe { bind(id, address) })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: *mut abi::CmId, backlog: c_int) -> c_int {
    or_minus_one("rdma_listen", || lock(&TABLE).listen(id, backlog))
}
