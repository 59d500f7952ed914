//! A failure names its true cause at both ends, and flushes what follows.

use ferronic::{
    Access, Error, EventKind, Fault, Key, Payload, QpOptions, QpState, ReceiveRequest,
    RemoteBuffer, SendRequest, Slice, WcStatus,
};

use crate::pair::{GUARD, PATIENCE, Pair, assert_holds, join, on_each_card, quick};

#[test]
fn a_bad_remote_buffer_is_a_remote_access_error() {
    on_each_card(|pair| {
        let (source, target) = (pair.a.region_of(&[1; 16]), pair.b.region(64));
        let read_only = target.register_part(&pair.b.pd, .., Access::REMOTE_READ).unwrap();
        let writable = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let foreign = target.register_part(&pair.b.card.alloc_pd().unwrap(), .., writable).unwrap();
        let dropped = target.register_part(&pair.b.pd, .., writable).unwrap().remote(0);
        let wrong_tag = RemoteBuffer { key: Key::new(target.key().get() ^ 1), ..target.remote(0) };
        for (to, fault) in [
            (dropped, Fault::RemoteKeyInvalid),
            (wrong_tag, Fault::RemoteKeyInvalid),
            (foreign.remote(0), Fault::RemoteKeyForeign),
            (read_only.remote(0), Fault::RemoteKeyForbids),
            (target.remote(49), Fault::RemoteOutOfBounds),
            (target.remote(0).offset(u64::MAX), Fault::RemoteOutOfBounds),
        ] {
            let (qa, qb) = pair.connect(&quick());
            qa.post_send(SendRequest::write(&source, to)).unwrap();
            pair.a.failure(WcStatus::RemAccessErr, Fault::PeerAccessDenied);
            let card = &pair.b.card;
            let event = card.wait_until("an event", PATIENCE, || card.next_event()).unwrap();
            let expected = (EventKind::QpAccessError, qb.qpn().get(), Some(fault));
            assert_eq!((event.kind, event.number, event.fault), expected);
            let status = qb.query().unwrap();
            assert_eq!((status.state, status.fault), (QpState::Error, Some(fault)));
        }
        assert_holds(&target, &[GUARD; 64]);
    });
}

#[test]
fn a_send_longer_than_its_receive_is_an_invalid_request() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let buffer = pair.b.region(16);
    qb.post_receive(ReceiveRequest::new(0, buffer.slice(..8))).unwrap();
    qa.post_send(SendRequest::send(Payload::inline(&[1; 9]))).unwrap();
    pair.a.failure(WcStatus::RemInvReqErr, Fault::PeerInvalidRequest);
    assert!(pair.b.failure(WcStatus::LocLenErr, Fault::ReceiveTooShort).is_receive());
    assert_eq!(buffer.to_vec(8..), [GUARD; 8]);
}

#[test]
fn an_operation_that_the_queue_pair_forbids_is_an_invalid_request() {
    let pair = Pair::new(1);
    let (qa, qb) =
        (pair.a.qp(), pair.b.qp_with(&QpOptions::default().access(Access::REMOTE_WRITE)));
    join(&qa, &qb, &quick());
    let (buffer, source) = (pair.a.region(8), pair.b.region(8));
    qa.post_send(SendRequest::read(&buffer, source.remote(0))).unwrap();
    pair.a.failure(WcStatus::RemInvReqErr, Fault::PeerInvalidRequest);
}

#[test]
fn the_responders_own_fault_is_a_remote_operation_error() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let unwritable = pair.b.pd.alloc_region(8, Access::NONE).unwrap();
    qb.post_receive(ReceiveRequest::new(0, &unwritable)).unwrap();
    qa.post_send(SendRequest::send(Payload::inline(b"x"))).unwrap();
    pair.a.failure(WcStatus::RemOpErr, Fault::PeerFailed);
    pair.b.failure(WcStatus::LocProtErr, Fault::LocalKeyForbids);
    assert_holds(&unwritable, &[0; 8]);
}

#[test]
fn only_the_culprit_has_the_cause_and_the_rest_is_flushed_in_order() {
    on_each_card(|pair| {
        let (qa, _qb) = pair.connect(&quick());
        let (source, target) = (pair.a.region_of(b"ab"), pair.b.region(2));
        let write = |id, data: Slice<'static>| SendRequest::write(data, target.remote(0)).id(id);
        let slice = |length| Slice::unchecked(source.address(), length, source.key());
        qa.post_receive(ReceiveRequest::new(9, Payload::EMPTY)).unwrap();
        let requests = [write(0, slice(1)), write(1, slice(3)), write(2, slice(2))];
        qa.post_sends(&requests.map(|request| request.signaled(false))).unwrap();

        let mut ended: Vec<_> = (0..3).map(|_| pair.a.cq.wait(PATIENCE).unwrap()).collect();
        ended.sort_by_key(|completion| completion.is_receive());
        let ended: Vec<_> = ended.iter().map(|done| (done.id, done.status, done.fault)).collect();
        let flushed = |id| (id, WcStatus::WrFlushErr, Some(Fault::Flushed));
        let culprit = (1, WcStatus::LocProtErr, Some(Fault::LocalOutOfBounds));
        assert_eq!(ended, [culprit, flushed(2), flushed(9)]);
        qa.post_send(write(3, slice(2))).unwrap();
        assert_eq!(pair.a.failure(WcStatus::WrFlushErr, Fault::Flushed).id, 3);
        assert_holds(&target, &[b'a', GUARD]);
    });
}

#[test]
fn an_overflow_is_an_error_after_the_completions_that_fitted() {
    let pair = Pair::new(1);
    let cq = pair.a.card.create_cq(2).unwrap();
    let (qa, qb) = (pair.a.pd.create_qp(&cq, &cq, &QpOptions::default()).unwrap(), pair.b.qp());
    join(&qa, &qb, &quick());
    qa.post_sends(&[SendRequest::write(Payload::EMPTY, RemoteBuffer::default()); 3]).unwrap();
    let card = &pair.a.card;
    let overflow = || Ok(card.next_event()?.filter(|event| event.kind == EventKind::CqError));
    assert_eq!(card.wait_until("an event", PATIENCE, overflow).unwrap().number, cq.number());
    assert!((0..2).all(|_| cq.poll().unwrap().unwrap().is_success()));
    assert!(matches!(cq.poll(), Err(Error::CqOverflow { entries: 2, .. })));
}
