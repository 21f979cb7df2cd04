//! Waits that hold no buffer: for a signal to rise, and for puts to land.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use super::window::Window;
use crate::Loss;
use crate::outputs::{Event, GroupKey, Owner};

pub(super) struct Wait {
    pub owner: Owner,
    pub window: u64,
    pub own_rank: usize,
    pub goal: Goal,
    /// The ranks that it needs, each with its index among the engine's peers.
    pub ranks: Vec<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// This fails if one of the ranks dies, or once all have left or freed their regions.
    Signal { index: usize, threshold: u64 },
    /// The puts up to this serial number have landed.
    Landed(u64),
}

/// By serial number.
#[derive(Default)]
pub(super) struct Waits(BTreeMap<u64, Wait>);

impl Waits {
    pub fn insert(&mut self, serial: u64, wait: Wait) {
        self.0.insert(serial, wait);
    }

    pub fn remove(&mut self, serial: u64) -> Option<Wait> {
        self.0.remove(&serial)
    }

    pub fn of_group(&self, group: GroupKey) -> Vec<u64> {
        self.0.iter().filter(|(_, it)| it.owner.group == group).map(|(&serial, _)| serial).collect()
    }

    /// The waits that have succeeded or never will, and their events.
    pub fn ended(
        &self,
        windows: &BTreeMap<u64, Window>,
        loss: impl Fn(GroupKey, usize) -> Option<Loss>,
    ) -> Vec<(u64, Event)> {
        let outcome = |(&serial, wait): (&u64, &Wait)| {
            let event = match windows.get(&wait.window) {
                Some(window) => wait.outcome(window, |rank| loss(wait.owner.group, rank))?,
                None => Event::Freed { token: wait.owner.token, rank: wait.own_rank },
            };
            Some((serial, event))
        };
        self.0.iter().filter_map(outcome).collect()
    }
}

impl Wait {
    fn outcome(&self, window: &Window, loss: impl Fn(usize) -> Option<Loss>) -> Option<Event> {
        let token = self.owner.token;
        let finished = Some(Event::Finished { token, rank: self.own_rank, len: 0 });
        let is_gone =
            |&(rank, peer): &(usize, usize)| window.has_said_freed(peer) || loss(rank).is_some();
        let mut ranks = self.ranks.iter().copied();
        let (rank, _) = match self.goal {
            Goal::Signal { index, threshold } => {
                if window.own().signal(index).load(SeqCst) >= threshold {
                    return finished;
                }
                // A rank that has left may have raised the signal by its share first.
                let has_died = |&(rank, peer): &(usize, usize)| {
                    loss(rank).is_some_and(|loss| loss != Loss::Left)
                        && !window.has_said_freed(peer)
                };
                let all_gone = self.ranks.iter().all(is_gone);
                ranks.clone().find(has_died).or(ranks.next().filter(|_| all_gone))?
            }
            Goal::Landed(serial) => {
                let mut behind = ranks.filter(|&(_, peer)| !window.has_confirmed(peer, serial));
                if behind.clone().next().is_none() {
                    return finished;
                }
                behind.find(is_gone)?
            }
        };
        Some(if loss(rank).is_some() {
            Event::Lost { token, rank }
        } else {
            Event::Freed { token, rank }
        })
    }
}
