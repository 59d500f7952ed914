//! The card makes requests, and the scripted peer loses, repeats and reorders the answers.

use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe, Sge};
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::Nak::{RemoteAccess, Sequence};
use ferronic_bindings::wire::roce::Opcode::*;
use ferronic_rig::Brief::Is;
use ferronic_rig::{MTU, Packet, Script, payloads, random_bytes, work};

use super::host;

/// Memory of the peer, which never checks it.
const FAR: Sge = Sge { address: 0x1122_3344_FFFF_FF00, length: 0, key: Key::new(0xFA7) };

/// The part of the peer's memory that a READ of `length` still wants after `packets`.
fn rest(length: usize, packets: usize) -> Sge {
    let done = packets * MTU;
    Sge { address: FAR.address + done as u64, length: (length - done) as u32, ..FAR }
}

#[test]
fn a_retry_resumes_at_any_packet_exactly_as_it_was_first_sent() {
    let host = host();
    let (script, source) = (Script::with_window(&host, 4), host.region_of(&random_bytes(1, 900)));
    let pieces = [source.part(0..100), source.part(300..301), source.part(400..900)];
    let with_word = |opcode| {
        let flags = SendFlags::SIGNALED | SendFlags::SOLICITED;
        SendWqe { immediate: 0xAB_CDEF, flags, ..work::request(opcode, &pieces, FAR) }
    };
    script.qp.post(&[
        with_word(SendOpcode::WriteImmediate),
        work::inline(work::send(&[]), b"inline"),
        with_word(SendOpcode::SendInvalidate),
        work::write(source.part(0..0), FAR),
    ]);
    let opcodes = [WriteFirst, WriteMiddle, WriteLastImmediate, SendOnly];
    let opcodes = [opcodes, [SendFirst, SendMiddle, SendLastInvalidate, WriteOnly]].concat();
    let expected: Vec<_> = opcodes.into_iter().zip(0..).map(|(kind, psn)| Is(kind, psn)).collect();
    let first = script.expect(&[], &expected);
    for lost in 0..first.len() {
        assert_eq!(script.exchange(&[Packet::nak(Sequence, lost as i32)]), first[lost..]);
    }
    // Each NAK acknowledged what came before it.
    assert_eq!(script.qp.sent(), [0, 1, 2]);
    script.expect(&[Packet::ack(7)], &[]);
    assert_eq!(script.qp.sent(), [3]);
}

#[test]
fn any_later_response_stands_in_for_lost_acks() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(8));
    let (send, all) = (work::send(&[]), buffer.all());
    script.qp.post(&[send, send, send, work::read(all, FAR), send, work::fetch_add(all, FAR, 1)]);
    script.qp.post(&[send, send]);
    assert_eq!(script.take().len(), 8);
    script.expect(&[Packet::ack(1)], &[]);
    assert_eq!(script.qp.sent(), [0, 1]);
    script.expect(&Packet::response(3, b"response"), &[]);
    assert_eq!(script.qp.sent(), [2, 3]);
    script.expect(&[Packet::original(5, 0x0102_0304_0506_0708)], &[]);
    assert_eq!((script.qp.sent(), buffer.word()), (vec![4, 5], 0x0102_0304_0506_0708));
    script.expect(&[Packet::nak(RemoteAccess, 7)], &[]);
    let ended = [(6, None), (7, Some(Fault::PeerAccessDenied))];
    assert_eq!(script.qp.ended_sends(), ended);
}

#[test]
fn a_response_beyond_an_unanswered_read_or_atomic_makes_it_ask_again() {
    let host = host();
    let buffer = host.region(8);
    let read = (work::read(buffer.all(), FAR), ReadRequest, Packet::response(0, b"answered"));
    let add = (work::fetch_add(buffer.all(), FAR, 1), FetchAdd, vec![Packet::original(0, 1)]);
    for (wqe, opcode, answer) in [read, add] {
        for beyond in [Packet::ack(0), Packet::ack(1), Packet::nak(Sequence, 1), Packet::rnr(1, 1)]
        {
            let script = Script::new(&host);
            script.qp.post(&[wqe, work::send(&[])]);
            let requests = [Is(opcode, 0), Is(SendOnly, 1)];
            let first = script.expect(&[], &requests);
            assert_eq!(script.expect(&[beyond], &requests), first);
            assert!(script.qp.sent().is_empty());
            script.expect(&[&answer[..], &[Packet::ack(1)]].concat(), &[]);
            assert_eq!(script.qp.sent(), [0, 1]);
        }
    }
}

