//! The checker catches wrong schedules.

use super::call::{Call, algorithm, hosts};
use super::checker::check;
use super::memory::Fault;
use crate::algorithm::Collective::*;
use crate::algorithm::{Plan, ReduceMode, Schedule, Space, Span, Step};

fn all_reduce(size: usize, mode: ReduceMode) -> Call {
    Call { mode, ..Call::new(AllReduce, hosts(size, size), 8) }
}

fn plain(size: usize) -> Call {
    all_reduce(size, ReduceMode::default())
}

fn schedules(call: &Call, name: &str, segments: usize) -> Vec<Vec<Schedule>> {
    let schedules = call.schedules(Plan { algorithm: algorithm(name), segments, depth: 1 });
    assert_eq!(check(call, &schedules), Ok(()));
    schedules
}

/// What the checker says once `plant` has changed the steps of each rank.
fn fault(call: &Call, name: &str, plant: impl Fn(usize, &mut Vec<Step>)) -> Fault {
    let mut segments = schedules(call, name, 1);
    segments[0]
        .iter_mut()
        .enumerate()
        .for_each(|(rank, schedule)| plant(rank, &mut schedule.steps));
    check(call, &segments).unwrap_err()
}

fn span(space: Space, start: usize, len: usize) -> Span {
    Span { space, start, len }
}

#[test]
fn losing_any_one_step_is_caught() {
    let staged =
        ReduceMode { staged: true, unfused: true, finished: true, ..ReduceMode::default() };
    for call in [plain(5), all_reduce(5, staged)] {
        for name in
            ["ring", "circulant", "doubling", "binomial", "shared_direct", "shared_one_shot"]
        {
            let right = schedules(&call, name, 1);
            for (rank, schedule) in right[0].iter().enumerate() {
                // Some waits only pace the traffic.
                for (index, step) in
                    schedule.steps.iter().enumerate().filter(|s| *s.1 != Step::Wait)
                {
                    let mut wrong = right.clone();
                    wrong[0][rank].steps.remove(index);
                    assert!(check(&call, &wrong).is_err(), "{name} without {step:?} on {rank}");
                }
            }
        }
    }
}

#[test]
fn wrong_transfers_are_caught() {
    let ring = |plant: fn(usize, &mut Vec<Step>)| fault(&plain(4), "ring", plant);
    assert_eq!(ring(|_, steps| steps.insert(1, Step::Wait)), Fault::Deadlock);
    assert_eq!(ring(|_, steps| steps.retain(|step| *step != Step::Wait)), Fault::Conflict);
    assert_eq!(ring(|_, steps| steps.clear()), Fault::Silent);
    let first_sends = |to: usize, from| {
        fault(&plain(4), "ring", |rank, steps| steps[0] = Step::Send { to: (rank + to) % 4, from })
    };
    assert_eq!(first_sends(0, span(Space::Input, 0, 2)), Fault::BadPeer);
    assert_eq!(first_sends(1, span(Space::Input, 0, 3)), Fault::LengthMismatch);
    assert_eq!(first_sends(1, span(Space::Input, 0, 2)), Fault::Mixed);
    assert_eq!(first_sends(1, span(Space::Input, 7, 2)), Fault::OutOfBounds);
    assert_eq!(first_sends(1, span(Space::Output, 0, 2)), Fault::Unwritten);
}

#[test]
fn wrong_local_steps_are_caught() {
    let [input, output, scratch] =
        [Space::Input, Space::Output, Space::Scratch].map(|space| span(space, 0, 8));
    let ending =
        |call: &Call, step| fault(call, "doubling", |_, steps| steps.extend([Step::Wait, step]));
    let call = plain(2);
    assert_eq!(ending(&call, Step::Copy { from: output, into: input }), Fault::ReadOnly);
    assert_eq!(ending(&call, Step::Copy { from: scratch, into: output }), Fault::Unwritten);
    let shift = Step::Copy { from: output.slice(0, 4), into: output.slice(1, 4) };
    assert_eq!(ending(&call, shift), Fault::Conflict);
    let twice = Step::Reduce { left: input, right: output, into: output };
    assert_eq!(ending(&call, twice), Fault::WrongResult);

    let average = all_reduce(2, ReduceMode { finished: true, ..ReduceMode::default() });
    assert_eq!(ending(&average, Step::Finish { from: output, into: output }), Fault::Mixed);
    assert_eq!(fault(&average, "doubling", |_, steps| steps.truncate(1)), Fault::WrongResult);
}

