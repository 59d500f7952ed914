//! Any transition of a queue pair, and completions in batches.

use std::time::Duration;

use ferronic::{
    Access, Error, Fault, Mtu, Payload, Psn, QpChange, QpState, ReceiveRequest, SendRequest,
    WcStatus,
};

use crate::pair::{Pair, assert_holds, quick, route_to};

#[test]
fn a_qp_is_connected_and_restricted_with_modify_alone() {
    let pair = Pair::new(1);
    let (qa, qb, psn, mtu) = (pair.a.qp(), pair.b.qp(), Psn::new(77), Mtu::new(512).unwrap());
    for (qp, peer) in [(&qa, &qb), (&qb, &qa)] {
        let receive = QpChange::to(QpState::ReadyToReceive).mtu(mtu).responder_resources(3);
        qp.modify(&receive.peer(&route_to(peer.card()), peer.qpn(), psn)).unwrap();
        let send = QpChange::to(QpState::ReadyToSend).send_psn(psn).initiator_depth(2);
        qp.modify(&send.ack_timeout_code(9).retry_count(4).rnr_retry(5).rnr_timer(6)).unwrap();
    }
    let set = qa.attributes();
    assert_eq!((set.state, set.mtu), (QpState::ReadyToSend, Some(mtu)));
    assert_eq!(set.peer, Some((route_to(&pair.b.card), qb.qpn())));
    assert_eq!([set.initiator_depth, set.responder_resources, set.retry_count], [2, 3, 4]);
    assert_eq!([set.rnr_retry, set.rnr_timer, set.ack_timeout_code], [5, 6, 9]);

    let sent = pair.watch(|from_a, packet| from_a.then_some(packet.bth.psn.get()));
    let (source, target) = (pair.a.region_of(&[7; 1024]), pair.b.region(1024));
    pair.a.perform(&qa, SendRequest::write(&source, target.remote(0)));
    assert_holds(&target, &[7; 1024]);
    assert_eq!(sent(), [77, 78]);

    qb.modify(&QpChange::to(QpState::ReadyToSend).access(Access::REMOTE_READ)).unwrap();
    pair.a.perform(&qa, SendRequest::read(&source, target.remote(0)));
    qa.post_send(SendRequest::write(&source, target.remote(0))).unwrap();
    assert!(!pair.a.cq.wait(crate::pair::PATIENCE).unwrap().is_success());
    assert_eq!(qa.query().unwrap().state, QpState::Error);
}

#[test]
fn a_change_that_is_refused_changes_nothing() {
    let pair = Pair::new(1);
    let ((qa, _qb), new) = (pair.connect(&quick()), pair.a.qp());
    let running = QpChange::to(QpState::ReadyToSend);
    for (qp, change, words) in [
        (&qa, running.retry_count(1), "`retry_count` cannot be set going from ReadyToSend"),
        (&qa, running.qkey(1), "`qkey` cannot be set"),
        (&qa, running.rnr_timer(32), "out of range"),
        (&qa, QpChange::to(QpState::Init), "cannot go from its state"),
        (&new, QpChange::to(QpState::ReadyToReceive).mtu(Mtu::default()), "needs a `peer`"),
    ] {
        let before = qp.attributes();
        let error = qp.modify(&change).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert_eq!((qp.attributes(), qp.query().unwrap().state), (before, before.state));
    }
    let stranger = ferronic::RemoteBuffer::default();
    qa.post_send(SendRequest::write(Payload::inline(b"x"), stranger)).unwrap();
    pair.a.failure(WcStatus::RemAccessErr, Fault::PeerAccessDenied);
}

#[test]
fn batches_keep_their_order_and_their_limit() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let receives: Vec<_> = (0..6).map(|id| ReceiveRequest::new(id, Payload::EMPTY)).collect();
    qb.post_receives(&receives).unwrap();
    let (send, cq, mut batch) = (SendRequest::send(Payload::EMPTY), &pair.b.cq, Vec::new());
    assert!(!cq.has_completion());
    qa.post_sends(&[send; 5]).unwrap();
    pair.idle(Duration::from_micros(100));
    assert!(cq.has_completion() && !cq.has_solicited_completion());
    qa.post_send(send.solicited()).unwrap();
    pair.idle(Duration::from_micros(100));
    assert!(cq.has_solicited_completion());

    let counts = [0, 4, 4, 4].map(|limit| cq.poll_batch(&mut batch, limit).unwrap());
    assert_eq!(counts, [0, 4, 2, 0]);
    assert!(batch.iter().map(|completion| completion.id).eq(0..6));
    assert_eq!(qb.receive_room(), 128);
}

#[test]
fn a_batch_gives_the_completions_that_fitted_before_an_overflow() {
    let pair = Pair::new(1);
    let cq = pair.a.card.create_cq(2).unwrap();
    let qp = pair.a.pd.create_qp(&cq, &cq, &Default::default()).unwrap();
    qp.post_receives(&[ReceiveRequest::new(0, Payload::EMPTY); 3]).unwrap();
    qp.fail().unwrap();
    pair.idle(Duration::from_micros(100));
    pair.a.card.wait(Duration::ZERO).unwrap();
    let mut batch = Vec::new();
    assert_eq!(cq.poll_batch(&mut batch, 8).unwrap(), 2);
    assert!(matches!(cq.poll_batch(&mut batch, 8), Err(Error::CqOverflow { entries: 2, .. })));
}
