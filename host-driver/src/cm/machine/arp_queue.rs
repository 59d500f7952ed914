//! What waits for the way to a peer. One lookup serves all of it, in the order in which it came.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::wire::mad::Mad;

use super::action::CommId;

/// How many answers may wait for ARP. A peer repeats what goes unanswered.
const MAX_ANSWERS: usize = 4096;

#[derive(Default)]
pub struct ArpQueue {
    peers: BTreeMap<Ipv4Addr, Waiting>,
    answers: usize,
}

#[derive(Default)]
pub struct Waiting {
    pub ids: Vec<CommId>,
    /// MADs that await no reply, each with any traffic class of its own.
    pub answers: Vec<(Option<u8>, Mad)>,
    /// When to look again.
    retry: Duration,
}

impl ArpQueue {
    /// Says whether it is the first ID to wait for that peer.
    pub fn push_id(&mut self, peer: Ipv4Addr, id: CommId) -> bool {
        let ids = &mut self.peers.entry(peer).or_default().ids;
        ids.push(id);
        ids.len() == 1
    }

    pub fn remove_id(&mut self, peer: Ipv4Addr, id: CommId) {
        let Some(waiting) = self.peers.get_mut(&peer) else { return };
        waiting.ids.retain(|other| *other != id);
        self.forget_if_empty(peer);
    }

    pub fn push_answer(&mut self, peer: Ipv4Addr, class: Option<u8>, mad: Mad) {
        self.peers.entry(peer).or_default().answers.push((class, mad));
        self.answers += 1;
    }

    /// The peer's lookup goes on until `retry`. Only now are answers over the limit dropped, so
    /// that a flood from strangers costs no answer to a peer whose way is known.
    pub fn postpone(&mut self, peer: Ipv4Addr, retry: Duration) {
        let Some(waiting) = self.peers.get_mut(&peer) else { return };
        waiting.retry = retry;
        while self.answers > MAX_ANSWERS && waiting.answers.pop().is_some() {
            self.answers -= 1;
        }
        self.forget_if_empty(peer);
    }

    pub fn take(&mut self, peer: Ipv4Addr) -> Waiting {
        let waiting = self.peers.remove(&peer).unwrap_or_default();
        self.answers -= waiting.answers.len();
        waiting
    }

    pub fn peers(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.peers.keys().copied()
    }

    pub fn answers(&self) -> usize {
        self.answers
    }

    pub fn deadline(&self) -> Duration {
        self.peers.values().map(|waiting| waiting.retry).min().unwrap_or(Duration::MAX)
    }

    fn forget_if_empty(&mut self, peer: Ipv4Addr) {
        if self.peers[&peer].ids.is_empty() && self.peers[&peer].answers.is_empty() {
            self.peers.remove(&peer);
        }
    }
}
