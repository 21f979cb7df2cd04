//! One-sided operations that fail.

use allfold::{DType, Error, Transport};

use crate::support::{BRIEF, MIB, assert_same, assert_says, assert_works, message, pattern};
use crate::windows::read;
use crate::world::{Latch, PATIENCE, World};

on_both_links!(
    what_does_not_fit_is_refused,
    a_part_that_cannot_be_had_fails_every_rank,
    ranks_must_agree_on_the_dtype,
    a_wait_times_out_and_harms_nothing,
    a_freed_part_is_an_error,
    a_wait_ends_when_nobody_is_left_to_signal,
    a_cancelled_access_lets_go_of_its_buffer,
    an_abort_ends_waits_and_spares_the_own_part,
    a_closed_context_closes_its_windows,
);

fn what_does_not_fit_is_refused(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let window = context.window(4 + context.rank(), DType::I32, 1 + context.rank()).unwrap();
        for offset in [4, 5, 6, usize::MAX / 4, usize::MAX / 4 + 1, usize::MAX] {
            let words =
                format!("2 elements at offset {offset} do not fit in the 5 of rank 1's part");
            assert_eq!(
                message(window.put(&[1, 2], 1, offset)),
                format!("put was refused: {words}")
            );
            assert_says(window.get(&mut [0, 0], 1, offset), &words);
            assert_says(window.put_signal(&[1, 2], 1, offset, 0, 1), &words);
        }
        assert_says(window.put(&[1f32], 0, 0), "the tensor holds f32, but the window holds i32");
        assert_says(window.get(&mut [0], 2, 0), "rank 2 is out of range for a group of 2");
        assert_says(window.signal(2, 0, 1), "rank 2 is out of range");
        assert_says(window.signal(0, 1, 0), "there is no signal 1 among the 1 of rank 0");
        assert_says(window.put_signal(&[1], 1, 0, 2, 1), "there is no signal 2");
        assert_says(window.read_signal(2), "read_signal was refused: there is no signal 2");
        assert_says(window.reset_signal(usize::MAX), "there is no signal");
        assert_says(window.wait_signal(2, 0, &[0], BRIEF), "there is no signal 2");
        assert_says(window.wait_signal(0, 0, &[], BRIEF), "there is no rank to wait for");
        assert_says(window.wait_signal(0, 0, &[0, 7], BRIEF), "rank 7 is out of range");
        window.fence().unwrap();
        let mut got = [1; 4];
        window.get(&mut got, context.rank(), 0).unwrap();
        assert_eq!((got, window.read_signal(0)), ([0; 4], Ok(0)));
    });
}

fn a_part_that_cannot_be_had_fails_every_rank(link: Transport) {
    World::new(link, 2).run_together(|context| {
        for (len, signals) in [(usize::MAX, 0), (1 << 40, 0), (0, usize::MAX), (0, 1 << 50)] {
            let window = context.window(len * context.rank(), DType::F32, signals * context.rank());
            let refusal = message(window);
            assert!(refusal.starts_with("window was refused: rank 1 ("), "{refusal}");
            assert!(refusal.contains(&format!("could not allocate {len} x f32")), "{refusal}");
        }
        assert_works(context);
    });
}

fn ranks_must_agree_on_the_dtype(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let window = context.window(1, [DType::F32, DType::I32][context.rank()], 0);
        assert_says(window, "rank 0 called window(f32), rank 1 called window(i32)");
    });
}

fn a_wait_times_out_and_harms_nothing(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let (other, window) = (1 - context.rank(), context.window(0, DType::U8, 1).unwrap());
        window.signal(other, 0, 1).unwrap();
        let words = format!("wait_signal timed out after 30ms: it was waiting for rank {other}");
        assert_eq!(message(window.wait_signal(0, 2, &[other], BRIEF)), words);
        context.barrier().unwrap();
        window.signal(other, 0, 1).unwrap();
        window.wait_signal(0, 2, &[other], PATIENCE).unwrap();
    });
}

