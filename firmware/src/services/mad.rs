//! QP1's agent: it sends MADs, retries them, and keeps a receive slot for each reply.
//!
//! `state` has the life of one send, `table` all of them with their slots and timers, and `matching`
//! tells which an arriving MAD answers. This module joins them to QP1's queues.

mod allowance;
mod matching;
mod ring;
mod state;
mod table;

use core::mem::offset_of;

use ferronic_bindings::card::words::{LookupStatus, Rights};
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::status::{MadSlots, Status};
use ferronic_bindings::host::work::{Awaits, MadSend, SendFlags, SendOpcode};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::mad;

use self::allowance::Allowance;
use self::matching::Match;
use self::state::{Event, State};
use self::table::{End, Receives, Request, Table};
use crate::counters;
use crate::hal::{Clock, Events, Hardware, Lookup, Packet, Reports, Side, WorkQueue};
use crate::qp::Qp;
use crate::queues::cq::{self, Outcome};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::timers::{self, Timer};
use crate::queues::{Resources, keys};
use crate::transport::datagram::Arrival;
use crate::transport::unreliable::Envelope;

const BYTES: u32 = mad::BYTES as u32;

#[repr(C)]
pub struct Agent {
    /// The send that the transmitter has.
    transmitting: Option<u8>,
    /// Its buffer could not be read.
    pub is_unreadable: bool,
    /// When QP1's timer fires, if it is set. That may be before any send is due.
    alarm: Option<u32>,
    allowance: Allowance,
    table: Table,
}

