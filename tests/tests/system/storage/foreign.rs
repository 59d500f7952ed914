//! The client against a server that is not ours: it names no disk, keeps no turns, and is not to be
//! trusted with ranges. `make interop` has Linux's own.

use std::io;
use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic::rnbd::{Disk, OpenMode};
use ferronic::rtrs::{Client, ClientOptions, Incoming, Server, Service};
use ferronic::{ConnectionManager, Result};
use ferronic_bindings::wire::rnbd::{Io, Kind, OpenResponse, Operation, SessionInfo};
use ferronic_sim::Testbed;
use zerocopy::{FromBytes, IntoBytes};

use super::{DISK, drive, errno, hosts, stale};
use crate::pair::{quick, random_bytes};

const SIZE: usize = 512 << 10;
const PORT: u16 = 1234;

struct Ram {
    bytes: Vec<u8>,
    open_error: Option<i32>,
    fails_next_flush: bool,
}

impl Service for Ram {
    fn serve(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        let (data, refuse) = (request.data, |errno| Err(io::Error::from_raw_os_error(errno)));
        match Kind::of(request.message).unwrap() {
            Kind::SessionInfo => {
                let header = Kind::SessionInfoResponse.header();
                data.write(0, SessionInfo { header, version: 2, reserved: [0; 31] }.as_bytes());
            }
            Kind::Open if let Some(errno) = self.open_error => return refuse(errno),
            Kind::Open => {
                let response = OpenResponse {
                    header: Kind::OpenResponse.header(),
                    sectors: (SIZE as u64 / 512).into(),
                    max_sectors: 248.into(),
                    max_write_zeroes_sectors: u32::MAX.into(),
                    max_discard_sectors: u32::MAX.into(),
                    logical_block_size: 512.into(),
                    ..OpenResponse::default()
                };
                // Its buffer happens to hold what ours would add.
                data.write(0, &[response.as_bytes(), b"ferronic", &[1; 17]].concat());
            }
            Kind::Io => {
                let io = Io::read_from_bytes(request.message).unwrap();
                let bytes = &mut self.bytes[io.sector.get() as usize * 512..][..data.len()];
                match Operation::from_raw(io.operation.get() as u8).unwrap() {
                    Operation::Read => data.write(0, bytes),
                    Operation::Write => data.read(0, bytes),
                    Operation::Flush if std::mem::take(&mut self.fails_next_flush) => {
                        return refuse(libc::EIO);
                    }
                    Operation::Flush => {}
                    other => panic!("{other:?} may destroy other blocks here"),
                }
            }
            _ => {}
        }
        Ok(())
    }
}

struct Scene {
    disk: Disk,
    server: Option<Server>,
    ram: Ram,
    hosts: Vec<ConnectionManager>,
    testbed: Testbed,
}

impl Scene {
    fn new(bytes: Vec<u8>, mode: OpenMode) -> Self {
        let testbed = Testbed::new();
        let hosts = hosts(&testbed, 2);
        let address = SocketAddrV4::new(hosts[1].card().address().unwrap(), PORT);
        let session =
            Client::connect(&hosts[0], address, &ClientOptions::default().connect(quick()));
        let disk = Disk::open(session.unwrap(), DISK, mode).unwrap();
        let ram = Ram { bytes, open_error: None, fails_next_flush: false };
        let mut scene = Self { disk, server: None, ram, hosts, testbed };
        scene.restart();
        scene.run(|disk| disk.info().is_some()).unwrap();
        scene
    }

    fn restart(&mut self) {
        self.server = None;
        self.server = Some(Server::listen(&self.hosts[1], PORT, &Default::default()).unwrap());
    }

    fn run(&mut self, mut done: impl FnMut(&Disk) -> bool) -> Result<()> {
        drive(self.hosts[0].card(), |now| {
            let deadline = match &mut self.server {
                Some(server) => server.poll(now, &mut self.ram)?,
                None => self.hosts[1].poll(now)?,
            };
            Ok(Some(deadline.min(self.disk.poll(now)?)).filter(|_| !done(&self.disk)))
        })
    }

