//! What a group's ranks are doing, as one of them finds it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use allfold::{
    Context, GroupStatus, Options, RankState, ReduceOp, Reduction, TcpDevice, Transport,
};

use crate::support::*;
use crate::world::{Latch, World};

on_both_links!(
    any_rank_finds_who_is_late_and_what_it_did,
    a_rank_that_has_not_made_a_subgroup_is_late_in_it,
    a_rank_that_has_left_is_told_from_one_that_is_silent,
    a_receive_that_is_only_posted_is_no_wait,
    a_function_that_outlives_its_group_is_left_out,
    old_tags_keep_their_numbers,
);

fn status_once(context: &Context, is_there: impl Fn(&GroupStatus) -> bool) -> GroupStatus {
    poll_until(|| Some(context.group_status().unwrap()).filter(&is_there))
}

fn none_is_silent(status: &GroupStatus) -> bool {
    status.ranks.iter().all(|rank| rank.state != RankState::Silent)
}

fn any_rank_finds_who_is_late_and_what_it_did(link: Transport) {
    let (passed, found) = (Latch::new(5), Latch::new(1));
    World::new(link, 5).run_together(|context| {
        context.barrier().unwrap();
        // A rank that is still in the barrier would count as waiting.
        passed.meet();
        let tagged = context.with_tag(9);
        match context.rank() {
            2 => assert_receives(context, 4, 7, &[1]),
            3 => {
                context.send(&[0u8; 3], 3, 6).unwrap();
                found.wait();
            }
            4 => {
                let status = status_once(context, |status| {
                    let waiting = status.calls.iter().map(|call| call.waiting.len());
                    waiting.sum::<usize>() == 3 && status.ranks[3].activity.contains("send")
                });
                let call = |name| status.calls.iter().find(|call| call.operation == name).unwrap();
                let (reduce, recv) = (call("all_reduce"), call("recv"));
                assert_eq!((reduce.sequence, reduce.tag), (Some(1), 9));
                assert_eq!((&*reduce.waiting, &*reduce.late), (&[0, 1][..], &[2, 3, 4][..]));
                assert_eq!(reduce.call, "all_reduce(1 x u64, sum)");
                assert_eq!((&*recv.waiting, &*recv.late, recv.tag), (&[2][..], &[4][..], 7));
                assert!(status.ranks[2].activity.ends_with("in recv(from rank 4, tag 7)"));
                assert!(status.ranks[3].activity.ends_with("since send(to rank 3, tag 6)"));
                assert!(status.ranks[4].activity.ends_with("since barrier #1"), "{status}");
                assert!(none_is_silent(&status) && status.failure.is_none());
                let waited = reduce.waited + Duration::from_millis(50);
                status_once(context, |status| status.calls.iter().any(|it| it.waited > waited));
                context.send(&[1u8], 2, 7).unwrap();
                found.arrive();
            }
            _ => {}
        }
        assert_works(&tagged);
    });
}

fn a_rank_that_has_not_made_a_subgroup_is_late_in_it(link: Transport) {
    let found = Latch::new(1);
    World::new(link, 3).run_together(|context| {
        if context.rank() == 2 {
            found.wait();
        }
        let group = context.subgroup(&[2, 1, 0]).unwrap();
        if context.rank() == 0 {
            let status = status_once(&group, |it| !it.calls.is_empty() && none_is_silent(it));
            assert_eq!(status.calls[0].late, [0, 2]);
            assert_eq!(status.ranks[0].activity, "has not made this group yet");
            found.arrive();
        }
        assert_works(&group);
    });
}

fn a_rank_that_has_left_is_told_from_one_that_is_silent(link: Transport) {
    World::new(link, 3).run_together(|context| {
        let group = context.subgroup(&[0, 1, 2]).unwrap();
        if context.rank() == 1 {
            group.clone().close().unwrap();
            assert_says(group.group_status(), "group_status failed: the context is closed");
        }
        context.barrier().unwrap();
        if context.rank() == 0 {
            let status = status_once(&group, |it| it.ranks[1].state == RankState::Left);
            assert!(none_is_silent(&status));
            assert!(status.to_string().ends_with("rank 1 has left the group"), "{status}");
            group.abort("enough");
            assert!(
                group
                    .group_status()
                    .unwrap()
                    .failure
                    .unwrap()
                    .ends_with("aborted the group: enough")
            );
        }
        context.barrier().unwrap();
    });
}

fn a_receive_that_is_only_posted_is_no_wait(link: Transport) {
    World::new(link, 1).run_together(|context| {
        let mut byte = [0u8];
        let outcome = context.scope(|scope| {
            let request = scope.recv(&mut byte, 0, 3);
            let status = context.group_status()?;
            assert!(status.calls.is_empty(), "{status}");
            let activity = &status.ranks[0].activity;
            assert!(activity.ends_with("It has not waited for its recv(from rank 0, tag 3)"));
            assert!(request.wait_for(BRIEF).is_none());
            assert_eq!(context.group_status()?.calls[0].late, [0]);
            context.send(&[1u8], 0, 3)?;
            request.wait()
        });
        outcome.unwrap();
    });
}

fn a_function_that_outlives_its_group_is_left_out(link: Transport) {
    World::new(link, 2).run_together(|context| {
        let (world, group) = (context.clone(), context.subgroup(&[0, 1]).unwrap());
        let (own, has_run) = (group.clone(), Arc::new(Mutex::new(None)));
        let found = has_run.clone();
        let close_and_ask = Reduction::custom::<u32>(move |_, _| {
            let _ = own.clone().close();
            *found.lock().unwrap() = Some(world.group_status().unwrap().ranks[world.rank()].state);
        });
        assert!(group.all_reduce(&mut [1u32], close_and_ask).is_err());
        let state = has_run.lock().unwrap().take();
        let mut answered = [u8::from(state == Some(RankState::Answering))];
        context.all_reduce(&mut answered, ReduceOp::Max).unwrap();
        assert_eq!(answered, [1]);
    });
}

/// The ranks use the tags in opposite orders, and so forget the labels of different ones.
fn old_tags_keep_their_numbers(link: Transport) {
    World::new(link, 2).run_together(|context| {
        for round in 1..=2 {
            let mut tags: Vec<_> = (1..=300).collect();
            if context.rank() == 1 {
                tags.reverse();
            }
            let broadcast = |tag| context.with_tag(tag).broadcast(&mut [tag], 0).unwrap();
            tags.into_iter().for_each(broadcast);
            let calls = context.recent_calls();
            assert!((64..=2 * 130).contains(&calls.len()), "{}", calls.len());
            assert!(calls.iter().any(|call| call.operation.sequence == Some(round)));
        }
        context.with_tag(150).all_reduce(&mut [1], ReduceOp::Sum).unwrap();
        let calls = context.recent_calls();
        assert!(
            calls.iter().any(|it| it.tag == 150 && it.operation.to_string() == "all_reduce #3")
        );
    });
}

#[test]
fn a_trace_that_cannot_be_written_is_refused_at_the_start() {
    let (file, mut options) = (tempfile::NamedTempFile::new().unwrap(), Options::default());
    options.trace = Some(file.path().into());
    assert_says(TcpDevice::new(&options), "could not write a trace to ALLFOLD_TRACE=");
}
