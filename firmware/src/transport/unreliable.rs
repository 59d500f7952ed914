//! The sending side of the QPs that get no ACK: UC, UD, QP1 and the Ethernet QP. A send completes once it has left.
//!
//! A QP has one descriptor in the transmitter at a time. The messages behind one that cannot be read must not leave,
//! and none can be taken back.

use ferronic_bindings::card::map::MAX_BURST_BYTES;
use ferronic_bindings::card::words::{FrameKind, LookupStatus};
use ferronic_bindings::host::command::{QpState, Route, Transport};
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_MESSAGE;
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::host::work::{Datagram, SendFlags, SendOpcode};
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::ethernet;
use ferronic_bindings::wire::roce::Opcode;

use super::attributes::Attributes;
use crate::counters;
use crate::hal::{
    CurrentQp, Events, Hardware, Lookup, Order, Reports, Side, Transmitter, WorkQueue,
};
use crate::queues::Resources;
use crate::queues::barrier::Barrier;
use crate::queues::cq::{self, Outcome};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::local::LocalWork;
use crate::queues::scheduler::Scheduler;
use crate::queues::send::SendQueue;
use crate::queues::stream::Tag;

/// A Q_Key with this bit stands for the sending QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// Where a datagram goes, and what its headers say.
pub struct Envelope<'a> {
    pub route: &'a Route,
    pub qpn: Qpn,
    pub qkey: u32,
    pub immediate: Option<u32>,
    pub is_solicited: bool,
}

/// What the CQE of a send that succeeds will say.
#[derive(Clone, Copy)]
struct Completion {
    opcode: WcOpcode,
    length: u32,
}

#[derive(Default)]
pub struct Sender {
    psn: Psn,
    /// The transmitter has a descriptor, or the notification of its fate has yet to come.
    pub is_busy: bool,
    /// The host waits to hear that the last message has completed.
    pub is_draining: bool,
    /// Bytes of WQE `next` that have been sent. Only UC has messages of several descriptors.
    offset: u32,
    /// Of the WQE before `next`, if it is signalled and has not completed yet.
    completion: Option<Completion>,
    /// What that WQE waits for, if it has withdrawn a key.
    barrier: Option<Barrier>,
}

impl Sender {
    pub fn start(&mut self, first_psn: Psn) {
        self.psn = first_psn;
    }

    /// Notes that the send queue has flushed the WQE that was under way.
    pub fn forget_send(&mut self) {
        (self.offset, self.completion, self.barrier) = (0, None, None);
    }

    /// Whether a descriptor may be queued now. If not, the QP is looked at again when one may.
    pub fn is_ready(&self, hw: impl Hardware, scheduler: &mut Scheduler, slot: u32) -> bool {
        !self.is_busy && scheduler.claim_descriptor(hw, slot)
    }

    /// Handles a notification that a descriptor has retired. It comes no sooner than that of a fault.
    pub fn handle_retirement(&mut self, hw: impl Hardware, sq: &SendQueue) {
        self.is_busy &= !sq.stream.is_idle(hw);
    }

    /// Sends the payload of the last lookup as a datagram.
    #[inline(always)]
    pub fn transmit(&mut self, hw: impl Hardware, qpn: Qpn, sq: &mut SendQueue, to: &Envelope) {
        CurrentQp(hw).set_destination(to.route, to.qpn);
        Transmitter(hw).stage_psn(self.psn);
        Transmitter(hw).stage_deth(to.qkey, qpn, to.immediate.unwrap_or(0));
        let opcode = to.immediate.map_or(Opcode::UdSendOnly, |_| Opcode::UdSendOnlyImmediate);
        self.queue(hw, sq, Order::request(opcode).solicited(to.is_solicited), 1);
    }

    #[inline(always)]
    fn queue(&mut self, hw: impl Hardware, sq: &mut SendQueue, order: Order, packets: u32) {
        sq.stream.last = Tag::new(self.psn, sq.stream.last.serial().wrapping_add(1));
        Transmitter(hw).queue(sq.stream.last.0, order.notify(true));
        (self.psn, self.is_busy) = (self.psn.plus(packets), true);
    }

