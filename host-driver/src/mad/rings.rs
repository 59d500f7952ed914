//! QP1 as the card sees it: the receive slots, and the sends that firmware holds.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use ferronic_bindings::host::command::{Access, QpState, Refusal};
use ferronic_bindings::host::completion::{Cqe, Fault, WcFlags};
use ferronic_bindings::host::limits::MAX_MAD_SENDS;
use ferronic_bindings::host::work::{MadSend, ReceiveWqe, SendFlags, SendOpcode, SendWqe, Sge};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::mad;
use ferronic_bindings::wire::roce::DATAGRAM_HEADER_BYTES;
use zerocopy::{FromZeros, IntoBytes};

use super::backlog::Lane;
use super::{MAD_BYTES, MadEvent, MadId, Outgoing};
use crate::data_plane::Entry;
use crate::verbs::{CompletionRing, WorkRings};
use crate::{Card, Completion, Error, MemoryRegion, Mtu, QpOptions, Result};

const CARD_SENDS: usize = MAX_MAD_SENDS as usize;
/// What a received datagram's buffer starts with.
const HEADER_AREA: usize = DATAGRAM_HEADER_BYTES as usize;
const SLOT_BYTES: usize = (HEADER_AREA + MAD_BYTES).next_multiple_of(64);
const SLOTS_START: usize = CARD_SENDS * MAD_BYTES;
/// The fewest slots of which requests and REPs each get a quarter.
const MIN_SLOTS: usize = 4;
/// Behind the last entry that has completed lie at most the sends in the card, a cancel for each,
/// and cancels for as many earlier sends. So a ring of this size cannot overrun.
const SEND_DEPTH: usize = 3 * CARD_SENDS;
/// How many of the card's sends each [`Lane`] may have.
const LANE_SHARES: [usize; 3] = [32, 96, 128];
const _: () = assert!(LANE_SHARES[0] + LANE_SHARES[1] + LANE_SHARES[2] == CARD_SENDS);

pub(super) struct Rings {
    // Declared first, so that the card has let go of QP1 before its buffers are freed.
    rings: WorkRings,
    pub completions: Arc<CompletionRing>,
    /// One buffer for each send in the card, and then the receive slots.
    buffers: MemoryRegion,
    pub slots: usize,
    receives_posted: u64,
    receives_taken: u64,
    /// When each slot that has been read is to be posted again.
    reposts: VecDeque<Duration>,
    /// How long a slot that has been read is kept from the card.
    pub repost_delay: Duration,
    sends_posted: u32,
    sends_announced: u32,
    /// By the card's name for the send.
    in_card: Vec<Option<InCard>>,
    in_lane: [usize; 3],
}

struct InCard {
    id: MadId,
    lane: Lane,
    peer: Ipv4Addr,
    cancelled: bool,
}

impl Rings {
    pub fn new(card: &Card, slots: usize) -> Result<Self> {
        card.address()?;
        if slots < MIN_SLOTS {
            return Err(Error::Invalid(format!("QP1 needs at least {MIN_SLOTS} receive slots")));
        }
        let pd = card.alloc_pd()?;
        let completions = CompletionRing::new(card, slots.saturating_add(CARD_SENDS), false)?;
        let buffers = pd.alloc_region(SLOTS_START + slots * SLOT_BYTES, Access::LOCAL_WRITE)?;
        let options = QpOptions::management(SEND_DEPTH, slots);
        let rings = match WorkRings::new(&pd, &options, [&completions; 2], None) {
            Err(Error::Refused { refusal: Refusal::NumberTaken, .. }) => {
                let problem = "QP1 already has a connection manager or a MAD agent; share that one";
                return Err(card.registers().unusable(problem));
            }
            rings => rings?,
        };
        let mut new = Self {
            rings,
            completions,
            buffers,
            slots,
            receives_posted: 0,
            receives_taken: 0,
            reposts: vec![Duration::ZERO; slots].into(),
            repost_delay: Duration::ZERO,
            sends_posted: 0,
            sends_announced: 0,
            in_card: (0..CARD_SENDS).map(|_| None).collect(),
            in_lane: [0; 3],
        };
        new.rings.modify(QpState::Init, |change| change.qkey = mad::QKEY)?;
        new.repost(card.now())?;
        let mtu_log = Mtu::default().log();
        new.rings.modify(QpState::ReadyToReceive, |change| change.mtu_log = mtu_log)?;
        new.rings.modify(QpState::ReadyToSend, |_| {})?;
        Ok(new)
    }

    pub fn has_room(&self, lane: Lane) -> bool {
        self.in_lane[lane as usize] < LANE_SHARES[lane as usize]
    }

