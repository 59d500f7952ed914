//! `ferronic sim`: simulated cards and their switch, for other processes to use.

use std::path::PathBuf;

use ferronic_sim::{Config, Error, Server, ServerError};

use crate::flags::{Usage, probability};
use crate::output;
use crate::stop::Stop;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for card0.sock, card0.flash, card1.sock, ... and wire.sock; created if need be
    #[arg(long)]
    dir: PathBuf,
    /// Cards on the switch
    #[arg(long, value_name = "N", default_value_t = 2)]
    cards: usize,
    /// Harts in each card
    #[arg(long, value_name = "N", default_value_t = 1)]
    harts: u32,
    /// The probability that the switch loses a frame, such as 0.01 or 1%
    #[arg(long, value_name = "P", default_value = "0", value_parser = probability)]
    loss: f64,
    /// The probability that it delivers a frame twice
    #[arg(long, value_name = "P", default_value = "0", value_parser = probability)]
    duplicate: f64,
    /// The probability that it holds a frame back behind later ones
    #[arg(long, value_name = "P", default_value = "0", value_parser = probability)]
    reorder: f64,
    /// The probability that it damages a frame
    #[arg(long, value_name = "P", default_value = "0", value_parser = probability)]
    corrupt: f64,
    /// Give the switch priority flow control, so that it pauses senders and does not overflow
    #[arg(long)]
    pfc: bool,
    /// Decides the simulator's random choices
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Write every frame to this pcap file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write card 0's signals to this FST file, and the other cards' beside it
    #[arg(long, value_name = "FILE")]
    wave: Option<PathBuf>,
    /// Keep no flash files, and load the firmware straight into RAM, which starts sooner
    #[arg(long)]
    no_flash: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let stop = Stop::on_signals()?;
    let mut server = match Server::bind(&arguments.dir, &arguments.config()) {
        Err(ServerError::Simulation(error @ (Error::Cards(_) | Error::Harts(_)))) => {
            return Err(Usage(error.to_string()).into());
        }
        bound => bound?,
    };
    for card in 0..arguments.cards {
        let socket = arguments.dir.join(format!("card{card}.sock"));
        log::info!("card {card}: --device {}", ferronic::shell_path(socket));
    }
    output::ready();
    Ok(server.run(stop.socket())?)
}

impl Arguments {
    fn config(&self) -> Config {
        let mut config = Config::default();
        config.cards = self.cards;
        config.harts = self.harts;
        config.pfc = self.pfc;
        config.seed = self.seed;
        config.faults.loss = self.loss;
        config.faults.duplicate = self.duplicate;
        config.faults.reorder = self.reorder;
        config.faults.corrupt = self.corrupt;
        config.pcap = self.pcap.clone();
        config.wave = self.wave.clone();
        config.flash = (!self.no_flash).then(|| self.dir.clone());
        config
    }
}
