//! ACK timeouts and RNR waits, in simulated time, and the limits on their retries.

use std::time::Duration;

use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::wire::roce::Nak::Sequence;
use ferronic_bindings::wire::roce::Opcode::{ReadRequest, SendOnly};
use ferronic_rig::Brief::Is;
use ferronic_rig::{Brief, MTU, Packet, Script, briefs, work};

use super::on_one_hart_and_eight;

/// How long before it comes to rest the card may have sent its last packet.
const SLACK: Duration = Duration::from_micros(12);
/// What that, logging a timeout and failing a queue pair may add to a wait.
const OVERHEAD: Duration = Duration::from_micros(50);

/// Checks that the card sends nothing for `wait`, and then this.
#[track_caller]
fn expect_after(script: &Script, start: Duration, wait: Duration, expected: &[Brief]) {
    assert_eq!(briefs(&script.wait().1), expected);
    let passed = script.host.machine.now() - start;
    assert!((wait..wait + OVERHEAD).contains(&passed), "{passed:?} passed, for {wait:?}");
}

#[test]
fn a_vanished_peer_costs_one_timeout_more_than_the_retries() {
    on_one_hart_and_eight(|host| {
        for (code, retries) in [(4, 0), (8, 1), (14, 7), (17, 3), (25, 1)] {
            let script =
                Script::with(&host, |qp| (qp.ack_timeout, qp.retry_count) = (code, retries));
            let timeout = Duration::from_nanos(4096 << code);
            script.qp.post(&[work::send(&[]); 2]);
            let (requests, mut sent_at) = ([Is(SendOnly, 0), Is(SendOnly, 1)], host.machine.now());
            script.expect(&[], &requests);
            for _ in 0..retries {
                // The peer may only be busy, so it gets one request at a time.
                expect_after(&script, sent_at, timeout, &requests[..1]);
                sent_at = host.machine.now() - SLACK;
            }
            expect_after(&script, sent_at, timeout, &[]);
            let ended = [(0, Some(Fault::AckTimeout)), (1, Some(Fault::Flushed))];
            assert_eq!(script.qp.ended_sends(), ended);
        }
    });
}

#[test]
fn timeout_code_zero_waits_for_ever_and_an_answered_request_never_times_out() {
    on_one_hart_and_eight(|host| {
        for (code, answer) in [(0, vec![]), (6, vec![Packet::ack(0)])] {
            let script = Script::with(&host, |attributes| attributes.ack_timeout = code);
            script.qp.post(&[work::send(&[])]);
            script.take();
            script.exchange(&answer);
            host.machine.run_for(Duration::from_secs(24 * 3600));
            script.expect(&[], &[]);
            assert_eq!(script.qp.state(), (QpState::ReadyToSend, None));
        }
    });
}

#[test]
fn a_peer_that_vanishes_inside_a_read_is_asked_again() {
    on_one_hart_and_eight(|host| {
        let script = Script::with(&host, |qp| (qp.ack_timeout, qp.retry_count) = (6, 2));
        let buffer = host.region(8 * MTU);
        script.qp.post(&[work::read(buffer.all(), buffer.all())]);
        script.take();
        script.expect(&Packet::response(0, &[1; 8 * MTU])[..5], &[]);
        for _ in 0..2 {
            // Hardware placed these packets, and firmware hears of them only with the next one.
            let [Is(ReadRequest, 0..=5)] = briefs(&script.wait().1)[..] else { panic!("no retry") };
        }
        assert_eq!(script.wait().1, []);
        assert_eq!(script.qp.ended_sends(), [(0, Some(Fault::AckTimeout))]);
    });
}

#[test]
fn each_rnr_code_is_waited_out_and_seven_retries_means_no_limit() {
    // In microseconds, by code, as Linux has them.
    const WAITS: [u64; 32] = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920, 2560, 3840,
        5120, 7680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880, 163_840,
        245_760, 327_680, 491_520,
    ];
    on_one_hart_and_eight(|host| {
        // The ACK timer is shorter than most of the waits, and must not cut one short.
        let script = Script::with(&host, |qp| (qp.ack_timeout, qp.retry_count) = (5, 0));
        script.qp.post(&[work::send(&[]); 2]);
        script.take();
        for (code, wait) in (0..).zip(WAITS) {
            let start = host.machine.now();
            // Soft-RoCE adds a sequence NAK for the packet behind, and the network a duplicate.
            script.send(&[Packet::rnr(code, 0), Packet::nak(Sequence, 0), Packet::rnr(code, 0)]);
            let requests = [Is(SendOnly, 0), Is(SendOnly, 1)];
            expect_after(&script, start, Duration::from_micros(wait), &requests);
        }
        script.expect(&[Packet::ack(1)], &[]);
        assert_eq!(script.qp.sent(), [0, 1]);
    });
}

#[test]
fn each_rnr_limit_is_a_count() {
    on_one_hart_and_eight(|host| {
        for limit in 0..7 {
            let script = Script::with(&host, |attributes| attributes.rnr_retry = limit);
            script.qp.post(&[work::send(&[])]);
            let mut tries = 0;
            while !script.wait().1.is_empty() {
                tries += 1;
                script.send(&[Packet::rnr(2, 0)]);
            }
            assert_eq!(tries, limit + 1);
            assert_eq!(script.qp.ended_sends(), [(0, Some(Fault::RnrRetries))]);
        }
    });
}

#[test]
fn an_ack_reloads_both_counts_of_retries() {
    on_one_hart_and_eight(|host| {
        let script =
            Script::with(&host, |qp| (qp.ack_timeout, qp.retry_count, qp.rnr_retry) = (6, 2, 1));
        for psn in 0..3 {
            script.qp.post(&[work::send(&[])]);
            script.take();
            // An RNR NAK, a sequence NAK and a timeout use up every retry.
            for answer in [vec![Packet::rnr(2, psn)], vec![Packet::nak(Sequence, psn)], vec![]] {
                script.send(&answer);
                assert_eq!(briefs(&script.wait().1), [Is(SendOnly, psn)]);
            }
            script.expect(&[Packet::ack(psn)], &[]);
        }
        assert_eq!(script.qp.sent(), [0, 1, 2]);
    });
}

#[test]
fn timers_work_across_the_wrap_of_the_tick_count() {
    on_one_hart_and_eight(|host| {
        let script = Script::with(&host, |attributes| attributes.ack_timeout = 8);
        let (wrap, timeout) = (Duration::from_nanos(1024 << 32), Duration::from_nanos(4096 << 8));
        host.machine.run_for(wrap - timeout / 2 - host.machine.now());
        let start = host.machine.now();
        script.qp.post(&[work::send(&[])]);
        script.take();
        expect_after(&script, start, timeout, &[Is(SendOnly, 0)]);
    });
}
