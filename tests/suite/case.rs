//! One call of any collective, with what it should leave in each buffer.

use std::ops::Range;

use allfold::{Context, DType, ReduceOp, Reduction, Result};

use self::Collective::*;
use crate::oracle::{Op, Values};
use crate::support::{Guarded, assert_same, hash, pattern, pick};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Collective {
    AllReduce,
    AllReduceInto,
    AllReduceMany,
    Reduce,
    ReduceInto,
    ReduceScatter,
    ReduceScatterUneven,
    Scan,
    ExclusiveScan,
    Barrier,
    Broadcast,
    BroadcastBytes,
    AllGather,
    AllGatherInPlace,
    AllGatherUneven,
    AllGatherBytes,
    Gather,
    GatherUneven,
    Scatter,
    ScatterUneven,
    AllToAll,
    AllToAllUneven,
}

pub type Family = &'static [Collective];

pub const ALL_REDUCE: Family = &[AllReduce, AllReduceInto, AllReduceMany];
pub const REDUCE: Family = &[Reduce, ReduceInto];
pub const REDUCE_SCATTER: Family = &[ReduceScatter, ReduceScatterUneven];
pub const SCANS: Family = &[Scan, ExclusiveScan];
pub const BARRIER: Family = &[Barrier];
pub const BROADCAST: Family = &[Broadcast, BroadcastBytes];
pub const ALL_GATHER: Family = &[AllGather, AllGatherInPlace, AllGatherUneven, AllGatherBytes];
pub const GATHER_AND_SCATTER: Family = &[Gather, GatherUneven, Scatter, ScatterUneven];
pub const ALL_TO_ALL: Family = &[AllToAll, AllToAllUneven];
pub const REDUCTIONS: &[Family] = &[ALL_REDUCE, REDUCE, REDUCE_SCATTER, SCANS];
pub const EVERY_FAMILY: &[Family] = &[
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    SCANS,
    BARRIER,
    BROADCAST,
    ALL_GATHER,
    GATHER_AND_SCATTER,
    ALL_TO_ALL,
];

impl Collective {
    /// Every dtype, with every reduction that applies.
    pub fn arithmetic(self) -> Vec<(DType, Op)> {
        let reduces = REDUCTIONS.concat().contains(&self);
        let applies = |op| match op {
            Op::BuiltIn(ReduceOp::Sum) => true,
            Op::BuiltIn(ReduceOp::Average) => reduces && !SCANS.contains(&self),
            _ => reduces,
        };
        let pairs = DType::ALL.iter().flat_map(|&dtype| Op::all().map(move |op| (dtype, op)));
        pairs.filter(|&(dtype, op)| op.takes(dtype) && applies(op)).collect()
    }

    /// Whether its tensors have a block for each rank.
    pub fn has_blocks(self) -> bool {
        [REDUCE_SCATTER, ALL_GATHER, GATHER_AND_SCATTER, ALL_TO_ALL].concat().contains(&self)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub collective: Collective,
    pub values: Values,
    /// The elements in a tensor, or in each of its blocks. Uneven blocks are this long or shorter.
    pub len: usize,
}

impl Case {
    /// Makes the call, and checks every buffer.
    pub fn check(&self, context: &Context) {
        self.run(context, self.values.op.reduction(self.values.dtype, context.rank()))
            .unwrap_or_else(|error| panic!("{self:?}: {error}"));
    }

    pub fn run(&self, context: &Context, op: Reduction) -> Result<()> {
        match self.collective {
            Barrier => context.barrier(),
            AllReduceMany => self.run_many(context, op),
            BroadcastBytes | AllGatherBytes => self.run_bytes(context),
            _ => self.run_pair(context, op),
        }
    }

    fn root(&self) -> usize {
        hash(&[self.values.seed]) as usize % self.values.size
    }

    /// The length of each block in the `owner`'s tensor.
    fn counts(&self, owner: usize) -> Vec<usize> {
        let even = matches!(
            self.collective,
            ReduceScatter | AllGather | AllGatherInPlace | Gather | Scatter | AllToAll
        );
        let choices = [0, 1, 7, self.len / 3, self.len, self.len];
        let count =
            |block| if even { self.len } else { pick(&choices, &[self.values.seed, owner, block]) };
        (0..self.values.size).map(count).collect()
    }

    /// This rank's input, and what its output should hold if the call writes to it.
    fn buffers(&self, rank: usize) -> (Vec<u8>, Option<Vec<u8>>) {
        let (values, root, size, counts) =
            (&self.values, self.root(), self.values.size, self.counts(0));
        let (whole, all_blocks) = (|| 0..self.len, || 0..counts.iter().sum());
        let own = |range| values.of(rank, range);
        let joined = |part: &dyn Fn(usize) -> Range<usize>| {
            (0..size).map(|from| values.of(from, part(from))).collect::<Vec<_>>().concat()
        };
        match self.collective {
            AllReduce | AllReduceInto => (own(whole()), Some(values.reduced(size, whole()))),
            Reduce | ReduceInto => {
                (own(whole()), (rank == root).then(|| values.reduced(size, whole())))
            }
            Scan => (own(whole()), Some(values.reduced(rank + 1, whole()))),
            ExclusiveScan => (own(whole()), (rank > 0).then(|| values.reduced(rank, whole()))),
            Broadcast => (own(whole()), Some(values.of(root, whole()))),
            ReduceScatter | ReduceScatterUneven => {
                (own(all_blocks()), Some(values.reduced(size, block(&counts, rank))))
            }
            AllGather | AllGatherUneven => {
                (own(0..counts[rank]), Some(joined(&|from| 0..counts[from])))
            }
            AllGatherInPlace => (own(all_blocks()), Some(joined(&|from| block(&counts, from)))),
            Gather | GatherUneven => {
                (own(0..counts[rank]), (rank == root).then(|| joined(&|from| 0..counts[from])))
            }
            Scatter | ScatterUneven => {
                (own(all_blocks()), Some(values.of(root, block(&counts, rank))))
            }
            _ => (
                own(0..self.counts(rank).iter().sum()),
                Some(joined(&|from| block(&self.counts(from), rank))),
            ),
        }
    }

