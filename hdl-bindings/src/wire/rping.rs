//! The one message of rdma-core's `rping`.

use zerocopy::big_endian::{U32, U64};

/// The port that `rping` uses by default.
pub const PORT: u16 = 7174;

formats! {
    /// From the client, a buffer to READ or to WRITE. From the server, zeros that mean "go on".
    Buffer[16] {
        /// Its first byte.
        address: U64,
        /// Its remote key.
        key: U32,
        /// Its bytes.
        length: U32,
    }
}
