//! The responder: what it owes its peer and its host, and when it may pay.
//!
//! A request leaves debts: an ACK, an answer, a receive's CQE. If the QP has written to host memory
//! they wait for a fence, so that an ACK or a CQE always means that the bytes have landed.

mod answer;
mod expected;
mod request;
mod write;

use ferronic_bindings::card::words::{FrameKind, Shape, SignalFlags};
use ferronic_bindings::host::command::ModifyQp;
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::{Key, Psn};
use ferronic_bindings::wire::roce::{Nak, Opcode, Syndrome};

use self::answer::Answer;
use crate::barrier::Ticket;
use crate::cq::{Completion, Outcome, Queue};
use crate::fault;
use crate::flow::Flow;
use crate::hardware::{Datapath, Hardware};
use crate::hart::Hart;
use crate::qp::{Blame, FLUSH_BATCH, Qp, Writers};

/// Received messages that can wait for their fence.
const ARRIVALS: usize = 4;
/// After this many receives in a row that needed no buffer, their WQEs are not fetched ahead.
const BUFFERLESS: u8 = 8;

/// A point in the stream of requests, and the debts that fall due there.
#[derive(Clone, Copy, Default)]
struct Mark {
    /// The first PSN after it.
    psn: Psn,
    /// Messages finished before it, wrapping.
    msn: u32,
    debts: Debts,
}

/// An ACK, and a bit for each entry of `answers` and of `arrivals`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Debts(u32);

impl Debts {
    const NONE: Self = Self(0);
    const ANSWERS: Self = Self(0xFF);
    const ARRIVALS: Self = Self(0xF000);
    const ACK: Self = Self(0x100);

    #[inline(always)]
    const fn answers(entries: u8) -> Self {
        Self(entries as u32)
    }

    #[inline(always)]
    const fn arrival(index: u32) -> Self {
        Self(0x1000 << (index % ARRIVALS as u32))
    }

    #[inline(always)]
    const fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    #[inline(always)]
    const fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    #[inline(always)]
    const fn remove(&mut self, other: Self) {
        self.0 &= !other.0;
    }
}

impl Mark {
    /// Moves up to a later mark, and takes over its debts.
    #[inline(always)]
    fn absorb(&mut self, later: &mut Self) {
        (self.psn, self.msn) = (later.psn, later.msn);
        self.debts.add(core::mem::take(&mut later.debts));
    }
}

/// The message whose next packet is expected.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    Nothing,
    Send,
    Write,
}

/// How the responder treats its peer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stance {
    Serving,
    /// It has sent a sequence or an RNR NAK, and ignores later packets until the expected one comes.
    Silent,
    /// It owes a sequence NAK.
    Gap,
    /// It owes an RNR NAK.
    NotReady,
    /// It owes a fatal NAK, and fails the QP once that has followed the earlier answers.
    Refusing,
}

pub struct Responder {
    /// The requests accepted so far.
    accepted: Mark,
    /// Those that the fence under way covers.
    fencing: Mark,
    /// Those whose bytes are in host memory.
    landed: Mark,
    stance: Stance,
    /// The PSN of the fatal NAK.
    refused: Psn,
    /// The fault of the fatal NAK, and whether a receive reports it.
    refusal: (Fault, bool),
    rnr_timer: u8,

    open: Open,
    /// Hardware may be placing the open message.
    pub coalescing: bool,
    /// Bytes of it so far.
    done: u32,
    /// An open WRITE's RETH.
    address: u64,
    key: Key,
    length: u32,

    /// Receives that have taken a whole message, wrapping.
    pub consumed: u32,
    /// Receives that have had their CQE.
    pub completed: u32,
    /// The CQEs between those, by index.
    arrivals: [Completion; ARRIVALS],
    /// What they wait for, if one reports an invalidation.
    barrier: Option<Ticket>,
    bufferless: u8,
    /// The fault for the first receive that is flushed.
    pub culprit: Option<Fault>,

    /// The latest READs and atomics, by number. They stay for the sake of duplicates.
    answers: [Answer; MAX_READS as usize],
    /// The number of the next.
    next_answer: u8,
    resources: u8,
    /// A bit for each entry that has never been answered in full.
    unanswered: u8,
    /// A bit for each entry that has had a run since the flow was last aborted.
    started: u8,
    /// The entry that is partly sent, and how many of its bytes are.
    serving: u8,
    served: u32,
    /// It keeps one run in the flow at a time, to find the READ whose payload cannot be read.
    probing: bool,
    /// Its runs are tagged with their answer's number.
    pub flow: Flow,
}

