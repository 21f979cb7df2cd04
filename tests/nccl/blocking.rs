//! `NCCL_COMM_BLOCKING=1`, under which nothing can interrupt a call, keeps the other time limits.

use std::time::Duration;

use allfold::nccl::{Communicator, UniqueId};
use allfold::{Error, ReduceOp};

use crate::job::{self, Job, assert_aborted, assert_lost, die, on_mock_and_gpu};

const SHORT: Duration = Duration::from_millis(300);

const fn blocking(size: usize) -> Job {
    Job { variables: &[("NCCL_COMM_BLOCKING", "1")], ..Job::of(size) }
}

on_mock_and_gpu!(init_has_a_deadline, endless_calls_end_when_a_peer_stalls_or_dies);

fn init_has_a_deadline() {
    job::run_jobs(&[blocking(1)], 0, |of| {
        let id = UniqueId::new(&of.gpu).unwrap();
        let error = Communicator::from_unique_id(&id, &of.gpu, 0, 9, SHORT).unwrap_err();
        assert!(matches!(error, Error::TimedOut { after: SHORT, .. }), "{error}");
        of.communicator().close().unwrap();
    });
}

/// The calls are never synchronised, so they would fill the driver's queue and block in it.
fn endless_calls_end_when_a_peer_stalls_or_dies() {
    job::run_jobs(&[blocking(2)], 1, |of| {
        let data = of.upload(&[1f32]);
        let flood = |on: &Communicator| (0..).try_for_each(|_| on.all_reduce(&data, ReduceOp::Sum));
        for dies in [false, true] {
            let communicator = of.communicator();
            // The first call connects.
            communicator.all_reduce(&data, ReduceOp::Sum).unwrap();
            of.context.barrier().unwrap();
            match (of.rank, dies) {
                (0, false) => {
                    let error = flood(&communicator.with_timeout(SHORT)).unwrap_err();
                    assert!(matches!(error, Error::TimedOut { after: SHORT, .. }), "{error}");
                    of.context.barrier().unwrap();
                }
                (_, false) => {
                    of.context.barrier().unwrap();
                    assert_aborted(&flood(&communicator).unwrap_err(), 0, "timed out");
                }
                (0, true) => assert_lost(&flood(&communicator).unwrap_err(), 1),
                (_, true) => die(),
            }
        }
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn calls_give_their_results_and_a_drop_lets_them_finish() {
    job::run_jobs(&[blocking(2), blocking(4)], 0, |of| {
        let (communicator, data) = (of.connected(), of.upload(&[1u64]));
        (0..3).try_for_each(|_| communicator.all_reduce(&data, ReduceOp::Sum)).unwrap();
        drop(communicator);
        assert_eq!(job::download::<u64>(&data), [of.size.pow(3) as u64]);
    });
}
