//! The default: a window that follows the round trip, and needs neither PFC nor ECN.
//!
//! A QP's rate times its wait in queues is how many of its own bytes are queued. It moves its window until
//! that is its `backlog`, as TCP Vegas does. QPs that share a queue share its wait, so they get equal rates,
//! and the queue holds one backlog for each.
//!
//! A loss with no queue is the link's fault, and only trims a window that is larger than the path needs. A loss
//! with one, or a CNP, says that so many backlogs do not fit, and shrinks both the window and the backlog.
//!
//! QPs that start together overflow the buffer, and one of them may get through and see no queue. So a loss early
//! in a QP's life is judged more harshly, and can take it back to one packet like the others.

mod path;

use self::path::{JITTER, Path};
use super::{Algorithm, Cnp, LINE_RATE, Limits, Loss, Parameter, RoundTrip, Values};

/// Nanoseconds from an ACK's arrival until the request that it makes room for has left.
const TURNAROUND: u32 = 5000;
/// Nanoseconds of queue that count towards no backlog. A few backlogs alone would not outlast the gaps
/// between bursts. A long queue needs none.
const CUSHION: u32 = 3500;
const LONG_QUEUE: u32 = 20_000;
/// A QP with the largest window would cause a longer wait than this at any bottleneck.
const SHORT_WAIT: u32 = 6000;
/// Two READs of 64 KiB may wait this long at the peer, when they come at this many bytes a tick.
const READ_WAIT: u32 = 12_000;
const NEARLY_LINE_RATE: u32 = 11_000;
/// Nanoseconds that cold caches at the peer may add to the first round trip.
const COLD_START: u32 = 8000;
/// A steady round trip of up to this many may well be the queue of other QPs, and calls for smaller steps.
const STANDING_QUEUE: u32 = 32_000;
/// Steady round trips that end the start.
const STEADY_ROUNDS: u8 = 4;
/// Round trips in which QPs that started together, and overflowed a buffer, find their feet.
const SETTLING_ROUNDS: u8 = 8;
/// Three losses with fewer packets than this between them are not random, whatever the round trip says.
const CLOSE_LOSSES: u32 = 8;
/// A loss within this many packets of the start may still be from the overflow of QPs that started together.
const FIRST_PACKETS: u32 = 256;
/// An idle path repairs one loss and shows the next in this many ticks, four round trips, and half a tick for
/// each packet between them.
const PROMPT_LOSS: u32 = 22;
/// A loss takes one part in this many off the window, and a CNP in this many.
const FOR_LOSS: u32 = 2;
const FOR_CNP: u32 = 4;

const SMALLEST_WINDOW: u32 = 512;
/// Below this, a rate stands in for the window, which cannot hold less than a packet.
const PACKET: u32 = 4 << 10;
/// What the largest window has beyond twice the path, so that long messages go whole.
const HEADROOM: u32 = 192 << 10;
/// A window below this has been shaped by a queue.
const MODEST_WINDOW: u32 = lean_window(0) / 2;
/// Ticks after a CNP for which the window grows only slowly.
const CNP_MEMORY: u32 = 256;
/// Ticks after which it looks again at what it has left alone.
const QUIET_PERIOD: u32 = 512;
/// Ticks between two steps, down or up, in the rate of READ responses, and the least step in Mb/s.
const RATE_PERIOD: u32 = 24;
const RATE_STEP: u32 = 500;
/// Ticks without a cut after which each step doubles that rate.
const RATE_PATIENCE: u32 = 5 * RATE_PERIOD / 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// It has had no round trip yet.
    New,
    /// Its first was long. It opens the window as if the path were that long, and has had this many steady
    /// round trips since.
    Starting(u8),
    /// It has started into congestion, from which others may be recovering too. For this many more round
    /// trips it grows slowly, and keeps its backlog whatever is lost.
    Settling(u8),
    Following,
}

