//! Lost packets and missing receives delay a message, and do it no harm.

use std::time::Duration;

use ferronic::{
    ConnectOptions, Fault, Mtu, Payload, QpState, ReceiveRequest, SendRequest, WcStatus,
};
use ferronic_bindings::wire::roce::Opcode;
use ferronic_sim::Verdict;

use crate::pair::{Pair, assert_holds, on_each_card, quick, random_bytes};

/// Loses the `nth` packet with this opcode, once.
fn lose_once(pair: &Pair, opcode: Opcode, nth: usize) {
    let mut seen = 0;
    pair.lose(move |_, packet| {
        let matches = packet.opcode() == Some(opcode);
        seen += usize::from(matches);
        matches && seen == nth
    });
}

#[test]
fn a_gap_draws_one_nak_and_needs_no_timeout() {
    on_each_card(|pair| {
        let (qa, _qb) = pair.connect(&quick().ack_timeout(Duration::MAX));
        let bytes = random_bytes(1, 50_000);
        let (source, target) = (pair.a.region_of(&bytes), pair.b.region(bytes.len()));
        lose_once(pair, Opcode::WriteMiddle, 4);
        pair.a.perform(&qa, SendRequest::write(&source, target.remote(0)));
        assert_holds(&target, &bytes);
        assert_eq!((pair.b.count("sequence_naks_sent"), pair.a.count("retransmissions")), (1, 1));
        assert_eq!(pair.b.count("out_of_order_requests"), 1, "hardware skips the others");
        assert!(pair.b.count("rx_skipped") > 0);
    });
}

#[test]
fn a_send_is_delivered_once_whichever_packet_is_lost() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick().mtu(Mtu::new(512).unwrap()));
    let opcodes = [Opcode::SendFirst, Opcode::SendMiddle, Opcode::SendLast, Opcode::Acknowledge];
    let buffers = [(); 5].map(|()| pair.b.region(2000));
    for (id, buffer) in (0..).zip(&buffers) {
        qb.post_receive(ReceiveRequest::new(id, buffer)).unwrap();
    }
    for (id, opcode) in (0..).zip(opcodes) {
        let bytes = random_bytes(id, 2000);
        lose_once(&pair, opcode, 1);
        pair.a.perform(&qa, SendRequest::send(&pair.a.region_of(&bytes)));
        assert_eq!(pair.b.success().id, id, "{opcode:?}");
        assert_holds(&buffers[id as usize], &bytes);
    }
    pair.idle(Duration::from_millis(1));
    pair.b.assert_no_completion();
    assert_eq!(pair.a.count("ack_timeouts"), 2, "only the last packet and the ACK need the timer");
}

#[test]
fn a_read_survives_the_loss_of_any_packet() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&quick().mtu(Mtu::new(512).unwrap()));
    let bytes = random_bytes(2, 3000);
    let source = pair.b.region_of(&bytes);
    for (opcode, nth) in [
        (Opcode::ReadRequest, 1),
        (Opcode::ReadResponseFirst, 1),
        (Opcode::ReadResponseMiddle, 3),
        (Opcode::ReadResponseLast, 1),
    ] {
        lose_once(&pair, opcode, nth);
        let target = pair.a.region(bytes.len());
        pair.a.perform(&qa, SendRequest::read(&target, source.remote(0)));
        assert_holds(&target, &bytes);
    }
    assert!(pair.a.count("retransmissions") >= 4);
}

#[test]
fn a_lost_tail_is_repaired_within_200_microseconds_and_uses_no_retry() {
    use Opcode::*;
    // Congestion control would soon cut these messages up, and then not every loss is of a tail.
    let no_retries =
        ConnectOptions::default().congestion_control("none".parse().unwrap()).retry_count(0);
    for (harts, options) in [(1, no_retries), (2, ConnectOptions::default())] {
        let pair = &Pair::new(harts);
        let (qa, _qb) = pair.connect(&options);
        let bytes = random_bytes(3, 10_000);
        let (near, far) = (pair.a.region_of(&bytes), pair.b.region(bytes.len()));
        let (word, counter) = (pair.a.region(8), pair.b.region_of(&[0; 8]));
        let short = || SendRequest::write(near.slice(..64), far.remote(0));
        let long = || SendRequest::write(&near, far.remote(0));
        let read = || SendRequest::read(&near, far.remote(0));
        let add = || SendRequest::fetch_add(word.slice(..), counter.remote(0), 1);
        for (request, opcode) in [
            (short(), WriteOnly),
            (short(), Acknowledge),
            (long(), Acknowledge),
            (long(), WriteLast),
            (read(), ReadRequest),
            (read(), ReadResponseLast),
            (add(), FetchAdd),
            (add(), AtomicAcknowledge),
        ] {
            lose_once(pair, opcode, 1);
            let start = pair.testbed.now();
            pair.a.perform(&qa, request);
            let time = pair.testbed.now() - start;
            assert!(time < Duration::from_micros(200), "{opcode:?}: {time:?}");
        }
        assert_holds(&far, &bytes);
        assert_holds(&near, &bytes);
        assert_holds(&counter, &2u64.to_ne_bytes());
    }
}

