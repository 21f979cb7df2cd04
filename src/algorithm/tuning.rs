//! Every number that selection and segmentation depend on. Sizes are in bytes.

use super::shape::Hosts;

const KIB: usize = 1 << 10;

/// The scratch of all the segments that run at once.
pub(crate) const SCRATCH_LIMIT: usize = 16 << 20;

/// No algorithm's scratch is more than this many times the data of its segment.
const SCRATCH_COPIES: usize = 4;

/// How many peers a rank sends to, or receives from, between two waits.
pub(super) const PEERS_AT_ONCE: usize = 64;

/// The most ranks in a star by default, which keeps its root's links few.
pub(super) const STAR_RANKS: usize = 16;

/// The most hosts that all talk to each other by default. More use algorithms with O(log p) peers.
pub(super) const DIRECT_HOSTS: usize = 16;

/// Hosts exchange directly while each has less than this for each other. With more, the senders
/// overflow the switch's queue for their receiver, and TCP slows down after the losses. A ring has
/// one sender for each receiver, and a step of this many bytes hides 9 ms of latency at 1 Gbit/s.
pub(super) const DIRECT_BELOW: usize = 1024 * KIB;

/// Between hosts, a call sends up to this many more bytes from a rank to save a crossing.
pub(super) const BYTES_FOR_A_CROSSING: usize = 16 * KIB;

/// An all-reduce in the arena takes one round up to this size...
pub(super) const ONE_SHOT_UP_TO: usize = 256;

/// ...and while each rank then reads no more than this from all the ranks together.
pub(super) const ONE_SHOT_READS: usize = 16 * KIB;

/// A broadcast up to this size goes through links, where no rank waits for those that it does not need.
pub(super) const SHARED_BROADCAST_ABOVE: usize = 64 * KIB;

/// The most segments that run at once.
pub(crate) const MAX_DEPTH: usize = 256;

/// The bytes a second that a pipeline is made deep enough for: 25 Gbit/s, or about what one thread
/// moves over TCP. A deeper pipeline would overflow the switch's queues where the round trip is short.
pub(super) const FASTEST_LINE: f64 = 3e9;

/// A pipeline gets no deeper once this many bytes are on their way to or from a rank. It is half of
/// what a rank holds in unexpected messages.
pub(super) const MOST_IN_FLIGHT: usize = 32 << 20;

/// The numbers for one kind of link.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tuning {
    /// Seconds for an empty message.
    pub latency: f64,
    /// Bytes a second.
    pub bandwidth: f64,
    /// The length of a large call's messages.
    pub message_bytes: usize,
    /// How many segments run at once where the round trip is short, from 1 to 8.
    pub depth: usize,
    /// An all-reduce of two ranks is one exchange below this size.
    pub exchange_below: usize,
    /// An all-reduce of more ranks uses recursive doubling below this size.
    pub doubling_below: usize,
    /// Where ranks outnumber cores, an all-reduce uses a star below this size...
    pub star_below: usize,
    /// ...and a tree below this one.
    pub crowded_tree_below: usize,
    /// A ring replaces the circulant algorithm once its messages are this long.
    pub ring_from: usize,
    /// Gather, scatter and all-to-all forward blocks below this size in bundles...
    pub bundle_below: usize,
    /// ...among at least this many ranks.
    pub bundle_ranks: usize,
    /// An all-to-all takes one peer at a time once its blocks are this long.
    pub pairwise_from: usize,
}

const SHARED_MEMORY: Tuning = Tuning {
    latency: 0.3e-6,
    bandwidth: 8e9,
    message_bytes: 128 * KIB,
    depth: 2,
    exchange_below: 128 * KIB,
    doubling_below: 4 * KIB,
    star_below: 16 * KIB,
    crowded_tree_below: 512 * KIB,
    ring_from: 32 * KIB,
    bundle_below: 256,
    bundle_ranks: 16,
    pairwise_from: 64 * KIB,
};

const LOOPBACK: Tuning = Tuning {
    latency: 6e-6,
    bandwidth: 4e9,
    message_bytes: 512 * KIB,
    depth: 2,
    exchange_below: 64 * KIB,
    doubling_below: 64 * KIB,
    star_below: 0,
    crowded_tree_below: 2048 * KIB,
    ring_from: 128 * KIB,
    bundle_below: 4 * KIB,
    bundle_ranks: 8,
    pairwise_from: 128 * KIB,
};

/// Short segments fill a chain quickly, and a deep pipeline keeps the line busy between them.
pub(super) const NETWORK: Tuning = Tuning {
    latency: 30e-6,
    bandwidth: 1.25e9,
    message_bytes: 128 * KIB,
    depth: 4,
    exchange_below: 256 * KIB,
    doubling_below: 48 * KIB,
    star_below: 0,
    crowded_tree_below: 0,
    ring_from: 64 * KIB,
    bundle_below: KIB,
    bundle_ranks: 16,
    pairwise_from: 32 * KIB,
};

impl Tuning {
    /// The numbers for a group's slowest link.
    pub fn of(hosts: &Hosts) -> &'static Self {
        match (hosts.members.len() > 1, hosts.shared_memory) {
            (true, _) => &NETWORK,
            (false, true) => &SHARED_MEMORY,
            (false, false) => &LOOPBACK,
        }
    }

    /// The most data in a segment that may need scratch for all of it.
    pub fn segment_limit(&self) -> usize {
        SCRATCH_LIMIT / SCRATCH_COPIES / self.depth
    }

    /// Seconds for one message.
    pub fn time(&self, bytes: usize) -> f64 {
        self.latency + bytes as f64 / self.bandwidth
    }
}
