//! The default: a window that follows the round trip, and needs neither PFC nor ECN.
//!
//! A QP's rate times the wait in queues is how many of its own bytes are queued. It moves its window until
//! that is its `backlog`, as TCP Vegas does. QPs that share a queue share its wait, so they get equal rates,
//! and the queue holds one backlog for each.
//!
//! The wait is what a round trip takes beyond the path's own length. The shortest one seen is not proof of
//! that length, since a QP may never have seen the queue empty. So a path counts as long only once its round
//! trip has stayed the same while the window grew.
//!
//! A loss with no queue is the link's fault, and only trims a window that is larger than the path needs. A loss with one, or a CNP, says that there
//! is no room for so many backlogs, and shrinks both the window and the backlog.

use super::{Algorithm, Cnp, LINE_RATE, Limits, Loss, Parameter, RoundTrip, Values};

/// Nanoseconds by which round trips vary on an idle path.
const JITTER: u32 = 1500;
/// Nanoseconds from an ACK's arrival until the request that it makes room for has left.
const TURNAROUND: u32 = 5000;
/// A QP with the largest window would cause a longer wait than this at any bottleneck.
const SHORT_WAIT: u32 = 6000;
/// Nanoseconds that cold caches at the peer may add to the first round trip.
const COLD_START: u32 = 8000;
/// Steady round trips that end the start.
const STEADY_ROUNDS: u8 = 4;
/// The shortest round trip is forgotten after about this many ticks, in case the route has changed.
const MEMORY: u32 = 1 << 20;
const SMALLEST_WINDOW: u32 = 512;
/// Below this, a rate stands in for the window, which cannot hold less than a packet.
const PACKET: u32 = 4 << 10;
/// What the largest window has beyond twice the path, so that long messages go whole.
const HEADROOM: u32 = 192 << 10;
const LONGEST_PATH: u32 = 2_000_000;
/// Ticks between two steps, down or up, in the rate of READ responses.
const RATE_PERIOD: u32 = 24;
const RATE_STEP: u32 = 500;

pub struct Delay {
    /// The most bytes that it aims to keep queued, and what it aims at now.
    full_backlog: u32,
    backlog: u32,
    /// The longest path, in nanoseconds, that it believes in.
    believed_path: u32,
    /// The shortest round trip: of late, and since `shortest_since`.
    shortest: u32,
    next_shortest: u32,
    shortest_since: u32,
    /// The last round trip, and how much of it was spent in queues.
    round_trip: u32,
    wait: u32,
    /// While it starts: the steady round trips that it still needs.
    starting: u8,
    shrunk_at: u32,
    response_rate: u32,
    rate_cut_at: u32,
}

impl Algorithm for Delay {
    const NAME: &str = "delay";
    const PARAMETERS: &[Parameter] = &[
        Parameter { name: "backlog_kib", range: 2..=1024, default: 12 },
        Parameter { name: "first_window_kib", range: 1..=16_384, default: 64 },
        Parameter { name: "path_us", range: 1..=LONGEST_PATH / 1000, default: 6 },
    ];
    const OBEYS_CNPS: bool = true;

    #[inline(always)]
    fn new(&[backlog_kib, first_window_kib, path_us, ..]: &Values, limits: &mut Limits) -> Self {
        limits.window = first_window_kib << 10;
        Self {
            full_backlog: backlog_kib << 10,
            backlog: backlog_kib << 10,
            believed_path: path_us * 1000,
            shortest: u32::MAX,
            next_shortest: u32::MAX,
            shortest_since: 0,
            round_trip: 0,
            wait: u32::MAX,
            starting: STEADY_ROUNDS + 1,
            shrunk_at: 0,
            response_rate: LINE_RATE,
            rate_cut_at: 0,
        }
    }

    #[inline(always)]
    fn handle_round_trip(&mut self, sample: &RoundTrip, limits: &mut Limits) {
        let is_steady = self.measure(sample);
        let path = self.shortest.min(self.believed_path);
        self.wait = sample.nanoseconds.saturating_sub(path.max(sample.own_nanoseconds) + JITTER);
        if self.starting != 0 && self.start(is_steady, limits) {
            return;
        }
        if is_steady && self.believed_path < self.shortest {
            self.believed_path = (self.believed_path + self.believed_path / 4).min(LONGEST_PATH);
        }

        let (window, largest) = (limits.window, largest_window(path));
        self.backlog = (self.backlog + self.full_backlog / 32).min(self.full_backlog);
        let wider = if self.wait == 0 {
            window + window / 4 + self.backlog / 2
        } else {
            self.follow_backlog(sample, window)
        };
        self.set_window(wider.min(largest), limits);
        if wider >= largest && self.backlog == self.full_backlog {
            limits.uneventful = self.shortest.saturating_sub(JITTER)..path + JITTER + SHORT_WAIT;
        }
    }

    fn handle_cnp(&mut self, cnp: &Cnp, limits: &mut Limits) {
        if cnp.is_responding && cnp.now.wrapping_sub(self.rate_cut_at) >= RATE_PERIOD {
            self.response_rate = (self.response_rate - self.response_rate / 4).max(RATE_STEP);
            (self.rate_cut_at, limits.timer) = (cnp.now, Some(RATE_PERIOD));
        }
        self.shrink(cnp.now, 4, limits);
    }

