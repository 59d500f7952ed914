//! NBD's commands and simple replies. Numbers are big-endian.

use std::io;
use std::ops::Range;

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::handshake::{MAX_PAYLOAD, Offer, violation};

pub const HEADER_BYTES: usize = size_of::<RequestHeader>();

const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
const DISCONNECT: u16 = 2;
const FLAG_FUA: u16 = 1;
const FLAG_NO_HOLE: u16 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Flush,
    Trim,
    /// Unless it may leave a hole, the range must keep its space.
    Zero {
        may_leave_hole: bool,
    },
}

/// A valid command, inside the export.
pub struct Command {
    pub operation: Operation,
    pub range: Range<u64>,
    pub fua: bool,
    /// A write's bytes, or the room for a read's.
    pub data: Vec<u8>,
    cookie: [u8; 8],
}

/// What a header says.
pub enum Request {
    Valid(Command),
    /// It gets this reply, once so many bytes of its data have been skipped.
    Invalid {
        reply: Vec<u8>,
        payload: usize,
    },
    Disconnect,
}

#[derive(FromBytes)]
#[repr(C)]
struct RequestHeader {
    magic: U32,
    flags: U16,
    kind: U16,
    cookie: [u8; 8],
    offset: U64,
    length: U32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ReplyHeader {
    magic: U32,
    error: U32,
    cookie: [u8; 8],
}

impl Request {
    pub fn parse(bytes: &[u8], offer: &Offer) -> io::Result<Self> {
        let header = RequestHeader::read_from_bytes(bytes).ok();
        let Some(header) = header.filter(|header| header.magic == REQUEST_MAGIC) else {
            return violation("sent a malformed command");
        };
        let (offset, length) = (header.offset.get(), header.length.get() as usize);
        let with_room = |operation| {
            let has_data = matches!(operation, Operation::Read | Operation::Write);
            let room = u8::new_vec_zeroed(if has_data { length } else { 0 });
            room.map(|room| (operation, room)).map_err(|_| libc::ENOMEM)
        };
        Ok(match header.check(offer).and_then(with_room) {
            _ if header.kind == DISCONNECT => Self::Disconnect,
            Err(errno) => Self::Invalid {
                reply: reply(header.cookie, errno),
                payload: if header.operation() == Some(Operation::Write) { length } else { 0 },
            },
            Ok((operation, data)) => Self::Valid(Command {
                operation,
                range: offset..offset.saturating_add(length as u64),
                fua: header.flags.get() & FLAG_FUA != 0,
                data,
                cookie: header.cookie,
            }),
        })
    }
}

impl Command {
    /// The header and the data of its reply, for zero or a positive errno of Linux.
    pub fn into_reply(self, errno: i32) -> [Vec<u8>; 2] {
        let has_data = self.operation == Operation::Read && errno == 0;
        [reply(self.cookie, errno), if has_data { self.data } else { Vec::new() }]
    }
}

/// NBD has Linux's numbers for errors, but only a few.
fn reply(cookie: [u8; 8], errno: i32) -> Vec<u8> {
    let error = match errno {
        0 | libc::EPERM | libc::ENOMEM | libc::EINVAL | libc::ENOSPC | libc::ENOTSUP => errno,
        libc::EROFS => libc::EPERM,
        libc::EDQUOT | libc::EFBIG => libc::ENOSPC,
        _ => libc::EIO,
    };
    ReplyHeader { magic: REPLY_MAGIC.into(), error: (error as u32).into(), cookie }
        .as_bytes()
        .into()
}

impl RequestHeader {
    fn operation(&self) -> Option<Operation> {
        Some(match self.kind.get() {
            0 => Operation::Read,
            1 => Operation::Write,
            3 => Operation::Flush,
            4 => Operation::Trim,
            6 => Operation::Zero { may_leave_hole: self.flags.get() & FLAG_NO_HOLE == 0 },
            _ => return None,
        })
    }

    /// Its operation, or the errno that NBD prescribes.
    fn check(&self, offer: &Offer) -> Result<Operation, i32> {
        let operation = self.operation().ok_or(libc::EINVAL)?;
        let end = self.offset.get().saturating_add(self.length.get().into());
        match operation {
            _ if self.flags.get() & !(FLAG_FUA | FLAG_NO_HOLE) != 0 => Err(libc::EINVAL),
            Operation::Flush => Ok(operation),
            _ if operation != Operation::Read && offer.read_only => Err(libc::EPERM),
            Operation::Read | Operation::Trim if end > offer.info.size => Err(libc::EINVAL),
            _ if end > offer.info.size => Err(libc::ENOSPC),
            Operation::Read | Operation::Write if self.length > MAX_PAYLOAD => Err(libc::EINVAL),
            _ => Ok(operation),
        }
    }
}
