//! The collective calls that this rank has made in one group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::tag_counts::TagCounts;
use crate::frame::{CallId, Label};

/// How many finished calls keep their label, to answer peers that are behind.
const REMEMBERED: usize = 64;
/// How many tags with no unfinished call keep their labels, at least. Older ones keep only a count.
const REMEMBERED_TAGS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct CallLog {
    /// The default tag's calls stand apart, to spare most calls a lookup.
    untagged: Calls,
    tagged: BTreeMap<u32, Calls>,
    retired: TagCounts,
    /// How many tags stayed in `tagged` when some were last retired.
    kept: usize,
    /// Counts the uses of `tagged`.
    clock: u64,
}

impl CallLog {
    #[inline]
    fn under(&self, tag: u32) -> Option<&Calls> {
        if tag == 0 { Some(&self.untagged) } else { self.tagged.get(&tag) }
    }

    #[inline]
    fn under_mut(&mut self, tag: u32) -> &mut Calls {
        if tag == 0 { &mut self.untagged } else { self.use_tag(tag) }
    }

    fn use_tag(&mut self, tag: u32) -> &mut Calls {
        if self.tagged.len() >= 2 * self.kept.max(REMEMBERED_TAGS) {
            self.retire_old_tags();
        }
        let calls = self.tagged.entry(tag).or_insert_with(|| {
            let count = self.retired.take(tag);
            Calls { entered: count, completed: count, ..Calls::default() }
        });
        self.clock += 1;
        calls.last_used = self.clock;
        calls
    }

    #[cold]
    fn retire_old_tags(&mut self) {
        let idle = self.tagged.iter().filter(|(_, calls)| calls.completed == calls.entered);
        let mut idle: Vec<_> = idle.map(|(&tag, it)| (it.last_used, tag, it.entered)).collect();
        idle.sort_unstable();
        for &(_, tag, count) in idle.iter().rev().skip(REMEMBERED_TAGS) {
            self.tagged.remove(&tag);
            self.retired.insert(tag, count);
        }
        self.kept = self.tagged.len();
    }

    /// Records the next call under `tag`, and gives its number.
    #[inline]
    pub fn enter(&mut self, tag: u32, label: Label) -> u64 {
        self.under_mut(tag).enter(label)
    }

    #[inline]
    pub fn finish(&mut self, call: CallId) {
        self.under_mut(call.tag).finish(call.sequence);
    }

    /// The number of the last call under `tag` that has finished, with all before it.
    #[inline]
    pub fn completed(&self, tag: u32) -> u64 {
        self.under(tag).map_or_else(|| self.retired.get(tag), |calls| calls.completed)
    }

    /// The number of the latest call under `tag`, or 0.
    #[inline]
    pub fn entered(&self, tag: u32) -> u64 {
        self.under(tag).map_or_else(|| self.retired.get(tag), |calls| calls.entered)
    }

    /// The tags other than 0 that were used last, at most `most` of them, and whether that is all.
    pub fn latest_tags(&self, most: usize) -> (Vec<u32>, bool) {
        let mut tags: Vec<_> = self.tagged.iter().map(|(&tag, it)| (it.last_used, tag)).collect();
        tags.sort_unstable();
        let is_all = tags.len() <= most && self.retired.is_empty();
        (tags.iter().rev().take(most).map(|&(_, tag)| tag).collect(), is_all)
    }

    /// The call's label, if it has been entered and is still remembered.
    pub fn label(&self, call: CallId) -> Option<Label> {
        self.under(call.tag)?.label(call.sequence)
    }

    pub fn has_entered(&self, call: CallId) -> bool {
        call.sequence <= self.entered(call.tag)
    }

    pub fn has_finished(&self, call: CallId) -> bool {
        let retired = || self.has_entered(call);
        self.under(call.tag).map_or_else(retired, |calls| calls.has_finished(call.sequence))
    }

    /// The remembered calls, oldest first under each tag, and whether each has finished.
    pub fn recent(&self) -> impl Iterator<Item = (CallId, Label, bool)> {
        [(&0, &self.untagged)].into_iter().chain(&self.tagged).flat_map(|(&tag, calls)| {
            calls
                .recent()
                .map(move |(sequence, label, finished)| (CallId { tag, sequence }, label, finished))
        })
    }
}

