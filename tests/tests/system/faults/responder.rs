//! The scripted peer makes requests, and loses, repeats and reorders them.

use ferronic_bindings::host::command::{Access, ModifyQp, QpState, Transport};
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::Nak::{InvalidRequest, RemoteAccess, Sequence};
use ferronic_bindings::wire::roce::Opcode::*;
use ferronic_bindings::wire::roce::Syndrome;
use ferronic_rig::Brief::{Ack, Is, Nak, Rnr};
use ferronic_rig::{
    CQ_VECTOR, GUARD, MTU, Packet, Qp, Script, attributes, payloads, peer_route, random_bytes, work,
};

use super::host;

#[test]
fn a_duplicate_send_or_write_changes_nothing_and_is_acknowledged_up_to_date() {
    let host = host();
    let (script, buffers) = (Script::new(&host), [(); 3].map(|()| host.region(600)));
    buffers[..2].iter().for_each(|buffer| script.qp.post_receive(&[buffer.all()]));
    let bytes = random_bytes(1, 600);
    let mut requests = [Packet::send(0, &bytes), Packet::write(3, buffers[2].all(), &bytes)];
    script.expect(&requests[0], &[Ack(2)]);
    script.expect(&requests[1], &[Ack(5)]);
    assert_eq!(script.qp.received(), [600]);

    let writes = host.memory.writes();
    for packet in requests.iter_mut().flatten() {
        packet.payload.fill(0);
        let answers = script.expect(&[packet.clone().asking(true)], &[Ack(5)]);
        assert_eq!(answers[0].msn(), 2);
    }
    assert_eq!(host.memory.writes(), writes);
    assert_eq!(host.counts()["duplicate_requests"], 6);
    script.expect(&Packet::send(6, b"next"), &[Ack(6)]);
    assert_eq!(script.qp.ended_receives(), [(1, None)]);
}

#[test]
fn a_duplicate_inside_a_coalesced_message_leaves_its_place_alone() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(8 * MTU));
    let bytes = random_bytes(2, buffer.length);
    let packets = Packet::write(0, buffer.all(), &bytes);
    let order = [0, 1, 2, 1, 3, 3, 0, 4, 5, 6, 7].map(|index| packets[index].clone());
    script.expect(&order, &[Ack(7)]);
    assert_eq!(buffer.bytes(), bytes);
    assert!(host.counts()["rx_coalesced"] > 0);
}

#[test]
fn the_key_of_a_send_is_dead_before_its_receive_completes_and_only_once() {
    let host = host();
    let (script, fast, buffer) = (Script::new(&host), host.fast_region(8), host.region(300));
    script.qp.post(&[work::register(&fast)]);
    script.qp.post_receive(&[buffer.all()]);
    script.qp.post_receive(&[]);
    assert_eq!(script.qp.sent(), [0]);
    let mut send = Packet::send(0, &[1; 300]);
    send[1] = send[1].clone().invalidating(fast.key);
    script.expect(&send, &[Ack(1)]);
    let cqe = script.qp.receive_cqes()[0];
    assert_eq!((cqe.flags, cqe.immediate, cqe.length), (WcFlags::INVALIDATED, fast.key.get(), 300));

    // Registering needs a free region, and the duplicate must then leave it valid.
    script.qp.post(&[work::register(&fast)]);
    assert_eq!(script.qp.sent(), [1]);
    script.expect(&send, &[Ack(1)]);
    script.expect(&Packet::write(2, fast.all(), b"is valid"), &[Ack(2)]);

    script.expect(&[Packet::new(SendOnly, 3).invalidating(fast.key)], &[Ack(3)]);
    assert_eq!(script.qp.received(), [0]);
    script.expect(&Packet::write(4, fast.all(), b"is dead!"), &[Nak(RemoteAccess, 4)]);
    assert_eq!(fast.bytes(), b"is valid");
}

#[test]
fn every_bit_of_a_fast_key_counts() {
    let host = host();
    let (first, mut fast) = (Script::new(&host), host.fast_region(8));
    let old = fast.key;
    fast.key = Key::new(old.get() + 1);
    // A region that is free already may be invalidated.
    first.qp.post(&[work::invalidate(old), work::register(&fast)]);
    assert_eq!(first.qp.sent(), [0, 1]);
    for wrong in [old.get(), fast.key.get() ^ 1 << 31, fast.key.get() ^ 1 << 20] {
        let target = Sge { key: Key::new(wrong), ..fast.all() };
        Script::new(&host).expect(&Packet::write(0, target, b"wrong"), &[Nak(RemoteAccess, 0)]);
    }
    assert!(fast.is_untouched());
    first.expect(&Packet::write(0, fast.all(), b"right"), &[Ack(0)]);
}

