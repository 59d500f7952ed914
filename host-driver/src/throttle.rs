//! A limit on log lines, so that a storm of failures cannot flood the log.

use std::fmt::Display;
use std::time::Duration;

use log::Level;

/// Linux's default: ten lines in five seconds.
const BURST: u64 = 10;
const WINDOW: Duration = Duration::from_secs(5);

/// Logs the first lines of each window, and then how many it left out.
pub struct Throttle {
    level: Level,
    window_end: Duration,
    lines: u64,
}

impl Throttle {
    pub fn new(level: Level) -> Self {
        Self { level, window_end: Duration::ZERO, lines: 0 }
    }

    pub fn log(&mut self, now: Duration, line: impl Display) {
        self.poll(now);
        if self.lines == 0 {
            self.window_end = now + WINDOW;
        }
        self.lines += 1;
        if self.lines <= BURST {
            log::log!(self.level, "{line}");
        }
    }

    /// Ends the window if it is over, and returns when there will be a count to report.
    pub fn poll(&mut self, now: Duration) -> Duration {
        if now >= self.window_end {
            if self.lines > BURST {
                log::log!(self.level, "{} more such lines were suppressed", self.lines - BURST);
            }
            self.lines = 0;
        }
        if self.lines > BURST { self.window_end } else { Duration::MAX }
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        self.poll(Duration::MAX);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    struct Lines(Mutex<Vec<String>>);

    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }

        fn log(&self, record: &log::Record) {
            if record.target().ends_with("throttle") {
                self.0.lock().unwrap().push(record.args().to_string());
            }
        }

        fn flush(&self) {}
    }

    #[test]
    fn a_storm_becomes_a_few_lines_and_a_count() {
        static LINES: Lines = Lines(Mutex::new(Vec::new()));
        log::set_logger(&LINES).unwrap();
        log::set_max_level(log::LevelFilter::Error);
        let mut throttle = Throttle::new(Level::Error);
        let start = Duration::from_secs(1);
        (0..10_000).for_each(|line| throttle.log(start, line));
        assert_eq!(throttle.poll(start), start + WINDOW);
        (0..12).for_each(|line| throttle.log(start + WINDOW, line));
        drop(throttle);

        let window = |count| {
            let count = format!("{count} more such lines were suppressed");
            (0..10).map(|line| line.to_string()).chain([count])
        };
        assert_eq!(*LINES.0.lock().unwrap(), window(9990).chain(window(2)).collect::<Vec<_>>());
    }
}
