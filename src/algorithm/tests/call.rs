//! A call as the whole group makes it.

use crate::algorithm::Collective::{self, *};
use crate::algorithm::catalog::{HOST_QUANTISED, ORDERED, QUANTISED};
use crate::algorithm::{Algorithm, Blocks, Hosts, Plan, ReduceMode, Schedule, Shape, select};

pub const COLLECTIVES: [Collective; 11] = [
    Barrier,
    Broadcast,
    AllReduce,
    Reduce,
    AllGather,
    Gather,
    Scatter,
    ReduceScatter,
    AllToAll,
    Scan,
    ExclusiveScan,
];

#[derive(Debug, Clone)]
pub struct Call {
    pub collective: Collective,
    pub hosts: Hosts,
    pub root: usize,
    /// Elements in a block, or about the most in an uneven one.
    pub count: usize,
    pub uneven: bool,
    pub in_place: bool,
    pub element_bytes: usize,
    pub mode: ReduceMode,
    /// The capacity of the arena, if the group has one.
    pub arena: Option<usize>,
}

/// `size` ranks, in runs of `per_host`.
pub fn hosts(size: usize, per_host: usize) -> Hosts {
    Hosts::new((0..size).map(|rank| rank / per_host), true)
}

/// Hosts of unequal sizes, whose ranks are mixed.
pub fn scrambled_hosts(size: usize) -> Hosts {
    Hosts::new((0..size).map(|rank| (rank * rank + rank / 3) % (2 + size / 5)), true)
}

/// The modes that `collective` can be given.
pub fn modes(collective: Collective) -> impl Iterator<Item = ReduceMode> {
    let (combinations, has_precisions) = match collective {
        AllReduce | Reduce | ReduceScatter => (8, true),
        Scan | ExclusiveScan => (4, false),
        _ => (1, false),
    };
    let fast = ReduceMode::default();
    let precise = [
        ReduceMode { ordered: true, ..fast },
        ReduceMode { ordered: true, finished: true, ..fast },
        ReduceMode { ordered: true, staged: true, finished: true, ..fast },
        ReduceMode { ordered: true, unfused: true, ..fast },
        ReduceMode { narrowed: true, ..fast },
        ReduceMode { narrowed: true, finished: true, ..fast },
        ReduceMode { quantised: true, finished: true, ..fast },
        ReduceMode { quantised: true, staged: true, ..fast },
    ];
    let each = move |bits: u8| ReduceMode {
        unfused: bits & 1 > 0,
        staged: bits & 2 > 0,
        finished: bits & 4 > 0,
        ..fast
    };
    (0..combinations).map(each).chain(precise.into_iter().filter(move |_| has_precisions))
}

pub fn algorithm(name: &str) -> Algorithm {
    Algorithm::from_name(name).unwrap()
}

impl Call {
    pub fn new(collective: Collective, hosts: Hosts, count: usize) -> Self {
        Self {
            collective,
            hosts,
            root: 0,
            count: if collective == Barrier { 0 } else { count },
            uneven: false,
            in_place: collective == Broadcast,
            element_bytes: 4,
            mode: ReduceMode::default(),
            arena: None,
        }
    }

    pub fn size(&self) -> usize {
        self.hosts.host_of.len()
    }

    /// Elements in the block that belongs to rank `key`, or to a pair of ranks.
    fn block_len(&self, key: usize) -> usize {
        if self.uneven {
            [self.count, 0, 1, self.count / 2, self.count + 2][key % 5]
        } else {
            self.count
        }
    }

    /// Elements that `from` contributes to the output of `to`.
    pub fn flow(&self, from: usize, to: usize) -> usize {
        match self.collective {
            AllGather | Gather => self.block_len(from),
            Scatter | ReduceScatter => self.block_len(to),
            AllToAll => self.block_len(2 * from + to),
            _ => self.count,
        }
    }

    pub fn shape(&self, rank: usize) -> Shape {
        let Self { collective, root, element_bytes, mode, .. } = *self;
        let size = self.size();
        let each = |known: bool, len: &dyn Fn(usize) -> usize| match (self.uneven, known) {
            (false, _) => Blocks::Even(self.count),
            (true, false) => Blocks::uneven(&[]),
            (true, true) => Blocks::uneven(&(0..size).map(len).collect::<Vec<_>>()),
        };
        let input = match collective {
            Scatter | ReduceScatter | AllToAll => {
                each(collective != Scatter || rank == root, &|to| self.flow(rank, to))
            }
            _ => Blocks::Even(self.flow(rank, root)),
        };
        let output = match collective {
            AllGather | Gather | AllToAll => {
                each(collective != Gather || rank == root, &|from| self.flow(from, rank))
            }
            _ => Blocks::Even(self.flow(root, rank)),
        };
        let in_place = self.in_place && (collective != Reduce || rank == root);
        Shape { collective, rank, size, root, input, output, in_place, element_bytes, mode }
    }

    pub fn plan(&self, forced: Option<Algorithm>) -> Plan {
        select(&self.shape(0), &self.hosts, forced, self.arena)
    }

    /// Every algorithm that the call can be made to use.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        let supported = Algorithm::all().filter(|algorithm| algorithm.supports(&self.shape(0)));
        if self.mode.quantised {
            // Each form is right for any hosts.
            return vec![QUANTISED, HOST_QUANTISED];
        } else if self.mode.ordered {
            return [ORDERED].into_iter().chain(supported.filter(|it| it.uses_arena())).collect();
        }
        // Nothing is narrowed where ranks share memory.
        supported.filter(|it| !(it.uses_arena() && self.mode.narrowed)).collect()
    }

    pub fn schedule(&self, plan: Plan, rank: usize, segment: usize) -> Schedule {
        let mut schedule = Schedule::default();
        plan.build(&self.shape(rank), &self.hosts, segment, &mut schedule);
        schedule
    }

    /// Each segment's schedule on each rank.
    pub fn schedules(&self, plan: Plan) -> Vec<Vec<Schedule>> {
        let on_all =
            |segment| (0..self.size()).map(|rank| self.schedule(plan, rank, segment)).collect();
        (0..plan.segments).map(on_all).collect()
    }
}
