//! `ferronic daemon`: keeps each card's manager, and its address, while no program uses the card.
//!
//! It is one more user of the card, and one that stays. So it can start and stop under other users.
//! With `--tap` it also gives the card a network interface, for the frames that are not RoCE.

mod arp;
mod netlink;
mod relay;
mod tap;

use std::time::Duration;

use anyhow::Result;
use ferronic::{Card, ConnectionManager};

use self::relay::Relay;
use self::tap::Tap;
use crate::flags::{self, NetworkFlags, Usage};
use crate::stop::Stop;
use crate::{event_loop, output};

#[derive(clap::Args)]
// These are each program's own, so the daemon's would mean nothing.
#[command(mut_arg("tos", |flag| flag.hide(true)), mut_arg("cc", |flag| flag.hide(true)))]
#[command(mut_arg("mtu", |flag| flag.hide(true)))]
pub struct Arguments {
    #[command(flatten)]
    network: NetworkFlags,
    /// Pass the frames that are not RoCE to this TAP interface, which gets the address of --ip; one
    /// for each --device
    #[arg(long, value_name = "NAME", value_parser = tap::name)]
    tap: Vec<String>,
}

pub fn run(Arguments { network, tap: names }: Arguments) -> Result<()> {
    if network.tos.is_some() || network.cc.is_some() {
        Err(Usage("--tos and --cc belong to each program that connects".into()))?;
    }
    let stop = Stop::on_signals()?;
    crate::statistics::show_on_signal(network.card.devices()?)?;
    let taps = open_taps(&names, &network)?;
    // With a CM, the card rejects requests for ports that nobody listens on.
    let (cards, managers): (Vec<Card>, Vec<ConnectionManager>) = if network.is_wanted() {
        let managers = event_loop::managers(&network)?;
        (managers.iter().map(|manager| manager.card().clone()).collect(), managers)
    } else {
        let cards = network.card.devices()?.iter().map(flags::open);
        (cards.collect::<ferronic::Result<_>>()?, Vec::new())
    };
    let mut relays = Vec::new();
    for ((tap, card), ip) in taps.into_iter().zip(&cards).zip(&network.ip) {
        // The machine gets the address only once the card is known to be free for it.
        let mut relay = Relay::new(card, tap)?;
        relay.tap().configure(card.info().mac, **ip)?;
        relays.push(relay);
    }
    output::ready();
    while !stop.is_requested() {
        // A failed card or a dead manager ends the daemon, so that its supervisor starts it again.
        cards.iter().try_for_each(|card| card.next_event().map(drop))?;
        managers.iter().try_for_each(|manager| manager.poll(cards[0].now()).map(drop))?;
        relays.iter_mut().try_for_each(Relay::step)?;
        let files: Vec<_> = relays.iter().filter_map(Relay::awaited_file).collect();
        event_loop::sleep(&cards, &files, Duration::MAX)?;
    }
    Ok(())
}

/// Comes before any card is opened, so that a wrong name or a missing right disturbs none.
fn open_taps(names: &[String], network: &NetworkFlags) -> Result<Vec<Tap>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    if network.cards()?.len() != names.len() {
        Err(Usage("give one --tap for each --device".into()))?;
    }
    if let Some(twice) = (1..names.len()).find(|&card| names[..card].contains(&names[card])) {
        Err(Usage(format!("two cards have --tap {}; give each its own", names[twice])))?;
    }
    tap::withhold_capability();
    let open = |(name, ip): (&String, &flags::CardAddress)| {
        let tap = Tap::open(name)?;
        // A guessed prefix would become a route, and draw the machine's traffic to the card.
        if !ip.has_prefix && !tap.has_address(ip.addr())? {
            Err(Usage(format!(
                "--tap needs a prefix on --ip, as in --ip {ip}, to tell which peers are behind {name}"
            )))?;
        }
        Ok(tap)
    };
    names.iter().zip(&network.ip).map(open).collect()
}
