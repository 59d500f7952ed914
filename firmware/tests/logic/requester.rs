//! A requester against a peer that acknowledges only what asks, and with no timer to save it.

use ferronic_bindings::host::command::{Opcode, QpState, RegisterMr};
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Key;
use ferronic_bindings::wire::roce::Nak;
use ferronic_rig::{ALL_RIGHTS, Host, PD, Packet, Script, for_seeds, work};

use crate::stand_in::{Options, hosts};

/// A connection that has sent enough for its WQEs to share ACKs.
fn streaming(script: Script) -> Script {
    script.qp.post(&[work::send(&[]); 4]);
    script.acknowledge_when_asked();
    assert_eq!(script.qp.sent().len(), 4);
    script
}

#[test]
fn a_send_before_a_registration_gets_its_ack() {
    for_seeds("logic", 0..10, |seed| {
        let [host] = hosts(Options { seed, ..Options::default() });
        let (script, fast) = (streaming(Script::new(&host)), host.fast_region(8));
        script.qp.post(&[work::send(&[]), work::register(&fast)]);
        script.acknowledge_when_asked();
        assert_eq!(script.qp.sent(), [4, 5]);
        assert!(host.count("retransmissions") <= 1);
    });
}

#[test]
fn a_send_before_the_invalidation_of_its_key_gets_its_ack() {
    for_seeds("logic", 0..10, |seed| {
        let [host] = hosts(Options { seed, ..Options::default() });
        let (other, fast) = (Script::new(&host), host.fast_region(8));
        other.qp.post(&[work::register(&fast)]);
        assert_eq!(other.qp.sent(), [0]);
        let script = streaming(Script::new(&host));
        script.qp.post(&[work::send(&[fast.all()]), work::invalidate(fast.key)]);
        script.acknowledge_when_asked();
        assert_eq!(script.qp.sent(), [4, 5]);
    });
}

/// A buffer for the longest READ. No response comes, so its region needs no memory.
fn longest_buffer(host: &Host) -> Sge {
    let key = Key::new(host.new_number() << 8);
    let (iova, address, length) = (1 << 40, 0, MAX_MESSAGE.into());
    let region = RegisterMr { iova, address, length, key, pd: PD, access: ALL_RIGHTS };
    host.command(Opcode::RegisterMr, &region);
    Sge { address, length: MAX_MESSAGE, key }
}

#[test]
fn a_read_that_takes_half_of_the_psns_goes_only_when_nothing_is_in_flight() {
    let [host] = hosts(Options::default());
    let (script, buffer) = (streaming(Script::new(&host)), longest_buffer(&host));
    // This one has the key cached.
    script.qp.post(&[work::read(Sge { length: 1, ..buffer }, buffer)]);
    assert_eq!(script.take().len(), 1);
    script.qp.post(&[work::send(&[]), work::read(buffer, buffer)]);
    assert!(script.take().iter().all(|packet| packet.psn() <= 5));
}

#[test]
fn a_send_that_cannot_go_again_but_had_arrived_blames_no_other() {
    for_seeds("logic", 0..10, |seed| {
        let [host] = hosts(Options { seed, ..Options::default() });
        let (script, source) = (Script::new(&host), host.region(8));
        script.qp.post(&[work::send(&[]), work::send(&[source.all()])]);
        script.take();
        host.deregister(&source);
        script.exchange(&[Packet::nak(Nak::Sequence, 0)]);
        script.exchange(&[Packet::ack(1)]);
        script.qp.post(&[work::send(&[])]);
        script.acknowledge_when_asked();
        assert_eq!(script.qp.sent(), [0, 1, 2]);
    });
}

#[test]
fn a_read_that_takes_half_of_the_psns_waits_for_its_response() {
    let [host] = hosts(Options::default());
    let (script, buffer) = (Script::new(&host), longest_buffer(&host));
    script.qp.post(&[work::read(buffer, buffer)]);
    let asked: u32 = script.take().iter().map(|request| request.named().length).sum();
    assert_eq!(asked, 192 << 10, "a first window");
    // This has the requester look for work to complete.
    script.qp.enter(QpState::SendDrained, &script.attributes);
    assert_eq!(script.qp.sent(), []);
}
