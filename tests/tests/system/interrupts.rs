//! Completions by interrupt.

use std::time::Duration;

use ferronic::{Error, Payload, ReceiveRequest, SendRequest};

use crate::pair::{Host, PATIENCE, Pair, on_each_card, quick};

/// Whether an interrupt comes within a millisecond.
fn interrupted(host: &Host) -> bool {
    let deadline = host.card.now() + Duration::from_millis(1);
    host.card.wait_for_interrupt(deadline).unwrap();
    host.card.now() < deadline
}

#[test]
fn a_sleeper_wakes_for_each_completion_and_times_out_without_one() {
    on_each_card(|pair| {
        let (qa, qb) = pair.connect(&quick());
        for id in 0..3 {
            qb.post_receive(ReceiveRequest::new(id, Payload::EMPTY)).unwrap();
            qa.post_send(SendRequest::send(Payload::EMPTY).id(id)).unwrap();
            let started = pair.testbed.now();
            assert_eq!(pair.b.cq.sleep(PATIENCE).unwrap().id, id);
            while pair.a.cq.poll().unwrap().is_none() {
                pair.a.card.sleep(started + PATIENCE).unwrap();
            }
            assert!(pair.testbed.now() - started < PATIENCE, "only the deadline woke it");
        }
        let started = pair.testbed.now();
        assert!(matches!(pair.b.cq.sleep(Duration::from_secs(3)), Err(Error::Timeout { .. })));
        assert_eq!((pair.testbed.now() - started).as_secs(), 3);
    });
}

#[test]
fn arming_gives_one_interrupt_even_for_a_completion_that_came_first() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    qb.post_receives(&[ReceiveRequest::new(0, Payload::EMPTY); 4]).unwrap();
    let send = SendRequest::send(Payload::EMPTY);
    while interrupted(&pair.b) {}

    pair.a.perform(&qa, send);
    assert!(!interrupted(&pair.b), "it is not armed");
    pair.b.cq.arm().unwrap();
    assert!(interrupted(&pair.b));
    pair.a.perform(&qa, send);
    assert!(!interrupted(&pair.b), "the arming is spent");

    let _ = (pair.b.success(), pair.b.success());
    pair.b.cq.arm_solicited().unwrap();
    pair.a.perform(&qa, send);
    assert!(!interrupted(&pair.b), "that was not solicited");
    pair.a.perform(&qa, send.solicited());
    assert!(interrupted(&pair.b));
    assert_eq!([pair.b.success().solicited, pair.b.success().solicited], [false, true]);
}

#[test]
fn threads_share_one_card() {
    let pair = Pair::new(2);
    let (a, b) = (Host::new(pair.a.card.clone()), Host::new(pair.b.card.clone()));
    let work = |a: &Host, b: &Host| {
        let (qa, qb, target) = (a.qp(), b.qp(), b.region(1));
        crate::pair::join(&qa, &qb, &quick());
        for byte in 0..5 {
            qa.post_send(SendRequest::write(Payload::inline(&[byte]), target.remote(0))).unwrap();
            a.cq.wait(PATIENCE).unwrap().ok().unwrap();
            assert_eq!(target.to_vec(..), [byte]);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| work(&a, &b));
        work(&pair.a, &pair.b);
    });
}