#[test]
fn a_duplicate_read_reads_again_from_anywhere_in_its_message() {
    let host = host();
    let (script, source) = (Script::new(&host), host.region_of(&random_bytes(3, 1000)));
    let (first, middle, last) = (ReadResponseFirst, ReadResponseMiddle, ReadResponseLast);
    let whole = [Is(first, 0), Is(middle, 1), Is(middle, 2), Is(last, 3)];
    let answer = script.expect(&[Packet::read(0, source.all())], &whole);
    assert_eq!(payloads(&answer), source.bytes());

    source.store(0, &random_bytes(4, 1000));
    let answer = script.expect(&[Packet::read(0, source.all())], &whole);
    assert_eq!(payloads(&answer), source.bytes());
    let rest = Packet::read(2, source.part(512..1000));
    let answer = script.expect(&[rest], &[Is(first, 2), Is(last, 3)]);
    assert_eq!(payloads(&answer), source.load(512..1000));
    let end = Packet::read(3, source.part(768..1000));
    let answer = script.expect(&[end], &[Is(ReadResponseOnly, 3)]);
    assert_eq!(payloads(&answer), source.load(768..1000));
    script.expect(&[Packet::read(0, source.all())], &whole);

    // The expected PSN has not moved back, and the duplicates were not counted as messages.
    assert_eq!(script.expect(&Packet::write(4, source.all(), b"x"), &[Ack(4)])[0].msn(), 2);
}

#[test]
fn a_duplicate_read_is_dropped_without_a_match_and_refused_without_its_key() {
    let host = host();
    let (script, source) = (Script::new(&host), host.region(600));
    script.expect(&Packet::write(0, source.all(), b"x"), &[Ack(0)]);
    let read = [Packet::read(1, source.part(0..8))];
    script.expect(&read, &[Is(ReadResponseOnly, 1)]);
    script.expect(&[Packet::read(0, source.part(0..8))], &[]);
    script.expect(&[Packet::read(1, source.all())], &[]);
    script.expect(&[Packet::atomic(FetchAdd, 1, source.all(), 1, 0)], &[]);
    let unreadable = ModifyQp { access: Access::REMOTE_WRITE, ..script.attributes };
    script.qp.enter(QpState::ReadyToSend, &unreadable);
    script.expect(&read, &[]);
    script.qp.enter(QpState::ReadyToSend, &script.attributes);
    host.deregister(&source);
    script.expect(&read, &[Nak(RemoteAccess, 1)]);
    assert_eq!(script.qp.state(), (QpState::Error, Some(Fault::RemoteKeyInvalid)));
}

#[test]
fn reads_are_refused_only_beyond_the_resources_rounded_up_to_a_power_of_two() {
    // The first is still being served when the others come.
    const LONG: i32 = 2000;
    let host = host();
    let source = host.region(LONG as usize * MTU);
    for (reads, last) in [(4, Is(ReadResponseOnly, LONG + 2)), (5, Nak(InvalidRequest, LONG + 3))] {
        let script = Script::with(&host, |attributes| attributes.responder_resources = 3);
        script.send(&[Packet::read(0, source.all())]);
        let short = (LONG..LONG + reads - 1).map(|psn| Packet::read(psn, source.part(0..8)));
        let answers = script.exchange(&short.collect::<Vec<_>>());
        assert_eq!(answers.last().unwrap().brief(), last);
        assert_eq!(payloads(&answers).len(), source.length + 3 * 8);
        assert_eq!(script.qp.state().1, (reads == 5).then_some(Fault::TooManyReads));
    }
}

#[test]
fn an_atomic_is_performed_once_however_often_it_comes() {
    const START: u64 = 0x0102_0304_FFFF_FFFE;
    const KEPT: u64 = MAX_READS as u64;
    let (host, last) = (host(), KEPT as i32);
    let (script, word) = (Script::new(&host), host.region_of(&START.to_le_bytes()));
    let original = |request: Packet| {
        let expected = [Is(AtomicAcknowledge, request.psn())];
        script.expect(&[request], &expected)[0].headers.atomic_ack.unwrap().original.get()
    };
    let add = |psn| Packet::atomic(FetchAdd, psn, word.all(), 1, 0);
    for psn in (0..last).chain((0..last).rev()) {
        assert_eq!(original(add(psn)), START + psn as u64);
    }
    assert_eq!(word.word(), START + KEPT);

    let swap = Packet::atomic(CompareSwap, last, word.all(), 77, START + KEPT);
    assert_eq!(original(swap.clone()), START + KEPT);
    assert_eq!(word.word(), 77);
    word.store(0, &(START + KEPT).to_le_bytes());
    assert_eq!(original(swap), START + KEPT);
    // The swap has taken the place of the first, which must not be performed for want of it.
    script.expect(&[add(0)], &[]);
    assert_eq!(word.word(), START + KEPT);
}

