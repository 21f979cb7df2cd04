//! Which algorithm a call gets. Only facts that every rank shares may count here.

use super::catalog::*;
use super::method::Algorithm;
use super::plan::Plan;
use super::shape::{Blocks, Collective, Hosts, ReduceMode, Shape};
use super::tuning::{
    BYTES_FOR_A_CROSSING, DIRECT_BELOW, DIRECT_HOSTS, ONE_SHOT_READS, ONE_SHOT_UP_TO,
    SHARED_BROADCAST_ABOVE, STAR_RANKS, Tuning,
};

/// Plans a call, with the `forced` algorithm if that supports it and the precision allows. `arena` is
/// how many bytes a rank can publish at once, if the call may use the group's arena.
pub(crate) fn select(
    shape: &Shape,
    hosts: &Hosts,
    forced: Option<Algorithm>,
    arena: Option<usize>,
) -> Plan {
    // A rank must have room to publish a record for each of the others.
    let arena = arena.filter(|&capacity| shape.element_bytes * (shape.size - 1) <= capacity);
    if let Some((algorithm, capacity)) = select_in_arena(shape, hosts, forced).zip(arena) {
        return Plan::in_arena(algorithm, shape, capacity);
    }
    let tuning = Tuning::of(hosts);
    let forced = match shape.mode {
        ReduceMode { ordered: true, .. } => Some(ORDERED),
        ReduceMode { quantised: true, .. } if hosts.shared_memory && hosts.has_two_levels() => {
            Some(HOST_QUANTISED)
        }
        ReduceMode { quantised: true, .. } => Some(QUANTISED),
        _ => forced.filter(|algorithm| algorithm.supports(shape) && !algorithm.uses_arena()),
    };
    let algorithm = forced.unwrap_or_else(|| Choice::new(shape, hosts, tuning).best(shape));
    Plan::new(algorithm, shape, hosts, tuning)
}

/// The algorithm for a call, if it would use an arena.
pub(crate) fn select_in_arena(
    shape: &Shape,
    hosts: &Hosts,
    forced: Option<Algorithm>,
) -> Option<Algorithm> {
    let block = shape.agreed_blocks().filter(|_| hosts.allow_arena())?.largest();
    let bytes = block.saturating_mul(shape.element_bytes);
    if let Some(forced) = forced.filter(|algorithm| algorithm.supports(shape)) {
        return forced.uses_arena().then_some(forced);
    }
    let is_small = bytes <= ONE_SHOT_UP_TO.max(ONE_SHOT_READS / shape.size);
    // Between two ranks, one round moves no more bytes than two.
    let is_pair = shape.size == 2;
    match shape.collective {
        Collective::Barrier => Some(SHARED_ONE_SHOT),
        Collective::AllReduce if is_small || is_pair => Some(SHARED_ONE_SHOT),
        Collective::AllReduce | Collective::AllGather | Collective::ReduceScatter => {
            Some(SHARED_DIRECT)
        }
        Collective::Broadcast if bytes > SHARED_BROADCAST_ABOVE => Some(SHARED_DIRECT),
        // Longer blocks go through links, which can move them with one copy.
        Collective::AllToAll
            if is_pair || hosts.crowded || bytes < Tuning::of(hosts).pairwise_from =>
        {
            Some(SHARED_DIRECT)
        }
        _ => None,
    }
}

/// The facts that decide.
struct Choice<'a> {
    tuning: &'a Tuning,
    ranks: usize,
    hosts: usize,
    two_levels: bool,
    /// Ranks outnumber the cores of their one host. Between hosts the network matters more.
    crowded: bool,
    /// Bytes in the largest block, if every rank knows that.
    block: Option<usize>,
}

impl<'a> Choice<'a> {
    fn new(shape: &Shape, hosts: &Hosts, tuning: &'a Tuning) -> Self {
        let largest = shape.agreed_blocks().map(Blocks::largest);
        Self {
            tuning,
            ranks: shape.size,
            hosts: hosts.members.len(),
            two_levels: hosts.has_two_levels(),
            crowded: hosts.crowded && hosts.members.len() == 1 && shape.size > 2,
            block: largest.map(|len| len.saturating_mul(shape.element_bytes)),
        }
    }

