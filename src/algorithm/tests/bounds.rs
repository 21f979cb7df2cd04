//! What schedules use: scratch, peers and bytes.

use std::collections::HashSet;

use super::call::{COLLECTIVES, Call, algorithm, hosts, modes, scrambled_hosts};
use crate::algorithm::Collective::*;
use crate::algorithm::{Hosts, Plan, ReduceMode, Step};

const MIB: usize = 1 << 20;

/// Each message as its sender, receiver and length.
fn messages(call: &Call, plan: Plan) -> Vec<(usize, usize, usize)> {
    let mut messages = Vec::new();
    for (rank, schedule) in
        call.schedules(plan).iter().flat_map(|segment| segment.iter().enumerate())
    {
        messages.extend(schedule.steps.iter().filter_map(|step| match *step {
            Step::Send { to, from } | Step::Exchange { peer: to, with: from, .. } => {
                Some((rank, to, from.len))
            }
            _ => None,
        }));
    }
    messages
}

/// Elements that the selected plan sends between the pairs of ranks that `counts`.
fn traffic(call: &Call, counts: impl Fn(usize, usize) -> bool) -> usize {
    messages(call, call.plan(None)).iter().filter(|m| counts(m.0, m.1)).map(|m| m.2).sum()
}

#[test]
fn scratch_and_transfers_in_flight_are_bounded() {
    let small = [2, 3, 8, 100].into_iter().flat_map(|size| {
        [hosts(size, size), Hosts::new(vec![0; size], false), scrambled_hosts(size)]
    });
    for hosts in small.chain([hosts(65_536, 8)]) {
        let is_huge = hosts.host_of.len() > 100;
        for collective in COLLECTIVES.into_iter().filter(|&c| !is_huge || c == AllReduce) {
            for (mode, count) in modes(collective).flat_map(|t| [(t, 100_003), (t, 256 * MIB)]) {
                let call =
                    Call { mode, element_bytes: 8, ..Call::new(collective, hosts.clone(), count) };
                let call = Call {
                    in_place: matches!(collective, Broadcast | AllReduce | ExclusiveScan),
                    ..call
                };
                for forced in call.algorithms() {
                    let plan = call.plan(Some(forced));
                    for rank in [0, 1].into_iter().take(if is_huge { 1 } else { 2 }) {
                        let schedule = call.schedule(plan, rank, 0);
                        // Only an ordered fold is wider than what travels: four times, for 8 bits.
                        let widening = if mode.ordered && !mode.staged { 4 } else { 1 };
                        let wire = if mode.quantised {
                            schedule.wire / 16 * 17
                        } else {
                            schedule.wire * 4
                        };
                        let elements = schedule.scratch + schedule.wide * widening;
                        let bytes = (elements * 8 + wire) * plan.depth;
                        assert!(bytes <= 16 * MIB, "{bytes} for {plan:?} {collective:?} {mode:?}");
                        for stretch in schedule.steps.split(|step| *step == Step::Wait) {
                            let transfers = stretch.iter().filter(|s| {
                                matches!(
                                    s,
                                    Step::Send { .. } | Step::Recv { .. } | Step::RecvDecode { .. }
                                )
                            });
                            assert!(transfers.count() <= 128, "{plan:?} {collective:?}");
                        }
                    }
                }
            }
        }
    }
}

#[test]
fn barrier_broadcast_and_all_reduce_share_few_peers() {
    let size = 300;
    let crowded = Hosts { crowded: true, ..hosts(size, size) };
    for hosts in [hosts(size, size), crowded, hosts(size, 1), hosts(size, 8), scrambled_hosts(size)]
    {
        let mut peers = vec![HashSet::new(); size];
        for count in [1, 1 << 14, 1 << 20, 1 << 28] {
            let call = |collective| Call::new(collective, hosts.clone(), count);
            let broadcasts = (0..size).step_by(7).map(|root| Call { root, ..call(Broadcast) });
            for call in broadcasts.chain([call(Barrier), call(AllReduce)]) {
                for (from, to, _) in messages(&call, Plan { segments: 1, ..call.plan(None) }) {
                    peers[from].insert(to);
                    peers[to].insert(from);
                }
            }
        }
        // One each way at each of the nine distances, and one more level for the hosts.
        let most = peers.iter().map(HashSet::len).max().unwrap();
        assert!(most <= 2 * (9 + 1), "{most} peers with {} hosts", hosts.members.len());
    }
}

