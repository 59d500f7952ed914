//! `ferronic ping`: both roles of `rping`.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferronic::rping::{self, Client, Server};
use ferronic::{Card, ConnectOptions, ConnectionManager};

use crate::flags::{self, NetworkFlags};
use crate::stop::Stop;
use crate::{event_loop, output, peer};

#[derive(clap::Args)]
#[command(after_help = "The other end may be Linux's `rping -s -P` or `rping -c`.")]
pub struct Arguments {
    /// The host to ping
    #[arg(value_name = "IP", required_unless_present = "listen", conflicts_with = "listen")]
    #[arg(value_parser = peer::host)]
    server: Option<Ipv4Addr>,
    /// Answer pings of any size and number, from many clients at once, until stopped
    #[arg(long)]
    listen: bool,
    /// Bytes in each ping to send, up to 64K. Linux's server takes no more than its -S
    #[arg(long, value_name = "BYTES", default_value = "64", value_parser = size)]
    size: usize,
    /// Pings to send; 0 goes on until stopped
    #[arg(long, value_name = "N", default_value_t = 3)]
    count: u64,
    /// The server's port
    #[arg(long, default_value_t = rping::PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    #[command(flatten)]
    network: NetworkFlags,
}

/// The round trips so far.
#[derive(Default)]
struct Summary {
    count: u64,
    total: Duration,
    shortest: Option<Duration>,
    longest: Duration,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if let (Some(ip), Some(ours)) = (arguments.server, arguments.network.ip.first()) {
        peer::check_on_network(ip, ours)?;
    }
    let stop = Stop::on_signals()?;
    crate::statistics::show_on_signal(arguments.network.card.devices()?)?;
    let card = arguments.network.open_one()?;
    let options = event_loop::connect_options(&arguments.network)?;
    match arguments.server {
        Some(ip) => ping(&card, SocketAddrV4::new(ip, arguments.port), &arguments, &options, &stop),
        None => listen(&card, arguments.port, &options, &stop),
    }
}

fn listen(card: &Card, port: u16, options: &ConnectOptions, stop: &Stop) -> Result<()> {
    let mut server = Server::listen(&ConnectionManager::new(card)?, port, options)?;
    log::info!("answering pings at {}:{port}", card.address()?);
    output::ready();
    event_loop::run(card, stop, |now| Ok(Some(server.poll(now)?)))?;
    log::info!("answered {} pings", server.echoes());
    Ok(())
}

fn ping(
    card: &Card,
    server: SocketAddrV4,
    &Arguments { size, count, ref network, .. }: &Arguments,
    options: &ConnectOptions,
    stop: &Stop,
) -> Result<()> {
    let mut client = Client::connect(&ConnectionManager::new(card)?, server, size, options)?;
    let (mut summary, mut connected) = (Summary::default(), false);
    let outcome = event_loop::run(card, stop, |now| {
        // A server that has only just answered the handshake is hardly dead.
        let suspects_mtu = connected && summary.count == 0 && size.min(network.mtu as usize) > 1024;
        let deadline = client.poll(now).map_err(|error| match suspects_mtu {
            true => anyhow::anyhow!("{error}; {}", crate::flags::MTU_ADVICE),
            false => error.into(),
        })?;
        if let Some(time) = client.take_round_trip() {
            summary.add(time);
            if !network.card.json {
                say!("{size} bytes from {server}: ping {}, {time:.1?}", summary.count);
            }
        }
        if count != 0 && summary.count == count || output::is_closed() {
            return Ok(None);
        }
        if client.is_ready() {
            client.ping(now)?;
            connected = true;
        }
        Ok(Some(deadline))
    });
    event_loop::say_goodbye(card, |now| {
        client.close()?;
        let deadline = client.poll(now)?;
        Ok((!client.is_closed()).then_some(deadline))
    });
    let finished = outcome.with_context(|| match (connected, summary.count) {
        (false, _) => "cannot connect to `ferronic ping --listen` or `rping -s`".into(),
        (true, 0) => format!("the first ping failed (Linux's server needs -S {size} or more)"),
        (true, done) => format!("ping {} failed", done + 1),
    })?;
    if summary.count == 0 || !finished && count != 0 {
        bail!("interrupted after {} pings", summary.count);
    }
    summary.print(server, size, network.card.json);
    Ok(())
}

impl Summary {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.total += time;
        self.shortest = Some(self.shortest.map_or(time, |shortest| shortest.min(time)));
        self.longest = self.longest.max(time);
    }

    fn print(&self, server: SocketAddrV4, size: usize, json: bool) {
        let Self { count, longest, .. } = *self;
        let (shortest, mean) =
            (self.shortest.unwrap_or_default(), self.total.div_f64(count as f64));
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        if json {
            output::json(&serde_json::json!({
                "server": server.ip(), "size": size, "count": count,
                "min_us": micros(shortest), "mean_us": micros(mean), "max_us": micros(longest),
            }));
        } else {
            say!(
                "{count} pings came back intact: {shortest:.1?} to {longest:.1?}, {mean:.1?} mean"
            );
        }
    }
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = flags::size(text)?.try_into().ok();
    let bytes = bytes.filter(|bytes| (1..=rping::MAX_SIZE).contains(bytes));
    bytes.ok_or_else(|| "a ping has 1 to 65536 bytes".into())
}
