//! Throughput: each queue pair keeps its send queue full until the messages run out.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use ferronic::{
    Completion, CompletionQueue, MemoryRegion, Qpn, ReceiveRequest, SendRequest, SrqOptions,
};
use indicatif::ProgressBar;

use super::Workload;
use super::layout::{CLIENT, SERVER};
use super::pattern::Pattern;
use super::rig::{Connected, Host, Rig};
use super::stopwatch::Measurement;
use crate::flags::Usage;

/// Bytes in flight over all queue pairs, unless that is under two messages for each.
const WINDOW: usize = 4 << 20;
/// Messages in flight: on one queue pair, and on all.
const MAX_DEPTH: usize = 64;
const MAX_IN_FLIGHT: usize = 8192;
const MAX_MEMORY: usize = 8 << 30;
/// A request's ID is its queue pair's index, above its place in that queue pair's messages.
const SEQUENCE_BITS: u32 = 48;
/// The count of a stream that goes on until it is dropped.
pub const ENDLESS: u64 = 1 << 46;
/// A stream with a time limit is signalled at least this often, so that little of it goes uncounted.
const TIMED_SIGNAL_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Write,
    Read,
    Send { has_srq: bool },
}

impl Operation {
    fn is_send(self) -> bool {
        matches!(self, Self::Send { .. })
    }
}

/// The messages that one host asks of another.
pub struct Stream {
    operation: Operation,
    size: usize,
    depth: usize,
    /// One in this many messages is signalled.
    signal_every: u64,
    /// Buffers in `target` for each queue pair.
    slots: usize,
    connected: Connected,
    pattern: Pattern,
    target: MemoryRegion,
    flows: Vec<Flow>,
    /// Each flow's index, by the number of the server's queue pair.
    flow_of: BTreeMap<Qpn, usize>,
    /// Messages whose sender has yet to hear of their end, and SENDs whose receiver has.
    unfinished: u64,
    host_time: Duration,
}

/// The messages of one queue pair.
struct Flow {
    count: u64,
    finished: u64,
    /// SENDs that have arrived.
    received: u64,
    /// When each message in flight was posted.
    in_flight: VecDeque<Duration>,
}

pub fn run(
    rig: &Rig,
    workload: Workload,
    operation: Operation,
    both_ways: bool,
) -> Result<Measurement> {
    // Each pair of cards is a sender and the receiver of its data.
    let senders = (0..rig.hosts().count()).filter(|&card| card != rig.receiver);
    let mut pairs: Vec<_> = senders.map(|sender| [sender, rig.receiver]).collect();
    pairs.extend(both_ways.then_some([rig.receiver, CLIENT + SERVER - rig.receiver]));
    let stream = |(index, &[from, to]): (usize, &[usize; 2])| {
        let count = share(workload.count, pairs.len(), index);
        let cards = if operation == Operation::Read { [to, from] } else { [from, to] };
        Stream::new(
            rig,
            cards.map(|card| rig.host(card)),
            Workload { count, ..workload },
            operation,
        )
    };
    let mut streams = pairs.iter().enumerate().map(stream).collect::<Result<Vec<_>>>()?;
    let size = workload.size as u64;
    let progress = match workload.time {
        None => crate::output::progress("bench", workload.count.saturating_mul(size)),
        Some(_) => ProgressBar::hidden(),
    };
    let unfinished = |streams: &[Stream]| streams.iter().map(|s| s.unfinished).sum::<u64>();

    let mut stopwatch = rig.start();
    stopwatch.meter(pairs.iter().map(|&[sender, _]| sender));
    let end = stopwatch.deadline(workload.time);
    streams.iter_mut().try_for_each(|stream| stream.start(rig.now()))?;
    while let before @ 1.. = unfinished(&streams)
        && rig.now() < end
    {
        rig.run_at_most_until(end, "a completion", || {
            for stream in &mut streams {
                stream.poll(rig, |posted| {
                    stopwatch.lap(posted);
                    progress.inc(size);
                })?;
            }
            Ok(unfinished(&streams) < before)
        })?;
        if streams.iter().any(Stream::has_finished) {
            stopwatch.end_contest();
        }
    }
    stopwatch.host_time = Some(streams.iter().map(|stream| stream.host_time).sum());
    let measured = stopwatch.stop_in_time();
    streams.iter().try_for_each(Stream::abandon)?;
    measured
}

