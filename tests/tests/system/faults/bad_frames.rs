//! Each kind of malformed frame is dropped in silence, and counted under its own cause.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ferronic_bindings::host::command::Transport;
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::ethernet::Arp;
use ferronic_bindings::wire::frame::{Body, Ip};
use ferronic_bindings::wire::ip::Echo;
use ferronic_bindings::wire::mad;
use ferronic_bindings::wire::roce::Opcode::{self, *};
use ferronic_rig::Brief::Ack;
use ferronic_rig::mutation::seal;
use ferronic_rig::{
    PEER_IP, PEER_MAC, Packet, QKEY, Qp, Script, frame_from, frame_to, random_bytes, work,
};

use super::{counted, host};

// Where the headers start.
const IP: usize = 14;
const UDP: usize = 34;
const BTH: usize = 42;

#[test]
fn each_malformed_frame_is_dropped_and_counted_by_its_cause() {
    let host = host();
    let (rc, buffer) = (Script::new(&host), host.region(400));
    let [ud, qp1] = [Transport::Ud, Transport::Management]
        .map(|transport| Script::on(Qp::new(&host, transport), |_| {}));
    let write = Packet::write(0, buffer.all(), b"12345678").remove(0);
    let good = rc.frame(&write);
    let flipped = |at: usize, bits: u8| {
        let mut frame = good.clone();
        frame[at] ^= bits;
        frame
    };
    let sealed = |at, bits| {
        let mut frame = flipped(at, bits);
        seal(&mut frame);
        frame
    };
    let to_qp = |qpn| frame_from(PEER_IP, &host, Qpn::new(qpn), &write);
    let headless = |opcode: Opcode, psn| {
        let mut packet = Packet::new(SendOnly, psn);
        packet.headers.bth.opcode = opcode as u8;
        packet
    };
    let reader = Script::new(&host);
    reader.qp.post(&[work::read(buffer.part(0..0), buffer.all())]);
    reader.take();
    let mad = |version, method, length| {
        let mut bytes = vec![0; length];
        (bytes[0], bytes[3]) = (version, method);
        qp1.frame(&Packet::datagram(mad::QKEY, &bytes))
    };
    let arp =
        Arp { format: [0; 6], ..Arp::request(PEER_MAC, PEER_IP.to_bits(), host.ip.to_bits()) };
    let ping = Echo { kind: Echo::REQUEST, code: 1, ..Echo::default() };

    let cases = [
        ("another MAC address", flipped(5, 0x40), "rx_filtered"),
        ("another EtherType", flipped(12, 0x80), "rx_filtered"),
        ("another IP address", sealed(IP + 19, 0x40), "rx_filtered"),
        ("another protocol", sealed(IP + 9, 0x17), "rx_filtered"),
        ("a fragment", sealed(IP + 6, 0x20), "rx_filtered"),
        ("another UDP port", sealed(UDP + 3, 1), "rx_filtered"),
        ("another partition", sealed(BTH + 3, 1), "rx_filtered"),
        ("IP options", sealed(IP, 3), "rx_malformed"),
        ("a wrong IP length", sealed(IP + 2, 1), "rx_malformed"),
        ("a wrong UDP length", sealed(UDP + 5, 4), "rx_malformed"),
        ("another transport version", sealed(BTH + 1, 1), "rx_malformed"),
        ("a truncated frame", good[..good.len() - 1].to_vec(), "rx_malformed"),
        ("a giant", rc.frame(&write.clone().carrying(&[0; 9000])), "rx_malformed"),
        ("a wrong IP checksum", flipped(IP + 10, 1), "rx_bad_checksum"),
        ("a wrong ICRC", flipped(good.len() - 1, 0x80), "rx_bad_icrc"),
        ("a changed source port", flipped(UDP + 1, 1), "rx_bad_icrc"),
        ("QP0", to_qp(0), "no_qp"),
        ("an empty slot", to_qp(999), "no_qp"),
        ("another QPN in the slot", to_qp(rc.qp.qpn.get() + MAX_QPS), "no_qp"),
        (
            "a stranger",
            frame_from(Ipv4Addr::new(192, 0, 2, 66), &host, rc.qp.qpn, &write),
            "wrong_peer",
        ),
        ("UC on RC", sealed(BTH, 0x20), "wrong_transport"),
        ("UD on RC", rc.frame(&Packet::datagram(QKEY, b"x")), "wrong_transport"),
        ("RC on UD", ud.frame(&write), "wrong_transport"),
        ("the opcode after a CNP's", sealed(BTH, 0x82 ^ WriteOnly as u8), "wrong_transport"),
        ("a WRITE without its header", rc.frame(&headless(WriteOnly, 0)), "truncated"),
        ("the same beyond a gap", rc.frame(&headless(WriteOnly, 5)), "truncated"),
        ("the same as a duplicate", rc.frame(&headless(WriteOnly, -1)), "truncated"),
        ("a datagram without its header", ud.frame(&headless(UdSendOnly, 0)), "truncated"),
        ("an ACK without its header", reader.frame(&headless(Acknowledge, 0)), "truncated"),
        ("a READ's response without it", reader.frame(&headless(ReadResponseOnly, 0)), "truncated"),
        ("an atomic's without it", reader.frame(&headless(AtomicAcknowledge, 0)), "truncated"),
        ("another Q_Key", ud.frame(&Packet::datagram(QKEY + 1, b"x")), "wrong_qkey"),
        ("an ACK of nothing", rc.frame(&Packet::ack(0)), "stale_responses"),
        ("a datagram without a receive", ud.frame(&Packet::datagram(QKEY, b"x")), "no_receive"),
        ("a short MAD", mad(1, mad::METHOD_GET, 255), "mad_malformed"),
        ("a MAD of another version", mad(2, mad::METHOD_GET, 256), "mad_malformed"),
        ("a response to no MAD", mad(1, mad::METHOD_RESPONSE, 256), "mad_unmatched"),
        ("a MAD without a slot", mad(1, mad::METHOD_GET, 256), "mad_no_slot"),
        ("ARP for another medium", frame_to(&host, Body::Arp(arp)), "control_dropped"),
        (
            "a ping with a code",
            frame_to(&host, Body::Echo(Ip::new(PEER_IP, host.ip), ping, &[])),
            "control_dropped",
        ),
    ];
    let writes = host.memory.writes();
    for (what, frame, cause) in cases {
        let counts = counted(&host, || host.machine.send(&frame));
        assert_eq!(counts, BTreeMap::from([(cause, 1)]), "{what}");
        assert_eq!((host.machine.receive(), host.memory.writes()), (None, writes), "{what}");
    }
    rc.expect(&[write], &[Ack(0)]);
}

