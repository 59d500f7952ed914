//! The server: admits connections into paths, and paths into sessions.

mod chunks;
mod path;

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::wire::rtrs::{self, ConnectResponse};
use zerocopy::{FromBytes, IntoBytes};

use self::chunks::MAX_IO_SIZE;
use self::path::Path;
use super::{Buffer, Direction, HEADER_BYTES, Location, PathError, QUEUE_DEPTH, without_reads};
use crate::channel::{Channel, Queues};
use crate::throttle::Throttle;
use crate::{ConnectOptions, ConnectRequest, ConnectionManager, Error, Listener, Result};

/// Paths of all clients together. Each takes 16 MiB, so this bounds what peers can make us hold.
const MAX_PATHS: usize = 32;

/// How a [`Server`] behaves.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerOptions {
    always_invalidate: bool,
    connect: ConnectOptions,
}

impl ServerOptions {
    /// Whether a chunk's key is revoked while its request is served, so that the client cannot
    /// change data that the service is reading. It is off by default, and costs two more work
    /// requests for each request.
    pub fn always_invalidate(self, always_invalidate: bool) -> Self {
        Self { always_invalidate, ..self }
    }

    /// The largest MTU, and the other terms of each connection.
    pub fn connect(self, connect: ConnectOptions) -> Self {
        Self { connect, ..self }
    }
}

/// What a [`Server`] does with requests.
pub trait Service {
    /// Performs one request. The client gets an error's errno, or else `EIO`.
    fn serve(&mut self, request: &Incoming<'_>) -> io::Result<()>;

    /// The session's last path has ended.
    fn end_session(&mut self, _session: &Session) {}
}

/// A client's session, as the server knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Session {
    /// Tells it from every other.
    pub uuid: [u8; 16],
    /// What the client calls it, escaped so that it is safe to print.
    pub name: String,
    /// The client's address on this path.
    pub client: Ipv4Addr,
}

/// A request from a client. Nothing in it can be trusted.
#[derive(Debug)]
#[non_exhaustive]
pub struct Incoming<'a> {
    /// Who sent it.
    pub session: &'a Session,
    /// Which way its data moves.
    pub direction: Direction,
    /// The message of the layer above.
    pub message: &'a [u8],
    /// A write's data, or the room for a read's. It holds leftovers of the same client until it is
    /// filled, and is valid only during the call.
    pub data: &'a Buffer,
}

/// An RTRS server for any number of clients. It lends each path 64 chunks of 256 KiB.
pub struct Server {
    manager: ConnectionManager,
    listener: Listener,
    options: ServerOptions,
    paths: BTreeMap<[u8; 16], Path>,
    log: Throttle,
}

/// Why a connection is rejected: a positive errno for the client, and words for our log.
struct Refusal(i32, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(libc::ENOMEM, error.to_string())
    }
}

impl Server {
    /// The most data in one request: a chunk, less the room for the message and the header.
    pub const MAX_IO_SIZE: usize = MAX_IO_SIZE;

    /// Starts to take connections on `port`.
    pub fn listen(manager: &ConnectionManager, port: u16, options: &ServerOptions) -> Result<Self> {
        Ok(Self {
            manager: manager.clone(),
            listener: manager.listen(port)?,
            options: options.clone(),
            paths: BTreeMap::new(),
            log: Throttle::new(log::Level::Warn),
        })
    }

    /// Admits clients, and has `service` perform their requests. It returns when to call it again
    /// at the latest.
    ///
    /// An error means that the card has failed. A client that fails, vanishes or breaks the
    /// protocol is only logged and disconnected.
    pub fn poll(&mut self, now: Duration, service: &mut impl Service) -> Result<Duration> {
        let mut deadline = self.manager.poll(now)?;
        let mut ended = Vec::new();
        for (&uuid, path) in &mut self.paths {
            match path.poll(now, service) {
                Ok(next) => deadline = deadline.min(next),
                Err(cause) => ended.push((uuid, cause)),
            }
        }
        for (uuid, cause) in ended {
            self.remove(uuid, cause, now, service)?;
        }
        while let Some(request) = self.listener.next_request() {
            let peer = request.peer();
            if let Err(Refusal(_, why)) = self.admit(request, now) {
                self.log.log(now, format_args!("rejected the RTRS client {peer}: {why}"));
            }
            deadline = now;
        }
        Ok(deadline.min(self.log.poll(now)))
    }

    /// Paths that are connected or connecting.
    pub fn paths(&self) -> usize {
        self.paths.len()
    }

