//! After an error every request completes in order, on both queues, signalled or not.

use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::SendWqe;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::Nak::RemoteOperation;
use ferronic_bindings::wire::roce::Opcode::{SendOnly, UdSendOnly};
use ferronic_rig::Brief::Is;
use ferronic_rig::{MTU, Packet, QKEY, Qp, Script, peer_route, work};

use super::on_one_hart_and_eight;

fn flushed(indices: std::ops::Range<u32>) -> Vec<(u32, Option<Fault>)> {
    indices.map(|index| (index, Some(Fault::Flushed))).collect()
}

#[test]
fn deep_queues_are_flushed_in_order_behind_the_culprit() {
    on_one_hart_and_eight(|host| {
        let script = Script::on(Qp::with(&host, Transport::Rc, Qpn::new(13), [7, 7, 9]), |_| {});
        let (qp, send) = (&script.qp, work::send(&[]));
        // More than the card has started, cached or flushes in one turn.
        (0..100).for_each(|_| qp.post_receive(&[]));
        qp.post(&[send, work::unsignaled(send)].repeat(50));
        script.take();
        script.exchange(&Packet::send(0, &[]));
        script.exchange(&[Packet::nak(RemoteOperation, 5)]);
        let before = vec![(0, None), (2, None), (4, None), (5, Some(Fault::PeerFailed))];
        assert_eq!(qp.ended_sends(), [before, flushed(6..100)].concat());
        assert_eq!(qp.ended_receives(), [vec![(0, None)], flushed(1..100)].concat());

        // What is posted afterwards wraps both rings, and is not even read.
        qp.post(&[SendWqe { opcode: 0xEE, ..work::unsignaled(send) }; 60]);
        (0..60).for_each(|_| qp.post_receive(&[]));
        assert_eq!((qp.ended_sends(), qp.ended_receives()), (flushed(100..160), flushed(100..160)));
        script.expect(&Packet::send(1, &[]), &[]);
        assert_eq!(qp.state(), (QpState::Error, Some(Fault::PeerFailed)));
    });
}

#[test]
fn a_bad_request_fails_only_once_those_before_it_have_ended() {
    on_one_hart_and_eight(|host| {
        let send = work::send(&[]);
        let wqes = [send, SendWqe { opcode: 0xEE, ..send }, send];
        for (answer, faults) in [
            (Packet::ack(0), [None, Some(Fault::BadOpcode)]),
            (Packet::nak(RemoteOperation, 0), [Some(Fault::PeerFailed), Some(Fault::Flushed)]),
        ] {
            let script = Script::new(&host);
            script.qp.post(&wqes);
            script.expect(&[], &[Is(SendOnly, 0)]);
            assert!(script.qp.sent().is_empty());
            script.expect(&[answer], &[]);
            let ended = [(0, faults[0]), (1, faults[1]), (2, Some(Fault::Flushed))];
            assert_eq!(script.qp.ended_sends(), ended);
        }
    });
}

#[test]
fn the_host_can_stop_a_queue_pair_inside_messages_and_start_it_again() {
    on_one_hart_and_eight(|host| {
        let (script, buffer) = (Script::new(&host), host.region(8 * MTU));
        let (qp, all) = (&script.qp, buffer.all());
        let (send, response) = (Packet::send(0, &[1; 8 * MTU]), Packet::response(0, &[2; 8 * MTU]));
        (0..2).for_each(|_| qp.post_receive(&[all]));
        qp.post(&[work::unsignaled(work::read(all, all)), work::send(&[])]);
        script.take();
        script.expect(&[&send[..3], &response[..3]].concat(), &[]);
        qp.enter(QpState::Error, &script.attributes);
        assert_eq!((qp.ended_sends(), qp.ended_receives()), (flushed(0..2), flushed(0..2)));

        // Flushed buffers are the host's again, though hardware had been told to fill them.
        let writes = host.memory.writes();
        script.expect(&[&send[3..], &response[3..]].concat(), &[]);
        assert_eq!(host.memory.writes(), writes);
        assert_eq!((qp.state(), host.events()), ((QpState::Error, None), vec![]));

        qp.enter(QpState::Reset, &script.attributes);
        qp.start(&script.attributes);
        qp.post_receive(&[all]);
        script.exchange(&send);
        assert_eq!((qp.ended_receives(), buffer.bytes()), (vec![(0, None)], vec![1; 8 * MTU]));
    });
}

#[test]
fn a_failed_datagram_flushes_only_the_send_queue() {
    on_one_hart_and_eight(|host| {
        let (script, buffer) =
            (Script::on(Qp::new(&host, Transport::Ud), |_| {}), host.region(MTU + 1));
        let qp = &script.qp;
        let send = |length| work::datagram(&[buffer.part(0..length)], peer_route(), qp.qpn);
        let write = work::write(buffer.part(0..1), buffer.all());
        for (round, (bad, fault)) in
            (0..).zip([(send(MTU + 1), Fault::MessageTooLong), (write, Fault::BadOpcode)])
        {
            qp.post_receive(&[buffer.all()]);
            qp.post(&[send(MTU), bad, work::unsignaled(send(1))]);
            script.expect(&[], &[Is(UdSendOnly, round as i32)]);
            let first = 3 * round;
            let ended =
                [(first, None), (first + 1, Some(fault)), (first + 2, Some(Fault::Flushed))];
            assert_eq!(qp.ended_sends(), ended);
            assert_eq!(qp.state(), (QpState::SendError, Some(fault)));
            script.send(&[Packet::datagram(QKEY, b"still")]);
            assert_eq!(qp.received(), [45]);
            qp.enter(QpState::ReadyToSend, &script.attributes);
        }
    });
}

#[test]
fn a_datagram_that_is_too_long_fails_only_its_receive() {
    on_one_hart_and_eight(|host| {
        let (script, buffer) = (Script::on(Qp::new(&host, Transport::Ud), |_| {}), host.region(44));
        (0..2).for_each(|_| script.qp.post_receive(&[buffer.all()]));
        script.send(&[Packet::datagram(QKEY, b"12345"), Packet::datagram(QKEY, b"1234")]);
        assert_eq!(script.qp.ended_receives(), [(0, Some(Fault::ReceiveTooShort)), (1, None)]);
        assert_eq!(script.qp.state(), (QpState::ReadyToSend, None));
    });
}
