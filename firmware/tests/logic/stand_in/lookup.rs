//! Lookups, which take a WQE or a range through the MR cache as `sgl_walker.sv` does.

use std::collections::VecDeque;

use ferronic_bindings::card::words::{Lookup, LookupStatus, Rights};
use ferronic_bindings::host::limits::{
    MAX_INLINE, MAX_MESSAGE, MAX_SGES, NARROW_INLINE, NARROW_SGES,
};
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe, Sge, WideSendWqe};
use zerocopy::FromZeros;

use super::mr_cache::MrCache;
use super::work_queues::Queue;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Range,
    /// The whole SGL of a send WQE.
    Send,
    /// One piece of the SGL of a send WQE.
    Read,
    /// One piece of the SGL of a receive WQE.
    Receive,
}

/// The host memory that a lookup has found.
#[derive(Clone, Default)]
pub struct Payload {
    /// The IOVA and the length of each piece.
    pub pieces: VecDeque<(u64, u32)>,
    pub length: u32,
    /// Bytes that the lookup passed over.
    pub offset: u32,
}

pub struct Walker {
    pub mr_cache: MrCache,
    pub status: LookupStatus,
    pub rights: Rights,
    payload: Payload,
    mode: Mode,
    /// The index of the last WQE looked up, and whatever was in its place.
    wqe: (u32, SendWqe),
    is_wqe_held: bool,
    /// The later SGEs of a wide WQE, and how many ranges are left when they replace its first ones.
    later_sges: Option<([Sge; NARROW_SGES as usize], usize)>,
    pd: u32,
    /// The ranges that are left, and the bytes of them to pass over.
    ranges: VecDeque<Sge>,
    skip: u32,
}

/// Whether its response fills its SGL.
fn has_buffer(wqe: &SendWqe) -> bool {
    use SendOpcode::{CompareSwap, FetchAdd, Read};
    matches!(SendOpcode::from_raw(wqe.opcode), Some(Read | CompareSwap | FetchAdd))
}

fn awaits_data(wqe: &SendWqe) -> bool {
    has_buffer(wqe) || wqe.opcode == SendOpcode::AtomicWrite as u8
}

fn is_regular(wqe: &SendWqe, is_wide: bool) -> bool {
    use SendOpcode::*;
    let (most_sges, most_inline) =
        if is_wide { (MAX_SGES, MAX_INLINE) } else { (NARROW_SGES, NARROW_INLINE) };
    match SendOpcode::from_raw(wqe.opcode) {
        None | Some(LocalInvalidate | BindWindow | RegisterMr | SendMad | CancelMad) => false,
        Some(AtomicWrite) => wqe.flags.contains(SendFlags::INLINE) && wqe.count == 8,
        _ if wqe.flags.contains(SendFlags::INLINE) => {
            !has_buffer(wqe) && u32::from(wqe.count) <= most_inline
        }
        Some(CompareSwap | FetchAdd) => wqe.count == 1 && wqe.sges[0].length == 8,
        _ => u32::from(wqe.count) <= most_sges,
    }
}

impl Walker {
    pub fn new() -> Self {
        Self {
            mr_cache: MrCache::new(),
            status: LookupStatus::Absent,
            rights: Rights::NONE,
            payload: Payload::default(),
            mode: Mode::Range,
            wqe: (0, SendWqe::new_zeroed()),
            is_wqe_held: false,
            later_sges: None,
            pd: 0,
            ranges: VecDeque::new(),
            skip: 0,
        }
    }

    fn start(&mut self, mode: Mode, offset: u32, rights: Rights, pd: u32) {
        (self.mode, self.skip, self.rights, self.pd) = (mode, offset, rights, pd);
        self.later_sges = None;
        (self.payload.length, self.payload.offset) = (0, offset);
        self.payload.pieces.clear();
        self.ranges.clear();
    }

    pub fn start_range(&mut self, range: Sge, offset: u32, rights: Rights, pd: u32) {
        self.start(Mode::Range, offset, rights, pd);
        self.ranges.push_back(range);
        self.walk();
    }

