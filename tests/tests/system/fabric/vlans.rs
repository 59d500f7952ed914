//! A card on a VLAN tags all that it sends, and hears nothing else.

use std::net::Ipv4Addr;

use ferronic::{Card, Error};
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST};
use ferronic_bindings::wire::frame::{Body, Ip};
use ferronic_bindings::wire::ip::Echo;
use ferronic_sim::Testbed;

use super::{Link, Node, STATION, Station, Tap, blank};
use crate::pair::random_bytes;

/// No two of its nibbles are alike.
const VLAN: u16 = 0xA53;
const STATION_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 77);

fn ip(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host)
}

fn on_vlan(testbed: &Testbed, card: usize, vlan: Option<u16>, host: u8) -> Card {
    let card = blank(testbed, card);
    card.set_vlan(vlan).unwrap();
    card.set_address(ip(host)).unwrap();
    card
}

fn who_has(ip: Ipv4Addr) -> Body<'static> {
    Body::Arp(Arp::request(STATION, STATION_IP.into(), ip.into()))
}

fn ping(ip: Ipv4Addr, data: &[u8]) -> Body<'_> {
    Body::Echo(Ip::new(STATION_IP, ip), Echo { kind: Echo::REQUEST, ..Echo::default() }, data)
}

#[test]
fn every_frame_is_tagged_from_the_first_probe_on_and_data_of_any_length_arrives() {
    let testbed = Testbed::new();
    let tap = Tap::new(&testbed);
    let [a, b] = [0, 1].map(|card| Node::new(on_vlan(&testbed, card, Some(VLAN), card as u8 + 1)));
    let link = Link::with_defaults([&a, &b]);
    // The tag moves each frame's end to the next word, and so some into the next 64-byte beat.
    for length in (0..=68).step_by(4).chain([1, 63, 4035, 4096, 4097, 20_001]) {
        link.exercise(length);
    }
    link.close();

    let frames = tap.take();
    assert!(matches!(frames[0].frame().body, Body::Arp(probe) if probe.sender_ip == 0));
    for seen in &frames {
        assert_eq!(seen.tag, Some(VLAN), "{:?}", seen.frame());
    }
    assert_eq!([&a, &b].map(|node| node.host.count("retransmissions")), [0, 0]);
}

#[test]
fn a_tagged_ping_of_any_length_is_answered_with_a_tag() {
    let testbed = Testbed::new();
    let card = on_vlan(&testbed, 0, Some(VLAN), 1);
    let station = Station::new(&testbed);
    for length in (0..=24).chain(80..=88).chain([4095, 4096]) {
        let data = random_bytes(length as u64, length);
        let answers = station.ask(card.info().mac, Some(VLAN), ping(ip(1), &data));
        let [answer] = &answers[..] else { panic!("{} answers to {length} bytes", answers.len()) };
        assert_eq!(answer.tag, Some(VLAN));
        assert!(matches!(answer.frame().body, Body::Echo(_, _, echoed) if echoed == data));
    }
}

#[test]
fn a_card_hears_only_its_own_vlan_at_any_priority() {
    let testbed = Testbed::new();
    let cards = [on_vlan(&testbed, 0, Some(VLAN), 1), on_vlan(&testbed, 1, None, 2)];
    let station = Station::new(&testbed);
    let others = (0..12).map(|bit| (Some(VLAN ^ 1 << bit), [0, 0]));
    let ours = [(None, [0, 1]), (Some(VLAN), [1, 0]), (Some(0xF000 | VLAN), [1, 0])];
    for (tag, expected) in others.chain(ours) {
        for (card, expected) in cards.iter().zip(expected) {
            let ip = card.address().unwrap();
            assert_eq!(station.ask(BROADCAST, tag, who_has(ip)).len(), expected, "{tag:x?}");
            assert_eq!(
                station.ask(card.info().mac, tag, ping(ip, &[])).len(),
                expected,
                "{tag:x?}"
            );
        }
    }
}

#[test]
fn an_address_is_free_on_another_vlan_and_a_move_checks_it_again() {
    let testbed = Testbed::new();
    let (owner, mover) = (on_vlan(&testbed, 0, Some(7), 1), on_vlan(&testbed, 1, Some(8), 1));
    let station = Station::new(&testbed);
    let owners = |vlan| -> Vec<_> {
        // Only answers go to the station's own MAC address.
        let frames = station.ask(BROADCAST, vlan, who_has(ip(1)));
        let frames = frames.iter().map(|seen| seen.frame());
        frames.filter(|frame| frame.destination == STATION).map(|frame| frame.source).collect()
    };
    let [owner_mac, mover_mac] = [&owner, &mover].map(|card| card.info().mac);

    let refusal = mover.set_vlan(Some(7));
    assert!(matches!(refusal, Err(Error::AddressInUse { mac, .. }) if mac == owner_mac));
    assert_eq!([Some(7), Some(8)].map(owners), [[owner_mac], [mover_mac]]);
    assert_eq!(crate::pair::Host::new(owner).count("address_conflicts"), 0);

    mover.set_vlan(None).unwrap();
    assert_eq!([Some(8), None].map(owners), [vec![], vec![mover_mac]]);
    for id in [0, 4095] {
        assert!(
            matches!(mover.set_vlan(Some(id)), Err(Error::Invalid(why)) if why.contains("4094"))
        );
    }
}

#[test]
fn a_card_that_is_opened_again_has_no_vlan() {
    let testbed = Testbed::new();
    drop(on_vlan(&testbed, 0, Some(VLAN), 1));
    let tap = Tap::new(&testbed);
    let _card = testbed.open(0).unwrap();
    let frames = tap.take();
    assert!(!frames.is_empty() && frames.iter().all(|seen| seen.tag.is_none()));
}
