//! NCCL 2.14 to 2.18 can abort an unfinished call only on the thread that made it. The stand-in
//! ends the process if that rule is broken.

mod mock {
    use std::thread;
    use std::time::Duration;

    use allfold::nccl::{Communicator, DeviceBuffer, Group, Stream, UniqueId};
    use allfold::{Error, ReduceOp};

    use crate::job::{self, Job, Rank, assert_aborted};

    const SHORT: Duration = Duration::from_millis(50);
    const OLD_AND_NEW: [Job; 2] = [
        Job { variables: &[("MOCK_NCCL_VERSION", "21805")], ..Job::of(1) },
        Job { variables: &[("MOCK_NCCL_VERSION", "21903")], ..Job::of(1) },
    ];

    fn aborts() -> i32 {
        job::mock_counter("libnccl.so.2", "mock_aborts")
    }

    /// Two communicators, each on its own stream, with a kernel that never ends.
    fn stuck_pair(of: &Rank, data: &DeviceBuffer) -> [Communicator; 2] {
        [(); 2].map(|()| {
            let on = of.communicator().with_stream(&Stream::new(&of.gpu).unwrap());
            on.all_reduce(data, ReduceOp::Sum).unwrap();
            on.with_timeout(SHORT)
        })
    }

    #[test]
    fn an_unfinished_group_of_two_communicators_is_aborted() {
        job::run_jobs(&OLD_AND_NEW, 0, |of| {
            let (data, mut group) = (of.upload(&[0]), Group::new());
            let pair = stuck_pair(&of, &data);
            pair.iter().for_each(|on| group.send(on, &data, 0).unwrap());
            assert!(matches!(group.enqueue(), Err(Error::TimedOut { .. })));
            assert_eq!(aborts(), 2);
        });
    }

    #[test]
    fn another_communicators_kernel_does_not_hold_up_a_failed_call() {
        job::run_jobs(&OLD_AND_NEW[..1], 0, |of| {
            let (data, mut group) = (of.upload(&[0]), Group::new());
            let [first, second] = stuck_pair(&of, &data);
            group.send(&first, &data, 0).unwrap();
            assert!(matches!(group.enqueue(), Err(Error::TimedOut { .. })));
            assert_eq!(aborts(), 0);
            second.abort("enough");
            assert!(aborts() > 0);
        });
    }

    #[test]
    fn an_unfinished_init_or_call_is_aborted_safely() {
        job::run_jobs(&OLD_AND_NEW, 0, |of| {
            let (id, data) = (UniqueId::new(&of.gpu).unwrap(), of.upload(&[0]));
            let join = |size| Communicator::from_unique_id(&id, &of.gpu, 0, size, SHORT * 20);
            let timed_out = |error| assert!(matches!(error, Error::TimedOut { .. }), "{error}");
            timed_out(Communicator::from_unique_id(&id, &of.gpu, 0, 9, SHORT).unwrap_err());
            assert_eq!(aborts(), 1);
            timed_out(join(2).unwrap().with_timeout(SHORT).send(&data, 1).unwrap_err());
            assert_eq!(aborts(), 2);

            let communicator = join(2).unwrap().with_timeout(Duration::MAX);
            thread::scope(|threads| {
                let sender = threads.spawn(|| communicator.send(&data, 1).unwrap_err());
                // Either order must work. This makes it likely that the send comes first.
                thread::sleep(SHORT);
                communicator.abort("enough");
                assert_aborted(&sender.join().unwrap(), 0, "enough");
            });
            assert_eq!(aborts(), 3);
        });
    }
}
