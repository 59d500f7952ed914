//! Management datagrams on QP1.
//!
//! Firmware holds a receive slot for each reply, and does the retries, the timeouts and MRAs. The
//! host lends it buffers, and queues the sends for which the card has no room.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use ferronic_bindings::host::command::{Access, QpState, Refusal, Transport};
use ferronic_bindings::host::completion::{Cqe, Fault, WcFlags, WcStatus};
use ferronic_bindings::host::limits::MAX_MAD_SENDS;
use ferronic_bindings::host::work::{
    Awaits, MadSend, ReceiveWqe, SendFlags, SendOpcode, SendWqe, Sge,
};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::mad::{self, Mad};
use zerocopy::{FromZeros, IntoBytes, transmute};

use crate::verbs::{CompletionRing, WorkRings};
use crate::{Card, Completion, Error, MemoryRegion, Mtu, Result, Route};

/// Bytes in a management datagram.
pub const MAD_BYTES: usize = mad::BYTES;

const CARD_SENDS: usize = MAX_MAD_SENDS as usize;
/// What a received datagram's buffer starts with.
const HEADER_AREA: usize = 40;
const SLOT_BYTES: usize = (HEADER_AREA + MAD_BYTES).next_multiple_of(64);
const SLOTS_START: usize = CARD_SENDS * MAD_BYTES;
/// The fewest slots of which requests and REPs each get a quarter.
const MIN_SLOTS: usize = 4;
/// Behind the last entry that has completed lie at most the sends in the card, a cancel for each,
/// and cancels for as many earlier sends. So a ring of this size cannot overrun.
const SEND_DEPTH: usize = 3 * CARD_SENDS;
/// How the card's sends are shared between unsolicited MADs, REPs and other requests. With one
/// queue, a flood of REQs would hold back the very REPs and RTUs that let REQs finish.
const LANE_SHARES: [usize; 3] = [32, 96, 128];
const _: () = assert!(LANE_SHARES[0] + LANE_SHARES[1] + LANE_SHARES[2] == CARD_SENDS);

/// The owner of a card's QP1. A card has one at most; a connection manager is one.
pub struct MadAgent {
    // Declared first, so that the card has let go of QP1 before its buffers are freed.
    rings: WorkRings,
    completions: Arc<CompletionRing>,
    /// One buffer for each send in the card, and then the receive slots.
    buffers: MemoryRegion,
    slots: usize,
    oldest_slot: usize,
    receives_posted: u32,
    sends_posted: u32,
    /// By the card's name for the send.
    in_card: Vec<Option<InCard>>,
    lanes: [Lane; 3],
    /// Sends that were cancelled before the card saw them, and are not yet reported.
    withdrawn: VecDeque<MadId>,
    next_id: u64,
}

/// Names one send of a [`MadAgent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MadId(u64);

/// What a [`MadAgent`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MadEvent {
    /// A MAD has arrived.
    Received {
        /// Who sent it.
        source: Ipv4Addr,
        /// Its bytes.
        mad: Box<[u8; MAD_BYTES]>,
        /// The request that it answers, which finishes next.
        answers: Option<MadId>,
    },
    /// A send is over: it has left or, if it is a request, been answered. Each ends exactly once.
    Finished {
        /// The send.
        id: MadId,
        /// Whether it worked, timed out or was cancelled.
        result: Result<()>,
    },
}

/// The reply that a send waits for.
#[derive(Clone, Copy)]
pub(crate) struct Expect {
    pub awaits: Awaits,
    pub reply_id: u64,
    pub timeout: Duration,
    pub retries: u8,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<(MadId, MadSend, Mad)>,
    in_card: usize,
}

struct InCard {
    id: MadId,
    lane: usize,
    cancelled: bool,
}

impl Expect {
    pub const NOTHING: Self =
        Self { awaits: Awaits::Nothing, reply_id: 0, timeout: Duration::ZERO, retries: 0 };
}

