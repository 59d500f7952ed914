//! Ethernet frames, as the switch carries them and a capture keeps them.

use std::sync::Arc;

/// Shorter frames are padded.
const MIN_FRAME: usize = 60;

/// An Ethernet frame without its FCS.
pub type Frame = Arc<[u8]>;

/// A frame as a MAC sends it.
pub fn padded(bytes: &[u8]) -> Frame {
    if bytes.len() < MIN_FRAME {
        bytes.iter().copied().chain([0; MIN_FRAME]).take(MIN_FRAME).collect()
    } else {
        bytes.into()
    }
}
