//! The RX queue. It places the packets that firmware has admitted, and makes each other one current.

use std::collections::{BTreeMap, VecDeque};

use ferronic_bindings::card::map::MAX_PLACED;
use ferronic_bindings::card::words::{Event, FrameFlags, FrameKind, NotificationFlags, Place};
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::{Opcode, Syndrome};

use super::events::Events;
use super::expected::{Admitted, Expected};
use super::frame::{Frame, JUNK};
use super::lookup::Walker;
use super::registers::Context;
use super::write_engine::WriteEngine;

/// The packets that may follow one that has been placed.
#[derive(Clone, Copy)]
struct Admission {
    is_stopped: bool,
    /// It includes the last packet.
    is_whole: bool,
    middle: Opcode,
    psn: Psn,
    iova: u64,
    room: u32,
    placed: u32,
}

/// Where a QP's packets in one direction have got to.
#[derive(Clone, Copy)]
struct Run {
    /// The PSN after the last one's.
    psn: Psn,
    to_skip: u32,
}

/// The current frame, with the verdicts on it.
pub struct Current {
    pub frame: Frame,
    pub is_from_peer: bool,
    pub placed: u32,
    /// The PSN after that of the peer's last frame in its direction.
    pub next_psn: Psn,
    /// If it follows an admission: where that left off.
    pub left_off: Option<u64>,
}

#[derive(Default)]
pub struct Placer {
    waiting: VecDeque<Frame>,
    current: Option<Current>,
    /// By slot, and by whether they are for responses.
    admissions: BTreeMap<(u32, bool), Admission>,
    runs: BTreeMap<(u32, bool), Run>,
    expected: BTreeMap<u32, Expected>,
}

fn is_from_peer(frame: &Frame, context: &Context) -> bool {
    let is_own_transport = match context.settings().unreliable {
        0 => frame.opcode < Event::OtherFrame as u8,
        _ => frame.opcode != frame.rc_opcode(),
    };
    frame.kind == FrameKind::Roce
        && context.settings().connected == 1
        && (frame.qpn, frame.source) == (context.qpn(), context.route().ip)
        && is_own_transport
        && frame.payload().is_some()
}

fn middle_after(frame: &Frame) -> Opcode {
    match Opcode::from_raw(frame.rc_opcode()) {
        Some(Opcode::WriteFirst | Opcode::WriteMiddle) => Opcode::WriteMiddle,
        _ if frame.is_response() => Opcode::ReadResponseMiddle,
        _ => Opcode::SendMiddle,
    }
}

impl Placer {
    pub fn receive(&mut self, frame: Frame) {
        self.waiting.push_back(frame);
    }

    pub fn has_current(&self) -> bool {
        self.current.is_some()
    }

    pub fn current(&self) -> &Current {
        self.current.as_ref().expect("there is a current frame")
    }

    pub fn is_busy(&self) -> bool {
        self.has_current() || !self.waiting.is_empty()
    }

    pub fn expected(&mut self, slot: u32) -> &mut Expected {
        self.expected.entry(slot).or_default()
    }

    pub fn forget_reads(&mut self, slot: u32) {
        self.expected.remove(&slot);
        self.admissions.remove(&(slot, true));
        self.runs.remove(&(slot, true));
    }

    pub fn stop(&mut self, contexts: &[Context]) {
        self.admissions.values_mut().for_each(|admission| admission.is_stopped = true);
        self.runs.values_mut().for_each(|run| run.to_skip = 0);
        self.expected.values_mut().for_each(Expected::stop);
        if let Some(current) = self.current.take() {
            self.make_current(current.frame, contexts);
        }
    }

    pub fn step(&mut self, contexts: &[Context], writes: &mut WriteEngine, events: &mut Events) {
        let Some(frame) = self.waiting.pop_front_if(|_| self.current.is_none()) else { return };
        let context = &contexts[frame.slot() as usize];
        let is_marked = frame.is_marked && is_from_peer(&frame, context);
        events.notify(frame.slot(), NotificationFlags::MARKED.when(is_marked));
        let placed = self.try_place(&frame, context, writes, events).map(|()| 0);
        match placed.or_else(|| self.left_to_skip(&frame, context)) {
            Some(to_skip) => self.pass(&frame, to_skip),
            None => self.make_current(frame, contexts),
        }
    }

    /// If a frame is to be skipped: how many more are.
    fn left_to_skip(&mut self, frame: &Frame, context: &Context) -> Option<u32> {
        let oldest = self.expected(frame.slot()).oldest();
        if frame.is_response() && oldest.is_some_and(|read| read.psn == frame.psn) {
            return None;
        }
        let data = Opcode::ReadResponseFirst as u8..=Opcode::ReadResponseOnly as u8;
        let run = self.runs.get(&(frame.slot(), frame.is_response()))?;
        let follows = is_from_peer(frame, context) && frame.psn == run.psn;
        let is_skipped = follows && (!frame.is_response() || data.contains(&frame.opcode));
        run.to_skip.checked_sub(1).filter(|_| is_skipped)
    }

