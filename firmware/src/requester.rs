//! The requester: what has been sent, what has been acknowledged, and what completes.
//!
//! Four indices follow one another through the send queue. WQEs before `completed` are the host's
//! again, those before `oldest` are acknowledged, `next` is being sent, and those before `issued`
//! have been started at least once. Going back N moves `next` to `oldest`.

mod batch;
mod expected;
mod form;
mod issue;
mod response;
mod whole;

use ferronic_bindings::card::words::{FrameKind, SignalFlags};
use ferronic_bindings::host::command::ModifyQp;
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::host::work::SendFlags;
use ferronic_bindings::ids::Psn;

use crate::barrier::Ticket;
use crate::cq::{Completion, Outcome, Queue};
use crate::flow::{self, Flow, RUN_PACKETS};
use crate::hardware::{Datapath, Hardware};
use crate::hart::Hart;
use crate::qp::{FLUSH_BATCH, Qp};
use crate::ring::Refill;
use crate::timers;
use crate::window::{Share, WINDOW_BYTES};

/// Sends that have been started and not completed.
const IN_FLIGHT: usize = 32;
/// This many single packets in a row are a stream.
const STREAM: u8 = 8;
/// No run starts while this many packets of its QP are unacknowledged.
const LONG_WINDOW: u32 = 256;
/// Each loss slows a requester by one step, which lasts for this many runs.
const RUNS_A_STEP: u8 = 32;
const SLOWEST_STEP: u8 = 3;
/// The `rnr_retry` that sets no limit.
const UNLIMITED: u8 = 7;

/// A started send's [`WcOpcode`], and whether it is signalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(u8);

impl Kind {
    const SIGNALED: u8 = 0x80;

    #[inline(always)]
    pub const fn new(opcode: WcOpcode, flags: SendFlags) -> Self {
        Self(opcode as u8 | if flags.contains(SendFlags::SIGNALED) { Self::SIGNALED } else { 0 })
    }

    #[inline(always)]
    const fn opcode(self) -> u8 {
        self.0 & !Self::SIGNALED
    }

    #[inline(always)]
    const fn is_signaled(self) -> bool {
        self.0 & Self::SIGNALED != 0
    }

    /// Whether it is a SEND or a WRITE, which an ACK finishes.
    #[inline(always)]
    const fn carries_data(self) -> bool {
        self.opcode() <= WcOpcode::Write as u8
    }

    /// Whether it is also unsignalled, so that it completes without a trace.
    #[inline(always)]
    const fn is_quiet(self) -> bool {
        self.0 <= WcOpcode::Write as u8
    }

    /// Whether it is a READ or an atomic.
    #[inline(always)]
    const fn awaits_data(self) -> bool {
        !self.carries_data() && !self.is_local()
    }

    /// Whether it is a registration or an invalidation, which has no packet.
    #[inline(always)]
    const fn is_local(self) -> bool {
        self.opcode() > WcOpcode::FetchAdd as u8
    }
}

/// What has gone wrong since the last progress.
#[derive(Clone, Copy, Default)]
#[repr(align(4))]
struct Setbacks {
    retries: u8,
    rnr_retries: u8,
    /// It has gone back. Further signs of the same loss are ignored.
    recovering: bool,
}

/// How fast a requester sends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Pace {
    Full,
    /// After a loss its window and its runs are smaller, in case the peer is overrun.
    Reduced,
    /// After a timeout it resends one run at a time. The peer may only be busy, and a window of
    /// duplicates would make it busier.
    Cautious,
    /// Likewise, to find the WQE whose payload cannot be read.
    Probing,
}

pub struct Requester {
    pub completed: u32,
    pub oldest: u32,
    pub next: u32,
    pub issued: u32,
    /// Bytes of `next` that have been sent.
    offset: u32,

    /// The first PSN of `oldest`.
    oldest_psn: Psn,
    /// The first PSN that is not acknowledged.
    unacknowledged: Psn,
    pub next_psn: Psn,
    /// The first PSN that has never been sent.
    frontier: Psn,

    /// For each started send, by index: enough to complete it without its WQE.
    lengths: [u32; IN_FLIGHT],
    kinds: [Kind; IN_FLIGHT],
    /// At least this many of the latest are SENDs or WRITEs of one packet.
    singles: u8,
    /// Its runs are tagged with the low bits of their WQE's index.
    pub flow: Flow,

    depth: u8,
    /// READs and atomics that await their response.
    reads: u8,
    /// Those that have it, by how far their data has got towards host memory.
    reads_unfenced: u8,
    reads_fencing: u8,
    reads_landed: u8,

