//! SEND, WRITE and READ move exactly their bytes, at every size, alignment and MTU.

use std::ops::Range;

use ferronic::{Mtu, Payload, ReceiveRequest, RemoteBuffer, SendRequest, WcOpcode};
use ferronic_bindings::wire::roce::Opcode;

use crate::pair::{GUARD, Pair, assert_holds, on_each_card, quick, random_bytes};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Send,
    SendImmediate,
    Write,
    WriteImmediate,
    Read,
}

/// Messages that are posted together, each between guard bytes and at an alignment of its own.
struct Batch {
    source: Vec<u8>,
    expected: Vec<u8>,
    /// Each message's range in the source and in the target.
    messages: Vec<(Range<usize>, Range<usize>)>,
}

impl Batch {
    fn new(seed: u64, sizes: &[usize]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let source = random_bytes(seed, sizes.iter().max().unwrap() + 4096);
        let (mut expected, mut messages) = (Vec::new(), Vec::new());
        for &size in sizes {
            expected.resize(expected.len() + random.usize(1..=64), GUARD);
            let (from, to) = (random.usize(..4096), expected.len());
            expected.extend(&source[from..from + size]);
            messages.push((from..from + size, to..to + size));
        }
        expected.extend([GUARD; 64]);
        Self { source, expected, messages }
    }
}

fn immediate(id: u64) -> u32 {
    0x0102_0300 + id as u32
}

/// Moves one message of each size from `a`'s queue pair, and checks both ends' memory and completions.
fn transfer(pair: &Pair, mtu: usize, kind: Kind, sizes: &[usize]) {
    eprintln!("{kind:?} at MTU {mtu}");
    let (qa, qb) = pair.connect(&quick().mtu(Mtu::new(mtu).unwrap()));
    let batch = Batch::new(mtu as u64 + kind as u64, sizes);
    let (from, to) = if kind == Kind::Read { (&pair.b, &pair.a) } else { (&pair.a, &pair.b) };
    let (source, target) = (from.region_of(&batch.source), to.region(batch.expected.len()));
    let has_immediate = matches!(kind, Kind::SendImmediate | Kind::WriteImmediate);
    let (sent, received) = match kind {
        Kind::Send | Kind::SendImmediate => (WcOpcode::Send, Some(WcOpcode::Receive)),
        Kind::Write => (WcOpcode::Write, None),
        Kind::WriteImmediate => (WcOpcode::Write, Some(WcOpcode::ReceiveImmediate)),
        Kind::Read => (WcOpcode::Read, None),
    };

    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for (id, (from, to)) in (0..).zip(&batch.messages) {
        let (source, landing) = (source.slice(from.clone()), target.slice(to.clone()));
        let request = match kind {
            Kind::Send | Kind::SendImmediate => SendRequest::send(source),
            Kind::Write | Kind::WriteImmediate => SendRequest::write(source, landing.remote()),
            Kind::Read => SendRequest::read(landing, source.remote()),
        };
        sends.push(if has_immediate { request.immediate(immediate(id)) } else { request }.id(id));
        receives.extend(match received {
            // Every other buffer is too long, by a guard byte.
            Some(WcOpcode::Receive) => {
                Some(ReceiveRequest::new(id, target.slice(to.start..to.end + id as usize % 2)))
            }
            Some(_) => Some(ReceiveRequest::new(id, Payload::EMPTY)),
            None => None,
        });
    }
    qb.post_receives(&receives).unwrap();
    qa.post_sends(&sends).unwrap();

    for (id, &size) in (0..).zip(sizes) {
        let done = pair.a.success();
        assert_eq!((done.id, done.qpn, done.opcode), (id, qa.qpn(), sent));
        assert!(kind != Kind::Read || done.length == size, "{done:?}");
        if let Some(opcode) = received {
            let done = pair.b.success();
            assert_eq!((done.id, done.qpn, done.opcode, done.length), (id, qb.qpn(), opcode, size));
            assert_eq!(done.immediate, has_immediate.then(|| immediate(id)));
        }
    }
    assert_holds(&target, &batch.expected);
    assert_holds(&source, &batch.source);
    pair.a.assert_no_completion();
    pair.b.assert_no_completion();
}

/// Sizes round the edges of a word, a beat and a packet, at every MTU.
fn sweep(kind: Kind) {
    for (harts, mtus) in [(1, &[256, 4096][..]), (2, &[512, 1024, 2048])] {
        let pair = Pair::new(harts);
        for &mtu in mtus {
            let small = [0, 1, 2, 3, 4, 63, 64, 65];
            let large = [mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu + 2, 9 * mtu - 3];
            transfer(&pair, mtu, kind, &[&small[..], &large].concat());
        }
        assert_eq!(pair.a.count("retransmissions"), 0);
    }
}

#[test]
fn sends_arrive_exactly() {
    sweep(Kind::Send);
}

#[test]
fn sends_with_immediate_data_arrive_exactly() {
    sweep(Kind::SendImmediate);
}

#[test]
fn writes_arrive_exactly() {
    sweep(Kind::Write);
}

#[test]
fn writes_with_immediate_data_arrive_exactly() {
    sweep(Kind::WriteImmediate);
}

#[test]
fn reads_arrive_exactly() {
    sweep(Kind::Read);
}

#[test]
fn every_length_round_a_beat_arrives() {
    let pair = Pair::new(1);
    let sizes: Vec<_> = (64..128).collect();
    transfer(&pair, 4096, Kind::Write, &sizes);
    transfer(&pair, 4096, Kind::Read, &sizes);
}

