//! Times a device's calls for its trace, and decides when they are written.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::group::Group;
use super::id::RequestId;
use super::request::{Kind, Outcome, State, Waiting};
use super::subject::Subject;
use crate::trace::{Ending, Writer};

/// A process that is killed loses the calls of about this long.
const FLUSH_EVERY: Duration = Duration::from_millis(100);

/// A call that has begun.
#[derive(Clone, Copy)]
pub(super) struct Begun {
    pub subject: Subject,
    pub sequence: u64,
    pub start: u64,
}

/// Dropping it waits for the disk.
pub(crate) struct Recorder {
    writer: Writer<Subject>,
    /// By request, the calls that are unfinished, and whether the file says so.
    open: Vec<Option<(Begun, bool)>>,
    next_flush: Option<Instant>,
}

impl Recorder {
    pub fn create(directory: &Path, host_id: String, job: Option<String>) -> io::Result<Box<Self>> {
        let writer = Writer::create(directory, host_id, job)?;
        Ok(Box::new(Self { writer, open: Vec::new(), next_flush: None }))
    }

    pub(super) fn handle_join(&mut self, group: &Group) {
        self.writer.add_group(group.id, group.rank, group.size());
    }

    #[inline]
    pub(super) fn next_start(&mut self) -> u64 {
        self.writer.next_start()
    }

    /// A call ends now.
    #[inline(always)]
    pub(super) fn add(&mut self, Begun { subject, sequence, start }: Begun, ending: Ending) {
        self.writer.add_call(subject, sequence, start, ending);
    }

    /// A call has become a request, which may have finished already.
    pub(super) fn handle_request(&mut self, id: RequestId, state: &State, call: Begun) {
        if let State::Finished(outcome) = state {
            return self.add(call, ending(outcome));
        } else if self.open.len() <= id.index() {
            self.open.resize(id.index() + 1, None);
        }
        self.open[id.index()] = Some((call, false));
    }

    /// A request that was in `state` finishes.
    #[inline(never)]
    pub(super) fn handle_finish(&mut self, id: RequestId, state: &State, outcome: &Outcome) {
        let Some((call, _)) = self.open.get_mut(id.index()).and_then(Option::take) else { return };
        let subject = match (state, outcome) {
            (State::Collective(running), _) => call.subject.with_algorithm(|| running.algorithm()),
            (State::Transfer(Waiting { kind: Kind::Receive { .. }, .. }), Ok(received)) => {
                call.subject.with_received(received)
            }
            _ => call.subject,
        };
        self.add(Begun { subject, ..call }, ending(outcome));
    }

    /// Says when to come back. While a call is unfinished it writes even empty blocks, which show
    /// how long the process lived.
    pub(super) fn handle_time(&mut self, is_busy: bool, now: Instant) -> Option<Instant> {
        if self.next_flush.take_if(|at| *at <= now).is_some() {
            self.flush();
        }
        if is_busy || !self.writer.is_empty() {
            self.next_flush.get_or_insert(now + FLUSH_EVERY);
        }
        self.next_flush
    }

    pub(super) fn flush(&mut self) {
        for (call, is_written) in self.open.iter_mut().flatten() {
            if !std::mem::replace(is_written, true) {
                self.writer.add_call(call.subject, call.sequence, call.start, Ending::Unfinished);
            }
        }
        self.writer.flush();
    }
}

fn ending(outcome: &Outcome) -> Ending {
    if outcome.is_ok() { Ending::Succeeded } else { Ending::Failed }
}
