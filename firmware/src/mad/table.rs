//! The MAD sends that the card holds, and the receive slots reserved for their replies.

use ferronic_bindings::host::command::Route;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_MAD_SENDS;
use ferronic_bindings::host::work::{Awaits, Sge};
use heapless::{Deque, Vec};

use super::state::{Event, State};
use crate::flow::remove;
use crate::timers::{self, Timers};

const SENDS: usize = MAX_MAD_SENDS as usize;
const _: () = assert!(SENDS == 1 << u8::BITS);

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
}

#[derive(Clone, Copy)]
struct Send {
    request: Request,
    state: State,
    /// Further ticks that an MRA has asked for.
    grace: u32,
}

impl Request {
    /// Which quota it counts against. A REP must not wait behind REQs, whose replies are REPs.
    fn quota(&self) -> usize {
        usize::from(self.awaits == Awaits::ReadyToUse)
    }
}

/// How a send ended.
pub type End = Result<(), Fault>;

#[repr(C)]
pub struct Table {
    /// For each quota: its slots that are reserved, and those that replies have taken and the host
    /// has not posted again. Counting both keeps the other half for unsolicited MADs.
    reserved: [u32; 2],
    spent: [u32; 2],
    backlogs: [Deque<u8, SENDS>; 2],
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
            reserved: [0; 2],
            spent: [0; 2],
            backlogs: [Deque::new(), Deque::new()],
            ready: Deque::new(),
            holders: Vec::new(),
            timers: Timers::new(),
            sends: Vec::new(),
        }
    }

    /// Forgets every send.
    pub fn clear(&mut self) {
        (self.reserved, self.spent) = ([0; 2], [0; 2]);
        self.backlogs.iter_mut().for_each(Deque::clear);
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
        self.reserved[0] + self.reserved[1]
    }

    pub fn backlog(&self) -> u32 {
        (self.backlogs[0].len() + self.backlogs[1].len()) as u32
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

    /// Reserves slots for the backlogs, out of the `posted` receives of a ring of `entries`.
    pub fn admit(&mut self, posted: u32, entries: u32, now: u32) {
        let quota = (entries / 4).max(1);
        // REPs first: each finishes a connection for which the peer holds a slot too.
        for class in [1, 0] {
            while self.reserved() < posted
                && self.reserved[class] + self.spent[class] < quota
                && let Some(&id) = self.backlogs[class].front()
            {
                self.apply(id, Event::Admit, now);
            }
        }
    }

    /// The host has posted this many receives.
    pub fn reposted(&mut self, mut receives: u32) {
        for spent in self.spent.iter_mut().rev() {
            let returned = receives.min(*spent);
            *spent -= returned;
            receives -= returned;
        }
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
        let (request, quota) = (&send.request, send.request.quota());

        match from {
            State::Backlogged => remove(&mut self.backlogs[quota], id),
            State::Ready => remove(&mut self.ready, id),
            _ => {}
        }
        // Each queue has room for every ID.
        let (wait, _) = match to {
            State::Backlogged => {
                let wait = u64::from(request.timeout) * (u64::from(request.retries) + 1);
                (Some(wait), self.backlogs[quota].push_back(id))
            }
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
                self.reserved[quota] += 1;
                let _ = self.holders.push(id);
            } else {
                self.reserved[quota] -= 1;
                self.spent[quota] += u32::from(event == Event::Reply);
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

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    fn request(awaits: Awaits, retries: u8) -> Request {
        let (route, buffer) = (Route::new_zeroed(), Sge::new_zeroed());
        Request { route, buffer, reply_id: 0, awaits, class: 0, retries, timeout: 100 }
    }

    #[test]
    fn a_rep_and_an_unsolicited_send_pass_a_backlog_of_reqs() {
        let mut table = Table::new();
        (0..5).for_each(|id| table.post(id, request(Awaits::ConnectReply, 0), 0));
        table.admit(8, 8, 0);
        table.post(5, request(Awaits::ReadyToUse, 0), 0);
        table.post(6, request(Awaits::Nothing, 0), 0);
        table.admit(8, 8, 0);
        assert_eq!(table.ready.iter().copied().collect::<std::vec::Vec<_>>(), [0, 1, 6, 5]);
        assert_eq!((table.reserved(), table.backlog()), (3, 3));

        assert_eq!(table.apply(0, Event::Reply, 0), Some(Ok(())));
        table.admit(7, 8, 0);
        assert_eq!(table.state(2), State::Backlogged, "the reply's slot is not posted again yet");
        table.reposted(1);
        table.admit(8, 8, 0);
        assert_eq!((table.state(2), table.state(3)), (State::Ready, State::Backlogged));
    }

    #[test]
    fn a_retry_keeps_its_slot_and_an_mra_lengthens_every_wait() {
        let mut table = Table::new();
        table.post(9, request(Awaits::ConnectReply, 1), 0);
        table.admit(4, 4, 0);
        table.apply(9, Event::Transmit, 0);
        table.apply(9, Event::Await, 0);
        table.extend(9, 1000, 50);
        assert_eq!(table.take_due(1149), None);
        assert_eq!(table.take_due(1150), Some((9, Event::Retry)));
        for event in [Event::Retry, Event::Transmit, Event::Await] {
            assert_eq!((table.apply(9, event, 1150), table.reserved()), (None, 1));
        }
        assert_eq!(table.take_due(2250), Some((9, Event::Expire)));
        assert_eq!(table.apply(9, Event::Expire, 2250), Some(Err(Fault::MadTimeout)));
        assert_eq!(table.reserved(), 0);
    }

    #[test]
    fn slots_are_conserved_and_each_send_ends_once() {
        const ENTRIES: u32 = 16;
        let mut random = fastrand::Rng::with_seed(3);
        let mut table = Table::new();
        let (mut live, mut posted, mut ends) = ([false; 40], ENTRIES, 0);
        for now in 0..60_000 {
            let id = random.u8(..40);
            let event = match random.u8(..10) {
                0..3 if now < 50_000 && !live[usize::from(id)] => {
                    live[usize::from(id)] = true;
                    let awaits = random.choice(Awaits::ALL).unwrap();
                    table.post(id, request(*awaits, random.u8(..3)), now);
                    None
                }
                3 => table.next_ready().map(|(id, _)| (id, Event::Transmit)),
                4 | 5 => Some((id, table.departure(id))),
                6 if table.holders.contains(&id) => {
                    posted -= 1;
                    Some((id, Event::Reply))
                }
                7 if posted < ENTRIES => {
                    posted += 1;
                    table.reposted(1);
                    None
                }
                8 if random.u8(..8) == 0 => {
                    posted -= u32::from(posted > table.reserved());
                    Some((id, random.choice([Event::Cancel, Event::Fail]).unwrap()))
                }
                _ => table.take_due(now),
            };
            if let Some((id, event)) = event
                && table.apply(id, event, now).is_some()
            {
                assert!(core::mem::take(&mut live[usize::from(id)]), "{id} ended twice");
                ends += 1;
            }
            table.admit(posted, ENTRIES, now);
            assert!(table.reserved() <= posted && table.reserved.iter().all(|&n| n <= ENTRIES / 4));
            assert_eq!(table.reserved() as usize, table.holders.len());
        }
        assert!(ends > 1000 && live == [false; 40]);
        assert_eq!((table.reserved(), table.backlog(), table.spent), (0, 0, [0; 2]));
    }
}
