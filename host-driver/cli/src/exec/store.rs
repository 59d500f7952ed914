//! The folder in which `exec` keeps what its programs load and read.
//!
//! A program's children may outlive it, so nothing is removed. Folders are named after their contents instead,
//! and later runs share them. Programs run code from here, so only this user may write to it. Anyone may read,
//! since a program may change its user.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, iter};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::StatVfsMountFlags;
use rustix::process::geteuid;
use tempfile::NamedTempFile;

pub struct Store(PathBuf);

impl Store {
    /// Takes the first place that will do.
    pub fn open() -> Result<Self> {
        let variables = ["XDG_RUNTIME_DIR", "HOME"].into_iter().filter_map(env::var_os);
        let shared = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
        let places = iter::once(env::temp_dir()).chain(shared).chain(variables.map(PathBuf::from));
        let mut obstacles = Vec::new();
        for place in places {
            let folder = place
                .canonicalize()
                .unwrap_or(place)
                .join(format!(".ferronic-exec-{}", geteuid().as_raw()));
            match claim(&folder) {
                Ok(()) => return Ok(Self(folder)),
                Err(obstacle) => obstacles.push(format!("{}: {obstacle}", folder.display())),
            }
        }
        obstacles.dedup();
        bail!(
            "there is no folder for the verbs library ({}); set TMPDIR to one",
            obstacles.join("; ")
        )
    }

    pub fn folder(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes a file, unless it is whole already. A crash or a cleaner of `/tmp` may have taken any part of a folder.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.0.join(name);
        let is_whole = || fs::read(&path).is_ok_and(|old| old == contents);
        if is_whole() {
            return Ok(());
        }
        let write = || -> io::Result<()> {
            let folder = path.parent().expect("it is inside the store");
            make_folders(folder)?;
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(contents)?;
            file.as_file().set_permissions(Permissions::from_mode(0o444))?;
            // A file that another `exec` has just made must stay, or its program would load the library twice.
            match file.persist_noclobber(&path) {
                Err(taken) if !is_whole() => Ok(taken.file.persist(&path).map(drop)?),
                _ => Ok(()),
            }
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn link(&self, name: &str, target: &str) -> Result<()> {
        let path = self.0.join(name);
        unless_there(symlink(target, &path))
            .with_context(|| format!("cannot make {}", path.display()))
    }
}

fn claim(folder: &Path) -> Result<()> {
    let is_separator = |byte| b" :;$".contains(byte);
    let is_usable = folder.is_absolute() && !folder.as_os_str().as_bytes().iter().any(is_separator);
    ensure!(is_usable, "LD_PRELOAD cannot hold that path");
    let flags = rustix::fs::statvfs(folder.parent().expect("it has just been joined"))?.f_flag;
    ensure!(!flags.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    ensure!(!flags.contains(StatVfsMountFlags::RDONLY), "it is read-only");
    // Whoever can rename a folder above it can put another in its place.
    for above in folder.ancestors().skip(1) {
        let found = above.metadata()?;
        let is_trusted =
            [geteuid().as_raw(), Path::new("/").metadata()?.uid()].contains(&found.uid());
        let is_guarded = found.mode() & 0o022 == 0 || found.mode() & libc::S_ISVTX != 0;
        ensure!(
            is_trusted && is_guarded,
            "another user could replace it, through {}",
            above.display()
        );
    }
    make_folders(folder)?;
    let found = folder.symlink_metadata()?;
    let is_ours = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
    ensure!(is_ours, "another user could write there");
    Ok(())
}

/// Makes those that are missing, readable by all whatever the umask.
fn make_folders(folder: &Path) -> io::Result<()> {
    if folder.symlink_metadata().is_ok() {
        return Ok(());
    }
    folder.parent().map(make_folders).transpose()?;
    let made = fs::DirBuilder::new().mode(0o755).create(folder);
    unless_there(made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755))))
}

/// Another `exec` may have been first.
fn unless_there(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_others_could_change_or_the_loader_would_split_is_refused() {
        let place = tempfile::tempdir().unwrap();
        let [good, open, link, spaced] =
            ["good", "open", "link", "a b"].map(|it| place.path().join(it));
        fs::create_dir(&open).unwrap();
        fs::set_permissions(&open, Permissions::from_mode(0o775)).unwrap();
        claim(&good).unwrap();
        symlink(&good, &link).unwrap();
        assert!(
            [open.join("below"), open, link, spaced].iter().all(|folder| claim(folder).is_err())
        );
    }

    #[test]
    fn a_damaged_file_is_written_again() {
        let place = tempfile::tempdir().unwrap();
        let store = Store(place.path().into());
        store.write("a/b", b"wh").unwrap();
        store.write("a/b", b"whole").unwrap();
        assert_eq!(fs::read(place.path().join("a/b")).unwrap(), b"whole");
    }
}
