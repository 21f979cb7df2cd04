use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{ALLFOLD, Process, allfold, count, finish, on_ranks, start_store, words};

fn rank(url: &str, rank: usize, size: usize, options: &str) -> Command {
    let mut command = allfold(&format!("doctor {options}"));
    command.env("ALLFOLD_STORE", url).env("RANK", rank.to_string());
    command.env("WORLD_SIZE", size.to_string());
    command
}

#[test]
fn it_explains_each_rank_and_measures_each_pair() {
    let lines = finish(on_ranks(3, "doctor").env("ALLFOLD_TRANSPORT", "tcp")).ok();
    let counts = ["  publish ", "  kernels ", "ok  tcp", "advice"].map(|text| count(&lines, text));
    assert_eq!(counts, [3, 3, 6, 0], "{lines:#?}");
    assert_eq!(count(&finish(&mut allfold("doctor")).ok(), "world of one has no pairs"), 1);
}

#[test]
fn ranks_with_a_core_each_do_not_count_as_too_many() {
    let complaints = |ranks: usize| {
        let mut command = allfold(&format!("run -n {ranks} --bind --"));
        count(&finish(command.args(words(ALLFOLD)).arg("doctor")).ok(), "more ranks than cores")
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    // Only Linux can bind, and a larger machine would take too long.
    if !crate::sys::cpus().is_empty() && cores <= 8 {
        assert_eq!([complaints(cores), complaints(cores + 1)], [0, cores + 1]);
    }
}

#[test]
fn it_reports_a_broken_pair_among_good_ones() {
    let (_store, url) = start_store("");
    // Two ranks publish a port where nothing answers, so neither can dial the other.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let ranks = [0, 1, 2].map(|number| {
        let mut command = rank(&url, number, 3, "--pair-timeout 3s");
        if number > 0 {
            command.env("ALLFOLD_ADVERTISE", silent.local_addr().unwrap().to_string());
        }
        Process::start(&mut command)
    });
    let [first, ..] = ranks.map(|mut rank| rank.end());
    assert_eq!(first.status, Some(1), "{first:#?}");
    let texts = ["1 -> 2    FAILED", "2 -> 1    FAILED", "  ok  ", "advice: The address"];
    assert_eq!(texts.map(|text| count(&first.lines, text)), [1, 1, 4, 1], "{first:#?}");
}

#[test]
fn it_reports_a_failed_rendezvous() {
    let (_store, url) = start_store("");
    let ended = finish(&mut rank(&url, 0, 2, "--timeout 2s"));
    assert_eq!(ended.status, Some(1), "{ended:#?}");
    for text in [&url, "rank 1 has not entered", "advice: Check that every rank has started"] {
        assert_eq!(count(&ended.lines, text), 1, "{text:?} in {ended:#?}");
    }
}

#[test]
fn it_shows_changed_and_misspelled_settings_but_no_secret() {
    let doctor = |flags| {
        let mut command = on_ranks(2, &format!("doctor {flags}"));
        command.envs([("ALLFOLD_STREAMS", " 2"), ("ALLFOLD_RECONNECT", "ON")]);
        command.env("ALLFOLD_REPLACE_GLOO", "1");
        let ended =
            finish(command.envs([("ALLFOLD_SECRET", "sesame"), ("ALLFOLD_STRE", "sesame")]));
        ended.assert_fails(0, "ALLFOLD_STRE is not a setting");
        assert!(!format!("{ended:?}").contains("sesame"), "{ended:#?}");
        ended.lines
    };
    let lines = doctor("");
    let texts =
        ["ALLFOLD_STREAMS=2", "ALLFOLD_SECRET=***", "Did you mean", "RECONNECT=", "TIMEOUT="];
    assert_eq!(texts.map(|text| count(&lines, text)), [2, 2, 2, 0, 0], "{lines:#?}");
    assert_eq!(count(&lines, "ALLFOLD_REPLACE_GLOO=1"), 2, "{lines:#?}");

    let report: Value = doctor("--json").concat().parse().unwrap();
    let (rank, pair) = (&report["ranks"][1], &report["pairs"][1]);
    assert_eq!([&report["ok"], &report["advice"]], [&json!(true), &json!([])]);
    assert_eq!([&rank["rank"], &rank["settings"]["ALLFOLD_STREAMS"]], [&json!(1), &json!("2")]);
    assert!(rank["warnings"][0].as_str().unwrap().ends_with("ALLFOLD_STORE?"), "{report}");
    assert_eq!(rank["notes"][0]["topic"], "launcher");
    assert_eq!([&pair["from"], &pair["to"], &pair["link"]], [&json!(1), &json!(0), &json!("shm")]);
    assert!(pair["latency_us"].as_f64() > Some(0.0) && pair["bandwidth_gbps"].as_f64() > Some(0.0));
}

#[test]
fn a_failure_to_start_is_json_too() {
    let (_store, url) = start_store("");
    for (streams, error) in [("1", "rank 1 has not entered"), ("many", "ALLFOLD_STREAMS")] {
        let ended = finish(rank(&url, 0, 2, "--json --timeout 2s").env("ALLFOLD_STREAMS", streams));
        let report: Value = ended.lines.concat().parse().unwrap();
        assert_eq!((ended.status, &report["ok"]), (Some(1), &json!(false)));
        assert!(report["error"].as_str().unwrap().contains(error), "{report}");
    }
}