/// One of several nearly equal parts.
fn share(total: u64, parts: usize, index: usize) -> u64 {
    total / parts as u64 + u64::from((index as u64) < total % parts as u64)
}

impl Stream {
    pub fn new(
        rig: &Rig,
        [client, server]: [&Host; 2],
        workload: Workload,
        operation: Operation,
    ) -> Result<Self> {
        let Workload { size, count, qps, time } = workload;
        let depth = (WINDOW / size.max(1)).min(MAX_IN_FLIGHT) / qps;
        let depth = depth.clamp(2, MAX_DEPTH).next_power_of_two();
        // Four completions for each queue's worth keep it busy, and spare the card the others.
        let most_unsignalled = time.map_or(usize::MAX, |_| TIMED_SIGNAL_BYTES / size.max(1));
        let signal_every = depth.div_ceil(4).min(most_unsignalled).max(1) as u64;
        // Spare receives, so that a SEND never waits for the last one's buffer to be posted again.
        let slots = if operation.is_send() { 2 * depth } else { depth };
        let memory = qps * slots * stride(size);
        if memory > MAX_MEMORY {
            bail!(Usage("that needs over 8 GiB of buffers; lower --size or --qps".into()));
        }
        let (from, to) = match operation {
            Operation::Write | Operation::Send { .. } => (client, server),
            Operation::Read => (server, client),
        };
        let flow = |index| Flow {
            count: share(count, qps, index),
            finished: 0,
            received: 0,
            in_flight: VecDeque::new(),
        };
        let (pattern, target) = (Pattern::new(from, size)?, to.region(memory)?);
        let shared = (operation == Operation::Send { has_srq: true })
            .then(|| server.pd.create_srq(&SrqOptions::default().depth(qps * slots)));
        let connected = rig.connect([client, server], qps, slots, shared.transpose()?.as_ref())?;
        let stream = Self {
            operation,
            size,
            depth,
            signal_every,
            slots,
            pattern,
            target,
            flow_of: connected.server_qps.iter().map(|qp| qp.qpn()).zip(0..).collect(),
            connected,
            flows: (0..qps).map(flow).collect(),
            unfinished: if operation.is_send() { 2 * count } else { count },
            host_time: Duration::ZERO,
        };
        if operation.is_send() {
            for flow in 0..qps {
                let receives = (0..slots as u64).map(|sequence| stream.receive(flow, sequence));
                stream.post_receives(flow, &receives.collect::<Vec<_>>())?;
            }
        }
        Ok(stream)
    }

    pub fn start(&mut self, now: Duration) -> Result<()> {
        (0..self.flows.len()).try_for_each(|flow| self.post(flow, now))
    }

    /// Takes what has completed, posts more, and reports when each finished message was posted.
    pub fn poll(&mut self, rig: &Rig, mut finished: impl FnMut(Duration)) -> Result<()> {
        while let Some(completion) = take(&self.connected.server_cq, &mut self.host_time)? {
            self.on_receive(completion)?;
            self.unfinished -= 1;
        }
        while let Some(completion) = take(&self.connected.client_cq, &mut self.host_time)? {
            self.on_completion(completion, &mut finished, rig.now())?;
        }
        Ok(())
    }

    /// Discards the messages that are left, which would be simulated while everything is closed.
    pub fn abandon(&self) -> Result<()> {
        let busy = self.flows.iter().map(|flow| !flow.in_flight.is_empty());
        for (qp, _) in self.connected.client_qps.iter().zip(busy).filter(|&(_, busy)| busy) {
            qp.reset()?;
        }
        Ok(())
    }

    /// Whether it had messages, and has no more.
    fn has_finished(&self) -> bool {
        self.unfinished == 0 && self.flows[0].count > 0
    }

