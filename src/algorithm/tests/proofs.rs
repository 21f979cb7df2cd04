//! Every algorithm passes the checker.

use super::call::{COLLECTIVES, Call, hosts, modes, scrambled_hosts};
use super::checker::check;
use super::memory::mark;
use super::model::{Link, time_at_depths_ns};
use crate::algorithm::Collective::{self, *};
use crate::algorithm::{Algorithm, Hosts, Plan, select};

/// Every mode, in and out of place, even and uneven.
fn forms(collective: Collective, size: usize) -> Vec<Call> {
    let plain = Call::new(collective, hosts(size, size), 0);
    let mut forms = vec![plain.clone()];
    if matches!(collective, AllReduce | Reduce | AllGather | Scan | ExclusiveScan) {
        forms.push(Call { in_place: true, ..plain });
    }
    if has_blocks(collective) {
        forms.extend(forms.clone().into_iter().map(|form| Call { uneven: true, ..form }));
    }
    let treated = |form: Call| modes(collective).map(move |mode| Call { mode, ..form.clone() });
    forms.into_iter().flat_map(treated).collect()
}

fn has_blocks(collective: Collective) -> bool {
    matches!(collective, AllGather | Gather | Scatter | ReduceScatter | AllToAll)
}

/// Gives a form the hosts, root, count and number of segments that `seed` picks.
fn vary(form: &Call, seed: u64) -> (Call, usize) {
    let pick = |salt: u64, among: usize| (mark(mark(seed) ^ salt) % among as u64) as usize;
    let size = form.size();
    let hosts = match pick(1, 5) {
        0 => hosts(size, size),
        1 => hosts(size, 1 + pick(2, 8)),
        2 => Hosts::new((0..size).map(|rank| rank % 3), true),
        _ => scrambled_hosts(size),
    };
    let segments = [1, 1, 2, 3][pick(3, if size > 64 { 3 } else { 4 })];
    let count = match form.collective {
        Barrier => 0,
        AllReduce => {
            [0, 1, size - 1, size + 1, segments * size + 3, segments * size + 3][pick(4, 6)]
        }
        _ => [0, 1, 2, 3, 5, 7][pick(4, if size > 64 { 3 } else { 6 })],
    };
    let has_root = matches!(form.collective, Broadcast | Reduce | Gather | Scatter);
    let root = if has_root { [0, size - 1, pick(5, size), pick(6, size)][pick(7, 4)] } else { 0 };
    (Call { hosts, root, count, ..form.clone() }, segments)
}

/// Checks each algorithm on `forms` of each collective, `variants` times each.
fn prove(size: usize, variants: usize, forms: impl Fn(Collective) -> Vec<Call>) {
    let mut seed = (size as u64) << 32;
    for form in COLLECTIVES.into_iter().flat_map(forms) {
        for algorithm in form.algorithms() {
            for _ in 0..variants {
                seed += 1;
                let (mut call, segments) = vary(&form, seed);
                // These add p² terms for each element, and treat all elements alike.
                if size > 64 && algorithm.name().ends_with("one_shot") {
                    call.count = call.count.min(3);
                }
                let can_be_cut = call.shape(0).agreed_blocks().is_some();
                let plan =
                    Plan { algorithm, segments: if can_be_cut { segments } else { 1 }, depth: 1 };
                assert_eq!(check(&call, &call.schedules(plan)), Ok(()), "{plan:?} for {call:?}");
            }
        }
    }
}

#[test]
fn every_form_is_right_at_every_size_to_64() {
    for size in 1..=64 {
        prove(size, if size <= 12 { 16 } else { 1 }, |collective| forms(collective, size));
    }
}

#[test]
fn large_worlds_are_right() {
    for size in [65, 100, 127, 128, 129, 257, 1025] {
        prove(size, 1, |collective| {
            let mut forms = forms(collective, size);
            vec![forms.swap_remove(mark(size as u64) as usize % forms.len())]
        });
    }
}

#[test]
fn all_ranks_select_the_same_plan_and_it_is_right() {
    let mut seed = 0;
    for size in [1, 2, 3, 5, 8, 17] {
        for form in COLLECTIVES.into_iter().flat_map(|collective| forms(collective, size)) {
            // Huge elements reach the plans of large calls with few cells to check.
            for element_bytes in [1, 1 << 10, 1 << 16, 1 << 20] {
                seed += 1;
                let mut call = Call { element_bytes, ..vary(&form, seed).0 };
                (call.hosts.crowded, call.hosts.shared_memory) = (seed % 3 == 0, seed % 5 > 1);
                let is_encoded = call.mode.narrowed || call.mode.quantised;
                call.arena = (seed % 7 > 0 && !is_encoded).then_some(2 * size * element_bytes);
                let plan = call.plan(None);
                assert!(plan.segments >= 1 && (1..=8).contains(&plan.depth), "{plan:?}");
                for shape in (0..size).map(|rank| call.shape(rank)) {
                    assert!(plan.algorithm.supports(&shape));
                    assert_eq!(select(&shape, &call.hosts, None, call.arena), plan, "{call:?}");
                }
                assert_eq!(check(&call, &call.schedules(plan)), Ok(()), "{plan:?} for {call:?}");
            }
        }
    }
}

#[test]
fn ranks_of_unequal_depths_finish() {
    let mut seed = 0;
    for size in [2, 3, 5, 9] {
        for form in COLLECTIVES.into_iter().flat_map(|collective| forms(collective, size)) {
            // A call in the arena has one segment at a time.
            for algorithm in form.algorithms().into_iter().filter(|it| !it.uses_arena()) {
                seed += 1;
                let call = vary(&form, seed).0;
                let segments = if call.shape(0).agreed_blocks().is_some() { 7 } else { 1 };
                let depth = |rank| [1, 1, 2, 3, 7][mark(seed << 8 | rank as u64) as usize % 5];
                let depths: Vec<_> = (0..size).map(depth).collect();
                let plan = Plan { algorithm, segments, depth: 1 };
                time_at_depths_ns(&call, plan, Link::network(1.0), &depths);
            }
        }
    }
}

#[test]
fn a_forced_algorithm_applies_only_where_it_can() {
    let even = Call::new(AllToAll, hosts(4, 4), 8);
    let uneven = Call { uneven: true, ..even.clone() };
    let (bruck, ring) = (Algorithm::from_name("bruck"), Algorithm::from_name("ring"));
    assert_eq!(even.plan(bruck).algorithm.name(), "bruck");
    assert_eq!(even.plan(ring), even.plan(None));
    assert_eq!(uneven.plan(bruck), uneven.plan(None));
    assert_eq!(Algorithm::from_name("rung"), None);
}
