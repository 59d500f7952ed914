//! The protocol logic of the ferronic RDMA NIC: commands, the RC and UD transports, completions
//! and QP1.
//!
//! Each hart runs one [`Firmware`] over a [`Hardware`], which on the card is a handful of inlined
//! loads and stores. Nothing here allocates or can panic. `docs/firmware.md` is the overview.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

mod address;
mod barrier;
mod command;
mod cq;
mod datagram;
mod dispatch;
mod echo;
mod everyday;
mod fault;
mod flow;
mod hardware;
mod hart;
mod keys;
mod mad;
mod neighbours;
mod pieces;
mod qp;
mod qp_ram;
mod requester;
mod responder;
mod ring;
pub mod shared;
mod timers;
mod window;

pub use dispatch::Firmware;
pub use hardware::{Hardware, Note};
pub use qp_ram::QpBlock;
