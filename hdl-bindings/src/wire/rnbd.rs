//! RNBD, Linux's block device over RTRS. Its structures are little-endian.
//!
//! Each request is the user message of an RTRS request, and a reply is the data of an RTRS read.
//! Linux leaves padding and reserved bytes uninitialised.
//!
//! [`Claim`] and [`Grant`] are ferronic's own. They follow an open and its response, where Linux's
//! `process_msg_open` looks at neither the length nor the bytes.

use zerocopy::little_endian::{U16, U32, U64};

/// The port that servers use by default.
pub const PORT: u16 = 1234;
/// The protocol's version.
pub const VERSION: u8 = 2;
/// Bytes in the unit of every position and size, whatever the device's block size.
pub const SECTOR_BYTES: u32 = 512;
/// In [`Io::operation`]: someone waits for this request.
pub const SYNC: u32 = 0x100;
/// In [`Io::operation`]: the data must be on stable storage before the answer.
pub const FUA: u32 = 0x200;
/// In [`Io::operation`]: the cache must be flushed before the request starts.
pub const PREFLUSH: u32 = 0x400;
/// In [`Io::operation`]: a range that is zeroed must keep its space.
pub const NOUNMAP: u32 = 0x800;
/// Starts a [`Claim`] and a [`Grant`].
pub const EXTENSION_MAGIC: [u8; 8] = *b"ferronic";
/// In [`OpenResponse::cache_policy`]: the device honours [`FUA`].
pub const CACHE_FUA: u8 = 1;
/// In [`OpenResponse::cache_policy`]: the device has a volatile cache, and needs flushes.
pub const CACHE_WRITE_BACK: u8 = 2;

codes! {
    /// Which message follows a [`Header`].
    Kind {
        /// A [`SessionInfo`] from the client.
        SessionInfo = 0,
        /// A [`SessionInfo`] from the server.
        SessionInfoResponse = 1,
        /// An [`Open`].
        Open = 2,
        /// An [`OpenResponse`].
        OpenResponse = 3,
        /// An [`Io`].
        Io = 4,
        /// A [`Close`].
        Close = 5,
    }
}

codes! {
    /// How a device is opened.
    AccessMode {
        /// read-only
        ReadOnly = 0,
        /// read-write
        ReadWrite = 1,
        /// read-write, beside one other writer
        Migration = 2,
    }
}

codes! {
    /// The low byte of [`Io::operation`].
    Operation {
        /// read
        Read = 0,
        /// write
        Write = 1,
        /// flush
        Flush = 2,
        /// discard
        Discard = 3,
        /// secure erase
        SecureErase = 4,
        /// write zeroes
        WriteZeroes = 5,
    }
}

impl Kind {
    /// The header of a message of this kind.
    pub const fn header(self) -> Header {
        Header { kind: U16::new(self as u16), padding: [0; 2] }
    }

    /// The kind of the message that starts at `bytes`.
    pub const fn of(bytes: &[u8]) -> Option<Self> {
        if let [raw, 0, ..] = bytes { Self::from_raw(*raw) } else { None }
    }
}

formats! {
    /// The start of every message.
    Header[4] {
        /// A [`Kind`].
        kind: U16,
        /// Zero.
        padding: [u8; 2],
    }

    /// Agrees on a version.
    SessionInfo[36] {
        /// [`Kind::SessionInfo`] or [`Kind::SessionInfoResponse`].
        header: Header,
        /// The client's version; in the reply, the lower of the two.
        version: u8,
        /// Zero.
        reserved: [u8; 31],
    }

    /// Opens a device.
    Open[264] {
        /// [`Kind::Open`].
        header: Header,
        /// An [`AccessMode`].
        access_mode: u8,
        /// Zero.
        padding: u8,
        /// NUL-terminated.
        name: [u8; 255],
        /// Zero.
        reserved: [u8; 3],
    }

    /// Describes an open device.
    OpenResponse[56] {
        /// [`Kind::OpenResponse`].
        header: Header,
        /// Names it in later requests.
        device: U32,
        /// Its size.
        sectors: U64,
        /// The longest read or write.
        max_sectors: U32,
        /// The longest range to zero, or zero if it cannot.
        max_write_zeroes_sectors: U32,
        /// The longest range to discard, or zero if it cannot.
        max_discard_sectors: U32,
        /// Bytes in the unit that it discards.
        discard_granularity: U32,
        /// Bytes before the first such unit.
        discard_alignment: U32,
        /// Bytes in the unit that it writes without reading first.
        physical_block_size: U16,
        /// Bytes in the smallest unit that it addresses.
        logical_block_size: U16,
        /// The most pieces of memory in one request.
        max_segments: U16,
        /// Whether it can erase securely.
        secure_discard: U16,
        /// Zero.
        unused: u8,
        /// [`CACHE_FUA`] and [`CACHE_WRITE_BACK`].
        cache_policy: u8,
        /// Zero.
        reserved: [u8; 10],
    }

    /// Follows an [`Open`]. Its sender repeats its unflushed writes after a reconnect.
    Claim[32] {
        /// [`EXTENSION_MAGIC`].
        magic: [u8; 8],
        /// The [`Grant::disk`] that this session has had open, or zeros on its first open.
        disk: [u8; 16],
        /// Zero.
        reserved: [u8; 8],
    }

    /// Follows the [`OpenResponse`] to a [`Claim`].
    Grant[32] {
        /// [`EXTENSION_MAGIC`].
        magic: [u8; 8],
        /// Tells the disk from every other, also after a restart.
        disk: [u8; 16],
        /// 1 if the server knows that no other session could write since this one's first open.
        alone: u8,
        /// Zero while some session may write. Otherwise it stays the same until one may again.
        quiet_period: U32,
        /// Zero.
        reserved: [u8; 3],
    }

    /// A block request.
    Io[32] {
        /// [`Kind::Io`].
        header: Header,
        /// The open device.
        device: U32,
        /// Where it starts.
        sector: U64,
        /// An [`Operation`], with [`SYNC`], [`FUA`], [`PREFLUSH`] and [`NOUNMAP`].
        operation: U32,
        /// Bytes that it covers.
        length: U32,
        /// Its I/O priority.
        priority: U16,
        /// Zero.
        padding: [u8; 6],
    }

    /// Closes a device.
    Close[8] {
        /// [`Kind::Close`].
        header: Header,
        /// The open device.
        device: U32,
    }
}
