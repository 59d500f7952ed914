//! A file that a server offers, and the block requests on it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use ferronic_bindings::wire::rnbd::{FUA, Io, Operation};

use super::{OpenMode, SECTOR, name_field};
use crate::rtrs::{Buffer, Direction};
use crate::{Error, Result};

/// A file or a block device under a name. Its size is fixed when it is opened.
///
/// If it ends inside a sector, the rest of that sector reads as zeros and takes only zeros.
#[derive(Debug)]
pub struct Export {
    pub(super) name: String,
    pub(super) mode: OpenMode,
    file: File,
    size: u64,
}

impl Export {
    /// Opens the file at `path`, which must exist. Clients know it only as `name`.
    pub fn open(name: &str, path: &Path, mode: OpenMode) -> Result<Self> {
        name_field(name)?;
        let failed = |cause| Error::os(format!("open {}", path.display()), cause);
        // Before the open, which would wait for ever on a pipe.
        let kind = path.metadata().map_err(failed)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            let path = path.display();
            return Err(Error::Invalid(format!("{path} is neither a file nor a block device")));
        }
        let writable = mode == OpenMode::ReadWrite;
        let mut file = File::options().read(true).write(writable).open(path).map_err(failed)?;
        let size = file.seek(SeekFrom::End(0)).map_err(failed)?;
        Ok(Self { name: name.into(), mode, file, size })
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Performs a request of a client that has it open in `mode`.
    pub(super) fn perform(
        &self,
        io: &Io,
        mode: OpenMode,
        direction: Direction,
        data: &Buffer,
    ) -> io::Result<()> {
        let flags = io.operation.get();
        match (Operation::from_raw(flags as u8), direction) {
            (Some(Operation::Read), Direction::Read) => {
                let (position, inside) = self.locate(io, data, libc::EINVAL)?;
                data.part(inside..data.len()).fill(0);
                data.part(0..inside).read_from_file(&self.file, position)
            }
            (Some(Operation::Write), _) if mode != OpenMode::ReadWrite => refuse(libc::EROFS),
            (Some(Operation::Write), Direction::Write) => {
                let (position, inside) = self.locate(io, data, libc::ENOSPC)?;
                if data.part(inside..data.len()).to_vec().iter().any(|&byte| byte != 0) {
                    return refuse(libc::ENOSPC);
                }
                data.part(0..inside).write_to_file(&self.file, position)?;
                if flags & FUA != 0 { self.flush() } else { Ok(()) }
            }
            (Some(Operation::Flush), _) if data.is_empty() => self.flush(),
            (Some(Operation::Read | Operation::Write | Operation::Flush), _) => {
                refuse(libc::EINVAL)
            }
            (Some(Operation::Discard | Operation::SecureErase | Operation::WriteZeroes), _)
            | (None, _) => refuse(libc::EOPNOTSUPP),
        }
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        if self.mode == OpenMode::ReadWrite { self.file.sync_data() } else { Ok(()) }
    }

    /// Where a read or a write starts, and how many of its bytes lie before the end of the file.
    fn locate(&self, io: &Io, data: &Buffer, past_the_end: i32) -> io::Result<(u64, usize)> {
        let length = u64::from(io.length.get());
        if length != data.len() as u64 || !length.is_multiple_of(SECTOR) {
            return refuse(libc::EINVAL);
        }
        if io.sector.get().saturating_add(length / SECTOR) > self.size.div_ceil(SECTOR) {
            return refuse(past_the_end);
        }
        let position = io.sector.get() * SECTOR;
        Ok((position, length.min(self.size.saturating_sub(position)) as usize))
    }
}

pub(super) fn refuse<T>(errno: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}
