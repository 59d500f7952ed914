//! The ABI of libibverbs and librdmacm on top of the driver. `docs/verbs.md` is its manual.
//!
//! The `ferronic` program carries a build of it that is linked with the symbol versions of `versions.map`.
//! `ferronic exec` preloads that one file, and offers it under the names of both libraries.
//!
//! # Safety
//! Each exported function trusts what its manual page asks of the caller: a pointer is valid for
//! its type, and an object is one that this library made and has not destroyed. That is the reason
//! for every `unsafe` block here that gives no other.

#![allow(clippy::undocumented_unsafe_blocks, reason = "they share the one reason above")]

mod abi;
mod call;
mod cm;
mod discovery;
mod events;
mod fork;
mod notifier;
mod object;
mod port;
mod probes;
mod providers;
mod settings;
mod unsupported;
mod utilities;
mod verbs;

use std::sync::{Mutex, MutexGuard};

// This makes cargo link again when the versions change.
const _: &str = include_str!("../versions.map");

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic here ends the process")
}
