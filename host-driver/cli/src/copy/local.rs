//! The local file of a copy.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// A file whose length is known, so that it can be refused before any of it is written.
pub struct Source {
    pub file: File,
    pub length: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let failure = || format!("cannot read {}", path.display());
        // Before the open, which would wait for ever on a pipe.
        let kind = path.metadata().with_context(failure)?.file_type();
        if kind.is_dir() {
            bail!("{} is a folder; name a file, or make one with tar", path.display());
        }
        if !kind.is_fifo() && !kind.is_socket() {
            let mut file = File::open(path).with_context(failure)?;
            // Files in /proc, and some devices, go on after their apparent end.
            if let Ok(length) = file.seek(SeekFrom::End(0))
                && let Ok(0) = file.read_at(&mut [0], length)
            {
                return Ok(Self { file, length });
            }
        }
        bail!("the length of {} is not known in advance; copy it to a file first", path.display())
    }
}

/// Where a get writes.
pub enum Destination {
    /// A new file beside the target, which is deleted unless it is kept.
    File { new: NamedTempFile, target: PathBuf },
    /// A device, which cannot be replaced and so is written in place.
    Device(File),
}

impl Destination {
    pub fn create(path: &Path) -> Result<Self> {
        Self::try_create(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn try_create(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            bail!("standard output is not supported; name a file, or ./- for one of that name");
        }
        let existing = match path.metadata() {
            Ok(existing) => existing,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                bail!("there is no such folder")
            }
            Err(_) => return Ok(Self::beside(std::path::absolute(path)?, 0o666)?),
        };
        let kind = existing.file_type();
        if kind.is_dir() || kind.is_fifo() || kind.is_socket() {
            bail!("it is a folder or a pipe; name a file");
        }
        // This also respects a file that is write-protected.
        let file = File::options().write(true).open(path)?;
        if !kind.is_file() {
            return Ok(Self::Device(file));
        }
        // Through a symbolic link, what it points to is replaced.
        let destination = Self::beside(fs::canonicalize(path)?, 0o600)?;
        let permissions = Permissions::from_mode(existing.permissions().mode() & 0o777);
        destination.file().set_permissions(permissions)?;
        Ok(destination)
    }

    fn beside(target: PathBuf, mode: u32) -> io::Result<Self> {
        let new = tempfile::Builder::new()
            .prefix(".ferronic-get-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(target.parent().unwrap_or(&target))?;
        Ok(Self::File { new, target })
    }

    pub fn file(&self) -> &File {
        match self {
            Self::File { new, .. } => new.as_file(),
            Self::Device(file) => file,
        }
    }

    /// Puts the new file on the disk, and only then in the place of the old one.
    pub fn keep(self) -> Result<()> {
        let Self::File { new, target } = self else { return Ok(()) };
        let failure = || format!("cannot write {}", target.display());
        new.as_file().sync_all().with_context(failure)?;
        new.persist(&target).map(drop).map_err(io::Error::from).with_context(failure)
    }
}
