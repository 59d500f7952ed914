//! Formats on the Ethernet link.
//!
//! Every structure has alignment 1 and no invalid value, so `zerocopy` reads it from any bytes that
//! are long enough. Reserved fields are sent as zero and ignored on receipt.

use crate::ids::{Psn, Qpn};

/// Defines structures whose bytes are those on the wire, and checks each one's size.
macro_rules! formats {
    ($($(#[$meta:meta])* $name:ident[$size:expr] { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        descriptor! {
            $(#[$meta])*
            #[derive(zerocopy::Unaligned)]
            $name { $($(#[$doc])* $field: $type,)* }
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

pub mod cm;
pub mod ethernet;
#[cfg(not(target_os = "none"))]
pub mod frame;
pub mod ip;
pub mod iser;
pub mod mad;
pub mod nvme;
pub mod rds;
pub mod rnbd;
pub mod roce;
pub mod rping;
pub mod rtrs;
#[cfg(not(target_os = "none"))]
pub mod sidr;

formats! {
    /// A big-endian 24-bit number.
    U24[3] {
        /// Most significant first.
        bytes: [u8; 3],
    }
}

impl U24 {
    /// Takes the low 24 bits.
    #[inline]
    pub const fn new(value: u32) -> Self {
        let [_, high, middle, low] = value.to_be_bytes();
        Self { bytes: [high, middle, low] }
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        let [high, middle, low] = self.bytes;
        u32::from_be_bytes([0, high, middle, low])
    }

    /// The number as a PSN.
    #[inline]
    pub const fn psn(self) -> Psn {
        Psn::new(self.get())
    }

    /// The number as a QPN.
    #[inline]
    pub const fn qpn(self) -> Qpn {
        Qpn::new(self.get())
    }
}

impl From<Psn> for U24 {
    #[inline]
    fn from(psn: Psn) -> Self {
        Self::new(psn.get())
    }
}

impl From<Qpn> for U24 {
    #[inline]
    fn from(qpn: Qpn) -> Self {
        Self::new(qpn.get())
    }
}

/// The text in a NUL-terminated field, or `None` if the NUL is missing.
pub fn terminated(field: &[u8]) -> Option<&[u8]> {
    core::ffi::CStr::from_bytes_until_nul(field).ok().map(core::ffi::CStr::to_bytes)
}

/// A field that holds `bytes` and then zeros, or `None` if they do not fit.
pub fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut field = [0; N];
    field.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(field)
}

/// A NUL-terminated field that holds `text`, or `None` if it is too long or holds a NUL itself.
pub fn terminate<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    padded(text).filter(|field| terminated(field) == Some(text))
}

/// Defines a getter and a setter for each bit range `field[high:low]` of a one-byte field.
macro_rules! bit_fields {
    ($name:ident { $($(#[$doc:meta])* $get:ident, $set:ident = $field:ident[$high:literal : $low:literal];)* }) => {
        impl $name {$(
            $(#[$doc])*
            #[inline]
            pub const fn $get(&self) -> u8 {
                (self.$field & 0xFF >> (7 - $high)) >> $low
            }

            #[doc = concat!("Sets [`Self::", stringify!($get), "`] to the low bits of `value`.")]
            #[inline]
            pub const fn $set(&mut self, value: u8) {
                let mask: u8 = 0xFF >> (7 - $high) & 0xFF << $low;
                self.$field = self.$field & !mask | value << $low & mask;
            }
        )*}
    };
}
use bit_fields;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminated_field_needs_room_for_its_nul() {
        assert_eq!(terminate::<4>(b"abc"), Some(*b"abc\0"));
        assert_eq!(terminate::<4>(b"abcd"), None);
        assert_eq!(terminate::<4>(b"a\0b"), None);
        assert_eq!(terminated(b"ab\0d"), Some(&b"ab"[..]));
        assert_eq!(terminated(b"abcd"), None);
    }
}
