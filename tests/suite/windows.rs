//! One-sided operations that succeed.

use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use allfold::{DType, Tensor, Transport, Window};

use crate::support::{LENGTHS, MIB, assert_same, assert_works, pattern, poll_until};
use crate::world::{Latch, PATIENCE, World, threads};

on_both_links!(
    every_length_is_put_and_got_on_every_rank,
    a_signal_follows_all_earlier_puts,
    the_target_takes_no_part,
    a_lone_put_lands_with_no_further_call,
    signals_add_up_and_reset_without_loss,
    a_sleeping_wait_is_woken_by_any_rank,
    a_target_may_leave_as_soon_as_it_is_signalled,
    an_origin_may_leave_as_soon_as_it_has_signalled,
    accesses_overlap_with_each_other_and_with_collectives,
    windows_of_two_groups_and_two_hosts_keep_apart,
    a_future_owns_its_window_and_buffers,
    bools_stay_bools,
);

pub fn read(window: &Window, from: usize, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0xa5; len];
    window.get(&mut bytes, from, offset).unwrap();
    bytes
}

fn every_length_is_put_and_got_on_every_rank(link: Transport) {
    let room = |rank| 5 * MIB + 100 + rank;
    World::new(link, 3).run_together(|context| {
        let rank = context.rank();
        let window = context.window(room(rank), DType::U8, 0).unwrap();
        assert_eq!([0, 2, 3].map(|rank| window.len_of(rank)), [Some(room(0)), Some(room(2)), None]);
        assert_same(&read(&window, (rank + 1) % 3, 0, MIB), &vec![0; MIB], "a new window");
        for (round, len) in LENGTHS.into_iter().chain([4096, 4097]).enumerate() {
            // One round in three, each rank is its own target. Every put ends at the part's last byte.
            let to = (rank + round) % 3;
            window.fence().unwrap();
            let before = read(&window, to, room(to) - len - 8, 8);
            window.put(&pattern(round * 3 + to, len), to, room(to) - len).unwrap();
            assert_same(&read(&window, to, room(to) - len - 8, 8), &before, "the bytes before");
            window.fence().unwrap();
            for from in 0..3 {
                let got = read(&window, from, room(from) - len, len);
                assert_same(&got, &pattern(round * 3 + from, len), (len, from));
            }
        }
        window.fence().unwrap();
    });
}

fn a_signal_follows_all_earlier_puts(link: Transport) {
    const SMALL: usize = 20_000;
    World::new(link, 2).run_together(|context| {
        let window = context.window(SMALL + MIB / 2, DType::U64, 1).unwrap();
        for round in 1..=4 {
            let values: Vec<_> = (0..SMALL + MIB / 2).map(|index| (index * round) as u64).collect();
            if context.rank() == 0 {
                let (small, large) = values.split_at(SMALL);
                context
                    .scope(|scope| {
                        // The large put is still under way when the rest are made.
                        let started = scope.put(&window, large, 1, SMALL);
                        (0..SMALL).try_for_each(|at| window.put(&small[at..=at], 1, at))?;
                        window.signal(1, 0, 1)?;
                        started.wait()
                    })
                    .unwrap();
            } else {
                let mut got = vec![0; values.len()];
                window.wait_signal(0, round as u64, &[0], PATIENCE).unwrap();
                window.get(&mut got, 1, 0).unwrap();
                assert!(got == values, "round {round}");
            }
            context.barrier().unwrap();
        }
    });
}

fn the_target_takes_no_part(link: Transport) {
    let (finished, data) = (Latch::new(1), pattern(1, 9 * MIB));
    World::new(link, 2).run_together(|context| {
        let window =
            context.window(context.rank() * data.len(), DType::U8, context.rank()).unwrap();
        if context.rank() == 0 {
            window.put_signal(&data, 1, 0, 0, 7).unwrap();
            window.flush().unwrap();
            assert_same(&read(&window, 1, 0, data.len()), &data, "what was put");
            finished.arrive();
        } else {
            finished.wait();
            assert_eq!(window.read_signal(0), Ok(7));
        }
        // A mapped part is reached by a copy, and the link carries none of its bytes.
        let traffic = &context.traffic()[1 - context.rank()];
        assert_eq!(traffic.sent > MIB as u64, link != Transport::Auto, "{traffic:?}");
    });
}

fn a_lone_put_lands_with_no_further_call(link: Transport) {
    let seen = Latch::new(2);
    World::new(link, 2).run_together(|context| {
        let window = context.window(1, DType::U8, 0).unwrap();
        if context.rank() == 0 {
            window.put(&[9u8], 1, 0).unwrap();
        } else {
            poll_until(|| (read(&window, 1, 0, 1) == [9]).then_some(()));
        }
        seen.meet();
    });
}

fn signals_add_up_and_reset_without_loss(link: Transport) {
    World::new(link, 3).run_together(|context| {
        let window = context.window(0, DType::U8, 2).unwrap();
        let taken = threads(2, |_| {
            let add_and_take =
                |_| window.signal(0, 1, 3).and_then(|()| window.reset_signal(1)).unwrap();
            (0..500).map(add_and_take).sum::<u64>()
        });
        window.signal(1, 0, u64::MAX).unwrap();
        window.fence().unwrap();
        let total = taken.iter().sum::<u64>() + window.reset_signal(1).unwrap();
        assert_eq!(total, [3 * 2 * 500 * 3, 0, 0][context.rank()]);
        assert_eq!(window.read_signal(1), Ok(0));
        assert_eq!(window.read_signal(0), Ok([0, u64::MAX - 2, 0][context.rank()]));
    });
}