    retry_limit: u8,
    rnr_limit: u8,
    setbacks: Setbacks,
    /// The packets in flight at which all but long runs wait.
    short_window: u8,
    /// How many packets it has sent since the last that asked for an ACK.
    unasked: u8,
    pub share: Share,
    /// In ticks, or zero for none.
    timeout: u32,
    /// When the ACK is overdue. The hart's timer is only moved here once it fires.
    deadline: u32,
    timer_set: bool,
    /// The timer runs for an RNR NAK, and nothing is sent.
    rnr_wait: bool,
    pace: Pace,
    /// Runs to start before the pace is full again.
    penalty: u8,
    /// Hardware may be placing the response to `oldest`.
    pub coalescing: bool,
    /// The host waits to hear that every started send has finished.
    pub draining: bool,
    /// What the invalidation at `next` waits for.
    barrier: Option<Ticket>,
    /// The send that carries the QP's fault, by the low bits of its index.
    pub culprit: Option<(u8, Fault)>,
}

impl Requester {
    #[inline(always)]
    pub fn new(hw: impl Hardware, slot: u32) -> Self {
        let first = hw.first_index();
        Self {
            completed: first,
            oldest: first,
            next: first,
            issued: first,
            offset: 0,
            oldest_psn: Psn::new(0),
            unacknowledged: Psn::new(0),
            next_psn: Psn::new(0),
            frontier: Psn::new(0),
            lengths: [0; _],
            kinds: [Kind(0); _],
            flow: Flow::open(hw, slot, false, FrameKind::Roce),
            singles: 0,
            depth: 0,
            reads: 0,
            reads_unfenced: 0,
            reads_fencing: 0,
            reads_landed: 0,
            retry_limit: 0,
            rnr_limit: 0,
            setbacks: Setbacks::default(),
            short_window: 0,
            unasked: 0,
            share: Share::default(),
            timeout: 0,
            deadline: 0,
            timer_set: false,
            rnr_wait: false,
            pace: Pace::Full,
            penalty: 0,
            coalescing: false,
            draining: false,
            barrier: None,
            culprit: None,
        }
    }

    pub fn start(&mut self, attributes: &ModifyQp, mtu_log: u8) {
        self.set_penalty(0, mtu_log);
        let psn = Psn::new(attributes.send_psn);
        (self.oldest_psn, self.unacknowledged, self.next_psn, self.frontier) = (psn, psn, psn, psn);
        self.depth = attributes.initiator_depth;
        self.retry_limit = attributes.retry_count;
        self.rnr_limit = attributes.rnr_retry;
        self.timeout = match attributes.ack_timeout {
            0 => 0,
            // One more, since the present tick has partly gone.
            code => timers::ticks_from_code(code) + 1,
        };
    }

    pub fn halt(&mut self, hw: impl Hardware) {
        self.flow.abort(hw);
        (self.coalescing, self.timer_set, self.draining) = (false, false, false);
    }

    #[inline(always)]
    fn kind(&self, index: u32) -> Kind {
        self.kinds[index as usize % IN_FLIGHT]
    }

    #[inline(always)]
    fn length(&self, index: u32) -> u32 {
        self.lengths[index as usize % IN_FLIGHT]
    }

    /// Whether it has lately sent nothing but single packets, in batches.
    #[inline(always)]
    fn streams(&self) -> bool {
        self.singles >= STREAM
    }

    /// The first WQE that must stay cached. One that awaits data does, and so do all after it.
    #[inline(always)]
    fn kept(&self) -> u32 {
        if self.reads != 0 { self.oldest } else { self.next }
    }

    /// PSNs that a started send takes.
    #[inline(always)]
    fn packets(&self, index: u32, mtu_log: u8) -> u32 {
        if self.kind(index).is_local() { 0 } else { flow::packets(self.length(index), mtu_log) }
    }

    /// How many times its window is halved, plus one, or zero at the full pace.
    #[inline(always)]
    fn step(&self) -> u8 {
        self.penalty.div_ceil(RUNS_A_STEP)
    }

    /// The most packets in one of its runs.
    #[inline(always)]
    fn run_packets(&self) -> u32 {
        RUN_PACKETS >> self.step().min(2)
    }

    /// The packets in flight at which long runs wait.
    #[inline(always)]
    fn long_window(&self) -> u32 {
        if self.penalty == 0 { LONG_WINDOW } else { self.short_window.into() }
    }

    #[inline(never)]
    fn set_penalty(&mut self, runs: u8, mtu_log: u8) {
        self.penalty = runs;
        let window = u8::try_from(WINDOW_BYTES >> mtu_log).unwrap_or(u8::MAX);
        self.short_window = window >> self.step().saturating_sub(1);
        if self.pace <= Pace::Reduced {
            self.pace = if runs == 0 { Pace::Full } else { Pace::Reduced };
        }
    }

    fn slow_down(&mut self, mtu_log: u8) {
        self.set_penalty(SLOWEST_STEP.min(self.step() + 1) * RUNS_A_STEP, mtu_log);
    }

    /// Notes that a run has started, which asks for an answer.
    #[inline(always)]
    fn run_started(&mut self, mtu_log: u8) {
        self.unasked = 0;
        if self.pace != Pace::Full {
            self.set_penalty(self.penalty.saturating_sub(1), mtu_log);
        }
    }

    #[inline(always)]
    fn packets_in_flight(&self) -> u32 {
        self.next_psn.since(self.unacknowledged)
    }

