//! The cards' entries in `/sys` and `/dev`.
//!
//! `ferronic exec` has written them into the folder that `FERRONIC_ROOT` names. Each function here that is given
//! one of those paths passes it on with that folder in front. None of them removes or changes an entry.
//!
//! A thread may be cancelled in these calls, so no frame here has a destructor.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::absent;

const DEVICE_FILES: &[u8] = b"/dev/infiniband";
/// These hide the kernel's, as the list of devices does.
const FOLDERS: [&[u8]; 3] =
    [b"/sys/class/infiniband", b"/sys/class/infiniband_verbs", DEVICE_FILES];
/// The kernel may have an interface whose name starts like that too.
const INTERFACES: &[u8] = b"/sys/class/net/ferronic";

type Path = *const c_char;
type Pointer = *mut c_void;

fn is_within(path: &[u8], folder: &[u8]) -> bool {
    matches!(path.strip_prefix(folder), Some([] | [b'/', ..]))
}

/// Calls `act` with the path that stands for `path`.
unsafe fn redirect<T>(path: Path, act: impl FnOnce(Path) -> T + Copy) -> T {
    let text = if path.is_null() { &[] } else { unsafe { CStr::from_ptr(path) }.to_bytes() };
    if text.starts_with(INTERFACES) || FOLDERS.iter().any(|folder| is_within(text, folder)) {
        return redirect_ours(path, text, act);
    }
    act(path)
}

/// It is apart, so that other paths need little stack.
#[cold]
#[inline(never)]
fn redirect_ours<T>(path: Path, text: &[u8], act: impl FnOnce(Path) -> T + Copy) -> T {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let Some(root) = root().filter(|root| root.len() + text.len() < buffer.len()) else {
        return act(path);
    };
    buffer[..root.len()].copy_from_slice(root);
    buffer[root.len()..][..text.len()].copy_from_slice(text);
    let moved = CStr::from_bytes_until_nul(&buffer).expect("the buffer is longer than the path");
    let kind = || rustix::fs::stat(moved).map(|it| rustix::fs::FileType::from_raw_mode(it.st_mode));
    if text.starts_with(INTERFACES) && kind().is_err() {
        act(path)
    } else if is_within(text, DEVICE_FILES) && kind() == Ok(rustix::fs::FileType::RegularFile) {
        // Programs want a character device that they may read and write, which only root could make.
        act(c"/dev/null".as_ptr())
    } else {
        act(moved.as_ptr())
    }
}

fn root() -> Option<&'static [u8]> {
    static ROOT: OnceLock<Option<CString>> = OnceLock::new();
    let read = || CString::new(std::env::var_os("FERRONIC_ROOT")?.into_vec()).ok();
    ROOT.get_or_init(read).as_deref().map(CStr::to_bytes)
}

/// Each line has the functions of one signature, in which the path is set apart by semicolons.
///
/// `open` and `openat` are variadic. On Linux their mode travels as a fixed argument would.
macro_rules! redirected {
    ($($($name:ident)+ : $arguments:tt -> $result:ty = $failure:expr;)*) => {
        $($(redirected!(@one $name $arguments $result, $failure);)+)*
    };
    (@one $name:ident ($($before:ident: $early:ty),*; path; $($after:ident: $late:ty),*)
        $result:ty, $failure:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            $($before: $early,)* path: Path, $($after: $late),*
        ) -> $result {
            type Function = unsafe extern "C-unwind" fn($($early,)* Path, $($late),*) -> $result;
            match unsafe { hidden!($name: Function) } {
                Some(hidden) => unsafe {
                    redirect(path, |path| hidden($($before,)* path, $($after),*))
                },
                None => absent($failure),
            }
        }
    };
}

redirected! {
    open open64: (; path; flags: c_int, mode: c_uint) -> c_int = -1;
    openat openat64: (folder: c_int; path; flags: c_int, mode: c_uint) -> c_int = -1;
    __open_2 __open64_2 access eaccess euidaccess: (; path; flags: c_int) -> c_int = -1;
    __openat_2 __openat64_2: (folder: c_int; path; flags: c_int) -> c_int = -1;
    faccessat: (folder: c_int; path; mode: c_int, flags: c_int) -> c_int = -1;
    fopen fopen64: (; path; mode: Pointer) -> Pointer = null_mut();
    opendir canonicalize_file_name: (; path;) -> Pointer = null_mut();
    chdir: (; path;) -> c_int = -1;
    scandir scandir64: (; path; out: Pointer, filter: Pointer, order: Pointer) -> c_int = -1;
    glob glob64: (; path; flags: c_int, on_error: Pointer, out: Pointer) -> c_int = libc::GLOB_ABORTED;
    stat stat64 lstat lstat64: (; path; out: Pointer) -> c_int = -1;
    fstatat fstatat64: (folder: c_int; path; out: Pointer, flags: c_int) -> c_int = -1;
    statx: (folder: c_int; path; flags: c_int, mask: c_uint, out: Pointer) -> c_int = -1;
    // Programs that were built against glibc 2.32 or older call these for `stat`.
    __xstat __xstat64 __lxstat __lxstat64: (version: c_int; path; out: Pointer) -> c_int = -1;
    __fxstatat __fxstatat64: (version: c_int, folder: c_int; path; out: Pointer, flags: c_int) -> c_int = -1;
    readlink: (; path; out: Pointer, room: usize) -> isize = -1;
    readlinkat: (folder: c_int; path; out: Pointer, room: usize) -> isize = -1;
    realpath: (; path; out: Pointer) -> Pointer = null_mut();
    __realpath_chk: (; path; out: Pointer, room: usize) -> Pointer = null_mut();
    // `ls -l` asks for these.
    getxattr lgetxattr: (; path; name: Pointer, out: Pointer, room: usize) -> isize = -1;
    listxattr llistxattr: (; path; out: Pointer, room: usize) -> isize = -1;
}
