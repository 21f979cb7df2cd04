//! The collective calls that a rank has made in one group under one tag.

use std::collections::{BTreeSet, VecDeque};

use super::Label;

/// How many finished calls keep their label, to answer peers that are behind.
const REMEMBERED: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Calls {
    /// The latest call's sequence number.
    pub entered: u64,
    /// This call and all before it have finished.
    pub completed: u64,
    /// The label of each call up to the latest.
    recent: VecDeque<Label>,
    /// The calls that have finished while an earlier one has not.
    ahead: BTreeSet<u64>,
}

impl Calls {
    #[inline]
    pub fn enter(&mut self, label: Label) -> u64 {
        if self.recent.len() > REMEMBERED + (self.entered - self.completed) as usize {
            self.recent.pop_front();
        }
        self.recent.push_back(label);
        self.entered += 1;
        self.entered
    }

    #[inline]
    pub fn finish(&mut self, sequence: u64) {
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

    pub fn label(&self, sequence: u64) -> Option<Label> {
        let behind = usize::try_from(self.entered.checked_sub(sequence)?).ok()?;
        self.recent.iter().nth_back(behind).copied()
    }

    pub fn recent(&self) -> impl Iterator<Item = (u64, Label, bool)> {
        let first = self.entered + 1 - self.recent.len() as u64;
        (first..)
            .zip(&self.recent)
            .map(|(sequence, &label)| (sequence, label, self.has_finished(sequence)))
    }

    pub fn has_finished(&self, sequence: u64) -> bool {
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
