//! One job of ranks that were built for different systems and processors.

use std::collections::BTreeSet;
use std::env::{self, consts};
use std::process::{Command, Stdio};

use allfold::store::{TcpStoreOptions, TcpStoreServer};
use allfold::{Context, DType, Error, LinkKind, Options, Precision, ReduceOp, Secret, Transport};

use crate::case::{EVERY_FAMILY, check_sample, check_short};
use crate::oracle::{Float, to_bytes};
use crate::precision::check_reproducible;
use crate::support::{Guarded, MIB, assert_same, assert_works, hash, pattern};
use crate::windows::read;
use crate::world::{PATIENCE, World, threads};

const THIS_TEST: &str = "mixed::ranks_of_different_platforms_work_as_one_job";

/// Each is the variables of one job.
const JOBS: &[&[(&str, &str)]] = &[
    &[],
    // Windows and Linux then offer each other shared memory, which neither can open.
    &[("ALLFOLD_HOST_ID", "one"), ("ALLFOLD_ALGORITHM", "ring")],
    &[("ALLFOLD_TRANSPORT", "tcp"), ("ALLFOLD_STREAMS", "2"), ("ALLFOLD_SECRET", "open sesame")],
];

#[test]
#[ignore = "needs this suite's builds for several platforms, a command a line in ALLFOLD_TEST_BUILDS"]
fn ranks_of_different_platforms_work_as_one_job() {
    let Ok(builds) = env::var("ALLFOLD_TEST_BUILDS") else {
        return be_a_rank(&Options::from_env().unwrap());
    };
    let mut builds: Vec<_> = builds.lines().collect();
    for variables in JOBS {
        run_job(&builds, variables);
        // Each platform has a turn as rank 0.
        builds.rotate_left(1);
    }
}

fn run_job(builds: &[&str], variables: &[(&str, &str)]) {
    let mut options = TcpStoreOptions::default();
    let secret = variables.iter().find(|(name, _)| *name == "ALLFOLD_SECRET");
    options.secret = secret.map(|&(_, secret)| Secret::new(secret));
    let store = TcpStoreServer::bind("127.0.0.1", 0, &options).unwrap();
    let passed = threads(builds.len(), |rank| {
        let output = Command::new("sh")
            .args(["-c", &format!("{} --ignored --nocapture --exact {THIS_TEST}", builds[rank])])
            .env_remove("ALLFOLD_TEST_BUILDS")
            .env("RANK", rank.to_string())
            .env("WORLD_SIZE", builds.len().to_string())
            .env("ALLFOLD_STORE", format!("tcp://{}", store.address()))
            .env("ALLFOLD_TIMEOUT", "2min")
            .envs(variables.iter().copied())
            .stderr(Stdio::inherit())
            .output();
        String::from_utf8_lossy(&output.unwrap().stdout).contains("1 passed")
    });
    assert!(!passed.contains(&false), "{builds:?} with {variables:?} passed: {passed:?}");
}

fn be_a_rank(options: &Options) {
    let context = Context::from_options(options).unwrap();
    let platforms = gathered(&context, format!("{} {}", consts::OS, consts::ARCH).as_bytes());
    let distinct = BTreeSet::from_iter(&platforms).len();
    assert!(distinct >= 3, "{distinct} platforms: is ALLFOLD_TEST_BUILDS set?");

    check_short(&context, EVERY_FAMILY);
    check_sample(&context, EVERY_FAMILY, 200_000, 0);
    check_sample(&context, EVERY_FAMILY, 3 * MIB, 0);
    for &precision in Precision::ALL {
        check_inexact_results(&context.with_precision(precision), options);
    }
    for (seed, count) in [1, 2, 11, 251, 1000, 2999, 200_003].into_iter().enumerate() {
        check_reproducible(&context.with_precision(Precision::Reproducible), count, seed);
    }
    check_window(&context);
    for traffic in context.traffic().iter().filter(|it| it.peer.rank != context.rank()) {
        let shares = options.transport == Transport::Auto
            && platforms[traffic.peer.rank].starts_with(consts::OS.as_bytes());
        let expected = if shares { LinkKind::SharedMemory } else { LinkKind::Tcp };
        assert_eq!(traffic.link, Some(expected), "{traffic:?}");
    }
    check_recovery(&context);
}

fn gathered(context: &Context, own: &[u8]) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    context.all_gather_bytes(own, &mut all).unwrap();
    all
}

/// Reductions of values that round, and of any bits at all: NaNs, infinities and subnormals.
fn inexact_results(context: &Context) -> Vec<u8> {
    let mut results = Vec::new();
    for (&dtype, float) in DType::ALL.iter().filter_map(|it| Some((it, Float::of(*it)?))) {
        let random = |index| hash(&[context.rank(), index]);
        let rounding = (0..2003).map(|index| float.encode(random(index) as i64 as f64 / 2e18));
        let given = to_bytes(dtype, rounding.chain((2003..9001).map(random)));
        for op in [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Average] {
            let mut data = Guarded::new(dtype, &given);
            context.all_reduce(data.write(), op).unwrap();
            results.extend(data.bytes());
        }
    }
    results
}

fn check_inexact_results(context: &Context, options: &Options) {
    let results = inexact_results(context);
    for (rank, theirs) in gathered(context, &results).iter().enumerate() {
        assert_same(theirs, &results, (context.precision(), "on rank", rank));
    }
    let (precision, algorithm) = (context.precision(), &options.algorithm);
    // Otherwise the hosts and the links decide the order of the arithmetic, or its rounding.
    if precision == Precision::Reproducible || precision == Precision::Fast && algorithm.is_some() {
        let this_platform_alone = World::new(Transport::Tcp, context.size())
            .with(|_, twin| (twin.precision, twin.algorithm) = (precision, algorithm.clone()))
            .run(|twin| inexact_results(&twin));
        assert_same(&results, &this_platform_alone[0], (precision, "on one platform alone"));
    }
}

/// Every rank puts into every part, and gets every part, whether it can map it or not.
fn check_window(context: &Context) {
    let (rank, size, len) = (context.rank(), context.size(), MIB + 3);
    let block = |from, to| pattern(from * size + to, len);
    let window = context.window(size * len, DType::U8, 1).unwrap();
    (0..size).for_each(|to| window.put_signal(&block(rank, to), to, rank * len, 0, 1).unwrap());
    let check_part = |owner| {
        let expected: Vec<_> = (0..size).flat_map(|from| block(from, owner)).collect();
        assert_same(&read(&window, owner, 0, size * len), &expected, ("the part of", owner));
    };
    window.wait_signal(0, size as u64, &Vec::from_iter(0..size), PATIENCE).unwrap();
    check_part(rank);
    window.fence().unwrap();
    (0..size).for_each(check_part);
    window.fence().unwrap();
}

/// Failure notices and the survivors' votes cross between platforms too.
fn check_recovery(world: &Context) {
    // A failure in the world itself could overtake a slow rank's previous call.
    let context = world.split(Some(0), 0).unwrap().unwrap();
    let error = context.all_reduce(&mut vec![0u8; 1 + context.rank()], ReduceOp::Sum).unwrap_err();
    assert!(matches!(error, Error::Mismatch { .. }), "{error}");
    let survivors = context.shrink().unwrap().context;
    assert_eq!(survivors.size(), context.size());
    assert_works(&survivors);
}
