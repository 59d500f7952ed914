//! Throughput: each queue pair keeps its send queue full until the messages run out.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ferronic::{Completion, MemoryRegion, ReceiveRequest, SendRequest};

use super::Workload;
use super::pattern::Pattern;
use super::rig::{Connected, Measurement, Rig, Stopwatch};
use crate::flags::Usage;

/// Bytes in flight over all queue pairs, unless that is under two messages for each.
const WINDOW: usize = 4 << 20;
/// Messages in flight: on one queue pair, and on all.
const MAX_DEPTH: usize = 64;
const MAX_IN_FLIGHT: usize = 8192;
const MAX_MEMORY: usize = 8 << 30;
/// A request's ID is its queue pair's index, above its place in that queue pair's messages.
const SEQUENCE_BITS: u32 = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Write,
    Read,
    Send,
}

struct Stream {
    operation: Operation,
    size: usize,
    depth: usize,
    /// Buffers in `target` for each queue pair.
    slots: usize,
    connected: Connected,
    pattern: Pattern,
    target: MemoryRegion,
    flows: Vec<Flow>,
}

/// The messages of one queue pair.
struct Flow {
    count: u64,
    finished: u64,
    /// When each message in flight was posted.
    in_flight: VecDeque<Duration>,
}

pub fn run(rig: &Rig, workload: Workload, operation: Operation) -> Result<Measurement> {
    let mut stream = Stream::new(rig, workload, operation)?;
    let progress =
        crate::output::progress("bench", workload.count.saturating_mul(stream.size as u64));
    let mut receives = if operation == Operation::Send { workload.count } else { 0 };
    let mut sends = workload.count;

    let mut stopwatch = rig.start();
    for flow in 0..workload.qps {
        stream.post(flow, rig.now())?;
    }
    while sends + receives > 0 {
        rig.run_until("a completion", || {
            let before = sends + receives;
            while let Some(completion) = stream.connected.server_cq.poll()? {
                stream.on_receive(completion.ok()?)?;
                receives -= 1;
            }
            while let Some(completion) = stream.connected.client_cq.poll()? {
                let finished = stream.on_completion(completion.ok()?, &mut stopwatch, rig.now())?;
                progress.inc(finished * workload.size as u64);
                sends -= finished;
            }
            Ok(sends + receives < before)
        })?;
    }
    Ok(stopwatch.stop())
}

impl Stream {
    fn new(rig: &Rig, workload: Workload, operation: Operation) -> Result<Self> {
        let Workload { size, count, qps } = workload;
        let depth = (WINDOW / size.max(1)).min(MAX_IN_FLIGHT) / qps;
        let depth = depth.clamp(2, MAX_DEPTH).next_power_of_two();
        // Spare receives, so that a SEND never waits for the last one's buffer to be posted again.
        let slots = if operation == Operation::Send { 2 * depth } else { depth };
        let memory = qps * slots * stride(size);
        if memory > MAX_MEMORY {
            bail!(Usage("that needs over 8 GiB of buffers; lower --size or --qps".into()));
        }
        let (from, to) = match operation {
            Operation::Write | Operation::Send => (&rig.client, &rig.server),
            Operation::Read => (&rig.server, &rig.client),
        };
        let flow = |index| Flow {
            count: count / qps as u64 + u64::from(index < count % qps as u64),
            finished: 0,
            in_flight: VecDeque::new(),
        };
        let stream = Self {
            operation,
            size,
            depth,
            slots,
            pattern: Pattern::new(from, size)?,
            target: to.region(memory)?,
            connected: rig.connect(qps, slots)?,
            flows: (0..qps as u64).map(flow).collect(),
        };
        if operation == Operation::Send {
            for (flow, qp) in stream.connected.server_qps.iter().enumerate() {
                let receives = (0..slots as u64).map(|sequence| stream.receive(flow, sequence));
                qp.post_receives(&receives.collect::<Vec<_>>())?;
            }
        }
        Ok(stream)
    }

    /// Fills a send queue, with one doorbell.
    fn post(&mut self, flow: usize, now: Duration) -> Result<()> {
        let Flow { count, finished, ref in_flight } = self.flows[flow];
        let end = count.min(finished + self.depth as u64);
        // Four completions for each queue's worth keep it busy, and spare the card the others.
        let interval = self.depth.div_ceil(4) as u64;
        let request = |sequence: u64| {
            let source = self.pattern.slice(number(flow, sequence));
            let offset = self.offset(flow, sequence);
            let target = self.target.slice(offset..offset + self.size);
            let request = match self.operation {
                Operation::Write => SendRequest::write(source, target.remote()),
                Operation::Read => SendRequest::read(target, source.remote()),
                Operation::Send => SendRequest::send(source),
            };
            let signaled = (sequence + 1).is_multiple_of(interval) || sequence + 1 == count;
            request.id(id(flow, sequence)).signaled(signaled)
        };
        let requests: Vec<_> = (finished + in_flight.len() as u64..end).map(request).collect();
        self.connected.client_qps[flow].post_sends(&requests)?;
        self.flows[flow].in_flight.resize((end - finished) as usize, now);
        Ok(())
    }

    /// Checks the messages that a completion stands for, posts more, and returns how many they were.
    fn on_completion(
        &mut self,
        completion: Completion,
        stopwatch: &mut Stopwatch,
        now: Duration,
    ) -> Result<u64> {
        let (flow, last) = split(completion.id);
        let first = self.flows[flow].finished;
        if self.operation != Operation::Send {
            (first..=last).try_for_each(|sequence| self.check(flow, sequence))?;
        }
        let Flow { finished, in_flight, .. } = &mut self.flows[flow];
        in_flight.drain(..=(last - first) as usize).for_each(|posted| stopwatch.lap(posted));
        *finished = last + 1;
        self.post(flow, now)?;
        Ok(last + 1 - first)
    }

    fn on_receive(&self, completion: Completion) -> Result<()> {
        let (flow, sequence) = split(completion.id);
        ensure!(completion.length == self.size, "a message arrived with the wrong length");
        self.check(flow, sequence)?;
        let next = self.receive(flow, sequence + self.slots as u64);
        Ok(self.connected.server_qps[flow].post_receive(next)?)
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
