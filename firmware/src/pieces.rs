//! Walks a scatter/gather list: out to the transmitter, or in from the presented frame.

use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_MESSAGE};
use ferronic_bindings::host::work::{SendFlags, SendWqe, Sge};
use ferronic_bindings::wire::roce::Opcode;

use crate::hardware::{Datapath, Hardware};
use crate::hart::Hart;
use crate::keys::{Domain, Purpose};

/// The entries that a send WQE uses, if its count is in range.
#[inline(always)]
pub fn list(wqe: &SendWqe) -> &[Sge] {
    wqe.sges.get(..wqe.count.into()).unwrap_or(&[])
}

/// Bytes in a send WQE's message.
#[inline(always)]
pub fn message_length(wqe: &SendWqe) -> Result<u32, Fault> {
    let length = if wqe.flags.contains(SendFlags::INLINE) {
        let length = wqe.count.into();
        return if length <= MAX_INLINE { Ok(length) } else { Err(Fault::MalformedWqe) };
    } else if wqe.count == 1 {
        wqe.sges[0].length
    } else {
        let sges = wqe.sges.get(..wqe.count.into()).ok_or(Fault::MalformedWqe)?;
        sges.iter().fold(0u32, |sum, sge| sum.saturating_add(sge.length))
    };
    if length <= MAX_MESSAGE { Ok(length) } else { Err(Fault::MessageTooLong) }
}

/// Where the inline data of the send WQE at this address is. The WQE is aligned, so there is no carry.
#[inline(always)]
pub const fn inline_data(entry: u64) -> u64 {
    entry | core::mem::offset_of!(SendWqe, sges) as u64
}

/// A range of a message.
#[derive(Clone, Copy)]
pub struct Span {
    pub offset: u32,
    pub bytes: u32,
}

/// The part of a span that lies in one SGE.
pub struct Piece {
    pub iova: u64,
    pub bytes: u32,
    /// Bytes of the span that come after it.
    pub rest: u32,
    /// Bytes of the SGE that come after it.
    pub room: u32,
}

/// The packets that hardware may place after the presented one.
#[derive(Clone, Copy)]
pub struct Sequel {
    pub opcode: Opcode,
    pub packets: u32,
    pub mtu_log: u8,
}

impl Sequel {
    /// Stages as many as fit in `room` bytes, and returns whether any did.
    #[inline(always)]
    pub fn stage(self, hw: impl Hardware, room: u32) -> bool {
        let packets = self.packets.min(room >> self.mtu_log);
        if packets != 0 {
            hw.stage_coalesce(self.opcode, packets, self.mtu_log);
        }
        packets != 0
    }
}

impl<H: Hardware> Hart<H> {
    /// Visits the pieces of a span that is not empty, once each one's whole SGE has been checked.
    #[inline(always)]
    pub fn walk(
        &mut self,
        (domain, purpose): (Domain, Purpose),
        sges: &[Sge],
        span: Span,
        mut visit: impl FnMut(Piece),
    ) -> Result<(), Fault> {
        let Span { offset: mut skip, bytes: mut rest } = span;
        for sge in sges {
            if skip >= sge.length {
                skip -= sge.length;
                continue;
            }
            let iova = self.translate(domain, purpose, sge.key, sge.address, sge.length)?;
            let bytes = rest.min(sge.length - skip);
            rest -= bytes;
            visit(Piece {
                iova: iova + u64::from(skip),
                bytes,
                rest,
                room: sge.length - skip - bytes,
            });
            if rest == 0 {
                return Ok(());
            }
            skip = 0;
        }
        Err(Fault::ReceiveTooShort)
    }

    /// Checks every entry.
    #[inline(never)]
    pub fn check(&mut self, domain: Domain, purpose: Purpose, sges: &[Sge]) -> Result<(), Fault> {
        for sge in sges.iter().filter(|sge| sge.length != 0) {
            self.translate(domain, purpose, sge.key, sge.address, sge.length)?;
        }
        Ok(())
    }

    /// Stages a span of a send WQE's message as a run's payload. `entry` gives the WQE's address
    /// in the host's ring, from which inline data is read.
    #[inline(always)]
    pub fn gather(
        &mut self,
        domain: Domain,
        wqe: &SendWqe,
        entry: impl FnOnce() -> u64,
        span: Span,
    ) -> Result<(), Fault> {
        let hw = self.hw;
        hw.write(|r| &r.bytes, span.bytes);
        if span.bytes == 0 {
            return Ok(());
        }
        if wqe.flags.contains(SendFlags::INLINE) {
            hw.stage_gather(0, inline_data(entry()), span.bytes);
            return Ok(());
        }
        self.gather_list(domain, list(wqe), span)
    }

    #[inline(never)]
    fn gather_list(&mut self, domain: Domain, sges: &[Sge], span: Span) -> Result<(), Fault> {
        let (hw, mut number) = (self.hw, 0);
        self.walk((domain, Purpose::SEND), sges, span, |piece| {
            hw.stage_gather(number, piece.iova, piece.bytes);
            number += 1;
        })
    }

    /// Places a span that is not empty from the frame, where it starts at byte `from`, and on
    /// success finishes the frame. Returns whether hardware will place any of the `sequel`.
    #[inline(always)]
    pub fn scatter(
        &mut self,
        rights: (Domain, Purpose),
        sges: &[Sge],
        span: Span,
        from: u32,
        sequel: Sequel,
    ) -> Result<bool, Fault> {
        // Nearly every span lies in a first entry whose key is cached.
        if let Some(sge) = sges.first()
            && let Some(room) = sge.length.checked_sub(span.offset + span.bytes)
            && let Some(iova) =
                self.keys.lookup(rights.0, rights.1, sge.key, sge.address, sge.length)
        {
            let coalescing = sequel.stage(self.hw, room);
            self.hw.place(iova + u64::from(span.offset), from, span.bytes, true);
            return Ok(coalescing);
        }
        self.scatter_list(rights, sges, span, from, sequel)
    }

    #[cold]
    #[inline(never)]
    fn scatter_list(
        &mut self,
        rights: (Domain, Purpose),
        sges: &[Sge],
        span: Span,
        from: u32,
        sequel: Sequel,
    ) -> Result<bool, Fault> {
        let (hw, mut from, mut coalescing) = (self.hw, from, false);
        self.walk(rights, sges, span, |piece| {
            if piece.rest == 0 {
                coalescing = sequel.stage(hw, piece.room);
            }
            hw.place(piece.iova, from, piece.bytes, piece.rest == 0);
            from += piece.bytes;
        })?;
        Ok(coalescing)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_message_length_is_checked_without_overflow() {
        let length = |flags, count, lengths: [u32; 4]| {
            let sges = lengths.map(|length| Sge { length, ..Sge::new_zeroed() });
            message_length(&SendWqe { flags, count, sges, ..SendWqe::new_zeroed() })
        };
        assert_eq!(length(SendFlags::NONE, 0, [9; 4]), Ok(0));
        assert_eq!(length(SendFlags::NONE, 3, [1, 0, 2, 4]), Ok(3));
        assert_eq!(length(SendFlags::NONE, 2, [1 << 30; 4]), Ok(MAX_MESSAGE));
        assert_eq!(length(SendFlags::NONE, 4, [1 << 30; 4]), Err(Fault::MessageTooLong));
        assert_eq!(length(SendFlags::NONE, 5, [1; 4]), Err(Fault::MalformedWqe));
        assert_eq!(length(SendFlags::INLINE, 64, [9; 4]), Ok(64));
        assert_eq!(length(SendFlags::INLINE, 65, [9; 4]), Err(Fault::MalformedWqe));
    }
}
