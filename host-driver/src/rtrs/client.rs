//! The client's session: its requests, and the permits that let them leave.

mod path;
mod setup;

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use self::path::{Answer, Path};
use self::setup::Setup;
use super::{Buffer, Direction, Location, PathError, RequestError};
use crate::channel::Span;
use crate::throttle::Throttle;
use crate::{
    Access, ConnectOptions, Connection, ConnectionManager, Error, ProtectionDomain, Result,
};

/// How a [`Client`] connects. The default is one I/O connection and a random name.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientOptions {
    name: Option<String>,
    io_connections: usize,
    connect: ConnectOptions,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { name: None, io_connections: 1, connect: ConnectOptions::default() }
    }
}

impl ClientOptions {
    /// The session's name: up to 254 bytes, without `/` or `.`. Linux's server refuses a name that
    /// another session has.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How many connections of a path carry I/O, beside the one for management. Each has a queue
    /// pair of its own, and so may run on another hart.
    pub fn io_connections(self, io_connections: usize) -> Self {
        Self { io_connections, ..self }
    }

    /// The MTU, timeouts and retries of each connection.
    pub fn connect(self, connect: ConnectOptions) -> Self {
        Self { connect, ..self }
    }
}

/// What to ask of the server.
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is submitted"]
pub struct Request {
    direction: Direction,
    message: Vec<u8>,
    data: Option<Buffer>,
    operation: &'static str,
    management: bool,
}

impl Request {
    /// Sends `message`, and has the server fill `data`.
    pub fn read(message: &[u8], data: &Buffer) -> Self {
        Self { direction: Direction::Read, operation: "read", ..Self::write(message, data) }
    }

    /// Sends `message` and `data`.
    pub fn write(message: &[u8], data: &Buffer) -> Self {
        Self { data: Some(data.clone()).filter(|data| !data.is_empty()), ..Self::bare(message) }
    }

    /// Sends `message` as a write without data.
    pub fn bare(message: &[u8]) -> Self {
        let (direction, message) = (Direction::Write, message.to_vec());
        Self { direction, message, data: None, operation: "write", management: false }
    }

    /// What an error calls the request, in place of `read` or `write`.
    pub fn named(self, operation: &'static str) -> Self {
        Self { operation, ..self }
    }

    /// Sends it on the management connection, and not on one for I/O.
    pub fn management(self) -> Self {
        Self { management: true, ..self }
    }

    fn data_bytes(&self) -> usize {
        self.data.as_ref().map_or(0, Buffer::len)
    }
}

/// A request that has ended. Its buffer is free again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// The number that it was submitted under.
    pub id: u64,
    /// A failure is an [`Error::Request`].
    pub result: Result<()>,
}

/// A session with an RTRS server, on one path.
///
/// Requests run in any order. Those beyond the server's queue depth wait their turn here.
pub struct Client {
    manager: ConnectionManager,
    pd: ProtectionDomain,
    uuid: [u8; 16],
    location: Location,
    state: State,
    waiting: VecDeque<(u64, Request)>,
    /// The request that holds each chunk.
    running: Vec<Option<(u64, Request)>>,
    /// The chunks that no request holds.
    permits: Vec<u16>,
    finished: VecDeque<Finished>,
    log: Throttle,
}

enum State {
    Connecting(Box<Setup>),
    Connected(Box<Path>),
    Closing(Vec<Connection>),
    Failed(Error),
}

impl Client {
    /// Starts to set up a session with `server`.
    pub fn connect(
        manager: &ConnectionManager,
        server: SocketAddrV4,
        options: &ClientOptions,
    ) -> Result<Self> {
        let card = manager.card();
        let [uuid, path_uuid] =
            [(); 2].map(|()| u128::from(card.random()) << 64 | u128::from(card.random()));
        let name = options.name.clone().unwrap_or_else(|| format!("ferronic-{:08x}", uuid as u32));
        let (uuid, pd) = (uuid.to_le_bytes(), card.alloc_pd()?);
        let setup =
            Setup::new(manager, &pd, server, options, &name, uuid, path_uuid.to_le_bytes())?;
        Ok(Self {
            manager: manager.clone(),
            pd,
            uuid,
            location: Location::new(&name, card, *server.ip())?,
            state: State::Connecting(Box::new(setup)),
            waiting: VecDeque::new(),
            running: Vec::new(),
            permits: Vec::new(),
            finished: VecDeque::new(),
            log: Throttle::new(log::Level::Error),
        })
    }