#[test]
fn long_messages_are_coalesced_without_loss() {
    let pair = Pair::new(1);
    for kind in [Kind::Send, Kind::Write, Kind::Read] {
        transfer(&pair, 4096, kind, &[300_001]);
    }
    // Of 74 packets, firmware sees the first of a SEND or a WRITE, and each that asks for an ACK.
    assert!(pair.b.count("rx_coalesced") >= 2 * 64 && pair.a.count("rx_coalesced") == 74);
    assert_eq!(pair.a.count("retransmissions"), 0);
}

#[test]
fn a_message_is_cut_at_the_mtu_and_its_immediate_is_big_endian() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick().mtu(Mtu::new(1024).unwrap()));
    let packets = pair.watch(|from_a, packet| {
        let immediate = packet.immediate.map(|data| zerocopy::transmute!(data));
        from_a.then_some((packet.opcode()?, packet.payload.len(), immediate))
    });
    let (source, target) = (pair.a.region(2050), pair.b.region(2050));
    qb.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
    pair.a.perform(&qa, SendRequest::write(&source, target.remote(0)).immediate(0x0102_0304));
    let expected = [
        (Opcode::WriteFirst, 1024, None),
        (Opcode::WriteMiddle, 1024, None),
        (Opcode::WriteLastImmediate, 2, Some([1u8, 2, 3, 4])),
    ];
    assert_eq!(packets(), expected);
}

#[test]
fn an_empty_write_or_read_needs_no_key() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    qb.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
    let nowhere = RemoteBuffer::default();
    pair.a.perform(&qa, SendRequest::write(Payload::EMPTY, nowhere).immediate(8 << 28));
    pair.a.perform(&qa, SendRequest::read(Payload::EMPTY, nowhere));
    assert_eq!(pair.b.success().immediate, Some(8 << 28));
}

#[test]
fn slices_are_gathered_and_scattered_across_packets() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick().mtu(Mtu::new(256).unwrap()));
    let bytes = random_bytes(1, 4000);
    let gather = [3000..3001, 7..1300, 2000..2000, 2001..2500];
    let scatter = [2500..2800, 1..2, 10..1110, 1500..1892];
    let message: Vec<u8> = gather.iter().flat_map(|range| &bytes[range.clone()]).copied().collect();
    let mut scattered = vec![GUARD; 4000];
    for (place, byte) in scatter.iter().cloned().flatten().zip(&message) {
        scattered[place] = *byte;
    }

    let source = pair.a.region_of(&bytes);
    let gathered = gather.map(|range| source.slice(range));
    let received = pair.b.region(4000);
    let buffer = scatter.clone().map(|range| received.slice(range));
    qb.post_receive(ReceiveRequest::new(0, buffer)).unwrap();
    pair.a.perform(&qa, SendRequest::send(gathered));
    assert_eq!(pair.b.success().length, message.len());
    assert_holds(&received, &scattered);

    let written = pair.b.region(message.len());
    pair.a.perform(&qa, SendRequest::write(gathered, written.remote(0)));
    assert_holds(&written, &message);

    let read = pair.a.region(4000);
    let buffer = scatter.map(|range| read.slice(range));
    pair.a.perform(&qa, SendRequest::read(buffer, written.remote(0)));
    assert_holds(&read, &scattered);
}

#[test]
fn inline_data_is_taken_when_it_is_posted() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let target = pair.b.region(200);
    let mut expected = vec![GUARD; 200];
    qb.post_receive(ReceiveRequest::new(0, target.slice(100..))).unwrap();
    for (length, offset) in [(1, 3), (64, 9), (37, 100)] {
        let bytes = random_bytes(length as u64, length);
        expected[offset..offset + length].copy_from_slice(&bytes);
        let data = Payload::inline(&bytes);
        let write = SendRequest::write(data, target.remote(offset));
        qa.post_send(if offset == 100 { SendRequest::send(data) } else { write }).unwrap();
    }
    assert_eq!(pair.b.success().length, 37);
    assert_holds(&target, &expected);
}

#[test]
fn queue_pairs_work_at_once_in_both_directions() {
    on_each_card(|pair| {
        const PART: usize = 9000;
        let qps: Vec<_> = (0..4).map(|_| pair.connect(&quick())).collect();
        let (bytes_a, bytes_b) = (random_bytes(2, 4 * PART), random_bytes(3, 4 * PART));
        let (source_a, source_b) = (pair.a.region_of(&bytes_a), pair.b.region_of(&bytes_b));
        let [written_a, read_a] = [(); 2].map(|()| pair.a.region(4 * PART));
        let written_b = pair.b.region(4 * PART);
        for (index, (qa, qb)) in qps.iter().enumerate() {
            let (at, part) = (index * PART, index * PART..(index + 1) * PART);
            let read = SendRequest::read(read_a.slice(part.clone()), source_b.remote(at));
            let write = SendRequest::write(source_a.slice(part.clone()), written_b.remote(at));
            qa.post_sends(&[read, write]).unwrap();
            qb.post_send(SendRequest::write(source_b.slice(part), written_a.remote(at))).unwrap();
        }
        for _ in &qps {
            let _ = (pair.a.success(), pair.a.success(), pair.b.success());
        }
        assert_holds(&written_a, &bytes_b);
        assert_holds(&read_a, &bytes_b);
        assert_holds(&written_b, &bytes_a);
    });
}
