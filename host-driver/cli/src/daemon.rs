//! `ferronic daemon`: keeps each card's manager, and its address, while no program uses the card.
//!
//! It is one more user of the card, and one that stays. So it can start and stop under other users.

use anyhow::Result;
use ferronic::{Card, ConnectionManager};

use crate::flags::{self, NetworkFlags};
use crate::stop::Stop;
use crate::{event_loop, output};

#[derive(clap::Args)]
// These are each program's own, so the daemon's would mean nothing.
#[command(mut_arg("tos", |flag| flag.hide(true)), mut_arg("cc", |flag| flag.hide(true)))]
#[command(mut_arg("mtu", |flag| flag.hide(true)))]
pub struct Arguments {
    #[command(flatten)]
    network: NetworkFlags,
}

pub fn run(Arguments { network }: Arguments) -> Result<()> {
    if network.tos.is_some() || network.cc.is_some() {
        Err(flags::Usage("--tos and --cc belong to each program that connects".into()))?;
    }
    let stop = Stop::on_signals()?;
    // With a CM, the card rejects requests for ports that nobody listens on.
    let (cards, managers): (Vec<Card>, Vec<ConnectionManager>) = if network.is_wanted() {
        let managers = event_loop::managers(&network)?;
        (managers.iter().map(|manager| manager.card().clone()).collect(), managers)
    } else {
        let cards = network.card.devices()?.iter().map(flags::open);
        (cards.collect::<ferronic::Result<_>>()?, Vec::new())
    };
    output::ready();
    event_loop::run_all(&cards, &[], &stop, |now| {
        // A failed card or a dead manager ends the daemon, so that its supervisor starts it again.
        cards.iter().try_for_each(|card| card.next_event().map(drop))?;
        managers.iter().try_for_each(|manager| manager.poll(now).map(drop))?;
        Ok(Some(std::time::Duration::MAX))
    })?;
    Ok(())
}
