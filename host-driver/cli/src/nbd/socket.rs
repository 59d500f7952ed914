//! The socket that NBD clients connect to.

use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail};

use super::client::{self, Office};

/// Each has two threads, and memory for its commands.
const MAX_CLIENTS: usize = 64;

/// Dropping it removes its file.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// It replaces a socket that a killed server has left, and nothing else.
    pub fn bind(path: PathBuf) -> Result<Self> {
        let shown = path.display();
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                bail!("{shown} exists, and is no socket; give --socket another path");
            }
            match UnixStream::connect(&path) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    fs::remove_file(&path).with_context(|| format!("cannot replace {shown}"))?;
                }
                _ => bail!("{shown} is in use; stop its server, or give --socket another path"),
            }
        }
        let listener =
            UnixListener::bind(&path).with_context(|| format!("cannot listen at {shown}"))?;
        Ok(Self { listener, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Admits clients in the background, until the process ends.
    pub fn serve(&self, office: Office) -> Result<()> {
        let (listener, office) = (self.listener.try_clone()?, Arc::new(office));
        thread::Builder::new().name("nbd".into()).spawn(move || {
            for stream in listener.incoming() {
                if let Err(error) = stream.map_err(Into::into).and_then(|one| admit(one, &office)) {
                    log::warn!("refused an NBD client: {error}");
                    // What has run out, such as file descriptors, takes a moment to come back.
                    thread::sleep(Duration::from_millis(500));
                }
            }
        })?;
        Ok(())
    }
}

fn admit(stream: UnixStream, office: &Arc<Office>) -> Result<()> {
    if Arc::strong_count(office) > MAX_CLIENTS {
        bail!("there are {MAX_CLIENTS} already");
    }
    let office = office.clone();
    thread::Builder::new().name("nbd client".into()).spawn(move || {
        match client::serve(&stream, &office) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                log::warn!("dropped an NBD client, which {error}");
            }
            ended => log::debug!("an NBD client has left: {ended:?}"),
        }
    })?;
    Ok(())
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.path) {
            log::debug!("cannot remove {}: {error}", self.path.display());
        }
    }
}