    /// Fills a send queue, with one doorbell.
    fn post(&mut self, flow: usize, now: Duration) -> Result<()> {
        let Flow { count, finished, ref in_flight, .. } = self.flows[flow];
        let end = count.min(finished + self.depth as u64);
        let request = |sequence: u64| {
            let source = self.pattern.slice(number(flow, sequence));
            let offset = self.offset(flow, sequence);
            let target = self.target.slice(offset..offset + self.size);
            let request = match self.operation {
                Operation::Write => SendRequest::write(source, target.remote()),
                Operation::Read => SendRequest::read(target, source.remote()),
                Operation::Send { .. } => SendRequest::send(source),
            };
            let signaled =
                (sequence + 1).is_multiple_of(self.signal_every) || sequence + 1 == count;
            request.id(id(flow, sequence)).signaled(signaled)
        };
        let began = Instant::now();
        let requests: Vec<_> = (finished + in_flight.len() as u64..end).map(request).collect();
        self.connected.client_qps[flow].post_sends(&requests)?;
        self.host_time += began.elapsed();
        self.flows[flow].in_flight.resize((end - finished) as usize, now);
        Ok(())
    }

    /// Checks the messages that a completion stands for, and posts more.
    fn on_completion(
        &mut self,
        completion: Completion,
        report: impl FnMut(Duration),
        now: Duration,
    ) -> Result<()> {
        let (flow, last) = split(completion.id);
        let first = self.flows[flow].finished;
        if !self.operation.is_send() {
            (first..=last).try_for_each(|sequence| self.check(flow, sequence))?;
        }
        let Flow { finished, in_flight, .. } = &mut self.flows[flow];
        in_flight.drain(..=(last - first) as usize).for_each(report);
        *finished = last + 1;
        self.unfinished -= last + 1 - first;
        self.post(flow, now)
    }

    /// With an SRQ, a message may land in any flow's buffer.
    fn on_receive(&mut self, completion: Completion) -> Result<()> {
        let ((owner, slot), flow) = (split(completion.id), self.flow_of[&completion.qpn]);
        ensure!(completion.length == self.size, "a message arrived with the wrong length");
        let expected = number(flow, self.flows[flow].received);
        self.pattern.check(expected, &self.target, self.offset(owner, slot))?;
        self.flows[flow].received += 1;
        self.post_receives(owner, &[self.receive(owner, slot)])
    }

    fn post_receives(&self, flow: usize, receives: &[ReceiveRequest]) -> Result<()> {
        let qp = &self.connected.server_qps[flow];
        Ok(qp
            .srq()
            .map_or_else(|| qp.post_receives(receives), |srq| srq.post_receives(receives))?)
    }

    fn receive(&self, flow: usize, sequence: u64) -> ReceiveRequest<'_> {
        let offset = self.offset(flow, sequence);
        ReceiveRequest::new(id(flow, sequence), self.target.slice(offset..offset + self.size))
    }

    fn check(&self, flow: usize, sequence: u64) -> Result<()> {
        self.pattern.check(number(flow, sequence), &self.target, self.offset(flow, sequence))
    }

    fn offset(&self, flow: usize, sequence: u64) -> usize {
        (flow * self.slots + (sequence % self.slots as u64) as usize) * stride(self.size)
    }
}

/// Polls once. The time counts only if there was something, since a real host would sleep or spin.
fn take(cq: &CompletionQueue, spent: &mut Duration) -> Result<Option<Completion>> {
    let began = Instant::now();
    let Some(completion) = cq.poll()? else { return Ok(None) };
    *spent += began.elapsed();
    Ok(Some(completion.ok()?))
}

/// Buffers start on cache lines.
fn stride(size: usize) -> usize {
    size.next_multiple_of(64)
}

/// Which of the pattern's messages to send. Neighbouring flows send different ones.
fn number(flow: usize, sequence: u64) -> u64 {
    7 * flow as u64 + sequence
}

fn id(flow: usize, sequence: u64) -> u64 {
    (flow as u64) << SEQUENCE_BITS | sequence
}

fn split(id: u64) -> (usize, u64) {
    ((id >> SEQUENCE_BITS) as usize, id & ((1 << SEQUENCE_BITS) - 1))
}
