//! The defaults that a sanitizer asks for as it starts. A program's own definitions outrank these.

use std::ffi::c_char;

use crate::fork;

/// AddressSanitizer refuses to start behind a preloaded library, lest that hide `malloc`. Ours hides only
/// functions that it passes on. `exec` also sets `ASAN_OPTIONS`, which scripts may replace.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// The leak checker asks at exit. In a child of `fork`, what our threads held has been left without them.
#[unsafe(no_mangle)]
extern "C" fn __lsan_default_suppressions() -> *const c_char {
    match fork::generation() {
        0 => c"".as_ptr(),
        _ => c"leak:libibverbs.so.1\nleak:__cxa_thread_atexit_impl\n".as_ptr(),
    }
}

/// ThreadSanitizer sees our calls of `malloc` and `memcpy`, but not the locks that order them.
#[unsafe(no_mangle)]
extern "C" fn __tsan_default_suppressions() -> *const c_char {
    c"called_from_lib:libibverbs.so.1\n".as_ptr()
}
