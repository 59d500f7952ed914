//! How a connection manager's MADs travel.
//!
//! A manager normally uses [`Qp1`]. A program that wants to watch its messages, or to send them in
//! another way, wraps that in a [`Transport`] of its own and gives it to
//! [`ConnectionManager::with_transport`](crate::ConnectionManager::with_transport).

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::completion::Fault;
pub use ferronic_bindings::host::work::Awaits;
pub use ferronic_bindings::wire::mad::Mad;
use zerocopy::transmute;

use super::machine::CommId;
pub use super::machine::{Outcome, Request};
use crate::mad::Expect;
use crate::{Error, MadAgent, MadEvent, MadId, Result, Route};

/// Sends and receives for one connection manager. No method blocks, and an error means that the
/// card has failed.
pub trait Transport: Send {
    /// Sends a MAD once. It may be lost.
    fn send(&mut self, route: &Route, mad: &Mad) -> Result<()>;

    /// Sends a request, and repeats it until it is answered, cancelled or out of tries.
    fn request(&mut self, request: &Request) -> Result<()>;

    /// Stops the request of a communication ID, if it has one. Its end is not reported.
    fn cancel(&mut self, id: u32) -> Result<()>;

    /// Takes the next event.
    fn poll(&mut self) -> Result<Option<Event>>;

    /// When to [`poll`](Self::poll) again even if the card has no news. It may be [`Duration::MAX`].
    fn deadline(&self) -> Duration;

    /// The agent underneath, which raises the interrupts and shares QP1 with other classes.
    fn agent(&self) -> &MadAgent;
}

/// What a [`Transport`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A MAD has arrived from this address.
    Received(Ipv4Addr, Box<Mad>),
    /// The request of this communication ID is over.
    Ended(u32, Outcome),
}

/// The card's own transport: firmware holds a receive slot for each answer, and does the repeating.
pub struct Qp1 {
    agent: MadAgent,
    sends: BTreeMap<CommId, MadId>,
    /// The same, the other way round.
    ids: BTreeMap<MadId, CommId>,
    /// The send that the last MAD answered. Firmware has ended it, so it needs no cancelling.
    answered: Option<MadId>,
}

impl Qp1 {
    /// Takes the agent that [`MadAgent::new`] has made.
    pub fn new(agent: MadAgent) -> Self {
        Self { agent, sends: BTreeMap::new(), ids: BTreeMap::new(), answered: None }
    }
}

impl Transport for Qp1 {
    fn send(&mut self, route: &Route, mad: &Mad) -> Result<()> {
        self.agent.submit(route, *mad, Expect::NOTHING).map(drop)
    }

    fn request(&mut self, request: &Request) -> Result<()> {
        let Request { id, route, mad, awaits, timeout, retries } = *request;
        let expect = Expect { awaits, reply_id: id.into(), timeout, retries };
        let send = self.agent.submit(&route, mad, expect)?;
        self.sends.insert(id, send);
        self.ids.insert(send, id);
        Ok(())
    }

    fn cancel(&mut self, id: u32) -> Result<()> {
        let Some(send) = self.sends.remove(&id) else { return Ok(()) };
        self.ids.remove(&send);
        if self.answered == Some(send) { Ok(()) } else { self.agent.cancel(send) }
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        while let Some(event) = self.agent.poll()? {
            match event {
                MadEvent::Received { source, mad, answers } => {
                    self.answered = answers;
                    return Ok(Some(Event::Received(source, Box::new(transmute!(*mad)))));
                }
                MadEvent::Finished { id: send, result } => {
                    if let Some(id) = self.ids.remove(&send) {
                        self.sends.remove(&id);
                        return Ok(Some(Event::Ended(id, outcome(result))));
                    }
                }
            }
        }
        Ok(None)
    }

    fn deadline(&self) -> Duration {
        self.agent.deadline()
    }

    fn agent(&self) -> &MadAgent {
        &self.agent
    }
}

fn outcome(result: Result<()>) -> Outcome {
    let Err(error) = result else { return Outcome::Answered };
    let fault = if let Error::Completion(failed) = &error { failed.fault } else { None };
    match fault {
        Some(Fault::MadTimeout) => Outcome::TimedOut,
        Some(Fault::MadBacklogTimeout) => Outcome::NoSlot,
        _ => Outcome::Failed(error),
    }
}
