//! What firmware sees of the card: its memory map, and the registers that drive the datapath.

pub mod map;
pub mod registers;
pub mod rom;
pub mod words;
