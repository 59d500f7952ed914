//! Turns an RC QP's send WQEs into TX descriptors.
//!
//! There is one loop, which is compiled twice. The first copy is part of the main loop, and takes the
//! WQEs that are new, whole and without a fence flag. At any other it hands over to the general copy.

use ferronic_bindings::card::words::{LookupStatus, NotificationFlags};
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::{EventKind, Tally};
use ferronic_bindings::ids::Psn;

use super::irregular::Step;
use super::records::{IN_FLIGHT, Kind, Read, Record};
use super::state::Requester;
use crate::hal::{Events, Found, Hardware, Lookup, Order, Reports, Side, Transmitter, WorkQueue};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::stream::Tag;
use crate::queues::timers::is_before;

/// What any message weighs towards the next AckReq, besides its bytes. Sixteen short ones share an ACK.
const MESSAGE_WEIGHT: u32 = 4 << 10;
/// A signalled one weighs this much more, so that its CQE is not held up for long.
const SIGNALED_WEIGHT: u32 = 8 << 10;

/// What a QP may send now.
struct Allowance {
    /// The index after the last WQE that is to be sent for the time being.
    posted: u32,
    /// The index at which it has too many WQEs in flight, or none left.
    end: u32,
    /// The PSN at which its window is full.
    end_psn: Psn,
    descriptors: i32,
    /// The weight at which a message asks for an ACK.
    ack_interval: u32,
}

/// Why the loop ended.
#[derive(PartialEq, Eq)]
enum Stop {
    /// An ACK, a response or a fetch will bring the QP back, or a doorbell.
    Waiting,
    /// The hart's window or its descriptors have run out.
    NoRoom,
    /// The next WQE is one for the general copy.
    Irregular,
    /// Nothing more will be sent until all that has been is acknowledged.
    NeedsAck,
}

