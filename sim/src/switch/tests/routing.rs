//! The router, as hosts on its subnets see it.

use std::net::Ipv4Addr;

use ferronic_bindings::wire::ethernet::{self, Arp};
use ferronic_bindings::wire::frame::{self as wire, Body, Ip};

use super::packets::{build, tagged};
use super::*;
use crate::frame::padded;

/// A host, whose MAC address repeats the last byte of its IP address. Its gateway's is 254.
#[derive(Clone, Copy)]
struct Host {
    ip: [u8; 4],
    vlan: Option<u16>,
    port: Port,
}

struct Network {
    switch: Switch,
    now: Picos,
}

/// Two hosts on untagged subnets, and one on VLAN 30.
fn network() -> (Network, [Host; 3]) {
    let places = [([10, 0, 1, 2], None), ([10, 0, 2, 4], None), ([10, 0, 3, 6], Some(30))];
    let (switch, ports) = configured::<3>(Peer::Program, &Config::default());
    let hosts = [0, 1, 2].map(|n| Host { ip: places[n].0, vlan: places[n].1, port: ports[n] });
    let subnets = hosts.map(|host| Subnet { gateway: host.gateway(), prefix: 24, vlan: host.vlan });
    (Network { switch: Switch { router: Router::new(subnets.into()), ..switch }, now: 0 }, hosts)
}

impl Host {
    fn mac(&self) -> [u8; 6] {
        [self.ip[3]; 6]
    }

    fn gateway(&self) -> Ipv4Addr {
        Ipv4Addr::new(self.ip[0], self.ip[1], self.ip[2], 254)
    }

    /// A frame as it is on this host's subnet.
    fn local(&self, frame: Vec<u8>, priority: u16) -> Vec<u8> {
        padded(&self.vlan.map_or(frame.clone(), |id| tagged(&frame, priority, id))).to_vec()
    }

    fn arp(&self, destination: [u8; 6], arp: Arp) -> Vec<u8> {
        let frame = wire::Frame { destination, source: arp.sender_mac, body: Body::Arp(arp) };
        self.local(frame.to_bytes(), 0)
    }

    /// This host's question for an address.
    fn asks(&self, ip: Ipv4Addr) -> Arp {
        Arp::request(self.mac(), u32::from_be_bytes(self.ip), ip.to_bits())
    }

    /// The router's question for this host's address.
    fn is_asked(&self) -> Arp {
        Arp::request(SWITCH_MAC, self.gateway().to_bits(), u32::from_be_bytes(self.ip))
    }

    /// A packet of priority 3 as this host sends it, and as it should reach `to`.
    fn packet(&self, to: &Self, hop_limit: u8) -> [Vec<u8>; 2] {
        let ip = Ip { traffic_class: 106, hop_limit, ..Ip::new(self.ip.into(), to.ip.into()) };
        let routed = Ip { hop_limit: hop_limit - 1, ..ip };
        [
            self.local(build(SWITCH_MAC, self.mac(), ip, 100), 3),
            to.local(build(to.mac(), SWITCH_MAC, routed, 100), 3),
        ]
    }
}

impl Network {
    /// Sends a frame, lets 10 µs pass, and returns what the router has sent to each port.
    fn send(&mut self, host: &Host, frame: &[u8]) -> [Vec<Vec<u8>>; 3] {
        link(&mut self.switch, host.port).send(self.now, frame);
        self.now += 10_000 * NS;
        [0, 1, 2].map(|port| {
            let frames = drain(&mut self.switch, Port(port)).into_iter().map(|(_, got)| got.frame);
            frames.filter(|frame| frame[6..12] == SWITCH_MAC).map(|frame| frame.to_vec()).collect()
        })
    }

    fn introduce(&mut self, host: &Host) -> [Vec<Vec<u8>>; 3] {
        self.send(host, &host.arp(ethernet::BROADCAST, host.asks(host.gateway())))
    }
}

/// One frame at one host's port.
fn only(host: &Host, frame: Vec<u8>) -> [Vec<Vec<u8>>; 3] {
    [0, 1, 2].map(|port| Vec::from_iter((Port(port) == host.port).then(|| frame.clone())))
}

const NOTHING: [Vec<Vec<u8>>; 3] = [const { Vec::new() }; 3];

#[test]
fn it_answers_arp_for_its_own_address_on_the_right_vlan() {
    let (mut network, hosts @ [a, _, c]) = network();
    for host in &hosts {
        let reply = host.arp(host.mac(), host.asks(host.gateway()).reply(SWITCH_MAC));
        assert_eq!(network.introduce(host), only(host, reply));
    }
    for ip in [c.gateway(), c.ip.into(), Ipv4Addr::new(10, 0, 1, 9)] {
        assert_eq!(network.send(&a, &a.arp(ethernet::BROADCAST, a.asks(ip))), NOTHING);
    }
}

#[test]
fn it_rewrites_addresses_tag_ttl_and_checksum_between_any_two_subnets() {
    let (mut network, hosts) = network();
    hosts.iter().for_each(|host| drop(network.introduce(host)));
    for from in &hosts {
        for to in &hosts {
            let [sent, routed] = from.packet(to, 64);
            assert_eq!(network.send(from, &sent), only(to, routed));
        }
    }
}

#[test]
fn packets_wait_in_order_for_a_next_hop_that_is_asked_for_every_100_us() {
    let (mut network, [a, _, c]) = network();
    let question = c.arp(ethernet::BROADCAST, c.is_asked());
    let packets = Vec::from_iter((2..302).map(|n| a.packet(&c, 2 + (n % 200) as u8)));
    for (n, [sent, _]) in packets.iter().enumerate() {
        let expected = Vec::from_iter((n % 10 == 0).then(|| question.clone()));
        assert_eq!(network.send(&a, sent)[2], expected, "packet {n}");
    }
    let [_, _, arrived] = network.send(&c, &c.arp(SWITCH_MAC, c.is_asked().reply(c.mac())));
    assert!(arrived.iter().eq(packets[300 - 256..].iter().map(|[_, routed]| routed)));
}

#[test]
fn an_announcement_moves_a_neighbour() {
    let (mut network, [a, b, c]) = network();
    network.introduce(&b);
    let moved = Host { port: c.port, ..b };
    let announcement = Arp { sender_mac: [8; 6], ..b.asks(b.ip.into()) };
    network.send(&moved, &moved.arp(ethernet::BROADCAST, announcement));
    let [sent, mut routed] = a.packet(&b, 64);
    routed[..6].fill(8);
    assert_eq!(network.send(&a, &sent), only(&moved, routed));
}

#[test]
fn it_drops_what_it_cannot_route() {
    let (mut network, [a, b, _]) = network();
    network.introduce(&b);
    let [good, _] = a.packet(&b, 64);
    let mut damaged = good.clone();
    damaged[18] ^= 1;
    let to = |ip| a.packet(&Host { ip, ..b }, 64)[0].clone();
    let nowhere = [[10, 0, 9, 4], [10, 0, 2, 255], [10, 0, 2, 254]].map(to);
    for sent in [a.packet(&b, 1)[0].clone(), damaged, tagged(&good, 0, 31)].iter().chain(&nowhere) {
        assert_eq!(network.send(&a, sent), NOTHING);
    }
}
