//! Shared receive queues: who gets which WQE, the limit, and what becomes of a WQE when its QP or its SRQ fails.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{Access, Opcode, QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::EventKind::{
    LastWqeReached, QpFatal, SrqError, SrqLimitReached,
};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::DATAGRAM_HEADER_BYTES;
use ferronic_bindings::wire::roce::Nak::{InvalidRequest, RemoteOperation};
use ferronic_rig::Brief::{Ack, Nak, Rnr};
use ferronic_rig::{
    Event, FOREIGN_PD, Grant, Host, MTU, PD, Packet, QKEY, Qp, Script, Shape, Srq, arrivals,
    random_bytes,
};

use super::{counted, host, hosts, on_one_hart_and_eight};

fn connect(srq: &Srq) -> Script {
    Script::on(srq.qp(Transport::Rc), |_| {})
}

/// An SRQ that holds this many empty receives.
fn filled(host: &Rc<Host>, receives: usize) -> Srq {
    let srq = Srq::new(host);
    (0..receives).for_each(|_| srq.post(&[]));
    srq
}

/// Sends an empty message, and returns the index of the WQE that it took.
#[track_caller]
fn take(script: &Script, psn: i32) -> u32 {
    script.expect(&Packet::send(psn, &[]), &[Ack(psn)]);
    match script.qp.ended_receives()[..] {
        [(index, None)] => index,
        ref ended => panic!("the message completed {ended:?}"),
    }
}

fn last_wqe(script: &Script) -> Event {
    (LastWqeReached, script.qp.qpn.get(), None)
}

#[test]
fn queue_pairs_on_eight_harts_take_each_wqe_once_and_get_its_bytes() {
    const QPS: usize = 8;
    const SLOT: usize = MTU + 8;
    let [host] = hosts(8);
    for is_wide in [false, true] {
        // Each round fills the ring, which is more than the card holds of a wide one.
        let (srq, slots) = (Srq::with(&host, PD, 5, is_wide), host.region(96 * SLOT));
        let scripts = [(); QPS].map(|()| connect(&srq));
        let message = |qp: usize, count: usize| random_bytes((count * QPS + qp) as u64, SLOT - qp);
        let slot = |index: u32| index as usize * SLOT..(index as usize + 1) * SLOT;
        let mut taken = Vec::new();
        for round in 0..3 {
            (0..32).for_each(|_| srq.post(&[slots.part(slot(srq.posted.get()))]));
            let counts = 4 * round..4 * round + 4;
            for (count, (qp, script)) in counts
                .clone()
                .flat_map(|count| scripts.iter().enumerate().map(move |script| (count, script)))
            {
                script.send(&Packet::send(2 * count as i32, &message(qp, count)));
            }
            for (qp, script) in scripts.iter().enumerate() {
                let cqes = script.qp.receive_cqes();
                assert!(cqes.len() == 4 && cqes.is_sorted_by_key(|cqe| cqe.index), "{cqes:?}");
                for (cqe, count) in cqes.iter().zip(counts.clone()) {
                    assert_eq!((cqe.status, cqe.length as usize), (0, SLOT - qp));
                    assert!(slots.load(slot(cqe.index)).starts_with(&message(qp, count)));
                    taken.push(cqe.index);
                }
            }
        }
        taken.sort_unstable();
        assert_eq!(taken, (0..96).collect::<Vec<_>>());
        assert!(arrivals(&*host.machine).iter().all(|(_, ack)| matches!(ack.brief(), Ack(_))));
    }
}

#[test]
fn a_message_takes_the_oldest_wqe_when_it_first_needs_one() {
    on_one_hart_and_eight(|host| {
        let (srq, buffers) = (Srq::new(&host), [(); 4].map(|()| host.region(600)));
        buffers[..3].iter().for_each(|buffer| srq.post(&[buffer.all()]));
        let [sender, writer, other] = [(); 3].map(|()| connect(&srq));
        let bytes = random_bytes(1, 600);
        let (send, mut write) =
            (Packet::send(0, &bytes), Packet::write(0, buffers[3].all(), &bytes));
        write[2] = write[2].clone().immediate(7);

        writer.expect(&write[..2], &[]);
        sender.expect(&send[..2], &[]);
        assert_eq!(take(&other, 0), 1);
        writer.expect(&write[2..], &[Ack(2)]);
        sender.expect(&send[2..], &[Ack(2)]);
        assert_eq!(
            [&sender, &writer].map(|end| end.qp.ended_receives()),
            [[(0, None)], [(2, None)]]
        );
        assert_eq!([buffers[0].bytes(), buffers[3].bytes()], [bytes.clone(), bytes]);

        // Neither a duplicate nor a request that needs no receive takes one.
        srq.post(&[]);
        sender.expect(&send, &[Ack(2)]);
        sender.expect(&Packet::write(3, buffers[3].all(), b"x"), &[Ack(3)]);
        assert_eq!(take(&other, 1), 3);
    });
}

