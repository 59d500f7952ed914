//! The rows: what is spoilt, and what must follow. The expectations come from the verbs, and share
//! nothing with the firmware's own function from fault to status.

use ferronic_bindings::host::command::Access;
use ferronic_bindings::host::completion::Fault::{self, *};
use ferronic_bindings::host::completion::WcStatus::{self, *};
use ferronic_bindings::host::status::EventKind::{QpAccessError, QpFatal, QpRequestError};
use ferronic_bindings::host::work::{SendFlags, SendOpcode, Sge};
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::{Nak, Opcode};
use ferronic_rig::{ALL_RIGHTS, FOREIGN_PD, MTU, PD, Packet, Region, work};

use super::scene::{CULPRIT, End, Expected, Report, Scene};

pub type Row = (&'static str, fn(&mut Scene), Expected);

pub fn rows() -> Vec<Row> {
    [
        bad_wqes(),
        bad_local_buffers(),
        bad_responses(),
        invalid_requests(),
        denials(),
        responder_faults(),
    ]
    .concat()
}

/// The requester fails by itself, and sends nothing of the request.
const fn local(status: WcStatus, fault: Fault) -> Expected {
    Expected { unsent: true, ..requester(status, fault) }
}

/// The requester fails, and the responder knows of nothing wrong.
const fn requester(status: WcStatus, fault: Fault) -> Expected {
    Expected { nak: None, requester: (status, fault), responder: Report::Nothing, unsent: false }
}

const fn invalid(responder: Report) -> Expected {
    Expected { nak: Some(0x61), responder, ..requester(RemInvReqErr, PeerInvalidRequest) }
}

const fn denied(responder: Report) -> Expected {
    Expected { nak: Some(0x62), responder, ..requester(RemAccessErr, PeerAccessDenied) }
}

const fn broken(responder: Report) -> Expected {
    Expected { nak: Some(0x63), responder, ..requester(RemOpErr, PeerFailed) }
}

impl End {
    fn with_rights(&self, access: Access) -> Sge {
        self.host.region_in(PD, access, 600).all()
    }

    fn foreign(&self) -> Sge {
        self.host.region_in(FOREIGN_PD, ALL_RIGHTS, 600).all()
    }

    fn deregistered(&self) -> Sge {
        let region = self.host.region(600);
        self.host.deregister(&region);
        region.all()
    }

    fn unmapped(&self) -> Sge {
        self.host.region(600).unmapped().all()
    }

    fn foreign_fast(&self) -> Region {
        self.host.region_in(FOREIGN_PD, Access::FAST, 8)
    }
}

impl Scene {
    /// Makes the request another kind, between the same buffers.
    fn ask(&mut self, opcode: SendOpcode) -> &mut Self {
        self.wqe.opcode = opcode as u8;
        if matches!(opcode, SendOpcode::FetchAdd | SendOpcode::CompareSwap) {
            self.wqe.sges[0].length = 8;
        }
        self
    }

    fn local(&mut self, choose: fn(&End) -> Sge) {
        self.wqe.sges[0] = Sge { length: self.wqe.sges[0].length, ..choose(&self.a) };
    }

    fn remote(&mut self, choose: fn(&End) -> Sge) {
        let remote = choose(&self.b);
        (self.wqe.remote_address, self.wqe.remote_key) = (remote.address, remote.key);
    }

    fn receive(&mut self, choose: fn(&End) -> Sge) {
        self.ask(SendOpcode::Send).receives[0] = choose(&self.b);
    }
}

/// Changes the packets that have this opcode.
fn change(packet: &mut Packet, opcode: Opcode, how: impl FnOnce(&mut Packet)) -> bool {
    if packet.opcode() == opcode && packet.psn() >= CULPRIT {
        how(packet);
    }
    true
}

fn retype(packet: &mut Packet, from: Opcode, to: Opcode) -> bool {
    change(packet, from, |packet| *packet = Packet::new(to, packet.psn()).carrying(&packet.payload))
}

fn resize(packet: &mut Packet, opcode: Opcode, length: usize) -> bool {
    change(packet, opcode, |packet| packet.payload.resize(length, 0))
}

fn turn_into_nak(packet: &mut Packet, opcode: Opcode) -> bool {
    change(packet, opcode, |packet| packet.headers.aeth.as_mut().unwrap().syndrome = 0x62)
}

fn bad_wqes() -> Vec<Row> {
    use SendOpcode::{FetchAdd, Read, SendMad};
    let malformed = local(LocQpOpErr, MalformedWqe);
    let (registration, invalidation) =
        (local(MwBindErr, BadRegistration), local(MwBindErr, BadInvalidation));
    vec![
        ("an unknown opcode", |s| s.wqe.opcode = 0x55, local(LocQpOpErr, BadOpcode)),
        ("QP1's opcode", |s| s.wqe.opcode = SendMad as u8, local(LocQpOpErr, BadOpcode)),
        ("five entries", |s| s.wqe.count = 5, malformed),
        ("65 inline bytes", |s| (s.wqe.flags, s.wqe.count) = (SendFlags::INLINE, 65), malformed),
        ("an inline READ", |s| s.ask(Read).wqe.flags = SendFlags::INLINE, malformed),
        ("an atomic of four bytes", |s| s.ask(FetchAdd).wqe.sges[0].length = 4, malformed),
        (
            "a message over 2 GiB",
            |s| s.wqe.sges[0].length = (1 << 31) + 1,
            local(LocLenErr, MessageTooLong),
        ),
        (
            "a READ with no depth",
            |s| s.ask(Read).a.attributes.initiator_depth = 0,
            local(LocQpOpErr, NoInitiatorDepth),
        ),
        ("an unmapped send WQE", |s| s.unmap_ring = true, local(LocQpOpErr, QueueDmaFault)),
        ("registering an ordinary region", |s| s.wqe = work::register(&s.a.buffer), registration),
        (
            "registering a foreign region",
            |s| s.wqe = work::register(&s.a.foreign_fast()),
            registration,
        ),
        (
            "invalidating an ordinary key",
            |s| s.wqe = work::invalidate(s.a.buffer.key),
            invalidation,
        ),
        (
            "invalidating a foreign key",
            |s| s.wqe = work::invalidate(s.a.foreign_fast().key),
            invalidation,
        ),
        ("invalidating no key", |s| s.wqe = work::invalidate(Key::new(0)), invalidation),
    ]
}

fn bad_local_buffers() -> Vec<Row> {
    use SendOpcode::{CompareSwap, Read, Send};
    let protection = |fault| local(LocProtErr, fault);
    vec![
        ("a stale source", |s| s.local(End::deregistered), protection(LocalKeyInvalid)),
        ("a foreign source", |s| s.ask(Send).local(End::foreign), protection(LocalKeyForeign)),
        (
            "a source beyond its region",
            |s| s.wqe.sges[0].address += 1,
            protection(LocalOutOfBounds),
        ),
        (
            "a bad last entry",
            |s| (s.wqe.count, s.wqe.sges[3]) = (4, s.a.buffer.part(600..601)),
            protection(LocalOutOfBounds),
        ),
        (
            "a READ into a read-only region",
            |s| s.ask(Read).local(|a| a.with_rights(Access::NONE)),
            protection(LocalKeyForbids),
        ),
        (
            "an atomic into a stale region",
            |s| s.ask(CompareSwap).local(End::deregistered),
            protection(LocalKeyInvalid),
        ),
        ("an unmapped source", |s| s.local(End::unmapped), requester(LocProtErr, DmaReadFault)),
    ]
}

fn bad_responses() -> Vec<Row> {
    use Opcode::*;
    use SendOpcode::{Read, Send};
    let (unexpected, length) =
        (requester(BadRespErr, UnexpectedResponse), requester(LocLenErr, ResponseLength));
    vec![
        (
            "no answer",
            |s| {
                (s.a.attributes.ack_timeout, s.wire) =
                    (6, |packet: &mut Packet| packet.psn() < CULPRIT)
            },
            requester(RetryExcErr, AckTimeout),
        ),
        (
            "a gap at every try",
            |s| {
                s.wire = |packet| {
                    // A responder reports a gap once, so the peer must do it from then on.
                    change(packet, Acknowledge, |ack: &mut Packet| {
                        *ack = Packet::nak(Nak::Sequence, CULPRIT)
                    })
                }
            },
            requester(RetryExcErr, SequenceRetries),
        ),
        (
            "a gap, and no retry",
            |s| {
                (s.a.attributes.retry_count, s.wire) =
                    (0, |packet: &mut Packet| packet.opcode() != WriteFirst)
            },
            Expected { nak: Some(0x60), ..requester(RetryExcErr, SequenceRetries) },
        ),
        (
            "no receive",
            |s| (s.ask(Send).a.attributes.rnr_retry, s.receives) = (2, vec![]),
            Expected { nak: Some(0x21), ..requester(RnrRetryExcErr, RnrRetries) },
        ),
        (
            "an atomic's response to a READ",
            |s| s.ask(Read).wire = |p| retype(p, ReadResponseFirst, AtomicAcknowledge),
            unexpected,
        ),
        (
            "a READ's response to an atomic",
            |s| {
                s.ask(SendOpcode::FetchAdd).wire =
                    |p| retype(p, AtomicAcknowledge, ReadResponseOnly)
            },
            unexpected,
        ),
        (
            "a READ's response to a WRITE",
            |s| {
                s.wire = |p| change(p, Acknowledge, |p| *p = Packet::new(ReadResponseOnly, CULPRIT))
            },
            unexpected,
        ),
        (
            "a response that starts in the middle",
            |s| s.ask(Read).wire = |p| retype(p, ReadResponseFirst, ReadResponseMiddle),
            unexpected,
        ),
        (
            "a READ's response whose syndrome is a NAK",
            |s| s.ask(Read).wire = |p| turn_into_nak(p, ReadResponseLast),
            unexpected,
        ),
        (
            "an atomic's response whose syndrome is a NAK",
            |s| s.ask(SendOpcode::FetchAdd).wire = |p| turn_into_nak(p, AtomicAcknowledge),
            unexpected,
        ),
        (
            "a short middle response",
            |s| s.ask(Read).wire = |p| resize(p, ReadResponseMiddle, MTU - 4),
            length,
        ),
        (
            "a long last response",
            |s| s.ask(Read).wire = |p| resize(p, ReadResponseLast, 89),
            length,
        ),
        (
            "a response that ends early",
            |s| s.ask(Read).wire = |p| retype(p, ReadResponseMiddle, ReadResponseLast),
            length,
        ),
    ]
}

fn invalid_requests() -> Vec<Row> {
    use Opcode::*;
    use SendOpcode::{Read, Send};
    let event = |fault| invalid(Report::Event(QpRequestError, fault));
    let too_short = invalid(Report::Receive(LocLenErr, ReceiveTooShort));
    vec![
        ("a SEND one byte too long", |s| s.receive(|b| b.buffer.part(0..599)), too_short),
        ("a SEND into no buffer", |s| s.receive(|b| b.buffer.part(0..0)), too_short),
        (
            "a middle without a first",
            |s| s.wire = |p| retype(p, WriteFirst, WriteMiddle),
            event(RequestOpcode),
        ),
        (
            "a first inside a message",
            |s| s.ask(Send).wire = |p| retype(p, SendMiddle, SendFirst),
            event(RequestOpcode),
        ),
        (
            "a SEND inside a WRITE",
            |s| s.wire = |p| retype(p, WriteMiddle, SendMiddle),
            event(RequestOpcode),
        ),
        (
            "an unsupported opcode",
            |s| s.wire = |p| change(p, WriteFirst, |p| p.headers.bth.opcode = 0x1D),
            event(RequestOpcode),
        ),
        (
            "a middle shorter than the MTU",
            |s| s.wire = |p| resize(p, WriteMiddle, MTU - 4),
            event(RequestLength),
        ),
        (
            "a WRITE longer than its RETH",
            |s| s.wire = |p| resize(p, WriteLast, 89),
            event(RequestLength),
        ),
        (
            "a WRITE shorter than its RETH",
            |s| s.wire = |p| resize(p, WriteLast, 87),
            event(RequestLength),
        ),
        ("a SEND beyond the MTU", |s| s.ask(Send).a.attributes.mtu_log = 9, event(RequestLength)),
        (
            "an empty last packet",
            |s| s.ask(Send).wire = |p| resize(p, SendLast, 0),
            event(RequestLength),
        ),
        (
            "a READ with payload",
            |s| s.ask(Read).wire = |p| resize(p, ReadRequest, 4),
            event(RequestLength),
        ),
        (
            "a READ that the QP forbids",
            |s| s.ask(Read).b.attributes.access = Access::REMOTE_WRITE,
            event(RequestForbidden),
        ),
        (
            "an atomic that the QP forbids",
            |s| s.ask(SendOpcode::FetchAdd).b.attributes.access = Access(7),
            event(RequestForbidden),
        ),
        (
            "a misaligned atomic",
            |s| s.ask(SendOpcode::FetchAdd).wqe.remote_address += 4,
            event(RequestMisaligned),
        ),
        (
            "a READ with no resources",
            |s| s.ask(Read).b.attributes.responder_resources = 0,
            event(TooManyReads),
        ),
    ]
}

fn denials() -> Vec<Row> {
    use SendOpcode::{FetchAdd, Read, SendInvalidate, WriteImmediate};
    let event = |fault| denied(Report::Event(QpAccessError, fault));
    let receive = |fault| denied(Report::Receive(LocAccessErr, fault));
    vec![
        ("a WRITE with a stale key", |s| s.remote(End::deregistered), event(RemoteKeyInvalid)),
        (
            "a READ with a free fast key",
            |s| s.ask(Read).remote(|b| b.host.fast_region(600).all()),
            event(RemoteKeyInvalid),
        ),
        (
            "an atomic with a foreign key",
            |s| s.ask(FetchAdd).remote(End::foreign),
            event(RemoteKeyForeign),
        ),
        (
            "a WRITE without the right",
            |s| s.remote(|b| b.with_rights(Access(0xD))),
            event(RemoteKeyForbids),
        ),
        (
            "a READ without the right",
            |s| s.ask(Read).remote(|b| b.with_rights(Access(0xB))),
            event(RemoteKeyForbids),
        ),
        (
            "an atomic without the right",
            |s| s.ask(FetchAdd).remote(|b| b.with_rights(Access(7))),
            event(RemoteKeyForbids),
        ),
        ("a WRITE past the end", |s| s.wqe.remote_address += 1, event(RemoteOutOfBounds)),
        (
            "a READ before the start",
            |s| s.ask(Read).wqe.remote_address -= 1,
            event(RemoteOutOfBounds),
        ),
        (
            "an atomic past the end",
            |s| s.ask(FetchAdd).wqe.remote_address += 600,
            event(RemoteOutOfBounds),
        ),
        (
            "a WRITE with immediate data and a foreign key",
            |s| {
                s.wqe.sges[0].length = 8;
                s.ask(WriteImmediate).remote(End::foreign);
            },
            receive(RemoteKeyForeign),
        ),
        (
            "invalidating an ordinary remote key",
            |s| s.ask(SendInvalidate).wqe.immediate = s.b.buffer.key.get(),
            receive(RemoteInvalidation),
        ),
        (
            "invalidating a foreign remote key",
            |s| s.ask(SendInvalidate).wqe.immediate = s.b.foreign_fast().key.get(),
            receive(RemoteInvalidation),
        ),
    ]
}

/// The responder's own faults are never an access error at the requester.
fn responder_faults() -> Vec<Row> {
    use SendOpcode::{FetchAdd, Read, Send};
    let receive = |fault| broken(Report::Receive(LocProtErr, fault));
    let event = |fault| broken(Report::Event(QpFatal, fault));
    vec![
        ("a stale receive buffer", |s| s.receive(End::deregistered), receive(LocalKeyInvalid)),
        ("a foreign receive buffer", |s| s.receive(End::foreign), receive(LocalKeyForeign)),
        (
            "a read-only receive buffer",
            |s| s.receive(|b| b.with_rights(Access::NONE)),
            receive(LocalKeyForbids),
        ),
        (
            "a receive beyond its region",
            |s| s.receive(|b| b.buffer.part(1..601)),
            receive(LocalOutOfBounds),
        ),
        (
            "an unmapped receive WQE",
            |s| {
                s.ask(Send);
                s.b.host.memory.unmap(s.b.qp.arguments.receive_iova, 1);
            },
            broken(Report::Receive(LocQpOpErr, QueueDmaFault)),
        ),
        ("a READ of unmapped memory", |s| s.ask(Read).remote(End::unmapped), event(DmaReadFault)),
        (
            "an atomic on unmapped memory",
            |s| s.ask(FetchAdd).remote(End::unmapped),
            event(DmaReadFault),
        ),
    ]
}
