//! The guide's limits on unexpected messages and on pending sends.

use std::time::Duration;

use allfold::{Context, Error, ReduceOp, Transport};

use crate::support::{MIB, assert_receives, assert_says, assert_works, pattern};
use crate::world::{Latch, World};

on_both_links!(
    two_ranks_can_send_60_mib_before_either_receives,
    the_last_of_many_peers_can_send_without_a_receive,
    blocked_sends_stall_no_collective_group_or_tag,
    sends_cancelled_while_blocked_keep_the_order,
    a_flood_does_not_starve_another_sender,
);

fn two_ranks_can_send_60_mib_before_either_receives(link: Transport) {
    for len in [5000, 60_000] {
        let count = 60 * MIB / (len + 512);
        let data = pattern(len, len + count - 1);
        World::new(link, 2).run_together(|context| {
            let other = 1 - context.rank();
            data.windows(len).for_each(|message| context.send(message, other, 0).unwrap());
            data.windows(len).for_each(|message| assert_receives(context, other, 0, message));
        });
    }
}

fn the_last_of_many_peers_can_send_without_a_receive(link: Transport) {
    const SIZE: usize = 48;
    let (sent, message) = (Latch::new(SIZE), pattern(0, 64 << 10));
    World::new(link, SIZE).run_together(|context| {
        // The last rank takes what the others have been granted, and have not used.
        let count = |rank| if rank == SIZE - 1 { 800 } else { 1 };
        (0..count(context.rank())).for_each(|_| context.send(&message, 0, 0).unwrap());
        sent.meet();
        for rank in (0..SIZE).filter(|_| context.rank() == 0) {
            (0..count(rank)).for_each(|_| assert_receives(context, rank, 0, &message));
        }
    });
}

fn blocked_sends_stall_no_collective_group_or_tag(link: Transport) {
    const COUNT: usize = 3000;
    let data = pattern(0, 50_000 + COUNT - 1);
    World::new(link, 2).run_together(|world| {
        let (other, group) = (1 - world.rank(), world.subgroup(&[0, 1]).unwrap());
        let messages = || (0..).zip(data.windows(50_000));
        let flood = world.scope(|scope| {
            messages().for_each(|(tag, message)| drop(scope.send(message, other, tag)));
            assert_works(world);
            let mut large = vec![1u8; 5 * MIB];
            group.all_reduce(&mut large, ReduceOp::Sum)?;
            assert!(large.iter().all(|&sum| sum == 2));
            for message in data.windows(1000).take(200) {
                group.send(message, other, 0)?;
                assert_receives(&group, other, 0, message);
            }
            let messages: Vec<_> = messages().collect();
            messages
                .iter()
                .rev()
                .for_each(|&(tag, message)| assert_receives(world, other, tag, message));
            scope.wait_all()
        });
        flood.unwrap();
    });
}

fn sends_cancelled_while_blocked_keep_the_order(link: Transport) {
    const BASE: usize = 50_000;
    let (data, cancelled) = (pattern(0, BASE + 3000), Latch::new(1));
    World::new(link, 2).run_together(|context| {
        if context.rank() == 0 {
            let sends = context.scope(|scope| {
                let send = |number| scope.send(&data[..BASE + number], 1, 0);
                let requests: Vec<_> = (1..3000).map(send).collect();
                requests.iter().step_by(3).for_each(|request| request.cancel());
                cancelled.arrive();
                context.send(&data[..BASE], 1, 0)?;
                scope.wait_all()
            });
            return sends.unwrap();
        }
        cancelled.wait();
        let mut buffer = vec![0u8; data.len()];
        let receive = || {
            let len = context.recv(&mut buffer, 0, 0).unwrap().len;
            assert!(buffer[..len] == data[..len]);
            Some(len - BASE).filter(|&number| number != 0)
        };
        let numbers: Vec<_> = std::iter::from_fn(receive).collect();
        assert!(numbers.is_sorted_by(|earlier, later| earlier < later));
        assert_eq!(numbers.iter().filter(|&number| number % 3 != 1).count(), 1999);
    });
}

fn a_flood_does_not_starve_another_sender(link: Transport) {
    const COUNT: usize = 600;
    let (message, flooded, posted) = (vec![0u8; MIB / 2], Latch::new(1), Latch::new(1));
    let send = |context: &Context, count, then: &Latch| {
        context.scope(|scope| {
            (0..count).for_each(|_| drop(scope.send(&message, 0, 0)));
            // This passes the flood only once the receiver has refused more credit.
            context.send(&[0u8], 0, 1)?;
            then.arrive();
            scope.wait_all()
        })
    };
    World::new(link, 3).run_together(|context| match context.rank() {
        1 => send(context, COUNT, &flooded).unwrap(),
        2 => {
            flooded.wait();
            send(context, 1, &posted).unwrap();
        }
        _ => {
            [1, 2].into_iter().for_each(|rank| assert_receives(context, rank, 1, &[0]));
            let mut buffer = message.clone();
            let sources: Vec<_> = (0..=COUNT)
                .map(|_| context.recv_any(&mut buffer, &[1, 2], 0).unwrap().source)
                .collect();
            assert_eq!(sources.last(), Some(&1));
        }
    });
}

#[test]
fn a_group_takes_a_million_pending_sends_and_refuses_more() {
    const LIMIT: usize = 1 << 20;
    let (long, passed) = (vec![0u8; MIB + 1], Latch::new(2));
    let world = World::new(Transport::Auto, 2).with(|_, it| it.timeout = Duration::from_secs(200));
    world.run_together(|world| {
        let group = world.subgroup(&[0, 1]).unwrap();
        let ended = world.scope(|scope| {
            if world.rank() == 0 {
                (0..LIMIT).for_each(|_| drop(scope.send(&long, 1, 0)));
                let refused = world.send(&[0u8], 1, 1);
                assert!(matches!(refused, Err(Error::Limit { .. })));
                assert_says(refused, "unfinished sends is 1048577, over the limit of 1048576");
                group.send(&[7u8], 1, 0)?;
            } else {
                assert_receives(&group, 0, 0, &[7]);
            }
            world.barrier()
        });
        assert_eq!(matches!(ended, Err(Error::Cancelled { .. })), world.rank() == 0);
        passed.meet();
        assert_works(world);
    });
}
