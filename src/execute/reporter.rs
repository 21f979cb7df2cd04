//! Says what this rank is doing when a survey asks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use allfold_transport::engine::{CallId, Engine, GroupKey, Label, Question};
use allfold_transport::wire::Wire;

use super::group::Groups;
use super::request::{Request, Requests, State};
use super::signature::Signature;
use super::subject::PointToPoint;
use crate::status::{Activity, Report};

/// The most unfinished calls of each kind in a report. These limits keep it to a few KiB.
const MAX_CALLS: usize = 8;
const MAX_TAGS: usize = 32;
const MAX_PEERS: usize = 32;

/// What the engine does not remember of a call.
#[derive(Clone, Copy)]
pub(super) enum Note {
    Collective { tag: u32 },
    PointToPoint(PointToPoint),
}

/// Keeps this rank's last call. A call only leaves a note here, and the timers read the clock.
#[derive(Default)]
pub(super) struct Reporter {
    /// The last call, if it has begun since the timers ran.
    new: Option<(GroupKey, Note)>,
    last: Option<(u64, Last)>,
    /// When the timers last found that a call had begun or finished.
    active: Option<Instant>,
    /// How many calls were unfinished then, unless another has begun.
    unfinished: Option<usize>,
}

#[derive(Clone, Copy)]
enum Last {
    Collective(CallId, Label),
    PointToPoint(PointToPoint),
}

impl Reporter {
    #[inline(always)]
    pub fn note(&mut self, key: GroupKey, call: Note) {
        self.new = Some((key, call));
    }

    /// Completes the note of the last call, which must be done before its group is left.
    pub fn settle(&mut self, engine: &Engine, groups: &Groups) {
        let Some((key, begun)) = self.new.take() else { return };
        let last = match begun {
            Note::Collective { tag } => {
                let call = CallId { tag, sequence: engine.entered(key, tag) };
                engine.label(key, call).map(|label| Last::Collective(call, label))
            }
            Note::PointToPoint(call) => Some(Last::PointToPoint(call)),
        };
        (self.last, self.unfinished) = (last.map(|last| (groups[key].id, last)), None);
    }

    pub fn handle_time(
        &mut self,
        engine: &Engine,
        groups: &Groups,
        unfinished: usize,
        now: Instant,
    ) {
        self.settle(engine, groups);
        if self.unfinished.replace(unfinished) != Some(unfinished) {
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
        let unfinished = calls_to_report(requests, key).into_iter();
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

/// A few unfinished calls, oldest first:
///
/// - in group `key`, the first collective under each tag, and the first few and the last of the
///   messages that are awaited;
/// - in other groups, the first collective and the last message that is awaited;
/// - the last message that is posted and not awaited.
fn calls_to_report(requests: &mut Requests, key: GroupKey) -> Vec<&Request> {
    let mut all: Vec<_> = requests.unfinished().map(|(_, request)| &*request).collect();
    all.sort_by_key(|it| (it.timer.began(), it.operation.sequence));
    let (mut tags, mut kinds) = (BTreeSet::new(), <[Vec<usize>; 5]>::default());
    for (index, request) in all.iter().enumerate() {
        let kind = match (&request.state, request.group == key) {
            (State::Collective(running), true) if tags.insert(running.call().tag) => 0,
            (State::Collective(_), true) => continue,
            (State::Collective(_), false) => 1,
            (_, true) if request.is_awaited => 2,
            (_, false) if request.is_awaited => 3,
            _ => 4,
        };
        kinds[kind].push(index);
    }
    let [collectives, other_collectives, messages, other_messages, posted] = &kinds;
    let firsts = collectives.iter().take(MAX_CALLS).chain(messages.iter().take(MAX_CALLS));
    let ends = [other_collectives.first(), messages.last(), other_messages.last(), posted.last()];
    let chosen = BTreeSet::from_iter(firsts.chain(ends.into_iter().flatten()));
    chosen.into_iter().map(|&index| all[index]).collect()
}

/// An unfinished request in words.
pub(super) fn activity(groups: &Groups, request: &Request, now: Instant) -> Option<Activity> {
    let group = groups[request.group].id;
    let age = request.timer.began().map_or(Duration::ZERO, |at| now.saturating_duration_since(at));
    let (call, peers) = match &request.state {
        State::Collective(it) => (Last::Collective(it.call(), it.label()), Vec::new()),
        State::Transfer(waiting) => {
            let ranks = waiting.peers.ranks();
            // A receive from any rank waits for none in particular.
            let is_any = ranks.len() > 1 && ranks.len() == groups[request.group].size();
            let mut peers = ranks[..if is_any { 0 } else { ranks.len().min(MAX_PEERS) }].to_vec();
            peers.sort_unstable();
            (
                Last::PointToPoint(PointToPoint::new(request.operation.name, ranks, waiting.tag)),
                peers,
            )
        }
        State::Finished(_) => return None,
    };
    Some(Activity { peers, is_awaited: request.is_awaited, ..describe(group, call, age)? })
}

fn describe(group: u64, call: Last, age: Duration) -> Option<Activity> {
    let (name, call, tag, sequence) = match call {
        Last::Collective(CallId { tag, sequence }, label) => {
            let signature = Signature::from_label(label)?;
            (signature.method.name(), signature.to_string(), tag, Some(sequence))
        }
        Last::PointToPoint(it) => (it.name, it.words(None), it.tag.unwrap_or(0), None),
    };
    let (name, peers, is_awaited) = (name.to_owned(), Vec::new(), false);
    Some(Activity { group, name, call, tag, sequence, peers, age, is_awaited })
}
