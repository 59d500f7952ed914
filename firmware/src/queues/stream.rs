//! A TX stream of the current QP: which of its descriptors the transmitter has finished with.
//!
//! Hardware shows the tag of the last descriptor that has retired, and raises no event for it unless
//! asked. A tag is a PSN above a serial number of one byte, whose meaning is its user's.

use ferronic_bindings::card::words::Action;
use ferronic_bindings::ids::Psn;

use super::scheduler::Scheduler;
use crate::hal::{Hardware, Order, StreamKind, Transmitter};

// So the descriptors in a stream never have two serial numbers that are a lap apart.
const _: () = assert!(ferronic_bindings::card::map::TX_DESCRIPTORS < u8::MAX as u32);

/// The name of a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag(pub u32);

impl Tag {
    pub fn new(psn: Psn, serial: u8) -> Self {
        Self(psn.to_register() | u32::from(serial))
    }

    pub fn psn(self) -> Psn {
        Psn::from_register(self.0 & !u32::from(u8::MAX))
    }

    pub fn serial(self) -> u8 {
        self.0 as u8
    }
}

/// The requests of a QP, or with `RESPONSES` its responses.
pub struct Stream<const RESPONSES: bool> {
    /// That of the last descriptor queued. No two in the stream at once may have the same.
    pub last: Tag,
    /// A marker is on its way.
    is_marked: bool,
}

impl<const RESPONSES: bool> Stream<RESPONSES> {
    const KIND: StreamKind = if RESPONSES { StreamKind::Responses } else { StreamKind::Requests };

    /// Takes over from the slot's last QP, whose descriptors have all retired.
    pub fn new(hw: impl Hardware) -> Self {
        Self { last: Self::retired(hw), is_marked: false }
    }

    pub fn retired(hw: impl Hardware) -> Tag {
        Tag(Transmitter(hw).retired(Self::KIND))
    }

    /// The descriptor that the last notification reports as unreadable.
    pub fn unreadable(hw: impl Hardware) -> Tag {
        Tag(Transmitter(hw).fault_tag(Self::KIND))
    }

    /// Whether the card has finished with every descriptor.
    pub fn is_idle(&self, hw: impl Hardware) -> bool {
        Self::retired(hw) == self.last
    }

    /// Stops what has not left yet.
    pub fn abort(&self, hw: impl Hardware) {
        if !self.is_idle(hw) {
            Transmitter(hw).start(Order::about(Self::KIND, Action::Abort));
        }
    }

    /// Has the QP looked at again once what is queued now has retired.
    #[cold]
    #[inline(never)]
    pub fn mark(&mut self, hw: impl Hardware, scheduler: &mut Scheduler, slot: u32) {
        if !self.is_marked && scheduler.claim_descriptor(hw, slot) {
            let marker = Order::about(Self::KIND, Action::Marker).notify(true);
            Transmitter(hw).queue(self.last.0, marker);
            self.is_marked = true;
        }
    }

    /// Whether it is idle. If not, the QP is looked at again when that may have changed.
    pub fn await_idle(&mut self, hw: impl Hardware, scheduler: &mut Scheduler, slot: u32) -> bool {
        let is_idle = self.is_idle(hw);
        if !is_idle {
            self.mark(hw, scheduler, slot);
        }
        is_idle
    }

    /// Handles a notification that a descriptor of the QP has retired, which may have been the marker.
    pub fn handle_retirement(&mut self) {
        self.is_marked = false;
    }
}
