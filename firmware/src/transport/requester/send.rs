//! Turns an RC QP's send WQEs into TX descriptors.
//!
//! There is one loop. Its specialised copies take the WQEs that are new, fit one descriptor and have no
//! fence flag, and at any other they hand over to the general copy. One of them is for a lone WQE on an
//! idle QP, which needs no reckoning of what is in flight, and so leaves sooner.

use core::hint::cold_path;

use ferronic_bindings::card::words::{LookupStatus, NotificationFlags};
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::ids::Psn;

use super::irregular::Step;
use super::parts::Part;
use super::records::{IN_FLIGHT, Kind, Record};
use super::state::{Requester, RequesterState};
use crate::counters;
use crate::hal::{Clock, Events, Hardware, Lookup, Order, Reports, Side, Transmitter, WorkQueue};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::stream::Tag;
use crate::queues::timers::is_before;

/// What a QP may send now, as indices of its send queue.
#[derive(Clone, Copy)]
struct Allowance {
    /// The end of the WQEs that are to be sent for the time being.
    posted: u32,
    /// Where they or the hart's room run out, at one descriptor each, so it moves back by one for each
    /// further burst of a long message. The WQE before it asks for an ACK.
    room_end: u32,
    /// Where the loop stops: there, or sooner if the QP has too much in flight.
    end: u32,
}

/// The QP's place in its send queue, and what else the loop keeps in registers.
#[derive(Clone, Copy)]
struct Position {
    next: u32,
    psn: Psn,
    noack_weight: u32,
    pass: u8,
    ack_interval: u32,
}

/// Why the loop ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    /// It has used its allowance.
    Spent,
    /// An ACK, a response or a fetch will bring the QP back.
    Waiting,
    /// The next WQE is one for the general copy.
    Irregular,
    /// Nothing more will be sent until all that has been is acknowledged.
    NeedsAck,
}

/// What keeps a QP that has work from sending.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    /// Its congestion window. A packet in flight has asked for an ACK, which brings the QP back.
    Window,
    /// The hart's window or descriptors, or other QPs that wait for them.
    Hart,
}

/// What a specialised copy leaves to do.
pub enum Rest {
    Nothing,
    /// The copy for a stream.
    Stream,
    Timer,
    /// The general copy.
    General,
}

