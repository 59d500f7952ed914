//! A queue pair: its context, its states, its fences and its failure.

use ferronic_bindings::card::words::{Fence, FetchFor, SignalFlags};
use ferronic_bindings::host::command::{Access, CreateQp, QpState, Route, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::host::work::{ReceiveWqe, SendWqe};
use ferronic_bindings::ids::{Psn, Qpn};
use zerocopy::{FromZeros, IntoBytes};

use crate::fault;
use crate::hardware::{Datapath, Hardware, Note};
use crate::hart::Hart;
use crate::keys::Domain;
use crate::qp_ram::Lines;
use crate::requester::Requester;
use crate::responder::Responder;
use crate::ring::{Refill, Ring};

/// Send WQEs on the card. One that has been sent leaves, unless it awaits data.
const SEND_CACHE: usize = 8;
const RECEIVE_CACHE: usize = 4;

pub const CLOSED: i32 = -1;

/// CQEs that one QP flushes before others get a turn.
pub const FLUSH_BATCH: usize = 16;

pub struct Qp {
    pub send_cache: Lines<[SendWqe; SEND_CACHE]>,
    pub receive_cache: Lines<[ReceiveWqe; RECEIVE_CACHE]>,
    pub sends: Ring<SEND_CACHE>,
    pub receives: Ring<RECEIVE_CACHE>,
    pub requester: Requester,
    pub responder: Responder,
    pub qpn: Qpn,
    pub slot: u32,
    pub domain: Domain,
    pub peer: Route,
    pub peer_qpn: Qpn,
    pub qkey: u32,
    /// By [`Queue`](crate::cq::Queue).
    pub cqs: [u16; 2],
    pub access: Access,
    pub transport: Transport,
    pub state: QpState,
    /// Its QPN while it is an RC QP that is ready to send, which is all that the fast paths ask.
    /// Otherwise [`CLOSED`].
    pub gate: i32,
    pub mtu_log: u8,
    /// What stopped it.
    pub fault: Option<Fault>,
    /// Who has written to host memory since the last fence began.
    pub unfenced: Writers,
    /// Who waits for the fence that is under way.
    pub fencing: Writers,
    /// It waits for its turn at the hart's runs.
    pub in_line: bool,
    /// Which flow had the last turn.
    pub responses_had_turn: bool,
    /// For each queue: a CQE did not fit its CQ.
    pub lost_completion: [bool; 2],
    /// The first packet has been seen.
    pub established: bool,
}

/// The parts of a QP that write to host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writers(u8);

impl Writers {
    pub const NONE: Self = Self(0);
    pub const REQUESTER: Self = Self(1);
    pub const RESPONDER: Self = Self(2);
    /// A command that waits for the QP's last CQE.
    pub const TEARDOWN: Self = Self(4);

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    #[inline(always)]
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// What reports a fault to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The send WQE with this index.
    Send(u32),
    /// The oldest receive that has not taken a whole message.
    Receive,
    /// An asynchronous event.
    Event,
}

impl Qp {
    #[inline(always)]
    pub fn new(hw: impl Hardware, arguments: &CreateQp, transport: Transport) -> Self {
        let slot = arguments.qpn.slot();
        Self {
            send_cache: Lines::new(),
            receive_cache: Lines::new(),
            sends: Ring::new(arguments.send_iova, arguments.send_log, hw.first_index()),
            receives: Ring::new(arguments.receive_iova, arguments.receive_log, hw.first_index()),
            requester: Requester::new(hw, slot),
            responder: Responder::new(hw, slot),
            qpn: arguments.qpn,
            slot,
            domain: Domain::new(arguments.pd),
            peer: Route::new_zeroed(),
            peer_qpn: Qpn::new(0),
            qkey: 0,
            cqs: [arguments.send_cq, arguments.receive_cq],
            access: Access::NONE,
            transport,
            state: QpState::Reset,
            gate: CLOSED,
            mtu_log: 12,
            fault: None,
            unfenced: Writers::NONE,
            fencing: Writers::NONE,
            in_line: false,
            responses_had_turn: false,
            lost_completion: [false; 2],
            established: false,
        }
    }

    /// The arguments that would make it again.
    pub fn arguments(&self) -> CreateQp {
        CreateQp {
            qpn: self.qpn,
            transport: self.transport as u8,
            send_log: self.sends.entries_log(),
            receive_log: self.receives.entries_log(),
            reserved: 0,
            send_iova: self.sends.iova(),
            receive_iova: self.receives.iova(),
            pd: self.domain.pd(),
            send_cq: self.cqs[0],
            receive_cq: self.cqs[1],
        }
    }

    pub fn set_state(&mut self, state: QpState) {
        self.state = state;
        let connected = self.transport == Transport::Rc && state == QpState::ReadyToSend;
        self.gate = if connected { self.qpn.get() as i32 } else { CLOSED };
    }

    #[inline(always)]
    pub fn is_connected(&self) -> bool {
        self.gate >= 0
    }

    #[inline(always)]
    pub fn mtu(&self) -> u32 {
        1 << self.mtu_log
    }

    #[inline(always)]
    pub fn may_send(&self) -> bool {
        matches!(self.state, QpState::ReadyToSend | QpState::SendDrained)
    }

    #[inline(always)]
    pub fn may_receive(&self) -> bool {
        !matches!(self.state, QpState::Reset | QpState::Init | QpState::Error)
    }

    /// A send WQE, which the ring must hold.
    #[inline(always)]
    pub fn send_wqe(&self, index: u32) -> &SendWqe {
        &self.send_cache.0[index as usize % SEND_CACHE]
    }

    /// A receive WQE, which the ring must hold.
    #[inline(always)]
    pub fn receive_wqe(&self, index: u32) -> &ReceiveWqe {
        &self.receive_cache.0[index as usize % RECEIVE_CACHE]
    }

    /// Fetches send WQEs from the next on. Those from `keep` on stay cached.
    #[inline(always)]
    pub fn fetch_sends(&mut self, hw: impl Hardware, keep: u32, refill: Refill) {
        let (cache, next) = (&mut self.send_cache.0, self.requester.next);
        self.sends.refill(hw, cache, (self.slot, FetchFor::Send), (next, keep), refill);
    }

    #[inline(always)]
    pub fn fetch_receives(&mut self, hw: impl Hardware) {
        let (cache, next) = (&mut self.receive_cache.0, self.responder.consumed);
        self.receives.refill(hw, cache, (self.slot, FetchFor::Receive), (next, next), Refill::Half);
    }

    #[inline(always)]
    pub fn sends_fetched(&mut self, hw: impl Hardware, flags: SignalFlags) {
        hw.fetched(self.send_cache.0.as_mut_bytes());
        self.sends.fetched(flags.contains(SignalFlags::SEND_FETCH_FAULT));
    }

    #[inline(always)]
    pub fn receives_fetched(&mut self, hw: impl Hardware, flags: SignalFlags) {
        hw.fetched(self.receive_cache.0.as_mut_bytes());
        self.receives.fetched(flags.contains(SignalFlags::RECEIVE_FETCH_FAULT));
    }

    /// Stages the peer's address.
    #[inline(always)]
    pub fn stage_route(&self, hw: impl Hardware) {
        let qpn = self.peer_qpn;
        hw.stage_route(&self.peer);
        hw.write(|r| &r.qpn, zerocopy::transmute!(qpn));
    }

    /// The same, and the first PSN of a run.
    #[inline(always)]
    pub fn stage_peer(&self, hw: impl Hardware, psn: Psn) {
        self.stage_route(hw);
        hw.write(|r| &r.psn, psn.get());
    }

    /// Starts a fence for every unfenced write, unless one is under way. Whoever still needs one
    /// asks again when that has passed, so a busy QP shares each fence among many messages.
    #[inline(always)]
    pub fn start_fence(&mut self, hw: impl Hardware) {
        if self.fencing == Writers::NONE && self.unfenced != Writers::NONE {
            hw.write(|r| &r.fence, Fence { number: self.slot, polled: 0 }.pack());
            self.fencing = core::mem::replace(&mut self.unfenced, Writers::NONE);
            if self.fencing.has(Writers::RESPONDER) {
                self.responder.fence_started();
            }
            if self.fencing.has(Writers::REQUESTER) {
                self.requester.fence_started();
            }
        }
    }

    #[inline(always)]
    pub fn fence_passed(&mut self) {
        let writers = core::mem::replace(&mut self.fencing, Writers::NONE);
        if writers.has(Writers::RESPONDER) {
            self.responder.fence_passed();
        }
        if writers.has(Writers::REQUESTER) {
            self.requester.fence_passed();
        }
    }

    /// Whether a writer's bytes may not have reached host memory yet.
    #[inline(always)]
    pub fn is_landing(&self, writer: Writers) -> bool {
        Writers(self.unfenced.0 | self.fencing.0).has(writer)
    }

    /// Whether the hardware has nothing of this QP's in hand.
    pub fn is_quiet(&self) -> bool {
        self.requester.flow.is_idle()
            && self.responder.flow.is_idle()
            && !self.sends.is_fetching()
            && !self.receives.is_fetching()
            && (self.unfenced, self.fencing) == (Writers::NONE, Writers::NONE)
    }
}

/// Whether the host may move a QP between these states.
pub fn is_legal(from: QpState, to: QpState) -> bool {
    use QpState::*;
    match to {
        Reset => true,
        Init => matches!(from, Reset | Init),
        ReadyToReceive => from == Init,
        ReadyToSend => matches!(from, ReadyToReceive | ReadyToSend | SendDrained | SendError),
        SendDrained => matches!(from, ReadyToSend | SendDrained),
        SendError => false,
        Error => from != Reset,
    }
}

impl<H: Hardware> Hart<H> {
    /// Stops a QP for a fault. Only the first fault of a QP is reported.
    #[cold]
    #[inline(never)]
    pub fn fail(&mut self, qp: &mut Qp, fault: Fault, blame: Blame) {
        if matches!(qp.state, QpState::Reset | QpState::Error) {
            return;
        }
        qp.fault = Some(fault);
        match blame {
            Blame::Send(index) => qp.requester.culprit = Some((index as u8, fault)),
            Blame::Receive => qp.responder.culprit = Some(fault),
            Blame::Event => self.report(fault::event(fault), qp.qpn.get(), Some(fault)),
        }
        if qp.transport == Transport::Ud && matches!(blame, Blame::Send(_)) {
            qp.state = QpState::SendError;
            self.hw.raise(qp.slot, SignalFlags::RESUME);
        } else {
            self.halt(qp, QpState::Error);
        }
        self.count(Tally::QpErrors);
        self.hw.log(Note::QpFailed { qpn: qp.qpn, fault });
    }

    /// Ends a QP's traffic. Its work is flushed when it is resumed. Responses that have been
    /// started still leave, since a NAK may be among them.
    #[inline(never)]
    pub fn halt(&mut self, qp: &mut Qp, state: QpState) {
        qp.set_state(state);
        if qp.requester.coalescing || qp.responder.coalescing {
            self.hw.stop_coalescing();
        }
        qp.requester.halt(self.hw);
        qp.responder.halt();
        self.window.leave(qp.slot, &mut qp.requester.share);
        self.cancel_timer(qp.slot);
        self.hw.raise(qp.slot, SignalFlags::RESUME);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_legal_transitions_are_those_of_the_verbs() {
        let legal: Vec<String> = QpState::ALL
            .iter()
            .map(|&from| {
                let targets = QpState::ALL.iter().filter(|&&to| is_legal(from, to));
                targets.map(|&to| (to as u8).to_string()).collect()
            })
            .collect();
        assert_eq!(legal, ["01", "0126", "036", "0346", "0346", "036", "06"]);
    }
}
