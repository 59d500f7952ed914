//! `demo`, and `serve`, `put`, `get` and `ping` as separate processes.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use crate::support::{Outcome, Process, Sim, eventually, run};

const SERVER: &str = "192.0.2.2";

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Sim {
    pub fn file(&self, name: &str, bytes: &[u8]) -> String {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub fn server(&self, arguments: &[&str]) -> Process {
        Process::serving(&[arguments, &["--device", &self.card(1), "--ip", SERVER]].concat())
    }

    pub fn start_client(&self, arguments: &[&str]) -> Process {
        Process::start(&[arguments, &["--device", &self.card(0), "--ip", "192.0.2.1/24"]].concat())
    }

    pub fn start_copy(&self, arguments: &[&str]) -> Process {
        self.start_client(&[arguments, &["--server", SERVER, "--name", "disk"]].concat())
    }

    pub fn copy(&self, arguments: &[&str]) -> Outcome {
        self.start_copy(arguments).wait()
    }

    /// The names in its folder, but for the control sockets that come and go with a card's owner.
    fn listing(&self) -> BTreeSet<PathBuf> {
        let paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.extension().is_none_or(|ending| ending != "ctl" && ending != "mgr"))
            .collect()
    }
}

#[test]
fn the_demo_moves_a_file_explains_two_failures_and_leaves_a_clean_capture() {
    let folder = tempfile::tempdir().unwrap();
    let [file, pcap] = ["file", "pcap"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&file, random_bytes(1, 300_001)).unwrap();
    let shown = run(&["demo", &file, "--pcap", &pcap]).success();
    for text in [
        "300001 bytes in",
        "Gb/s, simulated",
        "identical",
        "nothing listens on that port",
        "IO request failed: error=-5 path=ip:192.0.2.1@ip:192.0.2.2 [ferronic0:1]",
    ] {
        assert!(shown.contains(text), "no {text:?} in:\n{shown}");
    }

    let tshark = Command::new("tshark")
        .args(["--disable-protocol", "rpcordma", "-o", "ip.check_checksum:TRUE", "-r", &pcap])
        .args(["-T", "fields", "-e", "frame.protocols", "-e", "_ws.malformed", "-e", "_ws.expert"])
        .output()
        .expect("tshark is installed; `make test` does that");
    assert!(tshark.status.success(), "{tshark:?}");
    let frames = String::from_utf8(tshark.stdout).unwrap();
    for frame in frames.lines() {
        let understood = frame.contains(":infiniband") || frame.contains(":arp");
        assert!(understood && frame.ends_with("\t\t"), "{frame}");
    }
    assert!(frames.lines().count() > 2 * 300_001 / 4096);

    run(&["demo", &file, "--pcap", &file]).assert_failure(1, "would overwrite");
    fs::write(&file, []).unwrap();
    assert_eq!(run(&["demo", &file, "--json"]).json()["bytes"], 0);
}

#[test]
fn a_file_goes_to_a_server_and_comes_back() {
    let sim = Sim::start(&[]);
    let (mut expected, bytes) = (random_bytes(2, 200_001), random_bytes(3, 150_003));
    let (disk, local) = (sim.file("disk", &expected), sim.file("local", &bytes));
    let mut server = sim.server(&["serve", &disk, "--always-invalidate"]);

    assert_eq!(sim.copy(&["put", &local, "--offset", "1001", "--json"]).json()["bytes"], 150_003);
    expected[1001..][..bytes.len()].copy_from_slice(&bytes);
    sim.copy(&["put", &local, "--offset", "49999"]).assert_failure(1, "Nothing was written");
    sim.copy(&["put", &sim.file("empty", &[])]).success();
    assert!(fs::read(&disk).unwrap() == expected);

    let (copy, link) = (sim.file("copy", &[1; 300_000]), sim.path("link"));
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&copy, &link).unwrap();
    sim.copy(&["get", &link]).success();
    assert!(fs::read(&copy).unwrap() == expected);
    assert_eq!(fs::metadata(&copy).unwrap().permissions().mode() & 0o777, 0o640);
    sim.copy(&["get", &sim.path("part"), "--offset", "1001", "--length", "1K"]).success();
    assert_eq!(fs::read(sim.path("part")).unwrap(), bytes[..1024]);

    let stopped = server.stop(Signal::TERM);
    assert!(!stopped.stderr.contains("warning"), "{stopped:#?}");
    assert_eq!(stopped.success(), "ready\n");
}

