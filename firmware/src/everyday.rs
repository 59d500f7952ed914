//! The everyday events of a connected QP.
//!
//! This is compiled into the main loop. It calls the short ways of the requester and the responder,
//! and leaves what they decline to the general ones.

use core::hint::cold_path;

use ferronic_bindings::card::words::{Counts, Event, Signal, SignalFlags};
use ferronic_bindings::wire::roce::Opcode;

use crate::dispatch::RESPONSES;
use crate::hardware::Hardware;
use crate::hart::Hart;
use crate::qp::{Qp, Writers};

const RECEIVES: SignalFlags = SignalFlags(SignalFlags::RECEIVE.0 | SignalFlags::RECEIVE_FETCHED.0);
const SENDS: SignalFlags = SignalFlags(SignalFlags::SEND.0 | SignalFlags::SEND_FETCHED.0);
const EVERYDAY: SignalFlags = SignalFlags(SENDS.0 | RECEIVES.0 | SignalFlags::COUNTED.0);

/// What is left to do about an event.
pub enum Outcome {
    Done,
    /// Packets have been acknowledged, and so the QP's share of the window shrinks too.
    Progress,
    /// The requester may have work, and so may other QPs that wait for the hart's runs or window.
    Requests,
    /// This packed [`Signal`] has been taken, and not handled.
    OtherSignal(u32),
    /// Nothing has been done.
    Other,
}

/// Leaves a short way, with `?`, unless the condition holds.
#[inline(always)]
pub fn require(condition: bool) -> Option<()> {
    if !condition {
        cold_path();
    }
    condition.then_some(())
}

impl<H: Hardware> Hart<H> {
    #[inline(always)]
    pub fn take_everyday(&mut self, qp: &mut Qp, event: u32) -> Outcome {
        let is = |opcode: Opcode| event == opcode as u32;
        let or_other = |taken: Option<()>, then| taken.map_or(Outcome::Other, |()| then);
        // These tests become one jump table.
        match event {
            _ if is(Opcode::WriteOnly) => self.take_write_only(qp),
            _ if is(Opcode::WriteFirst) => self.take_write_first(qp),
            _ if is(Opcode::WriteMiddle) => self.take_write_middle(qp),
            _ if is(Opcode::WriteLast) => self.take_write_last(qp),
            _ if is(Opcode::SendFirst) => self.take_send_first(qp),
            _ if is(Opcode::SendMiddle) => self.take_send_middle(qp),
            _ if is(Opcode::SendLast) => self.take_send_last(qp),
            _ if is(Opcode::Acknowledge) => return or_other(self.take_ack(qp), Outcome::Progress),
            _ if is(Opcode::ReadResponseFirst) => {
                return or_other(self.take_read_first(qp), Outcome::Done);
            }
            _ if is(Opcode::ReadResponseLast) => {
                return or_other(self.take_read_last(qp), Outcome::Done);
            }
            _ if event == Event::Signal as u32 => return self.signal(qp),
            _ if event == Event::Push as u32 => _ = self.take_push(qp),
            _ if event >= Event::OtherFrame as u32 || RESPONSES.contains(&event) => {
                return Outcome::Other;
            }
            _ => self.take_any_request(qp, event),
        }
        Outcome::Done
    }

    #[inline(always)]
    pub fn require_peer(&self, qp: &Qp) -> Option<()> {
        let (qpn, ip) = (qp.gate as u32, qp.peer.ip);
        let from = (self.hw.read(|r| &r.frame_qpn), self.hw.read(|r| &r.frame_source));
        require(from == (qpn, ip))
    }

    /// Takes a signal. It may be what a stalled frame waits for.
    #[inline(always)]
    pub fn next_signal(&self) -> u32 {
        let signal = self.hw.read(|r| &r.signal);
        self.heed_everything();
        signal
    }

    #[inline(always)]
    fn signal(&mut self, qp: &mut Qp) -> Outcome {
        let (hw, signal) = (self.hw, self.next_signal());
        let (flags, counts) = (SignalFlags(Signal::unpack(signal).flags), hw.read(|r| &r.counts));
        if !EVERYDAY.contains(flags) {
            cold_path();
            return Outcome::OtherSignal(signal);
        }
        let mut requests = false;
        let Counts { requests: retired, responses, fences } = Counts::unpack(counts);
        if retired != 0 {
            requests = self.requests_retired(qp, retired) | !self.runs.refund(retired);
        }
        if counts != retired {
            if responses != 0 {
                requests |= !self.runs.refund(responses);
                qp.responder.flow.retire(responses);
            }
            let fenced = if fences != 0 { qp.fencing } else { Writers::NONE };
            if fenced != Writers::NONE && qp.is_landing(Writers::REQUESTER) {
                requests = true;
                self.release_share(qp);
            }
            if fenced != Writers::RESPONDER || self.acknowledge_fenced(qp).is_none() {
                if fences != 0 {
                    qp.fence_passed();
                }
                if qp.responder.has_debts() {
                    self.respond(qp);
                }
            }
        }
        if flags.intersects(RECEIVES) {
            if flags.contains(SignalFlags::RECEIVE_FETCHED) {
                qp.receives_fetched(hw, SignalFlags::NONE);
            }
            if flags.contains(SignalFlags::RECEIVE) {
                self.receives_announced(qp);
            }
            self.prefetch_receives(qp);
        }
        if flags.intersects(SENDS) {
            if flags.contains(SignalFlags::SEND_FETCHED) {
                qp.sends_fetched(hw, SignalFlags::NONE);
            }
            if flags.contains(SignalFlags::SEND) {
                self.sends_announced(qp);
            }
            return Outcome::Requests;
        }
        if requests { Outcome::Requests } else { Outcome::Done }
    }

    #[inline(always)]
    pub fn sends_announced(&mut self, qp: &mut Qp) {
        let posted = self.hw.shared().send_doorbells.at(qp.slot).get();
        if !qp.sends.announce(posted, qp.requester.completed) {
            self.bad_doorbell(qp);
        }
    }
}
