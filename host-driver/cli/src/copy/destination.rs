//! The local file of a `get`.
//!
//! As with `cp`, a file that exists keeps its inode, and so its owner, rights, attributes and other
//! names. Unlike with `cp`, it is not touched until every byte has arrived. They gather in a file
//! without a name, of which nothing is left however the process ends.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ferronic::sparse;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use crate::claim;

pub struct Destination {
    path: PathBuf,
    kind: Kind,
    /// Whether it is our own standard output, where no result may then be printed.
    pub is_stdout: bool,
}

enum Kind {
    New {
        staged: File,
        folder: PathBuf,
    },
    Existing {
        staged: File,
        target: File,
    },
    /// A device or a pipe, which is written as the bytes come.
    Direct(File),
}

impl Destination {
    /// It waits for a pipe's reader.
    pub fn open(path: &Path) -> Result<Self> {
        let kind = Kind::open(path).with_context(|| format!("cannot write {}", path.display()))?;
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        let stdout = stdout.and_then(|stdout| stdout.metadata()).map(identity);
        let is_stdout = matches!((stdout, path.metadata().map(identity)), (Ok(a), Ok(b)) if a == b);
        Ok(Self { path: path.into(), kind, is_stdout })
    }

    /// Where the bytes go as they arrive.
    pub fn file(&self) -> &File {
        let (Kind::New { staged: file, .. }
        | Kind::Existing { staged: file, .. }
        | Kind::Direct(file)) = &self.kind;
        file
    }

    /// What an error says of it while bytes are missing.
    pub fn unfinished(&self) -> String {
        let state = match self.kind {
            Kind::Direct(_) => "may hold only part of the export",
            Kind::New { .. } | Kind::Existing { .. } => "was left as it was",
        };
        format!("{} {state}", self.path.display())
    }

    /// Puts the bytes in their place, and on stable storage.
    pub fn keep(self) -> Result<()> {
        let kept = match &self.kind {
            Kind::New { staged, folder } => name(staged, folder, &self.path),
            Kind::Existing { staged, target } => overwrite(staged, target),
            Kind::Direct(file) => sync(file).map_err(Into::into),
        };
        kept.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Kind {
    fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            bail!("for standard output name /dev/stdout, and for a file of that name ./-");
        }
        let target = match File::options().write(true).open(path) {
            Ok(target) => target,
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                bail!("it is a folder; name a file")
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                bail!("there is no such folder")
            }
            Err(_) => {
                let folder = folder_of(path)?;
                return Ok(Self::New { staged: stage_in(&folder)?, folder });
            }
        };
        let kind = target.metadata()?.file_type();
        if kind.is_file() || kind.is_block_device() {
            lock(&target)?;
        }
        if !kind.is_file() {
            return Ok(Self::Direct(target));
        }
        // A file may be writable in a folder that is not.
        let beside = folder_of(path).and_then(|folder| stage_in(&folder));
        Ok(Self::Existing { staged: beside.or_else(|_| tempfile::tempfile())?, target })
    }
}

fn lock(target: &File) -> Result<()> {
    if !claim::for_overwriting(target) {
        bail!(
            "another process, such as `ferronic serve`, has locked it; stop that, or name another file"
        );
    }
    Ok(())
}

/// The folder in which a path ends, after any symbolic links. The file need not exist.
fn folder_of(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    // A circle of links has failed the open already. This is Linux's limit.
    for _ in 0..40 {
        let link = path.read_link();
        path.pop();
        match link {
            Ok(link) => path.push(link),
            Err(_) => break,
        }
    }
    Ok(path)
}

/// A file without a name, which has the rights of any new file there should it get one.
fn stage_in(folder: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let linkable = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666));
    linkable.map(File::from).or_else(|_| tempfile::tempfile_in(folder))
}

fn name(staged: &File, folder: &Path, path: &Path) -> Result<()> {
    staged.sync_all()?;
    let handle = format!("/proc/self/fd/{}", staged.as_raw_fd());
    // It fails on a dangling link, on a name that has been taken since, and on some file systems.
    if rustix::fs::linkat(CWD, handle, CWD, path, AtFlags::SYMLINK_FOLLOW).is_err() {
        let target = File::options().write(true).create(true).truncate(false).open(path)?;
        lock(&target)?;
        overwrite(staged, &target)?;
    }
    match File::open(folder) {
        Ok(folder) => Ok(sync(&folder)?),
        // A folder that may be written need not be readable.
        Err(_) => Ok(rustix::fs::syncfs(staged)?),
    }
}

fn overwrite(staged: &File, target: &File) -> Result<()> {
    let (length, old_length) = (staged.metadata()?.len(), target.metadata()?.len());
    // So a disk that is too full shows before the first old byte is gone.
    sparse::data_extents(staged, 0..length)
        .try_for_each(|extent| sparse::reserve(target, &extent).map(drop))
        .inspect_err(|_| drop(target.set_len(old_length)))
        .context("it was left as it was")?;
    let copy_all = || {
        let mut end = 0;
        for extent in sparse::data_extents(staged, 0..length).chain(Some(length..length)) {
            let hole = end..extent.start.min(old_length);
            if !hole.is_empty() && !sparse::punch_hole(target, &hole)? {
                copy(staged, target, hole)?;
            }
            end = extent.end;
            copy(staged, target, extent)?;
        }
        target.set_len(length)?;
        target.sync_all()
    };
    copy_all().context("it may hold only part of the export")
}

fn copy(mut from: &File, mut to: &File, range: Range<u64>) -> io::Result<()> {
    from.seek(SeekFrom::Start(range.start))?;
    to.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut from.take(range.end - range.start), &mut to).map(drop)
}

/// Pipes and most character devices have nothing to sync, and say so.
fn sync(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|error| match error.kind() {
        ErrorKind::InvalidInput => Ok(()),
        _ => Err(error),
    })
}
