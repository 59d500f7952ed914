//! Atomic WRITEs among losses and repeats. What either end refuses is in the status rows.

use ferronic_bindings::host::command::{Access, Transport};
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::wire::roce::Nak::{InvalidRequest, Sequence};
use ferronic_bindings::wire::roce::Opcode::{AtomicWrite, FetchAdd, ReadResponseOnly, SendOnly};
use ferronic_rig::Brief::{Ack, Is, Nak};
use ferronic_rig::{GUARD, Packet, Qp, Script, payloads, work};

use super::host;

const VALUE: u64 = 0x0102_0304_0506_0708;

#[test]
fn it_is_one_write_to_memory_and_its_duplicate_is_answered_but_not_performed() {
    let host = host();
    let (script, region) = (Script::new(&host), host.region(24));
    let (word, writes) = (region.part(8..16), host.memory.writes());
    let request = [Packet::atomic_write(0, word, VALUE)];
    let answers = script.expect(&request, &[Is(ReadResponseOnly, 0)]);
    assert_eq!((payloads(&answers), answers[0].msn()), (vec![], 1));
    assert_eq!(region.bytes(), [[GUARD; 8], VALUE.to_le_bytes(), [GUARD; 8]].concat());
    assert_eq!(host.memory.writes(), writes + 1);

    script.expect(&Packet::write(1, word, b"is newer"), &[Ack(1)]);
    assert_eq!(payloads(&script.expect(&request, &[Is(ReadResponseOnly, 0)])), b"");
    assert_eq!(region.load(8..16), b"is newer");
}

#[test]
fn a_queue_pair_must_allow_writes_for_it_and_need_not_allow_atomics() {
    let host = host();
    let word = host.region(8);
    let [forbids, allows] = [Access(0xD), Access::REMOTE_WRITE]
        .map(|access| Script::with(&host, |qp| qp.access = access));
    let request = [Packet::atomic_write(0, word.all(), VALUE)];
    forbids.expect(&request, &[Nak(InvalidRequest, 0)]);
    assert!(forbids.qp.state().1 == Some(Fault::RequestForbidden) && word.is_untouched());
    allows.expect(&request, &[Is(ReadResponseOnly, 0)]);
    assert_eq!(word.word(), VALUE);
}

#[test]
fn it_keeps_its_place_among_writes_atomics_and_reads() {
    let host = host();
    let (script, word) = (Script::new(&host), host.region(8));
    let answers = script.exchange(&[
        Packet::write(0, word.all(), &[9; 8]).remove(0).asking(false),
        Packet::atomic_write(1, word.all(), VALUE),
        Packet::atomic(FetchAdd, 2, word.all(), 1, 0),
        Packet::atomic_write(3, word.all(), 7),
        Packet::read(4, word.all()),
    ]);
    assert!(answers.iter().map(Packet::psn).eq(1..5), "{answers:?}");
    assert_eq!(answers[1].headers.atomic_ack.unwrap().original.get(), VALUE);
    assert_eq!((payloads(&answers), word.word()), (7_u64.to_le_bytes().to_vec(), 7));
}

#[test]
fn it_counts_against_the_initiator_depth_and_only_its_own_response_completes_it() {
    let host = host();
    let remote = host.region(16);
    for qp in [Qp::new(&host, Transport::Rc), Qp::wide(&host, Transport::Rc)] {
        let script = Script::on(qp, |qp| qp.initiator_depth = 1);
        let write = |at: usize| work::atomic_write(remote.part(at..at), VALUE + at as u64);
        script.qp.post(&[write(0), work::send(&[]), write(8)]);
        let sent = script.expect(&[], &[Is(AtomicWrite, 0), Is(SendOnly, 1)]);
        assert_eq!(
            (sent[0].named(), &sent[0].payload[..]),
            (remote.part(0..8), &VALUE.to_le_bytes()[..])
        );

        // Its request is lost, and then its response.
        for loss in [Packet::nak(Sequence, 0), Packet::ack(1)] {
            script.exchange(&[loss]);
            assert_eq!(script.qp.ended_sends(), []);
        }
        let sent = script.exchange(&[Packet::new(ReadResponseOnly, 0), Packet::ack(1)]);
        let last = sent.last().unwrap();
        assert_eq!((last.brief(), last.named()), (Is(AtomicWrite, 2), remote.part(8..16)));
        let again = script.expect(&[Packet::nak(Sequence, 2)], &[Is(AtomicWrite, 2)]);
        assert_eq!(payloads(&again), (VALUE + 8).to_le_bytes());
        script.expect(&[Packet::new(ReadResponseOnly, 2)], &[]);
        let ended: Vec<_> =
            script.qp.send_cqes().iter().map(|cqe| (cqe.opcode, cqe.status)).collect();
        let opcodes = [WcOpcode::AtomicWrite, WcOpcode::Send, WcOpcode::AtomicWrite];
        assert_eq!(ended, opcodes.map(|opcode| (opcode as u8, 0)));
    }
}
