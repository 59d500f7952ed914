//! `daemon --tap`. Each host is a private network namespace, in a user namespace that needs no root.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::storage::random_bytes;
use crate::support::{Outcome, PROGRAM, Process, Sim, eventually};

/// Runs a command as the namespace's root, but without any capability.
const POWERLESS: &str = "setpriv --bounding-set=-all --inh-caps=-all";
/// The same with CAP_NET_ADMIN alone, as the systemd unit gives it to an ordinary user.
const AS_A_SERVICE: &str =
    "setpriv --securebits=+noroot --inh-caps=+net_admin --ambient-caps=+net_admin";

/// A network namespace that has one card, whose address is 192.0.2.(card + 1).
struct Host<'a> {
    sim: &'a Sim,
    card: u8,
    keeper: Process,
}

impl<'a> Host<'a> {
    fn new(sim: &'a Sim, card: u8) -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--net", "--mount"]);
        unshare.args(["sh", "-c", "echo ready; exec sleep 3600"]);
        Self { sim, card, keeper: Process::spawn(&mut unshare, None).ready() }
    }

    /// Starts one command in the simulator's folder. `$0` is the program, and `$CARD` its flags.
    fn start(&self, line: &str) -> Process {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--target", &self.keeper.id().to_string(), "--preserve-credentials"]);
        nsenter.args(["--user", "--net", "--mount", "sh", "-c"]);
        nsenter.args([&format!("cd \"$1\" && PATH=$PATH:/usr/sbin exec {line}"), PROGRAM]);
        let flags = format!("--device card{}.sock --ip 192.0.2.{}/24", self.card, self.card + 1);
        Process::spawn(nsenter.arg(self.sim.folder.path()).env("CARD", flags), None)
    }

    fn run(&self, line: &str) -> Outcome {
        self.start(line).wait()
    }

    #[track_caller]
    fn must(&self, line: &str) -> String {
        self.run(line).success()
    }

