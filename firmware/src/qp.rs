//! A queue pair as a whole: the parts that the transports work on, its states, and its failure.

mod context;
pub mod events;
mod ram;
mod states;

pub use self::context::Qp;
pub use self::ram::{QpBlock, Qps};
pub use self::states::{is_legal, is_valid_access};
