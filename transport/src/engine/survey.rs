//! Routes surveys, which ask every rank of a group what it is doing.

use std::task::Poll;
use std::time::Instant;

use super::Engine;
use crate::frame::{Stall, SurveyId};
use crate::group::{Answers, Question};
use crate::outputs::GroupKey;

impl Engine {
    /// Asks every rank of the group, this one too, for an answer. `poll_survey` must follow every
    /// few milliseconds until it is ready.
    pub fn begin_survey(&mut self, key: GroupKey, stall: Option<Stall>, now: Instant) -> SurveyId {
        let survey =
            self.surveys.begin(self.groups[key].membership(key), stall, now, &mut self.out);
        self.route();
        survey
    }

    /// The answers, once every rank that is not lost has given one or the time is up. There are none
    /// if a lower rank is looking into the same stall.
    pub fn poll_survey(
        &mut self,
        key: GroupKey,
        survey: SurveyId,
        now: Instant,
    ) -> Poll<Option<Answers>> {
        let group = &self.groups[key];
        let is_lost = |rank| self.peers.loss(group, rank).is_some();
        let answers = self.surveys.poll(group.membership(key), survey, now, is_lost, &mut self.out);
        self.route();
        answers
    }

    /// A survey that waits for `answer`.
    #[inline]
    pub fn poll_question(&mut self) -> Option<Question> {
        self.surveys.poll_question()
    }

    /// Gives this rank's answer, which must not be empty, and must be well under 64 KiB.
    pub fn answer(&mut self, question: Question, answer: Vec<u8>) {
        let rank = self.groups[question.group].rank();
        self.surveys.answer(question, (rank, answer), &mut self.out);
        self.route();
    }
}
