//! Finds out why a collective is not finishing.
//!
//! Ranks that disagree on a call may never exchange a frame. So a rank that has waited a while
//! spreads its label in a mismatch query, and whoever sees two labels for one call fails the group.
//! When a call's time runs out, a straggler query finds the ranks that have not entered it. Both
//! travel between neighbours, so neither builds a full mesh.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::calls::CallLog;
use crate::Loss;
use crate::frame::{CallId, Caller, Control, Failure, RankSet, Stragglers, neighbours};
use crate::outputs::{Action, GroupKey, Outputs};

/// The most calls that other ranks can have this one diagnose at once.
const MAX_CALLS: usize = 4096;
/// The most straggler queries that this rank leads at once. The first to end fails the group.
const MAX_LED: usize = 16;
/// How long a finished call's record is kept, so that a query that is still travelling is not
/// passed on again.
const KEEP_FINISHED: Duration = Duration::from_secs(5);
/// A straggler query's news is passed on in batches this far apart.
const GOSSIP: Duration = Duration::from_millis(5);
/// After this long, ranks that have not answered through their neighbours are asked directly.
const ASK_DIRECTLY: Duration = Duration::from_millis(200);
/// After this long, they are taken not to answer.
const GIVE_UP: Duration = Duration::from_millis(600);

/// One group's diagnosis. Each method is given the `log` of this rank's own calls.
#[derive(Debug)]
pub(crate) struct Diagnosis {
    group: GroupKey,
    me: usize,
    size: usize,
    calls: BTreeMap<CallId, Record>,
    /// The straggler queries that this rank leads.
    led: Vec<Led>,
    /// Our calls that have run out of time, and wait for room in `led`. Each has its limit.
    expired: VecDeque<(CallId, Duration)>,
}

#[derive(Debug, Default)]
struct Record {
    /// The first label heard for the call.
    first_caller: Option<Caller>,
    /// We wait in the call, and no rank can finish it before all have entered.
    needs_all: bool,
    has_reported_loss: bool,
    findings: Option<Findings>,
    expires: Option<Instant>,
}

