//! The server before a disk that is slow, that fails, or that has large sectors, and before a client
//! that is not ours.

use std::time::Duration;

use ferronic::rtrs::{Buffer, Client, ClientOptions, Request};
use ferronic_bindings::wire::rnbd::{
    FUA, Io, Kind, NOUNMAP, Open, OpenResponse, Operation, PREFLUSH,
};
use ferronic_bindings::wire::terminate;
use zerocopy::{FromBytes, IntoBytes};

use super::cables::Cut;
use super::volatile::Volatile;
use super::{DISK, Site, errno};

const SLOW: Duration = Duration::from_secs(40);

#[test]
fn a_long_sync_costs_no_heartbeat_and_holds_up_no_other_request() {
    let storage = Volatile::new(&[7; 1024]);
    let mut site = storage.site();
    let mut disk = site.open_disk();
    storage.state().sync_time = 2 * SLOW;
    let (start, buffer) = (site.testbed.now(), disk.alloc(1024).unwrap());
    disk.flush(1).unwrap();
    site.run_for(&mut disk, Duration::from_secs(1));
    disk.write(2, 0, &buffer.part(0..512)).unwrap();
    disk.read(3, 512, &buffer.part(512..1024)).unwrap();
    let ends = [(); 3].map(|()| {
        let finished = site.next_finished(&mut disk);
        finished.result.unwrap();
        (finished.id == 1, (site.testbed.now() - start).as_secs())
    });
    assert_eq!(ends, [(false, 1), (false, 1), (true, 80)]);
    assert_eq!(disk.paths()[0].reconnects, 0);
}

#[test]
fn slow_requests_run_side_by_side_and_flushes_share_a_sync() {
    let storage = Volatile::new(&[7; 8192]);
    let mut site = storage.site();
    let mut disk = site.open_disk();
    storage.state().io_times = vec![SLOW; 16];
    storage.state().sync_time = Duration::from_secs(1);
    let (start, buffer) = (site.testbed.now(), disk.alloc(512).unwrap());
    (0..16).for_each(|id| disk.write_through(id, 512 * id, &buffer).unwrap());
    (0..16).for_each(|_| site.next_finished(&mut disk).result.unwrap());
    assert_eq!(((site.testbed.now() - start).as_secs(), storage.count("sync")), (42, 2));
}

#[test]
fn a_path_that_is_lost_under_a_slow_write_comes_back_at_once_and_keeps_the_order() {
    let storage = Volatile::new(&[0; 1024]);
    let mut site = storage.site();
    let mut disk = site.open_disk();
    storage.state().io_times = vec![2 * SLOW];
    let (start, buffer) = (site.testbed.now(), disk.alloc(512).unwrap());
    buffer.fill(1);
    disk.write(0, 0, &buffer).unwrap();
    site.run_for(&mut disk, Duration::from_secs(1));
    site.cut(0, Cut::Both);
    site.run_until(&mut disk, |disk| disk.paths()[0].failovers == 1);
    site.mend();
    site.await_reconnect(&mut disk, 1);
    assert!(site.testbed.now() - start < SLOW);
    site.settle(&mut disk).unwrap();
    site.write(&mut disk, 0, &[2; 512]).unwrap();
    site.run_for(&mut disk, 2 * SLOW);
    assert_eq!(storage.state().cache[..512], [2; 512]);
}

#[test]
fn changes_wait_while_too_much_is_dirty_and_reads_do_not() {
    let storage = Volatile::new(&[7; 1024]);
    let mut site = storage.site();
    let mut disk = site.open_disk();
    storage.state().zeroing_dirties = 32 << 20;
    storage.state().sync_time = SLOW;
    let start = site.testbed.now();
    for _ in 0..4 {
        disk.write_zeroes(0, 0, 512).unwrap();
        site.settle(&mut disk).unwrap();
    }
    disk.write_zeroes(1, 0, 512).unwrap();
    disk.read(2, 512, &disk.alloc(512).unwrap()).unwrap();
    let ends = [(); 2]
        .map(|()| (site.next_finished(&mut disk).id, (site.testbed.now() - start).as_secs()));
    assert_eq!(ends, [(2, 0), (1, 40)]);
}

