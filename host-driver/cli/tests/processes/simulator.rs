//! `ferronic sim`: its folder, its clock and its end.

use std::fs;
use std::time::{Duration, Instant};

use ferronic::device::Wake;
use ferronic::{Access, ConnectOptions, Error, Psn, QpOptions, ReceiveRequest, SendRequest};
use ferronic_bindings::host::bar;
use rustix::process::Signal;

use crate::support::{PATIENCE, Process, Sim, eventually, run};

fn files_of(sim: &Sim) -> Vec<String> {
    let entries = fs::read_dir(sim.folder.path()).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_folder_is_refused_while_it_is_served_and_cleaned_after_a_kill() {
    let mut sim = Sim::start(&[]);
    let (folder, capture) = (sim.path(""), sim.path("notes.pcap"));
    fs::write(&capture, "precious").unwrap();
    run(&["sim", "--dir", &folder, "--pcap", &capture]).assert_failure(1, "another simulator");
    assert_eq!(fs::read(&capture).unwrap(), b"precious");
    assert_eq!(sim.info(1)["state"], "running");

    sim.process.stop(Signal::KILL);
    run(&["info", "--device", &sim.card(0)]).assert_failure(1, "no simulator serves it");
    for signal in [Signal::TERM, Signal::INT] {
        let mut next = Process::serving(&["sim", "--dir", &folder, "--cards", "1", "--no-flash"]);
        assert_eq!(files_of(&sim), ["card0.sock", "notes.pcap", "wire.sock"]);
        assert_eq!(next.stop(signal).success(), "ready\n");
        assert_eq!(files_of(&sim), ["notes.pcap"]);
    }
}

#[test]
fn signals_that_come_together_are_one_clean_stop() {
    let mut sim = Sim::with_one_card();
    for signal in [Signal::STOP, Signal::TERM, Signal::INT] {
        sim.process.signal(signal);
    }
    sim.process.stop(Signal::CONT).success();
    assert!(files_of(&sim).is_empty());
}

#[test]
fn bad_arguments_are_explained_and_no_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let sim =
        |flags: &[&str]| run(&[&["sim", "--dir", folder.path().to_str().unwrap()], flags].concat());
    sim(&["--cards", "0"]).assert_failure(2, "choose from 1 to");
    sim(&["--harts", "99"]).assert_failure(2, "no card with 99 harts");
    sim(&["--loss", "5"]).assert_failure(2, "from 0 to 1");
    sim(&["--card-rate", "2=25"]).assert_failure(2, "from 0 to 1");
    sim(&["--card-rate", "1=0"]).assert_failure(2, "from 0.1 to 100 Gb/s");
    sim(&["--card-delay", "1=1s"]).assert_failure(2, "at most 100ms");
    sim(&["--card-harts", "8"]).assert_failure(2, "a card's number");
    sim(&["--router", "192.0.2.254"]).assert_failure(2, "with its prefix");
    sim(&["--router", "192.0.2.254/24,vlan=4095"]).assert_failure(2, "from 1 to 4094");

    let in_the_way = folder.path().join("card0.sock");
    fs::write(&in_the_way, "precious").unwrap();
    sim(&["--cards", "1", "--no-flash"]).assert_failure(1, "a file is in the way");
    assert_eq!(fs::read(in_the_way).unwrap(), b"precious");
}

#[test]
fn a_card_can_have_its_own_harts_and_the_router_holds_its_address() {
    let sim = Sim::start(&["--card-harts", "1=2", "--router", "192.0.2.254/24"]);
    assert_eq!([0, 1].map(|card| sim.info(card)["harts"].clone()), [1, 2]);
    let refusal = sim.open(0).set_address([192, 0, 2, 254].into()).unwrap_err();
    assert!(matches!(refusal, Error::AddressInUse { .. }), "{refusal}");
}

