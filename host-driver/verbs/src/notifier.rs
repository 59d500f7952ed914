//! Turns a card's interrupts into the events of completion channels.

use std::sync::{Arc, Mutex};

use ferronic::CompletionQueue;

use crate::events::{EventQueue, Unacknowledged};
use crate::object::Object;
use crate::{abi, lock};

/// Its events are the addresses of completion queues.
pub type Channel = Object<abi::CompChannel, Arc<EventQueue<usize>>>;

/// Sends a channel one event for each request. The card's interrupt does not say which queue raised
/// it, so the port's thread looks at every one that is armed.
pub struct Notifier {
    queue: CompletionQueue,
    pub channel: Arc<Channel>,
    events: Arc<Unacknowledged>,
    request: Mutex<Option<Request>>,
}

#[derive(Clone, Copy)]
struct Request {
    cq: usize,
    solicited_only: bool,
}

impl Notifier {
    pub fn new(queue: CompletionQueue, channel: Arc<Channel>, events: Arc<Unacknowledged>) -> Self {
        Self { queue, channel, events, request: Mutex::default() }
    }

    pub fn fire(&self) {
        self.fire_if(|_| true);
    }

    pub fn fire_if_due(&self) {
        self.fire_if(|solicited_only| match solicited_only {
            true => self.queue.has_solicited_completion(),
            false => self.queue.has_completion(),
        });
    }

    pub fn fire_if(&self, is_due: impl FnOnce(bool) -> bool) {
        if let Some(request) = lock(&self.request).take_if(|request| is_due(request.solicited_only))
        {
            self.channel.push(request.cq, &self.events);
        }
    }

    pub fn arm(&self, cq: usize, solicited_only: bool) -> ferronic::Result<()> {
        let mut request = lock(&self.request);
        // A request for any completion is not narrowed by a later one.
        let solicited_only = solicited_only && request.is_none_or(|old| old.solicited_only);
        *request = Some(Request { cq, solicited_only });
        if solicited_only { self.queue.arm_solicited() } else { self.queue.arm() }
    }
}
