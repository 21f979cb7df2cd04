//! The collective calls that a rank has made in one group under one tag.

use std::collections::VecDeque;

use super::Label;

/// How many finished calls keep their label, to answer peers that are behind.
const REMEMBERED: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Calls {
    /// The latest call's sequence number.
    pub entered: u64,
    /// This call and all before it have finished.
    pub completed: u64,
    /// The label of each call up to the latest, and whether it has finished.
    recent: VecDeque<(Label, bool)>,
}

impl Calls {
    #[inline]
    pub fn enter(&mut self, label: Label) -> u64 {
        if self.recent.len() > REMEMBERED + (self.entered - self.completed) as usize {
            self.recent.pop_front();
        }
        self.recent.push_back((label, false));
        self.entered += 1;
        self.entered
    }

    #[inline]
    pub fn finish(&mut self, sequence: u64) {
        if let Some(index) = self.index(sequence) {
            self.recent[index].1 = true;
        }
        while self.index(self.completed + 1).is_some_and(|index| self.recent[index].1) {
            self.completed += 1;
        }
    }

    pub fn label(&self, sequence: u64) -> Option<Label> {
        self.index(sequence).map(|index| self.recent[index].0)
    }

    pub fn recent(&self) -> impl Iterator<Item = (u64, Label, bool)> {
        let first = self.entered + 1 - self.recent.len() as u64;
        (first..)
            .zip(&self.recent)
            .map(|(sequence, &(label, finished))| (sequence, label, finished))
    }

    pub fn has_finished(&self, sequence: u64) -> bool {
        sequence <= self.completed || self.index(sequence).is_some_and(|index| self.recent[index].1)
    }

    #[inline]
    fn index(&self, sequence: u64) -> Option<usize> {
        let behind = usize::try_from(self.entered.checked_sub(sequence)?).ok()?;
        self.recent.len().checked_sub(behind)?.checked_sub(1)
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
}
