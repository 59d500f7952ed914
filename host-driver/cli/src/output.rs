//! Results on stdout, and logs and progress on stderr.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::sync::{LazyLock, OnceLock};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use log::{Level, LevelFilter};

/// Prints a line of results. Unlike `println!`, it does not panic when the reader has left.
macro_rules! say {
    () => { say!("") };
    ($($format:tt)+) => { $crate::output::line(format_args!($($format)+)) };
}

static STDOUT_FAILURE: OnceLock<io::Error> = OnceLock::new();
/// Every progress bar, so that a line of text can lift them out of its way.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn line(text: fmt::Arguments<'_>) {
    if let Err(error) = BARS.suspend(|| writeln!(io::stdout(), "{text}")) {
        STDOUT_FAILURE.get_or_init(|| error);
    }
}

/// Prints one line of JSON.
pub fn json(value: &impl serde::Serialize) {
    say!("{}", serde_json::to_string(value).expect("our results have only text for keys"));
}

/// Tells whoever started a server that it now serves.
pub fn ready() {
    say!("ready");
}

/// Whether printing has failed, so that a command which does nothing else can stop.
pub fn is_closed() -> bool {
    STDOUT_FAILURE.get().is_some()
}

/// Fails if results were lost, unless that was the choice of their reader, as with `| head`.
pub fn finish() -> anyhow::Result<()> {
    match STDOUT_FAILURE.get() {
        Some(error) if error.kind() != ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write to stdout: {error}")
        }
        _ => Ok(()),
    }
}

/// An error and its causes, on one line. The driver's messages already include their causes.
pub fn describe(error: &anyhow::Error) -> String {
    let whole = error.chain().position(|link| link.is::<ferronic::Error>());
    let links = error.chain().take(whole.map_or(usize::MAX, |place| place + 1));
    links.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// A bar for a transfer of so many bytes. It shows only on a terminal, and goes when it is dropped.
pub fn progress(label: &str, bytes: u64) -> ProgressBar {
    let template = "{msg} [{bar:30}] {bytes} of {total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(bytes).with_style(style.progress_chars("=> "));
    BARS.add(bar.with_finish(ProgressFinish::AndClear)).with_message(label.to_owned())
}

pub fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => LevelFilter::Info,
        1 => LevelFilter::Debug,
        _ => LevelFilter::Trace,
    };
    env_logger::Builder::new()
        .filter_module("ferronic", level)
        .format(|line, record| match record.level() {
            Level::Info => writeln!(line, "{}", record.args()),
            Level::Warn => writeln!(line, "warning: {}", record.args()),
            level => writeln!(line, "{}: {}", level.as_str().to_lowercase(), record.args()),
        })
        .target(env_logger::Target::Pipe(Box::new(AboveBars)))
        .init();
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_said_once() {
        let cause = || io::Error::other("no luck");
        let of_driver = anyhow::Error::from(ferronic::Error::os("open a", cause()));
        assert_eq!(describe(&of_driver.context("b")), "b: cannot open a: no luck");
        assert_eq!(describe(&anyhow::Error::from(cause()).context("b")), "b: no luck");
    }
}
