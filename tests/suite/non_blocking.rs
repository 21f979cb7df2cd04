//! Calls that are started, and then polled, waited for or awaited.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Wake};

use allfold::{Context, Error, Pending, ReduceOp, Result, Transport};
use tokio::runtime::{Builder, Runtime};

use crate::support::*;
use crate::world::{Latch, World};

on_both_links!(
    many_collectives_are_waited_for_in_any_order,
    polling_alone_finishes_and_waiting_twice_is_fine,
    calls_advance_while_their_caller_does_nothing,
    a_batch_cannot_deadlock_by_its_order,
    a_scope_lets_go_of_its_buffers_however_it_ends,
    a_forgotten_future_is_harmless,
    a_waker_that_panics_keeps_no_call_alive,
    cancelling_a_collective_ends_its_group,
    closing_fails_what_is_unfinished,
    futures_run_on_tokio,
    a_future_times_out_and_can_be_dropped,
    blocking_calls_work_inside_a_runtime,
);

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn start_sum(context: &Context, value: u32, len: usize) -> Pending<Vec<u32>> {
    context.start(vec![value << context.rank(); len], |scope, data| {
        scope.all_reduce(data, ReduceOp::Sum)
    })
}

fn many_collectives_are_waited_for_in_any_order(link: Transport) {
    World::new(link, 3).run(|context| {
        let len = |index| pick(&[0, 1, 1000, 50_000, 400_000], &[index]);
        let mut tensors: Vec<_> =
            (0..40).map(|index| vec![(index as u32) << context.rank(); len(index)]).collect();
        let calls = context.scope(|scope| {
            let start = |(index, data): (usize, _)| match index % 4 {
                0 => scope.broadcast(data, 1),
                1 => scope.scan(data, ReduceOp::Sum),
                2 => scope.on(&context.with_tag(9)).all_reduce(data, ReduceOp::Max),
                _ => scope.all_reduce_many([data], ReduceOp::Sum),
            };
            let mut requests: Vec<_> = tensors.iter_mut().enumerate().map(start).collect();
            // Refused and blocking calls take their places in the queue too.
            assert_says(scope.broadcast(&mut [0u8; 0], 3).wait(), "was refused");
            requests.push(scope.barrier());
            if context.rank() == 1 {
                requests.iter().rev().try_for_each(|request| request.wait())?;
            }
            assert_works(&context);
            scope.wait_all()
        });
        calls.unwrap();
        for (index, tensor) in tensors.iter().enumerate() {
            let factor = [2, (2 << context.rank()) - 1, 4, 7][index % 4];
            assert!(tensor.iter().all(|&value| value == index as u32 * factor), "call {index}");
        }
    });
}

fn polling_alone_finishes_and_waiting_twice_is_fine(link: Transport) {
    World::new(link, 2).run(|context| {
        let other = 1 - context.rank();
        for len in [1, 3 * MIB] {
            let (message, mut buffer) = (pattern(context.rank(), len), vec![0u8; len]);
            let exchange = context.scope(|scope| {
                let receive = scope.recv(&mut buffer, other, 0);
                assert_eq!((receive.test(), receive.wait_for(BRIEF)), (None, None));
                context.barrier()?;
                let send = scope.send(&message, other, 0);
                poll_until(|| send.test())?;
                let received = poll_until(|| receive.test());
                receive.cancel();
                assert_eq!([receive.wait(), receive.wait()], [received.clone(), received.clone()]);
                received
            });
            assert_eq!(exchange.unwrap().bytes, len);
            assert_same(&buffer, &pattern(other, len), len);

            let sum = start_sum(&context, 1, len);
            assert_eq!(
                [poll_until(|| sum.test()), sum.wait(), sum.wait()],
                [Ok(()), Ok(()), Ok(())]
            );
            assert!(sum.into_buffers() == vec![3; len]);
        }
    });
}

fn calls_advance_while_their_caller_does_nothing(link: Transport) {
    advance_unaided(link, Context::clone);
    advance_unaided(link, Context::__attended);
}

