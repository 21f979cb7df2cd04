use std::net::TcpListener;
use std::process::Command;

use crate::support::{Process, allfold, count, finish, on_ranks, start_store};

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
    let ended = finish(&mut rank(&url, 0, 2, "--timeout 300ms"));
    assert_eq!(ended.status, Some(1), "{ended:#?}");
    for text in [&url, "rank 1 has not entered", "advice: Check that every rank has started"] {
        assert_eq!(count(&ended.lines, text), 1, "{text:?} in {ended:#?}");
    }
}