fn a_sleeping_wait_is_woken_by_any_rank(link: Transport) {
    World::new(link, 3).run_together(|context| {
        let (rank, window) = (context.rank(), context.window(0, DType::U8, 1).unwrap());
        for raiser in 0..3 {
            threads(2, |thread| match thread {
                0 if rank == 0 => window.wait_signal(0, raiser as u64 + 1, &[1], PATIENCE).unwrap(),
                1 if rank == raiser => {
                    // Long enough for the wait to stop spinning. The outcome does not depend on it.
                    std::thread::sleep(Duration::from_millis(20));
                    window.signal(0, 0, 1).unwrap();
                }
                _ => {}
            });
            context.barrier().unwrap();
        }
    });
}

fn a_target_may_leave_as_soon_as_it_is_signalled(link: Transport) {
    for len in [8, 100_000, MIB] {
        let left = Latch::new(1);
        World::new(link, 2).run(|context| {
            let window = context.window(len, DType::U8, 1).unwrap();
            if context.rank() == 0 {
                window.put_signal(&pattern(2, len), 1, 0, 0, 1).unwrap();
                left.wait();
                window.flush().unwrap();
            } else {
                window.wait_signal(0, 1, &[0], PATIENCE).unwrap();
                context.close().unwrap();
                left.arrive();
            }
        });
    }
}

fn an_origin_may_leave_as_soon_as_it_has_signalled(link: Transport) {
    let left = Latch::new(1);
    World::new(link, 3).run(|context| {
        let (rank, window) = (context.rank(), context.window(2 * MIB, DType::U8, 1).unwrap());
        if rank == 2 {
            window.wait_signal(0, 2, &[0, 1], PATIENCE).unwrap();
            let expected = [pattern(0, MIB), pattern(1, MIB)].concat();
            return assert_same(&read(&window, 2, 0, 2 * MIB), &expected, "both puts");
        } else if rank == 1 {
            left.wait();
        }
        window.put_signal(&pattern(rank, MIB), 2, rank * MIB, 0, 1).unwrap();
        context.close().unwrap();
        if rank == 0 {
            left.arrive();
        }
    });
}

fn accesses_overlap_with_each_other_and_with_collectives(link: Transport) {
    // More gets than may be unanswered at once.
    const GETS: usize = 20_000;
    World::new(link, 2).run_together(|context| {
        let (rank, other) = (context.rank(), 1 - context.rank());
        let window = context.window(8 * MIB, DType::U8, 0).unwrap();
        let own = pattern(rank, 4 * MIB);
        window.put(&own, rank, 0).unwrap();
        window.fence().unwrap();
        let (mut large, mut small) = (vec![0u8; 4 * MIB], vec![0u8; GETS]);
        context
            .scope(|scope| {
                drop(scope.get(&window, &mut large, other, 0));
                drop(scope.put(&window, &own, other, 4 * MIB));
                for (at, byte) in small.chunks_mut(1).enumerate() {
                    drop(scope.get(&window, byte, other, at));
                }
                assert_works(context);
                scope.wait_all()
            })
            .unwrap();
        window.fence().unwrap();
        let theirs = pattern(other, 4 * MIB);
        assert_same(&large, &theirs, "the large get");
        assert_same(&small, &theirs[..GETS], "the small gets");
        assert_same(&read(&window, rank, 4 * MIB, 4 * MIB), &theirs, "the put");
    });
}

fn windows_of_two_groups_and_two_hosts_keep_apart(link: Transport) {
    let world =
        World::new(link, 4).with(|rank, options| options.host_id = Some((rank / 2).to_string()));
    world.run_together(|context| {
        let reversed = context.split(Some(0), -(context.rank() as i64)).unwrap().unwrap();
        let windows = [context, &reversed].map(|group| group.window(4, DType::F32, 1).unwrap());
        for (window, group) in windows.iter().zip([context, &reversed]) {
            for to in 0..4 {
                window.put_signal(&[context.rank() as f32], to, group.rank(), 0, 1).unwrap();
            }
        }
        let expected =
            [(context.rank(), [0.0, 1.0, 2.0, 3.0]), (reversed.rank(), [3.0, 2.0, 1.0, 0.0])];
        for (window, (rank, expected)) in windows.iter().zip(expected) {
            let mut got = [0f32; 4];
            window.wait_signal(0, 4, &[0, 1, 2, 3], PATIENCE).unwrap();
            window.get(&mut got, rank, 0).unwrap();
            assert_eq!(got, expected);
        }
    });
}

fn a_future_owns_its_window_and_buffers(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let (rank, other) = (context.rank(), 1 - context.rank());
        let buffers = (context.window(1, DType::U8, 0).unwrap(), [rank as u8 + 1], [0u8]);
        let mut pending = context.start(buffers, |scope, (window, sent, got)| {
            let put = scope.put(window, &*sent, other, 0);
            assert_eq!(poll_until(|| put.test()), Ok(()));
            scope.get(window, got, other, 0)
        });
        pending.wait().unwrap();
        let polled = Pin::new(&mut pending).poll(&mut task::Context::from_waker(Waker::noop()));
        let Poll::Ready(Ok(((window, sent, got), ()))) = polled else { panic!("{polled:?}") };
        assert_eq!(got, sent);
        window.fence().unwrap();
    });
}

fn bools_stay_bools(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let window = context.window(3, DType::Bool, 0).unwrap();
        window.put(Tensor::from_bytes(&[0, 2, 255], DType::Bool), 1 - context.rank(), 0).unwrap();
        window.fence().unwrap();
        for from in 0..2 {
            let mut bytes = [7u8; 3];
            window.get(allfold::TensorMut::from_bytes(&mut bytes, DType::Bool), from, 0).unwrap();
            assert_eq!(bytes, [0, 1, 1]);
        }
        window.fence().unwrap();
    });
}
