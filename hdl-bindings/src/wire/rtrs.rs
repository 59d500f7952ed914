//! RTRS, Linux's RDMA transport for storage. Its structures are little-endian.

use zerocopy::little_endian::{I16, U16, U32, U64};

/// Starts the connect data of both sides.
pub const MAGIC: u16 = 0x1BBD;
/// Version 2.0. Peers must agree on the high byte.
pub const VERSION: u16 = 0x0200;
/// In [`ConnectRequest::flags`]: the path may found a new session.
pub const FIRST_CONNECTION: u8 = 1;
/// In [`ConnectResponse::flags`]: the server changes a chunk's key after each request.
pub const NEW_KEY: u32 = 2;
/// In [`ReadHeader::flags`]: the server is to invalidate the descriptor's key.
pub const NEED_INVALIDATE: u16 = 1;
/// Bits of immediate data that name a chunk and an offset in it.
pub const PAYLOAD_BITS: u32 = 28;

codes! {
    /// The first field of every message but the connect data.
    Kind {
        /// An [`InfoRequest`].
        InfoRequest = 0,
        /// An [`InfoResponse`].
        InfoResponse = 1,
        /// A [`WriteHeader`].
        Write = 2,
        /// A [`ReadHeader`].
        Read = 3,
        /// A [`KeyResponse`].
        KeyResponse = 4,
    }
}

impl Kind {
    /// As a message's first field.
    pub const fn field(self) -> U16 {
        U16::new(self as u16)
    }

    /// The kind of the message that starts at `bytes`.
    pub const fn of(bytes: &[u8]) -> Option<Self> {
        if let [raw, 0, ..] = bytes { Self::from_raw(*raw) } else { None }
    }
}

formats! {
    /// The private data of a CM REQ.
    ConnectRequest[56] {
        /// Zero.
        zero: U16,
        /// [`MAGIC`].
        magic: U16,
        /// [`VERSION`].
        version: U16,
        /// This connection's number in its path.
        connection: U16,
        /// Connections in the path.
        connections: U16,
        /// Counts the path's attempts to connect, from 1.
        reconnects: U16,
        /// Names the path.
        path: [u8; 16],
        /// Names the session.
        session: [u8; 16],
        /// [`FIRST_CONNECTION`].
        flags: u8,
        /// Zero.
        reserved: [u8; 11],
    }

    /// The private data of a CM REP or REJ.
    ConnectResponse[56] {
        /// [`MAGIC`].
        magic: U16,
        /// [`VERSION`].
        version: U16,
        /// Zero, or a negative errno.
        errno: I16,
        /// Chunks in the session.
        queue_depth: U16,
        /// Bytes of data in a chunk.
        max_io_size: U32,
        /// Further bytes in a chunk, for the user message and the header.
        max_header_size: U32,
        /// [`NEW_KEY`].
        flags: U32,
        /// Zero.
        reserved: [u8; 36],
    }

    /// Names the session, and asks for its chunks.
    InfoRequest[272] {
        /// [`Kind::InfoRequest`].
        kind: U16,
        /// NUL-terminated.
        name: [u8; 255],
        /// Zero.
        reserved: [u8; 15],
    }

    /// Precedes the descriptors of the session's chunks.
    InfoResponse[8] {
        /// [`Kind::InfoResponse`].
        kind: U16,
        /// Descriptors that follow.
        count: U16,
        /// Zero.
        reserved: [u8; 4],
    }

    /// Memory that the peer may write.
    Descriptor[16] {
        /// Its first byte.
        address: U64,
        /// Its remote key.
        key: U32,
        /// Its bytes.
        length: U32,
    }

    /// Ends a write request, after the data and the user message.
    WriteHeader[4] {
        /// [`Kind::Write`].
        kind: U16,
        /// Bytes in the user message.
        user_length: U16,
    }

    /// Follows the user message of a read request, and precedes its descriptor.
    ReadHeader[8] {
        /// [`Kind::Read`].
        kind: U16,
        /// Bytes in the user message.
        user_length: U16,
        /// [`NEED_INVALIDATE`].
        flags: U16,
        /// Descriptors that follow: 0 or 1.
        count: U16,
    }

    /// Gives a chunk's next key, with the answer to its request.
    KeyResponse[8] {
        /// [`Kind::KeyResponse`].
        kind: U16,
        /// The chunk.
        chunk: U16,
        /// Its remote key from now on.
        key: U32,
    }
}

