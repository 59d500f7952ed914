//! Objects that go away under traffic, and the next ones with their numbers.

use std::time::Duration;

use ferronic_bindings::host::command::{Access, Opcode, QpState, RegisterMr, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::Nak::{RemoteAccess, Sequence};
use ferronic_bindings::wire::roce::Opcode::SendOnly;
use ferronic_rig::Brief::{Ack, Is, Nak, Rnr};
use ferronic_rig::{
    ALL_RIGHTS, FIRST_PSN, FOREIGN_PD, MTU, Packet, Qp, Script, attributes, briefs, payloads,
    peer_route, work,
};

use super::hosts;

const LENGTH: usize = 24 * MTU;
/// Where the next connection's PSNs start.
const LATER: i32 = 5000;

/// One that has never had a WQE goes at once, and one that has must wait for its fetch.
#[test]
fn a_queue_pair_destroyed_in_init_leaves_its_rings_alone_and_its_slot_fit() {
    let [host] = hosts(1);
    let buffer = host.region(8);
    let create = || Qp::with(&host, Transport::Rc, Qpn::new(7), [4, 4, 6]);
    for receives in [0, 16] {
        let old = create();
        old.enter(QpState::Init, &attributes(peer_route(), old.qpn));
        (0..receives).for_each(|_| old.post_receive(&[buffer.all()]));
        old.destroy();
        host.assert_sound();

        let new = Script::on(create(), |_| {});
        new.expect(&Packet::send(0, b"early"), &[Rnr(0)]);
        new.qp.post_receive(&[buffer.all()]);
        new.expect(&Packet::send(0, b"in time"), &[Ack(0)]);
        assert_eq!(new.qp.received(), [7]);
        new.qp.destroy();
    }
}

#[test]
fn nothing_of_a_queue_pair_destroyed_under_traffic_reaches_the_next_in_its_slot() {
    for harts in [1, 2, 8] {
        let [host] = hosts(harts);
        let buffers = [(); 3].map(|()| host.region(LENGTH));
        let [source, written, fetched] = [0, 1, 2].map(|index| buffers[index].all());
        let create = |qpn| Qp::with(&host, Transport::Rc, Qpn::new(qpn), [4, 4, 6]);
        for moment in 0..12 {
            let old = Script::on(create(7), |attributes| attributes.ack_timeout = 4);
            let requests = [
                vec![Packet::read(0, source)],
                Packet::write(24, written, &[1; LENGTH]),
                Packet::send(48, &[2; LENGTH]),
            ];
            let frames = [requests.concat(), Packet::response(0, &[3; LENGTH])].concat();
            old.qp.post_receive(&[written]);
            old.qp.post(&[work::read(fetched, source), work::send(&[source])]);
            old.send(&frames[..36]);
            host.machine.run_for(Duration::from_nanos(1500) * moment);
            old.send(&frames[36..60]);
            old.qp.destroy();
            let writes = host.memory.writes();

            // The driver changes the number's high bits. Without that, the PSNs must tell.
            let same_number = moment % 2 == 1;
            let new = Script::on(create(if same_number { 7 } else { 7 + MAX_QPS }), |qp| {
                qp.peer_qpn = old.qp.qpn;
                if same_number {
                    qp.send_psn = FIRST_PSN.plus(LATER as u32).get();
                    qp.receive_psn = qp.send_psn;
                }
            });
            let first = if same_number { LATER } else { 0 };
            new.take();
            new.qp.post_receive(&[written]);
            new.qp.post(&[work::send(&[])]);
            new.expect(&[], &[Is(SendOnly, first)]);
            old.send(&[&frames[60..], &frames[..], &[Packet::ack(0), Packet::ack(47)]].concat());
            assert!(briefs(&new.take()).iter().all(|answer| *answer == Ack(LATER - 1)));
            assert_eq!(new.wait().1, [], "the old timer ran");
            assert_eq!((host.memory.writes(), new.qp.poll()), (writes, vec![]));

            new.send(&[Packet::ack(first)]);
            new.expect(&Packet::send(first, b"new"), &[Ack(first)]);
            assert_eq!((new.qp.sent(), new.qp.received()), (vec![0], vec![3]));
            new.qp.destroy();
        }
        assert!(host.events().iter().all(|event| event.0 == EventKind::Established));
    }
}

#[test]
fn a_reset_forgets_an_open_message_a_gap_and_the_answers_kept() {
    let [host] = hosts(1);
    let (script, buffer) = (Script::new(&host), host.region(LENGTH));
    let (read, write) =
        (Packet::read(0, buffer.part(0..1)), Packet::write(1, buffer.all(), &[1; LENGTH]));
    script.exchange(&[std::slice::from_ref(&read), &write[..4], &write[5..]].concat());
    script.qp.enter(QpState::Reset, &script.attributes);
    let mut attributes = script.attributes;
    attributes.receive_psn = FIRST_PSN.plus(4).get();
    script.qp.start(&attributes);
    script.expect(&[read], &[]);
    script.expect(&write[4..], &[Nak(Sequence, 4)]);
    assert_eq!(script.expect(&Packet::write(4, buffer.all(), b"x"), &[Ack(4)])[0].msn(), 1);
}

#[test]
fn a_region_deregistered_under_traffic_is_never_touched_again() {
    for harts in [1, 2, 8] {
        let [host] = hosts(harts);
        for moment in 0..6 {
            let (script, region) = (Script::new(&host), host.region(200 * MTU));
            let write = Packet::write(0, region.all(), &vec![1; region.length]);
            let reading = moment % 2 == 1;
            let reads = [0, 200, 400].map(|psn| Packet::read(psn, region.all()));
            script.send(if reading { &reads } else { &write[..150] });
            host.machine.run_for(Duration::from_micros(2) * moment);
            host.deregister(&region);
            script.take();
            script.exchange(if reading { &reads[..1] } else { &write[150..] });
            assert_eq!(script.qp.state(), (QpState::Error, Some(Fault::RemoteKeyInvalid)));
            host.assert_sound();
        }
    }
}

#[test]
fn a_key_invalidated_on_one_hart_stops_a_write_on_another() {
    for (harts, slots) in [(2, [10, 11]), (8, [7, 2]), (8, [3, 8])] {
        let [host] = hosts(harts);
        let [writer, owner] = slots.map(|qpn| {
            Script::on(Qp::with(&host, Transport::Rc, Qpn::new(qpn), [4, 4, 6]), |_| {})
        });
        let fast = host.fast_region(LENGTH);
        owner.qp.post(&[work::register(&fast)]);
        assert_eq!(owner.qp.sent(), [0]);
        let write = Packet::write(0, fast.all(), &[1; LENGTH]);
        writer.expect(&write[..9], &[]);
        owner.qp.post(&[work::invalidate(fast.key)]);
        assert_eq!(owner.qp.sent(), [1]);
        host.memory.revoke(fast.iova);
        writer.expect(&write[9..], &[Nak(RemoteAccess, 9)]);
    }
}

#[test]
fn a_region_registered_again_under_traffic_is_never_touched_by_its_old_key() {
    for harts in [1, 8] {
        let [host] = hosts(harts);
        for moment in 0..4 {
            let (script, [old, new]) =
                (Script::new(&host), [200 * MTU, 8].map(|size| host.region(size)));
            let write = Packet::write(0, old.all(), &vec![1; old.length]);
            let reading = moment % 2 == 1;
            let reads = [0, 200, 400].map(|psn| Packet::read(psn, old.all()));
            script.send(if reading { &reads } else { &write[..150] });
            host.machine.run_for(Duration::from_micros(2) * (moment + 1));
            let key = work::next_key(old.key);
            host.command(Opcode::ReregisterMr, &RegisterMr { key, ..new.registration(ALL_RIGHTS) });
            host.memory.revoke(old.iova);
            script.take();
            script.exchange(if reading { &reads[..1] } else { &write[150..] });
            assert_eq!(script.qp.state(), (QpState::Error, Some(Fault::RemoteKeyInvalid)));

            Script::new(&host)
                .expect(&Packet::write(0, Sge { key, ..new.all() }, b"new key."), &[Ack(0)]);
            assert_eq!(new.bytes(), b"new key.");
            host.assert_sound();
        }
    }
}

#[test]
fn a_cached_key_that_is_registered_again_has_only_its_new_rights_bounds_and_domain() {
    let [host] = hosts(2);
    let changes: [(fn(&mut RegisterMr), _); 3] = [
        (|new| new.access = Access::REMOTE_READ, Fault::RemoteKeyForbids),
        (|new| new.length -= 1, Fault::RemoteOutOfBounds),
        (|new| new.pd = FOREIGN_PD, Fault::RemoteKeyForeign),
    ];
    for (change, fault) in changes {
        let (script, region) = (Script::new(&host), host.region(8));
        script.expect(&Packet::write(0, region.all(), b"allowed."), &[Ack(0)]);
        let mut new = region.registration(ALL_RIGHTS);
        change(&mut new);
        host.command(Opcode::ReregisterMr, &new);
        script.expect(&Packet::write(1, region.all(), b"refused."), &[Nak(RemoteAccess, 1)]);
        assert_eq!((script.qp.state().1, region.bytes()), (Some(fault), b"allowed.".to_vec()));
    }
}

/// The READ needs more descriptors than a QP may have, so its last is still to be queued when the SEND comes.
#[test]
fn a_send_that_invalidates_a_key_lets_the_read_before_it_finish() {
    const PACKETS: i32 = 2000;
    let [host] = hosts(1);
    let (script, fast) = (Script::new(&host), host.fast_region(PACKETS as usize * MTU));
    script.qp.post(&[work::register(&fast)]);
    script.qp.post_receive(&[]);
    assert_eq!(script.qp.sent(), [0]);
    let send = [Packet::new(SendOnly, PACKETS).invalidating(fast.key)];
    script.send(&[Packet::read(0, fast.all())]);
    let mut answers = script.exchange(&send);
    assert_eq!(briefs(&answers.split_off(PACKETS as usize)), [Nak(Sequence, PACKETS)]);
    assert!(payloads(&answers) == fast.bytes());
    script.expect(&send, &[Ack(PACKETS)]);
    assert_eq!(script.qp.received(), [0]);
    script.expect(&[Packet::read(PACKETS + 1, fast.all())], &[Nak(RemoteAccess, PACKETS + 1)]);
}
