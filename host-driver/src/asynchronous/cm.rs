//! Awaiting connections, through the connection manager's public interface alone.
//!
//! A task polls the manager after each interrupt and at its deadline. A call that starts or ends a
//! handshake may bring that deadline forward, so it prods the task, and so does dropping a handle.

use std::net::SocketAddrV4;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use super::AsyncCard;
use super::task::{self, Follower, Rounds, Task};
use crate::{
    ConnectOptions, ConnectRequest, Connection, ConnectionManager, ConnectionState, Listener,
    QueuePair, Result,
};

/// A [`ConnectionManager`] that a task keeps going, so that peers are answered while nothing is
/// awaited. Clones share it, and its handles keep it alive.
///
/// Each wait is cancel-safe, and fails once the card has. Tokio's `timeout` bounds one.
#[derive(Clone)]
pub struct AsyncManager {
    manager: Arc<ConnectionManager>,
    task: Arc<Task>,
    prod: Arc<Notify>,
    /// Its task brings the interrupts.
    _card: AsyncCard,
}

impl AsyncManager {
    /// Takes the card's QP1, as [`ConnectionManager::new`] does. The runtime must have timers.
    pub fn new(card: &AsyncCard) -> Result<Self> {
        Self::of(card, ConnectionManager::new(card)?)
    }

    /// Serves a manager of `card` that exists already.
    pub fn of(card: &AsyncCard, manager: ConnectionManager) -> Result<Self> {
        card.owns(manager.card(), "connection manager")?;
        let (manager, prod) = (Arc::new(manager), Arc::new(Notify::new()));
        let task = Task::spawn(&task::runtime()?, |rounds| {
            keep_going(Arc::downgrade(&manager), card.task.follow(), prod.clone(), rounds)
        });
        Ok(Self { manager, task: Arc::new(task), prod, _card: card.clone() })
    }

    /// Starts to take connection requests for `port`, of which 1,024 may wait.
    pub fn listen(&self, port: u16) -> Result<AsyncListener> {
        Ok(AsyncListener { listener: self.manager.listen(port)?, hold: self.hold() })
    }

    /// Like [`ConnectionManager::listen_with_backlog`].
    pub fn listen_with_backlog(&self, port: u16, backlog: usize) -> Result<AsyncListener> {
        let listener = self.manager.listen_with_backlog(port, backlog)?;
        Ok(AsyncListener { listener, hold: self.hold() })
    }

    /// Connects `qp` as [`ConnectionManager::connect`] does, and waits for the handshake.
    ///
    /// Dropping the future withdraws the request, and flushes the queue pair's work.
    pub async fn connect(
        &self,
        qp: &QueuePair,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<AsyncConnection> {
        self.hold().establish(self.manager.connect(qp, peer, options, private_data)?).await
    }

    fn hold(&self) -> Hold {
        Hold(self.clone())
    }
}

async fn keep_going(
    manager: Weak<ConnectionManager>,
    mut interrupts: Follower,
    prod: Arc<Notify>,
    rounds: Rounds,
) -> Result<()> {
    loop {
        // The manager is not held across a wait, which would keep its card open.
        let Some(manager) = manager.upgrade() else { return Ok(()) };
        let deadline = manager.poll(manager.card().now())?;
        manager.arm()?;
        let pause = deadline.saturating_sub(manager.card().now());
        drop(manager);
        rounds.announce();
        tokio::select! {
            round = interrupts.next_round() => round?,
            () = prod.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

/// Keeps the manager's task going for a handle, and prods it once that has been dropped. So it is
/// declared after the handle.
struct Hold(AsyncManager);

impl Hold {
    fn prod(&self) {
        self.0.prod.notify_one();
    }

    async fn establish(self, connection: Connection) -> Result<AsyncConnection> {
        let new = AsyncConnection { connection, hold: self };
        new.hold.prod();
        new.hold.0.task.until(|| Ok(new.established()?.then_some(()))).await?;
        Ok(new)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.prod();
    }
}

/// A port that takes connection requests. Dropping it rejects those not yet taken.
pub struct AsyncListener {
    listener: Listener,
    hold: Hold,
}

impl AsyncListener {
    /// The port.
    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// Takes the next request.
    pub async fn request(&self) -> Result<AsyncRequest> {
        let manager = &self.hold.0;
        let request = manager.task.until(|| Ok(self.listener.next_request())).await?;
        Ok(AsyncRequest { request, hold: manager.hold() })
    }
}

/// A peer's wish to connect, with the accessors of a [`ConnectRequest`]. Dropping it rejects it.
pub struct AsyncRequest {
    request: ConnectRequest,
    hold: Hold,
}

impl AsyncRequest {
    /// Connects `qp` as [`ConnectRequest::accept`] does, and waits for the peer's confirmation. Its
    /// first message may come before that, so post receives first.
    ///
    /// Dropping the future ends the connection.
    pub async fn accept(
        self,
        qp: &QueuePair,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<AsyncConnection> {
        let connection = self.request.accept(qp, options, private_data)?;
        self.hold.establish(connection).await
    }

    /// Refuses it, with up to 148 bytes of `private_data`.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.request.reject(private_data)
    }
}

impl Deref for AsyncRequest {
    type Target = ConnectRequest;

    fn deref(&self) -> &ConnectRequest {
        &self.request
    }
}

/// A connection that was established, with the accessors of a [`Connection`]. Dropping it
/// disconnects.
pub struct AsyncConnection {
    connection: Connection,
    hold: Hold,
}

impl AsyncConnection {
    /// Starts to end it, and flushes the queue pair's work.
    pub fn disconnect(&self) -> Result<()> {
        self.connection.disconnect().inspect(|()| self.hold.prod())
    }

    /// Waits until either side has ended it. If it failed, the error says why.
    pub async fn closed(&self) -> Result<()> {
        let has_ended = || match self.state() {
            ConnectionState::Failed(error) => Err(error),
            ConnectionState::Closed => Ok(Some(())),
            _ => Ok(None),
        };
        self.hold.0.task.until(has_ended).await
    }

    /// Disconnects, and waits for the peer to answer. The disconnect goes on if this is cancelled.
    pub async fn close(&self) -> Result<()> {
        self.disconnect()?;
        self.closed().await
    }
}

impl Deref for AsyncConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl std::fmt::Debug for AsyncConnection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.connection.fmt(f)
    }
}
