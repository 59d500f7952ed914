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
/// Two READs of 64 KiB may wait this long at the peer, when they come at this many bytes a tick.
const READ_WAIT: u32 = 12_000;
const NEARLY_LINE_RATE: u32 = 11_000;
/// Three losses with fewer packets than this between them are not random, whatever the round trip says.
const CLOSE_LOSSES: u32 = 8;
/// Ticks after which it looks again at what it has left alone.
const QUIET_PERIOD: u32 = 512;
/// Nanoseconds that cold caches at the peer may add to the first round trip.
const COLD_START: u32 = 8000;
/// A steady round trip of up to this many may well be the queue of other QPs, and calls for smaller steps.
const STANDING_QUEUE: u32 = 32_000;
/// Steady round trips that end the start.
const STEADY_ROUNDS: u8 = 4;
const SETTLING_ROUNDS: u8 = 8;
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
    /// The longest path, in nanoseconds, that it believes without proof, and that it believes now.
    assumed_path: u32,
    believed_path: u32,
    was_steady: bool,
    /// The shortest round trip: of late, and since `shortest_since`.
    shortest: u32,
    next_shortest: u32,
    shortest_since: u32,
    /// The last round trip, and how much of it was spent in queues.
    round_trip: u32,
    wait: u32,
    /// While it starts: the steady round trips that it still needs.
    starting: u8,
    is_reading: bool,
    /// A random loss has lowered its rate since the last round trip.
    has_lost: bool,
    was_loss_close: bool,
    /// After a start into congestion: the round trips for which others may still be recovering from theirs.
    /// Meanwhile it grows slowly, and takes no loss as a sign that the backlogs do not fit.
    settling: u8,
    shrunk_at: u32,
    response_rate: u32,
    rate_cut_at: u32,
}

impl Algorithm for Delay {
    const NAME: &str = "delay";
    const PARAMETERS: &[Parameter] = &[
        Parameter { name: "backlog_kib", range: 2..=1024, default: 16 },
        Parameter { name: "first_window_kib", range: 1..=16_384, default: 192 },
        Parameter { name: "path_us", range: 1..=LONGEST_PATH / 1000, default: 3 },
    ];
    const OBEYS_CNPS: bool = true;

    #[inline(always)]
    fn new(&[backlog_kib, first_window_kib, path_us, ..]: &Values, limits: &mut Limits) -> Self {
        limits.window = first_window_kib << 10;
        Self {
            full_backlog: backlog_kib << 10,
            backlog: backlog_kib << 10,
            assumed_path: path_us * 1000,
            believed_path: path_us * 1000,
            was_steady: false,
            shortest: u32::MAX,
            next_shortest: u32::MAX,
            shortest_since: 0,
            round_trip: 0,
            wait: u32::MAX,
            starting: STEADY_ROUNDS + 1,
            is_reading: false,
            has_lost: false,
            was_loss_close: false,
            settling: 0,
            shrunk_at: 0,
            response_rate: LINE_RATE,
            rate_cut_at: 0,
        }
    }

    #[inline(always)]
    fn handle_round_trip(&mut self, sample: &RoundTrip, limits: &mut Limits) {
        let (is_steady, has_lost) = (self.measure(sample), core::mem::take(&mut self.has_lost));
        if self.starting != 0 && self.start(is_steady, limits) {
            return;
        }
        self.judge_path(is_steady);
        let (path, window, had_no_wait) = (self.path(), limits.window, self.wait == 0);
        self.wait = sample.nanoseconds.saturating_sub(path + JITTER);
        self.backlog = (self.backlog + self.full_backlog / 16).min(self.full_backlog);
        self.settling = self.settling.saturating_sub(1);
        let per_tick = || sample.bytes.checked_div(sample.ticks).unwrap_or(0);
        // After a random loss the peer is still dropping what followed it. READs that have the link to
        // themselves queue at the peer too. Neither is in anybody's way.
        let is_harmless = self.wait != 0
            && self.wait < self.harmless_wait()
            && (has_lost || self.is_reading && per_tick() >= NEARLY_LINE_RATE);
        let (wanted, mut quiet) = if self.wait == 0 {
            // Once may only be the gap after a cut. Twice, and a short path has room for as much again.
            let growth = if had_no_wait && self.settling == 0 {
                (window / 4).max(window.min(lean_window(0) / 4))
            } else {
                0
            };
            (window + growth + self.backlog / 2, None)
        } else if is_harmless {
            (self.wait, limits.timer) = (0, Some(QUIET_PERIOD));
            (window, (window >= lean_window(0)).then_some(self.harmless_wait()))
        } else {
            (self.follow_backlog(sample, per_tick(), window), None)
        };
        if wanted >= largest_window(path) && self.backlog == self.full_backlog {
            quiet = quiet.or(Some(SHORT_WAIT));
        }
        self.set_window(wanted.min(largest_window(path)), limits);
        if let Some(wait) = quiet {
            limits.uneventful = self.shortest.saturating_sub(JITTER)..path + JITTER + wait;
        }
    }

