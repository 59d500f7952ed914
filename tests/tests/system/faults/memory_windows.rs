//! Memory windows: what a bind allows, and that each way of ending a key ends it at once.

use std::rc::Rc;
use std::time::Duration;

use ferronic_bindings::host::command::{
    Access, AllocWindow, Opcode, QpState, Refusal, RegisterMr, Transport,
};
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_MRS;
use ferronic_bindings::host::work::{SendWqe, Sge};
use ferronic_bindings::ids::{Key, Qpn};
use ferronic_bindings::wire::roce::Nak::{RemoteAccess, Sequence};
use ferronic_bindings::wire::roce::Opcode::{FetchAdd, SendOnly};
use ferronic_rig::Brief::{Ack, Is, Nak};
use ferronic_rig::work::next_key;
use ferronic_rig::{
    GUARD, Host, MTU, PD, Packet, Qp, REMOTE_RIGHTS, Region, Script, arrivals, payloads,
    random_bytes, work,
};
use zerocopy::IntoBytes;

use super::{host, hosts, on_one_hart_and_eight};

/// Performs a WQE that sends nothing.
#[track_caller]
fn perform(script: &Script, wqe: SendWqe) {
    script.qp.post(&[wqe]);
    assert_eq!(script.qp.sent().len(), 1);
}

/// Binds a new window, and returns what a peer calls the range.
#[track_caller]
fn open(script: &Script, kind: u16, range: Sge, access: Access) -> Sge {
    let key = next_key(script.host.window(kind));
    perform(script, work::bind(key, range, access));
    Sge { key, ..range }
}

#[track_caller]
fn assert_denied(script: &Script, packets: &[Packet], fault: Fault) {
    script.expect(packets, &[Nak(RemoteAccess, packets[0].psn())]);
    assert_eq!(script.qp.state(), (QpState::Error, Some(fault)));
}

fn shifted(range: Sge, by: i64) -> Sge {
    Sge { address: range.address.wrapping_add_signed(by), ..range }
}

#[test]
fn a_peer_reaches_all_of_a_window_and_not_a_byte_more() {
    let host = host();
    let zero_based = REMOTE_RIGHTS | Access::ZERO_BASED;
    for (kind, access) in [(1, REMOTE_RIGHTS), (2, REMOTE_RIGHTS), (2, zero_based)] {
        for beyond in [-1, 1] {
            let (script, region) = (Script::new(&host), host.bindable_region(1000));
            let mut window = open(&script, kind, region.part(200..800), access);
            if access == zero_based {
                window.address = 0;
            }
            let (mut bytes, word) = (random_bytes(1, 600), Sge { length: 8, ..window });
            script.expect(&Packet::write(0, window, &bytes), &[Ack(2)]);
            assert_eq!(payloads(&script.exchange(&[Packet::read(3, window)])), bytes);
            script.exchange(&[Packet::atomic_write(6, shifted(word, 592), 5)]);
            script.exchange(&[Packet::atomic(FetchAdd, 7, shifted(word, 592), 1, 0)]);
            bytes[592..].copy_from_slice(6_u64.as_bytes());

            let outside = Packet::write(8, shifted(window, beyond), &[0; 600]);
            assert_denied(&script, &outside, Fault::RemoteOutOfBounds);
            assert_eq!(region.bytes(), [&[GUARD; 200][..], &bytes, &[GUARD; 200]].concat());
        }
    }
}

