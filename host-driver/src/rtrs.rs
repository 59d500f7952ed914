//! RTRS, Linux's RDMA transport for storage, as a client and as a server.
//!
//! A session's server lends its client some *chunks* of memory. A request is one RDMA WRITE into a
//! free chunk, and the answer frees that chunk again. Each request holds a short message for the
//! layer above, such as [`rnbd`](crate::rnbd), and moves data in one direction.
//!
//! Nothing here blocks on the network. Each `poll` takes the card's time, also polls the connection
//! manager, and returns the time at which it must be called again even if the card has no news.

mod buffer;
mod client;
mod heartbeat;
mod server;

use std::net::Ipv4Addr;
use std::time::Duration;

pub use self::buffer::Buffer;
pub(crate) use self::client::Foundings;
pub use self::client::{
    Client, ClientOptions, Finished, PathId, PathState, PathStatistics, Policy, Request,
};
pub use self::server::{Incoming, Reply, Server, ServerOptions, Service, Session};
pub use crate::error::rtrs::{Location, PathError, RequestError, reject_errno};
use crate::{Card, ConnectOptions, ConnectionManager, Result};

/// The chunks that our server lends.
const QUEUE_DEPTH: u16 = 64;
/// Room in a chunk for a request's message and header.
const HEADER_BYTES: usize = 4096;
/// How long our server waits for a client to finish a path's set-up.
const SETUP_TIMEOUT: Duration = Duration::from_secs(30);

// Beside the requests or their answers, a heartbeat and the answer to one may be on their way.
const _: () = assert!(QUEUE_DEPTH as usize + 2 <= crate::channel::RECEIVES);

/// Which way a request's data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the server to the client.
    Read,
    /// From the client to the server.
    Write,
}

impl Location {
    fn new(session: &str, card: &Card, destination: Ipv4Addr) -> Result<Self> {
        let (session, device) = (session.into(), card.name().into());
        Ok(Self { session, source: card.address()?, destination, device, port: 1 })
    }
}

/// RTRS uses neither READs nor atomics.
fn without_reads(options: ConnectOptions) -> ConnectOptions {
    options.initiator_depth(0).responder_resources(0)
}

/// Polls a card's connection manager. Cards outside this process have a clock each, so the deadline
/// is converted to the one that `now` is by.
fn poll_manager(manager: &ConnectionManager, now: Duration) -> Result<Duration> {
    let own = manager.card().now();
    Ok(match manager.poll(own)? {
        Duration::MAX => Duration::MAX,
        deadline => now.saturating_add(deadline.saturating_sub(own)),
    })
}
