//! `ferronic bench`: measures two cards. `docs/performance.md` gives the method.

mod connect;
mod latency;
mod pattern;
mod profile;
mod report;
mod rig;
mod rtrs;
mod stream;

use std::path::PathBuf;

use anyhow::Result;
use ferronic::rtrs::{Direction, Server};
use ferronic_bindings::host::limits::{MAX_HARTS, MAX_MESSAGE, MAX_QPS};

use self::report::Report;
use self::rig::Rig;
use crate::flags::{self, NetworkFlags, Usage};

/// Slot 0 is the card's own, and slot 1 is QP1.
const MOST_QPS: u64 = MAX_QPS as u64 - 2;

#[derive(clap::Args)]
#[command(after_help = "Without --device it simulates two cards in this process, and gives \
    simulated time. Otherwise name two cards on one network, each with --device and --ip.")]
pub struct Arguments {
    /// What to measure
    #[arg(ignore_case = true)]
    kind: Kind,
    /// Bytes in each message [default: 64K; 128K for RTRS; 64 for latency]
    #[arg(long, value_name = "BYTES", value_parser = flags::size)]
    size: Option<u64>,
    /// Messages or connections in all [default: enough to reach a steady state]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    count: Option<u64>,
    /// Queue pairs that share the messages
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MOST_QPS))]
    qps: u64,
    /// Receive slots for connection management on each card
    #[arg(long, value_name = "N", default_value_t = 512)]
    #[arg(value_parser = clap::value_parser!(u16).range(4..=32768))]
    slots: u16,
    /// Harts in each simulated card [default: one for each busy QP, up to the board's 8]
    #[arg(long, value_name = "N", conflicts_with = "device")]
    harts: Option<u32>,
    /// The probability that the simulated switch loses a frame
    #[arg(long, value_name = "P", default_value = "0", conflicts_with = "device")]
    #[arg(value_parser = flags::probability)]
    loss: f64,
    /// Cards that send to the server at once, each on --qps queue pairs
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with_all = ["device", "both_ways"])]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=8))]
    senders: u8,
    /// Give the simulated switch priority flow control
    #[arg(long, conflicts_with = "device")]
    pfc: bool,
    /// Measure latency while another queue pair streams 64 KiB WRITEs the same way
    #[arg(long)]
    beside_bulk: bool,
    /// Work in both directions at once: a stream's --count is shared, and a connect's is each way
    #[arg(long)]
    both_ways: bool,
    /// Decides every random choice of the simulation
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "device")]
    seed: u64,
    /// Write every simulated frame to this file
    #[arg(long, value_name = "F", conflicts_with = "device")]
    pcap: Option<PathBuf>,
    /// Show where each simulated card's firmware spends its cycles
    #[arg(long, conflicts_with = "device")]
    profile: bool,
    /// Show where one message's time goes; for the latency benchmark
    #[arg(long, conflicts_with = "device")]
    timeline: bool,
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten)]
    storm: connect::Flags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    /// A stream of RDMA WRITEs
    Write,
    /// A stream of RDMA READs
    Read,
    /// A stream of SENDs
    Send,
    /// RTRS writes to a server in memory; --qps counts I/O connections
    RtrsWrite,
    /// RTRS reads from a server in memory
    RtrsRead,
    /// One WRITE at a time, from its doorbell to the peer's memory
    Latency,
    /// Connections that all start at once
    Connect,
}

/// How much a benchmark does.
#[derive(Clone, Copy)]
struct Workload {
    size: usize,
    count: u64,
    qps: usize,
}

impl Arguments {
    /// Streams of messages at the server.
    fn streams(&self) -> u64 {
        if self.both_ways { 2 } else { self.senders.into() }
    }

