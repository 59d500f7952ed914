//! `sim -- COMMAND`, and the habits that it relies on: the environment's card, SIGUSR1 and completions.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Outcome, PROGRAM, Process, Sim, eventually, run};

/// Runs a script beside two cards, with this program as `$0`. Returns the folder for evidence too.
fn beside_cards(script: &str) -> (Process, TempDir) {
    let (mut command, failures) = (Command::new(PROGRAM), tempfile::tempdir().unwrap());
    command.args(["sim", "--no-flash", "--", "sh", "-c", script, PROGRAM]);
    (Process::spawn(command.env("FERRONIC_FAILURES", failures.path()), None), failures)
}

#[test]
fn a_command_finds_its_cards_in_its_environment() {
    let (mut sim, failures) = beside_cards(
        r#"
        "$0" ping --listen --device "$FERRONIC_DEVICE_1" --ip "$FERRONIC_IP_1" >"$FERRONIC_SIM_DIR/said" &
        until grep -q ready "$FERRONIC_SIM_DIR/said"; do sleep 0.05; done
        "$0" ping 192.0.2.2 --count 1 && kill $! && wait $! && echo "$FERRONIC_SIM_DIR"
        "#,
    );
    let stdout = sim.wait().success();
    assert!(!fs::exists(stdout.lines().last().unwrap()).unwrap(), "{stdout}");
    assert_eq!(failures.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_command_that_fails_gives_its_status_and_leaves_evidence() {
    // Card 0's address is not given to card 1.
    let (mut sim, failures) =
        beside_cards(r#""$0" ping 192.0.2.9 --device "$FERRONIC_DEVICE_1" || exit 7"#);
    sim.wait().assert_failure(7, "give one --ip for each --device");
    let kept = failures.path().read_dir().unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(kept.join("card1.log")).unwrap().contains("started on 1 harts"));
    assert!(kept.join("capture.pcap").exists());

    run(&["sim", "--no-flash", "--", "no such program"])
        .assert_failure(1, "cannot run no such program");
}

#[test]
fn stopping_the_simulator_stops_its_command() {
    let (sim, _failures) = beside_cards("echo ready; exec sleep 1000");
    let Outcome { status, .. } = sim.ready().stop(Signal::TERM);
    assert_eq!(status, Some(128 + 15));
}

#[test]
fn every_server_answers_sigusr1_with_its_counters_and_goes_on() {
    let sim = Sim::with_one_card();
    let (card, disk) = (sim.card(0), sim.path("disk"));
    fs::write(&disk, [0; 4096]).unwrap();
    let commands = [&["daemon"][..], &["ping", "--listen"], &["listen", "9"], &["serve", &disk]];
    let network = ["--device", &card, "--ip", "192.0.2.1/24"];
    let mut servers =
        Vec::from(commands.map(|command| Process::serving(&[command, &network].concat())));
    servers.push(sim.process);
    for server in &mut servers {
        server.signal(Signal::USR1);
        eventually("its counters", || {
            server.stderr().contains("card0.sock: tx_frames=").then_some(())
        });
        assert!(server.is_running());
    }
}

#[test]
fn completions_and_manual_pages_know_every_flag() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&["completions", shell]).success().contains("clear-crashes"), "{shell}");
    }
    let folder = tempfile::tempdir().unwrap();
    run(&["manual", folder.path().to_str().unwrap()]).success();
    let page = fs::read_to_string(folder.path().join("ferronic-info.1")).unwrap();
    assert!(page.contains(r"clear\-crashes"), "{page}");
}
