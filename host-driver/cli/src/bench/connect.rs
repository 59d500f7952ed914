//! A storm of connects: all start at once, and each ends when both of its sides are established.
//!
//! `docs/connections.md` has the method and the figures.

mod flood;

use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ferronic::{Connection, Listener, QueuePair};

use self::flood::Flood;
use super::Workload;
use super::handicap::{FlowControl, Handicap};
use super::rig::{Host, PORT, Rig, index_in};
use super::stopwatch::Measurement;

#[derive(clap::Args, Clone, Copy, Default, PartialEq)]
#[command(next_help_heading = "For connect")]
pub struct Flags {
    /// Send the first card this many unsolicited MADs a second
    #[arg(long, value_name = "N", conflicts_with = "device")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    flood: Option<u32>,
    /// When the flood ends, if the storm has not [default: 200ms]
    #[arg(long, value_name = "TIME", requires = "flood", value_parser = flood::duration)]
    flood_time: Option<Duration>,
    #[command(flatten)]
    pub handicap: Handicap,
}

/// What the storm cost, over both cards. The fields are keys of the JSON.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Storm {
    flow_control: FlowControl,
    pub connected: u64,
    failed: u64,
    replies_dropped: u64,
    unsolicited_dropped: u64,
    frames_dropped: u64,
    pub retries: u64,
    flood_sent: u64,
    last_connection_us: f64,
}

/// The connects from one host to the other.
struct Direction<'a> {
    from: &'a Host,
    to: SocketAddrV4,
    client_qps: Vec<QueuePair>,
    server_qps: Vec<QueuePair>,
    listener: Listener,
    /// By index: the two ends.
    clients: Vec<Connection>,
    servers: Vec<Option<Connection>>,
    /// The indices that have neither connected nor failed.
    open: Vec<usize>,
}

pub fn run(
    rig: &Rig,
    workload: Workload,
    flags: Flags,
    both_ways: bool,
) -> Result<(Measurement, Storm)> {
    let count = workload.count as usize;
    let mut directions = vec![Direction::new(&rig.client, &rig.server, count)?];
    if both_ways {
        directions.push(Direction::new(&rig.server, &rig.client, count)?);
    }

    let before = drops(rig)?;
    let mut stopwatch = rig.start();
    let flood = flags.flood.map(|rate| Flood::start(rig, rate, flags.flood_time)).transpose()?;
    let started = rig.now();
    directions.iter_mut().try_for_each(|direction| direction.start(rig))?;
    let (mut connected, mut last, mut failures) = (0, started, Vec::new());
    while directions.iter().any(|direction| !direction.open.is_empty()) {
        rig.run_until("the connections", || {
            let mut progress = false;
            for direction in &mut directions {
                progress |= direction.accept_one(rig)?;
                for outcome in direction.take_settled() {
                    progress = true;
                    if let Err(error) = outcome {
                        failures.push(error);
                    } else {
                        stopwatch.lap(started);
                        (connected, last) = (connected + 1, rig.now());
                    }
                }
            }
            Ok(progress)
        })?;
    }
    let measurement = stopwatch.stop();
    let flood_sent = flood.map_or(0, Flood::stop);
    let after = drops(rig)?;

    match failures.first() {
        Some(error) if connected == 0 => bail!("every connect failed: {error}"),
        Some(error) => log::warn!("the first connect to fail: {error}"),
        None => {}
    }
    directions.iter().try_for_each(Direction::check_data)?;
    if rig.testbed.is_some() {
        // The cards end with this process, and disconnecting takes as long to simulate as the storm.
        std::mem::forget(directions);
    }
    let [replies_dropped, unsolicited_dropped, frames_dropped, retries] =
        std::array::from_fn(|kind| after[kind] - before[kind]);
    let storm = Storm {
        flow_control: flags.handicap.flow_control,
        connected,
        failed: failures.len() as u64,
        replies_dropped,
        unsolicited_dropped,
        frames_dropped,
        retries: retries + rig.hosts().map(Host::repeats).sum::<u64>(),
        flood_sent,
        last_connection_us: (last - started).as_nanos() as f64 / 1e3,
    };
    Ok((measurement, storm))
}

