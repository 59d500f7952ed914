//! The two cards of a benchmark, which one thread drives, and the stopwatch.

use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ferronic::{
    Access, Card, CompletionQueue, ConnectOptions, Connection, ConnectionManager, MemoryRegion,
    Mtu, ProtectionDomain, QpOptions, QueuePair,
};
use ferronic_sim::{Config, Recording, Testbed};

use super::Arguments;
use crate::flags::Usage;

/// Where the server listens.
pub const PORT: u16 = 18515;
/// How long nothing may happen before a benchmark gives up. It outlasts the CM's retries.
const PATIENCE: Duration = Duration::from_secs(100);
/// The ACK timeout on a network that loses frames, for up to eight busy QPs.
const SHORT_ACK_TIMEOUT: Duration = Duration::from_micros(65);
/// The most entries in a completion queue.
const LARGEST_CQ: usize = 1 << 16;

pub struct Rig {
    /// It starts the work.
    pub client: Host,
    pub server: Host,
    /// Further clients.
    pub others: Vec<Host>,
    pub options: ConnectOptions,
    pub testbed: Option<Testbed>,
    records: bool,
}

pub struct Host {
    pub card: Card,
    pub cm: ConnectionManager,
    pub pd: ProtectionDomain,
}

/// Connected queue pairs, by index. All those of one host share a completion queue.
pub struct Connected {
    pub client_cq: CompletionQueue,
    pub server_cq: CompletionQueue,
    pub client_qps: Vec<QueuePair>,
    pub server_qps: Vec<QueuePair>,
    _connections: Vec<Connection>,
}

/// Times the measured part of a benchmark.
pub struct Stopwatch<'a> {
    rig: &'a Rig,
    started: Duration,
    wall: Instant,
    cycles: Option<u64>,
    latencies: Vec<Duration>,
    samples: usize,
    /// What the driver has spent on posting, and on polls that found something.
    pub host_time: Option<Duration>,
    second_began: Duration,
    random: fastrand::Rng,
}

pub struct Measurement {
    /// By the cards' clock.
    pub elapsed: Duration,
    pub wall: Duration,
    pub host_time: Option<Duration>,
    /// The datapath cycles that were simulated, in process.
    pub cycles: Option<u64>,
    /// At least one, shortest first.
    pub latencies: Vec<Duration>,
    /// When the second message began, or the only one. The first finds the caches cold.
    pub second_began: Duration,
    /// The client's and the server's, if they were recorded.
    pub recordings: Vec<Recording>,
}

