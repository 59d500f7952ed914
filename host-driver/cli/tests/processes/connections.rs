//! `ferronic connect`, `listen` and the storms of `bench connect`.

use std::time::Duration;

use ferronic::{MadAgent, Route};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Outcome, Process, Sim, eventually, run};

/// Runs a command on a card, whose address is 192.0.2.(card + 1).
fn on_card<T>(sim: &Sim, card: u8, words: &str, start: fn(&[&str]) -> T) -> T {
    let (device, ip) = (sim.card(card), format!("192.0.2.{}", card + 1));
    start(&words.split(' ').chain(["--device", &device, "--ip", &ip]).collect::<Vec<_>>())
}

fn connect(sim: &Sim, flags: &str) -> Outcome {
    on_card(sim, 0, &format!("connect {flags}"), run)
}

/// The JSON of a connect that must fail, and say `words`.
#[track_caller]
fn refusal(sim: &Sim, flags: &str, words: &str) -> Value {
    let outcome = connect(sim, &format!("{flags} --json"));
    let report = serde_json::from_str(&outcome.stdout).unwrap();
    outcome.assert_failure(1, words);
    report
}

#[test]
fn an_nvme_target_and_its_host_give_the_same_status() {
    let sim = Sim::start(&[]);
    let mut target = on_card(&sim, 1, "listen 4420 --ulp nvme --reject 7", Process::serving);
    assert_eq!(refusal(&sim, "192.0.2.2 --ulp NVMe", "(invalid IRD)")["status_code"], 7);
    let accepted = connect(&sim, "192.0.2.2:4420 --ulp nvme --json").json();
    assert_eq!((&accepted["connected"], &accepted["reason"]), (&json!(true), &Value::Null));
    assert!(accepted["data"].as_str().unwrap().starts_with("00002000"), "{accepted}");

    let status = "nvme status 2 (invalid record format)";
    let report = refusal(&sim, "192.0.2.2:4420 --ulp nvme --private-data 0100", status);
    let expected = json!({
        "peer": "192.0.2.2:4420", "connected": false, "reason": 28, "message": "consumer defined",
        "consumer": true, "data": format!("{:0<296}", "000002"),
        "status": "invalid record format", "status_code": 2,
    });
    assert_eq!(report, expected);

    let report = refusal(&sim, "192.0.2.2:9 --ulp nvme", "nothing listens on that port");
    let expected = json!({
        "peer": "192.0.2.2:9", "connected": false, "reason": 8, "message": "invalid service ID",
        "consumer": false, "data": null, "status": null, "status_code": null,
    });
    assert_eq!(report, expected);

    let log = target.stop(Signal::TERM).success();
    assert!(log.contains("accepted 192.0.2.1:") && log.contains(status), "{log}");
}

#[test]
fn rds_and_rtrs_explain_their_rejects() {
    let sim = Sim::start(&[]);
    let mut rds = on_card(&sim, 1, "listen --ulp rds --mtu 1024 --json", Process::serving);
    connect(&sim, "192.0.2.2 --ulp rds --mtu 1024").success();
    let future = "192.0.2.2 --ulp rds --private-data c0000201c00002020900";
    assert_eq!(refusal(&sim, future, "rds status 1")["status"], "incompatible version");
    assert_eq!(refusal(&sim, "192.0.2.2 --ulp rds", "smaller path MTU")["reason"], 26);
    let log = rds.stop(Signal::INT).success();
    let reason = |line| serde_json::from_str::<Value>(line).unwrap()["reason"].as_u64();
    assert_eq!(log.lines().skip(1).map(reason).collect::<Vec<_>>(), [None, Some(28), Some(26)]);

    std::fs::write(sim.path("disk"), [0; 4096]).unwrap();
    let _rtrs = on_card(&sim, 1, &format!("serve {}", sim.path("disk")), Process::serving);
    connect(&sim, "192.0.2.2 --ulp rtrs").success();
    let no_magic = "192.0.2.2 --ulp rtrs --private-data 00";
    assert_eq!(refusal(&sim, no_magic, "rtrs errno -104")["status_code"], -104);
    assert_eq!(
        refusal(&sim, "192.0.2.2:1234 --ulp iser", "consumer defined")["status"],
        Value::Null
    );
    let silence = refusal(&sim, "192.0.2.9:1 --timeout 50ms", "timed out after 50ms");
    assert_eq!((&silence["connected"], &silence["reason"]), (&json!(false), &Value::Null));
}

#[test]
fn info_shows_the_whole_backlog_and_the_drops_beside_the_owner() {
    let sim = Sim::with_one_card();
    let card = sim.open(0);
    let mut agent = MadAgent::new(&card, 8).unwrap();
    let nobody = Route::new([192, 0, 2, 9].into(), [2; 6]);
    let mut ask = |timeout| agent.request(&nobody, &[1; _], timeout, 0).unwrap();
    for _ in 0..150 {
        ask(Duration::from_secs(1000));
    }
    ask(Duration::ZERO);
    let slots = json!({"free": 6, "reserved": 2, "backlog": 148});
    let info = eventually("the slots", || Some(sim.info(0)).filter(|it| it["mad_slots"] == slots));
    assert_eq!(info["mad_drops"]["host_backlog_timeout"], 1, "{info}");
    assert_eq!(info["mad_drops"]["reply_no_slot"], 0, "{info}");
}

#[test]
fn senseless_flags_are_wrong_usage() {
    for (words, message) in [
        ("connect 192.0.2.2", "give a port"),
        ("connect 192.0.2.2:70000", "from 1 to 65535"),
        ("connect 192.0.2.2:1 --ulp smb", "nvme, rtrs, rds and iser"),
        ("connect 192.0.2.2:1 --private-data abc", "two hex digits"),
        ("listen 1 --reject 4", "need --ulp nvme"),
        ("listen --ulp rtrs", "ferronic serve"),
        ("bench write --flood 5", "only for connect"),
        ("bench connect --both-ways --count 512", "at most 511"),
    ] {
        run(&words.split(' ').collect::<Vec<_>>()).assert_failure(2, message);
    }
}

/// Connections, replies dropped and retries of a storm. `make storms` runs them at full size.
fn storm(flags: &str) -> [u64; 3] {
    let report =
        run(&format!("bench connect --json {flags}").split(' ').collect::<Vec<_>>()).json();
    assert_eq!(flags.contains("--flood"), report["flood_sent"] != 0, "{report}");
    assert!(!flags.contains("--flood") || report["unsolicited_dropped"] != 0, "{report}");
    ["connected", "replies_dropped", "retries"].map(|key| report[key].as_u64().unwrap())
}

#[test]
fn a_flood_and_a_slow_host_cost_a_reply_only_without_reservation() {
    let flags = "--count 24 --slots 16 --flood 100000 --flood-time 8ms --repost-delay 1ms";
    assert_eq!(storm(flags), [24, 0, 0]);
    for baseline in ["count", "none"] {
        let [connected, dropped, retries] = storm(&format!("{flags} --flow-control {baseline}"));
        assert!(connected == 24 && dropped > 0 && retries >= dropped, "{baseline}");
    }
}

#[test]
fn slow_hosts_that_connect_to_each_other_need_no_retry() {
    // The ring has room for 32, but the quotas must follow the slots.
    assert_eq!(storm("--count 24 --slots 17 --both-ways --repost-delay 1ms"), [48, 0, 0]);
}
