//! An interrupt ends the next wait of every thread, whichever of them takes it from the device.

use std::thread;
use std::time::{Duration, Instant};

use ferronic::{Card, EventKind, Payload, ReceiveRequest, SendRequest};
use ferronic_sim::Testbed;

use super::{Hooked, Point};
use crate::pair::{PATIENCE, Pair, quick};

fn take_interrupts_in_another_thread(card: &Card) {
    thread::scope(|scope| drop(scope.spawn(|| card.wait_for_interrupt(Duration::ZERO).unwrap())));
}

/// Whether a wait ends before its deadline.
fn ends_early(card: &Card, wait: fn(&Card, Duration) -> ferronic::Result<()>) -> bool {
    let deadline = card.now() + PATIENCE;
    wait(card, deadline).unwrap();
    card.now() < deadline
}

#[test]
fn a_sleep_ends_for_an_event_whose_interrupt_another_thread_took() {
    let pair = Pair::new(1);
    let ((qa, _qb), card) = (pair.connect(&quick()), &pair.a.card);
    while ends_early(card, Card::sleep) {}

    thread::scope(|scope| drop(scope.spawn(|| qa.drain().unwrap())));
    pair.idle(Duration::from_micros(50));
    take_interrupts_in_another_thread(card);
    assert!(ends_early(card, Card::sleep));
    assert_eq!(card.next_event().unwrap().map(|event| event.kind), Some(EventKind::SendDrained));
    assert!(!ends_early(card, Card::sleep), "one interrupt ends one sleep");
}

#[test]
fn a_wait_ends_for_a_completion_whose_interrupt_another_thread_took() {
    let pair = Pair::new(1);
    let ((qa, qb), card) = (pair.connect(&quick()), &pair.b.card);
    qb.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
    pair.b.cq.arm().unwrap();
    while ends_early(card, Card::wait_for_interrupt) {}

    pair.a.perform(&qa, SendRequest::send(Payload::EMPTY));
    pair.idle(Duration::from_micros(50));
    take_interrupts_in_another_thread(card);
    assert!(ends_early(card, Card::wait_for_interrupt));
}

#[test]
fn a_sleep_on_all_ends_for_an_interrupt_that_is_taken_just_before_it_blocks() {
    let testbed = Testbed::new();
    let (device, card) = Hooked::open(&testbed);
    while ends_early(&card, Card::sleep) {}

    let other = card.clone();
    device.at(Point::AboutToSleep, move || {
        other.device().wake();
        take_interrupts_in_another_thread(&other);
    });
    let (started, timeout) = (Instant::now(), Duration::from_secs(1));
    Card::sleep_on_all(&[card], &[], timeout).unwrap();
    assert!(started.elapsed() < timeout);
}
