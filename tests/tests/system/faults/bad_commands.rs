//! Bad commands and doorbells are refused, counted, and change nothing.

use std::collections::{BTreeMap, HashSet};

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::Opcode::*;
use ferronic_bindings::host::command::{
    self, Access, Opcode, QpFlags, QpState, Refusal, Transport,
};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::{MAX_CQS, MAX_MRS, MAX_PDS, MAX_QPS, MAX_SRQS};
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::ids::{Key, Qpn};
use ferronic_rig::Brief::Ack;
use ferronic_rig::{
    ALL_RIGHTS, FOREIGN_PD, PD, PEER_IP, Packet, Qp, Script, Srq, attributes, peer_route, work,
};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::{counted, host, hosts};

type Case = (u32, Vec<u8>, Refusal);

fn case(opcode: Opcode, arguments: impl IntoBytes + Immutable, refusal: Refusal) -> Case {
    (opcode as u32, arguments.as_bytes().to_vec(), refusal)
}

#[test]
fn each_refusal_has_a_command_that_draws_it() {
    use Refusal::*;

    let [host] = hosts(2);
    let (script, region) = (Script::new(&host), host.region(8));
    let (live, pd) = (&script.qp, u32::from(PD));
    let mr = command::RegisterMr { key: Key::new(0x7700), pd: PD, ..FromZeros::new_zeroed() };
    let cq = command::CreateCq { cq: 700, ..live.cq };
    let qp = command::CreateQp { qpn: Qpn::new(701), ..live.arguments };
    let modify = |state: QpState| command::ModifyQp {
        qpn: live.qpn,
        state: state as u8,
        ..script.attributes
    };
    let stale = live.qpn.get() + MAX_QPS;
    let (fast, window) = (host.fast_region(8), host.window(1));
    let again = region.registration(ALL_RIGHTS);
    let alloc = command::AllocWindow { key: mr.key, pd: PD, kind: 2 };
    let shared = Srq::new(&host);
    let (sharer, srq) =
        (shared.qp(Transport::Ud), command::CreateSrq { srq: 7, ..shared.arguments });
    let on_srq = command::CreateQp { qpn: qp.qpn, ..sharer.arguments };
    let (qp1, ethernet) = (Transport::Management as u8, Transport::Ethernet as u8);
    let last_page = (1 << 48) - 4096;
    let cases = [
        (0, vec![], UnknownCommand),
        (0x100 + AllocPd as u32, vec![], UnknownCommand),
        case(SetAddress, command::SetAddress { ip: 1, reserved: 0, echo_iova: 1 }, BadAddress),
        case(AllocPd, MAX_PDS, NumberOutOfRange),
        case(AllocPd, pd, NumberTaken),
        case(FreePd, pd + MAX_PDS, NoSuchPd),
        case(FreePd, pd, StillInUse),
        case(RegisterMr, command::RegisterMr { pd: 99, ..mr }, NoSuchPd),
        case(RegisterMr, command::RegisterMr { key: Key::new(0), ..mr }, NumberOutOfRange),
        case(RegisterMr, command::RegisterMr { key: region.key, ..mr }, NumberTaken),
        case(RegisterMr, command::RegisterMr { iova: 1 << 48, length: 1, ..mr }, BadAddress),
        case(RegisterMr, command::RegisterMr { address: u64::MAX, length: 2, ..mr }, BadAddress),
        case(RegisterMr, command::RegisterMr { access: Access::REMOTE_WRITE, ..mr }, BadAccess),
        case(RegisterMr, command::RegisterMr { access: Access(0x8000), ..mr }, BadAttribute),
        case(DeregisterMr, mr.key, NoSuchMr),
        case(DeregisterMr, region.key.get() ^ 1 << 31, NoSuchMr),
        case(RegisterMr, command::RegisterMr { key: window, ..mr }, NumberTaken),
        case(RegisterMr, command::RegisterMr { access: Access::ZERO_BASED, ..mr }, BadAttribute),
        case(ReregisterMr, mr, NoSuchMr),
        case(
            ReregisterMr,
            command::RegisterMr { key: Key::new(region.key.get() + (MAX_MRS << 8)), ..again },
            NoSuchMr,
        ),
        case(ReregisterMr, command::RegisterMr { key: window, ..again }, NoSuchMr),
        case(ReregisterMr, fast.registration(ALL_RIGHTS), BadAttribute),
        case(ReregisterMr, region.registration(Access::FAST), BadAttribute),
        case(ReregisterMr, region.registration(Access::REMOTE_WRITE), BadAccess),
        case(ReregisterMr, command::RegisterMr { pd: 99, ..again }, NoSuchPd),
        case(ReregisterMr, command::RegisterMr { iova: 1 << 48, ..again }, BadAddress),
        case(AllocWindow, command::AllocWindow { key: Key::new(0), ..alloc }, NumberOutOfRange),
        case(AllocWindow, command::AllocWindow { key: region.key, ..alloc }, NumberTaken),
        case(AllocWindow, command::AllocWindow { key: window, ..alloc }, NumberTaken),
        case(AllocWindow, command::AllocWindow { pd: 99, ..alloc }, NoSuchPd),
        case(AllocWindow, command::AllocWindow { kind: 0, ..alloc }, BadAttribute),
        case(AllocWindow, command::AllocWindow { kind: 0x101, ..alloc }, BadAttribute),
        case(CreateSrq, shared.arguments, NumberTaken),
        case(CreateSrq, command::CreateSrq { pd: pd + MAX_PDS, ..srq }, NoSuchPd),
        case(CreateSrq, command::CreateSrq { entries_log: 17, ..srq }, QueueTooLarge),
        case(CreateSrq, command::CreateSrq { iova: srq.iova + 64, ..srq }, BadAddress),
        case(
            CreateSrq,
            command::CreateSrq { iova: last_page, entries_log: 6, is_wide: 2, ..srq },
            BadAddress,
        ),
        case(DestroySrq, 7_u32, NoSuchSrq),
        case(DestroySrq, shared.number() + MAX_SRQS, NoSuchSrq),
        case(DestroySrq, shared.number(), StillInUse),
        case(ArmSrq, command::ArmSrq { srq: 7, limit: 1 }, NoSuchSrq),
        case(ArmSrq, command::ArmSrq { srq: shared.number() + MAX_SRQS, limit: 1 }, NoSuchSrq),
        case(ArmSrq, command::ArmSrq { srq: shared.number(), limit: 1 << 17 }, BadAttribute),
        case(QuerySrq, 7_u32, NoSuchSrq),
        case(ResizeCq, cq, NoSuchCq),
        case(ResizeCq, command::CreateCq { cq: live.cq.cq + MAX_CQS, ..cq }, NoSuchCq),
        case(ResizeCq, command::CreateCq { entries_log: 21, ..live.cq }, QueueTooLarge),
        case(ResizeCq, command::CreateCq { iova: cq.iova + 32, ..live.cq }, BadAddress),
        case(
            ResizeCq,
            command::CreateCq { iova: last_page, entries_log: 8, ..live.cq },
            BadAddress,
        ),
        case(
            CreateCq,
            command::CreateCq { iova: last_page, entries_log: 7, has_timestamps: 2, ..cq },
            BadAddress,
        ),
        case(CreateCq, command::CreateCq { cq: MAX_CQS, ..cq }, NumberOutOfRange),
        case(CreateCq, live.cq, NumberTaken),
        case(CreateCq, command::CreateCq { entries_log: 21, ..cq }, QueueTooLarge),
        case(CreateCq, command::CreateCq { iova: cq.iova + 32, ..cq }, BadAddress),
        case(CreateCq, command::CreateCq { vector: 4, ..cq }, BadAttribute),
        case(DestroyCq, cq.cq, NoSuchCq),
        case(DestroyCq, live.cq.cq, StillInUse),
        case(CreateQp, command::CreateQp { qpn: Qpn::new(MAX_QPS), ..qp }, NumberOutOfRange),
        case(CreateQp, command::CreateQp { qpn: Qpn::MANAGEMENT, ..qp }, NumberOutOfRange),
        case(CreateQp, command::CreateQp { qpn: Qpn::new(stale), ..qp }, NumberTaken),
        case(CreateQp, command::CreateQp { transport: 5, ..qp }, BadAttribute),
        case(CreateQp, command::CreateQp { state: 2, ..qp }, BadTransition),
        case(CreateQp, command::CreateQp { state: 1, access: Access::FAST, ..qp }, BadAttribute),
        case(CreateQp, command::CreateQp { send_log: 255, ..qp }, QueueTooLarge),
        case(CreateQp, command::CreateQp { receive_iova: 1 << 48, ..qp }, BadAddress),
        case(CreateQp, command::CreateQp { pd: 99, ..qp }, NoSuchPd),
        case(CreateQp, command::CreateQp { receive_cq: 700, ..qp }, NoSuchCq),
        case(CreateQp, command::CreateQp { send_log: 17, ..qp }, QueueTooLarge),
        case(CreateQp, command::CreateQp { flags: QpFlags(8), ..qp }, BadAttribute),
        // The slots of inline data would lie beyond the end.
        case(
            CreateQp,
            command::CreateQp { flags: QpFlags::WIDE_SENDS, send_iova: last_page, ..qp },
            BadAddress,
        ),
        case(
            CreateQp,
            command::CreateQp {
                flags: QpFlags::WIDE_RECEIVES,
                receive_iova: last_page,
                receive_log: 6,
                ..qp
            },
            BadAddress,
        ),
        case(CreateQp, command::CreateQp { srq: 7, ..on_srq }, NoSuchSrq),
        case(CreateQp, command::CreateQp { send_cq: 700, ..on_srq }, NoSuchCq),
        case(CreateQp, command::CreateQp { qpn: Qpn::new(stale), ..on_srq }, NumberTaken),
        case(
            CreateQp,
            command::CreateQp { qpn: Qpn::MANAGEMENT, transport: qp1, ..on_srq },
            BadAttribute,
        ),
        case(
            CreateQp,
            command::CreateQp {
                qpn: Qpn::new(700),
                transport: ethernet,
                flags: QpFlags::WIDE_SENDS,
                ..qp
            },
            BadAttribute,
        ),
        case(ModifyQp, modify(QpState::Init), BadTransition),
        case(ModifyQp, command::ModifyQp { state: 7, ..modify(QpState::Init) }, BadAttribute),
        case(
            ModifyQp,
            command::ModifyQp { rnr_timer: 32, ..modify(QpState::ReadyToSend) },
            BadAttribute,
        ),
        case(QueryQp, qp.qpn, NoSuchQp),
        case(DestroyQp, stale, NoSuchQp),
    ];
    for (opcode, arguments, refusal) in &cases {
        assert_eq!(
            host.try_command(*opcode, arguments),
            Err(*refusal),
            "{opcode} {arguments:02x?}"
        );
    }
    assert_eq!(host.counts()["refused_commands"], cases.len() as u64);
    script.expect(&Packet::write(0, region.all(), b"x"), &[Ack(0)]);

    // No refusal has left a count of users behind.
    live.destroy();
    sharer.destroy();
    shared.destroy();
    [&region, &fast].iter().for_each(|region| host.deregister(region));
    host.command(DeregisterMr, &window);
    host.command(FreePd, &pd);

    let resolve = || host.try_command(Resolve as u32, PEER_IP.to_bits().as_bytes()).unwrap_err();
    assert_eq!(resolve(), Unresolved);
    host.command(SetAddress, &command::SetAddress::new_zeroed());
    assert_eq!(resolve(), NoAddress);
    let drawn: HashSet<_> =
        cases.iter().map(|case| case.2).chain([Unresolved, NoAddress]).collect();
    assert_eq!(drawn, Refusal::ALL.iter().copied().collect());
}

