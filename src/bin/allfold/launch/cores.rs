//! Divides a host's cores among its ranks.

/// The CPUs of each of `ranks`. A core is a list of CPUs, its hardware threads.
///
/// Each rank gets a run of whole cores, or of CPUs if the cores are too few. Ranks share CPUs only
/// if those are too few as well.
pub fn divide(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let cpus: Vec<_> = cores.iter().flatten().map(|&cpu| vec![cpu]).collect();
    let units = if cores.len() >= ranks { cores } else { &cpus };
    let share = |rank: usize| {
        let (start, end) = (rank * units.len() / ranks, (rank + 1) * units.len() / ranks);
        units[start..end.max(start + 1)].concat()
    };
    (0..ranks).map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::divide;

    #[test]
    fn ranks_get_whole_cores_then_threads_and_only_then_share() {
        let cores = [vec![0, 3], vec![1, 4], vec![2, 5]];
        assert_eq!(divide(&cores, 1), [[0, 3, 1, 4, 2, 5]]);
        assert_eq!(divide(&cores, 2), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(divide(&cores, 3), cores);
        assert_eq!(divide(&cores, 4), [vec![0], vec![3, 1], vec![4], vec![2, 5]]);
        assert_eq!(divide(&cores[..1], 4), [[0], [0], [3], [3]]);
    }
}
