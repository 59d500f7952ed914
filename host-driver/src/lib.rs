//! Userspace driver for the ferronic RDMA NIC.

pub mod device;
mod error;
pub mod rnbd;
pub mod rping;
pub mod rtrs;
pub mod vfio;

pub use device::Device;
pub use error::{Error, Result};

mod image;
mod log;

pub use crate::image::{FirmwareVersion, Image, ImageError};
pub use crate::log::{LogEntry, LogReader};
