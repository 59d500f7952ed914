//! Management datagrams on QP1.
//!
//! Firmware holds a receive slot for each reply, and does the retries, the timeouts and MRAs. The
//! host lends it buffers, queues the sends for which the card has no room, and shares QP1 out
//! between agents.

mod access;
mod backlog;
mod port;
mod remote;
mod rings;

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::wire::mad::{self, Mad};
use zerocopy::transmute;

use self::access::{AgentId, Qp1Access};
use self::port::Port;
use self::remote::RemotePort;
use crate::card::ControlPlane;
use crate::client::messages::Claim;
use crate::{Card, Result, Route, lock};

/// Bytes in a management datagram.
pub const MAD_BYTES: usize = mad::BYTES;

/// A user of a card's QP1. A connection manager is one.
///
/// Dropping it cancels its requests, and lets its other sends leave.
pub struct MadAgent {
    card: Card,
    port: Arc<Mutex<dyn Qp1Access>>,
    id: AgentId,
}

/// Names one send of a [`MadAgent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MadId(pub(crate) u64);

/// What a [`MadAgent`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MadEvent {
    /// A MAD has arrived.
    #[non_exhaustive]
    Received {
        /// Who sent it.
        source: Ipv4Addr,
        /// Its bytes.
        mad: Box<[u8; MAD_BYTES]>,
        /// The request that it answers, which finishes after it.
        answers: Option<MadId>,
    },
    /// A send is over: it has left or, if it is a request, been answered. Each ends exactly once.
    #[non_exhaustive]
    Finished {
        /// The send.
        id: MadId,
        /// Whether it worked, timed out or was cancelled.
        result: Result<()>,
    },
}

/// The reply that a send waits for.
#[derive(Clone, Copy)]
pub(crate) struct Expect {
    pub awaits: Awaits,
    pub reply_id: u64,
    pub timeout: Duration,
    pub retries: u8,
}

/// A send that the card does not have yet.
#[derive(Clone, Copy)]
struct Outgoing {
    route: Route,
    mad: Mad,
    expect: Expect,
}

impl Expect {
    pub const NOTHING: Self =
        Self { awaits: Awaits::Nothing, reply_id: 0, timeout: Duration::ZERO, retries: 0 };

    /// How long the send may wait for a slot: as long as all of its tries would take.
    pub fn patience(&self) -> Duration {
        match self.awaits {
            Awaits::Nothing => Duration::MAX,
            _ => self.timeout.saturating_mul(u32::from(self.retries) + 1),
        }
    }
}

impl MadAgent {
    /// Takes QP1, and posts `slots` receives on it. Requests may hold a quarter of them. This first
    /// agent receives the MADs of every class that has no agent of its own.
    ///
    /// On a card that processes share, QP1 has the slots that the first of them asked for.
    pub fn new(card: &Card, slots: usize) -> Result<Self> {
        let port: Arc<Mutex<dyn Qp1Access>> = match card.control() {
            ControlPlane::Own(_) => Arc::new(Mutex::new(Port::new(card, slots)?)),
            ControlPlane::Shared(client) => {
                Arc::new(Mutex::new(RemotePort::new(card, client.caller.clone(), slots)))
            }
        };
        let id = lock(&port).register(None)?;
        Ok(Self { card: card.clone(), port, id })
    }

    /// Adds an agent that receives the MADs of one management class. All share the same slots.
    pub fn for_class(&self, class: u8) -> Result<Self> {
        let id = self.port().register(Some(class))?;
        Ok(Self { card: self.card.clone(), port: self.port.clone(), id })
    }

    /// The card that it belongs to.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Keeps each receive slot of QP1 for this long after its MAD has been read, as a slow host
    /// would. The default is zero.
    pub fn set_repost_delay(&mut self, delay: Duration) {
        self.port().set_repost_delay(self.id, delay);
    }

    /// Sends a MAD that awaits no reply. It fails if 4,096 such are still waiting to leave.
    pub fn send(&mut self, route: &Route, mad: &[u8; MAD_BYTES]) -> Result<MadId> {
        let send = Outgoing { route: *route, mad: transmute!(*mad), expect: Expect::NOTHING };
        self.port().submit(self.id, send)
    }

