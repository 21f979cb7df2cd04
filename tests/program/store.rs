use std::process::Command;

use crate::support::{Process, allfold, command, example, finish, start_store};

fn hello(url: &str, rank: usize, secret: &str) -> Command {
    let mut command = command(example("hello"));
    command.envs([("ALLFOLD_STORE", url), ("ALLFOLD_SECRET", secret), ("WORLD_SIZE", "2")]);
    command.env("RANK", rank.to_string()).env("ALLFOLD_TIMEOUT", "20s");
    command
}

#[test]
fn ranks_meet_in_it_only_with_its_secret() {
    let (_store, url) = start_store("open sesame");
    finish(&mut hello(&url, 0, "open barley")).assert_fails(1, "secret");
    let ranks = [0, 1].map(|rank| Process::start(&mut hello(&url, rank, "open sesame")));
    assert_eq!(ranks.map(|mut rank| rank.end().ok()), [["0 of 2: 1"], ["1 of 2: 1"]]);
}

#[test]
fn bad_input_is_named() {
    let (_store, url) = start_store("");
    let taken = url.trim_start_matches("tcp://");
    finish(&mut allfold(&format!("store --listen {taken}"))).assert_fails(1, taken);
    finish(&mut allfold("store --listen 127.0.0.1")).assert_fails(2, "an address and a port");
    finish(&mut allfold("store --listen 127.0.0.1:65536")).assert_fails(2, "an address and a port");
    finish(&mut allfold("store")).assert_fails(2, "--listen");
}
