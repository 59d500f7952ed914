//! One process owns a card at a time, and the next finds it clean.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use ferronic::vfio::protocol::{self, Header, Receiver, RegionAccess};
use ferronic_bindings::host::bar;
use rustix::io::Errno;
use rustix::process::Signal;
use zerocopy::IntoBytes;

use crate::support::{PATIENCE, Process, Sim, eventually, run};

/// Asks to halt the card's harts through `socket`, and returns the refusal.
fn refusal_to_halt(socket: &str) -> Errno {
    let mut socket = UnixStream::connect(socket).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let access = RegionAccess { offset: bar::RUN.into(), region: 0, count: 4 };
    let header = Header { command: protocol::REGION_WRITE, ..Header::default() };
    socket.write_all(&protocol::encode(header, &[access.as_bytes(), &[0; 4]].concat())).unwrap();
    let reply = Receiver::default().receive(&socket).unwrap().unwrap();
    Errno::from_raw_os_error(reply.header.errno.cast_signed())
}

#[test]
fn others_can_read_an_owned_card_and_do_nothing_else() {
    let sim = Sim::with_one_card();
    let card = ferronic::Card::open(sim.claim(0).unwrap(), None).unwrap();
    let control = sim.path("card0.ctl");
    assert_eq!(fs::metadata(&control).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(sim.info(0)["owner_pid"], std::process::id());
    run(&["ping", "--listen", "--device", &sim.card(0), "--ip", "192.0.2.9/24"])
        .assert_failure(1, &format!("in use by process {}", std::process::id()));

    assert_eq!(refusal_to_halt(&control), Errno::PERM);
    assert_eq!(refusal_to_halt(&sim.card(0)), Errno::BUSY);
    // A reader that stops in mid-request holds nobody up.
    let mut stalled = UnixStream::connect(&control).unwrap();
    stalled.write_all(&[0; 3]).unwrap();
    assert_eq!(sim.info(0)["owner_pid"], std::process::id());
    card.alloc_pd().unwrap();

    drop(card);
    assert!(!fs::exists(&control).unwrap());
    // A process that another test is just starting may hold a copy of our socket for a moment.
    eventually("the card to be free", || sim.claim(0).ok());
}

#[test]
fn a_client_killed_in_mid_transfer_leaves_a_clean_card() {
    let sim = Sim::start(&[]);
    let (disk, large, small) = (sim.path("disk"), sim.path("large"), sim.path("small"));
    for sparse in [&disk, &large] {
        File::create(sparse).unwrap().set_len(1 << 30).unwrap();
    }
    fs::write(&small, "after the kill").unwrap();
    let _server =
        Process::serving(&["serve", &disk, "--device", &sim.card(1), "--ip", "192.0.2.2/24"]);
    let card = sim.card(0);
    let client =
        ["--device", &card, "--ip", "192.0.2.1/24", "--server", "192.0.2.2", "--name", "disk"];
    let frames_sent = || sim.info(0)["counters"]["tx_frames"].as_u64().unwrap();

    let mut victim = Process::start(&[&["put", &large], &client[..]].concat());
    eventually("the transfer to be under way", || (frames_sent() > 60).then_some(()));
    assert_eq!(victim.stop(Signal::KILL).status, None);
    eventually("its manager to end", || sim.info(0)["owner_pid"].is_null().then_some(()));
    assert_eq!(frames_sent(), frames_sent(), "the dead client's data still flows");

    run(&[&["put", &small, "--offset", "512M"], &client[..]].concat()).success();
    let back = sim.path("back");
    run(&[&["get", &back, "--offset", "512M", "--length", "14"], &client[..]].concat()).success();
    assert_eq!(fs::read(back).unwrap(), b"after the kill");
    let counters = &sim.info(0)["counters"];
    assert_eq!([&counters["dma_read_faults"], &counters["dma_write_faults"]], [0, 0]);
    assert!(!sim.process.stderr().contains("IOMMU"), "{}", sim.process.stderr());
}
