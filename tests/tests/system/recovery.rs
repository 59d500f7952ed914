//! Lost packets and missing receives delay a message, and do it no harm.

use std::time::Duration;

use ferronic::{Fault, Mtu, Payload, QpState, ReceiveRequest, SendRequest, WcStatus};
use ferronic_bindings::wire::roce::Opcode;
use ferronic_sim::Faults;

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
fn mixed_traffic_arrives_once_and_in_order_on_a_bad_network() {
    on_each_card(|pair| {
        const MESSAGES: usize = 45;
        let options = quick().mtu(Mtu::new(1024).unwrap());
        let qps = [pair.connect(&options), pair.connect(&options)];
        let mut faults = Faults::default();
        (faults.loss, faults.duplicate, faults.reorder, faults.corrupt) = (0.05, 0.02, 0.02, 0.01);
        pair.testbed.simulation().set_faults(faults).unwrap();

        let mut random = fastrand::Rng::with_seed(4);
        let mut ends = vec![0];
        (0..MESSAGES).for_each(|index| ends.push(ends[index] + random.usize(..5000)));
        let bytes = random_bytes(5, ends[MESSAGES]);
        let (source_a, source_b) = (pair.a.region_of(&bytes), pair.b.region_of(&bytes));
        let (target_a, target_b) = (pair.a.region(bytes.len()), pair.b.region(bytes.len()));
        for index in 0..MESSAGES {
            let ((qa, qb), range) = (&qps[index % 2], ends[index]..ends[index + 1]);
            let (id, at, data) = (index as u64, range.start, source_a.slice(range.clone()));
            let request = match index % 3 {
                0 => {
                    qb.post_receive(ReceiveRequest::new(id, target_b.slice(range))).unwrap();
                    SendRequest::send(data)
                }
                1 => SendRequest::write(data, target_b.remote(at)),
                _ => SendRequest::read(target_a.slice(range), source_b.remote(at)),
            };
            qa.post_send(request.id(id)).unwrap();
        }

        for (host, step) in [(&pair.a, 1), (&pair.b, 3)] {
            let expected = (0..MESSAGES as u64).step_by(step);
            let ids: Vec<_> = expected.clone().map(|_| host.success().id).collect();
            for qp in 0..2 {
                let of_qp = ids.iter().copied().filter(|id| id % 2 == qp);
                assert!(of_qp.eq(expected.clone().filter(|id| id % 2 == qp)), "{ids:?}");
            }
        }
        for index in 0..MESSAGES {
            let target = if index % 3 == 2 { &target_a } else { &target_b };
            let range = ends[index]..ends[index + 1];
            assert!(target.to_vec(range.clone()) == bytes[range], "message {index} is damaged");
        }
        assert!(pair.a.count("retransmissions") > 0);
    });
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
