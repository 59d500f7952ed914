//! `ferronic info`, `log` and `image`, and what all commands do with their output.

use std::fs::{self, File};

use ferronic::Image;
use ferronic_bindings::host::bar;
use ferronic_bindings::host::status::BUILD_ID_OFFSET;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Process, Sim, eventually, run};

fn built_image(sim: &Sim) -> Image {
    run(&["image", &sim.path("built.img")]).success();
    Image::parse(&fs::read(sim.path("built.img")).unwrap()).unwrap()
}

/// Replaces the running firmware with `code`, and keeps the card.
fn restart_with(sim: &Sim, code: &[u8]) -> std::sync::Arc<dyn ferronic::Device> {
    let device = sim.device(0).unwrap();
    let words: Vec<_> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    device.write(bar::RUN, 0).unwrap();
    device.write_words(bar::CODE, &words).unwrap();
    device.reset().unwrap();
    eventually("the reset", || (device.read(bar::RESET).unwrap() == 0).then_some(()));
    assert_eq!(sim.info(0)["state"], "halted");
    device.write(bar::RUN, 1).unwrap();
    device
}

#[test]
fn info_shows_the_card_and_the_image_that_it_runs() {
    let sim = Sim::start(&["--harts", "2"]);
    let info = sim.info(1);
    assert_eq!(info["firmware"]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(info["firmware"]["build_id"], format!("{:08x}", built_image(&sim).build_id()));
    assert_eq!((&info["harts"], &info["mac"]), (&2.into(), &"02:fe:00:00:00:02".into()));
    assert_eq!((&info["state"], &info["owner_pid"]), (&"running".into(), &Value::Null));
    assert_eq!(info["limits"]["qps"], 1024);

    let (asker, _answerer) = (sim.open(0), sim.open(1));
    asker.resolve([192, 0, 2, 2].into()).unwrap();
    let info = sim.info(1);
    assert!(info["tallies"]["arp_replies"].as_u64() >= Some(1), "{info}");
    // Taking its address took six probes and two announcements.
    assert_eq!(info["counters"]["tx_frames"], info["tallies"]["arp_replies"].as_u64().unwrap() + 8);

    let text = run(&["info", "--device", &sim.card(0), "--device", &sim.card(1)]).success();
    for heading in ["limits", "hardware counters", "firmware counters", "MAD slots"] {
        assert_eq!(text.lines().filter(|line| *line == heading).count(), 2, "{text}");
    }
}

#[test]
fn log_follows_the_firmware_without_standing_in_an_owners_way() {
    let sim = Sim::with_one_card();
    let first = run(&["log", "--device", &sim.card(0)]).success();
    assert!(first.contains(" INFO "), "{first}");
    assert_eq!(run(&["log", "--device", &sim.card(0)]).success(), first, "reading changed it");

    let mut follower = Process::start(&["log", "--follow", "--json", "--device", &sim.card(0)]);
    let lines = || follower.stdout().matches('\n').count();
    eventually("the old messages", || (lines() == first.lines().count()).then_some(()));
    let _owner = sim.open(0);
    eventually("the restart's message", || (lines() > first.lines().count()).then_some(()));

    let followed = follower.stop(Signal::INT).success();
    let time = |line| serde_json::from_str::<Value>(line).unwrap()["time_us"].as_u64().unwrap();
    let times: Vec<_> = followed.lines().map(time).collect();
    assert!(times.is_sorted() && times.first() < times.last(), "{followed}");
}

#[test]
fn log_says_when_its_image_is_not_the_cards() {
    let sim = Sim::with_one_card();
    let mut code = built_image(&sim).code().to_vec();
    code[BUILD_ID_OFFSET..][..4].copy_from_slice(&0xC0FFEE_u32.to_le_bytes());
    let _owner = restart_with(&sim, &code);
    assert_eq!(sim.info(0)["firmware"]["build_id"], "00c0ffee");

    let log = |image: &str| run(&["log", "--device", &sim.card(0), "--image", image]);
    log(&sim.path("built.img")).assert_failure(1, "the card runs firmware build 00c0ffee");
    log("/dev/zero").assert_failure(1, "not a ferronic firmware image");
}

#[test]
fn info_says_where_the_firmware_crashed() {
    let sim = Sim::with_one_card();
    let mut code = built_image(&sim).code().to_vec();
    // The first instruction that a hart runs becomes an illegal one.
    code[0x80..0x84].fill(0xFF);
    let _owner = restart_with(&sim, &code);
    let info = sim.info(0);
    assert_eq!(info["state"], "crashed");
    let message = info["crashes"][0]["message"].as_str().unwrap();
    assert!(
        message.starts_with("illegal instruction 0xffffffff") && message.contains("pc 0x80"),
        "{message}"
    );
}

#[test]
fn wrong_usage_exits_2_and_a_wrong_device_1() {
    run(&[]).assert_failure(2, "Usage");
    run(&["info"]).assert_failure(2, "name a card with --device");
    run(&["log", "--device", "a", "--device", "b"]).assert_failure(2, "takes one --device");
    run(&["info", "--device", "3b:00"]).assert_failure(2, "such as 3b:00.0");

    let sim = Sim::with_one_card();
    run(&["info", "--device", &sim.card(7)]).assert_failure(1, "ferronic sim --dir");
    run(&["info", "--device", &sim.path("wire.sock")]).assert_failure(1, "no vfio-user server");
}

#[test]
fn a_reader_may_leave_but_a_full_disk_is_a_failure() {
    let sim = Sim::with_one_card();
    let card = sim.card(0);
    for command in [&["info"][..], &["log", "--follow"]] {
        let (_, closed) = std::io::pipe().unwrap();
        let arguments = [command, &["--device", &card]].concat();
        let outcome = Process::start_with_stdout(&arguments, Some(closed.into())).wait();
        assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    let mut info = Process::start_with_stdout(&["info", "--device", &card], Some(full.into()));
    info.wait().assert_failure(1, "cannot write to stdout");
}