fn a_freed_part_is_an_error(link: Transport) {
    let freed = Latch::new(2);
    World::new(link, 2).run_together(|context| {
        // The first news of each comes from another kind of call.
        let windows = [(); 4].map(|()| context.window(MIB, DType::U8, 1).unwrap());
        if context.rank() == 1 {
            drop(windows);
            freed.meet();
            return assert_says(context.barrier(), "rank 0 aborted the group: in its fence");
        }
        freed.meet();
        let [first, second, third, fourth] = &windows;
        let outcomes = [
            first.get(&mut [0u8], 1, 0),
            second.put(&pattern(0, MIB), 1, 0).and_then(|()| second.flush()),
            third.signal(1, 0, 1).and_then(|()| third.flush()),
            fourth.wait_signal(0, 1, &[1], PATIENCE),
            first.put(&[0u8], 1, 0),
        ];
        for outcome in outcomes {
            assert!(matches!(&outcome, Err(Error::PeerLost { peer, .. }) if peer.rank == 1));
            assert_says(outcome, "has freed the window");
        }
        // Over a link the signal was lost, so the fence cannot pass.
        if link != Transport::Auto {
            assert_says(third.fence(), "has freed the window");
        } else {
            context.abort("in its fence, or else by hand");
        }
    });
}

fn a_wait_ends_when_nobody_is_left_to_signal(link: Transport) {
    World::new(link, 3).run(|context| {
        let window = context.window(0, DType::U8, 1).unwrap();
        if context.rank() == 0 {
            let outcome = window.wait_signal(0, 3, &[1, 2], PATIENCE);
            assert!(
                matches!(&outcome, Err(Error::PeerLost { peer, .. }) if peer.rank == 1),
                "{outcome:?}"
            );
            assert_eq!(window.read_signal(0), Ok(2));
        } else {
            window.signal(0, 0, 1).unwrap();
        }
    });
}

fn a_cancelled_access_lets_go_of_its_buffer(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let (other, data) = (1 - context.rank(), pattern(3, 8 * MIB));
        let window = context.window(data.len(), DType::U8, 0).unwrap();
        let (source, mut sink) = (data.clone(), vec![1u8; data.len()]);
        context
            .scope(|scope| {
                scope.get(&window, &mut sink, other, 0).cancel();
                scope.put(&window, &source, other, 0).cancel();
                Ok::<(), Error>(())
            })
            .unwrap();
        drop(source);
        sink.fill(9);
        window.put(&data, other, 0).unwrap();
        assert_same(&read(&window, other, 0, data.len()), &data, "a later put and get");
        assert!(sink.iter().all(|&byte| byte == 9));
        window.fence().unwrap();
    });
}

fn an_abort_ends_waits_and_spares_the_own_part(link: Transport) {
    let ready = Latch::new(2);
    World::new(link, 2).run_together(|context| {
        let (rank, window) = (context.rank(), context.window(1, DType::U8, 1).unwrap());
        window.put(&[5u8], 1 - rank, 0).unwrap();
        window.fence().unwrap();
        ready.meet();
        if rank == 0 {
            context.abort("enough");
        }
        let words = "rank 0 aborted the group: enough";
        assert_says(window.wait_signal(0, 1, &[1 - rank], PATIENCE), words);
        assert_says(window.put(&[6u8], 1 - rank, 0), words);
        assert_says(window.flush(), words);
        assert_eq!(read(&window, rank, 0, 1), [5]);
    });
}

fn a_closed_context_closes_its_windows(link: Transport) {
    World::new(link, 1).run(|context| {
        let window = context.window(1, DType::U8, 1).unwrap();
        context.close().unwrap();
        assert_says(window.put(&[0u8], 0, 0), "put failed: the context is closed");
        assert_says(window.read_signal(0), "read_signal failed: the context is closed");
        assert_says(window.fence(), "the context is closed");
    });
}