#[test]
fn a_request_that_is_lost_while_probes_ask_about_an_earlier_one_needs_no_timeout() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&ConnectOptions::default());
    let (source, target) = (pair.a.region(64), pair.b.region(64));
    let write = || SendRequest::write(&source, target.remote(0));
    pair.a.perform(&qa, write());
    // The first request arrives, and its ACK, the first probe and the second request do not.
    let mut sent = 0;
    pair.lose(move |from_a, _| {
        sent += usize::from(from_a);
        if from_a { sent == 2 || sent == 3 } else { sent == 1 }
    });
    qa.post_send(write()).unwrap();
    pair.idle(Duration::from_micros(100));
    qa.post_send(write()).unwrap();
    (0..2).for_each(|_| _ = pair.a.success());
    assert_eq!(["ack_timeouts", "retransmissions"].map(|name| pair.a.count(name)), [0, 1]);
}

#[test]
fn a_slow_peer_gets_no_data_twice_and_soon_no_probes() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&ConnectOptions::default());
    let (source, target) = (pair.a.region(20_000), pair.b.region(20_000));
    pair.testbed.simulation().set_filter(|_| Verdict::Delay(Duration::from_millis(1)));
    let probes = [(); 5].map(|()| {
        pair.a.perform(&qa, SendRequest::write(&source, target.remote(0)));
        pair.a.count("tail_probes")
    });
    assert!((1..=6).contains(&probes[0]) && probes[4] == probes[0], "{probes:?}");
    assert_eq!(pair.a.count("retransmissions"), 0);
}

#[test]
fn a_path_that_carries_probes_and_no_data_fails_no_sooner_than_the_retries_say() {
    let pair = Pair::new(1);
    let timeout = Duration::from_nanos(4096 << 8);
    let (qa, _qb) = pair.connect(&ConnectOptions::default().ack_timeout(timeout).retry_count(1));
    let (source, target) = (pair.a.region(2000), pair.b.region(2000));
    pair.lose(|_, packet| packet.payload.len() > 1500);
    let start = pair.testbed.now();
    qa.post_send(SendRequest::write(&source, target.remote(0))).unwrap();
    pair.a.failure(WcStatus::RetryExcErr, Fault::AckTimeout);
    assert!(pair.testbed.now() - start >= 2 * timeout);
}

#[test]
fn a_silent_peer_costs_exactly_the_retries() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick().retry_count(2));
    drop(qb);
    let tries = pair.watch(|from_a, _| from_a.then_some(()));
    let started = pair.testbed.now();
    qa.post_send(SendRequest::send(Payload::EMPTY)).unwrap();
    let failed = pair.a.failure(WcStatus::RetryExcErr, Fault::AckTimeout);
    assert!(failed.to_string().contains("a 1500-byte network needs 1024"), "{failed}");
    assert_eq!(tries().len(), 3);
    assert!(pair.testbed.now() - started >= 3 * Duration::from_micros(65));
    assert_eq!(qa.query().unwrap().state, QpState::Error);
}

#[test]
fn a_message_waits_for_a_late_receive() {
    on_each_card(|pair| {
        // Code 9 is 240 µs.
        let (qa, qb) = pair.connect(&quick().rnr_timer(9));
        let bytes = random_bytes(6, 9000);
        let source = pair.a.region_of(&bytes);
        let (received, written) = (pair.b.region(9000), pair.b.region(9000));
        let write = SendRequest::write(&source, written.remote(0)).immediate(1);
        for request in [SendRequest::send(&source), write] {
            let naks = pair.b.count("rnr_naks_sent");
            qa.post_send(request).unwrap();
            pair.idle(Duration::from_micros(600));
            pair.a.assert_no_completion();
            qb.post_receive(ReceiveRequest::new(0, &received)).unwrap();
            pair.a.success();
            assert_eq!(pair.b.success().length, 9000);
            assert_eq!(pair.b.count("rnr_naks_sent") - naks, 3);
        }
        assert_holds(&received, &bytes);
        assert_holds(&written, &bytes);
    });
}

#[test]
fn a_receive_that_never_comes_costs_exactly_the_rnr_retries() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick().rnr_retry(2));
    qa.post_send(SendRequest::send(Payload::EMPTY)).unwrap();
    pair.a.failure(WcStatus::RnrRetryExcErr, Fault::RnrRetries);
    assert_eq!(pair.b.count("rnr_naks_sent"), 3);
    assert_eq!(qb.query().unwrap().state, QpState::ReadyToSend);
}
