//! Connects calls to what watches them: the trace, surveys, and warnings of stalls.

use std::task::Poll;
use std::time::{Duration, Instant};

use allfold_transport::engine::{Engine, SurveyId};
use allfold_transport::log;

use super::Executor;
use crate::execute::call::{Call, CallOptions};
use crate::execute::id::RequestId;
use crate::execute::recorder::{Begun, Recorder};
use crate::execute::stalls::Stalls;
use crate::execute::subject::Subject;
use crate::execute::survey::Survey;
use crate::status::RendezvousTable;
use crate::trace::Ending;

impl Executor {
    /// An executor that warns of calls which have waited for `stall_warning`. The default one never does.
    pub fn new(stall_warning: Duration, recorder: Option<Box<Recorder>>) -> Self {
        Self { stalls: Stalls::new(stall_warning), recorder, ..Self::default() }
    }

    /// Ends the trace. The caller drops the recorder without the lock.
    pub fn take_recorder(&mut self) -> Option<Box<Recorder>> {
        self.recorder.take()
    }

    pub fn rendezvous(&mut self) -> &mut RendezvousTable {
        &mut self.rendezvous
    }

    pub fn group_ids(&self) -> Vec<u64> {
        self.groups.iter().map(|group| group.id).collect()
    }

    /// `None` if group `id` is not open.
    pub fn begin_survey(&mut self, engine: &mut Engine, id: u64, now: Instant) -> Option<SurveyId> {
        Some(engine.begin_survey(engine.group_key(id)?, None, now))
    }

    /// Ready with `None` if the group has been closed.
    pub fn poll_survey(
        &mut self,
        engine: &mut Engine,
        (id, survey): (u64, SurveyId),
        now: Instant,
    ) -> Poll<Option<Survey>> {
        let Some(key) = engine.group_key(id) else { return Poll::Ready(None) };
        let answers = engine.poll_survey(key, survey, now);
        answers.map(|answers| Some(Survey::new(engine, &self.groups, key, answers?)))
    }

    /// Starts a call, and records it.
    #[inline(never)]
    pub(super) fn start_recorded(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        call: Call<'static>,
    ) -> Option<RequestId> {
        let start = self.recorder.as_mut().map_or(0, |recorder| recorder.next_start());
        let subject = Subject::of(self.groups[options.key].id, options.tag, &call);
        let id = self.start(engine, options, call);
        let sequence = match subject {
            Subject::Collective { .. } => engine.entered(options.key, options.tag),
            Subject::PointToPoint { .. } => 0,
        };
        let Some(recorder) = &mut self.recorder else { return id };
        match id.and_then(|id| Some((id, self.requests.get(id)?))) {
            Some((id, request)) => {
                recorder.handle_request(id, &request.state, Begun { subject, sequence, start })
            }
            None => {
                let subject = subject.with_algorithm(|| self.workspaces.last_algorithm());
                recorder.add(Begun { subject, sequence, start }, Ending::Succeeded);
            }
        }
        id
    }

    /// Runs the watchers' timers, after those of the requests, and says when to come back.
    pub(super) fn observe(&mut self, engine: &mut Engine, now: Instant) -> Option<Instant> {
        let Self { groups, requests, reporter, stalls, rendezvous, recorder, .. } = self;
        let is_busy = self.unfinished > 0;
        reporter.handle_time(engine, groups, self.unfinished, now);
        let check = stalls.handle_time(engine, (groups, requests), is_busy, now);
        while let Some(question) = engine.poll_question() {
            if let Some(stall) = question.stall {
                stalls.handle_stall((groups, requests), question.group, stall, now);
            }
            reporter.answer(engine, (groups, requests), question, now);
        }
        let warning = rendezvous.handle_time(stalls.after(), now, |rank, text| {
            engine.queue_log(Box::new(move || match rank {
                Some(rank) => log!(WARN, rank = rank, "{text}"),
                None => log!(WARN, "{text}"),
            }))
        });
        let flush = recorder.as_mut().and_then(|recorder| recorder.handle_time(is_busy, now));
        [check, warning, flush].into_iter().flatten().min()
    }
}
