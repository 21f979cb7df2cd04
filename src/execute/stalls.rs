//! Warns of calls that have waited long. A call does nothing for this: the requests are looked
//! through only when the oldest of them could be due.
//!
//! The rank that notices first surveys the group, and logs what it finds. Its query also tells the
//! other ranks that wait to keep quiet until after its next warning.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::{Duration, Instant};

use allfold_transport::engine::{CallId, Engine, GroupKey, SURVEY_LIMIT, Stall, SurveyId};
use allfold_transport::log;

use super::group::Groups;
use super::id::RequestId;
use super::reporter::activity;
use super::request::{Request, Requests, State};
use super::survey::Survey;

/// How often a survey is looked at, and at most the requests.
const TICK: Duration = Duration::from_millis(10);
/// How long past another rank's next warning this rank waits, before it takes over.
const GRACE: Duration = SURVEY_LIMIT.saturating_add(Duration::from_secs(1));

pub(super) struct Stalls {
    /// `ALLFOLD_STALL_WARNING`.
    after: Duration,
    next_check: Option<Instant>,
    /// By group, and by whether the call is a collective.
    surveys: BTreeMap<(GroupKey, bool), OpenSurvey>,
}

/// A survey about one of this rank's requests.
struct OpenSurvey {
    request: RequestId,
    survey: SurveyId,
    waited: Duration,
}

impl Default for Stalls {
    fn default() -> Self {
        Self::new(Duration::MAX)
    }
}

fn collective(request: &Request) -> Option<CallId> {
    if let State::Collective(running) = &request.state { Some(running.call()) } else { None }
}

impl Stalls {
    pub fn new(after: Duration) -> Self {
        Self { after, next_check: None, surveys: BTreeMap::new() }
    }

    pub fn after(&self) -> Duration {
        self.after
    }

    /// Higher ranks notice a little later, so that they seldom all ask at once.
    fn delay(&self, rank: usize) -> Duration {
        (self.after / 20).min(Duration::from_millis(100)).mul_f64((rank as f64 + 1.0).log2())
    }

    /// Says when to come back. The requests' timers must have run.
    pub fn handle_time(
        &mut self,
        engine: &mut Engine,
        (groups, requests): (&Groups, &mut Requests),
        is_busy: bool,
        now: Instant,
    ) -> Option<Instant> {
        if !self.surveys.is_empty() {
            self.conclude(engine, groups, requests, now);
        }
        if self.next_check.take_if(|at| *at <= now).is_some() && is_busy {
            self.next_check = self.check(engine, groups, requests, now);
        } else if is_busy && self.next_check.is_none() {
            self.next_check = now.checked_add(self.after);
        }
        if self.surveys.is_empty() { self.next_check.filter(|_| is_busy) } else { Some(now + TICK) }
    }

    /// Begins a survey for the oldest of each group's collectives, and messages, that are due.
    fn check(
        &mut self,
        engine: &mut Engine,
        groups: &Groups,
        requests: &mut Requests,
        now: Instant,
    ) -> Option<Instant> {
        let (mut next, mut oldest) = (now.checked_add(self.after)?, BTreeMap::new());
        // If nobody would read this rank's warning, it leaves the task to another.
        if !log::is_enabled(log::Level::WARN) {
            return Some(next);
        }
        for (id, request) in requests.unfinished() {
            let Some(began) = request.timer.began() else { continue };
            let first = began + self.after + self.delay(groups[request.group].rank);
            let (due, call) = (request.timer.next_warning.unwrap_or(first), collective(request));
            let kind = (request.group, call.is_some());
            if call.is_none() && !request.is_awaited {
                // A receive may be posted long before it is needed.
            } else if now < due || self.surveys.contains_key(&kind) {
                next = next.min(due.max(now + TICK));
            } else {
                let candidate = (began, call, id);
                oldest.entry(kind).and_modify(|it| *it = candidate.min(*it)).or_insert(candidate);
            }
        }
        for ((key, is_collective), (began, call, request)) in oldest {
            let periods = (now - began).div_duration_f64(self.after) as u32;
            let waited = self.after.saturating_mul(1 << periods.max(1).ilog2());
            let survey = engine.begin_survey(key, Some(Stall { call, waited }), now);
            self.surveys.insert((key, is_collective), OpenSurvey { request, survey, waited });
        }
        Some(next)
    }

    /// Some rank, which may be this one, is about to warn. That puts off the warnings of this rank's
    /// messages, or of its collectives if it waits in the same one.
    pub fn handle_stall(
        &self,
        (groups, requests): (&Groups, &mut Requests),
        key: GroupKey,
        Stall { call, waited }: Stall,
        now: Instant,
    ) {
        let is_alike = |it: &Request| it.group == key && collective(it).is_some() == call.is_some();
        if !requests.unfinished().any(|(_, it)| it.group == key && collective(it) == call) {
            return;
        }
        let grace = match self.surveys.contains_key(&(key, call.is_some())) {
            true => Duration::ZERO,
            false => GRACE + self.delay(groups[key].rank),
        };
        for (_, request) in requests.unfinished().filter(|(_, request)| is_alike(request)) {
            // A wait of hours elsewhere must not hide a new one here for as long.
            let own = request.timer.began().map_or(Duration::ZERO, |began| now - began);
            let pause = waited.min(4 * own).max(self.after).saturating_add(grace);
            request.timer.next_warning = now.checked_add(pause);
        }
    }

    fn conclude(
        &mut self,
        engine: &mut Engine,
        groups: &Groups,
        requests: &mut Requests,
        now: Instant,
    ) {
        self.surveys.retain(|&(key, _), open| {
            let Poll::Ready(answers) = engine.poll_survey(key, open.survey, now) else {
                return true;
            };
            // The call may have ended meanwhile.
            let call = requests.get(open.request).and_then(|it| activity(groups, it, now));
            if let Some((answers, call)) = answers.zip(call) {
                let survey = Survey::new(engine, groups, key, answers);
                let (rank, times) = (groups[key].rank, (open.waited, self.after));
                engine.queue_log(Box::new(move || {
                    let text = survey.findings().warning(rank, &call, times);
                    log!(WARN, rank = rank, "{text}");
                }));
            }
            false
        });
    }

    pub fn handle_leave(&mut self, key: GroupKey) {
        self.surveys.retain(|&(group, _), _| group != key);
    }
}
