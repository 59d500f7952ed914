//! Why a simulation cannot start or keep its records.

use std::io;
use std::path::{Path, PathBuf};

use crate::config::MAX_CARDS;
use crate::model;

/// A failure of the simulator itself. Failures of a simulated card are the driver's to report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The number of cards is out of range.
    #[error("cannot simulate {0} cards: choose from 1 to {MAX_CARDS}")]
    Cards(usize),
    /// No model with this many harts is linked.
    #[error(
        "this build has no card with {0} harts: choose one of {counts:?}, or build with \
         FERRONIC_SIM_HARTS set to a list of counts, such as 1,2,8",
        counts = model::hart_counts().collect::<Vec<_>>()
    )]
    Harts(u32),
    /// A fault's probability is not one.
    #[error("{name} is {value}, but must be a probability from 0 to 1, such as 0.01 for 1%")]
    #[non_exhaustive]
    Probability {
        /// The field of [`Faults`](crate::Faults).
        name: &'static str,
        /// Its value.
        value: f64,
    },
    /// A capture, waveform or log could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}
