//! Finds the datagram queue pair behind a port, as `rdma_connect` does in `RDMA_PS_UDP`.
//!
//! The asker learns a queue pair's number and its Q_Key, and no connection results. These ports are
//! apart from those of connections. [`ConnectionManager::poll`] advances both sides.

use std::net::SocketAddrV4;

use ferronic_bindings::wire::sidr;
pub use ferronic_bindings::wire::sidr::{REJECTED, SUCCESS, UNSUPPORTED};

use super::machine::{CommId, SidrRequest};
use super::{ConnectionManager, DEFAULT_BACKLOG};
use crate::{ConnectOptions, Qpn, Result, route};

/// A peer's answer to a [`Query`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// [`SUCCESS`], or why it names no queue pair.
    pub status: u8,
    /// The queue pair behind the port.
    pub qpn: Qpn,
    /// The Q_Key that it accepts.
    pub qkey: u32,
    /// The peer's private data, which is always 136 bytes.
    pub private_data: Vec<u8>,
}

/// Our question. Dropping it stops the repeats.
pub struct Query {
    manager: ConnectionManager,
    id: CommId,
}

impl Query {
    /// Starts to ask `peer`, with up to 180 bytes of `private_data`. Of the `options` it takes the
    /// handshake's timers, the source port and the type of service.
    pub fn start(
        manager: &ConnectionManager,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<Self> {
        route::check_peer(*peer.ip())?;
        options.check()?;
        let id = manager.shell().query(peer, options, private_data)?;
        Ok(Self { manager: manager.clone(), id })
    }

    /// The answer, once it has come. An error means that every try has gone unanswered.
    pub fn reply(&self) -> Result<Option<Reply>> {
        Ok(self.manager.shell().machine().sidr.reply(self.id)?.map(|rep| Reply {
            status: rep.status,
            qpn: rep.qpn.qpn(),
            qkey: rep.qkey.get(),
            private_data: rep.private_data.to_vec(),
        }))
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        self.manager.shell().tidy(|machine| machine.sidr.end_query(self.id));
    }
}

/// A port that takes questions. Dropping it rejects those not yet taken.
pub struct Listener {
    manager: ConnectionManager,
    port: u16,
}

impl Listener {
    /// Starts to take the requests for `port`, of which 1,024 may wait.
    pub fn open(manager: &ConnectionManager, port: u16) -> Result<Self> {
        manager.shell().listen_for_sidr(port, DEFAULT_BACKLOG)?;
        Ok(Self { manager: manager.clone(), port })
    }

    /// Takes the oldest request that has arrived.
    pub fn next_request(&self) -> Option<Request> {
        let id = self.manager.shell().next_sidr_request(self.port)?;
        Some(Request { manager: self.manager.clone(), id })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut shell = self.manager.shell();
        shell.release_service(sidr::service_id(self.port));
        shell.tidy(|machine| machine.stop_sidr_listening(self.port));
    }
}

/// A peer's question. Only its first answer counts, and dropping it without one rejects it.
///
/// While it is kept, a repeat gets the same answer. After that, a repeat is a new request.
pub struct Request {
    manager: ConnectionManager,
    id: CommId,
}

impl Request {
    /// The peer's address and port.
    pub fn peer(&self) -> SocketAddrV4 {
        self.get(|request| request.peer)
    }

    /// Our address and port.
    pub fn local(&self) -> SocketAddrV4 {
        self.get(|request| request.local)
    }

    /// The peer's private data, which is always 180 bytes.
    pub fn private_data(&self) -> Vec<u8> {
        self.get(|request| request.req.private_data.to_vec())
    }

    /// Names our queue pair and its Q_Key, with up to 136 bytes of `private_data`.
    pub fn accept(&self, qpn: Qpn, qkey: u32, private_data: &[u8]) -> Result<()> {
        self.answer(Some((qpn, qkey)), private_data)
    }

    /// Answers [`REJECTED`], with up to 136 bytes of `private_data`.
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.answer(None, private_data)
    }

    fn answer(&self, qp: Option<(Qpn, u32)>, private_data: &[u8]) -> Result<()> {
        self.manager.shell().call(|machine, _| machine.answer_sidr(self.id, qp, private_data))?
    }

    fn get<T>(&self, read: impl FnOnce(&SidrRequest) -> T) -> T {
        read(self.manager.shell().machine().sidr.request(self.id))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.manager.shell().tidy(|machine| machine.release_sidr(self.id));
    }
}