#[test]
fn a_window_has_its_own_rights_and_is_no_local_key() {
    let host = host();
    let region = host.bindable_region(8);
    let rights = [Access::REMOTE_WRITE, Access::REMOTE_READ, Access::REMOTE_ATOMIC];
    let request = |right: usize, psn, word| match right {
        0 => Packet::write(psn, word, &[1; 8]),
        1 => vec![Packet::read(psn, word)],
        _ => vec![Packet::atomic(FetchAdd, psn, word, 1, 0)],
    };
    for (granted, lacking) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
        let script = Script::new(&host);
        let window = open(&script, 1 + lacking as u16 % 2, region.all(), rights[granted]);
        script.exchange(&request(granted, 0, window));
        assert_denied(&script, &request(lacking, 1, window), Fault::RemoteKeyForbids);
    }
    // The peer's use has put the key in the MR cache, where the local one would find it.
    for (kind, receives) in [(1, false), (1, true), (2, false), (2, true)] {
        let script = Script::new(&host);
        let window = open(&script, kind, region.all(), REMOTE_RIGHTS);
        script.exchange(&[Packet::read(0, window)]);
        if receives {
            script.qp.post_receive(&[window]);
            script.exchange(&Packet::send(1, b"x"));
        } else {
            script.qp.post(&[work::send(&[window])]);
            script.expect(&[], &[]);
        }
        assert_eq!(script.qp.state(), (QpState::Error, Some(Fault::LocalKeyInvalid)));
    }
}

#[test]
fn type_1_serves_every_queue_pair_and_type_2_only_the_one_that_bound_it() {
    on_one_hart_and_eight(|host| {
        let (owner, other, region) =
            (Script::new(&host), Script::new(&host), host.bindable_region(8));
        let windows = [1, 2].map(|kind| open(&owner, kind, region.all(), REMOTE_RIGHTS));
        owner.expect(&Packet::write(0, windows[0], b"type 1"), &[Ack(0)]);
        other.expect(&Packet::write(0, windows[0], b"type 1"), &[Ack(0)]);
        // Both are on one hart, whose MR cache now knows the key.
        owner.expect(&Packet::write(1, windows[1], b"its own."), &[Ack(1)]);
        assert_denied(&other, &Packet::write(1, windows[1], b"another."), Fault::RemoteKeyOtherQp);
        assert_eq!(region.bytes(), b"its own.");
        owner.expect(&Packet::write(2, windows[1], b"still"), &[Ack(2)]);

        // Nor does the next queue pair in that slot inherit it.
        owner.qp.destroy();
        let qpn = Qpn::new(owner.qp.qpn.slot());
        let heir = Script::on(Qp::with(&host, Transport::Rc, qpn, [4, 4, 6]), |_| {});
        heir.exchange(&Packet::write(0, windows[1], b"an heir."));
        assert_eq!((heir.qp.state().0, region.bytes()), (QpState::Error, b"stillwn.".to_vec()));
    });
}

/// A way to end a window's key, given the queue pair that bound it and the key.
type Ending = fn(&Script, Key);

fn rebind(owner: &Script, key: Key) {
    perform(owner, work::bind(next_key(key), owner.host.bindable_region(8).all(), REMOTE_RIGHTS));
}

fn unbinding(key: Key) -> SendWqe {
    work::bind(next_key(key), Sge { address: 0, length: 0, key: Key::new(0) }, Access::NONE)
}

fn unbind(owner: &Script, key: Key) {
    perform(owner, unbinding(key));
}

fn invalidate(owner: &Script, key: Key) {
    perform(owner, work::invalidate(key));
}

fn deallocate(owner: &Script, key: Key) {
    owner.host.command(Opcode::DeregisterMr, &key);
}

const ENDINGS: [(u16, Ending); 5] =
    [(1, rebind), (1, unbind), (1, deallocate), (2, invalidate), (2, deallocate)];

/// A window over a new region, the queue pair that bound it, and for type 1 another that uses it.
fn scene(host: &Rc<Host>, kind: u16, length: usize) -> (Region, Sge, Script, Option<Script>) {
    let (owner, user) = (Script::new(host), (kind == 1).then(|| Script::new(host)));
    let region = host.bindable_region(length);
    let window = open(&owner, kind, region.all(), REMOTE_RIGHTS);
    (region, window, owner, user)
}