#[test]
fn each_gap_draws_one_nak() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(7 * MTU));
    let bytes = random_bytes(5, buffer.length);
    let packets = Packet::write(0, buffer.all(), &bytes);
    let some = |indices: &[usize]| -> Vec<_> {
        indices.iter().map(|&index| packets[index].clone()).collect()
    };
    script.expect(&some(&[0, 1, 3, 4, 5, 6]), &[Nak(Sequence, 2)]);
    // If the NAK is lost, the requester's timer repairs that.
    script.expect(&some(&[3, 4, 5, 6]), &[]);
    assert_eq!(buffer.load(2 * MTU..7 * MTU), [GUARD; 5 * MTU]);
    script.expect(&some(&[2, 3, 5, 6]), &[Nak(Sequence, 4)]);
    script.expect(&some(&[4, 5, 6]), &[Ack(6)]);
    assert_eq!(buffer.bytes(), bytes);
    assert_eq!(host.counts()["sequence_naks_sent"], 2);
}

#[test]
fn half_of_the_psns_are_ahead_and_half_are_behind() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(8));
    let write = |psn| Packet::write(psn, buffer.all(), b"x");
    script.expect(&write(-(1 << 23)), &[Ack(-1)]);
    script.expect(&write((1 << 23) - 1), &[Nak(Sequence, 0)]);
    assert!(buffer.is_untouched());
}

#[test]
fn any_order_of_arrival_is_repaired_by_going_back() {
    let host = host();
    let (script, mut rng) = (Script::new(&host), fastrand::Rng::with_seed(6));
    let (written, received) = (host.region(4 * MTU), host.region(3 * MTU));
    for psn in (0..70).step_by(7) {
        let bytes = random_bytes(psn as u64, 7 * MTU);
        let (first, second) = bytes.split_at(written.length);
        let packets = [Packet::write(psn, written.all(), first), Packet::send(psn + 4, second)];
        let (packets, mut shuffled) = (packets.concat(), [&packets[..]; 2].concat().concat());
        rng.shuffle(&mut shuffled);
        script.qp.post_receive(&[received.all()]);
        script.exchange(&shuffled);
        assert_eq!(script.exchange(&packets).last().unwrap().brief(), Ack(psn + 6));
        assert_eq!(script.qp.received(), [received.length as u32]);
        assert_eq!([written.bytes(), received.bytes()].concat(), bytes);
    }
}

#[test]
fn a_corrupt_packet_reaches_no_memory_and_leaves_a_gap() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(4 * MTU));
    let bytes = random_bytes(7, buffer.length);
    let packets = Packet::write(0, buffer.all(), &bytes);
    script.send(&packets[..2]);
    let mut corrupt = script.frame(&packets[2]);
    corrupt[100] ^= 0x10;
    host.machine.send(&corrupt);
    script.expect(&packets[3..], &[Nak(Sequence, 2)]);
    assert_eq!(buffer.load(2 * MTU..4 * MTU), [GUARD; 2 * MTU]);
    script.expect(&packets[2..], &[Ack(3)]);
    assert_eq!(buffer.bytes(), bytes);
}

#[test]
fn rnr_strikes_a_send_at_its_first_packet_and_a_write_at_its_last() {
    let host = host();
    let script = Script::with(&host, |attributes| attributes.rnr_timer = 21);
    let (received, written, spare) = (host.region(600), host.region(600), host.region(600));
    let bytes = random_bytes(8, 600);
    let send = Packet::send(0, &bytes);
    let nak = &script.expect(&send, &[Rnr(0)])[0];
    assert_eq!(nak.headers.aeth.unwrap().syndrome, Syndrome::Rnr(21).raw());
    script.qp.post_receive(&[received.all()]);
    script.expect(&send, &[Ack(2)]);
    assert_eq!((script.qp.received(), received.bytes()), (vec![600], bytes.clone()));

    let mut write = Packet::write(3, written.all(), &bytes);
    write[2] = write[2].clone().immediate(0xC0FFEE);
    script.expect(&[write.clone(), Packet::send(6, b"behind")].concat(), &[Rnr(5)]);
    assert_eq!(written.load(0..2 * MTU), bytes[..2 * MTU]);
    script.qp.post_receive(&[spare.all()]);
    script.expect(&write[2..], &[Ack(5)]);
    let cqe = script.qp.receive_cqes()[0];
    let expected = (WcOpcode::ReceiveImmediate as u8, 600, 0xC0FFEE, WcFlags::IMMEDIATE);
    assert_eq!((cqe.opcode, cqe.length, cqe.immediate, cqe.flags), expected);
    assert_eq!(written.bytes(), bytes);
    assert!(spare.is_untouched());
}

