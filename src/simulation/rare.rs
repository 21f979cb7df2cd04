//! Situations that random scenarios reach too rarely for the default seeds to cover.
//!
//! Each has a written scenario, which runs under many seeds of timing. Every run must pass the
//! usual checks, and some runs must reach the situation.

use std::collections::BTreeSet;
use std::time::Duration;

use super::collective::{Collective, Kind};
use super::cut::{Cut, Shape};
use super::highlights;
use super::network::{LinkModel, NEVER, PEER_TIMEOUT};
use super::random::Random;
use super::scenario::{Incident, Item, Moment, Scenario, Work};
use super::task::Purpose;
use super::window::{Epoch, Step};
use super::world::World;
use crate::Error;
use crate::algorithm::Algorithm;

const SEEDS: u64 = 1000;

/// `scenario` may draw the step of a crash from the seed, since any fixed step would suit only one
/// timing. `run` runs the world, and returns whether the situation occurred.
fn assert_occurs(scenario: impl Fn(&mut Random) -> Scenario, run: impl Fn(&mut World<'_>) -> bool) {
    assert_occurs_in(SEEDS, scenario, run);
}

fn assert_occurs_in(
    seeds: u64,
    scenario: impl Fn(&mut Random) -> Scenario,
    run: impl Fn(&mut World<'_>) -> bool,
) {
    let occurs = |&seed: &u64| {
        let mut random = Random(seed);
        let scenario = scenario(&mut random);
        let mut world = World::new(&scenario, random);
        let occurred = world.check(&run);
        occurred.unwrap_or_else(|| panic!("seed {seed} failed:\n{world}"))
    };
    let count = (0..seeds).filter(occurs).count();
    println!("it occurred in {count} of {seeds} runs");
    assert!(count > 0, "the scenario no longer reaches its situation");
}

/// A healthy job of `size` ranks on as many hosts, which does `work` in order.
fn job(size: usize, work: impl IntoIterator<Item = Work>) -> Scenario {
    Scenario {
        link_model: LinkModel {
            capacity: 400,
            latency: 5,
            stutter: 1000,
            zero_copy_from: 64,
            streams: 1,
            is_resumable: false,
            budget: allfold_transport::engine::BUDGET,
        },
        hosts: (0..size).collect(),
        shared_memory: false,
        algorithm: None,
        groups: vec![(0..size).collect()],
        items: work.into_iter().map(|work| Item { group: 0, tag: 0, work }).collect(),
        window: 1,
        incident: Incident::Healthy,
        recovery: None,
        is_patient: false,
        names_the_dead: false,
        resets: Vec::new(),
        cut: None,
        late_crash: None,
        late_cut: None,
    }
}

fn call(kind: Kind, len: usize, root: usize) -> Collective {
    Collective { kind, len, root, maximum: false, salt: 1 }
}

/// A put that has reported its own failure does not also fail the flush.
#[test]
fn a_flush_succeeds_after_a_put_has_failed() {
    let scenario = |random: &mut Random| {
        let epoch = |count| {
            Work::Epoch(Epoch { origins: vec![0], target: 1, count, len: 1100, may_cancel: false })
        };
        // Zero-copy puts are acknowledged, so the flush has no earlier put to wait for. The second
        // epoch keeps rank 0 reading, so it can see the crash right after the first epoch's get.
        let job = job(2, [epoch(2), epoch(5)]);
        Scenario {
            link_model: LinkModel { capacity: 100_000, ..job.link_model },
            window: 16,
            incident: Incident::Crash(vec![(1, random.within(1..=10))]),
            ..job
        }
    };
    assert_occurs(scenario, |world| {
        world.run();
        let succeeded = |step| {
            let mut tasks = world.ranks[0].program.tasks.iter();
            let task = tasks.find(|task| task.purpose == Purpose::Access { item: 0, step })?;
            Some(task.ended.as_ref()?.1.is_ok())
        };
        (succeeded(Step::PutSignal), succeeded(Step::Flush)) == (Some(false), Some(true))
    });
}

#[test]
fn a_scatter_that_one_rank_refuses_fails_no_rank_that_does_not_wait_for_it() {
    assert_refusal_goes_unnoticed(3, 1, call(Kind::Scatter, 0, 2));
}

#[test]
fn a_broadcast_that_one_rank_refuses_fails_no_rank_that_does_not_wait_for_it() {
    assert_refusal_goes_unnoticed(5, 3, call(Kind::Broadcast, 3, 4));
}

/// `rank` gives `collective` a root that is out of range. No other rank needs its data.
fn assert_refusal_goes_unnoticed(size: usize, rank: usize, collective: Collective) {
    let scenario = |_: &mut Random| {
        // The all-to-all links every pair, so the root's send needs no help from `rank`. The
        // barrier goes through rank 0, so `rank` can finish before the root's data reaches it.
        let job = job(
            size,
            [call(Kind::AllToAll, 1, 0), collective, call(Kind::Barrier, 0, 0)]
                .map(Work::Collective),
        );
        Scenario {
            link_model: LinkModel { latency: 1000, ..job.link_model },
            algorithm: Algorithm::from_name("star"),
            incident: Incident::Mismatch {
                rank,
                item: 1,
                call: Collective { root: size, ..collective },
            },
            ..job
        }
    };
    assert_occurs(scenario, |world| {
        world.run();
        let outcome = &world.ranks[rank].program.tasks[1].ended;
        let is_unaware =
            |me: usize| matches!(world.ranks[me].program.group(0).left, Some((_, false)));
        matches!(outcome, Some((_, Err(Error::Refused { .. }))))
            && (0..size).all(|me| world.has_finished(me) && is_unaware(me))
    });
}

/// A rank admits a caller after its group has failed, and leaves the group before that link is
/// ready. The caller must still hear of the crash first, or it would blame the rank that left.
#[test]
fn a_caller_that_is_admitted_after_a_failure_blames_the_first_cause() {
    let scenario = |random: &mut Random| {
        let calls = [call(Kind::AllToAllUneven, 6, 0), call(Kind::AllReduceInto, 6, 0)];
        Scenario {
            window: 2,
            incident: Incident::Crash(vec![(5, random.within(1..=10))]),
            ..job(6, calls.map(Work::Collective))
        }
    };
    assert_occurs(scenario, |world| {
        // Each callee that admitted a caller in a failed group, and the pipe that it will read.
        let mut admitted = BTreeSet::new();
        let (mut seen_pipes, mut occurred) = (0, false);
        world.run_watching(|world| {
            let network = world.network.lock();
            // An admission adds a pair of pipes, and the callee reads the second.
            for pipe in (seen_pipes..network.pipes.len()).filter(|pipe| pipe % 2 == 1) {
                let callee = network.pipes[pipe].reader;
                let rank = &world.ranks[callee];
                if let Some(Some(group)) = rank.program.groups.first()
                    && group.left.is_none()
                    && rank.core.engine.failure(group.key).is_some()
                {
                    admitted.insert((callee, pipe));
                }
            }
            seen_pipes = network.pipes.len();
            occurred |= admitted.iter().any(|(callee, pipe)| {
                let rank = &world.ranks[*callee];
                rank.program.group(0).left.is_some() && !rank.streams.contains_key(pipe)
            });
        });
        occurred
    });
}

/// Four ranks that grow by two.
fn growing(random: &mut Random) -> Scenario {
    let job = job(4, [Work::Collective(call(Kind::Barrier, 0, 0))]);
    Scenario {
        link_model: LinkModel { latency: random.pick(&[5, 1000]), ..job.link_model },
        hosts: (0..6).collect(),
        incident: Incident::Grow,
        recovery: Some(random.pick(&[Duration::from_secs(3), NEVER])),
        ..job
    }
}

#[test]
fn any_rank_may_die_at_any_step_of_a_grow() {
    let roles = [(0, "grow", 6), (3, "grow", 6), (5, "join", 2)];
    for (rank, name, waits) in roles {
        for wait in 0..waits {
            let situation = format!("a crash in wait {} of {name}", wait + 1);
            let scenario = |random: &mut Random| Scenario {
                late_crash: Some(Moment { rank, wait, step: 1 + random.up_to(20) }),
                ..growing(random)
            };
            assert_occurs_in(50, scenario, |world| {
                world.run();
                highlights(world).contains(&situation)
            });
        }
    }
}

/// Two ranks are cut off while the old ranks agree to grow, so neither side has a majority.
#[test]
fn ranks_that_cannot_learn_the_outcome_of_a_grow_find_each_other_when_they_shrink() {
    let scenario = |random: &mut Random| {
        let pairs = [0, 1, 4, 5].into_iter().flat_map(|rank| [2, 3].map(|other| (rank, other)));
        let pairs = pairs.flat_map(|(one, other)| [(one, other), (other, one)]).collect();
        Scenario {
            cut: Some(Cut {
                shape: Shape::Partition,
                pairs,
                lasts: 3 * PEER_TIMEOUT,
                since: NEVER,
            }),
            late_cut: Some(Moment { rank: 0, wait: 4, step: 1 + random.below(20) }),
            is_patient: true,
            ..growing(random)
        }
    };
    assert_occurs_in(200, scenario, |world| {
        world.run();
        let ends = |me: usize| {
            let changes = world.ranks[me].program.changes.iter();
            changes.filter_map(|it| Some(it.ended.clone()?.1)).collect::<Vec<_>>()
        };
        let is_together = (0..4).all(|me| ends(me).last() == Some(&Ok(vec![0, 1, 2, 3])));
        is_together && ends(0)[0].is_ok() && matches!(ends(2)[0], Err(Error::NoMajority { .. }))
    });
}
