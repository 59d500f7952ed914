//! The Ethernet QP: which frames reach it, what it may send, and which stay with firmware.

use std::collections::BTreeMap;
use std::iter;
use std::rc::Rc;

use ferronic_bindings::host::command::{CreateQp, Opcode, QpState, Refusal, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::{SendOpcode, SendWqe, Sge};
use ferronic_bindings::ids::{Key, Qpn};
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST, Mac};
use ferronic_bindings::wire::frame::{Body, Ip};
use ferronic_bindings::wire::ip::Echo;
use ferronic_rig::{
    Host, PEER_IP, PEER_MAC, Packet, QKEY, Qp, Region, Script, frame_to, random_bytes, work,
};
use zerocopy::IntoBytes;

use super::{counted, host, hosts};

const LONGEST: usize = 4352;
/// IEEE 802's EtherType for experiments.
const EXPERIMENTAL: [u8; 2] = [0x88, 0xB5];

/// A started Ethernet QP, in a slot that is hart 0's on any card.
pub fn ethernet_qp(host: &Rc<Host>) -> Script {
    Script::on(Qp::with(host, Transport::Ethernet, Qpn::new(1000), [4, 8, 9]), |_| {})
}

pub fn raw_frame(to: Mac, from: Mac, length: usize) -> Vec<u8> {
    [&to[..], &from, &EXPERIMENTAL, &random_bytes(length as u64, length - 14)].concat()
}

fn own_mac(host: &Host) -> Mac {
    host.machine.mac(host.card)
}

fn padded(frame: &[u8]) -> Vec<u8> {
    frame.iter().copied().chain(iter::repeat(0)).take(frame.len().max(60)).collect()
}

fn on_the_wire(host: &Host) -> Vec<Vec<u8>> {
    host.machine.settle();
    iter::from_fn(|| host.machine.receive()).collect()
}

/// Sends a frame to a QP with one receive posted in `buffer`, and returns what that got.
fn pass(script: &Script, buffer: &Region, frame: &[u8]) -> Option<Vec<u8>> {
    script.host.machine.send(frame);
    let length = *script.qp.received().first()?;
    script.qp.post_receive(&[buffer.part(0..13), buffer.part(13..LONGEST)]);
    Some(buffer.load(0..length as usize))
}

fn listening(host: &Rc<Host>) -> (Script, Region) {
    let (script, buffer) = (ethernet_qp(host), host.region(LONGEST));
    script.qp.post_receive(&[buffer.all()]);
    (script, buffer)
}

fn ping(host: &Host) -> Vec<u8> {
    let request = Echo { kind: Echo::REQUEST, ..Echo::default() };
    frame_to(host, Body::Echo(Ip::new(PEER_IP, host.ip), request, &[7; 56]))
}

#[test]
fn frames_of_every_length_cross_unchanged_in_both_directions() {
    let [host] = hosts(8);
    let ((script, buffer), source) = (listening(&host), host.region(LONGEST));
    for length in (14..=66).step_by(13).chain([127, 128, 129, 1514, 4096, 4097, LONGEST]) {
        let frame = raw_frame(own_mac(&host), PEER_MAC, length);
        assert_eq!(pass(&script, &buffer, &frame), Some(padded(&frame)), "{length} bytes");

        let frame = raw_frame(PEER_MAC, own_mac(&host), length);
        source.store(0, &frame);
        let send = work::send(&[source.part(0..5), source.part(5..length)]);
        script.qp.post(&[if length < 50 { work::inline(work::send(&[]), &frame) } else { send }]);
        assert_eq!(on_the_wire(&host), [padded(&frame)], "{length} bytes");
        assert_eq!(script.qp.sent().len(), 1);
    }
}

#[test]
fn the_host_gets_every_frame_for_the_card_that_firmware_does_not_answer() {
    let host = host();
    let (script, buffer) = listening(&host);
    let (own, peer) = (host.ip.to_bits(), PEER_IP.to_bits());
    let arp = |arp| frame_to(&host, Body::Arp(arp));
    let tcp = Body::OtherIp(Ip::new(PEER_IP, host.ip), 6, &[1; 40]);
    let for_the_host = [
        ("TCP", frame_to(&host, tcp)),
        ("a ping", ping(&host)),
        ("a broadcast", raw_frame(BROADCAST, PEER_MAC, 100)),
        ("a multicast", raw_frame([0x33, 0x33, 0, 0, 0, 1], PEER_MAC, 100)),
        ("another VLAN", [&BROADCAST[..], &PEER_MAC, &[0x81, 0, 0, 5], &[9; 60]].concat()),
        ("another kind of ARP", arp(Arp { format: [0; 6], ..Arp::request(PEER_MAC, peer, own) })),
        ("an ARP reply", arp(Arp::request(own_mac(&host), own, peer).reply(PEER_MAC))),
        ("ARP for another address", arp(Arp::request(PEER_MAC, peer, own + 1))),
    ];
    for (name, frame) in for_the_host {
        assert_eq!(pass(&script, &buffer, &frame), Some(padded(&frame)), "{name}");
        assert_eq!(on_the_wire(&host).len(), 0, "{name}");
    }
    // Firmware has learnt from the reply too.
    host.command(Opcode::Resolve, &peer);

    let for_the_card = [
        (arp(Arp::request(PEER_MAC, peer, own)), "arp_replies"),
        (script.frame(&Packet::datagram(QKEY, b"RoCE")), "wrong_transport"),
        (raw_frame([2, 0, 0, 0, 0, 9], PEER_MAC, 100), "rx_filtered"),
        (raw_frame(own_mac(&host), PEER_MAC, LONGEST + 1), "rx_malformed"),
    ];
    for (frame, count) in for_the_card {
        let counts = counted(&host, || assert_eq!(pass(&script, &buffer, &frame), None, "{count}"));
        assert_eq!(counts, BTreeMap::from([(count, 1)]));
    }
    assert_eq!(on_the_wire(&host).len(), 1);

    // Without the QP, the card answers pings again and the rest costs firmware nothing.
    script.qp.destroy();
    let counts = counted(&host, || {
        host.machine.send(&ping(&host));
        host.machine.send(&raw_frame(BROADCAST, PEER_MAC, 100));
    });
    assert_eq!(counts, BTreeMap::from([("ping_replies", 1), ("rx_filtered", 1)]));
}

