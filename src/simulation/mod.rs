//! A deterministic simulation of the real protocol and executor: virtual time, no thread, no socket.
//!
//! A seed makes a [`Scenario`], a [`World`] runs it, and every rank must end with the right result
//! or the right error. `SIMULATION_SEEDS=5000..6000` picks other seeds, and a single number shows
//! all that happened in that run. `rare.rs` has written scenarios for what the seeds seldom reach.

mod collective;
mod dial;
mod errors;
mod link;
mod network;
mod program;
mod random;
mod rank;
mod rare;
mod scenario;
mod survivors;
mod task;
mod window;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::Range;

use self::{random::Random, scenario::Scenario, world::World};

/// How many failures are worth finding before the test gives up.
const ENOUGH: usize = 20;
const DEFAULT_SEEDS: Range<u64> = 0..1000;

/// The [`highlights`] that the default seeds must produce: every plot, every error that the checks
/// accept, and every outcome of a shrink. Otherwise a check could pass because it never ran.
const COVERAGE: [&str; 21] = [
    "a crash in a shrink",
    "a rank finished",
    "error Aborted",
    "error Cancelled",
    "error Closed",
    "error Mismatch",
    "error PeerLost",
    "error Refused",
    "error TimedOut",
    "error TooLong",
    "error Unreachable",
    "plot Abort",
    "plot Crash",
    "plot Healthy",
    "plot Leave",
    "plot Mismatch",
    "plot Partition",
    "plot Pause",
    "plot Straggle",
    "shrink Decided",
    "shrink NoMajority",
];

fn simulate<T>(seed: u64, look: impl FnOnce(&World<'_>, bool) -> T) -> T {
    let mut random = Random(seed);
    let scenario = Scenario::new(&mut random);
    let mut world = World::new(&scenario, random);
    let passed = world.check(World::run).is_some();
    look(&world, passed)
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return DEFAULT_SEEDS };
    let number =
        |text: &str| text.trim().parse::<u64>().expect("SIMULATION_SEEDS is a seed, or FIRST..END");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// The plot, and each kind of ending that some rank had.
fn highlights(world: &World<'_>) -> BTreeSet<String> {
    let name = |kind, value: &dyn Debug| {
        format!("{kind} {}", format!("{value:?}").split([' ', '(']).next().unwrap_or_default())
    };
    let mut seen = BTreeSet::from([name("plot", &world.scenario.plot)]);
    for (me, rank) in world.ranks.iter().enumerate() {
        let errors =
            rank.program.tasks.iter().filter_map(|task| task.ended.as_ref()?.1.as_ref().err());
        seen.extend(errors.map(|error| name("error", error)));
        let outcomes = rank.program.shrinks.iter().filter_map(|shrink| shrink.outcome.as_ref());
        seen.extend(outcomes.map(|(_, outcome)| name("shrink", outcome)));
        seen.extend(world.has_finished(me).then(|| "a rank finished".to_owned()));
        seen.extend(
            (rank.crashed && !rank.program.shrinks.is_empty())
                .then(|| "a crash in a shrink".to_owned()),
        );
    }
    seen
}

#[test]
fn every_rank_gets_the_right_result_or_the_right_error() {
    let (seeds, mut failed, mut tally) = (seeds(), Vec::new(), BTreeMap::<String, usize>::new());
    for seed in seeds.clone() {
        simulate(seed, |world, passed| {
            if seeds.end - seeds.start == 1 {
                println!("{world}");
            }
            if !passed {
                println!("that was seed {seed}: {:?}", world.scenario.plot);
                failed.push(seed);
            }
            highlights(world)
                .into_iter()
                .for_each(|highlight| *tally.entry(highlight).or_default() += 1);
        });
        if failed.len() == ENOUGH {
            break;
        }
    }
    println!("runs of {seeds:?} with: {tally:#?}");
    assert_eq!(failed, [], "to see a run, set SIMULATION_SEEDS to its seed");
    if seeds == DEFAULT_SEEDS {
        assert_eq!(Vec::from_iter(tally.keys()), COVERAGE, "the seeds' coverage has changed");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..20 {
        let story = || simulate(seed, |world, _| world.to_string());
        assert_eq!(story(), story());
    }
}
