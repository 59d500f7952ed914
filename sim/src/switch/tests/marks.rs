//! ECN marks, from a long queue and from a filter, and what else befalls a tagged frame.

use std::sync::mpsc;
use std::time::Duration;

use super::packets::{CE, ECT, FULL, packet, tagged};
use super::*;

/// Two ports send 2,000 copies each of a frame to a third, so that its queue rises and falls by one
/// frame at a time. Returns the bytes that were behind each frame as it left, and the frame.
fn through_a_long_queue(ecn: Option<Ecn>, sent: &[u8]) -> (Switch, Vec<(usize, Vec<u8>)>) {
    let config = Config { ecn, buffer: 16 << 20, ..Config::default() };
    let (mut switch, [a, b, c]) = configured(Peer::Card, &config);
    link(&mut switch, c).send(0, &frame(BROADCAST, 6, 60, 0));
    switch.run(END);
    let (note, departures) = mpsc::channel();
    switch.observer = Some(Box::new(move |d| note.send((d.queued, d.frame.to_vec())).unwrap()));
    for port in [a, b].repeat(2000) {
        link(&mut switch, port).send(1000 * NS, sent);
    }
    let arrivals = drain(&mut switch, c);
    let departures = Vec::from_iter(departures.try_iter());
    assert!(arrivals.iter().map(|(_, got)| &*got.frame).eq(departures.iter().map(|d| &d.1[..])));
    (switch, departures)
}

#[test]
fn marks_grow_from_kmin_to_kmax_and_change_nothing_else() {
    let ecn = Ecn { kmin: 200 * FULL, kmax: 1800 * FULL, pmax: 0.5 };
    for (has_tag, ect) in [(false, ECT), (true, 0b01)] {
        let form = |frame: Vec<u8>| if has_tag { tagged(&frame, 3, 10) } else { frame };
        let [sent, marked] = [ect, CE].map(|bits| form(packet(6, 2, 0x68 | bits)));
        let (switch, departures) = through_a_long_queue(Some(ecn), &sent);
        assert!(departures.iter().all(|(_, frame)| [&sent, &marked].contains(&frame)));
        let share = |frames: std::ops::Range<usize>| {
            let band = departures.iter().filter(|(queued, _)| frames.contains(&(queued / FULL)));
            let marks = band.clone().filter(|(_, frame)| *frame == marked);
            marks.count() as f64 / band.count() as f64
        };
        assert_eq!([share(0..200), share(1801..4000)], [0.0, 1.0]);
        for (frames, expected) in [(200..1000, 0.125), (1000..1800, 0.375)] {
            assert!((share(frames.clone()) - expected).abs() < 0.04, "{}", share(frames));
        }
        let marks = departures.iter().filter(|(_, frame)| *frame == marked).count();
        assert_eq!(switch.counters.marks, marks as u64);
    }
}

#[test]
fn a_mark_tells_of_the_queue_that_a_packet_leaves_behind() {
    let ecn = Ecn { kmin: 10 * FULL, kmax: 10 * FULL, pmax: 0.0 };
    let (_, departures) = through_a_long_queue(Some(ecn), &packet(6, 2, ECT));
    // The last packets joined the queue at its longest.
    let unmarked = departures.iter().rev().take_while(|(_, frame)| frame[15] == ECT);
    assert_eq!(unmarked.count(), 11);
}

#[test]
fn only_a_sound_packet_with_an_ect_bit_is_marked_and_only_if_ecn_is_on() {
    let mut damaged = packet(6, 2, ECT);
    damaged[22] ^= 1;
    let on = Some(Ecn::default());
    for (ecn, sent) in [(on, packet(6, 2, 0x68)), (on, damaged), (None, packet(6, 2, ECT))] {
        let (switch, departures) = through_a_long_queue(ecn, &sent);
        assert!(departures.iter().all(|(_, frame)| *frame == sent));
        assert_eq!(switch.counters.marks, 0);
    }
}

#[test]
fn a_filter_marks_and_delays() {
    let (mut switch, [a, b]) = switch(Peer::Card, Faults::default());
    let mut verdicts =
        [Verdict::Delay(Duration::from_micros(7)), Verdict::Mark, Verdict::Mark].into_iter();
    switch.filter = Some(Box::new(move |_| verdicts.next().unwrap()));
    for traffic_class in [0x20 | ECT, 0x40 | ECT, 0x60] {
        link(&mut switch, a).send(0, &packet(4, 2, traffic_class));
    }
    let arrivals = drain(&mut switch, b);
    let expected = [0x40 | CE, 0x60, 0x20 | ECT].map(|class| packet(4, 2, class));
    assert!(arrivals.iter().map(|(_, got)| got.frame.to_vec()).eq(expected));
    assert_eq!((arrivals[2].1.time_of(0), switch.counters.marks), (7250 * NS + 8 * BYTE, 1));
}

#[test]
fn cnps_are_counted_with_or_without_a_tag() {
    let (mut switch, [a, _]) = switch(Peer::Card, Faults::default());
    let mut cnp = packet(4, 2, 0xC0);
    cnp[42] = 0x81;
    let mut other_port = cnp.clone();
    other_port[37] ^= 1;
    for frame in [tagged(&cnp, 6, 10), cnp, other_port, packet(4, 2, 0xC0)] {
        link(&mut switch, a).send(0, &frame);
    }
    switch.run(END);
    assert_eq!(switch.counters.cnps, 2);
}

#[test]
fn damage_that_the_fcs_hides_spares_a_tag() {
    let (mut switch, [a, b]) = switch(Peer::Card, Faults { corrupt: 1.0, ..Faults::default() });
    let sent = tagged(&frame(4, 2, 60, 0), 3, 10);
    (0..1000).for_each(|_| link(&mut switch, a).send(0, &sent));
    let hidden = Vec::from_iter(drain(&mut switch, b).into_iter().filter(|(_, got)| !got.bad_fcs));
    assert!((400..600).contains(&hidden.len()), "{}", hidden.len());
    assert!(hidden.iter().all(|(_, got)| got.frame[..18] == sent[..18] && *got.frame != sent));
}

#[test]
fn no_header_upsets_the_switch() {
    let router = vec![
        Subnet::new([192, 0, 2, 254].into(), 24).on_vlan(10),
        Subnet::new([10, 0, 0, 1].into(), 8),
    ];
    let ecn = Some(Ecn { kmin: 0, kmax: 0, pmax: 1.0 });
    let config = Config { router, ecn, pfc: true, ..Config::default() };
    let (mut switch, [a, b, _]) = configured(Peer::Card, &config);
    let mut rng = Rng::with_seed(1);
    for n in 0..20_000 {
        let mut bytes = packet(4, 2, ECT)[..rng.usize(42..120)].to_vec();
        bytes[..6].copy_from_slice(&[SWITCH_MAC, [4; 6]][rng.usize(..2)]);
        bytes[rng.usize(12..42)] = rng.u8(..);
        // A good checksum lets the damage get further.
        bytes[24..26].fill(0);
        let checksum = ferronic_bindings::wire::ip::checksum(&bytes[14..34]);
        bytes[24..26].copy_from_slice(&checksum.to_be_bytes());
        let bytes = if rng.bool() { tagged(&bytes, 0, 10) } else { bytes };
        link(&mut switch, [a, b][n % 2]).send(0, &bytes);
    }
    switch.run(END);
    assert!(switch.due() == NEVER && switch.counters.marks > 0);
}
