//! Reduction functions, wakers and their destructors may block, panic and call the library.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{self, Wake, Waker};
use std::thread;

use allfold::{Context, Error, Reduction, Transport};

use crate::support::{BRIEF, assert_says};
use crate::world::{Latch, PATIENCE, World};

on_both_links!(
    a_closure_may_own_a_group_however_its_call_ends,
    a_destructor_that_panics_stops_no_cancellation,
    a_function_may_call_the_library,
    a_blocked_function_holds_up_only_its_own_call,
    a_replaced_waker_may_call_the_library_when_dropped,
    a_waker_may_make_a_blocking_call,
);

/// Runs a closure when it is dropped.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<F: Fn() + Send + Sync + 'static> Wake for OnDrop<F> {
    fn wake(self: Arc<Self>) {}
}

/// A sum that calls `before` each time it runs.
fn sum_after(before: impl Fn() + Send + Sync + 'static) -> Reduction {
    Reduction::custom::<u32>(move |left, right| {
        before();
        left.iter_mut().zip(right).for_each(|(left, right)| *left += right);
    })
}

fn sum_owning(owned: impl Send + Sync + 'static) -> Reduction {
    sum_after(move || _ = &owned)
}

fn a_closure_may_own_a_group_however_its_call_ends(link: Transport) {
    let succeeded = Latch::new(2);
    World::new(link, 2).run_together(|world| {
        let drops = Arc::new(AtomicUsize::new(0));
        let op = || {
            let drops = drops.clone();
            let count = OnDrop(move || _ = drops.fetch_add(1, SeqCst));
            sum_owning((world.subgroup(&[0, 1]).unwrap(), count))
        };
        let group = world.subgroup(&[0, 1]).unwrap();
        group.all_reduce(&mut [1u32], op()).unwrap();
        group.all_reduce_many([&mut [1u32], &mut [2u32]], op()).unwrap();
        group.reduce_scatter_uneven(&[1u32, 2], &[1, 1], &mut [0u32], op()).unwrap();
        assert_says(group.all_reduce(&mut [1f32], op()), "takes u32");
        assert_eq!(drops.load(SeqCst), 4);
        succeeded.meet();

        // Most of these wait for their turn when the scope cancels them.
        let mut rows = [[1u32]; 10];
        let _ = group.scope(|scope| {
            rows.iter_mut().for_each(|row| drop(scope.all_reduce(row, op())));
            Ok::<(), Error>(())
        });
        group.abort("it is over");
        group.all_reduce(&mut [1u32], op()).unwrap_err();
        assert_eq!(drops.load(SeqCst), 15);
    });
}

fn a_destructor_that_panics_stops_no_cancellation(link: Transport) {
    World::new(link, 2).run_together(|world| {
        let (pair, mut inbox) = (world.subgroup(&[0, 1]).unwrap(), [0u8; 600]);
        if world.rank() == 0 {
            let (mut sum, op) =
                ([1u32], sum_owning(OnDrop(|| resume_unwind(Box::new("on purpose")))));
            let ended = catch_unwind(AssertUnwindSafe(|| {
                world.scope(|scope| {
                    let _ = scope.on(&pair).all_reduce(&mut sum, op);
                    std::mem::forget(scope.recv(&mut inbox, 1, 7));
                    Ok::<(), Error>(())
                })
            }));
            assert!(matches!(ended, Ok(Err(Error::Cancelled { .. }))));
        }
        world.barrier().unwrap();
        if world.rank() == 1 {
            return world.send(&[0xEEu8; 600], 0, 7).unwrap();
        }
        let mut later = [0u8; 600];
        world.recv(&mut later, 1, 7).unwrap();
        assert_eq!((inbox, later), ([0; 600], [0xEE; 600]));
    });
}

fn a_function_may_call_the_library(link: Transport) {
    World::new(link, 3).run_together(|world| {
        let own = world.clone();
        let op = sum_after(move || {
            own.send(&[5u8], own.rank(), 0).unwrap();
            assert_eq!(own.recv(&mut [0u8], own.rank(), 0).unwrap().len, 1);
        });
        for len in [1, 400_000] {
            let mut data = vec![2u32; len];
            world.all_reduce(&mut data, &op).unwrap();
            assert!(data.iter().all(|&sum| sum == 6));
        }
    });
}

fn a_blocked_function_holds_up_only_its_own_call(link: Transport) {
    let (entered, released) = (Arc::new(Latch::new(1)), Arc::new(Latch::new(1)));
    World::new(link, 2).run_together(|world| {
        let pair = world.subgroup(&[0, 1]).unwrap();
        if world.rank() == 1 {
            pair.reduce(&mut [1u32], sum_after(|| ()), 0).unwrap();
            return world.barrier().unwrap();
        }
        let (has_entered, is_released) = (entered.clone(), released.clone());
        let op = sum_after(move || {
            has_entered.arrive();
            is_released.wait();
        });
        thread::scope(|threads| {
            let call = threads.spawn(|| pair.reduce(&mut [1u32], op, 0));
            entered.wait();
            world.barrier().unwrap();
            assert_says(world.with_timeout(BRIEF).recv(&mut [0u8], 0, 0), "timed out");
            pair.abort("enough");
            // The function still has the call's buffer.
            assert!(!call.is_finished());
            released.arrive();
            assert_says(call.join().unwrap(), "enough");
        });
    });
}

/// Starts a receive that only this rank's own send ends, and polls it with each of `wakers`.
fn poll_with(context: &Context, wakers: impl IntoIterator<Item = Waker>) -> impl Sized {
    let rank = context.rank();
    let mut pending = context.start([0u8], |scope, byte| scope.recv(byte, rank, 0));
    for waker in wakers {
        assert!(Pin::new(&mut pending).poll(&mut task::Context::from_waker(&waker)).is_pending());
    }
    pending
}

fn a_replaced_waker_may_call_the_library_when_dropped(link: Transport) {
    World::new(link, 1).run(|context| {
        let (own, (report, reports)) = (context.clone(), mpsc::channel());
        let first = OnDrop(move || report.send(own.traffic().len()).unwrap());
        let _pending = poll_with(&context, [Arc::new(first).into(), Waker::noop().clone()]);
        assert_eq!(reports.try_recv(), Ok(1));
    });
}

fn a_waker_may_make_a_blocking_call(link: Transport) {
    struct Receives(Context, Mutex<mpsc::Sender<allfold::Result<usize>>>);

    impl Wake for Receives {
        fn wake(self: Arc<Self>) {
            let outcome = self.0.with_timeout(BRIEF).recv(&mut [0u8], 0, 9);
            self.1.lock().unwrap().send(outcome.map(|received| received.len)).unwrap();
        }
    }

    World::new(link, 1).run(|context| {
        let (report, reports) = mpsc::channel();
        let waker = Arc::new(Receives(context.clone(), Mutex::new(report)));
        let _pending = poll_with(&context, [waker.into()]);
        // This thread is the driver when the waker falls due.
        let last = context.start([0u8], |scope, byte| scope.recv(byte, 0, 1));
        context.send(&[1u8], 0, 0).unwrap();
        context.send(&[1u8], 0, 1).unwrap();
        last.wait().unwrap();
        assert_says(reports.recv_timeout(PATIENCE).unwrap(), "timed out");
    });
}