    fn daemon(&self) -> Process {
        let daemon = self.start(r#""$0" daemon --tap roce0 $CARD"#).ready();
        // The kernel would give up on ARP after 3 s, which a loaded simulator can take.
        self.must("ip ntable change name arp_cache dev roce0 mcast_probes 100 ucast_probes 100");
        daemon
    }

    /// Pings the other host once.
    #[track_caller]
    fn ping(&self, flags: &str) {
        let report = self.must(&format!("ping -c 1 -W 100 {flags} 192.0.2.{}", 2 - self.card));
        assert!(
            report.contains(" 1 received, 0% packet loss") && !report.contains("wrong"),
            "{report}"
        );
    }

    /// The kernel's count of ICMP messages of one kind. Unlike `ping`, it also sees late duplicates.
    fn icmp_count(&self, name: &str) -> u64 {
        let table = self.must("grep ^Icmp: /proc/net/snmp");
        let [names, values] = [0, 1].map(|row| table.lines().nth(row).unwrap().split(' '));
        names.zip(values).find(|(known, _)| *known == name).unwrap().1.parse().unwrap()
    }
}

/// The clock ticks that a process has run for.
fn cpu_time(process: &Process) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    status.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn tcp_and_a_put_run_together_over_the_same_two_addresses() {
    let sim = Sim::start(&["--harts", "2"]);
    let [a, b] = [0, 1].map(|card| Host::new(&sim, card));
    let _daemons = [a.daemon(), b.daemon()];
    let mac = sim.info(0)["mac"].as_str().unwrap().to_owned();
    assert!(a.must("ip link show roce0").contains(&mac));
    a.ping("");
    b.ping("-s 5000");

    let stored = random_bytes(1, 6 << 20);
    sim.file("stored", &stored);
    sim.file("disk", &vec![0; stored.len()]);
    let _server = b.start(r#""$0" serve disk $CARD"#).ready();
    let mut receiver = b.start("socat -d -d -u TCP4-LISTEN:5001,bind=192.0.2.2 CREATE:received");
    eventually("the TCP listener", || receiver.stderr().contains("listening on").then_some(()));
    // The stream repeats its bytes for as long as the put runs, so the two are sure to overlap.
    sim.file("streamed", &random_bytes(2, 200_003));
    let mut sender = a.start(
        "sh -c 'until [ -e done ]; do cat streamed || exit; done | tee sent |
            socat -u - TCP4:192.0.2.2:5001,sndbuf=65536'",
    );
    let read = |name| fs::read(sim.path(name)).unwrap();
    let received = || fs::metadata(sim.path("received")).map_or(0, |file| file.len());
    eventually("the stream", || (received() > 0).then_some(()));
    let mut put = a.start(r#""$0" put stored --server 192.0.2.2 --name disk $CARD"#);
    let mut meanwhile = BTreeSet::new();
    // What the stream has delivered, at the moments when the disk has been written only in part.
    while put.is_running() {
        let (before, bytes, after) = (read("disk"), received(), read("disk"));
        meanwhile
            .extend((before.iter().any(|&byte| byte != 0) && after != stored).then_some(bytes));
        std::thread::sleep(Duration::from_millis(20));
    }
    put.wait().success();
    assert!(meanwhile.len() > 1, "the stream stood still during the put");
    sim.file("done", &[]);
    sender.wait().success();
    receiver.wait().success();

    assert!(read("disk") == stored && read("received") == read("sent"));
    // The kernels have answered, and the firmware has not.
    for host in [a, b] {
        assert_eq!(["InEchos", "InEchoReps"].map(|name| host.icmp_count(name)), [1, 1]);
    }
}

#[test]
fn the_daemon_outlasts_changes_to_its_interface_but_not_its_deletion() {
    let sim = Sim::start(&[]);
    let [a, b] = [0, 1].map(|card| Host::new(&sim, card));
    let [mut ours, mut theirs] = [a.daemon(), b.daemon()];
    for host in [&a, &b] {
        host.must("ip link set roce0 mtu 4338");
    }
    a.ping("-M do -s 4310");
    // More frames at once than the daemon has buffers to send from.
    let burst = a.must("ping -q -c 100 -l 100 -i 200 -w 100 192.0.2.2");
    assert!(burst.contains("100 packets transmitted, 100 received, 0%"), "{burst}");
    a.must("ip link set roce0 mtu 9000");
    assert_eq!(a.run("ping -c 1 -W 0.1 -M do -s 4311 192.0.2.2").status, Some(1));
    eventually("a warning", || ours.stderr().contains("can be 4338 at most").then_some(()));

    b.must("ip link set roce0 down");
    let arrived = || sim.info(1)["counters"]["completions"].as_u64().unwrap();
    let before = arrived();
    assert_eq!(a.run("ping -c 1 -W 0.1 192.0.2.2").status, Some(1));
    eventually("the ping to arrive", || (arrived() > before).then_some(()));
    let busy = [&ours, &theirs].map(cpu_time);
    std::thread::sleep(Duration::from_millis(500));
    assert!(cpu_time(&ours) + cpu_time(&theirs) < busy[0] + busy[1] + 10, "an idle daemon spins");
    b.must("ip link set roce0 up");
    a.ping("");

    // The manager outlives this daemon, and must free its Ethernet QP for the next.
    let _user = b.start(r#""$0" ping --listen $CARD"#).ready();
    theirs.stop(Signal::KILL);
    assert_eq!(b.run("ip link show roce0").status, Some(1));
    let is_answered = || a.run("ping -c 1 -W 2 192.0.2.2").status == Some(0);
    eventually("the firmware to answer pings", || is_answered().then_some(()));
    let _successor = b.daemon();
    b.ping("");

    a.must("ip link delete roce0");
    ours.wait().assert_failure(1, "the interface roce0 has been deleted");
}

#[test]
fn a_prepared_interface_needs_no_privilege_and_keeps_its_other_addresses() {
    let sim = Sim::start(&[]);
    let (host, _peer) = (Host::new(&sim, 0), sim.open(1));
    let daemon = |ip: &str| {
        host.start(&format!(r#"{POWERLESS} "$0" daemon --tap roce0 --device card0.sock --ip {ip}"#))
    };
    daemon("192.0.2.1/24").wait().assert_failure(1, "sudo ip tuntap add roce0 mode tap");
    host.must("ip tuntap add roce0 mode tap user 0");
    host.must("ip address add 198.51.100.1/24 dev roce0");
    daemon("192.0.2.1").wait().assert_failure(2, "--tap needs a prefix on --ip");
    daemon("192.0.2.1/24").wait().assert_failure(1, "sudo ip address add 192.0.2.1/24 dev roce0");
    let mut service =
        host.start(&format!(r#"{AS_A_SERVICE} "$0" daemon --tap roce0 $CARD"#)).ready();
    let manager = fs::read_to_string(format!("/proc/{}/status", sim.info(0)["owner_pid"])).unwrap();
    assert!(manager.contains("CapPrm:\t0000000000000000"), "{manager}");
    service.stop(Signal::TERM).success();
    let addresses = host.must("ip -brief address show roce0");
    assert!(
        addresses.contains("198.51.100.1/24") && !addresses.contains("192.0.2.1"),
        "{addresses}"
    );

    host.must("ip address add 192.0.2.1/24 dev roce0");
    host.must("ip link set roce0 address 02:00:00:00:00:77");
    let _daemon = daemon("192.0.2.1").ready();
    host.ping("");
}

#[test]
fn a_card_offers_its_interfaces_addresses_and_none_of_the_machines_others() {
    let sim = Sim::start(&[]);
    let [a, b] = [0, 1].map(|card| Host::new(&sim, card));
    let _daemons = [a.daemon(), b.daemon()];
    b.must("ip link set lo up");
    b.must("ip address add 192.0.2.77/32 dev lo");
    b.must("ip address add 192.0.2.78/24 dev roce0");
    // The first makes b ask in the name of its other address, and the second asks b for that.
    b.run("ping -c 1 -W 0.1 -I 192.0.2.77 192.0.2.1");
    a.run("ping -c 1 -W 0.1 192.0.2.77");
    a.must("ping -c 1 -W 100 192.0.2.78");
    b.ping("");
    assert!(!a.must("ip neighbour show 192.0.2.77").contains("lladdr"));
}

#[test]
fn what_stands_in_the_way_of_an_interface_is_named() {
    let sim = Sim::with_one_card();
    let host = Host::new(&sim, 0);
    let first = host.daemon();
    let owner = format!("process {} (\"ferronic daemon --tap roce0 ", first.id());
    for (flags, status, complaint) in [
        ("--tap roce0 $CARD", 1, "roce0 is in use by another program"),
        ("--tap lo $CARD", 1, "lo exists, and is not a TAP"),
        ("--tap roce1 $CARD", 1, &owner),
        ("--tap tap%d $CARD", 2, "up to 15 characters"),
        ("--tap a --tap b $CARD", 2, "one --tap for each --device"),
        ("--tap a --tap a $CARD --device other.sock --ip 10.0.0.1/8", 2, "two cards have --tap a"),
        ("--tap roce1 --device card0.sock", 2, "one --ip for each --device"),
    ] {
        host.run(&format!(r#""$0" daemon {flags}"#)).assert_failure(status, complaint);
    }
    host.must("mount -t tmpfs none /dev/net");
    host.run(r#""$0" daemon --tap roce1 $CARD"#).assert_failure(1, "--tap needs /dev/net/tun");
}
