//! A session stays with its disk, and with its turn to write.

use std::fs;
use std::time::Duration;

use ferronic::rnbd::OpenMode::{ReadOnly, ReadWrite};
use ferronic::rnbd::{self, Server};
use ferronic::rtrs::ServerOptions;

use super::volatile::Volatile;
use super::{DISK, Site, errno, export, file_of, stale};
use crate::pair::random_bytes;

const SIZE: usize = 64 << 10;
const OUSTED: &str = "has been opened for writing by another session";

#[test]
fn another_file_under_the_name_is_neither_read_nor_written_even_if_it_is_a_copy() {
    let mut site = Site::new(&[7; 1024]);
    let (mut writer, mut reader) = (site.open_disk(), site.open(0, DISK, ReadOnly).unwrap());
    site.write(&mut writer, 0, &[1; 512]).unwrap();
    let other = file_of(&[7; 1024]);
    site.restart(export(DISK, &other, ReadWrite));
    let mut newcomer = site.open_disk();
    for error in
        [stale(site.write(&mut writer, 512, &[2; 512])), stale(site.get(&mut reader, 0, 1))]
    {
        assert!(error.contains("is now the name of another disk"), "{error}");
    }
    assert_eq!(fs::read(&other).unwrap(), [7; 1024]);
    site.put(&mut newcomer, 0, b"its own writer keeps its turn").unwrap();
}

#[test]
fn a_file_that_was_overwritten_in_place_is_another_disk_to_its_writer() {
    let mut site = Site::new(&random_bytes(1, SIZE));
    let mut disk = site.open_disk();
    site.write(&mut disk, 8192, &[1; 512]).unwrap();
    fs::write(&site.file, random_bytes(2, SIZE)).unwrap();
    site.restart(site.export());
    assert!(stale(site.flush(&mut disk)).contains("no longer holds what it did"));
    assert!(site.contents() == random_bytes(2, SIZE));
}

#[test]
fn an_older_image_of_the_same_disk_is_another_disk_to_a_writer_that_has_flushed_since() {
    let mut site = Site::new(&random_bytes(1, SIZE));
    let mut disk = site.open_disk();
    site.put(&mut disk, 8192, &[1; 512]).unwrap();
    fs::write(&site.file, random_bytes(1, SIZE)).unwrap();
    site.restart(site.export());
    assert!(stale(site.flush(&mut disk)).contains("no longer holds what it did"));
}

#[test]
fn a_reader_ends_if_its_disk_has_been_overwritten_and_not_by_a_session() {
    let mut site = Site::new(&[7; 4096]);
    let mut disks = [(); 2].map(|()| site.open(0, DISK, ReadOnly).unwrap());
    fs::write(&site.file, [8; 4096]).unwrap();
    site.restart(site.export());
    assert!(stale(site.get(&mut disks[0], 0, 1)).contains("no longer holds what it did"));
    let writer = site.open_disk();
    site.close(writer);
    assert_eq!(site.get(&mut disks[1], 0, 1).unwrap(), [8]);
}

#[test]
fn a_crash_right_after_an_open_neither_takes_a_turn_away_nor_gives_one_back() {
    let storage = Volatile::new(&[0; 512]);
    let mut site = storage.site();
    let mut first = site.open_disk();
    site.write(&mut first, 0, &[1; 512]).unwrap();
    storage.crash(|| false);
    site.restart(storage.export());
    site.flush(&mut first).unwrap();

    // Any sync that the server does not wait for comes too late.
    storage.state().io_times = vec![Duration::from_secs(9), Duration::ZERO];
    let mut second = site.open_disk();
    storage.crash(|| false);
    site.restart(storage.export());
    assert!(stale(site.write(&mut first, 0, &[3; 512])).contains(OUSTED));
    site.put(&mut second, 0, &[2; 512]).unwrap();
}

#[test]
fn a_reader_outlasts_a_restart_whatever_has_been_written() {
    let mut site = Site::new(&[7; 4096]);
    let (mut writer, mut reader) = (site.open_disk(), site.open(0, DISK, ReadOnly).unwrap());
    site.put(&mut writer, 0, &[8; 4096]).unwrap();
    site.restart(site.export());
    assert_eq!(site.get(&mut reader, 0, 4096).unwrap(), [8; 4096]);
}

