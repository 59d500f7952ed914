//! `ferronic demo`: the whole product at work, on two cards that are simulated in this process.

use std::fs::File;
use std::net::SocketAddrV4;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ferronic::rnbd::{self, Disk, Export, OpenMode, Server, Transfer};
use ferronic::rtrs::{Client, ClientOptions, ServerOptions};
use ferronic::{ConnectionManager, Error};
use ferronic_sim::{Config, Testbed};
use indicatif::HumanBytes;
use tempfile::NamedTempFile;

use crate::copy::source::Source;
use crate::event_loop::Next;
use crate::output;
use crate::stop::Stop;

const EXPORT: &str = "demo";
/// Nothing listens here.
const CLOSED_PORT: u16 = 9;
/// The export is never smaller, so that there is a block whose read can fail.
const BLOCK: usize = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to store [default: this program]
    file: Option<PathBuf>,
    /// Write every frame to this file, for Wireshark
    #[arg(long, value_name = "F")]
    pcap: Option<PathBuf>,
    /// Run this firmware image, in place of the one that this program carries
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long)]
    json: bool,
}

/// The server, and the client's side of the network.
struct Stage {
    server: Server,
    address: SocketAddrV4,
    /// What the server exports.
    storage: NamedTempFile,
    client: ConnectionManager,
    stop: Stop,
}

pub fn run(Arguments { file, pcap, image, json }: Arguments) -> Result<()> {
    let started = Instant::now();
    let path = file.map_or_else(std::env::current_exe, Ok).context("cannot find this program")?;
    let Source { file, length, .. } = Source::open(&path)?;
    if let Some(pcap) = &pcap {
        let same = pcap.canonicalize().ok() == Some(path.canonicalize()?);
        ensure!(!same, "the capture would overwrite {}; give --pcap another file", path.display());
    }
    let tell = |label: &str, text: String| {
        if !json {
            say!("{label:<10}{text}");
        }
    };

    let mut config = Config::default();
    (config.pcap, config.image) = (pcap.clone(), crate::image::read_if_given(image.as_deref())?);
    let testbed = Testbed::with_config(&config)?;
    let mut stage = Stage::new(&testbed, length)?;
    let (from, to) = (stage.client.card().address()?, stage.address);
    tell("cards", "two, each the real RTL and firmware, on a simulated 100 Gb/s switch".into());
    tell("file", format!("{}, {}", path.display(), HumanBytes(length)));
    let mut disk = stage.open(to)?;
    tell("connect", format!("an RTRS session from {from} to {to}, with an RNBD disk open"));

    let copy = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut rates = Vec::new();
    for (label, transfer) in [
        ("put", Transfer::put(&disk, &file, 0, length)?),
        ("get", Transfer::get(&disk, &copy, 0, length)?),
    ] {
        let time = stage.copy(&mut disk, transfer, label, length)?;
        let rate = if length == 0 { 0.0 } else { length as f64 * 8.0 / time.as_nanos() as f64 };
        tell(label, format!("{length} bytes in {time:.1?}: {rate:.1} Gb/s, simulated"));
        rates.push(rate);
    }
    compare(&file, stage.storage.as_file(), length).context("the server's copy is wrong")?;
    compare(&file, &copy, length).context("the copy that was read back is wrong")?;
    tell("compare", "the stored copy and the one read back are identical to the file".into());

    let reject = stage.provoke_reject()?;
    tell("reject", format!("on purpose, a connect to a port without a server:\n{:10}{reject}", ""));
    let failure = stage.provoke_failed_read(&mut disk)?;
    tell(
        "failure",
        format!("on purpose, a read after the server's file shrank:\n{:10}{failure}", ""),
    );
    stage.close(disk)?;
    drop(stage);

    testbed.simulation().flush()?;
    if let Some(pcap) = pcap {
        tell(
            "capture",
            format!("tshark --disable-protocol rpcordma -r {}", ferronic::shell_path(pcap)),
        );
    }
    let wall_s = started.elapsed().as_secs_f64();
    tell("time", format!("{wall_s:.1} s by the clock; the hosts' CPUs take no simulated time"));
    if json {
        output::json(&serde_json::json!({
            "bytes": length, "identical": true,
            "put_gbit_per_s": rates[0], "get_gbit_per_s": rates[1],
            "reject": reject.to_string(), "failed_io": failure.to_string(), "wall_s": wall_s,
        }));
    }
    Ok(())
}

