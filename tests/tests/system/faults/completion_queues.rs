//! Completion queues that move to another ring under traffic, and those whose entries have timestamps.

use std::time::Duration;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::{Arm, Fault};
use ferronic_rig::{CQ_VECTOR, Packet, Qp, Script, Shape};

use super::{host, on_one_hart_and_eight};

fn deliver(script: &Script, psns: std::ops::Range<i32>) {
    psns.clone().for_each(|_| script.qp.post_receive(&[]));
    psns.for_each(|psn| script.send(&Packet::send(psn, &[])));
}

#[test]
fn a_resize_under_traffic_loses_and_repeats_no_completion() {
    on_one_hart_and_eight(|host| {
        for has_timestamps in [false, true] {
            let shape = Shape { logs: [0, 5, 5], has_timestamps, ..Shape::default() };
            let script = Script::on(Qp::shaped(&host, Transport::Rc, shape), |_| {});
            for (first, entries_log) in (0..).step_by(29).zip([7, 5, 12, 6]) {
                deliver(&script, first..first + 29);
                host.machine.run_for(Duration::from_nanos(40) * first as u32);
                script.qp.resize_cq(entries_log);
                let expected = (first..first + 29).map(|index| (index as u32, None));
                assert_eq!(script.qp.ended_receives(), expected.collect::<Vec<_>>());
            }
            assert!(script.qp.timestamps.borrow().is_sorted());
            script.take();
        }
    });
}

#[test]
fn a_resized_queue_stays_armed_and_holds_exactly_its_new_size() {
    let host = host();
    for (before, after) in [(1, 3), (4, 1)] {
        let shape = Shape { logs: [0, 4, before], ..Shape::default() };
        let script = Script::on(Qp::shaped(&host, Transport::Rc, shape), |_| {});
        deliver(&script, 0..1);
        assert_eq!(script.qp.received(), [0]);
        script.qp.ring(bar::ARM_DOORBELLS, Arm::new(1, false).0);
        host.machine.settle();
        script.qp.resize_cq(after);
        assert!(!host.take_interrupt(CQ_VECTOR));

        let end = 1 + (1 << after);
        deliver(&script, 1..end);
        assert_eq!(script.qp.state(), (QpState::ReadyToSend, None));
        assert!(host.take_interrupt(CQ_VECTOR));
        deliver(&script, end..end + 1);
        assert_eq!(script.qp.state(), (QpState::Error, Some(Fault::CqOverflow)));
        assert_eq!(script.qp.received().len(), 1 << after);
    }
}

#[test]
fn a_timestamp_lies_between_the_cause_of_its_completion_and_its_arrival() {
    let host = host();
    let shape = Shape { logs: [0, 4, 1], has_timestamps: true, ..Shape::default() };
    let script = Script::on(Qp::shaped(&host, Transport::Rc, shape), |_| {});
    let time = || host.read::<u64>(bar::TIME);
    for psn in 0..5 {
        // The card is idle for most of this, and its time must go on.
        host.machine.run_for(Duration::from_millis(3));
        let before = time();
        match psn {
            4 => {
                script.qp.post_receive(&[]);
                script.qp.enter(QpState::Error, &script.attributes);
            }
            _ => deliver(&script, psn..psn + 1),
        }
        assert_eq!(script.qp.receive_cqes().len(), 1);
        let (stamps, after) = (script.qp.timestamps.take(), time());
        assert!(before < stamps[0] && stamps[0] < after, "{before}, {stamps:?}, {after}");
    }
}