#[test]
fn failures_say_what_to_do_and_leave_the_local_file_alone() {
    let sim = Sim::start(&[]);
    let (disk, local) = (sim.file("disk", &[7; 8192]), sim.file("local", b"precious"));
    let _server = sim.server(&["serve", &disk, "--read-only"]);
    let listing = sim.listing();
    sim.copy(&["get", &local, "--port", "9"]).assert_failure(1, "start `ferronic serve`");
    sim.copy(&["get", &local, "--length", "9K"]).assert_failure(1, "has only 8192 bytes");
    sim.copy(&["put", &local]).assert_failure(1, "without --read-only");
    (sim.start_client(&["get", &local, "--server", SERVER, "--name", "other"]).wait())
        .assert_failure(1, "no export named \"other\"");
    fs::write(&disk, []).unwrap();
    sim.copy(&["get", &local]).assert_failure(1, "error=-5 path=ip:192.0.2.1@ip:192.0.2.2 [");
    assert_eq!(fs::read(&local).unwrap(), b"precious");
    assert_eq!(sim.listing(), listing);

    sim.copy(&["put", &sim.path("")]).assert_failure(1, "is a folder");
    sim.copy(&["put", "/dev/zero"]).assert_failure(1, "not known in advance");
    sim.copy(&["get", &sim.path("missing/file")]).assert_failure(1, "cannot write");
    run(&["serve", &sim.path("missing")]).assert_failure(1, "truncate -s");
}

#[test]
fn a_second_writable_server_a_repeated_card_and_a_dash_are_refused() {
    let sim = Sim::start(&[]);
    let disk = sim.file("disk", &[0; 512]);
    let _server = sim.server(&["serve", &disk]);
    sim.start_client(&["serve", &disk]).wait().assert_failure(1, "has locked");
    sim.copy(&["get", "-"]).assert_failure(1, "standard output");
    let again = ["get", &sim.path("copy"), "--device", &sim.card(0), "--ip", "192.0.2.3"];
    sim.copy(&again).assert_failure(2, "named twice");
}

#[test]
fn a_server_outlives_clients_that_are_interrupted_or_killed() {
    let sim = Sim::start(&[]);
    let (disk, big) = (sim.file("disk", &[]), sim.file("big", &vec![1; 64 << 20]));
    fs::File::options().write(true).open(&disk).unwrap().set_len(1 << 30).unwrap();
    let _server = sim.server(&["serve", &disk]);

    let mut put = sim.start_copy(&["put", &big]);
    eventually("the first write", || {
        let mut first = [0];
        std::io::Read::read_exact(&mut fs::File::open(&disk).unwrap(), &mut first).unwrap();
        (first == [1]).then_some(())
    });
    put.stop(Signal::KILL);
    sim.copy(&["put", &sim.file("small", b"again"), "--offset", "512M"]).success();

    let listing = sim.listing();
    for (signal, local) in [(Signal::INT, sim.path("copy")), (Signal::KILL, sim.path("small"))] {
        let mut get = sim.start_copy(&["get", &local]);
        let has_bytes = |fd| {
            fs::metadata(format!("/proc/{}/fd/{fd}", get.id())).is_ok_and(|it| {
                it.nlink() == 0 && it.dev() == fs::metadata(&disk).unwrap().dev() && it.len() > 0
            })
        };
        eventually("the first bytes", || (3..8).any(has_bytes).then_some(()));
        let stopped = get.stop(signal);
        if signal == Signal::INT {
            stopped.assert_failure(1, "interrupted");
        }
        assert_eq!(
            (sim.listing(), fs::read(sim.path("small")).unwrap()),
            (listing.clone(), b"again".into())
        );
    }
    sim.copy(&["get", &sim.path("copy"), "--offset", "512M", "--length", "5"]).success();
    assert_eq!(fs::read(sim.path("copy")).unwrap(), b"again");
}

#[test]
fn pings_are_echoed() {
    let sim = Sim::start(&[]);
    let mut server = sim.server(&["ping", "--listen"]);
    let ping = |flags: &[&str]| sim.start_client(&[&["ping", SERVER], flags].concat()).wait();
    assert_eq!(ping(&["--size", "5000", "--count", "2", "--json"]).json()["count"], 2);
    ping(&["--port", "9"]).assert_failure(1, "nothing listens on that port");
    ping(&["--size", "1M"]).assert_failure(2, "1 to 65536 bytes");
    assert!(server.stop(Signal::INT).stderr.contains("answered 2 pings"));
}

#[test]
fn the_rtrs_benchmarks_move_and_check_their_bytes() {
    for kind in ["rtrs-write", "rtrs-read"] {
        let report =
            run(&["bench", kind, "--size", "5000", "--count", "9", "--qps", "2", "--json"]);
        assert_eq!(report.json()["count"], 9);
    }
    run(&["bench", "rtrs-read", "--size", "1M"]).assert_failure(2, "at most 258048");
}
