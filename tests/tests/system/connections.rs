//! The connection manager, between two cards.

mod lifecycle;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic::{
    ConnectOptions, ConnectRequest, Connection, ConnectionManager, ConnectionState, Error, Fault,
    Listener, Mtu, Payload, QueuePair, ReceiveRequest, Reject, SendRequest, WcStatus,
};
use ferronic_bindings::wire::cm::Attribute;
use ferronic_bindings::wire::frame::Packet;
use ferronic_bindings::wire::mad::Mad;
use ferronic_sim::Faults;
use zerocopy::FromBytes;

use crate::pair::{Pair, assert_holds, quick, random_bytes};

const PORT: u16 = 7000;

/// Card `a` connects, and card `b` listens.
struct Network {
    listener: Listener,
    a: ConnectionManager,
    b: ConnectionManager,
    pair: Pair,
}

struct End {
    connection: Connection,
    qp: QueuePair,
}

impl Network {
    fn new(harts: u32) -> Self {
        Self::with_slots(harts, 16)
    }

    fn with_slots(harts: u32, slots: usize) -> Self {
        let pair = Pair::new(harts);
        let [a, b] = [&pair.a, &pair.b]
            .map(|host| ConnectionManager::with_receive_slots(&host.card, slots).unwrap());
        Self { listener: b.listen(PORT).unwrap(), a, b, pair }
    }

    /// Polls both hosts until `ready` gives a value, for at most `limit`.
    fn poll<T>(&self, limit: Duration, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        let card = &self.pair.a.card;
        let deadline = card.now() + limit;
        while card.now() < deadline {
            let next = self.a.poll(card.now()).unwrap().min(self.b.poll(card.now()).unwrap());
            if let Some(value) = ready() {
                return Some(value);
            }
            card.wait(next.min(deadline)).unwrap();
        }
        None
    }

    #[track_caller]
    fn until<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.poll(Duration::from_secs(10), ready).expect("it happens in time")
    }

    fn run_for(&self, time: Duration) {
        self.poll(time, || None::<()>);
    }

    fn connect_to(&self, peer: SocketAddrV4, options: &ConnectOptions, data: &[u8]) -> End {
        let qp = self.pair.a.qp();
        End { connection: self.a.connect(&qp, peer, options, data).unwrap(), qp }
    }

    fn connect(&self, options: &ConnectOptions, data: &[u8]) -> End {
        self.connect_to(self.server(PORT), options, data)
    }

    fn server(&self, port: u16) -> SocketAddrV4 {
        SocketAddrV4::new(self.pair.b.card.address().unwrap(), port)
    }

    fn request(&self) -> ConnectRequest {
        self.until(|| self.listener.next_request())
    }

    fn accept(&self, request: ConnectRequest, data: &[u8]) -> End {
        let qp = self.pair.b.qp();
        End { connection: request.accept(&qp, &quick(), data).unwrap(), qp }
    }

    #[track_caller]
    fn outcome(&self, end: &End) -> Result<(), Error> {
        self.until(|| end.connection.established().map(|yes| yes.then_some(())).transpose())
    }

    #[track_caller]
    fn rejection(&self, end: &End) -> Reject {
        match self.outcome(end) {
            Err(Error::Rejected { reject, .. }) => reject,
            other => panic!("{other:?}"),
        }
    }

    fn establish(&self) -> (End, End) {
        let client = self.connect(&hasty(), &[]);
        let server = self.accept(self.request(), &[]);
        self.outcome(&client).and(self.outcome(&server)).unwrap();
        (client, server)
    }

    #[track_caller]
    fn await_closed(&self, ends: &[&End]) {
        let closed = |end: &&End| matches!(end.connection.state(), ConnectionState::Closed);
        self.until(|| ends.iter().all(closed).then_some(()));
    }

    #[track_caller]
    fn assert_no_slot_is_held(&self) {
        self.run_for(Duration::from_micros(200));
        for host in [&self.pair.a, &self.pair.b] {
            let slots = host.card.mad_slots().unwrap();
            assert_eq!((slots.reserved, slots.backlog), (0, 0));
        }
    }
}

/// Options whose handshake repeats a message twice, after a millisecond each.
fn hasty() -> ConnectOptions {
    quick().handshake_timeout(Duration::from_millis(1)).handshake_retries(2)
}

fn message(packet: &Packet) -> Option<Attribute> {
    Attribute::of(&Mad::ref_from_bytes(packet.payload).ok()?.header)
}

