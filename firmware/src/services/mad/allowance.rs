//! Keeps a flood of MADs from filling the card's frame buffer, where no slot can save a reply.
//!
//! Delivering a MAD costs the hart several times as much as dropping it. A host that reposts at once
//! never runs out of slots, so without a limit the hart would fall ever further behind.

/// Even a hart that is never idle delivers one MAD in this many ticks. That is more than the CM can
/// answer, so other traffic cannot keep connections from being made.
const TRICKLE: u32 = 32;

/// A leaky bucket for the MADs that hold no slot. It empties whenever no frame is waiting.
pub struct Allowance {
    /// In ticks, as it stood at `latest`.
    debt: u32,
    latest: u32,
}

impl Allowance {
    pub const fn new() -> Self {
        Self { debt: 0, latest: 0 }
    }

    /// Whether one more may be delivered. A burst as large as the host has `slots` for may.
    pub fn permits(&self, slots: u32, now: u32) -> bool {
        self.debt_at(now) / TRICKLE < slots
    }

    pub fn spend(&mut self, now: u32) {
        (self.debt, self.latest) = (self.debt_at(now) + TRICKLE, now);
    }

    /// The hart has caught up.
    pub fn renew(&mut self) {
        self.debt = 0;
    }

    fn debt_at(&self, now: u32) -> u32 {
        self.debt.saturating_sub(now.wrapping_sub(self.latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hart_that_stays_behind_delivers_a_burst_and_then_a_trickle() {
        let deliver = |allowance: &mut Allowance, now: u32| {
            allowance.permits(4, now).then(|| allowance.spend(now)).is_some()
        };
        let burst = |allowance: &mut _, now| (0..9).filter(|_| deliver(allowance, now)).count();
        let mut allowance = Allowance::new();
        assert_eq!(burst(&mut allowance, 100), 4);
        let times: Vec<_> = (101..200).filter(|&now| deliver(&mut allowance, now)).collect();
        assert_eq!(times, [101, 133, 165, 197]);

        allowance.renew();
        assert_eq!(burst(&mut allowance, 200), 4);
        // A pause earns another burst too, though other traffic never lets the hart catch up.
        assert_eq!(burst(&mut allowance, 200 + 4 * TRICKLE), 4);
    }
}