#[test]
fn the_hosts_frames_are_in_the_cards_vlan() {
    let host = host();
    host.command(Opcode::SetVlan, &0x123_u32);
    let (script, buffer) = listening(&host);
    let tagged = |frame: &[u8]| [&frame[..12], &[0x81, 0, 0x01, 0x23], &frame[12..]].concat();
    let frame = raw_frame(BROADCAST, PEER_MAC, 200);
    assert_eq!(pass(&script, &buffer, &frame), None);
    assert_eq!(pass(&script, &buffer, &tagged(&frame)), Some(frame));

    let frame = raw_frame(PEER_MAC, own_mac(&host), 200);
    script.qp.post(&[work::send(&[host.region_of(&frame).all()])]);
    assert_eq!(on_the_wire(&host), [tagged(&frame)]);
}

#[test]
fn a_frame_with_no_room_is_lost_alone() {
    let host = host();
    let (script, buffer) = (ethernet_qp(&host), host.region(LONGEST));
    let frame = raw_frame(own_mac(&host), PEER_MAC, 101);
    assert_eq!(counted(&host, || host.machine.send(&frame)), BTreeMap::from([("no_receive", 1)]));

    script.qp.post_receive(&[buffer.part(0..100)]);
    host.machine.send(&frame);
    assert_eq!(script.qp.ended_receives(), [(0, Some(Fault::ReceiveTooShort))]);
    assert!(buffer.is_untouched());

    script.qp.post_receive(&[buffer.part(0..101)]);
    assert_eq!(pass(&script, &buffer, &frame), Some(frame));
}

#[test]
fn a_send_that_is_no_frame_fails_and_receives_go_on() {
    let host = host();
    let ((script, buffer), source) = (listening(&host), host.region(LONGEST + 1));
    let send = |length| work::send(&[source.part(0..length)]);
    let unreadable = host.region(60).unmapped();
    let cases = [
        (work::send(&[]), Fault::MalformedWqe),
        (send(13), Fault::MalformedWqe),
        (send(LONGEST + 1), Fault::MessageTooLong),
        (SendWqe { opcode: SendOpcode::SendImmediate as u8, ..send(60) }, Fault::BadOpcode),
        (work::send(&[unreadable.all()]), Fault::DmaReadFault),
    ];
    for (index, (wqe, fault)) in (0..).zip(cases) {
        script.qp.post(&[wqe]);
        assert_eq!(script.qp.ended_sends(), [(index, Some(fault))]);
        assert_eq!(script.qp.state().0, QpState::SendError);
        assert_eq!(on_the_wire(&host).len(), 0);
        let frame = raw_frame(BROADCAST, PEER_MAC, 60);
        assert_eq!(pass(&script, &buffer, &frame), Some(frame));
        script.qp.enter(QpState::ReadyToSend, &script.attributes);
    }
}

#[test]
fn a_bad_receive_stops_the_qp_until_it_is_reset() {
    let host = host();
    let (script, buffer) = (ethernet_qp(&host), host.region(LONGEST));
    let frame = raw_frame(BROADCAST, PEER_MAC, 60);
    script.qp.post_receive(&[Sge { key: Key::new(0x7700), ..buffer.all() }]);
    script.qp.post_receive(&[buffer.all()]);
    host.machine.send(&frame);
    let ended = script.qp.ended_receives();
    assert!(matches!(ended[..], [(0, Some(_)), (1, Some(Fault::Flushed))]), "{ended:?}");
    assert_eq!(
        counted(&host, || host.machine.send(&frame)),
        BTreeMap::from([("control_dropped", 1)])
    );
    assert!(buffer.is_untouched());

    script.qp.enter(QpState::Reset, &script.attributes);
    script.qp.start(&script.attributes);
    script.qp.post_receive(&[buffer.all()]);
    assert_eq!(pass(&script, &buffer, &frame), Some(frame));
}

#[test]
fn a_card_has_one_ethernet_qp_and_on_hart_0() {
    let [host] = hosts(2);
    let first = ethernet_qp(&host);
    let create = |qpn| {
        let arguments = CreateQp { qpn: Qpn::new(qpn), ..first.qp.arguments };
        host.try_command(Opcode::CreateQp as u32, arguments.as_bytes())
    };
    assert_eq!(create(0), Err(Refusal::NumberOutOfRange));
    assert_eq!(create(7), Err(Refusal::NumberOutOfRange));
    assert_eq!(create(8), Err(Refusal::NumberTaken));
    host.command(Opcode::DestroyQp, &first.qp.qpn);
    assert_eq!(create(8), Ok([0; 2]));
}
