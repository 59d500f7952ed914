//! The cards of a benchmark, which one thread drives.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use ferronic::{
    Access, Card, CompletionQueue, ConnectOptions, Connection, ConnectionManager, MemoryRegion,
    Mtu, ProtectionDomain, QpOptions, QueuePair, SharedReceiveQueue,
};
use ferronic_sim::Testbed;

use super::{Arguments, switch_flags};
use crate::flags::Usage;

/// Where the server listens.
pub const PORT: u16 = 18515;
/// How long nothing may happen before a benchmark gives up. It outlasts the CM's retries.
const PATIENCE: Duration = Duration::from_secs(100);
/// The most entries in a benchmark's completion queue.
const LARGEST_CQ: usize = 1 << 16;

pub struct Rig {
    /// It starts the work.
    pub client: Host,
    pub server: Host,
    /// Further senders.
    pub others: Vec<Host>,
    pub options: ConnectOptions,
    pub testbed: Option<Testbed>,
    /// The index among the hosts of the one that the data goes to.
    pub receiver: usize,
    /// Whether to record the client's and the server's firmware.
    pub records: bool,
    /// The length of each interval of the series, if the user chose it.
    pub interval: Option<Duration>,
}

pub struct Host {
    pub card: Card,
    pub cm: ConnectionManager,
    pub pd: ProtectionDomain,
    repeats: Arc<AtomicU64>,
}

/// Connected queue pairs, by index. All those of one host share a completion queue.
pub struct Connected {
    pub client_cq: CompletionQueue,
    pub server_cq: CompletionQueue,
    pub client_qps: Vec<QueuePair>,
    pub server_qps: Vec<QueuePair>,
    _connections: Vec<Connection>,
}

impl Rig {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        let network = &arguments.network;
        let (testbed, cards) = match network.card.device.len() {
            0 if network.ip.is_empty() => {
                let mut config = arguments.config();
                config.image = crate::image::read_if_given(arguments.image.as_deref())?;
                let testbed = Testbed::with_config(&config).map_err(switch_flags::blame_flags)?;
                let cards = (0..config.cards).map(|card| network.apply(testbed.open(card)?));
                let cards = cards.collect::<Result<Vec<_>>>()?;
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
            let (cm, repeats) = arguments.storm.handicap.manager(card, arguments.slots.into())?;
            Ok(Host { card: card.clone(), cm, pd: card.alloc_pd()?, repeats })
        };
        let options = ConnectOptions::default().mtu(Mtu::new(network.mtu as usize)?);
        let records = arguments.profile || arguments.timeline;
        let (client, server) = (host(&cards[0])?, host(&cards[1])?);
        let others = cards[2..].iter().map(host).collect::<Result<_>>()?;
        let (receiver, interval) = (arguments.receiver(), arguments.interval);
        Ok(Self { client, server, others, options, testbed, receiver, records, interval })
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        [&self.client, &self.server].into_iter().chain(&self.others)
    }

    /// A host by its card's number.
    pub fn host(&self, card: usize) -> &Host {
        self.hosts().nth(card).expect("the layout has that card")
    }

    pub fn now(&self) -> Duration {
        self.client.card.now()
    }

    pub fn server_address(&self) -> Result<SocketAddrV4> {
        Ok(SocketAddrV4::new(self.server.card.address()?, PORT))
    }

    /// Polls the connection managers and calls `done`, with a wait in between, until it says so.
    pub fn run_until(&self, what: &str, done: impl FnMut() -> Result<bool>) -> Result<()> {
        self.run_at_most_until(Duration::MAX, what, done)
    }

    /// Does as `run_until`, but also returns at the time `end`.
    pub fn run_at_most_until(
        &self,
        end: Duration,
        what: &str,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let deadline = self.now() + PATIENCE;
        loop {
            let mut next = deadline.min(end);
            for host in self.hosts() {
                // Two cards outside this process have a clock each.
                let now = host.card.now();
                next = next.min(self.now().saturating_add(host.cm.poll(now)?.saturating_sub(now)));
            }
            if done()? || self.now() >= end {
                return Ok(());
            }
            if self.now() >= deadline {
                bail!(ferronic::Error::timeout(what, PATIENCE));
            }
            self.client.card.wait(next)?;
        }
    }

    /// Connects `count` pairs of queue pairs, whose queues hold `depth` requests. The server's take their
    /// receives from `srq`, if there is one.
    pub fn connect(
        &self,
        [client, server]: [&Host; 2],
        count: usize,
        depth: usize,
        srq: Option<&SharedReceiveQueue>,
    ) -> Result<Connected> {
        let (client_cq, client_qps) = client.queue_pairs(count, depth, None)?;
        let (server_cq, server_qps) = server.queue_pairs(count, depth, srq)?;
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
}

impl Host {
    /// How many CM messages the host has repeated. Firmware counts its own.
    pub fn repeats(&self) -> u64 {
        self.repeats.load(Ordering::Relaxed)
    }

    /// Memory that anything may be done to.
    pub fn region(&self, length: usize) -> Result<MemoryRegion> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
        Ok(self.pd.alloc_region(length, access)?)
    }

    pub fn queue_pairs(
        &self,
        count: usize,
        depth: usize,
        srq: Option<&SharedReceiveQueue>,
    ) -> Result<(CompletionQueue, Vec<QueuePair>)> {
        let cq = self.card.create_cq(LARGEST_CQ.min(2 * count * depth))?;
        let options = QpOptions::default().send_depth(depth).receive_depth(depth);
        let qps = (0..count).map(|_| match srq {
            Some(srq) => self.pd.create_qp_with_srq(&cq, &cq, srq, &options),
            None => self.pd.create_qp(&cq, &cq, &options),
        });
        let qps = qps.collect::<Result<_, _>>()?;
        Ok((cq, qps))
    }
}

/// The index with which a client's private data starts.
pub fn index_in(private_data: &[u8]) -> usize {
    private_data.first_chunk().map_or(usize::MAX, |bytes| u16::from_le_bytes(*bytes).into())
}
