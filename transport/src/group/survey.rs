//! Asks every rank of a group what it is doing, and changes nothing in the group.
//!
//! The query floods between neighbours, so it gets past ranks that are stopped. Each answer goes back
//! along the path by which the query first came. What an answer says is up to the engine's caller.

use std::collections::{BTreeMap, VecDeque};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::frame::{Control, RankSet, Stall, SurveyId, neighbours};
use crate::outputs::{GroupKey, Outputs};

/// After this long, ranks that have not answered through their neighbours are asked directly.
const ASK_DIRECTLY: Duration = Duration::from_millis(400);
/// The most ranks that are. Each may need a new link.
const MAX_ASKED_DIRECTLY: usize = 256;
/// After this long, they are taken not to answer.
pub const SURVEY_LIMIT: Duration = Duration::from_millis(1200);
/// How long a rank remembers a query, to pass answers on and to know the query if it comes again.
const KEEP: Duration = Duration::from_secs(2);
/// The most surveys that other ranks can have this one take part in at once.
const MAX_SURVEYS: usize = 4096;

/// What a survey has found.
#[derive(Debug, Default)]
pub struct Answers {
    /// That of a rank which has yet to join the group is empty.
    pub by_rank: BTreeMap<usize, Vec<u8>>,
    /// A rank from here on that has not answered may never have got the query.
    pub asked_below: usize,
}

/// A survey that waits for this rank's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Question {
    /// The group that it is about.
    pub group: GroupKey,
    /// Why it was begun, if not because a user asked.
    pub stall: Option<Stall>,
    survey: SurveyId,
}

/// This rank's place in a group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Membership {
    pub group: GroupKey,
    pub rank: usize,
    pub size: usize,
}

#[derive(Default)]
pub(crate) struct Surveys {
    /// The surveys that this rank leads.
    led: BTreeMap<(GroupKey, SurveyId), Led>,
    /// Those of other ranks.
    joined: BTreeMap<(GroupKey, SurveyId), Joined>,
    questions: VecDeque<Question>,
    serial: u64,
}

struct Led {
    stall: Option<Stall>,
    began: Instant,
    asked_directly: Option<Instant>,
    answers: Answers,
}

struct Joined {
    stall: Option<Stall>,
    /// The rank that takes the answers.
    parent: usize,
    /// Each answer is passed on once, since a query that a stopped rank reads late can make the
    /// parents a circle.
    passed_on: RankSet,
    expires: Option<Instant>,
}

fn is_about_same_call(one: Option<Stall>, other: Option<Stall>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one.call == other.call)
}

impl Surveys {
    /// Many ranks may notice one stall at once. The lowest of them goes on, and the others give way.
    fn is_outranked(&self, group: GroupKey, survey: SurveyId, stall: Option<Stall>) -> bool {
        let lower = (group, SurveyId { leader: 0, serial: 0 })
            ..(group, SurveyId { leader: survey.leader, serial: 0 });
        let led = self.led.range(lower.clone()).map(|(_, led)| led.stall);
        let joined = self.joined.range(lower).map(|(_, joined)| joined.stall);
        led.chain(joined).any(|other| is_about_same_call(stall, other))
    }

    fn spread(
        &self,
        membership: Membership,
        survey: SurveyId,
        stall: Option<Stall>,
        out: &mut Outputs,
    ) {
        if !self.is_outranked(membership.group, survey, stall) {
            let ranks = neighbours(membership.rank, membership.size).iter().collect();
            out.tell(membership.group, ranks, Control::StatusQuery { survey, stall });
        }
    }

    /// `poll` must follow until it is ready.
    pub fn begin(
        &mut self,
        membership: Membership,
        stall: Option<Stall>,
        now: Instant,
        out: &mut Outputs,
    ) -> SurveyId {
        self.serial += 1;
        let survey = SurveyId { leader: membership.rank, serial: self.serial };
        let led = Led { stall, began: now, asked_directly: None, answers: Answers::default() };
        self.led.insert((membership.group, survey), led);
        self.questions.push_back(Question { group: membership.group, stall, survey });
        self.spread(membership, survey, stall, out);
        survey
    }

