//! Backlogs, time-wait and giving up, and that nothing is left afterwards.

use std::time::Duration;

use ferronic::{ConnectionState, Error, Payload, ReceiveRequest, Reject, SendRequest};
use ferronic_bindings::wire::cm::Attribute;
use ferronic_bindings::wire::frame::Frame;
use ferronic_sim::Verdict;

use super::{Network, PORT, hasty, message};
use crate::pair::{Pair, assert_holds, quick, random_bytes};

/// Longer than time-wait.
const LATER: Duration = Duration::from_millis(600);

#[test]
fn a_full_listen_backlog_rejects_until_a_request_is_taken() {
    let network = Network::new(1);
    let listener = network.b.listen_with_backlog(PORT + 1, 2).unwrap();
    let connect = || network.connect_to(network.server(PORT + 1), &quick(), &[]);
    let clients = [(); 3].map(|()| connect());
    assert_eq!(network.rejection(&clients[2]).reason(), Reject::NO_RESOURCES);

    let first = network.accept(listener.next_request().unwrap(), &[]);
    let fourth = connect();
    network.outcome(&clients[0]).and(network.outcome(&first)).unwrap();
    network.run_for(Duration::from_micros(200));
    let waiting: Vec<_> = std::iter::from_fn(|| listener.next_request()).collect();
    let peers: Vec<_> = waiting.iter().map(|request| request.peer()).collect();
    assert_eq!(peers, [clients[1].connection.local(), fourth.connection.local()]);
}

#[test]
fn a_request_that_comes_again_in_time_wait_is_no_new_one() {
    let network = Network::new(1);
    let (sender, requests) = std::sync::mpsc::channel();
    network.pair.testbed.simulation().set_filter(move |transit| {
        if Frame::parse(transit.frame).unwrap().packet().and_then(message) == Some(Attribute::Req) {
            sender.send(transit.frame.to_vec()).unwrap();
        }
        Verdict::Pass
    });
    let (client, server) = network.establish();
    drop(client);
    network.await_closed(&[&server]);
    drop(server);

    let (request, port) = (requests.recv().unwrap(), network.pair.testbed.simulation().add_port());
    let replay = || {
        network.pair.testbed.simulation().send(port, &request);
        network.poll(Duration::from_millis(1), || network.listener.next_request())
    };
    assert!(replay().is_none());
    assert_eq!(network.b.counts().known_requests, 1);
    network.run_for(LATER);
    assert!(replay().is_some(), "time-wait must end");
}

#[test]
fn a_side_that_gives_up_tells_the_other() {
    let network = Network::new(1);
    network.pair.lose(|_, packet| message(packet) == Some(Attribute::Rtu));
    let client = network.connect(&hasty(), &[]);
    let server = network.accept(network.request(), &[]);
    let error = network.outcome(&server).unwrap_err().to_string();
    assert!(error.contains("confirmed none of 3 acceptances"), "{error}");
    network.run_for(Duration::from_micros(200));
    let ConnectionState::Failed(Error::Rejected { reject, .. }) = client.connection.state() else {
        panic!("{:?}", client.connection);
    };
    assert_eq!(reject.reason(), Reject::TIMEOUT);

    network.pair.lose(|_, packet| message(packet) == Some(Attribute::Mra));
    network.outcome(&network.connect(&hasty(), &[])).unwrap_err();
    network.run_for(Duration::from_micros(200));
    assert!(network.listener.next_request().is_none(), "the listener still has the request");
}

#[test]
fn behind_a_silent_peer_a_connect_says_why_it_failed_and_a_disconnect_still_leaves() {
    let network = Network::with_slots(1, 4);
    let (client, server) = network.establish();
    network.pair.lose(|_, packet| message(packet) == Some(Attribute::Req));
    let _holds_the_slot = network.connect(&quick(), &[]);
    let error = network.outcome(&network.connect(&hasty(), &[])).unwrap_err().to_string();
    assert!(error.contains("no receive slot for its answer came free in 3.1ms"), "{error}");

    client.connection.disconnect().unwrap();
    let closed = || server.connection.is_closed().then_some(());
    network.poll(Duration::from_millis(5), closed).expect("the DREQ leaves without a slot");
    assert_eq!(network.pair.a.count("mad_backlog_timeouts"), 2);
}

/// `make storms` runs 2,000 rounds, which take every QP slot through its reuse.
#[test]
fn rounds_of_connect_send_and_disconnect_leave_every_count_as_it_was() {
    let rounds = std::env::var("FERRONIC_ROUNDS").map_or(20, |rounds| rounds.parse().unwrap());
    let network = Network::new(1);
    let Pair { a, b, .. } = &network.pair;
    let counts = || {
        network.run_for(LATER);
        network.run_for(Duration::from_micros(1));
        [(a, &network.a), (b, &network.b)].map(|(host, manager)| {
            (host.card.resources(), host.card.mad_slots().unwrap(), manager.counts())
        })
    };
    let before = counts();
    for round in 0..rounds {
        let (client, server) = network.establish();
        let bytes = random_bytes(round, 100);
        let (source, inbox) = (a.region_of(&bytes), b.region(bytes.len()));
        server.qp.post_receive(ReceiveRequest::new(0, &inbox)).unwrap();
        a.perform(&client.qp, SendRequest::send(&source));
        b.success();
        assert_holds(&inbox, &bytes);
        if round == 0 {
            let during = counts();
            assert_eq!(during[0].0.qps, before[0].0.qps + 1);
            assert!(during[1].0.mapped_bytes > before[1].0.mapped_bytes);
            assert_eq!((during[1].2.connections, during[1].2.peer_qps), (1, 1));
        }
        // A receive is left for the flush. Either side ends it, or both at once.
        client.qp.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
        let enders = &[&client, &server][[0..1, 1..2, 0..2][round as usize % 3].clone()];
        enders.iter().for_each(|end| end.connection.disconnect().unwrap());
        network.await_closed(&[&client, &server]);
    }
    assert_eq!(counts(), before);
    assert_eq!(a.count("mad_retries") + b.count("mad_retries"), 0);

    // Firmware counts the users of each PD and CQ, and would refuse to free one that has any.
    let Network { pair: Pair { a, b, testbed: _testbed }, .. } = network;
    for host in [a, b] {
        let card = host.card.clone();
        drop(host);
        card.alloc_pd().expect("a refused destroy would have given the card up");
    }
}
