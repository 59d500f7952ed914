//! The host's frame parser never panics, and reads back what it makes of a frame.

#![no_main]

use ferronic_bindings::wire::frame::Frame;
use ferronic_rig::mutation::seal;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut sealed = input.to_vec();
    seal(&mut sealed);
    for frame in [input, &sealed].into_iter().filter_map(|bytes| Frame::parse(bytes).ok()) {
        assert_eq!(Frame::parse(&frame.to_bytes()), Ok(frame));
    }
});
