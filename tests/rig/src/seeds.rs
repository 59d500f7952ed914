//! Seeded tests: a few seeds by default, and any others on request.

use std::env;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;

const VARIABLE: &str = "FERRONIC_SEEDS";

/// Runs `test` with each of the `usual` seeds, or with those that `FERRONIC_SEEDS` names, as `7` or
/// `0..100`, on every core. A failure ends with the command that replays each seed that failed,
/// in the test `binary` of that name, or for `lib` in a library's unit tests.
pub fn for_seeds(binary: &str, usual: Range<u64>, test: impl Fn(u64) + Sync) {
    let chosen = env::var(VARIABLE).ok().map(|text| {
        parse(&text).unwrap_or_else(|| panic!("{VARIABLE} is {text:?}: give a seed, or 0..100"))
    });
    let workers = match chosen {
        Some(_) => thread::available_parallelism().map_or(1, usize::from),
        None => 1,
    };
    let name = thread::current().name().unwrap_or_default().to_owned();
    let (seeds, failed) = (Mutex::new(chosen.unwrap_or(usual)), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            if catch_unwind(AssertUnwindSafe(|| test(seed))).is_err() {
                failed.lock().unwrap().push(seed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..workers {
            thread::Builder::new().name(name.clone()).spawn_scoped(scope, work).unwrap();
        }
    });
    let target = if binary == "lib" { "--lib".into() } else { format!("--test {binary}") };
    let replay = |seed| {
        let command = format!("cargo test --release --workspace {target} -- --exact {name}");
        format!("\nseed {seed} failed; replay it with: {VARIABLE}={seed} {command}")
    };
    let report: String = failed.into_inner().unwrap().into_iter().map(replay).collect();
    assert!(report.is_empty(), "{report}");
}

fn parse(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((start, end)) => start.trim().parse().ok()?..end.trim().parse().ok()?,
        None => text.trim().parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?))?,
    };
    (!seeds.is_empty()).then_some(seeds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_one_number_or_a_range_that_is_not_empty() {
        assert_eq!(["7", "0..100"].map(parse), [Some(7..8), Some(0..100)]);
        assert_eq!(["", "3..3", "all", "1..=2"].map(parse), [None, None, None, None]);
    }
}