    /// One QP never uses more than one hart, and further harts slow the simulation.
    fn harts(&self) -> u32 {
        let directions = 1 + u64::from(self.both_ways && self.kind != Kind::Connect);
        self.harts.unwrap_or(match self.qps * directions + u64::from(self.beside_bulk) {
            1 => 1,
            2 => 2,
            _ => MAX_HARTS,
        })
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let workload = workload(&arguments)?;
    let rig = Rig::new(&arguments)?;
    let mut storm = None;
    let mut bulk = None;
    let stream = |operation| stream::run(&rig, workload, operation, arguments.both_ways);
    let measured = match arguments.kind {
        Kind::Write => stream(stream::Operation::Write),
        Kind::Read => stream(stream::Operation::Read),
        Kind::Send => stream(stream::Operation::Send),
        Kind::RtrsWrite => rtrs::run(&rig, workload, Direction::Write),
        Kind::RtrsRead => rtrs::run(&rig, workload, Direction::Read),
        Kind::Latency => {
            latency::run(&rig, workload, arguments.beside_bulk).map(|(measured, bytes)| {
                bulk = bytes;
                measured
            })
        }
        Kind::Connect => connect::run(&rig, workload, arguments.storm, arguments.both_ways).map(
            |(measured, cost)| {
                storm = Some(cost);
                measured
            },
        ),
    };
    let workload = storm.map_or(workload, |storm| Workload { count: storm.connected, ..workload });
    let report = Report::new(&arguments, workload, &rig, rig.explain(measured)?, storm, bulk)?;
    rig.finish()?;
    if arguments.network.card.json {
        crate::output::json(&report);
    } else {
        report.print();
    }
    storm.map_or(Ok(()), |storm| storm.check())
}

fn workload(arguments: &Arguments) -> Result<Workload, Usage> {
    let Arguments { kind, qps, .. } = *arguments;
    let size = arguments.size.unwrap_or(match kind {
        Kind::Write | Kind::Read | Kind::Send => 64 << 10,
        Kind::RtrsWrite | Kind::RtrsRead => 128 << 10,
        Kind::Latency => 64,
        Kind::Connect => 0,
    });
    let streams = arguments.streams();
    let count = arguments.count.unwrap_or(match kind {
        // So much that starting and stopping cost about 0.5% at line rate.
        Kind::Write | Kind::Read | Kind::Send | Kind::RtrsWrite | Kind::RtrsRead => {
            ((32 << 20) / size.max(1)).min(2000 * qps.min(4)).max(4 * qps * streams)
        }
        Kind::Latency if arguments.beside_bulk => 300,
        Kind::Latency => ((4 << 20) / size.max(1)).clamp(4, 100),
        Kind::Connect => 100,
    });
    let problem = match kind {
        _ if size > MAX_MESSAGE.into() => "--size can be at most 2 GiB, the longest message".into(),
        Kind::RtrsWrite | Kind::RtrsRead if size > Server::MAX_IO_SIZE as u64 => {
            format!("--size can be at most {}, the longest RTRS request", Server::MAX_IO_SIZE)
        }
        _ if (arguments.timeline || arguments.beside_bulk) && kind != Kind::Latency => {
            "--timeline and --beside-bulk are only for latency".into()
        }
        Kind::RtrsWrite | Kind::RtrsRead | Kind::Latency if streams > 1 => {
            "--senders and --both-ways are only for write, read and send".into()
        }
        Kind::Connect if arguments.senders > 1 => {
            "--senders is only for write, read and send".into()
        }
        _ if qps * streams + u64::from(arguments.beside_bulk) > MOST_QPS => {
            format!("that needs over {MOST_QPS} queue pairs on one card; lower --qps")
        }
        Kind::Latency if size == 0 => "latency watches bytes arrive, so --size cannot be 0".into(),
        Kind::Connect if size != 0 || qps != 1 => {
            "connect takes no --size or --qps; --count is the number of connections".into()
        }
        _ if kind != Kind::Connect && arguments.storm != connect::Flags::default() => {
            "the flags of a storm, such as --flood, are only for connect".into()
        }
        Kind::Connect if arguments.both_ways && count > MOST_QPS / 2 => {
            format!("--count can be at most {} each way, half of a card's QPs", MOST_QPS / 2)
        }
        Kind::Connect if count > MOST_QPS => {
            format!("--count can be at most {MOST_QPS}, the queue pairs of one card")
        }
        _ => return Ok(Workload { size: size as usize, count, qps: qps as usize }),
    };
    Err(Usage(problem))
}