fn advance_unaided(link: Transport, handle: fn(&Context) -> Context) {
    let others_finished = Latch::new(2);
    World::new(link, 3).run(|context| {
        let context = handle(&context);
        let sums: Vec<_> = (0..6).map(|value| start_sum(&context, value, MIB)).collect();
        if context.rank() == 0 {
            others_finished.wait();
        }
        for (value, sum) in (0..).zip(sums) {
            sum.wait().unwrap();
            assert!(sum.into_buffers() == vec![7 * value; MIB]);
        }
        if context.rank() != 0 {
            others_finished.arrive();
        }
    });
}

fn a_batch_cannot_deadlock_by_its_order(link: Transport) {
    let message = |from: usize, to: usize, tag: u32| pattern(from * 4 + to, LENGTHS[tag as usize]);
    World::new(link, 3).run(|context| {
        let me = context.rank();
        for round in 0..4 {
            let ends = (0..3)
                .flat_map(|peer| [2, 5, 7].map(|tag| [(peer, tag, true), (peer, tag, false)]))
                .flatten();
            let buffer = |peer, tag, sends| {
                if sends { message(me, peer, tag) } else { vec![0; LENGTHS[tag as usize]] }
            };
            let mut batch: Vec<_> = ends
                .map(|(peer, tag, sends)| (peer, tag, sends, buffer(peer, tag, sends)))
                .collect();
            // All sends first, then all receives first, then at random.
            batch.sort_by_key(|&(peer, tag, sends, _)| match round {
                0 | 1 => u64::from(sends) ^ round as u64,
                _ => hash(&[round, me, peer, tag as usize, sends.into()]),
            });
            let calls = context.scope(|scope| {
                for (peer, tag, sends, buffer) in &mut batch {
                    if *sends {
                        drop(scope.send(buffer, *peer, *tag))
                    } else {
                        drop(scope.recv(buffer, *peer, *tag))
                    }
                }
                scope.wait_all()
            });
            calls.unwrap();
            for (peer, tag, _, buffer) in batch.iter().filter(|(_, _, sends, _)| !sends) {
                assert_same(buffer, &message(*peer, me, *tag), (round, peer, tag));
            }
        }
    });
}

fn a_scope_lets_go_of_its_buffers_however_it_ends(link: Transport) {
    World::new(link, 2).run(|context| {
        for ending in ["success", "error", "panic"] {
            let mut abandoned = [0u8; 4];
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                context.scope(|scope| {
                    std::mem::forget(scope.recv(&mut abandoned, 1 - context.rank(), 0));
                    match ending {
                        "success" => Ok(()),
                        "error" => Err(Error::store("mine", "it broke")),
                        _ => std::panic::resume_unwind(Box::new("on purpose")),
                    }
                })
            }));
            match ending {
                "success" => assert_eq!(message(outcome.unwrap()), "recv was cancelled"),
                "error" => assert_eq!(message(outcome.unwrap()), "store mine: it broke"),
                _ => assert!(outcome.is_err()),
            }
            context.barrier().unwrap();
            context.send(b"late", 1 - context.rank(), 0).unwrap();
            assert_receives(&context, 1 - context.rank(), 0, b"late");
            assert_eq!(abandoned, [0; 4]);
        }
    });
}

fn a_waker_that_panics_keeps_no_call_alive(link: Transport) {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            resume_unwind(Box::new("on purpose"));
        }
    }
    let dropped = Latch::new(1);
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            dropped.wait();
            return context.send(&[7u8], 1, 2).unwrap();
        }
        let mut pending = context.start(([0u8], [0u8]), |scope, (first, second)| {
            let _ = scope.recv(first, 0, 1);
            std::mem::forget(scope.recv(second, 0, 2));
            scope.send(&[0u8], 1, 3)
        });
        let waker = Arc::new(Panics).into();
        assert!(Pin::new(&mut pending).poll(&mut task::Context::from_waker(&waker)).is_pending());
        drop(pending);
        dropped.arrive();
        let mut data = [0u8];
        context.recv(&mut data, 0, 2).unwrap();
        assert_eq!(data, [7]);
    });
}

