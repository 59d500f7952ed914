//! What an agent needs of QP1, wherever that is kept.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{MadEvent, MadId, Outgoing};
use crate::Result;
use crate::client::messages::Claim;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AgentId(pub u64);

pub(super) trait Qp1Access: Send {
    /// Adds an agent. Of those without a class, the oldest gets the MADs that no other wants.
    fn register(&mut self, class: Option<u8>) -> Result<AgentId>;
    fn unregister(&mut self, agent: AgentId);

    fn submit(&mut self, agent: AgentId, send: Outgoing) -> Result<MadId>;
    /// If the backlog is full, the send ends at once. An error is then the card's.
    fn submit_or_end(&mut self, agent: AgentId, send: Outgoing) -> Result<MadId>;
    fn cancel(&mut self, agent: AgentId, id: MadId) -> Result<()>;
    /// Cancels each send of the agent that awaits a reply.
    fn cancel_requests(&mut self, agent: AgentId) -> Result<()>;
    fn unfinished(&mut self, agent: AgentId) -> usize;

    fn poll(&mut self, agent: AgentId) -> Result<Option<MadEvent>>;
    /// The events that are known to wait for the agent.
    fn take_events(&mut self, agent: AgentId) -> Vec<MadEvent>;
    fn deadline(&mut self, agent: AgentId) -> Duration;
    /// Asks for an interrupt when there is something to poll.
    fn arm(&self) -> Result<()>;
    fn set_repost_delay(&mut self, agent: AgentId, delay: Duration);

    /// The communication IDs whose messages the agent will get, or `None` if it gets them all.
    fn take_comm_ids(&mut self, _: AgentId) -> Result<Option<RangeInclusive<u32>>> {
        Ok(None)
    }

    /// Takes a port for the agent, by its service ID.
    fn claim_service(&mut self, _: AgentId, _service: u64, _: Claim) -> Result<()> {
        Ok(())
    }

    fn release_service(&mut self, _: AgentId, _service: u64, _: Claim) -> Result<()> {
        Ok(())
    }
}
