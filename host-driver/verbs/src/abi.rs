//! The structures and numbers that programs were compiled with.
//!
//! Each is given with its name in C, and a test has the C compiler compare them all with the
//! installed headers. A union appears as the member that we use.

/// Declares C structures. A field's path in C follows it where that is not its name.
macro_rules! structures {
    ($($name:ident = $c:literal { $($field:ident $(= $path:literal)?: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: numbers, raw pointers and optional functions may all be zero.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub(super) const LAYOUTS: &[super::tests::Layout] = &[$(super::tests::Layout {
            name: $c,
            size: size_of::<$name>(),
            fields: &[$((
                [$($path,)? stringify!($field)][0],
                std::mem::offset_of!($name, $field),
                size_of::<$type>(),
            )),*],
        }),*];
    };
}

macro_rules! numbers {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) const NUMBERS: &[(&str, i64)] = &[$($((stringify!($name), $name as i64),)*)*];
    };
}

mod cm;
mod names;
#[cfg(test)]
mod tests;
mod verbs;

pub use cm::*;
pub use names::*;
pub use verbs::*;
