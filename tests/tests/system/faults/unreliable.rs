//! UC: a message arrives whole or not at all, and nothing is ever acknowledged or sent again.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ferronic_bindings::host::command::{Access, ModifyQp, QpState, Transport};
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode, WcStatus};
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::host::work::{SendOpcode, SendWqe, Sge};
use ferronic_bindings::wire::roce::Opcode::*;
use ferronic_rig::Brief::{Ack, Is};
use ferronic_rig::{
    ALL_RIGHTS, FOREIGN_PD, GUARD, Host, MTU, PD, PEER_IP, Packet, QKEY, Qp, REMOTE_RIGHTS, Script,
    Srq, briefs, frame_from, payloads, random_bytes, work,
};

use super::{counted, host, on_one_hart_and_eight};

fn uc(host: &Rc<Host>) -> Script {
    uc_with(host, |_| {})
}

fn uc_with(host: &Rc<Host>, change: impl FnOnce(&mut ModifyQp)) -> Script {
    Script::on(Qp::new(host, Transport::Uc), change)
}

fn with_immediate(mut packets: Vec<Packet>, data: u32) -> Vec<Packet> {
    let last = packets.pop().unwrap();
    packets.push(last.immediate(data));
    packets
}

#[track_caller]
fn assert_untroubled(script: &Script) {
    assert_eq!((script.qp.state(), script.host.events()), ((QpState::ReadyToSend, None), vec![]));
}

#[test]
fn messages_of_each_kind_arrive_and_get_no_answer_even_if_they_ask() {
    on_one_hart_and_eight(|host| {
        let (script, mut psn) = (uc(&host), 0);
        for length in [0, 1, MTU, MTU + 1, 70 * MTU] {
            let (bytes, buffers) = (random_bytes(1, length), [(); 4].map(|()| host.region(length)));
            buffers[..2].iter().for_each(|buffer| script.qp.post_receive(&[buffer.all()]));
            script.qp.post_receive(&[]);
            let packets = length.div_ceil(MTU).max(1) as i32;
            let messages = [
                Packet::send(psn, &bytes),
                with_immediate(Packet::send(psn + packets, &bytes), 11),
                Packet::write(psn + 2 * packets, buffers[2].all(), &bytes),
                with_immediate(Packet::write(psn + 3 * packets, buffers[3].all(), &bytes), 12),
            ];
            psn += 4 * packets;
            script.expect(&messages.concat(), &[]);
            let cqes = script.qp.receive_cqes();
            assert!(cqes.iter().all(|cqe| (cqe.status, cqe.length) == (0, length as u32)));
            let (send, write) = (WcOpcode::Receive as u8, WcOpcode::ReceiveImmediate as u8);
            assert_eq!(
                cqes.iter().map(|cqe| (cqe.opcode, cqe.flags, cqe.immediate)).collect::<Vec<_>>(),
                [
                    (send, WcFlags::NONE, 0),
                    (send, WcFlags::IMMEDIATE, 11),
                    (write, WcFlags::IMMEDIATE, 12)
                ]
            );
            assert!(buffers.iter().all(|buffer| buffer.bytes() == bytes));
        }
        assert_eq!(script.wait().1, []);
        assert!(host.counts()["RxCoalesced"] > 200 && host.tally(Tally::UcDropped) == 0);
    });
}

#[test]
fn a_message_that_lacks_any_packet_is_lost_alone_and_leaves_its_receive_to_the_next() {
    let host = host();
    let srq = Srq::new(&host);
    for (script, srq) in
        [(uc(&host), None), (Script::on(srq.qp(Transport::Uc), |_| {}), Some(&srq))]
    {
        let (mut psn, mut index) = (0, 0);
        for (is_write, lost) in
            [false, true].into_iter().flat_map(|kind| (0..5).map(move |lost| (kind, lost)))
        {
            let [buffer, written] = [(); 2].map(|()| host.region(5 * MTU));
            match srq {
                Some(srq) => srq.post(&[buffer.all()]),
                None => script.qp.post_receive(&[buffer.all()]),
            }
            let mut broken = match is_write {
                false => Packet::send(psn, &[1; 5 * MTU]),
                true => with_immediate(Packet::write(psn, written.all(), &[1; 5 * MTU]), 9),
            };
            let late = broken.remove(lost);
            let before = host.tally(Tally::UcDropped);
            script.expect(&broken, &[]);
            assert_eq!(host.tally(Tally::UcDropped) - before, 4 - lost as u64);
            // Nothing behind the gap is placed, not even the packet that would have filled it.
            if (1..4).contains(&lost) {
                script.expect(&[late], &[]);
            }
            let behind = if is_write { &written } else { &buffer }.load(lost * MTU..5 * MTU);
            assert!(behind.iter().all(|&byte| byte == GUARD), "packet {lost} was lost");
            assert_eq!(script.qp.ended_receives(), []);

            let bytes = random_bytes(psn as u64, 600);
            script.expect(&Packet::send(psn + 5, &bytes), &[]);
            let [cqe] = script.qp.receive_cqes()[..] else {
                panic!("the next message was lost too")
            };
            assert_eq!(
                (cqe.index, cqe.status, cqe.length, cqe.flags),
                (index, 0, 600, WcFlags::NONE)
            );
            assert_eq!(buffer.load(0..600), bytes);
            (psn, index) = (psn + 8, index + 1);
        }
        assert_untroubled(&script);
    }
}

