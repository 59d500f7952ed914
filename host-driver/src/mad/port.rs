//! Shares QP1 between agents: each send has an owner, and each arriving MAD a receiver.

use std::collections::{BTreeMap, VecDeque};
use std::mem::offset_of;
use std::time::Duration;

use ferronic_bindings::host::completion::{Cqe, Fault, WcStatus};
use ferronic_bindings::host::status::{DRIVER_MADS, DriverMads};
use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::mad::Header;
use zerocopy::{FromZeros, transmute};

use super::access::{AgentId, Qp1Access};
use super::backlog::{Backlog, LANE_LIMIT, Lane};
use super::rings::Rings;
use super::{MadEvent, MadId, Outgoing};
use crate::{Card, Completion, Error, Result};

pub(super) struct Port {
    card: Card,
    rings: Rings,
    backlog: Backlog,
    agents: BTreeMap<AgentId, Agent>,
    /// The sends that have not ended, each with its agent and what it awaits.
    sends: BTreeMap<MadId, (AgentId, Awaits)>,
    next_id: u64,
    counts: DriverMads,
    /// What the BAR shows of `counts`.
    published: DriverMads,
}

struct Agent {
    /// Without one, it gets the MADs that no other agent wants.
    class: Option<u8>,
    /// What another agent's poll has taken from the card for this one.
    events: VecDeque<MadEvent>,
    unfinished: usize,
}

impl Port {
    pub fn new(card: &Card, slots: usize) -> Result<Self> {
        Ok(Self {
            card: card.clone(),
            rings: Rings::new(card, slots)?,
            backlog: Backlog::default(),
            agents: BTreeMap::new(),
            sends: BTreeMap::new(),
            next_id: 0,
            counts: DriverMads::new_zeroed(),
            published: DriverMads::new_zeroed(),
        })
    }
}

impl Qp1Access for Port {
    fn register(&mut self, class: Option<u8>) -> Result<AgentId> {
        if let Some(class) = class
            && self.agent_of(Some(class)).is_some()
        {
            return Err(Error::Invalid(format!(
                "management class {class:#x} already has an agent"
            )));
        }
        let id = AgentId(self.new_id().0);
        self.agents.insert(id, Agent { class, events: VecDeque::new(), unfinished: 0 });
        Ok(id)
    }

    fn unregister(&mut self, agent: AgentId) {
        self.agents.remove(&agent);
    }

    fn submit(&mut self, agent: AgentId, send: Outgoing) -> Result<MadId> {
        self.check_room(&send)?;
        self.submit_or_end(agent, send)
    }

    fn submit_or_end(&mut self, agent: AgentId, send: Outgoing) -> Result<MadId> {
        let (id, now, awaits) = (self.new_id(), self.card.now(), send.expect.awaits);
        self.sends.insert(id, (agent, awaits));
        self.agent(agent).unfinished += 1;
        match self.check_room(&send) {
            Ok(()) => self.backlog.push(id, send, now),
            Err(error) => self.deliver(MadEvent::Finished { id, result: Err(error) }),
        }
        self.advance(now).map(|()| id)
    }

    fn cancel(&mut self, agent: AgentId, id: MadId) -> Result<()> {
        if self.sends.get(&id).is_some_and(|(owner, _)| *owner == agent) {
            self.withdraw(id);
        }
        self.advance(self.card.now())
    }

    fn cancel_requests(&mut self, agent: AgentId) -> Result<()> {
        let requests = self.sends.iter().filter_map(|(id, &(owner, awaits))| {
            (owner == agent && awaits != Awaits::Nothing).then_some(*id)
        });
        // The newest first, or each slot that came free would send one that is about to go.
        requests.rev().collect::<Vec<_>>().into_iter().for_each(|id| self.withdraw(id));
        self.advance(self.card.now())
    }

    fn poll(&mut self, agent: AgentId) -> Result<Option<MadEvent>> {
        let now = self.card.now();
        self.advance(now)?;
        while self.agent(agent).events.is_empty()
            && let Some(event) = self.rings.next(now)?
        {
            self.deliver(event);
            self.advance(now)?;
        }
        Ok(self.agent(agent).events.pop_front())
    }

    fn take_events(&mut self, agent: AgentId) -> Vec<MadEvent> {
        std::mem::take(&mut self.agent(agent).events).into()
    }

