//! Macros that define a thing for Rust, and keep a description from which the RTL's copy is made.

/// A named number: a constant, an enum's variant, a register's offset or a field's width.
pub type Named = (&'static str, u32);

/// Defines `u32` constants, and `CONSTANTS`, which lists them.
macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: u32 = $value;)*
        /// Every constant of this module, by name.
        pub const CONSTANTS: &[$crate::define::Named] = &[$((stringify!($name), $name)),*];
    };
}

/// Defines a one-byte enum. Each variant's doc comment is also its text for people.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident { $($(#[doc = $doc:literal])+ $variant:ident = $value:expr,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name { $($(#[doc = $doc])+ $variant = $value,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
            /// Every variant's name and number.
            #[doc(hidden)]
            pub const NAMED: &[$crate::define::Named] = &[$((stringify!($variant), $value)),*];

            /// The variant with this number, if there is one.
            #[inline]
            pub const fn from_raw(raw: u8) -> Option<Self> {
                match raw { $($value => Some(Self::$variant),)* _ => None }
            }

            /// The variant's name as written in the source.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant),)* }
            }

            /// A sentence that explains the variant.
            pub const fn description(self) -> &'static str {
                match self { $(Self::$variant => concat!($($doc),+).trim_ascii(),)* }
            }
        }
    };
}

/// Defines a set of flags over an integer, with the layout of that integer.
macro_rules! flags {
    ($(#[$meta:meta])* $name:ident($raw:ty) { $($(#[$doc:meta])* $flag:ident = $value:expr;)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(transparent)]
        pub struct $name(#[doc(hidden)] pub $raw);

        impl $name {
            /// No flag.
            pub const NONE: Self = Self(0);
            $($(#[$doc])* pub const $flag: Self = Self($value);)*
            /// Every flag's name and mask.
            #[doc(hidden)]
            pub const NAMED: &[$crate::define::Named] = &[$((stringify!($flag), $value)),*];

            /// Whether every flag of `other` is set.
            #[inline]
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// Whether any flag of `other` is set.
            #[inline]
            pub const fn intersects(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            /// These flags if `condition` holds, and none otherwise.
            #[inline]
            pub const fn when(self, condition: bool) -> Self {
                if condition { self } else { Self::NONE }
            }
        }

        impl core::ops::BitOr for $name {
            type Output = Self;
            #[inline]
            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }
    };
}

/// Defines a `repr(C)` structure that lives in memory shared by the host and the card.
macro_rules! descriptor {
    ($($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }
    )*};
}

/// Defines a word made of bit fields, least significant first.
macro_rules! packed {
    ($($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $bits:literal,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: u32,)* }

        impl $name {
            /// Every field's name and width.
            pub const FIELDS: &[$crate::define::Named] = &[$((stringify!($field), $bits)),*];

            /// The word, with each field cut to its width.
            #[inline(always)]
            pub const fn pack(self) -> u32 {
                let (word, shift) = (0, 0);
                $(let (word, shift) = (word | (self.$field & ((1 << $bits) - 1)) << shift, shift + $bits);)*
                let _: u32 = shift;
                word
            }

            /// The fields of a word.
            #[inline(always)]
            pub const fn unpack(word: u32) -> Self {
                $(let ($field, word) = (word & ((1 << $bits) - 1), word >> $bits);)*
                let _ = word;
                Self { $($field),* }
            }
        }

        const _: u32 = 32 $(- $bits)*; // Overflows if the fields do not fit.
    )*};
}

/// Defines a block of registers, and `OFFSETS`, which lists where they are.
macro_rules! registers {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[repr(C)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl $name {
            /// Every register's name and offset in bytes.
            pub const OFFSETS: &[$crate::define::Named] =
                &[$((stringify!($field), core::mem::offset_of!(Self, $field) as u32)),*];
        }
    };
}
