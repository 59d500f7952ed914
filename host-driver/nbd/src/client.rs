//! One NBD client: its messages on their way in, and its replies on their way out.
//!
//! Its socket never blocks. What it has asked for and not yet taken is bounded, and beyond that its
//! commands wait in the socket, where they hold up nobody else.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::event::epoll::EventFlags;
use rustix::net::sockopt::socket_peercred;
use rustix::process::Pid;

use crate::command::{Command, HEADER_BYTES, Operation, Request};
use crate::handshake::{self, Handshake, MAX_PAYLOAD, Offer, Outcome};
use crate::interest::Interest;

/// No further command is read while its commands and replies hold this many bytes.
const BUDGET: usize = MAX_PAYLOAD as usize;
/// What a command counts for at least, so that their number is bounded too.
const LEAST_COST: usize = BUDGET / 1024;
/// The bytes that move each way before the other clients have their turn.
const TURN_BYTES: usize = 1 << 20;
const SKIP_BYTES: usize = 1 << 16;

pub struct Client {
    pub process: Option<Pid>,
    stream: UnixStream,
    interest: Interest,
    awaited: Awaited,
    /// Has the length of what is awaited, of which `filled` bytes have come.
    input: Vec<u8>,
    filled: usize,
    output: VecDeque<Reply>,
    /// Bytes of the first reply that have left.
    sent: usize,
    /// Its commands that the pipeline has.
    unanswered: usize,
    /// The cost of those, and of its replies.
    spent: usize,
}

enum Awaited {
    Handshake(Handshake),
    Header,
    /// A write's data.
    Payload(Command),
    /// The data of a write that gets this reply, with so many bytes after the present ones.
    Refuse {
        reply: Vec<u8>,
        rest: usize,
    },
    Nothing,
}

struct Reply {
    parts: [Vec<u8>; 2],
    cost: usize,
}

impl Client {
    pub fn new(stream: UnixStream) -> Self {
        let handshake = Handshake::default();
        let mut client = Self {
            process: socket_peercred(&stream).ok().map(|peer| peer.pid),
            stream,
            interest: Interest::NONE,
            input: vec![0; handshake.expects()],
            awaited: Awaited::Handshake(handshake),
            filled: 0,
            output: VecDeque::new(),
            sent: 0,
            unanswered: 0,
            spent: 0,
        };
        client.say(handshake::greeting());
        client
    }

    pub fn is_newcomer(&self) -> bool {
        matches!(self.awaited, Awaited::Handshake(_))
    }

    /// Whether it has no command that has yet to be performed.
    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    /// Whether it has left, and all its commands have ended.
    pub fn is_over(&self) -> bool {
        matches!(self.awaited, Awaited::Nothing) && self.unanswered == 0 && self.output.is_empty()
    }

    /// A command that has come only in part is dropped.
    pub fn stop_reading(&mut self) {
        self.expect(Awaited::Nothing, Vec::new());
    }

    /// Reads what has come, and gives each whole command to `submit`.
    pub fn receive(&mut self, offer: &Offer, mut submit: impl FnMut(Command)) {
        let mut allowance = TURN_BYTES;
        while self.wants_input() && allowance > 0 {
            let read = match self.stream.read(&mut self.input[self.filled..]) {
                Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
                read => read,
            };
            match read.and_then(|count| self.take(count, offer, &mut submit).map(|()| count)) {
                Ok(count) => allowance = allowance.saturating_sub(count.max(TURN_BYTES / 256)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    match error.kind() {
                        ErrorKind::InvalidData => {
                            log::warn!("dropped an NBD client, which {error}")
                        }
                        _ => log::debug!("an NBD client has left: {error}"),
                    }
                    return self.stop_reading();
                }
            }
        }
    }

    /// Queues the answer to a command that was submitted.
    pub fn reply(&mut self, command: Command, errno: i32) {
        self.unanswered -= 1;
        let cost = cost(&command);
        self.output.push_back(Reply { parts: command.into_reply(errno), cost });
    }

