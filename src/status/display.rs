//! A group's status as text.

use std::fmt;

use super::words::{Elapsed, Printable, list, with_verb};
use super::{CallStatus, GroupStatus, RankState, RankStatus, report};

/// The most calls, and the most ranks, that the text has a line for.
const MAX_LINES: usize = 12;

impl GroupStatus {
    fn ranks_that_are(&self, state: RankState) -> Vec<usize> {
        self.ranks.iter().filter(|rank| rank.state == state).map(|rank| rank.peer.rank).collect()
    }

    /// The ranks whose activity explains the waits. Those that wait for nobody come first.
    fn late_ranks(&self) -> Vec<&RankStatus> {
        let (mut is_late, mut waits) =
            (vec![false; self.ranks.len()], vec![false; self.ranks.len()]);
        for call in &self.calls {
            for (ranks, marks) in [(&call.late, &mut is_late), (&call.waiting, &mut waits)] {
                ranks.iter().for_each(|&rank| _ = marks.get_mut(rank).map(|mark| *mark = true));
            }
        }
        let ranks = self.ranks.iter().enumerate();
        let mut late_ranks: Vec<_> =
            ranks.filter(|(at, rank)| is_late[*at] || rank.state == RankState::Silent).collect();
        late_ranks.sort_by_key(|&(at, _)| waits[at]);
        late_ranks.into_iter().map(|(_, rank)| rank).collect()
    }
}

impl CallStatus {
    /// Whom the call waits for. `name` gives the words for some ranks.
    pub(super) fn obstacle(&self, silent: &[usize], name: impl Fn(&[usize]) -> String) -> String {
        let says = |ranks: &[usize], one, many| {
            (!ranks.is_empty()).then(|| with_verb(name(ranks), ranks.len(), one, many))
        };
        if self.sequence.is_none() {
            let whom = if self.late.is_empty() { "any rank".into() } else { name(&self.late) };
            let waits = with_verb(list("rank", &self.waiting), self.waiting.len(), "waits", "wait");
            return format!("{waits} for {whom}");
        }
        let parts = [
            says(&self.late, "has not entered it", "have not entered it"),
            says(silent, "does not answer", "do not answer"),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() { "every rank has entered it".into() } else { parts.join(", and ") }
    }

    pub(super) fn title(&self) -> String {
        report::title(&self.operation, self.sequence, self.tag)
    }
}

impl fmt::Display for GroupStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.ranks.len();
        write!(f, "group {:016x}, of {size} rank{}", self.id, if size == 1 { "" } else { "s" })?;
        let mut line = |text: String| write!(f, "\n  {}", Printable(&text));
        if let Some(failure) = &self.failure {
            line(format!("it has ended: {failure}"))?;
        } else if self.calls.is_empty() {
            line("no call is in progress".into())?;
        }
        let silent = self.ranks_that_are(RankState::Silent);
        for call in self.calls.iter().take(MAX_LINES) {
            let obstacle = call.obstacle(&silent, |ranks| list("rank", ranks));
            line(format!("{} has waited {}: {obstacle}", call.title(), Elapsed(call.waited)))?;
            line(format!("  {} called {}", list("rank", &call.waiting), call.call))?;
        }
        if self.calls.len() > MAX_LINES {
            line(format!("and {} more calls", self.calls.len() - MAX_LINES))?;
        }
        let mut late_ranks = self.late_ranks();
        if late_ranks.is_empty() && self.calls.is_empty() {
            late_ranks.extend(self.ranks.first());
        }
        for rank in late_ranks.iter().take(MAX_LINES) {
            line(format!("{} {}", rank.peer, rank.activity))?;
        }
        if late_ranks.len() > MAX_LINES {
            line(format!("and {} more ranks", late_ranks.len() - MAX_LINES))?;
        }
        for (state, one, many) in [
            (RankState::Left, "has left the group", "have left the group"),
            (RankState::Unknown, "could not be asked", "could not be asked"),
        ] {
            let ranks = self.ranks_that_are(state);
            if !ranks.is_empty() {
                line(with_verb(list("rank", &ranks), ranks.len(), one, many))?;
            }
        }
        Ok(())
    }
}