impl Rig {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        let network = &arguments.network;
        let (testbed, cards) = match network.card.device.len() {
            0 if network.ip.is_empty() => {
                let mut config = Config::default();
                (config.harts, config.seed) = (arguments.harts(), arguments.seed);
                (config.faults.loss, config.pcap) = (arguments.loss, arguments.pcap.clone());
                (config.cards, config.pfc) = (1 + usize::from(arguments.senders), arguments.pfc);
                let testbed = Testbed::with_config(&config)?;
                let cards = (0..config.cards).map(|card| testbed.open(card));
                let cards = cards.collect::<Result<Vec<_>, _>>()?;
                (Some(testbed), cards)
            }
            2 => (None, network.open_all()?),
            _ => bail!(Usage(
                "give --device and --ip twice, for the client and the server, or give neither to \
                 simulate both"
                    .into()
            )),
        };
        let host = |card: &Card| -> Result<Host> {
            let cm = ConnectionManager::with_receive_slots(card, arguments.slots.into())?;
            Ok(Host { card: card.clone(), cm, pd: card.alloc_pd()? })
        };
        let mut options = ConnectOptions::default().mtu(Mtu::new(network.mtu as usize)?);
        if arguments.loss > 0.0 {
            options = options.ack_timeout(SHORT_ACK_TIMEOUT * arguments.qps.div_ceil(8) as u32);
        }
        let records = arguments.profile || arguments.timeline;
        let (client, server) = (host(&cards[0])?, host(&cards[1])?);
        let others = cards[2..].iter().map(host).collect::<Result<_>>()?;
        Ok(Self { client, server, others, options, testbed, records })
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        [&self.client, &self.server].into_iter().chain(&self.others)
    }

    pub fn now(&self) -> Duration {
        self.client.card.now()
    }

    pub fn server_address(&self) -> Result<SocketAddrV4> {
        Ok(SocketAddrV4::new(self.server.card.address()?, PORT))
    }

    /// Polls the connection managers and calls `done`, with a wait in between, until it says so.
    pub fn run_until(&self, what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        let deadline = self.now() + PATIENCE;
        loop {
            let mut next = deadline;
            for host in self.hosts() {
                // Two cards outside this process have a clock each.
                let now = host.card.now();
                next = next.min(self.now().saturating_add(host.cm.poll(now)?.saturating_sub(now)));
            }
            if done()? {
                return Ok(());
            }
            if self.now() >= deadline {
                bail!(ferronic::Error::timeout(what, PATIENCE));
            }
            self.client.card.wait(next)?;
        }
    }

    /// Connects `count` pairs of queue pairs, whose queues hold `depth` requests.
    pub fn connect(
        &self,
        [client, server]: [&Host; 2],
        count: usize,
        depth: usize,
    ) -> Result<Connected> {
        let (client_cq, client_qps) = client.queue_pairs(count, depth)?;
        let (server_cq, server_qps) = server.queue_pairs(count, depth)?;
        let listener = server.cm.listen(PORT)?;
        let address = SocketAddrV4::new(server.card.address()?, PORT);
        let mut connections = Vec::new();
        for (index, qp) in client_qps.iter().enumerate() {
            let index = (index as u16).to_le_bytes();
            connections.push(client.cm.connect(qp, address, &self.options, &index)?);
        }
        self.run_until("the queue pairs to connect", || {
            while let Some(request) = listener.next_request() {
                if let Some(qp) = server_qps.get(index_in(&request.private_data())) {
                    connections.push(request.accept(qp, &self.options, &[])?);
                }
            }
            for connection in &connections {
                if !connection.established()? {
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
        Ok(Connected { client_cq, server_cq, client_qps, server_qps, _connections: connections })
    }

    /// Starts the stopwatch, once set-up has left the cards and the links.
    pub fn start(&self) -> Stopwatch<'_> {
        if let Some(testbed) = &self.testbed {
            let limit = testbed.now() + Duration::from_millis(10);
            testbed.simulation().run_while_busy(limit);
            if self.records {
                (0..2).for_each(|card| testbed.simulation().start_recording(card));
            }
        }
        Stopwatch {
            rig: self,
            started: self.now(),
            wall: Instant::now(),
            cycles: self.cycles(),
            latencies: Vec::new(),
            samples: 0,
            host_time: None,
            second_began: self.now(),
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// Replaces a failure by the server's crash, if that is its cause. Only the client is waited on.
    pub fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.server.card.wait(Duration::ZERO)?;
        }
        outcome
    }

    /// Closes the cards, and writes out the capture.
    pub fn finish(self) -> Result<()> {
        drop((self.client, self.server, self.others));
        Ok(self.testbed.map_or(Ok(()), |testbed| testbed.simulation().flush())?)
    }

    fn cycles(&self) -> Option<u64> {
        self.testbed.as_ref().map(|testbed| testbed.simulation().cycles(0))
    }
}

impl Host {
    /// Memory that anything may be done to.
    pub fn region(&self, length: usize) -> Result<MemoryRegion> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
        Ok(self.pd.alloc_region(length, access)?)
    }

    pub fn queue_pairs(
        &self,
        count: usize,
        depth: usize,
    ) -> Result<(CompletionQueue, Vec<QueuePair>)> {
        let cq = self.card.create_cq(LARGEST_CQ.min(2 * count * depth))?;
        let options = QpOptions::default().send_depth(depth).receive_depth(depth);
        let qps = (0..count).map(|_| self.pd.create_qp(&cq, &cq, &options));
        let qps = qps.collect::<Result<_, _>>()?;
        Ok((cq, qps))
    }
}

/// The index with which a client's private data starts.
pub fn index_in(private_data: &[u8]) -> usize {
    private_data.first_chunk().map_or(usize::MAX, |bytes| u16::from_le_bytes(*bytes).into())
}

impl Stopwatch<'_> {
    /// Latencies kept. Beyond that they are sampled evenly, so that memory does not grow.
    const KEPT: usize = 1 << 20;

    /// Notes that something which began at `began` has just ended.
    pub fn lap(&mut self, began: Duration) {
        let latency = self.rig.now() - began;
        self.samples += 1;
        if self.samples == 2 {
            self.second_began = began;
        }
        if self.samples <= Self::KEPT {
            self.latencies.push(latency);
        } else if let Some(kept) = self.latencies.get_mut(self.random.usize(..self.samples)) {
            *kept = latency;
        }
    }

    pub fn stop(mut self) -> Measurement {
        let (elapsed, wall) = (self.rig.now() - self.started, self.wall.elapsed());
        let cycles = self.rig.cycles().zip(self.cycles).map(|(after, before)| after - before);
        self.latencies.sort_unstable();
        let finish = |card| self.rig.testbed.as_ref()?.simulation().finish_recording(card);
        let (recordings, second_began) = ((0..2).filter_map(finish).collect(), self.second_began);
        let Self { host_time, latencies, .. } = self;
        Measurement { elapsed, wall, host_time, cycles, latencies, second_began, recordings }
    }
}