#[test]
fn an_empty_request_takes_one_psn_and_needs_no_key_or_buffer() {
    let script = Script::new(&host());
    let nowhere = Sge { address: u64::MAX, length: 0, key: Key::new(0xBAD) };
    (0..2).for_each(|_| script.qp.post_receive(&[]));
    script.expect(&Packet::write(0, nowhere, &[]), &[Ack(0)]);
    let answer = script.expect(&[Packet::read(1, nowhere)], &[Is(ReadResponseOnly, 1)]);
    assert!(payloads(&answer).is_empty());
    script.expect(&[Packet::new(WriteOnly, 2).immediate(5)], &[Ack(2)]);
    script.expect(&Packet::send(3, &[]), &[Ack(3)]);
    assert_eq!(script.qp.received(), [0, 0]);
    script.expect(&[Packet::new(WriteOnly, 4).immediate(5)], &[Rnr(4)]);
}

#[test]
fn a_packet_is_acknowledged_when_it_asks_and_the_msn_counts_whole_messages() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(4 * MTU));
    let write = Packet::write(0, buffer.all(), &random_bytes(9, buffer.length));
    script.expect(&write[..2], &[]);
    assert_eq!(script.expect(&[write[2].clone().asking(true)], &[Ack(2)])[0].msn(), 0);
    script.expect(&[write[3].clone().asking(false)], &[]);
    let read = script.expect(&[Packet::read(4, buffer.part(0..1))], &[Is(ReadResponseOnly, 4)]);
    let add = Packet::atomic(FetchAdd, 5, buffer.all(), 1, 0);
    let atomic = script.expect(&[add], &[Is(AtomicAcknowledge, 5)]);
    assert_eq!((read[0].msn(), atomic[0].msn()), (2, 3));
}

#[test]
fn answers_leave_in_order_and_a_read_sees_the_write_before_it() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(MTU));
    let requests = (0..4).flat_map(|round| {
        let write = Packet::write(2 * round, buffer.all(), &[round as u8; 64]).remove(0);
        let shifted = write.target(buffer.part(64 * round as usize..64 * round as usize + 64));
        let read = Packet::read(2 * round + 1, shifted.named());
        [shifted.asking(false), read]
    });
    let expected = [1, 3, 5, 7].map(|psn| Is(ReadResponseOnly, psn));
    let answers = script.expect(&requests.collect::<Vec<_>>(), &expected);
    assert_eq!(payloads(&answers), [[0; 64], [1; 64], [2; 64], [3; 64]].concat());
}

#[test]
fn a_queue_pair_takes_requests_from_rtr_and_responses_from_rts() {
    let host = host();
    let (qp, buffer) = (Qp::new(&host, Transport::Rc), host.region(8));
    let script = Script { host: host.clone(), attributes: attributes(peer_route(), qp.qpn), qp };
    let write = Packet::write(0, buffer.all(), b"x");
    script.expect(&write, &[]);
    script.qp.enter(QpState::Init, &script.attributes);
    script.expect(&write, &[]);
    script.qp.enter(QpState::ReadyToReceive, &script.attributes);
    script.expect(&[Packet::ack(0)], &[]);
    assert_eq!(host.counts()["no_qp"], 3);
    assert!(buffer.is_untouched() && host.events().is_empty());

    script.qp.post(&[work::send(&[])]);
    script.expect(&write, &[Ack(0)]);
    script.expect(&write, &[Ack(0)]);
    assert_eq!(host.events(), [(EventKind::Established, script.qp.qpn.get(), None)]);
    script.qp.enter(QpState::ReadyToSend, &script.attributes);
    script.expect(&[], &[Is(SendOnly, 0)]);
}

#[test]
fn a_queue_armed_for_solicited_events_sleeps_through_the_others() {
    use ferronic_bindings::host::{bar, completion::Arm};

    let host = host();
    let script = Script::new(&host);
    (0..4).for_each(|_| script.qp.post_receive(&[]));
    let interrupts = |packet: Packet| {
        script.exchange(&[packet]);
        host.take_interrupt(CQ_VECTOR)
    };
    let solicited = |psn| {
        let mut packet = Packet::new(SendOnly, psn);
        packet.headers.bth.set_solicited(1);
        packet
    };
    script.qp.ring(bar::ARM_DOORBELLS, Arm::new(0, true).0);
    assert!(!interrupts(Packet::new(SendOnly, 0)));
    assert!(interrupts(solicited(1)));
    assert!(!interrupts(solicited(2)), "one arming gives one interrupt");
    script.qp.ring(bar::ARM_DOORBELLS, Arm::new(3, true).0);
    assert!(interrupts(Packet::new(SendOnly, 3).carrying(b"too long")), "a failure counts");
}