    fn ask(&mut self, request: impl FnOnce(&mut Disk) -> Result<()>) -> Result<()> {
        request(&mut self.disk)?;
        loop {
            let mut polls = 0..1;
            self.run(|_| polls.next().is_none())?;
            if let Some(finished) = self.disk.next_finished() {
                return finished.result;
            }
        }
    }

    fn write(&mut self, offset: u64, byte: u8) -> Result<()> {
        let buffer = self.disk.alloc(512)?;
        buffer.fill(byte);
        self.ask(|disk| disk.write(0, offset, &buffer))
    }

    fn flush(&mut self) -> Result<()> {
        self.ask(|disk| disk.flush(0))
    }
}

#[test]
fn zeros_are_written_and_discards_are_not_sent() {
    let mut expected = random_bytes(1, SIZE);
    let mut scene = Scene::new(expected.clone(), OpenMode::ReadWrite);
    assert!(!scene.disk.info().unwrap().handles_ranges);
    scene.ask(|disk| disk.write_zeroes(0, 512, 300 << 10)).unwrap();
    scene.ask(|disk| disk.allocate_zeroes(0, 400 << 10, 512)).unwrap();
    scene.ask(|disk| disk.discard(0, 0, SIZE)).unwrap();
    expected[512..][..300 << 10].fill(0);
    expected[400 << 10..][..512].fill(0);
    scene.restart();
    scene.flush().unwrap();
    assert!(scene.ram.bytes == expected);
}

#[test]
fn a_flush_fails_if_an_unflushed_write_is_gone_or_replaced() {
    for byte in [0, 2] {
        let mut scene = Scene::new(vec![0; SIZE], OpenMode::ReadWrite);
        scene.write(2048, 1).unwrap();
        scene.restart();
        scene.write(3072, 1).unwrap();
        scene.ram.bytes[2048] = byte;
        scene.restart();
        assert!(stale(scene.flush()).contains("lacks writes that had not been flushed"));
        assert_eq!(scene.ram.bytes[2048], byte);
    }
}

#[test]
fn a_flush_that_failed_is_not_mended_by_one_that_succeeds() {
    let mut scene = Scene::new(vec![0; SIZE], OpenMode::ReadWrite);
    scene.write(0, 1).unwrap();
    scene.ram.fails_next_flush = true;
    assert_eq!([(); 2].map(|()| errno(scene.flush())), [-libc::EIO; 2]);
}

#[test]
fn another_disk_of_the_same_size_is_told_by_its_bytes_or_by_ours() {
    for (blank, mode) in
        [(false, OpenMode::ReadOnly), (false, OpenMode::ReadWrite), (true, OpenMode::ReadWrite)]
    {
        let make = |seed| if blank { vec![0; SIZE] } else { random_bytes(seed, SIZE) };
        let mut scene = Scene::new(make(1), mode);
        if blank {
            scene.write(2048, 1).and_then(|()| scene.flush()).unwrap();
        }
        scene.ram.bytes = make(2);
        scene.restart();
        assert!(stale(scene.flush()).contains("no longer holds what it did"));
    }
}

#[test]
fn a_reader_allows_for_a_writer() {
    let mut scene = Scene::new(random_bytes(1, SIZE), OpenMode::ReadOnly);
    scene.ram.bytes[..8192].fill(1);
    scene.restart();
    scene.flush().unwrap();
}

#[test]
fn a_writer_ends_if_another_has_the_disk_or_may_have_had_it_unseen() {
    let mut scene = Scene::new(vec![0; SIZE], OpenMode::ReadWrite);
    scene.ram.open_error = Some(libc::EPERM);
    scene.restart();
    assert!(stale(scene.write(2048, 1)).contains("this one's turn is over"));

    let mut scene = Scene::new(vec![0; SIZE], OpenMode::ReadWrite);
    // Nobody else can have it while its host says that nothing listens.
    scene.server = None;
    scene.run(|disk| disk.paths()[0].failed_connects == 35).unwrap();
    scene.restart();
    scene.flush().unwrap();
    scene.restart();
    scene.testbed.simulation().run_for(Duration::from_secs(31));
    assert!(stale(scene.write(2048, 1)).contains("out of reach for longer than the timeout"));
    assert_eq!(scene.ram.bytes[2048], 0);
}