#[test]
fn a_lost_read_response_rewinds_once_and_may_resume_with_either_opcode() {
    let host = host();
    let bytes = random_bytes(2, 6 * MTU - 1);
    let whole = Packet::response(0, &bytes);
    for lost in [0, 2, 4] {
        // Some responders start a new message, and others go on with the old one.
        for resumed in [Packet::response(lost as i32, &bytes[lost * MTU..]), whole[lost..].to_vec()]
        {
            let (script, buffer) = (Script::new(&host), host.region(bytes.len()));
            let pieces = [buffer.part(0..700), buffer.part(700..bytes.len())];
            script.qp.post(&[work::request(SendOpcode::Read, &pieces, FAR)]);
            assert_eq!(script.expect(&[], &[Is(ReadRequest, 0)])[0].named(), rest(bytes.len(), 0));
            let gapped = [&whole[..lost], &whole[lost + 1..]].concat();
            let again = script.expect(&gapped, &[Is(ReadRequest, lost as i32)]);
            assert_eq!(again[0].named(), rest(bytes.len(), lost));
            script.expect(&whole[lost + 1..], &[]);
            assert!(script.qp.sent().is_empty());
            script.expect(&resumed, &[]);
            assert_eq!((script.qp.sent(), buffer.bytes()), (vec![0], bytes.clone()));
        }
    }
    assert_eq!(host.counts()["retransmissions"], 6);
}

#[test]
fn duplicate_reordered_and_corrupt_read_responses_place_each_byte_once() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(5 * MTU));
    let bytes = random_bytes(3, buffer.length);
    let (right, wrong) = (Packet::response(0, &bytes), Packet::response(0, &[0; 5 * MTU]));
    script.qp.post(&[work::read(buffer.all(), FAR)]);
    script.take();
    script.expect(&[&right[..1], &wrong[..1], &right[1..2], &wrong[..2]].concat(), &[]);
    let mut corrupt = script.frame(&right[2]);
    corrupt[99] ^= 1;
    host.machine.send(&corrupt);
    script.expect(&[right[4].clone(), right[3].clone()], &[Is(ReadRequest, 2)]);
    script.expect(&right[2..], &[]);
    assert_eq!(script.qp.sent(), [0]);
    // The buffer is the host's again.
    script.expect(&wrong, &[]);
    assert_eq!((script.qp.sent(), buffer.bytes()), (vec![], bytes));
}

#[test]
fn stale_corrupt_and_senseless_acknowledgements_change_nothing() {
    let host = host();
    let script = Script::new(&host);
    script.expect(&[Packet::ack(-1), Packet::ack(0), Packet::nak(RemoteAccess, 0)], &[]);
    script.qp.post(&[work::send(&[]); 4]);
    script.take();
    script.expect(&[Packet::ack(1), Packet::ack(0), Packet::ack(1)], &[]);
    assert_eq!(script.qp.sent(), [0, 1]);

    let old = [Packet::nak(Sequence, 1), Packet::nak(RemoteAccess, 0), Packet::rnr(1, 1)];
    let unsent = [Packet::ack(4), Packet::ack(1 << 22), Packet::nak(RemoteAccess, 4)];
    let reserved = [0x40, 0x64, 0x80, 0xFF].map(|syndrome| Packet::ack(3).syndrome(syndrome));
    script.expect(&[&old[..], &unsent, &reserved].concat(), &[]);
    let mut corrupt = script.frame(&Packet::ack(2));
    corrupt[53] ^= 1;
    host.machine.send(&corrupt);
    assert!(script.qp.sent().is_empty());
    assert_eq!(host.counts()["stale_responses"], 15);

    // Any count of credits is still an ACK.
    script.expect(&[Packet::ack(2).syndrome(0), Packet::ack(3).syndrome(0x1E)], &[]);
    assert_eq!(script.qp.sent(), [2, 3]);
}