    /// Writes as much as the socket takes, and returns whether that was anything.
    pub fn send(&mut self) -> bool {
        let mut written = 0;
        while written < TURN_BYTES
            && let Some(Reply { parts, cost }) = self.output.front()
        {
            let mut slices = parts.each_ref().map(|part| IoSlice::new(part));
            let mut rest = &mut slices[..];
            IoSlice::advance_slices(&mut rest, self.sent);
            match self.stream.write_vectored(rest) {
                Ok(count) => (self.sent, written) = (self.sent + count, written + count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => {
                    self.give_up(&error);
                    break;
                }
            }
            if self.sent == parts[0].len() + parts[1].len() {
                (self.sent, self.spent) = (0, self.spent - cost);
                self.output.pop_front();
            }
        }
        written > 0
    }

    /// Has `epoll` report it, under `number`, when it can go on.
    pub fn watch(&mut self, epoll: &OwnedFd, number: u64) {
        let mut wanted = EventFlags::empty();
        wanted.set(EventFlags::IN, self.wants_input());
        wanted.set(EventFlags::OUT, !self.output.is_empty());
        if let Err(error) = self.interest.change(epoll, &self.stream, number, wanted) {
            self.give_up(&error);
        }
    }

    fn give_up(&mut self, error: &io::Error) {
        log::debug!("an NBD client gets no more replies: {error}");
        self.stream.shutdown(Shutdown::Both).ok();
        self.stop_reading();
        self.output.clear();
        self.sent = 0;
    }

    fn wants_input(&self) -> bool {
        match self.awaited {
            Awaited::Handshake(_) | Awaited::Header => self.spent < BUDGET,
            Awaited::Payload(_) | Awaited::Refuse { .. } => true,
            Awaited::Nothing => false,
        }
    }

    /// `count` more bytes of input have come. What follows a message may have none.
    fn take(
        &mut self,
        count: usize,
        offer: &Offer,
        submit: &mut impl FnMut(Command),
    ) -> io::Result<()> {
        self.filled += count;
        while self.filled == self.input.len() {
            let input = mem::take(&mut self.input);
            match mem::replace(&mut self.awaited, Awaited::Nothing) {
                Awaited::Handshake(handshake) => self.negotiate(handshake, &input, offer)?,
                Awaited::Header => match Request::parse(&input, offer)? {
                    Request::Valid(mut command) if command.operation == Operation::Write => {
                        let room = mem::take(&mut command.data);
                        self.expect(Awaited::Payload(command), room);
                    }
                    Request::Valid(command) => submit(self.admit(command)),
                    Request::Invalid { reply, payload } => self.skip(reply, payload),
                    Request::Disconnect => self.stop_reading(),
                },
                Awaited::Payload(mut command) => {
                    command.data = input;
                    submit(self.admit(command));
                }
                Awaited::Refuse { reply, rest } => self.skip(reply, rest),
                Awaited::Nothing => break,
            }
        }
        Ok(())
    }

    fn negotiate(
        &mut self,
        mut handshake: Handshake,
        message: &[u8],
        offer: &Offer,
    ) -> io::Result<()> {
        let mut answer = Vec::new();
        match handshake.take(message, offer, &mut answer)? {
            Outcome::GoesOn => {
                let room = vec![0; handshake.expects()];
                self.expect(Awaited::Handshake(handshake), room);
            }
            Outcome::Agreed => self.expect_header(),
            Outcome::Aborted => self.stop_reading(),
        }
        if !answer.is_empty() {
            self.say(answer);
        }
        Ok(())
    }

    fn admit(&mut self, command: Command) -> Command {
        (self.unanswered, self.spent) = (self.unanswered + 1, self.spent + cost(&command));
        self.expect_header();
        command
    }

    fn skip(&mut self, reply: Vec<u8>, bytes: usize) {
        if bytes == 0 {
            self.say(reply);
            return self.expect_header();
        }
        let now = bytes.min(SKIP_BYTES);
        self.expect(Awaited::Refuse { reply, rest: bytes - now }, vec![0; now]);
    }

    fn say(&mut self, bytes: Vec<u8>) {
        self.spent += LEAST_COST;
        self.output.push_back(Reply { parts: [bytes, Vec::new()], cost: LEAST_COST });
    }

    fn expect_header(&mut self) {
        self.expect(Awaited::Header, vec![0; HEADER_BYTES]);
    }

    fn expect(&mut self, awaited: Awaited, room: Vec<u8>) {
        (self.awaited, self.input, self.filled) = (awaited, room, 0);
    }
}

fn cost(command: &Command) -> usize {
    command.data.len().max(LEAST_COST)
}
