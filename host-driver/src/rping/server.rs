//! The side that echoes.

use std::time::Duration;

use ferronic_bindings::wire::rping::Buffer;
use zerocopy::FromBytes;

use super::{MAX_SIZE, queues, send};
use crate::channel::{Channel, Data, Span, Work};
use crate::throttle::Throttle;
use crate::{
    Access, Completion, ConnectOptions, ConnectRequest, ConnectionManager, Error, Key, Listener,
    MemoryRegion, RemoteBuffer, Result,
};

/// A silent client gets an empty WRITE this often, which fails if it has gone.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// An rping server for many clients at once.
pub struct Server {
    manager: ConnectionManager,
    listener: Listener,
    options: ConnectOptions,
    clients: Vec<Peer>,
    echoes: u64,
    log: Throttle,
}

struct Peer {
    channel: Channel,
    text: MemoryRegion,
    state: State,
    next_probe: Duration,
}

#[derive(Clone, Copy)]
enum State {
    AwaitingSource,
    Reading { length: usize },
    AwaitingSink { length: usize },
}

impl Server {
    /// Starts to take connections on `port`, which is usually [`PORT`](super::PORT).
    pub fn listen(
        manager: &ConnectionManager,
        port: u16,
        options: &ConnectOptions,
    ) -> Result<Self> {
        manager.card().check_options(options)?;
        Ok(Self {
            manager: manager.clone(),
            listener: manager.listen(port)?,
            options: *options,
            clients: Vec::new(),
            echoes: 0,
            log: Throttle::new(log::Level::Warn),
        })
    }

    /// Admits clients and answers their pings. It returns when to call it again at the latest. An
    /// error means that the card has failed; a client's is only logged.
    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        let mut deadline = self.manager.poll(now)?;
        while let Some(request) = self.listener.next_request() {
            let peer = request.peer();
            match self.admit(request, now) {
                Ok(client) => self.clients.push(client),
                Err(error) => self.log.log(now, format_args!("rejected {peer}: {error}")),
            }
        }
        self.clients.retain_mut(|client| {
            let polled = client.poll(now, &mut self.echoes);
            let peer = client.channel.peer();
            match &polled {
                Ok(()) => deadline = deadline.min(client.next_probe),
                Err(Error::Disconnected(_)) => log::debug!("{peer} has disconnected"),
                Err(error) => self.log.log(now, format_args!("dropped {peer}: {error}")),
            }
            polled.is_ok()
        });
        Ok(deadline.min(self.log.poll(now)))
    }

    /// Clients that are connected.
    pub fn clients(&self) -> usize {
        self.clients.len()
    }

    /// Pings that it has answered.
    pub fn echoes(&self) -> u64 {
        self.echoes
    }

    fn admit(&self, request: ConnectRequest, now: Duration) -> Result<Peer> {
        let pd = self.manager.card().alloc_pd()?;
        let text = pd.alloc_region(MAX_SIZE, Access::LOCAL_WRITE)?;
        let queues = queues(&pd)?;
        let connection = request.accept(&queues.qp, &self.options, &[])?;
        let channel = Channel::new(queues, connection);
        Ok(Peer { channel, text, state: State::AwaitingSource, next_probe: now + PROBE_INTERVAL })
    }
}

impl Peer {
    fn poll(&mut self, now: Duration, echoes: &mut u64) -> Result<()> {
        while let Some(completion) = self.channel.next()? {
            self.next_probe = now + PROBE_INTERVAL;
            self.state = match (self.state, completion.is_receive()) {
                (State::AwaitingSource, true) => {
                    self.channel.connection.confirm()?;
                    let (from, length) = self.advertised(&completion)?;
                    let buffer = Span::new(&self.text, 0..length);
                    self.channel.push_tracked(Work::Read { buffer, from }, 0);
                    State::Reading { length }
                }
                (State::Reading { length }, false) => {
                    self.channel.push(send(Buffer::default()));
                    State::AwaitingSink { length }
                }
                (State::AwaitingSink { length }, true) => {
                    let (to, room) = self.advertised(&completion)?;
                    let data = Data::One(Span::new(&self.text, 0..length.min(room)));
                    self.channel.push(Work::Write { data, to, immediate: None });
                    self.channel.push(send(Buffer::default()));
                    *echoes += 1;
                    State::AwaitingSource
                }
                _ => return Err(self.violation("sent a message out of turn")),
            };
        }
        if now >= self.next_probe {
            self.channel.push(Work::signal(None));
            self.next_probe = now + PROBE_INTERVAL;
        }
        self.channel.flush()
    }

    fn advertised(&self, receive: &Completion) -> Result<(RemoteBuffer, usize)> {
        let Ok(Buffer { address, key, length }) =
            Buffer::read_from_bytes(&self.channel.message(receive))
        else {
            return Err(self.violation("sent a message that rping does not have"));
        };
        match length.get() as usize {
            length @ ..=MAX_SIZE => {
                Ok((RemoteBuffer { address: address.get(), key: Key::new(key.get()) }, length))
            }
            _ => Err(self.violation("sent a ping of more than 64 KiB")),
        }
    }

    fn violation(&self, problem: &str) -> Error {
        Error::protocol(self.channel.peer(), problem)
    }
}
