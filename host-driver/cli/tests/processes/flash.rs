//! `ferronic flash`, and a simulator whose cards boot from their files.

use std::fs;

use ferronic_bindings::host::image::{CHECKED_FROM, Header, MAX_SIZE};
use ferronic_bindings::host::status::BUILD_ID_OFFSET;
use rustix::process::Signal;
use serde_json::{Value, json};
use zerocopy::IntoBytes;

use crate::support::{Outcome, Process, Sim, eventually, run};

/// The instruction at which a hart starts, and one that jumps to itself.
const START: usize = 0x80;
const SPIN: u32 = 0x6F;

fn start(folder: tempfile::TempDir) -> Sim {
    let arguments = ["sim", "--cards", "1", "--dir", folder.path().to_str().unwrap()];
    Sim { process: Process::serving(&arguments), folder }
}

fn restart(mut sim: Sim, signal: Signal) -> Sim {
    sim.process.stop(signal);
    start(sim.folder)
}

fn flash(sim: &Sim, arguments: &[&str]) -> Outcome {
    run(&[&["flash"], arguments, &["--device", &sim.card(0)]].concat())
}

fn status(sim: &Sim) -> Value {
    flash(sim, &["status", "--json"]).json()
}

/// Writes the built image, with these words of its code changed and a valid CRC.
fn variant(sim: &Sim, words: &[(usize, u32)]) -> String {
    let mut image = ferronic_sim::firmware().to_bytes();
    for (offset, word) in words {
        image[size_of::<Header>() + offset..][..4].copy_from_slice(word.as_bytes());
    }
    let crc = crc32fast::hash(&image[CHECKED_FROM..]);
    image[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(crc.as_bytes());
    let path = sim.path("variant.img");
    fs::write(&path, image).unwrap();
    path
}

fn built() -> String {
    format!("{:08x}", ferronic_sim::firmware().build_id())
}

#[test]
fn an_update_survives_a_restart_and_can_be_rolled_back() {
    let sim = start(tempfile::tempdir().unwrap());
    assert_eq!(sim.info(0)["firmware"]["build_id"], built());
    let image = variant(&sim, &[(BUILD_ID_OFFSET, 0xF00D)]);
    let said = flash(&sim, &["write", &image]).success();
    assert!(said.contains("build 0000f00d, in slot B"), "{said}");
    // The log starts afresh, since only the old image could decode what the old firmware wrote.
    let log = || run(&["log", "--image", &image, "--device", &sim.card(0)]).success();
    assert_eq!(sim.info(0)["firmware"]["build_id"], "0000f00d");
    assert!(!log().starts_with("   0.00"), "{}", log());

    let sim = restart(sim, Signal::KILL);
    assert!(sim.process.stderr().contains("build 0000f00d"), "{}", sim.process.stderr());
    let owner = sim.open(0);
    assert_eq!((owner.info().build_id, owner.info().mac), (0xF00D, [2, 0xFE, 0, 0, 0, 1]));
    assert_eq!(status(&sim)["running"], "B");
    flash(&sim, &["rollback"]).assert_failure(1, "in use");
    drop(owner);
    let back = flash(&sim, &["rollback", "--json"]).json();
    assert_eq!((&back["running"], &back["rolled_back"]), (&json!("A"), &json!(false)));
    assert_eq!(sim.info(0)["firmware"]["build_id"], built());
}

#[test]
fn an_image_that_hangs_is_rolled_back_and_the_status_says_so() {
    let sim = start(tempfile::tempdir().unwrap());
    let image = variant(&sim, &[(BUILD_ID_OFFSET, 0xDEAD), (START, SPIN)]);
    flash(&sim, &["write", &image]).assert_failure(1, "hung at its start; the card rolled back");
    assert_eq!(sim.info(0)["firmware"]["build_id"], built());
    let (json, text) = (status(&sim), flash(&sim, &["status"]).success());
    assert_eq!((&json["rolled_back"], &json["slots"][1]["state"]), (&json!(true), &json!("hung")));
    assert!(text.contains("rolled back to") && text.contains("0000dead"), "{text}");
}

#[test]
fn a_simulator_that_is_killed_in_an_update_boots_the_old_image() {
    let sim = start(tempfile::tempdir().unwrap());
    let image = variant(&sim, &[(BUILD_ID_OFFSET, 0xF00D)]);
    let mut writer = Process::start(&["flash", "write", &image, "--device", &sim.card(0)]);
    let has_begun = |flash: Vec<u8>| flash[0x8_0000..].starts_with(b"FERRONIC").then_some(());
    eventually("the first page", || has_begun(fs::read(sim.path("card0.flash")).unwrap()));
    let sim = restart(sim, Signal::KILL);
    writer.wait().assert_failure(1, "is gone");
    assert_eq!(status(&sim)["slots"][0]["state"], "confirmed");
    assert_eq!(sim.info(0)["state"], "running");
}

#[test]
fn a_new_board_says_what_it_needs_and_refuses_what_is_not_an_image() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("card0.flash"), "").unwrap();
    let sim = start(folder);
    assert_eq!(sim.info(0)["state"], "no_firmware");
    assert!(flash(&sim, &["status"]).success().contains("waits for an image"));
    flash(&sim, &["rollback"]).assert_failure(1, "no confirmed");

    let (good, path) = (ferronic_sim::firmware().to_bytes(), sim.path("bad.img"));
    let with =
        |offset: usize, word: u32| [&good[..offset], word.as_bytes(), &good[offset + 4..]].concat();
    for (bytes, problem) in [
        (good[..good.len() - 1].to_vec(), "cut short"),
        (Vec::new(), "cut short"),
        (with(1000, 0x1234_5678), "CRC does not match"),
        ([with(28, MAX_SIZE as u32), vec![0; MAX_SIZE]].concat(), "too large"),
        (b"\x7fELF and so on".to_vec(), "not a ferronic firmware image"),
        (with(8, 2), "in format 2"),
    ] {
        fs::write(&path, bytes).unwrap();
        flash(&sim, &["write", &path]).assert_failure(1, problem);
    }
    flash(&sim, &["write", "/dev/zero"]).assert_failure(1, "not a ferronic firmware image");
    flash(&sim, &["write", &sim.path("missing.img")]).assert_failure(1, "cannot read");
    for mac in ["01:00:5e:00:00:01", "00:00:00:00:00:00", "02:00:00"] {
        flash(&sim, &["mac", mac]).assert_failure(2, "unicast");
    }
    assert_eq!(fs::read(sim.path("card0.flash")).unwrap(), b"");

    flash(&sim, &["mac", "06-AB-cd-00-00-09"]).success();
    assert_eq!(restart(sim, Signal::TERM).info(0)["mac"], "06:ab:cd:00:00:09");
}

