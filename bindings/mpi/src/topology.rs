//! Which ranks of a communicator are neighbours.

use std::ffi::c_int;

use crate::constants::PROC_NULL;
use crate::error::{Result, fail};

#[derive(Clone)]
pub enum Topology {
    Cartesian(Grid),
    /// Every rank's neighbours.
    Graph(Vec<Vec<c_int>>),
    /// This rank's neighbours.
    Distributed {
        sources: Vec<Edge>,
        destinations: Vec<Edge>,
        is_weighted: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub rank: c_int,
    pub weight: c_int,
}

impl Topology {
    /// The ranks that a neighbourhood collective on `rank` receives from, and those that it sends to.
    pub fn neighbours(&self, rank: usize) -> (Vec<c_int>, Vec<c_int>) {
        let both = match self {
            Self::Cartesian(grid) => (0..grid.axes.len())
                .flat_map(|axis| [-1, 1].map(|steps| grid.shift(rank, axis, steps)))
                .collect(),
            Self::Graph(nodes) => nodes[rank].clone(),
            Self::Distributed { sources, destinations, .. } => {
                let ranks = |edges: &[Edge]| edges.iter().map(|edge| edge.rank).collect();
                return (ranks(sources), ranks(destinations));
            }
        };
        (both.clone(), both)
    }
}

/// A Cartesian topology. The last coordinate changes fastest from rank to rank.
#[derive(Clone)]
pub struct Grid {
    pub axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    pub is_periodic: bool,
}

impl Grid {
    /// A grid of no more than `ranks` places.
    pub fn new(lens: &[c_int], periods: &[c_int], ranks: usize) -> Result<Self> {
        let axis = |(&len, &period): (&c_int, &c_int)| Axis {
            len: len.max(0) as usize,
            is_periodic: period != 0,
        };
        let grid = Self { axes: lens.iter().zip(periods).map(axis).collect() };
        if !(1..=ranks).contains(&grid.size()) {
            fail!(ERR_DIMS, "a grid of {lens:?} cannot be made of {ranks} ranks");
        }
        Ok(grid)
    }

    pub fn size(&self) -> usize {
        self.axes.iter().fold(1, |size, axis| size.saturating_mul(axis.len))
    }

    pub fn coordinates(&self, mut rank: usize) -> Vec<i64> {
        let mut coordinates = vec![0; self.axes.len()];
        for (coordinate, axis) in coordinates.iter_mut().zip(&self.axes).rev() {
            (*coordinate, rank) = ((rank % axis.len) as i64, rank / axis.len);
        }
        coordinates
    }

    /// The rank at `coordinates`, unless they are beyond an edge that is not periodic.
    pub fn rank(&self, coordinates: &[i64]) -> Option<usize> {
        self.axes.iter().zip(coordinates).try_fold(0, |rank, (axis, &coordinate)| {
            let wrapped = coordinate.rem_euclid(axis.len as i64);
            (axis.is_periodic || wrapped == coordinate)
                .then_some(rank * axis.len + wrapped as usize)
        })
    }

    pub fn shift(&self, rank: usize, axis: usize, steps: i64) -> c_int {
        let mut coordinates = self.coordinates(rank);
        coordinates[axis] += steps;
        self.rank(&coordinates).map_or(PROC_NULL, |rank| rank as c_int)
    }
}

/// `count` factors of `product`, largest first, and each as small as it can be. None is above `limit`.
pub fn balanced_factors(product: usize, count: usize, limit: usize) -> Option<Vec<usize>> {
    match (product, count) {
        (1, _) => return Some(vec![1; count]),
        (_, 0) => return None,
        (_, 1) => return (product <= limit).then(|| vec![product]),
        _ => {}
    }
    let may_be_largest = |factor: &usize| {
        product.is_multiple_of(*factor) && factor.saturating_pow(count as u32) >= product
    };
    (2..=limit.min(product)).filter(may_be_largest).find_map(|factor| {
        Some([vec![factor], balanced_factors(product / factor, count - 1, factor)?].concat())
    })
}
