//! Serves READs and atomics, and their duplicates, from the responder resources.
//!
//! A READ's rkey is checked when its request comes, and again for each burst of its response, since it
//! may be withdrawn meanwhile.

use core::ops::Range;

use ferronic_bindings::card::map::MAX_BURST_BYTES;
use ferronic_bindings::card::words::Rights;
use ferronic_bindings::host::command::Access;
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::{MAX_MESSAGE, MAX_READS};
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::{Opcode, Syndrome};

use super::state::{Resource, Responder, Response};
use crate::hal::{Hardware, Lookup, Order, Packet, Transmitter};
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::keys;
use crate::queues::stream::{Stream, Tag};
use crate::queues::timers::is_before;

/// The transmitter reads the memory long after its lookup.
pub(super) const PEER_READ: Rights = Rights(Rights::REMOTE_READ.0 | Rights::HELD.0);
/// Descriptors of responses that one QP may have queued. This bounds how long a barrier waits for it.
const MOST_QUEUED: u8 = NEARLY_FULL + 4;
const MOST_QUEUED_IF_SLOW: u8 = 2;
/// From this many on, each asks to hear of its retirement, so that a full stream is filled again. READs of
/// one descriptor each never get that far, and so cost no further event.
const NEARLY_FULL: u8 = MAX_READS as u8;
/// Packets in one descriptor of a response, at most. They fit one at the largest MTU.
const BURST_PACKETS: u32 = MAX_BURST_BYTES / 4096;
const READ_RESPONSE: Order = Order::response(Opcode::ReadResponseOnly);

