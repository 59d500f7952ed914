//! Which priority the switch pauses, and which pauses it heeds.

use ferronic_bindings::wire::ethernet::Pause;
use zerocopy::{FromBytes, IntoBytes};

use super::packets::{packet, tagged};
use super::*;

/// Frames with their priorities. A tag's priority wins over the type of service.
fn frames(to: u8, from: u8) -> [(Vec<u8>, usize); 3] {
    let class_3 = packet(to, from, 106);
    [(packet(to, from, 0), 0), (tagged(&class_3, 5, 10), 5), (class_3, 3)]
}

fn with_pfc<const N: usize>() -> (Switch, [Port; N]) {
    configured(Peer::Card, &Config { pfc: true, ..Config::default() })
}

#[test]
fn the_switch_pauses_the_priority_that_found_the_long_queue() {
    for (sent, priority) in frames(6, 2) {
        let (mut switch, [a, b, c]) = with_pfc();
        link(&mut switch, c).send(0, &frame(BROADCAST, 6, 60, 0));
        for port in [a, b].repeat(80) {
            link(&mut switch, port).send(1000 * NS, &sent);
        }
        let pauses = drain(&mut switch, a).split_off(1);
        let pauses = pauses.iter().map(|(_, got)| Pause::read_from_prefix(&got.frame).unwrap().0);
        let asked = pauses.map(|pause| (pause.priorities.get(), pause.quanta[priority].get()));
        assert_eq!(Vec::from_iter(asked), [(1 << priority, u16::MAX), (1 << priority, 0)]);
    }
}

#[test]
fn a_pause_holds_only_the_priority_that_it_names() {
    // The first frame is on the wire when the pause arrives. The second waits by then, or comes later.
    for sent_at in [0, 2000 * NS] {
        for ((sent, priority), paused) in
            frames(4, 2).iter().flat_map(|f| (0..8).map(move |p| (f, p)))
        {
            let (mut switch, [a, b]) = with_pfc();
            let mut pause = Pause::of_all([4; 6], 1000);
            pause.priorities = (1 << paused).into();
            link(&mut switch, b).send(0, pause.as_bytes());
            [0, sent_at].into_iter().for_each(|time| link(&mut switch, a).send(time, sent));
            let held = drain(&mut switch, b)[1].0 > 5120 * NS;
            assert_eq!(held, paused == *priority, "priority {priority}, with {paused} paused");
        }
    }
}
