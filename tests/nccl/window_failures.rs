//! Ranks of a window that die, leave or stall. Unless a test sets one, no time limit comes to its aid.

use std::time::{Duration, Instant};

use allfold::Error;
use allfold::nccl::Memory;

use crate::job::{self, assert_aborted, assert_lost, die, download, on_mock_and_gpu};
use crate::kernel::Kernel;
use crate::windows::{FOR_EVER, LAYOUTS, read};

on_mock_and_gpu!(
    a_killed_rank_is_named_and_releases_every_stream,
    a_rank_killed_amid_accesses_is_named,
    a_rank_may_leave_once_it_has_signalled_or_been_signalled,
    a_wait_that_times_out_or_is_abandoned_ends_the_window,
);

/// Each survivor waits for the next rank, so most of them wait for one that is alive.
fn a_killed_rank_is_named_and_releases_every_stream() {
    job::run_jobs(&LAYOUTS, 1, |of| {
        let (kernel, (next, previous)) = (Kernel::load(&of.gpu), of.neighbours());
        let ((window, stream), victim) = (of.window(Memory::Gpu, 1), of.size - 1);
        window.put(&[5u32], of.rank, 0).unwrap();
        if of.rank != victim {
            window.enqueue_wait_signal(0, 1, &[next], FOR_EVER).unwrap();
            window.signal(previous, 0, 1).unwrap();
        }
        let _ = of.context.barrier();
        if of.rank == victim {
            die();
        }
        let start = Instant::now();
        kernel.block_on(&stream);
        eprintln!("rank {} of {} was released after {:.2?}", of.rank, of.size, start.elapsed());
        assert_lost(&window.get(&mut [0u32], of.rank, 0).unwrap_err(), victim);
        assert_lost(&window.synchronize().unwrap_err(), victim);
        assert_lost(&window.wait_signal(0, 1, &[next], FOR_EVER).unwrap_err(), victim);
        assert_lost(&window.put(&[1u32], previous, 0).unwrap_err(), victim);
        assert_eq!(read(&window, of.rank), [5]);

        drop(window);
        let of = job::Rank { context: of.context.shrink().unwrap().context, ..of };
        let (window, _) = of.window(Memory::Gpu, 1);
        window.put(&[9u32], (of.rank + 1) % victim, 0).unwrap();
        window.fence().unwrap();
        assert_eq!(read(&window, of.rank), [9]);
    });
}

fn a_rank_killed_amid_accesses_is_named() {
    const LEN: usize = 3 << 19;
    job::run_jobs(&LAYOUTS[..4], 1, |of| {
        let ((window, _), (next, _)) = (of.window(Memory::Gpu, LEN), of.neighbours());
        let (sent, got) = (of.upload(&vec![1u32; LEN]), of.upload(&vec![0u32; LEN]));
        let step = |number| {
            got.copy_from_host(&vec![0u32; LEN])?;
            window.put_signal(&sent, next, 0, 0, 1)?;
            window.get(&got, next, 0)?;
            if (of.rank, number) == (1, 2) {
                die();
            }
            window.synchronize()?;
            assert!(download::<u32>(&got) == vec![1; LEN]);
            Ok(())
        };
        assert_lost(&(0..).try_for_each(step).unwrap_err(), 1);
    });
}

fn a_rank_may_leave_once_it_has_signalled_or_been_signalled() {
    job::run_jobs(&LAYOUTS[..2], 0, |of| {
        let data = of.upload(&[7u32]);
        for leaver in 0..2 {
            let (window, _) = of.window(Memory::Gpu, 1);
            if of.rank == 0 {
                window.put_signal(&data, 1, 0, 0, 1).unwrap();
            } else {
                window.enqueue_wait_signal(0, 1, &[0], FOR_EVER).unwrap();
                assert_eq!(read(&window, 1), [7]);
            }
            let window = Some(window).filter(|_| of.rank != leaver);
            of.context.barrier().unwrap();
            let Some(window) = window else { continue };
            window.flush().unwrap();
            let too_late = match of.rank {
                0 => window.get(&data, 1, 0),
                _ => window.enqueue_wait_signal(0, 2, &[0], FOR_EVER),
            };
            assert_lost(&too_late.and_then(|()| window.synchronize()).unwrap_err(), leaver);
        }
    });
}

fn a_wait_that_times_out_or_is_abandoned_ends_the_window() {
    const SHORT: Duration = Duration::from_millis(100);
    job::run_jobs(&LAYOUTS[..2], 0, |of| {
        let kernel = Kernel::load(&of.gpu);
        for cause in ["enqueue_wait_signal timed out", "flush timed out", "panicked", "enough"] {
            let (window, stream) = of.window(Memory::Gpu, 1);
            if of.rank == 1 {
                // Not a barrier, which rank 0's abort could overtake.
                of.context.send(&0u8, 0, 0).unwrap();
                assert_aborted(&window.wait_signal(0, 1, &[0], FOR_EVER).unwrap_err(), 0, cause);
                continue;
            }
            of.context.recv(&mut 0u8, 1, 0).unwrap();
            let limit = if cause.starts_with("enqueue") { SHORT } else { FOR_EVER };
            window.enqueue_wait_signal(0, 1, &[1], limit).unwrap();
            // The stream gets here once it is released, but must not pass that on as success.
            let _ = window.signal(1, 0, 1);
            match cause {
                "flush timed out" => {
                    let error = window.with_timeout(SHORT).flush().unwrap_err();
                    assert!(matches!(error, Error::TimedOut { after: SHORT, .. }), "{error}");
                }
                "panicked" => {
                    let panics = move || {
                        let _held = window;
                        std::panic::resume_unwind(Box::new(()))
                    };
                    assert!(std::thread::spawn(panics).join().is_err());
                }
                "enough" => of.context.abort("enough"),
                _ => {}
            }
            kernel.block_on(&stream);
        }
    });
}