impl Storm {
    pub fn check(&self) -> Result<()> {
        ensure!(self.failed == 0, "{} connects failed", self.failed);
        Ok(())
    }

    pub fn print(&self) {
        let Self { connected, failed, replies_dropped, unsolicited_dropped, .. } = self;
        let last = Duration::from_secs_f64(self.last_connection_us / 1e6);
        say!("connected   {connected}, the last after {last:.2?}; {failed} failed");
        say!(
            "dropped     {replies_dropped} replies and {unsolicited_dropped} unsolicited MADs, \
             and {} frames that found the card's buffer full",
            self.frames_dropped
        );
        if self.flood_sent != 0 {
            say!("flood       {} MADs", self.flood_sent);
        }
    }
}

impl<'a> Direction<'a> {
    fn new(from: &'a Host, to: &Host, count: usize) -> Result<Self> {
        Ok(Self {
            from,
            to: SocketAddrV4::new(to.card.address()?, PORT),
            client_qps: from.queue_pairs(count, 1, None)?.1,
            server_qps: to.queue_pairs(count, 1, None)?.1,
            listener: to.cm.listen(PORT)?,
            clients: Vec::new(),
            servers: (0..count).map(|_| None).collect(),
            open: (0..count).collect(),
        })
    }

    fn start(&mut self, rig: &Rig) -> Result<()> {
        for (index, qp) in self.client_qps.iter().enumerate() {
            let data = private_data(index);
            self.clients.push(self.from.cm.connect(qp, self.to, &rig.options, &data)?);
        }
        Ok(())
    }

    /// Just one, so that the other host gets its turn as it would on a machine of its own.
    fn accept_one(&mut self, rig: &Rig) -> Result<bool> {
        let Some(request) = self.listener.next_request() else { return Ok(false) };
        let data = request.private_data();
        let index = index_in(&data);
        // A request that has been withdrawn meanwhile shows as its client's failure.
        if let Some(end @ None) = self.servers.get_mut(index) {
            *end = request.accept(&self.server_qps[index], &rig.options, &data).ok();
        }
        Ok(true)
    }

    /// The outcome of each connect that has newly succeeded or failed.
    fn take_settled(&mut self) -> Vec<ferronic::Result<()>> {
        let mut settled = Vec::new();
        self.open.retain(|&index| {
            let server = self.servers[index].as_ref().map_or(Ok(false), Connection::established);
            let both = self.clients[index].established().and_then(|client| Ok(server? && client));
            let is_open = matches!(both, Ok(false));
            settled.extend((!is_open).then(|| both.map(drop)));
            is_open
        });
        settled
    }

    fn check_data(&self) -> Result<()> {
        for (index, client) in self.clients.iter().enumerate() {
            let intact = client.private_data().starts_with(&private_data(index));
            let failed = client.established().is_err() || client.private_data().is_empty();
            ensure!(intact || failed, "the private data of connection {index} came back damaged");
        }
        Ok(())
    }
}

/// Both cards' counts of the replies, other MADs and frames that were dropped, and of retries.
fn drops(rig: &Rig) -> Result<[u64; 4]> {
    let counts = [rig.client.card.counters()?, rig.server.card.counters()?].concat();
    let of = |name| counts.iter().filter(|count| count.name == name).map(|c| c.value).sum::<u64>();
    let unsolicited = of("mad_no_slot") + of("mad_overload");
    Ok([of("mad_reply_no_slot"), unsolicited, of("rx_overflow"), of("mad_retries")])
}

/// A whole field of private data, which starts with the connection's index.
fn private_data(index: usize) -> [u8; 56] {
    let mut data = [0; 56];
    fastrand::Rng::with_seed(index as u64).fill(&mut data);
    data[..2].copy_from_slice(&(index as u16).to_le_bytes());
    data
}