    /// Notes that a frame from a QP's peer has gone.
    fn pass(&mut self, frame: &Frame, to_skip: u32) {
        let run = Run { psn: frame.psn.plus(1), to_skip };
        self.runs.insert((frame.slot(), frame.is_response()), run);
    }

    fn try_place(
        &mut self,
        frame: &Frame,
        context: &Context,
        writes: &mut WriteEngine,
        events: &mut Events,
    ) -> Option<()> {
        let payload = frame.payload().filter(|_| is_from_peer(frame, context))?;
        let (slot, opcode) = (frame.slot(), Opcode::from_raw(frame.rc_opcode())?);
        let direction = (slot, frame.is_response());
        let open = self.admissions.get(&direction).copied().filter(|open| !open.is_stopped);
        let admission = match (open, opcode) {
            (None, Opcode::ReadResponseFirst | Opcode::ReadResponseOnly) => {
                let Admitted { psn, iova, bytes: room } = self.expected(slot).oldest()?;
                let middle = Opcode::ReadResponseMiddle;
                Admission { is_stopped: false, is_whole: true, middle, psn, iova, room, placed: 0 }
            }
            (Some(open), Opcode::ReadResponseLast) if open.is_whole => open,
            (Some(open), _) if opcode == open.middle && open.placed < MAX_PLACED => open,
            _ => return None,
        };
        let (bytes, mtu) = (payload.len() as u32, 1 << context.settings().mtu_log);
        let ends = matches!(opcode, Opcode::ReadResponseLast | Opcode::ReadResponseOnly);
        let fits = match ends {
            true => bytes <= mtu && bytes == admission.room,
            false => bytes == mtu && bytes < admission.room,
        };
        let is_plain = match opcode == admission.middle {
            true => !frame.flags.contains(FrameFlags::ACK_REQUEST),
            false => frame.word(0) >> 24 <= Syndrome::ACK.raw().into(),
        };
        if frame.psn != admission.psn || !fits || !is_plain {
            return None;
        }
        writes.write(slot, admission.iova, payload);
        if ends {
            self.admissions.remove(&direction);
            self.expected(slot).answer();
            events.notify(slot, NotificationFlags::PROGRESS);
        } else {
            let psn = frame.psn.plus(1);
            let placed = if admission.is_whole { 1 } else { admission.placed + 1 };
            let (iova, room) = (admission.iova + u64::from(bytes), admission.room - bytes);
            self.admissions.insert(direction, Admission { psn, placed, iova, room, ..admission });
        }
        Some(())
    }

    fn make_current(&mut self, frame: Frame, contexts: &[Context]) {
        let is_from_peer = is_from_peer(&frame, &contexts[frame.slot() as usize]);
        let direction = (frame.slot(), frame.is_response());
        let admission = self.admissions.get(&direction);
        let run = self.runs.get(&direction).filter(|_| is_from_peer);
        let next_psn = run.map_or(Psn::new(JUNK), |run| run.psn);
        let (mut placed, mut left_off) = (0, None);
        if let (true, Some(admission), Some(payload)) = (is_from_peer, admission, frame.payload()) {
            let is_next = !admission.is_stopped && frame.psn == admission.psn;
            placed = admission.placed;
            left_off =
                (is_next && payload.len() as u32 <= admission.room).then_some(admission.iova);
        }
        self.current = Some(Current { frame, is_from_peer, placed, next_psn, left_off });
    }

    /// Performs a [`Place`] for the QP in `slot`.
    pub fn place(
        &mut self,
        place: Place,
        slot: u32,
        walker: &mut Walker,
        writes: &mut WriteEngine,
    ) {
        let Current { frame, is_from_peer, left_off, .. } = self.current();
        assert!(*is_from_peer || place.whole == 0, "a stranger's frame has no known payload");
        let bytes = match place.whole {
            0 if place.skip == 1 => &[],
            0 => &frame.bytes[place.offset as usize..][..place.bytes as usize],
            _ => frame.payload().unwrap_or_default(),
        };
        let iova = match place.follow {
            0 => walker.advance(bytes.len() as u32),
            _ => left_off.expect("the frame follows an admission"),
        };
        writes.write(slot, iova, bytes);
        let admission = (place.admit == 1).then(|| {
            assert_eq!((place.finish, place.whole, place.follow), (1, 1, 0), "{place:?}");
            let (middle, psn) = (middle_after(frame), frame.psn.plus(1));
            let (iova, room) = (walker.first_bytes(walker.length()), walker.length());
            Admission { is_stopped: false, is_whole: false, middle, psn, iova, room, placed: 0 }
        });
        let finished = self.current.take_if(|_| place.finish == 1);
        if let Some(Current { frame, is_from_peer: true, .. }) = finished {
            self.pass(&frame, place.skip * place.offset);
            let direction = (frame.slot(), frame.is_response());
            match admission {
                Some(admission) => self.admissions.insert(direction, admission),
                None => self.admissions.remove(&direction),
            };
        }
    }
}
