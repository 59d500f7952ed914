//! QP1 of a shared card, which the card's manager keeps.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use ferronic_bindings::host::completion::Cqe;
use ferronic_bindings::ids::Qpn;
use serde::de::DeserializeOwned;
use zerocopy::{FromZeros, transmute};

use super::access::{AgentId, Qp1Access};
use super::{Expect, MadEvent, MadId, Outgoing};
use crate::client::Caller;
use crate::client::messages::{
    AgentCall, Call, Claim, MadCall, MadNews, Raw, SendFailure, Submission,
};
use crate::{Card, Completion, Error, Result};

pub(super) struct RemotePort {
    card: Card,
    caller: Caller,
    slots: usize,
    /// For each agent, the sends whose end it has not polled.
    unfinished: BTreeMap<AgentId, usize>,
}

impl RemotePort {
    pub fn new(card: &Card, caller: Caller, slots: usize) -> Self {
        Self { card: card.clone(), caller, slots, unfinished: BTreeMap::new() }
    }

    fn call<T: DeserializeOwned>(&self, agent: AgentId, call: AgentCall) -> Result<T> {
        self.caller.call(Call::Mad(MadCall::Agent(agent.0 as u32, call)))
    }

    fn hand_over(&mut self, agent: AgentId, send: Outgoing, needs_room: bool) -> Result<MadId> {
        let Outgoing { route, mad, expect: Expect { awaits, reply_id, timeout, retries } } = send;
        let (mad, awaits) = (Raw(mad), awaits as u8);
        let submission = Submission { route, mad, awaits, reply_id, timeout, retries, needs_room };
        let id = self.call(agent, AgentCall::Submit(Box::new(submission)))?;
        *self.unfinished.entry(agent).or_default() += 1;
        Ok(MadId(id))
    }

    fn error(&self, id: u64, failure: SendFailure) -> Error {
        match failure {
            SendFailure::Completion { status, fault } => {
                let cqe = Cqe { qpn: Qpn::MANAGEMENT, status, fault, ..Cqe::new_zeroed() };
                Error::Completion(Completion::decode(id, &cqe))
            }
            SendFailure::Other(failure) => failure.into_error(self.card.name()),
        }
    }
}

/// The calls that report nothing can fail only with the card, which the next call then says.
impl Qp1Access for RemotePort {
    fn register(&mut self, class: Option<u8>) -> Result<AgentId> {
        self.caller.call(Call::Mad(MadCall::Register { class, slots: self.slots })).map(AgentId)
    }

    fn unregister(&mut self, agent: AgentId) {
        self.call::<()>(agent, AgentCall::Unregister).ok();
        self.caller.forget_mads(agent.0 as u32);
        self.unfinished.remove(&agent);
    }

    fn submit(&mut self, agent: AgentId, send: Outgoing) -> Result<MadId> {
        self.hand_over(agent, send, true)
    }

    fn submit_or_end(&mut self, agent: AgentId, send: Outgoing) -> Result<MadId> {
        self.hand_over(agent, send, false)
    }

    fn cancel(&mut self, agent: AgentId, id: MadId) -> Result<()> {
        self.call(agent, AgentCall::Cancel(id.0))
    }

    fn cancel_requests(&mut self, agent: AgentId) -> Result<()> {
        self.call(agent, AgentCall::CancelRequests)
    }

    fn unfinished(&mut self, agent: AgentId) -> usize {
        self.unfinished.get(&agent).copied().unwrap_or(0)
    }

    fn poll(&mut self, agent: AgentId) -> Result<Option<MadEvent>> {
        Ok(self.caller.next_mad(agent.0 as u32)?.map(|news| match news {
            MadNews::Received { source, mad, answers } => {
                let mad = Box::new(transmute!(mad.0));
                MadEvent::Received { source, mad, answers: answers.map(MadId) }
            }
            MadNews::Finished(id, result) => {
                self.unfinished.entry(agent).and_modify(|count| *count -= 1);
                let result = result.map_err(|failure| self.error(id, failure));
                MadEvent::Finished { id: MadId(id), result }
            }
        }))
    }

    fn take_events(&mut self, agent: AgentId) -> Vec<MadEvent> {
        let next = || self.caller.has_mads(agent.0 as u32).then(|| self.poll(agent).ok()?)?;
        std::iter::from_fn(next).collect()
    }

    fn deadline(&mut self, agent: AgentId) -> Duration {
        if self.caller.has_mads(agent.0 as u32) { Duration::ZERO } else { Duration::MAX }
    }

    /// The manager raises an interrupt with all news.
    fn arm(&self) -> Result<()> {
        self.card.registers().alive()
    }

    fn set_repost_delay(&mut self, agent: AgentId, delay: Duration) {
        self.call::<()>(agent, AgentCall::SetRepostDelay(delay)).ok();
    }

    fn take_comm_ids(&mut self, agent: AgentId) -> Result<Option<RangeInclusive<u32>>> {
        self.call(agent, AgentCall::TakeCommIds).map(Some)
    }

    fn claim_service(&mut self, agent: AgentId, service: u64, claim: Claim) -> Result<()> {
        self.call(agent, AgentCall::Claim(service, claim))
    }

    fn release_service(&mut self, agent: AgentId, service: u64, claim: Claim) -> Result<()> {
        self.call(agent, AgentCall::Release(service, claim))
    }
}
