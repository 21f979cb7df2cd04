//! A set of ranks that is small on the wire.

use crate::wire;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RankSet(Vec<u64>);

wire!(struct RankSet { 0 });

impl RankSet {
    /// True if `rank` is new.
    pub fn insert(&mut self, rank: usize) -> bool {
        let new = !self.contains(rank);
        self.0.resize(self.0.len().max(rank / 64 + 1), 0);
        self.0[rank / 64] |= 1 << (rank % 64);
        new
    }

    #[inline]
    pub fn contains(&self, rank: usize) -> bool {
        self.0.get(rank / 64).is_some_and(|word| word >> (rank % 64) & 1 == 1)
    }

    /// True if any of `other` is new.
    pub fn merge(&mut self, other: &Self) -> bool {
        other.iter().fold(false, |grew, rank| self.insert(rank) | grew)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len() * 64).filter(|&rank| self.contains(rank))
    }

    pub fn is_within(&self, size: usize) -> bool {
        self.iter().all(|rank| rank < size)
    }
}

impl FromIterator<usize> for RankSet {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        let mut set = Self::default();
        for rank in ranks {
            set.insert(rank);
        }
        set
    }
}

/// The ranks at a power of two from `rank`, either way. Control messages spread over these few
/// links, and reach everyone even if some ranks are dead or stopped.
pub(crate) fn neighbours(rank: usize, size: usize) -> RankSet {
    let distances =
        (0..usize::BITS).map(|power| 1 << power).take_while(|&distance| distance < size);
    distances
        .flat_map(|distance| [(rank + distance) % size, (rank + size - distance) % size])
        .collect()
}
