//! A file that a server offers, and the block requests on it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::OnceLock;

use ferronic_bindings::wire::rnbd::{FUA, Io, Operation};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::{OpenMode, SECTOR, name_field};
use crate::rtrs::{Buffer, Direction};
use crate::{Error, Result};

/// The longest range to discard or zero: 64 MiB. It bounds how long one request can hold the server
/// up, should the zeros have to be written.
pub(super) const MAX_RANGE_SECTORS: u32 = 1 << 17;

/// A file or a block device under a name. Its size is fixed when it is opened.
///
/// If it ends inside a sector, the rest of that sector reads as zeros and takes only zeros.
#[derive(Debug)]
pub struct Export {
    pub(super) name: String,
    pub(super) mode: OpenMode,
    file: File,
    size: u64,
    /// The errno of the first flush that failed. The kernel reports a lost write only once, so a
    /// client that flushes again would otherwise hear that all is well.
    lost_write: OnceLock<i32>,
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
        let writable = mode.is_writable();
        let mut file = File::options().read(true).write(writable).open(path).map_err(failed)?;
        let size = file.seek(SeekFrom::End(0)).map_err(failed)?;
        Ok(Self { name: name.into(), mode, file, size, lost_write: OnceLock::new() })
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
        let Some(operation) = Operation::from_raw(flags as u8) else {
            return refuse(libc::EOPNOTSUPP);
        };
        let carries_its_bytes = u64::from(io.length.get()) == data.len() as u64;
        match (operation, direction) {
            (Operation::Read, Direction::Read) if carries_its_bytes => {
                let range = self.locate(io, libc::EINVAL)?;
                let inside = (range.end - range.start) as usize;
                data.part(inside..data.len()).fill(0);
                return data.part(0..inside).read_from_file(&self.file, range.start);
            }
            (Operation::Flush, _) if data.is_empty() => return self.flush(),
            (Operation::Read | Operation::Flush, _) => return refuse(libc::EINVAL),
            (Operation::SecureErase, _) => return refuse(libc::EOPNOTSUPP),
            _ if !mode.is_writable() => return refuse(libc::EROFS),
            (Operation::Write, Direction::Write) if carries_its_bytes => {
                let range = self.locate(io, libc::ENOSPC)?;
                let inside = (range.end - range.start) as usize;
                if data.part(inside..data.len()).to_vec().iter().any(|&byte| byte != 0) {
                    return refuse(libc::ENOSPC);
                }
                data.part(0..inside).write_to_file(&self.file, range.start)?;
            }
            (Operation::Discard | Operation::WriteZeroes, _) if data.is_empty() => {
                let range = self.locate(io, libc::ENOSPC)?;
                // A discard is only a hint.
                if !self.punch_hole(&range)? && operation == Operation::WriteZeroes {
                    self.write_zeroes(range)?;
                }
            }
            (Operation::Write | Operation::Discard | Operation::WriteZeroes, _) => {
                return refuse(libc::EINVAL);
            }
        }
        if flags & FUA != 0 { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        if self.mode.is_writable()
            && let Err(error) = self.file.sync_data()
        {
            self.lost_write.get_or_init(|| error.raw_os_error().unwrap_or(libc::EIO));
        }
        self.lost_write.get().map_or(Ok(()), |&errno| refuse(errno))
    }

    /// The bytes of a request that lie before the end of the file.
    fn locate(&self, io: &Io, past_the_end: i32) -> io::Result<Range<u64>> {
        let length = u64::from(io.length.get());
        if !length.is_multiple_of(SECTOR) || length / SECTOR > MAX_RANGE_SECTORS.into() {
            return refuse(libc::EINVAL);
        }
        if io.sector.get().saturating_add(length / SECTOR) > self.size.div_ceil(SECTOR) {
            return refuse(past_the_end);
        }
        let start = io.sector.get() * SECTOR;
        Ok(start.min(self.size)..(start + length).min(self.size))
    }

    /// Frees a range, which then reads as zeros. It returns false if the file cannot.
    fn punch_hole(&self, range: &Range<u64>) -> io::Result<bool> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match fallocate(&self.file, flags, range.start, range.end - range.start) {
            Ok(()) => Ok(true),
            // The second is for no bytes, or for part of a device's block.
            Err(Errno::OPNOTSUPP | Errno::INVAL) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    fn write_zeroes(&self, range: Range<u64>) -> io::Result<()> {
        let zeroes = vec![0; 1 << 16];
        range.clone().step_by(zeroes.len()).try_for_each(|at| {
            self.file.write_all_at(&zeroes[..zeroes.len().min((range.end - at) as usize)], at)
        })
    }
}

pub(super) fn refuse<T>(errno: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}
