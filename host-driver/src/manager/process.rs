//! The birth of a manager's process, which [`launch`] has started from a user's own program.

use std::ffi::CString;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering;
use std::{env, fs, mem, ptr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};

use crate::client::launch;
use crate::ipc::Socket;

/// Turns a process that was started to be a manager into one, and then does not return.
pub(super) fn take_over_if_asked(manage: fn(Socket)) {
    // SAFETY: it only reads what the kernel gave the process at its start.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        // The environment of a program with raised privileges is a stranger's.
        return;
    }
    launch::IS_POSSIBLE.store(true, Ordering::Relaxed);
    if env::var_os(launch::VARIABLE).is_none() {
        return;
    }
    // The fork leaves the user's program without a child to wait for.
    // SAFETY: this is before `main`, so no thread of ours holds a lock.
    if unsafe { libc::fork() } == 0 {
        detach();
        // SAFETY: the launcher has made descriptor 0 a socket, and nothing else uses it.
        manage(unsafe { OwnedFd::from_raw_fd(0) }.into());
    }
    // SAFETY: it ends the process, without the exit handlers of a program that never ran.
    unsafe { libc::_exit(0) }
}

/// Lets go of the first user's terminal, files and signal mask. No step is worth failing for.
fn detach() {
    setsid().ok();
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    let name = CString::new(launch::NAME).expect("the name has no NUL");
    // SAFETY: the descriptors were inherited, and nothing here owns them. The other calls read only
    // their arguments, and zeros are an empty set of signals.
    unsafe {
        open.into_iter().filter(|&fd| fd > 2).for_each(|fd| _ = libc::close(fd));
        libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
    }
    // Each client takes six descriptors.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
}
