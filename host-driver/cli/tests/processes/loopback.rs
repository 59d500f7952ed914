//! Processes that reach each other through the one card that they share.

use std::fs;
use std::net::SocketAddrV4;

use ferronic::{Card, ConnectOptions, ConnectionManager, Error, QpOptions, QueuePair, Reject};
use rustix::process::Signal;

use crate::storage::random_bytes;
use crate::support::{PATIENCE, Process, Sim, eventually};

const OWN: &str = "192.0.2.1";

fn start(sim: &Sim, words: &str) -> Process {
    let (device, mut arguments) = (sim.card(0), words.split(' ').collect::<Vec<_>>());
    arguments.extend(["--device", &device, "--ip", "192.0.2.1/24"]);
    Process::start(&arguments)
}

fn counter(sim: &Sim, name: &str) -> u64 {
    sim.info(0)["counters"][name].as_u64().unwrap()
}

fn new_qp(card: &Card) -> QueuePair {
    let cq = card.create_cq(16).unwrap();
    card.alloc_pd().unwrap().create_qp(&cq, &cq, &QpOptions::default()).unwrap()
}

#[test]
fn commands_reach_servers_on_their_own_card_and_nothing_leaves_it() {
    let sim = Sim::with_one_card();
    // Nobody answers for this gateway.
    let start = |words: &str| start(&sim, &format!("{words} --vlan 7 --gateway 192.0.2.254"));
    let bytes = random_bytes(1, 100_001);
    let [disk, file] = [sim.file("disk", &[0; 1 << 17]), sim.file("file", &bytes)];
    let _servers =
        [&format!("serve {disk}"), "ping --listen", "listen 7"].map(|it| start(it).ready());
    let sent = counter(&sim, "tx_frames");

    let (export, back) = (format!("--server {OWN} --name disk"), sim.path("back"));
    start(&format!("put {file} {export}")).wait().success();
    start(&format!("get {back} --length {} {export}", bytes.len())).wait().success();
    assert!(fs::read(back).unwrap() == bytes);
    start(&format!("ping {OWN} --count 2")).wait().success();
    start(&format!("connect {OWN}:7")).wait().success();
    start(&format!("ping {OWN} --port 8")).wait().assert_failure(1, "reason 8");

    assert_eq!(counter(&sim, "tx_frames"), sent);
    assert!(counter(&sim, "looped_frames") > 50);
}

#[test]
fn a_killed_process_is_disconnected_from_its_peers_on_the_same_card() {
    let sim = Sim::with_one_card();
    let card = sim.open(0);
    let (cm, options) = (ConnectionManager::new(&card).unwrap(), ConnectOptions::default());
    let before = card.resources();
    let call = |port| {
        let address = SocketAddrV4::new(OWN.parse().unwrap(), port);
        cm.connect(&new_qp(&card), address, &options, &[]).unwrap()
    };

    // The listener dies, with one connection and one request that it has not answered.
    let mut server = start(&sim, "ping --listen --port 7").ready();
    let established = call(7);
    established.wait_established(PATIENCE).unwrap();
    server.signal(Signal::STOP);
    let unanswered = call(7);
    // Both of this one's ends are ours. Its request comes after the other, which has then arrived.
    let (listener, inner) = (cm.listen(8).unwrap(), call(8));
    let accept = || listener.wait_request(PATIENCE)?.accept(&new_qp(&card), &options, &[]);
    let inner = [accept().unwrap(), inner];
    inner.iter().for_each(|end| end.wait_established(PATIENCE).unwrap());
    server.stop(Signal::KILL);
    established.wait_closed(PATIENCE).unwrap();
    let error = unanswered.wait_established(PATIENCE).unwrap_err();
    assert!(matches!(error, Error::Rejected { reject, .. } if reject.reason() == Reject::CONSUMER));

    // The caller dies.
    let mut client = start(&sim, &format!("ping {OWN} --port 8"));
    let accepted = accept().unwrap();
    accepted.wait_established(PATIENCE).unwrap();
    client.stop(Signal::KILL);
    accepted.wait_closed(PATIENCE).unwrap();

    assert!(inner.iter().all(|end| !end.is_closed()));
    inner[0].disconnect().unwrap();
    inner.iter().for_each(|end| end.wait_closed(PATIENCE).unwrap());
    eventually("every resource to be free", || (card.resources() == before).then_some(()));
}