    fn deadline(&mut self, agent: AgentId) -> Duration {
        if !self.agent(agent).events.is_empty() {
            return Duration::ZERO;
        }
        self.backlog.deadline().min(self.rings.next_repost())
    }

    fn unfinished(&mut self, agent: AgentId) -> usize {
        self.agent(agent).unfinished
    }

    fn arm(&self) -> Result<()> {
        self.rings.completions.keep_armed()
    }

    fn set_repost_delay(&mut self, _: AgentId, delay: Duration) {
        self.rings.repost_delay = delay;
    }
}

impl Port {
    /// Does what is due, and hands the card the sends that it has room for.
    fn advance(&mut self, now: Duration) -> Result<()> {
        self.rings.repost(now)?;
        for lane in Lane::ALL {
            while self.rings.has_room(lane)
                && let Some((id, send, deadline)) = self.backlog.pop(lane)
            {
                self.rings.write(id, &send, deadline.saturating_sub(now));
            }
        }
        while let Some(id) = self.backlog.take_expired(now) {
            self.counts.expired = self.counts.expired.wrapping_add(1);
            self.fail(id, WcStatus::RespTimeoutErr, Fault::MadBacklogTimeout);
        }
        self.rings.announce()?;
        self.counts.backlog = self.backlog.solicited() as u32;
        self.publish()
    }

    fn check_room(&mut self, send: &Outgoing) -> Result<()> {
        if !self.backlog.is_full(Lane::of(&send.expect)) {
            return Ok(());
        }
        self.counts.refused = self.counts.refused.wrapping_add(1);
        self.publish().and(Err(Error::limit("MADs waiting to be sent", LANE_LIMIT as u32)))
    }

    fn withdraw(&mut self, id: MadId) {
        if self.backlog.remove(id) {
            self.fail(id, WcStatus::WrFlushErr, Fault::Cancelled);
        } else {
            self.rings.cancel(id);
        }
    }

    /// Ends a send that the card never had, just as the card would have.
    fn fail(&mut self, id: MadId, status: WcStatus, fault: Fault) {
        let (status, fault) = (status as u8, fault as u8);
        let cqe = Cqe { qpn: Qpn::MANAGEMENT, status, fault, ..Cqe::new_zeroed() };
        let result = Err(Error::Completion(Completion::decode(id.0, &cqe)));
        self.deliver(MadEvent::Finished { id, result });
    }

    fn deliver(&mut self, event: MadEvent) {
        let receiver = match &event {
            MadEvent::Finished { id, .. } => self.sends.remove(id).map(|(agent, _)| agent),
            MadEvent::Received { answers: Some(id), .. } => self.sends.get(id).map(|send| send.0),
            MadEvent::Received { mad, .. } => {
                let class = mad[offset_of!(Header, class)];
                let agent = self.agent_of(Some(class)).or_else(|| self.agent_of(None));
                // An agent that does not poll must neither fill the memory nor hold up the others.
                let agent = agent.filter(|id| self.agents[id].events.len() < self.rings.slots);
                self.counts.unread = self.counts.unread.wrapping_add(agent.is_none().into());
                agent
            }
        };
        if let Some(agent) = receiver.and_then(|id| self.agents.get_mut(&id)) {
            agent.unfinished -= usize::from(matches!(event, MadEvent::Finished { .. }));
            agent.events.push_back(event);
        }
    }

    /// Shows the counts in the BAR, where `ferronic info` finds them.
    fn publish(&mut self) -> Result<()> {
        let [new, old]: [[u32; 4]; 2] = transmute!([self.counts, self.published]);
        self.published = self.counts;
        let mut changed = (0..new.len()).filter(|&word| new[word] != old[word]);
        changed.try_for_each(|word| self.card.doorbells().ring(DRIVER_MADS, word as u32, new[word]))
    }

    fn agent_of(&self, class: Option<u8>) -> Option<AgentId> {
        self.agents.iter().find(|(_, agent)| agent.class == class).map(|(id, _)| *id)
    }

    fn agent(&mut self, id: AgentId) -> &mut Agent {
        self.agents.get_mut(&id).expect("an agent is registered until it is dropped")
    }

    fn new_id(&mut self) -> MadId {
        self.next_id += 1;
        MadId(self.next_id)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.counts = DriverMads::new_zeroed();
        if let Err(error) = self.publish() {
            log::debug!("{}: closing QP1: {error}", self.card.name());
        }
    }
}