#[test]
fn an_empty_queue_means_an_rnr_nak_or_a_dropped_message_until_the_next_post() {
    let host = host();
    let (srq, buffer) = (Srq::new(&host), host.region(100));
    let [rc, uc, ud] =
        [Transport::Rc, Transport::Uc, Transport::Ud].map(|kind| Script::on(srq.qp(kind), |_| {}));
    let (send, datagram) = (Packet::send(0, b"early"), [Packet::datagram(QKEY, b"early")]);
    rc.expect(&send, &[Rnr(0)]);
    let counts = counted(&host, || {
        uc.expect(&send, &[]);
        ud.expect(&datagram, &[]);
    });
    assert_eq!(counts, BTreeMap::from([("NoReceive", 2)]));

    (0..3).for_each(|_| srq.post(&[buffer.all()]));
    // A datagram that is not for the queue pair takes nothing.
    ud.expect(&[Packet::datagram(QKEY + 1, b"stray")], &[]);
    ud.expect(&datagram, &[]);
    uc.expect(&send, &[]);
    rc.expect(&send, &[Ack(0)]);
    let ended = [&ud, &uc, &rc].map(|end| {
        end.qp.receive_cqes().iter().map(|cqe| (cqe.index, cqe.length)).collect::<Vec<_>>()
    });
    assert_eq!(ended, [[(0, DATAGRAM_HEADER_BYTES + 5)], [(1, 5)], [(2, 5)]]);
    rc.expect(&Packet::send(1, &[]), &[Rnr(1)]);
    assert_eq!(host.events(), []);
}

#[test]
fn the_limit_event_comes_once_for_each_arming_when_a_message_leaves_fewer() {
    on_one_hart_and_eight(|host| {
        let srq = filled(&host, 8);
        let (script, event) = (connect(&srq), (SrqLimitReached, srq.number(), None));
        let mut psns = 0..;
        let mut events_of_a_message = || {
            take(&script, psns.next().unwrap());
            host.events()
        };
        srq.arm(6);
        assert_eq!([events_of_a_message(), events_of_a_message()], [[], []]);
        assert_eq!(srq.limit(), 6);
        assert_eq!((events_of_a_message(), srq.limit()), (vec![event], 0));
        assert_eq!(events_of_a_message(), []);

        // As in `get_srq_wqe` of Soft-RoCE, only a message raises it, however few are left.
        srq.arm(16);
        assert_eq!(host.events(), []);
        assert_eq!(events_of_a_message(), [event]);
        srq.arm(3);
        srq.arm(0);
        assert_eq!(events_of_a_message(), []);
        srq.arm(1);
        assert_eq!([events_of_a_message(), events_of_a_message()], [vec![], vec![event]]);
    });
}

#[test]
fn a_failed_queue_pair_gives_back_only_the_wqe_that_it_holds_and_then_says_so() {
    on_one_hart_and_eight(|host| {
        let (srq, buffer) = (Srq::new(&host), host.region(2 * MTU));
        (0..4).for_each(|_| srq.post(&[buffer.all()]));
        let [idle, holder, overrun, survivor] = [(); 4].map(|()| connect(&srq));
        let send = Packet::send(0, &[1; 3 * MTU]);

        holder.expect(&send[..1], &[]);
        for (script, flushed) in [(&idle, vec![]), (&holder, vec![(0, Some(Fault::Flushed))])] {
            script.qp.enter(QpState::Error, &script.attributes);
            assert_eq!(
                (host.events(), script.qp.ended_receives()),
                (vec![last_wqe(script)], flushed)
            );
            script.qp.enter(QpState::Error, &script.attributes);
            script.expect(&send, &[]);
            assert_eq!((host.events(), script.qp.ended_receives()), (vec![], vec![]));
        }
        overrun.expect(&send, &[Nak(InvalidRequest, 2)]);
        assert_eq!(overrun.qp.ended_receives(), [(1, Some(Fault::ReceiveTooShort))]);
        assert_eq!(host.events(), [last_wqe(&overrun)]);
        assert_eq!(take(&survivor, 0), 2);

        holder.qp.enter(QpState::Reset, &holder.attributes);
        holder.qp.start(&holder.attributes);
        assert_eq!(take(&holder, 0), 3);
    });
}

