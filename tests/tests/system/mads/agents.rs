//! Several agents on one QP1, and the backlog that they share.

use std::collections::BTreeMap;
use std::time::Duration;

use ferronic::{ConnectionManager, Error, Fault, MAD_BYTES, MadAgent, MadEvent, MadId};
use ferronic_bindings::wire::mad::Mad;
use zerocopy::transmute;

use super::{LONG, RESPONSE, mad, news, slots};
use crate::pair::{Pair, route_to};

fn of_class(class: u8, method: u8, transaction: u64) -> [u8; MAD_BYTES] {
    let mut mad: Mad = transmute!(mad(method, transaction));
    mad.header.class = class;
    transmute!(mad)
}

#[test]
fn each_class_goes_to_its_agent_and_a_get_of_no_agent_is_refused() {
    let pair = Pair::new(1);
    let manager = ConnectionManager::with_receive_slots(&pair.a.card, 8).unwrap();
    let mut counters = manager.mad_agent(4).unwrap();
    assert!(manager.mad_agent(4).is_err() && manager.mad_agent(mad::CLASS_CM).is_err());
    let mut b = MadAgent::new(&pair.b.card, 8).unwrap();
    let to_a = route_to(&pair.a.card);

    let unclaimed = b.request(&to_a, &of_class(3, mad::METHOD_SET, 7), LONG, 0).unwrap();
    b.send(&to_a, &of_class(4, mad::METHOD_GET, 8)).unwrap();
    b.send(&to_a, &of_class(0x81, mad::METHOD_GET, 9)).unwrap();
    assert_eq!(news(&pair, &mut counters).received, [(of_class(4, mad::METHOD_GET, 8), None)]);
    assert_eq!(pair.a.count("mad_malformed"), 1, "RoCE has no subnet management");
    for _ in 0..2 {
        manager.poll(pair.testbed.now()).unwrap();
        pair.idle(Duration::from_micros(300));
    }
    let mut refusal: Mad = transmute!(of_class(3, RESPONSE, 7));
    refusal.header.status = 0x0C.into();
    assert_eq!(news(&pair, &mut b).received, [(transmute!(refusal), Some(unclaimed))]);
}

#[test]
fn an_agent_that_never_polls_holds_up_no_other() {
    let pair = Pair::new(1);
    let mut a = MadAgent::new(&pair.a.card, 4).unwrap();
    let mut idle = a.for_class(4).unwrap();
    let mut b = MadAgent::new(&pair.b.card, 4).unwrap();
    for round in 0..3 {
        for class in [4, 4, 9] {
            b.send(&route_to(&pair.a.card), &of_class(class, mad::METHOD_SEND, round)).unwrap();
        }
        assert_eq!(news(&pair, &mut a).received, [(of_class(9, mad::METHOD_SEND, round), None)]);
    }
    assert_eq!(idle.deadline(), Duration::ZERO);
    assert_eq!(news(&pair, &mut idle).received.len(), 4, "as many wait as there are slots");
}

#[test]
fn only_the_first_response_of_the_right_class_and_source_takes_the_slot() {
    let mut config = ferronic_sim::Config::default();
    config.cards = 3;
    let testbed = ferronic_sim::Testbed::with_config(&config).unwrap();
    let stranger = testbed.open(2).unwrap();
    let [a, b] = [0, 1].map(|card| crate::pair::Host::new(testbed.open(card).unwrap()));
    let pair = Pair { a, b, testbed };
    let [mut a, mut b, mut stranger] =
        [&pair.a.card, &pair.b.card, &stranger].map(|card| MadAgent::new(card, 4).unwrap());
    let (to_a, to_b) = (route_to(&pair.a.card), route_to(&pair.b.card));

    let asked = a.request(&to_b, &mad(mad::METHOD_GET, 1 << 40), LONG, 0).unwrap();
    assert_eq!(slots(&pair), (3, 1, 0));
    stranger.send(&to_a, &mad(RESPONSE, 1 << 40)).unwrap();
    b.send(&to_a, &of_class(3, RESPONSE, 1 << 40)).unwrap();
    b.send(&to_a, &mad(RESPONSE, 0)).unwrap();
    assert_eq!((slots(&pair), pair.a.count("mad_unmatched")), ((3, 1, 0), 3));

    for _ in 0..2 {
        b.send(&to_a, &mad(RESPONSE, 1 << 40)).unwrap();
    }
    assert_eq!(news(&pair, &mut a).received, [(mad(RESPONSE, 1 << 40), Some(asked))]);
    assert_eq!((slots(&pair), pair.a.count("mad_unmatched")), ((4, 0, 0), 4));
}

#[test]
fn the_backlog_is_bounded_and_each_request_in_it_has_one_deadline() {
    const IN_CARD: u64 = 128;
    let pair = Pair::new(1);
    let mut a = MadAgent::new(&pair.a.card, 4).unwrap();
    let (to_b, started) = (route_to(&pair.b.card), pair.testbed.now());
    let mut ask = |timeout| a.request(&to_b, &mad(mad::METHOD_GET, 0), timeout, 1);
    let patient: Vec<_> = (0..IN_CARD).map(|_| ask(LONG).unwrap()).collect();
    let moved = ask(Duration::from_millis(50)).unwrap();
    for _ in 1..4096 {
        ask(Duration::from_millis(10)).unwrap();
    }
    let error = ask(LONG).unwrap_err().to_string();
    assert_eq!(error, "too many MADs waiting to be sent: the limit is 4096");
    pair.idle(Duration::from_millis(2));
    assert_eq!(slots(&pair), (3, 1, 127 + 4096));

    assert!(a.deadline() < started + Duration::from_millis(22));
    pair.idle(Duration::from_millis(60));
    let expired = news(&pair, &mut a).finished;
    assert_eq!(expired.len(), 4095);
    assert!(expired.iter().all(|(_, fault)| *fault == Some(Fault::MadBacklogTimeout)));

    // This makes room in the card, where the rest of the wait then passes.
    a.cancel(patient[5]).unwrap();
    assert_eq!(news(&pair, &mut a).finished, [(patient[5], Some(Fault::Cancelled))]);
    pair.testbed.simulation().run_until(started + Duration::from_millis(98));
    assert_eq!(news(&pair, &mut a).finished, []);
    pair.idle(Duration::from_millis(2));
    assert_eq!(news(&pair, &mut a).finished, [(moved, Some(Fault::MadBacklogTimeout))]);
}

