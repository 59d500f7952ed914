//! RDS over IPv4: its connect data, its check of versions, and its reject.

use std::io;
use std::net::Ipv4Addr;

use ferronic_bindings::wire::rds::{
    ConnectData, INCOMPATIBLE_VERSION, MINOR_MASK, OLD_VERSION, VERSION,
};
use zerocopy::{FromBytes, transmute};

use crate::Reject;

/// The private data of the reject for an incompatible version, as a little-endian Linux sends it.
pub const INCOMPATIBLE: [u8; 4] = INCOMPATIBLE_VERSION.to_le_bytes();
/// No errno of Linux is larger.
const MAX_ERRNO: i32 = 4095;

/// The private data of a request for the current version.
pub fn connect_data(source: Ipv4Addr, destination: Ipv4Addr) -> [u8; 32] {
    encode(source.to_bits(), destination.to_bits(), VERSION)
}

/// The private data with which to accept a request, or `None` if it must be rejected as
/// [`INCOMPATIBLE`]. The versions are those that Linux accepts.
pub fn answer(request: &[u8]) -> Option<[u8; 32]> {
    let (request, _) = ConnectData::read_from_prefix(request).ok()?;
    let (major, _) = VERSION;
    let version = match (request.major, request.minor) {
        // A peer from before there were versions.
        (0, _) => (major, 0),
        OLD_VERSION => OLD_VERSION,
        (asked, _) if asked == major => {
            (major, (request.minor_mask.get() & MINOR_MASK).checked_ilog2()? as u8)
        }
        _ => return None,
    };
    Some(encode(request.destination.get(), request.source.get(), version))
}

fn encode(source: u32, destination: u32, (major, minor): (u8, u8)) -> [u8; 32] {
    let (source, destination, minor_mask) = (source.into(), destination.into(), MINOR_MASK.into());
    transmute!(ConnectData { source, destination, major, minor, minor_mask, ..Default::default() })
}

/// The integer in a reject, and its meaning. The wire does not say in which byte order it is, so
/// the one that makes sense is taken.
pub(super) fn status(reject: &Reject) -> Option<(i32, String)> {
    let bytes = *reject.consumer_data()?.first_chunk()?;
    let readings = [i32::from_le_bytes(bytes), i32::from_be_bytes(bytes)];
    let known = |code: &i32| (-MAX_ERRNO..=INCOMPATIBLE_VERSION).contains(code);
    match readings.into_iter().find(known) {
        Some(0) => None,
        Some(INCOMPATIBLE_VERSION) => Some((INCOMPATIBLE_VERSION, "incompatible version".into())),
        Some(errno) => {
            let text = io::Error::from_raw_os_error(-errno).to_string();
            Some((errno, text.split(" (os error").next()?.into()))
        }
        None => Some((readings[0], "unrecognized reason".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_versions_of_linux_are_accepted_and_no_others() {
        let request = connect_data([192, 0, 2, 1].into(), [192, 0, 2, 2].into());
        assert_eq!(request[..12], [192, 0, 2, 1, 192, 0, 2, 2, 4, 1, 0, 3]);
        assert_eq!(answer(&request).unwrap()[..12], [192, 0, 2, 2, 192, 0, 2, 1, 4, 1, 0, 3]);
        assert_eq!(answer(&request[..31]), None);
        for (asked, agreed) in [
            ([4, 0, 0, 1], Some([4, 0])),
            ([4, 7, 0, 0xFF], Some([4, 1])),
            ([4, 2, 0, 4], None),
            ([3, 1, 0, 0], Some([3, 1])),
            ([3, 0, 0, 3], None),
            ([0, 0, 0, 0], Some([4, 0])),
            ([5, 1, 0, 3], None),
        ] {
            let mut request = request;
            request[8..12].copy_from_slice(&asked);
            assert_eq!(answer(&request).map(|reply| [reply[8], reply[9]]), agreed, "{asked:?}");
        }
    }
}
