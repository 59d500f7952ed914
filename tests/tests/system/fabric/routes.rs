//! Peers behind a gateway, which is the simulated switch's router.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic::{ConnectOptions, Error, Mtu, QpOptions, ReceiveRequest, Reject, SendRequest};
use ferronic_bindings::wire::frame::Body;
use ferronic_sim::{Config, Subnet, Testbed};

use super::{Link, Node, PORT, Seen, Tap, blank, run_until};

const GATEWAYS: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 126), Ipv4Addr::new(192, 0, 2, 254)];
/// The two subnets differ only in the last bit of their prefix.
const PREFIX: u8 = 25;
/// A host in each.
const HOSTS: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 129)];

fn routed(vlans: [Option<u16>; 2]) -> (Testbed, [Node; 2]) {
    let mut config = Config::default();
    for (gateway, vlan) in GATEWAYS.into_iter().zip(vlans) {
        let subnet = Subnet::new(gateway, PREFIX);
        config.router.push(vlan.map_or(subnet, |id| subnet.on_vlan(id)));
    }
    let testbed = Testbed::with_config(&config).unwrap();
    let nodes = [0, 1].map(|side| {
        let card = blank(&testbed, side);
        card.set_vlan(vlans[side]).unwrap();
        card.set_address(HOSTS[side]).unwrap();
        card.set_gateway(GATEWAYS[side], PREFIX).unwrap();
        Node::new(card)
    });
    (testbed, nodes)
}

fn hop_limits(frames: &[Seen]) -> BTreeSet<u8> {
    frames.iter().filter_map(Seen::roce).map(|(ip, _)| ip.hop_limit).collect()
}

/// The error with which a connect ends.
fn failure(nodes: [&Node; 2], peer: Ipv4Addr) -> Error {
    let options = ConnectOptions::default().handshake_timeout(Duration::from_millis(1));
    let peer = SocketAddrV4::new(peer, PORT);
    let call = nodes[0].cm.connect(&nodes[0].host.qp(), peer, &options, &[]).unwrap();
    run_until(nodes, || Ok(call.established()?.then_some(()))).unwrap_err()
}

#[test]
fn connections_rejects_and_datagrams_cross_a_router_and_its_vlans() {
    for vlans in [[None, None], [Some(7), Some(8)], [None, Some(8)]] {
        let (testbed, [a, b]) = routed(vlans);
        let tap = Tap::new(&testbed);
        // The first answer belongs to no connection, and has to find the gateway by itself.
        assert!(matches!(
            failure([&a, &b], b.ip()),
            Error::Rejected { reject, .. } if reject.reason() == Reject::INVALID_SERVICE_ID
        ));
        let link = Link::with_defaults([&a, &b]);
        link.exercise(20_001);
        link.close();

        let [from, to] = [&a, &b].map(|node| node.host.qp_with(&QpOptions::default().datagram(9)));
        [&from, &to].iter().for_each(|qp| qp.ready_for_datagrams(Mtu::default()).unwrap());
        let (text, inbox) = (a.host.region_of(b"far"), b.host.region(43));
        to.post_receive(ReceiveRequest::new(0, &inbox)).unwrap();
        let route = a.host.card.resolve(b.ip()).unwrap();
        a.host.perform(&from, SendRequest::send(&text).to(&route, to.qpn(), 9));
        b.host.success();
        assert_eq!(inbox.to_vec(40..), b"far");

        let frames = tap.take();
        assert_eq!(hop_limits(&frames), [63].into());
        for seen in &frames {
            if let Body::Arp(arp) = seen.frame().body {
                let ends = [arp.sender_ip, arp.target_ip].map(|ip| Ipv4Addr::from(ip.get()));
                assert!(ends.iter().any(|end| GATEWAYS.contains(end)), "{arp:?}");
            }
        }
    }
}

#[test]
fn a_peer_within_the_prefix_is_reached_directly() {
    let (testbed, [a, b]) = routed([None; 2]);
    // With this move `b` loses its gateway, and takes every peer to be on the link again.
    b.host.card.set_address([192, 0, 2, 125].into()).unwrap();
    let tap = Tap::new(&testbed);
    Link::with_defaults([&a, &b]).exercise(64);
    assert_eq!(hop_limits(&tap.take()), [64].into());
}

#[test]
fn an_error_says_whether_the_gateway_or_the_peer_is_silent() {
    let (_testbed, [a, b]) = routed([None; 2]);
    let [near, far] = [9, 200].map(|host| Ipv4Addr::new(192, 0, 2, host));
    assert!(matches!(failure([&a, &b], near), Error::NoNeighbour(ip) if ip == near));
    let error = failure([&a, &b], far).to_string();
    assert!(error.contains("the gateway 192.0.2.126 answers ARP, but the peer none of"), "{error}");

    a.host.card.set_gateway(near, PREFIX).unwrap();
    for error in [failure([&a, &b], far), a.host.card.resolve(far).unwrap_err()] {
        assert!(
            matches!(error, Error::NoGateway { gateway, peer, .. } if (gateway, peer) == (near, far))
        );
    }
    assert!(matches!(a.host.card.set_gateway(far, PREFIX), Err(Error::Invalid(_))));
}

#[test]
fn a_silent_peer_casts_doubt_on_the_mac_address_of_its_gateway() {
    let (testbed, [a, b]) = routed([None; 2]);
    a.host.card.resolve(b.ip()).unwrap();
    let tap = Tap::new(&testbed);
    failure([&a, &b], [192, 0, 2, 200].into());
    let asks_for_gateway = |seen: &Seen| match seen.frame().body {
        Body::Arp(arp) => [arp.sender_ip, arp.target_ip] == [a.ip(), GATEWAYS[0]].map(u32::from),
        _ => false,
    };
    assert!(tap.take().iter().any(asks_for_gateway));
}
