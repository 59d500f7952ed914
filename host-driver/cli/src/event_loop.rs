//! The loop of a command that drives one card until it is done or told to stop.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ferronic::{Card, ConnectOptions, Error, Mtu};

use crate::flags::NetworkFlags;
use crate::stop::Stop;

/// A signal that comes just before a sleep does not end it, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// How long a goodbye may take. The peer notices by itself if it never arrives.
const FAREWELL: Duration = Duration::from_secs(5);

/// When a step wants to run again at the latest, or `None` once it is done.
pub type Next = Option<Duration>;

/// Calls `step` with the card's time, and sleeps in between. Returns whether it got done.
pub fn run(card: &Card, stop: &Stop, step: impl FnMut(Duration) -> Result<Next>) -> Result<bool> {
    run_unless(card, || stop.is_requested(), step)
}

/// Runs the steps of a disconnect, for a few seconds at most. The command's outcome is settled by
/// then, so a failure is no error.
pub fn say_goodbye(card: &Card, step: impl FnMut(Duration) -> Result<Next>) {
    let deadline = card.now() + FAREWELL;
    match run_unless(card, || card.now() >= deadline, step) {
        Ok(true) => {}
        Ok(false) => log::debug!("the peer did not confirm the disconnect"),
        Err(error) => log::debug!("while disconnecting: {error:#}"),
    }
}

/// Linux's timeouts, with the MTU of the flags.
pub fn connect_options(network: &NetworkFlags) -> Result<ConnectOptions> {
    Ok(ConnectOptions::default().mtu(Mtu::new(network.mtu as usize)?))
}

/// Names the usual reason why a peer that has connected then falls silent or leaves: the handshake
/// is small, but later packets are too long for the network.
pub fn suspect_mtu(error: Error, mtu: u32) -> anyhow::Error {
    let cause = if let Error::Path(path) = &error { &path.cause } else { &error };
    if mtu > 1024 && matches!(cause, Error::Timeout { .. } | Error::Disconnected(_)) {
        anyhow!(
            "{error}; if the peer is still running, note that a 1500-byte network needs --mtu 1024"
        )
    } else {
        error.into()
    }
}

fn run_unless(
    card: &Card,
    cancelled: impl Fn() -> bool,
    mut step: impl FnMut(Duration) -> Result<Next>,
) -> Result<bool> {
    while !cancelled() {
        let now = card.now();
        let Some(deadline) = step(now)? else { return Ok(true) };
        if deadline > now {
            card.sleep(deadline.min(now + LONGEST_SLEEP))?;
        }
    }
    Ok(false)
}
