//! The MAD sends that the card holds, and the receive slots reserved for their replies.

use ferronic_bindings::host::command::Route;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_MAD_SENDS;
use ferronic_bindings::host::work::{Awaits, Sge};
use heapless::{Deque, Vec};

use super::state::{Event, State};
use crate::queues::timers::{self, Timers};

const SENDS: usize = MAX_MAD_SENDS as usize;
const _: () = assert!(SENDS == 1 << u8::BITS);
/// The most slots in one quota, however many the host posts.
const LARGEST_QUOTA: usize = SENDS / 2;

/// What the host asked for.
#[derive(Clone, Copy)]
pub struct Request {
    pub route: Route,
    pub buffer: Sge,
    pub reply_id: u64,
    pub awaits: Awaits,
    pub class: u8,
    pub retries: u8,
    /// Ticks to wait for each try.
    pub timeout: u32,
    /// Ticks to wait in the backlog.
    pub patience: u32,
}

/// How many receives the host has ever posted on QP1, and how many MADs have taken. Both wrap.
#[derive(Clone, Copy)]
pub struct Receives {
    pub posted: u32,
    pub consumed: u32,
}

impl Receives {
    /// The slots that the card has now, reserved or not.
    pub fn available(self) -> u32 {
        self.posted.wrapping_sub(self.consumed)
    }
}

#[derive(Clone, Copy)]
struct Send {
    request: Request,
    state: State,
    /// Further ticks that an MRA has asked for.
    grace: u32,
}

/// A share of the slots. A REP must not wait behind REQs, whose replies are REPs.
#[derive(Clone, Copy)]
enum Share {
    Reps,
    Requests,
}

impl Request {
    fn share(&self) -> Share {
        if self.awaits == Awaits::ReadyToUse { Share::Reps } else { Share::Requests }
    }
}

/// The use of one share, and the sends that wait for it.
struct Quota {
    reserved: u32,
    /// The receives that replies have taken and the host has not posted again. Counting these too
    /// keeps half of the slots for unsolicited MADs, however slow the host is.
    spent: Deque<u32, LARGEST_QUOTA>,
    backlog: Deque<u8, SENDS>,
}

impl Quota {
    #[inline(always)]
    fn new() -> Self {
        Self { reserved: 0, spent: Deque::new(), backlog: Deque::new() }
    }
}

/// How a send ended.
pub type End = Result<(), Fault>;

#[repr(C)]
pub struct Table {
    /// The most receives that the host has had posted at once. Its ring may be larger.
    slots: u32,
    /// By [`Share`].
    quotas: [Quota; 2],
    ready: Deque<u8, SENDS>,
    /// The sends that have a slot.
    holders: Vec<u8, SENDS>,
    timers: Timers<SENDS>,
    /// By ID. It grows on demand.
    sends: Vec<Send, SENDS>,
}

