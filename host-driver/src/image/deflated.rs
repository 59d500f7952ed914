//! Deflated JSON, for the parts of an image that would crowd its code out as plain text.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// No real part inflates to nearly this many bytes.
const MOST_BYTES: usize = 4 << 20;
const LEVEL: u8 = 6;

pub(super) fn pack(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("numbers and strings always make JSON");
    miniz_oxide::deflate::compress_to_vec(&json, LEVEL)
}

pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let json = miniz_oxide::inflate::decompress_to_vec_with_limit(bytes, MOST_BYTES).ok()?;
    serde_json::from_slice(&json).ok()
}
