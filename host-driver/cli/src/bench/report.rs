//! A benchmark's result, as text and as JSON.

use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};

use super::connect::Storm;
use super::layout::{CLIENT, SERVER};
use super::meter;
use super::profile::{self, Profile, Step};
use super::rig::Rig;
use super::stopwatch::Measurement;
use super::{Arguments, Kind, Workload};

#[derive(serde::Serialize)]
pub struct Report {
    benchmark: Kind,
    size: usize,
    count: u64,
    qps: usize,
    mtu: u32,
    /// Of the first card that sends data, and of the one that receives it.
    harts: u32,
    receiver_harts: u32,
    gbit_per_s: f64,
    messages_per_s: f64,
    /// The mean.
    latency_us: f64,
    latency_p99_us: f64,
    latency_max_us: f64,
    /// The rate of the streams beside a latency benchmark.
    bulk_gbit_per_s: Option<f64>,
    /// Each sender's goodput while all had work, and Jain's index of those rates.
    sender_gbit_per_s: Option<Vec<f64>>,
    fairness: Option<f64>,
    /// ACK timeouts of all cards, since power-on.
    timeouts: u64,
    /// How often any card went back to resend packets, or resent a MAD, since power-on.
    retransmissions: u64,
    /// Frames that a card or the simulated switch had no room for.
    overflows: u64,
    /// Pause frames that the cards have received or sent.
    pauses: u64,
    /// What the simulated switch dropped for want of room, marked, carried, and queued for one port.
    drops: Option<u64>,
    marks: Option<u64>,
    cnps: Option<u64>,
    longest_queue_bytes: Option<usize>,
    /// Processor time of the driver, for a stream.
    host_ns_per_message: Option<f64>,
    /// Null unless the cards were simulated in this process, as is the next.
    simulated_ns: Option<u64>,
    cycles_per_wall_s: Option<u64>,
    wall_s: f64,
    #[serde(flatten)]
    storm: Option<Storm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Vec<Profile>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeline: Option<Vec<Step>>,
}

impl Report {
    pub fn new(
        arguments: &Arguments,
        Workload { size, count, qps, .. }: Workload,
        rig: &Rig,
        measured: Measurement,
        storm: Option<Storm>,
        bulk_bytes: Option<u64>,
    ) -> Result<Self> {
        let Measurement { elapsed, wall, cycles, latencies, recordings, switch, .. } = measured;
        let counters =
            rig.hosts().map(|host| host.card.counters()).collect::<Result<Vec<_>, _>>()?;
        let total = |names: &[&str]| -> u64 {
            let named = counters.iter().flatten().filter(|count| names.contains(&&*count.name));
            named.map(|count| count.value).sum()
        };
        let messages_per_s = count as f64 / elapsed.as_secs_f64();
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        // Completions lag a stream by up to 16 messages, so the switch's view is the better one.
        let bulk_rate = |bytes| match &measured.sender_rates {
            Some(rates) => rates.iter().sum(),
            None => 8.0 * bytes as f64 / elapsed.as_nanos() as f64,
        };
        Ok(Self {
            benchmark: arguments.kind,
            size,
            count,
            qps,
            mtu: arguments.network.mtu,
            harts: rig.host(CLIENT + SERVER - rig.receiver).card.info().harts,
            receiver_harts: rig.host(rig.receiver).card.info().harts,
            gbit_per_s: messages_per_s * size as f64 * 8.0 / 1e9,
            messages_per_s,
            latency_us: micros(latencies.iter().sum()) / latencies.len() as f64,
            latency_p99_us: micros(latencies[(latencies.len() * 99).div_ceil(100) - 1]),
            latency_max_us: micros(latencies[latencies.len() - 1]),
            bulk_gbit_per_s: bulk_bytes.map(bulk_rate),
            fairness: measured.sender_rates.as_deref().and_then(meter::fairness),
            sender_gbit_per_s: measured.sender_rates,
            timeouts: total(&["ack_timeouts"]),
            retransmissions: storm
                .map_or(total(&["retransmissions", "mad_retries"]), |s| s.retries),
            overflows: total(&["rx_overflow"]) + switch.map_or(0, |switch| switch.overflows),
            pauses: total(&["rx_pauses", "tx_pauses"]),
            drops: switch.map(|switch| switch.overflows),
            marks: switch.map(|switch| switch.marks),
            cnps: switch.map(|switch| switch.cnps),
            longest_queue_bytes: switch.map(|switch| switch.longest_queue),
            host_ns_per_message: measured
                .host_time
                .map(|time| time.as_nanos() as f64 / count as f64),
            simulated_ns: cycles.map(|_| elapsed.as_nanos() as u64),
            cycles_per_wall_s: cycles.map(|cycles| (cycles as f64 / wall.as_secs_f64()) as u64),
            wall_s: wall.as_secs_f64(),
            storm,
            profile: arguments.profile.then(|| profile::profiles(&recordings, count, elapsed)),
            timeline: arguments
                .timeline
                .then(|| profile::timeline(&recordings, measured.second_began)),
        })
    }

