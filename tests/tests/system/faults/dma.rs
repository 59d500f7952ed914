//! A read that the IOMMU refuses fails only its own queue pair, and costs the card nothing for good.

use ferronic_bindings::host::command::{Opcode, QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::wire::roce::Opcode::FetchAdd;
use ferronic_rig::Brief::Ack;
use ferronic_rig::{
    GUARD, MTU, Packet, Qp, Script, arrivals, payloads, peer_route, random_bytes, work,
};

use super::host;

/// The card's reads have AXI IDs of seven bits.
const TAGS: u64 = 128;

#[test]
fn more_read_faults_than_there_are_tags_leave_a_neighbour_unharmed() {
    let host = host();
    let (victim, neighbour) = (Script::new(&host), Script::new(&host));
    let (hole, source) = (host.region(16 * MTU).unmapped(), host.region_of(&random_bytes(1, 2000)));
    let no_ring = Script::new(&host);
    host.memory.unmap(no_ring.qp.arguments.send_iova, 4096);
    let mut psn = 0;
    // Payload of requests and of responses, WQEs and atomics' operands each have their own reader.
    // The first two fail several reads a round, and each reader has 64 tags at most.
    for (script, rounds, kind) in
        [(&victim, 16, 0), (&victim, 16, 1), (&no_ring, 66, 2), (&victim, 66, 3)]
    {
        for _ in 0..rounds {
            match kind {
                0 | 2 => script.qp.post(&[work::send(&[hole.all()])]),
                1 => script.send(&[Packet::read(0, hole.all())]),
                _ => script.send(&[Packet::atomic(FetchAdd, 0, hole.all(), 1, 0)]),
            }
            neighbour.send(&[Packet::read(psn, source.all())]);
            psn += 8;
            let fault = if kind == 2 { Fault::QueueDmaFault } else { Fault::DmaReadFault };
            assert_eq!(script.qp.state(), (QpState::Error, Some(fault)));

            let sent = arrivals(&*host.machine).into_iter().map(|(_, packet)| packet);
            let (own, others): (Vec<_>, Vec<_>) =
                sent.partition(|packet| packet.headers.bth.qpn.qpn() == script.qp.qpn);
            assert!(payloads(&own).is_empty(), "bytes that could not be read were sent");
            assert_eq!(payloads(&others), source.bytes());
            script.qp.poll();
            script.qp.enter(QpState::Reset, &script.attributes);
            script.qp.start(&script.attributes);
        }
    }
    assert!(host.counts()["dma_read_faults"] > 2 * TAGS);
    victim.qp.post(&[work::send(&[source.all()])]);
    assert_eq!(payloads(&victim.take()), source.bytes());
}

/// PCIe does not answer a write.
#[test]
fn a_write_that_the_iommu_refuses_loses_only_its_own_bytes_and_the_card_never_knows() {
    let host = host();
    let (script, holed) = (Script::new(&host), host.region(16 * MTU));
    // One TLP, from the start of a packet to the next multiple of 256.
    let lost = 7 * MTU..8 * MTU - holed.iova as usize % 256;
    host.memory.unmap(holed.iova + lost.start as u64, 1);
    let mut bytes = random_bytes(1, holed.length);
    script.expect(&Packet::write(0, holed.all(), &bytes), &[Ack(15)]);
    bytes[lost].fill(GUARD);
    assert!(holed.bytes() == bytes);

    host.memory.unmap(script.qp.cq.iova, 4096);
    script.qp.post(&[work::send(&[])]);
    script.take();
    script.expect(&[Packet::ack(0)], &[]);
    assert_eq!((script.qp.state(), host.events()), ((QpState::ReadyToSend, None), vec![]));
    assert_eq!(host.counts()["dma_write_faults"], 0);
    host.command(Opcode::DestroyQp, &script.qp.qpn);
}

#[test]
fn a_datagram_that_cannot_be_read_takes_the_blame_itself() {
    let host = host();
    let script = Script::on(Qp::new(&host, Transport::Ud), |_| {});
    let (good, bad) = (host.region(8), host.region(8).unmapped());
    let send = |sge| work::datagram(&[sge], peer_route(), script.qp.qpn);
    script.qp.post(&[good.all(), bad.all(), good.all()].map(send));
    assert_eq!(script.take().len(), 1);
    let ended = [(0, None), (1, Some(Fault::DmaReadFault)), (2, Some(Fault::Flushed))];
    assert_eq!(script.qp.ended_sends(), ended);
}
