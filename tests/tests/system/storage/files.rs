//! Bytes arrive where they should, and nowhere else.

use std::os::unix::fs::{FileExt, MetadataExt};

use ferronic::rnbd::{Disk, OpenMode, Transfer};
use ferronic::rtrs::{ClientOptions, ServerOptions};
use ferronic_sim::{Config, Faults};

use super::{DISK, Site, errno, file_of};
use crate::pair::random_bytes;

/// Puts `length` new bytes at `offset`, and checks the whole file and a get of those bytes.
#[track_caller]
fn round_trip(site: &mut Site, disk: &mut Disk, offset: usize, length: usize) {
    let (mut expected, bytes) = (site.contents(), random_bytes((offset + length) as u64, length));
    expected[offset..offset + length].copy_from_slice(&bytes);
    site.put(disk, offset, &bytes).unwrap();
    assert!(site.contents() == expected, "the put of {length} at {offset}");
    assert!(site.get(disk, offset, length).unwrap() == bytes, "the get of {length} at {offset}");
}

#[test]
fn a_put_of_any_range_changes_only_its_own_bytes() {
    const SIZE: usize = 300_001;
    let mut site = Site::new(&random_bytes(0, SIZE));
    let mut disk = site.open_disk();
    assert_eq!(disk.info().unwrap().size, SIZE as u64);
    let small = [(0, 0), (7, 0), (0, 1), (511, 2), (512, 512), (700, 100), (1024, 513), (1, 1023)];
    let at_the_end = [(SIZE, 0), (SIZE - 1, 1), (SIZE - 1000, 1000), (333, SIZE - 333)];
    for (offset, length) in small.into_iter().chain(at_the_end) {
        round_trip(&mut site, &mut disk, offset, length);
    }
}

#[test]
fn ranges_are_zeroed_discarded_and_written_through() {
    const SIZE: usize = 300_001;
    let mut expected = random_bytes(3, SIZE);
    let mut site = Site::new(&expected);
    let mut disk = site.open_disk();
    let space = |site: &Site| site.file.as_file().metadata().unwrap().blocks() * 512;
    let (before, buffer) = (space(&site), disk.alloc(512).unwrap());
    buffer.fill(9);
    disk.write_through(0, 0, &buffer).unwrap();
    disk.write_zeroes(1, 1024, 1536).unwrap();
    disk.discard(2, 1 << 16, 1 << 17).unwrap();
    disk.write_zeroes(3, 299_008, 1024).unwrap();
    (0..4).for_each(|_| site.next_finished(&mut disk).result.unwrap());
    expected[..512].fill(9);
    for zeroed in [1024..2560, 1 << 16..3 << 16, 299_008..SIZE] {
        expected[zeroed].fill(0);
    }
    assert!(site.contents() == expected);
    assert!(space(&site) <= before - (1 << 17));
    disk.allocate_zeroes(4, 0, 4 << 16).unwrap();
    site.settle(&mut disk).unwrap();
    assert!(site.contents()[..4 << 16] == vec![0; 4 << 16] && space(&site) >= 4 << 16);
}

#[test]
fn holes_stay_holes_both_ways_and_are_not_sent() {
    const SIZE: usize = 1 << 20;
    let space = |file: &std::fs::File| file.metadata().unwrap().blocks() * 512;
    for offset in [0, 1001] {
        let mut expected = random_bytes(4, SIZE + 2000);
        let mut site = Site::new(&expected);
        let (mut disk, source) = (site.open_disk(), file_of(&[]));
        source.as_file().set_len(SIZE as u64).unwrap();
        for at in [5000, 20_000, 700_001] {
            source.as_file().write_all_at(&random_bytes(at, 5000), at).unwrap();
        }
        let put = Transfer::put(&disk, source.as_file(), offset as u64, SIZE as u64).unwrap();
        site.finish(&mut disk, put).unwrap();
        expected[offset..][..SIZE].copy_from_slice(&std::fs::read(&source).unwrap());
        assert!(site.contents() == expected && space(site.file.as_file()) < 100_000);
        assert!(disk.paths()[0].written_bytes < 50_000);

        // The old bytes under a hole must go too.
        let copy = file_of(&[9; 300_000]);
        let get = Transfer::get(&disk, copy.as_file(), offset as u64, SIZE as u64).unwrap();
        site.finish(&mut disk, get).unwrap();
        assert!(std::fs::read(&copy).unwrap() == expected[offset..][..SIZE]);
        assert!(space(copy.as_file()) < 100_000);
    }
}

