//! A request on QP1 leaves only with a receive slot held for its reply.

mod agents;

use std::time::Duration;

use ferronic::{Error, Fault, MAD_BYTES, MadAgent, MadEvent, MadId};
use ferronic_bindings::wire::mad::{self, Header, Mad};

use crate::pair::{Pair, on_each_card, route_to};

const LONG: Duration = Duration::from_secs(1);
const RESPONSE: u8 = mad::METHOD_GET | mad::METHOD_RESPONSE;

fn mad(method: u8, transaction: u64) -> [u8; MAD_BYTES] {
    let header = Header {
        base_version: mad::BASE_VERSION,
        class: 4,
        class_version: 1,
        method,
        transaction_id: transaction.into(),
        ..Header::default()
    };
    zerocopy::transmute!(Mad { header, data: [transaction as u8; _] })
}

/// What has happened after a while.
#[derive(Default)]
struct News {
    /// Each MAD, and the request that it answers.
    received: Vec<([u8; MAD_BYTES], Option<MadId>)>,
    finished: Vec<(MadId, Option<Fault>)>,
}

fn news(pair: &Pair, agent: &mut MadAgent) -> News {
    pair.idle(Duration::from_millis(1));
    let mut news = News::default();
    while let Some(event) = agent.poll().unwrap() {
        match event {
            MadEvent::Received { mad, answers, .. } => news.received.push((*mad, answers)),
            MadEvent::Finished { id, result: Ok(()), .. } => news.finished.push((id, None)),
            MadEvent::Finished { id, result: Err(Error::Completion(failed)), .. } => {
                news.finished.push((id, failed.fault));
            }
            other => panic!("{other:?}"),
        }
    }
    news
}

/// Free slots, reserved slots and the backlog of `a`.
fn slots(pair: &Pair) -> (u32, u32, u32) {
    pair.idle(Duration::from_micros(100));
    let slots = pair.a.card.mad_slots().unwrap();
    (slots.free, slots.reserved, slots.backlog)
}

#[test]
fn a_flood_cannot_take_the_slot_of_a_reply() {
    on_each_card(|pair| {
        let mut a = MadAgent::new(&pair.a.card, 8).unwrap();
        let mut b = MadAgent::new(&pair.b.card, 32).unwrap();
        let (to_a, to_b) = (route_to(&pair.a.card), route_to(&pair.b.card));
        let asked =
            [1, 2, 3].map(|id| a.request(&to_b, &mad(mad::METHOD_GET, id), LONG, 0).unwrap());
        let sent = [1, 2].map(|id| (mad(mad::METHOD_GET, id), None));
        assert_eq!(news(pair, &mut b).received, sent, "requests get a quarter of the slots");
        assert_eq!(slots(pair), (6, 2, 1));

        // `a` reposts nothing meanwhile, since it is not polled.
        for id in 100..110 {
            b.send(&to_a, &mad(mad::METHOD_SEND, id)).unwrap();
        }
        b.send(&to_a, &mad(RESPONSE, 2)).unwrap();
        assert_eq!(news(pair, &mut b).received, [], "the third request has no slot yet");
        let flooded = news(pair, &mut a);
        assert_eq!(flooded.received[6..], [(mad(RESPONSE, 2), Some(asked[1]))]);
        assert_eq!(flooded.finished, [(asked[1], None)]);
        assert_eq!(pair.a.count("mad_no_slot"), 4);

        assert_eq!(news(pair, &mut b).received, [(mad(mad::METHOD_GET, 3), None)]);
        assert_eq!(slots(pair), (6, 2, 0));
    });
}

#[test]
fn a_timeout_and_a_cancel_each_give_the_slot_back() {
    let pair = Pair::new(1);
    let mut a = MadAgent::new(&pair.a.card, 8).unwrap();
    let mut b = MadAgent::new(&pair.b.card, 8).unwrap();
    let (to_b, short) = (route_to(&pair.b.card), Duration::from_micros(200));
    let unanswered = a.request(&to_b, &mad(mad::METHOD_GET, 1), short, 2).unwrap();
    assert_eq!(news(&pair, &mut a).finished, [(unanswered, Some(Fault::MadTimeout))]);
    assert_eq!(news(&pair, &mut b).received.len(), 3);

    let cancelled = a.request(&to_b, &mad(mad::METHOD_GET, 2), LONG, 0).unwrap();
    assert_eq!(slots(&pair), (7, 1, 0));
    a.cancel(cancelled).unwrap();
    a.cancel(cancelled).unwrap();
    b.send(&route_to(&pair.a.card), &mad(RESPONSE, 1)).unwrap();
    let late = news(&pair, &mut a);
    assert_eq!((late.finished, late.received), (vec![(cancelled, Some(Fault::Cancelled))], vec![]));
    assert_eq!(slots(&pair), (8, 0, 0));
}

#[test]
fn requests_beyond_the_card_wait_in_the_host_and_hold_up_no_other_send() {
    let pair = Pair::new(1);
    let mut a = MadAgent::new(&pair.a.card, 4).unwrap();
    let to_b = route_to(&pair.b.card);
    let request = |id| a.request(&to_b, &mad(mad::METHOD_GET, id), LONG, 0).unwrap();
    let asked: Vec<_> = (0..300).map(request).collect();
    let told = a.send(&to_b, &mad(mad::METHOD_SEND, 0)).unwrap();
    assert_eq!(news(&pair, &mut a).finished, [(told, None)]);

    asked.iter().rev().for_each(|id| a.cancel(*id).unwrap());
    pair.idle(Duration::from_millis(5));
    let mut finished = news(&pair, &mut a).finished;
    finished.sort_by_key(|(id, _)| *id);
    assert!(finished.into_iter().eq(asked.iter().map(|id| (*id, Some(Fault::Cancelled)))));
    assert_eq!(slots(&pair), (4, 0, 0));
}
