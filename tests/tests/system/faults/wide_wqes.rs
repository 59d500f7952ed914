//! WQEs with eight SGEs or 240 inline bytes, sent again from any packet. The storm has them between two cards.

use std::ops::Range;
use std::rc::Rc;

use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_INLINE;
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::wire::roce::DATAGRAM_HEADER_BYTES;
use ferronic_bindings::wire::roce::Nak::Sequence;
use ferronic_rig::Brief::{Ack, Nak};
use ferronic_rig::work::Wide;
use ferronic_rig::{
    Host, MTU, PD, Packet, QKEY, Qp, Region, Script, Srq, payloads, peer_route, random_bytes, work,
};

use super::host;

/// Packets end inside pieces and between them, and one packet has five pieces.
const LENGTHS: [usize; 8] = [300, 1, 0, 11, 100, 100, 513, 255];
const TOTAL: usize = 5 * MTU;

/// Eight pieces, each of which fills a region, so that each lookup has a key to miss.
struct Pieces([Region; 8]);

impl Pieces {
    fn new(host: &Host, lengths: [usize; 8]) -> Self {
        Self(lengths.map(|length| host.region_of(&random_bytes(host.new_number().into(), length))))
    }

    fn sges(&self) -> [Sge; 8] {
        self.0.each_ref().map(Region::all)
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(Region::bytes).collect()
    }
}

/// A wide queue pair whose window does not close after a loss.
fn requester(host: &Rc<Host>) -> Script {
    Script::on_with_window(Qp::wide(host, Transport::Rc), 64)
}

#[test]
fn a_send_of_eight_pieces_is_sent_again_from_any_packet() {
    let host = host();
    let script = requester(&host);
    for lost in 0..5 {
        let (source, first) = (Pieces::new(&host, LENGTHS), 5 * lost);
        script.qp.post(&[Wide::new(work::send(&[]), &source.sges())]);
        assert_eq!(payloads(&script.take()), source.bytes());
        let again = script.exchange(&[Packet::nak(Sequence, first + lost)]);
        assert_eq!(payloads(&again), source.bytes()[lost as usize * MTU..]);
        script.send(&[Packet::ack(first + 4)]);
        assert_eq!(script.qp.sent(), [lost as u32]);
    }
}

#[test]
fn inline_data_of_any_length_is_sent_again_from_every_slot_of_the_ring() {
    let host = host();
    let script = requester(&host);
    let lengths = [0, 1, 63, 64, 65, 128, 129, 220, MAX_INLINE as usize];
    let data = |psn: i32| random_bytes(psn as u64, lengths[psn as usize % lengths.len()]);
    let all = |psns: Range<i32>| psns.map(data).collect::<Vec<_>>();
    let each =
        |packets: Vec<Packet>| packets.into_iter().map(|packet| packet.payload).collect::<Vec<_>>();
    // Each round has more WQEs than the card holds, and the second wraps the ring.
    for first in [0, 12] {
        let psns = first..first + 12;
        let wqes: Vec<_> =
            psns.clone().map(|psn| Wide::inline(work::send(&[]), &data(psn))).collect();
        script.qp.post(&wqes);
        assert_eq!(each(script.take()), all(psns.clone()));
        assert_eq!(
            each(script.exchange(&[Packet::nak(Sequence, first + 1)])),
            all(first + 1..psns.end)
        );
        script.send(&[Packet::ack(psns.end - 1)]);
        assert_eq!(script.qp.sent().len(), 12);
    }
}

