//! Turns the ranks' answers into a group's status, or into a warning of a stall.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allfold_transport::engine::CallId;

use super::report::{Activity, Report};
use super::words::{Printable, list, with_verb};
use super::{CallStatus, GroupStatus, RankState, RankStatus};
use crate::Peer;

/// The most ranks whose hosts and processes a warning names.
const MAX_NAMED: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    Report(Report),
    NotJoined,
    /// It sent no report. The text says why, and is written to follow the rank's name.
    Absent(RankState, String),
}

impl Answer {
    fn state(&self) -> RankState {
        if let Self::Absent(state, _) = self { *state } else { RankState::Answering }
    }
}

/// The outcome of one survey.
#[derive(Debug)]
pub(crate) struct Findings {
    pub group: u64,
    /// By rank.
    pub answers: Vec<(Peer, Answer)>,
    pub failure: Option<String>,
}

impl Findings {
    pub fn status(&self) -> GroupStatus {
        let mut calls = BTreeMap::new();
        for (rank, report) in self.reports() {
            // A message that is only posted holds nobody up.
            let waits =
                report.unfinished.iter().filter(|it| it.is_awaited || it.sequence.is_some());
            for activity in waits.filter(|it| it.group == self.group) {
                let key = (activity.sequence, activity.tag, &activity.call);
                let call = calls.entry(key).or_insert_with(|| self.call(activity));
                call.waited = call.waited.max(activity.age);
                if call.waiting.last() != Some(&rank) {
                    call.waiting.push(rank);
                }
            }
        }
        let mut calls: Vec<_> = calls.into_values().collect();
        calls.sort_by_key(|call| Reverse(call.waited));
        let rank = |(peer, answer): &(Peer, Answer)| RankStatus {
            peer: peer.clone(),
            state: answer.state(),
            activity: self.describe(peer.rank),
        };
        let ranks = self.answers.iter().map(rank).collect();
        GroupStatus { id: self.group, calls, ranks, failure: self.failure.clone() }
    }

    /// The warning for the call in which rank `me` has `waited`. `long` is the threshold for a warning.
    pub fn warning(
        &self,
        me: usize,
        activity: &Activity,
        (waited, long): (Duration, Duration),
    ) -> String {
        let call = CallStatus { waiting: vec![me], ..self.call(activity) };
        let is_silent = |&rank: &usize| self.answers[rank].1.state() == RankState::Silent;
        let silent: Vec<_> = (0..self.answers.len()).filter(is_silent).collect();
        let obstacle = call.obstacle(&silent, |ranks| self.name(ranks));
        let mut text = format!("{} has waited {waited:?}: {obstacle}", call.title());
        let mut named = None;
        if let Some(&late) = call.late.first() {
            text += &format!(". Rank {late} {}", self.describe(late));
            named = Some(late);
            if let Some(cause) = self.last_in_chain(me, late) {
                let peer = &self.answers[cause].0;
                text += &format!(". The waits lead to {peer}, which {}", self.describe(cause));
                named = Some(cause);
            }
        }
        if activity.sequence.is_none() {
            text += &self.other_waits(me, named, long);
        }
        Printable(&text).to_string()
    }

    /// One warning covers all of a group's messages. This adds the other ranks that have waited
    /// `long` for one, and the ranks at the ends of those waits, except the one already `named`.
    fn other_waits(&self, me: usize, named: Option<usize>, long: Duration) -> String {
        let (mut waiting, mut awaited) = (BTreeSet::new(), BTreeSet::new());
        for (rank, report) in self.reports() {
            for it in report.unfinished.iter().filter(|it| it.group == self.group) {
                if it.is_awaited && it.age >= long && !it.peers.is_empty() {
                    waiting.insert(rank);
                    awaited.extend(self.late_for(it));
                }
            }
        }
        let (mut text, others) = (String::new(), waiting.iter().copied().filter(|&it| it != me));
        let others = Vec::from_iter(others);
        if !others.is_empty() {
            let ranks = list("Rank", &others);
            text =
                format!(". {} for a message too", with_verb(ranks, others.len(), "waits", "wait"));
        }
        for &end in awaited.difference(&waiting).filter(|&&it| Some(it) != named).take(MAX_NAMED) {
            let peer = &self.answers[end].0;
            text += &format!(". A wait leads to {peer}, which {}", self.describe(end));
        }
        text
    }

    fn reports(&self) -> impl Iterator<Item = (usize, &Report)> {
        self.answers.iter().filter_map(|(peer, answer)| match answer {
            Answer::Report(report) => Some((peer.rank, report)),
            _ => None,
        })
    }

    /// A call in this group, with nobody in it yet.
    fn call(&self, activity: &Activity) -> CallStatus {
        let Activity { name, call, tag, sequence, age, .. } = activity.clone();
        let (waiting, late) = (Vec::new(), self.late_for(activity));
        CallStatus { operation: name, sequence, tag, call, waited: age, waiting, late }
    }

    fn late_for(&self, activity: &Activity) -> Vec<usize> {
        let Some(sequence) = activity.sequence else {
            let peers = activity.peers.iter().copied();
            return peers.filter(|&rank| rank < self.answers.len()).collect();
        };
        let is_late = |(_, answer): &&(Peer, Answer)| match answer {
            Answer::Report(report) => report.is_late_for(CallId { tag: activity.tag, sequence }),
            Answer::NotJoined => true,
            Answer::Absent(..) => false,
        };
        self.answers.iter().filter(is_late).map(|(peer, _)| peer.rank).collect()
    }

    /// Follows ranks that each wait for a message of the next, from `first` to one that does not or
    /// that closes a circle.
    fn last_in_chain(&self, me: usize, first: usize) -> Option<usize> {
        let mut seen = BTreeSet::from([me, first]);
        let next = |&rank: &usize| {
            let Answer::Report(report) = &self.answers[rank].1 else { return None };
            let current = report.current().filter(|it| it.group == self.group)?;
            let is_new = |&&next: &&usize| next < self.answers.len() && seen.insert(next);
            current.peers.first().filter(is_new).copied()
        };
        std::iter::successors(Some(first), next).skip(1).last()
    }

    fn describe(&self, rank: usize) -> String {
        match &self.answers[rank].1 {
            Answer::Report(report) => report.describe(self.group),
            Answer::NotJoined => "has not made this group yet".to_owned(),
            Answer::Absent(_, reason) => reason.clone(),
        }
    }

    fn name(&self, ranks: &[usize]) -> String {
        if ranks.len() > MAX_NAMED {
            return list("rank", ranks);
        }
        let peers: Vec<_> = ranks.iter().map(|&rank| self.answers[rank].0.to_string()).collect();
        peers.join(" and ")
    }
}
