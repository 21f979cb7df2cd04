//! The collective calls that this rank has made in one group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::frame::{CallId, Label};

/// How many finished calls keep their label, to answer peers that are behind.
const REMEMBERED: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct CallLog {
    /// The default tag's calls stand apart, to spare most calls a lookup.
    untagged: Calls,
    tagged: BTreeMap<u32, Calls>,
}

impl CallLog {
    #[inline]
    fn under(&self, tag: u32) -> Option<&Calls> {
        if tag == 0 { Some(&self.untagged) } else { self.tagged.get(&tag) }
    }

    #[inline]
    fn under_mut(&mut self, tag: u32) -> &mut Calls {
        if tag == 0 { &mut self.untagged } else { self.tagged.entry(tag).or_default() }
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
        self.under(tag).map_or(0, |calls| calls.completed)
    }

    /// The call's label, if it has been entered and is still remembered.
    pub fn label(&self, call: CallId) -> Option<Label> {
        self.under(call.tag)?.label(call.sequence)
    }

    pub fn has_entered(&self, call: CallId) -> bool {
        self.under(call.tag).is_some_and(|calls| call.sequence <= calls.entered)
    }

    pub fn has_finished(&self, call: CallId) -> bool {
        self.under(call.tag).is_some_and(|calls| calls.has_finished(call.sequence))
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
