//! The manager's end of one client: its sockets, its interrupts, and the notices on their way.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;

use super::holdings::Holdings;
use crate::client::messages::{MadNews, Notice};
use crate::data_plane::PushWindow;
use crate::device::WAKE_VECTOR;
use crate::interrupts::CONTROL_VECTOR;
use crate::ipc::Socket;
use crate::vfio::User;

/// A client with this many notices waiting gets only those that it cannot do without. It may be
/// stopped, and must neither fill the memory nor hold up the others.
const BACKLOG: usize = 4096;

pub(super) struct Member {
    pub user: User,
    /// `None` once it has left or died, while what it held is being freed.
    pub calls: Option<Socket>,
    pub notices: Socket,
    pub outbox: VecDeque<Notice>,
    pub eventfds: Vec<OwnedFd>,
    pub push_window: PushWindow,
    pub holdings: Holdings,
    /// Whether it has set the address, the VLAN or the gateway, or has had a MAD agent.
    pub has_used_network: bool,
}

impl Member {
    pub fn is_present(&self) -> bool {
        self.calls.is_some()
    }

    /// Whether a change of the card's place on the network would harm it.
    pub fn is_on_network(&self) -> bool {
        self.is_present() && (self.has_used_network || self.holdings.has_qps())
    }

    pub fn tell(&mut self, notice: Notice) {
        let can_be_lost = matches!(
            notice,
            Notice::Warning(_) | Notice::Mad(_, MadNews::Received { answers: None, .. })
        );
        if self.is_present() && !(can_be_lost && self.outbox.len() >= BACKLOG) {
            self.outbox.push_back(notice);
        }
    }

    /// Sends the notices for which the socket has room, and interrupts the client for them.
    pub fn flush(&mut self) {
        let (mut has_mads, mut has_others) = (false, false);
        while let Some(notice) = self.outbox.front() {
            match self.notices.send(notice, &[]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // Any other error means that the client has died, which its calls show too.
                _ if matches!(notice, Notice::Mad(..)) => has_mads = true,
                _ => has_others = true,
            }
            self.outbox.pop_front();
        }
        // The control vector makes a client doubt its neighbours, which no MAD should.
        if has_mads {
            self.raise(WAKE_VECTOR);
        }
        if has_others {
            self.raise(CONTROL_VECTOR);
        }
    }

    pub fn raise(&self, vector: u32) {
        // It fails only if the counter is full, and then the vector is pending already.
        rustix::io::write(&self.eventfds[vector as usize], &1u64.to_ne_bytes()).ok();
    }

    /// Ends it with its `last` notice.
    pub fn dismiss(mut self, last: Notice) {
        // One that lives may have a thread in mid-push, which ends its own turn.
        if self.notices.is_abandoned() {
            self.push_window.revoke();
        }
        // A client that misses this takes the manager for dead, and stops everybody's DMA.
        self.notices.enlarge().ok();
        self.outbox = [last].into();
        self.flush();
    }
}