#[test]
fn a_put_fails_if_its_file_changes_behind_or_ends_ahead_of_it() {
    const SIZE: usize = 20 << 17;
    let mut site = Site::new(&vec![0; SIZE]);
    let changes: [fn(&std::fs::File); 2] =
        [|file| file.write_all_at(&[2], 5).unwrap(), |file| file.set_len(SIZE as u64 - 1).unwrap()];
    for change in changes {
        let (mut disk, source) = (site.open_disk(), file_of(&vec![1; SIZE]));
        let mut put = Transfer::put(&disk, source.as_file(), 0, SIZE as u64).unwrap();
        put.poll(&mut disk, site.testbed.now()).unwrap();
        change(source.as_file());
        let error = site.finish(&mut disk, put).unwrap_err().to_string();
        assert!(error.contains("it changed while it was read"), "{error}");
    }
}

#[test]
fn bytes_cut_off_a_served_file_never_read_as_zeros() {
    let mut site = Site::new(&[7; 8192]);
    let mut disk = site.open_disk();
    site.write(&mut disk, 4096, &[1; 512]).unwrap();
    site.file.as_file().set_len(1000).unwrap();
    for offset in [512, 4096, 7680] {
        assert_eq!(errno(site.write(&mut disk, offset, &[1; 512])), -libc::EIO);
        disk.allocate_zeroes(0, offset, 512).unwrap();
        assert_eq!(errno(site.settle(&mut disk)), -libc::EIO);
    }
    assert_eq!(site.contents(), [7; 1000]);
    assert_eq!(errno(site.flush(&mut disk)), -libc::EIO, "an answered write has been cut off");
    site.file.as_file().set_len(8192).unwrap();
    let mut disk = site.open_disk();
    assert_eq!(site.get(&mut disk, 0, 512).unwrap(), [7; 512]);
    assert_eq!(errno(site.get(&mut disk, 2048, 1)), -libc::EIO);
}

#[test]
fn what_does_not_fit_is_refused_before_anything_is_written() {
    for size in [0, 1000] {
        let contents = random_bytes(1, size);
        let mut site = Site::new(&contents);
        let mut disk = site.open_disk();
        for (offset, length) in [(0, size + 1), (size, 1), (size + 1, 0), (usize::MAX, 2)] {
            let error = site.put(&mut disk, offset, &vec![1; length]).unwrap_err().to_string();
            assert!(error.contains("do not fit"), "{error}");
            assert!(site.get(&mut disk, offset, length).is_err());
        }
        assert_eq!(site.get(&mut disk, 0, size).unwrap(), contents);
        assert_eq!(site.contents(), contents);
    }
}

#[test]
fn more_requests_than_chunks_run_on_several_connections_and_harts() {
    const BLOCKS: usize = 80;
    for always_invalidate in [false, true] {
        let mut config = Config::default();
        config.harts = 2;
        let options = ServerOptions::default().always_invalidate(always_invalidate);
        let mut site = Site::with(&config, &options, &vec![0; BLOCKS * 512]);
        let session = site.session(0, ClientOptions::default().io_connections(3));
        let mut disk = site.open_over(session, DISK, OpenMode::ReadWrite).unwrap();
        let (bytes, buffer) = (random_bytes(2, BLOCKS * 512), disk.alloc(BLOCKS * 512).unwrap());
        buffer.write(0, &bytes);
        for request in [Disk::write, Disk::read] {
            for (id, start) in (0..).zip((0..bytes.len()).step_by(512)) {
                request(&mut disk, id, start as u64, &buffer.part(start..start + 512)).unwrap();
            }
            let mut ids = Vec::new();
            site.run(|now| {
                let deadline = disk.poll(now)?;
                while let Some(finished) = disk.next_finished() {
                    ids.push(finished.result.map(|()| finished.id)?);
                }
                Ok((disk.outstanding() > 0).then_some(deadline))
            })
            .unwrap();
            ids.sort_unstable();
            assert!(ids.into_iter().eq(0..BLOCKS as u64));
            assert!(buffer.to_vec() == bytes && site.contents() == bytes);
            buffer.fill(0);
        }
    }
}

#[test]
fn a_file_crosses_a_bad_network_intact() {
    for always_invalidate in [false, true] {
        let options = ServerOptions::default().always_invalidate(always_invalidate);
        let mut site = Site::with(&Config::default(), &options, &vec![0; 400_000]);
        let mut disk = site.open_disk();
        let mut faults = Faults::default();
        (faults.loss, faults.duplicate, faults.reorder) = (0.02, 0.02, 0.02);
        site.testbed.simulation().set_faults(faults).unwrap();
        round_trip(&mut site, &mut disk, 5, 399_990);
    }
}

#[test]
fn clients_are_served_at_once_and_one_after_another() {
    let mut site = Site::new(&[0; 8192]);
    for round in 0..2 {
        let mut disks = [site.open_disk(), site.open(0, DISK, OpenMode::Migration).unwrap()];
        assert_eq!(site.server.paths(), 2);
        for (index, disk) in disks.iter_mut().enumerate() {
            round_trip(&mut site, disk, 4096 * index + round, 4000);
        }
        disks.into_iter().for_each(|disk| site.close(disk));
        site.await_no_paths();
    }
}
