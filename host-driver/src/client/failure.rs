//! The control plane's errors on their way from the manager to a client.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::time::Duration;

use ferronic_bindings::host::command::Refusal;
use serde::{Deserialize, Serialize};

use crate::{Error, lock};

/// An [`Error`] without the card's name, since each client has its own for it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Failure {
    Os { action: String, errno: Option<i32>, text: String },
    Unusable { problem: String, errno: Option<i32> },
    Gone(String),
    Timeout(String, Duration),
    Invalid(String),
    Crashed { hart: u32, cause: String },
    Refused { command: String, refusal: u8 },
    Limit(String, u32),
    AddressInUse(Ipv4Addr, [u8; 6]),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let errno = error.source().and_then(|it| it.downcast_ref::<io::Error>()?.raw_os_error());
        match error {
            Error::Os { action, cause } => Self::Os { action, errno, text: cause.to_string() },
            Error::Unusable { problem, .. } => Self::Unusable { problem, errno },
            Error::Gone { reason, .. } => Self::Gone(reason),
            Error::Timeout { what, after } => Self::Timeout(what, after),
            Error::Invalid(problem) => Self::Invalid(problem),
            Error::Crashed { hart, cause, .. } => Self::Crashed { hart, cause },
            Error::Refused { command, refusal } => {
                Self::Refused { command: command.into(), refusal: refusal as u8 }
            }
            Error::Limit { what, limit } => Self::Limit(what.into(), limit),
            Error::AddressInUse { ip, mac } => Self::AddressInUse(ip, mac),
            other => Self::Unusable { problem: other.to_string(), errno },
        }
    }
}

impl Failure {
    pub fn into_error(self, device: &str) -> Error {
        let system = io::Error::from_raw_os_error;
        match self {
            Self::Os { action, errno, text } => {
                Error::os(action, errno.map_or_else(|| io::Error::other(text), system))
            }
            Self::Unusable { problem, errno: None } => Error::unusable(device, problem),
            Self::Unusable { problem, errno: Some(errno) } => {
                Error::unusable(device, problem).caused_by(system(errno))
            }
            Self::Gone(reason) => Error::gone(device, reason),
            Self::Timeout(what, after) => Error::timeout(what, after),
            Self::Invalid(problem) => Error::Invalid(problem),
            Self::Crashed { hart, cause } => Error::Crashed { device: device.into(), hart, cause },
            Self::Refused { command, refusal } => match Refusal::from_raw(refusal) {
                Some(refusal) => Error::Refused { command: intern(command), refusal },
                None => Error::unusable(device, format!("{command} was refused: {refusal}")),
            },
            Self::Limit(what, limit) => Error::limit(intern(what), limit),
            Self::AddressInUse(ip, mac) => Error::AddressInUse { ip, mac },
        }
    }
}

/// Keeps one copy for ever of a text that is a constant in the manager.
fn intern(text: String) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut known = lock(&KNOWN);
    let kept = known.get(&*text).copied().unwrap_or_else(|| text.leak());
    known.insert(kept);
    kept
}