#[test]
fn a_first_packet_may_have_any_psn_and_two_messages_are_never_joined() {
    let host = host();
    let (script, buffer) = (uc(&host), host.region(3 * MTU));
    (0..8).for_each(|_| script.qp.post_receive(&[buffer.all()]));
    for psn in [5000, -5000, 0x40_0000, 0] {
        script.expect(&Packet::send(psn, &[1; 300]), &[]);
        assert_eq!(script.qp.received(), [300]);
    }
    let (send, write) =
        (Packet::send(2, &[2; 3 * MTU]), Packet::write(2, buffer.all(), &[3; 3 * MTU]));
    let next = Packet::send(5, &[4; 3 * MTU]);
    let short = send[1].clone().carrying(&[2; MTU - 4]);
    for packets in [
        [&send[0], &send[1], &next[2]],
        [&send[0], &write[1], &send[2]],
        [&write[0], &send[1], &send[2]],
        [&send[0], &short, &send[2]],
    ] {
        script.expect(&packets.map(Packet::clone), &[]);
        assert_eq!(script.qp.ended_receives(), [], "{:?}", packets.map(Packet::brief));
    }
    script.expect(&next, &[]);
    assert_eq!((script.qp.ended_receives(), buffer.bytes()), (vec![(4, None)], vec![4; 3 * MTU]));
    assert_untroubled(&script);
}

#[test]
fn a_message_that_finds_no_receive_is_dropped_to_its_end() {
    let host = host();
    let (script, buffer) = (uc(&host), host.region(3 * MTU));
    let send = Packet::send(0, &[1; 3 * MTU]);
    let counts = counted(&host, || drop(script.expect(&send[..1], &[])));
    assert_eq!(counts, BTreeMap::from([("NoReceive", 1)]));
    script.expect(&with_immediate(Packet::write(3, buffer.all(), b"x"), 1), &[]);
    assert_eq!(host.tally(Tally::NoReceive), 2);
    script.expect(&send[..1], &[]);
    script.qp.post_receive(&[buffer.all()]);
    script.expect(&send[1..], &[]);
    assert!(script.qp.received().is_empty() && buffer.is_untouched());

    script.expect(&Packet::send(4, b"in time"), &[]);
    assert_eq!(script.qp.received(), [7]);
    assert_untroubled(&script);
}

#[test]
fn a_write_that_is_not_allowed_is_dropped_and_the_queue_pair_goes_on() {
    let host = host();
    let (script, closed) = (uc(&host), uc_with(&host, |qp| qp.access = Access::NONE));
    let [open, stale] = [(); 2].map(|()| host.region(600));
    let others = [(FOREIGN_PD, ALL_RIGHTS), (PD, Access(0xD))]
        .map(|(pd, access)| host.region_in(pd, access, 600));
    host.deregister(&stale);
    script.qp.post_receive(&[]);
    let cases = [stale.all(), others[0].all(), others[1].all(), open.part(1..601)]
        .map(|target| (&script, target));
    for (psn, (script, target)) in
        (0..).step_by(3).zip(cases.into_iter().chain([(&closed, open.all())]))
    {
        let write = with_immediate(Packet::write(psn, target, &[1; 600]), 1);
        let counts = counted(&host, || drop(script.expect(&write, &[])));
        assert_eq!(counts, BTreeMap::from([("UcDropped", 3)]), "{target:?}");
        assert_untroubled(script);
    }
    assert!(open.is_untouched() && others.iter().all(|region| region.is_untouched()));

    // Its key goes in mid-message.
    let write = with_immediate(Packet::write(20, open.all(), &[2; 600]), 2);
    script.expect(&write[..1], &[]);
    host.deregister(&open);
    script.expect(&write[1..], &[]);
    script.expect(&Packet::send(23, &[]), &[]);
    assert_eq!(script.qp.received(), [0]);
    assert_untroubled(&script);
}