    /// Writes a send for whose lane there is room. It may wait in the card's backlog for `patience`.
    pub fn write(
        &mut self,
        id: MadId,
        Outgoing { route, mad, expect }: &Outgoing,
        patience: Duration,
    ) {
        let lane = Lane::of(expect);
        let name = self.in_card.iter().position(Option::is_none).expect("the lane has room");
        self.in_lane[lane as usize] += 1;
        self.in_card[name] = Some(InCard { id, lane, peer: route.ip, cancelled: false });
        self.buffers.write(name * MAD_BYTES, mad.as_bytes());
        let micros = |time: Duration| time.as_nanos().div_ceil(1000).try_into().unwrap_or(u32::MAX);
        let detail = MadSend {
            route: route.encode(Qpn::MANAGEMENT, Qpn::MANAGEMENT),
            reply_id: expect.reply_id,
            timeout_us: micros(expect.timeout),
            patience_us: micros(patience),
            id: name as u16,
            awaits: expect.awaits as u8,
            retries: expect.retries,
            class: mad.header.class,
            ..MadSend::new_zeroed()
        };
        self.write_send(SendOpcode::SendMad, &detail, Some(self.sge(name * MAD_BYTES, MAD_BYTES)));
    }

    /// Writes the cancel of a send, if the card has it and has not been told yet.
    pub fn cancel(&mut self, id: MadId) {
        let mut sends = self.in_card.iter_mut().enumerate();
        let found =
            sends.find_map(|(name, send)| Some((name, send.as_mut().filter(|s| s.id == id)?)));
        if let Some((name, send)) = found.filter(|(_, send)| !send.cancelled) {
            send.cancelled = true;
            let detail = MadSend { id: name as u16, ..MadSend::new_zeroed() };
            self.write_send(SendOpcode::CancelMad, &detail, None);
        }
    }

    /// Tells the card of the sends and cancels that have been written.
    pub fn announce(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.sends_announced, self.sends_posted) == self.sends_posted {
            return Ok(());
        }
        self.rings.announce_sends(self.sends_posted)
    }

    /// Takes the card's next completion.
    pub fn next(&mut self, now: Duration) -> Result<Option<MadEvent>> {
        let Some(Entry { cqe, .. }) = self.completions.pop()? else { return Ok(None) };
        let completion = Completion::decode(0, &cqe);
        if completion.is_receive() {
            completion.ok()?;
            return Ok(Some(self.receive(&cqe, now)));
        }
        let Some(send) = self.in_card.get_mut(cqe.index as usize).and_then(Option::take) else {
            let registers = self.completions.card().registers();
            return Err(registers.unusable(format!("it ended no MAD of ours: {cqe:?}")));
        };
        self.in_lane[send.lane as usize] -= 1;
        if completion.fault == Some(Fault::MadTimeout) {
            self.completions.card().forget_neighbour(send.peer);
        }
        let result = Completion { id: send.id.0, ..completion }.ok().map(drop);
        Ok(Some(MadEvent::Finished { id: send.id, result }))
    }

    /// Posts the slots that are due.
    pub fn repost(&mut self, now: Duration) -> Result<()> {
        let before = self.receives_posted;
        while self.reposts.pop_front_if(|due| *due <= now).is_some() {
            let mut wqe = ReceiveWqe::new_zeroed();
            wqe.sges[0] = self.sge(self.slot(self.receives_posted), HEADER_AREA + MAD_BYTES);
            self.rings.write_receive(self.receives_posted as u32, &wqe);
            self.receives_posted += 1;
        }
        if self.receives_posted == before {
            return Ok(());
        }
        self.rings.announce_receives(self.receives_posted as u32)
    }

    pub fn next_repost(&self) -> Duration {
        self.reposts.front().copied().unwrap_or(Duration::MAX)
    }

    fn receive(&mut self, cqe: &Cqe, now: Duration) -> MadEvent {
        let mut mad = Box::new([0; MAD_BYTES]);
        self.buffers.read(self.slot(self.receives_taken) + HEADER_AREA, &mut *mad);
        self.receives_taken += 1;
        self.reposts.push_back(now.saturating_add(self.repost_delay));

        let request = self.in_card.get(cqe.immediate as usize).and_then(Option::as_ref);
        let answers = request.filter(|_| cqe.flags.contains(WcFlags::REPLY)).map(|send| send.id);
        MadEvent::Received { source: cqe.source_ip.into(), mad, answers }
    }

    /// Where the buffer of the receive with this index starts.
    fn slot(&self, index: u64) -> usize {
        SLOTS_START + (index % self.slots as u64) as usize * SLOT_BYTES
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
