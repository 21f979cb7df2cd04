//! Shrinking after a failure, and growing again.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use allfold::store::{MemoryStore, TcpStore, TcpStoreOptions, TcpStoreServer};
use allfold::{Context, Error, ReduceOp, TcpDevice, Transport};

use crate::case::{EVERY_FAMILY, check_sample};
use crate::support::*;
use crate::world::{Latch, PATIENCE, World, options, threads};

on_both_links!(
    survivors_agree_whoever_leaves,
    a_healthy_group_shrinks_to_itself,
    a_group_shrinks_again_and_again,
    a_rank_may_leave_during_the_shrink,
    a_silent_rank_is_evicted,
    a_minority_cannot_shrink,
    a_rank_that_is_named_as_gone_is_neither_awaited_nor_counted,
    a_shrunk_group_grows_back,
    a_world_of_one_grows,
    a_group_survives_a_grow_that_nobody_joins,
);

fn survivors_agree_whoever_leaves(link: Transport) {
    for leavers in [&[0][..], &[4], &[0, 1], &[1, 2, 3], &[0, 1, 2, 3]] {
        let (survivors, all_done) =
            ((0..5).filter(|rank| !leavers.contains(rank)).collect::<Vec<_>>(), Latch::new(5));
        World::new(link, 5).run(|context| {
            (0..3).for_each(|_| assert_works(&context));
            all_done.meet();
            if !leavers.contains(&context.rank()) {
                context.all_reduce(&mut vec![0; 100_000], ReduceOp::Sum).unwrap_err();
                let shrunk = context.shrink().unwrap();
                assert_eq!((&shrunk.ranks, shrunk.completed), (&survivors, 3));
                assert_eq!(survivors[shrunk.context.rank()], context.rank());
                drop(context);
                check_sample(&shrunk.context, EVERY_FAMILY, 1000, 0);
            }
        });
    }
}

fn a_healthy_group_shrinks_to_itself(link: Transport) {
    for size in [1, 2, 4] {
        let all_done = Latch::new(size);
        World::new(link, size).run(|context| {
            assert_works(&context);
            // The root is a call ahead, and that call does not count.
            if context.rank() == 0 {
                context.broadcast(&mut [0], 0).unwrap();
            }
            all_done.meet();
            let shrunk = context.shrink().unwrap();
            assert_eq!(
                (shrunk.ranks, shrunk.completed),
                ((0..size).collect(), if size == 1 { 2 } else { 1 })
            );
            assert_says(context.barrier(), "it called shrink");
            assert_works(&shrunk.context);
            assert_eq!(shrunk.context.recent_calls()[0].operation.sequence, Some(1));
        });
    }
}

fn a_group_shrinks_again_and_again(link: Transport) {
    let last_sizes = World::new(link, 5).run(|mut context| {
        while context.rank() != 0 {
            context.barrier().unwrap_err();
            context = context.shrink().unwrap().context;
        }
        context.size()
    });
    assert_eq!(last_sizes, [5, 4, 3, 2, 1]);
}

fn a_rank_may_leave_during_the_shrink(link: Transport) {
    for leaver in [0, 3] {
        World::new(link, 4).run(|context| {
            if context.rank() == leaver {
                poll_until(|| context.failure());
            } else {
                let shrunk = context.shrink().unwrap();
                assert_eq!(shrunk.ranks, (0..4).filter(|&rank| rank != leaver).collect::<Vec<_>>());
                assert_works(&shrunk.context);
            }
        });
    }
}

fn a_silent_rank_is_evicted(link: Transport) {
    threads(2, |case| {
        let (silent, survivors, carried_on) = ([0, 2][case], ["1, 2", "0, 1"][case], Latch::new(2));
        World::new(link, 3).run_together(|context| {
            if context.rank() == silent {
                carried_on.wait();
                context.barrier().unwrap_err();
                let expected =
                    format!("rank {silent} was evicted: ranks {survivors} carried on without it");
                return assert_eq!(message(context.shrink()), expected);
            }
            let shrunk = context.with_timeout(Duration::from_secs(2)).shrink().unwrap();
            assert_eq!(shrunk.context.size(), 2);
            assert_works(&shrunk.context.with_timeout(PATIENCE));
            carried_on.arrive();
        });
    });
}