    /// Handles what has arrived, and posts what has been submitted. It returns when to call it
    /// again at the latest, which is `now` if it has something new to show.
    ///
    /// An error means that the session is over, and is returned from then on. Its requests have all
    /// finished by then.
    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        let before = (self.finished.len(), self.is_connected(), self.is_closed());
        if let State::Failed(error) = &self.state {
            return Err(error.clone());
        }
        let deadline = self.advance(now).map_err(|cause| {
            let error = Error::Path(Arc::new(PathError { location: self.location.clone(), cause }));
            self.end(State::Failed(error.clone()), now);
            error
        })?;
        let news = before != (self.finished.len(), self.is_connected(), self.is_closed());
        Ok(if news { now } else { deadline.min(self.log.poll(now)) })
    }

    /// Whether it takes requests.
    pub fn is_connected(&self) -> bool {
        matches!(self.state, State::Connected(_))
    }

    /// The most data in one request, once it is connected.
    pub fn max_io_size(&self) -> Option<usize> {
        self.path().ok().map(Path::max_io_size)
    }

    /// Allocates `length` zeroed bytes for this session's requests.
    ///
    /// The server may write them at any time for as long as they exist, which saves each read a
    /// registration and an invalidation. No other peer can reach them.
    pub fn alloc(&self, length: usize) -> Result<Buffer> {
        let region = self.pd.alloc_region(length, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
        Ok(Buffer { span: Span { region, range: 0..length }, session: self.uuid })
    }

    /// Queues a request, which leaves with the next [`poll`](Self::poll). Unless this fails, it
    /// finishes exactly once, under `id`. Leave its buffer alone until then.
    pub fn submit(&mut self, id: u64, request: Request) -> Result<()> {
        self.path()?.check(&request)?;
        if request.data.as_ref().is_some_and(|data| data.session != self.uuid) {
            return Err(Error::Invalid("the buffer belongs to another RTRS session".into()));
        }
        self.waiting.push_back((id, request));
        Ok(())
    }

    /// Takes the request that finished first.
    pub fn next_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    /// Requests that have been submitted and have not finished.
    pub fn unfinished(&self) -> usize {
        self.waiting.len() + self.running.len() - self.permits.len()
    }

    /// Starts to disconnect, which fails the unfinished requests. Dropping the client also
    /// disconnects, but does not learn whether the server heard.
    pub fn close(&mut self) -> Result<()> {
        let connections = match std::mem::replace(&mut self.state, State::Closing(Vec::new())) {
            State::Connecting(_) | State::Failed(_) => Vec::new(),
            State::Connected(path) => path.into_connections(),
            State::Closing(connections) => connections,
        };
        let disconnected = connections.iter().try_for_each(Connection::disconnect);
        self.end(State::Closing(connections), self.manager.card().now());
        disconnected
    }

    /// Whether [`close`](Self::close) has run its course.
    pub fn is_closed(&self) -> bool {
        matches!(&self.state, State::Closing(connections) if connections.is_empty())
    }

    /// The error for a reply that breaks the protocol of the layer above.
    pub(crate) fn violation(&self, problem: &str) -> Error {
        self.path().map_or_else(|error| error, |path| path.violation(problem))
    }

    fn path(&self) -> Result<&Path> {
        let problem = match &self.state {
            State::Connected(path) => return Ok(path),
            State::Failed(error) => return Err(error.clone()),
            State::Connecting(_) => "is still connecting; poll it until it is connected",
            State::Closing(_) => "has been closed",
        };
        Err(Error::Invalid(format!("the RTRS session {} {problem}", self.location.session)))
    }

    fn advance(&mut self, now: Duration) -> Result<Duration> {
        let deadline = self.manager.poll(now)?;
        match &mut self.state {
            State::Connecting(setup) => {
                let Some(path) = setup.poll(now)? else {
                    return Ok(deadline.min(setup.deadline()));
                };
                self.running = vec![None; path.queue_depth().into()];
                self.permits = (0..path.queue_depth()).rev().collect();
                self.state = State::Connected(Box::new(path));
            }
            State::Connected(path) => {
                while let Some(Answer { chunk, errno }) = path.next_answer()? {
                    let held = self.running.get_mut(usize::from(chunk)).and_then(Option::take);
                    let request = held.ok_or_else(|| path.violation("answered no request"))?;
                    self.permits.push(chunk);
                    let finished = finish(request, errno, &self.location, &mut self.log, now);
                    self.finished.push_back(finished);
                }
                while !self.permits.is_empty()
                    && let Some((id, request)) = self.waiting.pop_front()
                    && let Some(chunk) = self.permits.pop()
                {
                    path.send(chunk, &request);
                    self.running[usize::from(chunk)] = Some((id, request));
                }
                return Ok(deadline.min(path.flush(now)?));
            }
            State::Closing(connections) => connections.retain(|one| !one.is_closed()),
            State::Failed(_) => {}
        }
        Ok(deadline)
    }

    /// Leaves the path, and only then gives the requests' buffers back.
    fn end(&mut self, state: State, now: Duration) {
        self.state = state;
        self.permits.clear();
        for request in self.running.drain(..).flatten().chain(self.waiting.drain(..)) {
            let finished = finish(request, libc::ECONNABORTED, &self.location, &mut self.log, now);
            self.finished.push_back(finished);
        }
    }
}

fn finish(
    (id, request): (u64, Request),
    errno: i32,
    location: &Location,
    log: &mut Throttle,
    now: Duration,
) -> Finished {
    if errno == 0 {
        return Finished { id, result: Ok(()) };
    }
    let error =
        RequestError { operation: request.operation, error: -errno, location: location.clone() };
    log.log(now, &error);
    Finished { id, result: Err(Error::Request(Arc::new(error))) }
}
