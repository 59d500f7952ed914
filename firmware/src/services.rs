//! What the card does besides moving users' data: commands, QP1's agent, ARP and ping.

mod address;
pub mod command;
mod control_frame;
pub mod echo;
pub mod mad;
pub mod neighbours;
