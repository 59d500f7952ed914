//! A card that talks to itself, in one thread. The switch must see none of it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic::{
    Card, ConnectOptions, Connection, ConnectionManager, Error, Listener, Mtu, Psn, QpOptions,
    QueuePair, ReceiveRequest, Reject, Result, SendRequest,
};
use ferronic_sim::{Config, Testbed, firmware};

use crate::pair::{GUARD, Host, PATIENCE, assert_holds, random_bytes};

const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const LISTENER: SocketAddrV4 = SocketAddrV4::new(OWN, 7000);
const QKEY: u32 = 0x1111;
/// What precedes a received datagram.
const HEADER_AREA: usize = 40;

#[test]
fn a_card_of_one_hart_talks_to_itself() {
    on_one_card(1, None);
}

#[test]
fn a_card_of_eight_harts_talks_to_itself_despite_a_vlan_and_a_silent_gateway() {
    on_one_card(8, Some(7));
}

/// Runs every scenario with two hosts that share a card. They share it too, since it is slow to open.
fn on_one_card(harts: u32, vlan: Option<u16>) {
    let mut config = Config::default();
    (config.cards, config.harts) = (1, harts);
    let testbed = Testbed::with_config(&config).unwrap();
    let card = Card::open(testbed.device(0), Some(firmware())).unwrap();
    card.set_vlan(vlan).unwrap();
    card.set_address(OWN).unwrap();
    if vlan.is_some() {
        card.set_gateway([192, 0, 2, 254].into(), 24).unwrap();
        card.set_type_of_service(104);
    }
    let [a, b] = [card.clone(), card].map(Host::new);
    // It would get any ARP request. Only the counters show a frame that the switch has no other port for.
    let bystander = testbed.simulation().add_port();
    let on_the_wire = || ["tx_frames", "rx_frames"].map(|name| a.count(name));
    let before = on_the_wire();

    every_operation_works_between_qps_that_are_connected_by_hand(&a, &b);
    datagrams_reach_another_qp_and_their_own(&a, &b);
    the_cm_rejects_accepts_and_disconnects_its_own_requests(&a, &b);

    testbed.simulation().run_for(Duration::from_micros(20));
    assert_eq!(testbed.simulation().receive(bystander), None);
    assert_eq!(on_the_wire(), before);
    assert!(a.count("looped_frames") > 0);
    assert_eq!(a.count("retransmissions"), 0);
}

/// Has `a` SEND, WRITE and READ so many bytes, and checks where they land.
fn exercise([a, b]: [&Host; 2], [ours, theirs]: [&QueuePair; 2], length: usize) {
    let landed = [random_bytes(length as u64, length), vec![GUARD; 8]].concat();
    let source = a.region_of(&random_bytes(length as u64, length));
    let [received, written, read] = [b, b, a].map(|host| host.region(length + 8));
    theirs.post_receive(ReceiveRequest::new(0, &received)).unwrap();
    a.perform(ours, SendRequest::send(&source).immediate(9));
    a.perform(ours, SendRequest::write(&source, written.remote(0)));
    a.perform(ours, SendRequest::read(read.slice(..length), written.remote(0)));
    let receive = b.success();
    assert_eq!((receive.length, receive.immediate), (length, Some(9)));
    [received, written, read].iter().for_each(|region| assert_holds(region, &landed));
}

fn connect_by_hand(qp: &QueuePair, peer: &QueuePair) {
    let (route, options) = (qp.card().resolve(OWN).unwrap(), ConnectOptions::default());
    assert_eq!((route.ip, route.mac), (OWN, qp.card().info().mac));
    qp.ready_to_receive(&route, peer.qpn(), Psn::new(5), &options).unwrap();
    qp.ready_to_send(Psn::new(5), &options).unwrap();
}

/// Polls until `done` gives a value, which must take far less than a handshake's timeout.
fn run_until<T>(cm: &ConnectionManager, mut done: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    cm.card().wait_until("the CM", PATIENCE, || cm.poll(cm.card().now()).and_then(|_| done()))
}

fn rejection(cm: &ConnectionManager, call: &Connection) -> Reject {
    match run_until(cm, || Ok(call.established()?.then_some(()))).unwrap_err() {
        Error::Rejected { peer: LISTENER, reject, .. } => reject,
        other => panic!("{other}"),
    }
}

