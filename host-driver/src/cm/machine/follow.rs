//! Follows a peer whose address moves to another MAC while a request awaits its answer.
//!
//! Firmware repeats a request to the MAC address that it was given, for over a minute by default.
//! So the CM asks ARP again whenever a request has gone unanswered for a while (RFC 1122, 2.3.2.1),
//! looks again whenever the card has heard from a neighbour, and replaces the request if the MAC
//! address has changed.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use super::action::{Action, CommId, Request};
use super::cm_id::State;
use super::{Machine, Unanswered};
use crate::route::Lookup;

/// The longest silence before a peer's MAC address is doubted, however long the handshake's timeout.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

impl Machine {
    /// Looks at the route of each unanswered request. Call it when the neighbour table has changed.
    pub fn recheck_routes(&mut self, now: Duration) {
        // One question serves all of a peer's connections, however many there are.
        let mut peers = BTreeMap::<Ipv4Addr, Option<[u8; 6]>>::new();
        for (id, unanswered) in &self.unanswered {
            let route = self.connections[id].route;
            let doubted = peers.entry(route.ip).or_default();
            *doubted = doubted.or((unanswered.doubt <= now).then_some(route.mac));
        }
        self.next_recheck = Duration::MAX;
        for Unanswered { request, doubt, .. } in self.unanswered.values_mut() {
            if peers[&request.route.ip].is_some() {
                *doubt = now + silence(request);
            }
            self.next_recheck = self.next_recheck.min(*doubt);
        }
        let rechecks = peers.into_iter().map(|(peer, doubted)| Action::Recheck { peer, doubted });
        self.actions.extend(rechecks);
    }

    /// The result of an [`Action::Recheck`].
    pub fn rechecked(&mut self, now: Duration, peer: Ipv4Addr, lookup: Lookup) {
        match lookup {
            Lookup::Pending { retry } => self.next_recheck = self.next_recheck.min(retry),
            // The requests time out by themselves.
            Lookup::Unreachable => {}
            Lookup::Found(found) => {
                let has_moved = |id: &CommId| {
                    let route = self.connections[id].route;
                    route.ip == peer && route.mac != found.mac
                };
                for id in Vec::from_iter(self.unanswered.keys().copied().filter(has_moved)) {
                    self.redirect(now, id, found.mac);
                }
            }
        }
    }

    /// Has a request repeated, and watches its route meanwhile.
    pub(super) fn submit(&mut self, now: Duration, request: Request) {
        let doubt = now + silence(&request);
        self.next_recheck = self.next_recheck.min(doubt);
        self.unanswered.insert(request.id, Unanswered { request, sent: now, doubt });
        self.actions.push_back(Action::Request(request));
    }

    /// Goes on with a handshake at the peer's new MAC address.
    fn redirect(&mut self, now: Duration, id: CommId, mac: [u8; 6]) {
        let cm_id = self.get_mut(id);
        cm_id.route.mac = mac;
        let route = cm_id.route;
        if let (State::RepSent, Some(remote)) = (&cm_id.state, cm_id.remote) {
            // The QP already sends to the old MAC address, and cannot be told another. Without a
            // REJ or a time-wait, the peer's next REQ reaches the listener as a new request.
            let error = cm_id.failure("its MAC address changed during the handshake");
            self.remotes.forget_request(&remote);
            return self.close(now, id, Err(error));
        }
        // The new request gets only the tries that are left, so that two stations which fight over
        // the address cannot keep the handshake going for ever.
        let Unanswered { request, sent, .. } = self.unanswered[&id];
        let used = now.saturating_sub(sent).as_nanos() / request.timeout.as_nanos() + 1;
        let left = u8::try_from(used).ok().and_then(|used| request.retries.checked_sub(used));
        if let Some(retries) = left {
            self.cancel_request(id);
            self.submit(now, Request { route, retries, ..request });
        }
    }
}

fn silence(request: &Request) -> Duration {
    request.timeout.min(LONGEST_SILENCE)
}
