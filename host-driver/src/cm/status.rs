//! What a connection manager tells its user about its connections.

use crate::Error;

/// Where a [`Connection`](crate::Connection) stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ConnectionState {
    /// The handshake is under way.
    Connecting,
    /// Both queue pairs can send.
    Established,
    /// We have asked to disconnect, and the peer has not answered yet.
    Disconnecting,
    /// One side has ended it. The queue pair's work is flushed.
    Closed,
    /// It was rejected, or the peer did not answer. The queue pair's work is flushed.
    Failed(Error),
}

/// What a connection manager holds. All of it is given back once its connections have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionCounts {
    /// Connections and requests, in any state.
    pub connections: usize,
    /// Peers' requests that it would know again, which includes those in time-wait.
    pub known_requests: usize,
    /// Peers' queue pairs that belong to a connection.
    pub peer_qps: usize,
    /// Messages that have not left, or await their answer.
    pub messages: usize,
}
