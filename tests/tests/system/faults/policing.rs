//! Frames that are not RoCE come at line rate, and the one hart that they all go to still does its real work.

use std::rc::Rc;
use std::time::Duration;

use ferronic_bindings::host::command::Transport;
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST};
use ferronic_bindings::wire::frame::{Body, Frame};
use ferronic_bindings::wire::mad;
use ferronic_bindings::wire::roce::Opcode;
use ferronic_rig::{
    Brief, Host, PEER_IP, PEER_MAC, Packet, Qp, Script, arrivals, attributes, peer_route,
    random_bytes, route, work,
};

use super::host_frames::{ethernet_qp, raw_frame};
use super::{host, hosts};

/// Queues this many microseconds of copies of a frame on the wire.
fn flood(host: &Host, frame: &[u8], microseconds: usize) {
    let copies = microseconds * 12_500 / (frame.len().max(60) + 24);
    (0..copies).for_each(|_| host.machine.send(frame));
}

/// Gives the host room for every frame, since placing a frame costs the hart more than dropping it.
fn listen(host: &Rc<Host>) -> Script {
    let (script, buffer) = (ethernet_qp(host), host.region(4352));
    (0..256).for_each(|_| script.qp.post_receive(&[buffer.all()]));
    script
}

fn arp_for(ip: u32) -> Vec<u8> {
    let body = Body::Arp(Arp::request(PEER_MAC, PEER_IP.to_bits(), ip));
    Frame { destination: BROADCAST, source: PEER_MAC, body }.to_bytes()
}

#[test]
fn a_flood_costs_no_request_no_reply_to_a_mad_and_no_arp() {
    // What the host gets of each is a burst, and 480 µs of the class's rate.
    let floods = [
        ("short", raw_frame(BROADCAST, PEER_MAC, 60), 32 + 117),
        ("long", raw_frame(BROADCAST, PEER_MAC, 4352), 32 + 117),
        ("ARP", arp_for(1), 4 + 14),
    ];
    for (kind, junk, admitted) in floods {
        let host = host();
        let ethernet = listen(&host);
        let (rc, target) = (Script::new(&host), host.region(20 * 8));
        let qp1 = Script::on(Qp::new(&host, Transport::Management), |_| {});
        let mut get = [0; mad::BYTES];
        get[..4].copy_from_slice(&[mad::BASE_VERSION, 0, 1, mad::METHOD_GET]);
        let slot = host.region(296);
        (0..16).for_each(|_| qp1.qp.post_receive(&[slot.all()]));
        qp1.qp.post(&[work::mad(host.region_of(&get).all(), peer_route(), 5, 100_000)]);
        assert_eq!(qp1.take().len(), 1);
        get[3] |= mad::METHOD_RESPONSE;

        let bytes = random_bytes(1, target.length);
        for (psn, word) in (0..).zip(bytes.chunks(8)) {
            let at = psn as usize * 8;
            rc.send(&Packet::write(psn, target.part(at..at + 8), word));
            flood(&host, &junk, 24);
            if psn == 15 {
                qp1.send(&[Packet::datagram(mad::QKEY, &get)]);
                host.machine.send(&arp_for(host.ip.to_bits()));
            }
        }
        // The burst is long over, so the last request waits behind nothing.
        host.machine.run_for(Duration::from_micros(20 * 24));
        assert_eq!(target.bytes(), bytes, "{kind}");
        assert_eq!(qp1.qp.received(), [296], "{kind}");
        assert_eq!(arrivals(&*host.machine).last().map(|(_, ack)| ack.psn()), Some(19), "{kind}");

        let counts = host.counts();
        assert_eq!((counts["arp_replies"], counts["rx_overflow"], counts["tx_pauses"]), (1, 0, 0));
        let passed = ethernet.qp.received().len();
        assert!(passed.abs_diff(admitted) <= 3, "{kind}: {passed}");
        assert!(counts["rx_throttled"] > 400, "{kind}");
    }
}

/// The receive buffer reclaims nothing behind a frame that waits for hart 0.
#[test]
fn a_burst_does_not_congest_another_harts_stream() {
    let [host] = hosts(2);
    let (_ethernet, target) = (listen(&host), host.region(2 << 20));
    host.pin(3, 2);
    let rc = Script::with(&host, |attributes| attributes.mtu_log = 12);
    let bytes = random_bytes(3, target.length);
    for (round, junk) in
        [raw_frame(BROADCAST, PEER_MAC, 60), arp_for(host.ip.to_bits()), arp_for(1)]
            .iter()
            .enumerate()
    {
        let mut packets: Vec<_> = (round as i32 * 512..)
            .zip(bytes.chunks(4096))
            .map(|(psn, part)| Packet::new(Opcode::WriteMiddle, psn).carrying(part))
            .collect();
        let (first, last) = (packets[0].psn(), packets[511].psn());
        packets[0] =
            Packet::new(Opcode::WriteFirst, first).target(target.all()).carrying(&bytes[..4096]);
        packets[511] =
            Packet::new(Opcode::WriteLast, last).asking(true).carrying(&bytes[511 * 4096..]);
        rc.send(&packets[..8]);
        (0..128).for_each(|_| host.machine.send(junk));
        rc.expect(&packets[8..], &[Brief::Ack(last)]);
        let counts = host.counts();
        assert_eq!((counts["rx_overflow"], counts["tx_pauses"]), (0, 0), "round {round}");
    }
    assert!(target.bytes() == bytes);
}

/// Frames of 65 bytes take every cycle of the receiver.
#[test]
fn a_card_reaches_itself_through_a_flood() {
    let host = host();
    let _ethernet = listen(&host);
    let [near, far] = [(); 2].map(|()| Qp::new(&host, Transport::Rc));
    let own = route(host.ip, host.machine.mac(0));
    near.start(&attributes(own, far.qpn));
    far.start(&attributes(own, near.qpn));
    let (source, target) = (host.region_of(&random_bytes(2, 2000)), host.region(2000));

    flood(&host, &raw_frame(BROADCAST, PEER_MAC, 65), 400);
    // The hart works off the first burst meanwhile.
    host.machine.run_for(Duration::from_micros(280));
    near.post(&[work::write(source.all(), target.all())]);
    host.machine.run_for(Duration::from_micros(100));
    assert_eq!(near.poll().iter().map(|cqe| cqe.status).collect::<Vec<_>>(), [0]);
    assert!(target.bytes() == source.bytes());
    let counts = host.counts();
    assert!(counts["looped_frames"] > 8 && counts["rx_overflow"] > 0 && counts["tx_frames"] == 0);
}
