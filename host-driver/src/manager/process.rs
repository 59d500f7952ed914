//! The birth of a manager's process, which [`launch`] has started from a user's own program.

use std::ffi::CString;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering;
use std::{env, fs, mem, ptr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};

use crate::client::launch;
use crate::ipc::Socket;

/// A service manager or `pkill` that stops a user signals its manager too. The user still needs the card
/// to wind down, and the manager ends after its last user anyway.
const IGNORED_SIGNALS: [libc::c_int; 5] =
    [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGPIPE, libc::SIGXFSZ];

/// Turns a process that was started to be a manager into one, and then does not return.
pub(super) fn take_over_if_asked(manage: fn(Socket)) {
    launch::IS_INITIALISED.store(true, Ordering::Relaxed);
    if env::var_os(launch::VARIABLE).is_none() {
        return;
    }
    // The environment of a program with raised privileges is a stranger's, so it only ends. The fork
    // leaves the user's program without a child to wait for.
    // SAFETY: this is before `main`, so no thread of ours holds a lock.
    if !launch::has_raised_privileges() && unsafe { libc::fork() } == 0 {
        detach();
        // SAFETY: the launcher has made descriptor 0 a socket, and nothing else uses it.
        manage(unsafe { OwnedFd::from_raw_fd(0) }.into());
    }
    // SAFETY: it ends the process, without the exit handlers of a program that never ran.
    unsafe { libc::_exit(0) }
}

/// Lets go of the first user's terminal, files, signals and CPUs. No step is worth failing for.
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
        IGNORED_SIGNALS.into_iter().for_each(|signal| _ = libc::signal(signal, libc::SIG_IGN));
        // A first user that polls on a core of its own would keep the manager from running there.
        libc::sched_setscheduler(0, libc::SCHED_OTHER, &mem::zeroed());
        let every_cpu = [u8::MAX; size_of::<libc::cpu_set_t>()];
        libc::sched_setaffinity(0, every_cpu.len(), every_cpu.as_ptr().cast());
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
    }
    // Each client takes six descriptors.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
}
