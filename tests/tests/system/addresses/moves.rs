//! A server's address moves from card 1 to card 2, while card 0 knows the old MAC address.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic::{
    Card, ConnectOptions, Connection, ConnectionManager, ConnectionState, Fault, Listener,
    MAD_BYTES, MadAgent, MadEvent, SendRequest, WcStatus,
};
use ferronic_bindings::wire::frame::{Body, Frame};
use ferronic_sim::{Testbed, Verdict};

use super::{HIGH_MAC, IP, LOW_MAC, Station, announcement, blank, testbed};
use crate::pair::{Host, PATIENCE, join, quick};

const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7000);
/// Far less than the 4.3 s after which a message is repeated.
const AT_ONCE: Duration = Duration::from_millis(5);
/// When an unanswered message makes the driver ask ARP again.
const SILENCE: Duration = Duration::from_secs(1);

/// A host that connects, and accepts every request.
struct Node {
    connections: Vec<Connection>,
    listener: Listener,
    manager: ConnectionManager,
    host: Host,
}

impl Node {
    fn new(card: Card, ip: Ipv4Addr) -> Self {
        card.set_address(ip).unwrap();
        let manager = ConnectionManager::with_receive_slots(&card, 16).unwrap();
        let listener = manager.listen(SERVER.port()).unwrap();
        Self { connections: Vec::new(), listener, manager, host: Host::new(card) }
    }

    fn server(testbed: &Testbed, card: usize) -> Self {
        Self::new(blank(testbed, card), *SERVER.ip())
    }

    fn connect(&self, options: &ConnectOptions) -> Connection {
        self.manager.connect(&self.host.qp(), SERVER, options, &[]).unwrap()
    }

    fn poll(&mut self) -> Duration {
        let next = self.manager.poll(self.host.card.now()).unwrap();
        let Some(request) = self.listener.next_request() else { return next };
        self.connections.push(request.accept(&self.host.qp(), &quick(), &[]).unwrap());
        Duration::ZERO
    }
}

/// Polls both nodes until `done`, and returns how long that took.
fn run(nodes: [&mut Node; 2], mut done: impl FnMut() -> bool) -> Duration {
    let [a, b] = nodes;
    let card = a.host.card.clone();
    let started = card.now();
    loop {
        let next = a.poll().min(b.poll());
        if done() {
            return card.now() - started;
        }
        assert!(card.now() < started + 3 * SILENCE, "it does not happen");
        card.wait(next.min(started + 3 * SILENCE)).unwrap();
    }
}

fn establish(client: &mut Node, server: &mut Node, connection: &Connection) -> Duration {
    run([client, server], || connection.established().unwrap())
}

/// Loses each card's announcements.
fn lose_announcements(testbed: &Testbed) {
    testbed.simulation().set_filter(|transit| match Frame::parse(transit.frame).unwrap().body {
        Body::Arp(arp) if arp.sender_ip == arp.target_ip => Verdict::Drop,
        _ => Verdict::Pass,
    });
}

/// Takes a node's card off the network without a word to its peers.
fn kill(testbed: &Testbed, card: usize, node: Node) {
    let port = testbed.simulation().card_port(card);
    let cut = move |from| if from == port { Verdict::Drop } else { Verdict::Pass };
    testbed.simulation().set_filter(move |transit| cut(transit.from));
    drop(node);
}

/// A client whose card and CM both know the server's MAC address, and a server that has died.
fn after_the_servers_death() -> (Node, Connection, Testbed) {
    let testbed = testbed(3);
    let (mut client, mut server) = (Node::new(blank(&testbed, 0), IP), Node::server(&testbed, 1));
    let connection = client.connect(&quick());
    establish(&mut client, &mut server, &connection);
    kill(&testbed, 1, server);
    (client, connection, testbed)
}

#[test]
fn an_announcement_redirects_new_connects_and_those_under_way() {
    let (mut client, _old, testbed) = after_the_servers_death();
    let under_way = client.connect(&quick());
    let mut server = Node::server(&testbed, 2);
    assert!(establish(&mut client, &mut server, &under_way) < AT_ONCE);
    let new = client.connect(&quick());
    assert!(establish(&mut client, &mut server, &new) < AT_ONCE);
    assert_eq!(server.connections.len(), 2);
}

#[test]
fn the_first_request_after_an_announcement_goes_to_the_new_card() {
    let (client, _old, testbed) = after_the_servers_death();
    let (qp, server) = (client.host.qp(), Node::server(&testbed, 2));
    let _connection = client.manager.connect(&qp, SERVER, &quick(), &[]).unwrap();
    // The client does not poll, so nothing can redirect the request later.
    server.listener.wait_request(AT_ONCE).unwrap();
}

