//! Several processes use one card at once, through a manager that the first of them starts.

use std::fs;
use std::net::SocketAddrV4;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use ferronic::{
    Access, Card, ConnectOptions, ConnectionManager, Error, EventKind, QpOptions, QueuePair,
    Reject, RemoteBuffer, SendRequest,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{PATIENCE, Process, Sim, eventually};

/// Starts a command on a card, whose address is 192.0.2.(card + 1).
fn start(sim: &Sim, card: u8, words: &str) -> Process {
    let ip = format!("192.0.2.{}/24", card + 1);
    start_as(sim, card, &format!("{words} --ip {ip}"))
}

fn start_as(sim: &Sim, card: u8, words: &str) -> Process {
    let (device, mut arguments) = (sim.card(card), words.split(' ').collect::<Vec<_>>());
    arguments.extend(["--device", &device]);
    Process::start(&arguments)
}

fn listen(sim: &Sim, card: u8, port: u16) -> Process {
    start(sim, card, &format!("ping --listen --port {port}")).ready()
}

/// Pings the other card.
fn ping(sim: &Sim, card: u8, port: u16, flags: &str) -> Process {
    ping_between(sim, [card, 1 - card], port, flags)
}

/// Each ping is READ and then WRITTEN back, and the client checks every byte.
fn ping_between(sim: &Sim, [from, to]: [u8; 2], port: u16, flags: &str) -> Process {
    start(sim, from, &format!("ping 192.0.2.{} --port {port} {flags}", to + 1))
}

fn pings(client: &Process) -> usize {
    client.stdout().matches(" bytes from ").count()
}

fn await_pings(client: &mut Process, more: usize) {
    let wanted = pings(client) + more;
    eventually("pings", || {
        assert!(client.is_running(), "it ended: {}", client.stderr());
        (pings(client) >= wanted).then_some(())
    });
}

fn manager_of(sim: &Sim, card: u8) -> Pid {
    Pid::from_raw(sim.info(card)["owner_pid"].as_i64().unwrap() as i32).unwrap()
}

fn new_qp(card: &Card) -> QueuePair {
    let cq = card.create_cq(16).unwrap();
    card.alloc_pd().unwrap().create_qp(&cq, &cq, &QpOptions::default()).unwrap()
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn processes_move_checked_data_while_others_are_killed_at_random() {
    let (processes, rounds) = (setting("FERRONIC_PROCESSES", 4), setting("FERRONIC_KILLS", 8));
    let mut random = fastrand::Rng::with_seed(setting("FERRONIC_SEED", 1));
    let sim = Sim::start(&["--harts", "2"]);
    let observers = [0, 1].map(|card| ConnectionManager::new(&sim.open(card)).unwrap());
    let resources = || observers.each_ref().map(|observer| observer.card().resources());
    let before = resources();

    // The client's card and the server's. Each two of these put two processes on each card.
    const WAYS: [[u8; 2]; 4] = [[0, 1], [1, 0], [0, 0], [1, 1]];
    let mut pairs: Vec<_> = (0..processes as u16)
        .map(|pair| {
            let (way, port) = (WAYS[usize::from(pair) % WAYS.len()], 100 + pair);
            let flags = format!("--count 0 --size {}", 1000 + 1777 * pair);
            (listen(&sim, way[1], port), ping_between(&sim, way, port, &flags))
        })
        .collect();
    for way in WAYS.into_iter().cycle().take(rounds as usize) {
        let mut server = listen(&sim, way[1], 99);
        let mut client = ping_between(&sim, way, 99, "--count 0 --size 9000");
        // Half die in their start or their handshake, and half with data in flight.
        let is_connected = random.bool();
        if is_connected {
            await_pings(&mut client, 1);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..400)));
        if random.bool() {
            assert_eq!(client.stop(Signal::KILL).status, None, "{}", client.stderr());
            assert_eq!(server.stop(Signal::KILL).status, None, "{}", server.stderr());
        } else {
            assert_eq!(server.stop(Signal::KILL).status, None, "{}", server.stderr());
            client.wait().assert_failure(1, if is_connected { "disconnected" } else { "error" });
        }
    }
    for (server, client) in &mut pairs {
        await_pings(client, 2);
        assert!(client.stop(Signal::INT).success().contains("came back intact"));
        server.stop(Signal::KILL);
    }

    eventually("every resource to be free", || (resources() == before).then_some(()));
    for card in [0, 1] {
        let info = eventually("the slots of QP1", || {
            Some(sim.info(card)).filter(|info| info["mad_slots"]["reserved"] == 0)
        });
        let counters = &info["counters"];
        assert_eq!([&counters["dma_read_faults"], &counters["dma_write_faults"]], [0, 0]);
        assert!(processes < 4 || counters["looped_frames"].as_u64().unwrap() > 0);
        assert_eq!(info["users"].as_array().unwrap().len(), 1, "{info}");
    }
}

