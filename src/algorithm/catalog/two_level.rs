//! Forms that know the hosts.
//!
//! - Idea: in each segment, only one rank of each host, its leader, uses the network. Ranks reach
//!   their leader by a binomial tree, and the leaders run another algorithm among themselves. The
//!   next segment has the next leaders, so a host's ranks share the adding and the sending. A root
//!   that is no leader goes through its leader too, so a new root needs no new link between hosts.
//! - Source: Kielmann, Hofman, Bal, Plaat and Bhoedjang, "MagPIe: MPI's collective communication
//!   operations for clustered wide area systems", 1999.
//! - Limits: only as many ranks of a host lead as the smallest host has.
//! - Cost: that of the leaders' algorithm with a rank for each host, and a local tree on each side
//!   of it, which later segments overlap.

use super::binary_tree::BinaryTree;
use super::binomial::Binomial;
use super::chain::Chain;
use super::star::Star;
use super::tree::{self, Tree};
use super::{circulant, direct, doubling, one_shot, ring};
use crate::algorithm::builder::Builder;
use crate::algorithm::method::{
    Algorithm, Definition, Holds, Method, Reduction, RootedReduction, Split,
};
use crate::algorithm::step::Span;
use crate::algorithm::team::Team;

pub(crate) const HOST_DOUBLING: Algorithm = Algorithm(&Definition {
    name: "host_doubling",
    methods: &[
        Method::Barrier(|steps, team| {
            all_reduce(steps, team, Span::EMPTY, Span::EMPTY, doubling::all_reduce);
        }),
        Method::AllReduce(|steps, team, own, sum| {
            all_reduce(steps, team, own, sum, doubling::all_reduce)
        }),
    ],
    split: Split::Whole,
    holds: Holds::Own,
});

pub(crate) const HOST_CIRCULANT: Algorithm = Algorithm(&Definition {
    name: "host_circulant",
    methods: &[Method::AllReduce(|steps, team, own, sum| {
        all_reduce(steps, team, own, sum, circulant::all_reduce)
    })],
    split: Split::PerHost,
    holds: Holds::Own,
});

pub(crate) const HOST_RING: Algorithm = Algorithm(&Definition {
    name: "host_ring",
    methods: &[Method::AllReduce(|steps, team, own, sum| {
        all_reduce(steps, team, own, sum, ring::all_reduce)
    })],
    split: Split::PerHost,
    holds: Holds::Own,
});

pub(crate) const HOST_ONE_SHOT: Algorithm = Algorithm(&Definition {
    name: "host_one_shot",
    methods: &[
        Method::Barrier(|steps, team| {
            all_reduce(steps, team, Span::EMPTY, Span::EMPTY, one_shot::all_reduce)
        }),
        Method::AllReduce(|steps, team, own, sum| {
            all_reduce(steps, team, own, sum, one_shot::all_reduce)
        }),
    ],
    split: Split::Whole,
    holds: Holds::Terms,
});

pub(crate) const HOST_DIRECT: Algorithm = Algorithm(&Definition {
    name: "host_direct",
    methods: &[
        Method::AllReduce(|steps, team, own, sum| {
            all_reduce(steps, team, own, sum, direct::all_reduce)
        }),
        Method::Broadcast(|steps, team, data| broadcast(steps, team, data, direct::broadcast)),
        Method::Reduce(|steps, team, own, sum| reduce(steps, team, own, sum, direct::reduce)),
    ],
    split: Split::PerHost,
    holds: Holds::Terms,
});

pub(crate) const HOST_STAR: Algorithm = Algorithm(&rooted::<Star>("host_star"));
pub(crate) const HOST_BINOMIAL: Algorithm = Algorithm(&rooted::<Binomial>("host_binomial"));
pub(crate) const HOST_BINARY_TREE: Algorithm = Algorithm(&rooted::<BinaryTree>("host_binary_tree"));
pub(crate) const HOST_CHAIN: Algorithm = Algorithm(&rooted::<Chain>("host_chain"));

/// Broadcast and reduce, with the tree `T` between hosts.
const fn rooted<T: Tree>(name: &'static str) -> Definition {
    let methods = const {
        &[
            Method::Broadcast(|steps, team, data| {
                broadcast(steps, team, data, tree::broadcast::<T>)
            }),
            Method::Reduce(|steps, team, own, sum| {
                reduce(steps, team, own, sum, tree::reduce::<T>)
            }),
        ]
    };
    Definition { name, methods, split: Split::Whole, holds: Holds::Own }
}

/// Holds each rank back until its host's lowest rank has started the segment. That rank leads the
/// first segment, from which the depth is chosen, so this gives its depth to the whole host.
pub(in crate::algorithm) fn wait_for_leader(steps: &mut Builder, team: Team) {
    tree::broadcast::<Binomial>(steps, team.local(), Span::EMPTY);
}

pub(super) fn all_reduce(steps: &mut Builder, team: Team, own: Span, sum: Span, across: Reduction) {
    let local = team.led();
    let partial = tree::reduce::<Binomial>(steps, local, own, sum);
    if let Some(leaders) = team.leaders() {
        across(steps, leaders, partial, sum);
    }
    tree::broadcast::<Binomial>(steps, local, sum);
}

fn broadcast(steps: &mut Builder, team: Team, data: Span, across: fn(&mut Builder, Team, Span)) {
    if team.is_on_root_host() {
        tree::broadcast::<Binomial>(steps, team.local(), data);
    }
    if let Some(leaders) = team.leaders() {
        across(steps, leaders, data);
    }
    if !team.is_on_root_host() {
        tree::broadcast::<Binomial>(steps, team.local(), data);
    }
}

pub(super) fn reduce(
    steps: &mut Builder,
    team: Team,
    own: Span,
    sum: Span,
    across: RootedReduction,
) -> Span {
    let mut partial = own;
    if !team.is_on_root_host() {
        partial = tree::reduce::<Binomial>(steps, team.local(), partial, sum);
    }
    if let Some(leaders) = team.leaders() {
        partial = across(steps, leaders, partial, sum);
    }
    if team.is_on_root_host() {
        partial = tree::reduce::<Binomial>(steps, team.local(), partial, sum);
    }
    partial
}