#[test]
fn a_connection_carries_data_and_closes_in_five_messages() {
    for harts in [1, 2] {
        let network = Network::new(harts);
        let Pair { a, b, .. } = &network.pair;
        let messages = network.pair.watch(|_, packet| message(packet));
        let (asked, answered) = (random_bytes(1, 56), random_bytes(2, 196));
        let client = network.connect(&quick().mtu(Mtu::new(1024).unwrap()), &asked);
        let request = network.request();
        assert_eq!(
            (request.peer(), request.local()),
            (client.connection.local(), network.server(PORT))
        );
        assert_eq!((request.private_data(), request.mtu().bytes()), (asked, 1024));
        let server = network.accept(request, &answered);
        network.outcome(&client).and(network.outcome(&server)).unwrap();
        assert_eq!(client.connection.private_data(), answered);

        let bytes = random_bytes(3, 3000);
        let (source, pushed, pulled) = (a.region_of(&bytes), b.region(3000), b.region(3000));
        a.perform(&client.qp, SendRequest::write(&source, pushed.remote(0)));
        b.perform(&server.qp, SendRequest::read(&pulled, source.remote(0)));
        assert_holds(&pushed, &bytes);
        assert_holds(&pulled, &bytes);

        server.qp.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
        client.connection.disconnect().unwrap();
        network.await_closed(&[&client, &server]);
        b.failure(WcStatus::WrFlushErr, Fault::Flushed);
        use Attribute::*;
        assert_eq!(messages(), [Req, Rep, Rtu, Dreq, Drep]);
        network.assert_no_slot_is_held();
    }
}

#[test]
fn every_kind_of_refusal_is_explained() {
    let network = Network::new(1);
    let closed_port = network.connect_to(network.server(PORT + 1), &quick(), &[]);
    assert_eq!(
        network.outcome(&closed_port).unwrap_err().to_string(),
        "192.0.2.2:7001 rejected the connection with reason 8 (invalid service ID): \
         nothing listens on that port"
    );

    let refused = network.connect(&quick(), &[]);
    network.request().reject(b"no").unwrap();
    let data = [&b"no"[..], &[0; 146]].concat();
    assert_eq!(network.rejection(&refused).consumer_data(), Some(&data[..]));

    let ignored = network.connect(&quick(), &[]);
    drop(network.request());
    assert_eq!(network.rejection(&ignored).consumer_data(), Some(&[0; 148][..]));

    let too_large = network.connect(&quick(), &[]);
    let small = quick().mtu(Mtu::new(1024).unwrap());
    let error = network.request().accept(&network.pair.b.qp(), &small, &[]).unwrap_err();
    assert!(error.to_string().contains("asks for MTU 4096, and ours is 1024"), "{error}");
    assert_eq!(network.rejection(&too_large).reason(), Reject::INVALID_MTU);

    let listener = network.b.listen(PORT + 2).unwrap();
    let never_taken = network.connect_to(network.server(PORT + 2), &quick(), &[]);
    network.run_for(Duration::from_millis(1));
    drop(listener);
    assert_eq!(network.rejection(&never_taken).reason(), Reject::INVALID_SERVICE_ID);
    network.assert_no_slot_is_held();
}

#[test]
fn silence_is_told_apart_from_an_absent_host() {
    let network = Network::new(1);
    let nobody = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 77), PORT);
    let absent = network.connect_to(nobody, &hasty(), &[]);
    let error = absent.connection.wait_established(Duration::from_secs(10)).unwrap_err();
    assert!(error.to_string().starts_with("192.0.2.77 does not answer ARP"), "{error}");

    network.pair.lose(|_, _| true);
    let error = network.outcome(&network.connect(&hasty(), &[])).unwrap_err();
    assert!(error.to_string().contains("answers ARP, but none of 3 messages"), "{error}");
    network.assert_no_slot_is_held();
}

#[test]
fn the_loss_of_any_message_is_repaired() {
    let network = Network::new(1);
    for lost in [Attribute::Req, Attribute::Rep, Attribute::Rtu, Attribute::Dreq, Attribute::Drep] {
        let mut armed = true;
        network
            .pair
            .lose(move |_, packet| message(packet) == Some(lost) && std::mem::take(&mut armed));
        let (client, server) = network.establish();
        server.connection.disconnect().unwrap();
        network.await_closed(&[&client, &server]);
        assert!(network.listener.next_request().is_none(), "{lost:?} made a second request");
    }
    assert!(network.pair.a.count("mad_retries") + network.pair.b.count("mad_retries") >= 5);
    network.assert_no_slot_is_held();
}

