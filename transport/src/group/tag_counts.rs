//! How many calls have been made under each tag that is no longer in use.
//!
//! A count cannot be forgotten, because the ranks would not all forget it at the same call, and would
//! then number the tag's next call differently. But programs that use many tags count them up, so
//! neighbouring tags with equal counts share one entry.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy)]
#[repr(Rust, packed(4))]
struct Run {
    last: u32,
    count: u64,
}

/// Runs of tags, by their first.
#[derive(Debug, Default)]
pub(super) struct TagCounts(BTreeMap<u32, Run>);

impl TagCounts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn run_of(&self, tag: u32) -> Option<(u32, Run)> {
        let (&first, &run) = self.0.range(..=tag).next_back()?;
        (tag <= run.last).then_some((first, run))
    }

    pub fn get(&self, tag: u32) -> u64 {
        self.run_of(tag).map_or(0, |(_, run)| run.count)
    }

    /// Removes a tag, and gives its count.
    pub fn take(&mut self, tag: u32) -> u64 {
        let Some((first, run)) = self.run_of(tag) else { return 0 };
        self.0.remove(&first);
        if first < tag {
            self.0.insert(first, Run { last: tag - 1, ..run });
        }
        if tag < run.last {
            self.0.insert(tag + 1, run);
        }
        run.count
    }

    /// Adds a tag that is not here.
    pub fn insert(&mut self, tag: u32, count: u64) {
        let joins = |tag: Option<u32>| self.run_of(tag?).filter(|(_, run)| { run.count } == count);
        let (before, after) = (joins(tag.checked_sub(1)), joins(tag.checked_add(1)));
        if let Some((first, _)) = after {
            self.0.remove(&first);
        }
        let last = after.map_or(tag, |(_, run)| run.last);
        self.0.insert(before.map_or(tag, |(first, _)| first), Run { last, count });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_counts_like_an_array_and_has_one_entry_for_each_run(
            uses in prop::collection::vec(0..12_usize, 0..60),
            base in prop::sample::select(vec![0, u32::MAX - 11]),
        ) {
            let (mut counts, mut array) = (TagCounts::default(), [0; 12]);
            for index in uses {
                let tag = base + index as u32;
                assert_eq!(counts.take(tag), array[index]);
                array[index] += 1;
                counts.insert(tag, array[index]);
                assert!((0..12).all(|index| counts.get(base + index) == array[index as usize]));
                assert_eq!(counts.0.len(), array.chunk_by(u64::eq).filter(|run| run[0] > 0).count());
            }
        }
    }
}