fn establish(cm: &ConnectionManager, listener: &Listener, qps: [&QueuePair; 2]) -> [Connection; 2] {
    let options = ConnectOptions::default();
    let call = cm.connect(qps[0], LISTENER, &options, b"hello").unwrap();
    let request = run_until(cm, || Ok(listener.next_request())).unwrap();
    assert!(request.peer() == call.local() && request.private_data().starts_with(b"hello"));
    let answer = request.accept(qps[1], &options, b"welcome").unwrap();
    run_until(cm, || Ok((call.established()? && answer.established()?).then_some(()))).unwrap();
    assert!(call.private_data().starts_with(b"welcome"));
    [call, answer]
}

fn every_operation_works_between_qps_that_are_connected_by_hand(a: &Host, b: &Host) {
    let (ours, theirs) = (a.qp(), b.qp());
    connect_by_hand(&ours, &theirs);
    connect_by_hand(&theirs, &ours);
    exercise([a, b], [&ours, &theirs], 1);
    exercise([b, a], [&theirs, &ours], 70_001);

    let (word, old) = (b.region_of(&40u64.to_ne_bytes()), a.region(16));
    a.perform(&ours, SendRequest::fetch_add(old.slice(..8), word.remote(0), 2));
    a.perform(&ours, SendRequest::compare_swap(old.slice(8..), word.remote(0), 42, 7));
    assert_holds(&old, &[40u64, 42].map(u64::to_ne_bytes).concat());
    assert_holds(&word, &7u64.to_ne_bytes());

    // This one is its own peer.
    let alone = a.qp();
    connect_by_hand(&alone, &alone);
    let (bytes, copy) = (random_bytes(3, 9000), a.region(9000));
    a.perform(&alone, SendRequest::write(&a.region_of(&bytes), copy.remote(0)));
    assert_holds(&copy, &bytes);
}

fn datagrams_reach_another_qp_and_their_own(a: &Host, b: &Host) {
    let [ours, theirs] = [a, b].map(|host| host.qp_with(&QpOptions::default().datagram(QKEY)));
    [&ours, &theirs].iter().for_each(|qp| qp.ready_for_datagrams(Mtu::default()).unwrap());
    let route = a.card.resolve(OWN).unwrap();
    for (host, qp, length) in [(b, &theirs, 4096), (a, &ours, 3)] {
        let (bytes, buffer) = (random_bytes(1, length), host.region(HEADER_AREA + length));
        qp.post_receive(ReceiveRequest::new(0, &buffer)).unwrap();
        let source = a.region_of(&bytes);
        ours.post_send(SendRequest::send(&source).to(&route, qp.qpn(), QKEY)).unwrap();
        let receive = [a.success(), host.success()].into_iter().find(|it| it.is_receive());
        assert_eq!(receive.unwrap().source, Some((OWN, ours.qpn())));
        assert_eq!(buffer.to_vec(HEADER_AREA..), bytes);
    }
}

fn the_cm_rejects_accepts_and_disconnects_its_own_requests(a: &Host, b: &Host) {
    let cm = ConnectionManager::with_receive_slots(&a.card, 8).unwrap();
    let call = || cm.connect(&a.qp(), LISTENER, &ConnectOptions::default(), &[]).unwrap();
    assert_eq!(rejection(&cm, &call()).reason(), Reject::INVALID_SERVICE_ID);

    let (listener, unwanted) = (cm.listen(LISTENER.port()).unwrap(), call());
    run_until(&cm, || Ok(listener.next_request())).unwrap().reject(b"no").unwrap();
    assert!(rejection(&cm, &unwanted).consumer_data().unwrap().starts_with(b"no"));

    // Either end may hang up, or both at once.
    for leavers in [0..1, 1..2, 0..2] {
        let (ours, theirs) = (a.qp(), b.qp());
        let ends = establish(&cm, &listener, [&ours, &theirs]);
        exercise([a, b], [&ours, &theirs], 5000);
        ends[leavers].iter().for_each(|end| end.disconnect().unwrap());
        run_until(&cm, || Ok(ends.iter().all(Connection::is_closed).then_some(()))).unwrap();
    }
}
