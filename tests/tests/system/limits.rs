//! The limits that the card reports are there to be used.

use ferronic::{Access, Mtu, Payload, QpOptions, ReceiveRequest, SendRequest};

use crate::pair::{
    GUARD, PATIENCE, Pair, assert_holds, assert_refused, join, on_each_card, quick, random_bytes,
    route_to,
};

/// `make storms` raises these to the card's limits, which takes minutes to simulate.
fn amount(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn a_queue_is_wide_only_if_its_options_need_it() {
    let pair = Pair::new(1);
    let plain = QpOptions::default();
    for (options, expected) in [
        (plain.send_slices(1).inline_bytes(0), (4, 4, 64)),
        (plain.send_slices(5), (8, 4, 240)),
        (plain.inline_bytes(65), (8, 4, 240)),
        (plain.receive_slices(5), (4, 8, 64)),
    ] {
        let granted = pair.a.qp_with(&options).capacities();
        assert_eq!((granted.send_slices, granted.receive_slices, granted.inline_bytes), expected);
    }
    let create = |options| pair.a.pd.create_qp(&pair.a.cq, &pair.a.cq, &options);
    assert_refused(create(plain.send_slices(9)), "the limit is 8");
    assert_refused(create(plain.receive_slices(9)), "the limit is 8");
    assert_refused(create(plain.inline_bytes(241)), "the limit is 240");
}

#[test]
fn eight_slices_are_gathered_and_scattered_and_keep_their_regions() {
    on_each_card(|pair| {
        let wide =
            QpOptions::default().send_slices(8).receive_slices(8).send_depth(2).receive_depth(2);
        let (qa, qb) = (pair.a.qp_with(&wide), pair.b.qp_with(&wide));
        join(&qa, &qb, &quick());
        let keys = pair.a.card.resources().keys;
        for count in 1..=8 {
            let bytes = random_bytes(count as u64, 700 * count);
            let sources: Vec<_> = bytes.chunks(700).map(|part| pair.a.region_of(part)).collect();
            let buffer = pair.b.region(bytes.len());
            let backwards = (0..count).rev().map(|part| buffer.slice(700 * part..700 * (part + 1)));
            qb.post_receive(ReceiveRequest::new(0, backwards.collect::<Payload>())).unwrap();
            let gathered: Payload = sources.iter().map(|source| source.slice(..)).collect();
            qa.post_send(SendRequest::send(gathered)).unwrap();
            drop(sources);
            assert_eq!(pair.a.card.resources().keys, keys + count);
            pair.a.success();
            assert_eq!(pair.b.success().length, bytes.len());
            assert_holds(&buffer, &bytes.rchunks(700).collect::<Vec<_>>().concat());

            let copy = pair.a.region(bytes.len());
            let backwards = (0..count).rev().map(|part| copy.slice(700 * part..700 * (part + 1)));
            pair.a
                .perform(&qa, SendRequest::read(backwards.collect::<Payload>(), buffer.remote(0)));
            assert_holds(&copy, &bytes);
        }
        let region = pair.a.region(1);
        assert_refused(qa.post_send(SendRequest::send([region.slice(..); 9])), "the limit is 8");
    });
}

#[test]
fn a_wide_queue_carries_every_length_inline_alone_and_in_a_batch() {
    let pair = Pair::new(1);
    let wide = QpOptions::default().inline_bytes(220).send_depth(4);
    let (qa, qb) = (pair.a.qp_with(&wide), pair.b.qp());
    join(&qa, &qb, &quick());
    let target = pair.b.region(3 * 241);
    for length in 0..=240 {
        let bytes = random_bytes(length as u64, 3 * length);
        let part = |index: usize| &bytes[index * length..][..length];
        let write =
            |index| SendRequest::write(Payload::inline(part(index)), target.remote(241 * index));
        pair.a.perform(&qa, write(0));
        qa.post_sends(&[write(1).signaled(false), write(2)]).unwrap();
        pair.a.success();
        assert_holds(
            &target,
            &[0, 1, 2].map(|index| [part(index), &[GUARD; 241][length..]].concat()).concat(),
        );
    }
    assert_refused(qa.post_send(SendRequest::send(Payload::inline(&[0; 241]))), "the limit is 240");

    let [qa, qb] = [&pair.a, &pair.b].map(|host| host.qp_with(&wide.datagram(1)));
    [&qa, &qb].iter().for_each(|qp| qp.ready_for_datagrams(Mtu::default()).unwrap());
    let bytes = random_bytes(0, 240);
    qb.post_receive(ReceiveRequest::new(0, &target)).unwrap();
    pair.a.perform(
        &qa,
        SendRequest::send(Payload::inline(&bytes)).to(&route_to(&pair.b.card), qb.qpn(), 1),
    );
    assert_eq!(target.to_vec(40..pair.b.success().length), bytes);
}

#[test]
fn each_of_many_keys_reaches_its_own_byte() {
    let keys = amount("FERRONIC_KEYS", 300);
    let pair = Pair::new(1);
    let (qa, _qb) = pair.connect(&quick());
    let (whole, access) = (pair.b.region(keys), Access::LOCAL_WRITE | Access::REMOTE_WRITE);
    let part = |index| whole.register_part(&pair.b.pd, index..=index, access).unwrap();
    let parts: Vec<_> = (0..keys).map(part).collect();
    let mut expected = vec![GUARD; keys];
    for index in (0..keys).rev().step_by(keys / 64 + 1) {
        expected[index] = index as u8;
        pair.a.perform(
            &qa,
            SendRequest::write(Payload::inline(&[index as u8]), parts[index].remote(0)),
        );
    }
    assert_holds(&whole, &expected);
}

#[test]
fn a_completion_queue_of_a_million_entries_holds_all_until_it_is_polled() {
    let count = 2 * amount("FERRONIC_RECEIVES", 500) as u64;
    let pair = Pair::new(1);
    let cq = pair.a.card.create_cq(1_000_000).unwrap();
    assert_eq!(cq.capacity(), 1 << 20);
    // A failed queue pair flushes whatever is posted, which is the quickest way to completions.
    let options = QpOptions::default().receive_depth(count as usize / 2);
    let qps = [(); 2].map(|()| pair.a.pd.create_qp(&cq, &cq, &options).unwrap());
    let receives: Vec<_> = (0..count).map(|id| ReceiveRequest::new(id, Payload::EMPTY)).collect();
    let mut flushed = pair.a.count("completions");
    for (qp, receives) in qps.iter().zip(receives.chunks(receives.len() / 2)) {
        qp.fail().unwrap();
        qp.post_receives(receives).unwrap();
        flushed += receives.len() as u64;
        let deadline = pair.a.card.now() + 20 * PATIENCE;
        while pair.a.count("completions") < flushed {
            assert!(pair.a.card.now() < deadline, "the receives were not flushed");
            pair.idle(PATIENCE / 10);
        }
    }
    assert!((0..count).all(|id| cq.poll().unwrap().unwrap().id == id));
    assert_eq!(cq.poll().unwrap(), None);
}
