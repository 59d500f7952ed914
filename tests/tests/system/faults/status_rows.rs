//! Every row of the status table, provoked on the RTL.

mod rows;
mod scene;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::{Fault, WcStatus};
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::host::work::{SendOpcode, SendWqe};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::Opcode::UdSendOnly;
use ferronic_rig::Brief::Is;
use ferronic_rig::{Host, MTU, Packet, Qp, Script, arrivals, briefs, peer_route, work};

use self::scene::{Scene, ended, flushed};
use super::hosts;

#[test]
fn every_fault_has_its_nak_statuses_events_and_states() {
    let hosts = hosts(2);
    let mut failed = Vec::new();
    for (what, spoil, expected) in rows::rows() {
        println!("row: {what}");
        let malformed = [Fault::BadOpcode, Fault::MalformedWqe, Fault::MessageTooLong];
        let checked = catch_unwind(AssertUnwindSafe(|| {
            let (mut scene, before) = (Scene::new(&hosts), hosts[0].counts()["bad_wqes"]);
            spoil(&mut scene);
            scene.check(expected);
            let counted = hosts[0].counts()["bad_wqes"] - before;
            assert_eq!(counted, u64::from(malformed.contains(&expected.requester.1)));
        }));
        if checked.is_err() {
            failed.push(what);
            hosts.iter().for_each(|host| drop(host.events()));
            arrivals(&*hosts[0].machine);
        }
    }
    assert!(failed.is_empty(), "these rows failed: {failed:#?}");
    overflow_a_completion_queue(&hosts[0]);
    overrun_a_ring(&hosts[0]);
    give_up_on_mads(&hosts[0]);
    turn_bus_mastering_off(&hosts[0]);

    let seen = |fault: &Fault| hosts.iter().any(|host| host.faults_seen.borrow().contains(fault));
    let missing: Vec<_> = Fault::ALL.iter().filter(|fault| !seen(fault)).collect();
    assert!(missing.is_empty(), "no row provokes {missing:?}");
}

fn overflow_a_completion_queue(host: &Rc<Host>) {
    let script = Script::on(Qp::with(host, Transport::Rc, Qpn::new(1000), [4, 4, 1]), |_| {});
    script.qp.post(&[work::send(&[]); 4]);
    script.take();
    script.expect(&[Packet::ack(3)], &[]);
    let fault = Some(Fault::CqOverflow);
    let events = [(EventKind::CqError, script.qp.cq.cq, fault), (EventKind::QpFatal, 1000, fault)];
    assert_eq!(host.events(), events);
    assert_eq!((script.qp.sent(), script.qp.state()), (vec![0, 1], (QpState::Error, fault)));
}

fn overrun_a_ring(host: &Rc<Host>) {
    let script = Script::new(host);
    script.qp.post_receive(&[]);
    script.qp.ring(bar::SEND_DOORBELLS, 17);
    script.expect(&[], &[]);
    let fault = Some(Fault::BadDoorbell);
    assert_eq!(host.events(), [(EventKind::QpFatal, script.qp.qpn.get(), fault)]);
    assert_eq!(ended(script.qp.receive_cqes()), flushed(0..1));
    assert_eq!(script.qp.state(), (QpState::Error, fault));
}

/// The peer gets no ACK for a write that was dropped, wherever in its message that began.
fn turn_bus_mastering_off(host: &Rc<Host>) {
    for placed in [0, 1, 7, 15] {
        let (script, buffer) = (Script::new(host), host.region(16 * MTU));
        let write = Packet::write(0, buffer.all(), &[1; 16 * MTU]);
        script.expect(&write[..placed], &[]);
        host.memory.set_bus_master(false);
        script.expect(&write[placed..], &[]);
        host.memory.set_bus_master(true);
        let fault = Some(Fault::DmaWriteFault);
        assert_eq!(host.events(), [(EventKind::QpFatal, script.qp.qpn.get(), fault)]);
        assert_eq!(script.qp.state(), (QpState::Error, fault));
    }
}

/// None of these stops QP1.
fn give_up_on_mads(host: &Rc<Host>) {
    let script = Script::on(Qp::new(host, Transport::Management), |_| {});
    let (qp, buffer) = (&script.qp, host.region(296));
    let mad = |id| work::mad(buffer.part(0..256), peer_route(), id, 1000);
    let sent =
        || briefs(&arrivals(&*host.machine).into_iter().map(|(_, mad)| mad).collect::<Vec<_>>());
    let outwait = || host.machine.run_for(std::time::Duration::from_millis(2));

    qp.post(&[mad(5)]);
    outwait();
    assert_eq!(sent(), []);
    let timeout = |id, fault| [(id, WcStatus::RespTimeoutErr, Some(fault))];
    assert_eq!(ended(qp.send_cqes()), timeout(5, Fault::MadBacklogTimeout));

    (0..16).for_each(|_| qp.post_receive(&[buffer.all()]));
    qp.post(&[mad(6)]);
    outwait();
    assert!(matches!(sent()[..], [Is(UdSendOnly, _)]));
    assert_eq!(ended(qp.send_cqes()), timeout(6, Fault::MadTimeout));

    qp.post(&[mad(7), SendWqe { opcode: SendOpcode::CancelMad as u8, ..mad(7) }]);
    assert_eq!(ended(qp.send_cqes()), [(7, WcStatus::WrFlushErr, Some(Fault::Cancelled))]);
    assert_eq!((qp.state(), host.events()), ((QpState::ReadyToSend, None), vec![]));
}