/// Otherwise the host could never use that entry of the ring, or its buffer, again.
#[test]
fn a_queue_pair_that_is_destroyed_or_reset_flushes_the_wqe_that_it_holds() {
    on_one_hart_and_eight(|host| {
        let srq = Srq::new(&host);
        let send = Packet::send(0, &[1; 8 * MTU]);
        for (index, destroys) in [(0, true), (1, false)] {
            let (script, buffer) = (connect(&srq), host.region(8 * MTU));
            srq.post(&[buffer.all()]);
            script.expect(&send[..2], &[]);
            script.send(&send[2..5]);
            match destroys {
                true => _ = host.command(Opcode::DestroyQp, &script.qp.qpn),
                false => script.qp.enter(QpState::Reset, &script.attributes),
            }
            let cqes: Vec<_> = script.qp.poll().iter().map(|cqe| (cqe.index, cqe.fault)).collect();
            assert_eq!(cqes, [(index, Fault::Flushed as u8)]);
            host.memory.revoke(buffer.iova);
            script.expect(&send[5..], &[]);
        }
        srq.post(&[]);
        assert_eq!(take(&connect(&srq), 0), 2);
    });
}

/// Checks that the SRQ fails two queue pairs as each needs a WQE, and is reported once.
#[track_caller]
fn assert_failed(srq: &Srq, scripts: &[Script; 2], psn: i32) {
    let fault = Some(Fault::SrqFailed);
    let mut report = vec![(SrqError, srq.number(), fault)];
    for (script, psn) in scripts.iter().zip([psn, 0]) {
        assert_eq!(script.qp.state(), (QpState::ReadyToSend, None));
        script.expect(&Packet::send(psn, &[]), &[Nak(RemoteOperation, psn)]);
        report.extend([(QpFatal, script.qp.qpn.get(), fault), last_wqe(script)]);
        assert_eq!(srq.host.events(), std::mem::take(&mut report));
        assert_eq!(
            (script.qp.state(), script.qp.ended_receives()),
            ((QpState::Error, fault), vec![])
        );
    }
}

#[test]
fn a_senseless_doorbell_fails_the_queue_and_no_other() {
    let [host] = hosts(2);
    let neighbour = filled(&host, 1);
    // It goes back, overruns the ring by one, or is far off.
    for posted in [2, 18, 1 << 31, u32::MAX] {
        let srq = filled(&host, 3);
        let scripts = [(); 2].map(|()| connect(&srq));
        assert_eq!(take(&scripts[0], 0), 0);
        srq.ring(posted);
        srq.post(&[]);
        assert_failed(&srq, &scripts, 1);
    }
    let script = connect(&neighbour);
    assert_eq!(take(&script, 0), 0);

    // Such a queue pair has no receive doorbell of its own.
    script.qp.ring(bar::RECEIVE_DOORBELLS, 1);
    let fatal = (QpFatal, script.qp.qpn.get(), Some(Fault::BadDoorbell));
    assert_eq!(
        (host.events(), script.qp.ended_receives()),
        (vec![fatal, last_wqe(&script)], vec![])
    );
}

#[test]
fn a_failed_queue_stops_uc_and_ud_too_but_draws_no_nak() {
    let host = host();
    let cases =
        [(Transport::Uc, Packet::send(0, &[])), (Transport::Ud, vec![Packet::datagram(QKEY, &[])])];
    for (transport, message) in cases {
        let srq = filled(&host, 1);
        let (script, fault) = (Script::on(srq.qp(transport), |_| {}), Some(Fault::SrqFailed));
        srq.ring(0);
        script.expect(&message, &[]);
        let events = [
            (SrqError, srq.number(), fault),
            (QpFatal, script.qp.qpn.get(), fault),
            last_wqe(&script),
        ];
        assert_eq!((host.events(), script.qp.state()), (events.to_vec(), (QpState::Error, fault)));
    }
}

