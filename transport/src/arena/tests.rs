use super::{Arena, Arenas, BUDGET, Barrier};
use crate::engine::Engine;
use crate::frame::Label;
use crate::{EndpointId, EndpointInfo};

const CALL: (u64, Label) = (1, Label(2, 3));

fn group(size: usize) -> Vec<Arena> {
    let first = Arena::new((0, size), 1024, None).unwrap();
    let handle = first.handle();
    let others = (1..size).map(|rank| Arena::new((rank, size), 1024, handle.as_ref()).unwrap());
    others.fold(vec![first], |mut all, arena| {
        all.push(arena);
        all
    })
}

#[test]
fn a_round_stays_readable_while_the_next_is_published() {
    for size in [2, 3] {
        publish_twice(&mut group(size));
    }
}

fn publish_twice(ranks: &mut [Arena]) {
    ranks[2..].iter_mut().for_each(|rank| _ = rank.arrive(CALL, |_| None, 0));
    ranks[0].publish(1020, &[7; 4], None);
    ranks[0].arrive(CALL, |_| None, 0);
    assert_eq!(ranks[0].poll(), Barrier::WaitsFor(1));
    let published = ranks[1].arrive(CALL, |_| None, 0);
    assert_eq!([ranks[0].poll(), ranks[1].poll()], [Barrier::Passed; 2]);
    ranks[0].publish(0, &[9; 1024], None);
    ranks[0].arrive(CALL, |_| None, 0);
    assert_eq!([ranks[0].poll(), ranks[1].poll()], [Barrier::WaitsFor(1), Barrier::Passed]);
    // SAFETY: the buffer has 1,024 bytes.
    assert_eq!(unsafe { published.of(0).0.add(1020).cast::<[u8; 4]>().read() }, [7; 4]);
}

#[test]
fn nobody_passes_with_a_rank_in_another_call() {
    let other = Label(2, 4);
    for (call, expected) in
        [((1, other), Barrier::Mismatch(1, other)), ((2, CALL.1), Barrier::WaitsFor(1))]
    {
        let mut ranks = group(2);
        ranks[0].arrive(CALL, |_| None, 0);
        ranks[1].arrive(call, |_| None, 0);
        assert_eq!(ranks[0].poll(), expected);
        assert_ne!(ranks[1].poll(), Barrier::Passed);
    }
}

#[test]
fn ranks_whose_earlier_calls_differed_wait_for_two_health_checks() {
    let mut ranks = group(2);
    for (root, rank) in (0..).zip(&mut ranks) {
        rank.arrive((2, CALL.1), |_| Some(Label(root << 32, 1)), 0);
    }
    let outcomes = [(); 2].map(|()| {
        ranks[0].handle_health_check();
        ranks[0].poll()
    });
    assert_eq!(outcomes, [Barrier::WaitsFor(1), Barrier::Passed]);
}

#[test]
fn whichever_rank_comes_last_wakes_all_the_others() {
    for (size, last) in (2..14).flat_map(|size| (0..size).map(move |last| (size, last))) {
        let mut ranks = group(size);
        for rank in (0..size).filter(|&rank| rank != last).chain([last]) {
            ranks[rank].arrive(CALL, |_| None, 0);
            assert_eq!(ranks[rank].arm(), rank != last);
        }
        let (mut awake, mut passed) = (vec![last], 0);
        while let Some(rank) = awake.pop() {
            assert_eq!(ranks[rank].poll(), Barrier::Passed);
            if ranks[rank].leave() {
                ranks[rank].lower_flag(rank);
                awake.extend(ranks[rank].neighbours().filter(|&it| ranks[rank].lower_flag(it)));
            }
            passed += 1;
        }
        assert_eq!(passed, size);
    }
}

#[test]
fn many_groups_stay_within_the_budget() {
    let me = std::sync::Arc::new(EndpointInfo::new(EndpointId(1), String::new(), Vec::new()));
    let (mut engine, mut arenas) = (Engine::new(me.clone(), 0), Arenas::default());
    for id in 0..16 {
        let capacity = arenas.affordable_capacity(256);
        assert!(capacity >= 256 * 8);
        let key = engine.join(id, 0, std::slice::from_ref(&me));
        arenas.insert(key, Arena::new((0, 1), capacity, None).unwrap());
    }
    assert!(arenas.iter().map(|(_, arena)| arena.part_len()).sum::<usize>() <= BUDGET);
}
