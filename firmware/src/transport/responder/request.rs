//! Takes a request packet through the responder's checks, in Soft-RoCE's order, and executes it.
//!
//! There is one function for every opcode. A specialised copy has a constant one, so the compiler drops
//! the steps that do not apply. It leaves every packet that fails a step to the general copy.

use ferronic_bindings::card::words::{FrameFlags, Rights};
use ferronic_bindings::host::command::{Access, Transport};
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::{Opcode, Parts};

use super::atomic::ATOMIC_BYTES;
use super::operation::{Operation, Request};
use super::resources::PEER_READ;
use super::state::{Held, Mode, Responder};
use crate::hal::{Events, Hardware, Lookup, Packet, Side, WorkQueue};
use crate::queues::cq::Outcome;
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::keys::{self, Invalidator};
use crate::queues::scatter::Cursor;

/// How far a specialised copy got.
pub enum Handled {
    Wholly,
    /// It has done its part, and the peer is still owed something.
    Partly,
    /// It has changed nothing, and the packet needs a receive, which an SRQ may have.
    LacksReceive,
    /// It has changed nothing, and leaves the packet to the general copy.
    Not,
}

/// Why a packet with the expected PSN was not accepted.
#[derive(Clone, Copy)]
pub(super) enum Nak {
    ReceiverNotReady,
    /// It would invalidate a key that an earlier READ still needs. The peer is asked for it again, behind that
    /// response. Keeping it instead would stop every QP of the hart for as long as the READ takes.
    TooEarly,
    /// An asynchronous event reports it.
    Fatal(Fault),
    /// The receive that the request needed reports it.
    FatalForReceive(Fault),
}

impl From<Result<bool, Nak>> for Handled {
    #[inline(always)]
    fn from(outcome: Result<bool, Nak>) -> Self {
        match outcome {
            Ok(true) => Self::Wholly,
            Ok(false) => Self::Partly,
            Err(Nak::ReceiverNotReady) => Self::LacksReceive,
            Err(_) => Self::Not,
        }
    }
}

fn require(condition: bool, otherwise: Fault) -> Result<(), Nak> {
    if condition { Ok(()) } else { Err(Nak::Fatal(otherwise)) }
}