/// Otherwise a peer could keep a WQE from the other queue pairs with one bad packet.
#[test]
fn a_refused_uc_write_gives_back_the_wqe_that_it_took() {
    let host = host();
    let (srq, buffer) = (filled(&host, 2), host.region(8));
    let script = Script::on(srq.qp(Transport::Uc), |_| {});
    script.expect(&[Packet::write(0, buffer.part(8..9), b"x").remove(0).immediate(1)], &[]);
    assert_eq!(script.qp.ended_receives(), [(0, Some(Fault::RemoteOutOfBounds))]);
    script.expect(&Packet::send(1, &[]), &[]);
    assert_eq!(script.qp.ended_receives(), [(1, None)]);
}

#[test]
fn an_unreadable_ring_fails_the_queue_after_the_wqes_before_it() {
    let [host] = hosts(2);
    let srq = filled(&host, 2);
    let scripts = [(); 2].map(|()| connect(&srq));
    host.memory.unmap(srq.arguments.iova, 4096);
    srq.post(&[]);
    assert_eq!([take(&scripts[0], 0), take(&scripts[0], 1)], [0, 1]);
    assert_failed(&srq, &scripts, 2);
}

#[test]
fn a_destroyed_queue_leaves_its_ring_alone_and_nothing_to_the_next_with_its_number() {
    let host = host();
    let (mut srq, buffer) = (Srq::with(&host, PD, 6, false), host.region(8));
    for fails in [false, true, true, false] {
        let scripts = [(); 2].map(|()| connect(&srq));
        scripts[0].expect(&Packet::send(0, &[]), &[Rnr(0)]);
        srq.post(&[]);
        assert_eq!((take(&scripts[0], 0), srq.limit(), host.events()), (0, 0, vec![]));
        srq.arm(60);
        if fails {
            srq.ring(0);
            assert_failed(&srq, &scripts, 1);
        }
        scripts.iter().for_each(|script| script.qp.destroy());
        // These are still being fetched when it goes.
        (0..40).for_each(|_| srq.post(&[buffer.all()]));
        srq.destroy();
        srq.ring(42);
        host.assert_sound();

        srq.arguments.iova = host.lend(4096, Grant::Read);
        srq.posted.set(0);
        host.command(Opcode::CreateSrq, &srq.arguments);
    }
}

#[test]
fn the_keys_of_a_shared_receive_belong_to_the_queues_protection_domain() {
    let host = host();
    let srq = Srq::with(&host, FOREIGN_PD, 4, false);
    let (own, queues) = (host.region(8), host.region_in(FOREIGN_PD, Access(0xF), 8));
    host.memory.grant(queues.iova, 8, Grant::Write);
    [&queues, &own].iter().for_each(|buffer| srq.post(&[buffer.all()]));
    let shape = |qpn| Shape { qpn: Some(Qpn::new(qpn)), srq: Some(&srq), ..Shape::default() };
    let [script, writer] =
        [70, 71].map(|qpn| Script::on(Qp::shaped(&host, Transport::Rc, shape(qpn)), |_| {}));

    // Both keys are in the MR cache when the wrong use of each comes.
    script.expect(&Packet::write(0, own.all(), b"a WRITE."), &[Ack(0)]);
    script.expect(&Packet::send(1, b"a SEND.."), &[Ack(1)]);
    script.expect(&Packet::send(2, b"refused."), &[Nak(RemoteOperation, 2)]);
    assert_eq!(script.qp.ended_receives(), [(0, None), (1, Some(Fault::LocalKeyForeign))]);
    writer.exchange(&Packet::write(0, queues.all(), b"refused."));
    assert_eq!(writer.qp.state(), (QpState::Error, Some(Fault::RemoteKeyForeign)));
    assert_eq!([own.bytes(), queues.bytes()], [b"a WRITE.", b"a SEND.."]);
}
