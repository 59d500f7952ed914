//! Everything that can go wrong, each with its cause and, where there is one, its remedy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a driver call failed. It can be cloned, since one failure often ends many operations.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    Os {
        /// What was tried, as in "open /dev/vfio/vfio".
        action: String,
        /// What the system said.
        cause: Arc<io::Error>,
    },

    /// The device cannot be used as it is.
    #[error("{device}: {problem}")]
    Unusable {
        /// The device's name.
        device: String,
        /// What is wrong, and what to do about it.
        problem: String,
    },

    /// The card has vanished, or its simulator has died.
    #[error("{device} is gone: {reason}")]
    Gone {
        /// The device's name.
        device: String,
        /// How that showed.
        reason: String,
    },

    /// Something did not happen in time, by the device's clock.
    #[error("timed out after {after:?} waiting for {what}")]
    Timeout {
        /// What was awaited.
        what: String,
        /// How long.
        after: Duration,
    },

    /// An argument makes no sense. Nothing was done.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// An [`Error::Os`].
    pub fn os(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Os { action: action.into(), cause: Arc::new(cause.into()) }
    }

    /// An [`Error::Unusable`].
    pub fn unusable(device: impl Into<String>, problem: impl ToString) -> Self {
        Self::Unusable { device: device.into(), problem: problem.to_string() }
    }

    /// An [`Error::Gone`].
    pub fn gone(device: impl Into<String>, reason: impl ToString) -> Self {
        Self::Gone { device: device.into(), reason: reason.to_string() }
    }
}
