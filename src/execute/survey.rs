//! A finished survey, as it is taken out from under the lock to be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use allfold_transport::Loss;
use allfold_transport::engine::{Answers, Engine, GroupKey};
use allfold_transport::wire::Wire;

use super::blame;
use super::group::{Group, Groups};
use crate::Operation;
use crate::status::RankState::{Left, Silent, Unknown};
use crate::status::{Answer, Findings, Report};

pub(crate) struct Survey {
    group: Arc<Group>,
    answers: Answers,
    losses: BTreeMap<usize, Loss>,
    failure: Option<String>,
}

impl Survey {
    pub(super) fn new(engine: &Engine, groups: &Groups, key: GroupKey, answers: Answers) -> Self {
        let group = groups.shared(key).clone();
        let losses = (0..group.size()).filter_map(|rank| Some((rank, engine.loss(key, rank)?)));
        let failure = |it| blame::failure(&group, Operation::named("a call"), it).to_string();
        Self { answers, losses: losses.collect(), failure: engine.failure(key).map(failure), group }
    }

    pub fn findings(&self) -> Findings {
        let answer = |rank| (self.group.peer(rank), self.answer(rank));
        let answers = (0..self.group.size()).map(answer).collect();
        Findings { group: self.group.id, answers, failure: self.failure.clone() }
    }

    fn answer(&self, rank: usize) -> Answer {
        let (state, reason) = match (self.answers.by_rank.get(&rank), self.losses.get(&rank)) {
            (Some(bytes), _) if bytes.is_empty() => return Answer::NotJoined,
            (Some(bytes), _) => match Report::decode(bytes) {
                Ok(report) => return Answer::Report(report),
                Err(_) => (Silent, "gives an answer that cannot be read"),
            },
            (None, None) if rank < self.answers.asked_below => (Silent, "does not answer"),
            (None, None) => (Unknown, "could not be asked"),
            (None, Some(Loss::Left)) => (Left, "has left the group"),
            (None, Some(Loss::Quit { reason })) => {
                return Answer::Absent(Left, format!("has left the group: {reason}"));
            }
            (None, Some(Loss::Closed)) => (Silent, "has closed its connection"),
            (None, Some(Loss::Refused { .. })) => (Silent, "has exited"),
            (None, Some(Loss::Vanished { .. } | Loss::Unreachable { .. })) => {
                (Silent, "cannot be reached")
            }
            (None, Some(Loss::Garbled { .. })) => (Silent, "has broken the protocol"),
        };
        Answer::Absent(state, reason.to_owned())
    }
}
