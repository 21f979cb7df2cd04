//! Plays the rounds of a chaos test, a few at once.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::{env, thread};

const AT_ONCE: usize = 4;

/// Plays the seeds in `TEST_SEEDS`, or else the first `count`. A round returns its fault's name.
pub fn play(count: usize, round: impl Fn(usize) -> &'static str + Sync) {
    let seeds = env::var("TEST_SEEDS").unwrap_or(format!("0..{count}"));
    let (first, end) = seeds.split_once("..").expect("TEST_SEEDS should be a range");
    let seeds = Mutex::new(first.parse().unwrap()..end.parse().unwrap());
    let played = Mutex::new(BTreeMap::new());
    let play = |seed: usize| {
        let outcome = thread::scope(|scope| {
            let named = thread::Builder::new().name(format!("seed {seed}"));
            named.spawn_scoped(scope, || round(seed)).unwrap().join()
        });
        *played.lock().unwrap().entry(outcome.unwrap_or("FAILED")).or_insert(0) += 1;
    };
    thread::scope(|scope| {
        let next = || seeds.lock().unwrap().next();
        for _ in 0..AT_ONCE {
            scope.spawn(move || std::iter::from_fn(next).for_each(play));
        }
    });
    let played = played.into_inner().unwrap();
    println!("rounds: {played:?}");
    assert!(!played.contains_key("FAILED"));
}