impl<H: Hardware> Requester<'_, H> {
    /// Sends all that the QP may send now.
    #[inline(always)]
    pub fn send(&mut self) -> Result<(), Failure> {
        if !self.state.is_restricted && self.take_turn::<false>()? != Stop::Irregular {
            return Ok(());
        }
        self.copy().send_any()
    }

    /// Completes and sends all that it can, where speed matters less than size.
    pub fn advance(mut self) -> Result<(), Failure> {
        self.complete();
        self.send_any()
    }

    #[cold]
    #[inline(never)]
    fn send_any(mut self) -> Result<(), Failure> {
        if self.take_turn::<true>()? == Stop::NeedsAck && self.state.unasked != 0 {
            // The last packets left their ACK to a later one that cannot go, and a responder need not
            // acknowledge a packet that did not ask (`rxe_responder`). So they go again.
            self.go_back();
            Events(self.hw).notify(self.qp.slot, NotificationFlags::PROGRESS);
        }
        if self.state.is_draining && self.sq.completed == self.state.issued {
            self.state.is_draining = false;
            Reports(self.hw).event(EventKind::SendDrained, self.qp.qpn.get(), None);
        }
        Ok(())
    }

    /// The one test of whether, and how much, the QP may send.
    #[inline(always)]
    fn allowance<const GENERAL: bool>(&mut self) -> Result<Allowance, Failure> {
        let (completed, window) = (self.sq.completed, &self.state.window);
        let mut allowance = Allowance {
            posted: WorkQueue(self.hw, Side::Send).posted(),
            end: 0,
            end_psn: self.state.unacked_psn.plus(window.packets),
            descriptors: self.hart.scheduler.request_room(self.hw, self.qp.slot),
            ack_interval: window.ack_interval,
        };
        // Hardware has checked the doorbell against the WQEs that it holds, but not those in flight.
        if allowance.posted.wrapping_sub(completed) > self.sq.entries {
            core::hint::cold_path();
            Reports(self.hw).count(Tally::BadDoorbells);
            return Err(Failure(Fault::BadDoorbell, ErrorTarget::Event));
        }
        if GENERAL {
            self.restrict(&mut allowance)?;
        }
        let queued = allowance.posted.wrapping_sub(completed);
        allowance.end = completed.wrapping_add(queued.min(IN_FLIGHT));
        Ok(allowance)
    }

    /// Applies the limits that a QP seldom has, and notes whether any is left.
    fn restrict(&mut self, allowance: &mut Allowance) -> Result<(), Failure> {
        let (state, next) = (&mut *self.state, self.sq.next);
        let is_asking = (1..=IN_FLIGHT).contains(&state.asks_until.wrapping_sub(next));
        if is_asking {
            allowance.ack_interval = 0;
        }
        if self.qp.state != QpState::ReadyToSend {
            allowance.posted = state.issued;
        }
        if let Some((index, fault)) = state.doomed {
            if !is_before(self.sq.completed, index) {
                if matches!(fault, Fault::BadOpcode | Fault::MalformedWqe | Fault::MessageTooLong) {
                    Reports(self.hw).count(Tally::BadWqes);
                }
                return Err(Failure(fault, ErrorTarget::Send(self.sq.completed)));
            }
            allowance.posted = if is_before(next, index) { index } else { next };
        }
        if state.is_rnr_waiting {
            allowance.posted = next;
        }
        state.is_restricted = is_asking
            || self.qp.state != QpState::ReadyToSend
            || state.doomed.is_some()
            || state.is_rnr_waiting;
        Ok(())
    }

    #[inline(always)]
    fn take_turn<const GENERAL: bool>(&mut self) -> Result<Stop, Failure> {
        // A WQE that is partly sent is for the general copy, so the first has no offset to give.
        Lookup(self.hw).start_send(self.sq.next, if GENERAL { self.state.offset } else { 0 });
        let (mut allowance, first_psn) = (self.allowance::<GENERAL>()?, self.state.next_psn);
        let stop = self.send_wqes::<GENERAL>(&mut allowance);

        let state = &mut *self.state;
        if state.next_psn != first_psn {
            self.sq.stream.last = Tag::new(state.next_psn.previous(), state.pass);
            if !GENERAL || state.max_sent_psn.since(first_psn) < state.next_psn.since(first_psn) {
                state.max_sent_psn = state.next_psn;
            }
            if first_psn == state.unacked_psn {
                self.start_waiting();
            }
        }
        self.release();
        if stop == Stop::NoRoom {
            if self.state.unasked == 0 {
                self.hart.wait_for_window(self.hw, self.qp.slot);
            } else if !GENERAL {
                return Ok(Stop::Irregular);
            }
        }
        Ok(if GENERAL && self.sq.next == allowance.posted { Stop::NeedsAck } else { stop })
    }

    #[inline(always)]
    fn send_wqes<const GENERAL: bool>(&mut self, allowance: &mut Allowance) -> Stop {
        let (hw, lookup) = (self.hw, Lookup(self.hw));
        loop {
            let (index, psn) = (self.sq.next, self.state.next_psn);
            if index == allowance.end || !psn.is_before(allowance.end_psn) {
                return Stop::Waiting;
            }
            if allowance.descriptors <= 0 {
                // Messages that have not asked for an ACK would hold the hart's window for ever. One
                // more may go beyond it, to ask for them.
                let needs_one = GENERAL && self.state.unasked != 0;
                if !needs_one || !self.hart.scheduler.claim_descriptor(hw, self.qp.slot) {
                    return Stop::NoRoom;
                }
            }
            let (mut found, is_new) = (lookup.result(), index == self.state.issued);
            if GENERAL {
                match self.examine(is_new) {
                    Step::Send(ready) => found = ready,
                    Step::Done => {
                        allowance.ack_interval = 0;
                        continue;
                    }
                    Step::Wait => return Stop::Waiting,
                    Step::WaitForAck => return Stop::NeedsAck,
                }
            } else if !found.is_plain() || !is_new {
                core::hint::cold_path();
                return if found.is(LookupStatus::Absent) {
                    Stop::Waiting
                } else {
                    Stop::Irregular
                };
            }

            let (kind, length, end_psn) =
                (Kind(found.kind()), lookup.length(), lookup.end_psn(psn));
            let is_long = end_psn.since(psn) > self.state.window.burst;
            if is_long && !GENERAL {
                return Stop::Irregular;
            }
            if is_new && kind.awaits_data() {
                if self.state.reads.len() >= self.state.max_rd_atomic {
                    return if self.state.max_rd_atomic == 0 {
                        Stop::Irregular
                    } else {
                        Stop::Waiting
                    };
                }
                let is_atomic = !kind.is_read();
                self.state.reads.push(Read { index, first_psn: psn, length, is_atomic });
            }
            // A READ is one packet, however many PSNs its response takes.
            let burst = (is_long && !kind.awaits_data()).then_some(self.state.window.burst);
            self.queue_descriptor(found, length, end_psn, burst, allowance);
            if is_new {
                self.state.records.set(index, Record::new(end_psn.previous(), kind, length));
                self.state.issued = index.wrapping_add(1);
            }
            if GENERAL {
                self.pass_over_local_work();
            }
        }
    }

    /// Queues the WQE at `next`, or with `burst` that many packets of it, and starts the lookup of what
    /// follows. This is the only place where the PSN advances.
    #[inline(always)]
    fn queue_descriptor(
        &mut self,
        found: Found,
        length: u32,
        end_psn: Psn,
        burst: Option<u32>,
        allowance: &mut Allowance,
    ) {
        let (psn, kind, state) = (self.state.next_psn, Kind(found.kind()), &mut *self.state);
        let (next, offset, next_psn) = match burst {
            None => (self.sq.next.wrapping_add(1), 0, end_psn),
            Some(packets) => {
                (self.sq.next, state.offset + self.qp.bytes(packets), psn.plus(packets))
            }
        };
        let signaled_weight = (kind.0 & Found::SIGNALED) * (SIGNALED_WEIGHT / Found::SIGNALED);
        let unasked = state.unasked + length + MESSAGE_WEIGHT + signaled_weight;
        allowance.descriptors -= 1;
        let asks = next == allowance.posted
            || unasked >= allowance.ack_interval
            || allowance.descriptors <= 0
            || kind.awaits_data()
            || burst.is_some();

        let order = Order::WQE.ack_request(asks).first_packets(burst.unwrap_or(0));
        Transmitter(self.hw).stage_psn(psn);
        // A fenced request may send what a READ has just fetched.
        let order = order.after_writes(!found.is_plain());
        Transmitter(self.hw).queue(Tag::new(next_psn.previous(), state.pass).0, order);
        Lookup(self.hw).start_send(next, offset);
        (self.sq.next, state.offset, state.next_psn) = (next, offset, next_psn);
        state.unasked = if asks { 0 } else { unasked };
    }
}
