//! Paths fail under load, and no write is lost or lands over a newer one.

use std::time::Duration;

use ferronic::Error;
use ferronic::rnbd::Disk;
use ferronic::rtrs::{Buffer, ClientOptions, Policy, ServerOptions};
use ferronic_bindings::wire::frame::Frame;
use ferronic_sim::Verdict;

use super::Site;
use super::cables::{CARDS, Cut};
use crate::pair::random_bytes;

const BLOCKS: usize = 6;
/// More than a packet, so that a cut can fall inside a request.
const BLOCK: usize = 4608;

/// Keeps one request in flight on each block, and knows what each block must hold.
struct Load {
    memory: Buffer,
    versions: [u64; BLOCKS],
    /// Whether each block's request is a read.
    reading: [bool; BLOCKS],
    /// The requests that each block has yet to start.
    left: [u32; BLOCKS],
    random: fastrand::Rng,
}

impl Load {
    fn new(disk: &Disk, seed: u64) -> Self {
        let (memory, random) =
            (disk.alloc(BLOCKS * BLOCK).unwrap(), fastrand::Rng::with_seed(seed));
        Self { memory, versions: [0; BLOCKS], reading: [false; BLOCKS], left: [0; BLOCKS], random }
    }

    fn bytes(block: usize, version: u64) -> Vec<u8> {
        random_bytes(version * BLOCKS as u64 + block as u64, BLOCK)
    }

    fn expected(versions: [u64; BLOCKS]) -> Vec<u8> {
        (0..BLOCKS).flat_map(|block| Self::bytes(block, versions[block])).collect()
    }

    fn buffer(&self, block: usize) -> Buffer {
        self.memory.part(block * BLOCK..(block + 1) * BLOCK)
    }

    fn start(&mut self, disk: &mut Disk, requests: u32) {
        self.left = [requests; BLOCKS];
        (0..BLOCKS).for_each(|block| self.submit(disk, block));
    }

    /// A block's last request is a write, so that any earlier one would show if it landed later.
    fn submit(&mut self, disk: &mut Disk, block: usize) {
        let (buffer, offset) = (self.buffer(block), (block * BLOCK) as u64);
        self.left[block] -= 1;
        self.reading[block] = self.left[block] > 0 && self.random.u8(..3) == 0;
        if self.reading[block] {
            buffer.fill(0);
            disk.read(block as u64, offset, &buffer).unwrap();
        } else {
            self.versions[block] += 1;
            buffer.write(0, &Self::bytes(block, self.versions[block]));
            disk.write(block as u64, offset, &buffer).unwrap();
        }
    }

    /// Runs until `end`, or until all its requests have succeeded.
    fn run(&mut self, site: &mut Site, disk: &mut Disk, end: Duration) {
        site.run(|now| {
            while let Some(finished) = disk.next_finished() {
                let block = finished.result.map(|()| finished.id as usize)?;
                assert!(self.buffer(block).to_vec() == Self::bytes(block, self.versions[block]));
                if self.left[block] > 0 {
                    self.submit(disk, block);
                }
            }
            let deadline = disk.poll(now)?.min(end);
            Ok((now < end && disk.outstanding() > 0).then_some(deadline))
        })
        .unwrap();
    }
}

fn cut_at_seeded_moments(seeds: std::ops::Range<u64>, always_invalidate: bool, policy: Policy) {
    let options = ServerOptions::default().always_invalidate(always_invalidate);
    let mut site = Site::with_three_cards(&options, &Load::expected([0; BLOCKS]));
    let mut disk = site.open_on_two_paths(ClientOptions::default().policy(policy));
    let mut load = Load::new(&disk, seeds.start);
    let mut cuts = [0; 2];
    for seed in seeds.clone() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (path, moment) = (seed as usize % 2, Duration::from_nanos(random.u64(..25_000)));
        let cut = [Cut::Both, Cut::Outgoing, Cut::Incoming][random.usize(..3)];
        eprintln!("seed {seed}: {cut:?} on path {path} after {moment:?}");
        let failovers = disk.paths()[path].failovers;

        load.start(&mut disk, 4);
        let moment = site.testbed.now() + moment;
        load.run(&mut site, &mut disk, moment);
        let held = site.cut(CARDS[path], cut);
        load.run(&mut site, &mut disk, Duration::MAX);
        assert!(disk.paths()[path].failovers > failovers, "the cut met no request");
        site.deliver_late(&mut disk, &held);
        assert!(site.contents() == Load::expected(load.versions), "an old write has landed");

        site.mend();
        site.await_paths(&mut disk);
        cuts[path] += 1;
    }
    let paths = disk.paths();
    assert_eq!([paths[0].reconnects, paths[1].reconnects], cuts);
    assert_eq!(site.server.paths(), 2);
}

/// How many cuts the next two tests share. `make storms` asks for 50.
fn cuts() -> u64 {
    std::env::var("FERRONIC_CUTS").map_or(10, |cuts| cuts.parse().unwrap())
}

#[test]
fn either_path_is_cut_at_seeded_moments() {
    cut_at_seeded_moments(0..cuts() * 4 / 5, false, Policy::MinInflight);
}

#[test]
fn either_path_is_cut_at_seeded_moments_with_new_keys() {
    cut_at_seeded_moments(cuts() * 4 / 5..cuts(), true, Policy::RoundRobin);
}

/// The server sees nothing of the first copy, and so has no cause of its own to close that path.
#[test]
fn a_write_that_arrives_after_its_successor_does_not_land() {
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[0; 512]);
    let mut disk = site.open_on_two_paths(ClientOptions::default());
    let held = site.cut(CARDS[0], Cut::Both);
    site.put(&mut disk, 0, &[1; 512]).unwrap();
    assert_eq!(disk.paths()[0].failovers, 1);
    site.put(&mut disk, 0, &[2; 512]).unwrap();
    site.deliver_late(&mut disk, &held);
    assert_eq!(site.contents(), [2; 512]);
}

#[test]
fn a_write_in_doubt_waits_for_the_server_and_once_it_has_failed_so_does_every_other() {
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[0; 1024]);
    let mut disk = site.open_on_two_paths(ClientOptions::default().timeout(Duration::from_secs(3)));
    // The other path carries requests, but not the probes.
    let cut = site.testbed.simulation().card_port(CARDS[0]);
    site.testbed.simulation().set_filter(move |transit| {
        let frame = Frame::parse(transit.frame).unwrap();
        let is_mad = frame.packet().is_some_and(|packet| packet.deth.is_some());
        if is_mad || transit.from == cut { Verdict::Drop } else { Verdict::Pass }
    });
    let buffer = disk.alloc(512).unwrap();
    buffer.fill(1);
    disk.write(1, 0, &buffer).unwrap();
    site.run_until(&mut disk, |disk| disk.paths()[0].failovers == 1);
    disk.write(2, 512, &buffer).unwrap();
    let other = site.next_finished(&mut disk);
    assert!(other.id == 2 && other.result.is_ok());

    let Err(Error::Request(error)) = site.next_finished(&mut disk).result else { panic!() };
    assert!(error.to_string().contains("the server to finish with this path"), "{error}");
    disk.write(3, 0, &buffer).unwrap();
    site.run_for(&mut disk, Duration::from_millis(100));
    assert_eq!(site.contents(), [[0; 512], [1; 512]].concat());
    site.mend();
    assert!(site.next_finished(&mut disk).result.is_ok());
    assert_eq!(site.contents(), [1; 1024]);
}
