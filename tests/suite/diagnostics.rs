//! Counters of traffic, and the record of recent calls.

use allfold::{Context, ReduceOp, Transport};

use crate::support::*;
use crate::world::World;

on_both_links!(
    traffic_counts_the_bytes_of_messages,
    traffic_charges_a_wait_to_the_awaited_rank,
    a_subscriber_that_panics_does_not_stop_a_failure,
    data_crosses_between_hosts_once_whatever_the_order_of_ranks,
    a_reduce_scatter_is_half_an_all_reduce,
    the_common_collectives_connect_few_peers,
    recent_calls_can_be_read_after_a_failure,
);

/// The bytes that this rank sends to the `counted` peers during `call`.
fn sent_during(context: &Context, counted: impl Fn(usize) -> bool, call: impl FnOnce()) -> usize {
    let sent = || {
        context.traffic().iter().filter(|it| counted(it.peer.rank)).map(|it| it.sent).sum::<u64>()
    };
    let before = sent();
    call();
    (sent() - before) as usize
}

fn traffic_counts_the_bytes_of_messages(link: Transport) {
    let traffic = World::new(link, 3).run_together(|context| {
        for len in LENGTHS {
            match context.rank() {
                0 => context.send(&pattern(0, len), 1, 0).unwrap(),
                1 => assert_receives(context, 0, 0, &pattern(0, len)),
                _ => {}
            }
        }
        context.traffic()
    });
    let total = LENGTHS.iter().sum::<usize>() as u64;
    let counters =
        |rank: usize, peer: usize| (traffic[rank][peer].sent, traffic[rank][peer].received);
    assert_eq!([counters(0, 1), counters(1, 0), counters(0, 2)], [(total, 0), (0, total), (0, 0)]);
    assert_eq!((traffic[0][2].link, traffic[0][2].peer.pid), (None, std::process::id()));
}

fn traffic_charges_a_wait_to_the_awaited_rank(link: Transport) {
    World::new(link, 3).run_together(|context| {
        if context.rank() == 0 {
            context.with_timeout(10 * BRIEF).recv(&mut [0u8], 1, 0).unwrap_err();
            let traffic = context.traffic();
            assert!(!traffic[1].waited.is_zero() && traffic[2].waited.is_zero(), "{traffic:?}");
        }
    });
}

fn a_subscriber_that_panics_does_not_stop_a_failure(link: Transport) {
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            let writer = || -> std::io::Sink { std::panic::resume_unwind(Box::new("on purpose")) };
            let subscriber = tracing_subscriber::fmt().with_writer(writer).finish();
            tracing::subscriber::with_default(subscriber, || context.abort("enough"));
        }
        assert_says(context.barrier(), "rank 0 aborted the group: enough");
    });
}

fn data_crosses_between_hosts_once_whatever_the_order_of_ranks(link: Transport) {
    for hosts in [[0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1], [1, 0, 0, 0, 0, 0], [2, 0, 1, 1, 0, 2]] {
        let others = *hosts.iter().max().unwrap();
        let world = World::new(link, 6)
            .with(|rank, options| options.host_id = Some(hosts[rank].to_string()));
        let sent = world.run(|context| {
            let (mut data, abroad) =
                (vec![1u8; 3 * MIB], |peer: usize| hosts[peer] != hosts[context.rank()]);
            [
                sent_during(&context, abroad, || {
                    context.all_reduce(&mut data, ReduceOp::Sum).unwrap()
                }),
                sent_during(&context, abroad, || context.broadcast(&mut data, 3).unwrap()),
                sent_during(&context, abroad, || {
                    context.reduce(&mut data, ReduceOp::Sum, 4).unwrap()
                }),
            ]
        });
        let totals = [0, 1, 2].map(|call| sent.iter().map(|sent| sent[call]).sum::<usize>());
        assert_eq!(totals, [2, 1, 1].map(|crossings| crossings * others * 3 * MIB), "{hosts:?}");
    }
}

fn a_reduce_scatter_is_half_an_all_reduce(link: Transport) {
    for size in [2, 3, 5] {
        let sent = World::new(link, size).run(|context| {
            let (mut data, mut block) = (vec![1u8; size * 2 * MIB], vec![0u8; 2 * MIB]);
            // A group's first call may also send what opens its arena.
            context.barrier().unwrap();
            [
                sent_during(
                    &context,
                    |_| true,
                    || context.reduce_scatter(&data, &mut block, ReduceOp::Sum).unwrap(),
                ),
                sent_during(
                    &context,
                    |_| true,
                    || context.all_reduce(&mut data, ReduceOp::Sum).unwrap(),
                ),
            ]
        });
        let [half, whole] = [0, 1].map(|call| sent.iter().map(|sent| sent[call]).sum::<usize>());
        assert_eq!([half, whole], [1, 2].map(|halves| halves * size * (size - 1) * 2 * MIB));
    }
}

fn the_common_collectives_connect_few_peers(link: Transport) {
    World::new(link, 32).run_together(|context| {
        context.barrier().unwrap();
        for len in [1, 100_000] {
            context.broadcast(&mut vec![0; len], 0).unwrap();
            context.all_reduce(&mut vec![0; len], ReduceOp::Sum).unwrap();
        }
        let connected = context.explain().iter().filter(|note| note.0 == "link").count();
        assert!((1..=3 * 5).contains(&connected), "{connected} peers");
    });
}

fn recent_calls_can_be_read_after_a_failure(link: Transport) {
    World::new(link, 2).run_together(|context| {
        (0..200).for_each(|_| context.barrier().unwrap());
        context.with_tag(5).broadcast(&mut [0u8; 3], 1).unwrap();
        context.barrier().unwrap();
        context.barrier().unwrap();
        context.all_reduce(&mut vec![0f32; 1 + context.rank()], ReduceOp::Max).unwrap_err();
        let calls = context.recent_calls();
        let last: Vec<_> = calls
            .iter()
            .map(|it| (it.tag, it.operation.sequence, it.call.clone(), it.finished))
            .collect();
        let expected = [
            (0, Some(202), "barrier()".into(), true),
            (0, Some(203), format!("all_reduce({} x f32, max)", 1 + context.rank()), false),
            (5, Some(1), "broadcast(3 x u8, root 1)".into(), true),
        ];
        assert!(last.ends_with(&expected) && (32..100).contains(&last.len()), "{last:?}");
    });
}
