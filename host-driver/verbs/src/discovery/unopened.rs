//! Telling the user that the program ended without having used a card, as an MPI job does that sees none.
//!
//! `FERRONIC_UNOPENED` has the program's process ID and the path of a file, which holds the message. The first
//! process that uses a card removes the file. If it is still there at the end, whoever removes it prints it:
//! this library as the program exits, or else a process that `ferronic exec` has left to watch.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, io, process};

/// It is read before `main`, since a program may clear its environment.
static NOTICE: LazyLock<Option<(u32, PathBuf)>> = LazyLock::new(|| {
    let value = env::var_os("FERRONIC_UNOPENED")?;
    let mut words = value.as_bytes().splitn(2, |&byte| byte == b' ');
    let program = str::from_utf8(words.next()?).ok()?.parse().ok()?;
    Some((program, OsStr::from_bytes(words.next()?).into()))
});

pub fn note_use() {
    // It fails if another process was first.
    NOTICE.as_ref().map(|(_, path)| fs::remove_file(path));
}

#[used]
// SAFETY: the loader calls the functions of this section before `main`.
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn read() {
        LazyLock::force(&NOTICE);
    }
    read
};

#[used]
// SAFETY: `exit` calls the functions of this section.
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn tell() {
        // Some programs close their stderr on the way out, and the watcher still has it.
        if let Some((program, path)) = &*NOTICE
            && *program == process::id()
            && rustix::io::fcntl_getfd(io::stderr()).is_ok()
            && let Ok(message) = fs::read(path)
            && fs::remove_file(path).is_ok()
        {
            io::stderr().write_all(&message).ok();
        }
    }
    tell
};
