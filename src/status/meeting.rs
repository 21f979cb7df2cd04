//! Each rendezvous that a device's threads are in, and the warnings for those that take long.

use std::collections::HashMap;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::words::{Elapsed, list, with_verb};

/// A rank that leads or follows says so every few seconds. If it does not, the store holds it up.
const STALE_AFTER: Duration = Duration::from_secs(20);

/// How far a rank has got in a rendezvous.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum MeetingPhase {
    /// It waits for a store, a launcher or the caller's all-gather.
    Searching,
    /// It waits for the store that rank 0 should host at this address.
    AwaitingHost(String),
    /// Another rank knows who is missing.
    Following,
    /// These ranks are missing.
    Leading(Vec<usize>),
}

struct Meeting {
    rank: usize,
    size: usize,
    began: Instant,
    phase: MeetingPhase,
    noted: Instant,
    /// How long it will have waited at its next warning.
    next_warning: Duration,
}

impl Meeting {
    fn phase(&self, now: Instant) -> &MeetingPhase {
        let is_in_store = matches!(self.phase, MeetingPhase::Following | MeetingPhase::Leading(_));
        let is_stale = is_in_store && now.saturating_duration_since(self.noted) > STALE_AFTER;
        if is_stale { &MeetingPhase::Searching } else { &self.phase }
    }

    fn obstacle(&self, now: Instant) -> String {
        match self.phase(now) {
            MeetingPhase::Searching => "it has not heard from the other ranks".into(),
            MeetingPhase::AwaitingHost(store) => {
                format!("rank 0 has not entered it, or its store at {store} cannot be reached")
            }
            MeetingPhase::Following => "the first rank to enter it knows who is missing".into(),
            MeetingPhase::Leading(missing) => {
                let ranks = list("rank", missing);
                with_verb(ranks, missing.len(), "has not entered it", "have not entered it")
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Meetings(HashMap<ThreadId, Meeting>);

impl Meetings {
    /// This thread enters a rendezvous.
    pub fn begin(&mut self, (rank, size): (usize, usize), warn_after: Duration, now: Instant) {
        let (phase, next_warning) = (MeetingPhase::Searching, warn_after);
        let meeting = Meeting { rank, size, began: now, phase, noted: now, next_warning };
        self.0.insert(thread::current().id(), meeting);
    }

    pub fn note(&mut self, phase: MeetingPhase, now: Instant) {
        if let Some(meeting) = self.0.get_mut(&thread::current().id()) {
            (meeting.phase, meeting.noted) = (phase, now);
        }
    }

    pub fn end(&mut self) {
        self.0.remove(&thread::current().id());
    }

    /// A sentence for each rendezvous, to follow the process's name.
    pub fn describe(&self, now: Instant) -> Vec<String> {
        let describe = |meeting @ Meeting { rank, size, began, .. }: &Meeting| {
            let (waited, obstacle) = (Elapsed(now - *began), meeting.obstacle(now));
            format!(
                "is rank {rank} of {size}, and has waited {waited} in the rendezvous: {obstacle}"
            )
        };
        self.0.values().map(describe).collect()
    }

    /// Gives `warn` each warning that is due, with its rank, and says when to come back.
    pub fn handle_time(
        &mut self,
        warn_after: Duration,
        now: Instant,
        mut warn: impl FnMut(usize, String),
    ) -> Option<Instant> {
        let run = |meeting: &mut Meeting| {
            let waited = meeting.next_warning;
            if meeting.began.checked_add(waited)? <= now {
                meeting.next_warning = waited.saturating_mul(2);
                let is_my_turn = match meeting.phase(now) {
                    MeetingPhase::Leading(_) => true,
                    MeetingPhase::Following => false,
                    // Ranks that have not met cannot choose one to speak, so the higher start later.
                    _ => warn_after.saturating_mul(meeting.rank as u32) <= waited,
                };
                if is_my_turn {
                    let obstacle = meeting.obstacle(now);
                    warn(meeting.rank, format!("rendezvous has waited {waited:?}: {obstacle}"));
                }
            }
            meeting.began.checked_add(meeting.next_warning)
        };
        self.0.values_mut().filter_map(run).min()
    }
}
