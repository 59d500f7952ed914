//! Listening sockets that only their owner can reach. Whoever connects to one of ours can drive a
//! card or write a disk, so that must not depend on the umask.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use rustix::fs::{Mode, fchmod};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const OWNER_ONLY: u32 = 0o600;
/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: i32 = i32::MAX;

/// Like [`UnixListener::bind`], with the same errors and as blocking, but the socket's file has mode
/// 0600 whatever the umask, and never a wider one.
pub fn listen_privately(path: &Path) -> io::Result<UnixListener> {
    listen_with(path, SocketType::STREAM).map(Into::into)
}

pub(super) fn listen_with(path: &Path, kind: SocketType) -> io::Result<OwnedFd> {
    // rustix would also take a path of 108 bytes, to which most clients cannot connect.
    SocketAddr::from_pathname(path)?;
    let flags = SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, kind, flags, None)?;
    // Linux makes the file with the socket's own mode, less the umask.
    fchmod(&socket, Mode::from_raw_mode(OWNER_ONLY))?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    // A umask may also take the owner's rights away. Nobody can connect before `listen`.
    let listen = || {
        if path.symlink_metadata()?.permissions().mode() & 0o777 != OWNER_ONLY {
            fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY))?;
        }
        Ok(net::listen(&socket, BACKLOG)?)
    };
    listen().inspect_err(|_: &io::Error| drop(fs::remove_file(path)))?;
    Ok(socket)
}
