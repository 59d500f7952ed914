//! `ferronic bench`. Speeds belong to the benchmarks themselves; these check what it reports.

use serde_json::Value;

use crate::support::{Sim, run};

fn bench(flags: &str) -> Value {
    run(&format!("bench --json {flags}").split(' ').collect::<Vec<_>>()).json()
}

#[test]
fn every_benchmark_reports_figures_that_agree() {
    for (flags, bytes, count) in [
        ("write --size 10K --count 9 --qps 2 --harts 2", 10_240, 9),
        ("READ --size 1001 --count 70 --mtu 256", 1001, 70),
        ("send --size 0 --count 140", 0, 140),
        ("send --size 5K --count 24 --qps 8", 5120, 24),
        ("write --size 8K --count 10 --both-ways", 8192, 10),
        ("write --count 12 --senders 3 --pfc", 65_536, 12),
        ("latency --count 3 --beside-bulk", 64, 3),
        ("connect --count 5 --slots 8", 0, 5),
    ] {
        let report = bench(flags);
        let figure = |name: &str| report[name].as_f64().unwrap();
        let nanos = figure("simulated_ns");
        assert!(
            (figure("gbit_per_s") * nanos - f64::from(8 * bytes * count)).abs() < 1.0,
            "{report}"
        );
        assert!(
            (figure("messages_per_s") * nanos / 1e9 - f64::from(count)).abs() < 1e-6,
            "{report}"
        );
        assert!(0.0 < figure("latency_us") && figure("latency_us") <= nanos / 1e3, "{report}");
        assert!(figure("wall_s") > 0.0 && figure("retransmissions") == 0.0, "{report}");
    }
}

#[test]
fn the_instruments_name_the_firmwares_functions_and_change_nothing() {
    let (plain, watched) =
        (bench("latency --count 4"), bench("latency --count 4 --profile --timeline"));
    assert_eq!(plain["simulated_ns"], watched["simulated_ns"]);
    let functions = watched["profile"][0]["functions"].as_array().unwrap();
    let ack = functions.iter().find(|function| function["name"] == "qp::events::acknowledge");
    assert_eq!(ack.unwrap()["calls_per_message"], 1.0);
    let steps = watched["timeline"].as_array().unwrap();
    let landed = steps.iter().filter(|step| step["event"] == "a write has landed");
    assert_eq!(landed.map(|step| &step["card"]).collect::<Vec<_>>(), ["server", "client"]);
    assert_eq!(steps.last().unwrap()["event"], "a write has landed");
}

#[test]
fn a_lossy_run_resends_and_repeats_exactly() {
    let [first, second] = [(); 2].map(|()| bench("send --size 16K --count 20 --loss 5% --seed 3"));
    assert!(first["retransmissions"].as_u64().unwrap() > 0, "{first}");
    assert_eq!(first["simulated_ns"], second["simulated_ns"]);
}

#[test]
fn cards_of_another_process_give_no_simulated_time() {
    let sim = Sim::start(&[]);
    let (client, server) = (sim.card(0), sim.card(1));
    let cards =
        ["--device", &client, "--ip", "192.0.2.1", "--device", &server, "--ip", "192.0.2.2"];
    let report = run(&[&["bench", "read", "--count", "2", "--json"], &cards[..]].concat()).json();
    assert!(report["simulated_ns"].is_null() && report["gbit_per_s"].as_f64().unwrap() > 0.0);
}

#[test]
fn impossible_work_is_wrong_usage() {
    run(&["bench", "write", "--size", "3G"]).assert_failure(2, "at most 2 GiB");
    run(&["bench", "write", "--size", "1G", "--qps", "9"]).assert_failure(2, "lower --size");
    run(&["bench", "write", "--qps", "1023"]).assert_failure(2, "1022");
    run(&["bench", "connect", "--count", "1023"]).assert_failure(2, "at most 1022");
    run(&["bench", "write", "--device", "3b:00.0"]).assert_failure(2, "twice");
}
