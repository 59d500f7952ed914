//! A stream of single packets asks for few ACKs, and must still get its last one.

use std::rc::Rc;

use ferronic_bindings::host::command::{QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::host::work::SendWqe;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::Nak::Sequence;
use ferronic_rig::{Host, Packet, Qp, Region, Script, payloads, random_bytes, work};

use super::host;

/// Enough for the card to take the queue pair for a stream.
const LEAD_IN: usize = 40;

struct Stream {
    script: Script,
    source: Region,
}

impl Stream {
    fn new(host: &Rc<Host>) -> Self {
        let qp = Qp::with(host, Transport::Rc, Qpn::new(host.new_number()), [7, 4, 8]);
        let (script, source) =
            (Script::on(qp, |qp| qp.mtu_log = 10), host.region_of(&random_bytes(1, 512)));
        let stream = Self { script, source };
        for count in [1; 16].into_iter().chain([LEAD_IN - 16]) {
            stream.script.qp.post(&stream.writes(count));
            stream.script.acknowledge_when_asked();
        }
        assert_eq!(stream.script.qp.sent().len(), LEAD_IN);
        stream
    }

    fn writes(&self, count: usize) -> Vec<SendWqe> {
        let word = |index| self.source.part(8 * index..8 * index + 8);
        (0..count).map(|index| work::write(word(index), word(63 - index))).collect()
    }
}

#[test]
fn a_stream_shares_its_acks_and_repairs_a_loss() {
    let stream = Stream::new(&host());
    let (script, writes) = (&stream.script, stream.writes(29));
    script.qp.post(&writes);
    let sent = script.take();
    assert_eq!(payloads(&sent), stream.source.load(0..8 * 29));
    assert!(
        sent.iter()
            .map(|packet| packet.named().address)
            .eq(writes.iter().map(|w| w.remote_address))
    );
    assert!(sent.iter().filter(|packet| packet.asks()).count() <= 5 && sent[28].asks());

    script.send(&[Packet::nak(Sequence, sent[5].psn())]);
    assert_eq!(payloads(&script.acknowledge_when_asked()), payloads(&sent[5..]));
    assert_eq!(script.qp.sent().len(), 29);
}

#[test]
fn work_without_a_packet_does_not_leave_the_stream_before_it_unacknowledged() {
    const WRITES: usize = 13;
    let host = host();
    let fast = host.fast_region(8);
    for (last, fault) in [
        (SendWqe { opcode: 0x55, ..work::send(&[]) }, Some(Fault::BadOpcode)),
        (work::send(&[fast.all()]), Some(Fault::LocalKeyInvalid)),
        (work::register(&fast), None),
        (work::invalidate(fast.key), None),
    ] {
        let stream = Stream::new(&host);
        stream.script.qp.post(&[stream.writes(WRITES), vec![last]].concat());
        let sent = stream.script.acknowledge_when_asked();
        assert!(!sent[WRITES - 1].asks(), "it was no stream");
        let faults: Vec<_> = stream.script.qp.ended_sends().iter().map(|ended| ended.1).collect();
        assert_eq!(faults, [vec![None; WRITES], vec![fault]].concat());
    }
}

#[test]
fn a_stream_can_be_drained_and_resumed() {
    let host = host();
    let stream = Stream::new(&host);
    let Script { qp, attributes, .. } = &stream.script;
    qp.post(&stream.writes(60));
    host.machine.settle();
    qp.enter(QpState::SendDrained, attributes);
    assert!(!stream.script.acknowledge_when_asked()[31].asks(), "it was no stream");
    assert_eq!(host.events(), [(EventKind::SendDrained, qp.qpn.get(), None)]);
    let drained = qp.sent().len();
    qp.enter(QpState::ReadyToSend, attributes);
    stream.script.acknowledge_when_asked();
    assert_eq!((drained, qp.sent().len()), (32, 28));
}
