//! Making communicators, and using several together.

use std::time::Duration;
use std::{panic, thread};

use allfold::nccl::{self, Communicator, DeviceBuffer, Group, Stream, UniqueId};
use allfold::{DType, Error, ReduceOp};

use crate::job::{self, assert_counts_its_ranks, download};

const LIMIT: Duration = Duration::from_secs(60);

#[test]
#[ignore = "needs a GPU and NCCL"]
fn tensor_and_pipeline_groups_coexist() {
    job::run(&[4], |of| {
        let (stage, shard) = (of.rank / 2, of.rank % 2);
        let on_own_stream = |context| {
            let communicator = Communicator::new(&context, &of.gpu).unwrap();
            communicator.with_stream(&Stream::new(&of.gpu).unwrap())
        };
        let tensor = on_own_stream(of.context.split(Some(stage as u64), 0).unwrap().unwrap());
        let pipeline = on_own_stream(of.context.subgroup(&[shard, shard + 2]).unwrap());
        assert_eq!((tensor.rank(), tensor.size()), (shard, 2));
        assert_eq!((pipeline.rank(), pipeline.size()), (stage, 2));

        let mut ids = [0u64; 8];
        of.context.all_gather(&[tensor.group_id(), pipeline.group_id()], &mut ids).unwrap();
        assert_eq!([ids[0], ids[4], ids[1], ids[3]], [ids[2], ids[6], ids[5], ids[7]]);
        assert_eq!(std::collections::HashSet::from(ids).len(), 4);

        let [across, along] = [(); 2].map(|()| of.upload(&[1 << of.rank]));
        let mut group = Group::new();
        group.all_reduce(&tensor, &across, ReduceOp::Sum).unwrap();
        group.all_reduce(&pipeline, &along, ReduceOp::Sum).unwrap();
        group.enqueue().unwrap();
        nccl::synchronize(&[&tensor, &pipeline], LIMIT).unwrap();
        assert_eq!(download::<i32>(&across), [0b11 << (2 * stage)]);
        assert_eq!(download::<i32>(&along), [0b101 << shard]);

        tensor.clone().close().unwrap();
        tensor.abort("too late to matter");
        let closed = nccl::synchronize(&[&tensor, &pipeline], LIMIT);
        assert!(matches!(closed, Err(Error::Closed { .. })), "{closed:?}");
        assert_counts_its_ranks(&pipeline);
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_callers_own_id_makes_one_that_describes_itself() {
    job::run(&[1, 2, 4], |of| {
        let mut id = UniqueId::new(&of.gpu).unwrap().to_bytes();
        of.context.broadcast(&mut id, of.size - 1).unwrap();
        let id = UniqueId::from_bytes(id);
        let join = |rank| Communicator::from_unique_id(&id, &of.gpu, rank, of.size, LIMIT);
        assert!(matches!(join(of.size), Err(Error::Refused { .. })));
        let communicator = join(of.rank).unwrap();
        assert_counts_its_ranks(&communicator);

        let (group, gpu) = (communicator.group_id(), &of.gpu);
        let (ordinal, name, version) = (gpu.ordinal(), gpu.name(), gpu.nccl_version());
        let place = format!("group {group:016x}, rank {} of {}", of.rank, of.size);
        assert_eq!(
            communicator.to_string(),
            format!("{place}, GPU {ordinal} ({name}), NCCL {version}")
        );
        assert!(name.contains("NVIDIA") && !communicator.as_raw().unwrap().is_null());

        communicator.clone().close().unwrap();
        assert!(matches!(communicator.as_raw(), Err(Error::Closed { .. })));
        assert_eq!(communicator.close(), Ok(()));
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn both_ends_of_a_channel_may_send_first() {
    // More than NCCL buffers, so that a send does wait for its receive.
    const LEN: usize = 16 << 20;
    job::run(&[1, 2, 4], |of| {
        let peer = of.size - 1 - of.rank;
        let words = |rank: usize| (0..LEN).map(|at| (at * 4 + rank) as u32).collect::<Vec<_>>();
        let ours = of.upload(&words(of.rank));
        let theirs = DeviceBuffer::zeros(&of.gpu, 4 * LEN, DType::U8).unwrap();
        let mut channel = of.communicator().channel(peer);
        for part in [0..3, 3..LEN] {
            channel.send_all(ours.tensor().slice(part).unwrap()).unwrap();
        }
        for part in [0..12, 12..4 * LEN] {
            channel.recv_all(theirs.tensor().slice(part).unwrap()).unwrap();
        }
        channel.block().unwrap();
        let expected = words(peer).into_iter().flat_map(u32::to_ne_bytes);
        assert!(download::<u8>(&theirs).into_iter().eq(expected));
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn an_abandoned_group_leaves_nothing_open_or_sent() {
    job::run(&[2], |of| {
        let (communicator, data) = (of.communicator(), of.upload(&[7]));
        let abandoned = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            let mut group = Group::new();
            group.all_reduce(&communicator, &data, ReduceOp::Sum).unwrap();
            panic::resume_unwind(Box::new(()));
        }));
        assert!(abandoned.is_err());
        assert_counts_its_ranks(&communicator);
        assert_eq!(download::<i32>(&data), [7]);
    });
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn any_thread_may_enqueue_on_a_borrowed_stream() {
    job::run(&[1, 2], |of| {
        let (communicator, owner) = (of.communicator(), Stream::new(&of.gpu).unwrap());
        // SAFETY: its owner outlives it.
        let stream = unsafe { Stream::from_raw(owner.as_raw()) };
        let counts = [(); 4].map(|()| of.upload(&[1u64]));
        let sum = |count| communicator.with_stream(&stream).all_reduce(count, ReduceOp::Sum);
        thread::scope(|threads| {
            for count in &counts {
                threads.spawn(move || sum(count).unwrap());
            }
        });
        communicator.with_stream(&stream).synchronize().unwrap();
        assert_eq!(counts.each_ref().map(|it| download::<u64>(it)[0]), [of.size as u64; 4]);
    });
}