    pub fn print(&self) {
        let Self { count, qps, mtu, latency_us, latency_p99_us, wall_s, .. } = self;
        let harts = match (self.harts, self.receiver_harts) {
            (harts, receiver) if harts == receiver => harts.to_string(),
            (harts, receiver) => format!("{harts}, and {receiver} at the receiver"),
        };
        let rate = HumanCount(self.messages_per_s as u64);
        let span = match self.benchmark {
            Kind::Connect => "from the common start to established",
            Kind::Latency => "one way, from the doorbell to the peer's memory",
            _ => "from post to completion",
        };
        if self.benchmark == Kind::Connect {
            say!("work        {count} connections at once, harts {harts}");
            say!("rate        {rate} connections/s");
        } else {
            let size = HumanBytes(self.size as u64);
            say!("work        {count} messages of {size}, QPs {qps}, MTU {mtu}, harts {harts}");
            say!("rate        {:.2} Gb/s of payload, {rate} messages/s", self.gbit_per_s);
        }
        say!(
            "latency     {latency_us:.2} µs mean, {latency_p99_us:.2} µs at the 99th percentile, {span}"
        );
        self.storm.iter().for_each(Storm::print);
        if let Some(rate) = self.bulk_gbit_per_s {
            let alone = self.sender_gbit_per_s.as_ref().is_none_or(|rates| rates.len() == 1);
            say!(
                "beside      {rate:.2} Gb/s on {}",
                if alone { "another QP" } else { "other QPs" }
            );
        }
        self.print_congestion();
        if let Some(nanos) = self.host_ns_per_message {
            say!("host        {nanos:.0} ns of this machine's CPU a message, to post and to poll");
        }
        match self.simulated_ns.zip(self.cycles_per_wall_s) {
            Some((nanos, cycles)) => {
                let (time, cycles) = (Duration::from_nanos(nanos), HumanCount(cycles));
                say!("time        {time:.3?}, simulated; the host's CPU takes no simulated time");
                say!("simulator   {wall_s:.1} s, at {cycles} datapath cycles a second");
            }
            None => say!(
                "time        {wall_s:.3} s by the wall clock; \
                 on simulated cards that measures the simulator"
            ),
        }
        self.profile.iter().flatten().for_each(Profile::print);
        if let Some(steps) = &self.timeline {
            profile::print_timeline(steps);
        }
    }

    fn print_congestion(&self) {
        if let (Some(rates @ [_, _, ..]), Some(index)) =
            (self.sender_gbit_per_s.as_deref(), self.fairness)
        {
            let rates = Vec::from_iter(rates.iter().map(|rate| format!("{rate:.1}"))).join(" ");
            say!("senders     {rates} Gb/s while all were active; Jain's index {index:.3}");
        }
        let Self { retransmissions, overflows, pauses, timeouts, .. } = self;
        say!(
            "trouble     {retransmissions} retransmissions, {overflows} overflows, {pauses} pauses, \
             {timeouts} timeouts"
        );
        if let (Some(drops), Some(marks), Some(cnps), Some(queue)) =
            (self.drops, self.marks, self.cnps, self.longest_queue_bytes)
        {
            let queue = HumanBytes(queue as u64);
            say!("switch      {drops} drops, {marks} marks, {cnps} CNPs, longest queue {queue}");
        }
    }
}
