//! No NBD client holds up another, and a server that stops finishes what it has.

use std::io::Read;
use std::time::Duration;

use super::Site;
use super::nbd_client::{Answer, FLUSH, FUA, Gateway, NbdClient, READ, WRITE, ZERO};
use super::volatile::Volatile;

fn start(storage: &Volatile) -> (Site, Gateway) {
    let mut site = storage.site();
    let gateway = Gateway::new(site.open_disk());
    (site, gateway)
}

/// Runs until the client has all its answers, and returns them with the time that this took.
fn answers(
    site: &mut Site,
    gateway: &mut Gateway,
    client: &mut NbdClient,
) -> (Vec<Answer>, Duration) {
    let (start, mut answers) = (site.testbed.now(), Vec::new());
    site.run(|now| {
        let deadline = gateway.poll(now)?;
        answers.extend(client.receive());
        Ok((!client.is_idle()).then_some(if client.push() { now } else { deadline }))
    })
    .unwrap();
    (answers, site.testbed.now() - start)
}

fn run_for(site: &mut Site, gateway: &mut Gateway, time: Duration) {
    let end = site.testbed.now() + time;
    site.run(|now| Ok(Some(gateway.poll(now)?.min(end)).filter(|_| now < end))).unwrap();
}

/// How long a new client waits for the disk's first byte.
#[track_caller]
fn time_a_read(site: &mut Site, gateway: &mut Gateway) -> Duration {
    let mut client = gateway.connect();
    client.send(1, READ, 0, 0..1, &[]);
    let (answers, time) = answers(site, gateway, &mut client);
    assert_eq!(answers, [Answer { cookie: 1, errno: 0, data: vec![7] }]);
    time
}

#[test]
fn a_read_overtakes_another_clients_long_or_slow_work() {
    const SIZE: usize = 32 << 20;
    let storage = Volatile::new(&vec![7; SIZE]);
    let (mut site, mut gateway) = start(&storage);
    storage.state().sync_time = Duration::from_secs(40);
    let mut flushers = Vec::new();
    for client in 1..=12 {
        let mut flusher = gateway.connect();
        for cookie in 0..40 {
            let at = 512 * (40 * client + cookie);
            match client {
                ..=6 => flusher.send(cookie as u64, FLUSH, 0, 0..0, &[]),
                _ => flusher.send(cookie as u64, WRITE, FUA, at..at + 512, &[7; 512]),
            }
        }
        run_for(&mut site, &mut gateway, Duration::from_millis(1));
        flushers.push(flusher);
    }
    assert!(time_a_read(&mut site, &mut gateway) < Duration::from_micros(50));

    let mut reader = gateway.connect();
    reader.send(0, READ, 0, 0..SIZE, &[]);
    run_for(&mut site, &mut gateway, Duration::from_micros(20));
    // The link needs 2.7 ms for it all.
    assert!(time_a_read(&mut site, &mut gateway) < Duration::from_micros(300));
}

#[test]
fn a_write_gets_its_turn_at_a_block_that_another_client_keeps_reading() {
    let storage = Volatile::new(&[7; 512]);
    let (mut site, mut gateway) = start(&storage);
    let (mut reader, mut writer) = (gateway.connect(), gateway.connect());
    (0..200).for_each(|cookie| reader.send(cookie, READ, 0, 0..512, &[]));
    run_for(&mut site, &mut gateway, Duration::from_micros(20));
    let reads = storage.count("read");
    writer.send(0, WRITE, 0, 0..512, &[1; 512]);
    answers(&mut site, &mut gateway, &mut writer);
    assert!(storage.count("read") - reads <= 32);
}

#[test]
fn clients_that_say_nothing_or_take_no_replies_hold_up_nobody() {
    let storage = Volatile::new(&[7; 512]);
    let (mut site, mut gateway) = start(&storage);
    gateway.poll(site.testbed.now()).unwrap();
    let mut silent = Vec::new();
    for _ in 0..100 {
        silent.push(gateway.connect_silently());
        gateway.poll(site.testbed.now()).unwrap();
    }
    let is_dropped =
        |mut stream: &std::os::unix::net::UnixStream| stream.read_to_end(&mut Vec::new()).is_ok();
    assert_eq!(silent.iter().filter(|stream| is_dropped(stream)).count(), 100 - 64);

    let mut idle = Vec::new();
    for _ in 0..70 {
        idle.push(gateway.connect());
        idle.last_mut().unwrap().push();
        run_for(&mut site, &mut gateway, Duration::from_micros(1));
    }
    assert!(time_a_read(&mut site, &mut gateway) < Duration::from_micros(50));
    drop(idle);

    // Empty ranges are answered without the disk.
    let mut deaf = gateway.connect();
    (0..50_000).for_each(|cookie| deaf.send(cookie, ZERO, 0, 0..0, &[]));
    while deaf.push() | (gateway.poll(Duration::ZERO).unwrap() == Duration::ZERO) {}
    assert!(time_a_read(&mut site, &mut gateway) < Duration::from_micros(50));
    assert!(deaf.receive().len() < 25_000, "the rest have waited in its socket");
    assert!(answers(&mut site, &mut gateway, &mut deaf).0.iter().all(|answer| answer.errno == 0));

    (0..50_000).for_each(|cookie| deaf.send(cookie, ZERO, 0, 0..0, &[]));
    while deaf.push() | (gateway.poll(Duration::ZERO).unwrap() == Duration::ZERO) {}
    gateway.server.close();
    site.run(|now| Ok(Some(gateway.poll(now)?).filter(|_| !gateway.server.is_closed()))).unwrap();
    assert_eq!(site.testbed.now().as_secs(), 2);
}

#[test]
fn a_server_that_stops_answers_the_commands_that_it_has() {
    let storage = Volatile::new(&[7; 512]);
    let (mut site, mut gateway) = start(&storage);
    storage.state().io_times = vec![Duration::from_secs(9)];
    let mut client = gateway.connect();
    (1..=3).for_each(|byte| client.send(byte.into(), WRITE, 0, 0..512, &[byte; 512]));
    run_for(&mut site, &mut gateway, Duration::from_secs(1));
    gateway.server.close();
    assert!(answers(&mut site, &mut gateway, &mut client).0.iter().all(|answer| answer.errno == 0));
    assert!(gateway.server.is_closed());
    site.close(gateway.disk);
    assert_eq!(storage.state().platter, [3; 512]);
}
