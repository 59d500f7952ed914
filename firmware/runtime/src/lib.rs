//! What a program needs to run on a hart: start-up, registers, the log, and crash reports.
//!
//! The program defines `#[unsafe(no_mangle)] extern "C" fn main() -> !`.

#![no_std]

mod card;
mod crash;
mod log;
mod start;

pub use card::Card;
pub use start::prepare;
