//! What a card's BAR says about it: its counters, and how its firmware has crashed.
//!
//! Everything here only reads, so it works beside any other user of the card, as through a
//! [`Monitor`](crate::vfio::Monitor).

mod counts;
mod crash;

use ferronic_bindings::host::bar;
use zerocopy::{FromBytes, IntoBytes};

pub use self::counts::{Count, counts, firmware_counts, hardware_counts, read_wide};
pub use self::crash::{Crash, crashes};
use crate::{Manifest, Result};

/// Reads consecutive words of a card's BAR, from a byte offset.
pub type Bar<'a> = &'a mut dyn FnMut(u32, &mut [u32]) -> Result<()>;

/// Reads a structure of whole words.
pub(crate) fn read<T: FromBytes>(bar: Bar, offset: u32) -> Result<T> {
    let mut words = vec![0; size_of::<T>() / 4];
    bar(offset, &mut words)?;
    Ok(T::read_from_bytes(words.as_bytes()).expect("BAR structures are whole words"))
}

/// The manifest of the image that the card runs, unless that has not started or shows none.
pub fn manifest<E>(
    mut bar: impl FnMut(u32, &mut [u32]) -> std::result::Result<(), E>,
) -> std::result::Result<Option<Manifest>, E> {
    let mut length = [0];
    bar(bar::MANIFEST, &mut length)?;
    let length = length[0].min(bar::MANIFEST_SIZE - 4) as usize;
    let mut words = vec![0; length.div_ceil(4)];
    bar(bar::MANIFEST + 4, &mut words)?;
    Ok(Manifest::from_card(&words.as_bytes()[..length]))
}

/// An image may be anybody's, so its text is shown only like this.
pub(crate) fn escape_controls(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}
