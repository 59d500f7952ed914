//! A card's descriptor, and threads that sleep beside it.

use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use ferronic::{ConnectOptions, Error, Notifier, Payload, ReceiveRequest, SendRequest};
use ferronic_sim::{Endpoint, Testbed};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{PATIENCE, Served};

fn edge_triggered(notifier: &Notifier) -> OwnedFd {
    let set = epoll::create(CreateFlags::CLOEXEC).unwrap();
    epoll::add(&set, notifier, EventData::new_u64(0), EventFlags::IN | EventFlags::ET).unwrap();
    set
}

fn has_edge(set: &OwnedFd, timeout: Duration) -> bool {
    let mut events = Vec::with_capacity(1);
    let timeout = Timespec::try_from(timeout).unwrap();
    epoll::wait(set, rustix::buffer::spare_capacity(&mut events), Some(&timeout)).unwrap() == 1
}

fn is_readable(notifier: &Notifier) -> bool {
    poll(&mut [PollFd::new(notifier, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn an_interrupt_makes_every_descriptor_readable_whoever_takes_it() {
    let served = Served::start();
    let [a, b] = served.open_both();
    let [client, server] = Endpoint::pair(&a, &b, &ConnectOptions::default()).unwrap();
    let notifiers = [(); 2].map(|()| b.notifier().unwrap());
    let set = edge_triggered(&notifiers[0]);
    let mut quiet_rounds = 0;
    for id in 0..6 {
        server.qp.post_receive(ReceiveRequest::new(id, Payload::EMPTY)).unwrap();
        notifiers.iter().chain(&notifiers).for_each(|notifier| notifier.clear().unwrap());
        quiet_rounds += u32::from(!has_edge(&set, Duration::ZERO) && !is_readable(&notifiers[1]));

        server.cq.arm().unwrap();
        b.wait_for_interrupt(Duration::ZERO).unwrap();
        client.qp.post_send(SendRequest::send(Payload::EMPTY)).unwrap();
        client.cq.sleep(PATIENCE).unwrap().ok().unwrap();
        // The command comes after the interrupt, and takes it from the device.
        server.qp.query().unwrap();
        assert!(has_edge(&set, Duration::ZERO) && is_readable(&notifiers[1]));
        assert_eq!(server.cq.poll().unwrap().map(|completion| completion.id), Some(id));
    }
    // The timer makes it readable once a second, which may fall into a round.
    assert!(quiet_rounds >= 3, "{quiet_rounds}");
}

#[test]
fn an_armed_queue_makes_the_descriptor_readable_with_nobody_to_take_its_interrupt() {
    // At one round for each tick of the timer, they would outlast the patience.
    let rounds = 2 * PATIENCE.as_secs();
    let served = Served::start();
    let [a, b] = served.open_both();
    let [client, server] = Endpoint::pair(&a, &b, &ConnectOptions::default()).unwrap();
    let (notifier, started) = (b.notifier().unwrap(), Instant::now());
    let set = edge_triggered(&notifier);
    for id in 0..rounds {
        server.qp.post_receive(ReceiveRequest::new(id, Payload::EMPTY)).unwrap();
        server.cq.arm().unwrap();
        client.qp.post_send(SendRequest::send(Payload::EMPTY)).unwrap();
        let received = std::iter::repeat_with(|| {
            assert!(has_edge(&set, PATIENCE) && started.elapsed() < PATIENCE);
            notifier.clear().unwrap();
            server.cq.poll().unwrap()
        });
        assert_eq!(received.flatten().next().map(|completion| completion.id), Some(id));
        client.cq.sleep(PATIENCE).unwrap().ok().unwrap();
    }
}

#[test]
fn the_descriptor_reports_a_card_that_has_vanished() {
    let served = Served::start();
    let notifier = served.take(0).unwrap().notifier().unwrap();
    let set = edge_triggered(&notifier);
    drop(served);
    assert!(has_edge(&set, PATIENCE));
    assert!(matches!(notifier.clear(), Err(Error::Gone { .. })));
}

#[test]
fn a_card_in_this_process_says_why_it_has_no_descriptor() {
    let error = Testbed::new().open(0).unwrap().notifier().unwrap_err();
    assert!(error.to_string().contains("use a card of `ferronic sim`"), "{error}");
}

#[test]
fn several_threads_sleep_on_one_card_without_polling() {
    let served = Served::start();
    let card = served.take(0).unwrap();
    let count_wakeups = || {
        let (started, deadline) = (Instant::now(), card.now() + Duration::from_millis(300));
        let sleeps = std::iter::repeat_with(|| card.sleep(deadline).unwrap());
        sleeps.take_while(|()| started.elapsed() < Duration::from_millis(250)).count()
    };
    thread::scope(|scope| {
        for sleeper in [(); 3].map(|()| scope.spawn(count_wakeups)) {
            let wakeups = sleeper.join().unwrap();
            assert!(wakeups < 10, "{wakeups}");
        }
    });
}