#[test]
fn the_manager_outlives_its_first_user_and_ends_with_its_last() {
    let sim = Sim::start(&[]);
    // These two race to start the manager.
    let [mut first, mut second] = [1, 2]
        .map(|port| start(&sim, 0, &format!("ping --listen --port {port}")))
        .map(Process::ready);
    let (manager, socket) = (manager_of(&sim, 0), sim.path("card0.mgr"));
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);

    first.stop(Signal::KILL);
    ping(&sim, 1, 2, "--count 2").wait().success();
    ping(&sim, 1, 1, "--count 2").wait().assert_failure(1, "reason 8");
    assert_eq!(manager_of(&sim, 0), manager);
    assert_eq!(sim.info(0)["users"][0]["pid"], second.id());

    second.stop(Signal::INT).success();
    assert!(!fs::exists(&socket).unwrap());
    assert_eq!(sim.info(0)["owner_pid"], json!(null));
}

#[test]
fn the_peers_of_a_killed_process_are_disconnected_or_rejected() {
    let sim = Sim::start(&[]);
    let card = sim.open(0);
    let (cm, options) = (ConnectionManager::new(&card).unwrap(), ConnectOptions::default());
    let address = SocketAddrV4::new([192, 0, 2, 2].into(), 7);
    let mut server = listen(&sim, 1, 7);
    let established = cm.connect(&new_qp(&card), address, &options, &[]).unwrap();
    established.wait_established(PATIENCE).unwrap();
    // A stopped process answers nothing, and holds nobody else up.
    server.signal(Signal::STOP);
    let frames = || sim.info(1)["counters"]["rx_frames"].as_u64().unwrap();
    let before = frames();
    let unanswered = cm.connect(&new_qp(&card), address, &options, &[]).unwrap();
    eventually("the request", || cm.poll(card.now()).ok().filter(|_| frames() > before));
    let _other = listen(&sim, 1, 8);
    ping(&sim, 0, 8, "--count 1").wait().success();

    server.stop(Signal::KILL);
    established.wait_closed(PATIENCE).unwrap();
    let error = unanswered.wait_established(PATIENCE).unwrap_err();
    let Error::Rejected { reject, .. } = error else { panic!("{error}") };
    assert_eq!(reject.reason(), Reject::CONSUMER);
}

