use super::*;

fn request(awaits: Awaits, retries: u8) -> Request {
    let (route, buffer) = (Route::new_zeroed(), Sge::new_zeroed());
    Request { route, buffer, reply_id: 0, awaits, class: 0, retries, timeout: 100, patience: 300 }
}

fn receives(posted: u32, consumed: u32) -> Receives {
    Receives { posted, consumed }
}

/// What the agent finds if its timer fires as the table asks.
fn due(table: &mut Table, now: u32) -> std::vec::Vec<(u8, Event)> {
    if table.next_deadline().is_none_or(|deadline| timers::is_before(now, deadline)) {
        return vec![];
    }
    table.sweep(now).into_iter().map(|id| (id, table.due_event(id).unwrap())).collect()
}

#[test]
fn a_rep_and_an_unsolicited_send_pass_a_backlog_of_reqs() {
    let mut table = Table::new();
    (0..5).for_each(|id| table.post(id, request(Awaits::ConnectReply, 0), 0));
    table.admit(receives(8, 0));
    table.post(5, request(Awaits::ReadyToUse, 0), 0);
    table.post(6, request(Awaits::Nothing, 0), 0);
    table.admit(receives(8, 0));
    assert_eq!(table.ready.iter().collect::<std::vec::Vec<_>>(), [0, 1, 6, 5]);
    assert_eq!((table.reserved(), table.backlog()), (3, 3));
}

#[test]
fn a_quota_is_a_quarter_of_the_slots_whatever_their_number() {
    for (slots, quota) in [(4, 1), (7, 1), (33, 8), (64, 16), (512, 128), (32768, 128)] {
        let mut table = Table::new();
        (0..200).for_each(|id| table.post(id, request(Awaits::Response, 0), 0));
        table.admit(receives(slots, 0));
        assert_eq!(table.reserved(), quota, "of {slots}");
    }
}

#[test]
fn a_request_waits_for_the_very_slot_that_the_last_reply_took() {
    let mut table = Table::new();
    (0..3).for_each(|id| table.post(id, request(Awaits::ConnectReply, 0), 0));
    table.admit(receives(4, 0));
    // An unsolicited MAD took receive 0.
    assert_eq!(table.answer(0, 1, 0), Some(Ok(())));
    table.admit(receives(5, 2));
    assert_eq!(table.state(1), State::Backlogged);
    table.admit(receives(6, 2));
    assert_eq!((table.state(1), table.state(2)), (State::Ready, State::Backlogged));

    assert_eq!(due(&mut table, 299), []);
    assert_eq!(due(&mut table, 300), [(2, Event::Expire)]);
    assert_eq!(table.apply(2, Event::Expire, 300), Some(Err(Fault::MadBacklogTimeout)));
}

#[test]
fn a_retry_keeps_its_slot_and_an_mra_lengthens_every_wait() {
    let mut table = Table::new();
    table.post(9, request(Awaits::ConnectReply, 1), 0);
    table.admit(receives(4, 0));
    table.apply(9, Event::Transmit, 0);
    table.apply(9, Event::Await, 0);
    table.extend(9, 1000, 50);
    assert_eq!(due(&mut table, 1149), []);
    assert_eq!(due(&mut table, 1150), [(9, Event::Retry)]);
    for event in [Event::Retry, Event::Transmit, Event::Await] {
        assert_eq!((table.apply(9, event, 1150), table.reserved()), (None, 1));
    }
    assert_eq!(due(&mut table, 2250), [(9, Event::Expire)]);
    assert_eq!(table.apply(9, Event::Expire, 2250), Some(Err(Fault::MadTimeout)));
    assert_eq!(table.reserved(), 0);
}

#[test]
fn a_send_whose_reply_overtakes_it_ends_only_when_it_has_left() {
    let mut table = Table::new();
    table.post(0, request(Awaits::Response, 3), 0);
    table.admit(receives(4, 0));
    table.apply(0, Event::Transmit, 0);
    assert_eq!((table.answer(0, 0, 0), table.reserved()), (None, 0));
    assert_eq!(table.apply(0, Event::Cancel, 0), None);
    assert_eq!(table.apply(0, table.departure(0), 0), Some(Ok(())));
    assert_eq!(due(&mut table, 300), []);
    assert_eq!(table.next_deadline(), None);
}

/// The table, and the host, transmitter and network around it.
struct World {
    table: Table,
    slots: u32,
    receives: Receives,
    now: u32,
    transmitting: Option<u8>,
    /// What each send awaits, from its post to its end.
    live: [Option<Awaits>; Self::IDS as usize],
    ends: std::collections::HashSet<End>,
}