    fn handle_loss(&mut self, loss: &Loss, limits: &mut Limits) {
        if loss.is_timeout {
            self.starting = 0;
            self.set_window(PACKET, limits);
        } else if self.wait != 0 {
            self.shrink(loss.now, 2, limits);
        } else {
            // What is in flight beyond the path is only more to send again.
            let path = self.shortest.min(self.believed_path);
            limits.window = limits.window.min(largest_window(path) / 2 + HEADROOM / 8);
        }
    }

    fn handle_timer(&mut self, _: u32, limits: &mut Limits) {
        self.response_rate =
            (self.response_rate + self.response_rate / 8 + RATE_STEP).min(LINE_RATE);
        self.set_rate(limits);
        if self.response_rate != LINE_RATE {
            limits.timer = Some(RATE_PERIOD);
        }
    }
}

impl Delay {
    /// Notes a round trip, and returns whether it is much the same as the shortest before it.
    #[inline(always)]
    fn measure(
        &mut self,
        &RoundTrip { now, nanoseconds, own_nanoseconds, .. }: &RoundTrip,
    ) -> bool {
        let lower = if self.starting == STEADY_ROUNDS { COLD_START } else { JITTER };
        let is_steady = nanoseconds.saturating_add(lower) >= self.shortest
            && nanoseconds.saturating_sub(JITTER) <= self.shortest.max(own_nanoseconds);
        if now.wrapping_sub(self.shortest_since) >= MEMORY {
            (self.shortest, self.next_shortest) = (self.next_shortest, u32::MAX);
            self.shortest_since = now;
        }
        self.shortest = self.shortest.min(nanoseconds);
        self.next_shortest = self.next_shortest.min(nanoseconds);
        self.round_trip = nanoseconds;
        is_steady
    }

    /// Opens the window as if the path were as long as it looks. Returns false once that has turned out
    /// well or badly, and the start is over.
    #[inline(always)]
    fn start(&mut self, is_steady: bool, limits: &mut Limits) -> bool {
        let largest = largest_window(self.shortest.min(LONGEST_PATH));
        if self.round_trip <= self.believed_path + JITTER {
            (self.starting, limits.window) = (0, largest);
        } else if self.starting > STEADY_ROUNDS {
            (self.starting, limits.window) = (STEADY_ROUNDS, (2 * limits.window).min(largest));
        } else if is_steady {
            (self.starting, limits.window) = (self.starting - 1, largest);
            if self.starting == 0 {
                self.believed_path = self.believed_path.max(self.shortest.min(LONGEST_PATH));
            }
            return true;
        } else {
            self.starting = 0;
        }
        self.starting != 0
    }

    /// The window that goes halfway to the backlog.
    fn follow_backlog(&self, sample: &RoundTrip, window: u32) -> u32 {
        let per_tick = sample.bytes.checked_div(sample.ticks).unwrap_or(0);
        let queued = bytes_in(self.wait, per_tick);
        if queued <= self.backlog {
            return window + (self.backlog - queued) / 2;
        }
        // Shrinking a window that is far from full would change nothing.
        let used = bytes_in(sample.nanoseconds.saturating_add(TURNAROUND), per_tick);
        let window = window.min(used + used / 2);
        window - ((queued - self.backlog) / 2).min(window / 2)
    }

    /// Takes one part in `parts` off the window and the backlog, once in a round trip.
    fn shrink(&mut self, now: u32, parts: u32, limits: &mut Limits) {
        let mut window = limits.window;
        if core::mem::take(&mut self.starting) != 0 {
            // The window was a guess, and a wrong one.
            window = window.min(self.backlog);
        } else if now.wrapping_sub(self.shrunk_at) > self.round_trip >> 10 {
            window -= window / parts;
            self.backlog = (self.backlog - self.backlog / parts).max(SMALLEST_WINDOW);
        } else {
            return self.set_rate(limits);
        }
        self.shrunk_at = now;
        self.set_window(window, limits);
    }

    fn set_window(&self, window: u32, limits: &mut Limits) {
        (limits.window, limits.uneventful) = (window.max(SMALLEST_WINDOW), 0..0);
        self.set_rate(limits);
    }

    fn set_rate(&self, limits: &mut Limits) {
        limits.rate = self.response_rate;
        if limits.window < PACKET {
            let rate = limits.window * 8000 / self.round_trip.saturating_add(TURNAROUND);
            limits.rate = limits.rate.min(rate);
        }
    }
}

/// What flows in this many nanoseconds, at this many bytes a tick, up to 4 MiB.
fn bytes_in(nanoseconds: u32, per_tick: u32) -> u32 {
    per_tick.saturating_mul(nanoseconds) >> 10
}

/// Enough to fill a path of this many nanoseconds twice, at 12.5 bytes to each.
fn largest_window(path: u32) -> u32 {
    (path + TURNAROUND) * 25 + HEADROOM
}