#[test]
fn a_window_an_srq_and_a_region_moved_there_each_keep_a_protection_domain() {
    let host = host();
    let free = |pd: u16| host.try_command(FreePd as u32, u32::from(pd).as_bytes()).err();
    let window = host.window_in(FOREIGN_PD, 2);
    assert_eq!(free(FOREIGN_PD), Some(Refusal::StillInUse));
    let srq = Srq::with(&host, FOREIGN_PD, 0, false);
    host.command(DeregisterMr, &window);
    assert_eq!(free(FOREIGN_PD), Some(Refusal::StillInUse));
    let region = host.region(8);
    host.command(
        ReregisterMr,
        &command::RegisterMr { pd: FOREIGN_PD, ..region.registration(ALL_RIGHTS) },
    );
    srq.destroy();
    assert_eq!([free(FOREIGN_PD), free(PD)], [Some(Refusal::StillInUse), None]);
    host.deregister(&region);
    assert_eq!(free(FOREIGN_PD), None);
}

#[test]
fn exactly_the_transitions_of_the_verbs_are_allowed() {
    use QpState::*;

    let host = host();
    let (qp, attributes) = (Qp::new(&host, Transport::Ud), attributes(peer_route(), Qpn::new(9)));
    let working = [Init, ReadyToReceive, ReadyToSend];
    for (path, from, allowed) in [
        (0, Reset, &[Reset, Init][..]),
        (1, Init, &[Reset, Init, ReadyToReceive, Error]),
        (2, ReadyToReceive, &[Reset, ReadyToSend, Error]),
        (3, ReadyToSend, &[Reset, ReadyToSend, SendDrained, Error]),
        (3, SendDrained, &[Reset, ReadyToSend, SendDrained, Error]),
        (3, SendError, &[Reset, ReadyToSend, Error]),
        (1, Error, &[Reset, Error]),
    ] {
        for &to in QpState::ALL {
            if qp.state().0 != from {
                qp.enter(Reset, &attributes);
                working[..path].iter().for_each(|&state| qp.enter(state, &attributes));
                match from {
                    SendDrained | Error => qp.enter(from, &attributes),
                    SendError => qp.post(&[work::invalidate(Key::new(0))]),
                    _ => {}
                }
            }
            assert_eq!(qp.state().0, from);
            let modify = command::ModifyQp { qpn: qp.qpn, state: to as u8, ..attributes };
            let refusal = host.try_command(ModifyQp as u32, modify.as_bytes()).err();
            let expected = if allowed.contains(&to) {
                (None, to)
            } else {
                (Some(Refusal::BadTransition), from)
            };
            assert_eq!((refusal, qp.state().0), expected, "{from:?} to {to:?}");
        }
    }
}

