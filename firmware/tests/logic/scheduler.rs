//! Many QPs on one hart, which wait in line for its window and its descriptors.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::host::command::Transport;
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::Opcode;
use ferronic_rig::{
    Host, MTU, Packet, Qp, Script, arrivals, for_seeds, payloads, random_bytes, work,
};

use crate::stand_in::{Options, hosts};

/// Messages that a hart's requesters may have in flight.
const WINDOW: usize = 48;
/// A little more than it takes the window to forget them, which is two periods of its timer at most.
const LAPSE: Duration = Duration::from_micros(600);
const FIRST_QPN: u32 = 2;

/// Connections without an ACK timer, so that a lost turn shows.
fn connect(host: &Rc<Host>, count: usize) -> Vec<Script> {
    let qp = |qpn| Qp::with(host, Transport::Rc, Qpn::new(qpn), [6, 4, 7]);
    (FIRST_QPN..).take(count).map(|qpn| Script::on(qp(qpn), |_| {})).collect()
}

/// What the card sends before it comes to rest, by connection.
fn take(scripts: &[Script]) -> Vec<Vec<Packet>> {
    let (machine, mut sent) = (&scripts[0].host.machine, vec![Vec::new(); scripts.len()]);
    machine.settle();
    for (_, packet) in arrivals(&**machine) {
        sent[(packet.headers.bth.qpn.get() - FIRST_QPN) as usize].push(packet);
    }
    sent
}

#[test]
fn requesters_share_the_window_and_each_gets_its_turns() {
    const MESSAGES: usize = 40;
    for_seeds("logic", 0..20, |seed| {
        let ([host], mut rng) =
            (hosts(Options { seed, ..Options::default() }), Rng::with_seed(seed));
        let scripts = connect(&host, rng.usize(2..60));
        scripts.iter().for_each(|script| script.qp.post(&[work::send(&[]); MESSAGES]));
        let (start, mut acknowledged) = (host.machine.now(), vec![0; scripts.len()]);
        let mut sent = acknowledged.clone();
        while acknowledged.iter().any(|&count| count < MESSAGES) {
            let round = take(&scripts);
            assert!(round.iter().flatten().any(Packet::asks), "they stall at {acknowledged:?}");
            sent.iter_mut().zip(&round).for_each(|(sent, packets)| *sent += packets.len());
            // A QP may go beyond the window by one message, to ask for an ACK.
            let each = sent.iter().zip(&acknowledged).map(|(sent, acked)| sent - acked);
            let counted: usize = each.map(|messages| messages.saturating_sub(1)).sum();
            assert!(
                counted <= WINDOW,
                "{counted} are in flight at {:?}",
                host.machine.now() - start
            );
            for ((script, packets), acked) in scripts.iter().zip(round).zip(&mut acknowledged) {
                if let Some(last) = packets.iter().rfind(|packet| packet.asks()) {
                    script.send(&[Packet::ack(last.psn())]);
                    *acked = last.psn() as usize + 1;
                }
            }
        }
        for script in &scripts {
            assert!(script.qp.sent().into_iter().eq(0..MESSAGES as u32));
        }
        assert_eq!(host.count("retransmissions"), 0);
    });
}

#[test]
fn peers_that_have_vanished_hold_the_window_only_for_a_while() {
    for_seeds("logic", 0..10, |seed| {
        let [host] = hosts(Options { seed, ..Options::default() });
        let scripts = connect(&host, 4);
        let (live, dead) = scripts.split_last().unwrap();
        dead.iter().for_each(|script| script.qp.post(&[work::send(&[]); WINDOW / 3]));
        assert_eq!(take(&scripts).concat().len(), WINDOW);
        live.qp.post(&[work::send(&[])]);
        assert_eq!(live.take(), []);
        host.machine.run_for(LAPSE);
        assert_eq!(live.acknowledge_when_asked().len(), 1);
        assert_eq!(live.qp.sent(), [0]);
        host.machine.run_for(LAPSE);
        assert_eq!(host.machine.settle(), None, "a timer runs although nobody waits");
    });
}

#[test]
fn responders_share_the_descriptors_through_a_drain_and_a_full_window() {
    const PACKETS: usize = 6;
    for_seeds("logic", 0..20, |seed| {
        let ([host], mut rng) =
            (hosts(Options { seed, ..Options::default() }), Rng::with_seed(seed));
        let (scripts, bytes) = (connect(&host, 40), random_bytes(seed, PACKETS * MTU));
        let (source, withdrawn) = (host.region_of(&bytes), host.region(8));
        // These are never acknowledged, and their key makes its deregistration drain the hart.
        for script in &scripts[..3] {
            script.qp.post(&[work::send(&[withdrawn.all()]); WINDOW / 3]);
        }
        assert_eq!(take(&scripts).concat().len(), WINDOW);
        for read in 0..MAX_READS as usize {
            let request = [Packet::read((read * PACKETS) as i32, source.all())];
            scripts.iter().for_each(|script| script.send(&request));
        }
        let write = [Packet::new(Opcode::WriteOnly, MAX_READS as i32 * PACKETS as i32)];
        scripts.iter().for_each(|script| script.send(&write));
        host.machine.run_for(Duration::from_micros(rng.u64(..100)));
        host.deregister(&withdrawn);
        for packets in take(&scripts) {
            assert!(packets.iter().map(Packet::psn).eq(0..=write[0].psn()));
            assert_eq!(payloads(&packets), bytes.repeat(MAX_READS as usize));
        }
    });
}
