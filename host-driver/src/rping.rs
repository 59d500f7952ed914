//! Both roles of rdma-core's `rping`, which tries SEND, READ and WRITE in each ping.
//!
//! The client names a buffer of text, which the server READs. It then names another, and the server
//! WRITEs the text there. After each step the server says to go on. Both are driven by `poll`, as
//! in [`rtrs`](crate::rtrs).

mod client;
mod server;

use ferronic_bindings::wire::rping::Buffer;
use zerocopy::IntoBytes;

pub use self::client::Client;
pub use self::server::Server;
use crate::channel::{Data, Queues, Work};
use crate::{Access, ProtectionDomain, Result};

/// The port that `rping` uses by default.
pub const PORT: u16 = ferronic_bindings::wire::rping::PORT;
/// The most bytes in a ping, as in `rping`.
pub const MAX_SIZE: usize = 64 << 10;

fn queues(pd: &ProtectionDomain) -> Result<Queues> {
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
    let mut queues = Queues::new(pd, size_of::<Buffer>(), access)?;
    queues.replenish()?;
    Ok(queues)
}

fn send(message: Buffer) -> Work {
    Work::Send { data: Data::Inline(message.as_bytes().into()), immediate: None }
}
