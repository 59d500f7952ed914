//! A flush covers every write that was answered before it, whatever has become of the server.

use std::time::Duration;

use ferronic::rnbd::Disk;

use super::volatile::Volatile;
use super::{Site, errno, stale};
use crate::pair::random_bytes;

const SIZE: usize = 16 << 10;

/// An open disk, whose record of turns has been synced.
fn start(storage: &Volatile) -> (Site, Disk) {
    let mut site = storage.site();
    let mut disk = site.open_disk();
    site.flush(&mut disk).unwrap();
    (site, disk)
}

#[test]
fn what_a_crash_has_lost_is_sent_again_before_a_read_or_a_flush() {
    let mut expected = random_bytes(1, SIZE);
    let storage = Volatile::new(&expected);
    let (mut site, mut disk) = start(&storage);
    site.write(&mut disk, 0, &[1; 8192]).unwrap();
    site.write(&mut disk, 512, &[2; 512]).unwrap();
    disk.write_zeroes(0, 7680, 1024).unwrap();
    site.settle(&mut disk).unwrap();
    for (range, byte) in [(0..8192, 1), (512..1024, 2), (7680..8704, 0)] {
        expected[range].fill(byte);
    }
    for _ in 0..2 {
        storage.crash(|| false);
        site.crash(|_| vec![storage.export()]);
        assert!(site.get(&mut disk, 0, SIZE).unwrap() == expected);
    }
    site.flush(&mut disk).unwrap();
    assert!(storage.state().platter == expected && disk.is_flushed());

    let writes = storage.count("write");
    site.restart(storage.export());
    site.flush(&mut disk).unwrap();
    assert_eq!(storage.count("write"), writes, "what has been flushed is not sent again");
}

#[test]
fn an_older_write_is_never_sent_again_over_one_that_is_durable() {
    let storage = Volatile::new(&[0; SIZE]);
    let (mut site, mut disk) = start(&storage);
    site.write(&mut disk, 0, &[1; 1536]).unwrap();
    let buffer = disk.alloc(512).unwrap();
    buffer.fill(2);
    disk.write_through(0, 512, &buffer).unwrap();
    site.settle(&mut disk).unwrap();
    site.restart(storage.export());
    disk.flush(0).unwrap();
    site.run_until(&mut disk, |disk| {
        assert_eq!(storage.state().cache[512..1024], [2; 512]);
        disk.is_flushed()
    });
    assert_eq!(storage.count("write"), 4);
}

#[test]
fn a_sync_that_failed_is_not_forgotten_with_its_server() {
    let storage = Volatile::new(&[0; SIZE]);
    let (mut site, mut disk) = start(&storage);
    site.write(&mut disk, 0, &[1; 512]).unwrap();
    storage.state().fails_next_sync = true;
    for _ in 0..2 {
        assert_eq!(errno(site.flush(&mut disk)), -libc::EIO);
    }
    assert!(site.server.flush().is_err());
    site.restart(storage.export());
    site.await_reconnect(&mut disk, 1);
    site.flush(&mut disk).unwrap();
    assert_eq!(storage.state().platter[..512], [1; 512]);
}

#[test]
fn a_write_that_cannot_be_repeated_ends_the_session() {
    let storage = Volatile::new(&[0; SIZE]);
    let (mut site, mut disk) = start(&storage);
    site.write(&mut disk, 0, &[1; 512]).unwrap();
    storage.crash(|| false);
    storage.state().write_error = Some(libc::ENOSPC);
    site.restart(storage.export());
    let error = stale(site.flush(&mut disk));
    assert!(error.contains("may have lost the writes") && error.contains("No space"), "{error}");
}

#[test]
fn unflushed_changes_are_bounded_and_wait_for_a_flush_that_nobody_asked_for() {
    const PIECE: usize = 128 << 10;
    const ROOM: usize = (32 << 20) / PIECE;
    let storage = Volatile::new(&vec![1; 32 * PIECE]);
    let (mut site, mut disk) = start(&storage);
    storage.state().sync_time = Duration::from_secs(40);
    let (start, mut answered) = (site.testbed.now(), Vec::new());
    let buffer = disk.alloc(PIECE).unwrap();
    (0..ROOM as u64 + 10).for_each(|id| disk.write(id, id % 32 * PIECE as u64, &buffer).unwrap());
    site.run(|now| {
        let deadline = disk.poll(now)?;
        while let Some(finished) = disk.next_finished() {
            answered.push(finished.result.map(|()| (now - start).as_secs())?);
        }
        Ok((disk.outstanding() > 0).then_some(deadline))
    })
    .unwrap();
    assert_eq!(answered, [vec![0; ROOM], vec![40; 10]].concat());
    assert_eq!(storage.count("sync"), 2);
}

#[test]
fn closing_a_disk_flushes_it_or_fails() {
    let storage = Volatile::new(&[0; SIZE]);
    for fails in [false, true] {
        let (mut site, mut disk) = start(&storage);
        storage.state().fails_next_sync = fails;
        let buffer = disk.alloc(512).unwrap();
        buffer.fill(1 + u8::from(fails));
        disk.write(0, 0, &buffer).unwrap();
        disk.close();
        let closed = site.run(|now| Ok(Some(disk.poll(now)?).filter(|_| !disk.is_closed())));
        assert_eq!(
            (errno(closed), disk.is_flushed()),
            (if fails { -libc::EIO } else { 0 }, !fails)
        );
        assert_eq!(storage.state().platter[..512], [1; 512]);
    }
}

#[test]
fn a_server_that_stops_answers_and_syncs_what_it_has_and_leaves_the_rest_to_its_successor() {
    let storage = Volatile::new(&[0; SIZE]);
    let (mut site, mut disk) = start(&storage);
    let buffer = disk.alloc(512).unwrap();
    buffer.fill(1);
    storage.state().io_times = vec![Duration::from_secs(3)];
    storage.state().sync_time = Duration::from_secs(40);
    disk.write(1, 0, &buffer).unwrap();
    site.run_for(&mut disk, Duration::from_secs(1));
    site.server.close();
    disk.write(2, 512, &buffer).unwrap();
    while !site.server.is_closed() {
        site.run_for(&mut disk, Duration::from_secs(1));
    }
    site.server.flush().unwrap();
    assert_eq!(storage.state().platter[..1024], [[1; 512], [0; 512]].concat());
    let first = disk.next_finished().unwrap();
    assert!(first.id == 1 && first.result.is_ok() && disk.outstanding() == 1);
    assert_eq!(disk.paths()[0].failovers, 1);

    site.restart(storage.export());
    site.settle(&mut disk).unwrap();
    assert_eq!(storage.state().cache[..1024], [1; 1024]);
}