    /// Ends a survey once every rank has answered or `is_lost`, or its time is up. It gives nothing
    /// if a lower rank is looking into the same stall.
    pub fn poll(
        &mut self,
        Membership { group, size, .. }: Membership,
        survey: SurveyId,
        now: Instant,
        is_lost: impl Fn(usize) -> bool,
        out: &mut Outputs,
    ) -> Poll<Option<Answers>> {
        let stall = self.led.get(&(group, survey)).and_then(|led| led.stall);
        if self.is_outranked(group, survey, stall) {
            self.led.remove(&(group, survey));
        }
        let Some(led) = self.led.get_mut(&(group, survey)) else { return Poll::Ready(None) };
        let silent = (0..size).filter(|it| !led.answers.by_rank.contains_key(it) && !is_lost(*it));
        let silent: Vec<_> = silent.take(MAX_ASKED_DIRECTLY).collect();
        // A leader that was itself held up must still give the direct queries time.
        let is_over =
            led.asked_directly.is_some_and(|at| at + (SURVEY_LIMIT - ASK_DIRECTLY) <= now);
        if silent.is_empty() || is_over {
            return Poll::Ready(self.led.remove(&(group, survey)).map(|led| led.answers));
        } else if led.began + ASK_DIRECTLY <= now && led.asked_directly.is_none() {
            led.asked_directly = Some(now);
            led.answers.asked_below = silent.get(MAX_ASKED_DIRECTLY - 1).map_or(size, |it| it + 1);
            out.tell(group, silent, Control::StatusQuery { survey, stall });
        }
        Poll::Pending
    }

    pub fn handle_query(
        &mut self,
        membership: Membership,
        from: usize,
        (survey, stall): (SurveyId, Option<Stall>),
        out: &mut Outputs,
    ) {
        let key = (membership.group, survey);
        let is_new = !self.joined.contains_key(&key);
        let is_wanted =
            if is_new { self.joined.len() < MAX_SURVEYS } else { from == survey.leader };
        if survey.leader == membership.rank || !is_wanted {
            return;
        }
        let joined = Joined { stall, parent: from, passed_on: RankSet::default(), expires: None };
        self.joined.insert(key, joined);
        let question = Question { group: membership.group, stall, survey };
        if is_new || !self.questions.contains(&question) {
            self.questions.push_back(question);
        }
        if is_new {
            self.spread(membership, survey, stall, out);
        }
    }

    /// Takes `rank`'s answer, which may be this rank's own.
    pub fn handle_answer(
        &mut self,
        group: GroupKey,
        survey: SurveyId,
        (rank, answer): (usize, Vec<u8>),
        out: &mut Outputs,
    ) {
        if let Some(led) = self.led.get_mut(&(group, survey)) {
            led.answers.by_rank.insert(rank, answer);
        } else if let Some(joined) = self.joined.get_mut(&(group, survey))
            && joined.passed_on.insert(rank)
        {
            out.tell(group, vec![joined.parent], Control::StatusReply { survey, rank, answer });
        }
    }

    pub fn answer(&mut self, question: Question, own: (usize, Vec<u8>), out: &mut Outputs) {
        self.handle_answer(question.group, question.survey, own, out);
    }

    #[inline]
    pub fn poll_question(&mut self) -> Option<Question> {
        self.questions.pop_front()
    }

    /// Forgets old queries, and says when to come back.
    pub fn handle_time(&mut self, now: Instant) -> Option<Instant> {
        self.joined.retain(|_, joined| now < *joined.expires.get_or_insert(now + KEEP));
        self.joined.values().filter_map(|joined| joined.expires).min()
    }