/// With several harts, a window of type 1 is used on another than the one that ends it.
#[test]
fn an_ended_key_stops_a_write_in_mid_message_and_a_repeated_read() {
    for harts in [1, 8] {
        let [host] = hosts(harts);
        for (kind, end) in ENDINGS {
            for reads in [false, true] {
                let (region, window, owner, user) = scene(&host, kind, 12 * MTU);
                let user = user.as_ref().unwrap_or(&owner);
                let (write, read) =
                    (Packet::write(0, window, &[1; 12 * MTU]), [Packet::read(0, window)]);
                assert_eq!(
                    user.exchange(if reads { &read } else { &write[..5] }).len(),
                    12 * usize::from(reads)
                );
                end(&owner, window.key);
                host.memory.revoke(region.iova);
                assert_denied(
                    user,
                    if reads { &read } else { &write[5..] },
                    Fault::RemoteKeyInvalid,
                );
                host.assert_sound();
                // Nothing is bound to the region any more.
                host.deregister(&region);
            }
        }
    }
}

fn run_until(host: &Host, has_happened: impl Fn() -> bool) {
    let deadline = host.machine.now() + Duration::from_millis(1);
    while !has_happened() {
        assert!(host.machine.now() < deadline, "it does not happen");
        host.machine.run_for(Duration::from_nanos(100));
    }
}

#[test]
fn a_key_that_ends_under_a_long_response_is_not_read_after_its_completion() {
    for harts in [1, 2] {
        let [host] = hosts(harts);
        for kind in [1, 2] {
            let (region, window, owner, user) = scene(&host, kind, 600 * MTU);
            let user = user.as_ref().unwrap_or(&owner);
            user.send(&[Packet::read(0, window)]);
            run_until(&host, || !arrivals(&*host.machine).is_empty());
            owner.qp.post(&[if kind == 1 {
                unbinding(window.key)
            } else {
                work::invalidate(window.key)
            }]);
            run_until(&host, || !owner.qp.poll().is_empty());
            host.memory.revoke(region.iova);
            assert!(!user.take().is_empty(), "the key did not end in mid-response");
            host.assert_sound();
        }
    }
}

#[test]
fn a_peer_can_invalidate_type_2_which_can_then_be_bound_again() {
    let host = host();
    let (region, window, script, _) = scene(&host, 2, 8);
    script.expect(&Packet::write(0, window, b"first..."), &[Ack(0)]);
    script.qp.post_receive(&[]);
    script.expect(&[Packet::new(SendOnly, 1).invalidating(window.key)], &[Ack(1)]);
    let cqe = script.qp.receive_cqes()[0];
    assert_eq!((cqe.status, cqe.flags, cqe.immediate), (0, WcFlags::INVALIDATED, window.key.get()));

    // The SEND that tells the peer of the new key follows its bind.
    let key = next_key(window.key);
    script.qp.post(&[work::bind(key, region.all(), REMOTE_RIGHTS), work::send(&[])]);
    script.expect(&[], &[Is(SendOnly, 0)]);
    script.expect(&Packet::write(2, Sge { key, ..window }, b"second.."), &[Ack(2)]);
    script.send(&[Packet::ack(0)]);
    let opcodes: Vec<_> =
        script.qp.send_cqes().iter().map(|cqe| (cqe.opcode, cqe.status)).collect();
    assert_eq!(opcodes, [(WcOpcode::BindWindow as u8, 0), (WcOpcode::Send as u8, 0)]);
    assert_denied(&script, &Packet::write(3, window, b"stale..."), Fault::RemoteKeyInvalid);
    assert_eq!(region.bytes(), b"second..");
}

