//! The protocol logic of the ferronic RDMA NIC: commands, the RC, UC and UD transports, completions
//! and QP1.
//!
//! Each hart runs one [`Firmware`] over a [`Hardware`], which on the card is a handful of inlined
//! loads and stores. Nothing here allocates or can panic. `docs/firmware.md` is the overview.
//!
//! The modules are layers, and each uses only those below it:
//!
//! | layer | job |
//! |---|---|
//! | `dispatch` | the main loop |
//! | `services` | commands, QP1's agent, ARP and ping |
//! | `qp` | a QP's states and its failure, and the RAM that holds it |
//! | `transport` | the RC requester and responder, UC and UD |
//! | `congestion` | the algorithms that set a QP's window and rate. They use no other layer |
//! | `queues` | work queues, SRQs, CQs, keys, timers, and the sharing of the transmitter |
//! | `counters` | the counters that several layers add to |
//! | `hal` | typed views of the registers and of shared RAM |
//!
//! Beside a protocol rule stands the function of Linux's Soft-RoCE (`drivers/infiniband/sw/rxe`)
//! that has the same rule.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

#[macro_use]
mod hal;

mod congestion;
mod counters;
mod dispatch;
mod qp;
mod queues;
mod services;
mod transport;

pub use dispatch::Firmware;
pub use hal::{Counter, Hardware, shared};
pub use qp::QpBlock;