    pub fn handle_release(&mut self, group: GroupKey) {
        self.led.retain(|key, _| key.0 != group);
        self.joined.retain(|key, _| key.0 != group);
        self.questions.retain(|question| question.group != group);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::CallId;
    use crate::outputs::Action;

    const GROUP: GroupKey = GroupKey(0);
    const STALL: Stall = Stall { call: Some(CallId { tag: 0, sequence: 1 }), waited: KEEP };

    /// Ranks that answer with their own number, unless they are stopped.
    struct World {
        ranks: Vec<(Surveys, Outputs)>,
        stopped: Vec<usize>,
        messages: usize,
    }

    impl World {
        fn new(size: usize, stopped: &[usize]) -> Self {
            let ranks = (0..size).map(|_| Default::default()).collect();
            Self { ranks, stopped: stopped.into(), messages: 0 }
        }

        fn membership(&self, rank: usize) -> Membership {
            Membership { group: GROUP, rank, size: self.ranks.len() }
        }

        fn begin(&mut self, rank: usize, stall: Option<Stall>, now: Instant) -> SurveyId {
            let (membership, (surveys, out)) = (self.membership(rank), &mut self.ranks[rank]);
            surveys.begin(membership, stall, now, out)
        }

        fn deliver(&mut self, from: usize, to: usize, control: Control) {
            self.messages += 1;
            let (membership, (surveys, out)) = (self.membership(to), &mut self.ranks[to]);
            match control {
                _ if self.stopped.contains(&to) => {}
                Control::StatusQuery { survey, stall } => {
                    surveys.handle_query(membership, from, (survey, stall), out)
                }
                Control::StatusReply { survey, rank, answer } => {
                    surveys.handle_answer(GROUP, survey, (rank, answer), out)
                }
                other => panic!("{other:?}"),
            }
        }

        fn settle(&mut self) {
            let mut before = None;
            while before.replace(self.messages) != Some(self.messages) {
                for from in 0..self.ranks.len() {
                    let (surveys, out) = &mut self.ranks[from];
                    while let Some(question) = surveys.poll_question() {
                        surveys.answer(question, (from, vec![from as u8]), out);
                    }
                    for action in std::mem::take(&mut out.actions) {
                        let Action::Tell { ranks, control, .. } = action else { panic!() };
                        ranks.into_iter().for_each(|to| self.deliver(from, to, control.clone()));
                    }
                }
            }
        }

        /// The ranks that have answered, if the survey is over.
        fn poll(&mut self, survey: SurveyId, now: Instant) -> Poll<Option<Vec<usize>>> {
            self.settle();
            let (membership, (surveys, out)) =
                (self.membership(survey.leader), &mut self.ranks[survey.leader]);
            let ranks = |Answers { by_rank: answers, .. }| {
                assert!(answers.iter().all(|(&rank, answer)| *answer == [rank as u8]));
                answers.into_keys().collect()
            };
            surveys.poll(membership, survey, now, |_| false, out).map(|answers| answers.map(ranks))
        }
    }

    #[test]
    fn every_rank_that_runs_answers_even_if_all_its_neighbours_are_stopped() {
        let around_9: Vec<_> = neighbours(9, 32).iter().collect();
        let (mut world, now) = (World::new(32, &around_9), Instant::now());
        let survey = world.begin(0, None, now);
        assert_eq!(world.poll(survey, now + ASK_DIRECTLY), Poll::Pending);
        let running = (0..32).filter(|rank| !around_9.contains(rank)).collect();
        assert_eq!(world.poll(survey, now + SURVEY_LIMIT), Poll::Ready(Some(running)));
    }

    #[test]
    fn a_rank_that_was_not_asked_is_told_from_one_that_is_silent() {
        let (mut world, now) = (World::new(300, &Vec::from_iter(1..300)), Instant::now());
        let (survey, membership) = (world.begin(0, None, now), world.membership(0));
        assert_eq!(world.poll(survey, now + ASK_DIRECTLY), Poll::Pending);
        let (surveys, out) = &mut world.ranks[0];
        let answers = surveys.poll(membership, survey, now + SURVEY_LIMIT, |_| false, out);
        assert!(matches!(answers, Poll::Ready(Some(Answers { asked_below: 257, .. }))));
    }

    #[test]
    fn of_the_ranks_that_notice_one_stall_only_the_lowest_goes_on() {
        let (mut world, now) = (World::new(64, &[]), Instant::now());
        let surveys = [40, 3, 17].map(|rank| world.begin(rank, Some(STALL), now));
        let asked_for = world.begin(50, None, now);
        let all = || Poll::Ready(Some((0..64).collect()));
        assert_eq!(
            surveys.map(|survey| world.poll(survey, now)),
            [Poll::Ready(None), all(), Poll::Ready(None)]
        );
        assert_eq!(world.poll(asked_for, now), all());
    }

    #[test]
    fn a_survey_takes_few_messages_and_leaves_nothing() {
        let (mut world, now) = (World::new(128, &[]), Instant::now());
        let survey = world.begin(5, None, now);
        assert!(world.poll(survey, now).is_ready() && world.messages < 3 * 128 * 7);
        for (surveys, _) in &mut world.ranks {
            surveys.handle_time(now);
            assert_eq!(surveys.handle_time(now + KEEP), None);
            assert!(surveys.led.is_empty() && surveys.joined.is_empty());
        }
    }

    #[test]
    fn an_answer_does_not_circle() {
        let (mut world, survey) = (World::new(3, &[0]), SurveyId { leader: 0, serial: 1 });
        world.deliver(2, 1, Control::StatusQuery { survey, stall: None });
        world.settle();
        assert!(world.messages < 10);
    }
}