#[test]
fn a_disks_errors_reach_its_client_and_leave_the_server_serving() {
    let storage = Volatile::new(&[7; 512]);
    let mut site = storage.site();
    let mut disk = site.open_disk();
    for error in [libc::ENOSPC, libc::EFBIG, libc::EIO, 0] {
        storage.state().write_error = Some(error).filter(|&error| error != 0);
        assert_eq!(errno(site.write(&mut disk, 0, &[1; 512])), -error);
    }
}

/// It opens the export as Linux's client does, without a claim.
struct PlainClient {
    session: Client,
    buffer: Buffer,
    opened: OpenResponse,
}

impl PlainClient {
    fn open(site: &mut Site) -> Self {
        let mut session = site.session(0, ClientOptions::default());
        site.run(|now| Ok(Some(session.poll(now)?).filter(|_| !session.is_connected()))).unwrap();
        let buffer = session.alloc(4096).unwrap();
        let mut client = Self { session, buffer, opened: OpenResponse::default() };
        let name = terminate(DISK.as_bytes()).unwrap();
        let open = Open { header: Kind::Open.header(), access_mode: 1, name, ..Open::default() };
        let reply = client.buffer.part(0..size_of::<OpenResponse>());
        assert_eq!(client.ask(site, Request::read(open.as_bytes(), &reply)), 0);
        client.opened = OpenResponse::read_from_bytes(&reply.to_vec()).unwrap();
        client
    }

    fn ask(&mut self, site: &mut Site, request: Request) -> i32 {
        let session = &mut self.session;
        session.submit(0, request).unwrap();
        site.run(|now| Ok(Some(session.poll(now)?).filter(|_| session.unfinished() > 0))).unwrap();
        -errno(session.next_finished().unwrap().result)
    }

    fn change(
        &mut self,
        site: &mut Site,
        operation: Operation,
        flags: u32,
        sector: u64,
        length: u32,
    ) -> i32 {
        let io = Io {
            header: Kind::Io.header(),
            device: self.opened.device,
            sector: sector.into(),
            operation: (operation as u32 | flags).into(),
            length: length.into(),
            ..Io::default()
        };
        let data = if operation == Operation::Write { length as usize } else { 0 };
        self.ask(site, Request::write(io.as_bytes(), &self.buffer.part(0..data)))
    }
}

#[test]
fn a_client_that_cannot_repeat_its_writes_has_each_synced_and_its_flags_are_honoured() {
    let storage = Volatile::new(&[7; 512]);
    let mut site = storage.site();
    let mut client = PlainClient::open(&mut site);
    for (operation, flags, calls) in [
        (Operation::Write, PREFLUSH | FUA, &["sync", "write", "sync"][..]),
        (Operation::Write, 0, &["write", "sync"]),
        (Operation::WriteZeroes, 0, &["zero", "sync"]),
        (Operation::WriteZeroes, NOUNMAP, &["allocate", "sync"]),
    ] {
        assert_eq!(client.change(&mut site, operation, flags, 0, 512), 0);
        assert_eq!(std::mem::take(&mut storage.state().calls), calls);
    }
    let mut client = PlainClient::open(&mut site);
    storage.state().fails_next_sync = true;
    assert_eq!(client.change(&mut site, Operation::Write, PREFLUSH, 0, 512), libc::EIO);
    assert_eq!(storage.state().calls, ["sync"]);
}

#[test]
fn a_disk_keeps_its_sector_sizes() {
    let storage = Volatile::new(&[7; 32768]);
    storage.state().geometry.logical_block = 4096;
    storage.state().geometry.physical_block = 16384;
    let mut site = storage.site();
    let mut client = PlainClient::open(&mut site);
    let OpenResponse { logical_block_size, physical_block_size, sectors, .. } = client.opened;
    assert_eq!(
        (logical_block_size.get(), physical_block_size.get(), sectors.get()),
        (4096, 16384, 64)
    );
    for (sector, length, errno) in [(1, 4096, libc::EINVAL), (8, 512, libc::EINVAL), (8, 4096, 0)] {
        assert_eq!(client.change(&mut site, Operation::Write, 0, sector, length), errno);
    }
    let mut disk = site.open_disk();
    site.put(&mut disk, 8191, &[1, 2]).unwrap();
    assert_eq!(storage.state().platter[8191..8194], [1, 2, 7]);
}
