//! Addresses as users meet them: a card's own, a peer's, and the paths of sockets.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Barrier;
use std::time::Duration;

use ferronic::{Card, Error};
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST, Mac};
use ferronic_bindings::wire::frame::{Body, Frame};
use rustix::process::Signal;

use crate::support::{PATIENCE, PROGRAM, Process, Sim, eventually, run};

const IP: [u8; 4] = [192, 0, 2, 2];
const STATION: Mac = [2, 0, 0, 0, 0xAB, 0x77];

fn listen(sim: &Sim, card: u8) -> Process {
    Process::serving(&["ping", "--listen", "--device", &sim.card(card), "--ip", "192.0.2.2/24"])
}

fn broadcast(mut wire: &UnixStream, arp: Arp) {
    let frame = Frame { destination: BROADCAST, source: STATION, body: Body::Arp(arp) }.to_bytes();
    wire.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).unwrap();
}

#[test]
fn an_address_is_refused_while_its_owner_lives_and_free_once_it_is_killed() {
    let sim = Sim::start(&[]);
    let mut owner = listen(&sim, 0);
    run(&["ping", "--listen", "--device", &sim.card(1), "--ip", "192.0.2.2"])
        .assert_failure(1, "192.0.2.2 is already in use by 02:fe:00:00:00:01");
    // The address goes to the other card, and then to the same one again.
    for card in [1, 1] {
        let ended = owner.stop(Signal::KILL);
        assert!(!ended.stderr.contains("conflict"), "{ended:#?}");
        owner = listen(&sim, card);
    }
}

#[test]
fn of_two_cards_that_take_one_address_at_once_exactly_one_gets_it() {
    let sim = Sim::start(&[]);
    let cards = [0, 1].map(|card| Card::open(sim.device(card).unwrap(), None).unwrap());
    for host in 1..=3 {
        let start = Barrier::new(2);
        let take = |card: &Card| {
            start.wait();
            card.set_address([192, 0, 2, host].into())
        };
        let outcomes = std::thread::scope(|scope| {
            let threads = cards.each_ref().map(|card| scope.spawn(|| take(card)));
            threads.map(|thread| thread.join().unwrap())
        });
        match &outcomes {
            [Ok(()), Err(Error::AddressInUse { mac, .. })] => assert_eq!(*mac, cards[0].info().mac),
            [Err(Error::AddressInUse { mac, .. }), Ok(())] => assert_eq!(*mac, cards[1].info().mac),
            _ => panic!("{outcomes:?}"),
        }
    }
}

#[test]
fn an_owner_that_answers_slowly_in_software_is_heard() {
    let sim = Sim::with_one_card();
    let mut wire = UnixStream::connect(sim.path("wire.sock")).unwrap();
    wire.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut taker =
        Process::start(&["ping", "--listen", "--device", &sim.card(0), "--ip", "192.0.2.2"]);
    let mut first = [0; 4 + 60];
    wire.read_exact(&mut first).unwrap();
    let Body::Arp(probe) = Frame::parse(&first[4..]).unwrap().body else { panic!("{first:?}") };
    std::thread::sleep(Duration::from_millis(20));
    broadcast(&wire, probe.reply(STATION));
    taker.wait().assert_failure(1, "192.0.2.2 is already in use by 02:00:00:00:ab:77");
}

#[test]
fn a_running_server_warns_once_of_a_flood_of_conflicts() {
    let sim = Sim::start(&[]);
    let mut server = listen(&sim, 1);
    let (wire, ip) = (UnixStream::connect(sim.path("wire.sock")).unwrap(), u32::from_be_bytes(IP));
    (0..50).for_each(|_| broadcast(&wire, Arp::request(STATION, ip, ip)));
    let warning = "address conflict: 02:00:00:00:ab:77 uses 192.0.2.2 too";
    eventually("the warning", || server.stderr().contains(warning).then_some(()));
    eventually("the count", || (sim.info(1)["tallies"]["address_conflicts"] == 50).then_some(()));
    let stderr = server.stop(Signal::TERM).stderr;
    let warnings: Vec<_> = stderr.lines().filter(|line| line.contains(warning)).collect();
    assert!(matches!(warnings[..], [only] if only.starts_with("warning: ")), "{stderr}");
}