/// What a straggler query has found so far.
#[derive(Debug, Default)]
struct Findings {
    entered: RankSet,
    answered: RankSet,
    has_news: bool,
    next_gossip: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
struct Led {
    call: CallId,
    limit: Duration,
    began: Instant,
    has_asked_directly: bool,
}

impl Findings {
    fn query(&self, call: CallId) -> Control {
        Control::StragglerQuery {
            call,
            entered: self.entered.clone(),
            answered: self.answered.clone(),
        }
    }
}

impl Diagnosis {
    pub fn new(group: GroupKey, me: usize, size: usize) -> Self {
        Self { group, me, size, calls: BTreeMap::new(), led: Vec::new(), expired: VecDeque::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.led.is_empty() && self.expired.is_empty()
    }

    fn record(&mut self, call: CallId) -> Option<&mut Record> {
        let has_room = self.calls.len() < MAX_CALLS || self.calls.contains_key(&call);
        has_room.then(|| self.calls.entry(call).or_default())
    }

    fn tell_neighbours(&self, control: Control, out: &mut Outputs) {
        out.tell(self.group, neighbours(self.me, self.size).iter().collect(), control);
    }

    fn fail(&self, failure: Failure, out: &mut Outputs) {
        out.action(Action::Fail { group: self.group, failure });
    }

    /// Asks the group whether it made the same call, and the `awaited` ranks directly.
    pub fn ask(
        &mut self,
        call: CallId,
        needs_all: bool,
        awaited: Vec<usize>,
        log: &CallLog,
        out: &mut Outputs,
    ) {
        let Some(caller) = log.label(call).map(|label| Caller { rank: self.me, label }) else {
            return;
        };
        out.tell(self.group, awaited, Control::MismatchQuery { call, caller });
        self.handle_mismatch_query(call, caller, log, out);
        if let Some(record) = self.record(call) {
            record.needs_all = needs_all;
        }
    }

    /// Takes one of the three control messages that belong to diagnosis.
    pub fn handle_query(&mut self, from: usize, query: Control, log: &CallLog, out: &mut Outputs) {
        match query {
            Control::MismatchQuery { call, caller } => {
                self.handle_mismatch_query(call, caller, log, out)
            }
            Control::PeerLostBeforeEntry { call, failure } => {
                self.handle_lost_before_entry(call, failure, log, out)
            }
            Control::StragglerQuery { call, entered, answered } => {
                self.handle_straggler_query((from, call), (&entered, &answered), log, out)
            }
            _ => {}
        }
    }

    fn handle_mismatch_query(
        &mut self,
        call: CallId,
        caller: Caller,
        log: &CallLog,
        out: &mut Outputs,
    ) {
        let own = log.label(call).map(|label| Caller { rank: self.me, label });
        let first_caller = self.calls.get(&call).and_then(|record| record.first_caller);
        let mut known = own.into_iter().chain(first_caller);
        if let Some(failure) = known.find_map(|known| Failure::if_differing(call, known, caller)) {
            self.fail(failure, out);
        } else if let Some(record) = self.record(call).filter(|_| first_caller.is_none()) {
            record.first_caller = Some(caller);
            self.tell_neighbours(Control::MismatchQuery { call, caller }, out);
        }
    }

    /// This rank has entered a call that others may have asked about.
    pub fn handle_entry(&mut self, call: CallId, log: &CallLog, out: &mut Outputs) {
        let Some(record) = self.calls.get_mut(&call) else { return };
        if let Some(findings) = &mut record.findings {
            findings.has_news |= findings.entered.insert(self.me);
        }
        if let Some(first_caller) = record.first_caller {
            self.handle_mismatch_query(call, first_caller, log, out);
        }
    }

    fn handle_lost_before_entry(
        &mut self,
        call: CallId,
        failure: Failure,
        log: &CallLog,
        out: &mut Outputs,
    ) {
        if !log.has_entered(call) {
            self.fail(failure, out);
        } else if let Some(record) = self.record(call).filter(|it| !it.has_reported_loss) {
            record.has_reported_loss = true;
            self.tell_neighbours(Control::PeerLostBeforeEntry { call, failure }, out);
        }
    }

    /// A call has outlasted its `limit`. Unless it finishes first, the group fails once the
    /// stragglers are known. The query starts with the next `handle_time`.
    pub fn find_stragglers(&mut self, call: CallId, limit: Duration) {
        self.expired.push_back((call, limit));
    }

    fn handle_straggler_query(
        &mut self,
        (from, call): (usize, CallId),
        (entered, answered): (&RankSet, &RankSet),
        log: &CallLog,
        out: &mut Outputs,
    ) {
        let me = self.me;
        let Some(record) = self.record(call) else { return };
        let known = record.findings.get_or_insert_default();
        known.has_news |= known.entered.merge(entered) | known.answered.merge(answered);
        known.has_news |=
            known.answered.insert(me) | (log.has_entered(call) && known.entered.insert(me));
        if !answered.contains(me) {
            let answer = known.query(call);
            out.tell(self.group, vec![from], answer);
        }
    }

    /// Runs the timers, and says when to come back. `first_loss` finds a lost rank of the group, and
    /// `obstacle` says why a rank cannot be reached.
    pub fn handle_time(
        &mut self,
        now: Instant,
        log: &CallLog,
        first_loss: impl Fn() -> Option<(usize, Loss)>,
        obstacle: impl Fn(usize) -> Option<Loss>,
        out: &mut Outputs,
    ) -> Option<Instant> {
        self.begin_straggler_queries(now, log, out);
        self.calls.retain(|&call, record| {
            !log.has_finished(call) || now < *record.expires.get_or_insert(now + KEEP_FINISHED)
        });
        let mut next = None;
        for call in self.calls.keys().copied().collect::<Vec<_>>() {
            let record = &self.calls[&call];
            if record.needs_all
                && !record.has_reported_loss
                && !log.has_finished(call)
                && let Some((rank, loss)) = first_loss()
            {
                self.handle_lost_before_entry(
                    call,
                    Failure::Lost { rank, witness: self.me, loss },
                    log,
                    out,
                );
            }
            next = next.into_iter().chain(self.gossip(call, now, out)).min();
        }
        let led =
            (0..self.led.len()).filter_map(|index| self.conclude(index, now, log, &obstacle, out));
        led.chain(next).min()
    }

    fn begin_straggler_queries(&mut self, now: Instant, log: &CallLog, out: &mut Outputs) {
        self.led.retain(|led| !log.has_finished(led.call));
        while self.led.len() < MAX_LED
            && let Some((call, limit)) = self.expired.pop_front()
        {
            if !log.has_finished(call) {
                // Other ranks' queries must not crowd out our own.
                self.calls.entry(call).or_default();
                self.led.push(Led { call, limit, began: now, has_asked_directly: false });
                let nobody = RankSet::default();
                self.handle_straggler_query((self.me, call), (&nobody, &nobody), log, out);
            }
        }
    }

    fn gossip(&mut self, call: CallId, now: Instant, out: &mut Outputs) -> Option<Instant> {
        let findings = self.calls.get_mut(&call)?.findings.as_mut().filter(|it| it.has_news)?;
        if findings.next_gossip.is_some_and(|at| now < at) {
            return findings.next_gossip;
        }
        (findings.has_news, findings.next_gossip) = (false, Some(now + GOSSIP));
        let news = findings.query(call);
        self.tell_neighbours(news, out);
        None
    }

    /// Fails the group if a query that we lead is over, or says when to look again.
    fn conclude(
        &mut self,
        index: usize,
        now: Instant,
        log: &CallLog,
        obstacle: impl Fn(usize) -> Option<Loss>,
        out: &mut Outputs,
    ) -> Option<Instant> {
        let Led { call, limit, began, has_asked_directly } = self.led[index];
        let (label, findings) = (log.label(call)?, self.calls.get(&call)?.findings.as_ref()?);
        let silent: Vec<_> =
            (0..self.size).filter(|&rank| !findings.answered.contains(rank)).collect();
        if silent.is_empty() || began + GIVE_UP <= now {
            let missing = Stragglers(
                (0..self.size).filter(|&rank| !findings.entered.contains(rank)).collect(),
            );
            // A rank that no query can reach may well have entered the call.
            let failure = match silent.iter().find_map(|&rank| Some((rank, obstacle(rank)?))) {
                Some((rank, loss)) => Failure::Lost { rank, witness: self.me, loss },
                None => Failure::TimedOut { sequence: call.sequence, label, after: limit, missing },
            };
            self.fail(failure, out);
            return None;
        } else if now < began + ASK_DIRECTLY {
            return Some(began + ASK_DIRECTLY);
        } else if !has_asked_directly {
            out.tell(self.group, silent, findings.query(call));
            self.led[index].has_asked_directly = true;
        }
        Some(began + GIVE_UP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Label;

    const CALL: CallId = CallId { tag: 0, sequence: 1 };

    fn log_of(labels: &[u64]) -> CallLog {
        let mut log = CallLog::default();
        labels.iter().for_each(|&label| _ = log.enter(0, Label(label, 0)));
        log
    }

    fn caller(rank: usize, label: u64) -> Caller {
        Caller { rank, label: Label(label, 0) }
    }

    fn failure(out: &mut Outputs) -> Option<Failure> {
        out.actions.drain(..).find_map(|action| match action {
            Action::Fail { failure, .. } => Some(failure),
            _ => None,
        })
    }

    #[test]
    fn a_query_is_passed_on_once_and_a_later_entry_is_compared_with_it() {
        let (mut diagnosis, out) = (Diagnosis::new(GroupKey(0), 0, 4), &mut Outputs::default());
        for _ in 0..2 {
            diagnosis.handle_mismatch_query(CALL, caller(2, 7), &log_of(&[]), out);
        }
        assert!(
            matches!(out.actions.make_contiguous(), [Action::Tell { ranks, .. }] if *ranks == [1, 2, 3])
        );
        diagnosis.handle_entry(CALL, &log_of(&[8]), out);
        let expected = Failure::Differs { sequence: 1, first: caller(0, 8), second: caller(2, 7) };
        assert_eq!(failure(out), Some(expected));
    }

    #[test]
    fn a_straggler_query_names_the_ranks_that_are_absent_or_silent() {
        let (mut diagnosis, out) = (Diagnosis::new(GroupKey(0), 0, 4), &mut Outputs::default());
        let (log, mut now) = (log_of(&[7]), Some(Instant::now()));
        let (entered, answered) = ([1].into_iter().collect(), [1, 2].into_iter().collect());
        diagnosis.find_stragglers(CALL, Duration::ZERO);
        diagnosis.handle_straggler_query((1, CALL), (&entered, &answered), &log, out);
        while let Some(at) = now {
            assert_eq!(failure(out), None);
            now = diagnosis.handle_time(at, &log, || None, |_| None, out);
        }
        assert!(
            matches!(failure(out), Some(Failure::TimedOut { missing, .. }) if missing.ranks() == [2, 3])
        );
    }

    #[test]
    fn a_call_that_finishes_late_fails_nothing_and_is_forgotten() {
        let (mut diagnosis, out) = (Diagnosis::new(GroupKey(0), 0, 4), &mut Outputs::default());
        let (mut log, now) = (log_of(&[7]), Instant::now());
        diagnosis.find_stragglers(CALL, Duration::ZERO);
        diagnosis.handle_time(now, &log, || None, |_| None, out);
        log.finish(CALL);
        for later in [GIVE_UP, GIVE_UP + KEEP_FINISHED] {
            diagnosis.handle_time(now + later, &log, || None, |_| None, out);
        }
        assert!(failure(out).is_none() && diagnosis.is_idle());
    }
}