fn a_minority_cannot_shrink(link: Transport) {
    let refused = Latch::new(2);
    World::new(link, 4).run(|context| {
        if context.rank() < 2 {
            let outcome = context.with_timeout(Duration::from_secs(2)).shrink();
            assert!(matches!(outcome, Err(Error::NoMajority { possible: 4, .. })), "{outcome:?}");
            refused.arrive();
        }
        refused.wait();
        let shrunk = context.shrink().unwrap();
        assert_eq!(shrunk.ranks, [0, 1, 2, 3]);
        assert_works(&shrunk.context);
    });
}

fn a_rank_that_is_named_as_gone_is_neither_awaited_nor_counted(link: Transport) {
    for survivor in [0, 1] {
        World::new(link, 2).run_together(|context| {
            if context.rank() == survivor {
                assert_says(context.shrink_without(&[2]), "out of range");
                assert_says(context.shrink_without(&[survivor]), "include this one");
                assert_eq!(context.failure(), None);
                let shrunk = context.with_timeout(Duration::MAX).shrink_without(&[1 - survivor]);
                assert_eq!(shrunk.unwrap().ranks, [survivor]);
            }
        });
    }
}

/// Runs `grow` on a world, while `count` newcomers join. All then take the weights of rank 0.
fn with_newcomers(
    link: Transport,
    size: usize,
    count: usize,
    grow: impl Fn(Context, &MemoryStore) -> Option<Context> + Sync,
) -> Vec<usize> {
    let store = MemoryStore::new();
    let take_part = |context: Context| {
        let mut weights = pattern(context.rank(), 200_000);
        context.broadcast(&mut weights, 0).unwrap();
        assert_same(&weights, &pattern(0, 200_000), context.rank());
        check_sample(&context, EVERY_FAMILY, 1000, 0);
        context.rank()
    };
    let ranks = threads(1 + count, |index| match index {
        0 => World::new(link, size).run(|context| grow(context, &store).map(take_part)),
        _ => vec![Some(take_part(
            Context::join(&store, &TcpDevice::new(&options(link)).unwrap()).unwrap(),
        ))],
    });
    ranks.into_iter().flatten().flatten().collect()
}

fn a_shrunk_group_grows_back(link: Transport) {
    let ranks = with_newcomers(link, 4, 2, |context, store| {
        (context.rank() != 0).then(|| {
            context.barrier().unwrap_err();
            let small = context.shrink().unwrap().context;
            let large = small.grow(store, 2).unwrap();
            assert_works(&small);
            large
        })
    });
    assert!(ranks == [0, 1, 2, 3, 4] || ranks == [0, 1, 2, 4, 3], "{ranks:?}");
}

fn a_world_of_one_grows(link: Transport) {
    assert_eq!(
        with_newcomers(link, 1, 1, |context, store| Some(context.grow(store, 1).unwrap())),
        [0, 1]
    );
}

fn a_group_survives_a_grow_that_nobody_joins(link: Transport) {
    let store = MemoryStore::new();
    World::new(link, 2).run(|context| {
        assert_works(&context);
        let outcome = context.with_timeout(Duration::from_secs(1)).grow(&store, 1);
        assert!(matches!(outcome, Err(Error::Rendezvous { .. })), "{outcome:?}");
        assert_works(&context);
    });
}

#[test]
fn a_store_that_stalls_fails_the_grow_in_time_and_spares_the_group() {
    let options = TcpStoreOptions::default();
    let server = TcpStoreServer::bind("127.0.0.1", 0, &options).unwrap();
    let (proxy, is_stalled) = (TcpListener::bind("127.0.0.1:0").unwrap(), AtomicBool::new(false));
    let forward = |mut from: &TcpStream, mut to: &TcpStream| {
        let mut bytes = [0; 1024];
        while let Ok(len @ 1..) = from.read(&mut bytes) {
            to.write_all(&bytes[..if is_stalled.load(Relaxed) { 0 } else { len }]).unwrap();
        }
        let _ = to.shutdown(Shutdown::Both);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let ends = [proxy.accept().unwrap().0, TcpStream::connect(server.address()).unwrap()];
            threads(2, |end| forward(&ends[end], &ends[1 - end]));
        });
        let port = proxy.local_addr().unwrap().port();
        let store = TcpStore::connect("127.0.0.1", port, &options).unwrap();
        is_stalled.store(true, Relaxed);
        World::new(Transport::Tcp, 3).run(|context| {
            assert_works(&context);
            let began = Instant::now();
            assert_says(context.with_timeout(Duration::from_secs(1)).grow(&store, 1), "no reply");
            assert!(began.elapsed() < PATIENCE / 2);
            assert_works(&context);
        });
    });
}