#[test]
fn duplicates_of_every_message_make_one_connection() {
    let network = Network::new(2);
    let mut faults = Faults::default();
    faults.duplicate = 1.0;
    network.pair.testbed.simulation().set_faults(faults).unwrap();
    let (client, server) = network.establish();
    drop(client);
    network.await_closed(&[&server]);
    assert!(network.listener.next_request().is_none());
    network.assert_no_slot_is_held();
}

#[test]
fn data_stands_in_for_an_rtu_that_never_comes() {
    let network = Network::new(1);
    network.pair.lose(|_, packet| message(packet) == Some(Attribute::Rtu));
    let client = network.connect(&hasty(), &[]);
    let server = network.accept(network.request(), &[]);
    server.qp.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
    network.outcome(&client).unwrap();
    network.pair.a.perform(&client.qp, SendRequest::send(Payload::EMPTY));
    network.pair.b.success();
    assert!(!server.connection.established().unwrap());
    server.connection.confirm().unwrap();
    network.run_for(Duration::from_millis(10));
    assert!(matches!(server.connection.state(), ConnectionState::Established));
    network.assert_no_slot_is_held();
}

#[test]
fn disconnects_that_cross_close_both_ends_without_a_retry() {
    let network = Network::new(1);
    let (client, server) = network.establish();
    client.connection.disconnect().unwrap();
    server.connection.disconnect().unwrap();
    network.await_closed(&[&client, &server]);
    network.assert_no_slot_is_held();
    assert_eq!(network.pair.a.count("mad_retries") + network.pair.b.count("mad_retries"), 0);
}

#[test]
fn a_slow_listener_asks_for_more_time() {
    let network = Network::new(1);
    let client = network.connect(&hasty(), &[]);
    let request = network.request();
    network.run_for(Duration::from_millis(50));
    let _server = network.accept(request, &[]);
    network.outcome(&client).unwrap();
}

#[test]
fn a_withdrawn_request_cannot_be_accepted() {
    let network = Network::new(1);
    let client = network.connect(&hasty(), &[]);
    let request = network.request();
    drop(client);
    network.run_for(Duration::from_micros(200));
    let error = request.accept(&network.pair.b.qp(), &quick(), &[]).unwrap_err();
    assert!(error.to_string().contains("reason 4 (timeout)"), "{error}");
    network.assert_no_slot_is_held();
}

#[test]
fn a_reused_queue_pair_is_stale_and_ends_its_old_connection() {
    let network = Network::new(1);
    let (client, server) = network.establish();
    client.qp.reset().and_then(|()| client.qp.init()).unwrap();
    let connection = network.a.connect(&client.qp, network.server(PORT), &hasty(), &[]).unwrap();
    let again = End { connection, qp: client.qp.clone() };
    assert_eq!(network.rejection(&again).reason(), Reject::STALE_CONNECTION);
    network.await_closed(&[&client, &server]);
}

#[test]
fn a_manager_that_is_dropped_still_disconnects() {
    let network = Network::new(1);
    let (client, server) = network.establish();
    let Network { a, pair: _pair, .. } = network;
    drop((client, a));
    server.connection.wait_closed(Duration::from_millis(1)).unwrap();
}

#[test]
fn more_connects_than_slots_in_both_directions_need_no_retry() {
    const EACH_WAY: usize = 8;
    let network = Network::with_slots(2, 8);
    let Pair { a, b, .. } = &network.pair;
    let sides =
        [(a, &network.a, &network.a.listen(PORT).unwrap()), (b, &network.b, &network.listener)];
    let mut connections = Vec::new();
    for ((host, cm, _), peer) in sides.iter().zip([b, a]) {
        let peer = SocketAddrV4::new(peer.card.address().unwrap(), PORT);
        connections
            .extend((0..EACH_WAY).map(|_| cm.connect(&host.qp(), peer, &quick(), &[]).unwrap()));
    }
    network.until(|| {
        for (host, _, listener) in sides {
            while let Some(request) = listener.next_request() {
                connections.push(request.accept(&host.qp(), &quick(), &[]).unwrap());
            }
        }
        let established = connections.iter().filter(|end| end.established().unwrap());
        (established.count() == 4 * EACH_WAY).then_some(())
    });
    for host in [a, b] {
        assert_eq!((host.count("mad_retries"), host.count("mad_no_slot")), (0, 0));
    }
}