#[test]
fn a_dead_manager_is_reported_and_its_card_reaches_no_more_memory() {
    let sim = Sim::start(&[]);
    let cards = [0, 1].map(|card| sim.open(card));
    let mut bystander = listen(&sim, 1, 7);
    let [writer, target] = cards.each_ref().map(|card| {
        let (cq, pd) = (card.create_cq(16).unwrap(), card.alloc_pd().unwrap());
        let qp = pd.create_qp(&cq, &cq, &QpOptions::default().access(Access::REMOTE_WRITE));
        let region = pd.alloc_region(64, Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        (qp.unwrap(), region.unwrap(), cq)
    });
    let options = ConnectOptions::default().retry_count(0);
    for (ours, theirs) in [(&writer.0, &target.0), (&target.0, &writer.0)] {
        let route = ours.card().resolve(theirs.card().address().unwrap()).unwrap();
        ours.ready_to_receive(&route, theirs.qpn(), Default::default(), &options).unwrap();
        ours.ready_to_send(Default::default(), &options).unwrap();
    }
    let write = |byte, remote: RemoteBuffer| {
        writer.1.fill(.., byte);
        writer.0.post_send(SendRequest::write(&writer.1, remote)).unwrap();
        writer.2.sleep(PATIENCE).unwrap().is_success()
    };
    assert!(write(1, target.1.remote(0)));

    // A service manager that stops a user sends these to the manager too.
    let manager = manager_of(&sim, 1);
    [Signal::TERM, Signal::HUP].into_iter().for_each(|it| kill_process(manager, it).unwrap());
    cards[1].alloc_pd().unwrap();

    kill_process(manager, Signal::KILL).unwrap();
    let complaint = format!("its manager, process {}, has died", manager.as_raw_pid());
    bystander.wait().assert_failure(1, &complaint);
    for error in [target.2.sleep(PATIENCE).unwrap_err(), cards[1].alloc_pd().unwrap_err()] {
        assert!(matches!(error, Error::Gone { .. }) && error.to_string().contains(&complaint));
    }
    assert!(!write(2, target.1.remote(0)));
    assert_eq!(target.1.to_vec(..), [1; 64]);

    let _successor = listen(&sim, 1, 7);
    ping(&sim, 0, 7, "--count 1").wait().success();
}

#[test]
fn what_would_harm_another_user_is_refused_with_its_name() {
    let sim = Sim::with_one_card();
    let mut user = start(&sim, 0, "ping --listen --port 7 --gateway 192.0.2.254").ready();
    let name = format!("process {} (\"ferronic ping --listen --port 7 ", user.id());
    for (words, complaint) in [
        ("ping --listen --ip 192.0.2.9", "the card has the address 192.0.2.1 for "),
        ("ping --listen --ip 192.0.2.1 --vlan 5", "the card has no VLAN for "),
        ("ping --listen --ip 192.0.2.1/24 --gateway 192.0.2.253", "of 24 bits for "),
        ("ping --listen --ip 192.0.2.1 --port 7", "port 7 already has a listener: "),
        ("flash rollback", "in use by "),
        ("flash mac 02:00:00:00:00:09", "in use by "),
    ] {
        start_as(&sim, 0, words).wait().assert_failure(1, &format!("{complaint}{name}"));
    }

    let card = Card::open(sim.device(0).unwrap(), None).unwrap();
    assert_eq!(card.address().unwrap().to_string(), "192.0.2.1");
    assert!(card.device().reset().unwrap_err().to_string().contains("the card is shared"));
    assert!(ferronic::flash::Flash::open(card.device().clone()).is_err());
    user.stop(Signal::INT).success();
    card.set_address([192, 0, 2, 9].into()).unwrap();
}

#[test]
fn a_daemon_keeps_the_card_on_the_network_and_can_stop_under_its_users() {
    let sim = Sim::start(&[]);
    let mut daemon = start(&sim, 1, "daemon").ready();
    let manager = manager_of(&sim, 1);
    listen(&sim, 1, 7).stop(Signal::INT).success();
    ping(&sim, 0, 7, "--count 1").wait().assert_failure(1, "reason 8");

    let _server = listen(&sim, 1, 7);
    daemon.stop(Signal::TERM).success();
    ping(&sim, 0, 7, "--count 1").wait().success();
    assert_eq!(manager_of(&sim, 1), manager);
}

#[test]
fn a_daemon_without_an_address_leaves_that_to_its_users_and_ends_with_its_manager() {
    let sim = Sim::start(&[]);
    let mut daemon = start_as(&sim, 0, "daemon").ready();
    start_as(&sim, 0, "ping --listen --ip 192.0.2.2").ready().stop(Signal::INT).success();
    // Card 0 would defend the address if it still had it.
    listen(&sim, 1, 7);

    kill_process(manager_of(&sim, 0), Signal::KILL).unwrap();
    daemon.wait().assert_failure(1, "has died");
}

#[test]
fn an_event_reaches_only_the_owner_of_its_qp() {
    let sim = Sim::with_one_card();
    let [owner, other] = [0, 0].map(|card| sim.open(card));
    let cq = owner.create_cq(16).unwrap();
    let qp =
        owner.alloc_pd().unwrap().create_qp(&cq, &cq, &QpOptions::default().datagram(1)).unwrap();
    qp.ready_for_datagrams(Default::default()).unwrap();
    qp.drain().unwrap();
    let event = owner.wait_until("the event", PATIENCE, || owner.next_event()).unwrap();
    assert_eq!((event.kind, event.number), (EventKind::SendDrained, qp.qpn().get()));
    assert_eq!(other.resources().qps, 1);
    assert_eq!(other.next_event().unwrap(), None);
}
