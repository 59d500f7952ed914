//! Telling the user that the program ended without having used a card.
//!
//! The message is in a file, which the verbs library removes when any process first uses a card. The library
//! prints it if the program exits before that. But `exec` becomes the program, which may be static, be killed or
//! skip its exit handlers. So a watcher stays behind, until the file or the program is gone.

use std::ffi::{CString, OsStr, OsString};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::{process, ptr};

use anyhow::{Context, Result};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use tempfile::TempPath;

use super::store::Store;

/// How often the watcher looks whether it is still needed.
const INTERVAL_MS: i32 = 500;

/// Dropping it, as happens if the program cannot be run, withdraws the message.
pub struct Notice(TempPath);

impl Notice {
    pub fn post(store: &Store, program: &OsStr) -> Result<Self> {
        let message = format!(
            "ferronic: {} never opened the card, so none of its traffic went through it\n",
            program.display()
        );
        let file = tempfile::Builder::new().prefix("unopened-").tempfile_in(store.path());
        let file = file.and_then(|mut file| file.write_all(message.as_bytes()).map(|()| file));
        let folder = store.path().display();
        let path = file.with_context(|| format!("cannot write in {folder}"))?.into_temp_path();
        // Before Linux 5.3 there is only the library's message.
        if let Ok(program) = pidfd_open(getpid(), PidfdFlags::empty()) {
            start_watcher(&program, &CString::new(path.as_os_str().as_bytes())?, &message);
        }
        Ok(Self(path))
    }

    /// The value of `FERRONIC_UNOPENED`.
    pub fn variable(&self) -> OsString {
        [process::id().to_string().as_ref(), self.0.as_os_str()].join(OsStr::new(" "))
    }
}

/// Forks twice, so that the program has no child that it did not start.
fn start_watcher(program: &OwnedFd, file: &CString, message: &str) {
    // SAFETY: the children make only system calls, on memory that was ready before the `fork`, and never return.
    unsafe {
        match libc::fork() {
            0 if libc::fork() != 0 => libc::_exit(0),
            0 => {}
            -1 => return,
            child => {
                libc::waitpid(child, ptr::null_mut(), 0);
                return;
            }
        }
        // It holds none of the program's pipes but stderr, and gets none of its terminal's signals.
        libc::setsid();
        libc::dup2(program.as_raw_fd(), 0);
        libc::close(1);
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        let mut ended = libc::pollfd { fd: 0, events: libc::POLLIN, revents: 0 };
        while libc::poll(&mut ended, 1, INTERVAL_MS) <= 0 {
            if libc::access(file.as_ptr(), libc::F_OK) != 0 {
                libc::_exit(0);
            }
        }
        if libc::unlink(file.as_ptr()) == 0 {
            libc::write(2, message.as_ptr().cast(), message.len());
        }
        libc::_exit(0)
    }
}
