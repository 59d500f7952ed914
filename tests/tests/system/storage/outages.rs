//! Every path is down for a while, or the server is.

use std::cell::RefCell;
use std::time::Duration;

use ferronic::rnbd::{Disk, OpenMode, Server};
use ferronic::rtrs::{Client, ClientOptions, PathState, ServerOptions};
use ferronic::{Error, WcStatus};

use super::volatile::Volatile;
use super::{DISK, ROM, Site, drive, errno, export};
use crate::pair::random_bytes;

const TIMEOUT: Duration = Duration::from_secs(2);

#[test]
fn with_every_path_down_requests_fail_in_time_and_say_why() {
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[7; 512]);
    let mut disk = site.open_on_two_paths(ClientOptions::default().name("s").timeout(TIMEOUT));
    let buffer = disk.alloc(512).unwrap();
    site.cut_all();
    // The first ones are sent into the cut. The later ones find the paths down already.
    for _ in 0..2 {
        let start = site.testbed.now();
        disk.write(0, 0, &buffer).unwrap();
        disk.read(1, 0, &buffer).unwrap();
        for _ in 0..2 {
            let Err(Error::Request(error)) = site.next_finished(&mut disk).result else { panic!() };
            let text = error.to_string();
            assert!(text.starts_with("IO request failed: error=-103 path=ip:192.0.2."), "{text}");
            assert!(
                text.contains("session=s: gave up after 2s without a working path: "),
                "{text}"
            );
            assert!(error.cause.as_ref().is_some_and(|cause| text.ends_with(&cause.to_string())));
        }
        let waited = site.testbed.now() - start;
        assert!(waited >= TIMEOUT && waited < TIMEOUT + Duration::from_millis(1), "{waited:?}");
    }
    site.mend();
    site.await_paths(&mut disk);
    assert_eq!(site.get(&mut disk, 0, 512).unwrap(), [7; 512]);
}

#[test]
fn the_session_ends_when_its_reconnects_run_out() {
    let mut site = Site::new(&[7; 512]);
    let options = ClientOptions::default().reconnect_delay(TIMEOUT).max_reconnects(3);
    let mut disk = site.open_over(site.session(0, options), DISK, OpenMode::ReadOnly).unwrap();
    site.server = Server::listen(&site.hosts[1], 9, [], &ServerOptions::default()).unwrap();
    let start = site.testbed.now();
    disk.read(5, 0, &disk.alloc(512).unwrap()).unwrap();
    let error = site.run(|now| disk.poll(now).map(Some)).unwrap_err().to_string();
    assert!(error.contains("nothing listens on that port"), "{error}");
    assert_eq!((site.testbed.now() - start).as_secs(), 3 * TIMEOUT.as_secs());
    let path = &disk.paths()[0];
    assert_eq!((path.state, path.failed_connects), (PathState::Closed, 3));
    assert_eq!(errno(disk.next_finished().unwrap().result), -libc::ECONNABORTED);
    assert!(disk.flush(6).is_err());
}

#[test]
fn a_request_that_breaks_every_path_it_takes_fails_in_time() {
    let mut site = Site::new(&[7; 4096]);
    let options = ClientOptions::default().timeout(TIMEOUT);
    let mut disk = site.open_over(site.session(0, options), DISK, OpenMode::ReadWrite).unwrap();
    site.testbed.simulation().set_filter(|transit| match transit.frame.len() {
        ..=1514 => ferronic_sim::Verdict::Pass,
        _ => ferronic_sim::Verdict::Drop,
    });
    let Err(Error::Request(error)) = site.put(&mut disk, 0, &[1; 4096]) else { panic!() };
    assert!(matches!(error.cause, Some(Error::Completion(c)) if c.status == WcStatus::RetryExcErr));
    assert_eq!((site.testbed.now().as_secs(), disk.paths()[0].failovers), (TIMEOUT.as_secs(), 2));
}

/// All with the default timeouts.
#[test]
fn the_mtu_is_blamed_where_long_frames_are_lost_and_not_where_the_server_is_dead_or_hangs() {
    let mut site = Site::new(&[7; 4096]);
    for (longest, hangs, is_write) in
        [(1514, false, true), (1514, false, false), (0, false, true), (9000, true, true)]
    {
        let session = Client::connect(&site.hosts[0], site.address, &Default::default()).unwrap();
        let mut disk = site.open_over(session, DISK, OpenMode::ReadWrite).unwrap();
        site.testbed.simulation().set_filter(move |transit| match transit.frame.len() <= longest {
            true => ferronic_sim::Verdict::Pass,
            false => ferronic_sim::Verdict::Drop,
        });
        let (buffer, request) =
            (disk.alloc(4096).unwrap(), if is_write { Disk::write } else { Disk::read });
        request(&mut disk, 0, 0, &buffer).unwrap();
        if hangs {
            let step = |now| Ok(Some(disk.poll(now)?).filter(|_| !disk.is_flushed()));
            drive(site.hosts[0].card(), step).unwrap();
        }
        let Err(Error::Request(error)) = site.next_finished(&mut disk).result else { panic!() };
        let blames_mtu = (error.suggests_mtu, error.to_string().contains("MTU"));
        assert_eq!(blames_mtu, (longest == 1514, longest == 1514), "{error}");
        site.mend();
    }
}

