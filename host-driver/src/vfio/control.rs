//! The socket through which a card's owner lets other processes of the same user read the BAR.
//!
//! It speaks the two vfio-user requests that a reader needs, and refuses every other.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::geteuid;
use vfio_bindings::bindings::vfio::VFIO_PCI_BAR0_REGION_INDEX;
use zerocopy::IntoBytes;

use super::connection::Connection;
use super::protocol::{self, MAX_DATA, Message, Receiver, RegionAccess};
use super::{Address, listen_privately};
use crate::Device;

const ENDING: &str = "ctl";
const MAX_READERS: usize = 16;

/// Answers readers until it is dropped.
pub(super) struct ControlSocket {
    path: PathBuf,
    stop: PipeWriter,
    thread: Option<JoinHandle<()>>,
}

impl ControlSocket {
    /// The caller owns the card.
    pub fn serve(address: &Address, device: Arc<dyn Device>) -> io::Result<Self> {
        let path = vacated_path(address, ENDING)?;
        let listener = listen_privately(&path)?;
        listener.set_nonblocking(true)?;
        let (stopped, stop) = io::pipe()?;
        let thread = thread::Builder::new().name("control socket".into()).spawn(move || {
            if let Err(error) = answer_readers(&listener, &stopped, &*device) {
                log::warn!("the control socket of {} has failed: {error}", device.name());
            }
        })?;
        Ok(Self { path, stop, thread: Some(thread) })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // Each step fails only if its work is done: the socket is gone, or the thread has ended.
        let _ = fs::remove_file(&self.path);
        let _ = self.stop.write_all(&[0]);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A connection to the card's owner, if there is one and it answers.
pub(super) fn connect(address: &Address) -> Option<Connection> {
    Connection::open(&socket_path(address, ENDING).ok()?, address.to_string()).ok()
}

/// The process that owns the card, if it can be told. This does not wait for it to answer.
pub(super) fn owner(address: &Address) -> Option<u32> {
    let socket = UnixStream::connect(socket_path(address, ENDING).ok()?).ok()?;
    // Zero stands for a process in another PID namespace.
    u32::try_from(peer(&socket)?.pid).ok().filter(|&pid| pid != 0)
}

/// Who is at the other end of a socket.
pub(super) fn peer(socket: &impl AsFd) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (fd, place) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `size` bytes to `peer`, and none if it fails.
    let status =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size) };
    (status == 0).then_some(peer)
}

/// The caller owns the card, so any socket that is at the path was left by a dead owner.
pub(super) fn vacated_path(address: &Address, ending: &str) -> io::Result<PathBuf> {
    let path = socket_path(address, ending)?;
    if path.symlink_metadata().is_ok_and(|old| old.file_type().is_socket()) {
        fs::remove_file(&path)?;
    }
    Ok(path)
}

/// Where the card's owner has its socket with this ending.
pub(super) fn socket_path(address: &Address, ending: &str) -> io::Result<PathBuf> {
    match address {
        Address::Socket(link) if link.is_symlink() => {
            Ok(link.canonicalize()?.with_extension(ending))
        }
        Address::Socket(card) => Ok(card.with_extension(ending)),
        Address::Pci(name) => {
            // Not $XDG_RUNTIME_DIR or $TMPDIR, on which a service and a shell would disagree.
            let user = geteuid().as_raw();
            let folder = PathBuf::from(format!("/tmp/ferronic-{user}"));
            DirBuilder::new().mode(0o700).recursive(true).create(&folder)?;
            let found = folder.symlink_metadata()?;
            if found.uid() != user || found.mode() & 0o077 != 0 {
                return Err(io::Error::other(format!("{} is not ours alone", folder.display())));
            }
            Ok(folder.join(format!("{name}.{ending}")))
        }
    }
}

fn answer_readers(
    listener: &UnixListener,
    stop: &PipeReader,
    device: &dyn Device,
) -> io::Result<()> {
    let mut readers: Vec<(UnixStream, Receiver)> = Vec::new();
    loop {
        let sockets = readers.iter().map(|(socket, _)| socket.as_fd());
        let fds = [stop.as_fd(), listener.as_fd()].into_iter().chain(sockets);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        if !fds[0].revents().is_empty() {
            return Ok(());
        }
        // A reader that does not take its answers is dropped, since we must never wait for one.
        readers.retain_mut(|(socket, receiver)| match receiver.receive(socket) {
            Ok(Some(request)) => socket.write_all(&request.reply(answer(&request, device))).is_ok(),
            Ok(None) => true,
            Err(_) => false,
        });
        match listener.accept() {
            Ok((socket, _)) => {
                socket.set_nonblocking(true)?;
                readers.insert(0, (socket, Receiver::default()));
                readers.truncate(MAX_READERS);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

fn answer(request: &Message, device: &dyn Device) -> Result<Vec<u8>, Errno> {
    match request.header.command {
        protocol::VERSION => Ok(protocol::version(1)),
        protocol::REGION_READ => {
            let (access, _) = request.parse::<RegionAccess>()?;
            let offset = u32::try_from(access.offset).map_err(|_| Errno::INVAL)?;
            let count = access.count as usize;
            if access.region != VFIO_PCI_BAR0_REGION_INDEX
                || count > MAX_DATA
                || !count.is_multiple_of(4)
            {
                return Err(Errno::INVAL);
            }
            let mut words = vec![0; count / 4];
            device.read_words(offset, &mut words).map_err(|_| Errno::IO)?;
            Ok([access.as_bytes(), words.as_bytes()].concat())
        }
        _ => Err(Errno::PERM),
    }
}
