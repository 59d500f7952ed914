//! A TAP interface: making or attaching to it, giving it the card's identity, and its frames.
//!
//! Only what the interface lacks is changed. So one that an administrator has prepared needs no
//! privilege.

use std::ffi::{c_char, c_ulong};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Error, Result, anyhow};
use ipnet::Ipv4Net;
use rustix::io::Errno;

use super::netlink::Link;

const CLONE_DEVICE: &str = "/dev/net/tun";
const CAP_NET_ADMIN: c_ulong = 12;

/// An interface that this made goes when it is dropped. A persistent one stays, without carrier.
pub struct Tap {
    name: String,
    file: File,
    link: Link,
    /// The address that it lacked. Left on a persistent interface, that would outrank its successor.
    added: Option<Ipv4Net>,
}

/// Reads the value of `--tap`. The kernel would take a `%` for a pattern, and choose the name itself.
pub fn name(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
    let fits = (1..libc::IFNAMSIZ).contains(&text.len());
    if fits && text.bytes().all(is_allowed) && ![".", "..", "all", "default"].contains(&text) {
        return Ok(text.into());
    }
    Err("give an interface's name, such as roce0: up to 15 characters, without spaces, '/', ':' or '%'"
        .into())
}

/// Keeps an ambient CAP_NET_ADMIN from the card's manager, which this process may start, and which
/// may outlive it.
pub fn withhold_capability() {
    let (lower, unused) = (libc::PR_CAP_AMBIENT_LOWER as c_ulong, 0 as c_ulong);
    // SAFETY: it takes no pointers. It fails only on a kernel that has no ambient capabilities.
    unsafe { libc::prctl(libc::PR_CAP_AMBIENT, lower, CAP_NET_ADMIN, unused, unused) };
}

impl Tap {
    /// Attaches to the persistent TAP of this [`name`], or else makes a new one.
    pub fn open(name: &str) -> Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(CLONE_DEVICE);
        let file = file.map_err(|cause| {
            let remedy = match cause.kind() {
                ErrorKind::PermissionDenied => "this user must be allowed to read and write it",
                _ => "run `sudo modprobe tun`, or give that device to the container",
            };
            anyhow!("--tap needs {CLONE_DEVICE}: {cause}; {remedy}")
        })?;
        attach(&file, name).map_err(|cause| match Errno::from_io_error(&cause) {
            Some(Errno::BUSY) => {
                anyhow!("{name} is in use by another program; stop that, or choose another name")
            }
            Some(Errno::INVAL) => {
                anyhow!("{name} exists, and is not a TAP with one queue; choose another name")
            }
            Some(Errno::PERM) => anyhow!(
                "making {name} needs CAP_NET_ADMIN; run as root, or prepare it with \
                 `sudo ip tuntap add {name} mode tap user $USER`"
            ),
            _ => anyhow!("cannot make the interface {name}: {cause}"),
        })?;
        let link = Link::named(name).with_context(|| format!("cannot find {name}"))?;
        Ok(Self { name: name.into(), file, link, added: None })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has_address(&self, ip: Ipv4Addr) -> Result<bool> {
        let all = self.link.addresses();
        Ok(all
            .with_context(|| format!("cannot list the addresses of {}", self.name))?
            .contains(&ip))
    }

    /// Gives it the card's MAC and IP addresses, and sets it up.
    pub fn configure(&mut self, mac: [u8; 6], ip: Ipv4Net) -> Result<()> {
        let name = &self.name;
        set_mac(&self.file, mac)
            .with_context(|| format!("cannot give {name} the card's MAC address"))?;
        let failure = |what: &str, command: &str, cause: io::Error| match cause.kind() {
            ErrorKind::PermissionDenied => {
                anyhow!("cannot {what} without CAP_NET_ADMIN; first run `sudo ip {command}`")
            }
            _ => anyhow!("cannot {what}: {cause}"),
        };
        if !self.has_address(ip.addr())? {
            let (what, command) =
                (format!("give {name} its address"), format!("address add {ip} dev {name}"));
            self.link.add_address(ip).map_err(|cause| failure(&what, &command, cause))?;
            self.added = Some(ip);
        }
        let (what, command) = (format!("set {name} up"), format!("link set {name} up"));
        self.link.bring_up().map_err(|cause| failure(&what, &command, cause))
    }

    /// Takes the next frame that the kernel sends, without blocking. It is cut to fit `buffer`.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Result<Option<&'a mut [u8]>> {
        match rustix::io::read(&self.file, &mut *buffer) {
            Ok(length) => {
                let length = length.min(buffer.len());
                Ok(Some(&mut buffer[..length]))
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            Err(errno) => Err(self.failure(errno)),
        }
    }

    /// Hands the kernel a frame that has arrived.
    pub fn deliver(&self, frame: &[u8]) -> Result<()> {
        match rustix::io::write(&self.file, frame) {
            // The interface is down, the frame is a runt, or there is no room: any NIC drops those.
            Ok(_) | Err(Errno::IO | Errno::INVAL | Errno::AGAIN | Errno::NOMEM | Errno::NOBUFS) => {
                Ok(())
            }
            Err(errno) => Err(self.failure(errno)),
        }
    }

    fn failure(&self, errno: Errno) -> Error {
        match errno {
            // A read that meets the deletion half way gets the second.
            Errno::BADFD | Errno::FAULT => anyhow!("the interface {} has been deleted", self.name),
            _ => anyhow!("the interface {} has failed: {errno}", self.name),
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let (Some(ip), Ok(all)) = (self.added, self.link.addresses()) else { return };
        // Linux would remove the later addresses in its network along with it.
        if all.iter().filter(|&address| ip.contains(address)).eq([&ip.addr()]) {
            self.link.remove_address(ip).ok();
        }
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn attach(file: &File, name: &str) -> io::Result<()> {
    let mut request = blank_request();
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as _;
    // SAFETY: the call reads and writes one `ifreq`.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    // A persistent TAP keeps the offloads of its last user, and would leave checksums to us.
    // SAFETY: the argument is a number.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, 0 as c_ulong) })
}

/// Through the TAP's own descriptor, this needs no capability.
fn set_mac(file: &File, mac: [u8; 6]) -> io::Result<()> {
    let sa_data = std::array::from_fn(|at| mac.get(at).map_or(0, |&byte| byte as c_char));
    let mut request = blank_request();
    request.ifr_ifru.ifru_hwaddr = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data };
    // SAFETY: the call reads one `ifreq`.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::SIOCSIFHWADDR as _, &raw mut request) })
}

fn blank_request() -> libc::ifreq {
    // SAFETY: it is a C structure of numbers and raw pointers.
    unsafe { std::mem::zeroed() }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_the_kernel_keeps_as_they_are_pass() {
        assert!(["a", "roce0", "fifteen-letters", "eth0.7"].iter().all(|text| name(text).is_ok()));
        for text in ["", "sixteen--letters", "a b", "a/b", "a:1", "tap%d", "..", "all", "é"] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
