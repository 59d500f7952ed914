//! Lookups, which turn a WQE or a range into host memory, and the MR cache that they go through.
//!
//! A lookup takes a few cycles, and only the reading of its result waits for it. So the transport
//! starts one early, and makes its other checks meanwhile.

use core::mem::offset_of;

use ferronic_bindings::card::words::{self, LookupStatus, MrAction, MrControl, Rights};
use ferronic_bindings::host::work::{SendFlags, SendWqe, Sge};
use ferronic_bindings::ids::{Key, Psn};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::hardware::{Hardware, join, split, stage_data};

/// The hart's lookup unit.
#[derive(Clone, Copy)]
pub struct Lookup<H>(pub H);

/// How a lookup ended, and what kind of send WQE it found.
#[derive(Clone, Copy)]
pub struct Found(u32);

impl Found {
    const NONE: words::Lookup = words::Lookup::unpack(0);
    pub const SIGNALED: u32 = words::Lookup { signaled: 1, ..Self::NONE }.pack();
    pub const AWAITS_DATA: u32 = words::Lookup { awaits_data: 1, ..Self::NONE }.pack();

    /// Whether the payload is ready, and no fence flag stands in the way.
    pub fn is_plain(self) -> bool {
        self.0 <= u8::MAX.into()
    }

    pub fn status(self) -> LookupStatus {
        let status = words::Lookup::unpack(self.0).status;
        LookupStatus::from_raw(status as u8).unwrap_or(LookupStatus::Irregular)
    }

    pub fn is(self, status: LookupStatus) -> bool {
        words::Lookup::unpack(self.0).status == status as u32
    }

    pub fn has_fence(self) -> bool {
        words::Lookup::unpack(self.0).fence != 0
    }

    /// The low bits of the WQE's opcode, with [`Self::SIGNALED`] and [`Self::AWAITS_DATA`].
    pub fn kind(self) -> u32 {
        self.0 & u32::from(u8::MAX)
    }
}

impl<H: Hardware> Lookup<H> {
    fn skip(self, offset: u32) {
        if offset != 0 {
            self.0.write(|r| &r.offset, offset);
        }
    }

    /// Starts on the message of a send WQE, from `offset` on.
    pub fn start_send(self, index: u32, offset: u32) {
        self.skip(offset);
        self.0.write(|r| &r.look_up_send, index);
    }

    /// Starts on the piece of a READ's or an atomic's buffer that holds `offset`.
    pub fn start_read(self, index: u32, offset: u32) {
        self.skip(offset);
        self.0.write(|r| &r.look_up_read, index);
    }

    /// Likewise for a receive.
    pub fn start_receive(self, index: u32, offset: u32) {
        self.skip(offset);
        self.0.write(|r| &r.look_up_receive, index);
    }

    /// Starts on the memory that the current packet's RETH names.
    pub fn start_reth(self, rights: Rights) {
        self.0.write(|r| &r.look_up_reth, rights.0);
    }

    /// Starts on a range, from `offset` on.
    pub fn start_range(self, range: &Sge, offset: u32, rights: Rights) {
        let [low, high] = split(range.address);
        self.0.write(|r| &r.range[0], low);
        self.0.write(|r| &r.range[1], high);
        self.0.write(|r| &r.range[2], range.length);
        self.0.write(|r| &r.range[3], range.key.get());
        self.skip(offset);
        self.0.write(|r| &r.look_up_range, rights.0);
    }

    /// Makes the payload a buffer that the driver has lent to the card, and that has no key.
    pub fn take_unchecked(self, iova: u64, length: u32) {
        self.start_range(&Sge { address: iova, length, key: Key::new(0) }, 0, Rights::UNCHECKED);
    }

    /// Goes on after a miss, which the MR cache must now know.
    pub fn resume(self) {
        self.0.write(|r| &r.resume, 0);
    }

    pub fn result(self) -> Found {
        Found(self.0.read(|r| &r.lookup))
    }

    /// Bytes in the payload.
    pub fn length(self) -> u32 {
        self.0.read(|r| &r.length)
    }

    /// The PSN after the payload's packets, if they start at `first`.
    pub fn end_psn(self, first: Psn) -> Psn {
        Psn::from_register(first.to_register().wrapping_add(self.0.read(|r| &r.packets)))
    }

    /// Whether the payload starts at a multiple of this many bytes.
    pub fn is_aligned(self, bytes: u32) -> bool {
        self.0.read(|r| &r.iova_low).is_multiple_of(bytes)
    }

    /// The range that missed, and what it is wanted for.
    pub fn missed(self) -> (Sge, Rights) {
        let word = |index: usize| self.0.read(|r| &r.missed[index]);
        let range =
            Sge { address: join(word(0), word(1)), length: word(2), key: Key::new(word(3)) };
        (range, Rights(self.0.read(|r| &r.missed_rights)))
    }

    fn wqe_word(self, offset: usize) -> u32 {
        self.0.read(|r| &r.wqe[offset / 4 % r.wqe.len()])
    }

    /// The send WQE's opcode, flags and count.
    pub fn wqe_head(self) -> (u8, SendFlags, u8) {
        let [opcode, flags, count, _] = self.wqe_word(0).to_le_bytes();
        (opcode, SendFlags(flags), count)
    }

    pub fn wqe_immediate(self) -> u32 {
        self.wqe_word(offset_of!(SendWqe, immediate))
    }

    /// The send WQE's detail, as one of the structures that it can hold.
    pub fn wqe_detail<T: FromBytes + IntoBytes>(self) -> T {
        self.wqe_part(offset_of!(SendWqe, detail))
    }

    /// The first SGE of a send WQE.
    pub fn wqe_first_sge(self) -> Sge {
        self.wqe_part(offset_of!(SendWqe, sges))
    }

    #[inline(always)]
    fn wqe_part<T: FromBytes + IntoBytes>(self, offset: usize) -> T {
        let mut part = T::new_zeroed();
        for (index, word) in part.as_mut_bytes().as_chunks_mut().0.iter_mut().enumerate() {
            *word = self.wqe_word(offset + 4 * index).to_le_bytes();
        }
        part
    }
}

/// What the MR cache holds of a region.
#[derive(Clone, Copy, Debug, FromZeros)]
pub struct CachedRegion {
    pub key: Key,
    pub pd: u32,
    pub rights: Rights,
    pub address: u64,
    pub length: u64,
    pub iova: u64,
}

/// The hart's MR cache.
pub struct MrCache<H>(pub H);

impl<H: Hardware> MrCache<H> {
    fn control(self, action: MrAction, rights: Rights, pd: u32) {
        let order = MrControl { action: action as u32, rights: rights.0, pd };
        self.0.write(|r| &r.mr_control, order.pack());
    }

    pub fn fill(self, region: &CachedRegion) {
        let [[a, b], [c, d], [e, f]] = [region.address, region.length, region.iova].map(split);
        stage_data(self.0, [region.key.get(), 0, a, b, c, d, e, f]);
        self.control(MrAction::Fill, region.rights, region.pd);
    }

    pub fn forget(self, key: Key) {
        stage_data(self.0, [key.get()]);
        self.control(MrAction::Forget, Rights::NONE, 0);
    }

    pub fn forget_all(self) {
        self.control(MrAction::ForgetAll, Rights::NONE, 0);
    }
}
