//! The side that pings.

use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic_bindings::wire::rping::Buffer;

use super::{MAX_SIZE, queues, send};
use crate::channel::Channel;
use crate::{
    Access, ConnectOptions, ConnectionManager, ConnectionState, Error, MemoryRegion, Result,
};

/// How long the server may take for a ping. The transport gives up on a dead one sooner.
const PATIENCE: Duration = Duration::from_secs(15);

/// A connection to an rping server, which sends one ping at a time and checks each echo.
pub struct Client {
    manager: ConnectionManager,
    channel: Channel,
    source: MemoryRegion,
    sink: MemoryRegion,
    state: State,
    pings: u64,
    round_trip: Option<Duration>,
    closing: bool,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    Reading { started: Duration },
    Writing { started: Duration },
}

impl Client {
    /// Starts to connect, for pings of `size` bytes. Linux's server takes no more than its `-S`.
    pub fn connect(
        manager: &ConnectionManager,
        server: SocketAddrV4,
        size: usize,
        options: &ConnectOptions,
    ) -> Result<Self> {
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::Invalid(format!("a ping has 1 to {MAX_SIZE} bytes, not {size}")));
        }
        let pd = manager.card().alloc_pd()?;
        let source = pd.alloc_region(size, Access::REMOTE_READ)?;
        let sink = pd.alloc_region(size, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
        let queues = queues(&pd)?;
        let options = options.initiator_depth(1).responder_resources(1);
        let connection = manager.connect(&queues.qp, server, &options, &[])?;
        let (manager, channel) = (manager.clone(), Channel::new(queues, connection));
        Ok(Self {
            manager,
            channel,
            source,
            sink,
            state: State::Idle,
            pings: 0,
            round_trip: None,
            closing: false,
        })
    }

    /// Whether it is connected, with no ping under way.
    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Idle)
            && matches!(self.channel.connection.state(), ConnectionState::Established)
    }

    /// Sends a ping, if it [`is_ready`](Self::is_ready).
    pub fn ping(&mut self, now: Duration) -> Result<()> {
        if !self.is_ready() {
            return Err(Error::Invalid("the rping client is not ready; poll it first".into()));
        }
        // The server echoes up to the first NUL, so that must be the last byte.
        let letters = (b'A'..=b'z').cycle().skip((self.pings % 58) as usize);
        let text = format!("rdma-ping-{}: ", self.pings).into_bytes().into_iter().chain(letters);
        self.source.write(0, &text.take(self.source.len() - 1).collect::<Vec<_>>());
        self.sink.fill(.., 0xFF);
        self.channel.push(send(advertise(&self.source)));
        self.state = State::Reading { started: now };
        self.pings += 1;
        self.channel.flush()
    }

    /// Handles what has arrived. It returns when to call it again at the latest, which is `now` if
    /// it has something new to show. An error means that the connection or a ping has failed.
    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        let before = (self.is_ready(), self.is_closed());
        let mut deadline = self.manager.poll(now)?;
        if self.channel.connection.established()? && !self.closing {
            deadline = deadline.min(self.advance(now)?);
        }
        Ok(if before == (self.is_ready(), self.is_closed()) { deadline } else { now })
    }

    /// Takes the time that the last ping needed, once its echo has come back right.
    pub fn take_round_trip(&mut self) -> Option<Duration> {
        self.round_trip.take()
    }

    /// Starts to disconnect.
    pub fn close(&mut self) -> Result<()> {
        self.closing = true;
        self.channel.connection.disconnect()
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.channel.connection.is_closed()
    }

    fn advance(&mut self, now: Duration) -> Result<Duration> {
        let violation = |channel: &Channel, problem| Err(Error::protocol(channel.peer(), problem));
        while let Some(receive) = self.channel.next()? {
            self.state = match self.state {
                State::Reading { started } if receive.length == size_of::<Buffer>() => {
                    self.channel.push(send(advertise(&self.sink)));
                    State::Writing { started }
                }
                State::Writing { started } if receive.length == size_of::<Buffer>() => {
                    if self.sink.to_vec(..) != self.source.to_vec(..) {
                        return violation(&self.channel, "echoed other bytes than were sent");
                    }
                    self.round_trip = Some(now.saturating_sub(started));
                    State::Idle
                }
                _ => return violation(&self.channel, "sent a message that rping does not have"),
            };
        }
        self.channel.flush()?;
        match self.state {
            State::Idle => Ok(Duration::MAX),
            State::Reading { started } | State::Writing { started } if now < started + PATIENCE => {
                Ok(started + PATIENCE)
            }
            _ => Err(Error::timeout("the echo of a ping", PATIENCE)),
        }
    }
}

fn advertise(region: &MemoryRegion) -> Buffer {
    let (address, key) = (region.address().into(), region.key().get().into());
    Buffer { address, key, length: (region.len() as u32).into() }
}