/// A window of type 2 that is bound would refuse a second bind.
#[test]
fn going_back_does_not_bind_again() {
    let host = host();
    let (script, region, key) =
        (Script::new(&host), host.bindable_region(8), next_key(host.window(2)));
    script.qp.post(&[
        work::send(&[]),
        work::bind(key, region.all(), REMOTE_RIGHTS),
        work::send(&[]),
    ]);
    assert_eq!(script.take()[0].psn(), 0);
    assert_eq!(script.exchange(&[Packet::nak(Sequence, 0)])[0].psn(), 0);
    script.send(&[Packet::ack(0)]);
    script.take();
    script.send(&[Packet::ack(1)]);
    assert_eq!(script.qp.sent(), [0, 1, 2]);
    script.expect(&Packet::write(0, Sge { key, ..region.all() }, b"x"), &[Ack(0)]);
}

#[test]
fn a_window_is_bound_and_used_over_uc() {
    let host = host();
    let script = Script::on(Qp::new(&host, Transport::Uc), |_| {});
    for kind in [1, 2] {
        let region = host.bindable_region(600);
        let window = open(&script, kind, region.all(), Access::REMOTE_WRITE);
        script.expect(&Packet::write(0, window, &[1; 600]), &[]);
        if kind == 1 {
            unbind(&script, window.key)
        } else {
            invalidate(&script, window.key)
        }
        script.expect(&Packet::write(3, window, &[2; 600]), &[]);
        assert_eq!(region.bytes(), [1; 600]);
    }
}

#[test]
fn a_region_is_in_use_until_its_last_window_has_gone() {
    let host = host();
    let (script, region) = (Script::new(&host), host.bindable_region(8));
    let windows =
        ENDINGS.map(|(kind, end)| (open(&script, kind, region.all(), REMOTE_RIGHTS), end));
    let again = region.registration(Access::LOCAL_WRITE);
    for (psn, (window, end)) in (0..).zip(windows) {
        for (opcode, arguments) in [
            (Opcode::DeregisterMr, region.key.as_bytes()),
            (Opcode::ReregisterMr, again.as_bytes()),
        ] {
            assert_eq!(host.try_command(opcode as u32, arguments), Err(Refusal::StillInUse));
        }
        script.expect(&Packet::write(psn, window, b"x"), &[Ack(psn)]);
        end(&script, window.key);
    }
    host.deregister(&region);
}

#[test]
fn a_refused_bind_leaves_the_window_as_it_was() {
    let host = host();
    let (region, window, owner, user) = scene(&host, 1, 8);
    let other = host.bindable_region(8);
    owner.qp.post(&[work::bind(next_key(window.key), other.part(1..9), REMOTE_RIGHTS)]);
    assert_eq!(owner.qp.ended_sends(), [(1, Some(Fault::BindOutOfBounds))]);
    user.unwrap().expect(&Packet::write(0, window, b"as ever."), &[Ack(0)]);
    assert_eq!(region.bytes(), b"as ever.");
    host.deregister(&other);
}

#[test]
fn keys_at_the_end_of_the_table_and_beyond_its_size_work_as_any_other() {
    let host = host();
    let (script, memory) = (Script::new(&host), host.bindable_region(8));
    let [region, key] = [MAX_MRS - 1, 900 * MAX_MRS - 2].map(|index| Key::new(index << 8));
    let access = Access::LOCAL_WRITE | Access::BIND_WINDOWS;
    host.command(Opcode::RegisterMr, &RegisterMr { key: region, ..memory.registration(access) });
    host.command(Opcode::AllocWindow, &AllocWindow { key, pd: PD, kind: 1 });
    perform(&script, work::bind(key, Sge { key: region, ..memory.all() }, REMOTE_RIGHTS));
    script.expect(&Packet::write(0, Sge { key, ..memory.all() }, b"far out."), &[Ack(0)]);
    let in_same_slot = Sge { key: Key::new((MAX_MRS - 2) << 8), ..memory.all() };
    assert_denied(&script, &Packet::write(1, in_same_slot, b"x"), Fault::RemoteKeyInvalid);
    assert_eq!(memory.bytes(), b"far out.");
    for key in [key, region] {
        host.command(Opcode::DeregisterMr, &key);
    }
}
