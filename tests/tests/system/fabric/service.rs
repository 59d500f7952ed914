//! The type of service of a connection, and the fixed fields that switches and peers look at.

use std::collections::BTreeSet;

use ferronic::ConnectOptions;
use ferronic_bindings::wire::cm::{Attribute, Req};
use ferronic_bindings::wire::frame::{Body, Ip};
use ferronic_bindings::wire::ip::{ECN_BITS, Echo};
use ferronic_bindings::wire::mad::Mad;
use ferronic_sim::Testbed;
use zerocopy::{FromBytes, transmute};

use super::{Link, Node, Seen, Station, Tap, nodes};

/// The frames of a connection's whole life.
fn converse(tap: &Tap, nodes: [&Node; 2], classes: [Option<u8>; 2]) -> Vec<Seen> {
    let plain = ConnectOptions::default();
    let options = classes.map(|class| class.map_or(plain, |class| plain.type_of_service(class)));
    let link = Link::new(nodes, options).unwrap();
    link.exercise(9000);
    link.close();
    tap.take()
}

/// The one DSCP that each node has used, and its one priority if there were tags.
fn classes(frames: &[Seen], nodes: [&Node; 2]) -> [(u8, Option<u16>); 2] {
    nodes.map(|node| {
        let class = |seen: &Seen| {
            let (ip, _) = seen.roce().filter(|(ip, _)| ip.source == node.ip())?;
            Some((ip.traffic_class >> 2, seen.tag.map(|tag| tag >> 13)))
        };
        let used: BTreeSet<_> = frames.iter().filter_map(class).collect();
        assert_eq!(used.len(), 1, "{used:?}");
        used.into_iter().next().unwrap()
    })
}

fn request(frames: &[Seen]) -> Req {
    let mads = frames.iter().filter_map(|seen| Mad::read_from_bytes(seen.roce()?.1.payload).ok());
    let mut requests = mads.filter(|mad| Attribute::of(&mad.header) == Some(Attribute::Req));
    transmute!(requests.next().expect("there is a request").data)
}

#[test]
fn a_listener_takes_the_class_of_the_request_unless_it_has_its_own() {
    let testbed = Testbed::new();
    let ([a, b], tap) = (nodes(&testbed), Tap::new(&testbed));
    let dscps = |asked| classes(&converse(&tap, [&a, &b], asked), [&a, &b]).map(|class| class.0);
    assert_eq!(dscps([None, None]), [0, 0]);
    assert_eq!(dscps([Some(106), None]), [26, 26]);
    assert_eq!(dscps([Some(106), Some(0)]), [26, 0]);
    a.host.card.set_type_of_service(40);
    assert_eq!(dscps([None, None]), [10, 10]);
    assert_eq!(dscps([Some(0), None]), [0, 0]);
    b.host.card.set_type_of_service(255);
    assert_eq!(dscps([None, None]), [10, 63]);
    assert_eq!(dscps([None, Some(4)]), [10, 1]);
    assert_eq!(b.host.card.resolve(a.ip()).unwrap().traffic_class, 255);
}

#[test]
fn on_a_vlan_the_top_three_bits_are_the_priority_and_the_service_level() {
    let testbed = Testbed::new();
    let ([a, b], tap) = (nodes(&testbed), Tap::new(&testbed));
    let path = request(&converse(&tap, [&a, &b], [Some(104), None])).primary;
    assert_eq!((path.traffic_class, path.service_level()), (104, 0));
    assert_eq!((path.hop_limit, path.subnet_local()), (64, 0));

    [&a, &b].iter().for_each(|node| node.host.card.set_vlan(Some(7)).unwrap());
    let frames = converse(&tap, [&a, &b], [Some(104), Some(0xDC)]);
    assert_eq!(classes(&frames, [&a, &b]), [(26, Some(3)), (55, Some(6))]);
    assert_eq!(request(&frames).primary.service_level(), 3);
}

#[test]
fn every_packet_has_migreq_and_none_leaves_marked() {
    const MIGREQ: u8 = 1 << 6;
    let testbed = Testbed::new();
    let ([a, b], tap) = (nodes(&testbed), Tap::new(&testbed));
    let frames = converse(&tap, [&a, &b], [Some(ECN_BITS as u8), None]);
    let packets: Vec<_> = frames.iter().filter_map(Seen::roce).collect();
    assert!(packets.len() >= 15);
    for (ip, packet) in packets {
        assert_eq!(packet.bth.flags & MIGREQ, MIGREQ, "{packet:?}");
        // A datagram's sender never hears of a mark, so it must not invite one.
        let allowed: &[u8] = if packet.deth.is_some() { &[0b00] } else { &[0b00, 0b10] };
        assert!(allowed.contains(&ip.traffic_class), "{ip:?} {:?}", packet.bth);
    }
}

#[test]
fn the_answer_to_a_ping_keeps_its_dscp_and_priority_but_not_its_mark() {
    let testbed = Testbed::new();
    let card = testbed.open(0).unwrap();
    card.set_vlan(Some(7)).unwrap();
    let ip = Ip { traffic_class: 107, ..Ip::new([10, 0, 0, 1].into(), card.address().unwrap()) };
    let ping = Body::Echo(ip, Echo { kind: Echo::REQUEST, ..Echo::default() }, &[]);
    let answers = Station::new(&testbed).ask(card.info().mac, Some(7), ping);
    assert!(matches!(answers[0].frame().body, Body::Echo(ip, ..) if ip.traffic_class == 104));
    assert_eq!(answers[0].tag, Some(3 << 13 | 7));
}
