//! The library's Ethernet queue pair, between two cards.

use ferronic::{Error, FRAME_BYTES, Payload, QpOptions, ReceiveRequest, SendRequest};

use crate::pair::{Host, Pair, random_bytes};

/// An EtherType that IEEE 802 keeps for experiments.
const EXPERIMENTAL: [u8; 2] = [0x88, 0xB5];

fn options() -> QpOptions {
    QpOptions::default().ethernet()
}

#[test]
fn whole_frames_pass_between_cards_whatever_numbers_were_taken_before() {
    let Pair { a, b, testbed: _testbed } = Pair::new(2);
    // The next slot of `a` is now on hart 1, and that of `b` on hart 0.
    let _first = a.qp();
    let [sender, receiver] = [&a, &b].map(|host| host.qp_with(&options()));
    [&sender, &receiver].iter().for_each(|qp| qp.ready_for_frames().unwrap());
    let header = [&b.card.info().mac[..], &a.card.info().mac, &EXPERIMENTAL].concat();
    for length in [60, 1514, *FRAME_BYTES.end()] {
        let frame = [header.clone(), random_bytes(1, length - header.len())].concat();
        let buffer = b.region(*FRAME_BYTES.end());
        receiver.post_receive(ReceiveRequest::new(0, &buffer)).unwrap();
        a.perform(&sender, SendRequest::send(&a.region_of(&frame)));
        assert_eq!(buffer.to_vec(..b.success().length), frame);
    }
    for wrong in [
        SendRequest::send(Payload::inline(&header)).immediate(1),
        SendRequest::write(Payload::inline(&header), Default::default()),
    ] {
        assert!(matches!(sender.post_send(wrong), Err(Error::Invalid(_))));
    }
}

#[test]
fn a_card_has_one_at_a_time() {
    let Host { card, pd, cq } = &Pair::new(1).a;
    let (before, first) = (card.resources(), pd.create_qp(cq, cq, &options()).unwrap());
    let refusal = pd.create_qp(cq, cq, &options()).unwrap_err().to_string();
    assert!(refusal.contains("one Ethernet QP") && refusal.contains("this process"), "{refusal}");
    drop(first);
    drop(pd.create_qp(cq, cq, &options()).unwrap());
    assert_eq!(card.resources(), before);
}
