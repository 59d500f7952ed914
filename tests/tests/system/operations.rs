//! The rest of the work requests: atomics, fast registration, fences, datagrams and draining.

use ferronic::{
    Access, EventKind, Fault, Mtu, Payload, QpOptions, QpState, ReceiveRequest, RemoteBuffer,
    SendRequest, WcOpcode, WcStatus,
};

use crate::pair::{
    GUARD, PATIENCE, Pair, assert_holds, join, on_each_card, quick, random_bytes, route_to,
};

#[test]
fn atomics_return_the_old_value() {
    on_each_card(|pair| {
        let (qa, _qb) = pair.connect(&quick());
        let (word, results) =
            (pair.b.region_of(&u64::from(u32::MAX).to_le_bytes()), pair.a.region(24));
        let (at, result) = (word.remote(0), |index: usize| results.slice(8 * index..8 * index + 8));
        let requests = [
            SendRequest::fetch_add(result(0), at, 2),
            SendRequest::compare_swap(result(1), at, 1, 5),
            SendRequest::compare_swap(result(2), at, (1 << 32) + 1, 7),
        ];
        qa.post_sends(&requests).unwrap();
        let opcodes = requests.map(|_| pair.a.success().opcode);
        assert_eq!(opcodes, [WcOpcode::FetchAdd, WcOpcode::CompareSwap, WcOpcode::CompareSwap]);
        let old = [u32::MAX.into(), (1 << 32) + 1, (1 << 32) + 1];
        assert_holds(&results, old.map(u64::to_le_bytes).as_flattened());
        assert_holds(&word, &7u64.to_le_bytes());
    });
}

#[test]
fn an_atomic_write_stores_its_word_in_order_with_other_requests() {
    on_each_card(|pair| {
        for options in [QpOptions::default(), QpOptions::default().inline_bytes(220)] {
            let (qa, qb) = (pair.a.qp_with(&options), pair.b.qp());
            join(&qa, &qb, &quick());
            let (words, old) = (pair.b.region(24), pair.a.region(8));
            let value = 0x0102_0304_0506_0708;
            let write = SendRequest::atomic_write(words.remote(8), value);
            qa.post_sends(&[write, SendRequest::fetch_add(old.slice(..), words.remote(8), 1)])
                .unwrap();
            assert_eq!(
                [(); 2].map(|()| pair.a.success().opcode),
                [WcOpcode::AtomicWrite, WcOpcode::FetchAdd]
            );
            assert_holds(&old, &value.to_ne_bytes());
            assert_holds(
                &words,
                [[GUARD; 8], (value + 1).to_ne_bytes(), [GUARD; 8]].as_flattened(),
            );
        }
    });
}

#[test]
fn a_fast_key_is_valid_from_its_registration_to_its_invalidation() {
    on_each_card(|pair| {
        let (qa, qb) = pair.connect(&quick());
        let memory = pair.b.pd.alloc_region(8, Access::NONE).unwrap();
        let fast = pair.b.pd.alloc_fast_region().unwrap();
        let lend = |range| {
            let (key, range) = (fast.rotate_key(), memory.slice(range));
            let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
            let done = pair.b.perform(&qb, SendRequest::register(&fast, range, access));
            assert_eq!(done.opcode, WcOpcode::RegisterMr);
            RemoteBuffer { key, ..range.remote() }
        };

        let first = lend(1..3);
        pair.a.perform(&qa, SendRequest::write(Payload::inline(b"ab"), first));
        qb.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
        pair.a.perform(&qa, SendRequest::send_and_invalidate(Payload::EMPTY, first.key));
        assert_eq!(pair.b.success().invalidated, Some(first.key));

        let second = lend(5..7);
        assert_ne!(first.key, second.key);
        pair.a.perform(&qa, SendRequest::write(Payload::inline(b"cd"), second));
        let done = pair.b.perform(&qb, SendRequest::invalidate(second.key));
        assert_eq!(done.opcode, WcOpcode::LocalInvalidate);
        qa.post_send(SendRequest::write(Payload::inline(b"xx"), second)).unwrap();
        pair.a.failure(WcStatus::RemAccessErr, Fault::PeerAccessDenied);
        assert_holds(&memory, b"\0ab\0\0cd\0");
    });
}

#[test]
fn a_fenced_write_carries_what_the_read_before_it_fetched() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&quick());
    let bytes = random_bytes(1, 5000);
    let (source, target) = (pair.b.region_of(&bytes), pair.b.region(5000));
    let between = pair.a.region(5000);
    let read = SendRequest::read(&between, source.remote(0)).signaled(false);
    let write = SendRequest::write(&between, target.remote(0)).fenced().id(2);
    qa.post_sends(&[read, write]).unwrap();
    assert_eq!(pair.a.success().id, 2);
    assert_holds(&target, &bytes);
}

#[test]
fn a_datagram_comes_behind_its_header_and_needs_the_qkey() {
    on_each_card(|pair| {
        let qa = pair.a.qp_with(&QpOptions::default().datagram(0x11));
        let qb = pair.b.qp_with(&QpOptions::default().datagram(0x22));
        qa.ready_for_datagrams(Mtu::default()).unwrap();
        qb.ready_for_datagrams(Mtu::default()).unwrap();
        let bytes = random_bytes(2, 1001);
        let (source, buffer) = (pair.a.region_of(&bytes), pair.b.region(1050));
        qb.post_receive(ReceiveRequest::new(0, &buffer)).unwrap();

        let (route, send) = (route_to(&pair.b.card), SendRequest::send(&source));
        pair.a.perform(&qa, send.immediate(1).to(&route, qb.qpn(), 0x11));
        pair.a.perform(&qa, send.immediate(2).to(&route, qb.qpn(), 0x22));
        let received = pair.b.success();
        let sender = pair.a.card.address().unwrap();
        assert_eq!((received.immediate, received.length), (Some(2), 40 + 1001));
        assert_eq!(received.source, Some((sender, qa.qpn())));
        // The IPv4 header is the second half of the header area.
        assert_eq!(buffer.to_vec(32..36), sender.octets());
        assert_eq!(buffer.to_vec(40..), [&bytes[..], &[GUARD; 9]].concat());
    });
}

#[test]
fn a_drained_queue_holds_its_work_until_it_resumes() {
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&quick());
    let target = pair.b.region(1);
    qa.drain().unwrap();
    let card = &pair.a.card;
    let event = card.wait_until("an event", PATIENCE, || card.next_event()).unwrap();
    assert_eq!((event.kind, event.number), (EventKind::SendDrained, qa.qpn().get()));
    assert_eq!(qa.query().unwrap().state, QpState::SendDrained);

    qa.post_send(SendRequest::write(Payload::inline(b"x"), target.remote(0))).unwrap();
    pair.idle(PATIENCE);
    assert_holds(&target, &[GUARD]);
    qa.resume().unwrap();
    pair.a.success();
    assert_holds(&target, b"x");
}
