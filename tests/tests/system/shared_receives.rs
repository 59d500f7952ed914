//! Shared receive queues, through the driver.

use std::collections::BTreeMap;
use std::time::Duration;

use ferronic::{
    Access, ConnectOptions, Error, EventKind, EventSubject, Fault, Mtu, Payload, QpOptions,
    QueuePair, ReceiveRequest, SendRequest, SharedReceiveQueue, SrqOptions, WcStatus,
};
use ferronic_bindings::wire::roce::Opcode;

use crate::pair::{Pair, assert_holds, assert_refused, join, quick, random_bytes, route_to};

fn new_srq(pair: &Pair, depth: usize) -> SharedReceiveQueue {
    pair.b.pd.create_srq(&SrqOptions::default().depth(depth)).unwrap()
}

fn sharing_qp(pair: &Pair, srq: &SharedReceiveQueue, options: &QpOptions) -> QueuePair {
    pair.b.pd.create_qp_with_srq(&pair.b.cq, &pair.b.cq, srq, options).unwrap()
}

/// A queue pair of `a`, and its peer, which takes from `srq`.
fn connect(pair: &Pair, srq: &SharedReceiveQueue, options: &ConnectOptions) -> [QueuePair; 2] {
    let qps = [pair.a.qp(), sharing_qp(pair, srq, &QpOptions::default())];
    join(&qps[0], &qps[1], options);
    qps
}

fn empty_receive(id: u64) -> ReceiveRequest<'static> {
    ReceiveRequest::new(id, Payload::EMPTY)
}

#[test]
fn queue_pairs_on_all_harts_share_few_receives_and_each_gets_its_messages_in_order() {
    const DEPTH: usize = 12;
    const LONGEST: usize = 1500;
    const MESSAGES: usize = 8;
    let pair = Pair::new(8);
    let srq = new_srq(&pair, DEPTH);
    let buffers = pair.b.region(DEPTH * LONGEST);
    let post = |id: usize| {
        let buffer = buffers.slice(id * LONGEST..(id + 1) * LONGEST);
        srq.post_receive(ReceiveRequest::new(id as u64, buffer)).unwrap();
    };
    (0..DEPTH).for_each(post);
    let options = quick().mtu(Mtu::new(256).unwrap());
    let qps: Vec<_> = (0..10).map(|_| connect(&pair, &srq, &options)).collect();

    let mut random = fastrand::Rng::with_seed(1);
    let bytes = random_bytes(2, 4 * LONGEST);
    let (source, mut expected) = (pair.a.region_of(&bytes), BTreeMap::new());
    for [qa, qb] in &qps {
        let ranges = [(); MESSAGES].map(|()| {
            let start = random.usize(..bytes.len() - LONGEST);
            start..start + random.usize(..=LONGEST)
        });
        qa.post_sends(&ranges.clone().map(|range| SendRequest::send(source.slice(range)))).unwrap();
        expected.insert(qb.qpn(), ranges.into_iter());
    }
    let mut order = Vec::new();
    for _ in 0..qps.len() * MESSAGES {
        let received = pair.b.success();
        let (id, range) = (received.id as usize, expected.get_mut(&received.qpn).unwrap().next());
        assert!(
            buffers.to_vec(id * LONGEST..id * LONGEST + received.length) == bytes[range.unwrap()]
        );
        order.push(id);
        post(id);
    }
    assert!(!order[..DEPTH].is_sorted(), "short messages overtake long ones");
    (0..order.len()).for_each(|_| _ = pair.a.success());
    assert_eq!(srq.room(), 0);
}

#[test]
fn the_limit_event_comes_once_when_too_few_receives_are_left() {
    let pair = Pair::new(2);
    let srq = new_srq(&pair, 4);
    let [qa, _qb] = connect(&pair, &srq, &quick());
    srq.post_receives(&[0, 1, 2, 3].map(empty_receive)).unwrap();
    srq.set_limit(3).unwrap();
    for (id, is_reached, limit) in [(0, false, 3), (1, true, 0), (2, false, 0)] {
        pair.a.perform(&qa, SendRequest::send(Payload::EMPTY));
        assert_eq!(pair.b.success().id, id);
        assert_eq!(srq.limit().unwrap(), limit);
        let event = pair.b.card.next_event().unwrap().map(|event| (event.kind, event.subject()));
        let reached = (EventKind::SrqLimitReached, EventSubject::Srq(srq.number()));
        assert_eq!(event, is_reached.then_some(reached));
    }
}