#[test]
fn what_a_switch_may_change_and_what_is_reserved_are_not_checked() {
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(8));
    // The source MAC, TOS, ID, TTL, source port, UDP checksum, MigReq, congestion and reserved bits.
    let changes = [(11, 2), (IP + 1, 3), (IP + 5, 9), (IP + 8, 1), (UDP + 1, 7), (UDP + 7, 1)];
    let changes = changes.into_iter().chain([(BTH + 1, 0x40), (BTH + 4, 0xFF), (BTH + 8, 0x7F)]);
    for (psn, (at, bits)) in (0..).zip(changes) {
        let mut frame = script.frame(&Packet::write(psn, buffer.all(), b"x")[0]);
        frame[at] ^= bits;
        seal(&mut frame);
        host.machine.send(&frame);
        script.expect(&[], &[Ack(psn)]);
    }
}

#[test]
fn a_burst_beyond_the_receive_buffer_is_counted_and_repaired() {
    const WRITES: usize = 1800;
    let host = host();
    let (script, buffer) = (Script::new(&host), host.region(WRITES));
    let bytes = random_bytes(1, WRITES);
    let write = |at| Packet::write(at as i32, buffer.part(at..at + 1), &bytes[at..=at]);
    let (writes, mut next): (Vec<_>, _) = ((0..WRITES).flat_map(write).collect(), 0);
    while next < WRITES {
        next = match script.exchange(&writes[next..]).last().unwrap().brief() {
            Ack(psn) => psn as usize + 1,
            ferronic_rig::Brief::Nak(_, psn) => psn as usize,
            other => panic!("{other:?}"),
        };
    }
    assert!(host.counts()["rx_overflow"] > 0);
    assert_eq!(buffer.bytes(), bytes);
}