pub struct Delay {
    phase: Phase,
    path: Path,
    /// The most bytes that it aims to keep queued, and what it aims at now.
    full_backlog: u32,
    backlog: u32,
    /// The last round trip, how much of it was spent in queues, and whether it was a READ's.
    round_trip: u32,
    wait: u32,
    is_reading: bool,
    /// There has been a random loss since then.
    has_lost: bool,
    was_loss_close: bool,
    /// It has given up its first window, so any that it has now is earned.
    has_restarted: bool,
    /// When a short first round trip opened the window, or the last loss since, and how many of its first
    /// packets were left then.
    trial_at: u32,
    trial_packets: u32,
    shrunk_at: u32,
    cnp_at: Option<u32>,
    response_rate: u32,
    rate_cut_at: u32,
}

impl Algorithm for Delay {
    const NAME: &str = "delay";
    const PARAMETERS: &[Parameter] = &[
        Parameter { name: "backlog_kib", range: 2..=1024, default: 16 },
        Parameter { name: "first_window_kib", range: 1..=16_384, default: 192 },
        Parameter { name: "path_us", range: 1..=path::LONGEST / 1000, default: 3 },
    ];
    const OBEYS_CNPS: bool = true;

    #[inline(always)]
    fn new(&[backlog_kib, first_window_kib, path_us, ..]: &Values, limits: &mut Limits) -> Self {
        limits.window = first_window_kib << 10;
        Self {
            phase: Phase::New,
            path: Path::new(path_us * 1000),
            full_backlog: backlog_kib << 10,
            backlog: backlog_kib << 10,
            round_trip: 0,
            wait: u32::MAX,
            is_reading: false,
            has_lost: false,
            was_loss_close: false,
            has_restarted: false,
            trial_at: 0,
            trial_packets: 0,
            shrunk_at: 0,
            cnp_at: None,
            response_rate: LINE_RATE,
            rate_cut_at: 0,
        }
    }

    #[inline(always)]
    fn handle_round_trip(&mut self, sample: &RoundTrip, limits: &mut Limits) {
        let fall = if self.phase == Phase::Starting(0) { COLD_START } else { JITTER };
        let is_steady = self.path.measure(sample.now, sample.nanoseconds, fall);
        (self.round_trip, self.is_reading) = (sample.nanoseconds, sample.is_reading);
        self.phase = self.next_phase(sample.now, is_steady, limits);
        if !self.is_starting() {
            self.path.judge(sample.nanoseconds, is_steady);
            self.follow(sample, limits);
        }
    }

    fn handle_cnp(&mut self, cnp: &Cnp, limits: &mut Limits) {
        if cnp.is_responding && cnp.now.wrapping_sub(self.rate_cut_at) >= RATE_PERIOD {
            self.response_rate = (self.response_rate - self.response_rate / 4).max(RATE_STEP);
            (self.rate_cut_at, limits.timer) = (cnp.now, Some(RATE_PERIOD));
            self.set_rate(limits);
        }
        if cnp.is_requesting {
            self.cnp_at = Some(cnp.now);
            self.shrink(cnp.now, FOR_CNP, limits);
        }
    }

    fn handle_loss(&mut self, loss: &Loss, limits: &mut Limits) {
        let is_close = loss.packets < CLOSE_LOSSES;
        let is_heavy = is_close & core::mem::replace(&mut self.was_loss_close, is_close);
        let last_wait = loss.nanoseconds.map_or(self.wait, |last| self.path.wait_in(last));
        // A QP whose window already follows a queue takes any wait for one, since the buffer may be shallow.
        let is_following = self.wait != 0 && limits.window < MODEST_WINDOW;
        // A QP that came through an overflow whole finds the queue empty, until the others send again.
        let is_ahead = matches!(self.phase, Phase::Settling(_))
            && limits.window >= MODEST_WINDOW
            && !self.has_restarted;
        let has_failed_trial = self.trial_packets != 0 && self.fails_trial(loss);
        if loss.is_timeout {
            self.phase = Phase::Following;
            self.set_window(PACKET, limits);
        } else if is_ahead || has_failed_trial {
            self.restart(loss.now, PACKET, limits);
        } else if is_heavy || is_following || last_wait > self.harmless_wait() {
            self.shrink(loss.now, FOR_LOSS, limits);
        } else {
            self.has_lost = true;
            // What is in flight beyond the path is only more to send again.
            limits.window = limits.window.min(lean_window(self.path.length()));
        }
    }

