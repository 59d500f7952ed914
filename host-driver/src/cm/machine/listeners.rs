//! The ports that have a listener, and the requests that wait at each.

use std::collections::{BTreeMap, VecDeque};

use super::action::CommId;
use crate::{Error, Reject, Result};

#[derive(Default)]
pub struct Listeners(BTreeMap<u16, Listener>);

struct Listener {
    /// The requests that its user has not taken.
    waiting: VecDeque<CommId>,
    /// The most that may wait.
    backlog: usize,
}

impl Listeners {
    pub fn open(&mut self, port: u16, backlog: usize) -> Result<()> {
        if backlog == 0 {
            return Err(Error::Invalid("a listener's backlog must be at least 1".into()));
        }
        if self.0.contains_key(&port) {
            return Err(Error::Invalid(format!("port {port} already has a listener")));
        }
        self.0.insert(port, Listener { waiting: VecDeque::new(), backlog });
        Ok(())
    }

    /// Frees the port, and gives the requests that were waiting.
    pub fn close(&mut self, port: u16) -> VecDeque<CommId> {
        self.0.remove(&port).map(|listener| listener.waiting).unwrap_or_default()
    }

    pub fn has(&self, port: u16) -> bool {
        self.0.contains_key(&port)
    }

    /// Whether the port takes another request. An error is the reason to reject it with.
    pub fn check_room(&self, port: u16) -> Result<(), u16> {
        let listener = self.0.get(&port).ok_or(Reject::INVALID_SERVICE_ID)?;
        if listener.waiting.len() < listener.backlog { Ok(()) } else { Err(Reject::NO_RESOURCES) }
    }

    pub fn push(&mut self, port: u16, id: CommId) {
        self.0.entry(port).and_modify(|listener| listener.waiting.push_back(id));
    }

    /// Takes the oldest waiting request for which `wanted` holds.
    pub fn take(&mut self, port: u16, wanted: impl Fn(CommId) -> bool) -> Option<CommId> {
        let waiting = &mut self.0.get_mut(&port)?.waiting;
        waiting.remove(waiting.iter().position(|&id| wanted(id))?)
    }
}
