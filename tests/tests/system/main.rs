//! Whole-system tests. They share one binary, because linking the simulator is slow.

mod addresses;
mod congestion;
mod connections;
mod ethernet_qp;
mod event_loops;
mod fabric;
mod faults;
mod firmware;
mod flash;
mod handshakes;
mod interface;
mod interrupts;
mod lifetimes;
mod loopback;
mod mads;
mod operations;
mod pair;
mod recovery;
mod released;
mod simulator;
mod statuses;
mod storage;
mod threads;
mod transfers;