    /// Sends a request, once a slot is held for the response with its class and transaction ID. It
    /// is sent again `retries` times, each after `timeout` without one, and waits for its slot for
    /// at most as long as all those tries would take. It fails if 4,096 requests already wait.
    pub fn request(
        &mut self,
        route: &Route,
        mad: &[u8; MAD_BYTES],
        timeout: Duration,
        retries: u8,
    ) -> Result<MadId> {
        let mad: Mad = transmute!(*mad);
        let reply_id = mad.header.transaction_id.get();
        let expect = Expect { awaits: Awaits::Response, reply_id, timeout, retries };
        self.port().submit(self.id, Outgoing { route: *route, mad, expect })
    }

    /// Ends one of its sends early, unless it has ended. Either way it finishes once.
    pub fn cancel(&mut self, id: MadId) -> Result<()> {
        self.port().cancel(self.id, id)
    }

    /// Takes the next event, without blocking. A received MAD's slot is posted again at once.
    pub fn poll(&mut self) -> Result<Option<MadEvent>> {
        self.port().poll(self.id)
    }

    /// When to [`poll`](Self::poll) again even if the card has no news. It may be [`Duration::MAX`].
    pub fn deadline(&self) -> Duration {
        self.port().deadline(self.id)
    }

    /// Removes the agent as dropping it does, and gives the events that it had yet to report. Among
    /// them is the end of each of its sends.
    pub fn close(mut self) -> Result<Vec<MadEvent>> {
        self.finish()
    }

    /// Like [`request`](Self::request), but a full backlog ends the send in place of failing the call.
    pub(crate) fn submit(&mut self, route: &Route, mad: Mad, expect: Expect) -> Result<MadId> {
        self.port().submit_or_end(self.id, Outgoing { route: *route, mad, expect })
    }

    /// How many of its sends have not ended.
    pub(crate) fn unfinished(&self) -> usize {
        self.port().unfinished(self.id)
    }

    /// Like [`submit`](Self::submit), but a full backlog fails the call.
    pub(crate) fn submit_if_room(
        &mut self,
        route: &Route,
        mad: Mad,
        expect: Expect,
    ) -> Result<MadId> {
        self.port().submit(self.id, Outgoing { route: *route, mad, expect })
    }

    /// Adds an agent that receives only the replies to its own requests.
    pub(crate) fn for_sending(&self) -> Result<Self> {
        let id = self.port().register(None)?;
        Ok(Self { card: self.card.clone(), port: self.port.clone(), id })
    }

    /// Asks for an interrupt when there is something to poll.
    pub(crate) fn arm(&self) -> Result<()> {
        self.port().arm()
    }

    /// Makes it a connection manager's. Returns the communication IDs that it may use, unless it has
    /// QP1 to itself.
    pub(crate) fn take_comm_ids(&self) -> Result<Option<RangeInclusive<u32>>> {
        self.port().take_comm_ids(self.id)
    }

    /// Takes the port with this service ID, unless another process has it.
    pub(crate) fn claim_service(&self, service: u64, claim: Claim) -> Result<()> {
        self.port().claim_service(self.id, service, claim)
    }

    pub(crate) fn release_service(&self, service: u64, claim: Claim) -> Result<()> {
        self.port().release_service(self.id, service, claim)
    }

    /// Cancels its requests, and waits for every send to end. A peer may need the last of them.
    fn finish(&mut self) -> Result<Vec<MadEvent>> {
        self.port().cancel_requests(self.id)?;
        let (card, mut events) = (self.card.clone(), Vec::new());
        while let before @ 1.. = self.unfinished() {
            card.wait_until("the last MADs", card.device().response_timeout(), || {
                while self.unfinished() == before
                    && let Some(event) = self.poll()?
                {
                    events.push(event);
                }
                Ok((self.unfinished() < before).then_some(()))
            })?;
        }
        events.extend(self.port().take_events(self.id));
        Ok(events)
    }

    fn port(&self) -> MutexGuard<'_, dyn Qp1Access + 'static> {
        lock(&self.port)
    }
}

impl Drop for MadAgent {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            log::debug!("{}: removing a MAD agent: {error}", self.card.name());
        }
        self.port().unregister(self.id);
    }
}
