//! Hardware places the response to a READ by itself, and only while firmware still wants it.

use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::host::work::{SendOpcode, Sge};
use ferronic_bindings::ids::Key;
use ferronic_rig::{MTU, Packet, Script, random_bytes, work};

use super::{counted, host, on_one_hart_and_eight};

/// Memory of the peer, which never checks it.
const FAR: Sge = Sge { address: 0x1000, length: 0, key: Key::new(0xFA7) };

#[test]
fn responses_of_any_length_are_placed_among_those_that_firmware_places() {
    on_one_hart_and_eight(|host| {
        let script = Script::with(&host, |qp| qp.initiator_depth = MAX_READS as u8);
        let mut psn = 0;
        // The count of READs wraps in hardware, and the longest pass its limit of packets.
        for round in 0..33 {
            let lengths = [0, 1, MTU, MTU + 1, 3 * MTU, 3 * MTU, 64 * MTU + round % 3 * MTU, 2];
            let buffers = lengths.map(|length| host.region(length.max(1)));
            let wqes = (0..lengths.len()).map(|index| match (index, &buffers[index]) {
                (4, split) => {
                    let pieces = [split.part(0..9), split.part(9..3 * MTU)];
                    work::request(SendOpcode::Read, &pieces, FAR)
                }
                (_, whole) => work::read(whole.part(0..lengths[index]), FAR),
            });
            script.qp.post(&wqes.collect::<Vec<_>>());
            assert_eq!(script.take().len(), lengths.len());
            let data = lengths.map(|length| random_bytes(round as u64, length));
            let responses = data.iter().flat_map(|bytes| {
                let response = Packet::response(psn, bytes);
                psn += response.len() as i32;
                response
            });
            script.expect(&responses.collect::<Vec<_>>(), &[]);
            assert_eq!(script.qp.sent().len(), lengths.len());
            for (buffer, bytes) in buffers.iter().zip(&data) {
                assert_eq!(&buffer.load(0..bytes.len()), bytes);
            }
        }
        assert_eq!(host.counts()["retransmissions"], 0);
    });
}

#[test]
fn a_whole_response_needs_no_firmware_for_its_packets() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(3 * MTU));
    script.qp.post(&[work::read(buffer.all(), FAR)]);
    script.take();
    let response = Packet::response(0, &random_bytes(1, buffer.length));
    let counts = counted(&host, || drop(script.expect(&response, &[])));
    assert_eq!((counts["rx_coalesced"], script.qp.sent()), (3, vec![0]));
}

#[test]
fn hardware_skips_what_follows_a_gap_and_nothing_that_is_wanted() {
    on_one_hart_and_eight(|host| {
        let (script, buffer) = (Script::new(&host), host.region(9 * MTU));
        let bytes = random_bytes(4, buffer.length);
        script.qp.post(&[work::read(buffer.all(), FAR)]);
        script.take();
        let (response, rest) =
            (Packet::response(0, &bytes), Packet::response(2, &bytes[2 * MTU..]));
        let counts = counted(&host, || {
            assert_eq!(script.exchange(&[&response[..2], &response[3..]].concat())[0].psn(), 2);
        });
        assert_eq!((counts["stale_responses"], counts["rx_skipped"]), (1, 5));

        // A run of duplicates ends where the gap was.
        script.expect(&rest[..2], &[]);
        let counts = counted(&host, || drop(script.expect(&response[1..], &[])));
        assert_eq!((counts["stale_responses"], counts["rx_skipped"]), (2, 1));
        assert_eq!((script.qp.sent(), buffer.bytes()), (vec![0], bytes));
    });
}

#[test]
fn a_repeat_that_lacks_its_first_packet_is_asked_for_again_at_once_but_only_once() {
    let host = host();
    // The second time uses no retry.
    let (script, buffer) = (Script::with(&host, |qp| qp.retry_count = 1), host.region(18 * MTU));
    let bytes = random_bytes(5, buffer.length);
    script.qp.post(&[work::read(buffer.all(), FAR)]);
    script.take();
    let response = Packet::response(0, &bytes);
    let requests = [(); 3].map(|()| script.exchange(&response[1..]).len());
    assert_eq!(requests, [1, 1, 0]);
    script.expect(&response, &[]);
    assert_eq!((script.qp.sent(), buffer.bytes()), (vec![0], bytes));
}

#[test]
fn a_response_is_not_placed_once_its_key_is_withdrawn() {
    on_one_hart_and_eight(|host| {
        let (script, buffer) = (Script::new(&host), host.region(2 * MTU));
        script.qp.post(&[work::read(buffer.all(), FAR)]);
        script.take();
        host.deregister(&buffer);
        script.expect(&Packet::response(0, &random_bytes(2, buffer.length)), &[]);
        assert!(buffer.is_untouched());
        assert_eq!(script.qp.ended_sends(), [(0, Some(Fault::LocalKeyInvalid))]);
    });
}

#[test]
fn a_queue_pair_that_starts_again_knows_nothing_of_its_old_reads() {
    on_one_hart_and_eight(|host| {
        let (script, old, new) = (Script::new(&host), host.region(3 * MTU), host.region(3 * MTU));
        let bytes = random_bytes(3, old.length);
        let response = Packet::response(0, &bytes);
        script.qp.post(&[work::read(old.all(), FAR)]);
        script.take();
        script.expect(&response[..2], &[]);
        script.qp.enter(QpState::Reset, &script.attributes);
        script.qp.start(&script.attributes);
        script.expect(&response, &[]);
        assert_ne!(old.bytes(), bytes);

        // The old count of placed packets must not stand in for those that are lost now.
        script.qp.post(&[work::read(new.all(), FAR)]);
        script.take();
        assert_eq!(script.exchange(&response[2..])[0].psn(), 0);
        assert!(new.is_untouched() && script.qp.sent().is_empty());
        script.expect(&response, &[]);
        assert_eq!((script.qp.sent().len(), new.bytes()), (1, bytes));
    });
}

#[test]
fn an_ack_that_comes_late_costs_a_response_nothing() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(4 * MTU));
    script.qp.post(&[work::send(&[])]);
    script.acknowledge_when_asked();
    script.qp.post(&[work::send(&[]), work::read(buffer.all(), FAR)]);
    script.take();
    let bytes = random_bytes(4, buffer.length);
    let response = Packet::response(2, &bytes);
    script.expect(&[&response[..2], &[Packet::ack(1)], &response[2..]].concat(), &[]);
    assert_eq!((script.qp.sent(), buffer.bytes()), (vec![0, 1, 2], bytes));
}

#[test]
fn a_request_that_the_network_repeats_costs_no_other_read_its_response() {
    let host = host();
    let (script, source) = (Script::new(&host), host.region(40 * MTU));
    let read = |number: i32| Packet::read(40 * number, source.all());
    let answers = script.exchange(&[read(0), read(1), read(2), read(3), read(0)]);
    assert!(answers.iter().map(Packet::psn).eq((0..160).chain(0..40)));
}
