//! The socket that NBD clients connect to.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{self, PathBuf};

use ferronic::{Error, Result, vfio};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// All that means something to a shell or in a URI's query.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A listening socket that only its owner can reach. Dropping it removes its file.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// It replaces a socket that a killed server has left, and nothing else.
    pub fn bind(path: PathBuf) -> Result<Self> {
        let shown = path.display();
        let refuse = |problem| Err(Error::Invalid(format!("{shown} {problem}")));
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                return refuse("exists, and is no socket; give --socket another path");
            }
            match UnixStream::connect(&path) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    fs::remove_file(&path).map_err(|e| Error::os(format!("replace {shown}"), e))?;
                }
                _ => return refuse("is in use; stop its server, or give --socket another path"),
            }
        }
        let listener = vfio::listen_privately(&path)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(|cause| Error::os(format!("listen at {shown}"), cause))?;
        Ok(Self { listener, path })
    }

    /// What clients call it: from any folder, unless that path is too long for a socket's address.
    pub fn uri(&self) -> String {
        let whole = path::absolute(&self.path).ok();
        let whole = whole.filter(|whole| SocketAddr::from_pathname(whole).is_ok());
        let path = whole.as_ref().unwrap_or(&self.path).as_os_str().as_bytes();
        format!("nbd+unix:///?socket={}", percent_encode(path, ESCAPED))
    }

    pub(crate) fn accept(&self) -> io::Result<UnixStream> {
        let (stream, _) = self.listener.accept()?;
        stream.set_nonblocking(true).map(|()| stream)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.path) {
            log::debug!("cannot remove {}: {error}", self.path.display());
        }
    }
}
