//! Posting and polling run no command, and wait for none.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ferronic::{
    Access, Completion, Fault, Payload, QueuePair, ReceiveRequest, RemoteBuffer, SendRequest,
};
use ferronic_sim::Testbed;

use super::{Hooked, LONG, Point};
use crate::pair::{Host, Pair, join, quick};

/// Long enough for a request to complete, or to run out of retries.
const SETTLED: Duration = Duration::from_millis(2);

fn empty_write() -> SendRequest<'static> {
    SendRequest::write(Payload::EMPTY, RemoteBuffer::default())
}

/// Polls a completion that is due. A command would take simulated time.
#[track_caller]
fn poll_in_no_time(pair: &Pair) -> Completion {
    pair.idle(SETTLED);
    let before = pair.testbed.now();
    let completion = pair.a.cq.poll().unwrap().expect("the request has completed");
    assert_eq!(pair.testbed.now(), before, "the poll waited for the card");
    completion
}

#[test]
fn a_poll_leaves_a_regions_last_reference_to_the_next_wait() {
    let pair = Pair::new(1);
    let ((qa, qb), target) = (pair.connect(&quick()), pair.b.region(8));
    let before = pair.a.card.resources();
    let source = pair.a.region(8);
    let lent = source.remote(0);
    qa.post_send(SendRequest::write(&source, target.remote(0))).unwrap();
    drop(source);
    assert!(poll_in_no_time(&pair).is_success());

    // A loop may poll several hosts, and wait on only one.
    pair.b.card.wait(Duration::ZERO).unwrap();
    qb.post_send(SendRequest::read(&target, lent)).unwrap();
    pair.b.failure(ferronic::WcStatus::RemAccessErr, Fault::PeerAccessDenied);
    assert_eq!(pair.a.card.resources(), before);
}

#[test]
fn a_poll_frees_neither_a_fast_key_nor_the_region_that_it_has_left() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&quick());
    let before = pair.a.card.resources();
    let fast = pair.a.pd.alloc_fast_region().unwrap();
    let register = || {
        let region = pair.a.region(8);
        qa.post_send(SendRequest::register(&fast, region.slice(..), Access::REMOTE_READ)).unwrap();
    };
    register();
    pair.a.success();
    pair.a.perform(&qa, SendRequest::invalidate(fast.key()));
    register();
    drop(fast);
    assert!(poll_in_no_time(&pair).is_success());
    assert_eq!(pair.a.card.resources(), before);
}

#[test]
fn a_poll_does_not_wait_for_the_card_to_forget_a_silent_peer() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&quick().retry_count(0));
    pair.lose(|_, _| true);
    qa.post_send(empty_write()).unwrap();
    assert_eq!(poll_in_no_time(&pair).fault, Some(Fault::AckTimeout));
}

#[test]
fn what_a_poll_left_does_not_keep_the_card_open() {
    let testbed = Testbed::new();
    let device = testbed.device(0);
    let handles = std::sync::Arc::strong_count(&device);
    let [a, b] = testbed.connect().unwrap();
    let source = a.pd.alloc_region(0, Access::NONE).unwrap();
    a.qp.post_send(SendRequest::write(&source, RemoteBuffer::default())).unwrap();
    drop(source);
    testbed.simulation().run_for(SETTLED);
    a.cq.poll().unwrap().expect("the request has completed");
    drop((a, b));
    assert_eq!(std::sync::Arc::strong_count(&device), handles);
}

/// Two hosts, of which the first has a [`Hooked`] card, and a connected QP of each.
fn hooked_pair(testbed: &Testbed) -> (std::sync::Arc<Hooked>, [Host; 2], [QueuePair; 2]) {
    let (device, card) = Hooked::open(testbed);
    let hosts = [card, testbed.open(1).unwrap()].map(Host::new);
    let qps = hosts.each_ref().map(Host::qp);
    join(&qps[0], &qps[1], &quick());
    (device, hosts, qps)
}

#[test]
fn outside_a_simulation_a_thread_frees_what_a_poll_left() {
    let testbed = Testbed::new();
    let (device, [a, b], [qa, _qb]) = hooked_pair(&testbed);
    let target = b.region(8);
    qa.post_send(SendRequest::write(&a.region(8), target.remote(0))).unwrap();
    testbed.simulation().run_for(SETTLED);

    let (sender, unmapped_by) = mpsc::channel();
    device.at(Point::Unmapped, move || sender.send(thread::current().id()).unwrap());
    a.cq.poll().unwrap().expect("the request has completed");
    assert_ne!(unmapped_by.recv_timeout(LONG).unwrap(), thread::current().id());
}

/// Runs `work` while the next command is held up, and says whether it finished meanwhile.
fn during_next_command(
    device: &Hooked,
    work: impl FnOnce() + Send + 'static,
) -> mpsc::Receiver<bool> {
    let (verdict, has_finished) = mpsc::channel();
    device.at(Point::CommandStarts, move || {
        let (sender, finished) = mpsc::channel();
        thread::spawn(move || {
            work();
            sender.send(()).ok()
        });
        verdict.send(finished.recv_timeout(LONG).is_ok()).unwrap();
    });
    has_finished
}

#[test]
fn a_post_does_not_wait_for_a_transition() {
    let testbed = Testbed::new();
    let (device, [a, _b], [qa, _qb]) = hooked_pair(&testbed);
    let qp = qa.clone();
    let has_finished = during_next_command(&device, move || {
        qp.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
        qp.post_send(empty_write().id(7)).unwrap();
    });
    qa.resume().unwrap();
    assert!(has_finished.recv().unwrap());
    assert_eq!(a.success().id, 7);

    // The card is about to set its indices to zero, so a doorbell must not reach it.
    let qp = qa.clone();
    let has_finished = during_next_command(&device, move || {
        qp.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap_err();
        qp.post_send(empty_write()).unwrap_err();
    });
    qa.reset().unwrap();
    assert!(has_finished.recv().unwrap());
}

#[test]
fn a_poll_does_not_wait_while_another_qp_frees_its_regions() {
    let testbed = Testbed::new();
    let (device, [a, _b], _qps) = hooked_pair(&testbed);
    let qp = a.qp();
    qp.post_receive(ReceiveRequest::new(0, &a.region(8))).unwrap();

    // The first command is the reset, and the second frees the region's key.
    let (sender, second) = mpsc::channel();
    let (hooked, cq) = (device.clone(), a.cq.clone());
    device.at(Point::CommandStarts, move || {
        let poll = move || assert_eq!(cq.poll().unwrap(), None);
        sender.send(during_next_command(&hooked, poll)).unwrap();
    });
    qp.reset().unwrap();
    assert!(second.recv().unwrap().recv().unwrap());
}