#[test]
fn reads_and_atomics_in_flight_stay_within_the_depth() {
    let host = host();
    let script = Script::with(&host, |attributes| attributes.initiator_depth = 3);
    let buffer = host.region(300);
    let (read, add) = (work::read(buffer.all(), FAR), work::fetch_add(buffer.part(0..8), FAR, 1));
    script.qp.post(&[read, add, read, add, read, work::send(&[])]);
    script.expect(&[], &[Is(ReadRequest, 0), Is(FetchAdd, 2), Is(ReadRequest, 3)]);
    let response = Packet::response(0, &[1; 300]);
    script.expect(&response[..1], &[]);
    script.expect(&response[1..], &[Is(FetchAdd, 5)]);
    script.expect(&[Packet::original(2, 0)], &[Is(ReadRequest, 6), Is(SendOnly, 8)]);
}

#[test]
fn a_fenced_request_waits_for_every_earlier_read_and_atomic() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(16));
    let fenced = SendWqe { flags: SendFlags::FENCE, ..work::send(&[buffer.all()]) };
    let swap = work::compare_swap(buffer.part(8..16), FAR, 0x1122, 0x3344);
    script.qp.post(&[work::read(buffer.part(0..8), FAR), work::send(&[]), swap, fenced]);
    let sent = script.expect(&[], &[Is(ReadRequest, 0), Is(SendOnly, 1), Is(CompareSwap, 2)]);
    let operands = sent[2].headers.atomic.unwrap();
    assert_eq!((operands.compare.get(), operands.swap_or_add.get()), (0x1122, 0x3344));
    script.expect(&Packet::response(0, b"first, t"), &[]);
    let answer = Packet::original(2, u64::from_le_bytes(*b"hen this"));
    assert_eq!(payloads(&script.expect(&[answer], &[Is(SendOnly, 3)])), b"first, then this");
}

#[test]
fn registration_and_invalidation_take_no_psn_and_are_not_repeated_by_a_retry() {
    let host = host();
    let (script, kept, ended) = (Script::new(&host), host.fast_region(8), host.fast_region(8));
    let send = work::send(&[]);
    script.qp.post(&[send, work::invalidate(kept.key), work::register(&kept), send]);
    script.qp.post(&[work::register(&ended), work::invalidate(ended.key), send]);
    let requests = [0, 1, 2].map(|psn| Is(SendOnly, psn));
    script.expect(&[], &requests);
    assert!(script.qp.sent().is_empty(), "they complete in queue order");

    // From here on the regions are another queue pair's to change.
    let other = Script::new(&host);
    other.qp.post(&[work::invalidate(kept.key), work::register(&ended)]);
    assert_eq!(other.qp.sent(), [0, 1]);
    script.expect(&[Packet::nak(Sequence, 0)], &requests);
    script.expect(&[Packet::ack(2)], &[]);
    assert_eq!(script.qp.sent(), [0, 1, 2, 3, 4, 5, 6]);
    other.qp.post(&[work::register(&kept), work::register(&ended)]);
    assert_eq!(other.qp.ended_sends(), [(2, None), (3, Some(Fault::BadRegistration))]);
}

#[test]
fn an_invalidation_waits_for_the_send_that_may_need_its_key_again() {
    let host = host();
    let (script, fast) = (Script::new(&host), host.fast_region(8));
    script.qp.post(&[work::register(&fast), work::send(&[fast.all()]), work::invalidate(fast.key)]);
    let first = script.expect(&[], &[Is(SendOnly, 0)]);
    assert_eq!(script.exchange(&[Packet::nak(Sequence, 0)]), first);
    script.expect(&[Packet::ack(0)], &[]);
    assert_eq!(script.qp.sent(), [0, 1, 2]);
}

#[test]
fn a_long_message_asks_for_acks_before_its_window_fills() {
    let host = host();
    let (script, source) = (Script::new(&host), host.region_of(&random_bytes(4, 1600 * MTU)));
    script.qp.post(&[work::write(source.all(), FAR)]);
    let mut sent = script.take();
    assert!(sent.len() < 1600, "the window has no end");
    // Linux acknowledges only the packets that ask.
    while sent.len() < 1600 {
        let asking = sent.iter().rfind(|packet| packet.headers.bth.ack_request() == 1).unwrap();
        let more = script.exchange(&[Packet::ack(asking.psn())]);
        assert!(!more.is_empty(), "stalled after {} packets", sent.len());
        sent.extend(more);
    }
    assert!(sent.iter().map(Packet::psn).eq(0..1600) && payloads(&sent) == source.bytes());
    assert_eq!(sent[1599].headers.bth.ack_request(), 1);
    assert_eq!((script.qp.sent(), script.qp.state()), (vec![], (QpState::ReadyToSend, None)));
}
