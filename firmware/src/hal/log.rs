//! The log. A line costs a few hundred cycles and takes a lock, so the data path has none.

/// Writes a line, as in `log!(warn, "QP {=u32} failed", qpn.get())`. The level is `trace`, `debug`, `info`, `warn` or
/// `error`, and the format is `defmt`'s. On the host it does nothing.
macro_rules! log {
    ($level:ident, $format:literal $(, $value:expr)* $(,)?) => {{
        #[cfg(target_os = "none")]
        defmt::$level!($format $(, $value)*);
        #[cfg(not(target_os = "none"))]
        let _ = ($(&$value,)*);
    }};
}