    fn run_pair(&self, context: &Context, op: Reduction) -> Result<()> {
        let (rank, root, dtype, counts) =
            (context.rank(), self.root(), self.values.dtype, &self.counts(0));
        let (given, expected) = self.buffers(rank);
        let mut input = Guarded::new(dtype, &given);
        let in_place = matches!(
            self.collective,
            AllReduce | Reduce | Scan | ExclusiveScan | Broadcast | AllGatherInPlace
        );
        let (in_input, in_output) = if in_place { (expected, None) } else { (None, expected) };
        let mut output =
            Guarded::blank(dtype, in_output.as_ref().map_or(3, |bytes| bytes.len() / dtype.size()));
        let in_output = in_output.unwrap_or_else(|| output.bytes().to_vec());
        let into = output.write();
        match self.collective {
            AllReduce => context.all_reduce(input.write(), op),
            AllReduceInto => context.all_reduce_into(input.read(), into, op),
            Reduce => context.reduce(input.write(), op, root),
            ReduceInto => context.reduce_into(input.read(), into, op, root),
            ReduceScatter => context.reduce_scatter(input.read(), into, op),
            ReduceScatterUneven => context.reduce_scatter_uneven(input.read(), counts, into, op),
            Scan => context.scan(input.write(), op),
            ExclusiveScan => context.exclusive_scan(input.write(), op),
            Broadcast => context.broadcast(input.write(), root),
            AllGather => context.all_gather(input.read(), into),
            AllGatherInPlace => context.all_gather_in_place(input.write()),
            AllGatherUneven => context.all_gather_uneven(input.read(), into, counts),
            Gather => context.gather(input.read(), into, root),
            GatherUneven => context.gather_uneven(
                input.read(),
                into,
                if rank == root { counts } else { &[] },
                root,
            ),
            Scatter => context.scatter(input.read(), into, root),
            ScatterUneven => context.scatter_uneven(
                input.read(),
                if rank == root { counts } else { &[] },
                into,
                root,
            ),
            AllToAll => context.all_to_all(input.read(), into),
            _ => {
                let incoming: Vec<_> =
                    (0..context.size()).map(|from| self.counts(from)[rank]).collect();
                context.all_to_all_uneven(input.read(), &self.counts(rank), into, &incoming)
            }
        }?;
        assert_same(input.bytes(), &in_input.unwrap_or(given), ("input", self));
        assert_same(output.bytes(), &in_output, ("output", self));
        Ok(())
    }

    fn run_many(&self, context: &Context, op: Reduction) -> Result<()> {
        let (values, len) = (&self.values, self.len);
        let counts = [len / 16, 0, len / 2, 1, len / 16, len / 16, len / 5];
        let parts = || (0..counts.len()).map(|part| block(&counts, part));
        let mut tensors: Vec<_> = parts()
            .map(|part| Guarded::new(values.dtype, &values.of(context.rank(), part)))
            .collect();
        context.all_reduce_many(tensors.iter_mut().map(Guarded::write), op)?;
        for (tensor, part) in tensors.iter().zip(parts()) {
            assert_same(tensor.bytes(), &values.reduced(values.size, part), self);
        }
        Ok(())
    }

    fn run_bytes(&self, context: &Context) -> Result<()> {
        let strings = self.counts(0).into_iter().enumerate();
        let strings: Vec<_> =
            strings.map(|(rank, count)| pattern(rank, count * self.values.dtype.size())).collect();
        let mut own = strings[context.rank()].clone();
        if self.collective == BroadcastBytes {
            context.broadcast_bytes(&mut own, self.root())?;
            assert_same(&own, &strings[self.root()], self);
        } else {
            let mut gathered = vec![b"stale".to_vec()];
            context.all_gather_bytes(&own, &mut gathered)?;
            assert!(gathered == strings, "{self:?}");
        }
        Ok(())
    }
}

fn block(counts: &[usize], index: usize) -> Range<usize> {
    let start = counts[..index].iter().sum();
    start..start + counts[index]
}

/// Checks each collective with every dtype and reduction, at short and awkward lengths.
pub fn check_short(context: &Context, families: &[Family]) {
    let size = context.size();
    let lengths = [0, 1, size - 1, size + 1, 2 * size + 3, 33, 67, 131];
    for collective in families.concat() {
        for (index, (dtype, op)) in collective.arithmetic().into_iter().enumerate() {
            let seed = hash(&[size, collective as usize, index]) as usize;
            let len = if index % 29 == 7 { 1000 } else { pick(&lengths, &[seed, 0]) };
            Case { collective, values: Values { dtype, op, size, seed }, len }.check(context);
        }
    }
}

/// Checks each collective once on about `bytes`, with a dtype and a reduction that `seed` picks.
pub fn check_sample(context: &Context, families: &[Family], bytes: usize, seed: usize) {
    let size = context.size();
    for collective in families.concat() {
        let seed = hash(&[seed, size, collective as usize, bytes]) as usize;
        let (dtype, op) = pick(&collective.arithmetic(), &[seed, 0]);
        let len = bytes / dtype.size() / if collective.has_blocks() { size } else { 1 } + seed % 13;
        Case { collective, values: Values { dtype, op, size, seed }, len }.check(context);
    }
}
