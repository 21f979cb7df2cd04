//! Chooses the fewest ranks to leave out, so that no pair that is cut off from each other remains.
//! That is a minimum vertex cover.

use std::collections::BTreeMap;

use crate::frame::RankSet;

/// The exact search takes 2 to the power of this many steps. Further ranks are chosen greedily.
const MAX_EXACT: usize = 12;

/// Each pair has its lower rank first. Among equal choices, the higher rank is left out.
pub(super) fn cover(pairs: &[(usize, usize)]) -> RankSet {
    let mut chosen = greedy(pairs.to_vec());
    chosen.truncate(chosen.len().saturating_sub(MAX_EXACT));
    let mut chosen: RankSet = chosen.into_iter().collect();
    let is_open = |&(low, high): &(usize, usize)| !chosen.contains(low) && !chosen.contains(high);
    let open: Vec<_> = pairs.iter().copied().filter(is_open).collect();
    for rank in (0..=MAX_EXACT).find_map(|most| exact(&open, most)).into_iter().flatten() {
        chosen.insert(rank);
    }
    chosen
}

/// Again and again, the rank that is in the most pairs.
fn greedy(mut pairs: Vec<(usize, usize)>) -> Vec<usize> {
    let next = || {
        let mut counts = BTreeMap::<usize, usize>::new();
        for rank in pairs.iter().flat_map(|&(low, high)| [low, high]) {
            *counts.entry(rank).or_default() += 1;
        }
        let (rank, _) = counts.into_iter().max_by_key(|&(_, count)| count)?;
        pairs = without(&pairs, rank);
        Some(rank)
    };
    std::iter::from_fn(next).collect()
}

/// A cover of at `most` so many ranks, if there is one.
fn exact(pairs: &[(usize, usize)], most: usize) -> Option<Vec<usize>> {
    let Some(&(low, high)) = pairs.first() else { return Some(Vec::new()) };
    let rest = most.checked_sub(1)?;
    [high, low].into_iter().find_map(|rank| {
        let mut cover = exact(&without(pairs, rank), rest)?;
        cover.push(rank);
        Some(cover)
    })
}

fn without(pairs: &[(usize, usize)], rank: usize) -> Vec<(usize, usize)> {
    pairs.iter().copied().filter(|&(low, high)| low != rank && high != rank).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_graph_of_five_ranks_gets_a_smallest_cover() {
        let all: Vec<_> = (0..5).flat_map(|high| (0..high).map(move |low| (low, high))).collect();
        for graph in 0..1 << all.len() {
            let pairs: Vec<_> =
                (0..all.len()).filter(|bit| graph >> bit & 1 == 1).map(|bit| all[bit]).collect();
            let covers = |set: &u32| pairs.iter().all(|(a, b)| (set >> a | set >> b) & 1 == 1);
            let chosen = cover(&pairs).iter().map(|rank| 1 << rank).sum();
            let fewest = (0..32).filter(covers).map(u32::count_ones).min();
            assert!(covers(&chosen) && Some(chosen.count_ones()) == fewest, "{pairs:?}");
        }
    }

    #[test]
    fn two_racks_that_are_cut_apart_lose_the_smaller() {
        let pairs: Vec<_> = (0..20).flat_map(|low| (20..50).map(move |high| (low, high))).collect();
        assert_eq!(cover(&pairs), (0..20).collect());
    }
}
