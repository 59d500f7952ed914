//! A CNP slows the queue pair that it names, if it comes from that one's peer, and no other.

use std::iter;
use std::net::Ipv4Addr;

use ferronic_bindings::wire::frame;
use ferronic_rig::{MTU, Packet, Script, frame_from, work};

use super::{counted, on_one_hart_and_eight};

/// The packets in a first window.
const WINDOW: usize = (192 << 10) / MTU;

fn cnp(script: &Script) -> Packet {
    Packet::from(&frame::Packet::cnp(script.qp.qpn))
}

/// Acknowledges nothing but a first message, and returns how many packets of a long one then go.
fn window_after(script: &Script, disturb: impl FnOnce()) -> usize {
    let source = script.host.region(4 * WINDOW * MTU);
    script.qp.post(&[work::send(&[])]);
    script.take();
    disturb();
    script.exchange(&[Packet::ack(0)]);
    script.qp.post(&[work::write(source.all(), source.all())]);
    script.take().len()
}

#[test]
fn a_flood_of_cnps_slows_only_its_own_queue_pair() {
    on_one_hart_and_eight(|host| {
        let [victim, other] = [(); 2].map(|()| Script::new(&host));
        let flood = || {
            let cnps = Vec::from_iter(iter::repeat_n(cnp(&victim), 300));
            let counts = counted(&host, || drop(victim.exchange(&cnps)));
            assert_eq!(Vec::from_iter(counts), [("cnps_received", 300)]);
        };
        assert!(window_after(&victim, flood) < WINDOW / 8);
        assert!(window_after(&other, flood) >= WINDOW);
    });
}

#[test]
fn a_cnp_from_a_stranger_is_dropped() {
    on_one_hart_and_eight(|host| {
        let script = Script::new(&host);
        let forged = frame_from(Ipv4Addr::new(192, 0, 2, 99), &host, script.qp.qpn, &cnp(&script));
        let forge = || {
            let counts = counted(&host, || {
                host.machine.send(&forged);
                host.machine.settle();
            });
            assert_eq!(Vec::from_iter(counts), [("wrong_peer", 1)]);
        };
        assert!(window_after(&script, forge) >= WINDOW);
    });
}
