//! An interface's state and IPv4 addresses, through the kernel's routing socket.
//!
//! The older ioctls see only an interface's first address, and replace it instead of adding one.
//! The structures are those of `linux/netlink.h`, `linux/rtnetlink.h` and `linux/if_addr.h`.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use ipnet::Ipv4Net;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netdevice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Messages and their attributes start at multiples of this.
const ALIGN: usize = 4;
/// More than the kernel puts in one datagram.
const DATAGRAM: usize = 64 << 10;
const UP: u32 = libc::IFF_UP as u32;

/// `nlmsghdr`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// `ifinfomsg`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LinkMessage {
    family_and_type: [u16; 2],
    index: u32,
    flags: u32,
    changed_flags: u32,
}

/// `ifaddrmsg`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct AddressMessage {
    family: u8,
    prefix_len: u8,
    flags: u8,
    scope: u8,
    index: u32,
}

/// `rtattr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attribute {
    length: u16,
    kind: u16,
}

/// One interface.
pub struct Link {
    socket: OwnedFd,
    index: u32,
}

impl Link {
    pub fn named(name: &str) -> io::Result<Self> {
        let socket =
            net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        Ok(Self { index: netdevice::name_to_index(&socket, name)?, socket })
    }

    /// Needs no privilege if it is up already.
    pub fn bring_up(&self) -> io::Result<()> {
        let link = LinkMessage { index: self.index, ..Default::default() };
        let answers = self.ask(libc::RTM_GETLINK, libc::NLM_F_ACK, link.as_bytes())?;
        if split::<LinkMessage>(&answers.concat())?.0.flags & UP != 0 {
            return Ok(());
        }
        let change = LinkMessage { flags: UP, changed_flags: UP, ..link };
        self.ask(libc::RTM_SETLINK, libc::NLM_F_ACK, change.as_bytes()).map(drop)
    }

    pub fn addresses(&self) -> io::Result<Vec<Ipv4Addr>> {
        let all = AddressMessage { family: libc::AF_INET as u8, ..Default::default() };
        let mut found = Vec::new();
        for answer in self.ask(libc::RTM_GETADDR, libc::NLM_F_DUMP, all.as_bytes())? {
            let (address, mut attributes) = split::<AddressMessage>(&answer)?;
            while address.index == self.index && !attributes.is_empty() {
                let length = split::<Attribute>(attributes)?.0.length;
                let (attribute, value) = split::<Attribute>(take(&mut attributes, length.into())?)?;
                if attribute.kind == libc::IFA_LOCAL {
                    found.push(split::<[u8; 4]>(value)?.0.into());
                }
            }
        }
        Ok(found)
    }

    /// Adds an address, and so the route to its network.
    pub fn add_address(&self, ip: Ipv4Net) -> io::Result<()> {
        self.change_address(libc::RTM_NEWADDR, libc::NLM_F_CREATE | libc::NLM_F_EXCL, ip)
    }

    pub fn remove_address(&self, ip: Ipv4Net) -> io::Result<()> {
        self.change_address(libc::RTM_DELADDR, 0, ip)
    }

    fn change_address(&self, kind: u16, flags: libc::c_int, ip: Ipv4Net) -> io::Result<()> {
        let (family, prefix_len) = (libc::AF_INET as u8, ip.prefix_len());
        let address =
            AddressMessage { family, prefix_len, index: self.index, ..Default::default() };
        let body = [address.as_bytes(), &local_address(ip.addr())].concat();
        self.ask(kind, libc::NLM_F_ACK | flags, &body).map(drop)
    }

    /// Returns the bodies of the answers, up to the acknowledgement or the end of the dump.
    fn ask(&self, kind: u16, flags: libc::c_int, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let length = (size_of::<Header>() + body.len()) as u32;
        let flags = (libc::NLM_F_REQUEST | flags) as u16;
        let header = Header { length, kind, flags, ..Default::default() };
        net::send(&self.socket, &[header.as_bytes(), body].concat(), SendFlags::empty())?;
        let (mut buffer, mut answers) = (vec![0; DATAGRAM], Vec::new());
        loop {
            let (length, _) = net::recv(&self.socket, &mut buffer[..], RecvFlags::empty())?;
            let mut messages = &buffer[..length];
            while !messages.is_empty() {
                let length = split::<Header>(messages)?.0.length;
                let (header, body) = split::<Header>(take(&mut messages, length as usize)?)?;
                if matches!(header.kind.into(), libc::NLMSG_ERROR | libc::NLMSG_DONE) {
                    return match split::<i32>(body)?.0 {
                        0 => Ok(answers),
                        code => Err(io::Error::from_raw_os_error(-code)),
                    };
                }
                answers.push(body.to_vec());
            }
        }
    }
}

/// The attribute that gives an interface's own address.
fn local_address(ip: Ipv4Addr) -> Vec<u8> {
    let length = (size_of::<Attribute>() + ip.octets().len()) as u16;
    [Attribute { length, kind: libc::IFA_LOCAL }.as_bytes(), &ip.octets()].concat()
}

fn split<T: FromBytes>(bytes: &[u8]) -> io::Result<(T, &[u8])> {
    T::read_from_prefix(bytes).map_err(|_| io::ErrorKind::InvalidData.into())
}

/// Takes one message or attribute, and its padding, off the front of a series.
fn take<'a>(series: &mut &'a [u8], length: usize) -> io::Result<&'a [u8]> {
    let first = series.get(..length).filter(|_| length > 0).ok_or(io::ErrorKind::InvalidData)?;
    *series = series.get(length.next_multiple_of(ALIGN)..).unwrap_or_default();
    Ok(first)
}
