//! How long a QP's path is, which is what a round trip takes with no queue.
//!
//! The shortest round trip is no proof of that, since a QP may never have seen the queue empty. So a path counts
//! as long only once its round trip has stayed the same while the window grew.

/// Nanoseconds by which round trips vary on an idle path.
pub const JITTER: u32 = 1500;
pub const LONGEST: u32 = 2_000_000;
/// The shortest round trip is forgotten after about this many ticks, in case the route has changed.
const MEMORY: u32 = 1 << 20;

/// Every length is in nanoseconds.
pub struct Path {
    /// The longest that it believes without proof, and the longest that it believes now.
    pub assumed: u32,
    believed: u32,
    /// The shortest round trip: of late, and since `since`.
    pub shortest: u32,
    next_shortest: u32,
    since: u32,
    was_steady: bool,
}

impl Path {
    #[inline(always)]
    pub fn new(assumed: u32) -> Self {
        let (shortest, next_shortest) = (u32::MAX, u32::MAX);
        Self { assumed, believed: assumed, shortest, next_shortest, since: 0, was_steady: false }
    }

    /// Its length, as far as that is believed.
    #[inline(always)]
    pub fn length(&self) -> u32 {
        self.shortest.min(self.believed)
    }

    /// Its length, if the shortest round trip had no queue.
    #[inline(always)]
    pub fn apparent_length(&self) -> u32 {
        self.shortest.min(LONGEST)
    }

    /// How much of a round trip was spent in queues.
    #[inline(always)]
    pub fn wait_in(&self, round_trip: u32) -> u32 {
        round_trip.saturating_sub(self.length() + JITTER)
    }

    /// Notes a round trip, and returns whether it is steady: much the same as the shortest before it, or
    /// shorter by no more than `fall`.
    #[inline(always)]
    pub fn measure(&mut self, now: u32, round_trip: u32, fall: u32) -> bool {
        let is_steady = round_trip.saturating_add(fall) >= self.shortest
            && round_trip.saturating_sub(JITTER) <= self.shortest;
        if now.wrapping_sub(self.since) >= MEMORY {
            (self.shortest, self.next_shortest, self.since) = (self.next_shortest, u32::MAX, now);
        }
        self.shortest = self.shortest.min(round_trip);
        self.next_shortest = self.next_shortest.min(round_trip);
        is_steady
    }

    /// Believes more of a long round trip while it stays the same, and less once a queue makes it vary.
    #[inline(always)]
    pub fn judge(&mut self, round_trip: u32, is_steady: bool) {
        let was_steady = core::mem::replace(&mut self.was_steady, is_steady);
        if self.shortest <= self.assumed {
            return;
        }
        if is_steady && was_steady {
            self.believed = (self.believed + self.believed / 4).min(self.apparent_length());
        } else if round_trip.saturating_sub(JITTER) / 3 > self.shortest / 2 {
            self.believed = (self.believed - self.believed / 16).max(self.assumed);
        }
    }

    /// Believes the shortest round trip.
    pub fn trust(&mut self) {
        self.believed = self.apparent_length();
    }
}