    /// Does all that the send queue of any such QP but QP1 can do now. The QP must be in a state to send.
    pub fn advance(
        &mut self,
        hw: impl Hardware,
        qp: &Attributes,
        sq: &mut SendQueue,
        hart: &mut Resources,
    ) -> Result<(), Failure> {
        if self.is_busy
            || self.barrier.is_some_and(|barrier| !hart.barriers.wait(hw, barrier, qp.slot))
        {
            return Ok(());
        }
        if let Some(Completion { opcode, length }) = self.completion.take() {
            cq::complete(
                hw,
                Side::Send,
                sq.completed,
                length,
                Outcome::success(opcode, WcFlags::NONE),
            );
        }
        (sq.completed, self.barrier) = (sq.next, None);
        let is_in_message = self.offset != 0;
        if !is_in_message && core::mem::take(&mut self.is_draining) {
            Reports(hw).event(EventKind::SendDrained, qp.qpn.get(), None);
        }
        Lookup(hw).start_send(sq.next, self.offset);
        if qp.state != QpState::ReadyToSend && !is_in_message
            || Lookup(hw).result().is(LookupStatus::Absent)
            || !self.is_ready(hw, &mut hart.scheduler, qp.slot)
        {
            return Ok(());
        }
        self.send_wqe(hw, qp, sq).map_err(|fault| {
            if matches!(fault, Fault::BadOpcode | Fault::MalformedWqe | Fault::MessageTooLong) {
                Reports(hw).count(counters::BAD_WQES);
            }
            Failure(fault, ErrorTarget::send(sq.next))
        })
    }

    fn send_wqe(
        &mut self,
        hw: impl Hardware,
        qp: &Attributes,
        sq: &mut SendQueue,
    ) -> Result<(), Fault> {
        if Lookup(hw).result().is(LookupStatus::Unreadable) {
            return Err(Fault::QueueDmaFault);
        }
        let (opcode, flags, _) = Lookup(hw).wqe_head();
        let opcode = SendOpcode::from_raw(opcode).ok_or(Fault::BadOpcode)?;
        let completion = match qp.transport {
            Transport::Uc => self.send_message(hw, qp, sq, opcode)?,
            _ => self.send_datagram(hw, qp, sq, opcode, flags)?,
        };
        if self.offset == 0 {
            self.completion = flags.contains(SendFlags::SIGNALED).then_some(completion);
            sq.next = sq.next.wrapping_add(1);
            WorkQueue(hw, Side::Send).release(sq.next);
        }
        Ok(())
    }

    /// Sends a UD QP's datagram, or the Ethernet QP's frame.
    fn send_datagram(
        &mut self,
        hw: impl Hardware,
        qp: &Attributes,
        sq: &mut SendQueue,
        opcode: SendOpcode,
        flags: SendFlags,
    ) -> Result<Completion, Fault> {
        let (lookup, is_frame) = (Lookup(hw), qp.transport == Transport::Ethernet);
        let immediate = match opcode {
            SendOpcode::Send => None,
            SendOpcode::SendImmediate if !is_frame => Some(lookup.wqe_immediate()),
            _ => return Err(Fault::BadOpcode),
        };
        if !lookup.result().is_plain() || lookup.length() > qp.mtu {
            sq.resolve(hw, qp.pd, qp.mtu)?;
        }
        let length = lookup.length();
        if !is_frame {
            let Datagram { route, qpn, qkey } = lookup.wqe_detail();
            let qkey = if qkey & OWN_QKEY != 0 { qp.qkey } else { qkey };
            let is_solicited = flags.contains(SendFlags::SOLICITED);
            let envelope = Envelope { route: &route, qpn, qkey, immediate, is_solicited };
            self.transmit(hw, qp.qpn, sq, &envelope);
        } else if length >= size_of::<ethernet::Header>() as u32 {
            self.queue(hw, sq, Order::control(FrameKind::Ethernet), 1);
        } else {
            return Err(Fault::MalformedWqe);
        }
        Ok(Completion { opcode: WcOpcode::Send, length })
    }

    /// Sends the next burst of a UC QP's message (`next_opcode_uc`), or performs its local work.
    fn send_message(
        &mut self,
        hw: impl Hardware,
        qp: &Attributes,
        sq: &mut SendQueue,
        opcode: SendOpcode,
    ) -> Result<Completion, Fault> {
        let lookup = Lookup(hw);
        let opcode = match opcode {
            SendOpcode::Send | SendOpcode::SendImmediate => WcOpcode::Send,
            SendOpcode::Write | SendOpcode::WriteImmediate => WcOpcode::Write,
            other => {
                let work =
                    LocalWork::of(other).filter(|_| self.offset == 0).ok_or(Fault::BadOpcode)?;
                self.barrier = work.perform(hw, qp.owner())?;
                Events(hw).resume(qp.slot);
                return Ok(Completion { opcode: work.completes_as(), length: 0 });
            }
        };
        if !lookup.result().is_plain() {
            sq.resolve(hw, qp.pd, MAX_MESSAGE)?;
        }
        let (sent, rest) = (core::mem::take(&mut self.offset), lookup.length());
        let (packets, mut order) = (qp.packets(rest.min(MAX_BURST_BYTES)), Order::WQE);
        if rest > MAX_BURST_BYTES {
            (order, self.offset) = (order.first_packets(packets), sent + MAX_BURST_BYTES);
        }
        Transmitter(hw).stage_psn(self.psn);
        self.queue(hw, sq, order, packets);
        Ok(Completion { opcode, length: sent + rest })
    }
}