/// What the immediate data of an RTRS message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Immediate {
    /// A request has arrived, at a place that [`Addressing`] decodes.
    Request(u32),
    /// A request has been served.
    Response {
        /// Its chunk.
        chunk: u32,
        /// Zero, or a positive errno below 512.
        errno: u16,
        /// Whether the server has invalidated the key of the client's buffer.
        invalidated: bool,
    },
    /// Is the peer alive?
    Heartbeat,
    /// It is.
    HeartbeatAck,
}

impl Immediate {
    const PAYLOAD: u32 = (1 << PAYLOAD_BITS) - 1;
    const CHUNK_BITS: u32 = 19;
    const CHUNK: u32 = (1 << Self::CHUNK_BITS) - 1;

    /// Decodes immediate data, unless its type is unknown.
    pub const fn from_raw(raw: u32) -> Option<Self> {
        let payload = raw & Self::PAYLOAD;
        Some(match raw >> PAYLOAD_BITS {
            0 => Self::Request(payload),
            kind @ (1 | 2) => Self::Response {
                chunk: payload & Self::CHUNK,
                errno: (payload >> Self::CHUNK_BITS) as u16,
                invalidated: kind == 2,
            },
            8 => Self::Heartbeat,
            9 => Self::HeartbeatAck,
            _ => return None,
        })
    }

    /// The immediate data.
    pub const fn raw(self) -> u32 {
        let (kind, payload) = match self {
            Self::Request(place) => (0, place),
            Self::Response { chunk, errno, invalidated } => {
                (1 + invalidated as u32, (errno as u32) << Self::CHUNK_BITS | chunk & Self::CHUNK)
            }
            Self::Heartbeat => (8, 0),
            Self::HeartbeatAck => (9, 0),
        };
        kind << PAYLOAD_BITS | payload & Self::PAYLOAD
    }
}

/// How a request's immediate data is split between the chunk and the offset of its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addressing {
    offset_bits: u32,
}

impl Addressing {
    /// The split for a session, unless it has no chunk or the immediate data cannot address them.
    pub const fn new(queue_depth: u16, chunk_bytes: u64) -> Option<Self> {
        let Some(last) = queue_depth.checked_sub(1) else { return None };
        let offset_bits = PAYLOAD_BITS - (u16::BITS - last.leading_zeros());
        if chunk_bytes <= 1 << offset_bits { Some(Self { offset_bits }) } else { None }
    }

    /// Announces a request whose header is at `offset` in `chunk`.
    pub const fn request(self, chunk: u16, offset: u32) -> Immediate {
        Immediate::Request((chunk as u32) << self.offset_bits | offset)
    }

    /// The chunk and the offset in a request's immediate data.
    pub const fn split(self, place: u32) -> (u32, u32) {
        (place >> self.offset_bits, place & ((1 << self.offset_bits) - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chunk_takes_as_few_bits_as_the_depth_needs() {
        let last = |depth: u16| Addressing::new(depth, 4096).unwrap().request(depth - 1, 5).raw();
        assert_eq!([last(1), last(2), last(3)], [5, 1 << 27 | 5, 2 << 26 | 5]);
        assert_eq!([last(512), last(513)], [511 << 19 | 5, 512 << 18 | 5]);
        assert_eq!(Addressing::new(0, 4096), None);
        assert!(Addressing::new(512, 1 << 19).is_some());
        assert_eq!(Addressing::new(513, 1 << 19), None);
    }
}