impl Responder {
    #[inline(always)]
    pub fn new(hw: impl Hardware, slot: u32) -> Self {
        Self {
            accepted: Mark::default(),
            fencing: Mark::default(),
            landed: Mark::default(),
            stance: Stance::Serving,
            refused: Psn::new(0),
            refusal: (Fault::Flushed, false),
            rnr_timer: 0,
            open: Open::Nothing,
            coalescing: false,
            done: 0,
            address: 0,
            key: Key::new(0),
            length: 0,
            consumed: hw.first_index(),
            completed: hw.first_index(),
            arrivals: Default::default(),
            barrier: None,
            bufferless: 0,
            culprit: None,
            answers: Default::default(),
            next_answer: 0,
            resources: 0,
            unanswered: 0,
            started: 0,
            serving: 0,
            served: 0,
            probing: false,
            flow: Flow::open(hw, slot, true, FrameKind::Roce),
        }
    }

    pub fn start(&mut self, attributes: &ModifyQp) {
        let psn = Psn::new(attributes.receive_psn);
        (self.accepted.psn, self.landed.psn) = (psn, psn);
        // Linux's rxe rounds the depth that it was granted up to a power of two.
        self.resources = match attributes.responder_resources {
            3 => 4,
            5..=7 => 8,
            resources => resources,
        };
        self.set_rnr_timer(attributes.rnr_timer);
    }

    pub fn set_rnr_timer(&mut self, code: u8) {
        self.rnr_timer = code;
    }

    /// Forgets what it owes the peer. Messages that have arrived whole still complete.
    pub fn halt(&mut self) {
        self.forgive(Debts(Debts::ACK.0 | Debts::ANSWERS.0));
        (self.stance, self.coalescing) = (Stance::Serving, false);
    }

    #[inline(always)]
    fn forgive(&mut self, debts: Debts) {
        for mark in [&mut self.accepted, &mut self.fencing, &mut self.landed] {
            mark.debts.remove(debts);
        }
    }

    #[inline(always)]
    pub fn fence_started(&mut self) {
        self.fencing = self.accepted;
        self.accepted.debts = Debts::NONE;
    }

    #[inline(always)]
    pub fn fence_passed(&mut self) {
        self.landed.absorb(&mut self.fencing);
    }

    /// Whether it owes anything, or will once its writes have landed.
    #[inline(always)]
    pub fn has_debts(&self) -> bool {
        self.accepted.debts.0 | self.landed.debts.0 != 0 || self.owes_nak()
    }

    #[inline(always)]
    pub fn has_room_for_arrival(&self) -> bool {
        self.consumed.wrapping_sub(self.completed) < ARRIVALS as u32
    }

    /// Consumes the next receive. Its CQE follows once the message has landed.
    #[inline(always)]
    pub fn arrive(&mut self, completion: Completion, used_buffer: bool) {
        self.arrivals[self.consumed as usize % ARRIVALS] = completion;
        self.accepted.debts.add(Debts::arrival(self.consumed));
        self.consumed = self.consumed.wrapping_add(1);
        self.bufferless = if used_buffer { 0 } else { BUFFERLESS.min(self.bufferless + 1) };
    }

    #[inline(always)]
    fn owes_nak(&self) -> bool {
        !matches!(self.stance, Stance::Serving | Stance::Silent)
    }
}

#[inline(always)]
fn aeth(syndrome: Syndrome, msn: u32) -> u32 {
    u32::from(syndrome.raw()) << 24 | msn & 0xFF_FFFF
}

/// Stages an ACK or a NAK. Either pays the debt of an ACK.
#[inline(always)]
fn stage_acknowledge(hw: impl Hardware, qp: &mut Qp, psn: Psn, aeth: u32) {
    qp.stage_peer(hw, psn);
    let shape = Shape { first: Opcode::Acknowledge as u32, head_words: 1, ..Shape::default() };
    hw.write(|r| &r.shape, shape.pack());
    hw.stage_head(0, [aeth]);
    hw.write(|r| &r.bytes, 0);
    qp.responder.landed.debts.remove(Debts::ACK);
}