#[test]
fn an_idle_simulator_sleeps_and_its_cards_keep_the_wall_clocks_time() {
    let sim = Sim::with_one_card();
    let card = sim.open(0);
    let card_time = || {
        let counts = card.device().read(bar::TIME).unwrap();
        Duration::from_nanos(u64::from(counts) * u64::from(bar::TIME_NS))
    };
    // Its user and system time, if it is asleep.
    let processor_time = || {
        let statistics = fs::read_to_string(format!("/proc/{}/stat", sim.process.id())).unwrap();
        let fields: Vec<_> = statistics.rsplit(") ").next().unwrap().split(' ').collect();
        (fields[0] == "S").then(|| (fields[11].to_owned(), fields[12].to_owned()))
    };
    let (began, card_began) = (Instant::now(), card_time());
    let pause = Duration::from_millis(300);
    eventually("the simulator to use no processor time", || {
        let before = processor_time()?;
        std::thread::sleep(pause);
        (processor_time()? == before).then_some(())
    });
    let (passed, elapsed) = (card_time() - card_began, began.elapsed());
    assert!((pause * 9 / 10..elapsed).contains(&passed), "{passed:?} of {elapsed:?}");
}

#[test]
fn two_owners_move_bytes_and_are_woken_by_interrupts() {
    let capture = tempfile::NamedTempFile::new().unwrap();
    let mut sim = Sim::start(&["--pcap", capture.path().to_str().unwrap()]);
    let bytes: Vec<u8> = (0..200_001u32).map(|n| (n % 251) as u8).collect();
    let [(sender, sent, source), (receiver, received, target)] = [0, 1].map(|number| {
        let card = sim.open(number);
        let (pd, cq) = (card.alloc_pd().unwrap(), card.create_cq(4).unwrap());
        let qp = pd.create_qp(&cq, &cq, &QpOptions::default()).unwrap();
        (qp, cq, pd.alloc_region(bytes.len(), Access::LOCAL_WRITE).unwrap())
    });
    for (qp, peer) in [(&sender, &receiver), (&receiver, &sender)] {
        let route = qp.card().resolve(peer.card().address().unwrap()).unwrap();
        qp.ready_to_receive(&route, peer.qpn(), Psn::new(0), &ConnectOptions::default()).unwrap();
        qp.ready_to_send(Psn::new(0), &ConnectOptions::default()).unwrap();
    }
    source.write(0, &bytes);
    receiver.post_receive(ReceiveRequest::new(1, &target)).unwrap();
    received.arm().unwrap();
    let device = receiver.card().device();
    device.wait(Duration::ZERO, Wake::Interrupt).unwrap();

    sender.post_send(SendRequest::send(&source)).unwrap();
    eventually("the completion queue's interrupt", || {
        (device.wait(Duration::ZERO, Wake::Interrupt).unwrap().0 >> 1 != 0).then_some(())
    });
    received.poll().unwrap().expect("a completion comes before its interrupt").ok().unwrap();
    assert!(target.to_vec(..) == bytes);
    sent.sleep(PATIENCE).unwrap().ok().unwrap();

    sim.process.stop(Signal::TERM).success();
    assert!(capture.as_file().metadata().unwrap().len() > bytes.len() as u64);
}

#[test]
fn the_driver_reports_a_dead_simulator_even_in_its_sleep() {
    let mut sim = Sim::with_one_card();
    let card = sim.open(0);
    let pd = card.alloc_pd().unwrap();
    let _held_past_the_end = pd.alloc_region(4096, Access::NONE).unwrap();
    let error = std::thread::scope(|threads| {
        let sleeper = threads.spawn(|| {
            let deadline = card.now() + PATIENCE;
            eventually("an error", || card.wait_for_interrupt(deadline).err())
        });
        sim.process.stop(Signal::KILL);
        sleeper.join().unwrap()
    });
    assert!(error.to_string().contains("is gone: its simulator has stopped"), "{error}");
    assert!(matches!(card.alloc_pd(), Err(Error::Gone { .. })));
}
