//! A deterministic simulation of the real protocol and executor: virtual time, no thread, no socket.
//!
//! A seed makes a [`Scenario`], a [`World`] runs it, and every rank must end with the right result
//! or the right error. `SIMULATION_SEEDS=5000..6000` picks other seeds, and a single number shows
//! all that happened in that run. `rare.rs` has written scenarios for what the seeds seldom reach.

mod collective;
mod cut;
mod dial;
mod elastic;
mod errors;
mod handle;
mod link;
mod network;
mod program;
mod random;
mod rank;
mod rare;
mod reset;
mod scenario;
mod survivors;
mod task;
mod window;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::Range;

use self::{network::NEVER, random::Random, scenario::Scenario, world::World};

/// How many failures are worth finding before the test gives up.
const ENOUGH: usize = 20;
const DEFAULT_SEEDS: Range<u64> = 0..1000;

/// The [`highlights`] that the default seeds must produce: every incident and fault, every error that the
/// checks accept, and the outcomes of a shrink and a grow. Otherwise a check could pass because it
/// never ran.
const COVERAGE: &[&str] = &[
    "a connection resumed",
    "a crash in wait 1 of shrink",
    "a crash in wait 2 of shrink",
    "a rank finished",
    "an arena opened",
    "agreement Decided",
    "agreement NoMajority",
    "cut Firewall for a long time",
    "cut Firewall for a short time",
    "cut Firewall for good",
    "cut OneWay for a long time",
    "cut OneWay for a short time",
    "cut OneWay for good",
    "cut Partition for a long time",
    "cut Partition for a short time",
    "cut Partition for good",
    "cut TwoWay for a long time",
    "cut TwoWay for a short time",
    "cut TwoWay for good",
    "error Aborted",
    "error Cancelled",
    "error Closed",
    "error Mismatch",
    "error PeerLost",
    "error Refused",
    "error TimedOut",
    "error TooLong",
    "error Unreachable",
    "grow failed with PeerLost",
    "grow failed with Rendezvous",
    "grow returned",
    "incident Abort",
    "incident Crash",
    "incident Cut",
    "incident Grow",
    "incident Healthy",
    "incident Leave",
    "incident Mismatch",
    "incident Pause",
    "incident Straggle",
    "join failed with Rendezvous",
    "join returned",
    "shrink failed with Evicted",
    "shrink failed with NoMajority",
    "shrink returned",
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

/// The incident, and each kind of ending that some rank had.
fn highlights(world: &World<'_>) -> BTreeSet<String> {
    let name = |kind: &str, value: &dyn Debug| {
        format!("{kind} {}", format!("{value:?}").split([' ', '(']).next().unwrap_or_default())
    };
    let mut seen = BTreeSet::from([name("incident", &world.scenario.incident)]);
    for (me, rank) in world.ranks.iter().enumerate() {
        let errors =
            rank.program.tasks.iter().filter_map(|task| task.ended.as_ref()?.1.as_ref().err());
        seen.extend(errors.map(|error| name("error", error)));
        let outcomes = rank.program.shrinks.iter().filter_map(|shrink| shrink.outcome.as_ref());
        seen.extend(outcomes.map(|(_, outcome)| name("agreement", outcome)));
        let mut groups = rank.program.groups.iter().flatten();
        let has_arena = groups.any(|it| it.group.arena(0).capacity().is_some());
        seen.extend(has_arena.then(|| "an arena opened".to_owned()));
        seen.extend(world.has_finished(me).then(|| "a rank finished".to_owned()));
        for change in &rank.program.changes {
            seen.insert(match &change.ended {
                Some((_, Ok(_))) => format!("{} returned", change.name),
                Some((_, Err(error))) => name(&format!("{} failed with", change.name), error),
                None if rank.crashed => {
                    // Rounds of a shrink repeat its two waits.
                    let waits = rank.program.waits.len() - change.first_wait;
                    let wait = if change.name == "shrink" { 2 - waits % 2 } else { waits };
                    format!("a crash in wait {wait} of {}", change.name)
                }
                None => continue,
            });
        }
    }
    seen.extend(world.has_resumed.then(|| "a connection resumed".to_owned()));
    if let Some(cut) = world.cut() {
        let length = match cut.lasts {
            NEVER => "for good",
            _ if cut.is_short() => "for a short time",
            _ => "for a long time",
        };
        seen.insert(format!("cut {:?} {length}", cut.shape));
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
                println!("that was seed {seed}: {:?}", world.scenario.incident);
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
        let missing = Vec::from_iter(COVERAGE.iter().filter(|&&it| !tally.contains_key(it)));
        assert!(missing.is_empty(), "the seeds no longer reach {missing:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..20 {
        let story = || simulate(seed, |world, _| world.to_string());
        assert_eq!(story(), story());
    }
}
