//! Ranks that die, leave, stall or give up. Unless a test shortens it, no time limit comes to its aid.

use std::thread;
use std::time::{Duration, Instant};

use allfold::nccl::{self, Communicator, Group, Stream, UniqueId};
use allfold::{Error, ReduceOp, Result};

use crate::job::{self, Rank, assert_aborted, assert_counts_its_ranks, assert_lost, die, download};

const SHORT: Duration = Duration::from_secs(1);

/// The error of an all-reduce that cannot finish.
fn doomed_all_reduce(of: &Rank, communicator: &Communicator) -> Error {
    let (data, start) = (of.upload(&[1f32; 1024]), Instant::now());
    let outcome = communicator.all_reduce(&data, ReduceOp::Sum);
    let error = outcome.and_then(|()| communicator.synchronize()).unwrap_err();
    eprintln!("rank {} of {} after {:.2?}: {error}", of.rank, of.size, start.elapsed());
    error
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_killed_rank_is_named_and_the_survivors_carry_on() {
    job::run_with_deaths(&[2, 4], 1, |of| {
        let (communicator, victim) = (of.connected(), of.size - 1);
        if of.rank == victim {
            die();
        }
        assert_lost(&doomed_all_reduce(&of, &communicator), victim);
        assert_lost(&communicator.synchronize().unwrap_err(), victim);
        let survivors = of.context.shrink().unwrap().context;
        assert_counts_its_ranks(&Communicator::new(&survivors, &of.gpu).unwrap());
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn rank_0_killed_before_the_first_call_is_named() {
    job::run_with_deaths(&[2, 4], 1, |of| {
        let communicator = of.communicator();
        of.context.barrier().unwrap();
        if of.rank == 0 {
            die();
        }
        assert_lost(&doomed_all_reduce(&of, &communicator), 0);
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_rank_killed_amid_traffic_is_named_and_no_result_is_wrong() {
    job::run_with_deaths(&[2, 4], 1, |of| {
        let communicator = of.connected();
        let (ones, sums) = (of.upload(&vec![1u32; 1 << 20]), of.upload(&vec![0u32; 1 << 20]));
        let step = |number| -> Result<()> {
            sums.copy_from_host(&vec![0u32; 1 << 20])?;
            communicator.all_reduce_into(&ones, &sums, ReduceOp::Sum)?;
            if (of.rank, number) == (1, 5) {
                die();
            }
            communicator.synchronize()?;
            assert!(download::<u32>(&sums).iter().all(|&sum| sum == of.size as u32));
            Ok(())
        };
        assert_lost(&(0..).try_for_each(step).unwrap_err(), 1);
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_fault_aborts_every_communicator_in_the_synchronise() {
    job::run_with_deaths(&[4], 1, |of| {
        let world = of.connected();
        let half = of.context.split(Some(of.rank as u64 / 2), 0).unwrap().unwrap();
        let half = Communicator::new(&half, &of.gpu).unwrap();
        let half = half.with_stream(&Stream::new(&of.gpu).unwrap());
        assert_counts_its_ranks(&half);
        let data = of.upload(&[0]);
        if of.rank == 0 {
            // Rank 1 is alive, and never joins in.
            half.all_reduce(&data, ReduceOp::Sum).unwrap();
        }
        of.context.barrier().unwrap();
        match of.rank {
            3 => die(),
            0 => {
                assert_lost(&nccl::synchronize(&[&half, &world], Duration::MAX).unwrap_err(), 3);
                assert_lost(&half.as_raw().unwrap_err(), 3);
            }
            _ => assert_lost(&doomed_all_reduce(&of, &world), 3),
        }
        of.context.subgroup(&[0, 1, 2]).unwrap().barrier().unwrap();
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn ranks_that_finish_and_exit_fail_nobody() {
    job::run(&[4], |of| {
        let (communicator, data) = (of.connected(), of.upload(&vec![of.rank as u32; 1 << 20]));
        // The last sends are left for `drop` to finish.
        match of.rank {
            0 => {
                for from in 1..4 {
                    communicator.recv(&data, from).unwrap();
                    communicator.synchronize().unwrap();
                    assert!(download::<u32>(&data).iter().all(|&it| it == from as u32));
                    let gone = of.context.recv(&mut [0u8], from, 0).unwrap_err();
                    assert_lost(&gone, from);
                }
                communicator.close().unwrap();
            }
            _ => {
                communicator.send(&data, 0).unwrap();
                drop(communicator);
            }
        }
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_rank_that_leaves_before_a_collective_is_named() {
    job::run(&[2, 4], |of| {
        let communicator = of.connected();
        if of.rank != 1 {
            assert_lost(&doomed_all_reduce(&of, &communicator), 1);
        }
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_stalled_rank_times_the_others_out_and_is_told() {
    job::run(&[2], |of| {
        // The first waits on the host for a connection, and the second on the GPU.
        for communicator in [of.communicator(), of.connected()] {
            if of.rank == 0 {
                let error = doomed_all_reduce(&of, &communicator.with_timeout(SHORT));
                assert!(matches!(error, Error::TimedOut { after: SHORT, .. }), "{error}");
            }
            of.context.barrier().unwrap();
            if of.rank == 1 {
                assert_aborted(&doomed_all_reduce(&of, &communicator), 0, "timed out after 1s");
            }
            of.context.barrier().unwrap();
        }
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_group_that_cannot_connect_aborts_both_its_communicators() {
    job::run(&[2], |of| {
        let (pair, data) = ([of.connected(), of.connected()], of.upload(&[0]));
        if of.rank == 0 {
            let mut group = Group::new();
            for on in &pair {
                let on = on.with_stream(&Stream::new(&of.gpu).unwrap()).with_timeout(SHORT);
                on.all_reduce(&data, ReduceOp::Sum).unwrap();
                group.send(&on, &data, 1).unwrap();
            }
            let error = group.enqueue().unwrap_err();
            assert!(matches!(error, Error::TimedOut { after: SHORT, .. }), "{error}");
        }
        of.context.barrier().unwrap();
        if of.rank == 1 {
            pair.iter().for_each(|on| assert_aborted(&doomed_all_reduce(&of, on), 0, "timed out"));
        }
        assert_counts_its_ranks(&of.communicator());
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn init_has_a_deadline() {
    job::run(&[1], |of| {
        let id = UniqueId::new(&of.gpu).unwrap();
        let error = Communicator::from_unique_id(&id, &of.gpu, 0, 2, SHORT).unwrap_err();
        assert_eq!(error.to_string(), "communicator init timed out after 1s: it has not finished");
        assert_counts_its_ranks(&of.communicator());
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn an_abort_of_it_or_its_context_frees_a_waiting_thread() {
    job::run(&[2], |of| {
        for is_of_context in [false, true] {
            let (communicator, data) = (of.connected(), of.upload(&[0]));
            if of.rank == 1 {
                let _ = of.context.barrier();
                continue;
            }
            communicator.all_reduce(&data, ReduceOp::Sum).unwrap();
            thread::scope(|threads| {
                let waiter = threads.spawn(|| communicator.synchronize().unwrap_err());
                if is_of_context {
                    of.context.abort("enough")
                } else {
                    communicator.abort("enough")
                }
                assert_aborted(&waiter.join().unwrap(), 0, "enough");
            });
            let _ = of.context.barrier();
        }
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn dropping_with_work_that_cannot_finish_returns_and_tells_the_others() {
    job::run(&[2], |of| {
        let communicator = of.connected();
        if of.rank == 0 {
            let data = of.upload(&[0]);
            communicator.all_reduce(&data, ReduceOp::Sum).unwrap();
            drop((data, communicator));
            of.context.barrier().unwrap();
        } else {
            of.context.barrier().unwrap();
            assert_aborted(&doomed_all_reduce(&of, &communicator), 0, "close timed out");
        }
        assert_counts_its_ranks(&of.communicator());
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_panic_aborts_the_communicator() {
    job::run(&[2], |of| {
        let communicator = of.connected();
        if of.rank == 0 {
            let panics = move || {
                let _held = communicator;
                std::panic::resume_unwind(Box::new(()))
            };
            assert!(thread::spawn(panics).join().is_err());
        } else {
            assert_aborted(&doomed_all_reduce(&of, &communicator), 0, "panicked");
        }
    });
}
