//! Finds our end of a connection from the peer's, to know a repeated REQ and a stale connection.
//! Linux's `cm_match_req` keeps the same two tables.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::ids::{Psn, Qpn};

use super::action::CommId;

/// How long a closed connection's REQ still counts as a duplicate, as with Linux's defaults.
pub const TIME_WAIT: Duration = Duration::from_millis(512);

/// The peer's end of a connection.
#[derive(Clone, Copy)]
pub struct Remote {
    pub ip: Ipv4Addr,
    pub guid: u64,
    pub id: u32,
    pub qpn: Qpn,
    /// The first PSN that it accepts.
    pub psn: Psn,
}

/// What a repeated REQ has in common with the first: the address, the GUID and the sender's ID.
pub type RequestKey = (Ipv4Addr, u64, u32);

/// What has become of a REQ that has been seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Open(CommId),
    /// It names no ID, since ours may already belong to another connection.
    TimeWait,
}

#[derive(Default)]
pub struct Remotes {
    requests: BTreeMap<RequestKey, Seen>,
    time_wait: VecDeque<(Duration, RequestKey)>,
    qps: BTreeMap<(Ipv4Addr, u64, Qpn), CommId>,
}

impl Remote {
    pub fn request_key(&self) -> RequestKey {
        (self.ip, self.guid, self.id)
    }

    /// What a new connection has in common with a stale one.
    fn qp_key(&self) -> (Ipv4Addr, u64, Qpn) {
        (self.ip, self.guid, self.qpn)
    }
}

impl Remotes {
    pub fn request(&self, key: RequestKey) -> Option<Seen> {
        self.requests.get(&key).copied()
    }

    /// The open connection that has the same QP at the peer.
    pub fn user_of_qp(&self, remote: &Remote) -> Option<CommId> {
        self.qps.get(&remote.qp_key()).copied()
    }

    pub fn add_request(&mut self, remote: &Remote, id: CommId) {
        self.requests.insert(remote.request_key(), Seen::Open(id));
    }

    pub fn add_qp(&mut self, remote: &Remote, id: CommId) {
        self.qps.insert(remote.qp_key(), id);
    }

    /// Lets a repeat of an open REQ count as a new request.
    pub fn forget_request(&mut self, remote: &Remote) {
        self.requests.remove(&remote.request_key());
    }

    /// Lets the peer offer its QP again. It may have done so since an earlier call.
    pub fn free_qp(&mut self, remote: &Remote, id: CommId) {
        if self.user_of_qp(remote) == Some(id) {
            self.qps.remove(&remote.qp_key());
        }
    }

    /// Frees the peer's QP, and starts the time-wait of the REQ that made `id`, if one did.
    pub fn close(&mut self, now: Duration, remote: &Remote, id: CommId) {
        self.free_qp(remote, id);
        let key = remote.request_key();
        if self.request(key) == Some(Seen::Open(id)) {
            self.requests.insert(key, Seen::TimeWait);
            self.time_wait.push_back((now + TIME_WAIT, key));
        }
    }

    pub fn expire(&mut self, now: Duration) {
        while let Some((_, key)) = self.time_wait.pop_front_if(|(until, _)| *until <= now) {
            self.requests.remove(&key);
        }
    }

    pub fn requests(&self) -> usize {
        self.requests.len()
    }

    pub fn qps(&self) -> usize {
        self.qps.len()
    }
}
