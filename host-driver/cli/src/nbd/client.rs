//! One NBD client: its commands on their way in, and its replies on their way out.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::handshake::{self, MAX_PAYLOAD, Offer, take, violation};

const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
const DISCONNECT: u16 = 2;
const FLAG_FUA: u16 = 1;
const FLAG_NO_HOLE: u16 = 2;

/// The data of a client's unanswered commands. Beyond it, they wait in its socket.
const BUDGET: usize = 2 * MAX_PAYLOAD as usize;
/// What a command counts for at least, so that their number is bounded too.
const LEAST_COST: usize = BUDGET / 1024;

/// What the clients' threads share.
pub struct Office {
    pub offer: Offer,
    pub commands: Sender<Command>,
    /// Wakes the thread that takes the commands.
    pub bell: UnixStream,
}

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
    replies: Sender<Reply>,
}

struct Reply {
    header: ReplyHeader,
    data: Vec<u8>,
    cost: usize,
}

#[derive(FromBytes, IntoBytes)]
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

impl Command {
    /// Answers with zero, or with a positive errno of Linux. NBD has the same numbers, but only a few.
    pub fn reply(self, errno: i32) {
        let error = match errno {
            0 | libc::EPERM | libc::ENOMEM | libc::EINVAL | libc::ENOSPC | libc::ENOTSUP => errno,
            libc::EROFS => libc::EPERM,
            libc::EDQUOT | libc::EFBIG => libc::ENOSPC,
            _ => libc::EIO,
        };
        let (magic, error, cookie) = (REPLY_MAGIC.into(), (error as u32).into(), self.cookie);
        let cost = cost(self.data.len());
        let data = if self.operation == Operation::Read && errno == 0 { self.data } else { vec![] };
        // The client may have left.
        self.replies.send(Reply { header: ReplyHeader { magic, error, cookie }, data, cost }).ok();
    }
}

/// Serves a client until it has left, and all its commands have ended.
pub fn serve(stream: &UnixStream, office: &Office) -> io::Result<()> {
    let mut from = BufReader::new(stream);
    if !handshake::negotiate(&mut from, stream, &office.offer)? {
        return Ok(());
    }
    let ((replies, outbox), (refund, refunds)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        let write = move || write_replies(stream, &outbox, &refund);
        thread::Builder::new().name("nbd replies".into()).spawn_scoped(scope, write)?;
        read_commands(from, office, replies, &refunds)
    })
}

fn read_commands(
    mut from: impl Read,
    office: &Office,
    replies: Sender<Reply>,
    refunds: &Receiver<usize>,
) -> io::Result<()> {
    let mut spent = 0;
    loop {
        let header: RequestHeader = take(&mut from)?;
        if header.magic != REQUEST_MAGIC {
            return violation("sent a malformed command");
        }
        if header.kind == DISCONNECT {
            return Ok(());
        }
        let verdict = header.check(&office.offer);
        let (offset, length) = (header.offset.get(), header.length.get());
        let bytes = match verdict {
            Ok(Operation::Read | Operation::Write) => length as usize,
            _ => 0,
        };
        spent = spent + cost(bytes) - refunds.try_iter().sum::<usize>();
        while spent > BUDGET {
            spent -= refunds.recv().map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        let mut data = vec![0; bytes];
        if verdict == Ok(Operation::Write) {
            from.read_exact(&mut data)?;
        } else if header.operation() == Some(Operation::Write) {
            io::copy(&mut from.by_ref().take(length.into()), &mut io::sink())?;
        }
        let command = Command {
            operation: verdict.unwrap_or(Operation::Flush),
            range: offset..offset.saturating_add(length.into()),
            fua: header.flags.get() & FLAG_FUA != 0,
            data,
            cookie: header.cookie,
            replies: replies.clone(),
        };
        if let Err(errno) = verdict {
            command.reply(errno);
            continue;
        }
        office.commands.send(command).map_err(|_| io::ErrorKind::BrokenPipe)?;
        // If it is full, it is ringing already.
        (&office.bell).write_all(&[0]).ok();
    }
}

fn write_replies(mut to: &UnixStream, outbox: &Receiver<Reply>, refund: &Sender<usize>) {
    for Reply { header, data, cost } in outbox {
        if to.write_all(header.as_bytes()).and_then(|()| to.write_all(&data)).is_err() {
            to.shutdown(Shutdown::Both).ok();
        }
        refund.send(cost).ok();
    }
}

fn cost(bytes: usize) -> usize {
    bytes.max(LEAST_COST)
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
