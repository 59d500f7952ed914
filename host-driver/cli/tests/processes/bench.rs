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
        ("send --size 5K --count 600 --qps 2 --srq", 5120, 600),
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

fn figures(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|figure| figure.as_f64().unwrap()).collect()
}

#[test]
fn the_data_of_several_senders_converges_on_a_card_with_a_hart_for_each() {
    for kind in ["write", "read"] {
        let report = bench(&format!("{kind} --senders 2 --pfc --count 24 --buffer 128K"));
        assert_eq!([&report["harts"], &report["receiver_harts"]], [1, 2], "{report}");
        let rates = figures(&report["sender_gbit_per_s"]);
        assert!(rates.len() == 2 && rates.iter().sum::<f64>() < 98.1, "{report}");
        let index = (rates[0] + rates[1]).powi(2) / 2.0 / (rates[0].powi(2) + rates[1].powi(2));
        assert!((report["fairness"].as_f64().unwrap() - index).abs() < 1e-9, "{report}");
        let queue = report["longest_queue_bytes"].as_u64().unwrap();
        assert!((16 << 10..128 << 10).contains(&queue) && report["drops"] == 0, "{report}");
    }
}

#[test]
fn fairness_is_measured_until_the_first_sender_has_finished() {
    // One sender has two messages and the other has one, so over the whole run the index is 0.9.
    let report = bench("write --senders 2 --pfc --size 256K --count 3");
    assert!(report["fairness"].as_f64().unwrap() > 0.96, "{report}");
}

#[test]
fn goodput_counts_each_byte_once_however_often_it_is_sent() {
    let report = bench("write --count 16 --loss 3% --seed 1");
    assert!(report["retransmissions"].as_u64().unwrap() > 0, "{report}");
    let ratio = figures(&report["sender_gbit_per_s"])[0] / report["gbit_per_s"].as_f64().unwrap();
    assert!((ratio - 1.0).abs() < 1e-6, "{report}");
}

#[test]
fn a_timed_run_to_a_slow_port_writes_its_series_and_its_plot() {
    let folder = tempfile::tempdir().unwrap();
    let [csv, svg] = ["csv", "svg"].map(|name| folder.path().join(name).display().to_string());
    let work = "write --size 16K --receiver-rate 25G --pfc --time 200us --interval 40us";
    let report = bench(&format!("{work} --series {csv} --plot {svg}"));
    assert_eq!(report["simulated_ns"], 200_000);
    assert!((15.0..24.6).contains(&report["gbit_per_s"].as_f64().unwrap()), "{report}");

    let text = std::fs::read_to_string(csv).unwrap();
    let (header, rows) = text.split_once('\n').unwrap();
    assert_eq!(header, "time_us,queue_bytes,sender1_gbit_per_s");
    let row = |line: &str| Vec::from_iter(line.split(',').map(|n| n.parse::<f64>().unwrap()));
    let rows = Vec::from_iter(rows.lines().map(row));
    assert!(rows.iter().map(|row| row[0]).eq([40.0, 80.0, 120.0, 160.0, 200.0]), "{text}");
    assert!(rows[0][1] > 0.0, "{text}");
    let mean = rows.iter().map(|row| row[2]).sum::<f64>() / 5.0;
    assert!((mean - figures(&report["sender_gbit_per_s"])[0]).abs() < 0.9, "{text}");
    assert!(std::fs::read_to_string(svg).unwrap().contains("<polyline"));
}

#[test]
fn latency_is_measured_over_a_long_cable_and_beside_other_senders() {
    let latency = |report: &Value| report["latency_us"].as_f64().unwrap();
    let near = latency(&bench("latency --count 40"));
    let far = latency(&bench("latency --count 40 --rtt 50us"));
    assert!((far - near - 25.0).abs() < 0.1, "{near} and {far}");
    let loaded = bench("latency --count 4 --senders 1 --receiver-rate 50 --pfc");
    assert!(latency(&loaded) > near && loaded["bulk_gbit_per_s"].as_f64() > Some(10.0), "{loaded}");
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
    run(&["bench", "write", "--ecn", "--device", "3b:00.0"]).assert_failure(2, "cannot be used");
    run(&["bench", "write", "--buffer", "1K"]).assert_failure(2, "from 32 KiB to 256 MiB");
    run(&["bench", "write", "--receiver-rate", "400"]).assert_failure(2, "from 0.1 to 100 Gb/s");
    run(&["bench", "write", "--ecn", "--ecn-kmin", "300K"]).assert_failure(2, "at most Kmax");
    run(&["bench", "write", "--srq"]).assert_failure(2, "only for send");
    run(&["bench", "rtrs-read", "--time", "1ms"]).assert_failure(2, "only for write");
    run(&["bench", "latency", "--plot", "x.svg"]).assert_failure(2, "need a stream");
    run(&["bench", "write", "--series", "/dev/null/x"]).assert_failure(1, "cannot write");
}