/// The calls under one tag.
#[derive(Debug, Default)]
struct Calls {
    /// The latest call's sequence number.
    entered: u64,
    /// This call and all before it have finished.
    completed: u64,
    /// The label of each call up to the latest.
    recent: VecDeque<Label>,
    /// The calls that have finished while an earlier one has not.
    ahead: BTreeSet<u64>,
    last_used: u64,
}

impl Calls {
    #[inline]
    fn enter(&mut self, label: Label) -> u64 {
        if self.recent.len() > REMEMBERED + (self.entered - self.completed) as usize {
            self.recent.pop_front();
        }
        self.recent.push_back(label);
        self.entered += 1;
        self.entered
    }

    #[inline]
    fn finish(&mut self, sequence: u64) {
        // Testing for a lone call first takes 2% off an 8-byte all-reduce in shared memory.
        if sequence == self.entered && sequence == self.completed + 1 {
            self.completed = sequence;
        } else {
            self.finish_among_others(sequence);
        }
    }

    fn finish_among_others(&mut self, sequence: u64) {
        if self.completed < sequence && sequence <= self.entered {
            self.ahead.insert(sequence);
        }
        while self.ahead.remove(&(self.completed + 1)) {
            self.completed += 1;
        }
    }

    fn label(&self, sequence: u64) -> Option<Label> {
        let behind = usize::try_from(self.entered.checked_sub(sequence)?).ok()?;
        self.recent.iter().nth_back(behind).copied()
    }

    fn recent(&self) -> impl Iterator<Item = (u64, Label, bool)> {
        let first = self.entered + 1 - self.recent.len() as u64;
        (first..)
            .zip(&self.recent)
            .map(|(sequence, &label)| (sequence, label, self.has_finished(sequence)))
    }

    fn has_finished(&self, sequence: u64) -> bool {
        sequence <= self.completed || self.ahead.contains(&sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_call_keeps_its_label_and_holds_back_the_count() {
        let mut calls = Calls::default();
        for number in 1..=500 {
            assert_eq!(calls.enter(Label(number, 0)), number);
            if number != 200 {
                calls.finish(number);
            }
        }
        assert_eq!(
            (calls.completed, calls.label(200), calls.label(100)),
            (199, Some(Label(200, 0)), None)
        );
        calls.finish(200);
        assert_eq!((calls.completed, calls.label(501)), (500, None));
    }

    #[test]
    fn an_old_tag_keeps_its_count_and_an_unfinished_one_its_labels() {
        let (mut log, call) = (CallLog::default(), |tag, sequence| CallId { tag, sequence });
        log.enter(7000, Label(7, 7));
        for sequence in 1..=3 {
            for tag in 1..=1000 {
                assert_eq!(log.enter(tag, Label(sequence, 0)), sequence);
                log.finish(call(tag, sequence));
                assert!(log.tagged.len() <= 2 * (REMEMBERED_TAGS + 2));
            }
        }
        assert_eq!((log.completed(5), log.label(call(5, 3))), (3, None));
        assert!(log.has_finished(call(5, 3)) && !log.has_entered(call(5, 4)));
        assert_eq!(log.label(call(1001 - REMEMBERED_TAGS as u32, 3)), Some(Label(3, 0)));
        assert_eq!(log.label(call(7000, 1)), Some(Label(7, 7)));
        assert_eq!(log.latest_tags(2), (vec![1000, 999], false));
    }

    #[test]
    fn calls_finish_in_any_order() {
        let mut calls = Calls::default();
        for number in 1..=5 {
            calls.enter(Label(number, 0));
        }
        let mut finish = |sequence| {
            calls.finish(sequence);
            let finished = calls.recent().filter(|call| call.2).map(|call| call.0);
            (calls.completed, finished.collect::<Vec<_>>())
        };
        assert_eq!(finish(6), (0, vec![]));
        assert_eq!(finish(4), (0, vec![4]));
        assert_eq!(finish(2), (0, vec![2, 4]));
        assert_eq!(finish(1), (2, vec![1, 2, 4]));
        assert_eq!(finish(1), (2, vec![1, 2, 4]));
        assert_eq!(finish(3), (4, vec![1, 2, 3, 4]));
        assert_eq!(finish(5), (5, vec![1, 2, 3, 4, 5]));
    }
}
