//! Every collective, dtype, reduction and algorithm against the oracle.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use allfold::{Context, LinkKind, Options, Secret, Transport};

use crate::case::*;
use crate::support::{LENGTHS, MIB, assert_receives, pattern};
use crate::world::World;

on_both_links!(
    default_algorithms,
    forced_algorithms,
    nobody_leaves_a_barrier_early,
    with_three_streams,
    with_mixed_hosts,
    with_a_secret,
);

pub const ALGORITHMS: &[(&str, &[Family])] = &[
    ("doubling", &[ALL_REDUCE, SCANS]),
    ("circulant", &[ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER]),
    ("ring", &[ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER]),
    ("binomial", &[ALL_REDUCE, BROADCAST, REDUCE, BARRIER, GATHER_AND_SCATTER]),
    ("binary_tree", &[BROADCAST, REDUCE]),
    ("chain", &[BROADCAST, REDUCE, SCANS]),
    ("star", &[ALL_REDUCE, BROADCAST, REDUCE, BARRIER]),
    ("one_shot", &[ALL_REDUCE, BARRIER]),
    ("bruck", &[ALL_TO_ALL]),
    (
        "direct",
        &[
            ALL_REDUCE,
            BROADCAST,
            REDUCE,
            ALL_GATHER,
            REDUCE_SCATTER,
            GATHER_AND_SCATTER,
            ALL_TO_ALL,
        ],
    ),
    ("pairwise", &[ALL_TO_ALL]),
    ("dissemination", &[BARRIER]),
    ("host_doubling", &[ALL_REDUCE, BARRIER]),
    ("host_circulant", &[ALL_REDUCE]),
    ("host_ring", &[ALL_REDUCE]),
    ("host_binomial", &[BROADCAST, REDUCE]),
    ("host_binary_tree", &[BROADCAST, REDUCE]),
    ("host_chain", &[BROADCAST, REDUCE]),
    ("host_one_shot", &[ALL_REDUCE, BARRIER]),
    ("host_direct", &[ALL_REDUCE, BROADCAST, REDUCE]),
    ("host_star", &[BROADCAST, REDUCE]),
    ("shared_one_shot", &[ALL_REDUCE, BARRIER]),
    ("shared_direct", &[ALL_REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL]),
];

/// Hosts of unequal sizes, whose ranks are not neighbours.
fn mix_hosts(rank: usize, options: &mut Options) {
    options.host_id = Some(["a", "b", "a", "c", "b", "a", "d", "a", "c"][rank].into());
}

pub fn forcing(link: Transport, size: usize, algorithm: &str) -> World {
    World::new(link, size).with(|rank, options| {
        options.algorithm = Some(algorithm.into());
        if algorithm.starts_with("host_") {
            mix_hosts(rank, options);
        }
    })
}

#[test]
fn the_ranks_of_a_host_take_turns_to_lead_it() {
    let hosts = ["a", "b", "a", "b", "a"];
    let world =
        World::new(Transport::Auto, 5).with(|rank, it| it.host_id = Some(hosts[rank].into()));
    let sent_afar = world.run_together(|context| {
        let (rank, len) = (context.rank(), 1 << 20);
        let mut data: Vec<_> =
            (0..len).map(|index| index * (rank + 1)).map(|it| it as u32).collect();
        context.all_reduce(&mut data, allfold::ReduceOp::Sum).unwrap();
        context.broadcast(&mut data, 4).unwrap();
        assert!(data.into_iter().eq((0..len).map(|index| index as u32 * 15)));
        context.traffic().iter().any(|it| hosts[it.peer.rank] != hosts[rank] && it.sent > 0)
    });
    assert_eq!(sent_afar, [true, true, true, true, false]);
}

#[test]
fn every_documented_algorithm_is_covered() {
    let rows = include_str!("../../docs/algorithms.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `"));
    let names = rows
        .flat_map(|row| row.split(" |").next().unwrap().split(", "))
        .map(|name| name.trim_matches('`'));
    assert_eq!(names.collect::<BTreeSet<_>>(), ALGORITHMS.iter().map(|&(name, _)| name).collect());
}

