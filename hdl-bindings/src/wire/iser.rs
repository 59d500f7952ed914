//! The connect data of iSER, which is iSCSI over RDMA. Its rejects carry no data.

/// iSCSI's port.
pub const PORT: u16 = 3260;
/// In [`ConnectData::flags`]: addresses do not count from zero. Linux always sets it.
pub const NO_ZERO_BASED_ADDRESSES: u8 = 0x80;
/// In [`ConnectData::flags`]: the sender takes no SEND with invalidate.
pub const NO_SEND_WITH_INVALIDATE: u8 = 0x40;

formats! {
    /// The private data of a CM REQ or REP.
    ConnectData[4] {
        /// What the sender cannot do.
        flags: u8,
        /// Zero.
        reserved: [u8; 3],
    }
}