#[test]
fn a_message_that_is_too_long_fails_one_receive_and_a_bad_receive_fails_all() {
    let host = host();
    let (script, buffer) = (uc(&host), host.region(4 * MTU));
    for (index, room) in (0..).step_by(2).zip([0, MTU, 2 * MTU + 1, 4 * MTU - 1]) {
        let short = host.region(room);
        [short.all(), buffer.all()].iter().for_each(|&sge| script.qp.post_receive(&[sge]));
        let psn = 4 * index as i32;
        script.expect(&Packet::send(psn, &[1; 4 * MTU]), &[]);
        let [cqe] = script.qp.receive_cqes()[..] else {
            panic!("not one receive of {room} failed")
        };
        let expected = (index, WcStatus::LocLenErr as u8, Fault::ReceiveTooShort as u8);
        assert_eq!((cqe.index, cqe.status, cqe.fault), expected);
        script.expect(&Packet::send(psn + 4, &[2; 4 * MTU]), &[]);
        assert_eq!(script.qp.ended_receives(), [(index + 1, None)]);
        assert_untroubled(&script);
    }
    [buffer.part(1..4 * MTU + 1), buffer.all()]
        .iter()
        .for_each(|&sge| script.qp.post_receive(&[sge]));
    script.expect(&Packet::send(99, b"x"), &[]);
    let fault = Some(Fault::LocalOutOfBounds);
    assert_eq!(script.qp.ended_receives(), [(8, fault), (9, Some(Fault::Flushed))]);
    assert_eq!(script.qp.state(), (QpState::Error, fault));
}

#[test]
fn packets_of_another_transport_or_from_a_stranger_disturb_no_message() {
    let host = host();
    let (unreliable, reliable, buffer) = (uc(&host), Script::new(&host), host.region(3 * MTU));
    let bytes = random_bytes(1, 3 * MTU);
    let (send, only) = (Packet::send(0, &bytes), Packet::new(SendOnly, 1));
    let for_uc = [
        only.clone(),
        Packet::ack(1),
        Packet::datagram(QKEY, b"x"),
        Packet::read(1, buffer.all()),
        // UC has no such opcodes.
        Packet::read(1, buffer.all()).unreliable(),
        Packet::atomic_write(1, buffer.part(0..8), 0).unreliable(),
        only.clone().invalidating(buffer.key).unreliable(),
    ];
    let for_rc = [only.clone().unreliable(), send[1].clone().unreliable()];
    for (script, strays, answers) in
        [(&unreliable, &for_uc[..], &[][..]), (&reliable, &for_rc, &[Ack(2)])]
    {
        buffer.store(0, &[0; 3 * MTU]);
        script.qp.post_receive(&[buffer.all()]);
        script.expect(&send[..1], &[]);
        for packet in strays {
            let frame = frame_from(PEER_IP, &host, script.qp.qpn, packet);
            let counts = counted(&host, || host.machine.send(&frame));
            assert_eq!(counts, BTreeMap::from([("WrongTransport", 1)]), "{packet:?}");
        }
        script.expect(&send[1..], answers);
        assert_eq!((script.qp.received(), buffer.bytes()), (vec![3 * MTU as u32], bytes.clone()));
    }
    unreliable.qp.post_receive(&[]);
    let frame = frame_from([192, 0, 2, 201].into(), &host, unreliable.qp.qpn, &only.unreliable());
    assert_eq!(counted(&host, || host.machine.send(&frame)), BTreeMap::from([("WrongPeer", 1)]));
}

#[test]
fn a_send_completes_once_it_has_left_and_is_never_sent_again() {
    on_one_hart_and_eight(|host| {
        let script = uc_with(&host, |qp| qp.ack_timeout = 1);
        let bytes = random_bytes(1, 300 * MTU);
        let source = host.region_of(&bytes);
        let request = |opcode, length| SendWqe {
            immediate: 7,
            ..work::request(opcode, &[source.part(0..length)], source.part(8..8))
        };
        script.qp.post(&[
            request(SendOpcode::Send, 0),
            work::unsignaled(request(SendOpcode::SendImmediate, 600)),
            request(SendOpcode::Write, 1),
            request(SendOpcode::WriteImmediate, 300),
        ]);
        let opcodes = [
            SendOnly,
            SendFirst,
            SendMiddle,
            SendLastImmediate,
            WriteOnly,
            WriteFirst,
            WriteLastImmediate,
        ];
        let expected: Vec<_> = (0..).zip(opcodes).map(|(psn, opcode)| Is(opcode, psn)).collect();
        let sent = script.expect(&[], &expected);
        assert_eq!(payloads(&sent), [&bytes[..600], &bytes[..1], &bytes[..300]].concat());
        assert_eq!(
            (sent[5].named(), sent[6].headers.immediate.unwrap().data.get()),
            (source.part(8..308), 7)
        );
        let cqes = script.qp.send_cqes();
        let (send, write) = (WcOpcode::Send as u8, WcOpcode::Write as u8);
        let ended: Vec<_> = cqes.iter().map(|cqe| (cqe.index, cqe.opcode, cqe.status)).collect();
        assert_eq!(ended, [(0, send, 0), (2, write, 0), (3, write, 0)]);

        // No window holds it back, since nothing would ever open one.
        script.qp.post(&[request(SendOpcode::Send, bytes.len()); 2]);
        let long = script.take();
        assert!(long.iter().map(Packet::psn).eq(7..607) && payloads(&long) == bytes.repeat(2));
        assert!(!sent.iter().chain(&long).any(Packet::asks));
        assert_eq!((script.qp.sent(), script.wait().1), (vec![4, 5], vec![]));
        assert_untroubled(&script);
    });
}