#[test]
fn a_stalled_message_keeps_only_its_own_receive_which_is_given_back_however_its_queue_pair_ends() {
    let pair = Pair::new(2);
    let srq = new_srq(&pair, 2);
    let patient = ConnectOptions::default().mtu(Mtu::new(256).unwrap());
    let (long, buffer) = (pair.a.region(300), pair.b.region(300));
    let [lively, _peer] = connect(&pair, &srq, &patient);
    pair.lose(|_, packet| packet.opcode() == Some(Opcode::SendLast));
    for ending in ["fail", "reset", "drop"] {
        let [qa, qb] = connect(&pair, &srq, &patient);
        srq.post_receive(ReceiveRequest::new(99, &buffer)).unwrap();
        qa.post_send(SendRequest::send(&long)).unwrap();
        pair.idle(Duration::from_micros(20));
        for id in 0..9 {
            srq.post_receive(empty_receive(id)).unwrap();
            if id == 0 {
                // Only a later completion shows that the card has taken the stalled receive.
                assert!(matches!(srq.post_receive(empty_receive(0)), Err(Error::SrqFull { .. })));
            }
            pair.a.perform(&lively, SendRequest::send(Payload::EMPTY));
            assert_eq!((pair.b.success().id, srq.room()), (id, 2));
        }
        drop(qa);
        match ending {
            "fail" => {
                qb.fail().unwrap();
                let event = pair.b.next_event();
                assert_eq!(
                    (event.kind, event.subject()),
                    (EventKind::LastWqeReached, EventSubject::Qp(qb.qpn()))
                );
                assert_eq!(pair.b.failure(WcStatus::WrFlushErr, Fault::Flushed).id, 99);
            }
            "reset" => qb.reset().unwrap(),
            _ => drop(qb),
        }
        assert_eq!(srq.room(), 2, "after a {ending}");
        pair.b.assert_no_completion();
    }
}

#[test]
fn a_wide_queue_in_another_protection_domain_serves_rc_uc_and_ud() {
    let pair = Pair::new(2);
    let pd = pair.b.card.alloc_pd().unwrap();
    let srq = pd.create_srq(&SrqOptions::default().slices(5)).unwrap();
    assert_eq!(srq.slices(), 8);
    let bytes = random_bytes(3, 400);
    let source = pair.a.region_of(&bytes);
    let rc = QpOptions::default();
    for (options, header) in [(rc, 0), (rc.unreliable(), 0), (rc.datagram(7), 40)] {
        let (qa, qb) = (pair.a.qp_with(&options), sharing_qp(&pair, &srq, &options));
        let mut send = SendRequest::send(source.slice(header..));
        if header == 0 {
            join(&qa, &qb, &quick());
        } else {
            [&qa, &qb].iter().for_each(|qp| qp.ready_for_datagrams(Mtu::default()).unwrap());
            send = send.to(&route_to(&pair.b.card), qb.qpn(), 7);
        }
        let parts = [(); 8].map(|()| pd.alloc_region(50, Access::LOCAL_WRITE).unwrap());
        srq.post_receive(ReceiveRequest::new(0, parts.each_ref().map(|part| part.slice(..))))
            .unwrap();
        pair.a.perform(&qa, send);
        assert_eq!(pair.b.success().length, 400);
        assert_eq!(parts.map(|part| part.to_vec(..)).concat()[header..], bytes[header..]);
    }
}

#[test]
fn it_lasts_as_long_as_its_queue_pairs_and_keeps_its_buffers() {
    let pair = Pair::new(1);
    let before = pair.b.card.resources();
    let srq = new_srq(&pair, 2);
    let [qa, qb] = connect(&pair, &srq, &quick());
    let buffer = pair.b.region(2);
    srq.post_receive(ReceiveRequest::new(0, &buffer)).unwrap();
    srq.post_receive(ReceiveRequest::new(1, &pair.b.region(2))).unwrap();
    drop(srq);
    pair.a.perform(&qa, SendRequest::send(Payload::inline(b"hi")));
    pair.b.success();
    assert_holds(&buffer, b"hi");
    drop(buffer);
    let held = pair.b.card.resources();
    assert_eq!((held.srqs, held.keys), (1, before.keys + 1));
    drop(qb);
    assert_eq!(pair.b.card.resources(), before);
}

#[test]
fn misuse_is_refused_with_its_reason() {
    let pair = Pair::new(1);
    let (srq, region) = (new_srq(&pair, 2), pair.b.region(1));
    let qp = sharing_qp(&pair, &srq, &QpOptions::default());
    assert_refused(qp.post_receive(empty_receive(0)), "has a shared receive queue");
    let wide = ReceiveRequest::new(0, [region.slice(..); 5]);
    assert_refused(srq.post_receives(&[empty_receive(0), wide]), "the limit is 4");
    assert_refused(srq.post_receives(&[0, 1, 2].map(empty_receive)), "holds only 2");
    assert_eq!(srq.room(), 2);
    assert_refused(srq.set_limit(3), "above the queue's 2");
    let (pd, cq, options) = (&pair.a.pd, &pair.a.cq, SrqOptions::default());
    assert_refused(pd.create_qp_with_srq(cq, cq, &srq, &QpOptions::default()), "belongs to");
    assert_refused(pd.create_srq(&options.depth(0)), "at least one");
    assert_refused(pd.create_srq(&options.depth(65_537)), "the limit is 65536");
    assert_refused(pd.create_srq(&options.slices(9)), "the limit is 8");
    let _all: Vec<_> = (0..256).map(|_| pd.create_srq(&options.depth(1)).unwrap()).collect();
    assert_refused(pd.create_srq(&options), "the limit is 256");
}
