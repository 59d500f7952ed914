//! `wire.sock`: frames to and from another program.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST, Mac};
use ferronic_bindings::wire::frame::{Body, Frame, Ip, Packet};
use ferronic_bindings::wire::roce::Opcode;

use crate::support::{PATIENCE, Sim, eventually};

const OUR_MAC: Mac = [2, 0, 0, 0, 0, 0x77];
const CARD_IP: u32 = u32::from_be_bytes([192, 0, 2, 1]);

fn connect(sim: &Sim) -> UnixStream {
    let socket = UnixStream::connect(sim.path("wire.sock")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn framed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

fn receive(mut socket: &UnixStream) -> Vec<u8> {
    let mut length = [0; 4];
    socket.read_exact(&mut length).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame).unwrap();
    frame
}

/// Asks for the card's MAC address on behalf of `sender_ip`.
fn arp_request(sender_ip: u32) -> Vec<u8> {
    padded_arp_request(sender_ip, 60)
}

fn padded_arp_request(sender_ip: u32, length: usize) -> Vec<u8> {
    let body = Body::Arp(Arp::request(OUR_MAC, sender_ip, CARD_IP));
    let mut frame = Frame { destination: BROADCAST, source: OUR_MAC, body }.to_bytes();
    frame.resize(length, 0);
    framed(&frame)
}

/// Whom the next ARP reply is for.
fn next_arp_reply(socket: &UnixStream) -> u32 {
    loop {
        if let Ok(Frame { body: Body::Arp(arp), .. }) = Frame::parse(&receive(socket))
            && arp.operation.get() == Arp::REPLY
        {
            return arp.target_ip.get();
        }
    }
}

#[test]
fn a_burst_is_paced_in_and_every_frame_of_it_reaches_the_firmware() {
    let sim = Sim::with_one_card();
    let card = sim.open(0);
    let mut peer = connect(&sim);
    // The firmware is slow over as much ARP as the card takes at once. Behind that comes three times what
    // the card's buffer holds.
    let senders = 0x0A00_0001..0x0A00_0001 + 128;
    let requests = senders.clone().flat_map(|ip| padded_arp_request(ip, 4000));
    let packet =
        Packet { payload: &[0; 4096], ..Packet::new(Opcode::SendOnly, Qpn::new(9), Psn::new(0)) };
    let body = Body::Roce(Ip::new([10, 0, 0, 1].into(), CARD_IP.into()), packet);
    let roce = framed(&Frame { destination: card.info().mac, source: OUR_MAC, body }.to_bytes());
    peer.write_all(&requests.chain(roce.repeat(768)).collect::<Vec<_>>()).unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    for sender in senders {
        assert_eq!(next_arp_reply(&peer), sender);
    }
    eventually("every packet", || (sim.info(0)["tallies"]["no_qp"] == 768).then_some(()));
}

#[test]
fn an_arp_reply_does_not_come_before_an_emulated_linux_listens_for_it() {
    let sim = Sim::with_one_card();
    let _card = sim.open(0);
    let (mut peer, asked) = (connect(&sim), Instant::now());
    peer.write_all(&arp_request(1)).unwrap();
    assert_eq!(next_arp_reply(&peer), 1);
    assert!(asked.elapsed() >= Duration::from_millis(50));
}

#[test]
fn frames_cross_between_peers_in_order_even_after_their_sender_has_left() {
    let sim = Sim::with_one_card();
    let (receiver, mut sender) = (connect(&sim), connect(&sim));
    // The switch learns where the receiver is, and then spares the card.
    (&receiver).write_all(&arp_request(1)).unwrap();
    receive(&sender);
    let frame =
        |n: u16| [&OUR_MAC[..], &[2; 6], &[0x88, 0xB5], &n.to_be_bytes().repeat(2000)].concat();
    // Far more than the sockets and the switch's queue hold, while nobody reads.
    (0..1000).for_each(|n| sender.write_all(&framed(&frame(n))).unwrap());
    drop(sender);
    (0..1000).for_each(|n| assert!(receive(&receiver) == frame(n), "frame {n}"));
}

#[test]
fn stalled_and_senseless_peers_harm_nobody_else() {
    let sim = Sim::with_one_card();
    let _card = sim.open(0);
    let (mut stalled, mut senseless, mut peer) = (connect(&sim), connect(&sim), connect(&sim));
    stalled.write_all(&arp_request(1)[..20]).unwrap();
    senseless.write_all(b"this is no frame").unwrap();
    assert_eq!(senseless.read(&mut [0]).unwrap(), 0, "it is hung up on");
    eventually("a warning", || sim.process.stderr().contains("4 big-endian bytes").then_some(()));

    // These are flooded to the stalled peer too, and overfill its socket.
    for length in [0, 1, 13, 14, 59, 65_000].into_iter().chain([9000; 40]) {
        peer.write_all(&framed(&vec![0xFF; length])).unwrap();
    }
    for byte in arp_request(0x0A00_0002) {
        peer.write_all(&[byte]).unwrap();
    }
    assert_eq!(next_arp_reply(&peer), 0x0A00_0002);
}
