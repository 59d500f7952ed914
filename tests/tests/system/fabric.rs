//! What a fabric needs of a card: VLAN tags, a gateway, types of service, and a choice of congestion
//! control. Each test judges the frames on the wire.

mod congestion;
mod routes;
mod service;
mod vlans;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use ferronic::{
    Card, ConnectOptions, Connection, ConnectionManager, QueuePair, ReceiveRequest, Result,
    SendRequest,
};
use ferronic_bindings::wire::ethernet::{Mac, TYPE_VLAN};
use ferronic_bindings::wire::frame::{Body, Frame, Ip, Packet};
use ferronic_sim::{Port, Testbed, Verdict, firmware};

use crate::pair::{GUARD, Host, assert_holds, random_bytes};

const PORT: u16 = 7000;
const STATION: Mac = [2, 0, 0, 0, 0xAB, 0x77];
/// Where a tag goes: after the two MAC addresses.
const TAG_AT: usize = 12;

/// An open card that has no address yet.
fn blank(testbed: &Testbed, card: usize) -> Card {
    Card::open(testbed.device(card), Some(firmware())).unwrap()
}

/// A frame from the wire, with its tag taken out.
struct Seen {
    /// The tag's priority, drop eligibility and ID.
    tag: Option<u16>,
    untagged: Vec<u8>,
}

impl Seen {
    fn new(bytes: &[u8]) -> Self {
        let word = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        let tag = (u32::from(word(TAG_AT)) == TYPE_VLAN).then(|| word(TAG_AT + 2));
        let rest = TAG_AT + if tag.is_some() { 4 } else { 0 };
        Self { tag, untagged: [&bytes[..TAG_AT], &bytes[rest..]].concat() }
    }

    fn frame(&self) -> Frame<'_> {
        Frame::parse(&self.untagged).expect("cards send well-formed frames")
    }

    fn roce(&self) -> Option<(Ip, Packet<'_>)> {
        if let Body::Roce(ip, packet) = self.frame().body { Some((ip, packet)) } else { None }
    }
}

/// Sees every frame that crosses the switch.
struct Tap(Receiver<Seen>);

impl Tap {
    fn new(testbed: &Testbed) -> Self {
        let (sender, seen) = mpsc::channel();
        testbed.simulation().set_filter(move |transit| {
            // Frames still flow after the test has stopped looking.
            let _ = sender.send(Seen::new(transit.frame));
            Verdict::Pass
        });
        Self(seen)
    }

    /// What has crossed since the last call.
    fn take(&self) -> Vec<Seen> {
        self.0.try_iter().collect()
    }
}

/// A port of the switch, through which a test plays another host.
struct Station<'a>(&'a Testbed, Port);

impl<'a> Station<'a> {
    fn new(testbed: &'a Testbed) -> Self {
        let port = testbed.simulation().add_port();
        Self(testbed, port)
    }

    /// Sends a frame, and returns all that it has received a little later.
    fn ask(&self, destination: Mac, tag: Option<u16>, body: Body) -> Vec<Seen> {
        let mut bytes = Frame { destination, source: STATION, body }.to_bytes();
        let words = tag.into_iter().flat_map(|tag| [TYPE_VLAN as u16, tag]);
        bytes.splice(TAG_AT..TAG_AT, words.flat_map(u16::to_be_bytes));
        let mut simulation = self.0.simulation();
        simulation.send(self.1, &bytes);
        simulation.run_for(Duration::from_micros(50));
        std::iter::from_fn(|| simulation.receive(self.1)).map(|bytes| Seen::new(&bytes)).collect()
    }
}

/// A host with a connection manager.
struct Node {
    host: Host,
    cm: ConnectionManager,
}

/// Both ends of a connection, the client's first.
struct Link<'a> {
    nodes: [&'a Node; 2],
    qps: [QueuePair; 2],
    connections: [Connection; 2],
}

impl Node {
    fn new(card: Card) -> Self {
        Self { cm: ConnectionManager::with_receive_slots(&card, 8).unwrap(), host: Host::new(card) }
    }

    fn ip(&self) -> Ipv4Addr {
        self.host.card.address().unwrap()
    }
}

/// Two cards on one link.
fn nodes(testbed: &Testbed) -> [Node; 2] {
    [0, 1].map(|card| Node::new(testbed.open(card).unwrap()))
}

/// Polls both connection managers until `done` gives a value.
fn run_until<T>(nodes: [&Node; 2], mut done: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let card = &nodes[0].host.card;
    let limit = card.now() + Duration::from_secs(100);
    loop {
        let deadline = nodes[0].cm.poll(card.now())?.min(nodes[1].cm.poll(card.now())?);
        if let Some(value) = done()? {
            return Ok(value);
        }
        assert!(card.now() < limit, "the connection managers are stuck");
        card.wait(deadline.min(limit))?;
    }
}

impl<'a> Link<'a> {
    fn new(nodes: [&'a Node; 2], options: [ConnectOptions; 2]) -> Result<Self> {
        let [client, server] = nodes;
        let (qps, listener) = (nodes.map(|node| node.host.qp()), server.cm.listen(PORT)?);
        let address = SocketAddrV4::new(server.ip(), PORT);
        let call = client.cm.connect(&qps[0], address, &options[0], &[])?;
        let request = run_until(nodes, || call.established().map(|_| listener.next_request()))?;
        let answer = request.accept(&qps[1], &options[1], &[])?;
        run_until(nodes, || Ok((call.established()? && answer.established()?).then_some(())))?;
        Ok(Self { nodes, qps, connections: [call, answer] })
    }

    fn with_defaults(nodes: [&'a Node; 2]) -> Self {
        Self::new(nodes, [ConnectOptions::default(); 2]).unwrap()
    }

    /// Has the client SEND, WRITE and READ so many bytes, and checks where they land.
    fn exercise(&self, length: usize) {
        let [client, server] = self.nodes.map(|node| &node.host);
        let bytes = random_bytes(length as u64, length);
        let landed = [&bytes[..], &[GUARD; 8]].concat();
        let source = client.region_of(&landed);
        let [received, written, read] =
            [server, server, client].map(|host| host.region(length + 8));
        self.qps[1].post_receive(ReceiveRequest::new(0, &received)).unwrap();
        for request in [
            SendRequest::send(source.slice(..length)),
            SendRequest::write(source.slice(..length), written.remote(0)),
            SendRequest::read(read.slice(..length), written.remote(0)),
        ] {
            client.perform(&self.qps[0], request);
        }
        assert_eq!(server.success().length, length);
        [received, written, read].iter().for_each(|region| assert_holds(region, &landed));
    }

    fn close(self) {
        self.connections[0].disconnect().unwrap();
        let is_closed = || self.connections.iter().all(Connection::is_closed);
        run_until(self.nodes, || Ok(is_closed().then_some(()))).unwrap();
    }
}
