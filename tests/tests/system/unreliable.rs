//! Unreliable connections, through the driver.

use ferronic::{
    Mtu, Payload, QpChange, QpOptions, QpState, QueuePair, ReceiveRequest, SendRequest, WcOpcode,
};
use ferronic_bindings::wire::roce::Opcode;

use crate::pair::{Pair, assert_holds, assert_refused, join, on_each_card, quick, random_bytes};

fn connect(pair: &Pair) -> [QueuePair; 2] {
    let qps = [&pair.a, &pair.b].map(|host| host.qp_with(&QpOptions::default().unreliable()));
    join(&qps[0], &qps[1], &quick().mtu(Mtu::new(1024).unwrap()));
    qps
}

#[test]
fn sends_and_writes_arrive_and_nothing_answers_them() {
    on_each_card(|pair| {
        let [qa, qb] = connect(pair);
        let packets = pair.watch(|from_a, packet| Some(from_a && packet.is_uc()));
        let bytes = random_bytes(1, 5000);
        let source = pair.a.region_of(&bytes);
        let (buffer, target) = (pair.b.region(5000), pair.b.region(5000));
        qb.post_receives(&[
            ReceiveRequest::new(1, &buffer),
            ReceiveRequest::new(2, Payload::EMPTY),
        ])
        .unwrap();
        pair.a.perform(&qa, SendRequest::send(&source));
        pair.a.perform(&qa, SendRequest::write(&source, target.remote(0)).immediate(7));
        let ends = [(); 2]
            .map(|()| pair.b.success())
            .map(|it| (it.id, it.opcode, it.length, it.immediate));
        assert_eq!(
            ends,
            [(1, WcOpcode::Receive, 5000, None), (2, WcOpcode::ReceiveImmediate, 5000, Some(7))]
        );
        assert_holds(&buffer, &bytes);
        assert_holds(&target, &bytes);
        assert_eq!(packets(), [true; 10]);
    });
}

#[test]
fn a_message_that_loses_a_packet_leaves_its_receive_to_the_next() {
    let pair = Pair::new(1);
    let [qa, qb] = connect(&pair);
    pair.lose(|_, packet| packet.opcode() == Some(Opcode::SendMiddle));
    let bytes = random_bytes(2, 3000);
    let (source, buffer) = (pair.a.region_of(&bytes), pair.b.region(3000));
    qb.post_receive(ReceiveRequest::new(1, &buffer)).unwrap();
    pair.a.perform(&qa, SendRequest::send(&source));
    pair.a.perform(&qa, SendRequest::send(source.slice(1500..)));
    let received = pair.b.success();
    assert_eq!((received.id, received.length), (1, 1500));
    assert_eq!(buffer.to_vec(..1500), bytes[1500..]);
    pair.b.assert_no_completion();
}

#[test]
fn what_needs_a_response_is_refused() {
    let pair = Pair::new(1);
    let [qa, _qb] = connect(&pair);
    let (local, remote) = (pair.a.region(8), pair.b.region(8).remote(0));
    for request in [
        SendRequest::read(&local, remote),
        SendRequest::fetch_add(local.slice(..), remote, 1),
        SendRequest::atomic_write(remote, 1),
        SendRequest::send_and_invalidate(&local, remote.key),
    ] {
        assert_refused(qa.post_send(request), "a UC queue pair takes no");
    }
    let new = pair.a.qp_with(&QpOptions::default().unreliable());
    assert_refused(new.modify(&QpChange::to(QpState::ReadyToReceive)), "needs a `peer`");
}
