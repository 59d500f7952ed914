//! What the host pushes is checked like the ring's own copy, and need not agree with it.

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::{SendFlags, SendWqe};
use ferronic_bindings::wire::roce::Nak::Sequence;
use ferronic_rig::{
    ALL_RIGHTS, FOREIGN_PD, MTU, Packet, Qp, Region, Script, payloads, peer_route, random_bytes,
    work,
};
use zerocopy::IntoBytes;

use super::{counted, host};

/// A queue pair that has sent one packet, and the region whose key the card has thus cached.
fn warm() -> (Script, Region) {
    let host = host();
    let (script, source) = (Script::new(&host), host.region_of(&random_bytes(1, 2 * MTU)));
    script.qp.post(&[work::send(&[source.part(0..1)])]);
    script.acknowledge_when_asked();
    assert_eq!(script.qp.sent(), [0]);
    (script, source)
}

fn write_words(script: &Script, offset: u32, words: &[u32]) {
    (offset..).step_by(4).zip(words).for_each(|(offset, &word)| script.host.write(offset, word));
}

/// Puts one WQE in the ring, and pushes another in its name.
fn push(script: &Script, in_ring: SendWqe, pushed: SendWqe) {
    let posted = script.qp.sends.get() + 1;
    script.qp.sends.set(posted);
    let entry = u64::from((posted - 1) % 16) * size_of::<SendWqe>() as u64;
    script.host.memory.store(script.qp.arguments.send_iova + entry, in_ring.as_bytes());
    let words: [u32; 32] = zerocopy::transmute!(pushed);
    write_words(script, bar::PUSH_HEAD, &[&words[..5], &words[16..20]].concat());
    script.qp.ring(bar::PUSH_DOORBELLS, posted);
}

#[test]
fn a_push_is_sent_and_its_retry_comes_from_the_ring() {
    let (script, source) = warm();
    let send = |range| work::send(&[source.part(range)]);
    push(&script, send(0..8), send(8..16));
    assert_eq!(payloads(&script.take()), source.load(8..16));
    assert_eq!(payloads(&script.exchange(&[Packet::nak(Sequence, 1)])), source.load(0..8));
    script.send(&[Packet::ack(1)]);
    assert_eq!(script.qp.sent(), [1]);

    push(&script, send(0..9), send(0..8));
    assert_eq!(payloads(&script.take()), source.load(0..8));
    script.expect(&[Packet::nak(Sequence, 2)], &[]);
    assert_eq!(script.qp.ended_sends(), [(2, Some(Fault::MalformedWqe))]);
}

#[test]
fn a_push_that_is_not_allowed_is_ignored() {
    let (script, source) = warm();
    let foreign = script.host.region_in(FOREIGN_PD, ALL_RIGHTS, 8);
    let honest = work::send(&[source.part(0..8)]);
    let lies = [
        work::send(&[source.part(2 * MTU - 7..2 * MTU + 1)]),
        work::send(&[foreign.all()]),
        SendWqe { count: 2, ..honest },
        SendWqe { opcode: 0x55, ..honest },
        SendWqe { flags: SendFlags::INLINE, count: 65, ..honest },
    ];
    for (index, lie) in (1..).zip(lies) {
        push(&script, honest, lie);
        assert_eq!(payloads(&script.acknowledge_when_asked()), source.load(0..8), "{lie:x?}");
        assert_eq!(script.qp.sent(), [index]);
    }

    // A push that was good for one index says nothing of another.
    push(&script, honest, honest);
    script.acknowledge_when_asked();
    script.qp.ring(bar::PUSH_DOORBELLS, script.qp.sends.get());
    script.expect(&[], &[]);
    script.qp.ring(bar::PUSH_DOORBELLS, script.qp.sends.get() + 17);
    script.expect(&[], &[]);
    assert_eq!(script.qp.state(), (QpState::Error, Some(Fault::BadDoorbell)));
}

#[test]
fn a_pushed_line_stands_in_for_memory_only_until_the_next_doorbell() {
    let (script, _) = warm();
    let wqe = work::inline(work::send(&[]), b"ring");
    let line = script.qp.arguments.send_iova + size_of::<SendWqe>() as u64 + 64;
    let offer = |line: u64| {
        write_words(&script, bar::PUSH_LINE, &[u32::from_le_bytes(*b"push")]);
        write_words(&script, bar::PUSH_ADDRESS, &[line as u32, (line >> 32) as u32]);
    };
    let counts = counted(&script.host, || {
        push(&script, wqe, wqe);
        offer(line);
        assert_eq!(payloads(&script.acknowledge_when_asked()), b"push");
        offer(line + size_of::<SendWqe>() as u64);
        script.qp.post(&[wqe]);
        assert_eq!(payloads(&script.acknowledge_when_asked()), b"ring");
    });
    assert_eq!(counts, [("pushed_payloads", 1)].into());
}

#[test]
fn a_datagram_is_read_from_the_ring_since_a_push_lacks_its_destination() {
    let host = host();
    let (qp, source) = (Qp::new(&host, Transport::Ud), host.region_of(&random_bytes(2, 16)));
    let script = Script::on(qp, |_| {});
    let datagram = |range| work::datagram(&[source.part(range)], peer_route(), script.qp.qpn);
    push(&script, datagram(0..8), datagram(8..16));
    assert_eq!(payloads(&script.take()), source.load(0..8));
}
