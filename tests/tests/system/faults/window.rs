//! All the queue pairs of a hart together have no more messages in flight than a peer's hart can queue.

use std::rc::Rc;
use std::time::Duration;

use ferronic_bindings::host::command::QpState;
use ferronic_rig::{Host, Packet, Script, arrivals, work};

use super::on_one_hart_and_eight;

const MTU: usize = 4096;
const MESSAGE: usize = 4 * MTU;
/// The messages that fill the window, and the room that a turn needs.
const FITTING: usize = 48;
const TURN: usize = 8;

/// Queue pairs that have each been given one message, in turn.
fn crowd(host: &Rc<Host>, count: usize) -> Vec<Script> {
    let source = host.region(MESSAGE);
    // The first has an ACK timer, which must not be taken for the window's. If all had, their probes would
    // keep the card busy until the window lapsed.
    let start = |index| {
        let timeout = if index == 0 { 17 } else { 0 };
        Script::with(host, |qp| (qp.mtu_log, qp.ack_timeout) = (MTU.ilog2() as u8, timeout))
    };
    let scripts: Vec<_> = (0..count).map(start).collect();
    scripts.iter().for_each(|script| script.qp.post(&[work::write(source.all(), source.all())]));
    scripts
}

/// Which of them have finished sending a message since this was last asked.
fn senders(scripts: &[Script]) -> Vec<usize> {
    let machine = &scripts[0].host.machine;
    machine.settle();
    let sent = arrivals(&**machine).into_iter().filter(|(_, packet)| !packet.is_probe());
    let sent = sent.map(|(_, packet)| packet.headers.bth);
    let mut senders: Vec<_> = (sent.filter(|bth| bth.ack_request() == 1))
        .filter_map(|bth| scripts.iter().position(|script| script.qp.qpn == bth.qpn.qpn()))
        .collect();
    senders.sort_unstable();
    senders
}

#[test]
fn queue_pairs_take_turns_at_what_an_ack_or_a_failure_frees() {
    on_one_hart_and_eight(|host| {
        let scripts = crowd(&host, FITTING + 3);
        assert_eq!(senders(&scripts), Vec::from_iter(0..FITTING));
        scripts[3..][..TURN - 1].iter().for_each(|script| script.send(&[Packet::ack(3)]));
        assert!(senders(&scripts).is_empty());
        scripts[FITTING].qp.destroy();
        scripts[0].qp.post(&[work::send(&[])]);
        scripts[0].send(&[Packet::ack(3)]);
        assert_eq!(senders(&scripts), [FITTING + 1]);
        scripts[1].qp.enter(QpState::Error, &scripts[1].attributes);
        assert_eq!(senders(&scripts), [FITTING + 2]);
        scripts[2].send(&[Packet::ack(3)]);
        assert_eq!(senders(&scripts), [0]);
    });
}

#[test]
fn peers_that_have_vanished_hold_the_others_up_for_under_a_millisecond() {
    on_one_hart_and_eight(|host| {
        let scripts = crowd(&host, FITTING + 1);
        assert_eq!(senders(&scripts).len(), FITTING);
        host.machine.run_for(Duration::from_micros(600));
        assert_eq!(senders(&scripts), [FITTING]);
    });
}
