//! The host's frame parser never panics, and reads back what it makes of a frame.

#![no_main]

use ferronic_bindings::wire::frame::{Body, Frame, Ip};
use ferronic_bindings::wire::{ip, roce};
use ferronic_rig::mutation::seal;
use ferronic_rig::{PEER_IP, PEER_MAC};

/// The frame that has these bytes from its BTH on. The fuzzer would not find the way there alone.
fn as_roce(transport: &[u8]) -> Vec<u8> {
    let length = (size_of::<ip::Udp>() + transport.len()) as u16;
    let udp = [0xC000, roce::UDP_PORT as u16, length, 0].map(u16::to_be_bytes);
    let datagram = [udp.as_flattened(), transport].concat();
    let body = Body::OtherIp(Ip::new(PEER_IP, PEER_IP), ip::PROTOCOL_UDP as u8, &datagram);
    Frame { destination: PEER_MAC, source: PEER_MAC, body }.to_bytes()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut sealed = [input.to_vec(), as_roce(input)];
    sealed.iter_mut().for_each(|frame| seal(frame));
    for bytes in [input, &sealed[0], &sealed[1]] {
        if let Ok(frame) = Frame::parse(bytes) {
            assert_eq!(Frame::parse(&frame.to_bytes()), Ok(frame));
        }
    }
});
