//! Showing the cards to programs that look for them outside libibverbs.
//!
//! Without a kernel driver a card has no entry in `/sys` or `/dev`, and no network interface. This library is
//! preloaded, so it stands in front of the C library's functions for those, which needs no privilege.

/// The definition of a C function that ours hides: the C library's, or a sanitizer's in front of that.
///
/// It is looked up before `main`, since that takes the loader's lock and signal handlers open files too. Another
/// library's initialiser may need it even earlier.
macro_rules! hidden {
    ($name:ident: $type:ty) => {{
        use std::ffi::c_void;
        use std::sync::atomic::{AtomicPtr, Ordering};
        static FOUND: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        extern "C" fn find() {
            let name = concat!(stringify!($name), "\0").as_ptr().cast();
            FOUND.store(unsafe { $crate::discovery::look_up(name) }, Ordering::Relaxed);
        }
        #[used]
        // SAFETY: the loader calls the functions of this section before `main`.
        #[unsafe(link_section = ".init_array")]
        static AT_START: extern "C" fn() = find;

        if FOUND.load(Ordering::Relaxed).is_null() {
            find();
        }
        std::mem::transmute::<*mut c_void, Option<$type>>(FOUND.load(Ordering::Relaxed))
    }};
}

mod files;
mod interfaces;
mod sanitizers;
mod unopened;

pub use interfaces::interface_index;
pub use unopened::note_use;

/// `dlsym` passes over the functions that glibc keeps only for old programs, which have its first versions. Before
/// 2.36 it also takes the oldest of several, and the oldest `realpath` refuses to allocate its result.
unsafe fn look_up(name: *const std::ffi::c_char) -> *mut std::ffi::c_void {
    let mut found = match unsafe { std::ffi::CStr::from_ptr(name) }.to_bytes() {
        b"realpath" => unsafe { libc::dlvsym(libc::RTLD_NEXT, name, c"GLIBC_2.3".as_ptr()) },
        b"glob" | b"glob64" => unsafe {
            libc::dlvsym(libc::RTLD_NEXT, name, c"GLIBC_2.27".as_ptr())
        },
        _ => std::ptr::null_mut(),
    };
    if found.is_null() {
        found = unsafe { libc::dlsym(libc::RTLD_NEXT, name) };
    }
    for version in [c"GLIBC_2.2.5", c"GLIBC_2.4", c"GLIBC_2.17"] {
        if found.is_null() {
            found = unsafe { libc::dlvsym(libc::RTLD_NEXT, name, version.as_ptr()) };
        }
    }
    if found.is_null() {
        // The program must not take this failure for its own.
        unsafe { libc::dlerror() };
    }
    found
}

/// Fails a call whose hidden function this C library lacks.
fn absent<T>(failure: T) -> T {
    // SAFETY: every thread has its `errno`.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    failure
}
