//! The rows: what is spoilt, and what must follow. The expectations come from the verbs, and share
//! nothing with the firmware's own function from fault to status.

use ferronic_bindings::host::command::{Access, Transport};
use ferronic_bindings::host::completion::Fault::{self, *};
use ferronic_bindings::host::completion::WcStatus::{self, *};
use ferronic_bindings::host::status::EventKind::{QpAccessError, QpFatal, QpRequestError};
use ferronic_bindings::host::work::{Bind, SendFlags, SendOpcode, Sge};
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::{Nak, Opcode};
use ferronic_rig::{
    ALL_RIGHTS, FOREIGN_PD, MTU, PD, Packet, Qp, REMOTE_RIGHTS, Region, Script, Srq, work,
};
use zerocopy::{FromBytes, IntoBytes};

use super::scene::{CULPRIT, End, Expected, Report, Scene};

pub type Row = (&'static str, fn(&mut Scene), Expected);

pub fn rows() -> Vec<Row> {
    [
        bad_wqes(),
        bad_binds(),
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

    /// A window that another queue pair has bound.
    fn window(&self, kind: u16) -> Sge {
        let (owner, range) = (Script::new(&self.host), self.host.bindable_region(600).all());
        let key = work::next_key(self.host.window(kind));
        owner.qp.post(&[work::bind(key, range, REMOTE_RIGHTS)]);
        assert_eq!(owner.qp.sent(), [0]);
        Sge { key, ..range }
    }

    fn unbound(&self, kind: u16) -> Key {
        work::next_key(self.host.window(kind))
    }

    fn bindable(&self) -> Sge {
        self.host.bindable_region(600).all()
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

    /// Gives the requester wide queues.
    fn widen(&mut self) -> &mut Self {
        self.replace(Qp::wide(&self.a.host, Transport::Rc));
        self
    }

    fn write_atomically(&mut self) -> &mut Self {
        self.wqe = work::atomic_write(self.b.buffer.all(), 1);
        self
    }

    /// Binds a window to a region that allows it.
    fn bind_window(&mut self, choose: fn(&End) -> Key) {
        self.wqe = work::bind(choose(&self.a), self.a.bindable(), REMOTE_RIGHTS);
    }

    /// Binds a new window of this type.
    fn bind_to(&mut self, kind: u16, access: Access, choose: fn(&End) -> Sge) {
        self.wqe = work::bind(self.a.unbound(kind), choose(&self.a), access);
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
        ("nine entries in a wide queue", |s| s.widen().wqe.count = 9, malformed),
        (
            "241 inline bytes in a wide queue",
            |s| (s.widen().wqe.flags, s.wqe.count) = (SendFlags::INLINE, 241),
            malformed,
        ),
        ("an atomic WRITE of seven bytes", |s| s.write_atomically().wqe.count = 7, malformed),
        ("an atomic WRITE of nine bytes", |s| s.write_atomically().wqe.count = 9, malformed),
        (
            "an atomic WRITE that is not inline",
            |s| s.ask(SendOpcode::AtomicWrite).wqe.sges[0].length = 8,
            malformed,
        ),
        (
            "an atomic WRITE with no depth",
            |s| s.write_atomically().a.attributes.initiator_depth = 0,
            local(LocQpOpErr, NoInitiatorDepth),
        ),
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
        (
            "invalidating a window of type 1",
            |s| s.wqe = work::invalidate(s.a.window(1).key),
            invalidation,
        ),
        (
            "invalidating a window that is not bound",
            |s| s.wqe = work::invalidate(s.a.host.window(2)),
            invalidation,
        ),
    ]
}

/// Most of these are the checks of `rxe_check_bind_mw`.
fn bad_binds() -> Vec<Row> {
    let [window, forbidden, bounds] =
        [BadWindow, BindForbidden, BindOutOfBounds].map(|fault| local(MwBindErr, fault));
    vec![
        ("binding no window", |s| s.bind_window(|_| Key::new(0x77_0000)), window),
        ("binding a region", |s| s.bind_window(|a| a.bindable().key), window),
        (
            "binding a foreign window",
            |s| s.bind_window(|a| a.host.window_in(FOREIGN_PD, 2)),
            window,
        ),
        ("binding type 2 twice", |s| s.bind_window(|a| work::next_key(a.window(2).key)), window),
        (
            "binding type 2 to nothing",
            |s| s.bind_to(2, REMOTE_RIGHTS, |a| Sge { length: 0, ..a.bindable() }),
            window,
        ),
        ("binding type 1 from zero", |s| s.bind_to(1, Access::ZERO_BASED, End::bindable), window),
        (
            "binding to a stale region",
            |s| s.bind_to(1, REMOTE_RIGHTS, End::deregistered),
            forbidden,
        ),
        (
            "binding to a region's wrong tag",
            |s| {
                s.bind_to(2, REMOTE_RIGHTS, |a| {
                    let range = a.bindable();
                    Sge { key: work::next_key(range.key), ..range }
                })
            },
            forbidden,
        ),
        (
            "binding to a foreign region",
            |s| {
                s.bind_to(1, Access::NONE, |a| {
                    a.host.region_in(FOREIGN_PD, Access::BIND_WINDOWS, 8).all()
                })
            },
            forbidden,
        ),
        (
            "binding to a fast region",
            |s| s.bind_to(1, Access::NONE, |a| a.with_rights(Access::BIND_WINDOWS | Access::FAST)),
            forbidden,
        ),
        ("binding to a window", |s| s.bind_to(2, REMOTE_RIGHTS, |a| a.window(1)), forbidden),
        (
            "binding without the right",
            |s| s.bind_to(2, REMOTE_RIGHTS, |a| a.buffer.all()),
            forbidden,
        ),
        (
            "binding for WRITEs to a read-only region",
            |s| s.bind_to(1, Access::REMOTE_WRITE, |a| a.with_rights(Access::BIND_WINDOWS)),
            forbidden,
        ),
        (
            "binding for atomics to a read-only region",
            |s| s.bind_to(2, Access::REMOTE_ATOMIC, |a| a.with_rights(Access::BIND_WINDOWS)),
            forbidden,
        ),
        (
            "binding past the end",
            |s| s.bind_to(1, REMOTE_RIGHTS, |a| a.host.bindable_region(8).part(1..9)),
            bounds,
        ),
        (
            "binding from zero past the end",
            |s| s.bind_to(2, Access::ZERO_BASED, |a| a.host.bindable_region(8).part(1..9)),
            bounds,
        ),
        (
            "binding before the start",
            |s| {
                s.bind_to(2, REMOTE_RIGHTS, |a| {
                    let range = a.bindable();
                    Sge { address: range.address - 1, ..range }
                })
            },
            bounds,
        ),
        (
            "binding round the end of all addresses",
            |s| {
                s.bind_to(1, REMOTE_RIGHTS, |a| a.host.bindable_region(8).part(4..8));
                Bind::mut_from_prefix(s.wqe.detail.as_mut_bytes()).unwrap().0.length = u64::MAX;
            },
            bounds,
        ),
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
            "data in the response to an atomic WRITE",
            |s| s.write_atomically().wire = |p| resize(p, ReadResponseOnly, 8),
            length,
        ),
        (
            "an atomic's response to an atomic WRITE",
            |s| s.write_atomically().wire = |p| retype(p, ReadResponseOnly, AtomicAcknowledge),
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
            |s| s.wire = |p| change(p, WriteFirst, |p| p.headers.bth.opcode = 0x1C),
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
            "a misaligned atomic WRITE",
            |s| s.write_atomically().wqe.remote_address += 4,
            event(RequestMisaligned),
        ),
        (
            "an atomic WRITE with four bytes",
            |s| s.write_atomically().wire = |p| resize(p, AtomicWrite, 4),
            event(RequestLength),
        ),
        (
            "an atomic WRITE whose RETH says sixteen",
            |s| {
                s.write_atomically().wire = |p| {
                    change(p, AtomicWrite, |p| {
                        *p = p.clone().target(Sge { length: 16, ..p.named() })
                    })
                }
            },
            event(RequestLength),
        ),
        (
            "an atomic WRITE with no resources",
            |s| s.write_atomically().b.attributes.responder_resources = 0,
            event(TooManyReads),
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
        (
            "an atomic WRITE without the right",
            |s| s.write_atomically().remote(|b| b.with_rights(Access(0xD))),
            event(RemoteKeyForbids),
        ),
        (
            "an atomic WRITE past the end",
            |s| s.write_atomically().wqe.remote_address += 600,
            event(RemoteOutOfBounds),
        ),
        (
            "a WRITE through a window that is not bound",
            |s| s.remote(|b| Sge { key: b.host.window(1), ..b.buffer.all() }),
            event(RemoteKeyInvalid),
        ),
        (
            "a WRITE through another QP's window",
            |s| s.remote(|b| b.window(2)),
            event(RemoteKeyOtherQp),
        ),
        (
            "a WRITE with immediate data through another QP's window",
            |s| {
                s.wqe.sges[0].length = 8;
                s.ask(WriteImmediate).remote(|b| b.window(2));
            },
            receive(RemoteKeyOtherQp),
        ),
        (
            "invalidating a remote window of type 1",
            |s| s.ask(SendInvalidate).wqe.immediate = s.b.window(1).key.get(),
            receive(RemoteInvalidation),
        ),
        (
            "invalidating another QP's remote window",
            |s| s.ask(SendInvalidate).wqe.immediate = s.b.window(2).key.get(),
            receive(RemoteInvalidation),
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
        (
            "a failed SRQ",
            |s| {
                let srq = Srq::new(&s.b.host);
                s.ask(Send).replace(srq.qp(Transport::Rc));
                s.receives.clear();
                srq.ring(17);
            },
            broken(Report::SrqError),
        ),
        ("a READ of unmapped memory", |s| s.ask(Read).remote(End::unmapped), event(DmaReadFault)),
        (
            "an atomic on unmapped memory",
            |s| s.ask(FetchAdd).remote(End::unmapped),
            event(DmaReadFault),
        ),
    ]
}
