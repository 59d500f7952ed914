//! `serve` and `nbd` with their real threads, signals and limits.

use std::fs::{self, File};
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};

use crate::nbd::{FLUSH, READ, RawClient, WRITE};
use crate::support::{PROGRAM, Process, Sim, eventually};

/// Serves `disk` with syncs that wait while the file `gate` exists.
fn serve_behind_gate(sim: &Sim) -> Process {
    let (source, library) =
        (sim.file("gate.c", include_bytes!("gated_sync.c")), sim.path("gate.so"));
    let built = Command::new("cc").args(["-shared", "-fPIC", "-o", &library, &source]).status();
    assert!(built.unwrap().success());
    let mut command = Command::new(PROGRAM);
    command.args(["serve", &sim.path("disk"), "--device", &sim.card(1), "--ip", "192.0.2.2"]);
    Process::spawn(command.env("LD_PRELOAD", library).env("SYNC_GATE", sim.path("gate")), None)
        .ready()
}

fn await_syncs(server: &Process, count: usize) {
    eventually("a sync", || (server.stderr().matches("[sync]").count() == count).then_some(()));
}

fn limit(process: &Process, resource: Resource, current: Option<u64>) {
    let pid = Pid::from_raw(process.id() as i32);
    prlimit(pid, resource, Rlimit { current, ..getrlimit(resource) }).unwrap();
}

#[test]
fn requests_go_on_beside_a_sync_and_each_server_waits_for_its_own_when_it_stops() {
    let sim = Sim::start(&[]);
    sim.file("disk", &[7; 1024]);
    let (mut server, mut nbd) = (serve_behind_gate(&sim), sim.nbd(&[]));
    let (mut flusher, mut other) = (RawClient::connect(&sim), RawClient::connect(&sim));
    let gate = sim.file("gate", &[]);
    flusher.send(FLUSH, 0, 0, &[]);
    await_syncs(&server, 1);
    other.send(WRITE, 0, 1, &[1]);
    other.send(READ, 0, 2, &[]);
    assert_eq!((other.errno(), other.errno(), other.take(2)), (0, 0, vec![1, 7]));

    nbd.signal(Signal::TERM);
    eventually("the socket to go", || (!fs::exists(sim.path("nbd.sock")).unwrap()).then_some(()));
    assert!(nbd.is_running());
    fs::remove_file(&gate).unwrap();
    assert_eq!(flusher.errno(), 0);
    nbd.wait().success();
    // The second is for the write, which nobody has asked to flush.
    await_syncs(&server, 2);

    let mut nbd = sim.nbd(&["--timeout", "1s"]);
    let mut client = RawClient::connect(&sim);
    client.send(WRITE, 0, 1, &[2]);
    assert_eq!(client.errno(), 0);
    sim.file("gate", &[]);
    server.signal(Signal::INT);
    await_syncs(&server, 3);
    assert!(server.is_running());
    fs::remove_file(&gate).unwrap();
    server.wait().success();
    let stopped = nbd.stop(Signal::TERM);
    assert!(!stopped.stderr.to_lowercase().contains("mtu"), "{stopped:#?}");
    stopped.assert_failure(1, "the writes since the last flush may be lost");
}

#[test]
fn a_server_outlives_its_limits_on_file_size_and_descriptors() {
    let sim = Sim::start(&[]);
    let (disk, local) = (sim.path("disk"), sim.file("local", b"bytes"));
    File::create(&disk).unwrap().set_len(64 << 20).unwrap();
    let mut server = sim.server(&["serve", &disk]);
    limit(&server, Resource::Fsize, Some(32 << 20));
    sim.copy(&["put", &local, "--offset", "40M"]).assert_failure(1, "File too large");
    limit(&server, Resource::Nofile, Some(12));
    sim.copy(&["put", &local]).assert_failure(1, "out of resources");
    limit(&server, Resource::Nofile, getrlimit(Resource::Nofile).current);
    sim.copy(&["put", &local]).success();
    server.stop(Signal::TERM).success();
}

#[test]
fn one_server_has_several_exports() {
    let sim = Sim::start(&[]);
    let (one, two) = (sim.file("one", b"first"), sim.file("two", b"second"));
    let get = |name: &str| {
        sim.start_client(&["get", &sim.path("copy"), "--server", "192.0.2.2", "--name", name])
            .wait()
            .success();
        fs::read_to_string(sim.path("copy")).unwrap()
    };
    let server = sim.server(&["serve", &one, &two]);
    assert_eq!([get("one"), get("two")], ["first", "second"]);
    drop(server);
    let _server = sim.server(&["serve", &one, "--name", "a", &two, "--name", "b"]);
    assert_eq!(get("b"), "second");

    let refused = |arguments: &[&str]| sim.start_client(&[&["serve"], arguments].concat()).wait();
    refused(&[&one, &two, "--name", "a"]).assert_failure(2, "one --name for each");
    refused(&[&one, &one]).assert_failure(2, "two exports would be named \"one\"");
    refused(&[&sim.path("a b")]).assert_failure(1, &format!("64M '{}'", sim.path("a b")));
}

/// Its descriptors, threads and mappings, and its resident KiB.
fn footprint(process: &Process) -> ([usize; 3], usize) {
    let read = |name| fs::read_to_string(format!("/proc/{}/{name}", process.id())).unwrap();
    let status = read("status");
    let field = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    };
    let shared = read("maps").matches("memfd:").count();
    ([process.open_files().len(), field("Threads:"), shared], field("RssAnon:"))
}

#[test]
fn ten_times_the_work_takes_no_more_memory_or_descriptors() {
    const PIECE: usize = 32 << 10;
    let sim = Sim::start(&[]);
    let server = sim.server(&["serve", &sim.file("disk", &vec![0; 16 * PIECE])]);
    let nbd = sim.nbd(&[]);
    let idle = nbd.open_files().len();
    let work = |rounds| {
        for _ in 0..rounds {
            let mut client = RawClient::connect(&sim);
            (0..16).for_each(|piece| {
                client.send(WRITE, piece * PIECE as u64, PIECE as u32, &[1; PIECE])
            });
            assert!((0..16).all(|_| client.errno() == 0));
            client.send(READ, 1, 4096, &[]);
            assert_eq!((client.errno(), client.take(4096)), (0, vec![1; 4096]));
        }
        eventually("its client to go", || (nbd.open_files().len() == idle).then_some(()));
        [&server, &nbd].map(footprint)
    };
    for ((counts, resident), (later_counts, later)) in work(1).into_iter().zip(work(10)) {
        assert_eq!(counts, later_counts);
        assert!(later < resident + 1024, "{resident} KiB have become {later}");
    }
}