#[test]
fn a_receive_of_eight_pieces_is_filled_across_a_gap_at_any_packet() {
    let host = host();
    let srq = Srq::with(&host, PD, 2, true);
    for (qp, srq) in [(Qp::wide(&host, Transport::Rc), None), (srq.qp(Transport::Rc), Some(&srq))] {
        let script = Script::on(qp, |_| {});
        for lost in 0..4 {
            let (buffer, first) = (Pieces::new(&host, LENGTHS), 5 * lost as i32);
            match srq {
                Some(srq) => srq.post(&buffer.sges()),
                None => script.qp.post_receive(&buffer.sges()),
            }
            let bytes = random_bytes(lost as u64, TOTAL);
            let send = Packet::send(first, &bytes);
            script.expect(
                &[&send[..lost], &send[lost + 1..]].concat(),
                &[Nak(Sequence, send[lost].psn())],
            );
            script.expect(&send[lost..], &[Ack(first + 4)]);
            assert_eq!((script.qp.received(), buffer.bytes()), (vec![TOTAL as u32], bytes));
        }
    }
}

#[test]
fn a_read_into_eight_pieces_asks_again_for_the_rest() {
    let host = host();
    let (script, remote) = (requester(&host), host.region(TOTAL));
    for lost in 1..4 {
        let (buffer, first) = (Pieces::new(&host, LENGTHS), 5 * (lost as i32 - 1));
        script.qp.post(&[Wide::new(work::read(remote.all(), remote.all()), &buffer.sges())]);
        assert_eq!(script.take()[0].named(), remote.all());
        let bytes = random_bytes(lost as u64, TOTAL);
        let response = Packet::response(first, &bytes);
        let again = script.exchange(&[&response[..lost], &response[lost + 1..]].concat());
        assert_eq!(again[0].named(), remote.part(lost * MTU..TOTAL));
        script.expect(&Packet::response(again[0].psn(), &bytes[lost * MTU..]), &[]);
        assert_eq!((script.qp.sent().len(), buffer.bytes()), (1, bytes));
    }
}

#[test]
fn a_datagram_uses_all_eight_pieces_and_their_sum_is_its_limit() {
    let host = host();
    let script = Script::on(Qp::wide(&host, Transport::Ud), |_| {});
    let header = DATAGRAM_HEADER_BYTES as usize;
    let buffer = Pieces::new(&host, [7, 7, 7, 7, 7, 7, 7, header + 100 - 49]);
    (0..2).for_each(|_| script.qp.post_receive(&buffer.sges()));
    let bytes = random_bytes(1, 101);
    script.send(&[101, 100].map(|length| Packet::datagram(QKEY, &bytes[..length])));
    assert_eq!(script.qp.ended_receives(), [(0, Some(Fault::ReceiveTooShort)), (1, None)]);
    assert_eq!(buffer.bytes()[header..], bytes[..100]);

    let sources = [32, 33].map(|last| Pieces::new(&host, [32, 32, 32, 32, 32, 32, 32, last]));
    let datagram = work::datagram(&[], peer_route(), script.qp.qpn);
    script.qp.post(&sources.each_ref().map(|source| Wide::new(datagram, &source.sges())));
    assert_eq!(payloads(&script.take()), sources[0].bytes());
    assert_eq!(script.qp.ended_sends(), [(0, None), (1, Some(Fault::MessageTooLong))]);
}

#[test]
fn each_of_the_later_pieces_is_checked() {
    let host = host();
    let pieces = Pieces::new(&host, [8; 8]);
    for spoilt in 3..8 {
        let [sender, receiver, long] =
            [(); 3].map(|()| Script::on(Qp::wide(&host, Transport::Rc), |_| {}));
        let mut sges = pieces.sges();
        sges[spoilt].length += 1;
        sender.qp.post(&[Wide::new(work::send(&[]), &sges)]);
        sender.expect(&[], &[]);
        receiver.qp.post_receive(&sges);
        receiver.exchange(&Packet::send(0, &[1; 65]));
        sges[spoilt].length = (1 << 31) - 55;
        long.qp.post(&[Wide::new(work::send(&[]), &sges)]);
        let faults = [Fault::LocalOutOfBounds, Fault::LocalOutOfBounds, Fault::MessageTooLong];
        let states = [sender, receiver, long].map(|script| script.qp.state());
        assert_eq!(states, faults.map(|fault| (QpState::Error, Some(fault))), "piece {spoilt}");
    }
}
