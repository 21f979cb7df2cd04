//! Streams that are destroyed, late, captured or on another GPU.

use std::time::Duration;

use allfold::Error;
use allfold::nccl::{Memory, Stream};

use crate::job::{self, on_mock_and_gpu};
use crate::kernel::Kernel;
use crate::windows::{FOR_EVER, LARGE, LAYOUTS, on_hosts, read, words};

const SHORT: Duration = Duration::from_millis(100);

on_mock_and_gpu!(
    a_new_stream_is_not_taken_for_a_destroyed_one_that_has_work,
    a_wait_keeps_its_time_limit_if_its_signal_falls_before_the_stream_gets_there,
    waits_that_streams_have_passed_are_forgotten,
);

fn a_new_stream_is_not_taken_for_a_destroyed_one_that_has_work() {
    job::run_jobs(&LAYOUTS[..2], 0, |of| {
        let ((old, _), other) = (of.window(Memory::Gpu, 2 * LARGE), 1 - of.rank);
        let [first, second] = [1, 2].map(|seed| of.upload(&words(seed, LARGE)));
        old.enqueue_wait_signal(0, 1, &[other], FOR_EVER).unwrap();
        old.put_signal(&first, other, 0, 1, 1).unwrap();
        let window = old.with_stream(&Stream::default());
        drop(old);
        let window = window.with_stream(&Stream::new(&of.gpu).unwrap());
        window.put_signal(&second, other, LARGE, 0, 1).unwrap();
        window.wait_signal(1, 1, &[other], FOR_EVER).unwrap();
        window.fence().unwrap();
        assert!(read(&window, of.rank) == [words(1, LARGE), words(2, LARGE)].concat());
    });
}

fn a_wait_keeps_its_time_limit_if_its_signal_falls_before_the_stream_gets_there() {
    job::run_jobs(&[on_hosts(1, 1)], 0, |of| {
        let kernel = Kernel::load(&of.gpu);
        for fall in ["reset", "wrap", "turn negative"] {
            let (late, stream) = of.window(Memory::Gpu, 1);
            let prompt = late.with_stream(&Stream::new(&of.gpu).unwrap());
            prompt.signal(0, 0, 1).and_then(|()| prompt.flush()).unwrap();
            late.enqueue_wait_signal(1, 1, &[0], FOR_EVER).unwrap();
            late.enqueue_wait_signal(0, 1, &[0], SHORT).unwrap();
            // On a slow machine the time limit may come first.
            let _ = match fall {
                "reset" => prompt.reset_signal(0).map(drop),
                "wrap" => prompt.signal(0, 0, u64::MAX),
                _ => prompt.signal(0, 0, 3 << 62),
            };
            let _ = prompt.signal(0, 1, 1);
            kernel.block_on(&stream);
            let outcome = late.synchronize();
            assert!(matches!(outcome, Err(Error::TimedOut { after: SHORT, .. })), "{outcome:?}");
        }
    });
}

/// There are more of them than can be enqueued at once. Their limits pass after the signal's reset.
fn waits_that_streams_have_passed_are_forgotten() {
    job::run_jobs(&[on_hosts(1, 1)], 0, |of| {
        let (window, _) = of.window(Memory::Gpu, 1);
        window.signal(0, 0, 1).and_then(|()| window.flush()).unwrap();
        (0..2_500).try_for_each(|_| window.enqueue_wait_signal(0, 1, &[0], FOR_EVER)).unwrap();
        window.synchronize().unwrap();
        window.enqueue_wait_signal(0, 1, &[0], SHORT).unwrap();
        assert_eq!(window.reset_signal(0), Ok(1));
        assert!(matches!(window.wait_signal(0, 1, &[0], 3 * SHORT), Err(Error::TimedOut { .. })));
        window.synchronize().unwrap();
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_graph_captures_a_direct_put_and_nothing_that_needs_the_host() {
    job::run_jobs(&LAYOUTS[..2], 0, |of| {
        let (kernel, other) = (Kernel::load(&of.gpu), 1 - of.rank);
        let ((window, stream), data) = (of.window(Memory::Gpu, 1), of.upload(&[7u32]));
        let is_direct = window.is_direct(other);
        kernel.capture_and_launch(&stream, || {
            window.put(&data, if is_direct { other } else { of.rank }, 0).unwrap();
            job::assert_refused(window.signal(other, 0, 1), "CUDA graph");
            job::assert_refused(window.enqueue_wait_signal(0, 1, &[other], FOR_EVER), "CUDA graph");
            job::assert_refused(window.put(&[1u32], other, 0), "CUDA graph");
            job::assert_refused(window.flush(), "CUDA graph");
            if !is_direct {
                job::assert_refused(window.get(&data, other, 0), "CUDA graph");
            }
        });
        window.fence().unwrap();
        assert_eq!(read(&window, of.rank), [7]);
    });
}

mod two_gpus {
    mod mock {
        use allfold::nccl::{Gpu, Group, Memory, Stream};
        use allfold::{Options, ReduceOp};

        use crate::job::{self, assert_refused};
        use crate::windows::{FOR_EVER, read};

        #[test]
        fn a_stream_of_the_other_is_refused() {
            job::run(&[1], |of| {
                let owned = Stream::new(&Gpu::open(&Options::default(), 1).unwrap()).unwrap();
                // SAFETY: `owned` outlives it.
                let lent = unsafe { Stream::from_raw(owned.as_raw()) };
                let ((window, _), communicator) = (of.window(Memory::Gpu, 1), of.communicator());
                let (data, why) =
                    (of.upload(&[1u32]), "the stream is on GPU 1, but the call on GPU 0");
                for stream in [&owned, &lent] {
                    let (window, on) =
                        (window.with_stream(stream), communicator.with_stream(stream));
                    assert_refused(window.put(&data, 0, 0), why);
                    assert_refused(window.get(&mut [0u32], 0, 0), why);
                    assert_refused(window.signal(0, 0, 1), why);
                    assert_refused(window.enqueue_wait_signal(0, 1, &[0], FOR_EVER), why);
                    assert_refused(window.flush(), why);
                    assert_refused(on.all_reduce(&data, ReduceOp::Sum), why);
                    assert_refused(Group::new().send(&on, &data, 0), why);
                }
                assert_eq!((read(&window, 0), communicator.synchronize()), (vec![0], Ok(())));
            });
        }
    }
}