/// What the agents of one card have sent, and how each send has ended.
#[derive(Default)]
struct Ledger {
    /// The transaction ID of each send that has not ended, and whether its reply has come.
    open: BTreeMap<MadId, (u64, bool)>,
    ends: Vec<Option<Fault>>,
}

impl Ledger {
    fn note(&mut self, event: MadEvent) {
        match event {
            MadEvent::Received { mad, answers: Some(id), .. } => {
                let (transaction, answered) = self.open.get_mut(&id).expect("its send is open");
                let reply: Mad = transmute!(*mad);
                assert_eq!(reply.header.transaction_id.get(), *transaction);
                assert!(!std::mem::replace(answered, true), "{id:?} was answered twice");
            }
            MadEvent::Finished { id, result, .. } => {
                let (transaction, answered) = self.open.remove(&id).expect("it ends only once");
                assert!(transaction == 0 || answered == result.is_ok(), "{id:?}: {result:?}");
                self.ends.push(match result {
                    Ok(()) => None,
                    Err(Error::Completion(failed)) => failed.fault,
                    Err(other) => panic!("{other}"),
                });
            }
            _ => {}
        }
    }
}

#[test]
fn through_random_sends_replies_timeouts_cancels_and_removals_each_send_ends_once() {
    const SLOTS: u32 = 12;
    const CLASSES: [u8; 3] = [3, 4, 9];
    let seeds = std::env::var("FERRONIC_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let pair = Pair::new(1);
    let mut first = MadAgent::new(&pair.a.card, SLOTS as usize).unwrap();
    let mut peer = MadAgent::new(&pair.b.card, 64).unwrap();
    let (to_a, to_b) = (route_to(&pair.a.card), route_to(&pair.b.card));
    for seed in 0..seeds {
        eprintln!("with seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut agents = CLASSES.map(|class| Some(first.for_class(class).unwrap()));
        let (mut ledger, mut heard) = (Ledger::default(), Vec::new());
        for step in 1..400 {
            let (which, transaction) = (random.usize(..CLASSES.len()), seed << 32 | step);
            let (class, agent) = (CLASSES[which], agents[which].as_mut().unwrap());
            match random.u8(..40) {
                0..12 => {
                    let request = of_class(class, mad::METHOD_GET, transaction);
                    let timeout = Duration::from_micros(random.u64(20..120));
                    let id = agent.request(&to_b, &request, timeout, random.u8(..3)).unwrap();
                    ledger.open.insert(id, (transaction, false));
                }
                12..14 => {
                    let id = agent.send(&to_b, &of_class(class, mad::METHOD_SEND, 0)).unwrap();
                    ledger.open.insert(id, (0, false));
                }
                // A reply, which may be late or a duplicate.
                14..26 if !heard.is_empty() => {
                    let recent = heard.len().saturating_sub(3)..heard.len();
                    let (class, transaction) = heard[random.usize(recent)];
                    peer.send(&to_a, &of_class(class, RESPONSE, transaction)).unwrap();
                }
                26..32 => drop(peer.send(&to_a, &of_class(class, mad::METHOD_SEND, 0)).unwrap()),
                // It may be another agent's, which must then go on.
                32..35 => random.choice(ledger.open.keys()).into_iter().for_each(|id| {
                    agent.cancel(*id).unwrap();
                }),
                35 => {
                    let last = agents[which].take().unwrap().close().unwrap();
                    last.into_iter().for_each(|event| ledger.note(event));
                    agents[which] = Some(first.for_class(class).unwrap());
                }
                _ => std::iter::from_fn(|| agent.poll().unwrap()).for_each(|e| ledger.note(e)),
            }
            pair.idle(Duration::from_micros(random.u64(..12)));
            while let Some(event) = peer.poll().unwrap() {
                if let MadEvent::Received { mad, .. } = event {
                    let Mad { header, .. } = transmute!(*mad);
                    heard.push((header.class, header.transaction_id.get()));
                }
            }
            let slots = pair.a.card.mad_slots().unwrap();
            assert!(slots.reserved <= SLOTS / 4 && slots.free <= SLOTS, "{slots:?}");
        }
        for agent in agents.into_iter().flatten() {
            agent.close().unwrap().into_iter().for_each(|event| ledger.note(event));
        }
        assert_eq!(ledger.open, BTreeMap::new());
        let faults = [Fault::Cancelled, Fault::MadTimeout, Fault::MadBacklogTimeout];
        assert!(
            faults.iter().all(|fault| ledger.ends.contains(&Some(*fault))),
            "{:?}",
            ledger.ends
        );
        assert!(news(&pair, &mut first).finished.is_empty());
        assert_eq!(slots(&pair), (SLOTS, 0, 0));
    }
}
