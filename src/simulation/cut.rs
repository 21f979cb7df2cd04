//! Faults of the network between ranks that are alive.

use std::collections::BTreeSet;
use std::time::Duration;

use super::network::{NEVER, PEER_TIMEOUT};
use super::random::Random;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Two sides, between which nothing passes.
    Partition,
    /// One or two pairs, between which nothing passes.
    TwoWay,
    /// The same, but packets still pass in one direction.
    OneWay,
    /// The same, but only dials in one direction are dropped.
    Firewall,
}

#[derive(Debug, Clone)]
pub struct Cut {
    pub shape: Shape,
    /// Each has the rank whose packets are dropped, and the rank that they were for.
    pub pairs: BTreeSet<(usize, usize)>,
    pub lasts: Duration,
    /// `NEVER` until it begins.
    pub since: Duration,
}

impl Cut {
    pub fn new(random: &mut Random, size: usize) -> Self {
        use Shape::*;
        let shape = random.pick(&[Partition, Partition, TwoWay, OneWay, Firewall]);
        let mut pairs = BTreeSet::new();
        if shape == Partition {
            let count = random.within(1..=size - 1);
            let side = random.ranks(count, size);
            let others = (0..size).filter(|rank| !side.contains(rank));
            pairs.extend(others.flat_map(|other| side.iter().map(move |&rank| (rank, other))));
        } else {
            for _ in 0..random.within(1..=2) {
                let ranks = random.ranks(2, size);
                pairs.insert((ranks[0], ranks[1]));
            }
        }
        if matches!(shape, Partition | TwoWay) {
            pairs.extend(pairs.clone().into_iter().map(|(from, to)| (to, from)));
        }
        let timeout = PEER_TIMEOUT.as_millis() as usize;
        let lasts = match random.below(6) {
            0 => Duration::from_millis(random.within(1..=timeout - 100) as u64),
            // Some ends of a link time out, and others do not.
            1 => Duration::from_millis(random.within(timeout..=timeout + 2000) as u64),
            2 => 3 * PEER_TIMEOUT,
            _ => NEVER,
        };
        Self { shape, pairs, lasts, since: NEVER }
    }

    pub fn until(&self) -> Duration {
        self.since.saturating_add(self.lasts)
    }

    /// Whether it ends before any rank may be given up.
    pub fn is_short(&self) -> bool {
        self.lasts < PEER_TIMEOUT
    }

    pub fn parts(&self, one: usize, other: usize) -> bool {
        self.pairs.contains(&(one, other)) || self.pairs.contains(&(other, one))
    }

    fn is_in_force(&self, now: Duration) -> bool {
        (self.since..self.until()).contains(&now)
    }

    pub fn drops_bytes(&self, now: Duration, from: usize, to: usize) -> bool {
        self.is_in_force(now) && self.shape != Shape::Firewall && self.pairs.contains(&(from, to))
    }

    pub fn drops_dial(&self, now: Duration, from: usize, to: usize) -> bool {
        let drops_answer = self.drops_bytes(now, to, from);
        drops_answer || self.is_in_force(now) && self.pairs.contains(&(from, to))
    }
}