#[test]
fn a_host_that_does_not_wait_for_replies_gets_one_to_its_last_command() {
    let [host] = hosts(2);
    let scripts = [(); 2].map(|()| Script::on(Qp::new(&host, Transport::Rc), |_| {}));
    for round in 0..40 {
        host.start_command(QueryQp as u32, scripts[round % 2].qp.qpn.as_bytes());
    }
    assert_eq!(scripts[0].qp.state(), (QpState::ReadyToSend, None));
}

#[test]
fn a_doorbell_for_nothing_is_counted_and_a_senseless_one_stops_its_queue_pair() {
    let host = host();
    let (idle, neighbour) = (Qp::new(&host, Transport::Rc), Script::new(&host));
    for page in [bar::SEND_DOORBELLS, bar::RECEIVE_DOORBELLS, bar::ARM_DOORBELLS] {
        let in_reset = (page != bar::ARM_DOORBELLS).then_some(idle.qpn.slot());
        for slot in [0, MAX_QPS - 1].into_iter().chain(in_reset) {
            let counts = counted(&host, || host.write(page + 4 * slot, 1));
            assert_eq!(counts, BTreeMap::from([("bad_doorbells", 1)]), "{page:#x}, slot {slot}");
        }
    }
    for page in [bar::SEND_DOORBELLS, bar::RECEIVE_DOORBELLS] {
        // It goes back, overruns the ring by one, or is far off.
        for posted in [1, 17, 1 << 31, u32::MAX] {
            let script = Script::new(&host);
            script.qp.post(&[work::send(&[]); 2]);
            (0..2).for_each(|_| script.qp.post_receive(&[]));
            script.take();
            let counts = counted(&host, || script.qp.ring(page, posted));
            assert_eq!(counts, BTreeMap::from([("bad_doorbells", 1), ("qp_errors", 1)]));
            let event = (EventKind::QpFatal, script.qp.qpn.get(), Some(Fault::BadDoorbell));
            assert_eq!(host.events(), [event]);
            let flushed = [0, 1].map(|index| (index, Some(Fault::Flushed))).to_vec();
            assert_eq!(
                [script.qp.ended_sends(), script.qp.ended_receives()],
                [flushed.clone(), flushed]
            );
        }
    }
    neighbour.qp.post_receive(&[]);
    neighbour.expect(&Packet::send(0, &[]), &[Ack(0)]);
}

#[test]
fn the_host_cannot_write_the_status_page_or_the_running_code() {
    let host = host();
    let script = Script::new(&host);
    let abi: u32 = host.status(0);
    for offset in (bar::STATUS..bar::SIZE).step_by(0x100) {
        host.write(offset, u32::MAX);
    }
    assert_eq!(host.status::<u32>(0), abi);
    script.qp.post_receive(&[]);
    script.expect(&Packet::send(0, &[]), &[Ack(0)]);
}
