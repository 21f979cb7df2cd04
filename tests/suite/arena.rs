//! Collectives in the memory that all the ranks of a host share.

use allfold::{Context, ReduceOp, Transport};

use crate::support::*;
use crate::world::World;

fn arena(context: &Context) -> Option<String> {
    context.explain().into_iter().find(|note| note.0 == "arena").map(|note| note.1)
}

/// The bits of a sum that depends on the order of its terms.
fn sum(context: &Context, len: usize) -> Vec<u8> {
    let term = |index| (hash(&[context.rank(), index]) % 100_003) as f32 / 7.0;
    let mut data: Vec<_> = (0..len).map(term).collect();
    context.all_reduce(&mut data, ReduceOp::Sum).unwrap();
    data.into_iter().flat_map(f32::to_le_bytes).collect()
}

#[test]
fn a_sum_has_the_same_bits_however_little_memory_its_group_gets() {
    World::new(Transport::Auto, 5).run_together(|world| {
        let expected = sum(world, 100_000);
        let groups: Vec<_> = (0..12).map(|_| world.subgroup(&[0, 1, 2, 3, 4]).unwrap()).collect();
        for group in &groups {
            assert_same(&sum(group, 100_000), &expected, arena(group));
            assert_same(&sum(group, 10), &expected[..40], arena(group));
        }
        assert!(arena(world).is_some());
        assert_ne!(arena(&groups[11]), arena(world));
    });
}

#[test]
fn a_call_under_a_tag_does_not_stand_in_for_the_same_call_without() {
    World::new(Transport::Auto, 3).run_together(|world| {
        sum(&world.with_tag(1), 10);
        assert_eq!(arena(world), None);
        // Only rank 0 has another call in between, so only the others repeat their last.
        if world.rank() == 0 {
            world.subgroup(&[0]).unwrap().barrier().unwrap();
        }
        sum(world, 10);
        assert!(arena(world).is_some());
    });
}

#[test]
fn ranks_that_all_refuse_a_call_in_different_ways_go_on() {
    World::new(Transport::Auto, 3).run_together(|world| {
        world.barrier().unwrap();
        assert_says(world.broadcast(&mut [0], 3 + world.rank()), "out of range");
        assert_works(world);
    });
}

#[test]
fn a_call_through_links_passes_one_that_waits_in_the_arena() {
    World::new(Transport::Auto, 3).run_together(|world| {
        if world.rank() == 2 {
            world.recv(&mut [0u8], 1, 0).unwrap();
        }
        let (mut first, mut second, mut third) = ([1], [world.rank() as i32], [2]);
        world
            .scope(|scope| {
                let _ = scope.all_reduce(&mut first, ReduceOp::Sum);
                let broadcast = scope.broadcast(&mut second, 0);
                let _ = scope.all_reduce(&mut third, ReduceOp::Sum);
                if world.rank() == 1 {
                    broadcast.wait().unwrap();
                    world.send(&[0u8], 2, 0).unwrap();
                }
                scope.wait_all()
            })
            .unwrap();
        assert_eq!([first, second, third], [[3], [0], [6]]);
    });
}

#[test]
fn traffic_counts_what_passes_through_it_even_after_its_group_has_closed() {
    World::new(Transport::Auto, 4).run_together(|world| {
        let group = world.subgroup(&[0, 1, 2, 3]).unwrap();
        group.barrier().unwrap();
        let bytes = || world.traffic().iter().map(|it| (it.sent, it.received)).collect::<Vec<_>>();
        let before = bytes();
        sum(&group, MIB / 4);
        drop(group);
        for (rank, (after, before)) in bytes().into_iter().zip(before).enumerate() {
            let expected = if rank == world.rank() { 0 } else { MIB as u64 / 2 };
            assert_eq!((after.0 - before.0, after.1 - before.1), (expected, expected));
        }
    });
}
