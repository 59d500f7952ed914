//! The memory that a path's client writes its requests into.

use ferronic_bindings::wire::rtrs::{
    Addressing, Descriptor, InfoResponse, Kind, NEED_INVALIDATE, ReadHeader, WriteHeader,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::channel::Span;
use crate::rtrs::{Direction, HEADER_BYTES, QUEUE_DEPTH};
use crate::{Access, FastRegion, Key, MemoryRegion, ProtectionDomain, RemoteBuffer, Result};

/// Twice Linux's default, so that a request of 128 KiB fits beside its header.
const CHUNK_BYTES: usize = 256 << 10;
pub const MAX_IO_SIZE: usize = CHUNK_BYTES - HEADER_BYTES;
pub const ADDRESSING: Addressing = Addressing::new(QUEUE_DEPTH, CHUNK_BYTES as u64).unwrap();

pub struct Chunks {
    memory: MemoryRegion,
    /// With `always_invalidate`, the key of each chunk. The memory's own is then only local.
    keys: Vec<FastRegion>,
}

/// A request's header and message, checked and copied out of the client's reach.
pub struct Parsed {
    pub direction: Direction,
    pub message: Vec<u8>,
    pub data: Span,
    /// Where a read's data goes.
    pub target: Option<RemoteBuffer>,
    /// Whether the target's key is to be invalidated.
    pub invalidate: bool,
}

impl Chunks {
    pub fn new(pd: &ProtectionDomain, always_invalidate: bool) -> Result<Self> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE.when(!always_invalidate);
        let keys = (0..QUEUE_DEPTH).filter(|_| always_invalidate).map(|_| pd.alloc_fast_region());
        Ok(Self {
            memory: pd.alloc_region(usize::from(QUEUE_DEPTH) * CHUNK_BYTES, access)?,
            keys: keys.collect::<Result<_>>()?,
        })
    }

    /// The chunk's own key and its range, if it has such a key.
    pub fn own_key(&self, chunk: u16) -> Option<(&FastRegion, Span)> {
        let start = usize::from(chunk) * CHUNK_BYTES;
        let fast = self.keys.get(usize::from(chunk))?;
        Some((fast, Span::new(&self.memory, start..start + CHUNK_BYTES)))
    }

    /// The info response that lends the chunks.
    pub fn describe(&self) -> Vec<u8> {
        let describe = |span: Span, key: Key| Descriptor {
            address: span.slice().remote().address.into(),
            key: key.get().into(),
            length: (span.range.len() as u32).into(),
        };
        let own_keys = (0..QUEUE_DEPTH).filter_map(|chunk| self.own_key(chunk));
        let mut all: Vec<_> = own_keys.map(|(fast, span)| describe(span, fast.key())).collect();
        if all.is_empty() {
            all.push(describe(Span::new(&self.memory, 0..self.memory.len()), self.memory.key()));
        }
        let count = (all.len() as u16).into();
        let header = InfoResponse { kind: Kind::InfoResponse.field(), count, reserved: [0; 4] };
        [header.as_bytes(), all.as_bytes()].concat()
    }

    /// Reads the request whose header the client says is at `offset`.
    pub fn parse(&self, chunk: u16, offset: usize) -> Result<Parsed, &'static str> {
        const OUTSIDE: &str = "sent a request that reaches outside its buffer";
        const LONGEST: usize = size_of::<ReadHeader>() + size_of::<Descriptor>();
        let start = usize::from(chunk) * CHUNK_BYTES;
        let room = CHUNK_BYTES.checked_sub(offset).ok_or(OUTSIDE)?;
        let header = self.memory.to_vec(start + offset..start + offset + room.min(LONGEST));
        let (common, _) = WriteHeader::read_from_prefix(&header).map_err(|_| OUTSIDE)?;
        let length = offset.checked_sub(common.user_length.get().into()).ok_or(OUTSIDE)?;
        let mut parsed = Parsed {
            direction: Direction::Write,
            message: self.memory.to_vec(start + length..start + offset),
            data: Span::new(&self.memory, start..start + length),
            target: None,
            invalidate: false,
        };
        match Kind::of(&header) {
            Some(Kind::Write) => return Ok(parsed),
            Some(Kind::Read) => parsed.direction = Direction::Read,
            _ => return Err("sent a request that is neither a read nor a write"),
        }
        let (read, rest) = ReadHeader::read_from_prefix(&header).map_err(|_| OUTSIDE)?;
        match (read.count.get(), Descriptor::read_from_bytes(rest)) {
            (0, _) if length == 0 => {}
            (1, Ok(Descriptor { address, key, length: room })) if room == length as u32 => {
                let key = Key::new(key.get());
                parsed.target = Some(RemoteBuffer { address: address.get(), key });
                parsed.invalidate = read.flags.get() & NEED_INVALIDATE != 0;
            }
            _ => return Err("sent a read without one buffer of the right length"),
        }
        Ok(parsed)
    }
}
