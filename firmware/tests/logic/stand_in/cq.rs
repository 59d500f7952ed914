//! A CQ: where its next entry goes, whether it is full, and when it interrupts.

use ferronic_bindings::card::words::CqControl;
use ferronic_bindings::host::completion::{Arm, Cqe, StampedCqe, WcFlags};

#[derive(Clone, Default)]
pub struct Cq {
    pub consumed: u32,
    pub has_timestamps: bool,
    ring: u64,
    entries: u32,
    vector: u32,
    has_overflowed: bool,
    is_armed_for_any: bool,
    is_armed_for_solicited: bool,
    produced: u32,
    /// `produced` just after the last solicited or failed CQE.
    last_solicited: u32,
}

impl Cq {
    pub fn open(order: CqControl, ring: u64, first: u32) -> Self {
        let (entries, vector) = (1 << order.entries_log, order.vector);
        let [consumed, produced, last_solicited] = [first; 3];
        let cq = Self { has_timestamps: order.stamped == 1, ..Self::default() };
        Self { ring, entries, vector, consumed, produced, last_solicited, ..cq }
    }

    pub fn resize(&mut self, order: CqControl, ring: u64) {
        (self.ring, self.entries) = (ring, 1 << order.entries_log);
    }

    /// Returns the interrupts to raise, a bit for each vector.
    pub fn arm(&mut self, arm: Arm) -> u32 {
        self.is_armed_for_solicited |= arm.solicited_only();
        self.is_armed_for_any |= !arm.solicited_only();
        let fitting = if arm.solicited_only() { self.last_solicited } else { self.produced };
        self.fire_if(self.produced.wrapping_sub(fitting) < arm.unseen(self.produced))
    }

    /// Gives a CQE its sequence number. Returns its IOVA and the interrupts to raise, if it fits.
    pub fn append(&mut self, cqe: &mut Cqe) -> Option<(u64, u32)> {
        assert_ne!(self.entries, 0, "a CQE goes to a CQ that was never opened");
        self.has_overflowed |= self.produced.wrapping_sub(self.consumed) >= self.entries;
        if self.has_overflowed {
            return None;
        }
        let entry = if self.has_timestamps { size_of::<StampedCqe>() } else { size_of::<Cqe>() };
        let iova = self.ring
            + ((self.produced % self.entries + 1) as usize * entry - size_of::<Cqe>()) as u64;
        self.produced = self.produced.wrapping_add(1);
        cqe.sequence = self.produced;
        let is_solicited = cqe.status != 0 || cqe.flags.contains(WcFlags::SOLICITED);
        if is_solicited {
            self.last_solicited = self.produced;
        }
        let fires = self.is_armed_for_any || self.is_armed_for_solicited && is_solicited;
        Some((iova, self.fire_if(fires)))
    }

    fn fire_if(&mut self, fires: bool) -> u32 {
        self.is_armed_for_any &= !fires;
        self.is_armed_for_solicited &= !fires;
        u32::from(fires) << self.vector
    }
}