impl<H: Hardware> Responder<'_, H> {
    /// Accepts the current READ request, whose lookup has been started. Returns whether its whole
    /// response has been queued too, as it can be if no other is pending.
    #[inline(always)]
    pub(super) fn accept_read<const GENERAL: bool>(&mut self) -> Result<bool, Fault> {
        let (hw, packet) = (self.hw, Packet(self.hw));
        let memory = packet.remote_memory(packet.reth_length());
        keys::require::<GENERAL>(hw, self.qp.owner())?;
        let resource =
            self.accept(memory, Lookup(hw).end_psn(self.state.expected_psn), Response::Read);
        let (state, number) = (&*self.state, self.state.accepted.wrapping_sub(1));
        if state.pending.start == state.pending.end
            && state.answered == number
            && memory.length <= self.qp.bytes(BURST_PACKETS)
            && let Some(notify) = self.claim_descriptor::<false>()
        {
            Transmitter(hw).stage_psn(resource.first_psn);
            Transmitter(hw).stage_aeth(Syndrome::ACK, resource.msn.get());
            self.queue_descriptor(resource.end_psn.previous(), READ_RESPONSE.notify(notify));
            let state = &mut *self.state;
            (state.answered, state.pending) = (state.accepted, state.accepted..state.accepted);
            return Ok(true);
        }
        self.add_to_pending();
        Ok(false)
    }

    /// Finishes the current packet, and gives it a resource.
    #[inline(always)]
    pub(super) fn accept(&mut self, memory: Sge, end_psn: Psn, response: Response) -> Resource {
        Packet(self.hw).finish();
        let state = &mut *self.state;
        let (number, first_psn, msn) = (state.accepted, state.expected_psn, state.msn.next());
        let resource = Resource { memory, first_psn, end_psn, msn, response, is_wanted: false };
        *state.resource(number) = resource;
        (state.expected_psn, state.msn, state.accepted) = (end_psn, msn, number.wrapping_add(1));
        state.is_answering = true;
        resource
    }

    /// Makes the response of the newest resource pending.
    #[inline(always)]
    pub(super) fn add_to_pending(&mut self) {
        let state = &mut *self.state;
        state.resource(state.accepted.wrapping_sub(1)).is_wanted = true;
        // It may have taken the place of one that a duplicate had asked for.
        let has_replaced = state.accepted.wrapping_sub(state.pending.start) > MAX_READS;
        if state.pending.start == state.pending.end || has_replaced {
            (state.pending.start, state.served) = (state.answered, 0);
        }
        state.pending.end = state.accepted;
    }

    /// Makes the response to the current duplicate pending again, if it is remembered.
    /// Unlike Soft-RoCE's, a READ may name other memory this time, and its key is checked as a new one's.
    #[inline(always)]
    pub(super) fn repeat_response(&mut self, response: Response) {
        let (packet, state, is_read) =
            (Packet(self.hw), &mut *self.state, response == Response::Read);
        let (psn, memory) = (packet.psn(), packet.remote_memory(packet.reth_length()));
        // It may name any memory, so it needs the right that a new READ does.
        if is_read && (memory.length > MAX_MESSAGE || !self.qp.access.contains(Access::REMOTE_READ))
        {
            return;
        }
        let packets = if is_read { self.qp.packets(memory.length) } else { 1 };
        let Some(number) = state.find_resource(psn, packets, response) else { return };
        let resource = state.resource(number);
        let resumes = psn != resource.first_psn;
        if is_read {
            (resource.memory, resource.first_psn) = (memory, psn);
        }
        resource.is_wanted = true;

        let (after, Range { start: first, end }) = (number.wrapping_add(1), state.pending.clone());
        if is_before(number, first) || number == first && state.served != 0 {
            // A peer that has gone back drops what is on its way. But a request that is the same as before
            // may only have been repeated by the network, and then the peer still awaits all of that.
            if resumes {
                state.stream.abort(self.hw);
            }
            let keeps_rest = !resumes && first != end;
            (state.pending, state.served) = (number..if keeps_rest { end } else { after }, 0);
        } else if first == end {
            state.pending = number..after;
        } else if !is_before(number, end) {
            state.pending.end = after;
        }
        state.is_answering = true;
    }

    /// Whether a response may be queued, and if so whether its retirement must notify. If not, the general
    /// copy has the QP looked at again when one may.
    #[inline(always)]
    pub(super) fn claim_descriptor<const GENERAL: bool>(&mut self) -> Option<bool> {
        let retired = Stream::<true>::retired(self.hw);
        let queued = self.state.stream.last.serial().wrapping_sub(retired.serial());
        let (scheduler, slot) = (&mut self.hart.scheduler, self.qp.slot);
        if self.state.is_slow && queued >= MOST_QUEUED_IF_SLOW {
            if GENERAL {
                self.state.stream.mark(self.hw, scheduler, slot);
            }
            return None;
        }
        let has_room = queued < MOST_QUEUED
            && match GENERAL {
                true => scheduler.claim_descriptor(self.hw, slot),
                false => scheduler.has_descriptor(self.hw, slot),
            };
        has_room.then_some(queued >= NEARLY_FULL)
    }

    #[inline(always)]
    pub(super) fn queue_descriptor(&mut self, last_psn: Psn, order: Order) {
        let stream = &mut self.state.stream;
        stream.last = Tag::new(last_psn, stream.last.serial().wrapping_add(1));
        Transmitter(self.hw).queue(stream.last.0, order);
    }

    /// Queues as much of the pending responses as the transmitter takes, and returns whether that was all.
    pub(super) fn queue_responses(&mut self) -> bool {
        let (hw, transmitter) = (self.hw, Transmitter(self.hw));
        while self.state.pending.start != self.state.pending.end {
            let (number, served) = (self.state.pending.start, self.state.served);
            let resource = *self.state.resource(number);
            if !resource.is_wanted {
                self.state.pending.start = number.wrapping_add(1);
                continue;
            } else if resource.response != Response::Atomic {
                Lookup(hw).start_range(&resource.memory, served, PEER_READ);
            }
            let Some(notify) = self.claim_descriptor::<true>() else { return false };
            let psn = resource.first_psn.plus(served >> self.qp.mtu_log);
            transmitter.stage_psn(psn);
            transmitter.stage_aeth(Syndrome::ACK, resource.msn.get());
            let mut order = READ_RESPONSE;
            let mut is_finished = true;
            if resource.response == Response::Atomic {
                transmitter.stage_original_value(resource.memory.address);
                order = Order::response(Opcode::AtomicAcknowledge);
            } else if let Err(fault) = keys::require::<true>(hw, self.qp.owner()) {
                self.refuse_response(psn, fault);
                return true;
            } else if resource.memory.length - served > self.qp.bytes(BURST_PACKETS) {
                (order, is_finished) = (order.first_packets(BURST_PACKETS), false);
            }
            self.queue_descriptor(resource.end_psn.previous(), order.notify(notify));

            let state = &mut *self.state;
            if is_finished {
                state.resource(number).is_wanted = false;
                (state.pending.start, state.served) = (number.wrapping_add(1), 0);
                if is_before(state.answered, state.pending.start) {
                    state.answered = state.pending.start;
                }
            } else {
                state.served += self.qp.bytes(BURST_PACKETS);
            }
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn refuse_response(&mut self, psn: Psn, fault: Fault) {
        self.state.forget_pending();
        self.refuse(psn, Failure(fault, ErrorTarget::Event));
    }

    /// The payload of a READ's response could not be read. The peer may have any packet before the bad
    /// one, but is sure to await the last, so the NAK names that.
    #[cold]
    pub fn handle_unreadable(&mut self) {
        self.state.stream.abort(self.hw);
        let psn = Stream::<true>::unreadable(self.hw).psn();
        self.refuse_response(psn, Fault::DmaReadFault);
    }
}
