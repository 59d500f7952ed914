//! How messages leave: the wait for ARP, and what follows when one goes unanswered.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::wire::cm::Message;
use ferronic_bindings::wire::mad::Mad;

use super::engine::{Engine, note};
use super::link::{Link, LinkId, State};
use super::messages;
use crate::mad::Expect;
use crate::route::Lookup;
use crate::verbs::time_of_code;
use crate::{Error, MadId, Result};

/// How many answers to strangers may wait for ARP. A peer repeats what goes unanswered.
const MAX_ANSWERS_WAITING: usize = 4096;

impl Engine {
    /// Sends a link's peer a message that awaits no answer.
    pub fn tell(&mut self, id: LinkId, message: &impl Message) -> Result<()> {
        let Link { route, transaction, .. } = *self.link(id);
        if self.finding.contains(&id) {
            return self.answer(route.ip, Some(route.traffic_class), message.to_mad(transaction));
        }
        self.agent.submit(&route, message.to_mad(transaction), Expect::NOTHING).map(drop)
    }

    /// Sends a message by whatever way ARP now finds, with the card's traffic class unless it has one.
    pub fn answer(&mut self, to: Ipv4Addr, class: Option<u8>, mad: Mad) -> Result<()> {
        match self.neighbours.lookup(to, self.now)? {
            Lookup::Found(mut route) => {
                route.traffic_class = class.unwrap_or(route.traffic_class);
                self.agent.submit(&route, mad, Expect::NOTHING)?;
            }
            Lookup::Pending { .. } if self.answers.len() < MAX_ANSWERS_WAITING => {
                self.answers.push((to, class, mad));
            }
            Lookup::Pending { .. } | Lookup::Unreachable => {}
        }
        Ok(())
    }

    /// Ends a link whose route is known, and tells its peer.
    pub fn close_with(
        &mut self,
        id: LinkId,
        outcome: Result<()>,
        last: &impl Message,
    ) -> Result<()> {
        let Link { route, transaction, .. } = *self.link(id);
        // Closing comes first, so that no repeat of the old message follows the last one.
        self.close(id, outcome)?;
        self.agent.submit(&route, last.to_mad(transaction), Expect::NOTHING).map(drop)
    }

    /// Sends a message that firmware repeats until its answer comes.
    pub fn solicit(&mut self, id: LinkId, mad: Mad, awaits: Awaits) -> Result<MadId> {
        let expect = expectation(self.link(id), awaits);
        self.submit(id, mad, expect)
    }

    /// The same, with any number of tries.
    pub fn submit(&mut self, id: LinkId, mad: Mad, expect: Expect) -> Result<MadId> {
        let route = self.link(id).route;
        let send = self.agent.submit(&route, mad, expect)?;
        self.follow(id, mad, expect);
        self.sends.insert(send, id);
        Ok(send)
    }

    /// A send has ended. If its link is still waiting, no usable answer has come.
    pub fn unanswered(&mut self, send: MadId, result: Result<()>) -> Result<()> {
        let Some(id) = self.sends.remove(&send) else { return Ok(()) };
        let (guid, peer) = (self.guid, *self.link(id).peer.ip());
        let next_hop = self.card.next_hop(peer);
        let link = self.link(id);
        let fault = if let Err(Error::Completion(failed)) = &result { failed.fault } else { None };
        let has_left = result.is_ok() || fault == Some(Fault::MadTimeout);
        let expect = expectation(link, Awaits::ConnectReply);
        let (tries, each) = (u32::from(expect.retries) + 1, expect.timeout);
        let problem = match (&link.state, result) {
            (State::DisconnectSent(_), _) if has_left => return self.close(id, Ok(())),
            // The peer must hear of it, even if its answer may find no slot.
            (State::DisconnectSent(_), _) => {
                let request = messages::disconnection(link);
                return self.close_with(id, Ok(()), &request);
            }
            (_, Ok(())) => "its answer does not fit the handshake".into(),
            (State::ReplySent(_), _) if has_left => {
                format!("it confirmed none of {tries} acceptances sent {each:.1?} apart")
            }
            _ if has_left && next_hop != peer => format!(
                "the gateway {next_hop} answers ARP, but the peer none of {tries} messages sent \
                 {each:.1?} apart; check the routes both ways, and that it runs RoCEv2"
            ),
            _ if has_left => format!(
                "it answers ARP, but none of {tries} messages sent {each:.1?} apart; \
                 check that it runs RoCEv2, and that its listener takes requests"
            ),
            _ if fault == Some(Fault::MadBacklogTimeout) => format!(
                "no receive slot for its answer came free in {:.1?}, since other handshakes are \
                 waiting for their peers",
                expect.patience()
            ),
            (_, Err(error)) => error.to_string(),
        };
        let outcome = Err(link.failure(problem));
        if !has_left && matches!(link.state, State::RequestSent(_)) {
            return self.close(id, outcome);
        }
        // The peer may hold our request, or think itself connected.
        let rej = messages::withdrawal(link, guid);
        self.close_with(id, outcome, &rej)
    }

    /// Goes on with everything that waits for ARP, and returns when to try again.
    pub fn find_routes(&mut self) -> Result<Duration> {
        let mut next = Duration::MAX;
        // If ARP is answered halfway through, a peer's later links must not pass its earlier ones.
        let mut pending = BTreeSet::new();
        for id in self.finding.clone() {
            let ip = *self.link(id).peer.ip();
            if !pending.contains(&ip) {
                next = next.min(self.find_route(id)?);
                pending.extend(self.finding.contains(&id).then_some(ip));
            }
        }
        for (to, class, mad) in std::mem::take(&mut self.answers) {
            if let Lookup::Pending { retry } = self.neighbours.lookup(to, self.now)? {
                next = next.min(retry);
            }
            self.answer(to, class, mad)?;
        }
        Ok(next)
    }

    pub fn find_route(&mut self, id: LinkId) -> Result<Duration> {
        let ip = *self.link(id).peer.ip();
        match self.neighbours.lookup(ip, self.now)? {
            Lookup::Pending { retry } => return Ok(retry),
            Lookup::Unreachable => self.close(id, Err(self.card.unreachable(ip)))?,
            Lookup::Found(route) => {
                let link = self.link(id);
                link.route.mac = route.mac;
                let next = match &link.state {
                    State::FindingListener(request) => {
                        let request = **request;
                        State::RequestSent(self.solicit(id, request, Awaits::ConnectReply)?)
                    }
                    _ => State::RequestReceived,
                };
                self.enter(id, next)?;
            }
        }
        Ok(Duration::MAX)
    }
}

impl Drop for Engine {
    /// A DREQ may still wait for a slot, and nobody will wait for its answer. So each goes out once
    /// more as an unsolicited MAD, which the agent lets leave before it closes.
    fn drop(&mut self) {
        for id in self.sends.values().copied().collect::<Vec<_>>() {
            let request = messages::disconnection(self.link(id));
            note(self.tell(id, &request));
        }
    }
}

fn expectation(link: &Link, awaits: Awaits) -> Expect {
    let timeout = time_of_code(link.options.handshake_timeout);
    Expect { awaits, reply_id: link.id.into(), timeout, retries: link.options.handshake_retries }
}
