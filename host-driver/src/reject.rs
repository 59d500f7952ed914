//! A peer's refusal of a connection.

use std::fmt;

/// The name of each reason from 1 on, as Linux logs it.
const NAMES: [&str; 35] = [
    "no QP",
    "no EEC",
    "no resources",
    "timeout",
    "unsupported",
    "invalid comm ID",
    "invalid comm instance",
    "invalid service ID",
    "invalid transport type",
    "stale conn",
    "RDC not exist",
    "invalid GID",
    "invalid LID",
    "invalid SL",
    "invalid traffic class",
    "invalid hop limit",
    "invalid packet rate",
    "invalid alt GID",
    "invalid alt LID",
    "invalid alt SL",
    "invalid alt traffic class",
    "invalid alt hop limit",
    "invalid alt packet rate",
    "port CM redirect",
    "port redirect",
    "invalid MTU",
    "insufficient resp resources",
    "consumer defined",
    "invalid RNR retry",
    "duplicate local comm ID",
    "invalid class version",
    "invalid flow label",
    "invalid alt flow label",
    UNKNOWN,
    "vendor option is not supported",
];
const UNKNOWN: &str = "unrecognized reason";

/// Why a peer refused a connection. It prints as the reason's number, its name and what it means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    reason: u16,
    private_data: Vec<u8>,
}

impl Reject {
    /// The listener has too many requests waiting.
    pub const NO_RESOURCES: u16 = 3;
    /// The peer gave up waiting.
    pub const TIMEOUT: u16 = 4;
    /// Nothing listens on the port.
    pub const INVALID_SERVICE_ID: u16 = 8;
    /// The request is not for a reliable connection.
    pub const INVALID_TRANSPORT: u16 = 9;
    /// The queue pair already belongs to a connection.
    pub const STALE_CONNECTION: u16 = 10;
    /// The peer cannot use the request's addresses.
    pub const INVALID_GID: u16 = 12;
    /// The peer cannot use the path MTU.
    pub const INVALID_MTU: u16 = 26;
    /// The application said no.
    pub const CONSUMER: u16 = 28;

    /// A reject with this reason and private data, as they are on the wire.
    pub fn new(reason: u16, private_data: &[u8]) -> Self {
        Self { reason, private_data: private_data.to_vec() }
    }

    /// The reason's number.
    pub fn reason(&self) -> u16 {
        self.reason
    }

    /// The reason's name, whatever its number.
    pub fn message(&self) -> &'static str {
        NAMES.get(usize::from(self.reason).wrapping_sub(1)).unwrap_or(&UNKNOWN)
    }

    /// Whether the peer's application refused, and not its connection manager.
    pub fn is_consumer(&self) -> bool {
        self.reason == Self::CONSUMER
    }

    /// What the application said, if it was the one to refuse. The wire has no length for it, so
    /// it is 148 bytes, and all zero if the application said nothing. That is still a refusal.
    pub fn consumer_data(&self) -> Option<&[u8]> {
        self.is_consumer().then_some(&self.private_data)
    }

    fn meaning(&self) -> Option<&'static str> {
        Some(match self.reason {
            Self::NO_RESOURCES => "the peer is overloaded; try again later",
            Self::TIMEOUT => "the peer gave up waiting",
            Self::INVALID_SERVICE_ID => "nothing listens on that port",
            Self::STALE_CONNECTION => "the peer is closing an older connection; try again",
            Self::INVALID_GID => "the peer has no route back to this address",
            Self::INVALID_MTU => "the peer needs a smaller path MTU, such as 1024",
            Self::CONSUMER => "the peer's application refused",
            _ => return None,
        })
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reason {} ({})", self.reason, self.message())?;
        self.meaning().map_or(Ok(()), |meaning| write!(f, ": {meaning}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_has_a_message() {
        let message = |reason| Reject::new(reason, &[]).message();
        assert_eq!(message(1), "no QP");
        assert_eq!(message(Reject::STALE_CONNECTION), "stale conn");
        assert_eq!(message(Reject::INVALID_MTU), "invalid MTU");
        assert_eq!(message(35), "vendor option is not supported");
        for unknown in [0, 34, 36, u16::MAX] {
            assert_eq!(message(unknown), "unrecognized reason");
        }
        assert_eq!(
            Reject::new(8, &[]).to_string(),
            "reason 8 (invalid service ID): nothing listens on that port"
        );
    }

    #[test]
    fn only_the_consumer_has_data() {
        assert_eq!(Reject::new(28, &[0, 0]).consumer_data(), Some(&[0, 0][..]));
        assert_eq!(Reject::new(8, b"left over").consumer_data(), None);
    }
}
