//! The logic of the ferronic NIC's boot ROM: which image to start, and how to replace one so that
//! no power cut can leave the card without. `docs/flash.md` is the overview.
//!
//! A [`Loader`] runs over a [`QuadSpi`] and a delay, on the card or against a model of the chip.
//! Nothing here allocates or can panic.

#![no_std]
#![forbid(unsafe_code)]

mod journal;
mod loader;
mod nor;
mod slot;
mod update;

pub use journal::factory_record;
pub use loader::{Loader, Verdict};
pub use nor::{Nor, Phase, QuadSpi};

type Result<T = ()> = core::result::Result<T, ferronic_bindings::host::boot::FlashFault>;