#[test]
fn a_second_writer_of_the_same_host_ends_the_first_under_either_name_of_a_file() {
    let mut site = Site::new(&[7; 512]);
    site.crash(|site| vec![site.export(), export("alias", &site.file, ReadWrite)]);
    for name in [DISK, "alias"] {
        let mut first = site.open_disk();
        site.write(&mut first, 0, &[1; 512]).unwrap();
        let mut second = site.open(0, name, ReadWrite).unwrap();
        site.put(&mut second, 0, &[2; 512]).unwrap();
        assert!(stale(site.write(&mut first, 0, &[3; 512])).contains(OUSTED));
        assert_eq!(site.contents(), [2; 512]);
    }
}

#[test]
fn a_slow_write_of_an_ousted_writer_never_lands_on_its_successors() {
    let storage = Volatile::new(&[0; 512]);
    let mut site = storage.site();
    let mut first = site.open_disk();
    storage.state().io_times = vec![Duration::from_secs(9)];
    let buffer = first.alloc(512).unwrap();
    buffer.fill(1);
    first.write(0, 0, &buffer).unwrap();
    site.run_for(&mut first, Duration::from_secs(1));
    let mut second = site.open_disk();
    site.put(&mut second, 0, &[2; 512]).unwrap();
    site.run_for(&mut second, Duration::from_secs(10));
    assert_eq!((storage.count("write"), &storage.state().cache[..]), (2, &[2; 512][..]));
}

/// The successor writes what the first writer has never looked at, so only the server can tell.
#[test]
fn a_paused_writer_whose_turn_has_passed_writes_nothing_more_across_any_restarts() {
    for (restarts_before, restarts_after) in [(false, false), (true, false), (true, true)] {
        let mut site = Site::with_three_cards(&ServerOptions::default(), &[0; SIZE]);
        let mut paused = site.open_disk();
        assert_eq!(errno(site.open(2, DISK, ReadWrite)), -libc::EPERM);
        if restarts_before {
            site.restart(site.export());
        }
        site.run_until_alone();
        let mut successor = site.open(2, DISK, ReadWrite).unwrap();
        site.put(&mut successor, 2048, &[2; 512]).unwrap();
        site.close(successor);
        if restarts_after {
            site.restart(site.export());
        }
        assert!(stale(site.write(&mut paused, 2048, &[1; 512])).contains(OUSTED));
        assert_eq!(site.contents()[2048..2560], [2; 512]);
    }
}

#[test]
fn a_paused_writer_that_nobody_has_replaced_goes_on() {
    let mut site = Site::new(&[0; 1024]);
    let mut paused = site.open_disk();
    site.write(&mut paused, 0, &[1; 512]).unwrap();
    site.run_until_alone();
    site.restart(site.export());
    site.put(&mut paused, 512, &[1; 512]).unwrap();
    assert_eq!(site.contents(), [1; 1024]);
}

#[test]
fn without_a_record_a_restart_is_invisible_and_a_crash_is_an_error() {
    let storage = Volatile::new(&random_bytes(3, SIZE));
    storage.state().keeps_record = false;
    let mut site = storage.site();
    let mut disk = site.open_disk();
    site.write(&mut disk, 2048, &[1; 512]).unwrap();
    site.restart(storage.export());
    site.flush(&mut disk).unwrap();

    site.write(&mut disk, 3072, &[2; 512]).unwrap();
    storage.crash(|| false);
    site.restart(storage.export());
    assert!(stale(site.flush(&mut disk)).contains("lacks writes that had not been flushed"));
}

#[test]
fn two_exports_cannot_have_one_name() {
    let site = Site::new(&[]);
    let (exports, options) = ([site.export(), site.export()], ServerOptions::default());
    let refusal = Server::listen(&site.hosts[0], rnbd::PORT, exports, &options).err().unwrap();
    assert_eq!(refusal.to_string(), "two exports are named \"disk\"");
}

impl Site {
    /// Runs the server, and no client, until it has given them all up.
    fn run_until_alone(&mut self) {
        let (card, server) = (self.hosts[1].card(), &mut self.server);
        super::drive(card, |now| Ok(Some(server.poll(now)?).filter(|_| server.paths() > 0)))
            .unwrap();
    }
}
