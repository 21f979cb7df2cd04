//! Asks the ranks of a group what they are doing.

use std::thread;
use std::time::{Duration, Instant};

use super::Context;
use super::endpoint::Endpoint;
use crate::{Error, GroupStatus, Operation, Result};

/// How often a survey is looked at.
const POLL_EVERY: Duration = Duration::from_millis(5);

impl Context {
    /// Asks every rank of the group what it is doing: which calls are in progress, which ranks have
    /// not entered them, and which do not answer.
    ///
    /// It is not a collective. Any thread of any rank may call it while others wait, and it disturbs
    /// no call. It takes a few round trips, or 1.2 s if some rank does not answer.
    ///
    /// ```
    /// let context = allfold::Context::from_env()?;
    /// let status = context.group_status()?;
    /// assert!(status.calls.is_empty());
    /// println!("{status}");
    /// # Ok::<(), allfold::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Closed`](Error::Closed) or [`Forked`](Error::Forked). A group that has failed still has a status.
    pub fn group_status(&self) -> Result<GroupStatus> {
        let operation = Operation::named("group_status");
        drop(self.member.lock(operation)?);
        let status = survey(&self.member.endpoint, &[self.member.group.id]).pop();
        status.ok_or(Error::Closed { operation })
    }
}

/// The status of each of these groups that stays open. It never becomes the thread that drives, and
/// runs no user's code.
pub(super) fn survey(endpoint: &Endpoint, groups: &[u64]) -> Vec<GroupStatus> {
    let begun = endpoint.visit(|core| {
        let begin =
            |&id| Some((id, core.scheduler.begin_survey(&mut core.engine, id, Instant::now())?));
        groups.iter().filter_map(begin).collect::<Vec<_>>()
    });
    let (mut open, mut finished) = (begun.unwrap_or_default(), Vec::new());
    loop {
        endpoint.visit(|core| {
            core.do_housekeeping(Instant::now());
            open.retain(|&survey| {
                let polled = core.scheduler.poll_survey(&mut core.engine, survey, Instant::now());
                polled.map(|survey| finished.extend(survey)).is_pending()
            });
        });
        if open.is_empty() {
            return finished.iter().map(|survey| survey.findings().status()).collect();
        }
        thread::sleep(POLL_EVERY);
    }
}