    pub fn start_wqe(&mut self, mode: Mode, queue: &Queue, index: u32, offset: u32, pd: u32) {
        let (status, WideSendWqe { wqe, more_sges, .. }) = queue.find(index);
        let (sges, is_wide) = (wqe.sges.into_iter().chain(more_sges), queue.ring.is_wide);
        let rights = Rights::LOCAL_WRITE.when(mode != Mode::Send || has_buffer(&wqe))
            | Rights::HELD.when(mode != Mode::Receive);
        self.start(mode, offset, rights, if mode == Mode::Receive { queue.pd } else { pd });
        (self.status, self.wqe) = (status, (index, wqe));
        self.is_wqe_held = status == LookupStatus::Ready;
        if !self.is_wqe_held {
            return;
        } else if mode == Mode::Receive {
            self.ranges.extend(sges.take((NARROW_SGES * queue.ring.width()) as usize));
        } else if !is_regular(&wqe, is_wide) || mode == Mode::Read && !has_buffer(&wqe) {
            self.status = LookupStatus::Irregular;
            return;
        } else if wqe.flags.contains(SendFlags::INLINE) {
            // The transmitter reads inline data from the host's ring.
            let address = queue.ring.inline_data(index);
            self.ranges.push_back(Sge { address, length: wqe.count.into(), ..wqe.sges[0] });
            self.rights = rights | Rights::UNCHECKED;
        } else {
            self.ranges.extend(sges.take(wqe.count.into()));
        }
        let later = self.ranges.len().saturating_sub(NARROW_SGES as usize);
        self.later_sges = (later != 0).then_some((more_sges, later + 1));
        self.walk();
    }

    /// The buffer of the READ that the last lookup found, if that has one SGE at most.
    pub fn plain_read(&self) -> Option<(u64, u32)> {
        let wqe = &self.wqe.1;
        assert!(self.mode == Mode::Send && self.status == LookupStatus::Ready && awaits_data(wqe));
        let piece = self.payload.pieces.front().copied().unwrap_or_default();
        (wqe.opcode == SendOpcode::Read as u8 && wqe.count <= 1).then_some(piece)
    }

    pub fn resume(&mut self) {
        assert_eq!(self.status, LookupStatus::Miss, "only a lookup that has missed can resume");
        self.walk();
    }

    fn walk(&mut self) {
        self.status = self.gather();
    }

    fn gather(&mut self) -> LookupStatus {
        let scatters = matches!(self.mode, Mode::Read | Mode::Receive);
        while let Some(range) = self.ranges.front() {
            if let Some((sges, _)) = self.later_sges.take_if(|later| later.1 == self.ranges.len()) {
                self.wqe.1.sges = sges;
            }
            // A range that is empty, or lies before the offset, needs no key.
            if self.skip < range.length {
                let Some(iova) = self.mr_cache.translate(range, self.pd, self.rights) else {
                    return LookupStatus::Miss;
                };
                let bytes = range.length - self.skip;
                if self.mode == Mode::Send && bytes > MAX_MESSAGE - self.payload.length {
                    return LookupStatus::Irregular;
                }
                self.payload.pieces.push_back((iova + u64::from(self.skip), bytes));
                self.payload.length += bytes;
                if scatters {
                    return LookupStatus::Ready;
                }
            }
            self.skip = self.skip.saturating_sub(range.length);
            self.ranges.pop_front();
        }
        if scatters { LookupStatus::Exhausted } else { LookupStatus::Ready }
    }

    pub fn result(&self) -> Lookup {
        let (plain, wqe) =
            (Lookup { status: self.status as u32, ..Lookup::default() }, &self.wqe.1);
        if self.mode != Mode::Send {
            return plain;
        }
        Lookup {
            opcode: wqe.opcode.into(),
            signaled: wqe.flags.contains(SendFlags::SIGNALED).into(),
            awaits_data: awaits_data(wqe).into(),
            fence: wqe.flags.contains(SendFlags::FENCE).into(),
            ..plain
        }
    }

    /// Bytes found so far, however the lookup ended.
    pub fn length(&self) -> u32 {
        self.payload.length
    }

    pub fn missed(&self) -> Sge {
        assert_eq!(self.status, LookupStatus::Miss, "nothing has missed");
        self.ranges[0]
    }

    /// The last WQE looked up, and its index.
    pub fn wqe(&self) -> &(u32, SendWqe) {
        assert!(self.is_wqe_held, "a WQE is used that the card does not hold");
        &self.wqe
    }

    pub fn payload(&self) -> &Payload {
        assert_eq!(self.status, LookupStatus::Ready, "a payload is used that is not ready");
        &self.payload
    }

    /// Where the payload's first bytes are, which must lie in one piece.
    pub fn first_bytes(&self, bytes: u32) -> u64 {
        let (iova, room) = self.payload().pieces.front().copied().unwrap_or_default();
        assert!(bytes <= room, "{bytes} bytes do not fit a piece of {room}");
        iova
    }

    /// The same, and moves past them.
    pub fn advance(&mut self, bytes: u32) -> u64 {
        if bytes == 0 {
            return 0;
        }
        let (iova, payload) = (self.first_bytes(bytes), &mut self.payload);
        payload.pieces[0] = (iova + u64::from(bytes), payload.pieces[0].1 - bytes);
        payload.length -= bytes;
        iova
    }
}
