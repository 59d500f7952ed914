//! RTRS, RNBD and rping between two cards, with one thread as both hosts.

mod cables;
mod failover;
mod failures;
mod files;
mod outages;
mod paths;
mod ping;
mod raw_client;
mod raw_server;

use std::fs;
use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic::rnbd::{self, Disk, Export, OpenMode, Server, Transfer};
use ferronic::rtrs::{Client, ClientOptions, ServerOptions};
use ferronic::{Card, ConnectionManager, Error, Result};
use ferronic_sim::{Config, Testbed};
use tempfile::NamedTempFile;

use crate::pair::quick;

/// The writable export, and the same file read-only.
const DISK: &str = "disk";
const ROM: &str = "rom";
/// Outlasts every timer of RTRS. Idle time costs nothing.
const PATIENCE: Duration = Duration::from_secs(100);

/// Card 1 serves a file. Card 0, and any further one, is a client.
struct Site {
    server: Server,
    address: SocketAddrV4,
    file: NamedTempFile,
    hosts: Vec<ConnectionManager>,
    testbed: Testbed,
}

fn hosts(testbed: &Testbed, cards: usize) -> Vec<ConnectionManager> {
    let host = |card| ConnectionManager::with_receive_slots(&testbed.open(card)?, 32);
    (0..cards).map(|card| host(card).unwrap()).collect()
}

/// Calls `step`, which returns its next deadline, until it returns none.
fn drive(card: &Card, mut step: impl FnMut(Duration) -> Result<Option<Duration>>) -> Result<()> {
    let limit = card.now() + PATIENCE;
    while let Some(deadline) = step(card.now())? {
        assert!(card.now() < limit, "it does not end");
        card.wait(deadline.min(limit))?;
    }
    Ok(())
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// The negative errno of a failed request.
#[track_caller]
fn errno<T>(result: Result<T>) -> i32 {
    match result {
        Err(Error::Request(request)) => request.error,
        Err(other) => panic!("{other}"),
        Ok(_) => 0,
    }
}

impl Site {
    fn new(contents: &[u8]) -> Self {
        Self::with(&Config::default(), &ServerOptions::default(), contents)
    }

    fn with(config: &Config, options: &ServerOptions, contents: &[u8]) -> Self {
        let testbed = Testbed::with_config(config).unwrap();
        let (hosts, file) = (hosts(&testbed, config.cards), file_of(contents));
        let exports = [(DISK, OpenMode::ReadWrite), (ROM, OpenMode::ReadOnly)]
            .map(|(name, mode)| Export::open(name, file.path(), mode).unwrap());
        let server = Server::listen(&hosts[1], rnbd::PORT, exports, options).unwrap();
        let address = SocketAddrV4::new(hosts[1].card().address().unwrap(), rnbd::PORT);
        Self { server, address, file, hosts, testbed }
    }

    fn contents(&self) -> Vec<u8> {
        fs::read(&self.file).unwrap()
    }

    /// Runs the server beside `step`.
    fn run(&mut self, mut step: impl FnMut(Duration) -> Result<Option<Duration>>) -> Result<()> {
        let card = self.hosts[0].card();
        drive(card, |now| {
            let server = self.server.poll(now)?;
            Ok(step(card.now())?.map(|client| client.min(server)))
        })
    }

    /// Runs the server until it has no clients.
    fn await_no_paths(&mut self) {
        let (client, server) = (&self.hosts[0], &mut self.server);
        drive(client.card(), |now| {
            let deadline = server.poll(now)?.min(client.poll(now)?);
            Ok((server.paths() > 0).then_some(deadline))
        })
        .unwrap();
    }

    fn session(&self, host: usize, options: ClientOptions) -> Client {
        Client::connect(&self.hosts[host], self.address, &options.connect(quick())).unwrap()
    }

    fn open_over(&mut self, session: Client, name: &str, mode: OpenMode) -> Result<Disk> {
        let mut disk = Disk::open(session, name, mode)?;
        self.run(|now| Ok(Some(disk.poll(now)?).filter(|_| disk.info().is_none())))?;
        Ok(disk)
    }

    fn open(&mut self, host: usize, name: &str, mode: OpenMode) -> Result<Disk> {
        self.open_over(self.session(host, ClientOptions::default()), name, mode)
    }

    fn open_disk(&mut self) -> Disk {
        self.open(0, DISK, OpenMode::ReadWrite).unwrap()
    }

    fn close(&mut self, mut disk: Disk) {
        disk.close();
        self.run(|now| Ok(Some(disk.poll(now)?).filter(|_| !disk.is_closed()))).unwrap();
    }

    fn finish(&mut self, disk: &mut Disk, mut transfer: Transfer) -> Result<()> {
        self.run(|now| Ok(Some(transfer.poll(disk, now)?).filter(|_| !transfer.is_finished())))
    }

    fn put(&mut self, disk: &mut Disk, offset: usize, bytes: &[u8]) -> Result<()> {
        let file = file_of(bytes);
        let transfer = Transfer::put(disk, file.as_file(), offset as u64, bytes.len() as u64)?;
        self.finish(disk, transfer)
    }

    fn get(&mut self, disk: &mut Disk, offset: usize, length: usize) -> Result<Vec<u8>> {
        let file = file_of(&[]);
        let transfer = Transfer::get(disk, file.as_file(), offset as u64, length as u64)?;
        self.finish(disk, transfer)?;
        Ok(fs::read(&file).unwrap())
    }
}
