//! What the card does besides moving users' data: commands, QP1's agent, ARP, ping and the host's frames.

mod address;
pub mod command;
mod control_frame;
pub mod echo;
pub mod host_frames;
pub mod mad;
pub mod neighbours;
