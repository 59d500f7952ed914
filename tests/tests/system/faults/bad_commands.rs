//! Bad commands and doorbells are refused, counted, and change nothing.

use std::collections::{BTreeMap, HashSet};

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::Opcode::*;
use ferronic_bindings::host::command::{self, Access, Opcode, QpState, Refusal, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::{MAX_CQS, MAX_PDS, MAX_QPS};
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::ids::{Key, Qpn};
use ferronic_rig::Brief::Ack;
use ferronic_rig::{PD, PEER_IP, Packet, Qp, Script, attributes, peer_route, work};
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
        case(CreateCq, command::CreateCq { cq: MAX_CQS, ..cq }, NumberOutOfRange),
        case(CreateCq, live.cq, NumberTaken),
        case(CreateCq, command::CreateCq { entries_log: 17, ..cq }, QueueTooLarge),
        case(CreateCq, command::CreateCq { iova: cq.iova + 32, ..cq }, BadAddress),
        case(CreateCq, command::CreateCq { vector: 4, ..cq }, BadAttribute),
        case(DestroyCq, cq.cq, NoSuchCq),
        case(DestroyCq, live.cq.cq, StillInUse),
        case(CreateQp, command::CreateQp { qpn: Qpn::new(MAX_QPS), ..qp }, NumberOutOfRange),
        case(CreateQp, command::CreateQp { qpn: Qpn::MANAGEMENT, ..qp }, NumberOutOfRange),
        case(CreateQp, command::CreateQp { qpn: Qpn::new(stale), ..qp }, NumberTaken),
        case(CreateQp, command::CreateQp { transport: 4, ..qp }, BadAttribute),
        case(CreateQp, command::CreateQp { state: 2, ..qp }, BadTransition),
        case(CreateQp, command::CreateQp { state: 1, access: Access::FAST, ..qp }, BadAttribute),
        case(CreateQp, command::CreateQp { send_log: 255, ..qp }, QueueTooLarge),
        case(CreateQp, command::CreateQp { receive_iova: 1 << 48, ..qp }, BadAddress),
        case(CreateQp, command::CreateQp { pd: 99, ..qp }, NoSuchPd),
        case(CreateQp, command::CreateQp { receive_cq: 700, ..qp }, NoSuchCq),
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
    assert_eq!(host.tally(Tally::RefusedCommands), cases.len() as u64);
    script.expect(&Packet::write(0, region.all(), b"x"), &[Ack(0)]);

    // No refusal has left a count of users behind.
    live.destroy();
    host.deregister(&region);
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
            assert_eq!(counts, BTreeMap::from([("BadDoorbells", 1)]), "{page:#x}, slot {slot}");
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
            assert_eq!(counts, BTreeMap::from([("BadDoorbells", 1), ("QpErrors", 1)]));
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