#[test]
fn reduce_scatter_sends_half_the_bytes_of_all_reduce() {
    for size in [2, 3, 4, 7, 16, 33] {
        let block = 1 << 16;
        let scattered = traffic(&Call::new(ReduceScatter, hosts(size, size), block), |_, _| true);
        let reduced = traffic(&Call::new(AllReduce, hosts(size, size), block * size), |_, _| true);
        assert_eq!(scattered, (size - 1) * size * block);
        assert_eq!(reduced, 2 * scattered);
    }
}

#[test]
fn data_crosses_the_network_once_in_any_order_of_ranks() {
    let dealt = Hosts::new((0..12).map(|rank| rank % 3), true);
    for hosts in [hosts(8, 4), hosts(10, 3), dealt, scrambled_hosts(23)] {
        let (size, others, count) = (hosts.host_of.len(), hosts.members.len() - 1, MIB);
        let crossing = |collective, root| {
            let call = Call { root, ..Call::new(collective, hosts.clone(), count) };
            traffic(&call, |from, to| hosts.host_of[from] != hosts.host_of[to])
        };
        assert_eq!(crossing(AllReduce, 0), 2 * others * count);
        for root in 0..size {
            assert_eq!(crossing(Broadcast, root), others * count);
            assert_eq!(crossing(Reduce, root), others * count);
        }
        // One link of the ring leaves each host, and carries every block but one.
        assert_eq!(crossing(AllGather, 0), (others + 1) * (size - 1) * count);
        assert_eq!(crossing(ReduceScatter, 0), (others + 1) * (size - 1) * count);
    }
}

#[test]
fn only_one_quantised_term_leaves_each_host() {
    for hosts in [hosts(8, 4), hosts(10, 3), scrambled_hosts(23)] {
        let (size, others) = (hosts.host_of.len(), hosts.members.len() - 1);
        let crossing = |collective| {
            let mode = ReduceMode { quantised: true, ..ReduceMode::default() };
            let call = Call { mode, ..Call::new(collective, hosts.clone(), MIB) };
            traffic(&call, |from, to| hosts.host_of[from] != hosts.host_of[to])
        };
        assert_eq!(crossing(AllReduce), 2 * others * MIB);
        assert_eq!(crossing(ReduceScatter), others * size * MIB);
    }
}

#[test]
fn a_small_all_reduce_of_two_ranks_is_one_exchange() {
    let call = Call::new(AllReduce, hosts(2, 2), 2);
    let plan = call.plan(None);
    assert_eq!(plan, Plan { algorithm: algorithm("doubling"), segments: 1, depth: 1 });
    assert!(matches!(call.schedule(plan, 0, 0).steps[..], [Step::Exchange { peer: 1, .. }]));
}

#[test]
fn calls_in_the_arena_fit_it_and_send_no_message() {
    let capacities = |size: usize| [(size, (8 * size).next_power_of_two()), (size, 256 << 10)];
    for (size, capacity) in (2..=256).flat_map(capacities) {
        for collective in [Broadcast, AllReduce, AllGather, ReduceScatter, AllToAll] {
            for uneven in [false, matches!(collective, AllGather | ReduceScatter)] {
                let mut call = Call::new(collective, hosts(size, size), 1 << 20);
                (call.hosts.crowded, call.element_bytes) = (true, 8);
                (call.arena, call.uneven) = (Some(capacity), uneven);
                let plan = call.plan(None);
                for (rank, segment) in [(0, 0), (size - 1, 0), (1, plan.segments - 1)] {
                    for step in call.schedule(plan, rank, segment).steps {
                        assert!(!step.is_transfer(), "{plan:?}");
                        if let Step::Publish { from, at, .. } = step {
                            assert!((at + from.len) * 8 <= capacity, "{plan:?} for {call:?}");
                        }
                    }
                }
            }
        }
    }
}

#[test]
fn in_the_arena_a_small_call_is_one_round_and_a_root_writes_once() {
    for size in [3, 8, 64, 256] {
        let steps = |collective, count| {
            let call =
                Call { arena: Some(256 << 10), ..Call::new(collective, hosts(size, size), count) };
            call.schedules(call.plan(None)).concat().into_iter().flat_map(|it| it.steps)
        };
        for collective in [Barrier, AllReduce] {
            assert_eq!(steps(collective, 64).filter(|step| *step == Step::Barrier).count(), size);
        }
        let published = |step| if let Step::Publish { from, .. } = step { from.len } else { 0 };
        assert_eq!(steps(Broadcast, MIB).map(published).sum::<usize>(), MIB);
    }
}

#[test]
fn all_the_ranks_of_a_host_share_its_sending() {
    let call = Call::new(AllReduce, hosts(32, 8), 16 * MIB);
    let sent = |rank| traffic(&call, |from, to| from == rank && from / 8 != to / 8);
    assert_eq!([0, 1, 7, 12].map(sent), [24 * MIB / 8; 4]);
}
