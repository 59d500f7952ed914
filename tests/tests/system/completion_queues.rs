//! Resizing a completion queue, and its timestamps.

use std::time::Duration;

use ferronic::{CompletionQueue, Payload, QpOptions, QueuePair, RemoteBuffer, SendRequest};

use crate::pair::{PATIENCE, Pair, assert_refused, join, quick};

fn connect(pair: &Pair, cq: &CompletionQueue) -> [QueuePair; 2] {
    let qps = [pair.a.pd.create_qp(cq, cq, &QpOptions::default()).unwrap(), pair.b.qp()];
    join(&qps[0], &qps[1], &quick());
    qps
}

fn post(qp: &QueuePair, ids: std::ops::Range<u64>) {
    let write = |id| SendRequest::write(Payload::EMPTY, RemoteBuffer::default()).id(id);
    qp.post_sends(&ids.map(write).collect::<Vec<_>>()).unwrap();
}

#[test]
fn resizing_with_work_in_flight_loses_and_reorders_nothing() {
    let pair = Pair::new(2);
    let card = &pair.a.card;
    let mut random = fastrand::Rng::with_seed(1);
    for cq in [card.create_cq(64).unwrap(), card.create_cq_with_timestamps(64).unwrap()] {
        // The commands run on hart 0, and these are on both.
        let qps = [(); 2].map(|()| connect(&pair, &cq));
        let (mut posted, mut polled) = (0, [0; 2]);
        for _ in 0..20 {
            let end = polled.into_iter().min().unwrap() + 32;
            qps.iter().for_each(|[qa, _]| post(qa, posted..end));
            posted = end;
            pair.idle(Duration::from_nanos(random.u64(..8000)));
            let entries = random.usize(64..2000);
            cq.resize(entries).unwrap();
            assert_eq!(cq.capacity(), entries.next_power_of_two());
            for _ in 0..random.u64(..=2 * posted - polled[0] - polled[1]) {
                let done = cq.sleep(PATIENCE).unwrap().ok().unwrap();
                let next = &mut polled[usize::from(done.qpn == qps[1][0].qpn())];
                assert_eq!(done.id, *next);
                *next += 1;
            }
        }
        (polled[0] + polled[1]..2 * posted).for_each(|_| _ = cq.wait(PATIENCE).unwrap());
        assert_eq!(cq.poll().unwrap(), None);
    }
}

#[test]
fn another_thread_polls_while_it_is_resized() {
    let pair = Pair::new(2);
    let cq = pair.a.card.create_cq(16).unwrap();
    let [qa, _qb] = connect(&pair, &cq);
    std::thread::scope(|scope| {
        let resizer = scope.spawn(|| {
            [64, 16, 4096].into_iter().cycle().take(30).for_each(|size| cq.resize(size).unwrap());
        });
        post(&qa, 0..16);
        for id in (0..).take_while(|_| !resizer.is_finished()) {
            assert_eq!(cq.wait(PATIENCE).unwrap().ok().unwrap().id, id);
            post(&qa, id + 16..id + 17);
        }
    });
}

#[test]
fn it_does_not_shrink_below_the_completions_that_it_holds_or_is_owed() {
    let pair = Pair::new(1);
    let cq = pair.a.card.create_cq(8).unwrap();
    let [qa, _qb] = connect(&pair, &cq);
    let before = pair.a.card.resources();
    post(&qa, 0..5);
    assert_refused(cq.resize(4), "needs room for 5");
    pair.idle(Duration::from_micros(20));
    assert_refused(cq.resize(4), "needs room for 5");
    assert_refused(cq.resize((1 << 20) + 1), "the limit is 1048576");
    assert_eq!(cq.poll().unwrap().unwrap().id, 0);
    cq.resize(4).unwrap();
    assert_eq!([(); 4].map(|()| cq.poll().unwrap().unwrap().id), [1, 2, 3, 4]);
    assert_eq!(pair.a.card.resources(), before);
}

#[test]
fn a_timestamp_is_the_cards_time_at_the_completion_and_not_at_the_poll() {
    let pair = Pair::new(1);
    let (card, pause) = (&pair.a.card, Duration::from_micros(100));
    let cq = card.create_cq_with_timestamps(2).unwrap();
    let [qa, _qb] = connect(&pair, &cq);
    for id in 0..5 {
        let (posted, began) = (card.clock().unwrap(), card.now());
        post(&qa, id..id + 1);
        pair.idle(pause);
        let took = cq.poll().unwrap().unwrap().timestamp.unwrap() - posted;
        assert!(took > Duration::from_micros(1) && took < pause / 5, "{took:?}");
        let error = (card.clock().unwrap() - posted).abs_diff(card.now() - began);
        assert!(error < Duration::from_micros(1), "{error:?}");
    }
    let [plain, _peer] = connect(&pair, &pair.a.cq);
    post(&plain, 0..1);
    assert_eq!(pair.a.success().timestamp, None);
}