    /// Notes that the WQE at `issued` has been started.
    #[inline(always)]
    pub fn record(&mut self, kind: Kind, length: u32) {
        self.remember(self.issued, kind, length);
        (self.issued, self.singles) = (self.issued.wrapping_add(1), 0);
    }

    #[inline(always)]
    fn remember(&mut self, index: u32, kind: Kind, length: u32) {
        let place = index as usize % IN_FLIGHT;
        (self.kinds[place], self.lengths[place]) = (kind, length);
    }

    /// Whether the transmitter may still read the buffers of this send, or of an earlier one.
    #[inline(always)]
    fn is_being_read(&self, index: u32) -> bool {
        self.flow.oldest_tag().is_some_and(|tag| (index as u8).wrapping_sub(tag) as i8 >= 0)
    }

    #[inline(always)]
    pub fn fence_started(&mut self) {
        self.reads_fencing = core::mem::take(&mut self.reads_unfenced);
    }

    #[inline(always)]
    pub fn fence_passed(&mut self) {
        self.reads_landed += core::mem::take(&mut self.reads_fencing);
    }
}

impl<H: Hardware> Hart<H> {
    /// Does all that an RC QP's requester can do now. The QP must be in a state to send.
    #[inline(never)]
    pub fn advance_requests(&mut self, qp: &mut Qp) {
        self.complete_and_issue(qp);
        self.report_if_drained(qp);
    }

    /// The same but for a drain. Most calls find little to do, so it looks before each step.
    #[inline(always)]
    pub fn complete_and_issue(&mut self, qp: &mut Qp) {
        if qp.requester.completed != qp.requester.oldest {
            self.complete_sends_inline(qp);
        }
        if qp.requester.next != qp.sends.posted {
            self.issue(qp);
        }
    }

    /// Completes acknowledged sends, once the card has finished with their buffers.
    #[inline(never)]
    pub fn complete_sends(&mut self, qp: &mut Qp) {
        self.complete_sends_inline(qp);
    }

    #[inline(always)]
    fn complete_sends_inline(&mut self, qp: &mut Qp) {
        let requester = &qp.requester;
        let (mut index, mut end) = (requester.completed, requester.oldest);
        if let Some(tag) = requester.flow.oldest_tag() {
            if requester.flow.is_aborting() {
                return;
            }
            let unread = u32::from(tag.wrapping_sub(index as u8));
            end = index.wrapping_add(unread.min(end.wrapping_sub(index)));
        }
        while index != end {
            let kind = qp.requester.kind(index);
            if !kind.is_quiet() {
                if kind.awaits_data() {
                    if qp.requester.reads_landed == 0 {
                        qp.start_fence(self.hw);
                        break;
                    }
                    qp.requester.reads_landed -= 1;
                }
                if kind.is_signaled() {
                    self.report_send(qp, index);
                }
            }
            index = index.wrapping_add(1);
        }
        qp.requester.completed = index;
    }

    #[inline(never)]
    fn report_send(&self, qp: &mut Qp, index: u32) {
        let outcome = Outcome::success(qp.requester.kind(index).opcode(), WcFlags::NONE);
        self.append(qp, Queue::Send, index, &Completion::new(outcome, qp.requester.length(index)));
    }

    pub fn report_if_drained(&mut self, qp: &mut Qp) {
        if qp.requester.draining && qp.requester.completed == qp.requester.issued {
            qp.requester.draining = false;
            self.report(EventKind::SendDrained, qp.qpn.get(), None);
        }
    }

    #[inline(always)]
    pub fn fetch_sends_if_due(&mut self, qp: &mut Qp) {
        if qp.sends.may_refill(qp.requester.next, qp.requester.kept()) {
            self.fetch_sends(qp);
        }
    }

    #[inline(never)]
    pub fn fetch_sends(&mut self, qp: &mut Qp) {
        let refill = if qp.requester.streams() { Refill::Whole } else { Refill::Half };
        qp.fetch_sends(self.hw, qp.requester.kept(), refill);
    }

    /// Completes the sends of a QP that has failed: those that had succeeded, and then the rest.
    #[cold]
    #[inline(never)]
    pub fn flush_sends(&mut self, qp: &mut Qp) {
        self.complete_sends(qp);
        if !qp.requester.flow.is_idle() || qp.requester.completed != qp.requester.oldest {
            return;
        }
        for _ in 0..FLUSH_BATCH {
            let requester = &mut qp.requester;
            let index = requester.completed;
            if index == qp.sends.posted {
                return;
            }
            let culprit = requester.culprit.take_if(|(culprit, _)| *culprit == index as u8);
            let fault = culprit.map_or(Fault::Flushed, |(_, fault)| fault);
            requester.completed = index.wrapping_add(1);
            requester.oldest = requester.completed;
            (requester.next, requester.issued) = (requester.completed, requester.completed);
            let outcome = Outcome::failure(WcOpcode::Send, fault);
            self.complete(qp, Queue::Send, index, &Completion::new(outcome, 0));
        }
        self.hw.raise(qp.slot, SignalFlags::RESUME);
    }
}