#[test]
fn a_file_that_is_no_flash_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, precious) = (folder.path().join("card0.flash"), vec![7; (1 << 20) + 1]);
    fs::write(&path, &precious).unwrap();
    run(&["sim", "--dir", folder.path().to_str().unwrap()]).assert_failure(1, "not a card's flash");
    assert!(fs::read(path).unwrap() == precious);
}

/// Release 0.1.0 made both files, which stand for what users have stored. Never remake them.
#[test]
fn the_flash_of_the_first_release_gives_a_working_card_and_its_image_is_explained() {
    const STORED_MAC: &str = "02:46:45:52:52:01";
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released");
    let folder = tempfile::tempdir().unwrap();
    let stored = fs::read(format!("{released}/card0-0.1.0.flash")).unwrap();
    fs::write(folder.path().join("card0.flash"), &stored).unwrap();
    let arguments = ["sim", "--dir", folder.path().to_str().unwrap()];
    let sim = Sim { process: Process::serving(&arguments), folder };
    let before = status(&sim);
    assert_eq!((&before["mac"], &before["mac_in_flash"]), (&json!(STORED_MAC), &json!(true)));
    assert_eq!(before["slots"][0]["state"], "incompatible");

    let server = sim.server(&["ping", "--listen"]);
    sim.start_client(&["ping", "192.0.2.2", "--size", "5000", "--count", "1"]).wait().success();
    drop(server);
    let info = sim.info(0);
    assert_eq!((&info["mac"], &info["state"]), (&json!(STORED_MAC), &json!("running")));

    let image = format!("{released}/ferronic-0.1.0.img");
    let parsed = ferronic::Image::parse(&fs::read(&image).unwrap()).unwrap();
    assert_eq!((parsed.hardware(), parsed.abi()), (1, 1));
    assert_eq!(parsed.to_bytes(), fs::read(&image).unwrap());
    flash(&sim, &["write", &image]).assert_failure(1, "for hardware version 1, and the card is");
    assert!(fs::read(sim.path("card0.flash")).unwrap() == stored, "the flash has changed");

    flash(&sim, &["write", &variant(&sim, &[])]).success();
    let info = restart(sim, Signal::TERM).info(0);
    assert_eq!(
        (&info["mac"], &info["firmware"]["build_id"]),
        (&json!(STORED_MAC), &json!(built()))
    );
}