impl MadAgent {
    /// Takes QP1, and posts `slots` receives on it. Requests may hold a quarter of them.
    pub fn new(card: &Card, slots: usize) -> Result<Self> {
        card.address()?;
        if slots < MIN_SLOTS {
            return Err(Error::Invalid(format!("QP1 needs at least {MIN_SLOTS} receive slots")));
        }
        let pd = card.alloc_pd()?;
        let completions = CompletionRing::new(card, slots.saturating_add(CARD_SENDS))?;
        let buffers = pd.alloc_region(SLOTS_START + slots * SLOT_BYTES, Access::LOCAL_WRITE)?;
        let (sends, receives) = ((SEND_DEPTH, &completions), (slots, &completions));
        let rings = match WorkRings::new(&pd, Transport::Management, sends, receives) {
            Err(Error::Refused { refusal: Refusal::NumberTaken, .. }) => {
                let problem = "QP1 already has a connection manager or a MAD agent; share that one";
                return Err(card.control().unusable(problem));
            }
            rings => rings?,
        };
        let mut agent = Self {
            rings,
            completions,
            buffers,
            slots,
            oldest_slot: 0,
            receives_posted: 0,
            sends_posted: 0,
            in_card: (0..CARD_SENDS).map(|_| None).collect(),
            lanes: Default::default(),
            withdrawn: VecDeque::new(),
            next_id: 0,
        };
        agent.rings.modify(QpState::Init, |change| change.qkey = mad::QKEY)?;
        (0..slots).for_each(|slot| agent.write_receive(slot));
        agent.rings.announce_receives(agent.receives_posted)?;
        let mtu_log = Mtu::default().log();
        agent.rings.modify(QpState::ReadyToReceive, |change| change.mtu_log = mtu_log)?;
        agent.rings.modify(QpState::ReadyToSend, |_| {})?;
        Ok(agent)
    }

    /// Sends a MAD that awaits no reply.
    pub fn send(&mut self, route: &Route, mad: &[u8; MAD_BYTES]) -> Result<MadId> {
        self.submit(route, transmute!(*mad), Expect::NOTHING)
    }

    /// Sends a request, once a slot is held for the response with its class and transaction ID. It
    /// is sent again `retries` times, each after `timeout` without one.
    pub fn request(
        &mut self,
        route: &Route,
        mad: &[u8; MAD_BYTES],
        timeout: Duration,
        retries: u8,
    ) -> Result<MadId> {
        let mad: Mad = transmute!(*mad);
        let reply_id = mad.header.transaction_id.get();
        self.submit(route, mad, Expect { awaits: Awaits::Response, reply_id, timeout, retries })
    }

    /// Ends a send early, unless it has ended. Either way it finishes once.
    pub fn cancel(&mut self, id: MadId) -> Result<()> {
        for lane in &mut self.lanes {
            if let Ok(place) = lane.waiting.binary_search_by_key(&id, |(id, ..)| *id) {
                lane.waiting.remove(place);
                self.withdrawn.push_back(id);
                return Ok(());
            }
        }
        let mut sends = self.in_card.iter_mut().enumerate();
        let found =
            sends.find_map(|(name, send)| Some((name, send.as_mut().filter(|s| s.id == id)?)));
        let Some((name, send)) = found.filter(|(_, send)| !send.cancelled) else { return Ok(()) };
        send.cancelled = true;
        let detail = MadSend { id: name as u16, ..MadSend::new_zeroed() };
        self.write_send(SendOpcode::CancelMad, &detail, None);
        self.rings.announce_sends(self.sends_posted)
    }

    /// Takes the next event, without blocking. A received MAD's slot is posted again at once.
    pub fn poll(&mut self) -> Result<Option<MadEvent>> {
        if let Some(id) = self.withdrawn.pop_front() {
            let (status, fault) = (WcStatus::WrFlushErr as u8, Fault::Cancelled as u8);
            let cqe = Cqe { qpn: Qpn::MANAGEMENT, status, fault, ..Cqe::new_zeroed() };
            return Ok(Some(finished(id, &cqe)));
        }
        let Some(cqe) = self.completions.pop()? else { return Ok(None) };
        let completion = Completion::decode(0, &cqe);
        if completion.is_receive() {
            completion.ok()?;
            return self.receive(&cqe).map(Some);
        }
        let Some(send) = self.in_card.get_mut(cqe.index as usize).and_then(Option::take) else {
            return Err(self
                .card()
                .control()
                .unusable(format!("it ended no MAD of ours: {cqe:?}")));
        };
        self.lanes[send.lane].in_card -= 1;
        self.feed(send.lane)?;
        Ok(Some(finished(send.id, &cqe)))
    }