fn a_forgotten_future_is_harmless(link: Transport) {
    World::new(link, 2).run(|context| {
        let sum = start_sum(&context, 1, 100_000);
        if context.rank() == 0 {
            std::mem::forget(sum);
        } else {
            sum.wait().unwrap();
            assert!(sum.into_buffers() == [3; 100_000]);
        }
        assert_works(&context);
        context.close().unwrap();
    });
}

fn cancelling_a_collective_ends_its_group(link: Transport) {
    World::new(link, 3).run_together(|context| {
        if context.rank() == 0 {
            let sum = start_sum(context, 1, MIB);
            sum.cancel();
            assert_eq!(message(sum.wait()), "all_reduce #1 was cancelled");
        } else if context.rank() == 1 {
            assert_says(
                start_sum(context, 1, MIB).wait(),
                "rank 0 aborted the group: it cancelled all_reduce #1",
            );
        }
        assert_says(Err::<(), _>(poll_until(|| context.failure())), "rank 0 aborted the group");
    });
}

fn closing_fails_what_is_unfinished(link: Transport) {
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            let sums: Vec<_> = (0..6).map(|_| start_sum(context, 1, 10)).collect();
            let receive = context.start([0u8], |scope, data| scope.recv(data, 1, 0));
            context.clone().close().unwrap();
            sums.iter().for_each(|sum| assert_says(sum.wait(), "the context is closed"));
            assert_says(receive.wait(), "the context is closed");
            assert_says(start_sum(context, 1, 10).wait(), "the context is closed");
        }
    });
}

fn futures_run_on_tokio(link: Transport) {
    // All ranks share one thread, so a future that blocked would hang.
    let contexts = World::new(link, 3).run(|context| context);
    let rank = |context: Context| async move {
        for len in [0, 1, 1000, MIB] {
            let ((first, ()), (second, ())) =
                tokio::try_join!(start_sum(&context, 1, len), start_sum(&context, 2, len))?;
            assert!(first == vec![7; len] && second == vec![14; len]);
        }
        let (next, previous) = ((context.rank() + 1) % 3, (context.rank() + 2) % 3);
        let exchange =
            context.start((pattern(next, MIB), vec![0u8; MIB]), |scope, (outgoing, incoming)| {
                drop(scope.send(outgoing, next, 0));
                scope.recv(incoming, previous, 0)
            });
        let ((_, incoming), received) = exchange.await?;
        assert_same(&incoming, &pattern(context.rank(), MIB), received);
        Result::Ok(received.source)
    };
    let runtime = runtime();
    let tasks: Vec<_> =
        contexts.iter().map(|context| runtime.spawn(rank(context.clone()))).collect();
    let sources: Vec<Result<_>> =
        tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).collect();
    assert_eq!(sources, [Ok(2), Ok(0), Ok(1)]);
}

fn a_future_times_out_and_can_be_dropped(link: Transport) {
    World::new(link, 2).run(|context| {
        let other = 1 - context.rank();
        let receive =
            |context: &Context| context.start([0u8; 4], |scope, data| scope.recv(data, other, 0));
        runtime().block_on(async {
            assert_says(receive(&context.with_timeout(BRIEF)).await, "recv timed out after 30ms");
            assert!(tokio::time::timeout(BRIEF, receive(&context)).await.is_err());
            context.start((), |scope, ()| scope.barrier()).await.unwrap();
            context.send(b"late", other, 0).unwrap();
            assert_eq!(&receive(&context).await.unwrap().0, b"late");
        });
    });
}

fn blocking_calls_work_inside_a_runtime(link: Transport) {
    let store = allfold::store::MemoryStore::new();
    crate::world::threads(2, |rank| {
        runtime().block_on(async {
            let device = allfold::TcpDevice::new(&crate::world::options(link)).unwrap();
            let context = Context::connect(&store, &device, rank, 2).unwrap();
            assert_works(&context);
        });
    });
}
