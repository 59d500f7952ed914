//! Notices a peer that has gone. RTRS has no timeout for a request, so nothing else would.

use std::time::Duration;

use ferronic_bindings::wire::rtrs::Immediate;

use crate::channel::{Channel, Work};
use crate::{Error, Result};

/// Linux's values.
const INTERVAL: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Heartbeat {
    last_sent: Duration,
    /// Whether anything has arrived since then.
    heard: bool,
    owes_answer: bool,
}

impl Heartbeat {
    pub fn new(now: Duration) -> Self {
        Self { last_sent: now, heard: true, owes_answer: false }
    }

    /// Any message shows that the peer lives.
    pub fn hear(&mut self, message: Immediate) {
        self.heard = true;
        self.owes_answer |= message == Immediate::Heartbeat;
    }

    /// Queues what is due on the path's first connection, and returns when more will be.
    pub fn poll(&mut self, now: Duration, channel: &mut Channel) -> Result<Duration> {
        if std::mem::take(&mut self.owes_answer) {
            channel.push(Work::signal(Some(Immediate::HeartbeatAck.raw())));
        }
        if now >= self.deadline() {
            if !self.heard {
                return Err(Error::timeout("the answer to a heartbeat", PATIENCE));
            }
            channel.push(Work::signal(Some(Immediate::Heartbeat.raw())));
            (self.last_sent, self.heard) = (now, false);
        }
        Ok(self.deadline())
    }

    fn deadline(&self) -> Duration {
        self.last_sent + if self.heard { INTERVAL } else { PATIENCE }
    }
}
