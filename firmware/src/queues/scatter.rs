//! Places bytes of the current packet in the SGL of a receive, or of a READ.
//!
//! Hardware finds one piece of the SGL at a time, and checks the key of that SGE alone. So an SGE that
//! the message never reaches may hold anything.

use ferronic_bindings::card::words::LookupStatus;
use ferronic_bindings::host::completion::Fault;

use super::keys;
use crate::hal::{Hardware, Lookup, Packet, Side, WorkQueue};

/// A place in the SGL of a WQE of the current QP, which must be the oldest that its queue needs.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub side: Side,
    pub index: u32,
    pub offset: u32,
}

impl Cursor {
    /// Starts the lookup on which the other methods rely.
    #[inline(always)]
    pub fn look_up(self, hw: impl Hardware) {
        match self.side {
            Side::Send => Lookup(hw).start_read(self.index, self.offset),
            Side::Receive => Lookup(hw).start_receive(self.index, self.offset),
        }
    }

    /// Waits until the card holds the WQE. Its fetch is under way, so that is a round trip at most.
    pub fn await_wqe(self, hw: impl Hardware) -> Result<(), Fault> {
        while Lookup(hw).result().is(LookupStatus::Absent) {
            hw.keep_alive();
            WorkQueue(hw, self.side).release(self.index);
            self.look_up(hw);
        }
        let is_unreadable = Lookup(hw).result().is(LookupStatus::Unreadable);
        if is_unreadable { Err(Fault::QueueDmaFault) } else { Ok(()) }
    }

    /// Checks that a receive has room for a whole message, which is not empty, before any of it is written.
    /// The lookup must be at the receive's start, and is there again afterwards.
    pub fn require_room(self, hw: impl Hardware, bytes: u32) -> Result<(), Fault> {
        self.await_wqe(hw)?;
        Self { offset: bytes.saturating_sub(1), ..self }.look_up(hw);
        let is_short = Lookup(hw).result().is(LookupStatus::Exhausted);
        self.look_up(hw);
        if is_short { Err(Fault::ReceiveTooShort) } else { Ok(()) }
    }

    /// Ends the lookup, and returns how many bytes its piece has.
    pub fn piece(self, hw: impl Hardware, pd: u32) -> Result<u32, Fault> {
        self.await_wqe(hw)?;
        match (keys::resolve_misses(hw, pd)?.status(), self.side) {
            (LookupStatus::Ready, _) => Ok(Lookup(hw).length()),
            (_, Side::Receive) => Err(Fault::ReceiveTooShort),
            // The host has changed the WQE since it was sent.
            (_, Side::Send) => Err(Fault::MalformedWqe),
        }
    }

    /// Passes over `bytes`, and has `copy` fill each part of them. That gets how many are done and how
    /// many to do, and must move the lookup on by as many.
    #[inline(always)]
    pub fn fill<H: Hardware>(
        &mut self,
        hw: H,
        pd: u32,
        bytes: u32,
        copy: impl Fn(u32, u32),
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done != bytes {
            let mut room = if Lookup(hw).result().is_plain() { Lookup(hw).length() } else { 0 };
            if room == 0 {
                room = self.next_piece(hw, pd)?;
            }
            let part = room.min(bytes - done);
            copy(done, part);
            (done, self.offset) = (done + part, self.offset + part);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn next_piece(self, hw: impl Hardware, pd: u32) -> Result<u32, Fault> {
        self.look_up(hw);
        self.piece(hw, pd)
    }

    /// Places the packet's payload of `bytes`, and on success finishes the packet. If more of the message
    /// is to come, hardware goes on to place it, unless the piece is longer than `rest`.
    ///
    /// Without `GENERAL`, an error only means that the first piece would not do.
    #[inline(always)]
    pub fn place<const GENERAL: bool>(
        self,
        hw: impl Hardware,
        pd: u32,
        bytes: u32,
        rest: Option<u32>,
    ) -> Result<(), Fault> {
        let (found, room) = (Lookup(hw).result(), Lookup(hw).length());
        if found.is_plain() && room >= bytes && rest.is_none_or(|rest| room <= rest) {
            Packet(hw).place(rest.is_some());
            Ok(())
        } else if GENERAL {
            self.place_in_parts(hw, pd, rest.unwrap_or(0))
        } else {
            Err(Fault::ReceiveTooShort)
        }
    }

    #[cold]
    #[inline(never)]
    fn place_in_parts(mut self, hw: impl Hardware, pd: u32, rest: u32) -> Result<(), Fault> {
        let packet = Packet(hw);
        let (from, bytes) = (packet.payload_at(), packet.payload_bytes());
        if bytes != 0
            && let room = self.piece(hw, pd)?
            && room >= bytes
        {
            packet.place(room <= rest);
            return Ok(());
        }
        self.fill(hw, pd, bytes, |done, part| packet.place_part(from + done, part))?;
        packet.finish();
        Ok(())
    }
}