    pub(crate) fn submit(&mut self, route: &Route, mad: Mad, expect: Expect) -> Result<MadId> {
        let detail = MadSend {
            route: route.encode(Qpn::MANAGEMENT, Qpn::MANAGEMENT),
            reply_id: expect.reply_id,
            timeout_us: u32::try_from(expect.timeout.as_nanos().div_ceil(1000)).unwrap_or(u32::MAX),
            awaits: expect.awaits as u8,
            retries: expect.retries,
            class: mad.header.class,
            ..MadSend::new_zeroed()
        };
        let lane = match expect.awaits {
            Awaits::Nothing => 0,
            Awaits::ReadyToUse => 1,
            Awaits::Response | Awaits::ConnectReply | Awaits::DisconnectReply => 2,
        };
        let id = MadId(self.next_id);
        self.next_id += 1;
        self.lanes[lane].waiting.push_back((id, detail, mad));
        self.feed(lane)?;
        Ok(id)
    }

    /// How many unsolicited MADs have not left yet.
    pub(crate) fn unsent(&self) -> usize {
        self.lanes[0].in_card + self.lanes[0].waiting.len()
    }

    pub(crate) fn completions(&self) -> &Arc<CompletionRing> {
        &self.completions
    }

    fn card(&self) -> &Card {
        self.completions.card()
    }

    /// Hands the card the sends of a lane that its share has room for.
    fn feed(&mut self, lane: usize) -> Result<()> {
        let before = self.sends_posted;
        while self.lanes[lane].in_card < LANE_SHARES[lane]
            && let Some(name) = self.in_card.iter().position(Option::is_none)
            && let Some((id, detail, mad)) = self.lanes[lane].waiting.pop_front()
        {
            self.lanes[lane].in_card += 1;
            self.in_card[name] = Some(InCard { id, lane, cancelled: false });
            self.buffers.write(name * MAD_BYTES, mad.as_bytes());
            let sge = self.sge(name * MAD_BYTES, MAD_BYTES);
            self.write_send(SendOpcode::SendMad, &MadSend { id: name as u16, ..detail }, Some(sge));
        }
        if self.sends_posted == before {
            return Ok(());
        }
        self.rings.announce_sends(self.sends_posted)
    }

    fn receive(&mut self, cqe: &Cqe) -> Result<MadEvent> {
        let slot = self.oldest_slot;
        self.oldest_slot = (slot + 1) % self.slots;
        let mut mad = Box::new([0; MAD_BYTES]);
        self.buffers.read(SLOTS_START + slot * SLOT_BYTES + HEADER_AREA, &mut *mad);
        self.write_receive(slot);
        self.rings.announce_receives(self.receives_posted)?;

        let request = self.in_card.get(cqe.immediate as usize).and_then(Option::as_ref);
        let answers = request.filter(|_| cqe.flags.contains(WcFlags::REPLY)).map(|send| send.id);
        Ok(MadEvent::Received { source: cqe.source_ip.into(), mad, answers })
    }

    fn write_receive(&mut self, slot: usize) {
        let mut wqe = ReceiveWqe::new_zeroed();
        wqe.sges[0] = self.sge(SLOTS_START + slot * SLOT_BYTES, HEADER_AREA + MAD_BYTES);
        self.rings.write_receive(self.receives_posted, &wqe);
        self.receives_posted = self.receives_posted.wrapping_add(1);
    }

    fn write_send(&mut self, opcode: SendOpcode, detail: &MadSend, sge: Option<Sge>) {
        let mut wqe = SendWqe { opcode: opcode as u8, ..SendWqe::new_zeroed() };
        wqe.detail.as_mut_bytes()[..size_of::<MadSend>()].copy_from_slice(detail.as_bytes());
        if let Some(sge) = sge {
            (wqe.sges[0], wqe.count, wqe.flags) = (sge, 1, SendFlags::SIGNALED);
        }
        self.rings.write_send(self.sends_posted, &wqe);
        self.sends_posted = self.sends_posted.wrapping_add(1);
    }

    fn sge(&self, offset: usize, length: usize) -> Sge {
        let address = self.buffers.address() + offset as u64;
        Sge { address, length: length as u32, key: self.buffers.key() }
    }
}

impl Drop for MadAgent {
    /// Lets the last unsolicited MADs leave, since a peer may be waiting for them.
    fn drop(&mut self) {
        let card = self.card().clone();
        let sent = card.wait_until("the last MADs", card.device().response_timeout(), || {
            while self.unsent() > 0 && self.poll()?.is_some() {}
            Ok((self.unsent() == 0).then_some(()))
        });
        if let Err(error) = sent {
            log::debug!("{}: closing QP1: {error}", card.name());
        }
    }
}

fn finished(id: MadId, cqe: &Cqe) -> MadEvent {
    MadEvent::Finished { id, result: Completion::decode(id.0, cqe).ok().map(drop) }
}