#[test]
fn a_peers_address_is_checked_before_any_card_is_opened() {
    let folder = tempfile::tempdir().unwrap();
    let absent = folder.path().join("card0.sock").to_str().unwrap().to_owned();
    let (local, socket) = (absent.clone() + ".copy", absent.clone() + ".nbd");
    let commands: [&[&str]; 5] = [
        &["put", PROGRAM, "--name", "disk", "--server"],
        &["get", &local, "--name", "disk", "--server"],
        &["nbd", "--socket", &socket, "--name", "disk", "--server"],
        &["ping"],
        &["connect", "--ulp", "nvme"],
    ];
    for command in commands {
        let with =
            |peer: &[&str], ip| run(&[command, peer, &["--device", &absent, "--ip", ip]].concat());
        for (peer, problem) in [
            ("0.0.0.0", "the unspecified address"),
            ("255.255.255.255", "a broadcast address"),
            ("224.0.0.1", "a multicast address"),
            ("127.0.0.1", "a loopback address"),
            ("192.0.2.255", "the broadcast address of --ip 192.0.2.1/24"),
            ("server", "such as 192.0.2.2"),
        ] {
            with(&[peer], "192.0.2.1/24").assert_failure(2, problem);
        }
        // These get as far as the card, which does not exist.
        for (peer, ip) in [
            ("192.0.2.255", "192.0.2.1"),
            ("192.0.2.255", "192.0.2.1/16"),
            ("192.0.2.2/24", "192.0.2.1/24"),
            ("ip:192.0.2.2", "192.0.2.1/24"),
        ] {
            with(&[peer], ip).assert_failure(1, "card0.sock");
        }
        if command[0] != "connect" {
            with(&["192.0.2.2:99"], "192.0.2.1").assert_failure(2, "--port 99");
        }
        if command.ends_with(&["--server"]) {
            for twice in [&["192.0.2.2,", "192.0.2.2"][..], &["192.0.2.2, 192.0.2.2"]] {
                with(twice, "192.0.2.1").assert_failure(2, "--server has an address twice");
            }
            with(&["192.0.2.2,"], "192.0.2.1").assert_failure(2, "an address is missing");
        }
    }
}

/// A shell in `folder`, in which `$0` is the program.
fn shell(folder: &std::path::Path, line: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", line, PROGRAM]).current_dir(folder);
    shell
}

#[test]
fn sockets_are_private_under_any_umask_and_their_paths_can_be_pasted() {
    // A umask belongs to a whole process, so a shell sets it.
    let script = r#"
        umask 0
        "$0" sim --no-flash --cards 1 --dir="-it's \$here" >out 2>log & sim=$!
        trap 'kill $owner $sim; wait' EXIT
        until grep -qs ready out; do kill -0 $sim || exit; sleep 0.01; done
        umask 0277
        eval "exec \"\$0\" ping --listen --ip 192.0.2.1 $(sed -n 's/^card 0: //p' log)" >>out & owner=$!
        until [ "$(grep -c ready out)" = 2 ]; do kill -0 $owner || exit; sleep 0.01; done
        cd ./-it* && stat -c '%n %a' -- *
    "#;
    let folder = tempfile::tempdir().unwrap();
    let output = shell(folder.path(), script).output().unwrap();
    let modes = "card0.ctl 600\ncard0.mgr 600\ncard0.sock 600\nwire.sock 600\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), modes, "{output:?}");
    let made = fs::metadata(folder.path().join("-it's $here")).unwrap();
    assert_eq!(made.permissions().mode() & 0o777, 0o755);
}
