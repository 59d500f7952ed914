//! The MAD sends that the card holds, and the receive slots reserved for their replies.
//!
//! Nearly every send is answered long before it is due, so deadlines are not kept in order. A send stores
//! its own, the table keeps a time before which none is due, and only then are they all looked at.

use ferronic_bindings::host::command::Route;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_MAD_SENDS;
use ferronic_bindings::host::work::{Awaits, Sge};
use heapless::Vec;
use zerocopy::FromZeros;

use super::ring::Ring;
use super::state::{Event, State};
use crate::queues::timers;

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
    /// When its wait ends, in a state that [is timed](State::is_timed).
    deadline: u32,
}

impl Send {
    /// Ticks to wait for the reply to one try. Neither part is over 2^30.
    fn wait(&self) -> u32 {
        timers::limit((self.request.timeout + self.grace).into())
    }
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
#[repr(C)]
struct Quota {
    reserved: u32,
    /// The receives that replies have taken and the host has not posted again. Counting these too
    /// keeps half of the slots for unsolicited MADs, however slow the host is.
    spent: Ring<u32, LARGEST_QUOTA>,
    backlog: Ring<u8, SENDS>,
}

impl Quota {
    #[inline(always)]
    fn new() -> Self {
        Self { reserved: 0, spent: Ring::new(), backlog: Ring::new() }
    }
}

/// How a send ended.
pub type End = Result<(), Fault>;

#[repr(C)]
pub struct Table {
    /// The most receives that the host has had posted at once. Its ring may be larger.
    slots: u32,
    /// How many of them each share may use.
    share_size: u32,
    /// No send is due before this. The one that was due then may have ended since.
    earliest: Option<u32>,
    ready: Ring<u8, SENDS>,
    /// The sends that have a slot, oldest first, which is the order in which replies tend to come.
    holders: Ring<u8, SENDS>,
    /// By [`Share`].
    quotas: [Quota; 2],
    /// By ID. It grows on demand.
    sends: Vec<Send, SENDS>,
}

impl Table {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            slots: 0,
            share_size: 0,
            quotas: [Quota::new(), Quota::new()],
            ready: Ring::new(),
            holders: Ring::new(),
            earliest: None,
            sends: Vec::new(),
        }
    }

    /// Forgets every send.
    pub fn clear(&mut self) {
        (self.slots, self.share_size) = (0, 0);
        for quota in &mut self.quotas {
            quota.reserved = 0;
            quota.spent.clear();
            quota.backlog.clear();
        }
        self.ready.clear();
        self.holders.clear();
        self.earliest = None;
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
        self.holders.len()
    }

    pub fn slots(&self) -> u32 {
        self.slots
    }

    pub fn backlog(&self) -> u32 {
        self.quotas.iter().map(|quota| quota.backlog.len()).sum()
    }

    /// When to [`sweep`](Self::sweep) next.
    pub fn next_deadline(&self) -> Option<u32> {
        self.earliest
    }

    pub fn has_ready(&self) -> bool {
        self.ready.front().is_some()
    }

    /// The send that is to be transmitted next.
    pub fn next_ready(&self) -> Option<(u8, &Request)> {
        let id = self.ready.front()?;
        Some((id, &self.sends.get(usize::from(id))?.request))
    }

    /// Takes a send, whose ID must be idle.
    #[inline(always)]
    pub fn post(&mut self, id: u8, request: Request, now: u32) {
        if self.sends.len() <= id.into() {
            self.grow(id);
        }
        let Some(send) = self.sends.get_mut(usize::from(id)) else { return };
        (send.request, send.state, send.grace) = (request, State::Idle, 0);
        if request.awaits == Awaits::Nothing {
            self.apply(id, Event::Post, now);
        } else {
            self.apply(id, Event::Solicit, now);
        }
    }

    /// Adds idle sends up to this ID.
    #[cold]
    #[inline(never)]
    fn grow(&mut self, id: u8) {
        let request = Request {
            route: Route::new_zeroed(),
            buffer: Sge::new_zeroed(),
            reply_id: 0,
            awaits: Awaits::Nothing,
            class: 0,
            retries: 0,
            timeout: 0,
            patience: 0,
        };
        while self.sends.len() <= id.into() {
            let _ = self.sends.push(Send { request, state: State::Idle, grace: 0, deadline: 0 });
        }
    }

    /// Takes note of the receives that the host has posted, and reserves slots for the backlogs.
    #[inline(always)]
    pub fn admit(&mut self, receives: Receives) {
        if receives.available() > self.slots {
            self.slots = receives.available();
            self.share_size = (self.slots / 4).clamp(1, LARGEST_QUOTA as u32);
        }
        // REPs first: each finishes a connection for which the peer holds a slot too.
        self.admit_share(Share::Reps, receives);
        self.admit_share(Share::Requests, receives);
    }

    #[inline(always)]
    fn admit_share(&mut self, share: Share, receives: Receives) {
        // Slots come back in the order in which they were taken.
        let spent = &mut self.quotas[share as usize].spent;
        while spent.front().is_some_and(|at| receives.posted.wrapping_sub(at) > self.slots) {
            spent.pop();
        }
        while let quota = &self.quotas[share as usize]
            && let Some(id) = quota.backlog.front()
            && quota.reserved + quota.spent.len() < self.share_size
            && self.has_free_slot(receives)
        {
            self.reserve_for(id);
        }
    }

    #[inline(never)]
    fn reserve_for(&mut self, id: u8) {
        // No wait starts, so the time is not used.
        self.apply(id, Event::Admit, 0);
    }

    /// Whether a MAD that answers nothing may take a slot.
    pub fn has_free_slot(&self, receives: Receives) -> bool {
        receives.available() > self.reserved()
    }

    /// The reply to a send that holds a slot has taken the receive with this index.
    #[inline(always)]
    pub fn answer(&mut self, id: u8, receive: u32, now: u32) -> Option<End> {
        let share = self.sends.get(usize::from(id))?.request.share();
        // There is room, since the slot counted against the quota while it was reserved.
        self.quotas[share as usize].spent.push(receive);
        self.apply(id, Event::Reply, now)
    }

    /// The send that holds a slot for a reply of this description.
    #[inline(always)]
    pub fn find(&self, matches: impl Fn(&Request) -> bool) -> Option<u8> {
        let waits = |&id: &u8| self.sends.get(usize::from(id)).is_some_and(|s| matches(&s.request));
        self.holders.iter().find(waits)
    }

    /// Lengthens this and every later wait of a send, as an MRA asks.
    pub fn extend(&mut self, id: u8, grace: u32, now: u32) {
        if let Some(send) = self.sends.get_mut(usize::from(id)) {
            send.grace = grace;
            if send.state == State::Waiting {
                send.deadline = now.wrapping_add(send.wait());
                bring_forward(&mut self.earliest, send.deadline);
            }
        }
    }

    /// The event for a send whose run has retired.
    pub fn departure(&self, id: u8) -> Event {
        let awaits = self.sends.get(usize::from(id)).map(|send| send.request.awaits);
        if awaits == Some(Awaits::Nothing) { Event::Leave } else { Event::Await }
    }

    /// Finds the sends whose time has run out, and when the next one's will. Each needs its
    /// [`due_event`](Self::due_event). Those with a slot come first, since theirs may save one of the others.
    pub fn sweep(&mut self, now: u32) -> Vec<u8, SENDS> {
        let mut due = Vec::new();
        self.earliest = None;
        let [reps, requests] = &self.quotas;
        for id in [&self.holders, &reps.backlog, &requests.backlog].into_iter().flat_map(Ring::iter)
        {
            match self.sends.get(usize::from(id)).filter(|send| send.state.is_timed()) {
                Some(send) if timers::is_before(now, send.deadline) => {
                    bring_forward(&mut self.earliest, send.deadline);
                }
                Some(_) => _ = due.push(id),
                None => {}
            }
        }
        due
    }

    /// What must happen to a send that a sweep has found, unless it has been admitted since.
    pub fn due_event(&self, id: u8) -> Option<Event> {
        let send = self.sends.get(usize::from(id)).filter(|send| send.state.is_timed())?;
        let retry = send.state == State::Waiting && send.request.retries != 0;
        Some(if retry { Event::Retry } else { Event::Expire })
    }

    /// Moves a send on, if the event can happen to it. Returns how it ended, if it did.
    /// Every change of a queue, a deadline or a slot follows from the two states here.
    ///
    /// It is inlined so that a caller with a constant event gets only that event's few steps.
    #[inline(always)]
    pub fn apply(&mut self, id: u8, event: Event, now: u32) -> Option<End> {
        let send = self.sends.get_mut(usize::from(id))?;
        let from = send.state;
        let to = from.after(event)?;
        send.state = to;
        send.request.retries -= u8::from(event == Event::Retry);
        let quota = &mut self.quotas[send.request.share() as usize];

        match from {
            State::Backlogged => quota.backlog.remove(id),
            State::Ready => self.ready.remove(id),
            _ => {}
        }
        // Each queue has room for every ID.
        match to {
            State::Backlogged => quota.backlog.push(id),
            State::Ready => self.ready.push(id),
            _ => {}
        }
        if to.is_timed() {
            let wait = if to == State::Waiting { send.wait() } else { send.request.patience };
            send.deadline = now.wrapping_add(wait);
            bring_forward(&mut self.earliest, send.deadline);
        }

        if from.holds_slot() != to.holds_slot() && send.request.awaits != Awaits::Nothing {
            if to.holds_slot() {
                quota.reserved += 1;
                self.holders.push(id);
            } else {
                quota.reserved -= 1;
                self.holders.remove(id);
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

#[inline(always)]
fn bring_forward(earliest: &mut Option<u32>, deadline: u32) {
    if earliest.is_none_or(|earliest| timers::is_before(deadline, earliest)) {
        *earliest = Some(deadline);
    }
}

#[cfg(test)]
mod tests;
