//! Counters, which any file can declare.
//!
//! On the card each is a word of the section `.counters`, which is not loaded. The linker's address for that word is the
//! counter's place in the status page, and its symbol holds the name and the meaning, which the image's builder
//! reads. So nothing lists them, and the host needs no source to show them.

/// One of the firmware's counters. `Reports::count` adds to it.
#[derive(Clone, Copy)]
pub struct Counter(
    #[cfg(target_os = "none")] pub &'static u32,
    #[cfg(not(target_os = "none"))] pub &'static str,
);

/// Declares counters, each under a comment that says what it counts.
macro_rules! counters {
    ($($(#[doc = $meaning:literal])+ $visibility:vis $name:ident;)*) => {$(
        $(#[doc = $meaning])+
        #[cfg(target_os = "none")]
        #[allow(unsafe_code, reason = "the linker gives it its place")]
        $visibility const $name: $crate::Counter = {
            #[unsafe(link_section = concat!(".counters.", stringify!($name)))]
            #[unsafe(export_name = concat!("counter:", stringify!($name), ":", $($meaning),+))]
            static PLACE: u32 = 0;
            $crate::Counter(&PLACE)
        };

        $(#[doc = $meaning])+
        #[cfg(not(target_os = "none"))]
        $visibility const $name: $crate::Counter = $crate::Counter(stringify!($name));
    )*};
}
