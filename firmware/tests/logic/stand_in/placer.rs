//! The RX queue. It places the packets that firmware has admitted, and makes each other one current.

use std::collections::{BTreeMap, VecDeque};

use ferronic_bindings::card::map::MAX_PLACED;
use ferronic_bindings::card::words::{Event, FrameFlags, FrameKind, Place};
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::Opcode;

use super::frame::Frame;
use super::lookup::Walker;
use super::registers::Context;
use super::write_engine::WriteEngine;

/// The packets that may follow one that firmware placed.
struct Admission {
    is_stopped: bool,
    middle: Opcode,
    psn: Psn,
    iova: u64,
    room: u32,
    placed: u32,
}

/// The current frame, with the verdicts on it.
pub struct Current {
    pub frame: Frame,
    pub is_from_peer: bool,
    pub placed: u32,
    /// If it follows an admission: where that left off.
    pub left_off: Option<u64>,
}

#[derive(Default)]
pub struct Placer {
    waiting: VecDeque<Frame>,
    current: Option<Current>,
    /// By slot, and by whether they are for responses.
    admissions: BTreeMap<(u32, bool), Admission>,
}

fn is_from_peer(frame: &Frame, context: &Context) -> bool {
    frame.kind == FrameKind::Roce
        && context.settings().connected == 1
        && (frame.qpn, frame.source) == (context.qpn(), context.route().ip)
        && frame.opcode < Event::OtherFrame as u8
        && frame.payload().is_some()
}

fn middle_after(frame: &Frame) -> Opcode {
    match Opcode::from_raw(frame.opcode) {
        Some(Opcode::WriteFirst | Opcode::WriteMiddle) => Opcode::WriteMiddle,
        _ if frame.is_response() => Opcode::ReadResponseMiddle,
        _ => Opcode::SendMiddle,
    }
}

impl Placer {
    pub fn receive(&mut self, bytes: &[u8]) {
        self.waiting.extend(Frame::parse(bytes));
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

    pub fn stop(&mut self, contexts: &[Context], writes: &mut WriteEngine) {
        self.admissions.values_mut().for_each(|admission| admission.is_stopped = true);
        if let Some(current) = self.current.take() {
            self.judge(current.frame, contexts, writes);
        }
    }

    pub fn step(&mut self, contexts: &[Context], writes: &mut WriteEngine) {
        if let Some(frame) = self.waiting.pop_front_if(|_| self.current.is_none()) {
            self.judge(frame, contexts, writes);
        }
    }

    fn judge(&mut self, frame: Frame, contexts: &[Context], writes: &mut WriteEngine) {
        let context = &contexts[frame.slot() as usize];
        let is_from_peer = is_from_peer(&frame, context);
        let admission = self.admissions.get_mut(&(frame.slot(), frame.is_response()));
        let (mut placed, mut left_off) = (0, None);
        if let (true, Some(admission), Some(payload)) = (is_from_peer, admission, frame.payload()) {
            let (is_next, bytes) =
                (!admission.is_stopped && frame.psn == admission.psn, payload.len() as u32);
            if is_next
                && frame.opcode == admission.middle as u8
                && !frame.flags.contains(FrameFlags::ACK_REQUEST)
                && admission.placed < MAX_PLACED
                && bytes == 1 << context.settings().mtu_log
                && bytes < admission.room
            {
                writes.write(frame.slot(), admission.iova, payload);
                (admission.psn, admission.placed) = (frame.psn.plus(1), admission.placed + 1);
                admission.iova += u64::from(bytes);
                admission.room -= bytes;
                return;
            }
            placed = admission.placed;
            left_off = (is_next && bytes <= admission.room).then_some(admission.iova);
        }
        self.current = Some(Current { frame, is_from_peer, placed, left_off });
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
            Admission { is_stopped: false, middle, psn, iova, room, placed: 0 }
        });
        let finished = self.current.take_if(|_| place.finish == 1);
        if let Some(Current { frame, is_from_peer: true, .. }) = finished {
            let direction = (frame.slot(), frame.is_response());
            match admission {
                Some(admission) => self.admissions.insert(direction, admission),
                None => self.admissions.remove(&direction),
            };
        }
    }
}