    fn handle_cnp(&mut self, cnp: &Cnp, limits: &mut Limits) {
        if cnp.is_responding && cnp.now.wrapping_sub(self.rate_cut_at) >= RATE_PERIOD {
            self.response_rate = (self.response_rate - self.response_rate / 4).max(RATE_STEP);
            (self.rate_cut_at, limits.timer) = (cnp.now, Some(RATE_PERIOD));
            self.set_rate(limits);
        }
        if cnp.is_requesting {
            self.shrink(cnp.now, 4, limits);
        }
    }

    fn handle_loss(&mut self, loss: &Loss, limits: &mut Limits) {
        let is_close = loss.packets < CLOSE_LOSSES;
        let is_heavy = is_close & core::mem::replace(&mut self.was_loss_close, is_close);
        let last_wait = match loss.nanoseconds {
            Some(last) => last.saturating_sub(self.path().saturating_add(JITTER)),
            None => self.wait,
        };
        // A QP whose window already follows a queue takes any wait for one, since the buffer may be shallow.
        let is_following = self.wait != 0 && limits.window < lean_window(0) / 2;
        if loss.is_timeout {
            self.starting = 0;
            self.set_window(PACKET, limits);
        } else if is_heavy || is_following || last_wait > self.harmless_wait() {
            self.shrink(loss.now, 2, limits);
        } else {
            self.has_lost = true;
            // What is in flight beyond the path is only more to send again.
            limits.window = limits.window.min(lean_window(self.path()));
        }
    }

    /// Steps back up from a limit on the rate, which must end even if no more requests are acknowledged.
    fn handle_timer(&mut self, _: u32, limits: &mut Limits) {
        self.response_rate =
            (self.response_rate + self.response_rate / 8 + RATE_STEP).min(LINE_RATE);
        let step = if limits.window < PACKET { SMALLEST_WINDOW } else { 0 };
        self.set_window(limits.window + step, limits);
        if self.response_rate != LINE_RATE {
            limits.timer = Some(RATE_PERIOD);
        }
    }
}

impl Delay {
    /// Notes a round trip, and returns whether it is much the same as the shortest before it.
    #[inline(always)]
    fn measure(&mut self, &RoundTrip { now, nanoseconds, is_reading, .. }: &RoundTrip) -> bool {
        let lower = if self.starting == STEADY_ROUNDS { COLD_START } else { JITTER };
        let is_steady = nanoseconds.saturating_add(lower) >= self.shortest
            && nanoseconds.saturating_sub(JITTER) <= self.shortest;
        if now.wrapping_sub(self.shortest_since) >= MEMORY {
            (self.shortest, self.next_shortest) = (self.next_shortest, u32::MAX);
            self.shortest_since = now;
        }
        self.shortest = self.shortest.min(nanoseconds);
        self.next_shortest = self.next_shortest.min(nanoseconds);
        (self.round_trip, self.is_reading) = (nanoseconds, is_reading);
        is_steady
    }

    /// The round trip with no queue, as far as it is believed.
    #[inline(always)]
    fn path(&self) -> u32 {
        self.shortest.min(self.believed_path)
    }