    /// Steps back up from a limit on the rate, which must end even if no more requests are acknowledged.
    fn handle_timer(&mut self, now: u32, limits: &mut Limits) {
        // Once the marks have stopped, the link may be idle. The reader's window still holds the responses back.
        let parts = if now.wrapping_sub(self.rate_cut_at) > RATE_PATIENCE { 1 } else { 8 };
        self.response_rate =
            (self.response_rate + self.response_rate / parts + RATE_STEP).min(LINE_RATE);
        let step = if limits.window < PACKET { SMALLEST_WINDOW } else { 0 };
        self.set_window(limits.window + step, limits);
        if self.response_rate != LINE_RATE {
            limits.timer = Some(RATE_PERIOD);
        }
    }
}

impl Delay {
    fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::New | Phase::Starting(_))
    }

    /// Notes a loss, and returns whether it shows that a short first round trip only beat the queue. Losses spoil
    /// the round trips that would say so, but a queue also makes them slow to show.
    #[cold]
    fn fails_trial(&mut self, loss: &Loss) -> bool {
        let ticks = loss.now.wrapping_sub(core::mem::replace(&mut self.trial_at, loss.now));
        // No overflow lasts so long, so the QP has been idle.
        let has_paused = ticks > QUIET_PERIOD;
        self.trial_packets =
            if has_paused { 0 } else { self.trial_packets.saturating_sub(loss.packets) };
        self.trial_packets != 0
            && ticks > PROMPT_LOSS + (self.path.length() >> 8) + loss.packets / 2
    }

    /// The phase after a round trip. Until the start is over, this also sets the window.
    #[inline(always)]
    fn next_phase(&mut self, now: u32, is_steady: bool, limits: &mut Limits) -> Phase {
        let length = self.path.apparent_length();
        match self.phase {
            Phase::Following | Phase::Settling(0 | 1) => Phase::Following,
            Phase::Settling(rounds) => Phase::Settling(rounds - 1),
            Phase::New if self.round_trip > self.path.assumed.max(COLD_START) => Phase::Starting(0),
            Phase::New => {
                limits.window = largest_window(length);
                (self.trial_at, self.trial_packets) = (now, FIRST_PACKETS);
                Phase::Following
            }
            Phase::Starting(_) if !is_steady => {
                limits.window = limits.window.min(MODEST_WINDOW);
                Phase::Settling(SETTLING_ROUNDS - 1)
            }
            Phase::Starting(rounds) => {
                // A full buffer has a steady round trip too, but not twice.
                let is_long = length > STANDING_QUEUE && rounds != 0;
                let wider = if is_long { u32::MAX } else { 2 * limits.window };
                limits.window = wider.min(lean_window(length));
                // In that window READs wait behind one another at the peer, so no more would be steady.
                if rounds + 1 < STEADY_ROUNDS && !(is_long && self.is_reading) {
                    return Phase::Starting(rounds + 1);
                }
                self.path.trust();
                Phase::Following
            }
        }
    }

    /// Moves the window towards the backlog.
    #[inline(always)]
    fn follow(&mut self, sample: &RoundTrip, limits: &mut Limits) {
        let (window, largest) = (limits.window, largest_window(self.path.length()));
        let (had_no_wait, has_lost) = (self.wait == 0, core::mem::take(&mut self.has_lost));
        self.wait = self.path.wait_in(sample.nanoseconds);
        self.backlog = (self.backlog + self.full_backlog / 16).min(self.full_backlog);
        let per_tick = || sample.bytes.checked_div(sample.ticks).unwrap_or(0);
        // After a random loss the peer is still dropping what followed it. READs that have the link to
        // themselves queue at the peer too. Neither is in anybody's way.
        let is_harmless = self.wait != 0
            && self.wait < self.harmless_wait()
            && (has_lost || self.is_reading && per_tick() >= NEARLY_LINE_RATE);

        let (wanted, mut ignored_wait) = if self.wait == 0 {
            // Once may only be the gap after a cut. Twice, and a short path has room for as much again.
            let has_shrunk = sample.now.wrapping_sub(self.shrunk_at) <= sample.ticks
                || self.cnp_at.is_some_and(|at| sample.now.wrapping_sub(at) < CNP_MEMORY);
            let has_room = had_no_wait && !has_shrunk && self.phase == Phase::Following;
            let growth = if has_room { (window / 4).max(window.min(MODEST_WINDOW / 2)) } else { 0 };
            (window + growth + self.backlog / 2, None)
        } else if is_harmless {
            self.wait = 0;
            self.look_again_later(limits);
            (window, (window >= lean_window(0)).then_some(self.harmless_wait()))
        } else {
            (self.window_for_backlog(per_tick(), window), None)
        };
        if wanted >= largest && self.backlog == self.full_backlog {
            ignored_wait = ignored_wait.or(Some(SHORT_WAIT));
        }
        self.set_window(wanted.min(largest), limits);
        if let Some(wait) = ignored_wait {
            limits.uneventful =
                self.path.shortest.saturating_sub(JITTER)..self.path.length() + JITTER + wait;
        }
    }

    /// The wait that a QP with a large window can cause by itself on an idle path.
    #[inline(always)]
    fn harmless_wait(&self) -> u32 {
        if self.is_reading { READ_WAIT } else { SHORT_WAIT }
    }

    /// The window that goes part of the way to the backlog, or all the way from far above it.
    fn window_for_backlog(&self, per_tick: u32, window: u32) -> u32 {
        let cushion = (LONG_QUEUE.saturating_sub(self.wait) / 2).min(CUSHION);
        let queued = bytes_in(self.wait.saturating_sub(cushion), per_tick);
        let Some(excess @ 1..) = queued.checked_sub(self.backlog) else {
            return window + (self.backlog - queued) / 2;
        };
        // Shrinking a window that is far from full would change nothing.
        let used = bytes_in(self.round_trip.saturating_add(TURNAROUND), per_tick);
        if self.is_reading {
            // The wait may be behind its own READs at the peer, and that ends as soon as they go one at a time.
            let window = window.min(2 * used);
            window - (excess / 2).min(window / 4)
        } else if queued / 6 > self.backlog {
            window.min(used).saturating_sub(queued) + self.backlog
        } else {
            let window = window.min(used + used / 2);
            window - (excess / 3).min(window / 2)
        }
    }

    /// Takes one part in `parts` off the window and the backlog, once in a round trip.
    fn shrink(&mut self, now: u32, parts: u32, limits: &mut Limits) {
        if self.is_starting() {
            self.restart(now, if parts == FOR_LOSS { PACKET } else { 2 * self.backlog }, limits);
        } else if now.wrapping_sub(self.shrunk_at) > self.round_trip >> 10 {
            if self.phase == Phase::Following {
                self.backlog = (self.backlog - self.backlog / parts).max(SMALLEST_WINDOW);
            }
            self.shrunk_at = now;
            self.set_window(limits.window - limits.window / parts, limits);
        }
    }

    /// Gives up a window that was a wrong guess, which others may have made too. If all fall back to a packet
    /// after an overflow, they also see the queue empty.
    #[cold]
    fn restart(&mut self, now: u32, window: u32, limits: &mut Limits) {
        (self.phase, self.shrunk_at, self.trial_packets) =
            (Phase::Settling(SETTLING_ROUNDS), now, 0);
        self.has_restarted = true;
        self.set_window(limits.window.min(window), limits);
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
            self.look_again_later(limits);
        }
    }

    /// Starts the timer, unless it is running for the rate of READ responses.
    fn look_again_later(&self, limits: &mut Limits) {
        if self.response_rate == LINE_RATE {
            limits.timer = Some(QUIET_PERIOD);
        }
    }
}

/// What flows in this many nanoseconds, at this many bytes a tick, up to 4 MiB.
fn bytes_in(nanoseconds: u32, per_tick: u32) -> u32 {
    per_tick.saturating_mul(nanoseconds) >> 10
}

/// Enough to fill a path of this many nanoseconds twice, at 12.5 bytes to each.
const fn largest_window(path: u32) -> u32 {
    (path + TURNAROUND) * 25 + HEADROOM
}

/// Enough to fill it once.
const fn lean_window(path: u32) -> u32 {
    largest_window(path) / 2 + HEADROOM / 8
}