impl World {
    const IDS: u8 = 48;
    const AGENTS: u8 = 3;

    fn end(&mut self, id: u8, end: Option<End>) {
        if let Some(end) = end {
            assert!(self.live[usize::from(id)].take().is_some(), "{id} ended twice");
            assert_ne!(self.transmitting, Some(id), "it ended while its buffer was in use");
            self.ends.insert(end);
        }
    }

    fn apply(&mut self, id: u8, event: Event) {
        let end = self.table.apply(id, event, self.now);
        self.end(id, end);
    }

    fn consume(&mut self) -> u32 {
        assert_ne!(self.receives.available(), 0, "a MAD was admitted to no slot");
        let index = self.receives.consumed;
        self.receives.consumed = index.wrapping_add(1);
        index
    }

    fn step(&mut self, random: &mut fastrand::Rng, posting: bool) {
        let id = random.u8(..Self::IDS);
        self.now = self.now.wrapping_add(1);
        match random.u8(..12) {
            0..2 if posting && self.live[usize::from(id)].is_none() => {
                let awaits = *random.choice(Awaits::ALL).unwrap();
                self.live[usize::from(id)] = Some(awaits);
                self.table.post(id, request(awaits, random.u8(..3)), self.now);
            }
            2..5 => match (self.transmitting.take(), self.table.next_ready()) {
                (Some(id), _) if random.u8(..20) == 0 => self.apply(id, Event::Fail),
                (Some(id), _) => self.apply(id, self.table.departure(id)),
                (None, Some((id, _))) => {
                    self.apply(id, Event::Transmit);
                    self.transmitting = Some(id);
                }
                (None, None) => {}
            },
            5..7 if self.table.holders.iter().any(|holder| holder == id) => {
                let receive = self.consume();
                let end = self.table.answer(id, receive, self.now);
                self.end(id, end);
            }
            7 if self.table.has_free_slot(self.receives) => drop(self.consume()),
            8 if self.receives.available() < self.slots => {
                self.receives.posted = self.receives.posted.wrapping_add(1);
            }
            9 if random.u8(..8) == 0 => self.apply(id, Event::Cancel),
            10 if random.u8(..8) == 0 => self.table.extend(id, random.u32(..200), self.now),
            // An agent is removed, with all of its sends.
            11 if random.u8(..100) == 0 => (id % Self::AGENTS..Self::IDS)
                .step_by(Self::AGENTS.into())
                .for_each(|id| self.apply(id, Event::Cancel)),
            _ => {}
        }
        for (id, event) in due(&mut self.table, self.now) {
            self.apply(id, event);
        }
        self.table.admit(self.receives);
    }

    fn check(&self) {
        let count = |wanted: fn(State) -> bool| {
            let solicited =
                |id: &u8| self.live[usize::from(*id)].is_some_and(|a| a != Awaits::Nothing);
            (0..Self::IDS).filter(solicited).filter(|id| wanted(self.table.state(*id))).count()
        };
        assert_eq!(self.table.reserved() as usize, count(State::holds_slot));
        assert_eq!(self.table.reserved(), self.table.quotas.iter().map(|q| q.reserved).sum());
        for send in self.table.sends.iter().filter(|send| send.state.is_timed()) {
            assert!(timers::is_before(self.now, send.deadline), "a deadline was missed");
        }
        assert_eq!(self.table.backlog() as usize, count(|state| state == State::Backlogged));
        assert!(self.table.reserved() <= self.receives.available());
        for quota in &self.table.quotas {
            assert!(quota.reserved + quota.spent.len() <= self.slots / 4);
        }
    }
}

#[test]
fn slots_are_conserved_and_each_send_ends_once() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The clock and the ring's indices both wrap on the way.
        let (slots, first) = (random.u32(4..40), u32::MAX - 500);
        let mut world = World {
            table: Table::new(),
            slots,
            receives: receives(first + slots, first),
            now: u32::MAX - 10_000,
            transmitting: None,
            live: [None; _],
            ends: Default::default(),
        };
        world.table.admit(world.receives);
        for step in 0..40_000 {
            world.step(&mut random, step < 35_000);
            world.check();
        }
        assert_eq!(world.live, [None; _], "a send never ended, with seed {seed}");
        assert_eq!(world.ends.len(), 5, "not every kind of end came about: {:?}", world.ends);

        let consumed = world.receives.consumed;
        world.table.admit(receives(consumed.wrapping_add(slots), consumed));
        assert!(world.table.quotas.iter().all(|quota| quota.spent.front().is_none()));
        assert_eq!((world.table.reserved(), world.table.next_deadline()), (0, None));
    }
}