    /// The wait that a QP with a large window can cause by itself on an idle path.
    #[inline(always)]
    fn harmless_wait(&self) -> u32 {
        if self.is_reading { READ_WAIT } else { SHORT_WAIT }
    }

    /// Believes more of a long round trip while it stays the same, and less once a queue makes it vary.
    #[inline(always)]
    fn judge_path(&mut self, is_steady: bool) {
        let believed = self.believed_path;
        if self.shortest <= self.assumed_path {
        } else if is_steady && self.was_steady {
            self.believed_path = (believed + believed / 4).min(self.shortest).min(LONGEST_PATH);
        } else if self.round_trip.saturating_sub(JITTER) / 3 > self.shortest / 2 {
            self.believed_path = (believed - believed / 16).max(self.assumed_path);
        }
        self.was_steady = is_steady;
    }

    /// Opens the window as if the path were as long as it looks. Returns false once that has turned out
    /// well or badly, and the start is over.
    #[inline(always)]
    fn start(&mut self, is_steady: bool, limits: &mut Limits) -> bool {
        let (path, is_first) = (self.shortest.min(LONGEST_PATH), self.starting > STEADY_ROUNDS);
        if is_first && self.round_trip <= self.assumed_path.max(COLD_START) {
            (self.starting, limits.window) = (0, largest_window(path));
        } else if is_first {
            self.starting = STEADY_ROUNDS;
        } else if is_steady {
            // A full buffer has a steady round trip too, but not for long.
            let is_long = path > STANDING_QUEUE && self.starting < STEADY_ROUNDS;
            limits.window =
                if is_long { u32::MAX } else { 2 * limits.window }.min(lean_window(path));
            // READs soon wait behind one another at the peer, so their round trips are steady for less long.
            let steps = if self.is_reading && is_long { STEADY_ROUNDS } else { 1 };
            self.starting = self.starting.saturating_sub(steps);
            if self.starting == 0 {
                self.believed_path = path;
            }
        } else {
            (self.starting, self.settling) = (0, SETTLING_ROUNDS);
            limits.window = limits.window.min(lean_window(0) / 2);
        }
        self.starting != 0
    }

    /// The window that goes halfway to the backlog, or all the way from far above it.
    fn follow_backlog(&self, sample: &RoundTrip, per_tick: u32, window: u32) -> u32 {
        let queued = bytes_in(self.wait, per_tick);
        if queued <= self.backlog {
            return window + (self.backlog - queued) / 2;
        }
        // Shrinking a window that is far from full would change nothing.
        let used = bytes_in(sample.nanoseconds.saturating_add(TURNAROUND), per_tick);
        if self.is_reading {
            // The wait may be behind its own READs at the peer, and that ends as soon as they go one at a time.
            return window.min(2 * used)
                - ((queued - self.backlog) / 2).min(window.min(2 * used) / 4);
        } else if queued / 4 > self.backlog {
            return window.min(used).saturating_sub(queued) + self.backlog;
        }
        let window = window.min(used + used / 2);
        window - ((queued - self.backlog) / 2).min(window / 2)
    }

    /// Takes one part in `parts` off the window and the backlog, once in a round trip.
    fn shrink(&mut self, now: u32, parts: u32, limits: &mut Limits) {
        let mut window = limits.window;
        if core::mem::take(&mut self.starting) != 0 {
            // The window was a wrong guess, which others may have made too. If all fall back this far, they also
            // see the queue empty.
            (window, self.settling) = (window.min(PACKET), SETTLING_ROUNDS);
        } else if now.wrapping_sub(self.shrunk_at) > self.round_trip >> 10 {
            window -= window / parts;
            if self.settling == 0 {
                self.backlog = (self.backlog - self.backlog / parts).max(SMALLEST_WINDOW);
            }
        } else {
            return;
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
            limits.timer = limits.timer.or(Some(QUIET_PERIOD));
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

/// Enough to fill it once.
fn lean_window(path: u32) -> u32 {
    largest_window(path) / 2 + HEADROOM / 8
}
