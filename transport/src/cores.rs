//! Which cores a process may use, and whether several processes have enough between them.

use crate::{sys, wire};

/// The cores that one process may run on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cores {
    /// Bit `n % 8` of byte `n / 8` stands for core `n`.
    mask: Vec<u8>,
    /// How many cores' worth of time its control group gets, if that is limited.
    quota: Option<usize>,
}

wire!(struct Cores { mask, quota });

impl Cores {
    /// The cores with these numbers, under a `quota` if there is one.
    pub fn new(numbers: impl IntoIterator<Item = usize>, quota: Option<usize>) -> Self {
        let mut mask = Vec::new();
        for number in numbers {
            mask.resize(mask.len().max(number / 8 + 1), 0);
            mask[number / 8] |= 1 << (number % 8);
        }
        Self { mask, quota }
    }

    /// Those of the calling thread.
    pub fn detect() -> Self {
        let count = || std::thread::available_parallelism().map_or(1, usize::from);
        Self::new(sys::affinity().unwrap_or_else(|| (0..count()).collect()), sys::cpu_quota())
    }

    /// How many of these processes on one host there are to each of their cores, rounded up. They
    /// are taken to share one quota, since the ranks of a job share a container or a service.
    pub fn processes_per_core<'a>(processes: impl IntoIterator<Item = &'a Self>) -> usize {
        let (mut union, mut quota, mut count) = (Vec::new(), 0, 0usize);
        for cores in processes {
            union.resize(union.len().max(cores.mask.len()), 0u8);
            union.iter_mut().zip(&cores.mask).for_each(|(all, own)| *all |= own);
            (quota, count) = (quota.max(cores.quota.unwrap_or(usize::MAX)), count + 1);
        }
        let cores = union.iter().map(|byte| byte.count_ones() as usize).sum();
        count.div_ceil(quota.min(cores).max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::Cores;

    #[test]
    fn ranks_are_counted_against_all_their_cores_and_their_quota() {
        let bound = |ranks: usize, each: usize, cores: usize, quota| {
            let own = |rank: usize| (rank * each..(rank + 1) * each).map(move |it| it % cores);
            let all: Vec<_> = (0..ranks).map(|rank| Cores::new(own(rank), quota)).collect();
            Cores::processes_per_core(&all)
        };
        assert_eq!([bound(2, 1, 2, None), bound(16, 4, 64, None), bound(64, 64, 64, None)], [1; 3]);
        assert_eq!([bound(2, 1, 1, None), bound(65, 1, 64, None), bound(65, 64, 64, None)], [2; 3]);
        assert_eq!([bound(4, 1, 64, Some(3)), bound(4, 1, 64, Some(4))], [2, 1]);
        assert_eq!(bound(64, 2, 2, None), 32);
    }
}