impl Stage {
    fn new(testbed: &Testbed, length: u64) -> Result<Self> {
        let stop = Stop::on_signals()?;
        let storage = NamedTempFile::new().context("cannot make a temporary file")?;
        storage.as_file().set_len(length.max(BLOCK as u64))?;
        let export = Export::open(EXPORT, storage.path(), OpenMode::ReadWrite)?;
        let client = ConnectionManager::new(&testbed.open(0)?)?;
        let host = ConnectionManager::new(&testbed.open(1)?)?;
        let server = Server::listen(&host, rnbd::PORT, [export], &ServerOptions::default())?;
        let address = SocketAddrV4::new(host.card().address()?, rnbd::PORT);
        Ok(Self { server, address, storage, client, stop })
    }

    /// Runs the server and the client's `step` in turn, until that is done.
    fn run(&mut self, mut step: impl FnMut(Duration) -> Result<Next>) -> Result<()> {
        let card = self.client.card();
        loop {
            ensure!(!self.stop.is_requested(), "interrupted");
            let server_deadline = self.server.poll(card.now())?;
            let Some(deadline) = step(card.now())? else { return Ok(()) };
            card.wait(deadline.min(server_deadline))?;
        }
    }

    fn open(&mut self, server: SocketAddrV4) -> Result<Disk> {
        let session =
            Client::connect(&self.client, server, &ClientOptions::default().name("demo"))?;
        let mut disk = Disk::open(session, EXPORT, OpenMode::ReadWrite)?;
        self.run(|now| Ok(Some(disk.poll(now)?).filter(|_| disk.info().is_none())))?;
        Ok(disk)
    }

    /// Returns the simulated time that it took.
    fn copy(
        &mut self,
        disk: &mut Disk,
        mut transfer: Transfer,
        label: &str,
        length: u64,
    ) -> Result<Duration> {
        let (progress, start) = (output::progress(label, length), self.client.card().now());
        self.run(|now| {
            let deadline = transfer.poll(disk, now)?;
            progress.set_position(transfer.copied());
            Ok((!transfer.is_finished()).then_some(deadline))
        })?;
        Ok(self.client.card().now() - start)
    }

    fn provoke_reject(&mut self) -> Result<Error> {
        let Err(error) = self.open(SocketAddrV4::new(*self.address.ip(), CLOSED_PORT)) else {
            bail!("a connect to a closed port succeeded");
        };
        match error.downcast()? {
            Error::Path(path) if matches!(path.cause, Error::Rejected { .. }) => {
                Ok(path.cause.clone())
            }
            other => Err(other.into()),
        }
    }

    fn provoke_failed_read(&mut self, disk: &mut Disk) -> Result<Error> {
        self.storage.as_file().set_len(0)?;
        disk.read(0, 0, &disk.alloc(BLOCK)?)?;
        // Both ends would log what the demo is about to show.
        let level = log::max_level();
        log::set_max_level(log::LevelFilter::Off);
        let mut finished = None;
        let ran = self.run(|now| {
            let deadline = disk.poll(now)?;
            finished = disk.next_finished();
            Ok(finished.is_none().then_some(deadline))
        });
        log::set_max_level(level);
        ran?;
        finished.and_then(|read| read.result.err()).context("a read of nothing succeeded")
    }

    fn close(&mut self, mut disk: Disk) -> Result<()> {
        disk.close();
        self.run(|now| Ok(Some(disk.poll(now)?).filter(|_| !disk.is_closed())))
    }
}

/// Fails unless both files start with the same `length` bytes.
fn compare(original: &File, copy: &File, length: u64) -> Result<()> {
    const STEP: usize = 1 << 20;
    let (mut expected, mut found) = (vec![0; STEP], vec![0; STEP]);
    for position in (0..length).step_by(STEP) {
        let count = (length - position).min(STEP as u64) as usize;
        original.read_exact_at(&mut expected[..count], position)?;
        copy.read_exact_at(&mut found[..count], position)?;
        if let Some(at) = expected.iter().zip(&found).position(|(a, b)| a != b) {
            bail!("it differs at byte {}", position + at as u64);
        }
    }
    Ok(())
}
