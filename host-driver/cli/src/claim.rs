//! The locks that keep a served file from being written behind its server's back.
//!
//! A writable server holds `flock`, so that there is only one. Every server also holds a shared lock
//! on the first byte, which leaves the bytes that QEMU locks alone. `get` needs both to itself. A file
//! system without locks stops nobody.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;

/// Returns false if another process writes the file. The locks last as long as `file` is open.
pub fn for_serving(file: &File, is_writable: bool) -> bool {
    lock_first_byte(file, libc::F_RDLCK) && (!is_writable || lock_for_writing(file))
}

/// Returns false if another process writes or serves the file, which must be open for writing.
pub fn for_overwriting(file: &File) -> bool {
    lock_for_writing(file) && lock_first_byte(file, libc::F_WRLCK)
}

fn lock_for_writing(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn lock_first_byte(file: &File, kind: i32) -> bool {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    let lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 1, l_pid: 0 };
    // SAFETY: this command only reads the structure, which outlives the call.
    let outcome = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) };
    outcome == 0 || io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock
}
