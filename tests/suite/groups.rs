//! Groups made from a world, and many at work at once.

use allfold::{Context, Transport};

use crate::case::{ALL_REDUCE, EVERY_FAMILY, check_sample};
use crate::support::*;
use crate::world::{World, threads};

on_both_links!(
    split_orders_by_key_and_then_by_rank,
    a_subgroup_needs_only_its_members,
    a_senseless_subgroup_is_refused,
    groups_of_the_same_ranks_stay_apart,
    local_ranks_follow_the_hosts,
    groups_and_tags_run_at_once_from_threads,
    a_group_outlives_its_parent,
);

/// The rank in `world` of each member of `group`.
fn members(world: &Context, group: &Context) -> Vec<u64> {
    let mut ranks = vec![0; group.size()];
    group.all_gather(&[world.rank() as u64], &mut ranks).unwrap();
    assert_eq!(ranks[group.rank()], world.rank() as u64);
    ranks
}

fn split_orders_by_key_and_then_by_rank(link: Transport) {
    let wishes = [
        (Some(7), 5),
        (Some(0), 0),
        (Some(7), -1),
        (None, 0),
        (Some(7), 5),
        (Some(u64::MAX), 9),
        (Some(0), i64::MIN),
    ];
    let groups = World::new(link, 7).run(|world| {
        let (colour, key) = wishes[world.rank()];
        let Some(group) = world.split(colour, key).unwrap() else { return Vec::new() };
        check_sample(&group, EVERY_FAMILY, 1000, 0);
        let reversed = group.split(Some(0), -(group.rank() as i64)).unwrap().unwrap();
        assert_eq!(reversed.rank(), group.size() - 1 - group.rank());
        assert_works(&reversed);
        members(&world, &group)
    });
    assert_eq!(groups, [&[2, 0, 4][..], &[6, 1], &[2, 0, 4], &[], &[2, 0, 4], &[5], &[6, 1]]);
}

fn a_subgroup_needs_only_its_members(link: Transport) {
    World::new(link, 5).run(|world| {
        if [4, 1, 2].contains(&world.rank()) {
            let group = world.subgroup(&[4, 1, 2]).unwrap();
            assert_eq!(members(&world, &group), [4, 1, 2]);
            check_sample(&group, EVERY_FAMILY, 200_000, 0);
        }
    });
}

fn a_senseless_subgroup_is_refused(link: Transport) {
    World::new(link, 2).run(|world| {
        assert_says(world.subgroup(&[0, 1, 2]), "rank 2 is out of range");
        assert_says(world.subgroup(&[0, 1, 1]), "rank 1 is listed twice");
        assert_says(world.subgroup(&[1 - world.rank()]), "lacks this rank");
        assert_says(world.subgroup(&[]), "lacks this rank");
        assert_works(&world);
    });
}

fn groups_of_the_same_ranks_stay_apart(link: Transport) {
    World::new(link, 2).run(|world| {
        // The second round's groups must not be taken for the first's, which are gone.
        for _ in 0..2 {
            let (split, subgroup) =
                (|| world.split(Some(0), 0).unwrap().unwrap(), || world.subgroup(&[0, 1]).unwrap());
            let (groups, other) =
                ([world.clone(), split(), split(), subgroup(), subgroup()], 1 - world.rank());
            (0u8..).zip(&groups).for_each(|(index, group)| group.send(&[index], other, 0).unwrap());
            (0..5)
                .zip(&groups)
                .rev()
                .for_each(|(index, group)| assert_receives(group, other, 0, &[index]));
        }
    });
}

fn local_ranks_follow_the_hosts(link: Transport) {
    let world = World::new(link, 5)
        .with(|rank, options| options.host_id = Some(["a", "b", "a", "a", "c"][rank].into()));
    let places = world.run(|world| {
        let reversed = world.subgroup(&[4, 3, 2, 1, 0]).unwrap();
        (world.local_rank(), world.local_size(), reversed.local_rank())
    });
    assert_eq!(places, [(0, 3, 2), (0, 1, 0), (1, 3, 1), (2, 3, 0), (0, 1, 0)]);
}

fn groups_and_tags_run_at_once_from_threads(link: Transport) {
    World::new(link, 4).run(|world| {
        let split = |colour| world.split(Some(colour as u64), 0).unwrap().unwrap();
        let handles = [
            split(world.rank() / 2),
            split(world.rank() % 2),
            world.with_tag(1),
            world.with_tag(2),
            world.clone(),
        ];
        threads(handles.len(), |index| {
            for bytes in [8, 5000, 400_000] {
                check_sample(&handles[index], EVERY_FAMILY, bytes, index);
            }
            check_sample(&handles[index], &[ALL_REDUCE], 3 * MIB, index);
        });
    });
}

fn a_group_outlives_its_parent(link: Transport) {
    World::new(link, 3).run(|world| {
        let (group, clone) = (world.subgroup(&[2, 1, 0]).unwrap(), world.clone());
        world.close().unwrap();
        assert_eq!(message(clone.barrier()), "barrier failed: the context is closed");
        assert_says(clone.subgroup(&[0, 1, 2]), "the context is closed");
        assert_works(&group);
        group.close().unwrap();
    });
}