impl Agent {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            transmitting: None,
            is_unreadable: false,
            alarm: None,
            allowance: Allowance::new(),
            table: Table::new(),
        }
    }

    /// Forgets everything, when QP1 is reset or destroyed.
    pub fn clear(&mut self, hw: impl Hardware) {
        (self.transmitting, self.is_unreadable, self.alarm) = (None, false, None);
        self.table.clear();
        self.publish(hw, 0);
    }

    /// Does all that QP1 can do now.
    ///
    /// This runs several times for each connection, and mostly finds one step to take. So the steps
    /// that need many registers are functions of their own, which keeps its stack frame small.
    #[inline(never)]
    pub fn advance(&mut self, hw: impl Hardware, qp: &mut Qp, hart: &mut Resources) {
        if !qp.unreliable.is_busy
            && let Some(id) = self.transmitting
        {
            self.handle_departure(hw, qp, id);
        }
        if WorkQueue(hw, Side::Send).posted() != qp.sq.next
            && (qp.attributes.may_send() || qp.attributes.state == QpState::Error)
        {
            self.take_wqes(hw, qp, hart);
        }
        if qp.attributes.state == QpState::Error {
            self.flush(hw, qp);
        } else {
            self.table.admit(receives(hw, qp));
            while !qp.unreliable.is_busy
                && self.table.has_ready()
                && hart.scheduler.claim_descriptor(hw, qp.attributes.slot)
            {
                self.transmit(hw, qp);
            }
            self.set_timer(hw, hart);
        }
        self.publish(hw, receives(hw, qp).available());
    }

    /// The transmitter has finished with a send.
    #[inline(always)]
    fn handle_departure(&mut self, hw: impl Hardware, qp: &Qp, id: u8) {
        self.transmitting = None;
        if self.is_unreadable {
            self.is_unreadable = false;
            self.apply_rare(hw, qp, id, Event::Fail);
        } else if self.table.departure(id) == Event::Leave {
            self.apply(hw, qp, id, Event::Leave);
        } else {
            self.apply(hw, qp, id, Event::Await);
        }
    }

    #[cold]
    #[inline(never)]
    fn flush(&mut self, hw: impl Hardware, qp: &mut Qp) {
        for id in self.table.ids() {
            self.apply_rare(hw, qp, id, Event::Cancel);
            hw.keep_alive();
        }
        qp.rq.flush(hw, qp.attributes.qpn);
    }

    /// Handles QP1's timer.
    #[cold]
    #[inline(never)]
    pub fn handle_timer(&mut self, hw: impl Hardware, qp: &mut Qp, hart: &mut Resources) {
        // A send that has just left or been cancelled is not due.
        self.advance(hw, qp, hart);
        for &id in &self.table.sweep(Clock(hw).now()) {
            let Some(event) = self.table.due_event(id) else { continue };
            if event == Event::Retry {
                Reports(hw).count(counters::MAD_RETRIES);
            }
            self.apply_rare(hw, qp, id, event);
            // No send expires in the backlog beside a slot that has just come free.
            self.table.admit(receives(hw, qp));
            hw.keep_alive();
        }
        self.alarm = None;
        self.advance(hw, qp, hart);
    }

    /// Most sends are answered long before they are due, so the timer is only ever brought forward.
    #[inline(always)]
    fn set_timer(&mut self, hw: impl Hardware, hart: &mut Resources) {
        if let Some(deadline) = self.table.next_deadline()
            && self.alarm.is_none_or(|alarm| timers::is_before(deadline, alarm))
        {
            self.alarm = Some(deadline);
            hart.alarms.set(hw, Timer::Qp(Qpn::MANAGEMENT.slot()), deadline);
        }
    }

    #[inline(always)]
    fn publish(&self, hw: impl Hardware, available: u32) {
        let reserved = self.table.reserved();
        let free = available.saturating_sub(reserved);
        let words: [u32; 3] =
            zerocopy::transmute!(MadSlots { free, reserved, backlog: self.table.backlog() });
        for (index, word) in words.into_iter().enumerate() {
            hw.shared().status(offset_of!(Status, mad) + 4 * index).set(word);
        }
    }

    /// Moves a send on, and completes it if that ends it. `event` should be a constant.
    #[inline(always)]
    fn apply(&mut self, hw: impl Hardware, qp: &Qp, id: u8, event: Event) {
        if let Some(end) = self.table.apply(id, event, Clock(hw).now()) {
            complete(hw, qp, id, end);
        }
    }

    /// The one copy of [`Self::apply`] that takes any event.
    #[cold]
    #[inline(never)]
    fn apply_rare(&mut self, hw: impl Hardware, qp: &Qp, id: u8, event: Event) {
        self.apply(hw, qp, id, event);
    }

    /// Copies every fetched WQE into the table, which frees its entry of the ring.
    #[inline(always)]
    fn take_wqes(&mut self, hw: impl Hardware, qp: &mut Qp, hart: &mut Resources) {
        loop {
            Lookup(hw).start_send(qp.sq.next, 0);
            match Lookup(hw).result().status() {
                LookupStatus::Absent => break,
                LookupStatus::Unreadable => {
                    qp.fail(hw, hart, Failure(Fault::QueueDmaFault, ErrorTarget::Event));
                    break;
                }
                _ => {}
            }
            if let Err(fault) = self.take_wqe(hw, qp) {
                Reports(hw).count(counters::BAD_WQES);
                qp.fail(hw, hart, Failure(fault, ErrorTarget::Event));
            }
            qp.sq.next = qp.sq.next.wrapping_add(1);
        }
        qp.sq.completed = qp.sq.next;
        WorkQueue(hw, Side::Send).release(qp.sq.next);
    }

    /// An error is one that no CQE can report, since the WQE names no send of its own.
    #[inline(never)]
    fn take_wqe(&mut self, hw: impl Hardware, qp: &Qp) -> Result<(), Fault> {
        let ((opcode, flags, count), detail) = (Lookup(hw).wqe_head(), Lookup(hw).wqe_detail());
        let MadSend { route, reply_id, class, retries, id, .. } = detail;
        let id = u8::try_from(id).map_err(|_| Fault::MalformedWqe);
        let id = match SendOpcode::from_raw(opcode) {
            Some(SendOpcode::SendMad) => id?,
            Some(SendOpcode::CancelMad) => {
                self.apply_rare(hw, qp, id?, Event::Cancel);
                return Ok(());
            }
            _ => return Err(Fault::BadOpcode),
        };
        if self.table.state(id) != State::Idle {
            return Err(Fault::MalformedWqe);
        }
        let buffer = Lookup(hw).wqe_first_sge();
        let is_whole = count == 1 && buffer.length == BYTES && !flags.contains(SendFlags::INLINE);
        let Some(awaits) = Awaits::from_raw(detail.awaits).filter(|_| is_whole) else {
            Reports(hw).count(counters::BAD_WQES);
            complete(hw, qp, id, Err(Fault::MalformedWqe));
            return Ok(());
        };
        let timeout = timers::ticks_from_us(detail.timeout_us);
        let patience = timers::ticks_from_us(detail.patience_us);
        let request =
            Request { route, buffer, reply_id, awaits, class, retries, timeout, patience };
        self.table.post(id, request, Clock(hw).now());
        Ok(())
    }

    /// Hands the first ready send to the transmitter, which must have room, or fails it.
    #[inline(never)]
    fn transmit(&mut self, hw: impl Hardware, qp: &mut Qp) {
        let Some((id, request)) = self.table.next_ready() else { return };
        Lookup(hw).start_range(&request.buffer, 0, Rights::HELD);
        if let Err(fault) = keys::require::<true>(hw, qp.attributes.owner()) {
            return self.refuse_buffer(hw, qp, id, fault);
        }
        let (route, qpn, qkey) = (&request.route, Qpn::MANAGEMENT, mad::QKEY);
        let envelope = Envelope { route, qpn, qkey, immediate: None, is_solicited: false };
        qp.unreliable.transmit(hw, qpn, &mut qp.sq, &envelope);
        self.transmitting = Some(id);
        self.apply(hw, qp, id, Event::Transmit);
    }

    /// Ends a ready send whose buffer has a bad key.
    #[cold]
    #[inline(never)]
    fn refuse_buffer(&mut self, hw: impl Hardware, qp: &Qp, id: u8, fault: Fault) {
        self.table.apply(id, Event::Fail, Clock(hw).now());
        complete(hw, qp, id, Err(fault));
        // Its slot is free for the backlog.
        Events(hw).resume(qp.attributes.slot);
    }

    /// Handles the current packet, for QP1 in a state to receive.
    #[inline(never)]
    pub fn handle_packet(&mut self, hw: impl Hardware, qp: &mut Qp, hart: &mut Resources) {
        let result = self.deliver_or_discard(hw, qp, hart);
        qp.check(hw, hart, result);
        if !Events(hw).has_frame() {
            self.allowance.renew();
        }
    }

    #[inline(always)]
    fn deliver_or_discard(
        &mut self,
        hw: impl Hardware,
        qp: &mut Qp,
        hart: &mut Resources,
    ) -> Result<(), Failure> {
        let (packet, now) = (Packet(hw), Clock(hw).now());
        let Some(arrival) = Arrival::admit(hw, &qp.attributes) else { return Ok(()) };
        if arrival.bytes != BYTES || arrival.has_immediate || !matching::is_well_formed(packet) {
            packet.discard(counters::MAD_MALFORMED);
            return Ok(());
        }
        let is_free = self.table.has_free_slot(receives(hw, qp));
        let why = match matching::find(packet, &self.table) {
            Match::Reply(id) => {
                // The receive's CQE precedes that of the send that it answers.
                let index = qp.rq.next;
                arrival.deliver(hw, &mut qp.rq, Some(id))?;
                if let Some(end) = self.table.answer(id, index, now) {
                    complete(hw, qp, id, end);
                }
                // Its slot is not free for another until the host posts it again, which notifies.
                self.publish(hw, receives(hw, qp).available());
                return Ok(());
            }
            Match::Unsolicited | Match::Unawaited
                if is_free && self.allowance.permits(self.table.slots(), now) =>
            {
                arrival.deliver(hw, &mut qp.rq, None)?;
                self.allowance.spend(now);
                self.publish(hw, receives(hw, qp).available());
                return Ok(());
            }
            Match::Delay(id, code) => {
                packet.finish();
                self.table.extend(id, timers::ticks_from_code(code), now);
                self.set_timer(hw, hart);
                return Ok(());
            }
            Match::Unsolicited if is_free => counters::MAD_OVERLOAD,
            Match::Unsolicited => counters::MAD_NO_SLOT,
            Match::Unawaited => counters::MAD_REPLY_NO_SLOT,
            Match::Unmatched => counters::MAD_UNMATCHED,
        };
        packet.discard(why);
        Ok(())
    }
}

fn receives(hw: impl Hardware, qp: &Qp) -> Receives {
    Receives { posted: WorkQueue(hw, Side::Receive).posted(), consumed: qp.rq.next }
}

/// Writes the CQE of a send.
#[inline(always)]
fn complete(hw: impl Hardware, qp: &Qp, id: u8, end: End) {
    match end {
        Ok(()) => {
            let outcome = Outcome::success(WcOpcode::Send, WcFlags::NONE);
            cq::complete(hw, Side::Send, id.into(), BYTES, outcome);
        }
        Err(fault) => complete_in_error(hw, qp, id, fault),
    }
}

#[cold]
#[inline(never)]
fn complete_in_error(hw: impl Hardware, qp: &Qp, id: u8, mut fault: Fault) {
    match fault {
        Fault::MadTimeout => Reports(hw).count(counters::MAD_TIMEOUTS),
        Fault::MadBacklogTimeout => Reports(hw).count(counters::MAD_BACKLOG_TIMEOUTS),
        Fault::Cancelled if qp.attributes.state == QpState::Error => fault = Fault::Flushed,
        _ => {}
    }
    cq::complete(hw, Side::Send, id.into(), 0, Outcome::failure(WcOpcode::Send, fault));
}