    fn admit(&mut self, request: ConnectRequest, now: Duration) -> Result<(), Refusal> {
        let data =
            rtrs::ConnectRequest::read_from_bytes(&request.private_data()).unwrap_or_default();
        let greeting = ConnectResponse {
            magic: rtrs::MAGIC.into(),
            version: rtrs::VERSION.into(),
            ..ConnectResponse::default()
        };
        let admitted = match self.prepare(&data, *request.peer().ip(), now) {
            Ok(queues) => self.accept(request, queues, greeting).map_err(Refusal::from),
            Err(refusal) => {
                let errno = (-refusal.0 as i16).into();
                request.reject(ConnectResponse { errno, ..greeting }.as_bytes())?;
                Err(refusal)
            }
        };
        match (admitted, self.paths.get_mut(&data.path)) {
            (Ok(channel), Some(path)) => path.join(data.connection.get(), channel),
            (Err(refusal), Some(path)) if path.is_empty() => {
                self.paths.remove(&data.path);
                return Err(refusal);
            }
            (admitted, _) => drop(admitted?),
        }
        Ok(())
    }

    /// Checks the connect data, founds the path if it is new, and makes the connection's queues.
    fn prepare(
        &mut self,
        data: &rtrs::ConnectRequest,
        client: Ipv4Addr,
        now: Duration,
    ) -> Result<Queues, Refusal> {
        let refuse = |errno, why: &str| Err(Refusal(errno, why.into()));
        if data.magic != rtrs::MAGIC || data.version.get() >> 8 != rtrs::VERSION >> 8 {
            return refuse(libc::ECONNRESET, "it does not speak version 2 of RTRS");
        }
        if data.connection >= data.connections || u32::from(data.connections.get()) > MAX_QPS {
            return refuse(libc::ECONNRESET, "its count of connections is out of range");
        }
        if let Some(path) = self.paths.get(&data.path) {
            if !path.awaits(data, client) {
                return refuse(libc::ECONNRESET, "its path awaits no such connection");
            }
            return Ok(path.queues(data.connection.get())?);
        }
        let mut siblings = self.sessions(data.session).peekable();
        if siblings.peek().is_none() && data.flags & rtrs::FIRST_CONNECTION == 0 {
            return refuse(libc::ENXIO, "it wants to join a session that does not exist");
        }
        if siblings.any(|session| session.client == client) {
            return refuse(libc::EEXIST, "its session already has a path from that address");
        }
        drop(siblings);
        if self.paths.len() == MAX_PATHS {
            return Err(Error::limit("RTRS paths to one server", MAX_PATHS as u32).into());
        }
        let session = Session { uuid: data.session, name: "(unnamed)".into(), client };
        let (card, invalidate) = (self.manager.card(), self.options.always_invalidate);
        let path = Path::new(card, session, data.connections.get(), invalidate, now)?;
        let queues = path.queues(data.connection.get())?;
        self.paths.insert(data.path, path);
        Ok(queues)
    }

    fn accept(
        &self,
        request: ConnectRequest,
        queues: Queues,
        greeting: ConnectResponse,
    ) -> Result<Channel> {
        let terms = ConnectResponse {
            queue_depth: QUEUE_DEPTH.into(),
            max_io_size: (MAX_IO_SIZE as u32).into(),
            max_header_size: (HEADER_BYTES as u32).into(),
            flags: if self.options.always_invalidate { rtrs::NEW_KEY } else { 0 }.into(),
            ..greeting
        };
        let options = without_reads(self.options.connect);
        let connection = request.accept(&queues.qp, &options, terms.as_bytes())?;
        Ok(Channel::new(queues, connection))
    }

    fn remove(
        &mut self,
        uuid: [u8; 16],
        cause: Error,
        now: Duration,
        service: &mut impl Service,
    ) -> Result<()> {
        let Some(session) = self.paths.remove(&uuid).map(Path::into_session) else { return Ok(()) };
        if self.sessions(session.uuid).next().is_none() {
            service.end_session(&session);
        }
        let location = Location::new(&session.name, self.manager.card(), session.client)?;
        match cause {
            Error::Disconnected(_) => log::debug!("RTRS {location} has disconnected"),
            Error::Gone { .. } | Error::Crashed { .. } => return Err(cause),
            cause => self.log.log(now, PathError { location, cause }),
        }
        Ok(())
    }

    /// The session as each of its paths knows it.
    fn sessions(&self, uuid: [u8; 16]) -> impl Iterator<Item = &Session> {
        self.paths.values().map(Path::session).filter(move |session| session.uuid == uuid)
    }
}