#[test]
fn a_connect_finds_the_new_card_although_its_announcement_is_lost() {
    let hasty = quick().handshake_timeout(Duration::from_millis(4));
    for (options, limit) in [(quick(), SILENCE + AT_ONCE), (hasty, 2 * AT_ONCE)] {
        let (mut client, _old, testbed) = after_the_servers_death();
        lose_announcements(&testbed);
        let mut server = Node::server(&testbed, 2);
        let connections = [(); 3].map(|()| client.connect(&options));
        let all = || connections.iter().all(|connection| connection.established().unwrap());
        assert!(run([&mut client, &mut server], all) < limit);
        let old_mac = testbed.simulation().mac(1);
        assert_ne!(client.host.card.resolve(*SERVER.ip()).unwrap().mac, old_mac);
    }
}

#[test]
fn a_disconnect_finds_the_new_card_too() {
    let (mut client, old, testbed) = after_the_servers_death();
    lose_announcements(&testbed);
    let mut server = Node::server(&testbed, 2);
    old.disconnect().unwrap();
    assert!(run([&mut client, &mut server], || old.is_closed()) < SILENCE + AT_ONCE);
}

#[test]
fn an_acceptance_that_went_to_an_old_mac_address_makes_way_for_the_next_request() {
    let testbed = testbed(2);
    let (mut client, mut server) = (Node::new(blank(&testbed, 0), IP), Node::server(&testbed, 1));
    client.host.card.resolve(*SERVER.ip()).unwrap();
    // Only the server hears this, and takes it for the client's MAC address.
    let (station, mac) = (Station::new(&testbed), server.host.card.info().mac);
    station.send(mac, HIGH_MAC, Body::Arp(announcement(HIGH_MAC, IP)));
    station.heard();

    let options = quick().handshake_timeout(Duration::from_secs(2));
    let qp = client.host.qp();
    let connection = client.manager.connect(&qp, SERVER, &options, &[]).unwrap();
    establish(&mut client, &mut server, &connection);
    assert!(matches!(server.connections[0].state(), ConnectionState::Failed(_)));
    // The acknowledgement shows that the server's QP has the right MAC address.
    let (source, target) = (client.host.region(8), server.host.region(8));
    client.host.perform(&qp, SendRequest::write(&source, target.remote(0)));
}

#[test]
fn stations_that_fight_over_an_address_cannot_keep_a_connect_going() {
    let (mut client, _old, testbed) = after_the_servers_death();
    let (station, card) = (Station::new(&testbed), client.host.card.clone());
    let timeout = Duration::from_millis(4);
    let connection = client.connect(&quick().handshake_timeout(timeout).handshake_retries(3));
    let started = card.now();
    for mac in [LOW_MAC, HIGH_MAC].into_iter().cycle().take(20) {
        station.broadcast(announcement(mac, *SERVER.ip()));
        testbed.simulation().run_for(timeout / 4);
        client.poll();
    }
    assert!(connection.is_closed(), "after {:?}", card.now() - started);
}

#[test]
fn a_peer_that_acknowledges_nothing_is_asked_for_again() {
    let testbed = testbed(3);
    let client = Host::new(blank(&testbed, 0));
    client.card.set_address(IP).unwrap();
    let server = Host::new(testbed.open(1).unwrap());
    let (qp, old_mac) = (client.qp(), client.card.resolve(*SERVER.ip()).unwrap().mac);
    join(&qp, &server.qp(), &quick().retry_count(1));
    let remote = server.region(8).remote(0);
    drop(server);
    lose_announcements(&testbed);
    let moved = blank(&testbed, 2);
    moved.set_address(*SERVER.ip()).unwrap();
    assert_eq!(client.card.resolve(*SERVER.ip()).unwrap().mac, old_mac);

    qp.post_send(SendRequest::write(&client.region(8), remote)).unwrap();
    client.failure(WcStatus::RetryExcErr, Fault::AckTimeout);
    assert_eq!(client.card.resolve(*SERVER.ip()).unwrap().mac, moved.info().mac);
}

#[test]
fn a_peer_that_answers_no_mad_is_asked_for_again() {
    let testbed = testbed(3);
    let (client, server) = (testbed.open(0).unwrap(), testbed.open(1).unwrap());
    let route = client.resolve(*SERVER.ip()).unwrap();
    drop(server);
    lose_announcements(&testbed);
    let moved = blank(&testbed, 2);
    moved.set_address(*SERVER.ip()).unwrap();

    let mut agent = MadAgent::new(&client, 16).unwrap();
    agent.request(&route, &[1; MAD_BYTES], Duration::from_micros(100), 0).unwrap();
    let event = client.wait_until("its end", PATIENCE, || agent.poll()).unwrap();
    assert!(matches!(event, MadEvent::Finished { result: Err(_), .. }), "{event:?}");
    assert_eq!(client.resolve(*SERVER.ip()).unwrap().mac, moved.info().mac);
}
