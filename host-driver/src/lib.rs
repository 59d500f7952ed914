//! Userspace driver for the ferronic RDMA NIC.

pub mod device;
mod error;

pub use device::Device;
pub use error::{Error, Result};
