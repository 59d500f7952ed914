//! Objects may be dropped in any order, and misuse is refused before the card sees it.

use std::any::Any;
use std::time::Duration;

use ferronic::{
    Access, Card, Error, Fault, Payload, QpOptions, ReceiveRequest, RemoteBuffer, SendRequest,
    WcStatus,
};
use ferronic_bindings::host::bar;
use ferronic_sim::Testbed;

use crate::pair::{
    Host, Pair, assert_holds, assert_refused, join, on_each_card, quick, random_bytes,
};

fn empty_write() -> SendRequest<'static> {
    SendRequest::write(Payload::EMPTY, RemoteBuffer::default())
}

#[test]
fn posted_work_keeps_its_region_until_it_is_polled() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let bytes = random_bytes(1, 40_000);
    let (source, target) = (pair.a.region_of(&bytes), pair.b.region(bytes.len()));
    let (lent, copy) = (source.remote(0), pair.b.region(100));
    qa.post_send(SendRequest::write(&source, target.remote(0))).unwrap();
    drop(source);
    pair.idle(Duration::from_micros(100));
    assert_holds(&target, &bytes);

    pair.b.perform(&qb, SendRequest::read(&copy, lent));
    pair.a.success();
    qb.post_send(SendRequest::read(&copy, lent)).unwrap();
    pair.b.failure(WcStatus::RemAccessErr, Fault::PeerAccessDenied);
}

#[test]
fn a_fast_key_keeps_its_region() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let (memory, fast) = (pair.b.region_of(b"kept"), pair.b.pd.alloc_fast_region().unwrap());
    let lent = RemoteBuffer { key: fast.key(), ..memory.remote(0) };
    pair.b.perform(&qb, SendRequest::register(&fast, memory.slice(..), Access::REMOTE_READ));
    drop(memory);
    let copy = pair.a.region(4);
    pair.a.perform(&qa, SendRequest::read(&copy, lent));
    assert_holds(&copy, b"kept");
}

#[test]
fn any_order_of_drops_under_traffic_leaves_no_stray_dma() {
    on_each_card(|pair| {
        for seed in 0..5 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (a, b) = (Host::new(pair.a.card.clone()), Host::new(pair.b.card.clone()));
            let (qa, qb) = (a.qp(), b.qp());
            join(&qa, &qb, &quick());
            let (near, far, inbox) = (a.region(100_000), b.region(100_000), b.region(100_000));
            qb.post_receive(ReceiveRequest::new(0, &inbox)).unwrap();
            let mut requests = [
                SendRequest::write(&near, far.remote(0)),
                SendRequest::read(&near, far.remote(0)),
                SendRequest::send(&near),
            ];
            random.shuffle(&mut requests);
            qa.post_sends(&requests).unwrap();
            pair.idle(Duration::from_micros(random.u64(2..12)));

            let mut objects: Vec<Box<dyn Any>> = vec![Box::new(qa), Box::new(qb)];
            objects.extend([near, far, inbox].map(|region| Box::new(region) as Box<dyn Any>));
            for Host { pd, cq, .. } in [a, b] {
                objects.extend([Box::new(pd) as Box<dyn Any>, Box::new(cq)]);
            }
            random.shuffle(&mut objects);
        }
        let (qa, _qb) = pair.connect(&quick());
        pair.a.perform(&qa, empty_write());
        for (card, host) in [&pair.a, &pair.b].into_iter().enumerate() {
            assert_eq!(host.count("refused_commands"), 0);
            assert!(pair.testbed.simulation().take_dma_faults(card).is_empty());
        }
    });
}

#[test]
fn a_reset_or_dropped_queue_pair_leaves_no_completion_behind() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let (dropped, _peer) = pair.connect(&quick());
    qa.post_send(empty_write().id(1)).unwrap();
    dropped.post_send(empty_write().id(2)).unwrap();
    pair.idle(Duration::from_micros(50));
    drop(dropped);
    for qp in [&qa, &qb] {
        qp.reset().unwrap();
        qp.init().unwrap();
    }
    pair.a.assert_no_completion();
    join(&qa, &qb, &quick());
    assert_eq!(pair.a.perform(&qa, empty_write().id(3)).id, 3);
}

#[test]
fn a_full_queue_takes_none_of_a_batch_and_empties_as_it_is_polled() {
    let pair = Pair::new(1);
    let (qa, qb) = (pair.a.qp_with(&QpOptions::default().send_depth(3)), pair.b.qp());
    join(&qa, &qb, &quick());
    // Several laps of the ring.
    for id in 0..5 {
        qa.post_sends(&[empty_write().signaled(false); 2]).unwrap();
        let refused = qa.post_sends(&[empty_write(); 2]);
        assert!(matches!(refused, Err(Error::QueueFull { depth: 3, .. })), "{refused:?}");
        assert_eq!(pair.a.perform(&qa, empty_write().id(id)).id, id);
        assert_eq!(qa.send_room(), 3);
    }
}

#[test]
fn misuse_is_refused_with_its_reason_and_harms_nothing() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&quick());
    let (ours, theirs) = (pair.a.region(8), pair.b.region(8));
    let post = |request| qa.post_sends(&[empty_write().id(1), request]);
    assert_refused(post(SendRequest::send(&theirs)), "belongs to ferronic1, not ferronic0");
    assert_refused(post(SendRequest::send([ours.slice(..); 5])), "the limit is 4");
    assert_refused(post(SendRequest::send(Payload::inline(&[0; 65]))), "the limit is 64");
    assert_refused(post(SendRequest::read(&ours, theirs.remote(0)).immediate(1)), "immediate");
    assert_refused(pair.a.qp().post_send(empty_write()), "connect it first");
    assert_refused(pair.a.qp().resume(), "cannot go from its state");
    assert_refused(pair.a.card.create_cq((1 << 20) + 1), "the limit is 1048576");
    assert_refused(pair.a.pd.alloc_region(8, Access::REMOTE_WRITE), "need local write access");
    assert_refused(pair.a.pd.alloc_region(usize::MAX, Access::NONE), "no room");
    assert_eq!(pair.a.perform(&qa, empty_write().id(2)).id, 2);
}

#[test]
fn halted_harts_give_an_error_and_the_next_open_loads_the_firmware() {
    let testbed = Testbed::new();
    let card = testbed.open(0).unwrap();
    let pd = card.alloc_pd().unwrap();
    card.device().write(bar::RUN, 0).unwrap();
    assert_refused(card.alloc_pd(), "waiting for the firmware of ferronic0 to finish AllocPd");
    assert_refused(card.wait(Duration::MAX), "timed out");
    drop((pd, card));

    assert_refused(Card::open(testbed.device(0), None), "no image was given");
    let card = Card::open(testbed.device(0), Some(ferronic_sim::firmware())).unwrap();
    assert_eq!(card.info().build_id, ferronic_sim::firmware().build_id());
    card.alloc_pd().unwrap();
}
