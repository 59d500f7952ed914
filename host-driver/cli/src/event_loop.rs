//! The loop of a command that drives its cards until it is done or told to stop.

use std::os::fd::BorrowedFd;
use std::slice;
use std::time::Duration;

use anyhow::{Result, bail};
use ferronic::{Card, ConnectOptions, ConnectionManager, Mtu};

use crate::flags::{NetworkFlags, Usage};
use crate::output;
use crate::stop::Stop;

/// A signal that comes just before a sleep does not end it, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// How long a goodbye may take. The peer notices by itself if it never arrives.
const FAREWELL: Duration = Duration::from_secs(5);

/// When a step wants to run again at the latest, or `None` once it is done.
pub type Next = Option<Duration>;

/// Calls `step` with the card's time, and sleeps in between. Returns whether it got done.
pub fn run(card: &Card, stop: &Stop, step: impl FnMut(Duration) -> Result<Next>) -> Result<bool> {
    run_all(slice::from_ref(card), &[], stop, step)
}

/// The same for several cards, with the time of the first. A readable file ends a sleep too.
pub fn run_all(
    cards: &[Card],
    files: &[BorrowedFd],
    stop: &Stop,
    step: impl FnMut(Duration) -> Result<Next>,
) -> Result<bool> {
    run_unless(cards, files, || stop.is_requested(), step)
}

/// Runs what must be done before a command stops, however long it takes. Another signal still ends
/// the process.
pub fn finish(
    cards: &[Card],
    files: &[BorrowedFd],
    step: impl FnMut(Duration) -> Result<Next>,
) -> Result<()> {
    run_unless(cards, files, || false, step).map(drop)
}

/// Runs the steps of a disconnect, for a few seconds at most. The command's outcome is settled by
/// then, so a failure is no error.
pub fn say_goodbye(card: &Card, step: impl FnMut(Duration) -> Result<Next>) {
    say_goodbye_on_all(slice::from_ref(card), step);
}

/// The same for several cards.
pub fn say_goodbye_on_all(cards: &[Card], step: impl FnMut(Duration) -> Result<Next>) {
    let deadline = cards[0].now() + FAREWELL;
    match run_unless(cards, &[], || cards[0].now() >= deadline, step) {
        Ok(true) => {}
        Ok(false) => log::debug!("the peer did not confirm the disconnect"),
        Err(error) => log::debug!("while disconnecting: {}", output::describe(&error)),
    }
}

/// Opens each card of the flags, for connections.
pub fn managers(network: &NetworkFlags) -> Result<Vec<ConnectionManager>> {
    let ips: Vec<_> = network.ip.iter().map(|ip| ip.addr()).collect();
    if let Some(twice) = (1..ips.len()).find(|&card| ips[..card].contains(&ips[card])) {
        bail!(Usage(format!("two cards have --ip {}; give each its own", ips[twice])));
    }
    network.open_all()?.iter().map(|card| Ok(ConnectionManager::new(card)?)).collect()
}

/// Linux's timeouts, with the MTU of the flags.
pub fn connect_options(network: &NetworkFlags) -> Result<ConnectOptions> {
    Ok(ConnectOptions::default().mtu(Mtu::new(network.mtu as usize)?))
}

/// The pause between two steps, for a loop whose files change.
pub fn sleep(cards: &[Card], files: &[BorrowedFd], deadline: Duration) -> Result<()> {
    let timeout = LONGEST_SLEEP.min(deadline.saturating_sub(cards[0].now()));
    Ok(Card::sleep_on_all(cards, files, timeout)?)
}

fn run_unless(
    cards: &[Card],
    files: &[BorrowedFd],
    cancelled: impl Fn() -> bool,
    mut step: impl FnMut(Duration) -> Result<Next>,
) -> Result<bool> {
    while !cancelled() {
        let now = cards[0].now();
        let Some(deadline) = step(now)? else { return Ok(true) };
        if deadline > now {
            sleep(cards, files, deadline)?;
        }
    }
    Ok(false)
}
