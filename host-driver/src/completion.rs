//! How a work request ended. It is a plain value, below the error that can hold one.

use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::completion::{Fault, WcOpcode, WcStatus};
use ferronic_bindings::ids::{Key, Qpn};
use heck::AsShoutySnakeCase;

/// The end of one work request. If it failed, only `id`, `qpn`, `status`, `fault`, `timestamp` and
/// [`is_receive`](Self::is_receive) mean anything.
///
/// It prints as its status's name and a sentence about the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The request's ID.
    pub id: u64,
    /// The queue pair that it was posted to.
    pub qpn: Qpn,
    /// What completed.
    pub opcode: WcOpcode,
    /// Whether it worked, with libibverbs' numbers.
    pub status: WcStatus,
    /// The precise cause of a failure.
    pub fault: Option<Fault>,
    /// Bytes moved. For a received datagram this counts the 40-byte header area.
    pub length: usize,
    /// The immediate data that came with a receive.
    pub immediate: Option<u32>,
    /// The key of ours that the received SEND invalidated.
    pub invalidated: Option<Key>,
    /// Whether the sender asked for a solicited event.
    pub solicited: bool,
    /// The sender of a received datagram.
    pub source: Option<(Ipv4Addr, Qpn)>,
    /// When it completed, by [`Card::clock`](crate::Card::clock), if its queue
    /// [has timestamps](crate::Card::create_cq_with_timestamps).
    pub timestamp: Option<Duration>,
    /// Whether a timeout prints its two usual causes. A layer that can tell them apart says which.
    pub(crate) guesses_cause: bool,
}

impl Completion {
    /// Whether the request worked.
    pub fn is_success(&self) -> bool {
        self.status == WcStatus::Success
    }

    /// Whether it wakes a queue that is armed for solicited completions, as any failure does.
    pub fn is_solicited(&self) -> bool {
        self.solicited || !self.is_success()
    }

    /// Whether it comes from the receive queue.
    pub fn is_receive(&self) -> bool {
        is_receive(self.opcode as u8)
    }
}

pub(crate) fn is_receive(opcode: u8) -> bool {
    opcode & WcOpcode::Receive as u8 != 0
}

impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue = if self.is_receive() { "receive" } else { "send" };
        let name = AsShoutySnakeCase(self.status.name());
        write!(f, "{name} on the {queue} queue of QP {}", self.qpn)?;
        match self.fault {
            Some(fault @ Fault::AckTimeout) if self.guesses_cause => write!(
                f,
                ": {} It may be down, or the path MTU too large: a 1500-byte network needs 1024.",
                fault.description()
            ),
            Some(fault) => write!(f, ": {}", fault.description()),
            None if self.is_success() => Ok(()),
            None => write!(f, ": {}", self.status.description()),
        }
    }
}