fn default_algorithms(link: Transport) {
    // Under an emulator the larger worlds take minutes.
    let most = std::env::var("TEST_MOST_RANKS").map_or(9, |text| text.parse().unwrap());
    for size in 1..=most {
        World::new(link, size).run(|context| {
            check_short(&context, EVERY_FAMILY);
            check_sample(&context, EVERY_FAMILY, 20_000, 0);
            check_sample(&context, EVERY_FAMILY, 200_000, 0);
            if size <= 5 {
                check_sample(&context, EVERY_FAMILY, 3 * MIB, 0);
            }
        });
    }
}

fn forced_algorithms(link: Transport) {
    for (index, &(algorithm, families)) in ALGORITHMS.iter().enumerate() {
        for size in 1..=9 {
            println!("{algorithm} among {size}");
            forcing(link, size, algorithm).run(|context| {
                check_short(&context, families);
                check_sample(&context, families, 100_000, index);
                if [2, 3 + index % 7].contains(&size) {
                    check_sample(&context, families, 3 * MIB, index);
                }
            });
        }
    }
}

fn nobody_leaves_a_barrier_early(link: Transport) {
    for (algorithm, _) in ALGORITHMS.iter().filter(|(_, families)| families.contains(&BARRIER)) {
        for size in [2, 5, 8] {
            let entered = AtomicUsize::new(0);
            forcing(link, size, algorithm).run(|context| {
                for round in 1..=50 {
                    entered.fetch_add(1, SeqCst);
                    context.barrier().unwrap();
                    assert!(entered.load(SeqCst) >= round * size, "{algorithm} among {size}");
                }
            });
        }
    }
}

/// Every collective and every kind of message, over the links that `expected` gives each peer.
fn check_everything(context: &Context, expected: impl Fn(usize) -> LinkKind) {
    let (rank, size) = (context.rank(), context.size());
    for bytes in [0, 100, 70_000, 3 * MIB] {
        check_sample(context, EVERY_FAMILY, bytes, 1);
    }
    for len in LENGTHS {
        let (outgoing, previous) = (pattern(rank, len), (rank + size - 1) % size);
        let exchange = context.scope(|scope| {
            let send = scope.send(&outgoing, (rank + 1) % size, 0);
            assert_receives(context, previous, 0, &pattern(previous, len));
            send.wait()
        });
        exchange.unwrap();
    }
    for traffic in context.traffic().iter().filter(|traffic| traffic.peer.rank != rank) {
        assert_eq!(traffic.link, Some(expected(traffic.peer.rank)), "{traffic:?}");
    }
}

fn kind(link: Transport, is_one_host: bool) -> LinkKind {
    match (link, is_one_host) {
        (Transport::Auto | Transport::Rdma, true) => LinkKind::SharedMemory,
        (Transport::Rdma, false) => LinkKind::Rdma,
        _ => LinkKind::Tcp,
    }
}

/// What links the ranks of a [`World`] whose hosts are not set.
fn usual_kind(link: Transport) -> LinkKind {
    kind(link, link != Transport::Rdma)
}

fn with_three_streams(link: Transport) {
    for size in [2, 5] {
        let world = World::new(link, size).with(|_, options| options.streams = 3);
        world.run_together(|context| check_everything(context, |_| usual_kind(link)));
    }
}

fn with_mixed_hosts(link: Transport) {
    let host = |rank| {
        let mut options = Options::default();
        mix_hosts(rank, &mut options);
        options.host_id
    };
    for (size, streams) in [(3, 1), (6, 3), (9, 1)] {
        World::new(link, size)
            .with(mix_hosts)
            .with(|_, options| options.streams = streams)
            .run_together(|context| {
                let own = host(context.rank());
                check_everything(context, |peer| kind(link, host(peer) == own));
            });
    }
}

fn with_a_secret(link: Transport) {
    let world =
        World::new(link, 3).with(|_, options| options.secret = Some(Secret::new("open sesame")));
    world.run_together(|context| check_everything(context, |_| usual_kind(link)));
}

#[cfg(feature = "tls")]
#[test]
fn with_tls() {
    let directory = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["rank".to_owned()]).unwrap();
    let [certificate, key] = ["certificate", "key"].map(|name| directory.path().join(name));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    for streams in [1, 3] {
        let world = World::new(Transport::Tcp, 3).with(|_, options| {
            (options.tls, options.streams) =
                (Some(allfold::Tls::new(&certificate, &key, &certificate)), streams);
        });
        world.run_together(|context| check_everything(context, |_| LinkKind::Tls));
    }
}
