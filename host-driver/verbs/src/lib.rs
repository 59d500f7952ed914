//! The ABI of libibverbs and librdmacm on top of the driver. `ferronic exec` preloads it, and
//! `docs/verbs.md` is its manual.
//!
//! # Safety
//! Each exported function trusts what its manual page asks of the caller: a pointer is valid for
//! its type, and an object is one that this library made and has not destroyed. That is the reason
//! for every `unsafe` block here that gives no other.

#![allow(clippy::undocumented_unsafe_blocks, reason = "they share the one reason above")]

mod abi;
mod call;
mod cm;
mod events;
mod notifier;
mod object;
mod port;
mod unsupported;
mod verbs;

use std::sync::{Mutex, MutexGuard};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic here ends the process")
}