impl<H: Hardware> Responder<'_, H> {
    /// Handles the current packet if it is in order and passes every check. What is left to do then is
    /// to [respond](Self::respond).
    #[inline(always)]
    pub fn try_request(&mut self, opcode: Opcode) -> Handled {
        let request = Request::of(opcode as u32);
        if !self.check_sequence(request) {
            return Handled::Not;
        }
        self.check_and_execute::<false>(request).into()
    }

    /// Goes on with the first packet of a SEND that [lacked a receive](Handled::LacksReceive), and now has one.
    #[inline(always)]
    pub fn retry_request(&mut self, opcode: Opcode) -> Handled {
        // A queue with an SRQ finds its one WQE under any index.
        Lookup(self.hw).start_receive(0, 0);
        let (flags, bytes) = (Packet(self.hw).flags(), Packet(self.hw).payload_bytes());
        self.check_length_and_execute::<false>(Request::of(opcode as u32), flags, bytes).into()
    }

    /// Handles the current packet, which is any request from the QP's peer. One that has had to get a
    /// receive from an SRQ stays the current one, and is handled again.
    pub fn handle_request(&mut self, opcode: u32) -> Result<(), Failure> {
        let request = Request::of(opcode);
        if !self.check_sequence(request) {
            return self.handle_out_of_sequence(request);
        }
        match self.check_and_execute::<true>(request) {
            Ok(true) => Ok(()),
            Ok(false) => self.respond(),
            Err(Nak::ReceiverNotReady) => self.take_receive(request),
            Err(nak) => self.refuse_packet(request, nak),
        }
    }

    #[inline(always)]
    fn check_sequence(&mut self, request: Request) -> bool {
        self.start_lookup(request);
        if !request.is_first() {
            self.count_placed();
        }
        self.check_psn() & self.check_opcode_sequence(request)
    }

    /// Returns whether the peer has had all that it is owed.
    #[inline(always)]
    fn check_and_execute<const GENERAL: bool>(&mut self, request: Request) -> Result<bool, Nak> {
        let (access, packet) = (self.qp.access, Packet(self.hw));
        let (flags, bytes) = (packet.flags(), packet.payload_bytes());
        check_operation(request, access)?;
        self.check_resources(request)?;
        self.check_length_and_execute::<GENERAL>(request, flags, bytes)
    }

    #[inline(always)]
    fn check_length_and_execute<const GENERAL: bool>(
        &mut self,
        request: Request,
        flags: FrameFlags,
        bytes: u32,
    ) -> Result<bool, Nak> {
        self.check_length(request, bytes)?;
        // Each of these checks its key (`check_rkey`), and on success has finished the packet.
        match request.operation {
            Operation::Send => self.execute_send::<GENERAL>(request, flags, bytes)?,
            Operation::Write => self.execute_write::<GENERAL>(request, flags, bytes)?,
            Operation::Read => {
                let is_answered = self.accept_read::<GENERAL>().map_err(Nak::Fatal)?;
                return Ok(is_answered && !self.state.owes_ack);
            }
            atomic => return self.execute_atomic(atomic).map(|()| false).map_err(Nak::Fatal),
        }
        // UC is never acknowledged, even if the peer asks.
        Ok(GENERAL && self.qp.transport == Transport::Uc || self.try_acknowledge(flags))
    }

    /// Lets hardware check the key of a new message while firmware checks the rest.
    #[inline(always)]
    fn start_lookup(&self, request: Request) {
        match request.operation {
            _ if !request.is_first() => {}
            Operation::Send => self.receive_cursor(0).look_up(self.hw),
            Operation::Write => Lookup(self.hw).start_reth(Rights::REMOTE_WRITE),
            Operation::Read => Lookup(self.hw).start_reth(PEER_READ),
            _ => {}
        }
    }

    fn receive_cursor(&self, offset: u32) -> Cursor {
        Cursor { side: Side::Receive, index: self.rq.next, offset }
    }

    /// `check_psn`.
    #[inline(always)]
    fn check_psn(&self) -> bool {
        (Packet(self.hw).psn() == self.state.expected_psn) & (self.state.mode == Mode::Serving)
    }

    /// `check_op_seq`: a message starts only when none is open, and goes on as it started.
    #[inline(always)]
    pub(super) fn check_opcode_sequence(&self, request: Request) -> bool {
        self.state.open == (!request.is_first()).then_some(request.operation)
    }

    /// `check_resource`: a SEND needs a receive from its first packet on, and a WRITE with immediate data
    /// for its last. A READ or an atomic needs a responder resource that has been answered, where
    /// Soft-RoCE takes the oldest.
    #[inline(always)]
    fn check_resources(&self, request: Request) -> Result<(), Nak> {
        let needs_receive = match request.operation {
            Operation::Send => request.is_first(),
            Operation::Write => request.has(Parts::IMMEDIATE),
            _ => {
                let unanswered = self.state.accepted.wrapping_sub(self.state.answered);
                return require(unanswered < self.state.max_dest_rd_atomic, Fault::TooManyReads);
            }
        };
        if needs_receive && self.rq.is_empty(self.hw) { Err(Nak::ReceiverNotReady) } else { Ok(()) }
    }

    /// `rxe_resp_check_length`, and the part of `check_rkey` that compares a WRITE with its RETH. Every
    /// packet but the last is full, and the last is empty only if it is also the first.
    #[inline(always)]
    fn check_length(&self, request: Request, bytes: u32) -> Result<(), Nak> {
        let (packet, mtu, state) = (Packet(self.hw), self.qp.mtu, &*self.state);
        let fits = match (request.operation, request.is_first(), request.is_last()) {
            (Operation::Send, true, true) => bytes <= mtu,
            (Operation::Send, true, false) => bytes == mtu,
            (Operation::Send, false, is_last) => {
                let is_whole = if is_last { bytes.wrapping_sub(1) < mtu } else { bytes == mtu };
                is_whole && state.received + bytes <= MAX_MESSAGE
            }
            (Operation::Write, is_first, is_last) => {
                let rest = if is_first {
                    packet.reth_length()
                } else {
                    state.target.length - state.received
                };
                if is_last {
                    bytes <= mtu && bytes == rest
                } else {
                    bytes == mtu && rest > mtu && rest <= MAX_MESSAGE
                }
            }
            (Operation::Read, ..) => bytes == 0 && packet.reth_length() <= MAX_MESSAGE,
            (Operation::AtomicWrite, ..) => bytes == ATOMIC_BYTES && packet.reth_length() == bytes,
            _ => bytes == 0,
        };
        require(fits, Fault::RequestLength)
    }

    /// Moves past a packet of a SEND or a WRITE, and returns the bytes of its message so far.
    #[inline(always)]
    fn accept_packet(&mut self, request: Request, bytes: u32) -> u32 {
        let state = &mut *self.state;
        let received = if request.is_first() { bytes } else { state.received + bytes };
        state.expected_psn = state.expected_psn.plus(1);
        if !request.is_last() {
            (state.open, state.is_placing, state.received) =
                (Some(request.operation), true, received);
        } else {
            state.msn = state.msn.next();
            if !request.is_first() {
                state.open = None;
            }
        }
        received
    }

    #[inline(always)]
    fn execute_write<const GENERAL: bool>(
        &mut self,
        request: Request,
        flags: FrameFlags,
        bytes: u32,
    ) -> Result<(), Nak> {
        let (hw, packet, state) = (self.hw, Packet(self.hw), &mut *self.state);
        let has_immediate = request.has(Parts::IMMEDIATE);
        let immediate = if has_immediate { packet.immediate(request.is_first()) } else { 0 };
        if request.is_last() && !request.is_first() && packet.follows() {
            packet.place_following();
        } else {
            // The rkey may have been withdrawn since the first packet, so it is checked again.
            if !request.is_first() {
                Lookup(hw).start_range(&state.target, state.received, Rights::REMOTE_WRITE);
            } else if !request.is_last() {
                state.target = packet.remote_memory(packet.reth_length());
            }
            keys::require::<GENERAL>(hw, self.qp.owner()).map_err(if has_immediate {
                Nak::FatalForReceive
            } else {
                Nak::Fatal
            })?;
            packet.place(!request.is_last());
        }
        let length = self.accept_packet(request, bytes);
        if has_immediate {
            WorkQueue(hw, Side::Receive).stage_immediate(immediate);
            self.rq.complete(hw, length, arrival(WcOpcode::ReceiveImmediate, request, flags));
        }
        Ok(())
    }

    #[inline(always)]
    fn execute_send<const GENERAL: bool>(
        &mut self,
        request: Request,
        flags: FrameFlags,
        bytes: u32,
    ) -> Result<(), Nak> {
        let (hw, packet) = (self.hw, Packet(self.hw));
        let has_word = request.parts.intersects(Parts::IMMEDIATE | Parts::INVALIDATE);
        let word = if has_word { packet.immediate(false) } else { 0 };
        if request.has(Parts::INVALIDATE) && self.state.has_pending_read_of(Key::new(word)) {
            return Err(Nak::TooEarly);
        }
        if request.is_last() && !request.is_first() && packet.follows() {
            packet.place_following();
        } else {
            let cursor =
                self.receive_cursor(if request.is_first() { 0 } else { self.state.received });
            if !request.is_first() {
                cursor.look_up(hw);
            }
            let rest = (!request.is_last()).then_some(u32::MAX);
            cursor.place::<GENERAL>(hw, self.rq.pd, bytes, rest).map_err(Nak::FatalForReceive)?;
        }
        let barrier = match request.has(Parts::INVALIDATE) {
            true => {
                keys::invalidate(hw, self.qp.pd, Key::new(word), Invalidator::PeerOf(self.qp.qpn))
                    .map_err(|_| Nak::FatalForReceive(Fault::RemoteInvalidation))?
            }
            false => None,
        };
        let length = self.accept_packet(request, bytes);
        let outcome = arrival(WcOpcode::Receive, request, flags);
        if let Some(barrier) = barrier {
            self.state.held = Some(Held { barrier, length, key: word, outcome });
            self.state.mode = Mode::Holding;
            Events(hw).resume(self.qp.slot);
        } else if request.is_last() {
            if has_word {
                WorkQueue(hw, Side::Receive).stage_immediate(word);
            }
            self.rq.complete(hw, length, outcome);
        }
        Ok(())
    }

    /// Gets the current packet a receive from the QP's SRQ, or refuses it.
    #[cold]
    #[inline(never)]
    fn take_receive(&mut self, request: Request) -> Result<(), Failure> {
        match self.rq.take_shared(self.hw) {
            Ok(true) => Ok(()),
            Ok(false) => self.refuse_packet(request, Nak::ReceiverNotReady),
            Err(Failure(fault, _)) => self.refuse_packet(request, Nak::Fatal(fault)),
        }
    }

    #[cold]
    #[inline(never)]
    fn refuse_packet(&mut self, request: Request, nak: Nak) -> Result<(), Failure> {
        if self.qp.transport == Transport::Uc {
            return self.drop_message(request, nak);
        }
        // Only the key to invalidate is judged after the payload has been placed.
        if !matches!(nak, Nak::FatalForReceive(Fault::RemoteInvalidation)) {
            Packet(self.hw).finish();
        }
        let psn = self.state.expected_psn;
        match nak {
            Nak::ReceiverNotReady => self.state.mode = Mode::OwesRnrNak,
            Nak::TooEarly => self.state.mode = Mode::OwesSequenceNak,
            Nak::Fatal(fault) => self.refuse(psn, Failure(fault, ErrorTarget::Event)),
            Nak::FatalForReceive(fault) => self.refuse(psn, Failure(fault, ErrorTarget::Receive)),
        }
        self.respond()
    }
}

/// `check_op_valid`: the QP must allow the operation.
#[inline(always)]
fn check_operation(request: Request, access: Access) -> Result<(), Nak> {
    let needs = match request.operation {
        Operation::Unknown => return Err(Nak::Fatal(Fault::RequestOpcode)),
        Operation::Send => return Ok(()),
        Operation::Write if !request.is_first() => return Ok(()),
        Operation::Write | Operation::AtomicWrite => Access::REMOTE_WRITE,
        Operation::Read => Access::REMOTE_READ,
        Operation::CompareSwap | Operation::FetchAdd => Access::REMOTE_ATOMIC,
    };
    require(access.contains(needs), Fault::RequestForbidden)
}

/// The outcome of the receive that a message's last packet completes.
#[inline(always)]
fn arrival(opcode: WcOpcode, request: Request, flags: FrameFlags) -> Outcome {
    let flags = WcFlags::SOLICITED.when(flags.contains(FrameFlags::SOLICITED))
        | WcFlags::IMMEDIATE.when(request.has(Parts::IMMEDIATE))
        | WcFlags::INVALIDATED.when(request.has(Parts::INVALIDATE));
    Outcome::success(opcode, flags)
}
