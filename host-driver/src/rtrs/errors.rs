//! Errors that say where they happened, since an errno alone does not identify the link.

use std::net::Ipv4Addr;
use std::{fmt, io};

use ferronic_bindings::wire::rtrs::{ConnectResponse, MAGIC};
use zerocopy::FromBytes;

use crate::{Card, Error, Reject, Result};

/// One path of a session, and the card that it leaves from.
///
/// It prints as Linux's client does: `path=ip:192.0.2.1@ip:192.0.2.2 [ferronic0:1]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The session's name.
    pub session: String,
    /// Our address.
    pub source: Ipv4Addr,
    /// The peer's address.
    pub destination: Ipv4Addr,
    /// The card's name.
    pub device: String,
    /// The card's physical port, counted from 1.
    pub port: u8,
}

impl Location {
    pub(super) fn new(session: &str, card: &Card, destination: Ipv4Addr) -> Result<Self> {
        let (session, device) = (session.into(), card.name().into());
        Ok(Self { session, source: card.address()?, destination, device, port: 1 })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, destination, device, port, .. } = self;
        write!(f, "path=ip:{source}@ip:{destination} [{device}:{port}]")
    }
}

/// A request that the server refused, or that was cut off with its path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "IO request failed: error={error} {location} operation={operation} session={}: {}",
    location.session,
    describe(*error)
)]
#[non_exhaustive]
pub struct RequestError {
    /// What the request was, such as `read`, `write` or `flush`.
    pub operation: &'static str,
    /// A negative Linux errno. It is -103, `ECONNABORTED`, if the path ended first; the server may
    /// have performed the request all the same.
    pub error: i32,
    /// Where it was sent.
    pub location: Location,
}

/// A path that could not be set up, or that has ended.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct PathError {
    /// Which path.
    pub location: Location,
    /// Why.
    pub cause: Error,
}

impl fmt::Display for PathError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { location, cause } = self;
        write!(f, "RTRS {location} session={} failed: {cause}", location.session)?;
        let Error::Rejected { reject, .. } = cause else { return Ok(()) };
        let Some(errno) = reject_errno(reject) else { return Ok(()) };
        write!(f, "; rtrs errno {errno} ({})", explain_reject(errno))
    }
}

/// The negative errno in an RTRS server's reject, if the reject holds one.
pub fn reject_errno(reject: &Reject) -> Option<i32> {
    let (response, _) = ConnectResponse::read_from_prefix(reject.consumer_data()?).ok()?;
    let errno = i32::from(response.errno.get());
    (response.magic == MAGIC && errno != 0).then_some(-errno.abs())
}

pub(crate) fn explain_reject(errno: i32) -> String {
    match -errno {
        libc::ECONNRESET => "the server does not accept this version or number of connections",
        libc::ENXIO => "the server does not know this session",
        libc::EEXIST => "the session already has a path between these addresses",
        libc::EBUSY => "an earlier session still exists; try again later",
        libc::ENOMEM => {
            "the server is out of resources; try again later, or with fewer connections"
        }
        _ => return describe(errno),
    }
    .into()
}

/// The system's words for a negative errno.
fn describe(error: i32) -> String {
    let text = io::Error::from_raw_os_error(-error).to_string();
    text.split(" (os error").next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn only_a_consumer_reject_with_the_magic_has_an_errno() {
        let response =
            ConnectResponse { magic: MAGIC.into(), errno: (-6).into(), ..Default::default() };
        let errno = |reason, data: &[u8]| reject_errno(&Reject::new(reason, data));
        assert_eq!(errno(Reject::CONSUMER, response.as_bytes()), Some(-6));
        assert_eq!(errno(Reject::INVALID_SERVICE_ID, response.as_bytes()), None);
        assert_eq!(errno(Reject::CONSUMER, &response.as_bytes()[..5]), None);
        assert_eq!(errno(Reject::CONSUMER, &[0; 148]), None);
        assert_eq!(errno(Reject::CONSUMER, &[1; 148]), None);
    }
}