impl<H: Hardware> Hart<H> {
    /// Pays every debt that can be paid now, and starts the fence that the others need.
    #[inline(never)]
    pub fn respond(&mut self, qp: &mut Qp) {
        let landing = qp.is_landing(Writers::RESPONDER);
        let responder = &mut qp.responder;
        if !landing {
            responder.landed.absorb(&mut responder.accepted);
        } else if responder.accepted.debts != Debts::NONE || responder.owes_nak() {
            qp.start_fence(self.hw);
        }

        self.complete_landed_arrivals(qp);
        if qp.responder.landed.debts.has(Debts::ANSWERS) && !self.send_answers(qp) {
            return;
        }
        if qp.responder.owes_nak() && !landing {
            return self.send_nak(qp);
        }
        let Mark { psn, msn, debts } = qp.responder.landed;
        if debts.has(Debts::ACK) {
            self.send_acknowledge(qp, psn.previous(), aeth(Syndrome::ACK, msn));
        }
    }

    /// [`Self::respond`], for when a request has just been accepted and nothing else has changed.
    #[inline(always)]
    fn respond_to_new(&mut self, qp: &mut Qp) {
        if qp.unfenced.has(Writers::RESPONDER) { qp.start_fence(self.hw) } else { self.respond(qp) }
    }

    #[inline(always)]
    fn has_passed_barrier(&mut self, qp: &mut Qp) -> bool {
        if let Some(ticket) = qp.responder.barrier {
            qp.responder.barrier = (!self.await_barrier(ticket, qp.slot)).then_some(ticket);
        }
        qp.responder.barrier.is_none()
    }

    #[inline(never)]
    fn complete_arrival(&self, qp: &mut Qp) {
        let index = qp.responder.completed;
        let completion = qp.responder.arrivals[index as usize % ARRIVALS];
        qp.responder.completed = index.wrapping_add(1);
        self.append(qp, Queue::Receive, index, &completion);
    }

    #[inline(always)]
    fn complete_landed_arrivals(&mut self, qp: &mut Qp) {
        if qp.responder.landed.debts.has(Debts::ARRIVALS) && self.has_passed_barrier(qp) {
            self.complete_arrivals(qp);
        }
    }

    #[inline(always)]
    fn complete_arrivals(&mut self, qp: &mut Qp) {
        loop {
            let responder = &mut qp.responder;
            let index = responder.completed;
            responder.landed.debts.remove(Debts::arrival(index));
            self.complete_arrival(qp);
            if !qp.responder.landed.debts.has(Debts::ARRIVALS) {
                return;
            }
        }
    }

    #[inline(always)]
    fn may_start_response(&mut self, qp: &mut Qp) -> bool {
        let responder = &qp.responder;
        responder.flow.has_room()
            && (!responder.probing || responder.flow.is_idle())
            && self.runs.is_available(qp.slot, &mut qp.in_line)
    }

    /// Sends an ACK or a NAK, unless it must wait. It never overtakes an answer.
    #[inline(always)]
    fn send_acknowledge(&mut self, qp: &mut Qp, psn: Psn, aeth: u32) -> bool {
        if !qp.responder.flow.is_idle() {
            return self.queue_acknowledge(qp, psn, aeth);
        }
        stage_acknowledge(self.hw, qp, psn, aeth);
        qp.responder.flow.send_urgently(self.hw);
        true
    }

    #[cold]
    #[inline(never)]
    fn queue_acknowledge(&mut self, qp: &mut Qp, psn: Psn, aeth: u32) -> bool {
        let room = self.may_start_response(qp);
        if room {
            stage_acknowledge(self.hw, qp, psn, aeth);
            qp.responder.flow.start(self.hw, qp.responder.next_answer);
            self.runs.spend(1);
        }
        room
    }

