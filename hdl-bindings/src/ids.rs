//! Numbers that must not be mixed up: PSNs, QPNs and keys.

use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::host::limits::{MAX_MRS, MAX_QPS};

const MASK_24: u32 = 0xFF_FFFF;

/// A 24-bit packet sequence number. It wraps, so it has distances and no order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Psn(
    /// In the high bits, where it wraps without a mask.
    u32,
);

impl Psn {
    const SHIFT: u32 = 8;

    /// Takes the low 24 bits.
    #[inline]
    pub const fn new(raw: u32) -> Self {
        Self(raw << Self::SHIFT)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0 >> Self::SHIFT
    }

    /// From a hart's register, whose low byte is zero.
    #[inline]
    #[doc(hidden)]
    pub const fn from_register(word: u32) -> Self {
        Self(word)
    }

    /// As a hart's register takes it.
    #[inline]
    #[doc(hidden)]
    pub const fn to_register(self) -> u32 {
        self.0
    }

    /// The PSN that is `packets` later.
    #[inline]
    pub const fn plus(self, packets: u32) -> Self {
        Self(self.0.wrapping_add(packets << Self::SHIFT))
    }

    /// The PSN before this one.
    #[inline]
    pub const fn previous(self) -> Self {
        self.plus(MASK_24)
    }

    /// Packets from `earlier` forward to `self`, in `0..2^24`.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) >> Self::SHIFT
    }

    /// Whether `self` is among the PSNs from `first` forward to just before `end`.
    #[inline]
    pub const fn is_between(self, first: Self, end: Self) -> bool {
        self.0.wrapping_sub(first.0) < end.0.wrapping_sub(first.0)
    }

    /// Whether `self` lies in the half of the number space behind `other`.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        (self.0.wrapping_sub(other.0) as i32) < 0
    }
}

impl fmt::Debug for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Psn").field(&self.get()).finish()
    }
}

/// A 24-bit queue pair number. The low bits are its slot in the card; the driver varies the rest,
/// so that packets for a destroyed QP never reach the next one in that slot.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Qpn(u32);

impl Qpn {
    /// QP1, which carries management datagrams.
    pub const MANAGEMENT: Self = Self(1);

    /// Takes the low 24 bits.
    #[inline]
    pub const fn new(raw: u32) -> Self {
        Self(raw & MASK_24)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0 & MASK_24
    }

    /// The QP's place in the card's tables and doorbell pages.
    #[inline]
    #[doc(hidden)]
    pub const fn slot(self) -> u32 {
        self.0 % MAX_QPS
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// A memory key, local or remote: an index above an 8-bit tag. The card finds a region by the
/// index modulo `MAX_MRS`, and compares all 32 bits.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Key(u32);

impl Key {
    /// Wraps a key as it appears on the wire.
    #[inline]
    pub const fn new(raw: u32) -> Self {
        Self(raw)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The part that a fast registration or a bind may not change.
    #[inline]
    #[doc(hidden)]
    pub const fn index(self) -> u32 {
        self.0 >> 8
    }

    /// The region's place in the card's table.
    #[inline]
    #[doc(hidden)]
    pub const fn slot(self) -> u32 {
        self.index() % MAX_MRS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn psns_wrap_and_compare_by_distance() {
        let last = Psn::new(0xFF_FFFF);
        assert_eq!(last.plus(3), Psn::new(2));
        assert_eq!(Psn::new(0).previous(), last);
        assert_eq!(Psn::new(2).since(last), 3);
        assert!(last.is_before(Psn::new(2)));
        assert!(!Psn::new(2).is_before(last));
        assert!(!last.is_before(last));
        assert!(!Psn::new(0x7F_FFFF).is_before(Psn::new(0)));
        assert!(Psn::new(0x80_0000).is_before(Psn::new(0)));
    }
}