    fn best(&self, shape: &Shape) -> Algorithm {
        let Self { tuning, ranks, hosts, two_levels, crowded, .. } = *self;
        let bytes = self.block.unwrap_or(0);
        let suits_star = crowded && ranks <= STAR_RANKS && bytes < tuning.star_below;
        if let Some(algorithm) = self.among_few_hosts(shape.collective, bytes) {
            return algorithm;
        }
        match shape.collective {
            Collective::Barrier if two_levels => HOST_DOUBLING,
            Collective::Barrier if suits_star => STAR,
            Collective::Barrier if crowded => BINOMIAL,
            Collective::Barrier => DISSEMINATION,

            Collective::AllReduce if two_levels => {
                self.all_reduce(hosts, bytes, [HOST_DOUBLING, HOST_CIRCULANT, HOST_RING])
            }
            Collective::AllReduce if suits_star => STAR,
            Collective::AllReduce if crowded && bytes < tuning.crowded_tree_below => BINOMIAL,
            Collective::AllReduce => self.all_reduce(ranks, bytes, [DOUBLING, CIRCULANT, RING]),

            Collective::Broadcast | Collective::Reduce if two_levels => {
                self.tree(hosts, bytes, [HOST_BINOMIAL, HOST_BINARY_TREE, HOST_CHAIN])
            }
            Collective::Broadcast | Collective::Reduce if crowded => BINOMIAL,
            Collective::Broadcast | Collective::Reduce => {
                self.tree(ranks, bytes, [BINOMIAL, BINARY_TREE, CHAIN])
            }

            Collective::AllGather | Collective::ReduceScatter => {
                // A ring crosses each host's link once, where the circulant's ranks all share it.
                let sharing = if two_levels { ranks.div_ceil(hosts) } else { 1 };
                let message = if shape.mode.staged {
                    bytes.min(tuning.segment_limit() / ranks)
                } else {
                    bytes
                };
                if self.suits_ring(ranks, message.saturating_mul(sharing)) {
                    RING
                } else {
                    CIRCULANT
                }
            }

            Collective::Gather | Collective::Scatter if self.suits_bundles() => BINOMIAL,
            Collective::Gather | Collective::Scatter => DIRECT,

            Collective::AllToAll if self.suits_bundles() => BRUCK,
            // Blocks of unknown size may be large enough to flood a host's link.
            Collective::AllToAll if self.block.is_none() && hosts > 1 => PAIRWISE,
            Collective::AllToAll if bytes >= tuning.pairwise_from => PAIRWISE,
            Collective::AllToAll => DIRECT,

            Collective::Scan | Collective::ExclusiveScan => {
                let doubling = rounds(ranks) as f64 * tuning.time(bytes);
                let chain = self.pipeline(ranks - 1, 1, bytes);
                if crowded || ranks <= 3 || chain < doubling { CHAIN } else { DOUBLING }
            }
        }
    }

    /// Among a few hosts, a call crosses the network at most twice, unless it is long enough to hide
    /// more crossings behind its bytes. So selection need not know the latency. Between two hosts,
    /// the usual algorithms already do as well.
    fn among_few_hosts(&self, collective: Collective, bytes: usize) -> Option<Algorithm> {
        let hosts = Some(self.hosts).filter(|hosts| (3..=DIRECT_HOSTS).contains(hosts))?;
        // What the busiest rank sends in addition if the call is to cross only once.
        let extra = bytes.saturating_mul(hosts - 2);
        let [flat, by_host] = match collective {
            Collective::Barrier => [ONE_SHOT, HOST_ONE_SHOT],
            Collective::AllReduce if extra - extra / hosts <= BYTES_FOR_A_CROSSING => {
                [ONE_SHOT, HOST_ONE_SHOT]
            }
            Collective::Broadcast | Collective::Reduce if extra <= BYTES_FOR_A_CROSSING => {
                [STAR, HOST_STAR]
            }
            Collective::Broadcast | Collective::Reduce
                if self.pipeline(hosts - 1, 1, bytes) < self.scatter_and_gather(bytes) =>
            {
                [CHAIN, HOST_CHAIN]
            }
            Collective::AllReduce if bytes / hosts >= DIRECT_BELOW => [RING, HOST_RING],
            Collective::AllReduce | Collective::Broadcast | Collective::Reduce => {
                [DIRECT, HOST_DIRECT]
            }
            Collective::AllGather | Collective::ReduceScatter
                if !self.two_levels && bytes < DIRECT_BELOW =>
            {
                return Some(DIRECT);
            }
            // Once ranks drift apart, `pairwise` overflows the same queues, and it crosses more often.
            Collective::AllToAll if !self.two_levels => return Some(DIRECT),
            _ => return None,
        };
        Some(if self.two_levels { by_host } else { flat })
    }

    fn all_reduce(&self, members: usize, bytes: usize, among: [Algorithm; 3]) -> Algorithm {
        let [doubling, circulant, ring] = among;
        let tuning = self.tuning;
        if bytes < if members <= 2 { tuning.exchange_below } else { tuning.doubling_below } {
            doubling
        } else if self.suits_ring(members, bytes.min(tuning.segment_limit()) / members) {
            ring
        } else {
            circulant
        }
    }

    /// Up to three members, a ring takes no more rounds than the circulant algorithm.
    fn suits_ring(&self, members: usize, message: usize) -> bool {
        members <= 3 || message >= self.tuning.ring_from
    }

    fn suits_bundles(&self) -> bool {
        self.ranks >= self.tuning.bundle_ranks
            && self.block.is_some_and(|bytes| bytes < self.tuning.bundle_below)
    }

    /// The quickest tree by the latency-bandwidth model.
    fn tree(&self, members: usize, bytes: usize, among: [Algorithm; 3]) -> Algorithm {
        let [binomial, binary, chain] = among;
        if members <= 2 || bytes <= self.tuning.message_bytes {
            return binomial;
        }
        let times = [
            (binomial, rounds(members) as f64 * self.tuning.time(bytes)),
            (binary, self.pipeline(rounds(members), 2, bytes)),
            (chain, self.pipeline(members - 1, 1, bytes)),
        ];
        times.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(binomial, |best| best.0)
    }

    /// Seconds for a `direct` broadcast. TCP shares the root's line unevenly among its connections,
    /// and the member that is served last then has much to pass on. That adds about half.
    fn scatter_and_gather(&self, bytes: usize) -> f64 {
        self.tuning.time(bytes) + self.tuning.time(bytes / 2)
    }

    /// Seconds for `bytes` to flow in segments down `levels`, each sending `fan_out` copies.
    fn pipeline(&self, levels: usize, fan_out: usize, bytes: usize) -> f64 {
        let first = bytes.min(self.tuning.message_bytes);
        let rest = fan_out as f64 * (bytes - first) as f64 / self.tuning.bandwidth;
        levels as f64 * self.tuning.time(fan_out * first) + rest
    }
}

/// ⌈log₂ members⌉.
fn rounds(members: usize) -> usize {
    members.next_power_of_two().ilog2() as usize
}
