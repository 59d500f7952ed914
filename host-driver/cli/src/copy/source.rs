//! The local file of a `put`.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

/// A file whose length is known, so that it can be refused before any of it is written.
pub struct Source {
    pub file: File,
    pub length: u64,
    modified: SystemTime,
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
            let modified = file.metadata()?.modified()?;
            // Files in /proc, and some devices, go on after their apparent end.
            if let Ok(length) = file.seek(SeekFrom::End(0))
                && let Ok(0) = file.read_at(&mut [0], length)
            {
                return Ok(Self { file, length, modified });
            }
        }
        bail!("the length of {} is not known in advance; copy it to a file first", path.display())
    }

    /// Whether it has been written since it was opened, as far as its length and its time tell.
    pub fn has_changed(&self) -> io::Result<bool> {
        let length = (&self.file).seek(SeekFrom::End(0))?;
        Ok((length, self.file.metadata()?.modified()?) != (self.length, self.modified))
    }
}
