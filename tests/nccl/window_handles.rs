//! Inter-process handles that are refused, or still open. The stand-in ends a process that frees
//! memory which another has open.

mod mock {
    use allfold::nccl::{GpuWindow, Memory};
    use allfold::{DType, ReduceOp};

    use crate::job::{self, Job, assert_refused, die};
    use crate::windows::{FOR_EVER, read};

    fn allocations() -> i32 {
        job::mock_counter("libcuda.so.1", "mock_allocations")
    }

    #[test]
    fn links_carry_the_accesses_if_handles_are_refused() {
        let export = Job { variables: &[("MOCK_REFUSES_EXPORT", "1")], ..Job::of(2) };
        let import = Job { variables: &[("MOCK_REFUSES_IMPORT", "1")], ..Job::of(2) };
        job::run_jobs(&[export, import], 0, |of| {
            let ((window, _), other) = (of.window(Memory::Gpu, 1), 1 - of.rank);
            assert!(window.is_direct(of.rank) && !window.is_direct(other));
            let data = of.upload(&[7 + of.rank as u32]);
            window.put_signal(&data, other, 0, 0, 1).unwrap();
            window.enqueue_wait_signal(0, 1, &[other], FOR_EVER).unwrap();
            assert_eq!(read(&window, of.rank), [7 + other as u32]);
        });
    }

    /// Rank 1 opens rank 0's part before it fails to pin its own signals.
    #[test]
    fn a_refused_window_is_freed_only_once_peers_have_closed_it() {
        let variables = &[("MOCK_REFUSES_PIN", "1"), ("MOCK_CLOSES_SLOWLY", "1")];
        job::run_jobs(&[Job { variables, ..Job::of(2) }], 0, |of| {
            let made = GpuWindow::new(&of.context, Some(&of.gpu), Memory::Gpu, 1, DType::U8, 1);
            assert_refused(made, "could not pin");
        });
    }

    #[test]
    fn a_kernel_that_never_ends_does_not_hold_up_a_refusal() {
        job::run_jobs(&[Job { variables: &[("MOCK_REFUSES_PIN", "1")], ..Job::of(2) }], 0, |of| {
            let (communicator, data) = (of.communicator(), of.upload(&[0]));
            communicator.all_reduce(&data, ReduceOp::Sum).unwrap();
            let made = GpuWindow::new(&of.context, Some(&of.gpu), Memory::Gpu, 1, DType::U8, 1);
            assert_refused(made, "could not pin");
            communicator.abort("enough");
        });
    }

    #[test]
    fn a_part_outlives_its_window_until_the_peer_has_closed_it_or_died() {
        job::run_jobs(&[Job::of(2)], 1, |of| {
            let alone = of.context.split(Some(of.rank as u64), 0).unwrap().unwrap();
            let collect = || {
                drop(GpuWindow::new(&alone, None, Memory::Host, 1, DType::U8, 0).unwrap());
                allocations()
            };
            for dies in [false, true] {
                let window = Some(of.window(Memory::Gpu, 1)).filter(|_| of.rank == 1);
                assert_eq!(collect(), 1);
                of.context.barrier().unwrap();
                if of.rank == 1 && dies {
                    die();
                }
                drop(window);
                assert_eq!(of.context.barrier().is_err(), dies);
                // A process closes its connections a little before it has exited.
                while dies && collect() != 0 {}
                assert_eq!(collect(), 0);
            }
        });
    }
}
