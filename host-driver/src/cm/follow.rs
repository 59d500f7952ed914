//! Follows a peer whose address moves to another MAC while a message awaits its answer.
//!
//! Firmware repeats a message to the MAC address that it was given, for over a minute by default.
//! So the driver asks ARP again whenever a message has gone unanswered for a while (RFC 1122,
//! 2.3.2.1), looks again whenever the card has heard from a neighbour, and replaces the send if the
//! MAC address has changed.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::wire::mad::Mad;

use super::engine::Engine;
use super::link::{Link, LinkId, State};
use crate::Result;
use crate::mad::Expect;
use crate::route::Lookup;

/// The longest silence before a peer's MAC address is doubted, however long the handshake's timeout.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

/// A message that firmware is repeating.
pub(super) struct Unanswered {
    mad: Mad,
    expect: Expect,
    sent: Duration,
    /// When to doubt its route next.
    doubt: Duration,
}

/// When the routes of the unanswered messages need another look.
#[derive(Default)]
pub(super) struct Review {
    due: Option<Duration>,
    /// The card's announcements at the last one.
    announcements: u64,
}

impl Unanswered {
    fn silence(&self) -> Duration {
        self.expect.timeout.min(LONGEST_SILENCE)
    }
}

impl Engine {
    /// Notes the message that a link has just sent.
    pub fn follow(&mut self, id: LinkId, mad: Mad, expect: Expect) {
        let sent = self.card.now();
        let mut message = Unanswered { mad, expect, sent, doubt: sent };
        message.doubt += message.silence();
        self.review.due = Some(self.review.due.map_or(message.doubt, |due| due.min(message.doubt)));
        self.link(id).unanswered = Some(Box::new(message));
    }

    /// Reviews the routes if there is a reason to, and returns when there will be one.
    pub fn follow_peers(&mut self) -> Result<Duration> {
        // `self.now` may be by another card's clock, and `follow` has only this card's.
        let (now, announcements) = (self.card.now(), self.card.control().announcements());
        let has_news = announcements != self.review.announcements;
        if self.sends.is_empty() {
            self.review = Review { due: None, announcements };
        } else if has_news || self.review.due.is_some_and(|due| due <= now) {
            self.review = Review { due: None, announcements };
            self.review_routes(now)?;
        }
        Ok(self.review.due.map_or(Duration::MAX, |due| self.now + due.saturating_sub(now)))
    }

    fn review_routes(&mut self, now: Duration) -> Result<()> {
        let mut peers = BTreeMap::<Ipv4Addr, Vec<LinkId>>::new();
        for &id in self.sends.values() {
            peers.entry(self.links[&id].route.ip).or_default().push(id);
        }
        let mut next = Duration::MAX;
        for (ip, links) in peers {
            let is_due = |link: &&Link| link.unanswered.as_ref().is_some_and(|m| m.doubt <= now);
            let due = links.iter().map(|id| &self.links[id]).find(is_due);
            let doubted_mac = due.map(|link| link.route.mac);
            // Looking comes before forgetting, or the answer to the last doubt could be lost. One
            // question serves all of a peer's links, however many there are.
            let mut lookup = self.neighbours.lookup(ip, self.now)?;
            if matches!(lookup, Lookup::Found(route) if Some(route.mac) == doubted_mac) {
                self.card.forget_neighbour(ip);
                lookup = self.neighbours.lookup(ip, self.now)?;
            }
            if let Lookup::Pending { retry } = lookup {
                next = next.min(now + retry.saturating_sub(self.now));
            }
            for id in links {
                if let Some(message) = &mut self.link(id).unanswered {
                    if doubted_mac.is_some() {
                        message.doubt = now + message.silence();
                    }
                    next = next.min(message.doubt);
                }
                match lookup {
                    Lookup::Found(route) if route.mac != self.link(id).route.mac => {
                        self.redirect(id, route.mac, now)?;
                    }
                    _ => {}
                }
            }
        }
        self.review.due = Some(self.review.due.map_or(next, |due| due.min(next)));
        Ok(())
    }

    /// Goes on with a link's handshake at the peer's new MAC address.
    fn redirect(&mut self, id: LinkId, mac: [u8; 6], now: Duration) -> Result<()> {
        let link = self.link(id);
        link.route.mac = mac;
        let next: fn(_) -> _ = match (&link.state, link.remote) {
            (State::RequestSent(_), _) => State::RequestSent,
            (State::DisconnectSent(_), _) => State::DisconnectSent,
            // The QP already sends to the old MAC address, and cannot be told another. Without a
            // REJ or a time-wait, the peer's next REQ reaches the listener as a new request.
            (State::ReplySent(_), Some(remote)) => {
                let error = link.failure("its MAC address changed during the handshake");
                self.requests.remove(&remote.request_key());
                return self.close(id, Err(error));
            }
            _ => return Ok(()),
        };
        let Some(&Unanswered { mad, expect, sent, .. }) = link.unanswered.as_deref() else {
            return Ok(());
        };
        // The new send gets only the tries that are left, so that two stations which fight over the
        // address cannot keep the handshake going for ever.
        let used = now.saturating_sub(sent).as_nanos() / expect.timeout.as_nanos().max(1) + 1;
        let left = u8::try_from(used).ok().and_then(|used| expect.retries.checked_sub(used));
        let Some(retries) = left else { return Ok(()) };
        let send = self.submit(id, mad, Expect { retries, ..expect })?;
        self.enter(id, next(send))
    }
}
