//! Refusals that may be no mistake. Programs find a limit by asking for more until they are refused, and a
//! feature by trying it.
//!
//! So the cause is held back. It is forgotten when the same function succeeds, and logged if the program exits
//! with a failure before that.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once};

/// The latest one: its function, and its cause. A signal handler or a child of `fork` may find it locked.
static HELD: Mutex<Option<(String, String)>> = Mutex::new(None);
/// Spares each successful call the lock.
static IS_HELD: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn hold(function: &str, problem: String) {
    if log::log_enabled!(log::Level::Debug) {
        return log::debug!("{function}: {problem}");
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the library is never unloaded.
    HANDLER.call_once(|| _ = unsafe { on_exit(explain, null_mut()) });
    if let Ok(mut held) = HELD.try_lock() {
        *held = Some((function.into(), problem));
        IS_HELD.store(true, Ordering::Relaxed);
    }
}

pub fn note_success(function: &str) {
    if IS_HELD.load(Ordering::Relaxed)
        && let Ok(mut held) = HELD.try_lock()
        && held.take_if(|(refused, _)| refused == function).is_some()
    {
        IS_HELD.store(false, Ordering::Relaxed);
    }
}

extern "C" fn explain(status: c_int, _: *mut c_void) {
    if status != 0
        && let Ok(Some((function, problem))) = HELD.try_lock().as_deref()
    {
        log::error!("an earlier {function} failed: {problem}");
    }
}
