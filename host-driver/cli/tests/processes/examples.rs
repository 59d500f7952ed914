//! The library's examples, which `cargo test --workspace` builds beside the program.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use crate::support::{PROGRAM, Process, Sim, eventually};

fn start(example: &str, arguments: &[&str]) -> Process {
    let path = Path::new(PROGRAM).with_file_name("examples").join(example);
    assert!(
        path.exists(),
        "first run `cargo build --release -p ferronic --all-features --examples`"
    );
    Process::spawn(Command::new(path).args(arguments), None)
}

#[test]
fn fetch_runs_as_it_was_released() {
    let source = include_bytes!("../../../examples/fetch.rs");
    assert_eq!(crc32fast::hash(source), 0x98E0_EBBC, "this program of 0.1.0 must run unchanged");
    let sim = Sim::start(&[]);
    let output = start("fetch", &[&sim.card(0), &sim.card(1)]).wait().success();
    assert_eq!(output, "Hello from the memory of the other card\n");
}

/// The blocking client and the `async` one, in turn.
fn both_clients_are_echoed_by(server: &str) {
    let sim = Sim::start(&[]);
    let server = start(server, &["server", &sim.card(1), "192.0.2.2"]).ready();
    let long = "x".repeat(4096);
    for (earlier, client) in ["echo", "echo_async"].into_iter().enumerate() {
        let arguments = ["client", &sim.card(0), "192.0.2.1", "192.0.2.2", "hello", "", &long];
        assert_eq!(start(client, &arguments).wait().success(), format!("hello\n\n{long}\n"));
        let has_left = || server.stdout().matches("has left").count() > earlier;
        eventually("the server to see the client leave", || has_left().then_some(()));
    }
    assert_eq!(server.stderr(), "");
}

#[test]
fn the_echo_server_serves_both_clients() {
    both_clients_are_echoed_by("echo");
}

#[test]
fn the_async_echo_server_serves_both_clients() {
    both_clients_are_echoed_by("echo_async");
}

#[test]
fn a_block_reaches_the_remote_disks_file() {
    let sim = Sim::start(&[]);
    let file = sim.path("disk.img");
    File::create(&file).unwrap().set_len(65536).unwrap();
    let _server = start("remote_disk", &["serve", &sim.card(1), "192.0.2.2", &file]).ready();
    let arguments = ["write", &sim.card(0), "192.0.2.1", "192.0.2.2", "3", "hello"];
    let output = start("remote_disk", &arguments).wait().success();
    assert_eq!(output, "the disk has 65536 bytes\nblock 3 holds \"hello\"\n");

    let mut expected = vec![0; 65536];
    expected[3 * 4096..][..5].copy_from_slice(b"hello");
    assert!(fs::read(&file).unwrap() == expected);
}
