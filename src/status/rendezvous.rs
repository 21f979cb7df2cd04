//! Each rendezvous that a device's threads are in, and the warnings for those that take long.

use std::collections::HashMap;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::words::{Elapsed, Printable, list, with_verb};

/// A rank that leads or follows says so every few seconds. If it does not, the store holds it up.
const STALE_AFTER: Duration = Duration::from_secs(20);
/// The most ranks that are listed as missing.
const MAX_MISSING: usize = 1024;

/// How far a rank has got in a rendezvous.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It waits for a store, a launcher or the caller's all-gather.
    Searching,
    /// It waits for the store that rank 0 should host at this address.
    AwaitingHost(String),
    /// Another rank leads, and may have said who is missing, in the words of [`missing`].
    Following(Option<String>),
    /// It leads, and these ranks are missing, in the same words.
    Leading(String),
}

/// As in `ranks 2, 4-7 have not entered it`. `None` if there are none.
pub(crate) fn missing(mut ranks: impl Iterator<Item = usize>) -> Option<String> {
    let first: Vec<_> = ranks.by_ref().take(MAX_MISSING).collect();
    let subject = list("rank", &first) + if ranks.next().is_some() { " and more" } else { "" };
    let text = with_verb(subject, first.len(), "has not entered it", "have not entered it");
    (!first.is_empty()).then_some(text)
}

struct Rendezvous {
    /// Its rank and the group's size, unless it is waiting for a `grow`.
    place: Option<(usize, usize)>,
    began: Instant,
    phase: Phase,
    noted: Instant,
    /// How long it will have waited at its next warning.
    next_warning: Duration,
}

impl Rendezvous {
    fn phase(&self, now: Instant) -> &Phase {
        let is_in_store = matches!(self.phase, Phase::Following(_) | Phase::Leading(_));
        let is_stale = is_in_store && now.saturating_duration_since(self.noted) > STALE_AFTER;
        if is_stale { &Phase::Searching } else { &self.phase }
    }

    fn obstacle(&self, now: Instant) -> String {
        match self.phase(now) {
            _ if self.place.is_none() => "no group has admitted it with `grow`".into(),
            Phase::Searching | Phase::Following(None) => {
                "it has not heard from all the other ranks".into()
            }
            Phase::AwaitingHost(store) => {
                format!("rank 0 has not entered it, or its store at {store} cannot be reached")
            }
            Phase::Following(Some(text)) | Phase::Leading(text) => Printable(text).to_string(),
        }
    }

    /// `periods` is the wait so far, as a multiple of the first warning's.
    fn should_warn(&self, periods: f64, now: Instant) -> bool {
        let Some((rank, _)) = self.place else { return true };
        match self.phase(now) {
            Phase::Leading(_) => true,
            // Many jobs keep only rank 0's log.
            Phase::Following(missing) => rank == 0 && missing.is_some(),
            // Ranks that have not met cannot agree on which of them warns. Rank 0 and the powers of two
            // warn first: they are few, and span more than host 0, which may never have started.
            // Each further one bit in a rank's number makes it wait four times as long.
            _ => periods >= 4_f64.powi(rank.count_ones() as i32 - 1),
        }
    }
}

#[derive(Default)]
pub(crate) struct RendezvousTable(HashMap<ThreadId, Rendezvous>);

impl RendezvousTable {
    /// This thread enters a rendezvous.
    pub fn begin(&mut self, place: Option<(usize, usize)>, warn_after: Duration, now: Instant) {
        let (phase, next_warning) = (Phase::Searching, warn_after);
        let rendezvous = Rendezvous { place, began: now, phase, noted: now, next_warning };
        self.0.insert(thread::current().id(), rendezvous);
    }

    pub fn note(&mut self, phase: Phase, now: Instant) {
        if let Some(rendezvous) = self.0.get_mut(&thread::current().id()) {
            (rendezvous.phase, rendezvous.noted) = (phase, now);
        }
    }

    pub fn end(&mut self) {
        self.0.remove(&thread::current().id());
    }

    /// A sentence for each rendezvous, to follow the process's name.
    pub fn describe(&self, now: Instant) -> Vec<String> {
        let describe = |it: &Rendezvous| {
            let place = it.place.map(|(rank, size)| format!("is rank {rank} of {size}, and "));
            let (waited, obstacle) = (Elapsed(now - it.began), it.obstacle(now));
            format!(
                "{}has waited {waited} in the rendezvous: {obstacle}",
                place.unwrap_or_default()
            )
        };
        self.0.values().map(describe).collect()
    }

    /// Gives `warn` each warning that is due, with its rank, and says when to come back.
    pub fn handle_time(
        &mut self,
        warn_after: Duration,
        now: Instant,
        mut warn: impl FnMut(Option<usize>, String),
    ) -> Option<Instant> {
        let run = |it: &mut Rendezvous| {
            let waited = it.next_warning;
            if it.began.checked_add(waited)? <= now {
                it.next_warning = waited.saturating_mul(2);
                if it.should_warn(waited.div_duration_f64(warn_after), now) {
                    let text = format!("rendezvous has waited {waited:?}: {}", it.obstacle(now));
                    warn(it.place.map(|(rank, _)| rank), text);
                }
            }
            it.began.checked_add(it.next_warning)
        };
        self.0.values_mut().filter_map(run).min()
    }
}