#[test]
fn the_mtu_is_not_blamed_for_a_server_that_keeps_restarting_and_then_stays_away() {
    let storage = Volatile::new(&[7; 4096]);
    let mut site = storage.site();
    let mut disk = site.open_disk();
    storage.state().sync_time = Duration::from_secs(600);
    disk.write_through(0, 0, &disk.alloc(4096).unwrap()).unwrap();
    for _ in 0..3 {
        site.run_for(&mut disk, Duration::from_secs(2));
        site.restart(storage.export());
    }
    site.cut_all();
    let Err(Error::Request(error)) = site.next_finished(&mut disk).result else { panic!() };
    assert!(!error.suggests_mtu && disk.paths()[0].failovers == 3, "{error}");
}

#[test]
fn a_restarted_server_loses_no_write_and_gives_the_disk_another_number() {
    let bytes = random_bytes(1, 16 * 512);
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[0; 16 * 512]);
    let options = ClientOptions::default().timeout(Duration::from_secs(200));
    let mut disk = site.open_on_two_paths(options);
    let buffer = disk.alloc(bytes.len()).unwrap();
    buffer.write(0, &bytes);
    for start in (0..bytes.len()).step_by(512) {
        disk.write(start as u64, start as u64, &buffer.part(start..start + 512)).unwrap();
    }
    let first = site.next_finished(&mut disk).id as usize;
    site.crash(|site| vec![export(ROM, &site.file, OpenMode::ReadOnly), site.export()]);
    assert!(site.contents()[first..][..512] == bytes[first..][..512] && site.contents() != bytes);
    (1..16).for_each(|_| site.next_finished(&mut disk).result.unwrap());
    assert!(site.contents() == bytes);
    site.await_paths(&mut disk);
    assert!(disk.paths().iter().all(|path| path.reconnects == 1 && path.errors == 0));
}

#[test]
fn an_export_that_is_missing_or_has_changed_after_a_restart_is_explained() {
    let mut site = Site::new(&[7; 1024]);
    let options = ClientOptions::default().timeout(TIMEOUT);
    let mut disk = site.open_over(site.session(0, options), DISK, OpenMode::ReadWrite).unwrap();
    site.crash(|_| Vec::new());
    let error = site.get(&mut disk, 0, 512).unwrap_err().to_string();
    assert!(error.contains("operation=open") && error.contains("No such file"), "{error}");

    site.file.as_file().set_len(512).unwrap();
    site.crash(|site| vec![site.export()]);
    let error = site.run(|now| disk.poll(now).map(Some)).unwrap_err().to_string();
    assert!(error.contains("another disk under this name: it had 1024 bytes"), "{error}");
}

/// Keeps each thread's errors.
struct Errors;

thread_local!(static ERRORS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

impl log::Log for Errors {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        ERRORS.with_borrow_mut(|lines| lines.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

#[test]
fn ten_thousand_failed_requests_log_ten_lines_and_a_count() {
    log::set_logger(&Errors).unwrap();
    log::set_max_level(log::LevelFilter::Error);
    let mut site = Site::new(&[7; 512]);
    let options = ClientOptions::default().timeout(TIMEOUT);
    let mut disk = site.open_over(site.session(0, options), DISK, OpenMode::ReadOnly).unwrap();
    let buffer = disk.alloc(512).unwrap();
    // The server refuses the first hundred, and then no path is left for the others.
    site.file.as_file().set_len(0).unwrap();
    for (count, expected) in [(100, libc::EIO), (9900, libc::ECONNABORTED)] {
        (0..count).for_each(|id| disk.read(id, 0, &buffer).unwrap());
        (0..count).for_each(|_| assert_eq!(errno(site.next_finished(&mut disk).result), -expected));
        site.cut_all();
    }
    site.run_for(&mut disk, Duration::from_secs(5));
    let lines = ERRORS.take();
    assert!(lines[..10].iter().all(|line| line.starts_with("IO request failed: error=-5 path=")));
    assert_eq!(lines[10..], ["9990 more such lines were suppressed"]);
}
