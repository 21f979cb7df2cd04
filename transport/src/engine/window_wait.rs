//! Waits that hold no buffer: for a signal to rise, and for puts to land.

use std::sync::atomic::Ordering::SeqCst;

use super::window::Window;
use super::{Engine, Event, Owner};
use crate::Loss;

pub(super) struct Watch {
    owner: Owner,
    window: u64,
    goal: Goal,
    /// The ranks that it counts on.
    ranks: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Goal {
    Signal {
        index: usize,
        threshold: u64,
    },
    /// The puts up to this serial number have landed.
    Landed(u64),
}

impl Engine {
    /// Starts to wait until this rank's signal `index`, which exists, is at `threshold`. It fails if
    /// one of `ranks` dies, or once all have left.
    pub fn await_signal(
        &mut self,
        owner: Owner,
        window: u64,
        (index, threshold): (usize, u64),
        ranks: &[usize],
    ) {
        let group = owner.group;
        for &rank in ranks {
            let peer = self.groups[group].members[rank];
            let is_new =
                self.windows.get(&window).is_some_and(|it| !it.dealings.contains_key(&peer));
            if is_new && rank != self.groups[group].rank && !self.is_lost(group, rank) {
                // From now on, it will say when it frees its part.
                self.reach(peer);
                self.probe(peer, window, 0);
            }
        }
        self.watch(Watch {
            owner,
            window,
            goal: Goal::Signal { index, threshold },
            ranks: ranks.into(),
        });
    }

    /// Starts to wait until every put so far in `window` has landed. Returns the ranks that it needs.
    pub fn await_landing(&mut self, owner: Owner, window: u64) -> Vec<usize> {
        let serial = self.tick();
        let dealings = self.windows.get(&window).into_iter().flat_map(|window| &window.dealings);
        let unconfirmed = dealings.filter(|(_, dealings)| dealings.confirmed < dealings.issued);
        let mut ranks: Vec<_> = unconfirmed.map(|(_, dealings)| dealings.rank).collect();
        ranks.sort_unstable();
        for &rank in &ranks {
            let peer = self.groups[owner.group].members[rank];
            if !self.is_lost(owner.group, rank) && !self.windows[&window].has_freed(peer) {
                self.probe(peer, window, serial);
            }
        }
        self.watch(Watch { owner, window, goal: Goal::Landed(serial), ranks: ranks.clone() });
        ranks
    }

    fn watch(&mut self, watch: Watch) {
        if self.groups[watch.owner.group].failure.is_some() {
            return self.events.push_back(Event::GroupFailed(watch.owner.group));
        }
        self.count(&watch, 1);
        self.watches.push(watch);
        self.review_watches();
    }

    /// Makes a watch known, or forgotten, to the poll and to those who raise signals directly.
    fn count(&mut self, watch: &Watch, change: isize) {
        for &rank in &watch.ranks {
            let accesses = self.peers[self.groups[watch.owner.group].members[rank]].accesses();
            accesses.watches = accesses.watches.wrapping_add_signed(change);
        }
        if let (Goal::Signal { .. }, Some(window)) = (watch.goal, self.windows.get(&watch.window)) {
            window.parts.own().watches().fetch_add(change as u64, SeqCst);
        }
    }

    /// Ends the watches that have succeeded or cannot.
    pub(super) fn review_watches(&mut self) {
        for at in (0..self.watches.len()).rev() {
            if let Some(event) = self.outcome_of(&self.watches[at]) {
                let watch = self.watches.swap_remove(at);
                self.count(&watch, -1);
                self.events.push_back(event);
            }
        }
    }

    pub(super) fn retract_watches(&mut self, unwanted: &impl Fn(&Owner) -> bool) {
        while let Some(at) = self.watches.iter().position(|watch| unwanted(&watch.owner)) {
            let watch = self.watches.swap_remove(at);
            self.count(&watch, -1);
        }
    }

    fn outcome_of(&self, watch: &Watch) -> Option<Event> {
        let Owner { token, group } = watch.owner;
        let (members, own) = (&self.groups[group].members, self.groups[group].rank);
        let Some(window @ Window { parts, dealings, .. }) = self.windows.get(&watch.window) else {
            return Some(Event::Freed { token, rank: own });
        };
        let finished = Some(Event::Finished { token, rank: own, len: 0 });
        let has_freed = |rank: usize| window.has_freed(members[rank]);
        let is_gone = |&rank: &usize| has_freed(rank) || self.is_lost(group, rank);
        let mut ranks = watch.ranks.iter().copied();
        let rank = match watch.goal {
            Goal::Signal { index, threshold } => {
                if parts.own().signal(index).load(SeqCst) >= threshold {
                    return finished;
                }
                // One that has left may have done its share.
                let has_died = |&rank: &usize| {
                    self.loss(group, rank).is_some_and(|loss| loss != Loss::Left)
                        && !has_freed(rank)
                };
                let all_gone = ranks.clone().all(|rank| is_gone(&rank));
                ranks.clone().find(has_died).or(ranks.next().filter(|_| all_gone))?
            }
            Goal::Landed(serial) => {
                let mut owing = ranks.filter(|&rank| dealings[&members[rank]].confirmed < serial);
                if owing.clone().next().is_none() {
                    return finished;
                }
                owing.find(is_gone)?
            }
        };
        Some(if self.is_lost(group, rank) {
            Event::Lost { token, rank }
        } else {
            Event::Freed { token, rank }
        })
    }
}
