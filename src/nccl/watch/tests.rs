use std::sync::Barrier;

use super::*;
use crate::store::MemoryStore;
use crate::{Options, TcpDevice};

const LIMIT: Duration = Duration::from_secs(30);
/// So many that rank 3 is no neighbour of rank 0.
const SIZE: usize = 8;

/// Runs `body` on each rank once all are watching. What it returns lives until all have finished.
fn watched<T>(body: impl Fn(Context, Watch) -> T + Sync) {
    let (store, started) = (MemoryStore::new(), Barrier::new(SIZE));
    let options =
        Options { interface: Some("127.0.0.1".into()), timeout: LIMIT, ..Options::default() };
    let finished = Mutex::new(0);
    let run = |rank| {
        let context = Context::connect(&store, &TcpDevice::new(&options)?, rank, SIZE)?;
        let watch = Watch::start(&context)?;
        started.wait();
        let _kept = body(context, watch);
        *finished.lock().unwrap() += 1;
        wait::poll(Operation::named("test"), LIMIT, || Ok(*finished.lock().unwrap() == SIZE))
    };
    thread::scope(|threads| {
        for rank in 0..SIZE {
            threads.spawn(move || run(rank).unwrap());
        }
    });
}

fn await_failure(watch: &Watch, collectives: u64) -> Error {
    let check = || watch.failure(collectives).map_or(Ok(false), Err);
    wait::poll(Operation::named("test"), LIMIT, check).unwrap_err()
}

#[test]
fn every_rank_names_one_that_goes_without_a_goodbye() {
    watched(|context, watch| {
        (context.rank() != 3).then(move || {
            let error = await_failure(&watch, 0);
            assert!(matches!(&error, Error::PeerLost { peer, .. } if peer.rank == 3), "{error}");
            (context, watch)
        })
    });
}

#[test]
fn a_rank_that_has_left_is_blamed_only_for_a_later_collective() {
    watched(|context, watch| {
        if context.rank() == 3 {
            watch.leave(5);
            return None;
        }
        if neighbours(&context).contains(&3) {
            let has_heard = || Ok(watch.has_news());
            wait::poll(Operation::named("test"), LIMIT, has_heard).unwrap();
        }
        let others = context.subgroup(&[0, 1, 2, 4, 5, 6, 7]).unwrap();
        others.barrier().unwrap();
        assert_eq!(watch.failure(5), None);
        others.barrier().unwrap();
        let Error::PeerLost { peer, cause, .. } = await_failure(&watch, 6) else { panic!() };
        assert_eq!((peer.rank, &*cause), (3, "left the communicator before collective #6"));
        Some((others, context, watch))
    });
}

#[test]
fn a_reason_arrives_as_given_and_spares_the_context() {
    const LOOKS_LIKE_A_LOSS: &str = "lost 1 of the shards";
    watched(|context, watch| {
        if context.rank() == 2 {
            watch.announce(LOOKS_LIKE_A_LOSS);
        }
        let Error::Aborted { rank, reason, .. } = await_failure(&watch, 0) else { panic!() };
        assert_eq!((rank, &*reason), (2, LOOKS_LIKE_A_LOSS));
        context.barrier().unwrap();
        (context, watch)
    });
}