#[test]
fn ranks_that_order_operands_differently_are_caught() {
    let unfused = all_reduce(2, ReduceMode { unfused: true, ..ReduceMode::default() });
    let swapped = fault(&unfused, "doubling", |rank, steps| {
        if let (0, Some(Step::Reduce { left, right, .. })) = (rank, steps.last_mut()) {
            std::mem::swap(left, right);
        }
    });
    assert_eq!(swapped, Fault::BitsDiffer);
    assert_eq!(check(&unfused, &schedules(&plain(2), "doubling", 1)), Err(Fault::Fused));
}

#[test]
fn a_fold_out_of_order_is_caught() {
    let call = all_reduce(4, ReduceMode { ordered: true, ..ReduceMode::default() });
    let mut segments = call.schedules(call.plan(None));
    assert_eq!(check(&call, &segments), Ok(()));
    for Schedule { steps, .. } in &mut segments[0] {
        let last = steps.iter().rposition(|step| matches!(step, Step::Reduce { .. })).unwrap();
        steps.swap(last - 1, last);
    }
    assert_eq!(check(&call, &segments), Err(Fault::OutOfOrder));
}

#[test]
fn a_rank_that_keeps_more_bits_than_it_sent_is_caught() {
    let narrowed = all_reduce(3, ReduceMode { narrowed: true, ..ReduceMode::default() });
    let apart = Call { hosts: hosts(3, 1), ..narrowed };
    let unrounded =
        fault(&apart, "ring", |_, steps| steps.retain(|step| !matches!(step, Step::Round { .. })));
    assert_eq!(unrounded, Fault::BitsDiffer);
}

#[test]
fn wrong_quantising_is_caught() {
    let call = all_reduce(2, ReduceMode { quantised: true, ..ReduceMode::default() });
    let right = call.schedules(call.plan(None));
    assert_eq!(check(&call, &right), Ok(()));

    let mut thrice = right.clone();
    let again = Step::Encode { from: span(Space::Output, 0, 4), into: span(Space::Wire, 0, 4) };
    thrice[0][0].steps.push(again);
    assert_eq!(check(&call, &thrice), Err(Fault::QuantisedTooOften));

    // Rank 1 keeps the sum that it computed, and not the one that it sent.
    let mut kept = right;
    assert!(matches!(kept[0][1].steps.pop(), Some(Step::Decode { with: None, .. })));
    assert_eq!(check(&call, &kept), Err(Fault::BitsDiffer));
}

#[test]
fn overlapping_segments_are_caught() {
    let mut segments = schedules(&plain(3), "ring", 2);
    segments.push(segments[0].clone());
    assert_eq!(check(&plain(3), &segments), Err(Fault::SegmentsOverlap));
}

#[test]
fn a_barrier_that_does_not_wait_between_rounds_is_caught() {
    let barrier = Call::new(Barrier, hosts(4, 4), 0);
    let hasty =
        fault(&barrier, "dissemination", |_, steps| steps.retain(|step| *step != Step::Wait));
    assert_eq!(hasty, Fault::LeftBarrierEarly);
}

#[test]
fn wrong_uses_of_the_arena_are_caught() {
    let direct = |plant: fn(usize, &mut Vec<Step>)| fault(&plain(4), "shared_direct", plant);
    // Three pieces are published, and then comes the first barrier.
    assert_eq!(direct(|_, steps| steps.swap(2, 3)), Fault::Conflict);
    assert_eq!(direct(|_, steps| _ = steps.remove(2)), Fault::Unwritten);
    assert_eq!(direct(|_, steps| steps.insert(3, Step::Barrier)), Fault::Unwritten);
    assert_eq!(
        direct(|rank, steps| steps.extend((rank == 1).then_some(Step::Barrier))),
        Fault::Deadlock
    );
    let readdress = |rank, steps: &mut Vec<Step>| {
        if let Step::Publish { reader, .. } = &mut steps[0] {
            *reader = Some(rank as u32);
        }
    };
    assert_eq!(direct(readdress), Fault::NotForThisRank);
}