impl<H: Hardware> Requester<'_, H> {
    /// The one test of whether the QP may send now. `is_idle` says that it has nothing in flight, and is
    /// in no line.
    #[inline(always)]
    fn obstacle(&self, is_idle: bool) -> Option<Obstacle> {
        // A window that has shrunk still lets a packet go that asks for those before it.
        if !is_idle
            && self.in_flight() > self.state.window.resume_at
            && self.state.noack_weight == 0
        {
            Some(Obstacle::Window)
        } else {
            let (hw, scheduler) = (self.hw, &self.hart.scheduler);
            let has_room =
                scheduler.is_open(hw) || !is_idle && scheduler.is_turn_of(hw, self.qp.slot);
            (!has_room).then_some(Obstacle::Hart)
        }
    }

    /// Sends a lone WQE, and settles the cases in which nothing may be sent.
    #[inline(always)]
    pub fn try_send(&mut self) -> Rest {
        let (hw, next) = (self.hw, self.sq.next);
        let (posted, completed) = (WorkQueue(hw, Side::Send).posted(), self.sq.completed);
        Lookup(hw).start_send(next, 0);
        let is_restricted = self.state.is_restricted;
        let end = next.wrapping_add(1);
        if posted == end && completed == next && !is_restricted && self.obstacle(true).is_none() {
            let mut at = self.position();
            let first_psn = at.psn;
            match self.send_wqe::<false>(&mut at, &mut Allowance { posted, room_end: end, end }) {
                Ok(()) => self.end_turn::<false>(first_psn, at),
                Err(Stop::Irregular) => return Rest::General,
                Err(_) => {}
            }
            return if self.state.is_timer_set { Rest::Nothing } else { Rest::Timer };
        }
        if is_restricted && !self.state.only_resumes {
            return Rest::General;
        } else if posted == next {
            return Rest::Nothing;
        }
        match self.obstacle(false) {
            None if is_restricted => Rest::General,
            None => Rest::Stream,
            Some(Obstacle::Window) => Rest::Nothing,
            Some(Obstacle::Hart) => {
                let scheduler = &mut self.hart.scheduler;
                let waits =
                    self.state.noack_weight == 0 && scheduler.try_wait_for_window(hw, self.qp.slot);
                if waits { Rest::Nothing } else { Rest::General }
            }
        }
    }

    /// Does [`Rest::Stream`].
    #[inline(always)]
    pub fn try_send_stream(&mut self) -> Rest {
        let Ok(allowance) = self.allowance::<false>() else { return Rest::General };
        let stop = self.take_turn::<false>(allowance);
        if stop == Stop::Irregular
            || self.is_short_of_room(allowance, stop)
                && !self.hart.scheduler.try_wait_for_window(self.hw, self.qp.slot)
        {
            Rest::General
        } else if self.state.is_timer_set {
            Rest::Nothing
        } else {
            Rest::Timer
        }
    }

    /// Starts the ACK timer, if it is not running and something is in flight.
    #[inline(always)]
    pub fn start_timer(&mut self) {
        if !self.state.is_timer_set && self.state.next_psn != self.state.unacked_psn {
            self.set_timer();
            self.state.note_window();
        }
    }

    /// Completes and sends all that the QP can now.
    #[inline(never)]
    pub fn advance(&mut self) -> Result<(), Failure> {
        let (hw, slot) = (self.hw, self.qp.slot);
        self.collect_answers::<true>();
        // A repair goes ahead of the CQEs, since the link carries nothing of use until it has left.
        let is_urgent =
            self.is_repairing() && self.sq.stream.is_idle(hw) && !self.state.reads.is_empty();
        if !is_urgent {
            self.complete();
            if self.has_round_trip() && !self.is_too_busy_to_adapt(self.has_work()) {
                self.handle_round_trip_slowly();
            }
        } else if self.sq.completed != self.sq.next {
            Events(hw).notify(slot, NotificationFlags::PROGRESS);
        }
        Lookup(hw).start_send(self.sq.next, self.state.offset);
        let allowance = self.allowance::<true>()?;
        let stop = self.take_turn::<true>(allowance);
        self.start_timer();
        if self.is_repairing() && (self.in_flight() != 0 || self.sq.next == allowance.posted) {
            self.state.is_repairing = false;
            self.schedule_probe(0);
        }
        if (stop == Stop::NeedsAck || self.sq.next == allowance.posted)
            && self.state.noack_weight != 0
        {
            // The last packets left their ACK to a later one that cannot go, and a responder need not
            // acknowledge a packet that did not ask (`acknowledge`). So they go again, and ask.
            self.state.ack_interval = 0;
            let has_gone_back = self.state.retries.has_gone_back;
            self.go_back();
            // Nothing is known to be lost, so the next sign of a loss is news.
            self.state.retries.has_gone_back = has_gone_back;
            Events(hw).notify(slot, NotificationFlags::PROGRESS);
        } else if stop == Stop::Spent && self.sq.next != allowance.posted {
            self.wait_for_room();
        }
        if self.state.is_draining && self.sq.completed == self.state.issued {
            self.state.is_draining = false;
            Reports(hw).event(EventKind::SendDrained, self.qp.qpn.get(), None);
        }
        self.state.note_restrictions(self.qp.state, self.sq);
        Ok(())
    }

    /// How much the QP may send. The specialised copy leaves out what [`Self::try_send`] has tested.
    #[inline(always)]
    fn allowance<const GENERAL: bool>(&mut self) -> Result<Allowance, Failure> {
        let (hw, next, completed) = (self.hw, self.sq.next, self.sq.completed);
        let scheduler = &self.hart.scheduler;
        let obstacle = if GENERAL { self.obstacle(false) } else { None };
        let mut room = if obstacle.is_none() { scheduler.request_room(hw) } else { 0 };
        let mut posted = WorkQueue(hw, Side::Send).posted();
        // Hardware has checked the doorbell against the WQEs that it holds, but not those in flight.
        if posted.wrapping_sub(completed) > self.sq.entries {
            cold_path();
            if GENERAL {
                Reports(hw).count(counters::BAD_DOORBELLS);
                self.sq.end = Some(self.state.issued);
            }
            return Err(Failure(Fault::BadDoorbell, ErrorTarget::Event));
        }
        if GENERAL {
            posted = self.restrict(posted)?;
            // Messages that have not asked for an ACK would hold the hart's window for ever. One more
            // may go beyond it, to ask for them.
            if room == 0 && self.state.noack_weight != 0 {
                room = self.hart.scheduler.has_descriptor(hw, self.qp.slot).into();
            }
        }
        let wanted = posted.wrapping_sub(next);
        // A long message takes several descriptors, so the general copy counts them itself.
        let room_end = next.wrapping_add(if GENERAL { room } else { wanted.min(room) });
        let records = completed.wrapping_add(IN_FLIGHT).wrapping_sub(next);
        Ok(Allowance { posted, room_end, end: next.wrapping_add(wanted.min(room).min(records)) })
    }

    #[inline(always)]
    fn is_window_full(&self, next_psn: Psn) -> bool {
        next_psn.since(self.state.unacked_psn) >= self.state.window.packets
    }

    /// Cuts the WQEs that are posted down to those that the QP's state and setbacks let it send.
    fn restrict(&mut self, mut posted: u32) -> Result<u32, Failure> {
        let (state, next) = (&mut *self.state, self.sq.next);
        // A WQE that could not be sent again may have been acknowledged from the first time.
        state.doomed.take_if(|(index, _)| is_before(*index, self.sq.completed));
        if self.qp.state != QpState::ReadyToSend {
            posted = state.issued;
        }
        if let Some((index, fault)) = state.doomed {
            if self.sq.completed == index {
                if matches!(fault, Fault::BadOpcode | Fault::MalformedWqe | Fault::MessageTooLong) {
                    Reports(self.hw).count(counters::BAD_WQES);
                }
                return Err(Failure(fault, ErrorTarget::send(self.sq.completed)));
            }
            posted = if is_before(next, index) { index } else { next };
        }
        Ok(if state.is_rnr_waiting { next } else { posted })
    }

    /// Whether it is the hart's window or descriptors that have ended a specialised turn.
    #[inline(always)]
    fn is_short_of_room(&self, allowance: Allowance, stop: Stop) -> bool {
        stop == Stop::Spent
            && self.sq.next == allowance.room_end
            && self.sq.next != allowance.posted
    }

    /// Puts the QP in line, if it is the hart's window or descriptors that it lacks.
    fn wait_for_room(&mut self) {
        let (hw, slot) = (self.hw, self.qp.slot);
        if self.sq.next.wrapping_sub(self.sq.completed) == IN_FLIGHT
            || self.obstacle(false) == Some(Obstacle::Window)
        {
            // A packet in flight has asked for an ACK, which brings the QP back.
        } else if self.state.noack_weight == 0 {
            self.hart.wait_for_window(hw, slot);
        } else if self.hart.scheduler.claim_descriptor(hw, slot) {
            Events(hw).notify(slot, NotificationFlags::PROGRESS);
        }
    }

    #[inline(always)]
    fn position(&self) -> Position {
        let RequesterState { next_psn: psn, noack_weight, pass, ack_interval, .. } = *self.state;
        Position { next: self.sq.next, psn, noack_weight, pass, ack_interval }
    }

    #[inline(always)]
    fn take_turn<const GENERAL: bool>(&mut self, mut allowance: Allowance) -> Stop {
        let (mut at, mut stop) = (self.position(), Stop::Spent);
        let first_psn = at.psn;
        while is_before_end::<GENERAL>(at.next, allowance) {
            if let Err(early) = self.send_wqe::<GENERAL>(&mut at, &mut allowance) {
                stop = early;
                break;
            }
        }
        if GENERAL || at.psn != first_psn {
            self.end_turn::<GENERAL>(first_psn, at);
        }
        stop
    }

    #[inline(always)]
    fn end_turn<const GENERAL: bool>(&mut self, first_psn: Psn, at: Position) {
        self.move_to::<GENERAL>(at);
        let state = &mut *self.state;
        if !GENERAL || at.psn != first_psn {
            self.sq.stream.last = Tag::new(at.psn.previous(), at.pass);
            if !GENERAL || state.max_sent_psn.since(first_psn) < at.psn.since(first_psn) {
                state.max_sent_psn = at.psn;
            }
            if first_psn == state.unacked_psn {
                state.waiting_since = Clock(self.hw).now();
            }
        }
        self.release();
        self.update_share::<GENERAL>();
    }

    #[inline(always)]
    fn move_to<const GENERAL: bool>(&mut self, at: Position) {
        (self.sq.next, self.state.next_psn, self.state.noack_weight) =
            (at.next, at.psn, at.noack_weight);
        if !GENERAL {
            self.state.issued = at.next;
        }
    }

    /// Sends the WQE at `next`, whose lookup must have been started, or one burst of it.
    #[inline(always)]
    fn send_wqe<const GENERAL: bool>(
        &mut self,
        at: &mut Position,
        allowance: &mut Allowance,
    ) -> Result<(), Stop> {
        let (lookup, transmitter) = (Lookup(self.hw), Transmitter(self.hw));
        transmitter.stage_psn(at.psn);
        let (mut found, is_new) = (lookup.result(), !GENERAL || at.next == self.state.issued);
        if GENERAL {
            self.move_to::<true>(*at);
            match self.examine(is_new) {
                Step::Send(ready) => found = ready,
                Step::Done => {
                    at.next = self.sq.next;
                    return Ok(());
                }
                Step::Wait => return Err(Stop::Waiting),
                Step::WaitForAck => return Err(Stop::NeedsAck),
            }
        }
        let (index, end_psn, length) = (at.next, lookup.end_psn(at.psn), lookup.length());
        let is_long = length > self.state.window.whole_bytes;
        if !GENERAL && !found.is_plain() {
            cold_path();
            let is_absent = found.is(LookupStatus::Absent);
            return Err(if is_absent { Stop::Waiting } else { Stop::Irregular });
        }

        let kind = Kind(found.kind());
        let noack_weight = at.noack_weight + length + kind.weight();
        let mut after = Position { next: index.wrapping_add(1), psn: end_psn, noack_weight, ..*at };
        let asks = noack_weight >= at.ack_interval
            || after.next == allowance.room_end
            || GENERAL && (after.next == allowance.posted || self.state.ack_interval == 0);
        // A fenced request may send what a READ has just fetched.
        let mut order = Order::WQE.after_writes(GENERAL && found.has_fence());
        let mut offset = 0;
        if GENERAL {
            // Until the next progress, an answer may be to a packet's first sending.
            order = order.repeat(self.state.retries.has_gone_back);
        }
        // Every READ, atomic and long message is heavy enough to ask, so only this branch meets them.
        if asks {
            if !GENERAL && is_long {
                cold_path();
                return Err(Stop::Irregular);
            }
            let part = match GENERAL {
                true => self.choose_part(is_new || !kind.awaits_data(), is_long, at.psn, end_psn),
                false => Part { end_psn, read: None },
            };
            if kind.awaits_data() {
                if !self.has_initiator_depth_for(part) {
                    let never = self.state.max_rd_atomic == 0;
                    return Err(if never { Stop::Irregular } else { Stop::Waiting });
                }
                self.expect_response(index, at.psn, part, part.end_psn != end_psn);
            }
            if GENERAL && part.end_psn != end_psn {
                let packets = part.end_psn.since(at.psn);
                (after.next, after.psn) = (index, part.end_psn);
                order = order.first_packets(packets);
                offset = self.state.offset + self.qp.bytes(packets);
                allowance.room_end = allowance.room_end.wrapping_sub(1);
            }
            transmitter.queue(Tag::new(after.psn.previous(), at.pass).0, order.ack_request(true));
            after.noack_weight = 0;
            if after.next != allowance.end && self.is_window_full(after.psn) {
                allowance.end = after.next;
            }
        } else {
            transmitter.queue(Tag::new(after.psn.previous(), at.pass).0, order);
        }

        // This is the only place where a request takes its PSNs.
        *at = after;
        if is_new {
            self.state.records.set(index, Record::new(end_psn.previous(), kind, length));
        }
        if GENERAL {
            self.state.offset = offset;
            self.state.issued = self.state.issued.wrapping_add(is_new.into());
            at.next = self.pass_over_local_work(at.next);
        }
        lookup.start_send(at.next, offset);
        Ok(())
    }
}

/// The general copy can pass over local work, and spend the hart's room on one long message.
#[inline(always)]
fn is_before_end<const GENERAL: bool>(next: u32, allowance: Allowance) -> bool {
    match GENERAL {
        true => is_before(next, allowance.end) && is_before(next, allowance.room_end),
        false => next != allowance.end,
    }
}
