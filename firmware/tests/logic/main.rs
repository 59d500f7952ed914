//! Tests of the firmware's logic on the host, for what needs more runs than the RTL has time for.

mod commands;
mod delivery;
mod mixed;
mod requester;
mod scheduler;
mod sharing;
mod stand_in;
mod windows;

use fastrand::Rng;
use ferronic_bindings::host::command::Transport;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::roce::Opcode;
use ferronic_rig::Brief::Ack;
use ferronic_rig::mutation::{flood_with_frames, flood_with_wqes};
use ferronic_rig::{FIRST_PSN, Packet, Qp, Script, Target, for_seeds, work};

use self::stand_in::{Options, hosts};

#[test]
fn no_frame_or_wqe_makes_it_panic_hang_or_stray() {
    for_seeds("logic", 0..12, |seed| {
        let [host] = hosts(Options { seed, ..Options::default() });
        let (mut target, mut rng) = (Target::new(&host, 6), Rng::with_seed(seed));
        flood_with_wqes(&mut target, &mut rng, 3000);
        flood_with_frames(&mut target, &mut rng, 20_000, 1 + seed as usize);
        target.assert_serves();
    });
}

#[test]
fn a_stream_never_waits_for_an_ack_that_it_has_not_asked_for() {
    for_seeds("logic", 0..40, |seed| {
        let ([host], mut rng) =
            (hosts(Options { seed, ..Options::default() }), Rng::with_seed(seed));
        let script = Script::on(Qp::with(&host, Transport::Rc, Qpn::new(9), [7, 4, 8]), |_| {});
        let source = host.region(8);
        // Each change of length ends a batch.
        let post = |count: i32, rng: &mut Rng| {
            let send = |_| work::send(&[source.part(0..rng.usize(7..=8))]);
            script.qp.post(&(0..count).map(send).collect::<Vec<_>>());
        };
        // A few more than the 32 that can be in flight.
        post(rng.i32(33..38), &mut rng);
        let (mut acknowledged, mut last_asking) = (0, 0);
        for _ in 0..300 {
            let mut asking = script.take().into_iter().filter(Packet::asks);
            last_asking = asking.next_back().map_or(last_asking, |packet| packet.psn());
            assert!(last_asking >= acknowledged, "none in flight asks, from {acknowledged} on");
            // The peer acknowledges a few at a time, and nothing beyond the last that asked.
            let count = rng.i32(1..=4).min(last_asking + 1 - acknowledged);
            acknowledged += count;
            post(count, &mut rng);
            host.machine.settle();
            script.send(&[Packet::ack(acknowledged - 1)]);
            host.machine.settle();
            assert_eq!(script.qp.sent().len(), count as usize);
        }
    });
}

#[test]
fn the_msn_wraps_and_no_answer_is_taken_from_the_last_lap_of_psns() {
    const PSN_AT: std::ops::Range<usize> = 51..54;
    const LAST: u32 = (1 << 24) - 2;
    let [host] = hosts(Options::default());
    let (script, word) = (Script::new(&host), host.region_of(&[0; 8]));
    let original = || {
        let answers = script.exchange(&[Packet::atomic(Opcode::FetchAdd, 0, word.all(), 1, 0)]);
        answers[0].headers.atomic_ack.unwrap().original.get()
    };
    assert_eq!(original(), 0);
    let mut frame = script.frame(&Packet::new(Opcode::WriteOnly, 0).asking(false));
    for count in 1..LAST {
        let psn: Psn = FIRST_PSN.plus(count);
        frame[PSN_AT].copy_from_slice(&psn.get().to_be_bytes()[1..]);
        host.machine.send(&frame);
        if count % 16 == 0 {
            host.machine.settle();
        }
    }
    for (psn, msn) in [(-2, 0xFF_FFFF), (-1, 0)] {
        let ack = script.expect(&[Packet::new(Opcode::WriteOnly, psn)], &[Ack(psn)]);
        assert_eq!(ack[0].msn(), msn);
    }
    assert_eq!([original(), original(), word.word()], [1, 1, 2]);
}
