//! Says what this rank is doing when a survey asks, and reads what the others have said.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use allfold_transport::Loss;
use allfold_transport::engine::{Answers, CallId, Engine, GroupKey, Label, Question};
use allfold_transport::wire::Wire;

use super::blame;
use super::group::{Group, Groups};
use super::request::{Request, Requests, State};
use super::signature::Signature;
use super::subject::Exchange;
use crate::Operation;
use crate::status::RankState::{Left, Silent, Unknown};
use crate::status::{Activity, Answer, Findings, Report};

/// The most unfinished calls of each sort in a report. These limits keep it to a few KiB.
const MAX_CALLS: usize = 8;
const MAX_TAGS: usize = 32;
const MAX_PEERS: usize = 32;

/// What the engine does not remember of a call.
#[derive(Clone, Copy)]
pub(super) enum Begun {
    Collective { tag: u32 },
    Exchange(Exchange),
}

/// Keeps this rank's last call. A call only leaves a note here, and the timers read the clock.
#[derive(Default)]
pub(super) struct Reporter {
    /// The last call, if it has begun since the timers ran.
    new: Option<(GroupKey, Begun)>,
    last: Option<(u64, Last)>,
    /// When the timers last found that a call was unfinished, or had been.
    active: Option<Instant>,
    was_busy: bool,
}

#[derive(Clone, Copy)]
enum Last {
    Collective(CallId, Label),
    Exchange(Exchange),
}

impl Reporter {
    #[inline(always)]
    pub fn note(&mut self, key: GroupKey, call: Begun) {
        self.new = Some((key, call));
    }

    /// Completes the note of the last call, which must be done before its group is left.
    pub fn settle(&mut self, engine: &Engine, groups: &Groups) {
        let Some((key, begun)) = self.new.take() else { return };
        let last = match begun {
            Begun::Collective { tag } => {
                let call = CallId { tag, sequence: engine.entered(key, tag) };
                engine.label(key, call).map(|label| Last::Collective(call, label))
            }
            Begun::Exchange(exchange) => Some(Last::Exchange(exchange)),
        };
        (self.last, self.was_busy) = (last.map(|last| (groups[key].id, last)), true);
    }

    pub fn handle_time(&mut self, engine: &Engine, groups: &Groups, is_busy: bool, now: Instant) {
        self.settle(engine, groups);
        if std::mem::replace(&mut self.was_busy, is_busy) {
            self.active = Some(now);
        }
    }

    pub fn answer(
        &self,
        engine: &mut Engine,
        (groups, requests): (&Groups, &mut Requests),
        question: Question,
        now: Instant,
    ) {
        let key = question.group;
        let unfinished = telling_calls(requests, key).into_iter();
        let unfinished = unfinished.filter_map(|it| activity(groups, it, now)).collect::<Vec<_>>();
        let (mut tags, has_all_tags) = engine.latest_tags(key, MAX_TAGS);
        tags.extend([0].into_iter().chain(question.stall.and_then(|it| Some(it.call?.tag))));
        tags.extend(unfinished.iter().filter(|it| it.sequence.is_some()).map(|it| it.tag));
        let latest = |tag| CallId { tag, sequence: engine.entered(key, tag) };
        let entered = BTreeSet::from_iter(tags).into_iter().map(latest).collect();
        let idle = self.active.map_or(Duration::ZERO, |at| now.saturating_duration_since(at));
        let last = self.last.and_then(|(group, last)| describe(group, last, idle));
        engine.answer(question, Report { entered, has_all_tags, unfinished, last }.encode());
    }
}

/// A few unfinished calls, oldest first. In the group, they are the first collective under each tag,
/// and the first and the last messages. Elsewhere, they are the first collective and the last message.
fn telling_calls(requests: &mut Requests, key: GroupKey) -> Vec<&Request> {
    let mut all: Vec<_> = requests.unfinished().map(|(_, request)| &*request).collect();
    all.sort_by_key(|it| (it.timer.began(), it.operation.sequence));
    let (mut tags, mut sorts) = (BTreeSet::new(), <[Vec<usize>; 4]>::default());
    for (index, request) in all.iter().enumerate() {
        let sort = match (&request.state, request.group == key) {
            (State::Collective(running), true) if tags.insert(running.call().tag) => 0,
            (State::Collective(_), true) => continue,
            (State::Collective(_), false) => 1,
            (_, true) => 2,
            (_, false) => 3,
        };
        sorts[sort].push(index);
    }
    let [collectives, other_collectives, messages, other_messages] = &sorts;
    let firsts = collectives.iter().take(MAX_CALLS).chain(messages.iter().take(MAX_CALLS));
    let ends = [other_collectives.first(), messages.last(), other_messages.last()];
    let chosen = BTreeSet::from_iter(firsts.chain(ends.into_iter().flatten()));
    chosen.into_iter().map(|&index| all[index]).collect()
}

/// An unfinished request in words.
pub(super) fn activity(groups: &Groups, request: &Request, now: Instant) -> Option<Activity> {
    let group = groups[request.group].id;
    let age = request.timer.began().map_or(Duration::ZERO, |at| now.saturating_duration_since(at));
    match &request.state {
        State::Collective(it) => describe(group, Last::Collective(it.call(), it.label()), age),
        State::Transfer(waiting) => {
            let ranks = waiting.peers.ranks();
            let exchange = Exchange::new(request.operation.name, ranks, waiting.tag);
            // A receive from any rank waits for none in particular.
            let is_any = ranks.len() > 1 && ranks.len() == groups[request.group].size();
            let mut peers = ranks[..if is_any { 0 } else { ranks.len().min(MAX_PEERS) }].to_vec();
            peers.sort_unstable();
            Some(Activity { peers, ..describe(group, Last::Exchange(exchange), age)? })
        }
        State::Finished(_) => None,
    }
}

fn describe(group: u64, call: Last, age: Duration) -> Option<Activity> {
    let (name, call, tag, sequence) = match call {
        Last::Collective(CallId { tag, sequence }, label) => {
            let signature = Signature::from_label(label)?;
            (signature.method.name(), signature.to_string(), tag, Some(sequence))
        }
        Last::Exchange(it) => (it.name, it.words(None), it.tag.unwrap_or(0), None),
    };
    Some(Activity { group, name: name.to_owned(), call, tag, sequence, peers: Vec::new(), age })
}

pub(super) fn findings(
    engine: &Engine,
    group: &Group,
    key: GroupKey,
    answers: &Answers,
) -> Findings {
    let answer = |rank| {
        let (state, reason) = match (answers.by_rank.get(&rank), engine.loss(key, rank)) {
            (Some(bytes), _) if bytes.is_empty() => return Answer::NotJoined,
            (Some(bytes), _) => match Report::decode(bytes) {
                Ok(report) => return Answer::Report(report),
                Err(_) => (Silent, "gives an answer that cannot be read"),
            },
            (None, None) if rank < answers.asked_below => (Silent, "does not answer"),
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
    };
    let failure = |it| blame::failure(group, Operation::named("a call"), it).to_string();
    Findings {
        group: group.id,
        answers: (0..group.size()).map(|rank| (group.peer(rank), answer(rank))).collect(),
        failure: engine.failure(key).map(failure),
    }
}