impl Table {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            slots: 0,
            quotas: [Quota::new(), Quota::new()],
            ready: Deque::new(),
            holders: Vec::new(),
            timers: Timers::new(),
            sends: Vec::new(),
        }
    }

    /// Forgets every send.
    pub fn clear(&mut self) {
        self.slots = 0;
        for quota in &mut self.quotas {
            quota.reserved = 0;
            quota.spent.clear();
            quota.backlog.clear();
        }
        self.ready.clear();
        self.holders.clear();
        self.timers.clear();
        self.sends.clear();
    }

    pub fn state(&self, id: u8) -> State {
        self.sends.get(usize::from(id)).map_or(State::Idle, |send| send.state)
    }

    /// Every ID that may be in use.
    pub fn ids(&self) -> impl Iterator<Item = u8> + use<> {
        (0..self.sends.len()).map(|id| id as u8)
    }

    pub fn reserved(&self) -> u32 {
        self.quotas.iter().map(|quota| quota.reserved).sum()
    }

    pub fn slots(&self) -> u32 {
        self.slots
    }

    pub fn backlog(&self) -> u32 {
        self.quotas.iter().map(|quota| quota.backlog.len() as u32).sum()
    }

    pub fn next_deadline(&self) -> Option<u32> {
        self.timers.earliest()
    }

    /// The send that is to be transmitted next.
    pub fn next_ready(&self) -> Option<(u8, &Request)> {
        let id = *self.ready.front()?;
        Some((id, &self.sends.get(usize::from(id))?.request))
    }

    /// Takes a send, whose ID must be idle.
    pub fn post(&mut self, id: u8, request: Request, now: u32) {
        let send = Send { request, state: State::Idle, grace: 0 };
        while self.sends.len() <= id.into() {
            let _ = self.sends.push(send);
        }
        if let Some(entry) = self.sends.get_mut(usize::from(id)) {
            *entry = send;
        }
        let event = if request.awaits == Awaits::Nothing { Event::Post } else { Event::Solicit };
        self.apply(id, event, now);
    }

    /// Takes note of the receives that the host has posted, and reserves slots for the backlogs.
    #[inline(never)]
    pub fn admit(&mut self, receives: Receives, now: u32) {
        self.slots = self.slots.max(receives.available());
        let most = (self.slots / 4).clamp(1, LARGEST_QUOTA as u32);
        // REPs first: each finishes a connection for which the peer holds a slot too.
        for share in [Share::Reps, Share::Requests] {
            // Slots come back in the order in which they were taken.
            let spent = &mut self.quotas[share as usize].spent;
            while spent.front().is_some_and(|&at| receives.posted.wrapping_sub(at) > self.slots) {
                spent.pop_front();
            }
            while let quota = &self.quotas[share as usize]
                && let Some(&id) = quota.backlog.front()
                && quota.reserved + (quota.spent.len() as u32) < most
                && self.reserved() < receives.available()
            {
                self.apply(id, Event::Admit, now);
            }
        }
    }

    /// Whether a MAD that answers nothing may take a slot.
    pub fn has_free_slot(&self, receives: Receives) -> bool {
        receives.available() > self.reserved()
    }

    /// The reply to a send that holds a slot has taken the receive with this index.
    pub fn answer(&mut self, id: u8, receive: u32, now: u32) -> Option<End> {
        let share = self.sends.get(usize::from(id))?.request.share();
        // There is room, since the slot counted against the quota while it was reserved.
        let _ = self.quotas[share as usize].spent.push_back(receive);
        self.apply(id, Event::Reply, now)
    }

    /// The send that holds a slot for a reply of this description.
    pub fn find(&self, matches: impl Fn(&Request) -> bool) -> Option<u8> {
        let waits = |&id: &u8| self.sends.get(usize::from(id)).is_some_and(|s| matches(&s.request));
        self.holders.iter().copied().find(waits)
    }

    /// Lengthens this and every later wait of a send, as an MRA asks.
    pub fn extend(&mut self, id: u8, grace: u32, now: u32) {
        if let Some(send) = self.sends.get_mut(usize::from(id)) {
            send.grace = grace;
            if send.state == State::Waiting {
                let wait = timers::limit(u64::from(send.request.timeout) + u64::from(grace));
                self.timers.set(id.into(), now.wrapping_add(wait));
            }
        }
    }

    /// The event for a send whose run has retired.
    pub fn departure(&self, id: u8) -> Event {
        let awaits = self.sends.get(usize::from(id)).map(|send| send.request.awaits);
        if awaits == Some(Awaits::Nothing) { Event::Leave } else { Event::Await }
    }

    /// A send whose time has run out, and the event that must follow.
    pub fn take_due(&mut self, now: u32) -> Option<(u8, Event)> {
        let id = self.timers.take_due(now)? as u8;
        let send = self.sends.get(usize::from(id))?;
        let retry = send.state == State::Waiting && send.request.retries != 0;
        Some((id, if retry { Event::Retry } else { Event::Expire }))
    }

    /// Moves a send on, if the event can happen to it. Returns how it ended, if it did.
    /// Every change of a queue, a timer or a slot follows from the two states here.
    #[inline(never)]
    pub fn apply(&mut self, id: u8, event: Event, now: u32) -> Option<End> {
        let send = self.sends.get_mut(usize::from(id))?;
        let from = send.state;
        let to = from.after(event)?;
        send.state = to;
        send.request.retries -= u8::from(event == Event::Retry);
        let request = &send.request;
        let quota = &mut self.quotas[request.share() as usize];

        match from {
            State::Backlogged => remove(&mut quota.backlog, id),
            State::Ready => remove(&mut self.ready, id),
            _ => {}
        }
        // Each queue has room for every ID.
        let (wait, _) = match to {
            State::Backlogged => (Some(request.patience.into()), quota.backlog.push_back(id)),
            State::Ready => (None, self.ready.push_back(id)),
            State::Waiting => (Some(u64::from(request.timeout) + u64::from(send.grace)), Ok(())),
            _ => (None, Ok(())),
        };
        match wait {
            Some(wait) => self.timers.set(id.into(), now.wrapping_add(timers::limit(wait))),
            None => self.timers.cancel(id.into()),
        }

        if request.awaits != Awaits::Nothing && from.holds_slot() != to.holds_slot() {
            if to.holds_slot() {
                quota.reserved += 1;
                let _ = self.holders.push(id);
            } else {
                quota.reserved -= 1;
                self.holders.retain(|&holder| holder != id);
            }
        }

        (to == State::Idle).then_some(match (from, event) {
            (State::Answered, _) => Ok(()),
            (State::Cancelled, _) | (_, Event::Cancel) => Err(Fault::Cancelled),
            (State::Backlogged, _) => Err(Fault::MadBacklogTimeout),
            (_, Event::Expire) => Err(Fault::MadTimeout),
            (_, Event::Fail) => Err(Fault::DmaReadFault),
            _ => Ok(()),
        })
    }
}

/// Removes an ID from a queue, and keeps the order of the rest. It is nearly always the first.
#[inline(always)]
fn remove(queue: &mut Deque<u8, SENDS>, id: u8) {
    if queue.pop_front_if(|first| *first == id).is_some() {
        return;
    }
    // `retain` can panic, as far as the compiler knows.
    for _ in 0..queue.len() {
        if let Some(other) = queue.pop_front().filter(|&other| other != id) {
            let _ = queue.push_back(other);
        }
    }
}

#[cfg(test)]
mod tests;
