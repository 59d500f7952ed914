//! Frames that are not RoCE. They leave through slot 0 of hart 0, which no QP has.

use ferronic_bindings::host::command::Route;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::ethernet::Mac;
use zerocopy::FromZeros;

use crate::hal::{CurrentQp, Hardware, Transmitter};

/// The low and the high word of a MAC address.
pub fn mac_words([a, b, low @ ..]: Mac) -> [u32; 2] {
    [u32::from_be_bytes(low), u16::from_be_bytes([a, b]).into()]
}

/// Makes slot 0 current, and stages a frame that has 28 bytes of headers after its Ethernet header.
#[inline(never)]
pub fn stage(hw: impl Hardware, to: Mac, headers: &[u32; 7]) {
    let [mac_low, mac_high] = mac_words(to);
    let route = Route { mac_low, mac_high: mac_high as u16, ..Route::new_zeroed() };
    CurrentQp(hw).select(0);
    CurrentQp(hw).set_destination(&route, Qpn::new(0));
    CurrentQp(hw).set_settings(0, 12, None);
    Transmitter(hw).stage_control_headers(headers);
}
