//! What SIGUSR1 asks of every server: a line in its log with the counters of each of its cards.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::thread;

use anyhow::Context;
use ferronic::inspect::{self, Bar};
use ferronic::vfio::{Address, Monitor};
use signal_hook::consts::SIGUSR1;
use signal_hook::low_level::pipe;

/// A server calls this before it says that it is ready.
pub fn show_on_signal(cards: &[Address]) -> anyhow::Result<()> {
    let (cards, (mut signals, writer)) = (cards.to_vec(), UnixStream::pair()?);
    pipe::register(SIGUSR1, writer).context("cannot handle signals")?;
    thread::Builder::new().name("statistics".into()).spawn(move || {
        while signals.read_exact(&mut [0]).is_ok() {
            for card in &cards {
                match counts_of(card) {
                    Ok(counts) => log::info!("{card}:{counts}"),
                    Err(error) => log::warn!("{error}"),
                }
            }
        }
    })?;
    Ok(())
}

/// Those that are not zero.
fn counts_of(card: &Address) -> ferronic::Result<String> {
    let mut monitor = Monitor::open(card)?;
    let bar: Bar = &mut |offset, words| monitor.read_words(offset, words);
    let counts = inspect::counts(bar, None)?;
    Ok(counts
        .iter()
        .filter(|count| count.value != 0)
        .map(|count| format!(" {}={}", count.name, count.value))
        .collect())
}
