//! The connect data of RDS, Reliable Datagram Sockets, over IPv4. It is big-endian.

use zerocopy::big_endian::{U16, U32, U64};

/// The port of RDS over IPv4.
pub const PORT: u16 = 18634;
/// The current version, major and minor.
pub const VERSION: (u8, u8) = (4, 1);
/// The one older version that Linux still speaks.
pub const OLD_VERSION: (u8, u8) = (3, 1);
/// A bit for each minor version of the current major one.
pub const MINOR_MASK: u16 = 0b11;
/// A CM REJ's private data is one 32-bit integer, in the **sender's** byte order: this, or a
/// negative errno.
pub const INCOMPATIBLE_VERSION: i32 = 1;

formats! {
    /// The private data of a CM REQ or REP.
    ConnectData[32] {
        /// The sender's IPv4 address.
        source: U32,
        /// The receiver's.
        destination: U32,
        /// The major version.
        major: u8,
        /// The minor version.
        minor: u8,
        /// A bit for each minor version that the sender speaks.
        minor_mask: U16,
        /// The type of service.
        service: u8,
        /// Zero.
        reserved: [u8; 3],
        /// The last message that the sender received on an earlier connection.
        acknowledged: U64,
        /// Receives that the sender has posted, or zero for no flow control.
        credits: U32,
        /// Zero.
        padding: [u8; 4],
    }
}
