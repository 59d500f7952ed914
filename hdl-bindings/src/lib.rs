//! The one definition of every register, descriptor and wire format of the ferronic NIC.
//!
//! This crate is the contract between the RTL, the firmware and the driver of one release. It is
//! not for applications, which use the `ferronic` crate; [`host::ABI_VERSION`] guards its changes.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("descriptors are in the card's byte order, which is little-endian");

#[macro_use]
pub mod define;

pub mod card;
pub mod host;
pub mod ids;
pub mod wire;