    #[cold]
    #[inline(never)]
    fn send_nak(&mut self, qp: &mut Qp) {
        let responder = &qp.responder;
        let Mark { psn: expected, msn, .. } = responder.accepted;
        let (fault, fails_receive) = responder.refusal;
        let (syndrome, psn) = match responder.stance {
            Stance::Serving | Stance::Silent => return,
            Stance::Gap => (Syndrome::Nak(Nak::Sequence), expected),
            Stance::NotReady => (Syndrome::Rnr(responder.rnr_timer), expected),
            Stance::Refusing => (Syndrome::Nak(fault::nak(fault)), responder.refused),
        };
        if !self.send_acknowledge(qp, psn, aeth(syndrome, msn)) {
            return;
        }
        match core::mem::replace(&mut qp.responder.stance, Stance::Silent) {
            Stance::Refusing => {
                self.fail(qp, fault, if fails_receive { Blame::Receive } else { Blame::Event });
            }
            Stance::NotReady => self.count(Tally::RnrNaksSent),
            _ => self.count(Tally::SequenceNaksSent),
        }
    }

    /// Takes no more requests, and answers the one at `psn` with a fatal NAK.
    #[cold]
    #[inline(never)]
    fn refuse(&mut self, qp: &mut Qp, psn: Psn, fault: Fault, fails_receive: bool) {
        qp.responder.stance = Stance::Refusing;
        (qp.responder.refused, qp.responder.refusal) = (psn, (fault, fails_receive));
        if core::mem::take(&mut qp.responder.coalescing) {
            self.hw.stop_coalescing();
        }
    }

    /// Takes a receive doorbell.
    #[inline(always)]
    pub fn receives_announced(&mut self, qp: &mut Qp) {
        let posted = self.hw.shared().receive_doorbells.at(qp.slot).get();
        if !qp.receives.announce(posted, qp.responder.completed) {
            self.bad_doorbell(qp);
        }
    }

    #[cold]
    #[inline(never)]
    pub fn bad_doorbell(&mut self, qp: &mut Qp) {
        self.count(Tally::BadDoorbells);
        self.fail(qp, Fault::BadDoorbell, Blame::Event);
    }

    /// Whether a receive is posted, even one whose doorbell's signal still waits.
    #[inline(always)]
    pub fn has_receive(&mut self, qp: &mut Qp) -> bool {
        if qp.receives.posted == qp.responder.consumed {
            // If the doorbell is bad, its signal will say so.
            let posted = self.hw.shared().receive_doorbells.at(qp.slot).get();
            qp.receives.announce(posted, qp.responder.completed);
        }
        qp.receives.posted != qp.responder.consumed
    }

    /// Whether the next receive's WQE is on the card. If not, the lane stalls until it is.
    #[inline(always)]
    pub fn has_receive_wqe(&mut self, qp: &mut Qp) -> Result<bool, Fault> {
        if qp.receives.holds(qp.responder.consumed) { Ok(true) } else { self.await_receive_wqe(qp) }
    }

    #[cold]
    #[inline(never)]
    fn await_receive_wqe(&mut self, qp: &mut Qp) -> Result<bool, Fault> {
        if qp.receives.is_unreadable(qp.responder.consumed) {
            return Err(Fault::QueueDmaFault);
        }
        qp.responder.bufferless = 0;
        self.prefetch_receives(qp);
        self.stall();
        Ok(false)
    }

    #[inline(always)]
    pub fn prefetch_receives(&mut self, qp: &mut Qp) {
        let next = qp.responder.consumed;
        if qp.responder.bufferless >= BUFFERLESS {
            qp.receives.follow(next);
        } else if qp.receives.may_refill(next, next) {
            self.fetch_receives(qp);
        }
    }

    #[inline(never)]
    fn fetch_receives(&mut self, qp: &mut Qp) {
        qp.fetch_receives(self.hw);
    }

    /// Completes the receives of a QP that has failed: those that had succeeded, and then the rest.
    #[cold]
    #[inline(never)]
    pub fn flush_receives(&mut self, qp: &mut Qp) {
        self.respond(qp);
        for _ in 0..FLUSH_BATCH {
            let responder = &mut qp.responder;
            let index = responder.completed;
            if index != responder.consumed || index == qp.receives.posted {
                return;
            }
            responder.completed = index.wrapping_add(1);
            responder.consumed = responder.completed;
            let fault = responder.culprit.take().unwrap_or(Fault::Flushed);
            let outcome = Outcome::failure(WcOpcode::Receive, fault);
            self.complete(qp, Queue::Receive, index, &Completion::new(outcome, 0));
        }
        self.hw.raise(qp.slot, SignalFlags::RESUME);
    }
}