#[test]
fn a_send_of_several_descriptors_ends_before_a_drain_and_stops_with_its_key() {
    let host = host();
    let script = uc_with(&host, |qp| qp.mtu_log = 12);
    let bytes = random_bytes(1, 150 * 4096 + 1);
    let source = host.region_of(&bytes);
    let write = work::request(
        SendOpcode::WriteImmediate,
        &[source.part(0..7), source.part(7..bytes.len())],
        source.all(),
    );
    let start = || {
        script.qp.post(&[write, work::send(&[])]);
        host.machine.run_for(Duration::from_micros(10));
    };
    start();
    script.qp.enter(QpState::SendDrained, &script.attributes);
    let opcode = |psn| match psn {
        0 => WriteFirst,
        150 => WriteLastImmediate,
        _ => WriteMiddle,
    };
    let sent = script.expect(&[], &(0..=150).map(|psn| Is(opcode(psn), psn)).collect::<Vec<_>>());
    assert!(sent[0].named() == source.all() && payloads(&sent) == bytes);
    let drained = (EventKind::SendDrained, script.qp.qpn.get(), None);
    let ended: Vec<_> =
        script.qp.send_cqes().iter().map(|cqe| (cqe.status, cqe.length as usize)).collect();
    assert_eq!((ended, host.events()), (vec![(0, bytes.len())], vec![drained]));
    script.qp.enter(QpState::ReadyToSend, &script.attributes);
    script.expect(&[], &[Is(SendOnly, 151)]);

    start();
    host.deregister(&source);
    assert!(
        script.take().iter().all(|packet| [WriteFirst, WriteMiddle].contains(&packet.opcode()))
    );
    let ended = [(1, None), (2, Some(Fault::LocalKeyInvalid)), (3, Some(Fault::Flushed))];
    assert_eq!(script.qp.ended_sends(), ended);
    script.qp.enter(QpState::ReadyToSend, &script.attributes);
    script.qp.post(&[work::inline(work::send(&[]), b"whole")]);
    let next = script.take();
    assert_eq!((next[0].opcode(), payloads(&next)), (SendOnly, b"whole".to_vec()));
}

#[test]
fn a_failed_send_flushes_only_the_sends_until_the_host_says_go_on() {
    let host = host();
    let (script, buffer) = (uc(&host), host.region(600));
    let (word, good) = (buffer.part(0..8), work::send(&[buffer.part(0..1)]));
    let cases = [
        (work::read(word, word), Fault::BadOpcode),
        (work::fetch_add(word, word, 1), Fault::BadOpcode),
        (work::atomic_write(word, 1), Fault::BadOpcode),
        (work::request(SendOpcode::SendInvalidate, &[], word), Fault::BadOpcode),
        (SendWqe { count: 5, ..good }, Fault::MalformedWqe),
        (work::send(&[Sge { length: (1 << 31) + 1, ..word }]), Fault::MessageTooLong),
        (work::send(&[buffer.part(1..601)]), Fault::LocalOutOfBounds),
        (work::bind(buffer.key, word, REMOTE_RIGHTS), Fault::BadWindow),
        (work::send(&[host.region(8).unmapped().all()]), Fault::DmaReadFault),
    ];
    for (round, (wqe, fault)) in (0..).zip(cases) {
        script.qp.post(&[good, work::unsignaled(wqe), work::unsignaled(good)]);
        assert!(matches!(briefs(&script.take())[..], [Is(SendOnly, _)]), "{fault:?}");
        let ended = (3 * round..).zip([None, Some(fault), Some(Fault::Flushed)]);
        assert_eq!(script.qp.ended_sends(), ended.collect::<Vec<_>>());
        assert_eq!(script.qp.state().0, QpState::SendError);
        script.qp.post_receive(&[buffer.all()]);
        script.expect(&Packet::send(0, &[1; 600]), &[]);
        assert_eq!(script.qp.received(), [600]);
        script.qp.enter(QpState::ReadyToSend, &script.attributes);
    }
}
