//! From Ethernet to the transport's extension headers.

use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::ethernet::Arp;
use ferronic_bindings::wire::frame::{Body, Frame, Ip, Malformed, Packet, seal_icrc};
use ferronic_bindings::wire::ip::Echo;
use ferronic_bindings::wire::roce::{Bth, Nak, Opcode, Syndrome};

use crate::{CLIENT, Capture, SERVER};

#[test]
fn every_frame_is_rebuilt_byte_for_byte() {
    let mut packets = 0;
    for capture in Capture::all() {
        for (index, bytes) in capture.frames.iter().enumerate() {
            let place = format!("{}, frame {}", capture.name, index + 1);
            let mut frame = Frame::parse(bytes).unwrap_or_else(|why| panic!("{place}: {why}"));
            if let Body::Roce(_, packet) = &mut frame.body {
                let (seen, opcode) = (packet.bth, packet.opcode().unwrap());
                packet.bth = Bth::new(opcode, seen.qpn.qpn(), seen.psn.psn());
                packet.bth.set_solicited(seen.solicited());
                packet.bth.set_migrated(seen.migrated());
                packet.bth.set_ack_request(seen.ack_request());
                let payload = packet.payload.len().next_multiple_of(4);
                assert_eq!(bytes.len(), 58 + opcode.extension_bytes() + payload, "{place}");
                packets += 1;
            }
            assert_eq!(&frame.to_bytes(), bytes, "{place}");
        }
    }
    assert_eq!(packets, 715);
}

#[test]
fn arp_is_asked_and_answered_as_linux_does() {
    let capture = Capture::load("rc-send");
    let [asked, answered] = [0, 1].map(|index| Frame::parse(&capture.frames[index]).unwrap());
    let request = Arp::request(asked.source, CLIENT.into(), SERVER.into());
    assert_eq!(asked.body, Body::Arp(request));
    assert_eq!(answered.body, Body::Arp(request.reply(answered.source)));
}

#[test]
fn extension_headers_hold_what_the_programs_asked_for() {
    let sent = |name, host, field: fn(Packet) -> Option<u64>| -> Vec<u64> {
        Capture::load(name).sent_by(host).filter_map(field).collect()
    };
    for name in ["rc-write", "rc-read"] {
        let lengths = sent(name, CLIENT, |p| Some(p.reth?.length.get().into()));
        assert_eq!(lengths, [0, 1, 1024, 1025, 3501]);
    }
    let immediates = sent("rc-immediate", CLIENT, |p| Some(p.immediate?.data.get().into()));
    assert_eq!(immediates, [0x1234_ABCD; 6]);
    let operands = sent("rc-atomic", CLIENT, |p| Some(p.atomic?.swap_or_add.get()));
    let before = sent("rc-atomic", SERVER, |p| Some(p.atomic_ack?.original.get()));
    let compared = sent("rc-atomic", CLIENT, |p| Some(p.atomic?.compare.get()));
    assert_eq!(operands[..2], [5, 0x100]);
    assert_eq!(before[1..4], [before[0] + 5, before[0] + 0x105, operands[2]]);
    assert_eq!(compared[2], before[2]);
    assert_eq!(sent("rc-send", SERVER, |p| Some(p.aeth?.msn.get().into())), [1, 2, 3, 4, 5]);
}

#[test]
fn naks_have_their_syndromes() {
    let naks = |name| -> Vec<Syndrome> {
        let capture = Capture::load(name);
        let all = capture.sent_by(SERVER).filter_map(|p| Syndrome::from_raw(p.aeth?.syndrome));
        all.filter(|&syndrome| syndrome != Syndrome::ACK).collect()
    };
    assert_eq!(naks("nak-remote-access"), [Syndrome::Nak(Nak::RemoteAccess)]);
    assert_eq!(naks("nak-sequence"), [Syndrome::Nak(Nak::Sequence)]);
    assert_eq!(naks("nak-rnr"), [Syndrome::Rnr(0); 3]);
}

fn frame(body: Body) -> Frame {
    Frame { destination: [2; 6], source: [4; 6], body }
}

fn small_send() -> Vec<u8> {
    let packet = Packet::new(Opcode::SendOnly, Qpn::new(17), Psn::new(5));
    frame(Body::Roce(Ip::new(CLIENT, SERVER), Packet { payload: b"abc", ..packet })).to_bytes()
}

#[test]
fn only_bytes_outside_the_checksums_may_change() {
    let good = small_send();
    let accepted: Vec<usize> = (0..good.len())
        .filter(|&index| {
            let mut bytes = good.clone();
            bytes[index] ^= 1;
            Frame::parse(&bytes).is_ok_and(|frame| frame.packet().is_some())
        })
        .collect();
    // Both MAC addresses, the UDP checksum and the BTH's congestion marks.
    assert_eq!(accepted, (0..12).chain([40, 41, 46]).collect::<Vec<_>>());
}

#[test]
fn short_frames_and_missing_headers_are_malformed() {
    let mut bytes = small_send();
    for length in 0..bytes.len() {
        assert_eq!(Frame::parse(&bytes[..length]), Err(Malformed::Truncated));
    }
    for (opcode, why) in
        [(0x0A, Malformed::Truncated), (0x11, Malformed::Length), (0x15, Malformed::Opcode)]
    {
        bytes[42] = opcode;
        seal_icrc(&mut bytes[14..]);
        assert_eq!(Frame::parse(&bytes), Err(why));
    }
}

#[test]
fn a_ping_survives_ethernet_padding() {
    let echo = Echo { kind: Echo::REQUEST, sequence: 7.into(), ..Echo::default() };
    let ping = frame(Body::Echo(Ip::new(CLIENT, SERVER), echo, b"odd"));
    let mut bytes = ping.to_bytes();
    bytes.resize(60, 0xEE);
    assert_eq!(Frame::parse(&bytes), Ok(ping));
    bytes[43] ^= 1;
    assert_eq!(Frame::parse(&bytes), Err(Malformed::Checksum));
}
